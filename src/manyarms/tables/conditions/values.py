"""What an expression is worth in each row, and how two such values compare.

A constant has one entry, which stands for every row.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.protocols import Bools, Floats
from manyarms.tables.columns import is_category

# The share of a number that may be binary rounding: 16 units in the last place of a float64.
ROUNDING = 2.0**-48
_SINGLE_ROUNDING = 2.0**-23
_EXACT = 2**53


class Truth(NamedTuple):
    """Where a condition is true, and where it is false. Elsewhere it is unknown."""

    yes: Bools
    no: Bools

    def negated(self) -> "Truth":
        return Truth(self.no, self.yes)

    def both(self, other: "Truth") -> "Truth":
        return Truth(self.yes & other.yes, self.no | other.no)

    def either(self, other: "Truth") -> "Truth":
        return Truth(self.yes | other.yes, self.no & other.no)


@dataclass(frozen=True, eq=False)
class Numbers:
    """Numbers, each with how far binary rounding may have moved it. NaN is missing."""

    values: Floats
    error: Floats
    integers: Any = None
    """The values as Python's integers, if some are too large for a float to hold."""
    dated: bool = False
    """Whether they are dates, as microseconds."""

    @cached_property
    def low(self) -> Any:
        return self.values - self.error if self.integers is None else self.integers

    @cached_property
    def high(self) -> Any:
        return self.values + self.error if self.integers is None else self.integers

    def snapped(self) -> Floats:
        """The values, with those that only rounding keeps from a whole or a half put there."""
        nearest = np.round(2 * self.values) / 2
        return np.where(np.abs(self.values - nearest) <= self.error, nearest, self.values)


class Text(NamedTuple):
    """Text. A missing category is the empty text, which compares as any other does."""

    cells: pl.Series
    order: pl.Enum | None = None


Value = Truth | Numbers | Text | None
"""None is the literal NULL."""


def rounded(values: Floats, error: Any = 0.0, share: float = ROUNDING) -> Numbers:
    """Numbers with their own rounding added to `error`. Whole numbers have none."""
    size = np.abs(values)
    whole = (np.floor(values) == values) & (size <= _EXACT)
    error = error + np.where(whole, 0.0, share * size)
    return Numbers(values, np.where(np.isfinite(error), error, 0.0))


def of_literal(value: str | float | None) -> Value:
    if value is None:
        return None
    if isinstance(value, str):
        return Text(pl.Series([value]))
    if isinstance(value, bool):
        return Truth(np.array([value]), np.array([not value]))
    return of_list([value])


def of_list(listed: list[Any]) -> Numbers:
    numbers = rounded(np.array(listed, np.float64))
    if not any(type(number) is int and abs(number) > _EXACT for number in listed):
        return numbers
    return Numbers(numbers.values, numbers.error, np.array(listed, object))


def of_column(column: pl.Series) -> Value:
    # Polars would take a name such as `^a$` for a pattern.
    name, dtype, column = column.name, column.dtype, column.alias("")
    if dtype == pl.Object:
        column = pl.Series([None if cell is None else str(cell) for cell in column])
    if is_category(column.dtype):
        order = dtype if isinstance(dtype, pl.Enum) else None
        return Text(column.cast(pl.String).fill_null(""), order)
    if column.dtype == pl.Null:
        return None
    if dtype in (pl.Date, pl.Datetime):
        local = column.cast(pl.Datetime) if dtype == pl.Date else column.dt.replace_time_zone(None)
        ticks = local.dt.epoch("us").cast(pl.Float64).to_numpy()
        return Numbers(ticks, np.zeros(1), dated=True)
    if not dtype.is_numeric() and dtype != pl.Boolean:
        raise InputError(f"the column {name!r} holds {dtype}, not numbers, text or dates")
    values = column.cast(pl.Float64).to_numpy()
    if dtype == pl.Boolean:
        return Truth(values == 1, values == 0)
    if dtype.is_integer() and (np.abs(values) >= _EXACT).any():
        return of_list([np.nan if cell is None else cell for cell in column])
    return rounded(values, share=_SINGLE_ROUNDING if dtype == pl.Float32 else ROUNDING)


def as_truth(value: Value) -> Truth:
    if value is None:
        return Truth(np.array([False]), np.array([False]))
    if not isinstance(value, Truth):
        raise InputError("it is not true or false for each row. Compare it, as in 'temp <= 80'")
    return value


