"""Results gathered by where they were taken, and merged with their neighbours when too many."""

from typing import NamedTuple

import numpy as np

from manyarms.protocols import Floats, Ints


class Sites(NamedTuple):
    """Distinct points with their mean rewards."""

    points: Floats
    rows: Ints
    """Row numbers, or -1 for a point or a merged site."""
    weights: Floats
    means: Floats
    members: Floats
    """How many equal-weight points a merged site is worth."""

    @classmethod
    def none(cls, dim: int) -> "Sites":
        return cls(np.empty((0, dim)), np.empty(0, np.int64), *np.empty((3, 0)))

    def take(self, which: Ints) -> "Sites":
        points, rows, weights, means, members = (column[which] for column in self)
        return Sites(points, rows, weights, means, members)  # type: ignore[arg-type]

    def keys(self) -> list[bytes]:
        """What two results at one site have in common. An edited row is a new site."""
        table = np.column_stack([self.points + 0.0, self.rows])
        keys: list[bytes] = table.view(f"V{8 * table.shape[1]}").ravel().tolist()
        return keys

    def plus(self, results: "Sites", places: Ints) -> tuple["Sites", float]:
        """Add each result to its place, old or new. Also give the scatter that this adds."""
        count = len(self.rows)
        named, firsts = np.unique(places, return_index=True)
        fresh = results.take(firsts[named >= count])
        before = np.concatenate([self.means, fresh.means])
        added = np.bincount(places, results.weights, len(before))
        weights = added + np.concatenate([self.weights, 0 * fresh.weights])
        gaps = results.means - before[places]
        shifts = np.bincount(places, results.weights * gaps, len(before)) / weights
        grown = Sites(
            np.concatenate([self.points, fresh.points]),
            np.concatenate([self.rows, fresh.rows]),
            weights,
            before + shifts,
            np.concatenate([self.members, fresh.members]),
        )
        return grown, max(float(results.weights @ gaps**2 - weights @ shifts**2), 0.0)

    def merged(self, places: Floats, count: int) -> "Sites":
        """At most `count` sites. Those close in `places` are joined first, light before heavy."""
        if len(self.rows) <= count:
            return self
        _, firsts, cells, sizes = np.unique(
            _partition(places, self.weights, count), True, True, True
        )
        weights, first = _sums(cells, self.weights[None], len(firsts))[0], self.take(firsts)
        shares = self.weights / weights[cells]
        # Averaging differences keeps equal values exactly equal.
        gaps = np.column_stack([self.means, self.points])
        gaps -= gaps[firsts][cells]
        shifts = _sums(cells, shares * gaps.T, len(firsts)).T
        return Sites(
            first.points + shifts[:, 1:],
            np.where(sizes == 1, first.rows, -1),
            weights,
            first.means + shifts[:, 0],
            1 / np.bincount(cells, shares**2 / self.members),
        )


def _sums(cells: Ints, columns: Floats, count: int) -> Floats:
    return np.array([np.bincount(cells, column, count) for column in columns])


def _partition(places: Floats, weights: Floats, count: int) -> Ints:
    """A cell for each point. The most scattered cells are halved across their widest side."""
    columns, cells, made = places.T.copy(), np.zeros(len(places), np.int64), 1
    while made < count:
        totals = np.maximum(np.bincount(cells, weights, made), 1e-300)
        gaps = columns - (_sums(cells, columns * weights, made) / totals)[:, cells]
        scatter = _sums(cells, gaps**2 * weights, made)
        halved = np.argsort(-scatter.max(axis=0), kind="stable")[: min(1 + made // 2, count - made)]
        heirs = np.arange(made)
        heirs[halved] = made + np.arange(len(halved))
        beyond = gaps[scatter.argmax(axis=0)[cells], np.arange(len(cells))] > 0
        cells, made = np.where(beyond, heirs[cells], cells), made + len(halved)
    return cells
