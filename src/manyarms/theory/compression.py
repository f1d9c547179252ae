"""Compressed Thompson sampling, which aims only at the true parameter's cell, and Theorem 1.

Its stand-in θ̃ for the truth is drawn within the truth's cell. The `construction` is "resample",
from the posterior, or "two_point", from the paper's reduction of it to two parameters.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from manyarms.checks import finite_array, positive
from manyarms.errors import InputError, UnsupportedError
from manyarms.kernels.finite import draw_each
from manyarms.models.finite import Finite, FinitePosterior, fields
from manyarms.protocols import Contexts, Floats, Model, Plan, Schema, Scores, Stream
from manyarms.theory.cells import Cells
from manyarms.theory.formulas import rate_distortion_bound
from manyarms.theory.histories import RECURSION_STEPS, Averages, Play
from manyarms.theory.partitions import Partition, curve, measured
from manyarms.theory.problem import Problem, blocks, check_steps, ratio_of


class TwoPoint(NamedTuple):
    """`first` has weight `share`, and `second` the rest."""

    first: int
    second: int
    share: float


def two_point_reduction(x: Any, y: Any, weights: Any) -> TwoPoint:
    """Lemma 1 of both papers, in O(n): two entries whose mixture raises neither weighted mean."""
    x = finite_array("x", x, (None,))
    y, weights = finite_array("y", y, x.shape), fields.laws("weights", weights, x.shape)
    # At unit size, rounding in the means stays within the tolerance for ties.
    across, up = (values[None] / (np.abs(values[weights > 0]).max() or 1) for values in (x, y))
    law = Cells(np.zeros(len(x))).two_point(across, up, weights[None])[0]
    kept = np.flatnonzero(law)
    first, second = kept[x[kept].argmin()], kept[x[kept].argmax()]
    return TwoPoint(int(first), int(second), 1.0 if first == second else float(law[first]))


def reduces(construction: str) -> bool:
    """Whether this construction is the two-point one."""
    if construction not in ("resample", "two_point"):
        raise InputError(f'construction must be "resample" or "two_point", not {construction!r}')
    return construction == "two_point"


def _stand_in(
    problem: Problem, cells: Cells, posteriors: Floats, two_point: bool
) -> tuple[Floats, Floats]:
    """The law of θ̃, and the gain of each parameter's best action, under each posterior."""
    slots = problem.optima.labels
    gains = problem.gains(posteriors, cells, problem.played)[:, slots]
    if not two_point:
        return posteriors, gains
    rewards = problem.expected(posteriors, problem.played)[:, slots] / problem.scale
    return cells.two_point(rewards, gains, posteriors), gains


def _compress(
    problem: Problem, cells: Cells, posteriors: Floats, two_point: bool
) -> tuple[Floats, Floats, Floats]:
    """The law of θ̃, the regret and the gain."""
    law, gains = _stand_in(problem, cells, posteriors, two_point)
    edges = problem.informed_edge(posteriors, cells, cells.labels, problem.best)
    return law, (law * edges).sum(axis=1), (law * gains).sum(axis=1)


def _steps(problem: Problem) -> float:
    return problem.gain_steps * len(problem.played) + 10 * problem.size**2


@dataclass(frozen=True)
class CompressedRound:
    """One round of compressed Thompson sampling at the prior."""

    law: Floats
    """The law of θ̃ over the parameters."""
    regret: float
    gain: float
    ratio: float
    pinsker_gain: float
    """Lemma 2's floor under `gain`: 2 E Var(mean reward given the cell) / B²."""


def reward_width(problem: Problem) -> float:
    """B: with θ averaged out, each played action's reward is B/2-sub-Gaussian."""
    if problem.model.noise_sd is None:
        return float(np.ptp(problem.model.rewards))
    spread = max(
        np.ptp(problem.means(problem.played[part], problem.support), axis=1).max()
        for part in blocks(len(problem.played), problem.size)
    )
    return float(np.hypot(2 * problem.model.noise_sd, spread))


def compressed_round(finite: Finite, cells: Any, construction: str = "resample") -> CompressedRound:
    """Proposition 2's construction at the prior."""
    problem = Problem(finite)
    groups, prior = problem.cells(cells, "cells"), problem.prior
    check_steps("one round", _steps(problem))
    (law,), (regret,), (gain,) = _compress(problem, groups, prior[None], reduces(construction))
    variance, masses, within = 0.0, groups.masses(prior), groups.conditional(prior)
    for part in blocks(problem.size, problem.size):
        means = problem.means(problem.best[part])
        shifts = groups.masses((means - (means @ prior)[:, None]) * within)
        variance += law[part] @ shifts**2 @ masses
    floor = 2 * variance / (reward_width(problem) or 1) ** 2
    ratio = float(ratio_of(regret, gain, problem.scale))
    return CompressedRound(law, float(regret), float(gain), ratio, float(floor))


def compressed_averages(
    play: Play,
    partitions: list[Partition],
    construction: str = "resample",
    runs: int | None = None,
    seed: int | None = None,
    budget: float = RECURSION_STEPS,
) -> Averages:
    """Each partition's compressed regret and gain, along Thompson sampling's own histories."""
    problem, two_point = play.problem, reduces(construction)
    groupings = [Cells(partition.cells) for partition in partitions]

    def measure(posteriors: Floats, laws: Floats) -> Floats:
        rounds = [_compress(problem, cells, posteriors, two_point)[1:] for cells in groupings]
        return np.column_stack([column for pair in rounds for column in pair])

    return play.average(measure, _steps(problem) * len(partitions), runs, seed, budget)


