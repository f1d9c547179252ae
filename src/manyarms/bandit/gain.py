"""The chance that more tests find a better action, from the results so far in any order."""

import math

import numpy as np

from manyarms.protocols import Floats

STALLED_BELOW = 0.05


def default_batch(last_batch: int, results: int) -> int:
    """The larger of the last batch and a third of the results."""
    return max(last_batch, math.ceil(results / 3), 1)


def chance_of_gain(means: Floats, tolerance: float, batch: float) -> float | None:
    """That `batch` new actions beat the best of `means` by more than `tolerance`.

    None where the results cannot tell.
    """
    best = means.max()
    if len(means) < 20 or 2 * tolerance >= best - means.min():
        return None
    near = int(np.count_nonzero(means >= best - tolerance))
    return float((batch / (batch + len(means))) ** math.sqrt(near))
