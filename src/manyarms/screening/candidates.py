"""What a plate is chosen from, and the usual case: a table's rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.known import Known
from manyarms.errors import InputError
from manyarms.protocols import Floats, Ints, Rows, Space
from manyarms.screening.learnable import describe_useless
from manyarms.screening.matching import Stray, match
from manyarms.screening.results import Home
from manyarms.screening.screen import Screen, added_columns, smiles_columns, used_columns
from manyarms.screening.seeking import Sought
from manyarms.screening.setup import Setup
from manyarms.spaces.catalogue import Catalogue
from manyarms.tables import Table, read_numbers
from manyarms.tables.conditions import rows_where
from manyarms.tables.table import folded

# Beside an id, more features than this would be noise.
_FEW_FEATURES = 8
BLOCK = 50_000
"""How many rows `Candidates.blocks` gives at a time."""
_BLOCK_CELLS = 10_000_000


class Candidates(ABC):
    """The actions on offer, and how they look in the user's files.

    A tested action has a number: its row number in `space`, or a negative one for a `Stray`.
    """

    space: Space
    home: Home
    among: Any = None
    """As `Bandit.choose` takes it."""
    own_results: Sequence[Table] = ()
    """The candidates' own table, as far as it may hold results."""
    related: Mapping[str, Table] = {}
    """That table's rows for other tasks."""
    molecule_columns: Sequence[str] = ()
    """The columns of `sheet` that hold SMILES."""

    def __init__(self, setup: Setup, sought: Sought, table: Table, notes: Sequence[str]) -> None:
        self.setup, self.sought, self.notes = setup, sought, [*notes]
        self.table = table
        """The user's table, for its name and for how its numbers are written."""
        self._strays: list[Stray] = []
        self._stray_numbers: dict[tuple[Any, ...], int] = {}

    @property
    def decimal_comma(self) -> bool:
        """Whether the spreadsheet that saved the table needs them."""
        return self.table.separator != "," and self.table.decimal_mark == ","

    @abstractmethod
    def match(self, results: Table) -> tuple[Ints, dict[int, Stray]]:
        """The row number of each result's action. Where that is -1, what was tested instead."""

    @abstractmethod
    def left(self, taken: list[int]) -> tuple[int, bool]:
        """At most how many in `among` are not among these row numbers, and whether exactly."""

    @abstractmethod
    def cells(self, actions: list[Any]) -> pl.DataFrame:
        """The actions' rows, as the user wrote them."""

    @abstractmethod
    def blocks(self) -> Iterator[tuple[Ints, pl.DataFrame]] | None:
        """The row numbers and `cells` of every row, a part at a time. None if they are too many."""

    def label(self, action: Any) -> dict[str, Any]:
        """The cells that tell a person which action this is."""
        return self.cells([action]).row(0, named=True)

    def keep_to_limits(self) -> None:
        """Narrow `among` by the limits on known columns."""
        if (condition := self.sought.condition) is not None:
            self.among = self._known.narrowed(self.among, condition)

    def locate(self, results: Table) -> Ints:
        """The number of the action in each row of `results`."""
        numbers, strays = self.match(results)
        # A goal may read a column that is no feature, and then only the file can give it.
        known = [name for name in self.sought.known if strays and results.find(name)]
        given = {name: read_numbers(results, name, blanks=True) for name in known}
        for row, stray in strays.items():
            key = (stray.meant, *sorted(stray.action.items()))
            if key not in self._stray_numbers:
                more = {name: it[row] for name, it in given.items() if not np.isnan(it[row])}
                self._strays.append(
                    stray._replace(action=more | stray.action, place=results.place(row))
                )
                self._stray_numbers[key] = -len(self._strays)
            numbers[row] = self._stray_numbers[key]
        return numbers

    def stray(self, number: int) -> Stray:
        return self._strays[-1 - number]

    def actions(self, numbers: Ints) -> list[Any]:
        """As a bandit takes them. One call to it must have only strays, or none."""
        own = iter(self.space.decode(numbers[numbers >= 0]))
        return [next(own) if it >= 0 else self.stray(it).action for it in numbers.tolist()]

    def used_up(self, numbers: Sequence[int]) -> list[int]:
        """The row numbers of the candidates that these actions are, or are weighings of."""
        rows = (it if it >= 0 else self.stray(it).meant for it in numbers)
        return sorted({*rows} - {-1})

    def meant_among(self, number: int, rows: set[int]) -> set[int]:
        """Those of these candidates of which a stray may be a weighing."""
        stray = self.stray(number)
        if not self.space.continuous:
            return rows & {stray.meant}
        return rows & {*self.space.used_up(self.space.encode([stray.action]), rows).tolist()}

    def described(self, number: int) -> dict[str, Any]:
        """The `label` of a tested action."""
        if number < 0:
            return self.stray(number).cells
        return self.label(self.space.decode(np.array([number]))[0])

    def known(self, numbers: Ints) -> dict[str, Floats]:
        """The columns that goals read and that need no test. A stray may have NaN."""
        if not (names := self.sought.known):
            return {}

        def read(rows: Rows) -> Floats:
            return self._known.frame(names, rows).cast(pl.Float64).to_numpy()

        rows = np.array([it if it >= 0 else self.stray(it).meant for it in numbers.tolist()], int)
        values = np.full((len(numbers), len(names)), np.nan)
        values[rows >= 0] = read(self.space.rows(rows[rows >= 0]))
        if strays := self.actions(numbers[numbers < 0]):
            given = np.array([[it.get(name, np.nan) for name in names] for it in strays], float)
            for better in (read(self.space.encode(strays)), given):
                values[numbers < 0] = np.where(np.isnan(better), values[numbers < 0], better)
        return dict(zip(names, values.T, strict=True))

    @cached_property
    def _known(self) -> Known:
        return Known(self.space)

    def sheet(self, actions: list[Any]) -> pl.DataFrame:
        """`cells` as a plate shows them."""
        return self.shown(self.cells(actions), actions)

    def shown(self, cells: pl.DataFrame, actions: list[Any]) -> pl.DataFrame:
        """Rows without earlier predictions or lists, and with their task and all known columns."""
        added = {*map(folded, added_columns(self.sought.outcomes))}
        cells = cells.drop(it for it in cells.columns if folded(it) in added)
        cells = cells.drop(pl.selectors.nested())
        if lacking := [name for name in self.sought.known if name not in cells.columns]:
            cells = cells.hstack(self._known.frame(lacking, self.space.encode(actions)))
        return cells if self.setup.task is None else self.setup.task.marked(cells)


