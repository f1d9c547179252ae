"""Spaces whose actions are arrays, with no row numbers."""

from functools import cached_property
from typing import Any

import numpy as np

from manyarms import limits
from manyarms.checks import finite_array, whole_number
from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols import Bools, Floats, Found, Ints, Rows, RowSet, Schema, Scores, Space
from manyarms.protocols.overrides import trusted
from manyarms.scores.weights import Weights
from manyarms.spaces.norms import as_root, longest_in_box

TOLERANCE = 1e-6
"""How far outside a set a point may lie, relative to the set's size. Float32 rounding passes."""
SAMPLE_SIZE = 512
FLOAT = np.dtype(np.float64)


class PointSpace(Space):
    """A set of arrays of length `dim`, searched through `argmax`.

    A subclass calls `super().__init__(dim)` and defines `argmax(weights)`. It may also define
    `contains`, so that results for impossible actions are refused.
    """

    convex = False
    """Whether every point between two actions is an action."""

    def __init__(self, dim: int) -> None:
        self.dim = whole_number("dim", dim, limit=limits.COLUMNS)

    def contains(self, points: Floats) -> Bools:
        """Which of n × dim points are actions, allowing for rounding."""
        return np.ones(len(points), np.bool_)

    def argmax_many(self, weights: Floats) -> Floats:
        """The best point under each row of n × dim checked weights."""
        points = np.empty(weights.shape)
        for draw, row in enumerate(weights):
            points[draw] = finite_array("argmax's answer", self.argmax(row), (self.dim,))
        return points

    def spread(self, rng: np.random.Generator, count: int) -> Floats:
        """`count` actions from all over the set."""
        return self.argmax_many(rng.standard_normal((count, self.dim)))

    def largest_norm(self, root: Floats | None = None) -> float:
        """A proved upper bound on |a @ root| over the actions, or on |a| without `root`."""
        bound = longest_in_box(*self._extent(np.eye(self.dim)), root)
        if root is None:
            return bound
        return min(bound, longest_in_box(*self._extent(as_root(root, self.dim).T.copy())))

    def _extent(self, directions: Floats) -> tuple[Floats, Floats]:
        """The lowest and highest score along each direction."""
        low = (self.argmax_many(-directions) * directions).sum(axis=1)
        return low, (self.argmax_many(directions) * directions).sum(axis=1)

    @property
    def schema(self) -> Schema:
        names = tuple(f"x{column}" for column in range(self.dim))
        return Schema(None, names, (), (), self.sample)

    def sample(self) -> Rows:
        """A fixed spread of actions."""
        return self._sample

    @cached_property
    def _sample(self) -> Rows:
        return Rows.of_points(self.spread(np.random.default_rng(0), SAMPLE_SIZE))

    def encode(self, actions: Any) -> Rows:
        points = finite_array("actions", actions)
        if points.shape == (0,) or (self.dim == 1 and points.ndim == 1):
            points = points.reshape(-1, self.dim)
        if points.ndim != 2 or points.shape[1] != self.dim:
            raise InputError(
                f"each action must be an array of {self.dim} numbers, one per row, "
                f"but the actions have shape {points.shape}"
            )
        inside = self.contains(points)
        if not inside.all():
            row = int(inside.argmin())
            shown = np.array2string(points[row], threshold=8, precision=6)
            raise InputError(
                f"actions[{row}], {shown}, lies outside the {type(self).__name__}; "
                "give the action as it was chosen, or widen the space"
            )
        return Rows.of_points(points)

    def decode(self, found: Ints | Floats) -> list[Any]:
        return list(np.array(found, np.float64))

    def rows(self, found: Ints | Floats) -> Rows:
        return Rows.of_points(np.asarray(found, np.float64))

    @trusted
    def pick(self, weights: Floats) -> tuple[Floats, Floats]:
        point = self.argmax_many(weights[None])[0]
        return point, point

    def top(
        self, scores: Scores, k: int = 1, among: Any = None, barred: RowSet | None = None
    ) -> Found:
        if among is not None:
            return self._top_among(scores, k, among)
        if k > 1:
            raise UnsupportedError(
                f"a {type(self).__name__} has a best action but no runners-up; ask for one "
                "at a time, or list the points to rank in among"
            )
        if not isinstance(scores, Weights):
            from manyarms.spaces.ascent import ascend

            return ascend(scores, self)
        points = self.argmax_many(weights := scores.over(self.dim))
        values = (points * weights).sum(axis=1, keepdims=True)
        return Found(np.full((len(points), 1), -1), values, points[:, None], self.exact_when_linear)

    def _top_among(self, scores: Scores, k: int, among: Any) -> Found:
        """The best k of the points listed in `among`. If there are fewer, the rest score −inf."""
        listed = isinstance(among, list | tuple | np.ndarray) and np.iterable(among)
        if not listed or all(isinstance(entry, bool | np.bool_) for entry in among):
            raise UnsupportedError(
                f"among must list one or more points, as a {type(self).__name__} has no rows"
            )
        points = np.unique(self.encode(among).numbers, axis=0)
        found = scores.top(Rows.of_points(points), k)
        return Found(np.full_like(found.index, -1), found.values, points[found.index])
