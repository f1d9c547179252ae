"""ε-nets, covering numbers, the entropy integral and nested quantisations.

`points` has a row per point. `metric` is a name that SciPy's `cdist` knows or a function of two
points. With `metric="precomputed"`, `points` is the matrix of distances.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.checks import positive
from manyarms.errors import LimitError
from manyarms.limits import check_limit
from manyarms.models.finite.fields import TIE
from manyarms.protocols import Floats, Ints
from manyarms.theory.metrics import Metric, MetricName, as_metric

COVERING_POINTS = 500
EXACT_RADII_POINTS = 50
_SOLVER_SECONDS = 20
_GREEDY_INSTEAD = "The greedy net bounds it from above."


@dataclass(frozen=True)
class Net:
    """Centres within ε of every point."""

    centres: Ints
    """Point numbers, in the order in which they were added."""
    nearest: Ints
    """Each point's centre. Ties go to the one added first."""
    radii: Floats
    """How far the farthest point was from the first 1, 2, … centres."""

    def __len__(self) -> int:
        return len(self.centres)


def greedy_net(points: Any, eps: float, metric: MetricName = "euclidean") -> Net:
    """From point 0, add the farthest point until all lie within `eps` of a centre."""
    space, eps = as_metric(points, metric), positive("eps", eps, zero=True)
    nearest, centres, radii = space.split(np.zeros(space.size, np.int64), eps)
    return Net(centres, nearest, radii)


def _least_cover(distances: Floats, eps: float) -> int:
    from scipy.optimize import LinearConstraint, milp

    ones = np.ones(len(distances))
    covered = LinearConstraint(distances <= eps * (1 + TIE), lb=1)
    options = {"time_limit": _SOLVER_SECONDS, "mip_rel_gap": 0}
    result = milp(ones, integrality=ones, constraints=covered, options=options)
    if not result.success:
        raise LimitError(
            f"no least net of {len(ones)} points was proved in time. {_GREEDY_INSTEAD}"
        )
    return round(float(result.fun))


def _all_distances(points: Any, metric: MetricName, limit: int) -> Floats:
    space = as_metric(points, metric)
    check_limit("points in an exact cover", space.size, limit, _GREEDY_INSTEAD)
    return space.between(space.everyone, space.everyone)


def covering_number(points: Any, eps: float, metric: MetricName = "euclidean") -> int:
    """N(ε): the fewest of the points that make an ε-net, by integer programming."""
    eps = positive("eps", eps, zero=True)
    return _least_cover(_all_distances(points, metric, COVERING_POINTS), eps)


def covering_radii(points: Any, metric: MetricName = "euclidean", *, exact: bool = False) -> Floats:
    """The radius that 1, 2, … centres reach, down to 0: the greedy net's, or the least."""
    if not exact:
        return greedy_net(points, 0, metric).radii
    distances = _all_distances(points, metric, EXACT_RADII_POINTS)
    marks = np.unique(distances)
    radii = np.zeros(_least_cover(distances, 0))

    def bisect(low: int, many: int, high: int, few: int) -> None:
        """Radius `marks[low]` needs `many` centres, and `marks[high]` needs `few`."""
        if high - low <= 1 or many == few:
            radii[few - 1 : many - 1] = marks[high]
            return
        middle = (low + high) // 2
        count = _least_cover(distances, marks[middle])
        bisect(low, many, middle, count)
        bisect(middle, count, high, few)

    bisect(0, len(radii), len(marks) - 1, 1)
    return radii


def entropy_integral(
    points: Any, metric: MetricName = "euclidean", *, exact: bool = False
) -> float:
    """∫√log N(ε) dε. Without `exact`, the greedy net's radii bound it from above."""
    radii = covering_radii(points, metric, exact=exact)
    return float(-np.diff(radii) @ np.sqrt(np.log(np.arange(2, len(radii) + 1))))


@dataclass(frozen=True)
class Quantisation:
    """Nested cells. Those of level k lie within 2⁻ᵏ of their centres."""

    first_level: int
    """k0, whose one cell is centred on point 0."""
    centres: Ints
    """Levels × points: each point's centre, from level k0 until every radius is 0."""


def quantise(space: Metric) -> Quantisation:
    levels, first = [np.zeros(space.size, np.int64)], space.coarsest_level()
    done = first is None
    while not done:
        owners, centres, radii = space.split(levels[-1], 2.0 ** -((first or 0) + len(levels)))
        # A cell's last radius is 0 only if each of its points is at a centre.
        done = np.count_nonzero(radii == 0) == len(np.unique(levels[-1][centres]))
        levels.append(owners)
    return Quantisation(first or 0, np.array(levels))


def nested_quantisation(points: Any, metric: MetricName = "euclidean") -> Quantisation:
    """Split each cell by a greedy net of half the last radius, started at the cell's centre."""
    return quantise(as_metric(points, metric))
