"""All points that meet a list of linear constraints."""

import copy
import threading
from typing import Any, Self

import numpy as np
from scipy import linalg

from manyarms.checks import finite_array
from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.protocols import Bools, Floats
from manyarms.spaces.points import TOLERANCE, PointSpace
from manyarms.spaces.simplex import Simplex
from manyarms.threads import one_blas_thread

VARIABLES = 256
ENTRIES = 500_000
# In scaled units: a constraint with less slack is active, and a smaller multiplier is a tie.
_ACTIVE = 1e-9
_TIE = 1e-7
_REMEMBERED_CELLS = 1 << 16


class Polytope(PointSpace):
    """The arrays x with `A` x ≤ `b`, which must be a bounded set. Give an equality as two rows.

    Each search starts from the last one's basis, yet its answer depends on the weights alone:
    the vertex is recomputed from its active constraints, and ties are settled from a cold start.
    """

    convex = True

    def __init__(self, A: Any, b: Any) -> None:
        self.A = finite_array("A", A, (None, None))
        self.b = finite_array("b", b, (len(self.A),))
        remedy = "Subclass PointSpace with a solver of your own."
        check_limit("variables of a polytope", self.A.shape[1], VARIABLES, remedy)
        check_limit("entries of A", self.A.size, ENTRIES, remedy)
        super().__init__(self.A.shape[1])
        if len(self.b) <= self.dim:
            raise InputError(
                f"A and b must bound the set, which takes more than {self.dim} constraints on "
                f"{self.dim} variables; add bounds such as x ≥ 0 as rows of their own"
            )
        self._rescale(_balanced_units(self.A, self.b))
        low, high = self._bounds()
        # The solver's tolerances are absolute, so measure each variable by its own range.
        sizes = np.maximum(high - low, 1e-4 * np.maximum(np.abs(low), np.abs(high)))
        self._rescale(np.where(sizes > 0, sizes, self._units))
        self._forget()

    def __repr__(self) -> str:
        return f"Polytope({self.dim} variables, {len(self.b)} constraints)"

    def _rescale(self, units: Floats) -> None:
        """Restate the constraints for x / units, with normals of about length 1."""
        self._units = _power_of_two(units)
        normals = self.A * self._units
        lengths = _power_of_two(np.abs(normals).max(axis=1))
        self._normals, self._offsets = normals / lengths[:, None], self.b / lengths

    def _bounds(self) -> tuple[Floats, Floats]:
        """Each variable's lowest and highest value."""
        simplex = Simplex(self._normals, self._offsets)
        if simplex.solve(np.zeros(self.dim)) is None:
            raise InputError("the polytope is empty: no x has A x ≤ b; loosen a constraint")
        ends = np.empty((2, self.dim))
        for side, sign in enumerate((-1, 1)):
            for column, axis in enumerate(np.eye(self.dim)):
                if (optimum := simplex.solve(sign * axis)) is None:
                    raise InputError(
                        f"the polytope is unbounded: x[{column}] has no "
                        f"{('lower', 'upper')[side]} limit; add a row to A and b that gives it one"
                    )
                ends[side, column] = optimum.point[column] * self._units[column]
        return ends[0], ends[1]

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._memory: _Memory | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_lock": None, "_memory": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._forget()

    def private(self) -> Self:
        return copy.copy(self)

    def argmax(self, weights: Any) -> Floats:
        """The best vertex."""
        return self.pick(finite_array("weights", weights, (self.dim,)))[0]

    def argmax_many(self, weights: Floats) -> Floats:
        scaled = weights * self._units
        scaled /= _power_of_two(np.abs(scaled).max(axis=1, keepdims=True))
        with self._lock, one_blas_thread():
            for row in scaled:
                row[:] = self._best(row)
        return scaled * self._units + 0.0

    def _best(self, weights: Floats) -> Floats:
        if self._memory is None:
            self._memory = _Memory(self._normals, self._offsets)
        if (vertex := self._memory.recall(weights)) is not None:
            return vertex
        optimum = self._memory.simplex.solve(weights)
        if optimum is not None and np.count_nonzero(optimum.multipliers > _TIE) == self.dim:
            vertex = self._vertex(optimum.point)
            self._memory.keep(vertex, self._normals[optimum.multipliers > _TIE])
            return vertex
        if (optimum := Simplex(self._normals, self._offsets).solve(weights)) is None:
            raise InputError("HiGHS found no best vertex; remove nearly parallel rows of A")
        return self._vertex(optimum.point)

    def _vertex(self, point: Floats) -> Floats:
        """The same point, free of the rounding that the solver's path left in it."""
        active = np.flatnonzero(self._offsets - self._normals @ point < _ACTIVE)
        if len(active) > self.dim:
            _, order = linalg.qr(self._normals[active].T, mode="r", pivoting=True)
            active = active[order[: self.dim]]
        if len(active) == self.dim:
            *_, vertex, singular = linalg.lapack.dgesv(self._normals[active], self._offsets[active])
            if not singular and np.abs(vertex - point).max() < TOLERANCE:
                return np.asarray(vertex)
        return point

    def contains(self, points: Floats) -> Bools:
        scaled = points / self._units
        margin = TOLERANCE * (1 + np.abs(scaled).sum(axis=1))
        step = ENTRIES // len(self.b)
        excess = np.empty(len(points))
        for start in range(0, len(points), step):
            part = slice(start, start + step)
            excess[part] = (scaled[part] @ self._normals.T - self._offsets).max(axis=1)
        return np.asarray(excess <= margin)

    def spread(self, rng: np.random.Generator, count: int) -> Floats:
        """Mixtures of three vertices each."""
        directions = rng.standard_normal((min(count, 64 + 2 * self.dim), self.dim))
        vertices = self.argmax_many(directions / self._units)
        corners = vertices[rng.integers(len(vertices), size=(count, 3))]
        shares = rng.dirichlet(np.full(3, 0.5), count)
        return np.asarray((shares[:, :, None] * corners).sum(axis=1))


