"""The information ratio under a Gaussian posterior, estimated from draws.

The target is θ*, as in Dong and Van Roy's equation 1. Given an action, its mean reward and what it
teaches are exact, so only the action and the best reward are sampled.
"""

import math
from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from manyarms.bandit import inspecting
from manyarms.bandit.loop import Bandit
from manyarms.checks import whole_number
from manyarms.errors import UnsupportedError
from manyarms.kernels.random import substream
from manyarms.models.gaussian.arms import ArmsPosterior
from manyarms.models.gaussian.dense import DensePosterior
from manyarms.models.generalized import Logistic
from manyarms.models.linear import Linear
from manyarms.protocols import Bound, Floats, Model, Posterior, Space, Stream
from manyarms.protocols.overrides import is_plain
from manyarms.rules import Request, Search
from manyarms.rules.identity import is_thompson
from manyarms.theory.bound_table import require
from manyarms.theory.gaussian import gaussian_setting
from manyarms.theory.histories import Estimate

DRAWS = 1000
_MOST_DRAWS = 100_000
_NODES = 200
# Past these, a normal density and the entropy of an outcome are lost in rounding.
_SIGMAS, _ODDS = 8.5, 40.0


def checked_draws(draws: int) -> int:
    return whole_number("draws", draws, 2, _MOST_DRAWS)


def check_measurable(model: Model) -> None:
    require(
        is_plain(model, Linear, Logistic),
        f"the information ratio along a run needs Linear or Logistic, not {type(model).__name__}",
    )


@cache
def _legendre() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(_NODES)


def logistic_mean_and_gain(centres: Floats, deviations: Floats) -> tuple[Floats, Floats]:
    """For Gaussian log-odds: the chance of a 1, and the outcome's information about the odds."""
    from scipy.special import entr, expit, ndtr

    # By symmetry, work with the rarer outcome, whose chance keeps its digits.
    rare, deviations = -np.abs(centres), np.maximum(deviations, 1e-150)
    low, high = (np.clip((end - rare) / deviations, -_SIGMAS, _SIGMAS) for end in (-_ODDS, _ODDS))
    nodes, weights = _legendre()
    half = (high - low)[:, None] / 2
    sigmas = low[:, None] + half * (1 + nodes)
    masses = half * weights * np.exp(-(sigmas**2) / 2) / math.sqrt(2 * math.pi)
    odds = rare[:, None] + deviations[:, None] * sigmas
    chance = (masses * expit(odds)).sum(axis=1) + ndtr(-high)
    noise = (masses * (entr(expit(odds)) + entr(expit(-odds)))).sum(axis=1)
    gain = np.maximum(entr(chance) + entr(1 - chance) - noise, 0)
    return np.where(centres > 0, 1 - chance, chance), gain


def _mean_and_gain(model: Model, centres: Floats, deviations: Floats) -> tuple[Floats, Floats]:
    if isinstance(model, Logistic):
        return logistic_mean_and_gain(model.slope * centres, model.slope * deviations)
    assert isinstance(model, Linear)
    return centres, np.log1p((deviations / model.noise_sd) ** 2) / 2


def _best_and_lead(
    posterior: Posterior, search: Search, request: Request, usual: NDArray[Any], draws: int
) -> tuple[NDArray[Any], Floats]:
    """Each draw's best action, and how much more that earns there than the `usual` one.

    Measuring from one fixed action changes no mean, and cancels most of a draw's noise.
    """
    worlds, row, step = substream(request.stream, 1), search.rows(usual), posterior.draws_at_once
    winners, leads = [], []
    for first in range(0, draws, step):
        stream = Stream(worlds.key, worlds.first + first)
        scores = posterior.draw(stream, min(step, draws - first), request.contexts)
        best = search.top(scores)
        require(best.exact, "regret needs the best action, but this space's search is local")
        winners.append(best.winners)
        rewards = posterior.to_reward(np.column_stack([best.values, scores.values(row)]))
        leads.append(rewards[:, 0] - rewards[:, 1])
    return np.concatenate(winners), np.concatenate(leads)


def next_round(bandit: Bandit, draws: int, context: object = None) -> Floats:
    """`draws` × 2 independent samples, whose means are the next round's regret and gain."""
    check_measurable(bandit.model)
    require(not bandit.aims, "the information ratio needs one reward, with no goals or limits")
    with bandit.lock:
        posterior, search, request = inspecting.next_request(bandit, context)
        contexts = request.contexts
        usual = search.top(posterior.expected(contexts)).winners
        assert isinstance(posterior, DensePosterior | ArmsPosterior)
        played, leads = _best_and_lead(posterior, search, request, usual, draws)
        if not is_thompson(bandit.rule, bandit.model):
            played = inspecting.likely_choices(bandit.rule, posterior, search, request, draws)
        rows = search.rows(cast(Any, np.concatenate([usual, played])))
        means, gains = _mean_and_gain(bandit.model, *posterior.score_moments(rows, contexts))
    regrets = request.sign * (leads + means[0] - means[1:])
    return np.column_stack(np.broadcast_arrays(regrets, gains[1:]))


def ratio_now(bandit: Bandit, *, draws: int = DRAWS, context: object = None) -> Estimate:
    """The information ratio of the bandit's next round."""
    return ratio_from(next_round(bandit, checked_draws(draws), context))


def ratio_from(samples: Floats) -> Estimate:
    """(Mean regret)² over mean gain, with its standard error by the delta method."""
    regret, gain = samples.mean(axis=0).tolist()
    if gain <= 0:
        return Estimate(math.inf if regret > 0 else 0.0, 0.0)
    influence = samples @ [2 * regret / gain, -((regret / gain) ** 2)]
    return Estimate(regret**2 / gain, float(influence.std(ddof=1)) / math.sqrt(len(samples)))


def ratio_bound(
    space: Space,
    model: Model,
    *,
    context_dim: int = 0,
    context_norm: float = 0.0,
    max_norm: float | None = None,
) -> Bound:
    """B²d/2, which bounds Thompson sampling's information ratio under `Linear` in every round.

    B² is 4v / log(1 + v/σ²), for scores of prior variance up to v. So d/2 itself is proved
    just when B ≤ 1. See `gaussian_setting` for the arguments.
    """
    if isinstance(model, Logistic):
        raise UnsupportedError(
            "for logistic rewards d/2 is not proved: it is false in general (X3)"
        )
    setting = gaussian_setting(
        space,
        cast(Linear, model),
        context_dim=context_dim,
        context_norm=context_norm,
        max_norm=max_norm,
    )
    variance, noise = setting.variance, setting.noise_sd**2
    square = 4 * (variance / math.log1p(variance / noise) if variance else noise)
    needs = ("the rule is Thompson()", f"d = {setting.dim} and B² = {square:.4g}")
    return Bound(square * setting.dim / 2, "guarantee", "B²d/2", needs)
