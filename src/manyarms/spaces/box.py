"""All points between two corners."""

from typing import Any

import numpy as np

from manyarms.checks import finite_array
from manyarms.errors import InputError
from manyarms.kernels.points import box_argmax, box_argmax_many, in_box
from manyarms.protocols import Bools, Floats
from manyarms.protocols.overrides import trusted
from manyarms.spaces.norms import longest_in_box
from manyarms.spaces.points import FLOAT, TOLERANCE, PointSpace


class Box(PointSpace):
    """The arrays with `low` ≤ a ≤ `high`. Where the two are equal, that coordinate is fixed.

    Either may be one number, which stands for every coordinate.
    """

    convex = True

    def __init__(self, low: Any, high: Any) -> None:
        low, high = finite_array("low", low), finite_array("high", high)
        if max(low.ndim, high.ndim) > 1 or (low.ndim and high.ndim and low.shape != high.shape):
            raise InputError(
                "low and high must be numbers or lists of one length, "
                f"not of shapes {low.shape} and {high.shape}"
            )
        super().__init__(np.broadcast(low, high).size)
        self.low, self.high = np.full(self.dim, low), np.full(self.dim, high)
        if (self.low > self.high).any():
            side = (self.low > self.high).argmax()
            raise InputError(
                f"the box is empty: low[{side}] is {self.low[side]:g}, above high[{side}], "
                f"{self.high[side]:g}; make them equal to fix that coordinate"
            )
        margin = TOLERANCE * np.maximum(np.abs(self.low), np.abs(self.high))
        self._floor, self._ceiling = self.low - margin, self.high + margin

    def __repr__(self) -> str:
        return f"Box({self.low.tolist()}, {self.high.tolist()})"

    def argmax(self, weights: Any) -> Floats:
        """The best corner. A zero weight takes the low side."""
        return self.pick(finite_array("weights", weights, (self.dim,)))[0]

    def argmax_many(self, weights: Floats) -> Floats:
        points = np.empty(weights.shape)
        box_argmax_many(np.ascontiguousarray(weights, np.float64), self.low, self.high, points)
        return points

    @trusted
    def pick(self, weights: Floats) -> tuple[Floats, Floats]:
        point = np.empty(self.dim)
        box_argmax(weights, self.low, self.high, point)
        return point, point

    @trusted
    def locate(self, action: Any) -> tuple[int, Floats]:
        if (
            type(action) is np.ndarray
            and action.dtype is FLOAT
            and action.strides == (8,)
            and len(action) == self.dim
            and in_box(action, self._floor, self._ceiling)
        ):
            return -1, action
        return super().locate(action)

    def contains(self, points: Floats) -> Bools:
        return np.asarray(((self._floor <= points) & (points <= self._ceiling)).all(axis=1))

    def project(self, points: Floats) -> Floats:
        """The nearest action to each point, along the last axis."""
        return np.clip(points, self.low, self.high)

    def spread(self, rng: np.random.Generator, count: int) -> Floats:
        """A Latin hypercube: each coordinate takes every one of `count` even steps once."""
        steps = np.linspace(self.low, self.high, count)
        return self.project(rng.permuted(steps, axis=0))

    def largest_norm(self, root: Floats | None = None) -> float:
        """The largest |a @ root|: exact up to 12 sides or for a diagonal root, else above it."""
        return longest_in_box(self.low, self.high, root)
