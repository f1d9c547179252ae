"""Averages over the histories of a policy, by exact recursion or by Monte Carlo."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from manyarms import limits
from manyarms.checks import whole_number
from manyarms.errors import InputError, LimitError
from manyarms.models.finite import fields
from manyarms.protocols import Floats, Ints
from manyarms.theory.problem import STEPS, TABLE_ENTRIES, Problem, blocks, check_steps

Policy = Callable[[Floats], Any]
"""From the parameters' probabilities to an action's number, or to one probability per action."""

RECURSION_STEPS = 15_000_000_000
_RECURSION_ENTRIES = 20_000_000
_TRIAL_STEPS = 100_000_000
_ROUND_STEPS = 200_000
_POLICY_STEPS = 30_000
_GROUPS = 50
_SAME_LOG_ODDS = 2.0**-36
_SAMPLE_INSTEAD = "Give runs=, such as 10_000, for an estimate with a standard error"


class Estimate(float):
    """A Monte Carlo estimate. It promises nothing, even where the exact value is a bound."""

    standard_error: float

    def __new__(cls, value: float, standard_error: float = math.nan) -> Self:
        estimate = super().__new__(cls, value)
        estimate.standard_error = standard_error
        return estimate

    def __repr__(self) -> str:
        return f"{float(self):.6g} ± {self.standard_error:.2g} (Monte Carlo estimate)"


@dataclass(frozen=True)
class Averages:
    """The means of some quantities at the start of each batch of rounds."""

    lengths: Ints
    means: Floats
    """Batches × quantities."""
    resamples: Floats | None
    """The same with each group of runs left out in turn, if they were sampled."""

    def summary(self, combine: Callable[[Floats], Any]) -> Any:
        """`combine(means)`: a float or a list of them, with jackknife errors if sampled."""
        values = np.asarray(combine(self.means))
        if self.resamples is None:
            return values.tolist()
        others = np.array([combine(means) for means in self.resamples])
        with np.errstate(invalid="ignore"):
            errors = others.std(axis=0) * math.sqrt(len(others) - 1)
        if values.ndim == 0:
            return Estimate(float(values), float(errors))
        return list(map(Estimate, values.tolist(), errors.tolist()))


class Play:
    """A policy on a problem. Without a policy it is Thompson sampling."""

    def __init__(
        self, problem: Problem, rounds: int, refresh: int = 1, policy: Policy | None = None
    ) -> None:
        if policy is not None and not callable(policy):
            raise InputError(f"policy must be a function of the posterior, not {policy!r}")
        self.problem, self.policy = problem, policy
        self.rounds = whole_number("rounds", rounds, limit=limits.ROUNDS)
        self.refresh = min(whole_number("refresh", refresh), self.rounds)
        self.batches = -(-self.rounds // self.refresh)
        self.actions = problem.played if policy is None else np.arange(problem.action_count)

    def action_laws(self, posteriors: Floats) -> Floats:
        """The chances of `actions` under each posterior."""
        if self.policy is None:
            return self.problem.optima.masses(posteriors)
        laws = np.zeros((len(posteriors), len(self.actions)))
        for law, posterior in zip(laws, posteriors, strict=True):
            answer = self.policy(posterior.copy())
            if not isinstance(answer, Integral):
                law[:] = fields.laws("the policy's answer", answer, law.shape)
            elif 0 <= int(answer) < len(law):
                law[int(answer)] = 1
            else:
                raise InputError(f"the policy chose {answer}; actions are 0 to {len(law) - 1}")
        return laws

    def average(
        self,
        measure: Callable[[Floats, Floats], Floats],
        steps: float,
        runs: int | None = None,
        seed: int | None = None,
        budget: float = RECURSION_STEPS,
    ) -> Averages:
        """Average `measure(posteriors, action_laws)`, which takes `steps` per posterior."""
        steps += 0 if self.policy is None else _POLICY_STEPS
        check_steps("one round", steps)
        if runs is None:
            walk = self._every_history(steps, budget if self.batches > 1 else STEPS)
        else:
            walk = self._sampled_histories(steps, runs, seed)
        sums = []
        for weights, posteriors, laws in walk:
            parts = blocks(len(laws), max(self.problem.size, len(self.actions) ** 2))
            values = np.concatenate([measure(posteriors[part], laws[part]) for part in parts])
            sums.append([weight @ values[rows] for rows, weight in weights])
        lengths = np.diff(np.minimum(np.arange(self.batches + 1) * self.refresh, self.rounds))
        table = np.array(sums).swapaxes(0, 1)
        if runs is None:
            return Averages(lengths, table[0], None)
        shares = np.array([weight.sum() for _, weight in weights])[:, None, None]
        with np.errstate(invalid="ignore"):
            return Averages(lengths, table.sum(axis=0), (table.sum(axis=0) - table) / (1 - shares))

    @cached_property
    def _table(self) -> Floats:
        """The means of Gaussian outcomes, or else actions × outcomes × parameters."""
        problem, rewards = self.problem, self.problem.model.rewards
        entries = len(self.actions) * problem.size * (1 if rewards is None else len(rewards))
        limits.check_limit("entries in the table of outcomes", entries, TABLE_ENTRIES)
        return problem.means(self.actions) if rewards is None else problem.laws(self.actions)

    def _every_history(self, steps: float, budget: float) -> Iterator[tuple[Any, Floats, Floats]]:
        """Each distinct posterior at the start of each batch, with its probability."""
        problem, updates = self.problem, (self.batches - 1) * self.refresh
        if updates and problem.model.rewards is None:
            raise LimitError(f"Gaussian rewards have infinitely many histories. {_SAMPLE_INSTEAD}")
        width = len(self.actions) * len(problem.model.rewards) * problem.size if updates else 0
        meter = _Meter(updates, width, 60 * width + steps / self.refresh, budget)
        chances: Floats = np.ones(1)
        logs = problem.model.log_prior[None]
        for batch in range(self.batches):
            meter.check(len(chances))
            posteriors = _normalised(logs)
            laws = self.action_laws(posteriors)
            yield [(slice(None), chances)], posteriors, laws
            origins = np.arange(len(chances))
            for pull in range(self.refresh if batch + 1 < self.batches else 0):
                meter.spend(len(chances))
                joint = np.einsum("si,ayi->say", _normalised(logs), self._table)
                joint *= (chances[:, None] * laws[origins])[:, :, None]
                state, action, outcome = np.nonzero(joint > 1e-300)
                with np.errstate(divide="ignore"):
                    logs = logs[state] + np.log(self._table)[action, outcome]
                # Within a batch, histories that began apart play by different laws.
                origins = origins[state] * (pull + 1 < self.refresh)
                chances, logs, origins = _merged(joint[state, action, outcome], logs, origins)

    def _sampled_histories(
        self, steps: float, runs: int, seed: int | None
    ) -> Iterator[tuple[Any, Floats, Floats]]:
        problem, runs = self.problem, whole_number("runs", runs, least=2)
        width = problem.size + len(self.actions)
        limits.check_limit("runs × parameters and actions", runs * width, _RECURSION_ENTRIES)
        work = self.rounds * (_ROUND_STEPS + runs * 15 * width) + self.batches * runs * steps
        check_steps("these runs", work, "Use fewer runs or rounds, or manyarms.simulate.")
        rng = np.random.default_rng(seed if seed is None else whole_number("seed", seed, least=0))
        groups = [slice(first, None, _GROUPS) for first in range(min(runs, _GROUPS))]
        weights = [(rows, np.full(runs, 1 / runs)[rows]) for rows in groups]
        truths = rng.choice(problem.size, runs, p=problem.prior)
        logs, noise_sd = np.tile(problem.model.log_prior, (runs, 1)), problem.model.noise_sd
        for batch in range(self.batches):
            posteriors = _normalised(logs)
            laws = self.action_laws(posteriors)
            yield weights, posteriors, laws
            for _ in range(self.refresh if batch + 1 < self.batches else 0):
                actions = _draw(rng, laws)
                if noise_sd is None:
                    outcomes = _draw(rng, self._table[actions, :, truths])
                    with np.errstate(divide="ignore"):
                        logs += np.log(self._table[actions, outcomes])
                else:
                    shifts = (self._table[actions, truths, None] - self._table[actions]) / noise_sd
                    logs -= 0.5 * (shifts + rng.standard_normal((runs, 1))) ** 2


@dataclass
class _Meter:
    """Refuses a recursion as soon as its growth shows that it will not fit."""

    rounds_left: int
    entries_each: int
    steps_each: float
    budget: float
    spent: float = 0.0
    states: int = 1

    def check(self, states: int) -> None:
        # Posteriors that multiply at first may merge later, so growth counts only after a trial.
        tried = self.spent + states * self.steps_each > _TRIAL_STEPS
        growth = max(states - self.states, 0) * max(self.rounds_left - 1, 0) * tried
        each_round = _ROUND_STEPS + (states + growth / 2) * self.steps_each
        steps = self.spent + (self.rounds_left + 1) * each_round
        entries = (states + growth) * self.entries_each if self.rounds_left else 0
        if steps > self.budget or entries > _RECURSION_ENTRIES:
            raise LimitError(
                f"exact recursion is too large: {states:,} distinct posteriors with "
                f"{self.rounds_left:,} rounds to go would take over {steps:.1e} steps and "
                f"{entries:.1e} numbers, and the limits are {self.budget:.1e} and "
                f"{_RECURSION_ENTRIES:.1e}. {_SAMPLE_INSTEAD}"
            )

    def spend(self, states: int) -> None:
        self.check(states)
        self.spent += _ROUND_STEPS + states * self.steps_each
        self.states, self.rounds_left = states, self.rounds_left - 1


def _normalised(logs: Floats) -> Floats:
    masses = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(masses / masses.sum(axis=1, keepdims=True))


def _draw(rng: np.random.Generator, laws: Floats) -> Ints:
    running = laws.cumsum(axis=1)
    marks = (1 - rng.random((len(laws), 1))) * running[:, -1:]
    return np.asarray((running < marks).sum(axis=1))


def _merged(chances: Floats, logs: Floats, origins: Ints) -> tuple[Floats, Floats, Ints]:
    """Pool histories with one origin and one posterior. Unequal counts can share a posterior."""
    logs -= logs.max(axis=1, keepdims=True)
    keys = np.rint(np.maximum(logs, -1e7) / _SAME_LOG_ODDS).astype(np.int64)
    mixers = np.random.default_rng(0).integers(2**62, size=keys.shape[1]) * 2 + 1
    order = np.argsort(keys @ mixers + origins)
    keys, origins = keys[order], origins[order]
    differs = (keys[1:] != keys[:-1]).any(axis=1) | (origins[1:] != origins[:-1])
    firsts = np.flatnonzero(np.concatenate([[True], differs]))
    return np.add.reduceat(chances[order], firsts), logs[order[firsts]], origins[firsts]
