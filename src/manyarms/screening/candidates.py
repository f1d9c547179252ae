"""The two things that `suggest` chooses from: a table's rows, or a grid's combinations."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.protocols import Ints, Space
from manyarms.screening.factors import Factors
from manyarms.screening.learnable import describe_useless
from manyarms.screening.matching import match_rows
from manyarms.screening.results import Home
from manyarms.screening.screen import PREDICTIONS, Screen
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.tables import Table
from manyarms.tables.conditions import rows_where
from manyarms.tables.table import folded

# Beside an id, more features than this would be noise.
_FEW_FEATURES = 8


class ListedCandidates:
    """The rows of a table. An action is a row number among the distinct ones."""

    def __init__(self, screen: Screen, where: str | None) -> None:
        self._screen = screen
        self.table, self.reward, self.notes = screen.table, screen.reward, [*screen.features.notes]
        if screen.features.ids is None and not all(
            map(self.table.find, screen.features.number_names)
        ):
            raise InputError(
                f"{self.table.name} has a column of lists, so it also needs one of ids"
            )
        self.space: Space = Catalogue(replace(screen.features, id_name=None, ids=None))
        self.notes += describe_useless(self.space.schema, screen.features.id_name)
        used = {*screen.features.category_names, *screen.features.number_names}
        self.home = Home(self.table.name, screen.typed, used)
        self.own_results = [screen.table]
        self.size = len(screen.features)
        allowed = np.ones(len(self.table), np.bool_)
        if where is not None:
            allowed = rows_where(where, screen.typed).to_numpy()
            if not allowed.any():
                raise InputError(f"no row of {self.table.name} meets {where!r}")
        # Of an action's replicates, the first that the condition allows is the one shown.
        rows = np.concatenate([np.flatnonzero(allowed), np.flatnonzero(~allowed)])
        self._shown = rows[np.unique(screen.actions[rows], return_index=True)[1]]
        self.among: Any = None if where is None else allowed[self._shown]

    def locate(self, results: Table) -> Ints:
        """The row number of the action in each row of `results`."""
        if results is self.table:
            return self._screen.actions
        return match_rows(results, self._screen.features, self.table.name)

    def left(self, taken: list[int]) -> tuple[int, bool]:
        """How many candidates are not among these row numbers, and that this is exact."""
        eligible = np.ones(self.size, np.bool_) if self.among is None else self.among.copy()
        eligible[taken] = False
        return int(eligible.sum()), True

    def sheet(self, actions: list[Any]) -> pl.DataFrame:
        """The actions' rows, with the table's own columns."""
        cells = self.table.cells[self._shown[actions]]
        earlier = [name for name in cells.columns if folded(name) in PREDICTIONS]
        return cells.drop(earlier).drop(pl.selectors.nested())

    def label(self, action: Any) -> dict[str, Any]:
        """The cells that tell a person which action this is."""
        features, row = self._screen.features, self.sheet([action]).row(0, named=True)
        used = {*features.category_names, *features.number_names}
        if features.id_name:
            used = {features.id_name, *(used if len(used) <= _FEW_FEATURES else ())}
        return {name: cell for name, cell in row.items() if name in used}


class GridCandidates:
    """Every combination of the levels that a table lists. An action is a dict."""

    def __init__(self, factors: Factors, where: str | None) -> None:
        self._factors = factors
        self.table, self.reward, self.notes = factors.table, factors.reward, [*factors.notes]
        self.space: Grid = Grid(factors.levels)
        self.notes += describe_useless(self.space.schema)
        self.home = Home(self.table.name, pl.DataFrame(), set(factors.levels))
        self.own_results: list[Table] = []
        self.among: Any = where
        if where is not None and self.space.count(where).number == 0:
            raise InputError(f"no combination of {self.table.name} meets {where!r}")

    def locate(self, results: Table) -> Ints:
        """The row number of the combination in each row of `results`."""
        return self.space.encode(self._factors.match(results)).index

    def left(self, taken: list[int]) -> tuple[int, bool]:
        """At most how many candidates are not among these row numbers, and whether exactly."""
        return self.space.count(self.among, taken)

    def sheet(self, actions: list[Any]) -> pl.DataFrame:
        """The combinations as rows."""
        return self._factors.cells(actions)

    def label(self, action: Any) -> dict[str, Any]:
        """The cells that tell a person which action this is."""
        return self.sheet([action]).row(0, named=True)
