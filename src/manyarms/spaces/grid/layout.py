"""A grid's factors and their levels, and the features of its combinations."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import polars as pl

from manyarms.checks import finite_array
from manyarms.limits import check_limit
from manyarms.protocols import Bools, Codes, Floats, Ints, Rows, RowSet
from manyarms.spaces.grid.factors import LEVELS, Factor, Level, levels_of
from manyarms.spaces.grid.numbering import numbering
from manyarms.spaces.grid.ranges import Range
from manyarms.spaces.grid.rounding import as_meant

RANGE_VALUES = 500_000
_FEW_VALUES = 32  # a range of no more is searched as a list of numbers is
_LISTED_ROWS = 2**21
_LISTED_CELLS = 2**25


class Layout:
    """A range is a numeric factor whose levels are its rounded values, in order."""

    def __init__(self, factors: Mapping[str, Factor]) -> None:
        self.factors, self.names = dict(factors), list(factors)
        self.levels = [*map(levels_of, factors.values())]
        self.counts = counts = np.array([*map(len, self.levels)])
        self.ranged = np.array([isinstance(factor, Range) for factor in factors.values()])
        check_limit("levels of a grid", counts[~self.ranged].sum(), LEVELS, "Use a Catalogue.")
        check_limit("values of ranges", counts[self.ranged].sum(), RANGE_VALUES, "Widen steps.")
        self.fine = self.ranged & (counts > _FEW_VALUES)
        """Which factors are as good as continuous."""
        self.size = math.prod(counts.tolist())
        self.numbering = numbering(counts)
        self.numbers: dict[int, Floats] = {
            factor: finite_array(f"factors[{self.names[factor]!r}]", levels)
            for factor, levels in enumerate(self.levels)
            if all(type(level) in (int, float) for level in levels)
        }
        """The levels of each numeric factor."""
        self.categorical = [factor for factor in range(len(counts)) if factor not in self.numbers]
        self._columns: dict[tuple[int, bool], pl.Series] = {}

    @cached_property
    def meant(self) -> list[list[Level]]:
        """Each factor's levels as they were typed."""
        pairs = zip(self.levels, self.ranged, strict=True)
        return [levels if ranged else as_meant(levels) for levels, ranged in pairs]

    def column(self, factor: int, exact: bool) -> pl.Series:
        """One factor's levels: to the last bit if `exact`, or else as they were meant."""
        if (factor, exact) not in self._columns:
            levels = (self.levels if exact else self.meant)[factor]
            self._columns[factor, exact] = pl.Series(self.names[factor], levels, strict=False)
        return self._columns[factor, exact]

    def can_list(self, count: int) -> bool:
        """Whether so many rows may be held in memory."""
        return count <= _LISTED_ROWS and count * len(self.names) <= _LISTED_CELLS

    def outside(self, barred: RowSet, index: Ints) -> Bools:
        """Which of these row numbers are not in `barred`."""
        if self.can_list(self.size):
            return barred.others(self.size)[index]
        return ~barred.holds(index)

    def rows(self, index: Ints) -> Rows:
        return self.rows_of(self.numbering.digits(index), index)

    def rows_of(self, digits: Codes, index: Ints) -> Rows:
        numbers = np.empty((len(index), len(self.numbers)))
        for column, (factor, levels) in enumerate(self.numbers.items()):
            numbers[:, column] = levels[digits[:, factor]]
        return Rows(numbers, np.ascontiguousarray(digits[:, self.categorical]), index)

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

    def actions(self, digits: Codes) -> list[dict[str, Level]]:
        factors = [*zip(self.names, self.levels, strict=True)]
        return [
            {name: levels[digit] for (name, levels), digit in zip(factors, row, strict=True)}
            for row in digits.tolist()
        ]
