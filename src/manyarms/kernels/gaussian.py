"""Draws from a Gaussian belief, and its O(d²) update in Potter's square-root form.

A belief is one array, because each argument slows a call. Its first rows hold a root R of the
covariance RᵀR, padded with zeros; the mean and some scratch rows follow. With a context c the
parameters are one block of weights for each entry of [1, c].
"""

import math

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.random import normal, start
from manyarms.kernels.simd import (
    LANES,
    aligned_zeros,
    dot,
    load,
    minus,
    padded,
    plus,
    splat,
    store,
    times,
)
from manyarms.protocols import Floats

# Rows after the root, counted back from the end.
_MEAN, _FEATURES, _MIX, _MIXED = 4, 3, 2, 1
MEAN_ROW, DRAWN_ROW = _MEAN, _MIXED
_ROWS_AT_ONCE = 2


def new_belief(mean: Floats, root: Floats) -> Floats:
    """The belief N(mean, rootᵀ root), from a square root."""
    size = len(mean)
    belief: Floats = aligned_zeros((padded(size, _ROWS_AT_ONCE) + _MEAN, padded(size)))
    belief[:size, :size], belief[-_MEAN, :size] = root, mean
    return belief


def mean_and_root(belief: Floats, size: int) -> tuple[Floats, Floats]:
    """Views of the mean and root of a belief about `size` parameters."""
    return belief[-_MEAN, :size], belief[:size, :size]


@inner
def _mix_root(belief: Floats) -> None:
    """Add Rᵀz to the scratch row `_MIXED`, where z is the scratch row `_MIX`."""
    end = len(belief)
    for row in range(0, end - _MEAN, _ROWS_AT_ONCE):
        first, second = splat(belief[end - _MIX, row]), splat(belief[end - _MIX, row + 1])
        for column in range(0, belief.shape[1], LANES):
            pair = plus(
                times(first, load(belief, row, column)),
                times(second, load(belief, row + 1, column)),
            )
            store(belief, end - _MIXED, column, plus(load(belief, end - _MIXED, column), pair))


@inner
def draw(belief: Floats, key: int, number: int, context: Floats | None, weights: Floats) -> None:
    """Write one draw to d `weights`. With a context c, its blocks are weighted by [1, c]."""
    end, state = len(belief), start(key, number)
    for row in range(end - _MEAN):
        state, belief[end - _MIX, row] = normal(state)
    for column in range(0, belief.shape[1], LANES):
        store(belief, end - _MIXED, column, load(belief, end - _MEAN, column))
    _mix_root(belief)
    width = len(weights)
    for column in range(width):
        weights[column] = belief[end - _MIXED, column]
    if context is not None:
        for block in range(len(context)):
            for column in range(width):
                weights[column] += (
                    context[block] * belief[end - _MIXED, (block + 1) * width + column]
                )


@inner
def project(belief: Floats, numbers: Floats, context: Floats | None) -> tuple[float, float]:
    """The mean and variance of an action's score. It fills the scratch rows that `absorb` reads."""
    end, width = len(belief), len(numbers)
    for column in range(width):
        belief[end - _FEATURES, column] = numbers[column]
    if context is not None:
        for block in range(len(context)):
            for column in range(width):
                place = (block + 1) * width + column
                belief[end - _FEATURES, place] = context[block] * numbers[column]
    variance = 0.0
    for row in range(end - _MEAN):
        spread = dot(belief, row, belief, end - _FEATURES)
        belief[end - _MIX, row] = spread
        variance += spread * spread
    return dot(belief, end - _MEAN, belief, end - _FEATURES), variance


@inner
def absorb(belief: Floats, step: float, shrink: float, keep: float) -> bool:
    """Update along the projected action, or return False and change nothing on overflow.

    With v its variance, its mean moves by `step`·v and its variance falls by `shrink`·v².
    `keep` is 1 − `shrink`·v, which the caller can compute without cancellation.
    """
    cut = shrink / (1 + math.sqrt(keep))
    if not math.isfinite(step + cut):
        return False
    end = len(belief)
    for column in range(0, belief.shape[1], LANES):
        store(belief, end - _MIXED, column, splat(0.0))
    _mix_root(belief)
    # The mean's row follows the root's, and moves along the same vector.
    for row in range(end - _MEAN + 1):
        amount = splat(cut * belief[end - _MIX, row] if row < end - _MEAN else -step)
        for column in range(0, belief.shape[1], LANES):
            change = times(amount, load(belief, end - _MIXED, column))
            store(belief, row, column, minus(load(belief, row, column), change))
    return True


@lean_kernel
def update(
    belief: Floats,
    numbers: Floats,
    context: Floats | None,
    reward: float,
    trials: float,
    noise: float,
) -> bool:
    """Learn a mean `reward` of `trials` trials, each with Gaussian noise of variance `noise`."""
    mean, variance = project(belief, numbers, context)
    spread = trials * variance + noise
    shrink = trials / spread
    return math.isfinite(spread) and absorb(
        belief, (reward - mean) * shrink, shrink, noise / spread
    )


@lean_kernel
def update_each(
    belief: Floats, matrix: Floats, rewards: Floats, trials: Floats, noise: float
) -> bool:
    """`update` on each row of a design matrix in turn."""
    for row in range(len(matrix)):
        if not update(belief, matrix[row], None, rewards[row], trials[row], noise):
            return False
    return True


@lean_kernel
def draw_one(belief: Floats, key: int, number: int, context: Floats | None, out: Floats) -> None:
    """`draw`, for Python to call."""
    draw(belief, key, number, context, out)


@lean_kernel
def draw_many(belief: Floats, key: int, first: int, out: Floats) -> None:
    """Fill each row of `out` with the parameters of one draw."""
    for row in range(len(out)):
        draw(belief, key, first + row, None, out[row])
