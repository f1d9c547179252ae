"""A table to the arrays that models and searches work on."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms import limits
from manyarms.errors import InputError
from manyarms.protocols import Description, SparseBlock, SparseRows
from manyarms.tables import columns, selection
from manyarms.tables.kinds import Kinds
from manyarms.tables.molecules import are_smiles
from manyarms.tables.numbers import check_numbers, not_a_number, parse_numbers
from manyarms.tables.recognition import Recognition, level_sources, stated_kinds
from manyarms.tables.sources import read_table
from manyarms.tables.table import Table, as_text, first, listing, loosely
from manyarms.threads import in_parallel, thread_count

_CELLS_AT_ONCE, _ROWS_AT_ONCE = 1 << 17, 2000
_BLOCKS_PER_THREAD = 8
_FIT_FLOAT32 = {pl.Float32, pl.Boolean, pl.Int8, pl.UInt8, pl.Int16, pl.UInt16}
# In SMILES a digit opens and closes a ring: c1ccccc1 is benzene, and C1CCCCC1 is not.
_RING = re.compile(r"(\d)\D{2}\S{0,200}\1")


@dataclass(frozen=True, eq=False)
class Features:
    """K rows, each described by numbers and by categories."""

    number_names: tuple[str, ...]
    numbers: NDArray[np.floating[Any]]
    """K × d, finite, in C order. float32 if every column was, or in a huge table of counts."""
    category_names: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    """Each category's levels, in order of appearance, or of the alphabet at a protein's site.

    An empty cell is the level "".
    """
    codes: NDArray[np.int32]
    """K × f positions in `levels`, in C order."""
    id_name: str | None
    ids: pl.Series | None
    frame: pl.DataFrame
    """Every column, typed."""
    notes: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The reason for each column that was found not to be a feature."""
    sparse: SparseRows | None = None
    """K × sparse columns, such as a molecule's fingerprints."""
    sparse_blocks: tuple[SparseBlock, ...] = ()
    descriptions: Mapping[int, Description] = field(default_factory=dict)
    """Of the levels of some categories, by their place."""
    kinds: Kinds = field(default_factory=Kinds)
    """The columns behind `sparse` and `descriptions`."""

    def __len__(self) -> int:
        return len(self.numbers)

    def with_levels(self, levels: tuple[tuple[str, ...], ...], kinds: Kinds) -> "Features":
        """With the levels that later rows brought, described as `kinds` says."""
        if levels == self.levels:
            return self
        descriptions = kinds.descriptions(self.category_names, levels)
        return replace(
            self, levels=levels, kinds=kinds, descriptions={**self.descriptions, **descriptions}
        )

    def take(self, rows: NDArray[np.int64]) -> "Features":
        """The rows at these positions."""
        return replace(
            self,
            numbers=self.numbers[rows],
            codes=self.codes[rows],
            ids=None if self.ids is None else self.ids[rows],
            frame=self.frame[rows] if self.frame.width else self.frame,
            sparse=None if self.sparse is None else self.sparse[rows],
        )


