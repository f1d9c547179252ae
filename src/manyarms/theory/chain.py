"""Gouverneur et al.'s chain: two-step Thompson sampling's regret, split by scale.

`points` places each action in a `metric`, as in `manyarms.theory.nets`. The sampling function f^k
draws an action from the best action's cell at level k. Its `construction` is "resample" or
"two_point".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.models.finite import Finite
from manyarms.protocols import Bound, Floats
from manyarms.theory.cells import Cells
from manyarms.theory.compression import reduces
from manyarms.theory.coupling import is_shared, pair_laws
from manyarms.theory.formulas import rate_distortion_bound
from manyarms.theory.histories import RECURSION_STEPS, Averages, Play
from manyarms.theory.metrics import Metric, MetricName, as_metric
from manyarms.theory.nets import quantise
from manyarms.theory.problem import TABLE_ENTRIES, Problem, check_steps, ratio_of, table_gains
from manyarms.theory.published import SMOOTH


@dataclass(frozen=True)
class ChainLink:
    """The step from level k − 1 to level k, at the prior."""

    level: int
    entropy: float
    """H_k, of the best action's cell."""
    law: Floats
    """The law of f^k over the actions. Restrict it to a cell for f^k given that cell."""
    regret: float
    """L_k. Over all links these sum to the round's regret."""
    gain: float
    """What playing f^k and f^(k−1) together teaches about the cell."""
    ratio: float
    """The chain-link information ratio, L_k² over `gain`."""
    batch_gain: float
    """G_k: what two steps of Thompson sampling teach about the cell."""


def action_metric(problem: Problem, points: Any, metric: MetricName) -> Metric:
    space = as_metric(points, metric)
    if space.size != problem.action_count:
        raise InputError(
            f"points has {space.size} rows; give one per action, {problem.action_count}"
        )
    return space


class Chain:
    """The levels of a problem, over the actions that can be played."""

    def __init__(
        self,
        problem: Problem,
        space: Metric,
        construction: str = "resample",
        noise: str = "independent",
    ) -> None:
        self.problem, self.two_point, self.shared = problem, reduces(construction), is_shared(noise)
        nested = quantise(space)
        possible = np.unique(problem.best[problem.support])
        if len(np.unique(nested.centres[-1, possible])) < len(possible):
            raise InputError(
                "two actions that can each be best are at distance 0, so no chain reaches the "
                "best action; give them distinct points"
            )
        self.first_level = nested.first_level
        self.levels = [Cells(centres[problem.played]) for centres in nested.centres]
        self.targets = [Cells(level.labels[problem.optima.labels]) for level in self.levels]
        self.entropies = [target.entropy(problem.prior) for target in self.targets[1:]]
        played, outcomes = len(problem.played), problem.laws(problem.played[:1]).shape[1]
        outcomes *= max(outcomes, problem.size * self.shared)
        pairs = played * problem.size * outcomes
        check_limit("entries in the table of paired outcomes", pairs, TABLE_ENTRIES)
        self.laws = problem.laws(problem.played)
        splits = len({len(level) for level in self.levels[1:]})
        self.steps = 8 * splits * played**2 * problem.size * outcomes
        self.steps += 30 * len(self.levels) * played**2
        check_steps("one round of the chain", self.steps)

    def _pair_gains(self, posteriors: Floats, target: Cells) -> Floats:
        """I(cell; Y_u, Y′_v), with fresh or shared noise in Y′: posteriors × actions × actions."""
        laws = self.laws
        gains = np.empty((len(posteriors), len(laws), len(laws)))
        for one in range(len(laws)):
            pairs = pair_laws(self.problem, laws, one, self.shared)
            gains[:, one, one:] = gains[:, one:, one] = table_gains(posteriors, pairs, target)
        return gains

    def links(self, posteriors: Floats) -> list[tuple[Floats, Floats, Floats, Floats]]:
        """Each link's law of f^k, regret, gain and batch gain, under each posterior."""
        problem, links, last = self.problem, [], len(self.levels) - 1
        plain = coarse = problem.optima.masses(posteriors)
        reached = np.zeros(len(posteriors))
        finer = self._pair_gains(posteriors, self.targets[1]) if last else np.empty(0)
        for k in range(1, last + 1):
            cells, parents, gains = self.levels[k], self.levels[k - 1], finer
            if k < last and len(self.levels[k + 1]) > len(cells):
                finer = self._pair_gains(posteriors, self.targets[k + 1])
            law = plain
            if self.two_point:
                beside_coarse = np.einsum("suv,sv->su", gains, coarse)
                law = cells.two_point(beside_coarse, np.einsum("suv,sv->su", finer, plain), plain)
            edges = problem.informed_edge(posteriors, self.targets[k], cells.labels, problem.played)
            edge = (law * edges).sum(axis=1)
            kin = parents.labels == parents.labels[:, None]
            gain = np.einsum("su,suv,sv->s", law, gains * kin, parents.conditional(coarse))
            links.append(
                (law, edge - reached, gain, np.einsum("su,suv,sv->s", plain, gains, plain))
            )
            coarse, reached = law, edge
        return links

    def averages(
        self, rounds: int, runs: int | None, seed: int | None, budget: float = RECURSION_STEPS
    ) -> Averages:
        """For each link in turn: its regret, its batch gain, and its ratio."""

        def measure(posteriors: Floats, laws: Floats) -> Floats:
            columns: list[Floats] = [np.empty((len(posteriors), 0))]
            for _, regret, gain, batch_gain in self.links(posteriors):
                columns += [regret, batch_gain, ratio_of(regret, gain, self.problem.scale)]
            return np.column_stack(columns)

        return Play(self.problem, rounds, 2).average(measure, self.steps, runs, seed, budget)

    def terms(self, means: Floats, rounds: int, published: bool = False) -> list[float]:
        """√(2Γ̄_k T H_k) for each link."""
        measured = ratio_of(means[:, ::3], means[:, 1::3], self.problem.scale)
        ratios = (means[:, 2::3] if published else measured).max(axis=0)
        pairs = zip(ratios, self.entropies, strict=True)
        return [rate_distortion_bound(ratio, entropy, 0, rounds, 2) for ratio, entropy in pairs]

    def bound(self, averages: Averages, *, published: bool = False) -> float:
        rounds = int(averages.lengths.sum())
        value: float = averages.summary(
            lambda means: sum(self.terms(means, rounds, published), 0.0)
        )
        return value

    def published_bound(self, averages: Averages) -> Bound:
        needs = (SMOOTH, "refresh is 2", *["a round's actions share their noise"] * self.shared)
        return Bound(self.bound(averages, published=True), "vacuous", "GROS Theorem 1", needs)


