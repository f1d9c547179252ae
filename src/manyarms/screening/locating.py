"""The action in each row of a campaign's results, whichever columns name it."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from manyarms.campaign.sheets import action_names, sheet_name
from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Ints, Space
from manyarms.screening.cells import match_levels
from manyarms.screening.factors import Factors
from manyarms.screening.matching import check_features, match_rows
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.tables import Features, Table, read_numbers
from manyarms.tables.table import as_text, folded

HOME = "the campaign"
_NEVER_FEATURES = ("decision", "action", "reward", "slot", "trials")


def whole_numbers(table: Table, name: str) -> Ints:
    """A column of whole numbers from 0 up, with -1 where a cell or the column is missing."""
    if table.find(name) is None:
        return np.full(len(table), -1)
    numbers = read_numbers(table, name, blanks=True)
    wrong = (numbers < 0) | (numbers > 2**53) | (np.floor(numbers) < numbers)
    for row in np.flatnonzero(wrong)[:1]:
        raise InputError(f"{table.place(row, name)}: {numbers[row]:g} is not a whole number from 0")
    return np.where(np.isnan(numbers), -1, numbers).astype(np.int64)


def locate(space: Space, table: Table) -> Any:
    """Each row's action: from the `action` column where that is filled, or else from its own."""
    column = table.find("action")
    if column is not None and not _is_plain(table.cells[column]):
        return table.cells[column].to_list()
    if space.schema.size is None:
        return np.column_stack([read_numbers(table, name) for name in space.schema.number_names])
    named = np.zeros(len(table), np.bool_)
    if column is not None:
        named = table.cells[column].is_not_null().to_numpy()
    rows = np.empty(len(table), np.int64)
    for part, find in ((named, _by_name), (~named, _by_columns)):
        if part.any():
            rows[part] = find(space, table.take(np.flatnonzero(part)))
    return space.decode(rows)


def check_decisions(space: Space, table: Table, ids: Ints, rows: Ints) -> None:
    """Catch another campaign's sheet, or one in which some columns were sorted and not others.

    Each row of `table` is for the decision in `ids`, which chose the action in `rows`.
    """
    column = table.find("action")
    if column is not None and _is_plain(table.cells[column]):
        cells = as_text(table.cells[column])
        for at, (cell, name) in enumerate(zip(cells, action_names(space, rows), strict=True)):
            if cell not in (None, name) and match_levels(pl.Series([cell]), [name])[0] < 0:
                raise InputError(
                    f"{table.place(at)}: decision {ids[at]} was action {name!r}, not {cell!r}. "
                    "If this is the right campaign and a spreadsheet changed the name, delete the "
                    "action column"
                )
    if not space.altered:  # or the sheet may be older than an edit
        _check_columns(space, table, rows)


def _is_plain(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and column.dtype != pl.Object


def _by_name(space: Space, table: Table) -> Ints:
    column, size = table.column("action"), space.schema.size or 0
    if isinstance(space, Catalogue) and space.features.ids is not None:
        ids = pl.Series(action_names(space, np.arange(size)), dtype=pl.String)
        known = replace(_present(space), id_name="action", ids=ids)
        own = _own_columns(space, table)
        cells = own.cells.with_columns(action=table.cells[column])
        return match_rows(replace(own, cells=cells), known, HOME)
    rows = whole_numbers(table, column)
    for row in np.flatnonzero((rows < 0) | (rows >= size))[:1]:
        cell = table.cells[column][int(row)]
        raise UnknownError(f"{table.place(row)}: the campaign has no action {cell!r}")
    _check_columns(space, table, rows)
    return rows


def _by_columns(space: Space, table: Table) -> Ints:
    if isinstance(space, Grid):
        rows = space.encode(_factors(space).match(_own_columns(space, table))[0]).index
        for row in np.flatnonzero(rows < 0)[:1]:
            raise UnknownError(f"{table.place(row)} is not one of the campaign's combinations")
        return rows
    if isinstance(space, Catalogue) and space.features.frame.width:
        return match_rows(_own_columns(space, table), _present(space), HOME)
    raise InputError(f"{table.place(0)} has a result, but neither a decision nor an action")


def _check_columns(space: Space, table: Table, rows: Ints) -> None:
    if isinstance(space, Grid):
        _factors(space).check(_own_columns(space, table), space.decode(rows))
    elif isinstance(space, Catalogue) and space.features.frame.width:
        check_features(_own_columns(space, table), _present(space), rows, HOME)


def _own_columns(space: Space, table: Table) -> Table:
    """The table with the space's columns under their own names: `action_time` is `time` again."""
    names = (*space.schema.number_names, *space.schema.category_names)
    moved = {found: name for name in names if (found := table.find(sheet_name(name)))}
    for name in names:
        clash = table.find(name)
        if (
            clash
            and clash not in moved
            and (name in moved.values() or folded(name) in _NEVER_FEATURES)
        ):
            moved[clash] = f"decision_{clash}"
    return replace(table, cells=table.cells.rename(moved))


def _factors(space: Grid) -> Factors:
    return Factors(Table(pl.DataFrame(), HOME), space.factors)


def _present(space: Catalogue) -> Features:
    """The catalogue's features, with the rows that were added and edited."""
    features, rows = space.features, space.schema.sample()
    frame = space.table() if features.frame.width else features.frame
    ids = frame.get_column(features.id_name or "", default=None)
    return replace(features, numbers=rows.numbers, codes=rows.codes, ids=ids, frame=frame)
