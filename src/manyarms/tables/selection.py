"""Which columns describe an action, and which only label it or repeat another."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.tables.columns import SAMPLE_ROWS, is_category, is_number, is_vector, names_a_code
from manyarms.tables.table import UNNAMED, folded, listing

LABEL = "a label for each row"
SAME, FOLLOWS = "the same as ", "follows from "
_POSITION, _REPLICATE = "a position on a plate", "a count of replicates"
_BY_NAME = {
    _POSITION: r"(plate|row|col|column|well)(_?(id|no\.?|number|name|position))?",
    _REPLICATE: r"rep|replicate(_?(id|no\.?|number))?",
    "a remark or a date": r"notes?|comments?|remarks?|(.+_)?date|timestamp",
    "without a name": rf"{UNNAMED}\d+|unnamed:_\d+|index_level_\d+_|",
}
_ANY_BY_NAME = re.compile("|".join(_BY_NAME.values()))
# What the cells of a position or a count look like, by how the column's name starts.
_PLACES = {
    "plate": r"\d|^[a-z]$",
    "well": r"^([a-z]{1,2}[-_ :]?)?\d+$",
    "row|col": r"^((row|col|column)[-_ ]?)?(0*[1-4]?\d(\.0)?|a?[a-z])$",
    "rep": r"^([a-z]+[-_ ]?)?\d+(\.0)?$|^[a-z]$|^[ivx]+$",
}
_NUMBERING = re.compile(
    r"#|(.+_)?(no\.?|nr\.?|idx)|(row_)?(num|index|number)|run|entry|sample|exp|experiment|trial|serial"
    r"|(run|entry|sample|exp|experiment|trial|serial|std)_?(number|order|id|#)|(compound|item)_number"
)
_NUMBER_OF = re.compile(r"(^|_)(no\.?|nr|num|number|index)$")
_NAMING = re.compile(r"(.+_)?(name|label|title)")
# In fewer rows than this, columns can agree or be all different by chance.
_TELLING_ROWS = 8
_RUNNING_ROWS = 20
# A grouping of at most this many levels adds little to them; of more, it helps to learn them.
_FEW_LEVELS = 50
_SAMPLE_ROWS = 2000


def left_out(frame: pl.DataFrame, *, from_file: bool) -> dict[str, str]:
    """The columns that are not features, each with the reason."""
    columns = {column.name: column for column in frame.get_columns()}
    reasons = {name: why for name, column in columns.items() if (why := _on_its_own(column))}
    others = [column for name, column in columns.items() if name not in reasons]
    for name in [name for name, why in reasons.items() if why in (_POSITION, _REPLICATE)]:
        column = columns[name]
        if not _holds_places(column) and would_merge(pl.DataFrame([column, *others]), [name]):
            del reasons[name]
    for rule in (_repeats, _summaries, _groupings):
        columns = {name: column for name, column in columns.items() if name not in reasons}
        if len(frame) >= _TELLING_ROWS:
            reasons.update(rule(columns))
    rest = [column for name, column in columns.items() if name not in reasons]
    # Only the first column can be a running number under any name, and only beside real features.
    if (
        from_file
        and len(frame) >= _RUNNING_ROWS
        and len(rest) > 1
        and rest[0].name == frame.columns[0]
        and _counts_rows(rest[0])
        and any(column.n_unique() > 1 for column in rest[1:])
    ):
        reasons[rest[0].name] = "a running number"
    return {name: reasons[name] for name in frame.columns if name in reasons}


def describe(reasons: Mapping[str, str]) -> list[str]:
    """One note for each reason."""
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name)
    return [f"Left out {listing(names)}: {reason}." for reason, names in groups.items()]


def is_whole(column: pl.Series) -> bool:
    """Whether a column holds whole numbers only."""
    return column.dtype.is_integer() or (
        column.dtype.is_float() and bool((column.fill_nan(None) % 1 == 0).all())
    )


def numbers_rows(column: pl.Series) -> bool:
    """Whether it counts the rows, or has too many whole numbers for all to differ by chance."""
    is_long = len(column) >= SAMPLE_ROWS
    return (
        len(column) >= _RUNNING_ROWS
        and not column.has_nulls()
        and _counts_rows(column, gaps=is_long)
    )


def names_a_label(name: str) -> bool:
    """Whether a column is called something like `name`, `sku` or `run`."""
    words = folded(name)
    return bool(names_a_code(name) or _NAMING.fullmatch(words) or _NUMBERING.fullmatch(words))


def is_bookkeeping(name: str) -> bool:
    """Whether a column is named for a position, a running number, a remark or a date."""
    return any(words.fullmatch(folded(name)) for words in (_ANY_BY_NAME, _NUMBERING))


def would_merge(
    frame: pl.DataFrame, names: Collection[str], rows: NDArray[np.bool_] | slice = slice(None)
) -> bool:
    """Whether any of these rows would become equal to another without the named columns."""
    rest = frame.drop(names).with_columns(pl.repeat(0, len(frame), eager=True).alias("\0"))
    keys = pl.DataFrame({"all": frame.hash_rows(), "rest": rest.hash_rows()})
    return bool(keys.select(pl.col("all").n_unique().over("rest") > 1).to_numpy()[rows].any())


def _holds_places(column: pl.Series) -> bool:
    """Whether a column that is named like a position holds positions. `column` may hold C18."""
    if is_vector(column.dtype) or _counts_rows(column):
        return True
    cells = next(cells for start, cells in _PLACES.items() if re.match(start, folded(column.name)))
    return bool(column.unique().cast(pl.String).str.contains(f"(?i){cells}").all())


def _on_its_own(column: pl.Series) -> str | None:
    name, dtype, rows = folded(column.name), column.dtype, len(column)
    if column.null_count() == rows:
        return "empty"
    if not (is_number(dtype) or is_category(dtype) or is_vector(dtype)):
        return "neither numbers nor categories"
    if _ANY_BY_NAME.fullmatch(name):
        return next(reason for reason, pattern in _BY_NAME.items() if re.fullmatch(pattern, name))
    if is_category(dtype):
        telling = rows >= _TELLING_ROWS or names_a_label(name)
        return LABEL if telling and _all_differ(column) else None
    if _NUMBERING.fullmatch(name) and is_whole(column) and _counts_rows(column, gaps=True):
        return "a running number"
    return LABEL if names_a_code(name) and is_whole(column) and _all_differ(column) else None


@lru_cache(maxsize=1)
def _sampled_rows(rows: int) -> pl.Series:
    return pl.Series(np.random.default_rng(0).choice(rows, min(rows, _SAMPLE_ROWS), replace=False))


def _sample(column: pl.Series) -> pl.Series:
    """Rows that settle most questions cheaply. The top ones would not, in a sorted table."""
    return column.gather(_sampled_rows(len(column))) if len(column) else column


def some_values(column: pl.Series) -> list[str]:
    """Up to 200 distinct texts from all over a column."""
    values = _sample(column).drop_nulls()
    values = values if len(values) else column.drop_nulls()
    return values.unique(maintain_order=True).head(SAMPLE_ROWS).cast(pl.String).to_list()


def _all_differ(column: pl.Series) -> bool:
    return all(part.n_unique() == len(part) for part in (_sample(column), column))


def _counts_rows(column: pl.Series, *, gaps: bool = False) -> bool:
    """Whether the cells are 1, 2, 3... in any order, or with `gaps` any different whole numbers."""
    if not is_whole(column) or not _all_differ(column.drop_nulls()):
        return False
    # A few rows may have been deleted.
    return gaps or bool(column.is_between(0, 1.1 * len(column)).all())


def determines(one: pl.Series, other: pl.Series) -> bool:
    """Whether rows that agree in `one` always agree in `other`."""
    return all(
        pl.DataFrame({"keys": keys, "values": values}).hash_rows().n_unique() == keys.n_unique()
        for keys, values in ((_sample(one), _sample(other)), (one, other))
    )


def _sampled_levels(column: pl.Series) -> int:
    return _sample(column).n_unique()


def _pattern(column: pl.Series) -> bytes:
    """Which sampled rows agree with which, whatever they hold."""
    keys: NDArray[np.uint64] = _sample(column).hash().to_numpy()
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[inverse].tobytes()


def _repeats(columns: Mapping[str, pl.Series]) -> Iterator[tuple[str, str]]:
    """Columns that rename the levels of a category: a ligand's formula, or its number."""
    categories = [column for column in columns.values() if is_category(column.dtype)]
    numberings = [
        column
        for name, column in columns.items()
        if (names_a_code(name) or _NUMBER_OF.search(folded(name))) and is_whole(column)
    ]
    kept: dict[bytes, list[pl.Series]] = {}
    for column in categories + numberings:
        alike = kept.setdefault(_pattern(column), [])
        twin = next((o for o in alike if determines(o, column) and determines(column, o)), None)
        if twin is not None and column.n_unique() > 1:
            yield column.name, f"{SAME}{twin.name}"
        else:
            alike.append(column)


