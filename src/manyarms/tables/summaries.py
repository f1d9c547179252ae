"""Rows that are not data, but sum up other rows or comment on them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.errors import InputError
from manyarms.tables.header import NUMBER, mentions
from manyarms.tables.numbers import parse_numbers
from manyarms.tables.table import UNNAMED, Table, as_text, listing

Rows = NDArray[np.intp]

_TOTAL = r"(?:grand |sub[ -]?)?totals?|(?:zwischen|gesamt)?summe|gesamt(?:ergebnis)?|[合小総]計"
_STATISTIC = r"sum|average|avg|mean|median|st\.? ?dev|std|sd|min|max|count|all|overall"
_LABEL = rf"(?i)^({_TOTAL}|{_STATISTIC})(?:$|[: ])| ({_TOTAL}|{_STATISTIC}):?$"
_FOOTNOTE = re.compile(
    r"```|[#*] |\(?\d+ (rows?|records?)|(source|notes?):|(export|generat)ed ", re.I
)
_LAST_ROWS = 10
LABEL_COLUMNS = 8
_LEADING_COLUMNS = 30
_PATTERNS = 8
# How many numbers must add up before that is taken for more than chance: beside a label, in a
# column that was asked for, and otherwise.
_FEW, _SOME, _MANY = 2, 3, 6


class _Evidence(NamedTuple):
    """How many numbers some rows give the sum of, and how many the mean of."""

    summed: int = 0
    averaged: int = 0


def without_summaries(table: Table, expect: Sequence[str], texts: Mapping[str, pl.Series]) -> Table:
    """Skip footnotes, totals and subtotals. Refuse a row that may or may not be one.

    `texts` has the cells of each column of text among the first `LABEL_COLUMNS`, in any order.
    """
    if len(table) < 2 or table.cells.width < 2:
        return table
    asked = [name for name in table.cells.columns if expect and mentions([name], expect)]
    leading = [name for name in table.cells.columns[:LABEL_COLUMNS] if name in texts]
    labelled = [name for name in leading if texts[name].str.contains(_LABEL).any()]
    table = _skip(table, _outside(table), "text beside the table")
    # Each pass removes one level: the innermost subtotals must go before the outer ones add up.
    for _ in range(_PATTERNS):
        before = len(table)
        for rows, what in _bottom_rows(table):
            table = _skip(table, rows, what)
        table = _skip(table, _labelled(table, asked, labelled), "a summary")
        table = _skip(table, _unlabelled(table, asked), "a summary")
        if len(table) == before:
            break
    return _skip(table, _bare_totals(table, asked), "a summary")


def _skip(table: Table, rows: Sequence[int] | Rows, what: str) -> Table:
    if len(rows) == 0:
        return table
    lines = listing(map(table.line, rows), 5)
    which = f"row {lines}, which holds" if len(rows) == 1 else f"rows {lines}, which each hold"
    kept = table.take(np.delete(np.arange(len(table)), rows))
    return replace(kept, notes=(*table.notes, f"{table.name}: skipped {which} {what}."))


def _is_number(cell: object) -> bool:
    return bool(NUMBER.fullmatch(str(cell).split()[0].strip("%$€£¥")))


def _outside(table: Table) -> Rows:
    """Rows whose only cells are in columns that have no name and are mostly empty."""
    cells = table.cells
    unnamed = (name for name in cells.columns if name.startswith(UNNAMED))
    spare = [name for name in unnamed if 2 * cells[name].count() < len(cells)]
    if not 0 < len(spare) < cells.width:
        return np.empty(0, np.intp)
    empty = cells.drop(spare).select(pl.all_horizontal(pl.all().is_null()))
    return np.flatnonzero(empty.to_series().to_numpy())


def _bottom_rows(table: Table) -> Iterator[tuple[list[int], str]]:
    """Footnotes and labelled totals at the end, from the last upwards."""
    body = table.cells
    for row in reversed(range(1, len(body))[-_LAST_ROWS:]):
        cells = [None if cell is None else str(cell) for cell in body.row(row)]
        at, label = next((at, cell) for at, cell in enumerate(cells) if cell)
        if _is_number(label) and not _FOOTNOTE.match(label):
            return
        if (as_text(body.to_series(at)) == label).sum() > 1:
            return
        word, blanks = label.rstrip(":"), cells.count(None)
        is_statistic = None in cells[:-1] and len(body) > _LAST_ROWS
        is_apart = table.line(row) > table.line(row - 1) + 1 == table.line(0) + row
        if all(_is_number(cell) for cell in cells[at + 1 :] if cell) and re.fullmatch(
            f"{_TOTAL}|{_STATISTIC}" if is_statistic else _TOTAL, word, re.IGNORECASE
        ):
            yield [row], "a summary"
        elif (_FOOTNOTE.match(label) and 2 * blanks >= len(cells)) or (
            is_apart and blanks == len(cells) - 1 and _full_columns(body.head(row)) > 1
        ):
            yield [row], "a footnote"
        else:
            return


def _full_columns(cells: pl.DataFrame) -> int:
    return cells.null_count().row(0).count(0)


def _labelled(table: Table, asked: Sequence[str], labelled: Sequence[str]) -> Rows:
    """Rows such as `XPhos Total` or `Mean`. A level can have such a name, so more must show it."""
    for column in map(table.cells.get_column, labelled):
        rows = np.flatnonzero(column.str.contains(_LABEL).fill_null(False).to_numpy())
        if not 0 < len(rows) < len(table):
            continue
        labels = column[rows].str.to_lowercase()
        words = labels.str.extract(_LABEL, 1).fill_null(labels.str.extract(_LABEL, 2))
        # Columns that only these rows leave empty.
        gaps = [
            other.name
            for other in table.cells[:, :LABEL_COLUMNS]
            if other.name not in asked and 0 < other.null_count() == other[rows].null_count()
        ]
        gapped = table.cells[rows].select(pl.any_horizontal(False, pl.col(gaps).is_null()))
        found = np.zeros(len(rows), np.bool_)
        for word in words.unique():
            group = (words == word).to_numpy()
            evidence = _evidence(table, rows[group], asked, skip=rows)
            if sum(evidence) >= (_FEW if asked else _MANY) or (
                re.fullmatch(_TOTAL, word) and gaps and gapped.to_series().filter(group).all()
            ):
                found |= group
        # A row of standard deviations is known by the row of means next to it.
        runs = np.cumsum(np.diff(rows, prepend=-2) > 1)
        beside = np.isin(runs, runs[found]) & (np.bincount(runs)[runs] < _MANY)
        for word in words.unique():
            group = (words == word).to_numpy()
            found |= group & beside[group].all()
        if found.any():
            return rows[found]
    return np.empty(0, np.intp)


def _gaps(table: Table, asked: Sequence[str]) -> pl.DataFrame:
    """Where the columns that describe most rows are empty."""
    blanks = table.cells[:, :_LEADING_COLUMNS].null_count().row(0, named=True)
    names = [n for n, count in blanks.items() if 0 < 2 * count <= len(table) and n not in asked]
    return table.cells.select(pl.col(names).is_null())


def _unlabelled(table: Table, asked: Sequence[str]) -> Rows:
    """Rows that leave the same columns empty, and whose numbers are sums or means of the others."""
    gaps, last = _gaps(table, asked), np.array([len(table) - 1], np.intp)
    if gaps.width:
        gapped = np.flatnonzero(gaps.select(pl.any_horizontal(pl.all())).to_series().to_numpy())
        patterns = gaps[gapped].hash_rows().to_numpy()
        kinds, counts = np.unique(patterns, return_counts=True)
        common = kinds[np.argsort(-counts, kind="stable")[:_PATTERNS]]
        for kind in dict.fromkeys([*common, *patterns[-1:]]):
            rows = gapped[patterns == kind]
            empty = list(compress(gaps.columns, gaps.row(int(rows[0]))))
            outer = gaps.select(pl.all_horizontal(empty)).to_series().to_numpy()
            summed, averaged = _evidence(table, rows, asked, skip=np.flatnonzero(outer))
            # One control with no additive may well have the mean yield.
            if asked and (len(rows) > 1 or len(empty) > 1):
                summed += averaged
            if summed >= (_SOME if asked else _MANY):
                return np.asarray(rows)
    return last if _evidence(table, last, asked, skip=last).summed >= _MANY else last[:0]


def _evidence(table: Table, rows: Rows, asked: Sequence[str], skip: Rows) -> _Evidence:
    """The best evidence of any column, or none if one of the rows' numbers is not a summary."""
    names = list(dict.fromkeys([*asked, *table.cells.columns[:_LEADING_COLUMNS]]))
    best, cells = _Evidence(), table.cells[names][rows]
    for name in names:
        filled = cells[name].drop_nulls()
        if len(filled) == 0 or not any(map(_is_number, filled[:_LAST_ROWS])):
            continue
        try:
            values = parse_numbers(table, name).values.cast(pl.Float64).to_numpy()
        except InputError:
            continue
        if name not in asked and values[1] - values[0] == 1 and (np.diff(values) == 1).all():
            # It numbers the summaries too.
            continue
        decimals = as_text(cells[name]).str.extract(r"[.,](\d+)\D*$").str.len_chars().fill_null(0)
        evidence = _adds_up(values, rows, skip, 0.1 ** decimals.to_numpy())
        if evidence is None:
            return _Evidence()
        if (name in asked or not asked or evidence.summed >= _MANY) and 2 * len(filled) >= len(
            rows
        ):
            best = max(best, evidence, key=sum)
    return best


