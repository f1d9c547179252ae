"""The catalogue: its actions, which of them are eligible, and how it changes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from manyarms.checks import finite_array
from manyarms.errors import ExhaustedError, InputError, UnsupportedError
from manyarms.kernels.heap import EVERY_ROW
from manyarms.library import Library, is_library
from manyarms.protocols import (
    Bools,
    FeatureSource,
    Floats,
    Found,
    Ints,
    Rows,
    RowSet,
    Schema,
    Scores,
    Space,
    State,
)
from manyarms.protocols.data import Subset
from manyarms.protocols.overrides import trusted
from manyarms.protocols.space import Ellipsoid
from manyarms.scores.weights import Weights
from manyarms.spaces.catalogue.eligibility import eligible, sql_mask
from manyarms.spaces.catalogue.on_disk import LibraryStore, open_library
from manyarms.spaces.catalogue.records import (
    as_table,
    completed,
    has_features,
    has_records,
    plain_rows,
    without_unknown,
)
from manyarms.spaces.catalogue.search import ColdPacks, LinearSearch
from manyarms.spaces.catalogue.source import (
    is_table,
    read_more,
    read_source,
    sparse_records,
)
from manyarms.spaces.catalogue.spellings import as_observed, rows_alike, rows_named
from manyarms.spaces.catalogue.store import Store
from manyarms.spaces.masks import pandas_index
from manyarms.spaces.searches import ListedRows, PackedRows, ShardedRows, top, top_of_list
from manyarms.tables import Features

_CELLS_AT_ONCE = 1 << 18


def _squared_norms(rows: Rows, schema: Schema, root: Floats | None) -> Floats:
    """|a @ root|² or |a|² for each row, where a is what a stated model's θ multiplies."""
    images, sparse = rows.numbers.astype(np.float64), rows.sparse
    if root is None:
        others = 0 if sparse is None else sparse.astype(np.float64).power(2).sum(axis=1)
        return np.asarray(np.vecdot(images, images) + len(schema.levels) + others)
    starts = np.cumsum([schema.dim + schema.sparse_width, *schema.levels])
    images = images @ root[: schema.dim]
    if sparse is not None:
        images += sparse @ root[schema.dim : starts[0]]
    for start, codes in zip(starts, rows.codes.T, strict=False):
        images += root[start + codes]
    return np.asarray(np.vecdot(images, images))


