"""Comparisons that add one term per factor, such as a mixture's total or a count of mutations."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from manyarms.protocols import Bools, Codes, Floats, Ints

_ROUNDING, _CLEAR = 1e-13, 1e4
_MOST_PAIRS = 2**22


class Sum:
    """True where the terms, each looked up by a factor's level, add up to a total in bounds."""

    def __init__(
        self, terms: dict[int, Floats], sign: str, total: float, required: bool, whole: bool = False
    ) -> None:
        self.required = required
        """Whether its clause holds only where it does."""
        self.terms, self.factors, self.total = terms, np.array([*terms]), total
        self.is_equality = sign == "="
        sizes = sum(float(np.abs(term).max()) for term in terms.values())
        self.slack = _ROUNDING * (sizes + abs(total)) or _ROUNDING
        margin = self.slack if "=" in sign else -self.slack
        self.low = -np.inf if "<" in sign else total - margin
        self.high = np.inf if ">" in sign else total + margin
        self._table = _Table([*terms.values()])
        self.whole = whole and self._table.grain.min() > _CLEAR * self.slack
        """Whether it is its clause, and no terms are so close that rounding might say otherwise."""

    def holds(self, digits: Codes) -> Bools:
        totals = self._table.terms[digits[:, self.factors] + self._table.starts].sum(axis=1)
        return np.asarray((self.low <= totals) & (totals <= self.high))

    @cached_property
    def slopes(self) -> dict[int, float]:
        """What each next level adds, for the factors whose terms are evenly spaced."""
        return {
            factor: (term[-1] - term[0]) / (len(term) - 1)
            for factor, term in self.terms.items()
            if len(term) > 1 and np.ptp(np.diff(term)) <= self.slack
        }

    def mend(self, digits: Codes, held: Ints, rng: np.random.Generator) -> None:
        """In each row, set one factor other than `held` so as to meet the bounds, or come nearer.

        It is picked at random from those that can do most.
        """
        table, each = self._table, np.arange(len(digits))
        now = table.terms[digits[:, self.factors] + table.starts]
        totals = now.sum(axis=1)
        need = totals.clip(self.low, self.high) - totals
        room = np.where(need[:, None] > 0, table.most - now, now - table.least)
        merit = rng.random(now.shape) + (room >= np.abs(need)[:, None])
        if self.is_equality:
            steps = (self.total - totals)[:, None] / table.grain
            merit += np.abs(steps - steps.round()) < 1e-4
        merit *= (room > self.slack) & (self.factors != held[:, None])
        pick = merit.argmax(axis=1)
        levels = table.level_past(pick, now[each, pick] + need, need > 0, rng)
        moving = (need != 0) & (merit[each, pick] > 0)
        digits[each[moving], self.factors[pick[moving]]] = levels[moving]

    def of_settings(self, factors: Sequence[int], settings: Codes) -> Floats:
        """What each setting of some factors adds."""
        added = np.zeros(len(settings))
        for factor, digits in zip(factors, settings.T, strict=True):
            added += self.terms[factor][digits] if factor in self.terms else 0
        return added

    def _bounds(self, parts: list[Floats], done: int) -> tuple[float, float]:
        """Of the first parts' total, if the rest are to bring it within the sum's own."""
        rest = parts[done:]
        return self.low - sum(map(np.max, rest)), self.high - sum(map(np.min, rest))

    def choices(self, parts: list[Floats], most: int) -> Codes | None:
        """Each way to take an entry from every part and meet the bounds. None if past `most`."""
        totals, places = np.zeros(1), np.empty((1, 0), np.int32)
        for done, part in enumerate(parts, 1):
            order, (low, high) = np.argsort(part), self._bounds(parts, done)
            first = part[order].searchsorted(low - totals)
            counts = part[order].searchsorted(high - totals, "right") - first
            if counts.sum() > most:
                return None
            taken = order[
                np.arange(counts.sum()) + (first + counts - counts.cumsum()).repeat(counts)
            ]
            totals = totals.repeat(counts) + part[taken]
            places = np.column_stack([places.repeat(counts, axis=0), taken.astype(np.int32)])
        return places

    def count(self, parts: list[Floats]) -> int | None:
        """How many `choices` there are. None if their totals are too varied to tally."""
        totals = np.zeros(1)
        ways = np.ones(1, np.int64 if math.prod(map(len, parts)) < 2**63 else object)
        for done, part in enumerate(parts, 1):
            values, counts = np.unique(part, return_counts=True)
            if len(values) * len(totals) > _MOST_PAIRS:
                return None
            totals, ways = np.add.outer(totals, values).ravel(), np.outer(ways, counts).ravel()
            low, high = self._bounds(parts, done)
            kept = np.flatnonzero((low <= totals) & (totals <= high))
            if not len(kept):
                return 0
            kept = kept[np.argsort(totals[kept])]
            starts = np.flatnonzero(np.diff(totals[kept], prepend=-np.inf) > self.slack / 2)
            totals, ways = totals[kept[starts]], np.add.reduceat(ways[kept], starts)
        return int(ways.sum())


class _Table:
    """Several factors' terms end to end, and sorted so that one search serves them all."""

    def __init__(self, terms: list[Floats]) -> None:
        counts = np.array([*map(len, terms)])
        self.terms, self.starts = np.concatenate(terms), counts.cumsum() - counts
        self.least, self.most = (np.array([*map(end, terms)]) for end in (np.min, np.max))
        self.grain = np.array([np.diff(np.unique(term)).min(initial=np.inf) for term in terms])
        self._widths = np.where(self.most > self.least, self.most - self.least, 1)
        keys = self._keys(np.arange(len(terms)).repeat(counts), self.terms)
        order = np.argsort(keys, kind="stable")
        self._sorted, self._levels = keys[order], order - self.starts.repeat(counts)
        self._first_equal = self._sorted.searchsorted(self._sorted)
        self._equals = self._sorted.searchsorted(self._sorted, "right") - self._first_equal

    def _keys(self, places: Ints, values: Floats) -> Floats:
        shares = (values.clip(self.least[places], self.most[places]) - self.least[places]) / (
            self._widths[places]
        )
        return np.asarray(2 * places + shares)

    def level_past(
        self, places: Ints, wanted: Floats, upward: Floats, rng: np.random.Generator
    ) -> Ints:
        """For the factor at each place: the first level whose term reaches `wanted`, or the last.

        Levels with equal terms have equal chances.
        """
        keys = self._keys(places, wanted)
        at = self._sorted.searchsorted(keys)
        at -= (self._sorted[at] > keys) & np.logical_not(upward)
        return np.asarray(self._levels[self._first_equal[at] + rng.integers(self._equals[at])])
