"""Moment matching over a batch: once through, or again and again as expectation propagation.

A `setting` is a logistic slope, or a link with its noise as `links.link_tilt` takes them. For a
link written in Python, call these kernels through `py_func`.
"""

import math
from typing import Any

import numba
from numba.extending import overload

from manyarms.kernels.compiler import kernel, lean_kernel
from manyarms.kernels.gaussian import absorb, project
from manyarms.kernels.matching.links import link_tilt
from manyarms.kernels.matching.moments import Tilt, logistic_tilt
from manyarms.protocols import Floats

SITE_COLUMNS = 4
"""What a row has added to the belief, as a precision and a pull, and its last mean and variance."""


def _tilt(setting: Any, mean: float, variance: float, reward: float, trials: float) -> Tilt:
    tilt: Tilt = link_tilt.py_func(setting, mean, variance, reward, trials)  # type: ignore[attr-defined]
    return tilt


@overload(_tilt)
def _compiled_tilt(setting, mean, variance, reward, trials):  # type: ignore[no-untyped-def]
    tilt: Any = logistic_tilt if isinstance(setting, numba.types.Float) else link_tilt
    return lambda setting, mean, variance, reward, trials: tilt(
        setting, mean, variance, reward, trials
    )


@lean_kernel
def _project(belief: Floats, numbers: Floats, context: Floats | None) -> tuple[float, float]:
    """`project`, which Python may call too."""
    return project(belief, numbers, context)


@lean_kernel
def _absorb(belief: Floats, step: float, shrink: float, keep: float) -> bool:
    """`absorb`, which Python may call too."""
    return absorb(belief, step, shrink, keep)


@kernel
def update(
    belief: Floats,
    numbers: Floats,
    context: Floats | None,
    reward: float,
    trials: float,
    setting: Any,
) -> bool:
    """The twin of `gaussian.update`."""
    mean, variance = _project(belief, numbers, context)
    step, shrink, keep = _tilt(setting, mean, variance, reward, trials)
    return _absorb(belief, step, shrink, keep)


@kernel
def sweep(
    belief: Floats, matrix: Floats, rewards: Floats, trials: Floats, sites: Floats, setting: Any
) -> float:
    """Take back what each row added to the belief, and learn it anew in the light of the others.

    From `sites` of zeros this is `update` on each row. Returns the most that a row's mean or
    variance moved since the last sweep, relative to its spread, or NaN on overflow.
    """
    moved = 0.0
    for row in range(len(matrix)):
        mean, variance = _project(belief, matrix[row], None)
        precision, pull = sites[row, 0], sites[row, 1]
        others = 1 - precision * variance
        # Where the row holds all of the precision, rounding hides what the others said.
        if variance == 0 or others < 1e-9 or trials[row] == 0:
            continue
        without = (mean - pull * variance) / others
        step, shrink, keep = _tilt(setting, without, variance / others, rewards[row], trials[row])
        sites[row, 0], sites[row, 1] = shrink / keep, (step + shrink * without) / keep
        keep /= others
        shrink = (sites[row, 0] - precision) * keep
        step = (sites[row, 1] - pull) * keep - shrink * mean
        if not _absorb(belief, step, shrink, keep):
            return math.nan
        mean, variance = mean + step * variance, keep * variance
        shift, stretch = mean - sites[row, 2], variance - sites[row, 3]
        moved = max(moved, abs(shift) / math.sqrt(variance), abs(stretch) / variance)
        sites[row, 2], sites[row, 3] = mean, variance
    return moved
