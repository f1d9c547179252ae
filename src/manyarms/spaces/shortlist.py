"""The search of many rows under a score that is dear to work out: rescore a shortlist."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from manyarms.features.shards import Shards
from manyarms.protocols import Bools, FeatureSource, Found, Ints, Rows, Scores
from manyarms.scores.actions import ActionScores, Shared
from manyarms.spaces.scan import scan
from manyarms.threads import one_blas_thread

_FULL_SCAN_ROWS, _FULL_SCAN_WEIGHTS = 1024, 1 << 19  # below these a shortlist saves little
_OUTLINE_WEIGHTS = 1 << 19  # bounds the cost of an outline's search, for each choice
_RUNNERS_UP = 32  # an outline's best is seldom the score's, but is often near it
_AT_RANDOM, _MOST_AT_RANDOM = 256, 8192  # so that a row that outlines miss still has a chance


class Eligible(NamedTuple):
    """What a space tells the search of its eligible rows."""

    rows: Callable[[Ints], Rows]
    holds: Callable[[Ints], Bools]
    at_random: Callable[[np.random.Generator, int], Ints]
    """About so many row numbers, not all of them eligible."""
    best_except: Callable[[Scores, int, Ints, float | None], Found]
    """The best k under each of some scores, of all but the given rows.

    Given a random number from 0 to 1, it may look at only some rows, which that number picks.
    """


def listed_rows(
    rows: FeatureSource, mask: Bools | None, best_of: Callable[[Scores, int, Bools], Found]
) -> Eligible:
    """For rows whose numbers are their positions. `best_of` searches them through a mask."""

    def best_except(scores: Scores, k: int, index: Ints, lot: float | None) -> Found:
        others = np.ones(len(rows), np.bool_) if mask is None else mask.copy()
        others[index] = False
        width = scores.effects.polynomial.shape[1] - 1 if isinstance(scores, Shared) else 0
        # Few sparse rows score well, and chance is unlikely to bring them, so all are searched.
        width *= not (isinstance(rows, Shards) and rows.width)
        budget = _OUTLINE_WEIGHTS * len(scores) * (k - _RUNNERS_UP)
        if lot is None or (stride := np.count_nonzero(others) * width // budget + 1) == 1:
            return best_of(scores, k, others)
        some = slice(int(lot * stride), None, stride)
        found = scan(scores, rows.sliced(some), k, others[some])
        return Found(np.where(found.index < 0, -1, some.start + stride * found.index), found.values)

    return Eligible(
        rows.take,
        lambda index: np.ones(len(index), np.bool_) if mask is None else mask[index],
        lambda rng, count: rng.integers(len(rows), size=count),
        best_except,
    )


def needs_shortlist(scores: ActionScores, count: int, k: int) -> bool:
    """Whether it would be slow to score `count` rows in full."""
    if count <= _FULL_SCAN_ROWS + 2 * k:
        return False
    draws = 4 + len(scores)  # reading a row costs about as much as four draws
    return count * scores.cost * draws > _FULL_SCAN_WEIGHTS * (draws + min(k, 32))


def rescore(scores: ActionScores, eligible: Eligible, k: int) -> Found:
    """The best k of the leading tried rows, the leaders under an outline, and rows at random;
    then of the rows around the best of those."""
    tried, fitted = scores.tried.contenders(all_of_them=not scores.is_random)
    spent = scores.tried.row_numbers()
    allowed = eligible.holds(tried.index)
    leading, depth = tried.index[allowed], k + _RUNNERS_UP
    with one_blas_thread():
        if len(leading) > _FULL_SCAN_ROWS // 4 + depth:
            guesses = scores.completed(tried, np.tile(fitted, (len(scores), 1)))[:, allowed]
            leading = leading[np.argpartition(-guesses, depth)[:, :depth]]
        count = min(_AT_RANDOM * len(scores) * k, _MOST_AT_RANDOM) + 4 * k
        others = eligible.at_random(rng := scores.stream.generator(), count)
        parts = [leading.ravel(), others[eligible.holds(others)]]
        outlines = scores.outlines() or [scores] * (len(np.unique(parts[1])) < k)
        # A draw may look at only some rows, since the next draw will look at others.
        lot = rng.random() if scores.is_random else None
        for outline in outlines:
            parts.append(eligible.best_except(outline, depth, spent, lot).index.ravel())
        index = np.unique(np.concatenate(parts))
        found = scan(scores, eligible.rows(index := index[index >= 0]), k)
        # Single draws come again and again, and so refine each other's peaks.
        thorough = len(scores) * k > 1 or not scores.is_random
        best = np.unique(index[found.index[:, 0]]) if thorough and len(index) else None
        if best is not None and (near := scores.around(eligible.rows(best))):
            neighbours = eligible.best_except(near, depth, spent, lot).index
            index = np.union1d(index[found.index], neighbours)
            found = scan(scores, eligible.rows(index := index[index >= 0]), k)
    return Found(np.append(index, -1)[found.index], found.values, exact=False)
