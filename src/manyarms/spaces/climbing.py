"""A local search, for a grid too large to list."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from manyarms.errors import ExhaustedError
from manyarms.protocols import Codes, Floats, Found, Ints, Rows, RowSet, Scores
from manyarms.spaces.scan import scan

if TYPE_CHECKING:
    from manyarms.spaces.grid.region import Region

_FEWEST_STARTS, _MOST_STARTS = 3, 16
_STEPS = 100
_PATIENCE = 2  # steps without a gain, where moves are random
_EXPANSIONS_PER_STEP = 128
_CELLS_AT_ONCE = 1 << 20
_ROWS_AROUND = 1 << 18  # all the scores of a call share these to improve their runners-up


def climb(
    scores: Scores, region: "Region", k: int, barred: RowSet, hints: Rows | None = None
) -> Found:
    """Climb from the best rows of a fixed spread and of `hints`, then seek k rows near the peaks.

    The seed is fixed, so the answer depends only on the arguments.
    """
    spread, moves, numbering = region.spread.digits, region.moves, region.layout.numbering
    count = _MOST_STARTS
    if moves.is_random:
        count = max(_MOST_STARTS // len(scores), _FEWEST_STARTS)
    rows, digits = region.layout.rows_of(spread, region.spread.index), spread
    if hints is not None:
        rows, digits = (
            Rows.joined([rows, hints]),
            np.vstack([spread, numbering.digits(hints.index)]),
        )
    starts = scan(scores, rows, min(count, max(len(rows), 1))).index
    index, values = np.empty((len(scores), k), np.int64), np.empty((len(scores), k))
    step = _CELLS_AT_ONCE // (count * (moves.count + 1) * spread.shape[1]) or 1
    for first in range(0, len(scores), step):
        search = _Search(scores[first : first + step], region, _ROWS_AROUND // len(scores))
        places = starts[first : first + step]
        for draw, peaks in enumerate(search.peaks(digits[places[places >= 0]])):
            found, heights = search.around(draw, peaks, k, barred)
            if len(found) < k:
                # Rows that no step reaches may still be in the spread.
                found, heights = search.around(draw, np.vstack([found, spread]), k, barred)
            if len(found) < k:
                raise ExhaustedError(
                    f"a local search found {len(found)} eligible combinations of the {k} wanted, "
                    "though more may exist; let conditions tie fewer factors, or use a Catalogue"
                )
            index[first + draw], values[first + draw] = numbering.found(found), heights
    return Found(index, values, exact=False)


class _Search:
    """The local searches under some scores. Their steps are made together."""

    def __init__(self, scores: Scores, region: "Region", budget: int) -> None:
        self._scores = [scores[draw : draw + 1] for draw in range(len(scores))]
        self._layout, self._moves, self._budget = region.layout, region.moves, budget
        self._rng = np.random.default_rng(0)

    def _values(self, draw: int, digits: Codes) -> Floats:
        rows = self._layout.rows_of(digits, self._layout.numbering.index(digits))
        return np.asarray(self._scores[draw].values(rows)[0]) if len(rows) else np.empty(0)

    def _heights(self, draws: Ints, near: Codes) -> Floats:
        """Of climbers × steps × factors, each under its own one of the sorted `draws`."""
        present, firsts = np.unique(draws, return_index=True)
        parts = np.split(near.reshape(-1, near.shape[2]), firsts[1:] * near.shape[1])
        return np.concatenate([*map(self._values, present, parts)]).reshape(near.shape[:2])

    def peaks(self, rows: Codes) -> Iterator[Codes]:
        """For each score, where steepest ascent ends from its equal share of `rows`."""
        draws = np.arange(len(self._scores)).repeat(len(rows) // len(self._scores))
        if len(rows):
            self._ascend(draws, rows)
        return (rows[draws == draw] for draw in range(len(self._scores)))

    def _ascend(self, draws: Ints, rows: Codes) -> None:
        heights, patience = self._heights(draws, rows[:, None])[:, 0], np.zeros(len(rows))
        most = _PATIENCE if self._moves.is_random else 1
        for _ in range(_STEPS):
            if not len(active := np.flatnonzero(patience < most)):
                break
            near = self._moves.neighbours(rows[active], self._rng)
            values = self._heights(draws[active], near)
            leaps = self._leaps(rows[active], near, values - heights[active, None])
            near = np.hstack([near, leaps])
            values = np.hstack([values, self._heights(draws[active], leaps)])
            best = np.arange(len(near)), values.argmax(axis=1)
            rising = values[best] > heights[active]
            risen = active[rising]
            rows[risen], heights[risen] = near[best][rising], values[best][rising]
            patience[active] = np.where(rising, 0, patience[active] + 1)
            # Of the climbers that have met, one goes on.
            places = self._layout.numbering.index(rows) * len(self._scores) + draws
            patience[np.setdiff1d(active, np.unique(places, return_index=True)[1])] = most

    def _leaps(self, rows: Codes, near: Codes, gains: Floats) -> Codes:
        """rows × leaps × factors: after the best moves of 1, 2, 3... factors at once."""
        factors, each = self._moves.factors, np.arange(len(rows))[:, None]
        spans = np.split(np.arange(len(factors)), np.flatnonzero(np.diff(factors)) + 1)
        best = np.stack([span[gains[:, span].argmax(axis=1)] for span in spans], axis=1)
        best = best[each, np.argsort(-gains[each, best], axis=1)]
        steps = (near[each, best] - rows[:, None]) * (gains[each, best] > 0)[..., None]
        leaps = (rows[:, None] + steps.cumsum(axis=1)).clip(0, self._layout.counts - 1)
        return self._moves.settled(rows, leaps.astype(np.int32), factors[best], self._rng)

    def around(self, draw: int, digits: Codes, k: int, barred: RowSet) -> tuple[Codes, Floats]:
        """Expand the best rows, barred or not, until the k best eligible ones gain nothing."""
        number, budget = self._layout.numbering.index, self._budget
        rows, first = np.unique(number(digits), return_index=True)
        digits, values = digits[first], self._values(draw, digits[first])
        # A peak's neighbours were all lower, so they matter only as runners-up.
        expanded = rows[~barred.holds(rows)] if k == 1 else rows[:0]
        for steps_left in range(_STEPS + (k + len(barred)) // _EXPANSIONS_PER_STEP, -1, -1):
            order = np.lexsort((rows, -values))
            eligible = np.flatnonzero(~barred.holds(rows[order]))[:k]
            most = _EXPANSIONS_PER_STEP
            if len(eligible) == k:
                order, most = order[: eligible[-1] + 1], min(most, budget // self._moves.count)
            rows, digits, values = rows[order], digits[order], values[order]
            fresh = np.flatnonzero(~np.isin(rows, expanded))[: max(most, 0)]
            if not len(fresh) or not steps_left:
                break
            expanded = np.concatenate([expanded, rows[fresh]])
            near = self._moves.neighbours(digits[fresh], self._rng).reshape(-1, digits.shape[1])
            budget -= len(near)
            found, first = np.unique(number(near), return_index=True)
            near = near[first[new := ~np.isin(found, rows, assume_unique=True)]]
            rows, digits = np.append(rows, found[new]), np.vstack([digits, near])
            values = np.append(values, self._values(draw, near))
        return digits[eligible], values[eligible]
