"""Regret so far, the recommendation's gap, and when to stop, from an exact posterior's draws.

The truth is exchangeable with exact posterior draws, so their order statistics bound it, on
average over the prior and under any policy.
"""

import math
from dataclasses import dataclass

import numpy as np

from manyarms import limits
from manyarms.bandit.log import Log
from manyarms.bandit.progress import GAP, Progress, regret_name
from manyarms.bandit.summary import Outlook
from manyarms.protocols import Bound, Contexts, Floats, Observations, Rows, Scores
from manyarms.protocols.bound import Kind

_MOST_CONTEXTS = 100
_MOST_DRAWS = 1_000_000
_ROWS_AT_ONCE = 4096
# Of the risk of stopping too soon, this share goes to the error of sampling at every look.
_SAMPLING_SHARE = 0.2


def quantile_rank(draws: int, risk: float) -> int:
    """The truth exceeds the draw of this rank, counted from 1, with probability at most `risk`."""
    return math.ceil((draws + 1) * (1 - risk) - 1e-9)


def most_exceedances(draws: int, risk: float, sampling_risk: float, look: int) -> int:
    """The most gaps above the tolerance at which look number `look` stops; -1 if it cannot.

    Except with probability `sampling_risk`, no look stops while the posterior risk exceeds `risk`.
    """
    counts = np.arange(draws)
    log_ratios = np.log((draws - counts) / (counts + 1) * risk / (1 - risk))
    log_masses = draws * math.log1p(-risk) + np.concatenate([[0.0], np.cumsum(log_ratios)])
    allowed = math.log(sampling_risk / (look * (look + 1)))
    return int((np.logaddexp.accumulate(log_masses) <= allowed).sum()) - 1


@dataclass(frozen=True)
class _Plays:
    """The actions played in one context, each with its number of trials."""

    context: Contexts | None
    rows: Rows
    trials: Floats


def _merged(group: Observations) -> _Plays:
    context = None if group.contexts is None else group.contexts[:1]
    if group.rows.index.min() < 0:
        return _Plays(context, group.rows, group.weights)
    _, first, twin = np.unique(group.rows.index, return_index=True, return_inverse=True)
    return _Plays(context, group.rows[first], np.bincount(twin, group.weights).astype(float))


def _by_context(
    groups: list[Observations], most: int, rng: np.random.Generator
) -> tuple[list[_Plays], bool]:
    """The plays, and whether those are all of them or a reweighted sample."""
    plays, whole = [], True
    for group in groups:
        if group.contexts is None:
            plays.append(_merged(group))
            continue
        columns = np.hstack([group.contexts.numbers, group.contexts.codes])
        _, labels = np.unique(columns.view(f"V{columns[0].nbytes}").ravel(), return_inverse=True)
        if labels.max() < most:
            plays += [_merged(group[labels == label]) for label in range(labels.max() + 1)]
            continue
        whole, total = False, group.weights.sum()
        for row in rng.choice(len(group), most, p=group.weights / total):
            one = group[row : row + 1]
            plays.append(_Plays(one.contexts, one.rows, np.array([total / most])))
    return plays, whole


def _shortfall(
    outlook: Outlook, scores: Scores, best: Floats, rows: Rows, trials: Floats
) -> Floats:
    """For each draw, the total by which `rows` miss its best reward."""
    total = np.zeros(len(scores))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        gaps = best[:, None] - outlook.posterior.to_reward(scores.values(rows[part]))
        total += np.maximum(-gaps if outlook.minimize else gaps, 0) @ trials[part]
    return total


def certify(
    outlook: Outlook,
    log: Log,
    groups: list[Observations],
    context: Contexts | None,
    tolerance: float | None,
    confidence: float,
) -> Progress:
    """The gap in `context`, or else averaged over the observed contexts.

    `groups` are the log's observations.
    """
    risk, exact = 1 - confidence, True
    draws = math.ceil(50 / min(risk, 0.05) - 1e-6)
    limits.check_limit("draws needed for this confidence", draws, _MOST_DRAWS, "Lower it.")
    plays, whole = _by_context(groups, _MOST_CONTEXTS, outlook.stream.generator())
    trials = sum(play.trials.sum() for play in plays)
    contextual = any(play.context is not None for play in plays)
    if context is not None or not plays:
        nothing = outlook.space.schema.source.sample(0)
        plays.append(_Plays(context, nothing, np.empty(0)))
    regrets, gaps, untested, recommendation = np.zeros(draws), np.zeros(draws), 0, None
    tested = np.unique(np.concatenate([np.empty(0, int), *(g.rows.index for g in groups)]))
    for play in plays:
        averaged = context is None and trials > 0
        weight = play.trials.sum() / trials if averaged else float(play is plays[-1])
        leader, _ = outlook.leaders(1, play.context)
        if weight and (context is not None or not contextual):
            recommendation = outlook.space.decode(leader)[0]
        for part, scores in outlook.worlds(draws, play.context):
            found = outlook.top(scores)
            exact &= found.exact
            best = outlook.posterior.to_reward(found.values[:, 0])
            regrets[part] += _shortfall(outlook, scores, best, play.rows, play.trials)
            gaps[part] += _shortfall(
                outlook, scores, best, outlook.space.rows(leader), np.array([weight])
            )
            untested += weight * np.isin(found.index[:, 0], tested, invert=True).sum()

    def quantile(values: Floats, name: str, sound: bool) -> Bound:
        kind: Kind = "certificate" if exact and sound else "estimate"
        value = float(np.sort(values)[quantile_rank(draws, risk) - 1])
        assumptions = ("the model's prior and likelihood are true", "on average over the prior")
        return Bound(value, kind, name, assumptions, confidence)

    stop = None
    if tolerance is not None:
        look = log.results + 1
        most = most_exceedances(draws, risk * (1 - _SAMPLING_SHARE), risk * _SAMPLING_SHARE, look)
        stop = int((gaps > tolerance).sum()) <= most
    has_rows = outlook.space.schema.size is not None
    same_actions = not outlook.space.altered and not (has_rows and log.has_own_features)
    return Progress(
        log.trials,
        recommendation,
        quantile(gaps, GAP, whole or context is not None),
        quantile(regrets, regret_name(log), whole and same_actions),
        float(untested / draws) if has_rows and not log.earlier_results else None,
        tolerance,
        stop,
    )