def _summaries(columns: Mapping[str, pl.Series]) -> Iterator[tuple[str, str]]:
    """A category that names each combination of the other columns, as a sequence does its sites."""
    categories = [column for column in columns.values() if is_category(column.dtype)]
    if len(columns) < 3 or not categories:
        return
    finest = max(categories, key=_sampled_levels)
    if _sampled_levels(finest) < _TELLING_ROWS:
        return
    others = [column for name, column in columns.items() if name != finest.name]
    if all(determines(finest, other) for other in others) and determines(
        pl.DataFrame(others).hash_rows(), finest
    ):
        yield finest.name, "a name for each combination of the other columns"


def _groupings(columns: Mapping[str, pl.Series]) -> Iterator[tuple[str, str]]:
    """Categories that follow from another with few levels, as a product does from its substrate."""
    categories = [column for column in columns.values() if is_category(column.dtype)]
    if len(categories) > _FEW_LEVELS:  # the sites of a sequence; the pairs would be too many
        return
    sized = [(column, _sampled_levels(column)) for column in categories]
    for coarse, few in sized:
        most = min(_FEW_LEVELS, len(coarse) / _TELLING_ROWS)
        for fine, many in sized:
            if 1 < few < many <= most and determines(fine, coarse) and fine.n_unique() <= most:
                yield coarse.name, f"{FOLLOWS}{fine.name}"
                break
