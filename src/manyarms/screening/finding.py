"""Finding results' actions in a library: the few rows that they may mean, matched as usual."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from manyarms.features import molecules
from manyarms.library import Library
from manyarms.protocols import Bools, Ints
from manyarms.screening.cells import WEIGHED, Cells, close
from manyarms.screening.matching import Stray, as_numbers, match, respelled
from manyarms.screening.replicates import molecule_codes, row_keys
from manyarms.tables import Table, selection
from manyarms.tables.molecules import smiles_cells
from manyarms.tables.table import as_text

# Enough to show that a result could be either of several rows.
_NEAREST = 2


def match_in_library(
    results: Table, library: Library, home: str | None = None
) -> tuple[Ints, dict[int, Stray], dict[int, list[int]]]:
    """As `match`, with row numbers in the library.

    Last come the rows that are one action with a matched row, as two spellings of a molecule are
    where no ids part them.
    """
    rows = np.unique(np.concatenate([[0], *_possible_rows(results, library)]))
    known, twins = library.part(rows), dict[int, list[int]]()
    if known.ids is None:
        codes = [known.codes, *(molecule_codes(known, it)[:, None] for it in known.kinds.libraries)]
        keys = pl.DataFrame({"key": row_keys(known.numbers, np.hstack(codes)), "row": rows})
        groups = keys.group_by("key", maintain_order=True).agg("row")["row"].to_list()
        twins = {first: others for first, *others in groups if others}
        kept = np.flatnonzero(keys["key"].is_first_distinct().to_numpy())
        known, rows = known.take(kept), rows[kept]
    found, strays = match(results, known, home or library.name)
    rows = np.append(rows, -1)
    strays = {at: it._replace(meant=int(rows[it.meant])) for at, it in strays.items()}
    return rows[found], strays, twins


def _possible_rows(results: Table, library: Library) -> Iterator[Ints]:
    header, rest = library.features, np.arange(len(results))
    if header.id_name and (column := results.find(header.id_name)):
        ids = as_text(results.cells[column])
        rows = library.rows_with_ids(ids)
        yield rows[rows >= 0]
        rest = np.flatnonzero(rows < 0)
        # A spreadsheet may have made 7 of 007, and an unknown id may be a slip for another.
        doubtful = ids.filter(
            pl.Series(rows < 0) | (results.untyped & as_numbers(ids).is_not_null())
        )
        if header.id_name not in library.feature_columns and len(doubtful := doubtful.drop_nulls()):
            yield from _with_like_ids(library, header.id_name, doubtful)
    if not len(rest):
        return
    results = respelled(results.take(rest), header)
    molecule = next(iter(header.kinds.libraries), None)
    if molecule and (column := results.find(molecule)):
        texts = smiles_cells(results.cells[column]).unique().to_list()
        rows = library.rows_with_molecules(molecules.fingerprints(texts).rows())
        yield rows if library.distinct is None else rows[library.distinct[rows]]
    elif any(map(results.find, (*header.number_names, *header.category_names))):
        yield from _with_like_features(
            library, Cells(results, replace(header, kinds=replace(header.kinds, libraries=())))
        )
    for name, why in header.left_out.items():
        if why == selection.LABEL and (column := results.find(name)):
            labels = as_text(results.cells[column]).drop_nulls().implode()
            yield from _where(library, name, lambda cells, labels=labels: cells.is_in(labels))


def _where(library: Library, name: str, holds: Any) -> Iterator[Ints]:
    for first, table in zip(library.starts, library.tables([name]), strict=False):
        yield first + holds(as_text(table.cells[name])).arg_true().to_numpy().astype(np.int64)


def _with_like_ids(library: Library, name: str, ids: pl.Series) -> Iterator[Ints]:
    """The rows whose ids are the same numbers, or else have the same digits or letters."""

    def outline(cells: pl.Series) -> pl.Series:
        digits = cells.str.replace_all(r"\D", "")
        return digits.zip_with(digits != "", cells.str.to_lowercase().str.head(3))

    numbers = as_numbers(ids)
    words, numbers = outline(ids.filter(numbers.is_null())), numbers.drop_nulls()

    def holds(cells: pl.Series) -> pl.Series:
        alike = as_numbers(cells).is_in(numbers.implode()).fill_null(False)
        return alike | outline(cells).is_in(words.implode()) if len(words) else alike

    return _where(library, name, holds)


def _with_like_features(library: Library, cells: Cells) -> Iterator[Ints]:
    """The rows with the results' features. For a result that has none, those nearest to it."""
    header = library.features
    numeric = [at for at, name in enumerate(header.number_names) if name in cells.names]
    coded = [at for at, name in enumerate(header.category_names) if name in cells.names]
    wanted = row_keys(cells.numbers, cells.codes)

    def shards() -> Iterator[tuple[int, Any, Any, Bools]]:
        for at in range(len(library.starts) - 1):
            first, numbers, codes, *_ = library.shard(at)
            offered = np.ones(len(numbers), np.bool_)
            if library.distinct is not None:
                offered = library.distinct[first : first + len(numbers)]
            yield first, numbers[:, numeric], codes[:, coded], offered

    lost = pl.repeat(True, len(wanted), eager=True)
    for first, numbers, codes, offered in shards():
        keys = row_keys(numbers, codes)
        rows = np.flatnonzero(keys.is_in(wanted.implode()).to_numpy() & offered)
        if len(rows):
            lost &= ~wanted.is_in(keys.gather(rows).implode())
            places = (
                keys.gather(rows).alias("key").to_frame().select(pl.int_range(pl.len()).over("key"))
            )
            yield first + rows[places.to_series().to_numpy() < _NEAREST]
    largest = np.abs(library.ranges()[:, numeric]).max(axis=0)
    for first, numbers, codes, offered in shards() if numeric and lost.any() else ():
        for shown, its in zip(
            cells.numbers[lost.to_numpy()], cells.codes[lost.to_numpy()], strict=True
        ):
            rows = np.flatnonzero(close(numbers[:, 0], shown[0], largest[0], WEIGHED) & offered)
            rows = rows[(codes[rows] == its).all(axis=1)]
            rows = rows[close(numbers[rows], shown, largest, WEIGHED).all(axis=1)]
            gaps = (np.abs(numbers[rows] - shown) / largest.clip(1e-300)).sum(axis=1)
            yield first + rows[np.argsort(gaps, kind="stable")[:_NEAREST]]
