"""A log's slots, contexts and actions in a bandit's own terms.

A bandit accepts a slot or category that it has never seen, so a log that spells or counts them
differently would be evaluated as another policy with no error. Such a log is converted or refused.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.context_keys import SLOT
from manyarms.bandit.events import context_shape
from manyarms.bandit.loop import Bandit
from manyarms.campaign.export import CONTEXT
from manyarms.campaign.sheets import action_name, action_names, read_contexts
from manyarms.errors import InputError
from manyarms.evaluation.logs import Log
from manyarms.protocols import Ints, Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.tables import read_numbers
from manyarms.tables.table import as_text, first, folded, listing, loosely

NO_SLOT = -1
"""The slot of a single choice, which was part of no slate."""


def slots(bandit: Bandit, log: Log, first_slot: int | None, *, learns: bool) -> Ints:
    """Each row's slot, counted from 0. A bandit that `learns` takes up the log's, if it can."""
    table, column, shape = log.table, log.slot_column, context_shape(bandit)
    known = shape.slots
    if known is None and learns and not shape.fixed and column and table.cells[column].count():
        known = ()
    if known is None:
        return np.full(len(table), NO_SLOT)
    if column is None:
        raise InputError(
            f"the policy fills slates, but {table.name} has no single column called slot or "
            "position. Name the column of slots with --slot (in Python, slot=)"
        )
    given = read_numbers(table, column, blanks=log.from_campaign)
    for row in np.flatnonzero((given < (first_slot or 0)) | (given % 1 > 0) | (given > 2**53))[:1]:
        raise InputError(
            f"{table.place(row, column)}: {given[row]:g} is not a slot. "
            f"Give whole numbers from {first_slot or 0} up"
        )
    if first_slot is None:
        first_slot = 0 if log.from_campaign else _first_slot(log, column, given, known)
    return np.nan_to_num(given - first_slot, nan=NO_SLOT).astype(np.int64)


def _first_slot(log: Log, column: str, given: Any, known: Collection[str]) -> int:
    """Slots from 1 up count from 1, unless they could all be later slots that the policy knows."""
    least, learnt = int(given.min()), [int(slot) for slot in known if slot.isdecimal()]
    if least == 0 or (least == 1 and given.max() > max(learnt, default=0)):
        return least
    raise InputError(
        f"{log.table.place(given.argmin(), column)}: the lowest slot is {least}, so it is unclear "
        "which is a slate's first. Give its number with --first-slot (in Python, first_slot=)"
    )


def contexts(bandit: Bandit, log: Log, *, learns: bool) -> Any:
    """Each row's context as the bandit takes it, or None. One that `learns` takes new keys too."""
    shape = context_shape(bandit, learnt=True)
    unnested = [column for column in log.contexts if column.name not in log.table.cells.columns]
    table = replace(log.table, cells=log.table.cells.with_columns(unnested))
    if learns:
        named = (it for it in log.contexts.columns if it != log.slot_column)
        prefixed = {it: CONTEXT + it for it in named if not folded(it).startswith(CONTEXT)}
        unnamed = [it for it in table.cells.columns if folded(it).startswith(CONTEXT)]
        unnamed = [it for it in unnamed if it not in log.contexts or it == log.slot_column]
        needed = {CONTEXT + key.split(".")[0] for key in (*shape.numbers, *shape.categories)}
        cells = table.cells.drop(it for it in unnamed if it.split(".")[0] not in needed)
        table = replace(table, cells=cells.rename(prefixed))
    given = read_contexts(bandit, table, learnt=not learns)
    if shape.slates and log.from_campaign and (own := table.find(CONTEXT + SLOT)):
        given = pl.DataFrame([*pl.DataFrame(given), as_text(table.cells[own]).alias(SLOT)])
    for name, known in shape.categories.items():
        values = given[name].fill_null("").unique(maintain_order=True).to_list()
        unseen = [value for value in values if value not in known]
        # Ids may all be new. A few levels, each of them repeated, are a vocabulary.
        foreign = len(unseen) == len(values) and 0 < len(known) ** 2 <= bandit.log.trials
        spelt = {loosely(level): level for level in known} if unseen else {}
        for value in unseen:
            if foreign or (loosely(value) in spelt and spelt[loosely(value)] not in values):
                raise InputError(
                    f"{table.place(first(given[name].fill_null('') == value))}: the policy knows "
                    f"{name} as {listing(map(repr, known))}, not as {value!r}. Write it so"
                )
    return given


def played_rows(space: Space, log: Log) -> Ints:
    """The row of each of the log's actions, or -1."""
    column, size = log.table.cells[log.action_column], str(space.schema.size)
    if isinstance(column.dtype, pl.Struct):
        return rows_of(space, column.unique(maintain_order=True).to_list())
    if _is_numbered(space) and size in log.names and "0" not in log.names:
        row = int(np.argmax(log.actions == log.names.index(size)))
        raise InputError(
            f"{log.table.place(row, log.action_column)}: there is no action {size}, since the "
            "policy numbers its actions from 0. If the log counts from 1, subtract 1"
        )
    return rows_of(space, log.names)


def _is_numbered(space: Space) -> bool:
    return not isinstance(space, Catalogue) or space.features.ids is None


def rows_of(space: Space, actions: list[Any]) -> Ints:
    """The rows of a grid's dicts, or of actions as a sheet names them. Unknown ones are -1."""
    if actions and isinstance(actions[0], dict):
        return space.encode(actions).index
    names, size = [*map(action_name, actions)], space.schema.size or 0
    if _is_numbered(space):
        numbers = (int(name) if name.isdecimal() else size for name in names)
        return np.array([number if number < size else -1 for number in numbers], np.int64)
    if isinstance(space, Catalogue) and space.library is not None:  # its ids are not in memory
        known = space.without_unknown(names)[0]
        rows = dict(zip(known, space.encode(known).index.tolist() if known else (), strict=True))
    else:
        rows = dict(zip(action_names(space, np.arange(size)), range(size), strict=True))
    return np.array([rows.get(name, -1) for name in names], np.int64)
