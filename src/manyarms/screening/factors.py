"""A table that lists each factor's levels in a column, for a grid of all their combinations."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.screening.matching import close, contradiction, match_levels, unmatched
from manyarms.screening.replicates import without_rounding
from manyarms.tables.columns import typed
from manyarms.tables.numbers import check_numbers, read_numbers
from manyarms.tables.sources import read_table
from manyarms.tables.table import UNNAMED, Table, as_text, listing


@dataclass(frozen=True, eq=False)
class Factors:
    """Each factor's levels, as values and as they were typed."""

    table: Table
    reward: str
    levels: dict[str, list[Any]]
    spellings: dict[str, list[str]]
    notes: tuple[str, ...]

    def match(self, results: Table) -> list[dict[str, Any]]:
        """The combination in each row of `results`."""
        found = {name: self._positions(results, name) for name in self.levels}
        lost = np.flatnonzero(np.min(list(found.values()), axis=0) < 0)
        if len(lost):
            faults = [
                listing(
                    f"{name} has no level {results.cells[results.column(name)][row] or ''!r}"
                    for name in found
                    if found[name][row] < 0
                )
                for row in lost[:10].tolist()
            ]
            raise unmatched(results, lost, faults, self.table.name)
        rows = range(len(results))
        return [{name: self.levels[name][at[row]] for name, at in found.items()} for row in rows]

    def check(self, results: Table, combinations: Sequence[dict[str, Any]]) -> None:
        """Refuse a row whose filled cells are not those of its combination."""
        for name, levels in self.levels.items():
            if column := results.find(name):
                positions = self._positions(results, name)
                for row in results.cells[column].is_not_null().arg_true():
                    if positions[row] < 0 or levels[positions[row]] != combinations[row][name]:
                        raise contradiction(results, row, name, self.table.name)

    def cells(self, combinations: Sequence[dict[str, Any]]) -> pl.DataFrame:
        """Combinations as rows, spelt as in the table."""
        columns = {}
        for name, levels in self.levels.items():
            spelt = dict(zip(levels, self.spellings[name], strict=True))
            columns[name] = [spelt[combination[name]] for combination in combinations]
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))

    def _positions(self, results: Table, name: str) -> Any:
        if not all(isinstance(level, Real) for level in self.levels[name]):
            texts = ["" if level is None else str(level) for level in self.levels[name]]
            return match_levels(results.cells[results.column(name)], texts)
        levels, shown = np.array(self.levels[name], float), read_numbers(results, name, blanks=True)
        order = np.argsort(levels)
        nearest = order[np.searchsorted((levels[order][1:] + levels[order][:-1]) / 2, shown)]
        return np.where(close(levels[nearest], shown, np.abs(levels).max()), nearest, -1)


def read_factors(
    source: Any,
    reward: str,
    *,
    id: str | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
) -> Factors:
    """Read the levels under each column's name. Columns may differ in length."""
    if id is not None:
        raise InputError("the combinations of a grid have no ids; leave the id out")
    table = read_table(source, features or ())
    if (own := table.find(reward)) and table.cells[own].count():
        raise InputError(
            f"{table.name} has values under {own!r}, but a grid's table lists levels only. "
            "Give the results in a file of their own."
        )
    skipped = {own, *table.columns(ignore)}
    names = table.columns(features or ()) or [
        name for name in table.cells.columns if name not in skipped and not name.startswith(UNNAMED)
    ]
    frame, mixed = typed(table)
    levels, spellings, notes = {}, {}, list(table.notes)
    for name in names:
        values = frame[name] if frame[name].dtype.is_numeric() else as_text(frame[name])
        if values.count() < table.cells[name].count():  # a level such as `none`
            values = table.cells[name]
        if values.dtype.is_numeric():
            check_numbers(table, values, blanks=True)
        elif name in mixed:
            place, cell = table.place(mixed[name]), table.cells[name][mixed[name]]
            notes.append(f"Read {name} as categories, because {place} has {cell!r}.")
        keys = values
        if values.dtype.is_float():
            steps = without_rounding(values.fill_null(0).to_numpy()[:, None])
            keys = pl.Series(steps[:, 0]).set(values.is_null(), None)
        distinct = keys.is_first_distinct() & values.is_not_null()
        if not distinct.any():
            raise InputError(f"{table.name} lists no level under {name!r}")
        levels[name] = values.filter(distinct).to_list()
        spellings[name] = as_text(table.cells[name]).filter(distinct).to_list()
    if not levels:
        raise InputError(f"{table.name} lists no factor")
    sizes = (
        f"{name} ({len(each):,} {'levels' if isinstance(each[0], str) else 'numbers'})"
        for name, each in levels.items()
    )
    notes.append(f"Factors: {listing(sizes, 20)}.")
    return Factors(table, own or reward, levels, spellings, tuple(notes))
