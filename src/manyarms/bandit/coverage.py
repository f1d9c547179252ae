"""Whether the tested actions come from only a corner of the space."""

import numpy as np

from manyarms.protocols import Ints, Rows

# Just over a half, so that trying one of a factor's two levels is too narrow.
_LEAST_COVERAGE = 0.55


def _counts(levels: Ints, most: int) -> Ints:
    """columns × levels: how many rows have each of the levels below `most`."""
    cells = levels + most * np.arange(columns := levels.shape[1])
    return np.bincount(cells.ravel(), minlength=columns * most).reshape(columns, most)


def _misses_most(tested: Ints, offered: Ints) -> bool:
    """In any column, of rows × columns of levels from 0."""
    most = 1 + int(max(tested.max(initial=0), offered.max(initial=0)))
    shares = _counts(offered, most) / len(offered)
    at_random = np.vecdot(shares, 1 - (1 - shares) ** len(tested))
    covered = np.vecdot(shares, _counts(tested, most) > 0)
    # A sample cannot measure the coverage of a factor whose levels it mostly has once.
    measurable = 4 * np.count_nonzero(shares, axis=1) <= len(offered)
    return bool((measurable & (covered < _LEAST_COVERAGE * at_random)).any())


def too_narrow(tested: Rows, offered: Rows) -> bool:
    """Whether the tests cover about half as much of some factor as random ones would, or less.

    `offered` is a sample of the eligible actions. A number's levels are its quarters there.
    """
    categories = zip(tested.codes.T[..., None] + 1, offered.codes.T[..., None] + 1, strict=True)
    if any(_misses_most(own, others) for own, others in categories):
        return True
    edges = np.quantile(offered.numbers, [0.25, 0.5, 0.75], axis=0, method="lower")[:, None]
    return _misses_most(*((rows.numbers > edges).sum(0, np.int8) for rows in (tested, offered)))
