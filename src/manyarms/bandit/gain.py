"""The chance that more tests find a better action, from the results so far in any order.

It is a logistic regression on a few measures of the results, none of which depends on their
units. `benchmarks/advice_fit.py` fits it to runs on real tables; `benchmarks/advice.py` checks it.
"""

import math

import numpy as np

from manyarms.protocols import Floats

STALLED_BELOW = 0.05
WEIGHTS = np.array([-5.75, 0.69, 4.3, 3.88, 1.33, 1.1])
_FEWEST_ACTIONS = 8
# A poor first batch can look like a plateau. This keeps the chance that another of its size
# gains above 5%, and adds under 1% once there are three.
_POOR_START = 0.42


def default_batch(last_batch: int, results: int) -> int:
    """The larger of the last batch and a third of the results."""
    return max(last_batch, math.ceil(results / 3), 1)


def measures(means: Floats, tolerance: float, batch: float) -> Floats | None:
    """What `WEIGHTS` multiply, or None if the results are too few or too alike to tell."""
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


def chance_from(measured: Floats, weights: Floats = WEIGHTS) -> Floats:
    """The chance for one row of `measures`, or for each of many."""
    usual = 1 / (1 + np.exp(-measured @ weights))
    share_to_come = 1 / (1 + np.exp(-measured[..., 1]))
    chance: Floats = usual + (1 - usual) * _POOR_START * share_to_come**3
    return chance


def chance_of_gain(means: Floats, tolerance: float, batch: float) -> float | None:
    """That `batch` new actions beat the best of `means` by more than `tolerance`, if known."""
    measured = measures(means, tolerance, batch)
    return None if measured is None else float(chance_from(measured))
