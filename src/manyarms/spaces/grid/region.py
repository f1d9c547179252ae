"""The combinations that meet some conditions, described without listing them."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from manyarms.protocols import Bools, Codes, FeatureSource, Floats, Ints, Rows
from manyarms.spaces.grid.condition import Clause
from manyarms.spaces.grid.lattice import solved
from manyarms.spaces.grid.layout import Layout
from manyarms.spaces.grid.moves import Group, Moves
from manyarms.spaces.grid.numbering import Listing
from manyarms.spaces.grid.sums import Sum

_GROUP_ROWS = 2**18
_SIFTED_ROWS = 2**21
_COUNTED_ROWS = 2**25
_SPREAD = 4096
_SAMPLING_ROUNDS = 64
_WALK_STEPS = 32


class Count(NamedTuple):
    """A number of combinations. If it is not `exact`, there are at most so many."""

    number: int
    exact: bool


class Region(FeatureSource):
    """One setting from each group, such that the `loose` clauses hold.

    A clause is loose if it allows too many settings to list, or ties too many to try.
    As a source it has the rows in `listing`.
    """

    def __init__(self, layout: Layout, clauses: Sequence[Clause] = ()) -> None:
        self.layout, self.clauses = layout, list(clauses)
        self.groups = [
            self._group([factor], np.arange(count, dtype=np.int32)[:, None])
            for factor, count in enumerate(layout.counts)
        ]
        self.loose: list[Clause] = []
        for clause in sorted(clauses, key=lambda clause: len(clause.factors)):
            tied = self._tied([clause])
            if (joined := self._joined(tied, clause)) is None:
                self.loose.append(clause)
            else:
                rest = (group for group in self.groups if group.factors[0] not in joined.factors)
                self.groups = [*rest, joined]
        self.ceiling = math.prod(_sizes(self.groups))
        """The number of combinations, before the loose clauses."""
        self.listable = layout.can_list(self.ceiling)

    def __reduce__(self) -> tuple[Any, ...]:
        return Region, (self.layout, self.clauses)

    def _group(self, factors: list[int], settings: Codes) -> Group:
        order = np.argsort(offsets := self.layout.numbering.index(settings, factors))
        return Group(factors, settings[order], offsets[order])

    def _tied(self, clauses: Sequence[Clause]) -> list[Group]:
        read = {factor for clause in clauses for factor in clause.factors}
        return [group for group in self.groups if read.intersection(group.factors)]

    def _joined(self, tied: list[Group], clause: Clause) -> Group | None:
        """The settings of several groups that meet a clause, unless they are too many."""
        size, places = math.prod(_sizes(tied)), None
        for each in clause.required if size > _GROUP_ROWS else ():
            places = each.choices(_terms(each, tied), _GROUP_ROWS) if places is None else places
        # Without a sum to guide it, a search could miss the few settings that such a clause allows.
        if places is None and (
            size <= _GROUP_ROWS or (size <= _SIFTED_ROWS and not clause.required)
        ):
            places = np.indices(_sizes(tied), np.int32).reshape(len(tied), size).T
        if places is None:
            return None
        factors = [factor for group in tied for factor in group.factors]
        settings = np.hstack([group.settings[at] for group, at in zip(tied, places.T, strict=True)])
        settings = settings[clause.holds_for(settings[:, [*map(factors.index, clause.factors)]])]
        return self._group(factors, settings) if len(settings) <= _GROUP_ROWS else None

    def combined(self, places: Sequence[Any], groups: list[Group] | None = None) -> Codes:
        """The digits of the rows that have the setting at these places of each group."""
        digits = np.zeros((len(places[0]), len(self.layout.counts)), np.int32)
        for group, at in zip(groups or self.groups, places, strict=True):
            digits[:, group.factors] = group.settings[at]
        return digits

    def _every(self, groups: list[Group]) -> Iterator[Codes]:
        """In parts, each combination of some groups' settings that meets the loose clauses."""
        total = math.prod(_sizes(groups))
        for first in range(0, total, _GROUP_ROWS):
            numbers, places = np.arange(first, min(first + _GROUP_ROWS, total)), []
            for size in _sizes(groups)[::-1]:
                numbers, place = np.divmod(numbers, size)
                places.append(place)
            digits = self.combined(places[::-1], groups)
            yield digits[self.loose_hold(digits)]

    def holds(self, index: Ints) -> Bools:
        numbering = self.layout.numbering
        holding = numbering.knows(index)
        if self.clauses:
            holding[holding] = self.holds_for(numbering.digits(index[holding]))
        return holding

    def holds_for(self, digits: Codes) -> Bools:
        layout, holding = self.layout, self.loose_hold(digits)
        for factors, _, offsets in self.groups:
            if len(offsets) < math.prod(layout.counts[factors].tolist()):
                settings = layout.numbering.index(digits[:, factors], factors)
                holding &= offsets.searchsorted(settings, "right") > offsets.searchsorted(settings)
        return holding

    def loose_hold(self, digits: Codes) -> Bools:
        """Which rows meet the loose clauses. The groups are not checked."""
        holding = np.ones(len(digits), np.bool_)
        for clause in self.loose:
            holding &= clause.holds(digits)
        return holding

    @cached_property
    def thin(self) -> bool:
        """Whether a loose clause is an equality, which few rows meet by chance."""
        return any(each.is_equality for clause in self.loose for each in clause.required)

    @cached_property
    def count(self) -> Count:
        """The number of combinations; an upper bound if loose clauses tie too many settings."""
        if not self.loose or not self.ceiling:
            return Count(self.ceiling, exact=True)
        tied, sums = self._tied(self.loose), [s for clause in self.loose for s in clause.required]
        settings = math.prod(_sizes(tied))
        tallies = [(each.count(_terms(each, tied)), each.whole) for each in sums]
        allowed, whole = min([(settings, False), *(it for it in tallies if it[0] is not None)])
        exact = whole and len(self.loose) == 1
        if not exact and settings <= _COUNTED_ROWS:
            allowed, exact = sum(map(len, self._every(tied))), True
        return Count(self.ceiling // settings * (allowed or 0), exact)

    @cached_property
    def moves(self) -> Moves:
        return Moves(self.layout, self.clauses, self.groups)

    @cached_property
    def listing(self) -> Listing:
        """Every row if the region is `listable`, or else its `spread`."""
        if not self.listable:
            return self.spread
        none = np.empty((0, len(self.layout.counts)), np.int32)
        return self.layout.numbering.listing(np.vstack([none, *self._every(self.groups)]))

    @cached_property
    def spread(self) -> Listing:
        """A few thousand rows at most, the same each time, from which local searches start."""
        if not (self.listable and self.loose):
            return self.layout.numbering.listing(self._spread())
        rows = np.random.default_rng(0).permutation(len(self))[:_SPREAD]
        return self.layout.numbering.listing(self.listing.digits[rows])

    @property
    def index(self) -> Ints:
        return self.listing.index

    @cached_property
    def rows(self) -> Rows:
        """The features of `listing`, kept because every round may search them."""
        return self.layout.rows_of(self.listing.digits, self.index)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, positions: Ints) -> Rows:
        return self.layout.rows_of(self.listing.digits[positions], self.index[positions])

    def blocks(self) -> Iterator[Rows]:
        return self.rows.blocks()

    def ranges(self) -> Floats:
        ends = [(levels.min(), levels.max()) for levels in self.layout.numbers.values()]
        return np.reshape(ends, (-1, 2)).T

    def at_random(self, rng: np.random.Generator, count: int) -> Ints:
        """Row numbers, which may repeat. All are equally likely unless clauses are loose."""
        if not self.ceiling or (self.loose and not len(self)):
            return np.empty(0, np.int64)
        if self.loose:
            digits = self.moves.shaken(rng.choice(self.listing.digits, count), rng)
        else:
            digits = self.combined([rng.integers(size, size=count) for size in _sizes(self.groups)])
        return self.layout.numbering.found(digits)

    def _drawn(self, rng: np.random.Generator, tilt: Any = 1.0) -> Codes:
        shares = rng.random((len(self.groups), _SPREAD)) ** tilt
        sizes = np.array(_sizes(self.groups))[:, None]
        return self.combined([*np.minimum(shares * sizes, sizes - 1).astype(np.int64)])

    def _spread(self) -> Codes:
        """Rows at random. If the loose clauses reject most, the ends of walks from mended ones."""
        rng = np.random.default_rng(0)
        drawn = self._drawn(rng)
        found = drawn[self.loose_hold(drawn)]
        if len(found) >= _SPREAD // 16:
            while len(found) < _SPREAD // 2:
                drawn = self._drawn(rng)
                found = np.vstack([found, drawn[self.loose_hold(drawn)]])
            return found
        if len(starts := np.vstack([found, self._starts(rng)])):
            walkers = np.resize(starts, (_SPREAD // 2, starts.shape[1]))
            for _ in range(_WALK_STEPS):
                walkers = self.moves.shaken(walkers, rng)
            return np.vstack([starts[: _SPREAD // 8], walkers])
        return starts

    def _starts(self, rng: np.random.Generator) -> Codes:
        """Some rows that meet every clause, by the cheapest means that finds any."""

        def mended(digits: Codes) -> Codes:
            rounds = 8 + 2 * len(self.moves.tied)
            return digits[self.moves.mend(digits, np.full(len(digits), -1), rng, rounds)]

        found = mended(self._drawn(rng)[: _SPREAD // 4])
        if not len(found) and (sums := [s for clause in self.clauses for s in clause.required]):
            if (digits := solved(sums, self.layout.counts, self._drawn(rng)[:64])) is None:
                self.count = Count(0, exact=True)
                return found
            found = mended(digits)
        for _ in range(0 if len(found) else _SAMPLING_ROUNDS):
            # A budget may allow only rows whose levels are nearly all low, or all high.
            drawn = self._drawn(rng, np.exp(rng.normal(0, 1.5, _SPREAD)))
            found = np.vstack([found, drawn[self.loose_hold(drawn)]])
        return found


def _sizes(groups: list[Group]) -> list[int]:
    return [len(group.offsets) for group in groups]


def _terms(total: Sum, groups: list[Group]) -> list[Floats]:
    return [total.of_settings(group.factors, group.settings) for group in groups]
