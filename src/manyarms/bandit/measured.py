"""What the results alone say of the goals, and the advice that follows from it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from manyarms.bandit import gain
from manyarms.bandit.advice import Evidence, Setting, with_chance
from manyarms.bandit.bounds import Bounds
from manyarms.bandit.engine import Engine
from manyarms.bandit.goal_summary import GoalOutlook
from manyarms.bandit.marks import unshifted
from manyarms.bandit.progress import GAP, Progress, regret_name
from manyarms.bandit.summary import Outlook
from manyarms.bandit.tested import Tested
from manyarms.features.actions import keys_of
from manyarms.protocols import Bound, Floats, Ints, Observations, Rows
from manyarms.tuning import GOAL_TUNING

_FAR = 1e30  # how far beyond a limit of the measurement a result could lie


class Measured(NamedTuple):
    """The tested actions, in the order of their row numbers. Those that have none come first."""

    rows: Rows
    means: Mapping[str, Floats]
    """Of each outcome's results, less their plates' shifts. NaN where there are none."""
    tests: Floats
    """The most trials that any one outcome of the action has."""
    sides: Mapping[str, Ints]
    """-1 where an outcome's mean is only an upper limit, 1 where a lower one, and otherwise 0."""
    has_contexts: bool


def measured(engine: Engine) -> Measured:
    """Pool the logged results by action."""
    groups: list[tuple[str, Observations]] = []
    for name, key in engine.outcome_keys.items():
        if key in engine.learners:
            shifts = engine.informed(engine.learners[key]).plate_shifts()
            groups += [
                (name, unshifted(it, shifts)) for it in engine.log.observations(engine.space, key)
            ]
    none = engine.space.schema.source.take(np.arange(0))
    rows = Rows.joined([none, *(group.rows for _, group in groups)])
    keys = keys_of(rows)
    _, first, action = np.unique(keys, return_index=True, return_inverse=True)
    totals, trials, limited = (
        {name: np.zeros(len(first)) for name in engine.outcome_keys} for _ in range(3)
    )
    end = 0
    for name, group in groups:
        places, end = action[end : end + len(group)], end + len(group)
        np.add.at(totals[name], places, group.rewards * group.weights)
        np.add.at(trials[name], places, group.weights)
        np.add.at(limited[name], places, 0 if group.censored is None else group.censored)
    means = {name: totals[name] / np.where(it > 0, it, np.nan) for name, it in trials.items()}
    sides = {name: np.sign(it).astype(np.int64) for name, it in limited.items()}
    has_contexts = any(it.contexts is not None for _, it in groups)
    return Measured(rows[first], means, np.max([*trials.values()], axis=0), sides, has_contexts)


def advise_on_goals(
    engine: Engine,
    outlook: GoalOutlook,
    setting: Setting,
    tolerance: float | None,
    confidence: float,
    batch: int | None,
) -> Progress:
    """One goal is advised on as a reward is, if results are exact. It has no certificate."""
    log, results, beliefs = engine.log, measured(engine), outlook.beliefs
    trials, action, gap = log.earlier_trials + int(results.tests.sum()), None, Bound.unknown(GAP)
    batch, evidence = batch or gain.default_batch(log.last_batch, trials), None
    if beliefs.objective.goals == 1:
        whole = not log.earlier_results and setting.half_life is None
        exact = not (setting.repeating or setting.binary or (results.tests > 1).any())
        if whole and exact and not results.has_contexts:
            evidence = _evidence(engine, outlook, results)
        if found := evidence and evidence.gap(confidence):
            action, gap = found
            if "bounds" in (grounds := gap.assumptions)[0]:
                gap = replace(gap, assumptions=("nothing beats the target", *grounds[1:]))
        elif beliefs.contexts is not None or engine.coder.empty:
            action = engine.space.decode(outlook.leaders(1)[0])[0]
    stop = None if tolerance is None else gap.value <= tolerance
    progress = Progress(trials, action, gap, Bound.unknown(regret_name(log)), None, tolerance, stop)
    progress = with_chance(progress, evidence, batch, log.last_batch, setting._replace(exact=False))
    # The formula was fitted to plain rewards. Under limits, only its lowest chances hold.
    holds = progress.stalled or not outlook.goals.objective.aims.limits
    return progress if holds else replace(progress, chance_of_gain=None)


def _evidence(engine: Engine, outlook: GoalOutlook, results: Measured) -> Evidence | None:
    """The goal's merits as rewards, if any test met the limits. One that broke them is worst."""
    objective, rows, space = outlook.goals.objective, results.rows, engine.space
    is_target, index = objective.aims.goals[0].kind == "target", space.nominal(rows)
    means = {name: it[None] for name, it in results.means.items()}
    judged = objective.judge(means, rows)
    merits, met, censored = judged.merits[0, 0], judged.met[0], np.zeros(len(rows), np.int8)
    settled = ((index >= 0) | (not engine.counted)) & ~np.isnan(merits)
    for name in (name for name in objective.aims.names if name in means):
        beyond = objective.judge(means | {name: means[name] + _FAR * results.sides[name]}, rows)
        lower, higher = beyond.merits[0, 0] < merits, beyond.merits[0, 0] > merits
        censored[lower & (censored == 0)], censored[higher] = -1, 1
        settled &= ~np.isnan(results.means[name]) & (beyond.met[0] == met)
    # Beyond a limit of the measurement, a result may be nearer to a target or farther.
    settled &= ~(is_target & (censored != 0))
    if not (settled & met).any():
        return None
    worst = merits[settled].min() - GOAL_TUNING.margin * (np.ptp(merits[settled]) or 1)
    rewards = np.where(met, merits, worst)
    scored = Observations(rows, rewards, results.tests, censored=censored * met)[settled]
    scored = replace(scored, rows=space.rows(index[settled])) if engine.counted else scored
    lost = engine.log.failures() if engine.plan.once else index[:0]
    beliefs, search = outlook.beliefs, outlook.search
    bounds = Bounds(high=0 if is_target else math.inf)
    view = Outlook(beliefs, space, beliefs.stream, False, bounds, search.among, search.barred)
    tested = Tested.of(scored, False, False, False)
    evidence = Evidence.of(view, tested, lost, None)
    return evidence if evidence.tested.means.max(initial=worst) > worst else None
