"""A catalogue's rows. A copy shares them until it changes one."""

import copy
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms import limits
from manyarms.features.shards import Shards, SparseShards
from manyarms.kernels.hashing import Hashes
from manyarms.library.keys import molecule_hashes
from manyarms.protocols import Bools, Codes, FeatureSource, Floats, Ints, Rows, RowSet, State
from manyarms.protocols.data import sparse_from, sparse_state
from manyarms.spaces.catalogue.names import ListedIds, Names
from manyarms.tables import Features
from manyarms.tables.conditions import rows_where

_MOST_CHUNKS = 512
_MOST_VIEWS = 1024
_MOST_GATHERED = 1 << 20


class _Ungathered(Rows):
    """Rows whose numbers are copied from an unchanging array only when read, or by slice."""

    _source: Floats

    def __init__(self, source: Floats, codes: Codes, index: Ints) -> None:
        for name, value in (("_source", source), ("codes", codes), ("index", index)):
            object.__setattr__(self, name, value)
        for name in ("sparse", "molecules"):
            object.__setattr__(self, name, None)

    @cached_property
    def numbers(self) -> Floats:
        return self._source.take(self.index, axis=0)

    def __getitem__(self, which: slice | Ints | Bools) -> Rows:
        index = self.index[which]
        return Rows(self._source.take(index, axis=0), self.codes[which], index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.numbers, self.codes, self.index)


def _grown(array: NDArray[Any], used: int, room: int, dtype: Any) -> NDArray[Any]:
    larger = np.empty((room, array.shape[1]), dtype)
    larger[:used] = array[:used]
    return larger


