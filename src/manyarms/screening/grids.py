"""Candidates that are never listed: every combination of some factors' levels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.protocols import Ints
from manyarms.screening.candidates import BLOCK, Candidates
from manyarms.screening.cells import WEIGHED, close
from manyarms.screening.factors import Factors
from manyarms.screening.learnable import describe_useless
from manyarms.screening.matching import Stray
from manyarms.screening.results import Home
from manyarms.screening.seeking import Sought, not_numbers
from manyarms.screening.setup import Setup
from manyarms.spaces.grid import Grid
from manyarms.tables import Table


def match_in_grid(results: Table, factors: Factors, grid: Grid) -> tuple[Ints, dict[int, Stray]]:
    """As `Candidates.match`."""
    combinations, typed = factors.match(results)
    rows = grid.encode(combinations)
    strays = {}
    for names, total in grid.mixtures:
        _check_total(results, [sum(it[name] for name in names) for it in combinations], total)
    off = np.flatnonzero(rows.index < 0)
    for row, meant in zip(off.tolist(), grid.nominal(rows[off]).tolist(), strict=True):
        strays[row] = Stray(combinations[row], typed.row(row, named=True), meant)
    return rows.index.copy(), strays


def _check_total(results: Table, sums: list[float], total: float) -> None:
    """Refuse a mixture's parts as fractions where they should be percentages, or the reverse."""
    rescaled = close(total * np.array([[0.01], [100]]), sums, within=WEIGHED).any(axis=0)
    for row in np.flatnonzero(rescaled & (total != 0))[:1]:
        raise InputError(
            f"{results.place(row)}: the parts add up to {sums[row]:g}, where the condition has "
            f"{total:g}. Write them all as percentages or all as fractions, as the levels are."
        )


class GridCandidates(Candidates):
    """An action is a dict of each factor's level."""

    def __init__(self, setup: Setup, sought: Sought, factors: Factors, where: str | None) -> None:
        super().__init__(setup, sought, factors.table, factors.notes)
        self._factors, self.molecule_columns = factors, factors.molecule_columns
        # A range's step is settled by the conditions on it, so then they belong to the grid.
        self.space: Grid = factors.grid(where if factors.has_ranges else None)
        self.among = None if factors.has_ranges else where
        if self.among is not None and self.space.count(where).number == 0:
            raise InputError(f"no combination of {self.table.name} meets {where!r}")
        for name in {*sought.known} & {*self.space.schema.category_names}:
            raise not_numbers(name)
        self.notes += describe_useless(self.space.schema)
        self.home = Home.of(self.table.name, factors.constants, factors.columns, factors.kinds)

    @property
    def decimal_comma(self) -> bool:
        return self._factors.decimal_comma

    def match(self, results: Table) -> tuple[Ints, dict[int, Stray]]:
        return match_in_grid(results, self._factors, self.space)

    def left(self, taken: list[int]) -> tuple[int, bool]:
        return self.space.count(self.among, taken)

    def cells(self, actions: list[Any]) -> pl.DataFrame:
        return self._factors.cells(actions)

    def label(self, action: Any) -> dict[str, Any]:
        row = super().label(action)
        return {name: row[name] for name in self._factors.naming}

    def blocks(self) -> Iterator[tuple[Ints, pl.DataFrame]] | None:
        offered = self.space.offered()
        if self.space.continuous or not offered.listable:
            return None
        index = offered.index
        parts = np.split(index, range(BLOCK, len(index), BLOCK))
        return ((part, self.cells(self.space.decode(part))) for part in parts)
