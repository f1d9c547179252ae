"""The exact best combinations under scores that add one term per factor."""

from typing import TYPE_CHECKING

import numpy as np

from manyarms.protocols import Codes, Floats, Found, Ints, Rows, RowSet, Scores

if TYPE_CHECKING:
    from manyarms.spaces.grid.region import Region

_REJECTIONS = 1024
_CELLS_AT_ONCE = 1 << 21


def rank_additive(scores: Scores, region: "Region", k: int, barred: RowSet) -> Found | None:
    """The best k combinations under each score, or None if loose clauses reject too many."""
    numbering = region.layout.numbering
    deepest = min(region.ceiling, k + len(barred) + (_REJECTIONS if region.loose else 0))
    width = sum(len(group.offsets) for group in region.groups) + int(region.layout.counts.sum())
    index, values = np.full((len(scores), k), -1), np.full((len(scores), k), -np.inf)
    step = max(1, _CELLS_AT_ONCE // (width + 16 * deepest))
    for start in range(0, len(scores), step):
        terms = _group_terms(scores[start : start + step], region)
        waiting, depth = np.arange(start, start + len(terms[0])), min(deepest, k + 15)
        while len(waiting):
            totals, digits = _best_sums([term[waiting - start] for term in terms], region, depth)
            eligible = region.loose_hold(digits) & ~barred.holds(numbering.index(digits))
            eligible = eligible.reshape(totals.shape)
            rank = eligible.cumsum(axis=1) - 1
            draw, place = np.nonzero(eligible & (rank < k))
            index[waiting[draw], rank[draw, place]] = numbering.found(digits[draw * depth + place])
            values[waiting[draw], rank[draw, place]] = totals[draw, place]
            waiting = waiting[rank[:, -1] < k - 1]
            if depth == region.ceiling:
                break
            if len(waiting) and depth == deepest:
                return None
            depth = min(deepest, 8 * depth)
    return Found(index, values)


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


def _best_sums(terms: list[Floats], region: "Region", depth: int) -> tuple[Floats, Codes]:
    """The `depth` largest sums of one term per group, and their digits, draw after draw.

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
        kept = np.lexsort((rows, -totals))[:, :depth]
        totals, rows = totals[draws, kept], rows[draws, kept]
        trail.append((earlier[kept], settings[draws, kept]))
    at, places = np.tile(np.arange(depth), (len(draws), 1)), []
    for earlier, settings in trail[::-1]:
        places.append(settings[draws, at].ravel())
        at = earlier[draws, at]
    return totals, region.combined(places[::-1])


def _best_places(term: Floats, depth: int) -> Ints:
    """Where each row's `depth` largest entries are, best first; ties go to the lowest place."""
    if term.shape[1] <= max(depth, 256):
        return np.argsort(-term, axis=1, kind="stable")[:, :depth]
    places = np.empty((len(term), depth), np.int64)
    for draw, row in enumerate(term):
        near = np.flatnonzero(row >= np.partition(row, -depth)[-depth])
        places[draw] = near[np.argsort(-row[near], kind="stable")[:depth]]
    return places
