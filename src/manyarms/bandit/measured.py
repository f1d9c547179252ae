"""What the results alone say of the goals, and the advice that follows from it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from manyarms.bandit import gain
from manyarms.bandit.advice import Evidence, Setting
from manyarms.bandit.bounds import Bounds
from manyarms.bandit.engine import Engine
from manyarms.bandit.goal_summary import GoalOutlook
from manyarms.bandit.marks import unshifted
from manyarms.bandit.progress import GAP, Progress, regret_name
from manyarms.bandit.summary import Outlook
from manyarms.bandit.tested import Tested
from manyarms.features.actions import keys_of
from manyarms.protocols import Bound, Floats, Observations, Rows


class Measured(NamedTuple):
    """The tested actions, in the order of their row numbers. Those that have none come first."""

    rows: Rows
    means: Mapping[str, Floats]
    """Of each outcome's results, less their plates' shifts. NaN where there are none."""
    tests: Floats
    """The most trials that any one outcome of the action has."""
    plain: bool
    """Whether no result has a context or is only a limit."""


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
    totals, trials = ({name: np.zeros(len(first)) for name in engine.outcome_keys} for _ in "tt")
    end = 0
    for name, group in groups:
        places, end = action[end : end + len(group)], end + len(group)
        np.add.at(totals[name], places, group.rewards * group.weights)
        np.add.at(trials[name], places, group.weights)
    means = {name: totals[name] / np.where(it > 0, it, np.nan) for name, it in trials.items()}
    plain = all(it.contexts is None and it.censored is None for _, it in groups)
    return Measured(rows[first], means, np.max([*trials.values()], axis=0), plain)


def advise_on_goals(
    engine: Engine,
    outlook: GoalOutlook,
    setting: Setting,
    tolerance: float | None,
    confidence: float,
    batch: int | None,
) -> Progress:
    """It has no certificate and no chance of a gain, which are measured only for a plain reward.

    One goal has a gap when results are exact, and it is a target or every action has been tried.
    """
    log, results, beliefs = engine.log, measured(engine), outlook.beliefs
    trials, action, gap = log.earlier_trials + int(results.tests.sum()), None, Bound.unknown(GAP)
    if beliefs.objective.goals == 1:
        whole = not log.earlier_results and setting.half_life is None
        exact = not (setting.repeating or setting.binary or (results.tests > 1).any())
        if (
            whole
            and exact
            and results.plain
            and (found := _gap(engine, outlook, results, confidence))
        ):
            action, gap = found
        elif beliefs.contexts is not None or engine.coder.empty:
            action = engine.space.decode(outlook.leaders(1)[0])[0]
    stop = None if tolerance is None else gap.value <= tolerance
    regret, batch = (
        Bound.unknown(regret_name(log)),
        batch or gain.default_batch(log.last_batch, trials),
    )
    chance = 0.0 if stop else None
    return Progress(trials, action, gap, regret, None, tolerance, stop, batch, chance, stop)


def _gap(
    engine: Engine, outlook: GoalOutlook, results: Measured, confidence: float
) -> tuple[Any, Bound] | None:
    beliefs, search, rows = outlook.beliefs, outlook.search, results.rows
    objective = outlook.goals.objective
    judged = objective.judge({name: it[None] for name, it in results.means.items()}, rows)
    merits = judged.merits[0, 0]
    complete = ~np.isnan(
        [results.means[name] for name in objective.aims.names if name in results.means]
    ).any(axis=0)
    complete &= (rows.index >= 0) | (not engine.counted)
    if not (good := complete & judged.met[0] & ~np.isnan(merits)).any():
        return None
    tested = Tested.of(Observations(rows, merits, results.tests)[good], False, False, False)
    ceiling = 0 if objective.aims.goals[0].kind == "target" else math.inf
    lost = rows.index[complete & ~good]
    lost = np.append(lost, engine.log.failures()) if engine.plan.once else lost
    view = Outlook(
        beliefs,
        search.space,
        beliefs.stream,
        False,
        Bounds(high=ceiling),
        search.among,
        search.barred,
    )
    found = Evidence.of(view, tested, lost, None).gap(confidence)
    if found and "bounds" in (grounds := found[1].assumptions)[0]:
        return found[0], replace(found[1], assumptions=("nothing beats the target", *grounds[1:]))
    return found
