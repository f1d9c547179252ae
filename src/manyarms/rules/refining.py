"""Planning a batch on ranges, where no shortlist holds the best rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.protocols import Floats, Ints, Rows, RowSet, Schema
from manyarms.rules.rule import Search
from manyarms.tuning import TUNING

_REFINEMENTS = 4
_NEARBY, _MOST_NEARBY = (192, 8), 1536  # rows in each round, and rows per place


def without(index: Ints, taken: RowSet | None) -> Ints:
    """The distinct row numbers that are not `taken`."""
    return np.setdiff1d(index, np.append(-1, (taken or RowSet()).array()))


def worth_of_doubt(schema: Schema, rows: Rows, first: bool = False) -> Floats:
    """What to multiply each row's standard deviation by: more in the middle of ranges.

    Doubt is greatest at the corners, where a result says least about other rows. A `first` batch
    that can vary other factors would then hold every range at its middle, and learn nothing of
    it. So there, all rows within one standard deviation of the middle count alike.
    """
    if not (columns := [*schema.ranged]):
        return np.ones(len(rows))
    typical = schema.source.whole().numbers[:, columns]
    distances = np.square(rows.numbers[:, columns] - typical.mean(axis=0)) / typical.var(axis=0)
    has_others = len(columns) < schema.dim + len(schema.levels)
    remoteness = distances.sum(axis=1).clip(float(first and has_others)) / len(columns)
    return np.asarray((1 + TUNING.edge_cost) / (1 + TUNING.edge_cost * remoteness))


def refined(
    search: Search,
    pick: Callable[[NDArray[Any]], NDArray[Any]],
    found: NDArray[Any],
    rng: np.random.Generator,
    taken: RowSet | None = None,
) -> NDArray[Any]:
    """What `pick` takes of `found`; on ranges, a few times over, of those and rows near them."""
    picked = pick(found)
    count = min(_NEARBY[0] + _NEARBY[1] * len(picked), _MOST_NEARBY)
    for _ in range(_REFINEMENTS if search.space.continuous and len(picked) else 0):
        nearby = search.near(np.resize(picked, count), rng)
        picked = pick(without(np.append(picked, nearby), taken))
    return picked