class _Memory:
    """A warm solver, and its latest vertices with the cones of weights for which each is best."""

    def __init__(self, normals: Floats, offsets: Floats) -> None:
        dim = normals.shape[1]
        self.simplex = Simplex(normals, offsets)
        count = int(np.clip(_REMEMBERED_CELLS // dim**2, 1, 256))
        self._vertices, self._inverses = np.empty((count, dim)), np.zeros((count, dim, dim))
        self._kept = 0

    def keep(self, vertex: Floats, basis: Floats) -> None:
        place = self._kept % len(self._vertices)
        self._vertices[place], self._inverses[place] = vertex, np.linalg.inv(basis)
        self._kept += 1

    def recall(self, weights: Floats) -> Floats | None:
        """A remembered vertex whose multipliers are all positive, so it is the only best one."""
        margins = (weights @ self._inverses[: self._kept + 1]).min(axis=1)
        place = margins.argmax()
        return self._vertices[place] if margins[place] > _TIE else None


def _power_of_two(sizes: Floats) -> Floats:
    """A scale near each size that divides without rounding; 1 for a size of 0."""
    return np.asarray(np.ldexp(1.0, np.frexp(sizes)[1]))


def _balanced_units(A: Floats, b: Floats) -> Floats:
    """Units of x that bring the entries of A and b near 1, by least squares on their logs."""
    sizes = np.abs(np.column_stack([A, b]))
    present = sizes > 0
    logs = np.log(sizes, out=np.zeros_like(sizes), where=present)
    columns = np.zeros(sizes.shape[1])
    for _ in range(30):
        rows = ((logs - columns) * present).sum(axis=1) / present.sum(axis=1).clip(1)
        columns = ((logs - rows[:, None]) * present).sum(axis=0) / present.sum(axis=0).clip(1)
    return np.asarray(np.exp(columns[-1] - columns[:-1]))
