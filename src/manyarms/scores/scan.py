"""The search that serves any score: every eligible row, a block at a time."""

import numpy as np

from manyarms.kernels.compiler import plain
from manyarms.kernels.heap import empty_heaps, offer_block, ranked
from manyarms.protocols import Bools, Found, Rows, Scores

_VALUES_AT_ONCE = 1 << 17
_FEWEST_ROWS = 256
_EVERY_ROW: Bools = np.empty(0, np.bool_)


def scan(scores: Scores, rows: Rows, k: int, eligible: Bools | None = None) -> Found:
    """The best k of `rows` under each score, as positions in `rows`."""
    if eligible is not None and 2 * np.count_nonzero(eligible) < len(rows):
        positions = np.flatnonzero(eligible)
        found = scan(scores, rows[positions], k)
        return Found(np.append(positions, -1)[found.index], found.values)
    values, index = empty_heaps(len(scores), k)
    mask = _EVERY_ROW if eligible is None else plain(eligible)
    step = max(_VALUES_AT_ONCE // (len(scores) + rows.numbers.shape[1]), _FEWEST_ROWS)
    for start in range(0, len(rows), step):
        block = scores.values(rows if len(rows) <= step else rows[start : start + step])
        offer_block(plain(block, np.float64), start, mask, values, index)
    return ranked(values, index, k)
