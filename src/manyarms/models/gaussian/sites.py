"""Making, saving and fading the table of `manyarms.kernels.matching.sites`."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from manyarms.kernels.matching import sites as kernels
from manyarms.kernels.matching.sites import COUNT, COUNTERS, FACTS, OWED, PACE, Sites
from manyarms.protocols import Floats, Ints

_LEAST_ROWS, _ROWS_A_PARAMETER = 512, 16
_SPARE_CELLS = 1 << 22


def capacity_for(size: int) -> int:
    """How many rows to keep for `size` parameters: at most 32 MB more than the belief takes."""
    return min(_LEAST_ROWS + _ROWS_A_PARAMETER * size, size + _SPARE_CELLS // size)


def new_sites(size: int, capacity: int, *, independent: bool = False) -> Sites:
    """An empty table. If rows are `independent`, a result is no reason to refit the others."""
    counters = np.zeros(COUNTERS)
    # With few parameters, a move bears on nearly every row, and a pass is cheap.
    counters[PACE] = 0 if independent else 1 + 6 / size
    return Sites(np.zeros((capacity + 1, size)), np.zeros((FACTS, capacity + 1)), counters)


def count_of(sites: Sites) -> int:
    return int(sites.counters[COUNT])


def dump(sites: Sites) -> Floats:
    """The counters and the rows in use, as one flat array."""
    count = count_of(sites)
    return np.concatenate([sites.counters, sites.rows[:count], sites.facts[:, :count]], axis=None)


def load(sites: Sites, dumped: Floats) -> None:
    """Take up a `dump`, in place."""
    sites.counters[:] = dumped[:COUNTERS]
    count, size = count_of(sites), sites.rows.shape[1]
    sites.rows[:count] = dumped[COUNTERS : COUNTERS + count * size].reshape(count, size)
    sites.facts[:, :count] = dumped[COUNTERS + count * size :].reshape(FACTS, count)


def fade(sites: Sites, keep: float) -> None:
    """Follow a belief whose data was weighted by `keep`. That moves it, so refits are owed."""
    count = count_of(sites)
    sites.facts[: kernels.PULL + 1, :count] *= keep
    sites.counters[kernels.RESULTS] *= keep
    sites.counters[OWED] += sites.counters[PACE] * count * (1 - keep) * kernels.MOST_PASSES


def copy_into(wider: Sites, sites: Sites, columns: Ints) -> None:
    """Fill an empty table for more parameters, of which the old ones are `columns`."""
    if count := count_of(sites):
        rows = np.zeros((count, wider.rows.shape[1]))
        rows[:, columns] = sites.rows[:count]
        kernels.keep_each(wider, rows, sites.facts)
    wider.counters[OWED:] = sites.counters[OWED:]


@contextmanager
def undone_on_error(belief: Floats, sites: Sites) -> Iterator[None]:
    before = belief.copy(), dump(sites)
    try:
        yield
    except BaseException:
        belief[:] = before[0]
        load(sites, before[1])
        raise
