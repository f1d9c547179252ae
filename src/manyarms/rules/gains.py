"""A batch for goals: each place takes the action that adds most, given those before it.

With one goal that is the expected improvement, and with several, the expected hypervolume added.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.errors import ExhaustedError
from manyarms.protocols import (
    EffectsPosterior,
    Floats,
    Ints,
    Rows,
    RowSet,
    Scores,
    Spread,
    Stream,
)
from manyarms.rules.beliefs import Beliefs
from manyarms.rules.front import even_directions, in_turn
from manyarms.rules.objective import Ground, Judged
from manyarms.rules.refining import refined, without, worth_of_doubt
from manyarms.rules.rule import Request, Search
from manyarms.tuning import GOAL_TUNING

_ALL_COMPETE = 2048  # rows; with more, a shortlist does
_SEARCHES = 16  # draws, and directions, that a shortlist is searched under
_CLIMBS = 4
_AT_RANDOM = 256
_PLANNED_TOGETHER = 96
_ROUGH_NODES = 24  # values of each row's outcomes by which finalists are picked
_FINALISTS = (200, 5)  # rows, and rows per place
_RIVALS = 256  # tested actions that a candidate is compared with


@dataclass(frozen=True)
class _Tie(Scores):
    """One score under which all rows are equal, so that a search lists them in order."""

    def __len__(self) -> int:
        return 1

    def __getitem__(self, which: slice) -> "_Tie":
        return self

    def __neg__(self) -> "_Tie":
        return self

    def values(self, rows: Rows) -> Floats:
        return np.zeros((1, len(rows)))


def _ways(beliefs: Beliefs, count: int) -> Floats:
    goals = beliefs.objective.goals
    return even_directions(count if goals > 1 else 1, goals)


def shortlist(
    beliefs: Beliefs, search: Search, stream: Stream, n: int, taken: RowSet | None = None
) -> tuple[NDArray[Any], bool]:
    """Row numbers or points that may deserve one of n places, and whether they are all that could.

    They are the leaders under the means and under some draws, in several directions if there are
    several goals, and others at random.
    """
    if search.listed and search.count() <= _ALL_COMPETE:
        index = search.top(_Tie(), 2 * _ALL_COMPETE, taken).index[0]
        if index[-1] < 0:
            return index[index >= 0], True
    means = beliefs.at_means(beliefs.contexts, _ways(beliefs, _SEARCHES))
    draws = beliefs.draw(stream, min(_SEARCHES, beliefs.draws_at_once), beliefs.contexts)
    if not search.listed:  # each score then needs a climb of its own
        means, draws = means[:_CLIMBS], draws[:_CLIMBS]
    if search.space.schema.size is None:
        points = [search.top(scores).winners for scores in (means, draws)]
        return np.unique(np.vstack(points + [beliefs.survey.numbers] * search.whole), axis=0), False
    depth = _FINALISTS[0] + _FINALISTS[1] * n
    if search.space.continuous:
        # The leaders are all much the same action, so rows by lot take their place.
        found = [search.top(means, n, taken).index, search.at_random(stream.generator(), 8 * depth)]
    else:
        depth = depth if search.listed else 4 * n
        found = [
            search.top(means, max(depth // len(means), n), taken).index,
            search.top(draws, 1 + depth // len(draws), taken).index,
            search.at_random(stream.generator(), _AT_RANDOM),
        ]
    return without(np.concatenate([index.ravel() for index in found]), taken), False


def leading(beliefs: Beliefs, rows: Rows) -> Rows:
    """All of `rows` if they are few, or else those that look best."""
    if len(rows) <= _RIVALS:
        return rows
    means = beliefs.at_means(beliefs.contexts, _ways(beliefs, 4 * _SEARCHES))
    return rows[np.unique(means.top(rows, max(_RIVALS // len(means), 16)).index)]


def plan(beliefs: Beliefs, search: Search, request: Request) -> NDArray[Any]:
    """The batch. If it may repeat actions, only those of its places that add anything."""
    rivals = [leading(beliefs, beliefs.tested())]
    if request.pending:
        rivals.append(leading(beliefs, request.pending()))
    parts: list[NDArray[Any]] = []
    distinct, placed = request.distinct or request.once, 0
    while placed < request.n and (distinct or not parts):
        stream, n, _ = request.draws(placed, min(request.n - placed, _PLANNED_TOGETHER))
        taken = RowSet(np.concatenate(parts).tolist()) if parts else None
        parts.append(_places(beliefs, search, replace(request, n=n, stream=stream), rivals, taken))
        placed += len(parts[-1])
    return np.concatenate(parts)


def _worth(ground: Ground, judged: Judged, turn: float) -> Floats:
    """For each draw and direction, each row's part in the hypervolume. `turn` sets the directions.

    It is negative where the row breaks a limit or lies below the worst point.
    """
    goals, draws, rows = judged.merits.shape
    each = GOAL_TUNING.directions if goals > 1 else 1
    ways = even_directions(draws * each, goals, turn).reshape(draws, each, goals)
    worth = ground.reached(judged, ways).reshape(draws * each, rows)
    return worth if goals == 1 else np.maximum(worth, 0) ** goals + np.minimum(worth, 0)


def _held(worth: Floats, count: int, kept: int) -> Floats:
    """The `kept` best values of the columns after the first `count`; or with none, the worst."""
    if worth.shape[1] == count:
        return np.asarray(worth.min(axis=1, keepdims=True).repeat(kept, axis=1))
    others = worth[:, count:]
    return np.asarray(others.max(axis=1)[:, None] if kept == 1 else np.sort(others)[:, -kept:])


def _kept(beliefs: Beliefs, n: int) -> int:
    """How many of the best results count. A front has many, with one in each direction."""
    goal, *others = beliefs.objective.aims.goals
    share = GOAL_TUNING.kept_near_target if goal.kind == "target" else GOAL_TUNING.kept
    return 1 if others else max(round(share * n), 1)


def _trust(beliefs: Beliefs, rows: Rows) -> Floats:
    """What each row's gain is multiplied by. On ranges it falls towards the corners."""
    return worth_of_doubt(beliefs.space.schema, rows) ** GOAL_TUNING.edge_power


