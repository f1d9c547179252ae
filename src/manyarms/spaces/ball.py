"""All points within a radius of the origin."""

from typing import Any

import numpy as np

from manyarms.checks import finite_array, positive
from manyarms.kernels.compiler import Direct
from manyarms.kernels.points import ball_argmax, ball_argmax_many, squared_length
from manyarms.protocols import Bools, Floats
from manyarms.protocols.overrides import trusted
from manyarms.spaces.norms import as_root
from manyarms.spaces.points import FLOAT, TOLERANCE, PointSpace

_SQUARED_LENGTH = Direct(squared_length, lambda size: (np.ones(1, f"f{size}"),))


class Ball(PointSpace):
    """The arrays of length `dim` whose Euclidean norm is at most `radius`."""

    convex = True

    def __init__(self, dim: int, radius: float = 1.0) -> None:
        super().__init__(dim)
        self.radius = positive("radius", radius)
        self._reach_squared = (self.radius * (1 + TOLERANCE)) ** 2

    def __repr__(self) -> str:
        return f"Ball({self.dim}, radius={self.radius:g})"

    def argmax(self, weights: Any) -> Floats:
        """The point of the surface along `weights`, or the centre if they are all zero."""
        return self.pick(finite_array("weights", weights, (self.dim,)))[0]

    def argmax_many(self, weights: Floats) -> Floats:
        points = np.empty(weights.shape)
        ball_argmax_many(np.ascontiguousarray(weights, np.float64), self.radius, points)
        return points

    @trusted
    def pick(self, weights: Floats) -> tuple[Floats, Floats]:
        point = np.empty(self.dim)
        ball_argmax(weights, self.radius, point)
        return point, point

    @trusted
    def locate(self, action: Any) -> tuple[int, Floats]:
        if (
            type(action) is np.ndarray
            and action.dtype is FLOAT
            and action.strides == (8,)
            and len(action) == self.dim
            and _SQUARED_LENGTH[8](action) <= self._reach_squared
        ):
            return -1, action
        return super().locate(action)

    def contains(self, points: Floats) -> Bools:
        inside: Bools = np.einsum("ij,ij->i", points, points) <= self._reach_squared
        return inside

    def project(self, points: Floats) -> Floats:
        """The nearest action to each point, along the last axis."""
        lengths = np.linalg.norm(points, axis=-1, keepdims=True)
        nearest: Floats = points * (self.radius / np.maximum(lengths, self.radius))
        return nearest

    def spread(self, rng: np.random.Generator, count: int) -> Floats:
        return super().spread(rng, count) * rng.random((count, 1)) ** (1 / self.dim)

    def largest_norm(self, root: Floats | None = None) -> float:
        """The largest |a @ root| over the ball, exactly."""
        if root is None:
            return self.radius
        return self.radius * float(np.linalg.norm(as_root(root, self.dim), 2))
