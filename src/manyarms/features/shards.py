"""Rows kept in shards, each of which is searched on its own."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from manyarms import limits
from manyarms.kernels.compiler import plain
from manyarms.kernels.search.planes import Planes, planes_of
from manyarms.kernels.search.sparse import MOST_PAIRS, Entries, number_pairs
from manyarms.protocols import Codes, FeatureSource, Floats, Ints, Rows, SparseRows

SHARD_ROWS = 1 << 14
"""Of a shard in memory, which an edit packs again."""
_BLOCK_ROWS = 1 << 12


class SparsePack(NamedTuple):
    """Sparse rows in which each entry is a code into `columns` and `values`. Nothing is lost.

    Fingerprints have few distinct values, so an entry takes two bytes. Where there are too many,
    a code gives only the column, and `factors` has each entry's value.
    """

    starts: Ints
    codes: Entries
    factors: Floats | None
    columns: Codes
    values: Floats
    """With `factors`, each is a bound on their size."""

    @classmethod
    def of(cls, matrix: SparseRows, first: int = 0, end: int | None = None) -> "SparsePack":
        """Of the rows from `first` to `end`, which SciPy would copy to slice."""
        starts = matrix.indptr[first : None if end is None else end + 1].astype(np.int64)
        entries, starts = slice(starts[0], starts[-1]), starts - starts[0]
        indices, data = plain(matrix.indices[entries], np.int32), plain(matrix.data[entries])
        codes, columns = np.empty(len(data), np.uint16), np.empty(MOST_PAIRS, np.int32)
        values = np.empty(MOST_PAIRS)
        if (count := number_pairs(indices, data, codes, columns, values)) >= 0:
            return cls(
                starts, codes, None, columns[:count].copy(), values[:count].astype(data.dtype)
            )
        used = np.zeros(matrix.shape[1], np.bool_)
        used[indices] = True
        columns = np.flatnonzero(used).astype(np.int32)
        kind: Any = np.uint16 if len(columns) <= MOST_PAIRS else np.uint32
        codes = (used.cumsum() - 1).astype(kind)[indices]
        bound = max(float(np.abs(data).max()), 1 / limits.MAGNITUDE)
        return cls(starts, codes, data, columns, np.full(len(columns), bound, np.float64))

    def entries(self, rows: Ints) -> tuple[Floats, Codes, Ints]:
        """The values and columns of these rows, end to end, and how many each row has."""
        lengths = self.starts[rows + 1] - self.starts[rows]
        places = np.repeat(self.starts[rows + 1] - lengths.cumsum(), lengths)
        places += np.arange(len(places))
        codes = self.codes.take(places).astype(np.intp)
        data = self.values.take(codes) if self.factors is None else self.factors.take(places)
        return data, self.columns.take(codes), lengths

    def planes(self) -> Planes | None:
        """A second form, in which a search under one draw is about twice as quick."""
        if self.factors is not None:
            return None
        return planes_of(self.starts, self.codes, len(self.columns))


class Shard(NamedTuple):
    """The features of the rows from `first` on."""

    first: int
    numbers: Floats
    codes: Codes
    pack: SparsePack | None
    width: int
    """The number of sparse columns."""
    planes: Planes | None = None

    def blocks(self) -> Iterator[Rows]:
        count = len(self.numbers)
        for start in range(0, count, _BLOCK_ROWS):
            yield _rows_of([(self, np.arange(start, min(start + _BLOCK_ROWS, count)))])


def _rows_of(parts: Iterable[tuple[Shard, Ints]]) -> Rows:
    """The rows at some positions in each of some shards, end to end."""
    taken = []
    for shard, own in parts:
        entries = () if shard.pack is None else shard.pack.entries(own)
        taken.append((shard.numbers[own], shard.codes[own], shard.first + own, *entries))
    numbers, codes, index, *sparse = map(np.concatenate, zip(*taken, strict=True))
    if not sparse:
        return Rows(numbers, codes, index)
    from scipy.sparse import csr_array

    data, columns, lengths = sparse
    starts = np.append(0, lengths.cumsum()).astype(np.int32 if len(data) < 2**31 else np.int64)
    return Rows(
        numbers, codes, index, csr_array((data, columns, starts), (len(index), shard.width))
    )


def by_shard(starts: Ints, rows: Ints) -> tuple[list[tuple[int, Ints]], Ints | None]:
    """The shards that hold these rows, each with the positions in it. There is at least one.

    Then the order that turns their rows, end to end, into `rows`; or None if they are in order.
    """
    order = np.argsort(rows, kind="stable") if (rows[1:] < rows[:-1]).any() else None
    rising = rows if order is None else rows[order]
    cuts = np.searchsorted(rising, starts)
    held = np.flatnonzero(np.diff(cuts)).tolist() or [0]
    parts = [(at, rising[cuts[at] : cuts[at + 1]] - starts[at]) for at in held]
    return parts, None if order is None else np.argsort(order)


class Shards(FeatureSource):
    """A source whose positions are its row numbers."""

    starts: Ints
    """Each shard's first row, and then the number of rows."""
    dim: int
    width: int
    """The numbers of numeric and of sparse columns."""

    @abstractmethod
    def shard(self, at: int) -> Shard: ...

    def workers(self) -> AbstractContextManager[Executor | None]:
        """Who searches the shards, or None for this process's threads."""
        return nullcontext()

    def __len__(self) -> int:
        return int(self.starts[-1])

    def take(self, positions: Ints) -> Rows:
        parts, order = by_shard(self.starts, positions)
        rows = _rows_of((self.shard(at), own) for at, own in parts)
        return rows if order is None else rows.take(order)

    def blocks(self) -> Iterator[Rows]:
        for at in range(len(self.starts) - 1):
            yield from self.shard(at).blocks()


