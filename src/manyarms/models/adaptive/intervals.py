"""A prediction in the reward's units, from a Gaussian on the scale that is modelled."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from manyarms.protocols import Floats, Prediction

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
_CAUTION = 4.0


def caution(count: float) -> float:
    """How much to widen a screen's intervals after `count` results.

    Variances fitted to few results flatter the fit, and a screen picks the rows that it overrates.
    """
    return float(np.sqrt(1 + _CAUTION / max(count, 1) ** 0.5))


def summarise(
    mean: Floats, sd: Floats, level: float, to_reward: Callable[[Floats], Floats]
) -> Prediction:
    """The mean of `to_reward` by quadrature, and its central interval."""
    half = NormalDist().inv_cdf((1 + level) / 2) * sd
    middle = to_reward(mean)
    average = middle.copy()
    for node, weight in zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True):
        average += weight * (to_reward(mean + node * sd) - middle)
    low, high = to_reward(mean - half), to_reward(mean + half)
    return Prediction(average, np.minimum(low, average), np.maximum(high, average))
