"""Decisions as rows for a spreadsheet."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.events import context_shape
from manyarms.bandit.loop import Bandit
from manyarms.campaign import entries
from manyarms.campaign.export import CONTEXT, number_columns
from manyarms.protocols import Ints, Space
from manyarms.screening.factors import of_grid
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.tables import Table, read_numbers
from manyarms.tables.columns import typed
from manyarms.tables.table import as_text, folded

OWN_COLUMNS = (
    "decision",
    "action",
    "reward",
    "status",
    "propensity",
    "slot",
    "trials",
    "suggested",
    "time",
)
# A table of numbers this wide is an embedding, which nobody reads.
_WIDEST = 200
# A spreadsheet would round a row number beyond this, so a larger grid shows none.
_KEPT = 10**11


def described(space: Space, frame: pl.DataFrame, outcomes: Collection[str] = ()) -> pl.DataFrame:
    """A frame with an `action` column, with the actions' own columns in plain cells after it.

    Their columns for `outcomes` are left out.
    """
    action, at = frame["action"], frame.columns.index("action")
    before, after = frame[:, :at], frame[:, at + 1 :]
    if isinstance(action.dtype, pl.Struct):
        action, own = _combinations(space, action)
    elif action.dtype.is_nested():
        own = pl.from_numpy(action.to_numpy(), space.schema.number_names, orient="row")
        return pl.DataFrame([*before, *own, *after])
    elif isinstance(space, Catalogue) and space.features.frame.width:
        unused: Any = space.library.choice["ignore"] if space.library else ()
        own = _with_own_features(_rows(space, action), frame)
        own = own.drop(*outcomes, *unused, strict=False)
        own = own.drop("action" if space.features.id_name == "action" else [])
    else:
        own = pl.DataFrame()
    if action.dtype == pl.Object:
        action = pl.Series("action", [None if it is None else str(it) for it in action], pl.String)
    after = after.drop(it.name for it in own if it.name in after and it.equals(after[it.name]))
    own = own.rename(sheet_name).rename(lambda name: f"action_{name}" if name in after else name)
    return pl.DataFrame([*before, action, *own, *after])


def _rows(catalogue: Catalogue, action: pl.Series) -> pl.DataFrame:
    """The columns of each action, which are empty for one that is not in the catalogue."""
    listed = np.array([it is not None for it in action], np.bool_)
    rows = catalogue.table([it for it in action if it is not None])
    places = pl.Series(listed.cumsum() - 1).set(pl.Series(~listed), None)
    return rows.select(~pl.selectors.nested())[:, :_WIDEST].select(pl.all().gather(places))


def _with_own_features(rows: pl.DataFrame, frame: pl.DataFrame) -> pl.DataFrame:
    """With the columns of the actions that came with features of their own."""
    if "features" not in frame.columns:
        return rows
    texts = frame["features"]
    places = (frame["action"].is_null() & texts.str.starts_with("{")).arg_true()
    records, columns = entries.parsed(texts.gather(places).to_list()) or [], []
    for column in rows:
        cells = column.to_list() if records else column
        for at, record in zip(places, records, strict=True):
            cells[at] = record.get(column.name)
        columns.append(pl.Series(column.name, cells, strict=False))
    return pl.DataFrame(columns)


def _combinations(space: Space, action: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
    """The row numbers of a grid's actions, and their levels with any molecules or sequences."""
    own, index = action.struct.unnest(), space.encode(action.to_list()).index
    unlisted = pl.Series(index < 0)
    numbers = pl.Series("action", index).set(unlisted | ((space.schema.size or 0) > _KEPT), None)
    if isinstance(space, Grid) and (factors := of_grid(space, "")).columns - {*own.columns}:
        more = factors.cells(space.decode(index[index >= 0])).drop(own.columns)
        places = ((~unlisted).cum_sum().cast(pl.Int64) - 1).set(unlisted, None)
        own = own.hstack(more.select(pl.all().gather(places)))
    return numbers, own


def sheet_name(name: str) -> str:
    return f"action_{name}" if folded(name) in OWN_COLUMNS else name


def action_names(space: Space, rows: Ints) -> list[str]:
    """What a sheet's `action` column says for these rows: a catalogue's ids, or else numbers."""
    return [*map(action_name, space.decode(rows) if isinstance(space, Catalogue) else rows)]


def action_name(action: object) -> str:
    return str(int(action) if isinstance(action, float) and action.is_integer() else action)


def read_contexts(bandit: Bandit, table: Table, *, learnt: bool = False) -> Any:
    """Each row's context as the bandit takes it, from columns such as `hour` or `context_hour`.

    The keys that bear on its choices must have columns. With `learnt`, no others are read.
    """
    needed, shape = context_shape(bandit, learnt=True), context_shape(bandit, learnt=learnt)
    used: set[str] = set()

    def columns(key: str) -> list[str]:
        names = number_columns(key, shape.numbers.get(key, 0))
        if key not in needed.numbers | needed.categories and not (
            table.find(CONTEXT + names[0]) or table.find(names[0])
        ):
            return []
        used.update(found := [table.find(CONTEXT + name) or table.column(name) for name in names])
        return found

    def numbers(names: list[str]) -> Any:
        return np.column_stack([read_numbers(table, it, blanks=shape.flexible) for it in names])

    if needed.length or (shape.length and table.find(f"{CONTEXT}0")):
        return numbers([f"{CONTEXT}{at}" for at in range(shape.length)])
    parts = [
        pl.Series(key, numbers(names) if size else numbers(names)[:, 0])
        for key, size in shape.numbers.items()
        if (names := columns(key))
    ]
    parts += [
        as_text(table.cells[it]).alias(key) for key in shape.categories for it in columns(key)
    ]
    new = [it for it in table.cells.columns if folded(it).startswith(CONTEXT) and it not in used]
    if new and not (shape.fixed or learnt):
        frame = typed(table)[0].select(new).rename(lambda name: name[len(CONTEXT) :])
        if not parts and all(map(str.isdecimal, frame.columns)):
            return frame.to_numpy()
        parts += frame.get_columns()
    return pl.DataFrame(parts) if parts else None
