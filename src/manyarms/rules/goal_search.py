"""The search of many rows under goals whose outcomes are dear to work out: rescore a shortlist."""

import numpy as np

from manyarms.protocols import Found, RowSet
from manyarms.rules.beliefs import GoalScores
from manyarms.rules.rule import Search
from manyarms.scores.actions import ActionScores
from manyarms.spaces.scan import scan

_AT_RANDOM = 8192
_RUNNERS_UP = 64
_MOST_LISTED = 2**21  # a grid with more is climbed


def shortlisted(search: Search, scores: GoalScores, k: int, taken: RowSet | None) -> Found | None:
    """The best k of each outcome's own leaders, the tested rows and rows at random; then of the
    rows around the best of those. None if every row should be scored.

    A curve is what makes a row dear, and it is smooth enough for a sample to find its peaks.
    """
    parts = [it for it in scores.parts.values() if isinstance(it, ActionScores)]
    curved = [part for part in parts if part.shared.effects.curve is not None]
    if not curved or (count := search.count()) <= 2 * (_AT_RANDOM + k):
        return None
    if count > _MOST_LISTED and not search.listed:
        return None
    rng, depth = scores.beliefs.stream.generator(), k + _RUNNERS_UP
    rarity = min((search.space.schema.size or count) / count, 64) if search.listed else 1
    tested = scores.beliefs.tested().index[-_AT_RANDOM:]
    lists = [search.at_random(rng, int(rarity * _AT_RANDOM) + 2 * k)[: _AT_RANDOM + 2 * k]]
    lists.append(tested[tested >= 0][search.allows(tested[tested >= 0])])
    for name, part in scores.parts.items():
        if sign := scores.sign * scores.beliefs.objective.signs[name]:
            lists.append(search.top(part[:1] if sign > 0 else -part[:1], depth, taken).index[0])
    index = np.setdiff1d(np.concatenate(lists), np.append(-1, (taken or RowSet()).array()))
    if len(index) < k:
        return None
    found = scan(scores, search.rows(index), k).numbered(index)
    if near := curved[0].around(search.rows(np.unique(found.index[:, 0]))):
        index = np.setdiff1d(np.append(found.index, search.top(near, depth, taken).index), -1)
        found = scan(scores, search.rows(index), k).numbered(index)
    return Found(found.index, found.values, exact=False)
