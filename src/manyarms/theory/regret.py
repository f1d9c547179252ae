"""Regret, information and their ratio.

A `target` is what there is to learn: "parameter" (θ*), "action" (A*), or one cell label per
parameter (ψ). Results over several rounds are exact, or are refused with their size. With `runs`
they are `Estimate`s from that many simulated histories.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.bandit.loop import Bandit
from manyarms.errors import UnsupportedError
from manyarms.models.finite import Finite
from manyarms.protocols import Floats, Ints
from manyarms.theory.formulas import rate_distortion_bound
from manyarms.theory.histories import Averages, Play, Policy
from manyarms.theory.learning import ratio_now
from manyarms.theory.problem import Problem, ratio_of


@dataclass(frozen=True)
class Round:
    """One round of Thompson sampling at the prior. Information is in nats."""

    regret: float
    entropy: float
    gain: float
    ratio: float
    best_actions: Ints
    """Each parameter's best action."""
    action_law: Floats
    """Each action's chance of being best, and so of being played."""


def one_round(finite: Finite, target: Any = "parameter") -> Round:
    """The first round's regret, and what it teaches about `target`."""
    problem = Problem(finite)
    regret, gain = _regret_and_gain(Play(problem, 1), target, None, None).means[0].tolist()
    law = problem.over_all_actions(problem.optima.masses(problem.prior))
    ratio = float(ratio_of(regret, gain, problem.scale))
    entropy = problem.cells(target).entropy(problem.prior)
    return Round(regret, entropy, gain, ratio, problem.best, law)


def entropy(finite: Finite, target: Any = "parameter") -> float:
    """How much there is to learn about `target`, in nats."""
    problem = Problem(finite)
    return problem.cells(target).entropy(problem.prior)


def information_gain(finite: Finite, target: Any = "parameter") -> float:
    """What the first round of Thompson sampling teaches about `target`, in nats."""
    return one_round(finite, target).gain


def bayes_regret(
    finite: Finite,
    rounds: int,
    refresh: int = 1,
    *,
    policy: Policy | None = None,
    runs: int | None = None,
    seed: int | None = None,
) -> float:
    """Total regret, averaged over the prior, of Thompson sampling or of `policy`.

    A policy maps the parameters' probabilities to an action's number, or to one probability per
    action. The posterior sees rewards `refresh` at a time.
    """
    play = Play(problem := Problem(finite), rounds, refresh, policy)

    def measure(posteriors: Floats, laws: Floats) -> Floats:
        return problem.regret(posteriors, laws, play.actions)[:, None]

    averages = play.average(measure, problem.size * len(play.actions) / 4, runs, seed)
    regret: float = averages.summary(lambda means: averages.lengths @ means[:, 0])
    return regret


def _regret_and_gain(play: Play, target: Any, runs: int | None, seed: int | None) -> Averages:
    problem, cells = play.problem, play.problem.cells(target)

    def measure(posteriors: Floats, laws: Floats) -> Floats:
        gains = (laws * problem.gains(posteriors, cells, play.actions)).sum(axis=1)
        return np.column_stack([problem.regret(posteriors, laws, play.actions), gains])

    return play.average(measure, problem.gain_steps * len(play.actions), runs, seed)


def round_ratios(
    finite: Finite,
    rounds: int,
    target: Any = "parameter",
    *,
    refresh: int = 1,
    policy: Policy | None = None,
    runs: int | None = None,
    seed: int | None = None,
) -> list[float]:
    """(Mean regret)² over mean gain, at the first round of each batch."""
    problem = Problem(finite)
    averages = _regret_and_gain(Play(problem, rounds, refresh, policy), target, runs, seed)
    return list(averages.summary(lambda means: ratio_of(means[:, 0], means[:, 1], problem.scale)))


def information_ratio(
    finite: Finite | Bandit, target: Any = "parameter", rounds: int = 1, **options: Any
) -> float:
    """Squared regret per nat learnt about `target`: at the prior, or the largest in `rounds`.

    A bound needs the largest, never the prior's alone. `options` are those of `round_ratios`.

    For a `Bandit` under `Linear` or `Logistic`, it is an `Estimate` for the next round, about θ*,
    and `options` are `draws` and `context`. `Result.information_ratios` follows whole runs.
    """
    if isinstance(finite, Bandit):
        if not (isinstance(target, str) and target == "parameter" and rounds == 1):
            raise UnsupportedError(
                'a bandit\'s ratio is for its next round and the target "parameter"; for every '
                "round, use simulate(...).information_ratios()"
            )
        return ratio_now(finite, **options)
    return max(round_ratios(finite, rounds, target, **options))


def entropy_bound(
    finite: Finite,
    rounds: int,
    target: Any = "parameter",
    *,
    refresh: int = 1,
    policy: Policy | None = None,
    runs: int | None = None,
    seed: int | None = None,
) -> float:
    """Dong and Van Roy's Proposition 1, √(mΓ̄HT), which holds for any policy and target."""
    play = Play(problem := Problem(finite), rounds, refresh, policy)
    total = problem.cells(target).entropy(problem.prior)

    def bound(means: Floats) -> float:
        ratio = float(ratio_of(means[:, 0], means[:, 1], problem.scale).max())
        if ratio == np.inf:  # regret with no gain is not paid for, even by an entropy of 0
            return ratio
        return rate_distortion_bound(ratio, total, 0, play.rounds, play.refresh)

    value: float = _regret_and_gain(play, target, runs, seed).summary(bound)
    return value
