"""A covariance that a belief's stays under, so that deviations which were worked out stay bounds.

Under Gaussian noise the covariance never grows, and the belief is its own ceiling. Behind a link
it can. The ceiling is then a little above an earlier covariance, and is checked in each round.
"""

import math
from typing import NamedTuple

import numpy as np

from manyarms.kernels.compiler import inner
from manyarms.kernels.simd import LANES, aligned_zeros, load, minus, plus, splat, store, times
from manyarms.protocols import Floats

NORM, _HEADROOM, _EXPIRY = range(3)
# A deviation may grow by this factor, or by rounding, before a ceiling is broken.
_GROWTH, _ROUNDING = 1.1, 1 + 1e-9
# This share of each variance is added, so that a singular covariance passes the check.
_RIDGE = 1e-12


class Ceiling(NamedTuple):
    belief: Floats
    """As it was when the ceiling was set."""
    covariance: Floats
    """The ceiling itself. Empty if the belief is its own."""
    factor: Floats
    """Scratch."""
    facts: Floats
    """The norm of that belief's root in the columns' units, the headroom, and the expiry."""


def new_ceiling(belief: Floats, size: int, can_grow: bool) -> Ceiling:
    """For a belief about `size` parameters. If it `can_grow`, the first round sets the ceiling."""
    shape = size * can_grow, belief.shape[1]
    facts = np.array([0.0, _GROWTH if can_grow else _ROUNDING, -1.0])
    own = aligned_zeros(belief.shape) if can_grow else belief
    return Ceiling(own, aligned_zeros(shape), aligned_zeros(shape), facts)


@inner
def bound_of(ceiling: Ceiling, deviation: float, length: float) -> float:
    """The most that a row's deviation can be, given what it is under `ceiling.belief`."""
    ridge = 2 * math.sqrt(_RIDGE) * ceiling.facts[NORM] * length
    return float(ceiling.facts[_HEADROOM] * (deviation + ridge))


@inner
def _covariance(belief: Floats, scale: float, out: Floats) -> None:
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            sums = splat(0.0)
            for term in range(len(out)):
                sums = plus(sums, times(splat(belief[term, row]), load(belief, term, column)))
            store(out, row, column, times(splat(scale), sums))


@inner
def _holds(ceiling: Ceiling, belief: Floats, growth: float) -> bool:
    """Whether `growth`² × the ceiling, less the belief's covariance, has a Cholesky factor."""
    factor, size = ceiling.factor, len(ceiling.factor)
    _covariance(belief, 1 / growth**2, factor)
    for row in range(size):
        # What lands to the left of the diagonal is never used.
        for column in range(row - row % LANES, size, LANES):
            rest = minus(load(ceiling.covariance, row, column), load(factor, row, column))
            for earlier in range(row):
                rest = minus(
                    rest, times(splat(factor[earlier, row]), load(factor, earlier, column))
                )
            store(factor, row, column, rest)
        if not factor[row, row] > 0:
            return False
        inverse = 1 / math.sqrt(factor[row, row])
        for column in range(row, size):
            factor[row, column] *= inverse
    return True


@inner
def replace_if_due(
    ceiling: Ceiling, belief: Floats, scales: Floats, rows: int, number: int
) -> float:
    """0 if the ceiling stays. Otherwise, the most by which deviations now pass the old bounds.

    It is replaced when it is broken, and whenever the decisions have grown by a quarter.
    """
    facts, size, growth = ceiling.facts, len(scales), math.inf
    # With few rows, working them all out costs less than the check.
    checked = rows > 4 * size
    if checked and facts[_EXPIRY] >= 0:
        if _holds(ceiling, belief, 1.0):
            if number < facts[_EXPIRY]:
                return 0.0
            growth = 1.0
        elif _holds(ceiling, belief, 1.5):
            growth = 1.5
    squares = 0.0
    for row in range(size):
        for column in range(size):
            ceiling.belief[row, column] = belief[row, column]
            squares += (belief[row, column] * scales[column]) ** 2
    facts[NORM], facts[_EXPIRY] = math.sqrt(squares), 8 + 1.25 * number
    if checked:
        _covariance(belief, _GROWTH**2, ceiling.covariance)
        for row in range(size):
            ceiling.covariance[row, row] += _RIDGE * ceiling.covariance[row, row] + 1e-300
    return growth
