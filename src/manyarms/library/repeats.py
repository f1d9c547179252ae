"""Which of a library's rows repeat an earlier one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.errors import InputError
from manyarms.features import molecules
from manyarms.features.shards import by_shard
from manyarms.kernels.hashing import Hashes
from manyarms.library.cells import Cells
from manyarms.library.header import feature_columns
from manyarms.library.keys import sorted_runs, text_hashes
from manyarms.protocols import Bools, Ints
from manyarms.tables import Features, Table
from manyarms.tables.features import filled_ids
from manyarms.tables.molecules import smiles_cells
from manyarms.tables.numbers import parse_numbers, quick_numbers
from manyarms.tables.table import as_text, listing


def _values(table: Table, header: Features, columns: Sequence[str]) -> pl.DataFrame:
    """Columns in a form that is the same for 1 and 1.0, and in every kind of file."""

    def value(column: pl.Series) -> pl.Series:
        if column.name in plain and plain[column.name].null_count() == column.null_count():
            return plain[column.name]
        if column.name in numeric:
            return parse_numbers(table, column.name).values.cast(pl.Float64)
        return column if column.dtype.is_nested() else as_text(column)

    numeric = {*header.number_names}
    # One query reads most columns. On a wide table, one for each would take most of the time.
    texts = table.cells.select(it for it in columns if it in numeric).select(pl.col(pl.String))
    plain = quick_numbers(table, texts).fill_nan(None).to_dict() if texts.width else {}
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
        is_later, firsts = _with_firsts(run)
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


def _with_firsts(run: NDArray[Any]) -> tuple[Bools, NDArray[Any]]:
    """Which records of a sorted run have an earlier one's hash, and the first with each one's."""
    is_later = np.append(False, run["hash"][1:] == run["hash"][:-1])[: len(run)]
    return is_later, run[np.maximum.accumulate(np.where(is_later, 0, np.arange(len(run))))]


def respellings(
    cells: Cells,
    header: Features,
    mark: str | None,
    fingerprints: Iterable[Hashes],
    again: Bools,
    scratch: Path,
) -> Ints:
    """The rows not in `again` that are an earlier one but for how their molecules are spelt.

    Only rows that share the hash of their `fingerprints` are parsed again.
    """
    shared = np.zeros(len(cells), np.bool_)
    for run in sorted_runs(((part, 0) for part in fingerprints), len(cells), scratch):
        run = run[~again[run["row"]]]
        is_later, firsts = _with_firsts(run)
        shared[run["row"][is_later]] = shared[firsts["row"][is_later]] = True
    rows, found = np.flatnonzero(shared), [np.arange(0)]

    def hashes() -> Iterator[tuple[Hashes, Hashes]]:
        for at, own in by_shard(cells.starts, rows)[0]:
            table = cells.table(at, feature_columns(header)).take(own)
            spelt = [_canonical(table.cells[name]) for name in header.kinds.libraries]
            table = replace(table, cells=table.cells.with_columns(spelt), usual_mark=mark)
            one, other = feature_hashes(table, header)
            yield one, other

    for run in sorted_runs(hashes(), len(rows), scratch) if len(rows) else ():
        is_later, firsts = _with_firsts(run)
        found.append(rows[run["row"][is_later & (run["other"] == firsts["other"])]])
    return np.concatenate(found)


def _canonical(column: pl.Series) -> pl.Series:
    texts = smiles_cells(column)
    distinct = texts.drop_nulls().unique().to_list()
    names = zip(distinct, molecules.canonical(distinct), strict=True)
    return texts.replace({text: name or text for text, name in names})
