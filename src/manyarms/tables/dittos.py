"""Columns that give a value once and mean it for the empty cells below, as merged cells do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.tables.header import mentions
from manyarms.tables.rewards import read_rewards
from manyarms.tables.selection import left_out
from manyarms.tables.table import Table, first

_LEADING_COLUMNS = 30
_MOST = 2 / 3
FILLED = "are read as the value above them"


def filled_down(table: Table, expect: Sequence[str]) -> Table:
    """Fill such columns where the other columns start over in each block. Refuse if in doubt."""
    cells = table.cells[:, :_LEADING_COLUMNS]
    sparse = [c for c in cells if _is_in_blocks(c) and not _is_reward(table, c.name, expect)]
    if not sparse:
        return table
    full = [column for column in cells if not column.has_nulls()]
    keys = [column for column in full if 1 < column.n_unique() <= len(table) / 2]
    asked = [at for at, name in enumerate(cells.columns) if mentions([name], expect)]
    position = cells.get_column_index
    end = max([0, *asked, *(position(key.name) for key in keys)])
    # Inner blocks first, since their values tell the rows of the outer ones apart.
    for column in sorted(sparse, key=pl.Series.null_count):
        starts, at = column.is_not_null(), position(column.name)
        restarts, distinct = _repeats(keys, starts) if at < end else (False, False)
        if restarts and distinct:
            keys.append(column.forward_fill())
            note = f"{table.name}: empty cells in {column.name} {FILLED}."
            table = replace(
                table, cells=table.cells.with_columns(keys[-1]), notes=(*table.notes, note)
            )
            continue
        is_first = all(c.n_unique() in (1, len(c)) for c in full if position(c.name) < at)
        leads = is_first and at < max([end, *(position(other.name) for other in full)])
        is_doubtful = restarts or (leads and column.drop_nulls().is_unique().all())
        if is_doubtful and not left_out(column.to_frame(), from_file=False):
            raise InputError(
                f"{table.place(first(~starts), column.name)} is empty, which could mean 'as above' "
                "or 'none'. Fill in the column, as a workbook's merged cells are lost in CSV."
            )
    return table


def _repeats(keys: Sequence[pl.Series], starts: pl.Series) -> tuple[bool, bool]:
    """Whether most blocks begin as the first does, and whether the rows of each block differ."""
    inner = [key for key in keys if ((key != key.shift()) & ~starts).any()]
    if not inner:
        return False, False
    rows = pl.DataFrame({"key": pl.DataFrame(inner).hash_rows(), "block": starts.cum_sum()})
    blocks = rows.group_by("block", maintain_order=True).agg(pl.col("key").head(2))["key"]
    openings = blocks.hash().to_numpy()
    return bool(np.mean(openings == openings[0]) > _MOST), rows.n_unique() == len(rows)


def _is_in_blocks(column: pl.Series) -> bool:
    """Whether it starts with a value, and most values are followed by a gap and then another."""
    if column.count() < 2 or 3 * column.null_count() < len(column) or column[0] is None:
        return False
    rows = np.flatnonzero(column.is_not_null().to_numpy())
    values = column.drop_nulls()
    changes = (values[1:] != values[:-1]).to_numpy()
    return bool(np.mean(np.diff(rows, append=len(column)) > 1) >= _MOST <= changes.mean())


def _is_reward(table: Table, name: str, expect: Sequence[str]) -> bool:
    if not mentions([name], expect):
        return False
    try:
        read_rewards(table, name, limits=True)
    except InputError:  # one with a slip in it is still no factor
        return bool(table.cells[name].cast(pl.String).str.contains(r"^[-+<>]?\d").any())
    return True
