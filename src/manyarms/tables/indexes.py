"""The index of a pandas frame, in memory or in Parquet, as columns and ids."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from manyarms.tables.columns import is_category
from manyarms.tables.table import Table

_UNNAMED_LEVEL = re.compile(r"__index_level_\d+__")


def with_index(table: Table, levels: Sequence[pl.Series]) -> Table:
    """Add the levels as columns. A single level of distinct names or whole numbers gives the ids.

    A level without a name, whose own is "", is kept only as ids of text. Numbers in it are
    the positions that the rows once had.
    """
    if len(levels) == 1:
        level = levels[0]
        is_text = is_category(level.dtype)
        is_ids = is_text or (level.name and level.dtype.is_integer())
        name = level.name or "id"
        if is_ids and not table.find(name) and level.drop_nulls().n_unique() == len(level):
            cells = pl.DataFrame([level.alias(name), *table.cells])
            return replace(table, cells=cells, index=name)
    named = {level.name: level for level in levels if level.name not in ("", *table.cells.columns)}
    return replace(table, cells=pl.DataFrame([*named.values(), *table.cells])) if named else table


def parquet_index(
    cells: pl.DataFrame, metadata: Mapping[str, str], first: int = 0, count: int | None = None
) -> tuple[pl.DataFrame, list[pl.Series]]:
    """Part the columns from the index that pandas stored among them, or in the metadata.

    `cells` may be only the rows from `first`, of a file that has `count`.
    """
    try:
        stored = list(json.loads(metadata["pandas"])["index_columns"])
    except (LookupError, TypeError, ValueError):
        stored = list(filter(_UNNAMED_LEVEL.fullmatch, cells.columns))
    levels = []
    for level in stored:
        if isinstance(level, dict):
            numbers = range(level["start"], level["stop"], level["step"])
            if level["name"] is not None and len(numbers) == (count or len(cells)):
                levels.append(pl.Series(str(level["name"]), numbers[first : first + len(cells)]))
        elif level in cells.columns:
            levels.append(cells[level].alias("" if _UNNAMED_LEVEL.fullmatch(level) else level))
            cells = cells.drop(level)
    return cells, levels
