"""What a policy would earn if it learnt as it went, from runs of it through a log.

A run is Li et al.'s replay (WSDM 2011) with the rejection sampling of Dudík et al. (UAI 2012): the
policy learns from a row with chance c × weight, so the rows that it keeps are distributed as its
own play would be. As in the latter, every row counts in the estimate, kept or not.
"""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from manyarms.bandit.loop import Bandit
from manyarms.campaign.campaign import Campaign
from manyarms.errors import InputError, UnsupportedError
from manyarms.evaluation import aligning
from manyarms.evaluation.estimators import Estimate, Evaluation, Replay, from_weights
from manyarms.evaluation.logs import Log
from manyarms.evaluation.policies import FLATTERED
from manyarms.evaluation.regression import Target
from manyarms.evaluation.rehearsing import Situations
from manyarms.protocols import Floats, Ints
from manyarms.spaces.catalogue import Catalogue

RUNS = 5
LEAST_HORIZON = 10
# No row can be kept more than once, so a run misses some of its play where c × weight is above 1.
# The default horizon is that for weights of 1 / propensity, which no policy's exceed.
_SAFELY_MISSED, _MOST_MISSED = 0.05, 0.1


def replay(
    policy: Any,
    log: Log,
    first_slot: int | None,
    horizon: int | None,
    runs: int,
    confidence: float,
) -> Evaluation:
    """Deal the log's requests out to independent runs, each of a copy of the policy."""
    bandit, barred, notes = _start(policy, log)
    _check(bandit, log, runs)
    situations = Situations(bandit, log, barred, first_slot, learns=True)
    count, rng = len(log.actions), np.random.default_rng(0)
    if horizon is None:
        horizon = max(_supported(1 / log.propensities, count / runs), LEAST_HORIZON)
    rate = horizon * runs / count
    run_of_row = _dealt(situations, runs, rng)
    walk = _Walk(log, situations, rate, rng.random(count), runs)
    for run in range(runs):
        with bandit.lock:
            learner = copy.deepcopy(bandit)
        walk.run(learner, np.flatnonzero(run_of_row == run))
    weights, rows = walk.chances / log.propensities, np.arange(count)
    if situations.slots.max() != aligning.NO_SLOT:
        notes.append("Each slot counts as a decision, whose reward owes nothing to the others.")
    if runs == 1:
        notes.append("The interval is of this one run. Another may learn other things.")
    sample = Target(rows, walk.drawn, np.ones(count), rows)
    pooled = from_weights(log, weights, sample, confidence, (*log.notes, *notes))
    refusal = pooled.refusal or _refusal(weights, horizon, count / runs)
    found = None
    if refusal is None and pooled.self_normalised is not None:
        found = _across_runs(pooled.self_normalised, weights, log.rewards, run_of_row, confidence)
    replayed = Replay(found, horizon, runs, walk.kept)
    return replace(
        pooled, self_normalised=None, doubly_robust=None, refusal=refusal, replay=replayed
    )


def _start(policy: Any, log: Log) -> tuple[Bandit, list[Any], list[str]]:
    """The bandit that each run copies, the actions that it may not play, and notes."""
    if isinstance(policy, Bandit):
        return policy, [], []
    if not isinstance(policy, Campaign):
        raise InputError(
            "only a bandit or a campaign learns, so give one as the policy, or leave out replay"
        )
    if log.campaign is None or not _is_same(policy, log.campaign):
        bandit = policy.snapshot(results=False)
        return bandit, policy.unavailable, [FLATTERED] * bool(bandit.log.results)
    settings, space = policy.settings, policy.space
    if isinstance(space, Catalogue):  # the log says what was on offer at each decision
        state, space = space.state(), settings.space.private()
        space.restore(state | {"removed": np.empty(0, np.int64)} if state else {})
    note = "The campaign was replayed on its own log, so it started with no results."
    return replace(settings, space=space).start(), [], [note]


def _is_same(one: Campaign, other: Campaign) -> bool:
    same_file = getattr(one.path, "samefile", None)
    alike = type(one.path) is type(other.path)
    return alike and (same_file(other.path) if same_file else one.path == other.path)


def _check(bandit: Bandit, log: Log, runs: int) -> None:
    table, rewards = log.table, log.rewards
    if not bandit.plain:
        raise UnsupportedError(
            "a log has one reward, so a policy can be replayed only if it seeks the most or the "
            "least of one outcome. Leave out replay to evaluate it as it is now"
        )
    if runs > len(rewards):
        raise InputError(f"{table.name} has {len(rewards):,} rows, too few for {runs:,} runs")
    for row in np.flatnonzero(bandit.model.binary & (rewards != 0) & (rewards != 1))[:1]:
        raise InputError(
            f"{table.place(row)}: the reward is {rewards[row]:g}, but the policy learns only from "
            "0 or 1. Give a row for each decision, or a policy for rewards of any size"
        )
    for name, column in ("action", log.actions), ("reward", rewards):
        distinct, changes = len(np.unique(column)), np.count_nonzero(np.diff(column))
        ordered = (np.diff(column) >= 0).all() or (np.diff(column) <= 0).all()
        common = len(column) - np.unique(column, return_counts=True)[1].max()
        repeated = 2 * distinct <= len(column) or name == "reward"
        if changes == distinct - 1 and ordered and repeated and common >= LEAST_HORIZON:
            raise InputError(
                f"{table.name} is sorted by {name}, and a policy would learn from it in that "
                "order. Put the rows in the order in which they happened"
            )