class ListedCandidates(Candidates):
    """The rows of a table. An action is a row number among the distinct ones."""

    def __init__(
        self,
        setup: Setup,
        sought: Sought,
        screen: Screen,
        where: str | None,
        related: Mapping[str, Table],
    ) -> None:
        features = screen.features
        super().__init__(setup, sought, screen.table, features.notes)
        self.screen, self.molecule_columns = screen, smiles_columns(features)
        if features.ids is None and not all(map(self.table.find, features.number_names)):
            raise InputError(
                f"{self.table.name} has a column of lists, so it also needs one of ids"
            )
        frame = features.frame.drop(sought.outcomes, strict=False)
        self.space: Catalogue = Catalogue(replace(features, id_name=None, ids=None, frame=frame))
        self.notes += describe_useless(self.space.schema, features.id_name)
        self.home = Home.of(self.table.name, screen.typed, used_columns(features), features.kinds)
        self.own_results = [screen.table]
        self.related = {task: _without_ids(rows, features.ids) for task, rows in related.items()}
        for name in filter(self.table.find, sought.known):
            read_numbers(self.table, name)
        allowed = np.ones(len(self.table), np.bool_)
        if where is not None:
            allowed = rows_where(where, screen.typed).to_numpy()
            if not allowed.any():
                raise InputError(f"no row of {self.table.name} meets {where!r}")
        # Of an action's replicates, the first that the condition allows is the one shown.
        rows = np.concatenate([np.flatnonzero(allowed), np.flatnonzero(~allowed)])
        self._shown = rows[np.unique(screen.actions[rows], return_index=True)[1]]
        self.among = None if where is None else allowed[self._shown]

    def match(self, results: Table) -> tuple[Ints, dict[int, Stray]]:
        if results is self.table:
            return self.screen.actions, {}
        return match(results, self.screen.features, self.table.name)

    def left(self, taken: list[int]) -> tuple[int, bool]:
        eligible = np.ones(len(self._shown), np.bool_) if self.among is None else self.among.copy()
        eligible[taken] = False
        return int(eligible.sum()), True

    def cells(self, actions: list[Any]) -> pl.DataFrame:
        return self.table.cells[self._shown[actions]]

    def blocks(self) -> Iterator[tuple[Ints, pl.DataFrame]]:
        step = min(BLOCK, _BLOCK_CELLS // self.table.cells.width)
        for start in range(0, len(self.table), step):
            part = slice(start, start + step)
            yield self.screen.actions[part], self.table.cells[part]

    def label(self, action: Any) -> dict[str, Any]:
        return row_label(self.sheet([action]), self.screen.features.id_name, self.home)


def row_label(sheet: pl.DataFrame, id_name: str | None, home: Home) -> dict[str, Any]:
    """The id and the features in a sheet of one row."""
    used = {*home.features}
    if id_name:
        used = {id_name, *(used if len(used) <= _FEW_FEATURES else ())}
    return {name: cell for name, cell in sheet.row(0, named=True).items() if name in used}


def _without_ids(related: Table, ids: pl.Series | None) -> Table:
    """Another task's rows, without their ids unless the candidates have some of those too."""
    if ids is None or related.cells[ids.name].is_in(ids.implode()).any():
        return related
    return replace(related, cells=related.cells.drop(ids.name))
