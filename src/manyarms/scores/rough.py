"""A smooth score with a residual for each row of a catalogue, and a quick search of a long one."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from manyarms.kernels.rough import add_row_normals
from manyarms.protocols import Bools, Floats, Found, Ints, Rows, Scores, Stream

SCANNED = 2048
"""Up to this many eligible rows are all scored."""
_FIRST_LOOK, _BEAM, _FAN = 1024, 24, 8
_DRAWS_AT_ONCE = 32


class Residuals(NamedTuple):
    """Given the smooth part f, a row's value is N(f + share · (target − f), sd²)."""

    rows: Ints
    """Sorted row numbers, then one entry that stands for every other row."""
    shares: Floats
    targets: Floats
    sds: Floats

    def of(self, index: Ints) -> tuple[Floats, Floats, Floats]:
        places = np.searchsorted(self.rows[:-1], index)
        places[self.rows[places] != index] = -1
        return self.shares[places], self.targets[places], self.sds[places]

    def moments(self, index: Ints, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Each row's mean and standard deviation, from the mean and variance of f."""
        shares, targets, sds = self.of(index)
        return mean + shares * (targets - mean), np.sqrt((1 - shares) ** 2 * variance + sds**2)


@dataclass(frozen=True, slots=True)
class Rough(Scores):
    """n draws of a smooth function and of each row's departure from it."""

    smooth: Scores
    residuals: Residuals
    stream: Stream
    order: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The first rows of the catalogue as the leaves of a k-d tree, so that neighbours are close."""
    promising: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """Rows that every search scores."""
    sign: float = 1.0

    def __len__(self) -> int:
        return len(self.smooth)

    def __getitem__(self, which: slice) -> "Rough":
        stream = Stream(self.stream.key, self.stream.first + which.indices(len(self))[0])
        return replace(self, smooth=self.smooth[which], stream=stream)

    def __neg__(self) -> "Rough":
        return replace(self, sign=-self.sign)

    def values(self, rows: Rows) -> Floats:
        shares, targets, sds = self.residuals.of(rows.index)
        values = self.smooth.values(rows)
        values += shares * (targets - values)
        add_row_normals(*self.stream, np.array(rows.index), sds, values)
        values *= self.sign
        return values

    def top(self, rows: Rows, k: int, eligible: Bools | None = None) -> Found:
        """Exact for few rows. Else a beam search down the tree, which says that it is not."""
        count = len(self.order)
        # Row numbers rise, so this tells whether the tree's rows are all here, in their places.
        if not 0 < count <= len(rows) or rows.index[count - 1] != count - 1:
            return Scores.top(self, rows, k, eligible)
        order = self.order
        others = np.concatenate(
            [self.promising[self.promising < count], np.arange(count, len(rows))]
        )
        if eligible is not None:
            order, others = order[eligible[order]], others[eligible[others]]
        if len(order) <= max(SCANNED, 8 * k):
            return Scores.top(self, rows, k, eligible)
        index, values = np.empty((len(self), k), np.int64), np.empty((len(self), k))
        for first in range(0, len(self), _DRAWS_AT_ONCE):
            part = slice(first, first + _DRAWS_AT_ONCE)
            finalists = np.union1d(self[part]._descend(rows, order, k), others)
            found = Scores.top(self[part], rows[finalists], k)
            index[part], values[part] = finalists[found.index], found.values
        return Found(index, values, exact=False)

    def _descend(self, rows: Rows, order: Ints, k: int) -> Ints:
        """Score a row from each run of `order`, and split the runs that any draw likes best."""
        beam = max(_BEAM, k // 2 + 2)
        length = -(-len(order) // max(_FIRST_LOOK, 4 * k))
        places = np.arange(length // 2, len(order), length)
        while length > 1:
            values = self.values(rows[order[places]])
            kept = places[np.unique(np.argpartition(values, -beam)[:, -beam:])]
            step = -(-length // _FAN)
            reach = -(-length // (2 * step))
            places = np.unique(kept[:, None] + step * np.arange(-reach, reach + 1))
            places, length = places[(places >= 0) & (places < len(order))], step
        return order[places]
