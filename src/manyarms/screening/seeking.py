"""Which of the columns in goals and limits are measured, and which are known beforehand."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Bools
from manyarms.screening.setup import Setup
from manyarms.tables import Table, read_rewards
from manyarms.tables.conditions import Node
from manyarms.tables.conditions.aims import Aims
from manyarms.tables.conditions.naming import meant, names_in, quoted
from manyarms.tables.numbers import parse_numbers
from manyarms.tables.spelling import near_miss

# A column that is filled for this share of the candidates was meant to be filled for all.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Sought:
    """Goals and limits, with their names spelt as the candidates spell them."""

    aims: Aims
    outcomes: tuple[str, ...]
    typed: Mapping[str, str]
    """Each outcome as the user typed it. A file may add a unit to that."""

    @property
    def known(self) -> list[str]:
        return [name for name in self.aims.names if name not in self.outcomes]

    @property
    def limits_outcomes(self) -> bool:
        """Whether a limit depends on what is measured."""
        return any({*names_in(limit.tree)} & {*self.outcomes} for limit in self.aims.limits)

    @property
    def condition(self) -> Node | None:
        """The limits on known columns alone, which rule candidates out."""
        trees = [it.tree for it in self.aims.limits if not {*names_in(it.tree)} & {*self.outcomes}]
        return Node("and", tuple(trees)) if trees else None

    def arguments(self) -> dict[str, Any]:
        """For `Bandit` and `Campaign.create`."""
        aims = self.aims
        return {"goals": aims.goal_texts, "limits": aims.limit_texts, "outcomes": self.outcomes}

    def measured_in(self, table: Table, *, needed: bool = True) -> list[str]:
        """The outcomes that a table has. If they are `needed`, it must have one."""
        found = [name for name in self.outcomes if column_for(table, self.typed[name])]
        if needed and not found:
            table.column(self.typed[self.outcomes[0]])
        spare = {*table.cells.columns} - {column_for(table, self.typed[name]) for name in found}
        for name in self.outcomes:
            if name not in found and (slip := near_miss(name, sorted(spare))):
                raise UnknownError(f"{table.name} has a column {slip!r}. Call it {name!r}.")
        return found


def column_for(table: Table, name: str) -> str | None:
    """As `Table.column`, but None if there is none."""
    with suppress(UnknownError):
        return table.column(name)
    return None


def _descriptors(setup: Setup, columns: Table) -> list[str]:
    """The names that goals may give to columns in files of levels: `price`, or `ligand.price`."""
    return [
        name
        for factor, table in setup.level_tables.items()
        for own in table.cells.columns
        for name in (own, f"{columns.find(factor) or factor}.{own}")
        if not column_for(columns, name)
    ]


def _read_aims(setup: Setup, columns: Table) -> Aims:
    names = [*columns.cells.columns, *_descriptors(setup, columns)]
    return Aims.read(setup.goals, setup.limits, [*dict.fromkeys(names)])


def seek(setup: Setup, columns: Table, known: Collection[str]) -> Sought:
    """The goals over a table's `columns`. Those in `known` need no test, nor do descriptors."""
    aims, known = _read_aims(setup, columns), {*known, *_descriptors(setup, columns)}
    if setup.task and meant(setup.task.column, aims.names):
        raise InputError(f"{setup.task.column} tells tasks apart, so no goal or limit can read it")
    outcomes = tuple(name for name in aims.names if name not in known)
    if not outcomes:
        raise InputError(
            f"the goals name only what is known already ({', '.join(aims.names)}), so no test "
            "can teach anything. Add a goal or a limit on what you measure."
        )
    typed = {column_for(columns, name) or name: name for name in setup.asked()}
    return Sought(aims, outcomes, {name: typed.get(name, name) for name in outcomes})


def seek_in_table(setup: Setup, table: Table) -> Sought:
    """A column that is filled in every row is known, and any other is an outcome."""
    described = {*_descriptors(setup, table)}
    names = [name for name in _read_aims(setup, table).names if name not in described]
    empty = {name: _blanks(table, name) for name in names if name in table.cells.columns}
    emptiest = max(empty.values(), key=np.sum, default=None)
    waiting = emptiest if len(empty) == len(names) else None
    for name, blanks in empty.items():
        among = blanks if waiting is None else blanks[waiting]
        if blanks.any() and blanks is not waiting and among.mean() <= 1 - _NEARLY_ALL:
            raise InputError(
                f"{table.place(blanks.argmax(), name)} is empty, but nearly every candidate has a "
                "value. If it is known beforehand, fill it in for every row. If it is measured, "
                "give its results in a file of their own."
            )
    known = [name for name, blanks in empty.items() if not blanks.any()]
    # A table that is filled in has no candidate left, which is said once its rows are counted.
    return seek(setup, table, known if len(known) < len(names) else ())


def _blanks(table: Table, name: str) -> Bools:
    try:
        return read_rewards(table, name, limits=True).pending
    except InputError:
        if table.cells[name].has_nulls() or parse_numbers(table, name).values.count():
            raise
        raise not_numbers(name) from None


def not_numbers(name: str) -> InputError:
    """The error for a category in a goal or limit."""
    return InputError(
        f"{name} holds names, but goals and limits read numbers. To leave some candidates out, "
        f"add a condition such as --where \"{quoted(name)} <> 'X'\"."
    )
