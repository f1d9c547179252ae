"""A column of rewards: numbers, cells still empty, and tests that failed."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.tables.numbers import check_numbers, not_a_number, parse_numbers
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
    values, unread = parse_numbers(table, name)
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
    return Rewards(values.cast(pl.Float64).to_numpy(writable=True), failed, started)