def _packed(matrix: SparseRows, first: int = 0) -> tuple[SparsePack, Planes | None]:
    pack = SparsePack.of(matrix, first, first + SHARD_ROWS)
    return pack, pack.planes()


@dataclass(frozen=True)
class SparseShards(Shards):
    """Rows in memory that have sparse columns."""

    numbers: Floats
    codes: Codes
    packs: tuple[tuple[SparsePack, Planes | None], ...]
    width: int

    def __post_init__(self) -> None:
        starts = np.append(np.arange(len(self.packs)) * SHARD_ROWS, len(self.numbers))
        object.__setattr__(self, "starts", starts)
        object.__setattr__(self, "dim", self.numbers.shape[1])

    @classmethod
    def of(cls, numbers: Floats, codes: Codes, sparse: SparseRows) -> "SparseShards":
        firsts = range(0, len(numbers) or 1, SHARD_ROWS)
        packs = tuple(_packed(sparse, first) for first in firsts)
        return cls(numbers, codes, packs, sparse.shape[1])

    def shard(self, at: int) -> Shard:
        rows = slice(at * SHARD_ROWS, (at + 1) * SHARD_ROWS)
        pack, planes = self.packs[at]
        return Shard(rows.start, self.numbers[rows], self.codes[rows], pack, self.width, planes)

    def written(
        self, numbers: Floats, codes: Codes, index: Ints, sparse: SparseRows
    ) -> "SparseShards":
        """With these dense columns, and with `sparse` in the rows `index`, which may be new."""
        from scipy.sparse import vstack

        packs = dict(enumerate(self.packs))
        for at in np.unique(index // SHARD_ROWS).tolist():
            first, own = at * SHARD_ROWS, np.flatnonzero(index // SHARD_ROWS == at)
            kept = self.take(np.arange(first, min(first + SHARD_ROWS, len(self)))).sparse
            places = np.arange(min(SHARD_ROWS, len(numbers) - first))
            both = vstack([kept, sparse[own]], "csr")
            places[index[own] - first] = both.shape[0] - len(own) + np.arange(len(own))
            packs[at] = _packed(both[places])
        return SparseShards(numbers, codes, tuple(packs.values()), self.width)
