"""Results from related tasks, such as the same reaction on another substrate."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.screening.cells import meaning
from manyarms.tables.spelling import near_miss
from manyarms.tables.table import Table, as_text, first, listing


class Task(NamedTuple):
    """The column that tells tasks apart, and its value for the present one."""

    column: str
    value: str

    def split(self, table: Table, others: Collection[str] = ()) -> dict[str | None, Table]:
        """The rows of each task. The key is None for the present one, and for rows that name none.

        `others` are tasks that are known to be no slips for the present one.
        """
        if (column := table.find(self.column)) is None:
            return {None: table}
        cells = as_text(table.cells[column]).fill_null("")
        names: dict[object, str | None] = {"": None, meaning(self.value): None}
        names |= {meaning(name): name for name in others}
        tasks = {cell: names.setdefault(meaning(cell), cell) for cell in cells.unique().sort()}
        parts = {}
        for name in dict.fromkeys(tasks.values()):
            rows = cells.is_in([cell for cell, task in tasks.items() if task == name])
            if name and name not in others and near_miss(name, [self.value]):
                raise InputError(
                    f"{table.place(first(rows), column)}: {name!r} could be a slip for "
                    f"{self.value!r}. Correct it, or give another task a name that is less alike."
                )
            parts[name] = replace(table.take(np.flatnonzero(rows)), notes=())
        return parts

    def present_rows(self, table: Table) -> tuple[Table, dict[str, Table]]:
        """A table of candidates, as the present task's rows and those of each other task."""
        if (column := table.find(self.column)) is None:
            return table, {}
        levels = as_text(table.cells[column]).drop_nulls().unique(maintain_order=True)
        own = ("", meaning(self.value))
        parts = self.split(table, [it for it in levels if meaning(it) not in own])
        if None not in parts:
            raise InputError(
                f"no row of {table.name} has {column} = {self.value!r}; it has {listing(levels)}. "
                "Add the present task's candidates to it, or give them in a table of their own "
                "and this one with --results."
            )
        related = {name: part for name, part in parts.items() if name is not None}
        return replace(parts[None], notes=table.notes), related

    def marked(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows of a plate that say which task they are for."""
        column = Table(rows).find(self.column) or self.column
        own = as_text(rows[column]).fill_null(self.value) if column in rows.columns else None
        return rows.with_columns((pl.lit(self.value) if own is None else own).alias(column))
