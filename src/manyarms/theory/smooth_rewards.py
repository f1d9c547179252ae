"""A check of Gouverneur et al.'s smooth-rewards condition on a finite problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.models.finite import Finite
from manyarms.models.finite.fields import TIE
from manyarms.protocols import Floats, Ints
from manyarms.theory.chain import action_metric
from manyarms.theory.coupling import couple, is_shared
from manyarms.theory.metrics import MetricName
from manyarms.theory.problem import Problem, blocks, check_steps

# Values of λ × the rewards' width. The supremum lies near 2 log(1/p) for an outcome of chance p.
_TILTS = np.geomspace(0.02, 1500, 160)
_SLACK = 1e-9


@dataclass(frozen=True)
class Smoothness:
    """Whether, given θ, each R(a) − R(b) is sub-Gaussian at the scale dist(a, b)."""

    holds: bool
    """For the centred differences."""
    holds_as_printed: bool
    """Uncentred, which needs all of a parameter's means to be equal, and so no regret at all."""
    stretch: float
    """The factor by which distances must grow for the centred condition to hold."""
    worst: tuple[int, int, int]
    """The parameter and the two actions that need it."""


def _proxies(problem: Problem, action: int, others: Ints, shared: bool) -> Floats:
    """The least sub-Gaussian variance of R(action) − R(other): others × possible parameters."""
    from scipy.special import logsumexp

    model, support = problem.model, problem.support
    if model.noise_sd is not None:
        return np.full((len(others), len(support)), 0.0 if shared else 2 * model.noise_sd**2)
    order = model.rewards.argsort()
    laws = problem.laws(np.append(action, others))[:, order][..., support].transpose(0, 2, 1)
    joint = couple(laws[0], laws[1:], shared).reshape(len(others), len(support), -1)
    gaps = np.subtract.outer(model.rewards[order], model.rewards[order]).ravel()
    centred = gaps - (joint @ gaps)[..., None]
    proxies = (joint * centred**2).sum(axis=-1)
    with np.errstate(divide="ignore"):
        logs = np.log(joint / joint.sum(axis=-1, keepdims=True))
    for tilt in _TILTS / (gaps.max() or 1):
        cumulants = logsumexp(logs + tilt * centred, axis=-1)
        proxies = np.maximum(proxies, np.where(cumulants > 1e-12, 2 * cumulants / tilt**2, 0))
    return np.where(proxies > (TIE * problem.scale) ** 2, proxies, 0)


def smoothness(
    finite: Finite, points: Any, *, metric: MetricName = "euclidean", noise: str = "independent"
) -> Smoothness:
    """Check every pair of actions under every parameter. For finite laws, λ runs over a fine grid.

    `noise` is "independent" between actions, or "shared": one Gaussian for all of them, or one
    uniform that every action's law turns into a reward.
    """
    shared = is_shared(noise)
    problem = Problem(finite)
    space, size = action_metric(problem, points, metric), problem.size
    outcomes = 1 if finite.rewards is None else len(finite.rewards) ** 2
    tilts = 1 if finite.rewards is None else len(_TILTS)
    check_steps("all pairs", space.size * tilts * (30 * space.size * size * outcomes + 100_000))
    stretch, worst, level = 0.0, (int(problem.support[0]), 0, 0), True
    for action in range(space.size):
        means = problem.means(np.array([action]), problem.support)[0]
        level &= bool((problem.top[problem.support] - means <= TIE * problem.scale).all())
        others = np.delete(space.everyone, action)
        for part in blocks(len(others), size * outcomes):
            scales = np.sqrt(_proxies(problem, action, others[part], shared))
            distances = space.between(np.array([action]), others[part]).T
            with np.errstate(divide="ignore"):
                needed = np.divide(scales, distances, out=scales, where=scales > 0)
            if needed.max() > stretch:
                other, parameter = np.unravel_index(needed.argmax(), needed.shape)
                stretch = float(needed.max())
                worst = (int(problem.support[parameter]), action, int(others[part][other]))
    holds = stretch <= 1 + _SLACK
    return Smoothness(holds, holds and level, stretch, worst)
