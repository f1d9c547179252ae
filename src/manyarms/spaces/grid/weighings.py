"""Which of a grid's actions was meant by amounts that are a little off, as 0.198 is off 0.2."""

from typing import NamedTuple

import numpy as np

from manyarms.protocols import Bools, Codes, Floats, Ints, Rows
from manyarms.spaces.grid.actions import is_on_grid, nearest
from manyarms.spaces.grid.layout import Layout
from manyarms.spaces.grid.region import Region

# A number is a weighing of a level if it is within these shares of a gap, or of the span.
_SHARE_OF_GAP, _SHARE_OF_SPAN = 0.1, 0.01
# On a range, an action that is awaited may be missed by this share of its amount and of the span.
_SHARE_IF_PENDING = 0.05
_TRIES = 64  # to find an action nearby that meets the conditions


class _Rounded(NamedTuple):
    digits: Codes
    slack: Floats
    """How far each number may be from its level."""
    close: Bools
    """Whether a row's numbers all are that near, and the grid has its other levels."""


def _rounded(layout: Layout, rows: Rows) -> _Rounded:
    digits = np.empty((len(rows), len(layout.names)), np.int32)
    digits[:, layout.categorical] = rows.codes
    slack, close = np.empty(rows.numbers.shape), np.ones(len(rows), np.bool_)
    for column, (factor, levels) in enumerate(layout.numbers.items()):
        order, values = np.argsort(levels), rows.numbers[:, column]
        digits[:, factor] = order[at := nearest(levels[order], values)]
        gaps = np.diff(levels[order], prepend=-np.inf, append=np.inf)
        slack[:, column] = _SHARE_OF_GAP * np.minimum(gaps[at], gaps[at + 1])
        if len(levels) == 1:
            slack[:, column] = _SHARE_OF_GAP**2 * 2 * abs(levels[0])
        elif layout.fine[factor]:
            slack[:, column] = max(_SHARE_OF_SPAN * np.ptp(levels), gaps[1] / 2)
        close &= np.abs(values - levels[digits[:, factor]]) <= slack[:, column]
    return _Rounded(digits, slack, close & is_on_grid(layout, digits))


def weighed(layout: Layout, rows: Rows, pending: Rows) -> Ints:
    """For each of `rows`, the action that it is a weighing of, or -1. Pending ones come first."""
    digits, slack, close = _rounded(layout, rows)
    index = np.full(len(rows), -1)
    index[close] = layout.numbering.found(digits[close])
    for column, (factor, levels) in enumerate(layout.numbers.items()):
        if layout.fine[factor]:
            size = np.abs(rows.numbers[:, column]).clip(None, np.ptp(levels))
            slack[:, column] = np.maximum(slack[:, column], _SHARE_IF_PENDING * size)
    free = ~np.isin(pending.index, index)
    for place in np.flatnonzero(~np.isin(index, pending.index)) if free.any() else ():
        apart = np.abs(pending.numbers - rows.numbers[place]) / (slack[place] + 1e-300)
        apart = apart.max(axis=1, initial=0)
        apart[~free | (pending.codes != rows.codes[place]).any(axis=1)] = np.inf
        if apart[best := apart.argmin()] <= 1:
            index[place], free[best] = pending.index[best], False
    return index


def meant_within(region: Region, rows: Rows) -> Ints:
    """Each row's number, or that of the action that it is a weighing of, or -1.

    The parts of a mixture, as weighed, seldom add up. An action as near that does is preferred.
    """
    layout, index = region.layout, rows.index.copy()
    digits, slack, close = _rounded(layout, rows)
    index[close] = layout.numbering.found(digits[close])
    if not (layout.fine.any() and region.clauses):
        return index
    reach = np.where(layout.fine, (_SHARE_OF_SPAN * layout.counts).astype(np.int64), 0)
    for place in np.flatnonzero(close)[~region.holds_for(digits[close])]:
        rng = np.random.default_rng(0)
        shifts = rng.integers(-reach, reach + 1, (_TRIES, len(reach)))
        shifts = (shifts * np.linspace(0, 1, _TRIES)[:, None]).astype(np.int32)
        tries = (digits[place] + shifts).clip(0, layout.counts - 1).astype(np.int32)
        tries = tries[region.moves.mend(tries, np.full(_TRIES, -1), rng)]
        tries = tries[(tries == digits[place])[:, ~layout.fine].all(axis=1)]
        numbers = layout.rows_of(tries, np.full(len(tries), -1)).numbers
        apart = (np.abs(numbers - rows.numbers[place]) / (slack[place] + 1e-300)).max(axis=1)
        if apart.min(initial=np.inf) <= 1:
            index[place] = layout.numbering.found(tries[[apart.argmin()]])[0]
    return index
