"""Rewards that are known only to lie beyond a limit, by expectation propagation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx

from manyarms.kernels.adaptive.pool import DOUBT, MEAN, TARGET, WEIGHT
from manyarms.models.adaptive.basis import Basis
from manyarms.models.adaptive.fitting import SAMPLE
from manyarms.models.adaptive.likelihood import Likelihood
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.models.adaptive.solvers import Dual, Problem
from manyarms.protocols import Floats, Ints

_SWEEPS = 2  # each solve carries on from the last
_MOST_DOUBT = 1e4  # on the scale of scores, where it is as good as no result


class Limits(NamedTuple):
    """Results at a limit."""

    slots: Ints
    limits: Floats
    sides: Ints
    """-1 where the reward was at most its limit, and 1 where at least."""
    weights: Floats
    pooled: Floats
    """The rewards that stand for them in the pool."""


def likeliest_rewards(shared: SharedEffects, results: Limits) -> tuple[Floats, Floats]:
    """For each result: a reward to stand for it, and the variance that its action's score gains.

    If an action has exact results too, theirs is the reward, as far as the limit allows.
    """
    pool, (slots, limits, sides, weights, pooled) = shared.pool, results

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(slots, weights * values, len(pool)), np.float64)

    weight, leaning = total(np.ones(len(slots))), total(sides.astype(float))
    exact = pool[WEIGHT] - weight > 1e-9 * pool[WEIGHT]
    means = (pool[WEIGHT] * pool[MEAN] - total(pooled)) / np.where(exact, pool[WEIGHT] - weight, 1)
    typical = total(limits) / np.maximum(weight, 1e-300)
    rewards, doubts = np.where(exact, means, typical), np.zeros(len(pool))
    if len(open_ := np.flatnonzero(~exact & (weight > 0) & (np.abs(leaning) == weight))):
        ends, directions = typical[open_], np.sign(leaning[open_])
        if exact.any():
            to_reward = partial(_rewards_of, shared.likelihood, rewards[exact], limits)
            rewards[open_], doubts[open_] = _sites(shared, open_, ends, directions, to_reward)
        else:  # nothing shows the rewards' scale but the limits themselves
            rewards[open_] = ends + directions * np.where(ends == 0, 1, np.abs(ends)) / 2
    allowed = np.maximum(sides * rewards[slots], sides * limits)
    return np.asarray(sides * allowed, np.float64), doubts[slots]


def _sites(
    shared: SharedEffects,
    slots: Ints,
    limits: Floats,
    sides: Floats,
    to_reward: Callable[[Floats], Floats],
) -> tuple[Floats, Floats]:
    """The reward and added variance of a Gaussian result that says as much as each limit does."""
    pool, prior = shared.pool, shared.prior
    problem, sample = Problem.of(pool, prior), pool.sample(SAMPLE)
    rows, targets, errors = problem.rows[slots], problem.targets, problem.errors
    offsets = pool[TARGET][slots] - targets[slots]
    own, doubts = errors[slots] - pool[DOUBT][slots], pool[DOUBT][slots]
    edges, inside = shared.likelihood.score(limits) - offsets, np.isin(slots, sample)
    for _ in range(_SWEEPS):
        solution = Dual(Basis(prior), problem[sample])
        mean, variance = solution.mean().values(rows)[0] - prior.mean(rows), solution.variance(rows)
        # What the other results say of each.
        others = np.maximum(1 - inside * variance / errors[slots], 1e-9)
        mean, sd = (
            targets[slots] + (mean - targets[slots]) / others,
            np.sqrt(variance / others + own),
        )
        lead = (sides * (mean - edges) / sd).clip(-100, 8)
        hazard = (2 / np.pi) ** 0.5 / erfcx(-lead / 2**0.5)
        rewards = to_reward(offsets + mean + sides * sd / (hazard + lead))
        targets[slots] = shared.likelihood.score(rewards) - offsets
        # The variance at which that reward moves the mean as far as the limit does.
        moves = sides * (targets[slots] - mean) / (sd * hazard)
        doubts = (sd**2 * (np.abs(moves) - 1)).clip(1e-9, _MOST_DOUBT)
        errors[slots] = own + doubts
    return rewards, doubts


def _rewards_of(likelihood: Likelihood, exact: Floats, limits: Floats, scores: Floats) -> Floats:
    """Through the warp as far as exact results reach, and beyond at its slope among them.

    Rewards keep their order, but stay near what was measured, and above 0 if all of that is.
    """
    ends, seen = likelihood.score(np.array([exact.min(), exact.max()])), np.append(exact, limits)
    reach = np.ptp(seen) / 2 or abs(seen[0]) or 1.0
    inner = likelihood.reward(np.clip(ends + np.array([1, -1]), *ends))
    slopes = np.abs(inner - likelihood.reward(ends)) / (min(np.ptp(ends), 1) or 1)
    past = scores - scores.clip(*ends)
    rewards = (
        likelihood.reward(scores - past) + past * np.where(slopes, slopes, reach)[1 * (past > 0)]
    )
    low, high = seen.min(), seen.max()
    below = min(reach, low) if low >= 0 and limits.min() > 0 else reach
    for end, room in ((low, -below), (high, reach)):
        past = (rewards - end) / (room or -1e-150)
        rewards = np.where(past > 0, end + room * past / (1 + np.abs(past)), rewards)
    return np.asarray(rewards)