def ratios_in(means: Floats, problem: Problem) -> Floats:
    """Batches × partitions, from columns that alternate regret and gain."""
    return np.asarray(ratio_of(means[:, ::2], means[:, 1::2], problem.scale))


def compressed_ratios(
    finite: Finite,
    cells: Any,
    rounds: int,
    *,
    refresh: int = 1,
    construction: str = "resample",
    runs: int | None = None,
    seed: int | None = None,
) -> list[float]:
    """The compressed information ratio at the first round of each batch of Thompson sampling."""
    play = Play(problem := Problem(finite), rounds, refresh)
    partition = measured(problem, problem.cells(cells, "cells"))
    averages = compressed_averages(play, [partition], construction, runs, seed)
    return list(averages.summary(lambda means: ratios_in(means, problem)[:, 0]))


class Tradeoff(NamedTuple):
    """Theorem 1's bound for one partition, with the largest compressed ratio that it used."""

    value: float
    partition: Partition
    ratio: float


def best_tradeoff(play: Play, partitions: list[Partition], ratios: Any) -> Tradeoff:
    """The partition whose bound is least."""
    options = [
        Tradeoff(
            rate_distortion_bound(ratio, cells.entropy, cells.eps, play.rounds, play.refresh),
            cells,
            float(ratio),
        )
        for cells, ratio in zip(partitions, np.broadcast_to(ratios, len(partitions)), strict=True)
    ]
    return min(options, key=lambda option: option.value)


def _measured_tradeoff(play: Play, partitions: list[Partition], averages: Averages) -> Tradeoff:
    def best(means: Floats) -> Tradeoff:
        return best_tradeoff(play, partitions, ratios_in(means, play.problem).max(axis=0))

    return best(averages.means)._replace(value=averages.summary(lambda means: best(means).value))


def compressed_bound(
    finite: Finite,
    cells: Any,
    rounds: int,
    *,
    refresh: int = 1,
    construction: str = "resample",
    runs: int | None = None,
    seed: int | None = None,
) -> float:
    """Theorem 1, √(mΓ̄H(ψ)T) + εT, with the cells' own ε. With `runs` it is only an estimate."""
    play = Play(problem := Problem(finite), rounds, refresh)
    partitions = [measured(problem, problem.cells(cells, "cells"))]
    averages = compressed_averages(play, partitions, construction, runs, seed)
    return _measured_tradeoff(play, partitions, averages).value


def best_compressed_bound(
    finite: Finite,
    rounds: int,
    *,
    refresh: int = 1,
    ratio: float | None = None,
    construction: str = "resample",
    runs: int | None = None,
    seed: int | None = None,
) -> Tradeoff:
    """Theorem 1 at the best ε of the `rate_distortion_curve`.

    `ratio` is a bound on the compressed ratio that you vouch for, such as d/2. Without it, each
    partition's ratio is measured.
    """
    play = Play(problem := Problem(finite), rounds, refresh)
    partitions = curve(problem)
    if ratio is not None:
        return best_tradeoff(play, partitions, positive("ratio", ratio, zero=True))
    averages = compressed_averages(play, partitions, construction, runs, seed)
    return _measured_tradeoff(play, partitions, averages)


@dataclass(frozen=True, eq=False)
class CompressedThompson(Model):
    """Plays θ̃'s best action. It is a `policy` for `bayes_regret`, and a model for a `Bandit`.

    With "resample" it is Thompson sampling itself. Theorem 1 does not bound the two-point policy.
    """

    finite: Finite
    cells: Any
    construction: str = "two_point"

    def __post_init__(self) -> None:
        reduces(self.construction)
        object.__setattr__(self, "cells", self._problem.cells(self.cells, "cells").labels)

    @cached_property
    def _problem(self) -> Problem:
        return Problem(self.finite)

    @cached_property
    def _groups(self) -> Cells:
        return Cells(self.cells)

    @property
    def binary(self) -> bool:  # type: ignore[override]
        return self.finite.binary

    def stand_in(self, posterior: Any) -> Floats:
        """The law of θ̃, given the parameters' probabilities."""
        masses = fields.laws("posterior", posterior, (self._problem.size,))[None]
        laws = _stand_in(self._problem, self._groups, masses, reduces(self.construction))[0]
        return np.asarray(laws[0])

    def __call__(self, posterior: Any) -> Floats:
        """Each action's chance of being played."""
        return self._problem.over_all_actions(self._problem.optima.masses(self.stand_in(posterior)))

    def start(self, schema: Schema, plan: Plan) -> FinitePosterior:
        if plan.minimize:
            raise UnsupportedError("compressed sampling aims at high rewards; negate the means")
        self.finite.start(schema, plan)
        return _CompressedPosterior(self, schema)


class _CompressedPosterior(FinitePosterior):
    def __init__(self, policy: CompressedThompson, schema: Schema) -> None:
        super().__init__(policy.finite, schema)
        self.policy = policy

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        parameters = np.empty(n, np.int64)
        draw_each(self.policy.stand_in(self.masses).cumsum(), stream.key, stream.first, parameters)
        return self.worlds(parameters, contexts)
