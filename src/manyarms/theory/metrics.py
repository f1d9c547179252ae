"""Points with a metric, read a row of distances at a time."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from manyarms.checks import finite_array
from manyarms.errors import InputError, LimitError
from manyarms.kernels.theory.nets import split_cells
from manyarms.models.finite.fields import TIE, filled
from manyarms.protocols import Floats, Ints
from manyarms.theory.cells import Cells
from manyarms.theory.problem import blocks

MetricName = str | Callable[[Any, Any], float]
"""A name that `scipy.spatial.distance.cdist` knows, "precomputed", or a function of two points."""

DISTANCE_STEPS = 30_000_000_000
_CALL_STEPS = 20_000
_TRIAL_STEPS = 1.5e9
_SLACK = 1e-9
_NORMS = ("euclidean", "cityblock", "chebyshev", "minkowski")


class Split(NamedTuple):
    owners: Ints
    """Each point's centre."""
    centres: Ints
    """In the order in which they were added."""
    radii: Floats
    """Its cell's covering radius after each centre."""


class Metric:
    """`size` points. `between` gives their distances, and `steps` is the work of each."""

    def __init__(self, size: int, between: Callable[[Ints, Ints], Any], steps: float) -> None:
        self.size, self._between, self.steps = size, between, steps
        self.everyone, self.budget = np.arange(size), float(DISTANCE_STEPS)

    def spend(self, steps: float) -> None:
        self.budget -= steps
        if self.budget < 0:
            raise LimitError(
                f"the distances among these {self.size:,} points are past the limit of "
                f"{DISTANCE_STEPS:.0e} steps; use fewer points or a larger eps"
            )

    def between(self, some: Ints, others: Ints) -> Floats:
        self.spend(_CALL_STEPS + len(some) * len(others) * self.steps)
        distances = finite_array(
            "the metric's answer", self._between(some, others), (len(some), len(others))
        )
        if distances.min() < 0:
            one, other = np.unravel_index(distances.argmin(), distances.shape)
            raise InputError(f"metric is negative between points {some[one]} and {others[other]}")
        return distances

    def check(self, most: int) -> "Metric":
        """Test the axioms on up to `most` evenly spaced points."""
        some = np.unique(np.linspace(0, self.size - 1, min(most, self.size)).astype(np.int64))
        table = self.between(some, some)
        slack = _SLACK * table.max()
        if (wrong := np.flatnonzero(table.diagonal() > 0)).size:
            raise InputError(f"metric must be 0 from point {some[wrong[0]]} to itself")
        if (pairs := some[np.argwhere(np.abs(table - table.T) > slack)]).size:
            raise InputError(f"metric must be symmetric, but is not for points {pairs[0].tolist()}")
        for via, row in zip(some, table, strict=True):
            if (pairs := some[np.argwhere(table > row + row[:, None] + slack)]).size:
                raise InputError(
                    f"metric breaks the triangle inequality: points {pairs[0].tolist()} are "
                    f"closer by way of point {via}"
                )
        return self

    def split(self, owners: Ints, eps: float) -> Split:
        """Cover the points of each owner by a greedy ε-net that starts at that owner."""
        cells, owners = Cells(owners), owners.copy()
        centres, radii = [], []
        for members in np.split(cells.order, cells.starts[1:-1]):
            centre, radius = owners[members[0]], math.inf
            gaps = np.full(len(members), math.inf if len(members) > 1 else 0.0)
            while radius > eps * (1 + TIE):
                if len(members) > 1:
                    fresh = self.between(np.array([centre]), members)[0]
                    fresh[members == centre] = 0
                    owners[members[fresh < gaps]] = centre
                    gaps = np.minimum(gaps, fresh)
                centres.append(centre)
                centre, radius = members[gaps.argmax()], gaps.max()
                radii.append(radius)
        return Split(owners, np.array(centres), np.array(radii))

    def _from_hubs(self) -> list[Floats]:
        """Distances to all points from a few candidates for their centre."""
        return [self.between(self.everyone[:1], self.everyone)[0]]

    def _any_beyond(self, some: Ints, others: Ints, distance: float) -> bool:
        return bool(self.between(some, others).max() > distance)

    def coarsest_level(self) -> int | None:
        """k0 = ⌊−log₂ diameter⌋, or None for diameter 0. It needs only a few of the pairs."""
        first = self.between(self.everyone[:1], self.everyone)[0]
        if first.max() == 0:
            return None
        longest = self.between(first.argmax()[None], self.everyone).max()
        level = math.floor(-math.log2(longest / (1 + TIE)))
        # The diameter is at most twice that length, so one power of two is in doubt.
        mark, reach = 2.0**-level * (1 + TIE), min(self._from_hubs(), key=np.max)
        order = np.argsort(-reach)
        partners = np.searchsorted(-reach[order], reach[order] - mark)
        for part in blocks(self.size, self.size / 16):
            others = order[part.start : partners[part.start]]
            if len(others) and self._any_beyond(order[part], others, mark):
                return level - 1
        return level


