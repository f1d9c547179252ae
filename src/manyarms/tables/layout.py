"""The cells below a header to a `Table`, without the rows that are not data."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.tables.columns import texts_of
from manyarms.tables.dittos import filled_down
from manyarms.tables.header import NUMBER, UNIT, Header, mentions
from manyarms.tables.summaries import LABEL_COLUMNS, without_summaries
from manyarms.tables.table import UNNAMED, Table, check_size
from manyarms.tables.writing import unescaped

# Spaces of every kind, including those of no width that come with text pasted from the web.
SPACES = " \t\n\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
_UNTRIMMED = f"""^([{SPACES}']|="|$)""", f"[{SPACES}]$"


def tidy(
    name: str,
    header: Header,
    body: pl.DataFrame,
    expect: Sequence[str],
    *,
    separator: str = ",",
    mark: str = ".",
    trimmed: bool = False,
) -> Table:
    """Name the columns, trim the cells and drop the rows that are not data."""
    check_size(name, *body.shape)
    first_line, titles = header.row + 2, [_name(cell) for cell in header.titles]
    if header.above and mentions(header.above[-1], expect) and not mentions(titles, expect):
        raise InputError(
            f"{name} has column names in rows {header.row} and {header.row + 1}. "
            "Give each column one name, in one row."
        )
    names = _unique_names(name, titles, first_line - 1, expect)
    if body.width == 0:
        body = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    body.columns = names
    texts = texts_of(body[:, :LABEL_COLUMNS] if trimmed else body)
    if not trimmed and _needs_trimming(texts.values()):
        body = _trimmed(body)
        texts = texts_of(body[:, :LABEL_COLUMNS])
    blanks = body.null_count().row(0)
    kept = [at for at, title in enumerate(titles) if title or blanks[at] < len(body)]
    if not kept:
        raise InputError(f"{name} is empty")
    if len(kept) < body.width:
        body, titles = body[:, kept], [titles[at] for at in kept]
        texts = texts_of(body[:, :LABEL_COLUMNS])
    keep = np.ones(len(body), np.bool_)
    if all(blanks):
        keep &= ~body.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    # Files joined end to end repeat their header.
    if body.width > 1 and all(isinstance(dtype, pl.String) for dtype in body.dtypes):
        for row in (body.to_series(-1) == titles[-1]).arg_true():
            keep[row] &= [cell or "" for cell in body.row(row)] != titles
    titled = any(cell.strip() for record in header.above for cell in record)
    notes = [f"{name}: the table starts at row {header.row + 1}."] if titled else []
    rows = np.flatnonzero(keep)
    if units := _units(body[rows[:2]]):
        notes.append(f"{name}: skipped row {first_line + rows[0]}, which holds units.")
        keep[rows[0]], rows = False, rows[1:]
    table = Table(
        body if keep.all() else body.filter(keep),
        name,
        np.add(rows, first_line, out=rows),
        untyped=True,
        separator=separator,
        notes=tuple(notes),
        units=units,
        parsed_mark=mark,
    )
    return filled_down(without_summaries(table, expect, texts), expect)


def _needs_trimming(texts: Collection[pl.Series]) -> bool:
    if not texts:
        return False
    cells = pl.concat(texts).to_frame()
    # Apart, each pattern is anchored and reads one character of a cell.
    ends = (pl.first().str.contains(it).any() for it in _UNTRIMMED)
    return bool(cells.select(pl.any_horizontal(ends)).item())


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
    if given and all(map(NUMBER.fullmatch, given)) and given not in counting:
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


def _units(top: pl.DataFrame) -> dict[str, str]:
    """Each column's unit, if the first of these two rows is a row of units."""
    if len(top) < 2 or top.width < 2:
        return {}
    under, below = ([None if cell is None else str(cell) for cell in row] for row in top.rows())
    if all(UNIT.fullmatch(cell) for cell in under if cell) and any(
        unit and (NUMBER.fullmatch(cell) if cell else unit != "-")
        for unit, cell in zip(under, below, strict=True)
    ):
        return {name: unit for name, unit in zip(top.columns, under, strict=True) if unit}
    return {}
