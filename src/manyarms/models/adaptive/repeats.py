"""A line's results, gathered by row so that its misfit can be told from noise."""

from collections.abc import Callable
from functools import cache

import numpy as np

from manyarms.kernels.wide import REWARD, ROW, SHARE, WEIGHT
from manyarms.models.adaptive.ridge import Regression
from manyarms.protocols import Floats, Ints

MISFITS = np.array([0, *(1 / (1 + 4.0 ** -np.arange(-3, 9)))])
"""The shares of a result's variance about the line that may be its row's own, and not noise."""
_FORGOTTEN = 1e-15
_TESTED = (2, 4)
_SIGNIFICANT = 12.0
"""Twice the log of a likelihood ratio."""


def worth(weights: Floats, misfit: float) -> Floats:
    """How many results on different rows are worth as much to the line as `weights` on one."""
    return weights / (1 + misfit * (weights - 1))


def best_grade(fit: Callable[[float], Regression], grade: int) -> tuple[int, Regression]:
    """The likeliest place in `MISFITS`, and its fit. Only strong evidence leaves place 0."""
    fits = cache(lambda place: fit(MISFITS[place]))
    if not grade:
        grade = min(_TESTED, key=lambda place: fits(place).cost)
        if fits(0).cost < fits(grade).cost + _SIGNIFICANT:
            return 0, fits(0)
    while True:
        near = grade, max(grade - 1, 1), min(grade + 1, len(MISFITS) - 1)
        if (best := min(near, key=lambda place: fits(place).cost)) == grade:
            return grade, fits(grade)
        grade = best


class Repeats:
    """`table[i]` is row i's results as one logged result: features, mean reward and weight."""

    def __init__(self, tried: Floats, scatter: float = 0.0, freedom: float = 0.0) -> None:
        rows = tried[:, ROW].astype(np.int64)
        self.table = np.zeros((rows.max(initial=-1) + 1, tried.shape[1]))
        self.table[rows] = tried
        self.scatter, self.freedom = scatter, freedom
        """The squared deviations within rows, and how many there are."""

    def tried(self) -> Floats:
        return self.table[self.table[:, SHARE] > _FORGOTTEN]

    def weights(self, index: Ints) -> Floats:
        known, weights = (index >= 0) & (index < len(self.table)), np.zeros(len(index))
        weights[known] = self.table[index[known], WEIGHT]
        return weights

    def take(self, logged: Floats, size: int) -> Floats:
        """Gather results by row, in a catalogue of `size` rows.

        Give back those that have no row, and those from before a row's features changed.
        """
        if size > len(self.table):
            self.table = np.pad(self.table, ((0, size + size // 8 - len(self.table)), (0, 0)))
        known = (logged[:, ROW] >= 0) & (logged[:, WEIGHT] > 0)
        loose, logged = logged[~known], logged[known][::-1]
        rows, latest, places = np.unique(logged[:, ROW].astype(np.int64), True, True)
        old, new = self.table[rows], logged[latest]
        logged, places = np.vstack([logged, old]), np.append(places, np.arange(len(rows)))
        alike = (logged[:, :REWARD] == new[places, :REWARD]).all(axis=1)
        weights, gaps = logged[:, WEIGHT] * alike, logged[:, REWARD] - new[places, REWARD]
        new[:, WEIGHT] = np.bincount(places, weights)
        shifts = np.bincount(places, weights * gaps) / new[:, WEIGHT]
        shares = np.bincount(places, logged[:, SHARE] * alike)
        new[:, REWARD] += shifts
        new[:, SHARE] = np.minimum(shares, 1)
        self.scatter += float(weights @ (gaps - shifts[places]) ** 2)
        self.freedom += float(np.sum(shares - new[:, SHARE]))
        self.table[rows] = new
        return np.vstack([loose, logged[~alike & (logged[:, WEIGHT] > 0)]])

    def evidence(self, tried: Floats, misfit: float, scale: float) -> tuple[float, float]:
        """The scatter in the line's units, and what the weights add to a regression's cost."""
        shares, trials = tried[:, SHARE], tried[:, WEIGHT] / tried[:, SHARE]
        cost = shares @ np.log1p(misfit * (trials - 1)) + self.freedom * np.log1p(-misfit)
        return self.scatter * scale**2 / (1 - misfit), float(cost)

    def fade(self, keep: float) -> None:
        self.table[:, WEIGHT:ROW] *= keep
        self.scatter, self.freedom = self.scatter * keep, self.freedom * keep
