"""Which search serves which kind of score on which storage of rows.

A space describes its eligible rows by one of the classes here, and calls `top`. To add a search,
add a line to `SEARCHES`. Spaces of points have no rows; see `manyarms.spaces.points`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from manyarms.features.shards import Shards
from manyarms.kernels.heap import EVERY_ROW, empty_heaps, ranked
from manyarms.kernels.search.scan import top_listed
from manyarms.protocols import Bools, FeatureSource, Floats, Found, Ints, Rows, RowSet, Scores
from manyarms.scores.actions import ActionScores, Shared
from manyarms.scores.effects import Effects
from manyarms.scores.lookups import Lookups, Packed
from manyarms.scores.weights import Weights
from manyarms.spaces.additive import rank_additive
from manyarms.spaces.climbing import climb
from manyarms.spaces.scan import scan
from manyarms.spaces.sharded import top_of_shards
from manyarms.spaces.shortlist import Eligible, listed_rows, needs_shortlist, rescore
from manyarms.threads import one_blas_thread

if TYPE_CHECKING:
    from manyarms.spaces.catalogue.search import LinearSearch
    from manyarms.spaces.catalogue.store import Store
    from manyarms.spaces.grid.region import Region

# Below this many rows, scoring them all is quicker than merging a grid's rankings by factor.
_FEW_COMBINATIONS = 8192


@dataclass(slots=True)
class MaskedRows:
    """The rows of any source where `mask` is true, or all of them. Searches find positions."""

    source: FeatureSource
    mask: Bools | None


@dataclass(slots=True)
class NumberedRows(MaskedRows):
    """Those of a source whose positions are its row numbers."""


@dataclass(slots=True)
class PackedRows(NumberedRows):
    """Those of a catalogue in memory, which packs a small copy when it is first asked to."""

    linear: "Callable[[], LinearSearch]"


@dataclass(slots=True)
class ShardedRows(NumberedRows):
    """Those of a catalogue that has sparse columns, or that is on disk."""

    source: Shards


@dataclass(slots=True)
class ListedRows:
    """Some sorted positions of rows in memory. A search takes time for these alone."""

    rows: "Rows | Store | Shards"
    positions: Ints


@dataclass(slots=True)
class GridRows:
    """A region of a grid, less the rows in `barred`. Searches find row numbers."""

    region: "Region"
    barred: RowSet | None

    def excluded(self) -> RowSet:
        return self.barred or RowSet()


Storage = MaskedRows | ListedRows | GridRows
Search = Callable[[Any, Any, int], Found | None]


def _packed_dot(scores: Weights, rows: PackedRows, k: int) -> Found:
    search = rows.linear()
    weights = scores.over(search.numbers.shape[1])
    return search.top(weights, k, EVERY_ROW if rows.mask is None else rows.mask)


def top_of_list(numbers: Floats, positions: Ints, weights: Floats, k: int) -> Found:
    """The best k of some rows of K × d `numbers`, under each of n × d checked `weights`."""
    values, index = empty_heaps(len(weights), k)
    top_listed(numbers, positions, weights, values, index)
    return ranked(values, index, k)


def _listed_dot(scores: Weights, listed: ListedRows, k: int) -> Found | None:
    if isinstance(listed.rows, Shards) or getattr(listed.rows, "sparse", None) is not None:
        return None
    numbers = listed.rows.numbers
    return top_of_list(numbers, listed.positions, scores.over(numbers.shape[1]), k)


def _sharded(scores: Scores, rows: ShardedRows, k: int) -> Found:
    if isinstance(scores, Weights):
        scores = scores.as_lookups(rows.source.dim + rows.source.width)
    return top_of_shards(scores, rows.source, rows.mask, k)


def _gathered(scores: Scores, listed: ListedRows, k: int) -> Found:
    rows, positions = listed.rows, listed.positions
    if len(positions) == len(rows):
        return top(scores, MaskedRows(rows, None), k)
    return top(scores, MaskedRows(rows.take(positions), None), k).numbered(positions)


def _lookup_scan(scores: Lookups | Packed, rows: MaskedRows, k: int) -> Found:
    packed = scores.packed() if isinstance(scores, Lookups) else scores
    return scan(packed, rows.source, k, rows.mask, Packed.top_of_block)


def _effects_lookup_scan(scores: Shared, rows: MaskedRows, k: int) -> Found | None:
    if scores.shift is not None or not scores.effects.only_tables:
        return None
    return scan(scores.effects, rows.source, k, rows.mask, Effects.top_of_block)


def _shortlist(scores: ActionScores, rows: NumberedRows, k: int) -> Found | None:
    count = len(rows.source) if rows.mask is None else int(np.count_nonzero(rows.mask))
    if not needs_shortlist(scores, count, k):
        return None

    def best_of(outline: Scores, depth: int, mask: Bools) -> Found:
        return top(outline, replace(rows, mask=mask), depth, skip=_shortlist)

    return rescore(scores, listed_rows(rows.source, rows.mask, best_of), k)


def _grid_shortlist(scores: ActionScores, grid: GridRows, k: int) -> Found | None:
    region = grid.region
    if not needs_shortlist(scores, region.ceiling, k):
        return None
    excluded = grid.excluded()

    def best_except(outline: Scores, depth: int, index: Ints, _: float | None) -> Found:
        others = GridRows(region, excluded.including(index))
        return top(outline, others, depth, skip=_grid_shortlist)

    eligible = Eligible(
        region.layout.rows,
        lambda index: region.holds(index) & ~excluded.holds(index),
        region.at_random,
        best_except,
    )
    return rescore(scores, eligible, k)


def _range_climb(scores: ActionScores, grid: GridRows, k: int) -> Found | None:
    """Climb the shared effects, curve and all. Own effects would only make the slope rough."""
    region, excluded = grid.region, grid.excluded()
    if not region.layout.fine.any():
        return None
    count = len(region) if region.listable and region.loose else region.ceiling
    if count <= _FEW_COMBINATIONS + 2 * (k + len(excluded)):
        return None
    tried = scores.tried.contenders(all_of_them=False)[0]
    tried = tried[region.holds(tried.index)]
    shared = scores.shared if scores.sign > 0 else -scores.shared
    with one_blas_thread():
        found = _grid_ranking(shared, grid, k) or climb(shared, region, k, excluded, tried)
        index = np.setdiff1d(np.append(found.index, tried.index), -1)
        index = index[~excluded.holds(index)]
        return replace(scan(scores, region.layout.rows(index), k).numbered(index), exact=False)


def _grid_listing(scores: Scores, grid: GridRows, k: int) -> Found | None:
    region, mask = grid.region, None
    if not region.listable:
        return None
    rankable = region.ceiling > _FEW_COMBINATIONS and not region.loose
    if rankable and (ranked_first := _grid_ranking(scores, grid, k)) is not None:
        return ranked_first
    if grid.barred:
        mask = region.layout.outside(grid.barred, region.index)
    return top(scores, MaskedRows(region, mask), k).numbered(region.index)


def _grid_ranking(scores: Scores, grid: GridRows, k: int) -> Found | None:
    if not scores.additive or grid.region.thin:
        return None
    return rank_additive(scores, grid.region, k, grid.excluded())


def _grid_climb(scores: Scores, grid: GridRows, k: int) -> Found:
    return climb(scores, grid.region, k, grid.excluded())


def _blocked_scan(scores: Scores, rows: MaskedRows, k: int) -> Found:
    return scan(scores, rows.source, k, rows.mask)


SEARCHES: tuple[tuple[type[Scores], type, Search], ...] = (
    (Weights, PackedRows, _packed_dot),
    (Weights, ListedRows, _listed_dot),
    (Scores, ListedRows, _gathered),
    (ActionScores, NumberedRows, _shortlist),  # not exact
    (ActionScores, GridRows, _range_climb),  # not exact
    (ActionScores, GridRows, _grid_shortlist),  # not exact
    (Scores, GridRows, _grid_listing),
    (Scores, GridRows, _grid_ranking),
    (Scores, GridRows, _grid_climb),  # not exact
    (Weights, ShardedRows, _sharded),
    (Lookups, ShardedRows, _sharded),
    (Shared, ShardedRows, _sharded),
    (Lookups, MaskedRows, _lookup_scan),
    (Packed, MaskedRows, _lookup_scan),
    (Shared, MaskedRows, _effects_lookup_scan),
    (Scores, MaskedRows, _blocked_scan),
)
"""Score, storage and search, in the order tried. A search that does not apply returns None."""


@cache
def _suited(score: type, storage: type) -> list[Search]:
    return [
        it for one, other, it in SEARCHES if issubclass(score, one) and issubclass(storage, other)
    ]


def top(scores: Scores, rows: Storage, k: int, skip: Search | None = None) -> Found:
    """The best k rows under each score, by the first search that applies, other than `skip`."""
    storage: type = type(rows)
    for search in _suited(type(scores), storage):
        if search is not skip and (found := search(scores, rows, k)) is not None:
            return found
    raise TypeError(f"no search serves {type(rows).__name__}")
