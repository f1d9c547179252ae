"""A table's own cells, in one Arrow file for each shard."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from manyarms.features.shards import by_shard
from manyarms.protocols import Ints
from manyarms.tables import Table

_LINE = " line"  # no column of a text file starts with a space


class Part(NamedTuple):
    """What is known of a shard's cells without reading them."""

    file: str
    rows: int
    untyped: bool
    separator: str
    source: str
    """The file that they came from."""


@dataclass(frozen=True, eq=False)
class _Gathered(Table):
    """Rows that messages name by the file that each came from."""

    files: pl.Series | None = None

    def take(self, rows: Any) -> Table:
        assert self.files is not None
        return replace(cast(_Gathered, super().take(rows)), files=self.files[rows])

    def place(self, row: int | np.integer, column: str | None = None) -> str:
        assert self.files is not None
        return Table(self.cells, self.files[int(row)], self.lines).place(row, column)


def to_arrow(table: Table) -> bytes:
    lines = np.arange(len(table)) if table.lines is None else table.lines
    cells = table.cells.with_columns(
        pl.col(pl.Categorical, pl.Enum).cast(pl.String), pl.Series(_LINE, lines, pl.Int64)
    )
    # Later layouts of text keep traces of how it was read, which would change the digest.
    cells.rechunk().write_ipc(buffer := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


def read_part(path: Path, part: Part, columns: Sequence[str]) -> Table:
    """These columns of a shard. One that its file lacks is empty."""
    lazy = pl.scan_ipc(path, glob=False)
    held = lazy.collect_schema()
    wanted = [
        pl.col(name) if name in held else pl.lit(None, pl.String).alias(name) for name in columns
    ]
    cells = lazy.select(*wanted, _LINE).collect()
    lines = cells.drop_in_place(_LINE).to_numpy()
    return Table(cells, part.source, lines, part.untyped, part.separator)


class Cells:
    """The cells of all shards. `locate` gives the path of a shard's file."""

    def __init__(self, name: str, parts: Sequence[Part], columns: Sequence[str], locate: Any):
        self.name, self.parts, self.columns, self._locate = name, parts, tuple(columns), locate
        self.starts: Ints = np.cumsum([0, *(part.rows for part in parts)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def table(self, at: int, columns: Sequence[str] | None = None) -> Table:
        part = self.parts[at]
        return read_part(
            self._locate(part.file), part, self.columns if columns is None else columns
        )

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[Table]:
        return (self.table(at, columns) for at in range(len(self.parts)))

    def take(self, rows: Ints, columns: Sequence[str] | None = None) -> Table:
        """Some rows, which messages name by the file and line that they came from."""
        shards, order = by_shard(self.starts, rows)
        # A few rows would keep all their shard's text alive, unless they were copied.
        tables = [_compact(self.table(at, columns).take(own)) for at, own in shards]
        sources = pl.Series([table.name for table in tables])
        joined = _Gathered(
            pl.concat([table.cells for table in tables], how="vertical_relaxed", rechunk=True),
            self.name,
            np.concatenate([table.lines for table in tables]),
            any(table.untyped for table in tables),
            tables[0].separator,
            files=sources.gather(np.repeat(np.arange(len(tables)), [*map(len, tables)])),
        )
        return joined if order is None else joined.take(order)


def _compact(table: Table) -> Table:
    return replace(table, cells=table.cells.with_columns(pl.col(pl.String) + ""))
