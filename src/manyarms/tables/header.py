"""Which row of a sheet names its columns."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from manyarms.tables.numbers import UNITS
from manyarms.tables.table import folded, without_unit

TOP_ROWS = 100
"""The header is looked for in this many rows."""
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
UNIT = re.compile(rf"\(.*\)|\[.*\]|{UNITS}|units?:?|:?-+:?")


class Header(NamedTuple):
    """The names of the columns, and where they stand."""

    row: int
    """The last row of the header, from 0."""
    titles: list[str]
    above: Sequence[Sequence[str]]
    """The rows above that one."""


def find_header(top: Sequence[Sequence[str]], expect: Sequence[str]) -> Header:
    """Find the names in the top rows. Where they take two rows, the lower names come first."""
    row = _likeliest_row(top, expect)
    if _continues_below(top, row):
        row += 1
    elif row == 0 or not _continues_above(top, row, expect):
        return Header(row, list(top[row]), top[:row])
    pairs = zip_longest(map(str.strip, top[row - 1]), map(str.strip, top[row]), fillvalue="")
    return Header(row, [_title(upper, lower) for upper, lower in pairs], top[:row])


def _title(upper: str, lower: str) -> str:
    if upper and UNIT.fullmatch(lower):
        return f"{upper} ({lower.strip('()[]')})"
    return lower or upper


def _cells(top: Sequence[Sequence[str]], at: int) -> list[str]:
    return [record[at].strip() if at < len(record) else "" for record in top]


def _continues_below(top: Sequence[Sequence[str]], row: int) -> bool:
    """Whether the next row names columns that this one only groups."""
    upper = [cell.strip() for cell in top[row]]
    last = max((at for at, title in enumerate(upper) if title), default=0)
    grouped = [at for at in range(1, last) if upper[at] in ("", upper[at - 1])]
    if len(top) < row + 3:
        return False
    lower = top[row + 1]
    if not any(
        at < len(lower) and lower[at].strip() and any(_cells(top[row + 2 :], at)) for at in grouped
    ):
        return False
    # A column's name is no number, and does not come again among its values.
    return not any(
        NUMBER.match(cell) or cell in _cells(top[row + 2 :], at)
        for at, cell in enumerate(map(str.strip, lower))
        if cell
    )


def _continues_above(top: Sequence[Sequence[str]], row: int, expect: Sequence[str]) -> bool:
    """Whether the row above names a column for which this one has a gap or only a unit."""
    upper = [cell.strip() for cell in top[row - 1]]
    for at, (title, lower) in enumerate(zip_longest(upper, top[row], fillvalue="")):
        if title and (not lower.strip() or UNIT.fullmatch(lower.strip())):
            if mentions([title], expect) and not mentions(top[row], [title]):
                return True
            if at and not lower.strip() and any(top[row][:at]) and any(_cells(top[row + 1 :], at)):
                return True
    return False


def mentions(record: Sequence[str], names: Sequence[str]) -> int:
    """How many of these column names a row holds."""
    if not names:
        return 0
    # One pass over the whole row, since a table may have thousands of columns.
    cells = re.split(r"_?\0[_']*", folded.__wrapped__("\0".join(["", *set(record), ""])))
    cells += [without_unit(cell) for cell in cells if cell.endswith((")", "]"))]
    return len(set(cells) & set(folded("\0".join(names)).split("\0")))


def _likeliest_row(top: Sequence[Sequence[str]], expect: Sequence[str]) -> int:
    """The first row that has the expected names, or else that spans the columns in use."""
    filled = np.zeros((len(top), max(map(len, top), default=0)), np.bool_)
    for cells, record in zip(filled, top, strict=True):
        cells[: len(record)] = all(map(str.strip, record)) or [*map(bool, map(str.strip, record))]
    counts = filled.sum(axis=1)
    rows = np.flatnonzero(counts).tolist()
    used = np.flatnonzero(4 * filled[rows[len(rows) // 2 :]].sum(axis=0) > len(rows))
    # The first column is often an index without a name.
    needed = used[1:] if len(used) > 1 else used
    shares = (filled[:, needed].sum(axis=1) / max(len(needed), 1)).tolist()

    def merit(row: int) -> tuple[bool, int, bool]:
        spans = shares[row] >= 2 / 3 and not top[row][0].startswith(("# ", "sep="))
        return shares[row] >= 0.5, mentions(top[row], expect), spans

    best = max(rows, key=merit, default=0)
    # Numbers are data, so the header is the row above, although it has gaps.
    above = [row for row in rows if row < best and 2 * counts[row] > counts[best]]
    if above and not mentions(top[best], expect) and any(map(NUMBER.fullmatch, top[best])):
        return above[-1]
    return best
