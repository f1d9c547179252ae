"""The exact best combinations under scores that add one term per factor."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from manyarms.protocols import Codes, Floats, Found, Ints, Rows, RowSet, Scores

if TYPE_CHECKING:
    from manyarms.spaces.grid.region import Region

_REJECTIONS = 1024
_CELLS_AT_ONCE = 1 << 21
_SORTED_TWICE = 512


def rank_additive(scores: Scores, region: "Region", k: int, barred: RowSet) -> Found | None:
    """The best k combinations under each score.

    None if loose clauses reject too many, or if so many are barred that a scan would be quicker.
    """
    deepest = min(region.ceiling, k + len(barred) + (_REJECTIONS if region.loose else 0))
    if region.listable:
        deepest = min(deepest, k + _REJECTIONS)
    width = sum(len(group.offsets) for group in region.groups) + int(region.layout.counts.sum())
    index, values = np.full((len(scores), k), -1), np.full((len(scores), k), -np.inf)
    step = max(1, _CELLS_AT_ONCE // width)
    for start in range(0, len(scores), step):
        terms = _group_terms(scores[start : start + step], region)
        waiting, depth = np.arange(start, start + len(terms[0])), min(deepest, k + 15)
        while True:
            together = max(1, _CELLS_AT_ONCE // (16 * depth))
            for first in range(0, len(waiting), together):
                draws = waiting[first : first + together]
                own = [term[draws - start] for term in terms]
                index[draws], values[draws] = _best_eligible(own, region, k, barred, depth)
            if not len(waiting := waiting[index[waiting, -1] < 0]) or depth == region.ceiling:
                break
            if depth == deepest:
                return None
            depth = min(deepest, 8 * depth)
    return Found(index, values)


def _best_eligible(
    terms: list[Floats], region: "Region", k: int, barred: RowSet, depth: int
) -> tuple[Ints, Floats]:
    """Up to k eligible rows for each draw among its best `depth`, and their sums."""
    totals, rows, digits_of = _best_sums(terms, region, depth)
    eligible = ~barred.holds(region.layout.numbering.of_sums(rows.ravel())).reshape(rows.shape)
    if region.loose:
        eligible[eligible] = region.loose_hold(digits_of(*np.nonzero(eligible)))
    rank = eligible.cumsum(axis=1) - 1
    draw, place = np.nonzero(eligible & (rank < k))
    index, values = np.full((len(rows), k), -1), np.full((len(rows), k), -np.inf)
    index[draw, rank[draw, place]] = region.layout.numbering.found(digits_of(draw, place))
    values[draw, rank[draw, place]] = totals[draw, place]
    return index, values


def _group_terms(scores: Scores, region: "Region") -> list[Floats]:
    """What each setting of each group adds to each score."""
    layout = region.layout
    lone = layout.lone_levels
    nothing = Rows(lone.numbers[:1] * 0, np.full_like(lone.codes[:1], -1), lone.index[:1])
    constant = scores.values(nothing)
    by_factor = np.split(scores.values(lone) - constant, np.cumsum(layout.counts[:-1]), axis=1)
    terms = [
        np.sum([by_factor[f][:, at] for f, at in zip(factors, settings.T, strict=True)], axis=0)
        for factors, settings, _ in region.groups
    ]
    terms[0] += constant
    return terms


def _best_sums(
    terms: list[Floats], region: "Region", depth: int
) -> tuple[Floats, Ints, Callable[[Ints, Ints], Codes]]:
    """For each draw, the `depth` largest sums of one term per group and of their offsets; and a
    function from draws and places among those to digits.

    The i-th best sum so far plus a group's j-th best term is beaten by i·j - 1 other pairs, so
    only pairs with i·j ≤ depth matter.
    """
    draws = np.arange(len(terms[0]))[:, None]
    totals, rows = np.zeros((len(draws), 1)), np.zeros((len(draws), 1), np.int64)
    trail = []
    for term, (_, _, offsets) in zip(terms, region.groups, strict=True):
        order = _best_places(term, depth)
        partners = np.minimum(depth // np.arange(1, order.shape[1] + 1), totals.shape[1])
        earlier = np.arange(partners.sum()) - np.repeat(partners.cumsum() - partners, partners)
        settings = np.repeat(order, partners, axis=1)
        totals = totals[:, earlier] + term[draws, settings]
        rows = rows[:, earlier] + offsets[settings]
        kept = _leading(totals, rows, depth)
        totals, rows = totals[draws, kept], rows[draws, kept]
        trail.append((earlier[kept], settings[draws, kept]))

    def digits_of(draw: Ints, at: Ints) -> Codes:
        places = []
        for earlier, settings in trail[::-1]:
            places.append(settings[draw, at])
            at = earlier[draw, at]
        return region.combined(places[::-1])

    return totals, rows, digits_of


def _leading(totals: Floats, rows: Ints, depth: int) -> Ints:
    """Where each draw's `depth` largest totals are, best first; ties go to the lowest row."""
    if totals.size > _SORTED_TWICE:
        # They come in sorted runs, which a stable sort by one key only has to merge.
        order = np.argsort(-totals, axis=1, kind="stable")[:, : depth + 1]
        if np.diff(np.take_along_axis(totals, order, axis=1)).all():
            return order[:, :depth]
    return np.lexsort((rows, -totals))[:, :depth]


def _best_places(term: Floats, depth: int) -> Ints:
    """Where each row's `depth` largest entries are, best first; ties go to the lowest place."""
    if term.shape[1] <= max(depth, 256):
        return np.argsort(-term, axis=1, kind="stable")[:, :depth]
    places = np.empty((len(term), depth), np.int64)
    for draw, row in enumerate(term):
        near = np.flatnonzero(row >= np.partition(row, -depth)[-depth])
        places[draw] = near[np.argsort(-row[near], kind="stable")[:depth]]
    return places
