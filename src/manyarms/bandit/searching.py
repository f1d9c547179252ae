"""The searches that a rule is given: of a space's eligible actions, or of a request's own."""

from collections.abc import Iterator, Sized
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from manyarms.checks import finite_array
from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols import Bools, Floats, Found, Ints, Listing, Rows, RowSet, Scores, Space
from manyarms.rules import Request, Search
from manyarms.rules.beliefs import GoalScores
from manyarms.rules.goal_search import shortlisted
from manyarms.scores.blend import Stacked
from manyarms.scores.shifted import Shifted
from manyarms.spaces import searches
from manyarms.spaces.catalogue import Catalogue

_MANY = 1 / 8  # a larger share of the rows is read from what is kept for all of them


def reusable(among: Any) -> Any:
    """`among`, with an iterator turned into a list so that several searches can read it."""
    return [*among] if isinstance(among, Iterator) else among


def pruning_plan(decisions: int, n: int = 1) -> tuple[int, int]:
    """Before n more decisions: how many searches to prune for, and when to prune again."""
    return n + decisions // 2, n + decisions + max(32, decisions // 4)


@dataclass(slots=True)
class SpaceSearch(Search):
    """A search of a space's actions that are in `among` and not in `barred`."""

    space: Space
    minimize: bool
    among: Any = None
    barred: RowSet | None = None
    _eligible: Ints | None = field(default=None, init=False)

    @property
    def listed(self) -> bool:
        return self.space.schema.listed

    @property
    def whole(self) -> bool:
        return self.among is None and not self.barred

    @property
    def _size(self) -> int | None:
        return self.space.schema.size

    def top(self, scores: Scores, k: int = 1, taken: RowSet | None = None) -> Found:
        if isinstance(scores, Shifted):
            found = self.top(scores.scores, k, taken)
            return replace(found, values=found.values + scores.shifts[:, None])
        if isinstance(scores, Stacked):
            # Each distinct score gets the search that suits it, once.
            return Found.joined(scores.each(lambda part: self.top(part, k, taken)))
        of_space = isinstance(scores, GoalScores) and not isinstance(self, CandidateSearch)
        if of_space and (listed := shortlisted(self, cast(GoalScores, scores), k, taken)):
            return listed
        barred = self.barred
        if taken is not None:
            barred = barred.including(taken.array()) if barred else taken
        found = self._top(-scores if self.minimize else scores, k, barred)
        return replace(found, values=-found.values) if self.minimize else found

    def _top(self, scores: Scores, k: int, barred: RowSet | None) -> Found:
        return self.space.top(scores, k, self.among, barred)

    def rows(self, found: Ints | Floats) -> Rows:
        return self.space.rows(found)

    def eligible_rows(self) -> Ints | None:
        """Those of a catalogue, sorted. None if all are, or if the space is another."""
        if self._eligible is None and isinstance(self.space, Catalogue):
            self._eligible = self.space.eligible_rows(self.among, self.barred)
        return self._eligible

    def listing(self) -> Listing | None:
        space = self.space
        if type(space) is not Catalogue or space.in_shards:
            return None
        rows, eligible = space.all_rows(), self.eligible_rows()
        size, dim = rows.numbers.shape
        if Listing.can_hold(size, dim) and (eligible is None or len(eligible) > size * _MANY):
            return Listing(rows, rows.index if eligible is None else eligible, whole=True)
        if eligible is None or not Listing.can_hold(len(eligible), dim):
            return None
        return Listing(rows.take(eligible), np.arange(len(eligible)))

    def count(self) -> float:
        size, among = self.space.schema.size, self.among
        if size is None or among is None:
            return np.inf if size is None or self.space.continuous else size
        if isinstance(among, Sized) and not isinstance(among, str) and len(among) != size:
            return len(among)
        if self.space.continuous or not self.space.lasting_rows:
            return np.inf if self.space.continuous else size
        some = np.arange(0, size, 1 + size // 4096)
        return size * max(float(self.space.allows(some, among).mean()), 1 / len(some))

    def _offers(self, index: Ints) -> Bools:
        return self.space.allows(index, self.among)

    def allows(self, index: Ints) -> Bools:
        barred = self.barred.rows if self.barred else ()
        free = np.array([row not in barred for row in index.tolist()], np.bool_)
        return np.asarray(self._offers(index) & free)

    def at_random(self, rng: np.random.Generator, count: int) -> Ints:
        if self._size is None:
            raise UnsupportedError(f"a {type(self.space).__name__} has no rows to draw at random")
        index = self.space.at_random(rng, count, self.among)
        return index[self.allows(index)]

    def near(self, index: Ints, rng: np.random.Generator) -> Ints:
        index = self.space.near(index, rng, self.among)
        return index[self.allows(index)] if len(index) else index

    def check(self, found: Any, request: Request) -> NDArray[Any]:
        if self._size is None:
            return self._check_points(found, request.n)
        index = np.asarray(found if np.iterable(found) and all(map(np.isscalar, found)) else None)
        if index.shape != (request.n,) or index.dtype.kind not in "iu":
            raise InputError(f"return a list of {request.n} row numbers, not {found!r:.60}")
        index = index.astype(np.int64)
        eligible = (index >= 0) & (index < self._size)
        if eligible.all():
            # A space without an `allows` of its own cannot say what is in `among`.
            tells = type(self.space).allows is not Space.allows
            eligible = (self if tells else replace(self, among=None)).allows(index)
        if not eligible.all():
            raise InputError(
                f"row {index[eligible.argmin()]} is not eligible; take rows from search.top or "
                "search.at_random, or test them with search.allows"
            )
        rows, counts = np.unique(index, return_counts=True)
        if request.distinct and counts.max() > 1:
            raise InputError(f"row {rows[counts.argmax()]} comes twice in a distinct batch")
        return index

    def _check_points(self, found: Any, n: int) -> Floats:
        points = finite_array("the points", found, (n, self.space.schema.dim))
        self.space.encode(self.space.decode(points))
        if self.among is not None:
            listed = {*map(tuple, self.space.encode(self.among).numbers)}
            if not listed.issuperset(map(tuple, points)):
                raise InputError("a point is not in among; take points from search.top")
        return points


@dataclass(slots=True)
class CandidateSearch(SpaceSearch):
    """A search of a request's own `Rows`, held in `among`. It finds positions in them."""

    @property
    def listed(self) -> bool:
        return True

    @property
    def _size(self) -> int:
        return len(self.among)

    def _offers(self, index: Ints) -> Bools:
        return np.ones(len(index), np.bool_)

    def _positions(self, barred: RowSet | None) -> Ints:
        count = len(self.among)
        return np.flatnonzero(barred.others(count)) if barred else np.arange(count)

    def _top(self, scores: Scores, k: int, barred: RowSet | None) -> Found:
        return searches.top(scores, searches.ListedRows(self.among, self._positions(barred)), k)

    def listing(self) -> Listing | None:
        if not Listing.can_hold(*self.among.numbers.shape):
            return None
        return Listing(self.among, self._positions(self.barred), own=True)

    def rows(self, found: Any) -> Rows:
        rows: Rows = self.among[found]
        return rows

    def count(self) -> float:
        return len(self.among) if self.among.index.min(initial=0) >= 0 else np.inf

    def at_random(self, rng: np.random.Generator, count: int) -> Ints:
        eligible = np.flatnonzero((self.barred or RowSet()).others(len(self.among)))
        return rng.permutation(eligible)[:count]
