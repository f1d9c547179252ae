"""What the posterior says of actions, as frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.bounds import Bounds
from manyarms.bandit.searching import SpaceSearch
from manyarms.errors import ExhaustedError
from manyarms.protocols import (
    Bools,
    Contexts,
    Floats,
    Found,
    Ints,
    Posterior,
    Rows,
    RowSet,
    Scores,
    Space,
    Stream,
)

_CHANCE_DRAWS = 1000


def action_column(actions: list[Any]) -> pl.Series:
    kinds = set(map(type, actions))
    if kinds == {np.ndarray}:
        return pl.Series("action", np.array(actions))
    plain = len(kinds) <= 1 and kinds <= {int, float, str, bool, dict}
    return pl.Series("action", actions, dtype=None if plain else pl.Object, strict=False)


@dataclass(frozen=True)
class Outlook:
    """A posterior on all results so far, with its space. Asking it changes nothing."""

    posterior: Posterior
    space: Space
    stream: Stream
    minimize: bool
    bounds: Bounds
    among: Any = None
    barred: RowSet | None = None

    def top(self, scores: Scores, k: int = 1) -> Found:
        """The best k eligible actions, whichever way is best. Values are the scores' own."""
        return SpaceSearch(self.space, self.minimize, self.among, self.barred).top(scores, k)

    def allows(self, index: Ints) -> Bools:
        """Which of these row numbers are eligible."""
        allowed = self.space.allows(index, self.among)
        return allowed & ~self.barred.holds(index) if self.barred else allowed

    def worlds(self, count: int, contexts: Contexts | None) -> Iterator[tuple[slice, Scores]]:
        """`count` posterior draws in batches, with their slices. The same in any context."""
        step = self.posterior.draws_at_once
        for start in range(0, count, step):
            size = min(step, count - start)
            stream = Stream(self.stream.key, self.stream.first + start)
            yield slice(start, start + size), self.posterior.belief(stream, size, contexts)

    def sample(self, rows: Rows, count: int, contexts: Contexts | None) -> Floats:
        """`count` × rows draws of the mean rewards, inside the bounds."""
        draws = np.empty((count, len(rows)))
        for part, scores in self.worlds(count, contexts) if len(rows) else ():
            draws[part] = self.posterior.to_reward(scores.values(rows))
        return draws.clip(*self.bounds)

    def frame(
        self, actions: list[Any], rows: Rows, contexts: Contexts | None, level: float
    ) -> pl.DataFrame:
        """Each action's mean reward and interval, inside the bounds."""
        columns = self.posterior.predict(rows, contexts, level) if len(rows) else np.empty((3, 0))
        values = zip(("mean", "low", "high"), np.clip(columns, *self.bounds), strict=True)
        return pl.DataFrame(
            [action_column(actions), *(pl.Series(*pair, dtype=pl.Float64) for pair in values)]
        )

    def leaders(self, n: int, contexts: Contexts | None) -> tuple[Ints | Floats, bool]:
        """The n row numbers, or the one point, with the best expected reward.

        The second value says whether the search was exact.
        """
        expected = self.posterior.expected(contexts)
        if self.space.schema.size is None:
            found = self.top(expected)
            return found.winners, found.exact
        # Behind a link, a wide belief can have a better mean reward than a higher narrow one.
        found = self.top(expected, n + 32)
        if len(index := found.index[found.index >= 0]) < n:
            raise ExhaustedError.of(n, len(index))
        means = self.posterior.predict(self.space.rows(index), contexts, 0.5).mean
        leaders: Ints = index[np.argsort(means if self.minimize else -means, kind="stable")[:n]]
        return leaders, found.exact

    def best(self, n: int, contexts: Contexts | None, level: float, exact: bool) -> pl.DataFrame:
        """`frame` for the leaders, and how they were found.

        If the posterior is `exact`, each has its chance of being the best of the eligible.
        """
        found, exact_search = self.leaders(n, contexts)
        frame = self.frame(self.space.decode(found), self.space.rows(found), contexts, level)
        chances = pl.Series([None] * len(found), dtype=pl.Float64)
        if exact and found.ndim == 1:
            tops = [self.top(scores) for _, scores in self.worlds(_CHANCE_DRAWS, contexts)]
            exact_search &= all(top.exact for top in tops)
            wins = np.sort(np.concatenate([top.winners for top in tops]))
            counts = wins.searchsorted(found, "right") - wins.searchsorted(found, "left")
            chances = pl.Series(counts / _CHANCE_DRAWS)
        search = pl.lit("exact" if exact_search else "local")
        return frame.with_columns(chance_best=chances, search=search)
