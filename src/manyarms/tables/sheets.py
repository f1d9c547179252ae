"""Several sheets of one workbook as one table, such as one for each plate."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.tables.selection import LABEL, left_out
from manyarms.tables.table import Table, check_size, folded, listing


def join_sheets(name: str, tables: Mapping[str, Table]) -> Table:
    """Stack sheets that have the same columns and rows of their own. Refuse any others."""
    tables = {title: table for title, table in tables.items() if len(table)} or tables
    if len(tables) == 1 or not any(map(len, tables.values())):
        return next(iter(tables.values()))
    choose = f"Choose one of {listing(map(repr, tables), 30)} with --sheet"
    spelling = {
        folded(c): c for table in reversed(list(tables.values())) for c in table.cells.columns
    }
    frames = [table.cells.rename(lambda c: spelling[folded(c)]) for table in tables.values()]
    shared = sorted(set.intersection(*(set(frame.columns) for frame in frames)))
    for title, frame in zip(tables, frames, strict=True):
        extra = frame.drop(shared)
        harmless = left_out(extra, from_file=True)
        for column in (c for c in extra.columns if harmless.get(c, LABEL) == LABEL):
            raise InputError(
                f"{name} has several sheets that could be the table, and {title!r} has a column "
                f"{column!r} that another lacks. {choose}, or give them the same columns."
            )
    units: dict[str, str] = {}
    for table in tables.values():
        for column, unit in table.units.items():
            if (other := units.setdefault(spelling[folded(column)], unit)) != unit:
                raise InputError(
                    f"{table.name} has {column!r} in {unit}, but another sheet has it in {other}. "
                    f"{choose}, or convert them to one unit."
                )
    cells = pl.concat(frames, how="diagonal")
    check_size(name, *cells.shape)
    sheets = pl.Series("sheet", list(tables)).gather(
        np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
    )
    if copy := _copy(cells.select(shared or cells.columns), sheets):
        raise InputError(
            f"{name}: most rows of the sheet {copy!r} are also in another, so they could be copies "
            f"or replicates. {choose}, or add a column `plate` that tells them apart."
        )
    lines = np.concatenate([table.lines for table in tables.values() if table.lines is not None])
    notes = tuple(note for table in tables.values() for note in table.notes)
    return Table(cells, name, lines, untyped=True, notes=notes, units=units, sheets=sheets)


def _copy(cells: pl.DataFrame, sheets: pl.Series) -> str | None:
    """A sheet that mostly repeats rows of others, as a backup or a list of the best does."""
    rows = pl.DataFrame({"row": cells.hash_rows(), "sheet": sheets})
    rows = rows.with_columns(again=pl.col("sheet").n_unique().over("row") > 1)
    shares = rows.group_by("sheet", maintain_order=True).agg(pl.col("again").mean())
    return next((sheet for sheet, share in shares.rows() if share > 0.5), None)