class Store(FeatureSource):
    """Features, names and the table's other columns, with room to append."""

    def __init__(self, features: Features, labels: Any = None) -> None:
        self.features = features
        """As first made, but for levels met since."""
        self._first_levels, self._first_kinds = features.levels, features.kinds
        self.labels = labels
        """The index of the pandas frame that it was made from, by which a mask is aligned."""
        self.numbers, self.codes = np.ascontiguousarray(features.numbers), features.codes
        self.by_row: Any = [*self.numbers] if len(self.numbers) <= _MOST_VIEWS else self.numbers
        """`numbers`, for taking one row. Ready-made views save a small round a twentieth."""
        self.shards: Shards | None = None
        """The rows in the form that is searched, if they have sparse columns."""
        if features.sparse is not None:
            self.shards = SparseShards.of(self.numbers, self.codes, features.sparse)
        ids = None if features.ids is None else ListedIds(features.ids.to_list())
        self.names = Names(ids, len(features.numbers))
        self.removed = RowSet()
        self._room: tuple[NDArray[Any], NDArray[Any]] | None = None
        self._all: Rows | None = None
        self._molecules: Hashes | None = None
        self.masks: dict[str, Bools] = {}
        """The rows that met recent SQL conditions, until a row changes."""
        self._frame = features.frame
        self._changed: dict[int, int] = {}
        """Each added or edited row's place in the frame, to which changes are appended."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {**self.__dict__, "_room": None, "_all": None, "masks": {}}
        state["by_row"] = self.numbers
        if (ids := self.features.ids) is not None and ids.dtype == pl.Object:
            # Polars cannot pickle mixed types, and `names` holds them.
            state["features"] = replace(self.features, ids=pl.Series(ids.name, []))
        return state

    @property
    def edited(self) -> bool:
        """Whether any row was added or edited."""
        return bool(self._changed)

    @property
    def first_features(self) -> Features:
        return self.features.with_levels(self._first_levels, self._first_kinds)

    def copy(self) -> "Store":
        twin = copy.copy(self)
        twin.features = self.features
        twin.names, twin.removed = self.names.copy(), self.removed.copy()
        twin._changed = {**self._changed}
        if self._room is not None:
            twin.numbers, twin.codes = self.numbers.copy(), self.codes.copy()
            if isinstance(self.shards, SparseShards):
                twin.shards = replace(self.shards, numbers=twin.numbers, codes=twin.codes)
        twin.by_row = self.by_row if self._room is None else twin.numbers
        return twin

    def all_rows(self) -> Rows:
        """Every row, as the same object until one changes, so callers can cache by identity."""
        if self._all is None:
            index, sparse = np.arange(len(self)), self.features.sparse
            if self.shards is not None and self.edited:
                sparse = self.shards.whole().sparse
            self._all = Rows(self.numbers, self.codes, index, sparse)
        return self._all

    def blocks(self) -> Iterator[Rows]:
        return iter((self.all_rows(),))

    def sliced(self, which: slice) -> FeatureSource:
        return self.all_rows()[which]

    def take(self, index: Ints) -> Rows:
        if self.shards is not None:
            return self.shards.take(index)
        codes = self.codes.take(index, axis=0)
        if len(index) * self.numbers.shape[1] > _MOST_GATHERED and self._room is None:
            return _Ungathered(self.numbers, codes, index)
        return Rows(self.numbers.take(index, axis=0), codes, index)

    def table(self, index: Ints | None = None) -> pl.DataFrame:
        """Every column of the rows in `index`, or of all rows."""
        if not self._frame.width:
            index = np.arange(len(self)) if index is None else index
            if self.shards is not None:
                cells = len(index) * self.shards.width
                limits.check_limit("cells of a table", cells, limits.CELLS, "Ask for fewer rows.")
            if not self.names.numbered:
                return pl.DataFrame({"action": self.names.actions(index)}, strict=False)
            numbers = self.take(index).dense()
            return pl.from_numpy(
                numbers, [f"x{at}" for at in range(numbers.shape[1])], orient="row"
            )
        if index is not None:
            return self._frame[[self._changed.get(row, row) for row in index.tolist()]]
        if not self._changed:
            return self._frame
        places = np.arange(len(self))
        places[[*self._changed]] = [*self._changed.values()]
        return self._frame[places]

    def rows_with_molecules(self, fingerprints: Any) -> Ints:
        """The sorted rows whose first molecule has the same fingerprints as one of these."""
        if self._molecules is None:
            own: Any = self.all_rows().sparse
            self._molecules = molecule_hashes(own)
        return np.flatnonzero(np.isin(self._molecules, molecule_hashes(fingerprints)))

    def column(self, name: str) -> pl.Series:
        return self.table().get_column(name)

    def meeting(self, condition: pl.Expr | str) -> pl.Series:
        """The value of a condition in each row."""
        if isinstance(condition, str):
            return rows_where(condition, self.table())
        return self.table().with_columns(_=condition)["_"]

    def write(
        self, index: Ints, rows: Rows, frame: pl.DataFrame, new_ids: list[Any] | None
    ) -> None:
        """Overwrite or append the rows in `index`. Those past the end are called `new_ids`."""
        used, size = len(self), max(len(self), int(index.max()) + 1)
        limits.check_limit("rows", size, limits.ROWS)
        height = self._frame.height
        if self._frame.width:
            self._frame = pl.concat([self._frame, frame], how="diagonal_relaxed", rechunk=False)
            if self._frame.n_chunks() > _MOST_CHUNKS:
                self._frame = self._frame.rechunk()
        # Rows keep their precision: float32 rows widen if a new one needs it.
        with np.errstate(over="ignore"):
            fits = np.array_equal(rows.numbers.astype(self.numbers.dtype), rows.numbers)
        if self._room is None or size > len(self._room[0]) or not fits:
            room, dtype = size + size // 4 + 16, self.numbers.dtype if fits else np.float64
            self._room = (
                _grown(self.numbers, used, room, dtype),
                _grown(self.codes, used, room, np.int32),
            )
        self.numbers, self.codes = self._room[0][:size], self._room[1][:size]
        self.numbers[index], self.codes[index] = rows.numbers, rows.codes
        self.by_row = self.numbers
        if isinstance(self.shards, SparseShards):
            self.shards = self.shards.written(self.numbers, self.codes, index, rows.sparse)
        self.names.append(new_ids, size - used)
        self._changed.update(zip(index.tolist(), range(height, height + len(index)), strict=True))
        self._all, self._molecules, self.masks = None, None, {}

    @contextmanager
    def undone_on_error(self, index: Ints) -> Iterator[None]:
        """Take back a `write` of the rows in `index` if the block raises."""
        before, old = {**self.__dict__}, index[index < len(self)]
        numbers, codes = self.numbers[old], self.codes[old]
        places = {row: self._changed.get(row) for row in index.tolist()}
        try:
            yield
        except BaseException:
            self.__dict__.update(before)
            if self._room is not None:
                self.numbers[old], self.codes[old] = numbers, codes
            self.names.truncate(len(self))
            for row, place in places.items():
                self._changed.pop(row, None)
                if place is not None:
                    self._changed[row] = place
            raise

    def changes(self) -> State:
        """All that differs from the catalogue as it was made."""
        index = np.array(sorted(self._changed), np.int64)
        frame = io.BytesIO()
        if self._frame.width and len(index):
            self.table(index).write_ipc(frame)
        return {
            "index": index,
            "numbers": self.numbers[index],
            "codes": self.codes[index],
            "frame": np.frombuffer(frame.getvalue(), np.uint8),
            "ids": np.array(json.dumps(self.names.added)),
            "levels": np.array(json.dumps(self.features.levels)),
            "described": np.array(json.dumps(self.features.kinds.rows_since(self._first_kinds))),
            "removed": self.removed.array(),
            **sparse_state(self.take(index).sparse),
        }

    def apply(self, changes: State) -> None:
        """Make `changes` to a catalogue that has had none."""
        levels = tuple(map(tuple, json.loads(str(changes["levels"]))))
        kinds = self.features.kinds.with_rows(json.loads(str(changes.get("described", "{}"))))
        self.features = self.features.with_levels(levels, kinds)
        self.removed = RowSet(changes["removed"].tolist())
        if len(index := changes["index"]):
            data = changes["frame"].tobytes()
            frame = pl.read_ipc(io.BytesIO(data)) if data else pl.DataFrame()
            ids = None if self.names.numbered else json.loads(str(changes["ids"]))
            rows = Rows(changes["numbers"], changes["codes"], index, sparse_from(changes))
            self.write(index, rows, frame, ids)
