"""The exact search that serves any score and storage: every eligible row, a block at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from manyarms.kernels.heap import NO_ROW, ranked
from manyarms.protocols import Bools, FeatureSource, Found, Rows, Scores


def scan(
    scores: Scores,
    source: FeatureSource,
    k: int,
    mask: Bools | None = None,
    top_of_block: Callable[[Any, Rows, int, Bools | None], Found] | None = None,
) -> Found:
    """The best k positions in `source` under each score, of those in `mask`.

    Each block gives its own best k, by `scores.top` or `top_of_block`, and these are merged.
    """
    blocks, top_of_block = source.blocks(), top_of_block or type(scores).top
    end = len(block := next(blocks))
    best = top_of_block(scores, block, k, None if mask is None else mask[:end])
    for block in blocks:
        start, end = end, end + len(block)
        found = top_of_block(scores, block, k, None if mask is None else mask[start:end])
        index = np.hstack([best.index, found.index + start * (found.index >= 0)])
        best = ranked(np.hstack([best.values, found.values]), np.where(index < 0, NO_ROW, index), k)
    return best
