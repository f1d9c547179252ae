"""A local search, for scores with interactions on a grid too large to list."""

from typing import TYPE_CHECKING

import numpy as np

from manyarms.errors import ExhaustedError
from manyarms.protocols import Floats, Found, Ints, Scores
from manyarms.spaces.scan import scan

if TYPE_CHECKING:
    from manyarms.spaces.grid.region import Region

_STARTS = 16
_STEPS = 100
_LEVELS_PER_STEP = 256
_PAIRS_PER_STEP = 1024
_EXPANSIONS_PER_STEP = 128


def climb(scores: Scores, region: "Region", k: int, barred: Ints) -> Found:
    """Climb from the best rows of a fixed spread, then seek k eligible rows near the peaks."""
    spread, moves = region.index, _Moves(region)
    starts = scan(scores, region, _STARTS).index
    index, values = np.empty((len(scores), k), np.int64), np.empty((len(scores), k))
    for draw, places in enumerate(starts):
        search = _Search(scores[draw : draw + 1], moves)
        peaks = search.peaks(spread[places[places >= 0]])
        rows, heights = search.around(peaks, k, barred)
        if len(rows) < k:
            # Rows that no step reaches may still be in the spread.
            rows, heights = search.around(np.union1d(rows, spread), k, barred)
        if len(rows) < k:
            raise ExhaustedError(
                f"a local search found {len(rows)} eligible combinations of the {k} wanted, though "
                "more may exist; let each condition tie fewer factors, or use a Catalogue"
            )
        index[draw], values[draw] = rows, heights
    return Found(index, values, exact=False)


class _Moves:
    """The steps from a row. Each turns one factor on by some levels, wrapping around.

    A condition such as a fixed total blocks every such step, so factors that a condition ties
    together also move in pairs.
    """

    def __init__(self, region: "Region") -> None:
        self.region, self.layout = region, region.layout
        turns = [_turns(int(count)) for count in self.layout.counts]
        self._turns = np.concatenate(turns)
        self.factors = np.repeat(np.arange(len(turns)), [*map(len, turns)])
        tied = np.zeros((len(turns), len(turns)), np.bool_)
        for clause in region.clauses:
            tied[np.ix_([*clause.factors], [*clause.factors])] = True
        self._pairs = np.argwhere(np.triu(tied, 1)[np.ix_(self.factors, self.factors)])

    def neighbours(self, index: Ints, rng: np.random.Generator) -> Ints:
        """rows × moves: where each move leads, single steps first. A blocked move stays put."""
        counts, strides = self.layout.counts, self.layout.strides
        now = (index[:, None] // strides % counts)[:, self.factors]
        wrapped = now + self._turns >= counts[self.factors]
        steps = (self._turns - wrapped * counts[self.factors]) * strides[self.factors]
        pairs = self._pairs
        if len(pairs) > _PAIRS_PER_STEP:
            pairs = pairs[rng.integers(len(pairs), size=_PAIRS_PER_STEP)]
        steps = np.hstack([steps, steps[:, pairs[:, 0]] + steps[:, pairs[:, 1]]])
        allowed = self.region.holds((index[:, None] + steps).ravel()).reshape(steps.shape)
        return np.asarray(index[:, None] + steps * allowed)


def _turns(count: int) -> Ints:
    """The offsets to try for a factor of `count` levels: all, or geometrically spaced if many."""
    if count <= _LEVELS_PER_STEP:
        return np.arange(1, count)
    ahead = np.geomspace(1, count // 2, _LEVELS_PER_STEP // 2).astype(np.int64)
    return np.union1d(ahead, count - ahead)


class _Search:
    """The local search under one score. Its seed is fixed, so the answer depends on the score."""

    def __init__(self, score: Scores, moves: _Moves) -> None:
        self._score, self._moves, self._rng = score, moves, np.random.default_rng(0)

    def _values(self, index: Ints) -> Floats:
        return np.asarray(self._score.values(self._moves.layout.rows(index))[0])

    def peaks(self, starts: Ints) -> Ints:
        """Where steepest ascent ends from each start."""
        rows, heights, peaks = starts, self._values(starts), []
        for _ in range(_STEPS):
            if not len(rows):
                break
            near = self._moves.neighbours(rows, self._rng)
            moved = near != rows[:, None]
            values = np.full(near.shape, -np.inf)
            values[moved] = self._values(near[moved])
            leaps = self._leaps(rows, near, values - heights[:, None])
            near = np.hstack([near, leaps])
            values = np.hstack([values, self._values(leaps.ravel()).reshape(leaps.shape)])
            best = np.arange(len(near)), values.argmax(axis=1)
            rising = values[best] > heights
            peaks.append(rows[~rising])
            rows, first = np.unique(near[best][rising], return_index=True)
            heights = values[best][rising][first]
        return np.unique(np.concatenate([rows, *peaks]))

    def _leaps(self, rows: Ints, near: Ints, gains: Floats) -> Ints:
        """rows × factors: the row numbers after the best moves of 1, 2, 3... factors at once."""
        factors, each = self._moves.factors, np.arange(len(rows))[:, None]
        spans = np.split(np.arange(len(factors)), np.flatnonzero(np.diff(factors)) + 1)
        best = np.stack([span[gains[:, span].argmax(axis=1)] for span in spans], axis=1)
        best = best[each, np.argsort(-gains[each, best], axis=1)]
        steps = ((near[each, best] - rows[:, None]) * (gains[each, best] > 0)).cumsum(axis=1)
        allowed = self._moves.region.holds((rows[:, None] + steps).ravel()).reshape(steps.shape)
        return np.asarray(rows[:, None] + steps * allowed)

    def around(self, rows: Ints, k: int, barred: Ints) -> tuple[Ints, Floats]:
        """Expand the best rows, barred or not, until the k best eligible ones gain nothing."""
        values, expanded = self._values(rows), np.empty(0, np.int64)
        for steps_left in range(_STEPS + (k + len(barred)) // _EXPANSIONS_PER_STEP, -1, -1):
            order = np.lexsort((rows, -values))
            eligible = np.flatnonzero(~np.isin(rows[order], barred))[:k]
            if len(eligible) == k:
                order = order[: eligible[-1] + 1]
            rows, values = rows[order], values[order]
            fresh = rows[~np.isin(rows, expanded)][:_EXPANSIONS_PER_STEP]
            if not len(fresh) or not steps_left:
                break
            expanded = np.concatenate([expanded, fresh])
            near = np.setdiff1d(self._moves.neighbours(fresh, self._rng), rows)
            rows, values = np.append(rows, near), np.append(values, self._values(near))
        return rows[eligible], values[eligible]