def _adds_up(
    values: NDArray[np.float64], rows: Rows, skip: Rows, steps: NDArray[np.float64]
) -> _Evidence | None:
    """Compare each row with the rows above it, below it and all, as far as the next skipped one."""
    stated, known = values[rows], np.isfinite(values)
    known[skip] = False
    # Rows of summaries next to each other share a block.
    starts = skip[np.diff(skip, prepend=-2) > 1]
    edges = np.concatenate([[0], starts, [len(values)]])
    run = np.searchsorted(starts, rows, side="right")
    blocks = [(edges[run - 1], rows), (rows, edges[run + 1]), (0 * rows, 0 * rows + len(values))]
    cuts = np.union1d(edges, rows)

    def by_block(each: NDArray[Any]) -> list[NDArray[np.float64]]:
        running = np.append(0, np.add.reduceat(each, cuts[:-1], dtype=np.float64).cumsum())
        return [np.diff(running[np.searchsorted(cuts, block)], axis=0)[0] for block in blocks]

    parts, most = np.where(known, values, 0), np.abs(stated) / 100
    slack = np.minimum(steps / 2, most) + 1e-9 * np.abs(stated)
    open_rows = np.isfinite(stated)
    summed = averaged = 0
    with np.errstate(all="ignore"):
        totals, lengths = np.array(by_block(parts)), np.array(by_block(known))
        gaps, are_means = np.abs(totals - stated), np.abs(totals / lengths - stated) <= slack
        if (open_rows & ~((gaps <= most) | are_means).any(axis=0)).any():
            return None  # nearly always, so the rest is seldom worked out
        # The parts may have been rounded as well, unless they are whole.
        rounded = bool((parts % 1).any())
        data = np.flatnonzero(known)
        varied = np.append(0, np.cumsum(np.diff(parts[data], prepend=parts[data[:1]]) != 0))
        for block, total, gap, is_mean, count, size in zip(
            blocks, totals, gaps, are_means, by_block(parts != 0), by_block(np.abs(parts)),
            strict=True,
        ):  # fmt: skip
            start, stop = np.searchsorted(data, block)
            is_sum = open_rows & (gap <= np.minimum(slack * np.sqrt(1 + count * rounded), most))
            is_mean &= open_rows & ~is_sum
            # Gains and losses that cancel often add up to one of their own by chance.
            summed += count[is_sum & (2 * np.abs(total) > size) & (count > 1)].sum()
            averaged += count[is_mean & (varied[stop] > varied[np.minimum(start + 1, stop)])].sum()
            open_rows &= ~is_sum & ~is_mean
    return None if open_rows.any() else _Evidence(int(summed), int(averaged))


