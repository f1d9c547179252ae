"""The best point of a ball or a box under a linear score."""

import math

from manyarms.kernels.compiler import lean_kernel
from manyarms.protocols import Floats


@lean_kernel
def squared_length(vector: Floats) -> float:
    total = 0.0
    for value in vector:
        total += value * value
    return total


@lean_kernel
def ball_argmax(weights: Floats, radius: float, out: Floats) -> None:
    """Write the point at `radius` along `weights`, or the centre if they are all zero."""
    total, scale = squared_length(weights), 1.0
    if not 1e-200 < total < 1e200:
        # The squares left the range of floats. A power of two rescales without rounding.
        total, scale = 0.0, 2.0**700 if total < 1 else 2.0**-700
        for weight in weights:
            total += (weight * scale) * (weight * scale)
    stretch = radius / math.sqrt(total) if total > 0 else 0.0
    for column in range(len(weights)):
        out[column] = weights[column] * scale * stretch


@lean_kernel
def box_argmax(weights: Floats, low: Floats, high: Floats, out: Floats) -> None:
    """Write the best corner. A zero weight takes the low side."""
    for column in range(len(weights)):
        out[column] = high[column] if weights[column] > 0 else low[column]


@lean_kernel
def ball_argmax_many(weights: Floats, radius: float, out: Floats) -> None:
    for draw in range(len(weights)):
        ball_argmax(weights[draw], radius, out[draw])


@lean_kernel
def box_argmax_many(weights: Floats, low: Floats, high: Floats, out: Floats) -> None:
    for draw in range(len(weights)):
        box_argmax(weights[draw], low, high, out[draw])


@lean_kernel
def in_box(point: Floats, low: Floats, high: Floats) -> bool:
    inside = True
    for column in range(len(point)):
        inside &= bool(low[column] <= point[column] <= high[column])
    return inside
