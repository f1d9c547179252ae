"""Decisions as rows for a spreadsheet."""

from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.events import context_shape
from manyarms.bandit.loop import Bandit
from manyarms.campaign.export import CONTEXT, number_columns
from manyarms.protocols import Ints, Space
from manyarms.spaces.catalogue import Catalogue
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


def described(space: Space, frame: pl.DataFrame) -> pl.DataFrame:
    """A frame with an `action` column, with the actions' own columns in plain cells after it."""
    action, at = frame["action"], frame.columns.index("action")
    before, after = frame.get_columns()[:at], frame.get_columns()[at + 1 :]
    if isinstance(action.dtype, pl.Struct):
        own = action.struct.unnest()
        action = pl.Series("action", space.encode(action.to_list()).index)
    elif action.dtype.is_nested():
        own = pl.from_numpy(action.to_numpy(), space.schema.number_names, orient="row")
        return pl.DataFrame([*before, *own, *after])
    elif isinstance(space, Catalogue) and space.features.frame.width and not action.has_nulls():
        own = space.table(action.to_list()).select(~pl.selectors.nested())[:, :_WIDEST]
        own = own.drop("action" if space.features.id_name == "action" else [])
    else:
        own = pl.DataFrame()
    if action.dtype == pl.Object:
        action = pl.Series("action", [None if it is None else str(it) for it in action], pl.String)
    columns = [column.alias(sheet_name(column.name)) for column in own]
    return pl.DataFrame([*before, action, *columns, *after])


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
