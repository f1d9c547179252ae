"""Reading files of results. `suggest` and campaigns both do it here."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl

from manyarms.bandit.bounds import Bounds
from manyarms.errors import InputError
from manyarms.protocols import Floats, Ints
from manyarms.screening.copies import (
    Marks,
    Result,
    comparable,
    mark_columns,
    plate_label,
)
from manyarms.screening.extras import may_be_a_factor
from manyarms.tables import Rewards, Table, protein_signs, read_rewards_together
from manyarms.tables.kinds import Kinds
from manyarms.tables.numbers import MISSING
from manyarms.tables.scales import Scale
from manyarms.tables.selection import some_values
from manyarms.tables.table import as_text, folded, without_unit

_PLATE_TITLE = re.compile(r"(?i)^(plate|day)(?![a-z])|^\d{4}-\d\d-\d\d$")


@dataclass(frozen=True, eq=False)
class Home:
    """The candidates, as far as reading their results depends on them."""

    name: str
    frame: pl.DataFrame
    """Their columns, typed. It is empty for a space that lists no rows."""
    features: Collection[str]
    """The columns that are learnt from."""
    ignore: Collection[str] = ()
    """Columns that are known to be no factors."""
    kinds: Kinds = field(default_factory=Kinds)

    @classmethod
    def of(cls, name: str, frame: pl.DataFrame, features: Collection[str], kinds: Kinds) -> Self:
        """Columns that describe a level are no factors, if results have them too."""
        describing = [name for table in kinds.tables.values() for name in table.frame.columns]
        return cls(name, frame, features, describing, kinds)

    @property
    def fixed_marks(self) -> set[str]:
        """Marks that belong to an action and not to a test, as a compound's storage plate does."""
        filled = pl.DataFrame([column.head() for column in self.frame if not column.has_nulls()])
        return {*mark_columns(Table(filled), ()).values()}


@dataclass(frozen=True, eq=False)
class ResultFile:
    """One table's results."""

    whole: Table
    rewards: Rewards
    """One entry for each row of `whole`."""
    filled: Ints
    """The rows of `whole` that have a reward, or have failed."""
    table: Table
    """Those rows. The marks and extras are theirs."""
    marks: list[Marks]
    extras: list[Marks]

    @property
    def values(self) -> Floats:
        """The reward in each row of `table`. NaN is a failed test."""
        return self.rewards.values[self.filled]

    @property
    def censored(self) -> Ints:
        """For each row of `table`, as in `Observations.censored`."""
        return self.rewards.censored[self.filled]

    def plates(self, home: Home) -> list[str | None]:
        """The plate or day that each row of `table` names, or its sheet does.

        A plate that every candidate has is where it is stored, and not where it was tested.
        """
        if self.table.sheets is None and not any(self.marks):
            return [None] * len(self.table)
        stored = home.fixed_marks
        sheets = [""] * len(self.table) if self.table.sheets is None else self.table.sheets
        return [
            plate_label({name: cell for name, cell in marks.items() if name not in stored})
            or (sheet if _PLATE_TITLE.search(sheet) else None)
            for marks, sheet in zip(self.marks, sheets, strict=True)
        ]

    def results(self, actions: Iterable[Any]) -> list[Result]:
        """The rows of `table`, given the action in each."""
        values = map(comparable, self.values.tolist(), self.censored.tolist())
        return [*map(Result, actions, values, self.marks, self.extras)]


def read_results(
    tables: Sequence[Table], reward: str, home: Home, earlier: Scale | None = None
) -> tuple[list[ResultFile], Scale]:
    """Each table's results, and the one scale that they share with those of `earlier`."""
    rewards, scale = read_rewards_together(tables, reward, earlier)
    return [_read(*each, reward, home) for each in zip(tables, rewards, strict=True)], scale


def check_bounds(table: Table, reward: str, values: Floats, bounds: Bounds | None) -> None:
    """Name the first reward that lies too far outside the bounds to be noise."""
    if bounds is not None and (wrong := bounds.refuses(values)).any():
        row = int(wrong.argmax())
        raise InputError(
            f"{table.place(row, table.column(reward))}: {values[row]:g} is far outside the bounds "
            f"of {bounds.low:g} to {bounds.high:g}. Correct it, or widen the bounds."
        )


def _read(whole: Table, rewards: Rewards, reward: str, home: Home) -> ResultFile:
    filled = np.flatnonzero(~rewards.pending)
    table, reward = whole.take(filled), whole.column(reward)
    marks = mark_columns(table, {*map(folded, home.features)})
    skipped = {*map(bare_name, (*home.ignore, *home.features, *home.frame.columns))}
    skipped |= {*map(bare_name, _variant_columns(table))} if home.kinds.proteins else set()
    extras: dict[str, str] = {}
    for column in table.cells.drop(reward, *marks):
        name, is_plain = column.name, not (column.dtype.is_nested() or column.dtype.is_object())
        if is_plain and bare_name(name) not in skipped and may_be_a_factor(name, reward):
            extras[name] = folded(name)
    return ResultFile(whole, rewards, filled, table, _cells(table, marks), _cells(table, extras))


def _variant_columns(table: Table) -> list[str]:
    values = {it.name: some_values(it) for it in table.cells if it.dtype == pl.String}
    whole = (name for name in values if protein_signs.is_named(name))
    return [*whole, *protein_signs.site_columns(values, expected=True)]


def bare_name(name: str) -> str:
    return without_unit(folded(name))


def _cells(table: Table, columns: dict[str, str]) -> list[Marks]:
    """For each row, its filled cells in these columns, under the names that they map to."""
    if not columns:
        return [{}] * len(table)
    texts = (as_text(table.cells[column]).to_list() for column in columns)
    return [
        {
            name: cell
            for name, cell in zip(columns.values(), row, strict=True)
            if cell and cell.lower() not in MISSING
        }
        for row in zip(*texts, strict=True)
    ]
