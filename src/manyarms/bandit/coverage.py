"""Whether the tested actions come from only a corner of the space."""

import numpy as np

from manyarms.protocols import Ints, Rows

# Just over a half, so that trying one of a factor's two levels is too narrow.
_LEAST_COVERAGE = 0.55


def _misses_most(tested: Ints, offered: Ints) -> bool:
    levels, counts = np.unique(offered, return_counts=True)
    shares = counts / len(offered)
    at_random = shares @ (1 - (1 - shares) ** len(tested))
    # A sample cannot measure the coverage of a factor whose levels it mostly has once.
    measurable = 4 * len(levels) <= len(offered)
    return measurable and bool(shares @ np.isin(levels, tested) < _LEAST_COVERAGE * at_random)


def too_narrow(tested: Rows, offered: Rows) -> bool:
    """Whether the tests cover about half as much of some factor as random ones would, or less.

    `offered` is a sample of the eligible actions. A number's levels are its quarters there.
    """
    if any(map(_misses_most, tested.codes.T, offered.codes.T)):
        return True
    edges = np.quantile(offered.numbers, [0.25, 0.5, 0.75], axis=0, method="lower").T
    return any(
        _misses_most(cuts.searchsorted(own), cuts.searchsorted(others))
        for cuts, own, others in zip(edges, tested.numbers.T, offered.numbers.T, strict=True)
    )