def _bare_totals(table: Table, asked: Sequence[str]) -> list[int]:
    """Numbers that stand alone, where every other row says what was tested.

    One that is far larger than any result and near their sum is a total that is out of date.
    Any other is refused.
    """
    others = table.cells.drop(asked)
    if not asked or others.width == 0 or not all(others.null_count().row(0)):
        return []
    bare = others.select(pl.all_horizontal(pl.all().is_null())).to_series()
    rows = np.flatnonzero(bare.to_numpy())
    if len(rows) == 0 or 2 * len(rows) > len(table):
        return []
    if _full_columns(others.filter(~bare)) < 2 and not any(_evidence(table, rows, asked, rows)):
        return []
    totals: list[int] = []
    for row in rows.tolist():
        filled = [name for name in asked if table.cells[row, name] is not None]
        if len(filled) != 1 or not _is_number(cell := table.cells[row, filled[0]]):
            continue
        sizes = np.abs(parse_numbers(table, filled[0]).values.to_numpy())
        rest = np.nan_to_num(np.delete(sizes, rows))
        if totals or not (sizes[row] > 2 * rest.max() and 2 / 3 < rest.sum() / sizes[row] < 3 / 2):
            raise InputError(
                f"{table.place(row)} holds {cell} and nothing else, so it could be a total or a "
                "result. Delete the row, or say what was tested: write 'none' for a control."
            )
        totals.append(row)
    return totals
