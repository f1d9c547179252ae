"""From the user's files and options to candidates, whichever kind they are."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from manyarms.errors import InputError, UnknownError
from manyarms.library import is_library
from manyarms.screening.candidates import Candidates, ListedCandidates
from manyarms.screening.factors import of_variants, read_factors
from manyarms.screening.grids import GridCandidates
from manyarms.screening.library import LibraryCandidates, open_for
from manyarms.screening.screen import read_screen
from manyarms.screening.seeking import Sought, column_for, seek, seek_in_table
from manyarms.screening.setup import Setup
from manyarms.spaces.grid.ranges import Range
from manyarms.tables import Table
from manyarms.tables.columns import typed
from manyarms.tables.molecules import holds_smiles
from manyarms.tables.protein_signs import is_named
from manyarms.tables.spelling import near_miss

_RANGE = r"^[-+]?[\d.,]*\d ?\.\. ?[-+]?[\d.,]+( step .+)?$"


def open_candidates(
    path: Path | None, setup: Setup, results: Sequence[Table] = (), where: str | None = None
) -> Candidates:
    """A table's rows, or a grid's combinations. Without a `path`, the options give the grid.

    `results` show which of the names in goals and in `setup.ignore` are theirs alone.
    """
    if setup.sites is not None and (path is not None or setup.levels or setup.parent is None):
        raise InputError("--sites goes with --parent, in place of a table and of --levels")
    if setup.mutations is not None and setup.sites is None:
        raise InputError("--mutations goes with --parent and the sites to vary, as in --sites 2-56")
    if path is None and not setup.levels and setup.sites is None:
        raise InputError(
            "name the candidates: a table, files of levels with --levels NAME=FILE, or a protein "
            "with --parent and --sites"
        )
    if path is not None and is_library(path):
        library, sample = open_for(path, setup)
        sought, ignore = seek_in_table(setup, sample), keywords(setup, sample, results)["ignore"]
        _check_spelling(sought, sample.cells.columns, sample.cells.columns)
        candidates = LibraryCandidates(setup, sought, library, sample, ignore)
        candidates.narrow(where)
        return candidates
    if setup.cluster is not None:
        raise InputError("--cluster goes with a library. Make one with `manyarms index`.")
    table = None if path is None else setup.read_candidates(path)
    if table is None or setup.grid:
        return _grid(table, setup, results, where)
    table, related = (table, {}) if setup.task is None else setup.task.present_rows(table)
    _check_listed(table, setup)
    sought = seek_in_table(setup, table)
    empty = {
        name: pl.lit(None, pl.String)
        for name in sought.outcomes
        if not table.find(name) and (_is_bare(table) or any(column_for(it, name) for it in results))
    }
    if empty and not any(column_for(it, name) for it in results for name in empty):
        _check_spelling(sought, [*filter(table.find, sought.outcomes)], table.cells.columns)
    table = replace(table, cells=table.cells.with_columns(**empty))
    screen = read_screen(
        table, sought.outcomes, parent=setup.parent, **keywords(setup, table, results)
    )
    return ListedCandidates(setup, sought, screen, where, related)


def keywords(setup: Setup, table: Table | None, results: Sequence[Table] = ()) -> dict[str, Any]:
    """The arguments of `read_screen` and `read_factors` that say what the columns are."""

    def has(name: str) -> bool:
        return table is not None and column_for(table, name) is not None

    ignore = [it for it in setup.ignore if has(it) or not any(r.find(it) for r in results)]
    ignore += [setup.task.column] if setup.task and has(setup.task.column) else []
    return {
        "id": setup.id,
        "features": setup.features or None,
        "ignore": ignore,
        "kinds": setup.kinds,
        "levels": setup.level_tables,
    }


def _check_listed(table: Table, setup: Setup) -> None:
    """Refuse a sheet of levels that was given as a table of candidates."""
    remedy = "If it lists each factor's levels in a column, add --grid."
    for name in (name for name in setup.levels if not column_for(table, name)):
        raise UnknownError(f"{table.name} has no column {name!r} for --levels. {remedy}")
    stated = {*table.columns([*setup.kinds])}
    for column in table.cells.head(1).select(pl.col(pl.String)):
        if column.name not in stated and column.str.contains(_RANGE).any():
            raise InputError(
                f"{table.place(0, column.name)} is a range, but each row is read as one candidate. "
                f'{remedy} If it is a name, add --kind "{column.name}=category".'
            )


def _is_bare(table: Table) -> bool:
    """Whether it lists molecules or variants, and has no column that awaits results."""
    if not any(holds_smiles(it) or is_named(it.name) for it in table.cells):
        return False
    frame, mixed = typed(table)
    numbers = (it for it in frame if it.dtype.is_numeric() or not it.count())
    return not mixed and not any(it.has_nulls() for it in numbers)


def _grid(
    sheet: Table | None, setup: Setup, results: Sequence[Table], where: str | None
) -> GridCandidates:
    cells = pl.DataFrame() if sheet is None else sheet.cells
    listed = [column.name for column in cells if column.count()]
    names = dict.fromkeys([*cells.columns, *setup.levels])
    sought = seek(setup, Table(pl.DataFrame(schema=[*names])), [*listed, *setup.levels])
    if setup.parent is not None and setup.sites is not None:
        factors = of_variants(setup.parent, setup.sites, setup.mutations)
    else:
        factors = read_factors(sheet, sought.outcomes, **keywords(setup, sheet, results))
    # A goal needs numbers, so `score` is no slip for the reagent `core`.
    amounts = [
        name
        for name, levels in factors.levels.items()
        if isinstance(levels, Range) or not any(isinstance(level, str) for level in levels)
    ]
    _check_spelling(sought, names, amounts)
    return GridCandidates(setup, sought, factors, where)


def _check_spelling(sought: Sought, columns: Collection[str], amounts: Collection[str]) -> None:
    """Refuse an outcome that has no column, if it may be meant for one of `amounts`."""
    for name in sought.outcomes:
        if name not in columns and (slip := near_miss(name, amounts)):
            raise UnknownError(f"a goal or limit names {name!r}. Is that a slip for {slip!r}?")
