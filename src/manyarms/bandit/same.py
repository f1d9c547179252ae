"""A batch whose actions all share the value of some columns, such as one oven's temperature."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.known import Known
from manyarms.bandit.searching import SpaceSearch
from manyarms.errors import ExhaustedError, UnknownError
from manyarms.protocols import Ints, Posterior
from manyarms.rules import Request, Rule
from manyarms.spaces.catalogue import Catalogue
from manyarms.tables.conditions import Node
from manyarms.tables.conditions.aims import texts_of
from manyarms.tables.conditions.naming import meant
from manyarms.tables.table import listing

_MOST_TRIES = 64


def shared_columns(known: Known, same: Any) -> list[str]:
    names = []
    for name in texts_of("same", same):
        if (found := meant(name, known.names)) is None:
            raise UnknownError(
                f"same: {name!r} is not one of the columns {listing(known.names, 30)}"
            )
        names.append(found)
    return [*dict.fromkeys(names)]


def choose_alike(
    known: Known,
    names: list[str],
    rule: Rule,
    posterior: Posterior,
    search: SpaceSearch,
    request: Request,
) -> Ints:
    """The rule first chooses freely, and then among the rows that have the value it chose most.

    A random rule makes one free choice, so that every value keeps its chance. Any other makes a
    batch of them. A value with too few eligible rows is passed over.
    """
    voters = 1 if rule.is_random(posterior, search, request) else request.n
    free = replace(request, n=voters, contexts=request.draws(0, voters)[2])
    batch = _Batch(known, names, partial(rule.checked_choice, posterior), request, free)
    within = batch.in_catalogue if isinstance(known.space, Catalogue) else batch.in_grid
    try:
        return within(search)
    except ExhaustedError:
        raise ExhaustedError(
            f"no value of {listing(names)} was found that has {batch.needed:,} eligible actions. "
            "Ask for a smaller batch"
        ) from None


@dataclass(frozen=True)
class _Batch:
    known: Known
    names: list[str]
    choose: Callable[[SpaceSearch, Request], Ints]
    request: Request
    free: Request
    """For the choices that settle the value."""

    @property
    def needed(self) -> int:
        return self.request.n if self.request.distinct else 1

    def in_catalogue(self, search: SpaceSearch) -> Ints:
        size = search.space.schema.size or 0
        eligible = search.space.allows(np.arange(size), search.among)
        eligible = eligible & search.barred.others(size) if search.barred else eligible
        plain_names = {name: str(at) for at, name in enumerate(self.names)}
        frame = self.known.whole(self.names).rename(plain_names)
        first = pl.col("row").first().over(frame.columns)
        groups = frame.with_row_index("row").select(first).to_series().to_numpy()
        eligible = eligible & (np.bincount(groups, eligible, size)[groups] >= self.needed)
        votes = groups[self.choose(replace(search, among=eligible), self.free)]
        group = Counter(votes.tolist()).most_common(1)[0][0]
        return self.choose(replace(search, among=eligible & (groups == group)), self.request)

    def in_grid(self, search: SpaceSearch) -> Ints:
        """A grid may be too large to count, so values are tried until one is enough."""

        def narrowed(condition: Node) -> SpaceSearch:
            return replace(search, among=self.known.narrowed(search.among, condition))

        tries = 0
        while tries < _MOST_TRIES:
            votes = self.known.frame(self.names, search.rows(self.choose(search, self.free))).rows()
            for values, _ in Counter(votes).most_common():
                equal = Node("and", tuple(map(_equals, self.names, values)))
                try:
                    return self.choose(narrowed(equal), self.request)
                except ExhaustedError:
                    search, tries = narrowed(Node("not", (equal,))), tries + 1
        raise ExhaustedError


def _equals(name: str, value: Any) -> Node:
    sides = Node("column", detail=name), Node("literal", detail=value)
    return Node("same", sides) if value is None else Node("compare", sides, ("=",))
