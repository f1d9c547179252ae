"""What a library's columns are, and which of its rows repeat, from its cells."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.errors import InputError
from manyarms.kernels.hashing import Hashes
from manyarms.library.cells import Cells
from manyarms.library.header import NO_ROWS, feature_columns
from manyarms.library.keys import sorted_runs, text_hashes
from manyarms.protocols import Bools, Ints
from manyarms.tables import Features, Table, read_features, read_like
from manyarms.tables.features import filled_ids
from manyarms.tables.numbers import parse_numbers
from manyarms.tables.streams import row_width
from manyarms.tables.table import as_text, listing

SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 1 << 22


def survey(cells: Cells, index: str | None, options: dict[str, Any]) -> tuple[Features, str | None]:
    """The header, and the decimal mark. `options` are those of `read_features`.

    A sample of rows says what the columns are. Every row then gives its levels.
    """
    width = row_width(cells.take(np.arange(1)).cells)
    size = min(len(cells), SAMPLE_ROWS, _SAMPLE_CELLS // width)
    rows, doubted = np.sort(np.random.default_rng(0).choice(len(cells), size, replace=False)), -1
    while True:
        sample = replace(cells.take(rows), index=index)
        header, at = _header_of(sample, rows, options), 0
        try:
            for at in range(len(cells.parts) if header.levels and len(rows) < len(cells) else 0):
                header = _with_levels(header, cells, at, sample.decimal_mark)
        except InputError:
            # The sample may have missed a site at which a protein varies.
            if not header.kinds.proteins or at <= doubted:
                raise
            rows, doubted = np.union1d(rows, np.arange(*cells.starts[at : at + 2])), at
        else:
            return header, sample.decimal_mark


def _header_of(sample: Table, rows: Ints, options: dict[str, Any]) -> Features:
    first, notes = sample.cells.to_series(), []
    numbers = first.cast(pl.Int64, strict=False) if not first.dtype.is_nested() else None
    named = sample.columns(
        [*filter(None, [options["id"] or sample.id_column]), *(options["kinds"] or ())]
    )
    # A sample has gaps, so `read_features` cannot see that a first column counts the rows.
    is_open = len(rows) <= rows[-1] and not options["features"] and first.name not in named
    if is_open and numbers is not None and (numbers - rows).unique().to_list() in ([0], [1]):
        options = options | {"ignore": [*options["ignore"], first.name]}
        notes.append(f"Left out {first.name}: a running number.")
    read = read_features(sample, **options, replicates=True, fingerprints=False)
    return replace(read.take(NO_ROWS), notes=(*notes, *read.notes))


def _with_levels(header: Features, cells: Cells, at: int, mark: str | None) -> Features:
    """With the levels that first come in one shard."""
    others = {*header.number_names, *header.kinds.libraries}
    frame = header.frame.drop(it for it in feature_columns(header) if it in others)
    like = replace(
        header,
        number_names=(),
        numbers=np.empty((0, 0)),
        id_name=None,
        frame=frame,
        kinds=replace(header.kinds, libraries=()),
    )
    read = read_like(replace(cells.table(at, frame.columns), usual_mark=mark), like)
    for name, levels in zip(read.category_names, read.levels, strict=True):
        limits.check_limit(f"levels of {name!r}", len(levels), limits.LEVELS, "Leave it out.")
    kinds = replace(read.kinds, libraries=header.kinds.libraries)
    return replace(header, levels=read.levels, kinds=kinds)


def _values(table: Table, header: Features, columns: Sequence[str]) -> pl.DataFrame:
    """Columns in a form that is the same for 1 and 1.0, and in every kind of file."""

    def value(column: pl.Series) -> pl.Series:
        if column.name in numeric:
            return parse_numbers(table, column.name).values.cast(pl.Float64)
        return column if column.dtype.is_nested() else as_text(column)

    numeric = {*header.number_names}
    return pl.DataFrame({name: value(table.cells[name]) for name in columns})


def feature_hashes(table: Table, header: Features, others: Sequence[str] = ()) -> list[Hashes]:
    """Two hashes of each row's features and `others`. Polars may change them, so store neither."""
    values = _values(table, header, [*feature_columns(header), *others])
    values = values if values.width else pl.DataFrame(np.zeros(len(table)))
    return [values.hash_rows(seed).to_numpy() for seed in (1, 2)]


def repeats(
    cells: Cells, header: Features, mark: str | None, results: Sequence[str], scratch: Path
) -> Bools:
    """Which rows have the id of an earlier row or, where there are no ids, its features.

    An id that is empty, or that comes again with other features or `results`, is refused.
    """
    id_name = header.id_name
    results = results if id_name else ()
    columns = [*feature_columns(header), *results]

    def hashes(table: Table) -> tuple[Hashes, Hashes]:
        one, other = feature_hashes(replace(table, usual_mark=mark), header, results)
        return one if id_name is None else text_hashes(filled_ids(table, id_name)), other

    again = np.zeros(len(cells), np.bool_)
    tables = cells.tables([*dict.fromkeys([*columns, *filter(None, [id_name])])])
    for run in sorted_runs(map(hashes, tables), len(cells), scratch):
        is_later = np.append(False, run["hash"][1:] == run["hash"][:-1])[: len(run)]
        firsts = run[np.maximum.accumulate(np.where(is_later, 0, np.arange(len(run))))]
        same = run["other"] == firsts["other"]
        again[run["row"][is_later & same]] = True
        for at in np.flatnonzero(~same)[np.argsort(run["row"][~same])] if id_name else ():
            pair = cells.take(np.array([firsts["row"][at], run["row"][at]], np.int64))
            _check_different(replace(pair, usual_mark=mark), header, results)
    return again


def _check_different(pair: Table, header: Features, results: Sequence[str]) -> None:
    """Two ids may share a hash by chance."""
    assert header.id_name is not None
    if (ids := as_text(pair.cells[header.id_name])).n_unique() == 1:
        values = _values(pair, header, [*feature_columns(header), *results])
        differ = [column.name for column in values if column.n_unique() > 1]
        remedy = "Give each its own id, or leave one of these columns out with --ignore."
        if {*differ} <= {*results}:
            remedy = "Keep one row for each id, and give its other results in a file of results."
        raise InputError(
            f"{pair.place(1, header.id_name)}: the id {ids[1]!r} is also that of {pair.place(0)}, "
            f"which differs in {listing(differ)}. {remedy}"
        )
