"""The combinations that meet some conditions, described without listing them."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from manyarms.protocols import Bools, FeatureSource, Floats, Ints, Rows
from manyarms.spaces.grid.condition import Clause
from manyarms.spaces.grid.layout import Layout

_GROUP_ROWS = 2**18
_COUNTED_ROWS = 2**25
_SPREAD = 4096
_SAMPLING_ROUNDS = 64


class Group(NamedTuple):
    """Factors that conditions tie together, and the settings of them that are allowed."""

    factors: frozenset[int]
    offsets: Ints
    """What each setting adds to a row number, in order."""


class Count(NamedTuple):
    """A number of combinations. If it is not `exact`, there are at most so many."""

    number: int
    exact: bool


class Region(FeatureSource):
    """One setting from each group, such that the `loose` clauses hold.

    A clause is loose if the factors that it ties together have too many settings to list.
    As a source it has the rows in `index`.
    """

    def __init__(self, layout: Layout, clauses: Sequence[Clause] = ()) -> None:
        self.layout, self.clauses = layout, list(clauses)
        self.groups = [Group(frozenset([f]), layout.offsets(f)) for f in range(len(layout.names))]
        self.loose: list[Clause] = []
        for clause in sorted(clauses, key=lambda clause: len(clause.factors)):
            tied = [group for group in self.groups if group.factors & clause.factors]
            if math.prod(len(group.offsets) for group in tied) > _GROUP_ROWS:
                self.loose.append(clause)
                continue
            offsets = np.sort(_sums([group.offsets for group in tied]))
            factors = frozenset().union(*(group.factors for group in tied))
            self.groups = [group for group in self.groups if not group.factors & factors]
            self.groups.append(Group(factors, offsets[clause.holds(offsets)]))
        self.ceiling = math.prod(len(group.offsets) for group in self.groups)
        """The number of combinations, before the loose clauses."""
        self.listable = layout.can_list(self.ceiling)

    def __reduce__(self) -> tuple[Any, ...]:
        return Region, (self.layout, self.clauses)

    def holds(self, index: Ints) -> Bools:
        layout, holding = self.layout, self.loose_hold(index)
        for factors, offsets in self.groups:
            if len(offsets) < math.prod(layout.counts[f] for f in factors):
                settings = sum(layout.digits(index, f) * layout.strides[f] for f in factors)
                holding &= offsets.searchsorted(settings, "right") > offsets.searchsorted(settings)
        return holding

    def loose_hold(self, index: Ints) -> Bools:
        """Which row numbers meet the loose clauses. The groups are not checked."""
        holding = np.ones(len(index), np.bool_)
        for clause in self.loose:
            holding &= clause.holds(index)
        return holding

    @cached_property
    def count(self) -> Count:
        """The number of combinations; an upper bound if loose clauses tie too many settings."""
        read = set().union(*(clause.factors for clause in self.loose))
        tied = [group.offsets for group in self.groups if group.factors & read]
        settings = math.prod(map(len, tied))
        if not tied or not self.ceiling or settings > _COUNTED_ROWS:
            return Count(self.ceiling, exact=not tied or not self.ceiling)
        allowed = 0
        for first in range(0, settings, _GROUP_ROWS):
            numbers = np.arange(first, min(first + _GROUP_ROWS, settings))
            places = np.unravel_index(numbers, [*map(len, tied)])
            index = np.sum([offsets[at] for offsets, at in zip(tied, places, strict=True)], axis=0)
            allowed += int(self.loose_hold(index).sum())
        return Count(self.ceiling // settings * allowed, exact=True)

    @cached_property
    def index(self) -> Ints:
        """Sorted row numbers: all of them if the region is `listable`, or else a fixed spread."""
        if not self.listable:
            return self._spread()
        index = np.sort(_sums(sorted((group.offsets for group in self.groups), key=len)))
        return index[self.loose_hold(index)]

    @cached_property
    def rows(self) -> Rows:
        """The features of `index`, kept because every round may search them."""
        return self.layout.rows(self.index)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, positions: Ints) -> Rows:
        return self.layout.rows(self.index[positions])

    def blocks(self) -> Iterator[Rows]:
        return self.rows.blocks()

    def ranges(self) -> Floats:
        ends = [(levels.min(), levels.max()) for levels in self.layout.numbers.values()]
        return np.reshape(ends, (-1, 2)).T

    def _spread(self) -> Ints:
        rng = np.random.default_rng(0)
        found = np.empty(0, np.int64)
        for attempt in range(_SAMPLING_ROUNDS):
            # A budget may allow only rows whose levels are nearly all low, or all high.
            tilt = np.exp(rng.normal(0, 1.5, _SPREAD)) if attempt else np.ones(_SPREAD)
            index = np.zeros(_SPREAD, np.int64)
            for _, offsets in self.groups:
                places = (rng.random(_SPREAD) ** tilt * len(offsets)).astype(np.int64)
                index += offsets.take(places, mode="clip")
            found = np.union1d(found, index[self.loose_hold(index)])
            if len(found) >= _SPREAD // 2:
                break
        return found


def _sums(parts: Sequence[Ints]) -> Ints:
    """Every sum of one entry from each part."""
    total = np.zeros(1, np.int64)
    for part in parts:
        total = (total[:, None] + part).ravel()
    return total