def as_numbers(value: Value, dated: bool = False) -> Numbers:
    """True and false count as 1 and 0. Text is read only as a date, and only if `dated`."""
    if value is None:
        return Numbers(np.array([np.nan]), np.zeros(1), dated=dated)
    if isinstance(value, Text) and dated:
        return as_dates(value, strict=True)
    if isinstance(value, Text):
        raise InputError(
            "it mixes text with numbers. Text goes in 'single quotes' and numbers in none; "
            "TRY_CAST(column AS DOUBLE) reads the numbers in a column of text"
        )
    if isinstance(value, Truth):
        value = Numbers(np.where(value.yes, 1.0, np.where(value.no, 0.0, np.nan)), np.zeros(1))
    if value.dated != dated:
        raise InputError("a date can only be compared with another, such as '2026-01-31'")
    return value


def as_text(value: Value) -> pl.Series:
    if value is None:
        return pl.Series([""])
    if not isinstance(value, Text):
        raise InputError("it uses a number as text. Write CAST(column AS TEXT)")
    return value.cells


def as_dates(text: Text, strict: bool) -> Numbers:
    cells = text.cells.str.replace("T", " ", literal=True)
    # The time of day, or its seconds, may be left off.
    cells = cells.str.replace(r"^[\d-]+$", "$0 00:00").str.replace(r" \d+:\d+$", "$0:00")
    dates = cells.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    if strict:
        check_read(text.cells, dates, "a date such as '2026-01-31'")
    return as_numbers(of_column(dates), dated=True)


def check_read(cells: pl.Series, read: pl.Series, what: str) -> None:
    """Refuse text that was to be read as `what`, and could not be."""
    for cell in cells.filter(read.is_null() & (cells != "")).head(1):
        raise InputError(f"{cell!r:.60} is not {what}")


def is_missing(value: Value) -> Bools:
    if isinstance(value, Text):
        return (value.cells == "").to_numpy()
    return np.isnan(as_numbers(value, is_dated(value)).values)


def is_dated(value: Value) -> bool:
    return isinstance(value, Numbers) and value.dated


def compare(left: Value, sign: str, right: Value) -> Truth:
    """Numbers are equal if rounding may be all that parts them, and then neither is less."""
    if sign == "<>":
        return compare(left, "=", right).negated()
    if sign in (">", "<="):
        less = compare(right, "<", left)
        return less if sign == ">" else less.negated()
    if sign == ">=":
        return compare(left, "<", right).negated()
    if isinstance(left, Text) and isinstance(right, Text):
        return _compare_text(left, sign, right)
    dated = is_dated(left) or is_dated(right)
    if left is None or right is None:
        return as_truth(None)
    one, other = as_numbers(left, dated), as_numbers(right, dated)
    less = Truth(one.high < other.low, one.high >= other.low)
    if sign == "<":
        return less
    return Truth(less.no & (one.low <= other.high), less.yes | (one.low > other.high))


def _compare_text(left: Text, sign: str, right: Text) -> Truth:
    one, other, order = left.cells, right.cells, left.order or right.order
    if sign == "<" and order is not None:
        ranks = [cells.cast(order, strict=False).to_physical() for cells in (one, other)]
        for cells, read in zip((one, other), ranks, strict=True):
            check_read(cells, read, "one of the column's ordered levels")
        return compare(of_column(ranks[0]), sign, of_column(ranks[1]))
    holds = (one < other if sign == "<" else one == other).to_numpy()
    return Truth(holds, ~holds)


def same(left: Value, right: Value) -> Truth:
    """Equality under which missing values are equal, and nothing is unknown."""
    holds = compare(left, "=", right).yes | (is_missing(left) & is_missing(right))
    return Truth(holds, ~holds)


def pick(where: Bools, chosen: Value, other: Value) -> Value:
    """`chosen` in the rows of `where`, and `other` in the rest."""
    given = [value for value in (chosen, other) if value is not None]
    if all(isinstance(value, Truth) for value in given):
        pairs = zip(as_truth(chosen), as_truth(other), strict=True)
        return Truth(*(np.where(where, *pair) for pair in pairs)) if given else None
    if all(isinstance(value, Text) for value in given):
        first, second = as_text(chosen), as_text(other)
        where, at, other_at = np.broadcast_arrays(where, *map(np.arange, map(len, (first, second))))
        return Text(
            pl.concat([first, second.alias(first.name)]).gather(
                np.where(where, at, len(first) + other_at)
            )
        )
    dated = any(map(is_dated, given))
    one, two = as_numbers(chosen, dated), as_numbers(other, dated)
    values, error = np.where(where, one.values, two.values), np.where(where, one.error, two.error)
    if one.integers is None and two.integers is None:
        return Numbers(values, error, dated=dated)
    exact = (it.values.astype(object) if it.integers is None else it.integers for it in (one, two))
    return Numbers(values, error, np.where(where, *exact))
