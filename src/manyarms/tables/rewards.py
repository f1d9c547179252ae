"""A column of rewards: numbers, limits such as `<5`, cells still empty, and tests that failed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.errors import InputError
from manyarms.tables.numbers import UNITS, check_numbers, not_a_number, parse_numbers, plain_unit
from manyarms.tables.scales import Scale, common_scale, scale_of
from manyarms.tables.table import Table, as_text, first, folded, without_unit

FAILED = ("failed", "fail")
PENDING = ("pending", "tbd")
SIGNS = {-1: "<", 0: "", 1: ">"}
_MOST_UNITS = 100
_LIMIT = r"^\s*([<≤≦⩽＜]|[>≥≧⩾＞])=?\s*([-+−$€£¥.,]*\d.*)"
_TRUTH = {"yes": 1.0, "no": 0.0}
_INITIALS = ({"y": 1.0, "n": 0.0}, {"t": 1.0, "f": 0.0})


class Rewards(NamedTuple):
    """One entry per row."""

    values: NDArray[np.float64]
    """NaN where there is no result."""
    failed: NDArray[np.bool_]
    """Where the cell says `failed`."""
    started: NDArray[np.bool_]
    """Where the cell says `pending`, rather than being empty."""
    censored: NDArray[np.int64]
    """-1 where the cell says that the reward was at most its value, 1 for at least, or else 0."""
    unit: str | None = None
    """As the cells or the header give it."""

    @property
    def known(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)

    @property
    def pending(self) -> NDArray[np.bool_]:
        """Where there is neither a result nor a failure."""
        return np.isnan(self.values) & ~self.failed


def read_rewards(table: Table, column: str, *, limits: bool = False) -> Rewards:
    """Read numbers such as `1,5` and `85%` (which is 85), yes or no, blanks, `NA` and `failed`.

    With `limits`, also read results at a limit of the measurement, such as `<5` and `≥ 100`.
    """
    name = table.column(column)
    plain, censored = _without_signs(table, name) if limits else (table, np.zeros(len(table), int))
    values, unread, units = parse_numbers(plain, name)
    unit = _one_unit(table, name, units or _units_beside(table, name, values))
    failed = started = np.zeros(len(table), np.bool_)
    if unread.any():
        words = as_text(table.cells[name]).str.strip_chars().str.to_lowercase().fill_null("")
        if values.null_count() == len(values):
            # A lone F or N may as well stand for "failed" or "not run".
            truths = next((it for it in _INITIALS if next(iter(it)) in words), _TRUTH)
            values = words.replace_strict(truths, default=None, return_dtype=pl.Float64)
        unknown = unread & values.is_null() & ~words.is_in([*FAILED, *PENDING])
        if unknown.any():
            remedy = (
                "Write a number (0 if the test gave nothing), a limit such as <5, or 'failed' if "
                "the test went wrong. Leave it empty if there is no result yet."
            )
            raise not_a_number(table, first(unknown), name, remedy)
        failed, started = words.is_in(FAILED).to_numpy(), words.is_in(PENDING).to_numpy()
    check_numbers(table, values, blanks=True)
    numbers = values.cast(pl.Float64).to_numpy(writable=True)
    return Rewards(numbers, failed, started, censored, unit)


def _without_signs(table: Table, name: str) -> tuple[Table, NDArray[np.int64]]:
    """The table with 5 for `<5` in this column, and `Rewards.censored`."""
    cells = table.cells[name]
    if cells.dtype != pl.String or not cells.str.contains(_LIMIT).any():
        return table, np.zeros(len(table), np.int64)
    is_above = cells.str.extract(_LIMIT).str.contains("[>≥≧⩾＞]")
    plain = table.cells.with_columns(cells.str.replace(_LIMIT, "$2"))
    return replace(table, cells=plain), (2 * is_above.cast(pl.Int64) - 1).fill_null(0).to_numpy()


def read_rewards_together(
    tables: Sequence[Table], column: str, earlier: Scale | None = None
) -> tuple[list[Rewards], Scale]:
    """Read each table's rewards and limits, and refuse them unless they share one unit and scale.

    `earlier` is the scale of rewards already held: what this gave before, or `scale_of` them.
    The scale that is returned covers those too.
    """
    seen = {(table.separator, table.decimal_mark) for table in tables if table.decimal_mark}
    seen |= set(earlier["decimal_marks"].items() if earlier else ())
    separators = [separator for separator, _ in seen]
    marks = {separator: mark for separator, mark in seen if separators.count(separator) == 1}
    read, scales = [], []
    for table in tables:
        marked = replace(table, usual_mark=marks.get(table.separator))
        rewards = read_rewards(marked, column, limits=True)
        read.append(rewards)
        if table.sheets is None:
            scales.append(_scale(table, rewards))
        else:
            for sheet in table.sheets.unique(maintain_order=True):
                part = table.take(np.flatnonzero((table.sheets == sheet).to_numpy()))
                part = replace(part, usual_mark=table.decimal_mark)
                scales.append(_scale(part, read_rewards(part, column, limits=True)))
    return read, {**common_scale(scales, earlier), "decimal_marks": marks}


def _scale(table: Table, rewards: Rewards) -> Scale:
    place = table.place(np.nanargmax(np.abs(rewards.values))) if rewards.known.any() else table.name
    return scale_of(rewards.values, place, rewards.unit)


def _units_beside(table: Table, name: str, values: pl.Series) -> dict[str, int]:
    """The first row with each unit, where a column such as `yield unit` or `unit` gives them."""
    names = table.cells.columns
    own = rf"{re.escape(without_unit(folded(name)))}_units?"
    after = names[names.index(name) + 1 :][:1]
    for column in (it for it in names if re.fullmatch(own, folded(it)) or it in after):
        if re.fullmatch(f"units?|{own}", folded(column)):
            cells = as_text(table.cells[column]).set(values.is_null(), None)
            rows = (cells.is_first_distinct() & cells.is_not_null()).arg_true()[:_MOST_UNITS]
            # A bare `unit` may be a piece of equipment.
            if folded(column) not in ("unit", "units") or cells.str.contains(f"^({UNITS})$").any():
                firsts = {plain_unit(cells[row]): row for row in reversed(rows.to_list())}
                return dict(sorted(firsts.items(), key=lambda it: it[1]))
    return {}


def _one_unit(table: Table, name: str, written: Mapping[str, int]) -> str | None:
    """The unit that a column's cells and header agree on."""
    brackets = re.search(r".[(\[]([^(\[]+)[)\]]$", name)
    bare = re.search(rf".[ _/]({UNITS}|pct|percent)$", name)
    named = brackets[1] if brackets else "%" if "%" in name else bare[1] if bare else ""
    header = table.units.get(name, named).strip("()[] -")
    header = "%" if "%" in header else plain_unit(header)
    # Beside a unit in the cells, other words in brackets are a remark, such as (by NMR).
    stated = [header] if header and (not written or re.fullmatch(UNITS, header)) else []
    units = list(dict.fromkeys([*stated, *written]))
    if len(units) > 1:
        row = written[units[1]]
        raise InputError(
            f"{table.place(row, name)}: {table.cells[name][row]!r} is in {units[1]}, but the "
            f"column is in {units[0]}. Convert the rewards to one unit."
        )
    return units[0] if units else None
