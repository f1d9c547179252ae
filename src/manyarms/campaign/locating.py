"""The action in each row of a campaign's results, whichever columns name it."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from manyarms.campaign import entries
from manyarms.campaign.sheets import action_names, sheet_name
from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Ints, Space
from manyarms.screening.cells import match_levels
from manyarms.screening.factors import of_grid
from manyarms.screening.finding import match_in_library
from manyarms.screening.grids import match_in_grid
from manyarms.screening.matching import Stray, check_features, contradiction, match
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.storage import Entry
from manyarms.tables import Features, Table, read_numbers
from manyarms.tables.table import as_text, folded

Weighed = dict[int, str]
"""For each row whose amounts are a little off its action's, what was tested, as JSON."""
_Found = tuple[Ints, dict[int, Stray]]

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


def locate(space: Space, table: Table) -> tuple[list[Entry], Weighed]:
    """Each row's action: from the `action` column where that is filled, or else from its own."""
    column = table.find("action")
    if column is not None and not _is_plain(table.cells[column]):
        return _entries(space, table.cells[column].to_list()), {}
    if space.schema.size is None:
        numbers = [read_numbers(table, name) for name in space.schema.number_names]
        return _entries(space, np.column_stack(numbers)), {}
    named = np.zeros(len(table), np.bool_)
    if column is not None:
        named = table.cells[column].is_not_null().to_numpy()
    rows, strays = np.empty(len(table), np.int64), dict[int, Stray]()
    for part, find in ((np.flatnonzero(named), _by_name), (np.flatnonzero(~named), _by_columns)):
        if len(part):
            rows[part], own = find(space, table.take(part))
            strays |= {int(part[at]): stray for at, stray in own.items()}
    rows[[*strays]] = [stray.meant for stray in strays.values()]
    tested = _as_json(space, strays)
    listed = iter(_entries(space, space.decode(rows[rows >= 0])))
    played = [next(listed) if row >= 0 else Entry(None, tested[at]) for at, row in enumerate(rows)]
    return played, {at: text for at, text in tested.items() if rows[at] >= 0}


def check_decisions(space: Space, table: Table, ids: Ints, played: list[Entry]) -> Weighed:
    """Catch another campaign's sheet, or one in which some columns were sorted and not others.

    Each row of `table` is for the decision in `ids`, which chose the action in `played`.
    """
    if not space.lasting_rows:
        actions = entries.parsed([entry.features for entry in played])
        rows = space.encode(actions).index
    else:
        rows = np.array([-1 if entry.row is None else entry.row for entry in played], np.int64)
    if not len(listed := np.flatnonzero(rows >= 0)):
        return {}
    table, ids, rows = table.take(listed), ids[listed], rows[listed]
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
    if isinstance(space, Catalogue) and space.altered:  # the sheet may be older than an edit
        return {}
    strays = _weighings(space, table, rows)
    return {int(listed[at]): text for at, text in _as_json(space, strays).items()}


def _entries(space: Space, actions: Any) -> list[Entry]:
    return entries.make_entries(space, actions, [None] * len(actions)) if len(actions) else []


def _as_json(space: Space, strays: dict[int, Stray]) -> dict[int, str]:
    actions = [stray.action for stray in strays.values()]
    plain = entries.plain_actions(space, actions, space.encode(actions)) if actions else []
    return {at: entries.as_json("action", it) for at, it in zip(strays, plain, strict=True)}


def _is_plain(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and column.dtype != pl.Object


def _by_name(space: Space, table: Table) -> _Found:
    column, size = table.column("action"), space.schema.size or 0
    if isinstance(space, Catalogue) and space.features.id_name and space.library:
        own, id_name = _own_columns(space, table), space.features.id_name
        cells = own.cells.with_columns(table.cells[column].alias(own.find(id_name) or id_name))
        return match_in_library(replace(own, cells=cells), space.library, HOME)[:2]
    if isinstance(space, Catalogue) and space.features.ids is not None:
        ids = pl.Series(action_names(space, np.arange(size)), dtype=pl.String)
        known = replace(_present(space), id_name="action", ids=ids)
        own = _own_columns(space, table)
        cells = own.cells.with_columns(action=table.cells[column])
        return match(replace(own, cells=cells), known, HOME)
    rows = whole_numbers(table, column)
    for row in np.flatnonzero((rows < 0) | (rows >= size) | (not space.lasting_rows))[:1]:
        cell = table.cells[column][int(row)]
        raise UnknownError(f"{table.place(row)}: the campaign has no action {cell!r}")
    return rows, _weighings(space, table, rows)


def _by_columns(space: Space, table: Table) -> _Found:
    if isinstance(space, Grid):
        return match_in_grid(_own_columns(space, table), of_grid(space, HOME), space)
    if isinstance(space, Catalogue) and space.library:
        return match_in_library(_own_columns(space, table), space.library, HOME)[:2]
    if isinstance(space, Catalogue) and space.features.frame.width:
        return match(_own_columns(space, table), _present(space), HOME)
    raise InputError(f"{table.place(0)} has a result, but neither a decision nor an action")


def _weighings(space: Space, table: Table, rows: Ints) -> dict[int, Stray]:
    """The rows whose amounts are a little off those of their actions. Any more is refused."""
    table = _own_columns(space, table)
    if isinstance(space, Grid):
        return _weighings_on_grid(space, table, rows)
    if not isinstance(space, Catalogue) or not space.features.frame.width:
        return {}
    if space.library is None:
        return check_features(table, _present(space), rows, HOME)
    read, places = np.unique(rows, return_inverse=True)
    strays = check_features(table, space.library.part(read), places, HOME)
    return {at: stray._replace(meant=int(rows[at])) for at, stray in strays.items()}


def _weighings_on_grid(grid: Grid, table: Table, rows: Ints) -> dict[int, Stray]:
    planned, strays = grid.decode(rows), {}
    for at, tested in enumerate(of_grid(grid, HOME).as_tested(table, planned)):
        if differ := [name for name in tested if tested[name] != planned[at][name]]:
            for name in (name for name in differ if name not in grid.schema.number_names):
                raise contradiction(table, at, name, HOME)
            for name in differ:
                off = planned[at] | {name: tested[name]}
                if tested[name] is None or not _is_weighing(grid, off, int(rows[at])):
                    raise contradiction(table, at, name, HOME)
            strays[at] = Stray(tested, tested, int(rows[at]))
    return strays


def _is_weighing(grid: Grid, tested: dict[str, Any], row: int) -> bool:
    return row in grid.used_up(grid.encode([tested]), [row])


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


def _present(space: Catalogue) -> Features:
    """The catalogue's features, with the rows that were added and edited."""
    features, rows = space.features, space.schema.sample()
    frame = space.table() if features.frame.width else features.frame
    ids = frame.get_column(features.id_name or "", default=None)
    return replace(features, numbers=rows.numbers, codes=rows.codes, ids=ids, frame=frame)
