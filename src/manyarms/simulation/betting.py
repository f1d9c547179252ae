"""An upper confidence bound on a mean that stays valid however many samples are added."""

import numpy as np

from manyarms.protocols import Floats

_STAKES = 0.5 ** np.arange(6)
_SHARES = np.array([0.9, 0.02, 0.02, 0.02, 0.02, 0.02])
_HALVINGS = 60


def betting_bound(samples: Floats, cap: float, risk: float) -> float:
    """Bound the mean of min(sample, `cap`), failing with probability at most `risk`.

    Six gamblers bet that the mean lies below u, each staking a fixed part of their wealth. At the
    true mean their total is a non-negative martingale, so by Ville's inequality it ever reaches
    1/`risk` with probability at most `risk`. The bound is the least u at which it has.
    """
    room = cap - np.minimum(samples, cap)

    def rejected(mean: float) -> bool:
        with np.errstate(divide="ignore"):
            odds = room / (cap - mean)
            wealth = [np.log(1 - stake + stake * odds).sum() for stake in _STAKES]
        return bool(np.logaddexp.reduce(np.log(_SHARES) + wealth) >= -np.log(risk))

    if cap == 0 or rejected(0.0):
        return 0.0
    low, high = 0.0, cap
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if middle < high:
            low, high = (low, middle) if rejected(middle) else (middle, high)
    return high
