"""A batch for goals: each place takes the action that adds most, given those before it.

With one goal that is the expected improvement, and with several, the expected hypervolume added.
"""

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
    Spread,
    Stream,
)
from manyarms.rules.beliefs import Beliefs
from manyarms.rules.front import even_directions, in_turn
from manyarms.rules.objective import Ground, Judged
from manyarms.rules.rule import Request, Search
from manyarms.tuning import GOAL_TUNING

_ALL_COMPETE = 2048  # rows; with more, a shortlist does
_SEARCHES = 16  # draws, and directions, that a shortlist is searched under
_AT_RANDOM = 256
_PLANNED_TOGETHER = 96
_FINALISTS = (100, 5)  # rows, and rows per place
_RIVALS = 256  # tested actions that a candidate is compared with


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
    means = beliefs.at_means(beliefs.contexts, _ways(beliefs, _SEARCHES))
    if search.listed and search.count() <= _ALL_COMPETE:
        index = search.top(means[:1], 2 * _ALL_COMPETE, taken).index[0]
        return np.sort(index[index >= 0]), bool(index[-1] < 0)
    draws = beliefs.draw(stream, min(_SEARCHES, beliefs.draws_at_once), beliefs.contexts)
    if search.space.schema.size is None:
        points = [search.top(scores).winners for scores in (means, draws)]
        return np.unique(np.vstack(points + [beliefs.survey.numbers] * search.whole), axis=0), False
    depth = _FINALISTS[0] + _FINALISTS[1] * n if search.listed else 2 * n
    found = [
        search.top(means, max(depth // len(means), n), taken).index,
        search.top(draws, 1 + depth // len(draws), taken).index,
        search.at_random(stream.generator(), _AT_RANDOM),
    ]
    unwanted = np.append(-1, (taken or RowSet()).array())
    return np.setdiff1d(np.concatenate([index.ravel() for index in found]), unwanted), False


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
        found = shortlist(beliefs, search, stream, n, taken)[0]
        if len(found) < (n if distinct else 1):
            raise ExhaustedError.of(request.n, placed + len(found))
        places = _places(beliefs, Rows.joined(rivals), search.rows(found), stream, n, distinct)
        parts.append(found[places])
        placed += len(places)
    return np.concatenate(parts)


def _drawn(beliefs: Beliefs, rows: Rows, stream: Stream) -> Judged:
    step, count, parts = beliefs.draws_at_once, GOAL_TUNING.draws, []
    scorers = {
        name: partial(it.draw_with, Spread(*(GOAL_TUNING.spread * part for part in it.honest)))
        for name, it in beliefs.posteriors.items()
        if isinstance(it, EffectsPosterior)
    }
    # Each batch has draws of its own, which those of the next do not overlap.
    key = int(stream.generator().integers(2**62))
    for first in range(0, count, step):
        worlds = beliefs.worlds(
            Stream(key, first), min(step, count - first), beliefs.contexts, scorers
        )
        parts.append(beliefs.judge(worlds, rows))
    return Judged._make(np.concatenate(each, axis=1) for each in zip(*parts, strict=True))


def _places(
    beliefs: Beliefs, rivals: Rows, candidates: Rows, stream: Stream, n: int, fill: bool
) -> Ints:
    """Up to n positions in `candidates`; with `fill`, all n."""
    goals, rng, count = beliefs.objective.goals, stream.generator(), len(candidates)
    judged = _drawn(beliefs, Rows.joined([candidates, rivals, beliefs.survey]), stream)
    ground, draws = Ground.of(judged, GOAL_TUNING.margin), judged.merits.shape[1]
    each = GOAL_TUNING.directions if goals > 1 else 1
    ways = even_directions(draws * each, goals, rng.random()).reshape(draws, each, goals)
    worth = ground.reached(judged.first(count + len(rivals)), ways)
    worth = worth.reshape(draws * each, -1)
    if goals > 1:
        worth = np.where(worth > 0, worth**goals, worth)
    held = worth[:, count:].max(axis=1) if len(rivals) else worth.min(axis=1)
    worth = worth[:, :count]
    gains = np.maximum(worth - held[:, None], 0).sum(axis=0)
    order = np.lexsort((rng.random(count), -worth.mean(axis=0), -gains))
    final = order[: _FINALISTS[0] + _FINALISTS[1] * n]
    return final[in_turn(worth[:, final], held, n, fill)]
