"""Numeric columns in standard units, and the Matérn correlation between points."""

import math

import numpy as np

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.protocols import Codes, Floats, Ints

CENTRE, FACTOR, LOW, HIGH, SOFTNESS, OFFSET = range(6)
"""The rows of a table of units. A value is cut to LOW..HIGH, and loses its CENTRE. In a column with
a long tail it then becomes asinh(SOFTNESS × it) − OFFSET. Last it is multiplied by FACTOR."""
LARGEST_SQUARE = 20.0
_HALF = 0.5**0.5


@inner
def standardise(values: Floats, units: Floats, out: Floats) -> None:
    """One row's standard values. A missing value lies at the centre."""
    low, high, centre, factor = units[LOW], units[HIGH], units[CENTRE], units[FACTOR]
    softened = 0
    # The long tails come after, so that this loop compiles to vector code.
    for column in range(len(values)):
        value = np.float64(values[column])
        offset = min(max(value, low[column]), high[column]) - centre[column]
        out[column] = offset * factor[column] if value == value else 0.0
        softened += units[SOFTNESS, column] != 0
    for column in range(len(values) if softened else 0):
        value = np.float64(values[column])
        if units[SOFTNESS, column] and value == value:
            offset = min(max(value, low[column]), high[column]) - centre[column]
            offset = math.asinh(offset * units[SOFTNESS, column]) - units[OFFSET, column]
            out[column] = offset * factor[column]


@lean_kernel
def polynomial(numbers: Floats, units: Floats, out: Floats) -> None:
    """Fill each row with 1, the standard values z and, if there is space, (z² − 1) ÷ √2."""
    dim = numbers.shape[1]
    for row in range(len(numbers)):
        out[row, 0] = 1.0
        standardise(numbers[row], units, out[row, 1:])
        for column in range(out.shape[1] - 1 - dim):
            square = min(out[row, 1 + column] ** 2, LARGEST_SQUARE)
            out[row, 1 + dim + column] = (square - 1) * _HALF


@lean_kernel
def nearest_steps(numbers: Floats, columns: Ints, edges: Floats, codes: Codes) -> None:
    """For each of `columns`, how many of its `edges` a row's value lies above."""
    for row in range(len(numbers)):
        for place, column in enumerate(columns):
            code = 0
            for edge in range(edges.shape[1]):
                code += edges[place, edge] < numbers[row, column]
            codes[row, codes.shape[1] - len(columns) + place] = code


@inner
def interpolate(point: float, knots: Floats, values: Floats) -> float:
    """The broken line through rising `knots`, carried on beyond both ends."""
    low, high = 0, len(knots) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if knots[middle] <= point else (low, middle)
    rise = (values[high] - values[low]) * ((point - knots[low]) / (knots[high] - knots[low]))
    return float(values[low] + rise)


@lean_kernel
def interpolate_all(points: Floats, knots: Floats, values: Floats, out: Floats) -> None:
    for place in range(len(points)):
        out[place] = interpolate(points[place], knots, values)


@inner
def position(value: float, ranks: Floats, column: int) -> float:
    """The mean of a standard value and its rank, both cut at ±3.

    `ranks` is columns × 2 × steps: rising standard values, and their ranks in standard units.
    """
    step = 0
    for place in range(1, ranks.shape[2] - 1):
        step += ranks[column, 0, place] <= value
    low, high = ranks[column, 0, step], ranks[column, 0, step + 1]
    rise = (ranks[column, 1, step + 1] - ranks[column, 1, step]) * (value - low) / (high - low)
    return (
        float(min(max(value, -3.0), 3.0) + min(max(ranks[column, 1, step] + rise, -3.0), 3.0)) / 2
    )


@lean_kernel
def positions(numbers: Floats, units: Floats, ranks: Floats, out: Floats) -> None:
    for row in range(len(numbers)):
        standardise(numbers[row], units, out[row])
        for column in range(numbers.shape[1]):
            out[row, column] = position(out[row, column], ranks, column)


@inner
def _falling(reach: float) -> float:
    """exp(−reach) to 13 digits, in arithmetic that compiles to vector code."""
    step = min(reach, 40.0) * (-1 / 256)
    value = 1.0
    for power in (9, 8, 7, 6, 5, 4, 3, 2, 1):
        value = 1 + value * step * (1 / power)
    for _ in range(8):
        value *= value
    return value


@inner
def correlate(squares: Floats) -> None:
    """Turn squared distances, in length scales, into Matérn 5/2 correlations."""
    for place in range(len(squares)):
        reach = math.sqrt(5 * squares[place])
        squares[place] = (1 + reach + reach * reach * (1 / 3)) * _falling(reach)


@lean_kernel
def matern(points: Floats, knots: Floats, products: Floats, decay: Floats) -> None:
    """Turn `products`, points @ knots.T, into Matérn 5/2 correlations.

    `decay` is as large, or one row of scratch. A correlation's gradient at its point is its decay
    times (knot − point).
    """
    last = decay[-1]
    for knot in range(len(knots)):
        last[knot] = 0.0
        for column in range(knots.shape[1]):
            last[knot] += knots[knot, column] ** 2
    for row in range(len(points)):
        own, line = 0.0, products[row]
        for column in range(points.shape[1]):
            own += points[row, column] ** 2
        for knot in range(len(knots)):
            line[knot] = abs(own + last[knot] - 2 * line[knot])
        if len(decay) == len(points):
            slopes = decay[row]
            for knot in range(len(knots)):
                reach = math.sqrt(5 * line[knot])
                slopes[knot] = 5 / 3 * (1 + reach) * _falling(reach)
        correlate(line)
