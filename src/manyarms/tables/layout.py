"""Which rows of a sheet are the table: its header, and not its title, units or totals."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.tables.numbers import UNITS
from manyarms.tables.table import UNNAMED, Table, as_text, check_size, folded, without_unit
from manyarms.tables.writing import unescaped

TOP_ROWS = 100
"""The header is looked for in this many rows."""
_LAST_ROWS = 10
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_UNIT = re.compile(rf"\(.*\)|\[.*\]|{UNITS}|units?:?|:?-+:?")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|summe|gesamt", re.IGNORECASE)
_SUMMARY = re.compile(r"(sum|average|avg|mean|median|st\.? ?dev|sd|min|max|count):?", re.IGNORECASE)
_FOOTNOTE = re.compile(
    r"```|[#*] |\(?\d+ (rows?|records?)|(source|notes?):|(export|generat)ed ", re.I
)
# Spaces of every kind, including those of no width that come with text pasted from the web.
SPACES = " \t\n\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"


def mentions(record: Sequence[str], names: Sequence[str]) -> int:
    """How many of these column names a row holds."""
    if not names:
        return 0
    # One pass over the whole row, since a table may have thousands of columns.
    cells = re.split(r"_?\0[_']*", folded("\0".join(["", *set(record), ""])))
    cells += [without_unit(cell) for cell in cells if cell.endswith((")", "]"))]
    return len(set(cells) & set(folded("\0".join(names)).split("\0")))


def find_header(top: Sequence[Sequence[str]], expect: Sequence[str]) -> int:
    """The first row that has the expected names, or else that spans the columns in use."""
    filled = [set(compress(range(len(record)), map(str.strip, record))) for record in top]
    rows = [row for row, columns in enumerate(filled) if columns]
    counts = Counter(at for row in rows[len(rows) // 2 :] for at in filled[row])
    used = sorted(at for at, count in counts.items() if 4 * count > len(rows))
    # The first column is often an index without a name.
    needed = set(used[1:] or used)

    def merit(row: int) -> tuple[bool, int, bool]:
        span = len(filled[row] & needed) / max(len(needed), 1)
        spans = span >= 2 / 3 and not top[row][0].startswith(("# ", "sep="))
        return span >= 0.5, mentions(top[row], expect), spans

    best = max(rows, key=merit, default=0)
    # Numbers are data, so the header is the row above, although it has gaps.
    above = [row for row in rows if row < best and 2 * len(filled[row]) > len(filled[best])]
    if above and not mentions(top[best], expect) and any(map(_NUMBER.fullmatch, top[best])):
        return above[-1]
    return best


def tidy(
    name: str,
    top: Sequence[Sequence[str]],
    body: pl.DataFrame,
    expect: Sequence[str],
    *,
    trimmed: bool = False,
) -> Table:
    """Name the columns, trim the cells and drop the rows that are not data.

    `top` is the rows down to the header, and `body` the rest.
    """
    check_size(name, *body.shape)
    header, first_line = top[-1], len(top) + 1
    titles = [_name(cell) for cell in header]
    names = _unique_names(name, titles, first_line - 1, expect)
    if body.width == 0:
        body = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    body.columns = names
    if not trimmed:
        body = _trimmed(body)
    blanks = body.null_count().row(0)
    kept = [at for at, title in enumerate(titles) if title or blanks[at] < len(body)]
    if not kept:
        raise InputError(f"{name} is empty")
    body, titles = body[:, kept], [titles[at] for at in kept]
    keep = np.ones(len(body), np.bool_)
    if all(blanks):
        keep &= ~body.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    if body.width > 1 and set(body.dtypes) == {
        pl.String
    }:  # files joined end to end repeat their header
        for row in (body.to_series(-1) == titles[-1]).arg_true():
            keep[row] &= [cell or "" for cell in body.row(row)] != titles
    titled = any(cell.strip() for record in top[:-1] for cell in record)
    notes = [f"{name}: the table starts at row {len(top)}."] if titled else []
    for row, what in _other_rows(body, np.flatnonzero(keep).tolist()):
        keep[row] = False
        notes.append(f"{name}: skipped row {first_line + row}, which holds {what}.")
    cells = body if keep.all() else body.filter(keep)
    return Table(cells, name, first_line + np.flatnonzero(keep), untyped=True, notes=tuple(notes))


def _trimmed(body: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String)
    body = body.with_columns(text.str.strip_chars(SPACES))
    marked = body.select((text.str.starts_with("'") | text.str.starts_with('="')).any())
    body = body.with_columns(unescaped(pl.col(c.name for c in marked if c.item())))
    return body.with_columns(pl.when(text != "").then(text))


def _name(cell: str) -> str:
    return re.sub(r"^'(?='*[-=+@])", "", " ".join(cell.strip(SPACES).split()))


def _unique_names(name: str, titles: list[str], line: int, expect: Sequence[str]) -> list[str]:
    given = [title for title in titles if title]
    counting = [list(map(str, range(start, start + len(given)))) for start in (0, 1)]
    if given and all(map(_NUMBER.fullmatch, given)) and given not in counting:
        raise InputError(f"{name}, row {line} holds numbers. Add a row of column names above it.")
    names: dict[str, None] = {}
    for at, title in enumerate(titles, 1):
        if title in names and mentions([title], expect):
            raise InputError(f"{name}, row {line} has two columns named {title!r}. Rename one.")
        # Polars would take a name such as ^a$ or * for a pattern.
        title = re.sub(r"^\^(.*)\$$|^\*$", r"\1", title) or f"{UNNAMED}{at}"
        while title in names:
            title = f"{title}_{at}"
        names[title] = None
    return list(names)


def _texts(body: pl.DataFrame, row: int) -> list[Any]:
    return [None if cell is None else str(cell) for cell in body.row(row)]


def _other_rows(body: pl.DataFrame, rows: list[int]) -> list[tuple[int, str]]:
    """A row of units under the header, and totals and footnotes at the bottom."""
    if len(rows) < 2 or body.width < 2:
        return []
    found = []
    under, below = _texts(body, rows[0]), _texts(body, rows[1])
    if all(_UNIT.fullmatch(cell) for cell in under if cell) and any(
        unit and (_NUMBER.fullmatch(cell) if cell else unit != "-")
        for unit, cell in zip(under, below, strict=True)
    ):
        found.append((rows[0], "units"))
    for row in reversed(rows[1:][-_LAST_ROWS:]):
        cells = _texts(body, row)
        at, label = next((at, cell) for at, cell in enumerate(cells) if cell)
        texts = [cell for cell in cells if cell and not _NUMBER.fullmatch(cell.rstrip(" %"))]
        if _NUMBER.fullmatch(label) or (as_text(body.to_series(at)) == label).sum() > 1:
            break
        if len(texts) == 1 and (
            _TOTAL.fullmatch(label)
            or (_SUMMARY.fullmatch(label) and None in cells[:-1] and len(rows) > _LAST_ROWS)
        ):
            found.append((row, "a summary"))
        elif _FOOTNOTE.match(label) and 2 * cells.count(None) >= len(cells):
            found.append((row, "a footnote"))
        else:
            break
    return found