def _finalists(
    beliefs: Beliefs, candidates: Rows, tested: Rows, n: int, rng: np.random.Generator
) -> tuple[Ints, Ground]:
    """The positions of the candidates that would add most by themselves, judged roughly."""
    count, rows = len(candidates), Rows.joined([candidates, tested, beliefs.survey])
    parts = beliefs.marginals(rows, beliefs.contexts, _ROUGH_NODES, GOAL_TUNING.spread)
    rough = Judged.joined([*parts], axis=2)
    ground = Ground.of(rough, GOAL_TUNING.margin)
    worth = _worth(ground, rough.first(count + len(tested)), rng.random())
    leads = worth[:, :count] - _held(worth, count, _kept(beliefs, n))[:, :1]
    order = np.lexsort(
        (
            rng.random(count),
            -leads.max(axis=0),
            -np.maximum(leads, 0).sum(axis=0) * _trust(beliefs, candidates),
        )
    )
    return order[: _FINALISTS[0] + _FINALISTS[1] * n], ground


def _worlds(beliefs: Beliefs, key: int) -> list[dict[str, Scores]]:
    """Joint draws of every outcome, in as few parts as the posteriors allow."""
    step, count = beliefs.draws_at_once, GOAL_TUNING.draws
    scorers = {
        name: partial(it.draw_with, Spread(*(GOAL_TUNING.spread * part for part in it.honest)))
        for name, it in beliefs.posteriors.items()
        if isinstance(it, EffectsPosterior)
    }
    return [
        beliefs.worlds(Stream(key, first), min(step, count - first), beliefs.contexts, scorers)
        for first in range(0, count, step)
    ]


def _places(
    beliefs: Beliefs, search: Search, request: Request, rivals: list[Rows], taken: RowSet | None
) -> NDArray[Any]:
    """The next places. `rivals` are the tested actions, and then any that are pending."""
    n, rng, fill = request.n, request.stream.generator(), request.distinct or request.once
    found = shortlist(beliefs, search, request.stream, n, taken)[0]
    if len(found) < (n if fill else 1):
        raise ExhaustedError.of(n + len(taken or ()), len(found) + len(taken or ()))
    if len(beliefs.unmeasured) == len(beliefs.posteriors):
        return rng.permutation(found)[:n]
    final, ground = _finalists(beliefs, search.rows(found), rivals[0], n, rng)
    worlds, turn = _worlds(beliefs, int(rng.integers(2**62))), rng.random()

    def pick(found: NDArray[Any]) -> NDArray[Any]:
        rows = Rows.joined([search.rows(found), *rivals])
        judged = Judged.joined([beliefs.judge(part, rows) for part in worlds], axis=1)
        worth = _worth(ground, judged, turn)
        count = len(found)
        held, trust = _held(worth, count, _kept(beliefs, n)), _trust(beliefs, rows[:count])
        return found[in_turn(worth[:, :count], held, n, fill, trust, GOAL_TUNING.spent)]

    return refined(search, pick, found[final], rng, taken)