def _supported(weights: Floats, rows_a_run: float) -> int:
    """The longest horizon at which runs with these weights miss `_SAFELY_MISSED` of their play.

    They miss Σ (w − 1/c)⁺ / Σ w, and that sum is the largest of those over the k heaviest rows.
    """
    heaviest = np.sort(weights)[::-1]
    spare = heaviest.cumsum() - _SAFELY_MISSED * weights.sum()
    return math.floor(rows_a_run / max((spare / np.arange(1, len(weights) + 1)).max(), 1))


def _dealt(situations: Situations, runs: int, rng: np.random.Generator) -> Ints:
    """Each row's run. A slate stays whole, and each run gets one of every `runs` requests."""
    follows = (np.diff(situations.slots) > 0) & (np.diff(situations.of_row) == 0)
    request = np.append(0, np.cumsum(~follows))
    turns = np.tile(np.arange(runs), (request[-1] // runs + 1, 1))
    dealt: Ints = rng.permuted(turns, axis=1).ravel()[request]
    return dealt


class _Walk:
    """Takes bandits through a log, and notes what they would have done at each row."""

    def __init__(
        self, log: Log, situations: Situations, rate: float, luck: Floats, runs: int
    ) -> None:
        self._log, self._situations, self.kept, self._drawn = log, situations, 0, 0
        self._needed = luck * log.propensities / rate
        """A row is kept if its action's chance is above this."""
        self._draws = situations.draws_for(1 / max(rate * len(luck), runs)).tolist()
        self.chances, self.drawn = np.empty(len(luck)), np.empty(len(luck), np.int64)
        """The chance of each row's action, and an action drawn in its place."""

    def run(self, bandit: Bandit, rows: Ints) -> None:
        situations, known, kept = self._situations, dict[int, Ints](), list[int]()
        columns = rows, situations.of_row[rows], situations.places[rows], self._log.actions[rows]
        last = -1, 0
        for row, situation, place, action in zip(*(it.tolist() for it in columns), strict=True):
            if kept and (situation != last[0] or place <= last[1]):  # a new request
                self._learn(bandit, kept)
                known, kept = {}, []
            if (choices := known.get(situation)) is None:
                draws = self._draws[situation]
                choices = situations.choices(bandit, situation, draws, self._drawn)
                known[situation], self._drawn = choices, self._drawn + choices.size
            column, last = choices[:, place], (situation, place)
            self.chances[row] = chance = np.count_nonzero(column == action) / len(column)
            self.drawn[row] = column[row % len(column)]
            if chance > self._needed[row]:
                kept.append(row)
                self.kept += 1

    def _learn(self, bandit: Bandit, rows: list[int]) -> None:
        situations = self._situations
        slots = situations.slots[rows].tolist()
        bandit.observe_many(
            [*map(situations.action, rows)],
            self._log.rewards[rows],
            contexts=situations.context(rows[0]),
            slots=None if slots[0] == aligning.NO_SLOT else slots,
        )


def _refusal(weights: Floats, horizon: int, rows_a_run: float) -> str | None:
    if (missed := (weights - rows_a_run / horizon).clip(0).sum() / weights.sum()) <= _MOST_MISSED:
        return None
    remedy = "Log more, with more exploration"
    if (supported := _supported(weights, rows_a_run)) >= LEAST_HORIZON:
        remedy = f"Ask for a horizon of about {supported:,}"
    return (
        f"to learn from {horizon:,} decisions, the log has too few rows for {missed:.0%} of what "
        f"the policy would play. {remedy}, or ask for fewer runs."
    )


def _across_runs(
    pooled: Estimate, weights: Floats, rewards: Floats, run_of_row: Ints, confidence: float
) -> Estimate:
    """Widen the interval of the runs that were made to Student's over runs, which learn apart."""
    shares = np.bincount(run_of_row, weights * (rewards - pooled.value)) / weights.sum()
    if (runs := len(shares)) == 1:
        return pooled
    half = stdtrit(runs - 1, (1 + confidence) / 2) * math.sqrt(runs * shares.var(ddof=1))
    low, high = min(pooled.low, pooled.value - half), max(pooled.high, pooled.value + half)
    return Estimate(pooled.value, float(max(low, rewards.min())), float(min(high, rewards.max())))
