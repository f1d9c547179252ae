"""The best k rows so far under each of n scores, as heaps with the worst on top.

`values[draw, 0]` is the score to beat. Among equal scores the lowest row is best.
"""

import numpy as np

from manyarms.kernels.compiler import inner, lean_kernel, plain
from manyarms.protocols.data import Bools, Floats, Ints
from manyarms.protocols.found import Found

NO_ROW = 2**62
EVERY_ROW: Bools = np.empty(0, np.bool_)
"""The mask by which kernels admit every row."""


def empty_heaps(n: int, k: int) -> tuple[Floats, Ints]:
    """Values and rows that any real row beats."""
    # `np.full` takes three times as long, which shows in a small round.
    values, rows = np.empty((n, k)), np.empty((n, k), np.int64)
    values.fill(-np.inf)
    rows.fill(NO_ROW)
    return values, rows


def ranked(values: Floats, rows: Ints, k: int) -> Found:
    """The best k of each draw's entries, best first. Heaps side by side are merged."""
    if values.shape[1] > 1:
        order = np.lexsort((rows, -values))[:, :k]
        values, rows = np.take_along_axis(values, order, 1), np.take_along_axis(rows, order, 1)
    rows[rows == NO_ROW] = -1
    return Found(rows, values)


@inner
def _beats(value: float, row: int, other_value: float, other_row: int) -> bool:
    return value > other_value or (value == other_value and row < other_row)


@inner
def offer(values: Floats, rows: Ints, draw: int, value: float, row: int) -> None:
    """Put a row into a draw's heap if it beats the worst there. Offer each row once."""
    if not _beats(value, row, values[draw, 0], rows[draw, 0]):
        return
    place, size = 0, values.shape[1]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _beats(
            values[draw, child], rows[draw, child], values[draw, child + 1], rows[draw, child + 1]
        ):
            child += 1
        if not _beats(value, row, values[draw, child], rows[draw, child]):
            break
        values[draw, place], rows[draw, place] = values[draw, child], rows[draw, child]
        place = child
    values[draw, place], rows[draw, place] = value, row


@lean_kernel
def _offer_block(scores: Floats, first: int, eligible: Bools, values: Floats, rows: Ints) -> None:
    """Offer n × r `scores`, of the rows from `first` on. An empty `eligible` admits every row."""
    for draw in range(len(scores)):
        floor = values[draw, 0]
        for place in range(scores.shape[1]):
            if scores[draw, place] >= floor and (not len(eligible) or eligible[first + place]):
                offer(values, rows, draw, scores[draw, place], first + place)
                floor = values[draw, 0]


def offer_values(
    scores: Floats, first: int, mask: Bools | None, values: Floats, rows: Ints
) -> None:
    """`_offer_block`, for arrays of any type and order."""
    eligible = EVERY_ROW if mask is None else plain(mask)
    _offer_block(plain(scores, np.float64), first, eligible, values, rows)
