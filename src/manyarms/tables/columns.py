"""Which columns hold numbers, and which hold categories."""

import re
from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms import limits
from manyarms.errors import InputError
from manyarms.tables.numbers import not_a_number, parse_numbers, quick_numbers
from manyarms.tables.table import Table, as_text, first, folded

SAMPLE_ROWS = 200
HUGE_CELLS = 30_000_000
"""From this size, small whole numbers are held in as few bytes as they need."""
_SCOUTED_ROWS = 2000
_CATEGORIES = {pl.String, pl.Categorical, pl.Enum}
_CODE_NAME = re.compile(r"(.+_)?(id|code|cas|sku|barcode)")


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or isinstance(dtype, pl.Boolean)


def is_vector(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and is_number(dtype.inner)  # type: ignore[arg-type]


def is_category(dtype: pl.DataType) -> bool:
    return type(dtype) in _CATEGORIES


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
    if likely.width == 0:
        return table.cells, {}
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
    floats = [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Float64)]
    if not floats:
        return frame
    top = frame.head(SAMPLE_ROWS)[floats].to_numpy()
    likely = compress(floats, (np.isnan(top) | _is_integer(top)).all(axis=0))
    whole = [
        it for it in map(frame.get_column, likely) if _is_integer(it.drop_nulls().to_numpy()).all()
    ]
    return frame.with_columns(column.cast(pl.Int64) for column in whole) if whole else frame


def _is_integer(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((np.floor(values) == values) & (np.abs(values) < 2**53))


def _scouted(cells: pl.DataFrame) -> pl.DataFrame:
    """Rows from all over a table, which hold every common level."""
    return cells[np.arange(0, len(cells), 1 + len(cells) // _SCOUTED_ROWS)]


def texts_of(cells: pl.DataFrame) -> dict[str, pl.Series]:
    """Each column of text. A long one that repeats its cells gives each once, in any order."""
    texts = {column.name: column for column in cells if isinstance(column.dtype, pl.String)}
    if len(cells) < 10 * _SCOUTED_ROWS or not texts:
        return texts
    some = _scouted(pl.DataFrame([*texts.values()]))
    few = [column.name for column in some if 2 * column.n_unique() < len(some)]
    return texts | {it.name: it[0] for it in cells.select(pl.col(few).unique().implode())}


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
        text, codes = _coded(text.fill_null(""))
    numbered = [position.setdefault(level or "", len(position)) for level in text.to_list()]
    return tuple(position), np.array(numbered, np.int32)[codes]


def _coded(cells: pl.Series) -> tuple[pl.Series, NDArray[np.integer]]:
    """The distinct cells as they appear, and each cell's place among them."""
    # The top rows often hold them all, which saves a pass.
    levels = cells.head(_SCOUTED_ROWS).unique(maintain_order=True)
    is_likely = _scouted(cells.to_frame()).to_series().is_in(levels.implode()).all()
    if is_likely and not (codes := _places(cells, levels)).has_nulls():
        return levels, codes.to_numpy()
    levels = cells.unique(maintain_order=True)
    limits.check_limit(f"levels of {cells.name!r}", len(levels), limits.LEVELS, "Leave it out.")
    return levels, _places(cells, levels).to_numpy()


def _places(cells: pl.Series, levels: pl.Series) -> pl.Series:
    places = pl.first().cast(pl.Enum(levels), strict=False).to_physical()
    return cells.to_frame().select(places).to_series()  # a query runs on every core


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
