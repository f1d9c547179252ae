"""Expectation propagation (Minka, 2001), over a batch or one result at a time.

A row's *site* is the Gaussian factor that stands for its likelihood in the belief. Fitting it takes
the old factor out, matches moments in the light of all other rows, and puts the new one in.

A `setting` is a logistic slope, or a link with its noise as `links.link_tilt` takes them. For a
link written in Python, call `update` and `sweep` through `py_func`.
"""

import math
from typing import Any

import numba
from numba.extending import overload

from manyarms.kernels.compiler import lean_kernel, twin
from manyarms.kernels.gaussian import absorb, project
from manyarms.kernels.matching.links import link_tilt
from manyarms.kernels.matching.moments import Tilt, logistic_tilt
from manyarms.kernels.matching.sites import (
    DRIFT,
    MEAN,
    PRECISION,
    PULL,
    REWARD,
    TRIALS,
    VARIANCE,
    Sites,
    keep_staged,
    next_due,
    owe,
    stage,
)
from manyarms.protocols import Floats

# A row that recurs is fitted again once its repeats may have moved the belief this many sds.
_DRIFT_ALLOWED = 0.5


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
def _project(belief: Floats, numbers: Floats) -> tuple[float, float]:
    """`project`, which Python may call too."""
    return project(belief, numbers, None)


@lean_kernel
def _absorb(belief: Floats, step: float, shrink: float, keep: float) -> bool:
    """`absorb`, which Python may call too."""
    return absorb(belief, step, shrink, keep)


@twin
def _fit(belief: Floats, rows: Floats, facts: Floats, row: int, setting: Any) -> float:
    """Fit one site. Returns how far the belief moved, as about twice the KL divergence.

    On overflow it returns NaN and changes nothing.
    """
    mean, variance = _project(belief, rows[row])
    precision, pull = float(facts[PRECISION, row]), float(facts[PULL, row])
    others = 1 - precision * variance
    # Where the row holds all of the precision, rounding hides what the others said.
    if variance == 0 or others < 1e-9 or facts[TRIALS, row] == 0:
        return 0.0
    without = (mean - pull * variance) / others
    step, shrink, keep = _tilt(
        setting, without, variance / others, facts[REWARD, row], facts[TRIALS, row]
    )
    net_step, net_keep = step / others - (pull - precision * without), keep / others
    if not _absorb(belief, net_step, (shrink / others - precision) / others, net_keep):
        return math.nan
    facts[PRECISION, row], facts[PULL, row] = shrink / keep, (step + shrink * without) / keep
    facts[MEAN, row], facts[VARIANCE, row] = mean + net_step * variance, net_keep * variance
    facts[DRIFT, row] = 0
    return net_step * net_step * variance + (1 - net_keep) * (1 - net_keep) / 2


@lean_kernel
def update(
    belief: Floats,
    numbers: Floats,
    context: Floats | None,
    reward: float,
    trials: float,
    kept: tuple[Any, Sites],
) -> bool:
    """As `gaussian.update`, through a link. `kept` is the link's setting and the earlier sites.

    The further a result moves the belief, the more of those sites are fitted again.
    """
    setting, sites = kept
    rows, facts = sites.rows, sites.facts
    moved = _fit(belief, rows, facts, stage(sites, numbers, context, reward, trials), setting)
    if math.isnan(moved):
        return False
    row = keep_staged(sites, moved)
    # The result is learnt. A refit that overflows leaves its site as it was.
    if row >= 0 and facts[DRIFT, row] > _DRIFT_ALLOWED:
        _fit(belief, rows, facts, row, setting)
    for _ in range(owe(sites, moved)):
        _fit(belief, rows, facts, next_due(sites), setting)
    return True


@lean_kernel
def sweep(belief: Floats, rows: Floats, facts: Floats, count: int, setting: Any) -> float:
    """Fit the first `count` sites in turn. `rows` and `facts` are laid out as in `Sites`.

    Returns the most that a row's mean or variance moved since its last fit, relative to its
    spread, or NaN on overflow.
    """
    moved = 0.0
    for row in range(count):
        mean, variance = facts[MEAN, row], facts[VARIANCE, row]
        if math.isnan(_fit(belief, rows, facts, row, setting)):
            return math.nan
        now = facts[VARIANCE, row]
        if now > 0:
            shift = abs(facts[MEAN, row] - mean) / math.sqrt(now)
            moved = max(moved, shift, abs(now - variance) / now)
    return moved
