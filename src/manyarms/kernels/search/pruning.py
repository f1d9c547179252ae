"""Posterior pruning: which rows a draw near a fixed Gaussian N(μ, Σ) could prefer.

Let a* be the best row under μ, the *anchor*. Row a has a *spread* s ≥ ‖a − a*‖_Σ and a
*threshold* g ≤ (a* − a)·μ / s. By Cauchy–Schwarz, a draw at Mahalanobis distance r from μ scores
a at most s(r − g) above the anchor, however stale μ and Σ are.
"""

import math

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.simd import (
    LANES,
    dot,
    load,
    load_tail,
    minus,
    plus,
    splat,
    store,
    times,
    total,
)
from manyarms.protocols import Codes, Floats

FACTS, MEAN, WHITEN = 3, 4, 5
"""Further rows of a pruned pack's `frame`. Σ's inverse root starts at `WHITEN`."""
ANCHOR, RADIUS, SEARCHES, BLOCKS_READ, MISSES = range(5)
"""Columns of the `FACTS` row. The last three count its use."""
LEAST_THRESHOLD, MOST_SPREAD = 1, 2
"""Further columns of its `blocks`, each over that block and all after it."""

# Covers the rounding in the inverse root, whose condition number is kept small.
_DISTANCE_MARGIN = 1 + 1e-3
# Covers squares that underflow.
_SHORTEST = 1e-150


@inner
def distance(frame: Floats, weights: Floats, draw: int, offset: Floats) -> float:
    """An upper bound on a draw's Mahalanobis distance from μ. `offset` is a scratch row."""
    for column in range(0, frame.shape[1], LANES):
        store(offset, 0, column, minus(load_tail(weights, draw, column), load(frame, MEAN, column)))
    squares = 0.0
    for row in range(WHITEN, len(frame)):
        squares += dot(frame, row, offset, 0) ** 2
    return math.sqrt(squares) * _DISTANCE_MARGIN + _SHORTEST


@lean_kernel
def shortlist(
    numbers: Floats,
    order: Codes,
    first: int,
    last: int,
    axes: Floats,
    reach: float,
    allowance: float,
    rows: Codes,
    measures: Floats,
    directions: Floats,
) -> tuple[int, int]:
    """Keep the rows whose gap is within `reach` × their breadth, until the outputs are full.

    The rows of `axes` are the anchor, μ, Σ's standard deviations and a vector of length below 1.
    A row's length is that of its offset from the anchor, scaled by those deviations, and its
    breadth leaves out the part along that vector. Writes each kept row's number, its gap less
    `allowance` and its length, and its unit direction. Returns where it stopped and the count.
    """
    count, width = 0, numbers.shape[1]
    for place in range(first, last):
        if count == len(rows):
            return place, count
        row = order[place] if len(order) else place
        ahead, squares, along = splat(0.0), splat(0.0), splat(0.0)
        for column in range(0, width, LANES):
            offset = minus(load_tail(numbers, row, column), load(axes, 0, column))
            ahead = plus(ahead, times(offset, load(axes, 1, column)))
            offset = times(offset, load(axes, 2, column))
            squares = plus(squares, times(offset, offset))
            along = plus(along, times(offset, load(axes, 3, column)))
        gap, square = -total(ahead) - allowance, total(squares)
        breadth = math.sqrt(max(square - total(along) ** 2, 0.0)) + _SHORTEST
        if not gap > reach * breadth:
            length = math.sqrt(square) + _SHORTEST
            rows[count], measures[0, count], measures[1, count] = row, gap, length
            inverse = splat(1 / length)
            for column in range(0, width, LANES):
                offset = minus(load_tail(numbers, row, column), load(axes, 0, column))
                store(
                    directions, count, column, times(times(offset, load(axes, 2, column)), inverse)
                )
            count += 1
    return last, count
