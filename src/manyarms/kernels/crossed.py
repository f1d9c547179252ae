"""A table of independent Gaussian effects, one for each context feature and action feature.

Either side's features are a constant, its standardised numbers, perhaps their squares, and one
indicator per categorical column. A side is given by two arrays. `gauge` has three rows: each
number's centre, 1 ÷ its scale, and the size at which it is cut. `offsets` says where each
column's indicators start and the last ends; each run opens with a slot for unmet levels.
"""

import math

import numpy as np

from manyarms.kernels.compiler import inner, kernel, lean_kernel
from manyarms.kernels.random import normal, start
from manyarms.protocols import Codes, Floats, Ints

REWARD, WEIGHT, SHARE, NUMBERS = 0, 1, 2, 3
"""The columns of a logged result. Its share is what forgetting has left of it."""


@inner
def _standardise(number: float, gauge: Floats, column: int) -> tuple[float, float]:
    """A number's two features. The square is cut off at three standard deviations."""
    cut = gauge[2, column]
    value = min(max((number - gauge[0, column]) * gauge[1, column], -cut), cut)
    return value, (min(value * value, 9.0) - 1) / 2 if gauge[1, column] > 0 else 0.0


@inner
def _activate(
    numbers: Floats,
    codes: Codes,
    gauge: Floats,
    offsets: Ints,
    unmet: float,
    slots: Ints,
    values: Floats,
) -> int:
    """List the features that may not be 0, and count them. An unmet level's value is `unmet`."""
    dim, fixed = len(numbers), offsets[0]
    values[0] = 1.0
    for slot in range(fixed):
        slots[slot] = slot
    for column in range(dim):
        values[1 + column], square = _standardise(numbers[column], gauge, column)
        if fixed > 1 + dim:
            values[1 + dim + column] = square
    for column in range(len(codes)):
        slots[fixed + column] = offsets[column] + 1 + codes[column]
        values[fixed + column] = 1.0 if codes[column] >= 0 else unmet
    return int(fixed + len(codes))


@lean_kernel
def activate(
    numbers: Floats,
    codes: Codes,
    gauge: Floats,
    offsets: Ints,
    unmet: float,
    slots: Ints,
    values: Floats,
) -> None:
    """`_activate` on each row."""
    for row in range(len(numbers)):
        _activate(numbers[row], codes[row], gauge, offsets, unmet, slots[row], values[row])


@kernel
def draw_effects(
    table: Floats,
    numbers: Floats,
    codes: Codes,
    gauge: Floats,
    offsets: Ints,
    temper: Floats,
    key: int,
    first: int,
    out: Floats,
) -> None:
    """Each action feature's effect in each draw's context. `table` is means, then variances."""
    width = offsets[0] + codes.shape[1]
    slots, values = np.empty(width, np.int64), np.empty(width)
    features = out.shape[1]
    mean, sd = np.empty(features), np.empty(features)
    for draw in range(len(out)):
        if draw < len(numbers):
            _activate(numbers[draw], codes[draw], gauge, offsets, 0.0, slots, values)
            for feature in range(features):
                mean[feature] = sd[feature] = 0.0
            for place in range(width):
                value, slot = values[place], slots[place]
                means, variances = table[0, slot], table[1, slot]
                for feature in range(features):
                    mean[feature] += value * means[feature]
                    sd[feature] += value * value * variances[feature]
            for feature in range(features):
                sd[feature] = temper[feature] * math.sqrt(sd[feature])
        state = start(key, first + draw)
        for feature in range(features):
            state, deviate = normal(state)
            out[draw, feature] = mean[feature] + sd[feature] * deviate


@lean_kernel
def score_rows(
    effects: Floats,
    numbers: Floats,
    codes: Codes,
    index: Ints,
    gauge: Floats,
    offsets: Ints,
    out: Floats,
) -> None:
    """Each draw's sum of effects for each row. One column more than `codes` has is `index`."""
    dim, columns = numbers.shape[1], codes.shape[1]
    squares, items = offsets[0] > 1 + dim, len(offsets) > 1 + columns
    for draw in range(len(effects)):
        for row in range(len(index)):
            total = effects[draw, 0]
            for column in range(dim):
                value, square = _standardise(float(numbers[row, column]), gauge, column)
                total += value * effects[draw, 1 + column]
                if squares:
                    total += square * effects[draw, 1 + dim + column]
            for column in range(columns):
                total += effects[draw, offsets[column] + 1 + codes[row, column]]
            if items:
                total += effects[draw, offsets[columns] + 1 + index[row]]
            out[draw, row] = total


