"""Which columns hold numbers, and which hold categories."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms import limits
from manyarms.errors import InputError
from manyarms.tables.numbers import not_a_number, parse_numbers, quick_numbers
from manyarms.tables.table import Table, as_text, first, folded

SAMPLE_ROWS = 200
_CODE_NAME = re.compile(r"(.+_)?(id|code|cas|sku|barcode)")


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def is_vector(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and is_number(dtype.inner)  # type: ignore[arg-type]


def is_category(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def names_a_code(name: str) -> bool:
    """Whether whole numbers under this name, such as `ligand_id`, are labels and not amounts."""
    return bool(_CODE_NAME.fullmatch(folded(name)))


def typed(table: Table, keep: Collection[str] = ()) -> tuple[pl.DataFrame, dict[str, int]]:
    """The table with its columns of numbers as numbers, but for those in `keep`.

    Also gives, for each column that stays text although most of it is numbers, a row that is not.
    """
    if not table.untyped:
        return table.cells, {}
    texts = table.cells.drop(keep).select(pl.col(pl.String))
    if texts.width == 0:
        return table.cells, {}
    top = texts.head(SAMPLE_ROWS)
    # One query for all columns: on a wide table, a call per column would take most of the time.
    counts = top.select(
        pl.all().str.contains(r"^[-+−–$€£¥]{0,2}\s?[.,]?\d").sum() * 2 >= pl.all().count()
    ).row(0)
    padded = top.select(pl.all().str.contains(r"^0\d+$").any()).row(0)
    likely = texts[:, [at for at in range(top.width) if counts[at] and not padded[at]]]
    plain = quick_numbers(table, likely)
    columns = {column.name: column for column in table.cells.get_columns()}
    numbers, mixed = [], {}
    for text, values in zip(likely.get_columns(), plain.get_columns(), strict=True):
        if values.null_count() > text.null_count():
            values, unread, _ = parse_numbers(table, text.name)
            if unread.any():
                if unread.sum() < values.count():
                    mixed[text.name] = first(unread)
                continue
        numbers.append(values)
    columns |= with_integers(pl.DataFrame(numbers)).to_dict()
    return pl.DataFrame(list(columns.values())), mixed


def with_integers(frame: pl.DataFrame) -> pl.DataFrame:
    """Whole numbers as integers, without which Polars refuses `is_in([90, 105])`."""
    return pl.DataFrame(
        [column.cast(pl.Int64) if _holds_integers(column) else column for column in frame]
    )


def _holds_integers(column: pl.Series) -> bool:
    if column.dtype != pl.Float64:
        return False
    values = column.drop_nulls().to_numpy()
    return all(
        ((np.floor(part) == part) & (np.abs(part) < 2**53)).all()
        for part in (values[:SAMPLE_ROWS], values)
    )


def check_mixed(table: Table, name: str, row: int) -> None:
    """Refuse a column of numbers with a slip in it. One with a level such as `rt` may pass."""
    values, unread, _ = parse_numbers(table, name)
    if unread.sum() <= max(len(table) > 5, len(table) / 50) or values.n_unique() > 50:
        remedy = (
            "Correct it, or name the column as the id, or as a feature to read it as categories."
        )
        raise not_a_number(table, row, name, remedy)


def encode(
    column: pl.Series, known: Sequence[str] = ()
) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """The levels, `known` first and then new ones as they appear, and each cell's code."""
    text = as_text(column)
    position = dict(zip(known, range(len(known)), strict=True))
    codes: slice | NDArray[np.integer] = slice(None)
    if len(text) > SAMPLE_ROWS:  # only the distinct cells of a long column go through Python
        cells = text.fill_null("")
        text = cells.unique(maintain_order=True)
        limits.check_limit(f"levels of {column.name!r}", len(text), limits.LEVELS, "Leave it out.")
        codes = cells.cast(pl.Enum(text)).to_physical().to_numpy()
    numbered = [position.setdefault(level or "", len(position)) for level in text.to_list()]
    return tuple(position), np.array(numbered, np.int32)[codes]


def vectors(table: Table, column: pl.Series) -> NDArray[np.floating]:
    """A column of lists of numbers as a matrix."""
    if isinstance(column.dtype, pl.List):
        lengths = column.list.len().fill_null(0)
        width = lengths[0] if len(column) else 0
        if (lengths != width).any():
            row = first(lengths != width)
            place = table.place(row, column.name)
            raise InputError(f"{place} holds {lengths[row]} numbers, but the first row has {width}")
        column = column.list.to_array(width)
    limits.check_limit(f"numbers in {column.name!r}", column.dtype.size, limits.COLUMNS)  # type: ignore[attr-defined]
    matrix = column.to_numpy()
    return matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)
