"""A local search, for scores with interactions on a grid too large to list."""

import numpy as np

from manyarms.errors import ExhaustedError
from manyarms.protocols import Floats, Found, Ints, Scores
from manyarms.spaces.grid.region import Region

_STARTS = 16
_STEPS = 100
_LEVELS_PER_STEP = 256
_PAIRS_PER_STEP = 1024
_EXPANSIONS_PER_STEP = 128


def climb(scores: Scores, region: Region, k: int, barred: Ints) -> Found:
    """Climb from the best rows of a fixed spread, then seek k eligible rows near the peaks."""
    spread = region.rows
    starts = scores.top(spread, _STARTS).index
    index, values = np.empty((len(scores), k), np.int64), np.empty((len(scores), k))
    for draw, places in enumerate(starts):
        search = _Search(scores[draw : draw + 1], region)
        peaks = search.peaks(spread.index[places[places >= 0]])
        rows, heights = search.around(peaks, k, barred)
        if len(rows) < k:
            # Rows that no step reaches may still be in the spread.
            rows, heights = search.around(np.union1d(rows, spread.index), k, barred)
        if len(rows) < k:
            raise ExhaustedError(
                f"a local search found {len(rows)} eligible combinations of the {k} wanted, though "
                "more may exist; let each condition tie fewer factors, or use a Catalogue"
            )
        index[draw], values[draw] = rows, heights
    return Found(index, values, exact=False)


class _Search:
    """One score. Its randomness is fixed, so the answer depends on the score alone."""

    def __init__(self, score: Scores, region: Region) -> None:
        self._score, self._region, self._layout = score, region, region.layout
        self._rng = np.random.default_rng(0)

    def _values(self, index: Ints) -> Floats:
        return np.asarray(self._score.values(self._layout.rows(index))[0])

    def _neighbours(self, index: Ints) -> Ints:
        """For each row, the rows one factor away. Any that is not allowed becomes the row itself.

        A condition such as a fixed total blocks every single step, so some pairs are added.
        """
        moves, factors = [], []
        for factor, count in enumerate(self._layout.counts):
            now = self._layout.digits(index, factor)[:, None]
            if count <= _LEVELS_PER_STEP:
                levels = (now + np.arange(1, count)) % count
            else:
                jumps = self._rng.integers(-count, count, _LEVELS_PER_STEP)
                jumps[::2] = np.arange(_LEVELS_PER_STEP // 2) - _LEVELS_PER_STEP // 4
                levels = (now + jumps) % count
            moves.append((levels - now) * self._layout.strides[factor])
            factors.append(np.full(levels.shape[1], factor))
        steps, factor_of = np.hstack(moves), np.concatenate(factors)
        if any(len(clause.factors) > 1 for clause in self._region.clauses):
            first, second = self._rng.integers(len(factor_of), size=(2, _PAIRS_PER_STEP))
            apart = factor_of[first] != factor_of[second]
            steps = np.hstack([steps, steps[:, first[apart]] + steps[:, second[apart]]])
        allowed = self._region.holds((index[:, None] + steps).ravel()).reshape(steps.shape)
        return np.asarray(index[:, None] + steps * allowed)

    def peaks(self, starts: Ints) -> Ints:
        """Where steepest ascent ends from each start."""
        rows, heights = starts.copy(), self._values(starts)
        climbing = np.arange(len(rows))
        for _ in range(_STEPS):
            if not len(climbing):
                break
            near = self._neighbours(rows[climbing])
            moved = near != rows[climbing, None]
            values = np.full(near.shape, -np.inf)
            values[moved] = self._values(near[moved])
            best = np.arange(len(near)), values.argmax(axis=1)
            rising = values[best] > heights[climbing]
            climbing = climbing[rising]
            rows[climbing], heights[climbing] = near[best][rising], values[best][rising]
        return np.unique(rows)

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
            near = np.setdiff1d(self._neighbours(fresh), rows)
            rows, values = np.append(rows, near), np.append(values, self._values(near))
        return rows[eligible], values[eligible]
