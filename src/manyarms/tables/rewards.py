"""A column of rewards: numbers, cells still empty, and tests that failed."""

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
from manyarms.tables.table import Table, as_text, first

FAILED = ("failed", "fail")
PENDING = ("pending", "tbd")
_TRUTH = {"yes": 1.0, "no": 0.0}


class Rewards(NamedTuple):
    """One entry per row."""

    values: NDArray[np.float64]
    """NaN where there is no result."""
    failed: NDArray[np.bool_]
    """Where the cell says `failed`."""
    started: NDArray[np.bool_]
    """Where the cell says `pending`, rather than being empty."""
    unit: str | None = None
    """As the cells or the header give it."""

    @property
    def known(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)

    @property
    def pending(self) -> NDArray[np.bool_]:
        """Where there is neither a result nor a failure."""
        return np.isnan(self.values) & ~self.failed


def read_rewards(table: Table, column: str) -> Rewards:
    """Read numbers such as `1,5` and `85%` (which is 85), yes or no, blanks, `NA` and `failed`."""
    name = table.column(column)
    values, unread, units = parse_numbers(table, name)
    unit = _one_unit(table, name, units)
    failed = started = np.zeros(len(table), np.bool_)
    if unread.any():
        words = as_text(table.cells[name]).str.strip_chars().str.to_lowercase().fill_null("")
        if values.null_count() == len(values):
            values = words.replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)
        unknown = unread & values.is_null() & ~words.is_in([*FAILED, *PENDING])
        if unknown.any():
            remedy = "Write a number, write 'failed', or leave it empty."
            raise not_a_number(table, first(unknown), name, remedy)
        failed, started = words.is_in(FAILED).to_numpy(), words.is_in(PENDING).to_numpy()
    check_numbers(table, values, blanks=True)
    return Rewards(values.cast(pl.Float64).to_numpy(writable=True), failed, started, unit)


def read_rewards_together(
    tables: Sequence[Table], column: str, earlier: Scale | None = None
) -> tuple[list[Rewards], Scale]:
    """Read each table's rewards, and refuse them unless they share one unit and scale.

    `earlier` is the scale of rewards already held: what this gave before, or `scale_of` them.
    The scale that is returned covers those too.
    """
    seen = {(table.separator, table.decimal_mark) for table in tables if table.decimal_mark}
    seen |= set(earlier["decimal_marks"].items() if earlier else ())
    separators = [separator for separator, _ in seen]
    marks = {separator: mark for separator, mark in seen if separators.count(separator) == 1}
    read, scales = [], []
    for table in tables:
        rewards = read_rewards(replace(table, usual_mark=marks.get(table.separator)), column)
        read.append(rewards)
        if table.sheets is None:
            scales.append(_scale(table, rewards))
        else:
            for sheet in table.sheets.unique(maintain_order=True):
                part = table.take(np.flatnonzero((table.sheets == sheet).to_numpy()))
                scales.append(
                    _scale(part, read_rewards(replace(part, usual_mark=table.decimal_mark), column))
                )
    return read, {**common_scale(scales, earlier), "decimal_marks": marks}


def _scale(table: Table, rewards: Rewards) -> Scale:
    place = table.place(np.nanargmax(np.abs(rewards.values))) if rewards.known.any() else table.name
    return scale_of(rewards.values, place, rewards.unit)


def _one_unit(table: Table, name: str, written: Mapping[str, int]) -> str | None:
    """The unit that a column's cells and header agree on."""
    brackets = re.search(r".[(\[]([^(\[]+)[)\]]$", name)
    header = table.units.get(name, brackets[1] if brackets else "").strip("()[] -")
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