def read_features(
    source: Any,
    *,
    id: str | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    levels: Mapping[str, Any] | None = None,
    parent: str | os.PathLike[str] | None = None,
    replicates: bool = False,
    fingerprints: bool = True,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Features:
    """Read one row of features for each row of `source`, which is anything `read_table` takes.

    `id` names the column of ids; by default it is the one called id, or a table's only column
    of names. `features` names the columns to use; by default they are all but those in `ignore`
    and those that label rows or repeat another column.

    `kinds` overrules what is recognised: "molecule", "protein", "category" or "number" for a
    column. `levels` gives a category a frame or file that describes its levels. `parent` is the
    sequence from which a protein's variants come, for later rows that are written as mutations.
    With `replicates`, ids may repeat, and many numbers that follow from a category describe it.
    Without `fingerprints`, `sparse` has no rows.
    """
    wanted = [features] if isinstance(features, str) else list(features or ())
    expect = [name for name in (id, *wanted) if isinstance(name, str)]
    table = read_table(source, expect, numbers=True, sheet=sheet, encoding=encoding)
    if len(table) == 0:
        raise InputError(f"{table.name} has no rows")
    named, ignored = table.columns(wanted), set(table.columns(ignore))
    id_name = table.id_column if id is None else table.column(id)
    if id is None and (id_name in ignored or (id_name == table.index and id_name in named)):
        id_name = None
    stated = stated_kinds(table, kinds)
    sources = level_sources(table, levels, stated)
    frame, mixed = columns.typed(table, keep=[id_name] if id_name else [])
    frame = frame.with_columns(_floats(table, name) for name in stated if stated[name] == "number")
    mixed = {name: row for name, row in mixed.items() if name not in (*stated, *sources)}
    reasons: dict[str, str] = {}
    spare: list[str] = []
    if features is None:
        open_columns = frame.drop(ignored | {id_name or ""}, strict=False)
        reasons = selection.left_out(open_columns, from_file=table.lines is not None)
        named = [name for name in open_columns.columns if name not in reasons]
        # One slip turns a column of measurements into text, which could pass for labels.
        labels = [name for name, why in reasons.items() if why == selection.LABEL]
        for name in (*named, *labels):
            if name in mixed and not selection.names_a_label(name):
                columns.check_mixed(table, name, mixed[name])
        if id_name is None and (id_name := _only_names(frame, named, reasons)):
            named, frame = [], frame.with_columns(table.cells[id_name])
            reasons.pop(id_name, None)
        spare = [name for name in reasons if not selection.is_bookkeeping(name)]
        spare += [id_name] if id_name and id_name not in ignored else []
    meant = [name for name in (*stated, *sources) if name not in ignored and features is None]
    found = Recognition(table, frame, named, reasons, [*spare, *meant], stated)
    for name in meant:
        found.use(name)
    for name in (name for name in sources if name not in named):
        raise InputError(f"{name!r} has levels, but is not among the features. Add it to them.")
    found.find_proteins(parent, sources)
    found.find_libraries(sources)
    if features is None:
        found.leave_out_names()
    found.find_descriptions(sources, pasted=replicates and features is None)
    if id_name in named and id is None and table.cells[id_name].has_nulls():
        id_name = None  # an empty cell is the parent, or no molecule
    notes = [*table.notes, *selection.describe(reasons), *found.notes]
    for name in (name for name in named if name in mixed):
        place, cell = table.place(mixed[name]), table.cells[name][mixed[name]]
        notes.append(f"Read {name} as categories, because {place} has {cell!r}.")

    used = []
    for name in (name for name in named if name not in found.kinds.libraries):
        if name in found.sites:
            used += found.sites[name]
        elif name in sources or stated.get(name) in ("category", "molecule"):
            used.append(as_text(table.cells[name]))
        else:
            used.append(frame[name] if name in stated else _as_feature(table, frame[name]))
    read = _assemble(table, used, {}, None if replicates else id_name)
    read = with_kinds(read, found.kinds, table if fingerprints else table.take(np.arange(0)))
    if replicates and id_name:
        read = replace(read, id_name=id_name, ids=table.cells[id_name])
    notes += _spelling_notes(table, read, strict=table.untyped and features is None, stated=stated)
    # An Enum could not take the new levels of later rows.
    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    return replace(read, frame=frame, notes=tuple(notes), left_out=reasons)


def with_kinds(read: Features, kinds: Kinds, table: Table | None = None) -> Features:
    """With the fingerprints and descriptions that `kinds` makes of its frame, or of `table`."""
    return replace(
        read,
        kinds=kinds,
        sparse=kinds.sparse(Table(read.frame) if table is None else table),
        sparse_blocks=kinds.sparse_blocks,
        descriptions=kinds.descriptions(read.category_names, read.levels),
    )


def read_like(source: Any, like: Features) -> Features:
    """Read more rows, or one dict, into the columns of `like`. New levels go at the end.

    The frame has the same types, except that fractions turn a column of integers into floats.
    """
    schema = like.frame.schema
    numeric = set(like.number_names)
    vector = {name for name in schema if f"{name}[0]" in numeric and schema[name].is_nested()}
    if isinstance(source, Mapping) and _is_one_row(source, vector):
        source = [source]
    kinds, known = like.kinds, dict(zip(like.category_names, like.levels, strict=True))
    order = dict.fromkeys(
        name if name in schema or name in known else name.rpartition("[")[0]
        for name in (*like.number_names, *known, *kinds.libraries)
    )
    table = read_table(source, [*order, *filter(None, [like.id_name])])
    if table.cells.width == 0:
        table = replace(table, cells=like.frame.clear())
    if len(table) == 0:
        empty = (pl.Series(name, dtype=pl.String) for name in kinds.site_names)
        table = replace(table, cells=table.cells.with_columns(empty))
    table = kinds.respelled(table, [*order])
    found = {
        name: table.column(name) if name in order else table.find(name)
        for name in (*schema, *order)
    }
    given = [table.cells[theirs].alias(name) for name, theirs in found.items() if theirs]
    table = replace(table, cells=pl.DataFrame(given or table.cells))
    frame = pl.DataFrame(
        [
            as_type(table, name, dtype, strict=name == like.id_name or name in vector)
            if found[name]
            else pl.Series(name, dtype=dtype).extend_constant(None, len(table))
            for name, dtype in schema.items()
        ]
    )
    id_name = like.id_name if like.id_name and found[like.id_name] else None
    amounts = [name for name in order if name not in known and name not in kinds.libraries]
    used = [frame[name] if name in vector else _floats(table, name) for name in amounts]
    used += [as_text(table.cells[name]) for name in known]
    read = _assemble(replace(table, cells=frame), used, known, id_name)
    if len(table) and read.number_names != like.number_names:
        raise InputError(f"{listing(vector)} must hold as many numbers as in the other rows")
    numbers = read.numbers.astype(like.numbers.dtype, copy=False)
    return replace(
        like.with_levels(
            read.levels, kinds if read.levels == like.levels else kinds.extended(table)
        ),
        codes=read.codes,
        ids=read.ids,
        frame=frame,
        sparse=kinds.sparse(table),
        notes=(),
        left_out={},
        numbers=numbers.reshape(len(table), len(like.number_names)),
    )


def _is_one_row(source: Mapping[Any, Any], vector: set[str]) -> bool:
    def is_cell(name: str, value: Any) -> bool:
        if isinstance(value, str) or not hasattr(value, "__len__"):
            return True
        return name in vector and len(value) > 0 and np.ndim(next(iter(value))) == 0

    return any(is_cell(name, value) for name, value in source.items())


def _only_names(frame: pl.DataFrame, named: list[str], reasons: Mapping[str, str]) -> str | None:
    """The column that names plain arms, in a table that says nothing else about them."""
    if not named:
        return next((name for name, why in reasons.items() if why == selection.LABEL), None)
    column = frame[named[0]]
    alone = len(named) == 1 and columns.is_category(column.dtype) and not column.has_nulls()
    return column.name if alone and column.n_unique() == len(column) else None


def _as_feature(table: Table, column: pl.Series) -> pl.Series:
    """A feature as numbers, as lists of numbers or as text."""
    dtype = column.dtype
    if dtype.is_numeric() and columns.names_a_code(column.name) and selection.is_whole(column):
        return as_text(table.cells[column.name])
    return column if columns.is_number(dtype) or columns.is_vector(dtype) else as_text(column)


def _floats(table: Table, name: str) -> pl.Series:
    if columns.is_number(table.cells[name].dtype):
        return table.cells[name].cast(pl.Float64)
    values, unread, _ = parse_numbers(table, name)
    if unread.any():
        raise not_a_number(table, first(unread), name)
    return values


def as_type(table: Table, name: str, dtype: pl.DataType, *, strict: bool) -> pl.Series:
    """A column in the type that earlier rows gave it."""
    column = table.cells[name]
    if column.dtype == dtype:
        return column
    if dtype == pl.String:
        return as_text(column)
    if columns.is_number(dtype) and not strict:
        values = parse_numbers(table, name).values
        whole = values.cast(dtype, strict=False)
        fits = not dtype.is_integer() or whole.cast(values.dtype).equals(values)
        return whole if fits else values
    try:
        # Through text, so that 7.5 is not taken for 7.
        return (as_text(column) if dtype.is_integer() else column).cast(dtype, strict=strict)
    except pl.exceptions.PolarsError:
        raise InputError(f"column {name!r} of {table.name} must hold {dtype} values") from None


def _assemble(
    table: Table,
    used: Sequence[pl.Series],
    known: Mapping[str, Sequence[str]],
    id_name: str | None,
) -> Features:
    categories = [column for column in used if columns.is_category(column.dtype)]
    codes = np.empty((len(table), len(categories)), np.int32)
    levels = []
    for at, column in enumerate(categories):
        if isinstance(column.dtype, pl.Enum):
            found, codes[:, at] = tuple(column.dtype.categories), column.to_physical().to_numpy()
        else:
            found, codes[:, at] = columns.encode(column, known.get(column.name, ()))
        levels.append(found)
    names, numbers = _matrix(table, [it for it in used if not columns.is_category(it.dtype)])
    ids = None if id_name is None else checked_ids(table, id_name)
    category_names = tuple(column.name for column in categories)
    return Features(names, numbers, category_names, tuple(levels), codes, id_name, ids, table.cells)


def _matrix(
    table: Table, used: Sequence[pl.Series]
) -> tuple[tuple[str, ...], NDArray[np.floating[Any]]]:
    if not used:
        return (), np.empty((len(table), 0))
    names: list[str] = []
    if any(column.dtype.is_nested() for column in used):
        blocks = []
        for column in used:
            if column.dtype.is_nested():
                blocks.append(columns.vectors(table, column))
                names += (f"{column.name}[{at}]" for at in range(blocks[-1].shape[1]))
            else:
                blocks.append(_side_by_side([column]))
                names.append(column.name)
        numbers = np.ascontiguousarray(np.hstack(blocks))
    else:
        names += (column.name for column in used)
        numbers = _side_by_side(used)
    limit = limits.MAGNITUDE
    if numbers.size and not -limit <= float(numbers.min()) <= float(numbers.max()) <= limit:
        at = int(np.argmin((np.abs(numbers) <= np.float64(limit)).all(axis=0)))
        check_numbers(table, pl.Series(names[at], numbers[:, at]))
    return tuple(names), numbers


def _side_by_side(used: Sequence[pl.Series]) -> NDArray[np.floating[Any]]:
    """Columns as a matrix in C order, with NaN for null, and no copy of the whole on the way."""
    frame = pl.DataFrame(used)
    dtypes = {*map(type, frame.dtypes)}
    is_huge = frame.height * frame.width >= columns.HUGE_CELLS
    dtype = pl.Float32 if dtypes <= (_FIT_FLOAT32 if is_huge else {pl.Float32}) else pl.Float64
    matrix = np.empty(frame.shape, np.float32 if dtype == pl.Float32 else np.float64)
    step = max(_CELLS_AT_ONCE // frame.width, _ROWS_AT_ONCE)
    # Some other types would come to NumPy as objects.
    is_plain = dtypes <= {*_FIT_FLOAT32, pl.Int64, pl.Float64} - {pl.Boolean}

    def fill(starts: range) -> None:
        for start in starts:
            rows = frame.slice(start, step)
            matrix[start : start + step] = (rows if is_plain else rows.cast(dtype)).to_numpy()

    starts = range(0, len(frame), step)
    share = 1 + max(len(starts) // thread_count(), _BLOCKS_PER_THREAD)
    in_parallel(fill, [starts[at : at + share] for at in range(0, len(starts) or 1, share)])
    return matrix


def filled_ids(table: Table, name: str) -> pl.Series:
    """A column of ids, none of them empty."""
    ids = table.cells[name]
    if ids.dtype.is_nested() or ids.dtype == pl.Object:
        raise InputError(f"the ids in {name!r} must be text or numbers, not {ids.dtype}")
    if columns.is_category(ids.dtype):
        ids = ids.cast(pl.String)
    blank = ids.is_null() | (
        ids == "" if ids.dtype == pl.String else ids.dtype.is_float() and ids.is_nan()
    )
    if blank.any():
        raise InputError(f"{table.place(first(blank), name)}: the id is empty. Give each row one.")
    return ids


def checked_ids(table: Table, name: str) -> pl.Series:
    """A column of ids, none of them empty or repeated."""
    ids = filled_ids(table, name)
    if ids.n_unique() < len(ids):
        again = first(~ids.is_first_distinct())
        raise InputError(
            f"{table.place(again, name)}: the id {ids[again]!r} is also that of row "
            f"{table.line(first(ids == ids[again]))}. Give each row an id of its own."
        )
    return ids


def _spelling_notes(
    table: Table, read: Features, *, strict: bool, stated: Mapping[str, str]
) -> Iterator[str]:
    """Point out levels that look alike. Letter case can matter (Co, CO), so none are merged.

    With `strict`, refuse two that are not equally common, as the levels of a design would be.
    """
    for name, levels, codes in zip(read.category_names, read.levels, read.codes.T, strict=True):
        first_spelling: dict[str, int] = {}
        pairs = [
            (other, at)
            for at, level in enumerate(levels)
            if (other := first_spelling.setdefault(loosely(level), at)) != at
        ]
        if not pairs or are_smiles(levels[: columns.SAMPLE_ROWS], name):
            continue
        counts = np.bincount(codes)
        for pair in pairs if strict and name not in stated else ():
            rare, common = sorted(pair, key=lambda at: counts[at])
            if counts[rare] < counts[common] and not _RING.search(levels[rare]):
                raise InputError(
                    f"{table.place(np.argmax(codes == rare), name)}: {levels[rare]!r} could be a "
                    f"slip for {levels[common]!r}. Spell them alike, or name the column as a "
                    "feature to keep them apart."
                )
        alike = listing((f"{levels[one]!r} and {levels[other]!r}" for one, other in pairs), 3)
        yield f"In {name}, {alike} look alike but are kept apart. Is that meant?"
