"""A table's cells, with what is needed to name any of them in a message."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms import limits
from manyarms.errors import InputError, UnknownError

UNNAMED = "unnamed_"


@lru_cache(maxsize=2 * limits.COLUMNS)
def folded(name: str) -> str:
    """A column's name without its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def without_unit(name: str) -> str:
    """A folded name without the unit in brackets at its end, as in `yield_(%)`."""
    return re.sub(r"(?<=[^_])_?[(\[][^(\[]*[)\]]$", "", name)


def loosely(level: str) -> str:
    """A level without the differences that are usually slips of typing."""
    return " ".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(text if len(text) <= 200 else f"{text[:200]}…" for text in texts[:most]) + rest


def check_size(name: str, rows: int, columns: int) -> None:
    """Refuse a table past the stated limits."""
    limits.check_limit(f"rows in {name}", rows, limits.ROWS)
    limits.check_limit(f"columns in {name}", columns, limits.COLUMNS)
    limits.check_limit(f"cells in {name}", rows * columns, limits.CELLS)


def first(mask: pl.Series) -> int:
    """The position of the first true entry."""
    return int(mask.arg_true()[0])


def as_text(column: pl.Series) -> pl.Series:
    """A column as text, with whole numbers written without a decimal point."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InputError(f"column {column.name!r} holds {column.dtype}, not text") from None


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of cells. An empty cell is null."""

    cells: pl.DataFrame
    """Trimmed text, as typed, from a text file or workbook; otherwise the source's own types.

    A large file's plain numbers may be numbers already: see `read_table`.
    """
    name: str = "the table"
    lines: NDArray[np.int64] | None = None
    """Each row's number as a spreadsheet shows it. Without these, rows count from 0."""
    untyped: bool = False
    """Whether text in the cells may stand for numbers, as in a CSV file."""
    separator: str = ","
    notes: tuple[str, ...] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    """What a row of units under the header says of each column."""
    usual_mark: str | None = None
    """The decimal mark of related files, for numbers that would otherwise be ambiguous."""
    sheets: pl.Series | None = None
    """Each row's sheet, in a table that joins several."""
    index: str | None = None
    """The column that was a frame's index, if it can serve as the ids."""
    parsed_mark: str = "."
    """The decimal mark that the file gave to cells which are numbers already."""

    def __len__(self) -> int:
        return self.cells.height

    def line(self, row: int | np.integer) -> int:
        """The number by which the user knows a row."""
        return int(row if self.lines is None else self.lines[row])

    def place(self, row: int | np.integer, column: str | None = None) -> str:
        """Such as "plate.csv, row 7, column 'yield'"."""
        sheet = "" if self.sheets is None else f", sheet {self.sheets[int(row)]!r}"
        cell = f", column {column!r}" if column else ""
        return f"{self.name}{sheet}, row {self.line(row)}{cell}"

    def find(self, name: str) -> str | None:
        """The column of this name, in any letter case and spacing, or None."""
        spellings = self._spellings.get(folded(name), [])
        if name in spellings:
            return name
        if len(spellings) > 1:
            raise InputError(f"in {self.name}, {name!r} could be any of {listing(spellings)}")
        return spellings[0] if spellings else None

    @property
    def id_column(self) -> str | None:
        """The column of ids when the user names none."""
        return self.find("id") or self.index

    def column(self, name: str) -> str:
        """As `find`, but the column must exist, and its unit in brackets may be left off."""
        if not isinstance(name, str):
            raise InputError(f"a column is named by text, not by {name!r}")
        found = self.find(name)
        if found is not None:
            return found
        names = self.cells.columns
        with_unit = [column for column in names if without_unit(folded(column)) == folded(name)]
        if len(with_unit) != 1:
            columns = listing(names, 30)
            raise UnknownError(f"{self.name} has no column {name!r}. Its columns are: {columns}")
        return with_unit[0]

    def columns(self, names: str | Sequence[str]) -> list[str]:
        """As `column`, for one name or several, without repeats."""
        return list(dict.fromkeys(map(self.column, [names] if isinstance(names, str) else names)))

    def take(self, rows: NDArray[Any]) -> "Table":
        """The rows at these positions, still known by their old numbers."""
        lines = np.arange(len(self)) if self.lines is None else self.lines
        sheets = None if self.sheets is None else self.sheets[rows]
        return replace(self, cells=self.cells[rows], lines=lines[rows], sheets=sheets)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for column in self.cells.columns:
            spellings.setdefault(folded(column), []).append(column)
        return spellings

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark that most of the table's unambiguous numbers use."""
        top = self.cells.head(100_000 // max(self.cells.width, 1))
        texts, parsed = (
            pl.concat([pl.Series(dtype=kind), *(it for it in top if it.dtype == kind)])
            for kind in (pl.String, pl.Float64)
        )
        parsed = parsed.cast(pl.String).str.replace(".", self.parsed_mark, literal=True)
        cells = texts.append(parsed) if self.untyped else texts
        fraction = r"^[-+−]?(0M\d+|\d{4,}M\d+|[\dG]+M(\d{1,2}|\d{4,}))([eE][-+]?\d+)?\s?%?$"
        points, commas = (
            cells.str.contains(fraction.replace("M", f"[{mark}]").replace("G", group)).sum()
            for mark, group in ((".", ","), (",", "."))
        )
        return None if points == commas else "." if points > commas else ","
