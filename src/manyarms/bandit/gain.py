"""The chance that more tests find a better action, from the results so far in any order.

It is a logistic regression on a few measures of the results, none of which depends on their
units. `benchmarks/advice_fit.py` fits it to runs on real tables; `benchmarks/advice.py` checks it.
"""

import math

import numpy as np

from manyarms.protocols import Floats

STALLED_BELOW = 0.05
WEIGHTS = np.array([-5.96, 0.73, 4.11, 3.93, 1.54, 0.96])
_FEWEST_ACTIONS = 8
# A poor first plate can look like a plateau. This keeps the chance above 5% after one plate, and
# adds under 1% after three.
_POOR_START = 0.42
LARGEST_PLATE = 96


def default_batch(last_batch: int, results: int) -> int:
    """The larger of the last batch and a third of the results."""
    return max(last_batch, math.ceil(results / 3), 1)


def measures(means: Floats, tolerance: float, batch: float) -> Floats | None:
    """The 6 features of the logistic model of a gain, or None if `means` are too few or alike."""
    count, behind = len(means), np.sort(means.max() - means)
    # Results that hardly differ by the tolerance say nothing of gains of that size.
    if count < _FEWEST_ACTIONS or behind[-1] <= 2 * tolerance:
        return None
    tenth, quartile = behind[min(9, count - 1)], behind[count // 4]
    # These fall to 0 as the results crowd within the tolerance of the best.
    leads = [lead and lead / (lead + tolerance) for lead in (tenth, quartile)]
    # This is near 1 where a few results stand far above the rest.
    heavy_tail = (quartile / behind[-1]) ** 4
    return np.array([1, math.log(batch / count), count**-0.5, *leads, heavy_tail])


def poor_start(results: int, batch: int, last_batch: int) -> float:
    """The least chance of a gain: the chance that every result so far was an unlucky start."""
    # A larger batch is a table of earlier work, and not one plate.
    plate = max(batch, min(last_batch, LARGEST_PLATE))
    return _POOR_START * (plate / (plate + results)) ** 3


def chance_from(measured: Floats, floor: float | Floats, weights: Floats = WEIGHTS) -> Floats:
    """The chance of a gain, from 6 or n × 6 `measures` and their `poor_start`."""
    chance: Floats = floor + (1 - floor) / (1 + np.exp(-measured @ weights))
    return chance
