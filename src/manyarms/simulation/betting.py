"""Upper confidence bounds on means that stay valid however many samples are added.

Six gamblers bet that a mean lies below u, each staking a fixed part of their wealth on every
sample. If it does not, their total is a non-negative supermartingale, so by Ville's inequality it
ever reaches 1/`risk` with probability at most `risk`. A bound is the least u at which it has.

`caps` is one number or one for each sample. It must not depend on the samples.
"""

import math
from collections.abc import Callable

import numpy as np

from manyarms.protocols import Floats

_STAKES = 0.5 ** np.arange(6)
_SHARES = np.array([0.9, 0.02, 0.02, 0.02, 0.02, 0.02])
_HALVINGS = 80
_LARGEST_RATIO = 1e12


def _wins(odds: Floats, risk: float) -> bool:
    """Whether the wealth reaches 1/`risk`, when each sample multiplies a stake by its `odds`."""
    with np.errstate(divide="ignore"):
        wealth = [np.log(1 - stake + stake * odds).sum() for stake in _STAKES]
    return bool(np.logaddexp.reduce(np.log(_SHARES) + wealth) >= -np.log(risk))


def _least(rejected: Callable[[float], bool], low: float, high: float) -> float:
    """The least value from `low` on that is rejected, or else `high`."""
    if low >= high or rejected(low):
        return min(low, high)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if middle < high:
            low, high = (low, middle) if rejected(middle) else (middle, high)
    return high


def betting_bound(
    samples: Floats, caps: Floats | float, risk: float, *, signed: bool = False
) -> float:
    """Bound a number that is at most the mean of each min(sample, cap).

    Unless it is `signed`, the bound is not taken below 0.
    """
    clipped = np.minimum(samples, caps)
    room, lowest = caps - clipped, float(clipped.min()) if signed else 0.0
    return _least(lambda mean: _wins(room / (caps - mean), risk), lowest, float(np.min(caps)))


def betting_ratio_bound(samples: Floats, others: Floats, caps: Floats, risk: float) -> float:
    """`betting_bound`'s number over the mean of `others`, which are paired and never negative.

    The bet on a ratio r is that the mean of sample − r × other lies below 0.
    """
    if not caps.any():
        return 0.0
    room = caps - np.minimum(samples, caps)

    def rejected(ratio: float) -> bool:
        return _wins((room + ratio * others) / caps, risk)

    return _least(rejected, 0.0, _LARGEST_RATIO) if rejected(_LARGEST_RATIO) else math.inf
