"""Scores that add up the effects of an action's features, and the layout of those features."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from manyarms.kernels import crossed
from manyarms.protocols import Bools, Codes, Floats, Found, Ints, Rows, Scores

_CELLS_AT_ONCE = 1 << 20


def _room(levels: int) -> int:
    """Slots for the levels and for an unmet one, rounded up so that growth seldom moves them."""
    step = 1 << max(0, levels.bit_length() - 5)
    return (levels // step + 1) * step


@dataclass(frozen=True)
class Side:
    """The features of an action or of a context; see `manyarms.kernels.crossed`."""

    gauge: Floats
    squares: bool
    levels: tuple[int, ...]
    items: bool = False
    """Whether the last categorical column is the row number."""

    @property
    def dim(self) -> int:
        return int(self.gauge.shape[1])

    @cached_property
    def offsets(self) -> Ints:
        runs = [1 + self.dim * (1 + self.squares), *map(_room, self.levels)]
        return np.array([*accumulate(runs)], np.int64)

    @cached_property
    def size(self) -> int:
        return int(self.offsets[-1])

    def slots_in(self, grown: "Side") -> Ints:
        """Where each slot lies once levels have been added."""
        moves = np.concatenate([[0], grown.offsets[:-1] - self.offsets[:-1]])
        slots: Ints = np.arange(self.size) + np.repeat(moves, np.diff(self.offsets, prepend=0))
        return slots

    def codes(self, rows: Rows) -> Codes:
        return np.column_stack([rows.codes, rows.index]) if self.items else rows.codes

    def activate(self, numbers: Floats, codes: Codes, unmet: float) -> tuple[Ints, Floats]:
        """For each row, the slots that may not be 0, and their values."""
        shape = (len(numbers), self.offsets[0] + len(self.levels))
        slots, values = np.empty(shape, np.int64), np.empty(shape)
        numbers, codes = (
            np.array(numbers, np.float64, order="C"),
            np.array(codes, np.int32, order="C"),
        )
        crossed.activate(numbers, codes, self.gauge, self.offsets, unmet, slots, values)
        return slots, values


@dataclass(frozen=True, slots=True)
class Effects(Scores):
    """The sum of `table[i]` over an action's features, for each of n draws."""

    side: Side
    table: Floats

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, which: slice) -> "Effects":
        return Effects(self.side, self.table[which])

    def __neg__(self) -> "Effects":
        return replace(self, table=-self.table)

    def values(self, rows: Rows) -> Floats:
        side, out = self.side, np.empty((len(self), len(rows)))
        crossed.score_rows(
            self.table, rows.numbers, rows.codes, rows.index, side.gauge, side.offsets, out
        )
        return out

    def top(self, rows: Rows, k: int, eligible: Bools | None = None) -> Found:
        if k > 1 or not 0 < len(rows) * len(self) <= 4 * _CELLS_AT_ONCE:
            return Scores.top(self, rows, k, eligible)
        values = self.values(rows)
        if eligible is not None:
            if not eligible.any():
                return Scores.top(self, rows, k, eligible)
            np.copyto(values, -np.inf, where=~eligible)
        best = values.argmax(axis=1)
        return Found(best[:, None], values[np.arange(len(best)), best][:, None])
