"""What a bandit has learnt, for people: its best actions and what each outcome depends on."""

from typing import Any, NamedTuple

import numpy as np

from manyarms.bandit.events import context_shape
from manyarms.bandit.explaining import LEVEL, Effect, Pair
from manyarms.bandit.inspecting import best_few, explanation_of
from manyarms.bandit.loop import Bandit
from manyarms.protocols import Floats
from manyarms.report.naming import Names, Setting
from manyarms.simulation import Result
from manyarms.simulation.policies import ByRule, Thompson
from manyarms.simulation.truths import TableTruth

MOST_LEVELS, BEST_LEVELS, MOST_FACTORS = 24, 16, 16

_LEADERS = 10


class Leader(NamedTuple):
    """One of the best actions. `known` is its true reward, where a backtest knows that."""

    name: list[Setting]
    mean: float
    low: float
    high: float
    chance_best: float | None
    known: float | None
    chance_within_limits: float | None


class Learnt(NamedTuple):
    """Of one outcome."""

    outcome: str
    shares: dict[str, float]
    effects: list[Effect]
    """Those of a factor with many levels are cut down to the best and the worst."""
    level_counts: dict[str, int]
    """Before that."""
    pair: Pair | None


class Findings(NamedTuple):
    leaders: list[Leader]
    """Empty with several goals, whose best actions are a front."""
    learnt: list[Learnt]


class Scope(NamedTuple):
    """Where the best actions are sought, as in `Bandit.best`."""

    context: Any = None
    among: Any = None
    exclude: Any = None


def _leaders(bandit: Bandit, scope: Scope, names: Names, truth: Floats | None) -> list[Leader]:
    if len(bandit.goals) > 1:
        return []
    best = best_few(bandit, _LEADERS, scope.context, scope.exclude, LEVEL, scope.among)
    return [
        Leader(
            names.of(row["action"]),
            row["mean"],
            row["low"],
            row["high"],
            row.get("chance_best"),
            None if truth is None else float(truth[bandit.space.locate(row["action"])[0]]),
            row.get("chance_within_limits"),
        )
        for row in ([] if best is None else best.drop_nulls("mean").to_dicts())
    ]


def _cut(effect: Effect) -> Effect:
    if len(effect.levels) <= MOST_LEVELS:
        return effect
    shown = np.r_[:BEST_LEVELS, BEST_LEVELS - MOST_LEVELS : 0]
    ends = effect.mean[shown], effect.low[shown], effect.high[shown]
    return Effect(effect.factor, effect.ordered, [effect.levels[at] for at in shown], *ends)


def _learnt(bandit: Bandit, outcome: str, context: Any) -> Learnt:
    with bandit.lock:
        found = explanation_of(bandit, outcome, context)
        if not any(found.shares.values()):
            return Learnt(outcome, {}, [], {}, None)
        effects, pair = found.effects(MOST_FACTORS), found.pair()
        counts = {it.factor: len(it.levels) for it in effects}
        return Learnt(outcome, found.shares, [*map(_cut, effects)], counts, pair)


def findings(
    bandit: Bandit, scope: Scope, names: Names | None = None, truth: Floats | None = None
) -> Findings:
    """Nothing, for a bandit whose best action depends on a context that is not given."""
    if scope.context is None and context_shape(bandit).needed:
        return Findings([], [])
    learnt = (_learnt(bandit, outcome, scope.context) for outcome in bandit.outcomes)
    leaders = _leaders(bandit, scope, names or Names(bandit.space), truth)
    return Findings(leaders, [it for it in learnt if it.shares])


def replayed(result: Result) -> tuple[Bandit, Floats | None] | None:
    """The first run's bandit, for a backtest of a rule, and any true reward of each row."""
    truth = result.problem.truth
    if not (isinstance(truth, TableTruth) and isinstance(result.entry.policy, Thompson | ByRule)):
        return None
    bandit = result.replay(0)
    return bandit, None if result.problem.weighs_goals else truth.table


def backtest_findings(result: Result) -> Findings:
    """What the first run of a backtest of a rule learnt."""
    run = replayed(result)
    return Findings([], []) if run is None else findings(run[0], Scope(), truth=run[1])
