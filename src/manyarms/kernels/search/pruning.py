"""Posterior pruning: which rows a draw near a fixed Gaussian N(μ, Σ) could prefer.

Rows are in groups, each with a point p, its *pivot*. Row a has a *lift* l ≥ (a − p)·μ and a
*spread* s ≥ ‖a − p‖_Σ. By Cauchy–Schwarz, a draw at Mahalanobis distance r from μ scores a at most
l + r s above p, however stale μ and Σ are. That bound at the usual distance is the row's *promise*.
"""

import math

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.search.blocks import ZERO
from manyarms.kernels.search.packing import BLOCK_FACTS, prefetch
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
"""Further rows of a pruned pack's `frame`. Σ's inverse root starts at `WHITEN`; pivots follow."""
ANCHOR, USUAL, RADIUS, CUT, SEARCHES, BLOCKS_READ, MISSES = range(7)
"""Columns of the `FACTS` row: the best row under μ, the usual distance, the largest that is served,
and how far above the pivot a row that was left out could then score. Only a pack of one group
leaves rows out. The last three count its use.
"""
PROMISE, LEAST_SPREAD, MOST_SPREAD, PIVOT, GROUP_END = range(BLOCK_FACTS, BLOCK_FACTS + 5)
"""Further rows of its `blocks`: three extremes over that block and the rest of its group, then the
pivot's row of `frame`, and the block after the group."""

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
    for row in range(WHITEN, WHITEN + weights.shape[1]):
        part = dot(frame, row, offset, ZERO)
        squares += part * part
    return math.sqrt(squares) * _DISTANCE_MARGIN + _SHORTEST


@inner
def most_lead(frame: Floats, blocks: Floats, first: int, distance: float) -> float:
    """How far above the pivot a draw could score a group's rows from block `first` on."""
    beyond = distance - frame[FACTS, USUAL]
    spread = blocks[MOST_SPREAD if beyond > 0 else LEAST_SPREAD, first]
    lead: float = blocks[PROMISE, first] + beyond * spread
    return lead


@lean_kernel
def shortlist(
    numbers: Floats,
    order: Codes,
    first: int,
    last: int,
    axes: Floats,
    reach: float,
    cut: float,
    rows: Codes,
    measures: Floats,
    directions: Floats,
) -> tuple[int, int]:
    """Keep the rows whose lift + `reach` × breadth reaches `cut`, until the outputs are full.

    The rows of `axes` are the pivot, μ, Σ's standard deviations and a vector of length below 1.
    A row's length is that of its offset from the pivot, scaled by those deviations, and its
    breadth leaves out the part along that vector. Writes each kept row's number, its lift and
    length, and its unit direction. Returns where it stopped and the count.
    """
    count, width = 0, numbers.shape[1]
    for place in range(first, last):
        if count == len(rows):
            return place, count
        row, later = place, min(place + 16, last - 1)
        if len(order):
            row, later = order[row], order[later]
        ahead, squares, along = splat(0.0), splat(0.0), splat(0.0)
        for column in range(0, width, LANES):
            prefetch(numbers, later, column)
            offset = minus(load_tail(numbers, row, column), load(axes, 0, column))
            ahead = plus(ahead, times(offset, load(axes, 1, column)))
            offset = times(offset, load(axes, 2, column))
            squares = plus(squares, times(offset, offset))
            along = plus(along, times(offset, load(axes, 3, column)))
        lift, square = total(ahead), total(squares)
        breadth = math.sqrt(max(square - total(along) ** 2, 0.0)) + _SHORTEST
        if not lift + reach * breadth < cut:
            length = math.sqrt(square) + _SHORTEST
            rows[count], measures[0, count], measures[1, count] = row, lift, length
            inverse = splat(1 / length)
            for column in range(0, width, LANES):
                offset = minus(load_tail(numbers, row, column), load(axes, 0, column))
                store(
                    directions, count, column, times(times(offset, load(axes, 2, column)), inverse)
                )
            count += 1
    return last, count
