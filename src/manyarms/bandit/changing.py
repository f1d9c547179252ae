"""Changing a bandit's catalogue, and logging each change."""

import os
from collections.abc import Mapping
from typing import Any

from manyarms.bandit import log
from manyarms.bandit.engine import Engine
from manyarms.protocols import Ints
from manyarms.spaces.catalogue.source import is_table


def _as_stored(engine: Engine, given: Any, index: Ints) -> Any:
    """A copy of added or edited rows for the log, which replays to the same features."""
    catalogue = engine.catalogue("a change")
    if isinstance(given, str | os.PathLike | Mapping) or is_table(given):
        return catalogue.table(catalogue.decode(index))
    rows = catalogue.rows(index)
    if rows.sparse is not None:
        return rows.sparse
    return rows.numbers if catalogue.schema.dim else catalogue.decode(index)


def add(engine: Engine, rows: Any) -> list[Any]:
    index = engine.catalogue("add").add(rows, engine.resize)
    engine.rows_changed()
    engine.log.many(log.ADDED, index, change=_as_stored(engine, rows, index))
    return engine.space.decode(index)


def edit(engine: Engine, actions: Any, rows: Any) -> None:
    index = engine.catalogue("edit").edit(actions, rows, engine.resize)
    engine.rows_changed()
    engine.log.many(log.EDITED, index, change=_as_stored(engine, rows, index))


def remove(engine: Engine, actions: Any) -> None:
    engine.log.many(log.REMOVED, engine.catalogue("remove").remove(actions))
    engine.rows_changed()