class Catalogue(Space):
    """A listed set of actions with numeric and categorical features.

    An action is its value in the `id` column, or its name, and otherwise its row number from 0.
    The source is copied. A catalogue never changes: `Bandit.add`, `edit` and `remove` act on the
    bandit's own copy, `bandit.space`.

    Args:
        source: a K × d array or SciPy sparse matrix, a frame (pandas, Polars, Arrow), a CSV,
            xlsx or Parquet path, a list of names, or a library that `manyarms index` made.
        id: the column that names the rows.
        features: the columns to learn from. The default is all but ids, running numbers, well
            positions and columns that repeat another; `notes` says which were left out.
        kinds: "molecule", "protein", "category" or "number" for a column, to overrule what is
            recognised.
        levels: for a category, a frame or file with descriptors or SMILES of its levels.
        executor: who searches a library's shards: a `concurrent.futures.Executor`, a Dask client
            or a scheduler's address. The default is this process's threads.
    """

    def __init__(
        self,
        source: Any,
        id: str | None = None,
        features: Sequence[str] | None = None,
        *,
        kinds: Mapping[str, str] | None = None,
        levels: Mapping[str, Any] | None = None,
        executor: Any = None,
    ) -> None:
        self._store: Store
        if isinstance(source, Library) or is_library(source):
            library = open_library(source, id=id, features=features, kinds=kinds, levels=levels)
            self._store = LibraryStore(library if executor is None else library.on(executor))
        elif executor is not None:
            raise InputError("executor is for a library on disk; make one with `manyarms index`")
        else:
            read = read_source(source, id=id, features=features, kinds=kinds, levels=levels)
            self._store = Store(read, pandas_index(source))
        if not len(self._store):
            raise InputError("source has no rows; a catalogue needs at least one action")
        self._shared = ColdPacks(self._store.numbers)
        self._search: LinearSearch | None = None

    def __len__(self) -> int:
        return len(self._store) - len(self._store.removed)

    def __repr__(self) -> str:
        schema = self.schema
        sparse = f", {schema.sparse_width:,} sparse" if schema.sparse else ""
        return (
            f"Catalogue({len(self):,} actions, {schema.dim} numeric{sparse} and "
            f"{len(schema.levels)} categorical columns)"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_search": None, "_shared": ColdPacks(self._store.numbers)}

    @property
    def features(self) -> Features:
        """The columns that it was made with. Those of a library have no rows."""
        return self._store.features

    @property
    def library(self) -> Library | None:
        """Its rows, if they are on disk."""
        return self._store.shards if isinstance(self._store, LibraryStore) else None

    @property
    def path(self) -> Path | None:
        """Its library's."""
        return None if self.library is None else self.library.path

    @property
    def digest(self) -> str | None:
        """Its library's, which changes if any row does."""
        return None if self.library is None else self.library.digest

    @property
    def notes(self) -> tuple[str, ...]:
        """Which columns were left out, and why."""
        return self.features.notes

    @property
    def in_shards(self) -> bool:
        """Whether it has sparse columns or is on disk, and so has no `search` of one array."""
        return self._store.shards is not None

    @property
    def altered(self) -> bool:
        """Whether rows were added, edited or removed."""
        return self._store.edited or len(self._store.removed) > 0

    @property
    def schema(self) -> Schema:
        store, features = self._store, self.features
        levels = tuple(map(len, features.levels))
        names = features.number_names, features.category_names
        return Schema(
            len(store),
            *names,
            levels,
            store.all_rows,
            listed=True,
            storage=store,
            sparse=features.sparse_blocks,
            descriptions=features.descriptions,
        )

    def offered(self) -> FeatureSource:
        store = self._store
        return Subset(store, np.flatnonzero(self._present())) if store.removed.rows else store

    def table(self, actions: Any = None) -> pl.DataFrame:
        """The columns of these actions, or of every row. An array's are x0, x1 and so on."""
        store = self._store
        return store.table(None if actions is None else rows_named(store, "actions", actions))

    def column(self, name: str) -> pl.Series:
        """One column of `table()`. A library reads no other."""
        return self._store.column(name)

    def meeting(self, condition: str) -> Bools:
        """Which rows meet a condition. Do not write to it."""
        return sql_mask(self._store, condition)

    def unaltered(self) -> "Catalogue":
        """As it was made: without changes, or the levels that later rows and results brought."""
        return Catalogue(self.library or self._store.first_features)

    def private(self) -> Self:
        twin = copy.copy(self)
        twin._store = self._store.copy()
        twin._shared = ColdPacks(twin._store.numbers) if self._store.edited else self._shared
        return twin

    # Actions and features

    def encode(self, actions: Any) -> Rows:
        """The features of actions, given by name or as rows of features of their own."""
        if isinstance(actions, str) or not has_features(actions):
            return self._store.take(rows_named(self._store, "actions", actions))
        if self._are_records(actions) and (plain := plain_rows(self._store, "actions", actions)):
            return plain
        more, listed = self._read(actions)
        known = np.array([*map(len, self.features.levels)], np.int32)
        rows = self._found(more, unnamed=True)
        index = np.where(listed < 0, rows.index, listed)
        return replace(rows, codes=np.where(more.codes < known, more.codes, -1), index=index)

    def _are_records(self, actions: Any) -> bool:
        return has_records(actions) and self.features.frame.width > 0

    def _read(self, actions: Any) -> tuple[Features, Any]:
        """Also gives the rows that records name by their ids, or -1."""
        listed: Any = -1
        if self._are_records(actions):
            actions, listed = as_table(self._store, "actions", actions)
        return read_more("actions", actions, self.features), listed

    def whole_records(self, actions: list[Any]) -> list[dict[str, Any]]:
        """Ids and dicts as dicts, with its own values for what a listed action leaves out."""
        return completed(self._store, "actions", actions)

    def without_unknown(self, actions: list[Any]) -> tuple[list[Any], list[Any]]:
        """The actions that it offers or that bring all their features, and the others' ids."""
        return without_unknown(self._store, actions)

    def as_observed(self, actions: Any) -> tuple[Any, Bools | None]:
        has_protein = self.features.kinds.proteins
        return as_observed(self._store, actions) if has_protein else (actions, None)

    def _found(self, more: Features, *, unnamed: bool = False) -> Rows:
        """Rows that were read from outside, with the row number of each known id.

        A molecule or variant is known in any spelling if it is the id or, with `unnamed`, has none.
        """
        find, kinds = self._store.names.find_all, self.features.kinds
        index = np.full(len(more), -1)
        if more.ids is not None:
            index[:] = find(more.ids.to_list())
        columns = [*kinds.libraries]
        written = [*columns, *(name for protein in kinds.proteins for name in protein.columns)]
        may_be_listed = unnamed if more.ids is None else more.id_name in written
        if written and may_be_listed and len(unknown := np.flatnonzero(index < 0)):
            index[unknown] = rows_alike(self._store, more.take(unknown))
        molecules = more.frame[columns].to_numpy() if columns else None
        return Rows(more.numbers, more.codes, index, more.sparse, molecules)

    def decode(self, found: Any) -> list[Any]:
        return self._store.names.actions(found)

    def describe(self, rows: Rows) -> list[Any]:
        """Rows of features as `encode` takes them: arrays, or dicts with any categories and ids.

        A level that the catalogue has not met comes back as None.
        """
        features = self.features
        id_name = features.id_name if rows.index.max(initial=-1) >= 0 else None
        libraries = [*features.kinds.libraries]
        if not features.category_names and not libraries and id_name is None:
            return [*rows.numbers] if rows.sparse is None else sparse_records(rows.sparse)
        molecules = rows.molecules
        if libraries:
            blank = np.full((len(rows), len(libraries)), None)
            molecules = blank if molecules is None else molecules.copy()
            listed = (molecules == blank).all(axis=1) & (rows.index >= 0)
            molecules[listed] = self._store.table(rows.index[listed])[libraries].to_numpy()
        names = [*features.number_names, *features.category_names, *libraries]
        levels = [
            np.array([*level, None], object)[codes]
            for level, codes in zip(features.levels, rows.codes.T, strict=True)
        ]
        columns = [*rows.numbers.T.tolist(), *levels, *(() if molecules is None else molecules.T)]
        records = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        if id_name is None:
            return records
        ids = self.decode(rows.index.clip(0))
        named = zip(rows.index, ids, records or [{}] * len(rows), strict=True)
        return [record if row < 0 else {id_name: id} | record for row, id, record in named]

    def holds(self, rows: Rows) -> bool:
        """Whether these are its own rows, with the features that it has for them."""
        if rows.index.min(initial=0) < 0:
            return False
        own = self._store.take(rows.index)
        if own.sparse is not None and (own.sparse != rows.sparse).nnz:
            return False
        return np.array_equal(own.numbers, rows.numbers) and np.array_equal(own.codes, rows.codes)

    def rows(self, found: Any) -> Rows:
        return self._store.take(found)

    def all_rows(self) -> Rows:
        """The same object until a row changes. Not for a library."""
        return self._store.all_rows()

    @trusted
    def locate(self, action: Any) -> tuple[int, Floats]:
        store = self._store
        if store.shards is not None:
            return super().locate(action)
        if type(action) is int and store.names.numbered and 0 <= action < store.names.count:
            return action, store.by_row[action]
        if (row := store.names.find(action)) >= 0:
            return row, store.by_row[row]
        return -1, super().locate(action)[1]  # features of its own, even with a known id

    def largest_norm(self, root: Floats | None = None) -> float:
        """The largest |a @ root| of any action, where a is what a stated model's θ multiplies."""
        schema = self.schema
        if not schema.dim and not schema.levels and not schema.sparse:
            return 1.0 if root is None else float(np.linalg.norm(root, axis=1).max())
        step = max(1, _CELLS_AT_ONCE // max(1, schema.dim if root is None else root.shape[1]))
        largest = max(
            _squared_norms(block[first : first + step], schema, root).max()
            for block in self._store.blocks()
            for first in range(0, len(block), step)
        )
        return float(np.sqrt(largest))

    # Search

    @property
    def search(self) -> LinearSearch:
        """The search under linear scores, with this copy's caches."""
        if self._search is None:
            self._search = LinearSearch(self._store.numbers, self._shared)
        return self._search

    def _present(self) -> Bools:
        removed = self._store.removed
        return removed.others(len(self._store)) if removed.rows else EVERY_ROW

    def argmax(self, weights: Any) -> Any:
        """The action whose features have the largest dot product with `weights`.

        Exact in float64; ties go to the lowest row.
        """
        schema = self.schema
        if schema.levels or not (width := schema.dim + schema.sparse_width):
            raise UnsupportedError("argmax needs a catalogue whose features are all numeric")
        return self.pick(finite_array("weights", weights, (width,)))[1]

    @trusted
    def pick(self, weights: Floats) -> tuple[int, Any]:
        if self._store.shards is not None:
            return self.pick_among(weights, None)
        store, search = self._store, self._search or self.search
        row = -1 if store.removed.rows else search.first_try(weights)
        if row < 0 and (row := search.best(weights, self._present())) < 0:
            raise ExhaustedError.of(1, 0)
        return row, row if store.names.numbered else store.names.action(row)

    def pick_among(self, weights: Floats, among: Any) -> tuple[int, Any]:
        """`pick`, of the actions in `among`."""
        listed, mask = eligible(self._store, among, None)
        if self._store.shards is not None:
            row = int(self._top(Weights(weights[None]), 1, listed, mask).index[0, 0])
        elif listed is None:
            row = self.search.best(weights, EVERY_ROW if mask is None else mask)
        else:
            row = int(top_of_list(self._store.numbers, listed, weights[None], 1).index[0, 0])
        if row < 0:
            raise ExhaustedError.of(1, 0)
        return row, self._store.names.action(row)

    def anticipate(self, ellipsoid: Ellipsoid, searches: int) -> None:
        if self._store.shards is None:
            self.search.anticipate(ellipsoid, searches, self._present())

    def top(
        self, scores: Scores, k: int = 1, among: Any = None, barred: RowSet | None = None
    ) -> Found:
        return self._top(scores, k, *eligible(self._store, among, barred))

    def _top(self, scores: Scores, k: int, listed: Ints | None, mask: Bools | None) -> Found:
        store = self._store
        if listed is not None:
            return top(scores, ListedRows(store.shards or store, listed), k)
        if store.shards is not None:
            return top(scores, ShardedRows(store.shards, mask), k)
        return top(scores, PackedRows(store, mask, lambda: self.search), k)

    def eligible_rows(self, among: Any, barred: RowSet | None) -> Ints | None:
        """The sorted rows that `top` may return, or None if that is all."""
        listed, mask = eligible(self._store, among, barred)
        return listed if mask is None else np.flatnonzero(mask)

    def allows(self, index: Ints, among: Any = None) -> Bools:
        listed, mask = eligible(self._store, among, None)
        if listed is not None:
            return np.isin(index, listed)
        return np.ones(len(index), np.bool_) if mask is None else mask[index]

    # Changes, which only a bandit makes, on its own copy. `resize` is told of the new schema,
    # and nothing changes if it refuses.

    def widen(self, source: Any, resize: Callable[[Schema], None]) -> None:
        """Add the new category levels of rows that are observed but not added."""
        more = self._read(source)[0]
        levels = tuple(map(len, more.levels))
        wider = self.features.with_levels(more.levels, more.kinds)
        if levels != self.schema.levels:
            resize(replace(self.schema, levels=levels, descriptions=wider.descriptions))
        self._store.features = wider

    def add(self, source: Any, resize: Callable[[Schema], None]) -> Ints:
        """Append rows and return their numbers. A removed id comes back in its old row."""
        if isinstance(source, list | tuple) and not source:
            return np.empty(0, np.int64)
        store, more = self._store, read_more("rows", source, self.features)
        rows = self._found(more)
        if (more.ids is None) != store.names.numbered:
            raise InputError(f"rows need the id column {self.features.id_name!r}")
        for row in rows.index[rows.index >= 0].tolist():
            if row not in store.removed.rows:
                raise InputError(
                    f"{store.names.action(row)!r} is in the catalogue already; edit it"
                )
        fresh, index = rows.index < 0, rows.index.copy()
        index[fresh] = len(store) + np.arange(fresh.sum())
        ids = (
            None
            if more.ids is None
            else [id for id, new in zip(more.ids, fresh, strict=True) if new]
        )
        self._write(index, more, ids, resize)
        store.removed.discard(index[~fresh])
        return index

    def edit(self, actions: Any, source: Any, resize: Callable[[Schema], None]) -> Ints:
        """Give actions new features. A dict may hold only the columns that change."""
        store = self._store
        index = rows_named(store, "actions", actions)
        if len(np.unique(index)) < len(index):
            raise InputError("actions holds a repeat; edit each action once")
        given = [source] if isinstance(source, Mapping) else source
        if isinstance(given, list) and is_table(given) and len(given) == len(index):
            old = store.table(index)
            if unknown := {name for change in given for name in change} - {*old.columns}:
                raise InputError(f"rows has {min(unknown)!r}, which is not one of {old.columns}")
            source = [row | change for row, change in zip(old.to_dicts(), given, strict=True)]
        more = read_more("rows", source, self.features)
        if len(more.numbers) != len(index):
            raise InputError(f"rows has {len(more.numbers)} rows, for {len(index)} actions")
        if more.ids is not None and not np.array_equal(self._found(more).index, index):
            raise InputError("rows has other ids than actions; to rename, remove and add")
        self._write(index, more, None, resize)
        return index

    def _write(
        self, index: Ints, more: Features, ids: list[Any] | None, resize: Callable[[Schema], None]
    ) -> None:
        if not len(index):
            return
        store, frame = self._store, more.frame
        if self.features.frame.width and not frame.width:
            frame = pl.from_numpy(more.numbers, more.number_names, orient="row")
        if more.ids is None and (id_name := self.features.id_name) is not None:
            frame = frame.with_columns(pl.Series(id_name, store.names.actions(index)))
        with store.undone_on_error(index):
            store.features = self.features.with_levels(more.levels, more.kinds)
            store.write(index, Rows(more.numbers, more.codes, index, more.sparse), frame, ids)
            resize(self.schema)
        self._shared = ColdPacks(store.numbers)
        if self._search is not None:
            self._search.follow(store.numbers, index)

    def remove(self, actions: Any) -> Ints:
        """Stop offering actions. They keep their row numbers, and can still be observed."""
        index = rows_named(self._store, "actions", actions)
        self._store.removed.add(index)
        return index

    def state(self) -> State:
        return self._store.changes()

    def restore(self, state: State) -> None:
        self._store.apply(state)
        if self._store.edited:
            self._shared, self._search = ColdPacks(self._store.numbers), None