@inner
def _logistic_step(mean: float, variance: float, rate: float, trials: float) -> tuple[float, float]:
    """The log-likelihood's slope and curvature at the mode of one result's log odds."""
    shift = slope = curvature = 0.0
    for _ in range(30):
        chance = 1 / (1 + math.exp(-min(max(mean + shift, -30.0), 30.0)))
        slope, curvature = trials * (rate - chance), trials * chance * (1 - chance)
        step = (variance * slope - shift) / (1 + variance * curvature)
        shift += min(max(step, -1.0), 1.0)
        if abs(step) < 1e-3:
            break
    return shift / variance, curvature


@kernel
def learn(
    table: Floats,
    numbers: Floats,
    codes: Codes,
    action_gauge: Floats,
    action_offsets: Ints,
    context_gauge: Floats,
    context_offsets: Ints,
    centre: float,
    scale: float,
    noise: float,
) -> None:
    """Filter logged results into the table in turn. A `noise` of 0 means clicks."""
    edge, code_edge = NUMBERS + action_gauge.shape[1], len(action_offsets) - 1
    room = 2 * numbers.shape[1] + codes.shape[1]
    slots, values = np.empty((2, room), np.int64), np.empty((2, room))
    for row in range(len(numbers)):
        own, own_codes = numbers[row, NUMBERS:edge], codes[row, :code_edge]
        across = _activate(own, own_codes, action_gauge, action_offsets, 0.0, slots[0], values[0])
        own, own_codes = numbers[row, edge:], codes[row, code_edge:]
        down = _activate(own, own_codes, context_gauge, context_offsets, 0.0, slots[1], values[1])
        mean = variance = 0.0
        for line in range(down):
            for place in range(across):
                value = values[1, line] * values[0, place]
                mean += value * table[0, slots[1, line], slots[0, place]]
                variance += value * value * table[1, slots[1, line], slots[0, place]]
        reward, weight = numbers[row, REWARD], numbers[row, WEIGHT]
        if noise > 0:
            curvature = weight / noise
            pull = ((reward - centre) * scale - mean) * curvature / (1 + curvature * variance)
        else:
            pull, curvature = _logistic_step(mean, variance, reward, weight)
        shrink = min(curvature / (1 + curvature * variance), (1 - 1e-12) / variance)
        for line in range(down):
            for place in range(across):
                cell = slots[1, line], slots[0, place]
                reach = values[1, line] * values[0, place] * table[1, cell[0], cell[1]]
                table[0, cell[0], cell[1]] += pull * reach
                table[1, cell[0], cell[1]] -= shrink * reach * reach


@lean_kernel
def pass_messages(
    cells: Codes,
    values: Floats,
    curvatures: Floats,
    messages: Floats,
    base: Floats,
    gained: Floats,
    leverages: Floats,
) -> None:
    """One sweep of Gaussian belief propagation, for the variances alone.

    A result tells one effect less when the others that it touches are in doubt. `gained` holds the
    sum of each cell's `messages`, which add to its `base` precision.
    """
    for row in range(len(cells)):
        doubt = 0.0
        for place in range(cells.shape[1]):
            cell = cells[row, place]
            gained[cell] = max(gained[cell] - messages[row, place], 0.0)
            messages[row, place] = values[row, place] ** 2 / (base[cell] + gained[cell])
            doubt += messages[row, place]
        curvature = curvatures[row]
        leverages[row] = curvature * doubt / (1 + curvature * doubt)
        for place in range(cells.shape[1]):
            others = doubt - messages[row, place]
            messages[row, place] = values[row, place] ** 2 * curvature / (1 + curvature * others)
            gained[cells[row, place]] += messages[row, place]