def _chain(
    finite: Finite, points: Any, metric: MetricName, construction: str, noise: str = "independent"
) -> Chain:
    problem = Problem(finite)
    return Chain(problem, action_metric(problem, points, metric), construction, noise)


def chain_links(
    finite: Finite, points: Any, *, metric: MetricName = "euclidean", construction: str = "resample"
) -> list[ChainLink]:
    """The links at the prior, from level k0 + 1. For a later round, pass its posterior as prior."""
    chain = _chain(finite, points, metric, construction)
    problem, links = chain.problem, []
    for step, ((law,), *numbers) in enumerate(chain.links(problem.prior[None])):
        regret, gain, batch_gain = (float(number[0]) for number in numbers)
        ratio, entropy = float(ratio_of(regret, gain, problem.scale)), chain.entropies[step]
        law = problem.over_all_actions(law)
        level = chain.first_level + 1 + step
        links.append(ChainLink(level, entropy, law, regret, gain, ratio, batch_gain))
    return links


def chained_bound(
    finite: Finite,
    points: Any,
    rounds: int,
    *,
    metric: MetricName = "euclidean",
    construction: str = "resample",
    runs: int | None = None,
    seed: int | None = None,
) -> float:
    """Σ_k √(2Γ̄_k T H_k) in its measured form, which bounds the regret at `refresh=2`.

    Γ̄_k is the largest (E L_k)² / E G_k over the batches. With `runs` it is only an estimate.
    """
    chain = _chain(finite, points, metric, construction)
    return chain.bound(chain.averages(rounds, runs, seed))


def chained_terms(
    finite: Finite,
    points: Any,
    rounds: int,
    *,
    metric: MetricName = "euclidean",
    construction: str = "resample",
    runs: int | None = None,
    seed: int | None = None,
) -> list[float]:
    """Each link's share of `chained_bound`."""
    chain = _chain(finite, points, metric, construction)
    averages = chain.averages(rounds, runs, seed)
    return list(averages.summary(lambda means: chain.terms(means, rounds)))


def published_chained_bound(
    finite: Finite,
    points: Any,
    rounds: int,
    *,
    metric: MetricName = "euclidean",
    construction: str = "resample",
    noise: str = "independent",
    runs: int | None = None,
    seed: int | None = None,
) -> Bound:
    """Theorem 1 as printed, where Γ̄_k is the largest mean chain-link ratio. See X6 and X7.

    `noise` is as for `smoothness`, and is that of a link's two actions. Close actions are smooth
    only if it is "shared". The regret is the same either way, as a round plays one action.
    """
    chain = _chain(finite, points, metric, construction, noise)
    return chain.published_bound(chain.averages(rounds, runs, seed))
