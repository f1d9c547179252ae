"""A draw's weights as whole numbers, with bounds on what their rounding can change."""

import math

import numpy as np
from numpy.typing import NDArray

from manyarms.kernels.compiler import inner
from manyarms.kernels.search.coarse import LARGEST_WEIGHT, MARGIN, SIZES_A_STEP
from manyarms.kernels.search.packing import CENTRE, LARGEST_CODE, SCALE, Shorts
from manyarms.kernels.simd import (
    LANES,
    larger,
    largest,
    load,
    load_tail,
    magnitude,
    minus,
    nearest,
    plus,
    splat,
    store,
    times,
    total,
)
from manyarms.protocols import Floats

BASE, UNIT, COARSE_UNIT, SLACK = range(4)
"""Columns of what is known of each draw.

A row's score is at most BASE + multiplier × (UNIT × sum + SLACK), and so with `COARSE_UNIT` and a
coarse bound.
"""
NORM, LEFT_NORM, HALF_SUM, CONSTANT, WEIGHT_FACTS = range(4, 9)
"""And for `coarse`: ‖v‖, ‖v − w‖, the most that v · e can be, and what to add to every sum."""

_ROUNDING = 2.0**-51
_UNDERFLOW = 1e-300


@inner
def round_weights(
    frame: Floats,
    weights: Floats,
    draw: int,
    steps: Shorts,
    small_steps: NDArray[np.int8],
    known: Floats,
) -> None:
    """Round a draw's weights to 16-bit `steps`, and write bounds on the error to `known`.

    If `small_steps` has rows, the same is done in 8 bits, for the 4-bit codes.
    """
    width = weights.shape[1]
    widest, absolute, base, base_absolute = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for column in range(0, width, LANES):
        weight = load_tail(weights, draw, column)
        scaled = magnitude(times(weight, load(frame, SCALE, column)))
        centred = times(weight, load(frame, CENTRE, column))
        widest, absolute = larger(widest, scaled), plus(absolute, scaled)
        base, base_absolute = plus(base, centred), plus(base_absolute, magnitude(centred))
    weight_sum = total(absolute)
    # No step passes int16, and no sum of codes × steps passes int32.
    unit = max(largest(widest) / 32000, weight_sum / 16e6, _UNDERFLOW)
    inverse = splat(1 / unit)
    for column in range(0, width, LANES):
        scaled = times(load_tail(weights, draw, column), load(frame, SCALE, column))
        store(steps, draw, column, times(scaled, inverse))
    rounding = (width + 8) * _ROUNDING
    known[draw, BASE] = total(base) + rounding * total(base_absolute) + _UNDERFLOW
    known[draw, UNIT] = unit
    # Half a step in each code, half a step in each weight, and float64's own rounding.
    known[draw, SLACK] = weight_sum * (0.5 + 512 * rounding) + unit * width * (LARGEST_CODE + 1) / 2
    known[draw, COARSE_UNIT] = known[draw, NORM] = 0.0
    if not len(small_steps):
        return
    unit = max(largest(widest) / LARGEST_WEIGHT, _UNDERFLOW)
    inverse, squares, left_squares, rounded = splat(1 / unit), splat(0.0), splat(0.0), splat(0.0)
    for column in range(0, width, LANES):
        scaled = times(load_tail(weights, draw, column), load(frame, SCALE, column))
        scaled = times(scaled, inverse)
        store(small_steps, draw, column, scaled)
        left = minus(scaled, nearest(scaled))
        squares, rounded = plus(squares, times(scaled, scaled)), plus(rounded, nearest(scaled))
        left_squares = plus(left_squares, times(left, left))
    known[draw, COARSE_UNIT] = unit / SIZES_A_STEP
    known[draw, NORM] = math.sqrt(total(squares))
    known[draw, LEFT_NORM] = math.sqrt(total(left_squares))
    known[draw, HALF_SUM] = weight_sum / unit * (0.5 + MARGIN)
    # 2 covers rounding the slack to a whole number. Each stored code is 8 too large.
    known[draw, CONSTANT] = 2 - 8 * total(rounded)
