"""The searches that a rule is given: of a space's eligible actions, or of a request's own."""

from collections.abc import Iterator, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from manyarms.protocols import Floats, Found, Ints, Rows, RowSet, Scores, Space
from manyarms.rules import Search
from manyarms.scores.blend import Stacked
from manyarms.scores.shifted import Shifted
from manyarms.scores.weights import Weights
from manyarms.spaces.catalogue.search import top_of_list


def reusable(among: Any) -> Any:
    """A generator would be spent by the first of several searches."""
    return [*among] if isinstance(among, Iterator) else among


def pruning_plan(decisions: int, n: int = 1) -> tuple[int, int]:
    """Before n more decisions: how many searches to prune for, and when to prune again."""
    return n + decisions // 2, n + decisions + max(32, decisions // 4)


@dataclass(slots=True)
class SpaceSearch(Search):
    """Of the actions in `among` and not in `barred`."""

    space: Space
    minimize: bool
    among: Any = None
    barred: RowSet | None = None

    @property
    def listed(self) -> bool:  # type: ignore[override]
        return self.space.schema.listed

    def top(self, scores: Scores, k: int = 1, taken: RowSet | None = None) -> Found:
        if isinstance(scores, Shifted):
            found = self.top(scores.scores, k, taken)
            return replace(found, values=found.values + scores.shifts[:, None])
        if isinstance(scores, Stacked):
            # Each distinct score gets the search that suits it, once.
            distinct = {id(part): part for part in scores.parts}
            tops = {key: self.top(part, k, taken) for key, part in distinct.items()}
            return Found.joined([tops[id(part)] for part in scores.parts])
        barred = self.barred
        if taken is not None:
            barred = RowSet() if barred is None else barred.copy()
            barred.add(taken.array())
        found = self._top(-scores if self.minimize else scores, k, barred)
        return replace(found, values=-found.values) if self.minimize else found

    def _top(self, scores: Scores, k: int, barred: RowSet | None) -> Found:
        return self.space.top(scores, k, self.among, barred)

    def rows(self, found: Ints | Floats) -> Rows:
        return self.space.rows(found)

    def count(self) -> float:
        size, among = self.space.schema.size, self.among
        if size is None or among is None:
            return size or np.inf
        if isinstance(among, Sized) and not isinstance(among, str) and len(among) != size:
            return len(among)
        some = np.arange(0, size, 1 + size // 4096)
        return size * max(float(self.space.allows(some, among).mean()), 1 / len(some))

    def at_random(self, rng: np.random.Generator, count: int) -> Ints:
        index = rng.integers(self.space.schema.size or 1, size=count)
        index = index[self.space.allows(index, self.among)]
        barred = self.barred.rows if self.barred else ()
        return np.array([row for row in index.tolist() if row not in barred], np.int64)


@dataclass(slots=True)
class CandidateSearch(SpaceSearch):
    """Of the rows in `among`, whose row numbers here are their positions."""

    @property
    def listed(self) -> bool:  # type: ignore[override]
        return True

    def _top(self, scores: Scores, k: int, barred: RowSet | None) -> Found:
        offered: Rows = self.among
        eligible = (barred or RowSet()).others(len(offered))
        if isinstance(scores, Weights):
            weights = scores.over(offered.numbers.shape[1])
            return top_of_list(offered.numbers, np.flatnonzero(eligible), weights, k)
        return scores.top(offered, k, eligible)

    def rows(self, found: Any) -> Rows:
        rows: Rows = self.among[found]
        return rows

    def count(self) -> float:
        return len(self.among) if self.among.index.min(initial=0) >= 0 else np.inf

    def at_random(self, rng: np.random.Generator, count: int) -> Ints:
        eligible = np.flatnonzero((self.barred or RowSet()).others(len(self.among)))
        return rng.permutation(eligible)[:count]