class Named(Metric):
    """Rows of numbers, under one of SciPy's metrics."""

    def __init__(self, points: Floats, name: str) -> None:
        from scipy.spatial.distance import cdist

        self.points, self.name, self._measure = points, name, partial(cdist, metric=name)
        steps = 5 + points.shape[1]
        super().__init__(len(points), lambda a, b: self._measure(points[a], points[b]), steps)

    def _from_hubs(self) -> list[Floats]:
        if self.name not in _NORMS:
            return super()._from_hubs()
        low, high = self.points.min(axis=0), self.points.max(axis=0)
        hubs = [0 * low, (low + high) / 2, self.points.mean(axis=0)]
        return list(self._measure(hubs, self.points))


class Euclidean(Named):
    """Rows of numbers under the Euclidean metric, through compiled code and BLAS."""

    def __init__(self, points: Floats) -> None:
        super().__init__(points, "euclidean")

    @cached_property
    def _nearby_order(self) -> Ints:
        from scipy.spatial import KDTree

        tree = KDTree(self.points, leafsize=128, compact_nodes=False, balanced_tree=False)
        return np.asarray(tree.indices, np.int64)

    def split(self, owners: Ints, eps: float) -> Split:
        cells = Cells(owners[self._nearby_order])
        names, points = self._nearby_order[cells.order], np.ascontiguousarray(self.points)
        seeds = owners[names[cells.starts[:-1]]]
        cover = partial(split_cells, points, names, cells.starts, seeds, eps * (1 + TIE))
        allowed = min(self.budget, _TRIAL_STEPS)
        found, centres, radii, left = cover(allowed)
        if left < 0:
            # Later centres cost less than the trial's, so only a forecast far over is refused.
            forecast = allowed / len(centres) * self._likely_centres(owners, eps)
            self.spend(forecast if forecast > 3 * self.budget else 0)
            found, centres, radii, left = cover(allowed := self.budget)
        self.spend(allowed - left)
        return Split(found, centres, radii)

    def _likely_centres(self, owners: Ints, eps: float) -> float:
        """An estimate of the size of an ε-net: a point with k neighbours counts as 1/k."""
        some = self.everyone[:: max(1, self.size // 32)]
        near = self._measure(self.points[some], self.points) <= eps
        return self.size * float(np.mean(1 / (near & (owners == owners[some, None])).sum(axis=1)))

    def _any_beyond(self, some: Ints, others: Ints, distance: float) -> bool:
        self.spend(len(some) * len(others) * (1 + self.steps / 20))
        near, far = (self.points[which] - self.points[0] for which in (some, others))
        # |a − b|² − |a|² as one product.
        far = np.column_stack([-2 * far, (far**2).sum(axis=1)])
        excess = (np.column_stack([near, np.ones(len(near))]) @ far.T).max(axis=1)
        return bool((excess + (near**2).sum(axis=1)).max() > distance**2)


def as_metric(points: Any, metric: MetricName) -> Metric:
    """Check the user's points and metric. Beyond a few hundred points, axioms are spot-checked."""
    from scipy.spatial.distance import cdist

    if callable(metric):
        items = list(points) if np.iterable(points) else []
        if not items:
            raise InputError("points must be a sequence of at least one point")

        def called(some: Ints, others: Ints) -> list[list[float]]:
            return [[metric(items[a], items[b]) for b in others.tolist()] for a in some.tolist()]

        return Metric(len(items), called, 1500).check(30)
    if not isinstance(metric, str):
        raise InputError('for a matrix of distances, pass it as points, with metric="precomputed"')
    array = filled("points", points, 1, 2)
    if metric == "precomputed":
        if array.shape != (len(array), len(array)):
            raise InputError(f"precomputed distances must be a square matrix, not {array.shape}")
        table = Metric(len(array), lambda some, others: array[np.ix_(some, others)], 5)
        if array.min() < 0 or array.diagonal().any() or not np.allclose(array, array.T, _SLACK, 0):
            raise InputError("metric must be symmetric, never negative, and 0 on its diagonal")
        return table.check(300)
    array = array.reshape(len(array), -1)
    if metric == "euclidean":
        return Euclidean(array)
    if metric in ("seuclidean", "mahalanobis"):
        raise InputError(f"metric {metric!r} is fitted to each set of points; rescale them instead")
    try:
        cdist(array[:1], array[:1], metric)
    except ValueError as error:
        raise InputError(f"metric: {error}; try 'euclidean', 'cityblock' or a function") from None
    return Named(array, metric).check(100)
