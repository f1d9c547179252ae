"""Finding a catalogue's molecules and protein variants, however they are written."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError, UnknownError
from manyarms.features import molecules
from manyarms.protocols import Bools, Ints, Rows
from manyarms.spaces.catalogue.source import as_list, is_matrix, is_table
from manyarms.spaces.catalogue.store import Store
from manyarms.tables import Features, read_like, read_table
from manyarms.tables.molecules import is_smiles, smiles_cells


def rows_named(store: Store, name: str, actions: Any) -> Ints:
    """The rows of actions that must all exist. A molecule or variant may stand for its id."""
    actions = [*actions] if isinstance(actions, Iterator) else actions
    try:
        return store.names.rows(name, actions)
    except UnknownError:
        if (column := _only_column(store.features)) is None:
            raise
    listed = as_list(name, actions)
    rows = np.array(store.names.find_all(listed), np.int64)
    texts = [at for at in np.flatnonzero(rows < 0) if isinstance(listed[at], str)]
    if store.features.kinds.libraries:
        texts = [at for at in texts if is_smiles(listed[at])]
    if texts and (more := _read(store.features, column, [listed[at] for at in texts])):
        rows[texts] = rows_alike(store, more)
    for at in np.flatnonzero(rows < 0)[:1]:
        store.names.row(listed[at])  # for its error
    return rows


def _only_column(features: Features) -> str | None:
    """The column of molecules or variants, if there is nothing else to learn from."""
    kinds = features.kinds
    columns = [*kinds.libraries, *(_written_in(it.columns) for it in kinds.proteins)]
    others = features.number_names or {*features.category_names} - {*kinds.site_names}
    return columns[0] if len(columns) == 1 and not others else None


def _written_in(columns: tuple[str, ...]) -> str:
    return columns[0] if len(columns) == 1 else "variant"


def _read(features: Features, column: str, texts: list[str]) -> Features | None:
    try:
        return read_like(pl.DataFrame({column: texts}), features)
    except (InputError, UnknownError):  # they were meant as ids
        return None


def rows_alike(store: Store, more: Features) -> Ints:
    """The row that has all the features of each of these, or -1.

    Of several rows the first is taken, unless they have ids, which may stand for different things.
    """
    found = np.full(len(more), -1)
    if not len(near := _near(store, more)):
        return found
    alike = defaultdict[Any, list[int]](list)
    own = Rows(more.numbers, more.codes, found)
    for row, key in zip(near, _keys(more, store.take(near), store.table(near)), strict=True):
        alike[key].append(row)
    for at, key in enumerate(_keys(more, own, more.frame)):
        if len(alike[key]) == 1 or (alike[key] and store.names.numbered):
            found[at] = alike[key][0]
    return found


def _near(store: Store, more: Features) -> Ints:
    """The sorted rows with the fingerprints of one of these, or else with its levels."""
    if more.kinds.libraries:
        return store.rows_with_molecules(more.sparse)
    # Equal rows of codes have equal sums, and few others do.
    weights = np.random.default_rng(0).integers(1 << 31, size=more.codes.shape[1], dtype=np.int32)
    sums = more.codes @ weights
    return np.concatenate([it.index[np.isin(it.codes @ weights, sums)] for it in store.blocks()])


def _keys(like: Features, rows: Rows, frame: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    # Stereoisomers share their fingerprints.
    names = (molecules.canonical(smiles_cells(frame[it]).to_list()) for it in like.kinds.libraries)
    return zip(map(tuple, rows.numbers.tolist()), map(bytes, rows.codes), *names, strict=True)


def as_observed(store: Store, actions: Any) -> tuple[Any, Bools | None]:
    """`Space.as_observed`. A result may be written as a variant that is not in the catalogue."""
    features, column = store.features, _only_column(store.features)
    others = [*features.number_names, *features.category_names, *features.kinds.libraries]
    if is_table(actions) and not isinstance(actions, str):
        table, elsewhere = features.kinds.cut_to_sites(read_table(actions), others)
        return (table.cells, elsewhere) if elsewhere.any() else (actions, None)
    if column is None or is_matrix(actions):
        return actions, None
    actions = as_list("actions", actions)
    rows = np.array(store.names.find_all(actions), np.int64)
    unknown = np.flatnonzero(rows < 0)
    if not len(unknown) or not all(isinstance(actions[at], str) for at in unknown):
        return actions, None
    written = read_table({column: [actions[at] for at in unknown]})
    try:
        table, elsewhere = features.kinds.cut_to_sites(written, others)
        sites = table.cells.select(map(table.column, features.kinds.site_names))
    except (InputError, UnknownError):
        if column == features.id_name:
            raise
        return actions, None  # they were meant as ids
    if len(known := np.flatnonzero(rows >= 0)):
        listed = features.kinds.respelled(read_table(store.table(rows[known])))
        sites = sites.vstack(listed.cells.select(sites.columns))
    order = np.argsort(np.append(unknown, known))
    return sites[order], np.append(elsewhere, np.zeros(len(known), np.bool_))[order]
