"""All that the default model keeps of its results: a bounded summary by distinct action."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from manyarms.features.actions import keys_of
from manyarms.kernels.adaptive import pool as kernels
from manyarms.kernels.adaptive.index import KEYS, key_count, new_index, slots_of
from manyarms.kernels.adaptive.pool import (
    CARRIED,
    FITTED,
    MEAN,
    NOISE,
    SPARSE_ROW,
    TARGET,
    WEIGHT,
    Entries,
)
from manyarms.protocols import Bools, Codes, Floats, Ints, Rows, SparseRows

_MOST_ENTRIES, _MOST_CELLS, _FEWEST_ENTRIES = 1 << 16, 1 << 22, 4096  # these bound the memory
_CONTENDERS = 1024  # at each end of the ranking; a search rescores no other tried rows
_FORGOTTEN = 1e-4  # an entry that has faded below this weight no longer moves any fit


def padded(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """With zeros added, to make so many `rows`."""
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


@dataclass
class Pool:
    """An entry for each action, in the order of their first results, with space for more.

    An entry's statistics are the WEIGHT and MEAN of its rewards; their SCATTER about that mean,
    with REPEATS degrees of freedom; the prior of its own effect, which has the mean CARRIED and a
    SHARE of the usual variance, plus an EXCESS if it is wild; its mean as a TARGET on the model's
    scale, with NOISE of that variance; and its score as last FITTED by the shared effects, or NaN.
    NOISE includes the DOUBT that a limit leaves. Entries of one PLATE share an error of PLATE_SD.
    """

    index: Ints
    numbers: Floats
    codes: Codes
    statistics: Floats
    mid_ranked: Bools = field(default_factory=lambda: np.empty(0, np.bool_))
    """Which of the first entries were far from both ends at the last solve, if there were many."""
    sparse: list[SparseRows] = field(default_factory=list)
    """Sparse features, in parts that are joined when read. Each entry names its SPARSE_ROW."""

    @classmethod
    def empty(cls, dim: int, categories: int, sparse: int = 0) -> "Pool":
        """For actions with so many columns of each kind."""
        arrays = (
            np.empty((0, dim)),
            np.empty((0, categories), np.int32),
            np.empty((0, kernels.STATISTICS)),
        )
        none = [csr_array((0, sparse), dtype=np.float32)] if sparse else []
        return cls(new_index(np.empty(0, np.int64), 0), *arrays, sparse=none)

    def __len__(self) -> int:
        return key_count(self.index)

    def __getitem__(self, statistic: int) -> Floats:
        """A view of one statistic of every entry."""
        return self.statistics[: len(self), statistic]

    @property
    def capacity(self) -> int:
        width = self.numbers.shape[1] + self.codes.shape[1] + 1
        if self.sparse:
            width += self.sparse[0].nnz // (4 * self.sparse[0].shape[0] or 1)
        return max(min(_MOST_ENTRIES, _MOST_CELLS // width), _FEWEST_ENTRIES)

    @property
    def entries(self) -> Entries:
        return Entries(self.index, self.numbers, self.codes, self.statistics)

    def rows(self) -> Rows:
        count = len(self)
        keys = np.maximum(self.index[KEYS, :count], -1)
        return Rows(
            self.numbers[:count], self.codes[:count], keys, self._sparse_of(np.arange(count))
        )

    def _sparse_of(self, slots: Ints) -> SparseRows | None:
        if not self.sparse:
            return None
        if len(self.sparse) > 1:
            self.sparse = [vstack(self.sparse, "csr")]
        return self.sparse[0][self.statistics[slots, SPARSE_ROW].astype(np.int64)]

    def keep_sparse(self, rows: Rows, *, edited: bool = False) -> None:
        """Note the sparse features of rows just recorded, if they are new or `edited`."""
        slots, first = np.unique(self.slots(rows), return_index=True)
        if (new := (self.statistics[slots, SPARSE_ROW] < 0) | edited).any():
            stored = sum(part.shape[0] for part in self.sparse)
            self.statistics[slots[new], SPARSE_ROW] = stored + np.arange(new.sum())
            self.sparse = [*self.sparse, rows.take(first[new]).sparse]

    def slots(self, rows: Rows) -> Ints:
        """Of each row's entry, or -1 if it has none."""
        return slots_of(self.index, keys_of(rows))

    def row_numbers(self) -> Ints:
        keys = self.index[KEYS, : len(self)]
        return np.asarray(keys[keys >= 0])

    def contenders(self, *, all_of_them: bool) -> tuple[Rows, Floats]:
        """As `manyarms.scores.actions.Tried` has it."""
        wanted = self.index[KEYS, : len(self)] >= 0
        if not all_of_them:
            wanted[: len(self.mid_ranked)] &= ~self.mid_ranked
        slots = np.flatnonzero(wanted)
        fitted, keys = self[FITTED][slots], self.index[KEYS].take(slots)
        unsolved = np.flatnonzero(np.isnan(fitted))
        fitted[unsolved] = self[TARGET][slots[unsolved]]
        return Rows(self.numbers.take(slots, 0), self.codes.take(slots, 0), keys), fitted

    def mark_mid_ranked(self, scores: Floats, residual: float) -> None:
        """Given each entry's expected score."""
        if len(self) > 2 * _CONTENDERS:
            reach = 2 * np.sqrt(self.shrinkages(residual) * self.own_variances(residual))
            self.mid_ranked = np.ones(len(self), np.bool_)
            for hopes in (scores + reach, reach - scores):
                self.mid_ranked[np.argpartition(-hopes, _CONTENDERS)[:_CONTENDERS]] = False

    @property
    def targets(self) -> Floats:
        """What each entry says of its score under the shared effects."""
        return self[TARGET] - self[CARRIED]

    def errors(self, residual: float) -> Floats:
        """The variance of each of `targets` about that score."""
        return self[NOISE] + self.own_variances(residual) + kernels.JITTER

    def plate_errors(self) -> SparseRows | None:
        """entries × plates: a root of the covariance of the errors that they share, if any."""
        if not (sds := self[kernels.PLATE_SD]).any():
            return None
        plates = np.unique(self[kernels.PLATE], return_inverse=True)[1]
        return csr_array((sds.copy(), plates, np.arange(len(self) + 1)))

    def scores(self, residual: float) -> Floats:
        """Each entry's expected score, own effect included."""
        shares = self.shrinkages(residual)
        return shares * (self[FITTED] + self[CARRIED]) + (1 - shares) * self[TARGET]

    def own_variances(self, residual: float) -> Floats:
        """The prior variance of each entry's own effect."""
        return self[kernels.SHARE] * residual + self[kernels.EXCESS]

    def shrinkages(self, residual: float) -> Floats:
        """The share of each entry's score that comes from the shared effects."""
        return self[NOISE] / (self[NOISE] + self.own_variances(residual) + 1e-300)

    def take(self, slots: Ints, room: int = 0) -> "Pool":
        """A pool of these entries alone, with space for `room` more."""
        size, arrays = len(slots) + room, (self.numbers, self.codes, self.statistics)
        numbers, codes, statistics = (padded(array[slots], size) for array in arrays)
        sparse = [self._sparse_of(slots)] if self.sparse else []
        statistics[: len(slots), SPARSE_ROW] = np.arange(len(slots))
        index = new_index(self.index[KEYS, slots], 2 * size)
        return Pool(index, numbers, codes, statistics, sparse=sparse)

    def with_room(self, more: int) -> "Pool":
        """With space for `more` entries. Past its capacity it drops the least tried."""
        count = len(self)
        if count + more <= len(self.statistics):
            return self
        kept = self.leading(self.capacity * 3 // 4) if count > self.capacity else np.arange(count)
        return self.take(kept, more + min(count // 2 + 16, self.capacity // 4))

    def leading(self, most: int) -> Ints:
        """Up to `most` slots: the most tried, the highest and lowest hundredth, and the newest."""
        priority, extreme = self[WEIGHT].copy(), most // 100
        if len(self) <= most:
            return np.arange(len(self))
        ranking = np.argsort(self[MEAN], kind="stable")
        priority[ranking[:extreme]] = priority[ranking[len(self) - extreme :]] = np.inf
        return np.sort(np.argsort(priority, kind="stable")[-most:])

    def sample(self, most: int) -> Ints:
        """Up to `most` slots with results: half evenly spread over all, and half the leading."""
        slots = np.flatnonzero(self[WEIGHT] > 0)
        if len(slots) <= most:
            return slots
        even = slots[np.linspace(0, len(slots) - 1, most).astype(np.int64)]
        leading = self.leading(most // 2)
        leading = leading[self[WEIGHT][leading] > np.median(self[WEIGHT])]
        rest = np.setdiff1d(even, leading)
        return np.union1d(
            leading, rest[np.linspace(0, len(rest) - 1, most - len(leading), dtype=int)]
        )

    def faded(self, keep: float) -> "Pool":
        """With every result's weight times `keep`."""
        self.statistics[:, [WEIGHT, kernels.SCATTER, kernels.REPEATS]] *= keep
        forgotten = (self[WEIGHT] > 0) & (self[WEIGHT] < _FORGOTTEN)
        return self.take(np.flatnonzero(~forgotten)) if forgotten.any() else self
