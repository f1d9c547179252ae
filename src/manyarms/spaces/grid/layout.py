"""A grid's factors, and the mixed-radix row numbers of their combinations."""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sized
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from manyarms.checks import finite_array
from manyarms.errors import InputError, UnknownError
from manyarms.limits import check_limit
from manyarms.protocols import Bools, Floats, Ints, Rows, RowSet
from manyarms.spaces.grid.rounding import as_meant, equal_level

COMBINATIONS = 2**62
FACTORS = 100
LEVELS = 100_000
_LISTED_ROWS = 2**21
_LISTED_CELLS = 2**25

Level = str | float | bool | None


class Layout:
    """Rows are numbered as `itertools.product` would list them: the last factor turns fastest."""

    def __init__(self, factors: Mapping[str, Iterable[Any]]) -> None:
        if not isinstance(factors, Mapping) or not factors:
            raise InputError('factors must be a dict of lists, such as {"temp": [20, 40]}')
        check_limit("factors of a grid", len(factors), FACTORS)
        self.names = list(factors)
        self.levels = [_checked_levels(name, levels) for name, levels in factors.items()]
        counts = [len(levels) for levels in self.levels]
        self.size = math.prod(counts)
        check_limit("levels of a grid", sum(counts), LEVELS, "Use a Catalogue, or a Box.")
        check_limit("combinations", self.size, COMBINATIONS, "Use fewer levels, or a Box.")
        self.counts = np.array(counts)
        self.strides = self.size // np.cumprod(self.counts)
        self.numbers: dict[int, Floats] = {
            factor: finite_array(f"factors[{self.names[factor]!r}]", levels)
            for factor, levels in enumerate(self.levels)
            if all(type(level) in (int, float) for level in levels)
        }
        """The levels of each numeric factor."""
        self.categorical = [factor for factor in range(len(counts)) if factor not in self.numbers]
        self._codes = [{level: code for code, level in enumerate(each)} for each in self.levels]
        self._columns: dict[tuple[int, bool], pl.Series] = {}

    @cached_property
    def _meant(self) -> list[list[Level]]:
        return [as_meant(levels) for levels in self.levels]

    def column(self, factor: int, exact: bool) -> pl.Series:
        """One factor's levels: to the last bit if `exact`, or else as they were meant."""
        if (factor, exact) not in self._columns:
            levels = (self.levels if exact else self._meant)[factor]
            self._columns[factor, exact] = pl.Series(self.names[factor], levels, strict=False)
        return self._columns[factor, exact]

    def can_list(self, count: int) -> bool:
        """Whether so many rows may be held in memory."""
        return count <= _LISTED_ROWS and count * len(self.names) <= _LISTED_CELLS

    def outside(self, barred: RowSet, index: Ints) -> Bools:
        """Which of these row numbers are not in `barred`."""
        if self.can_list(self.size):
            return barred.others(self.size)[index]
        return ~np.isin(index, barred.array())

    def digits(self, index: Ints, factor: int) -> Ints:
        """Which level of one factor each row has."""
        count, turns = self.counts[factor], index // self.strides[factor]
        return np.asarray(turns - turns // count * count)  # NumPy vectorises // but not %

    def offsets(self, factor: int) -> Ints:
        """What each level of one factor adds to a row number."""
        return np.asarray(np.arange(self.counts[factor]) * self.strides[factor])

    def rows(self, index: Ints) -> Rows:
        numbers = np.empty((len(index), len(self.numbers)))
        for column, (factor, levels) in enumerate(self.numbers.items()):
            numbers[:, column] = levels[self.digits(index, factor)]
        codes = np.empty((len(index), len(self.categorical)), np.int32)
        for column, factor in enumerate(self.categorical):
            codes[:, column] = self.digits(index, factor)
        return Rows(numbers, codes, index)

    @cached_property
    def lone_levels(self) -> Rows:
        """One row per level, factor by factor, in which every other factor is absent."""
        ends, total = np.cumsum(self.counts), int(self.counts.sum())
        spans = [slice(end - count, end) for end, count in zip(ends, self.counts, strict=True)]
        numbers = np.zeros((total, len(self.numbers)))
        for column, (factor, levels) in enumerate(self.numbers.items()):
            numbers[spans[factor], column] = levels
        codes = np.full((total, len(self.categorical)), -1, np.int32)
        for column, factor in enumerate(self.categorical):
            codes[spans[factor], column] = np.arange(self.counts[factor])
        return Rows(numbers, codes, np.full(total, -1))

    def action(self, row: int) -> dict[str, Level]:
        return {
            name: levels[row // stride % len(levels)]
            for name, levels, stride in zip(
                self.names, self.levels, self.strides.tolist(), strict=True
            )
        }

    def row_of(self, action: Any, label: str) -> int:
        """The row number of a dict that has a level for every factor. Other keys are ignored."""
        if not isinstance(action, Mapping):
            raise InputError(f"{label} must be a dict such as {self.action(0)}, not {action!r}")
        row = 0
        for factor, (name, codes) in enumerate(zip(self.names, self._codes, strict=True)):
            if name not in action:
                raise UnknownError(f"{label} lacks the factor {name!r}; give a level for each")
            try:
                code: int | None = codes[action[name]]
            except (KeyError, TypeError):
                code = equal_level(self._meant[factor], action[name])
            if code is None:
                raise UnknownError(
                    f"{label} has {name} = {action[name]!r}; "
                    f"give one of the grid's levels, {reprlib.repr(list(codes))}"
                )
            row = row * len(codes) + code
        return row


def _checked_levels(name: Any, given: Any) -> list[Level]:
    if not isinstance(name, str):
        raise InputError(f"a factor's name must be text, not {name!r}")
    label = f"factors[{name!r}]"
    if isinstance(given, str | bytes | set | frozenset) or not isinstance(given, Iterable):
        raise InputError(f"{label} must be a list of levels, not {reprlib.repr(given)}")
    if isinstance(given, Sized):
        check_limit(f"levels of {label}", len(given), LEVELS, "Use a Catalogue, or a Box.")
    levels: list[Any] = [
        level.item() if isinstance(level, np.generic) else level
        for level in islice(given, LEVELS + 1)
    ]
    if not levels:
        raise InputError(f"{label} is empty; give it at least one level")
    seen = set()
    for place, level in enumerate(levels):
        if not isinstance(level, str | int | float | None) or level != level:
            raise InputError(f"{label}[{place}] is {level!r}; a level is text, a number or None")
        if level in seen:
            raise InputError(f"{label} has {level!r} twice; list each level once")
        seen.add(level)
    return levels
