"""A draw is a score: a function from an action's features to a number."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from manyarms.errors import InputError
from manyarms.protocols.data import Bools, Floats, Rows
from manyarms.protocols.found import Found

_VALUES_AT_ONCE = 1 << 17
_FEWEST_ROWS = 256


class Scores(ABC):
    """n scores at once, so that a batch of draws can share one pass over the rows."""

    gathered_below: ClassVar[float] = 0.5
    """If a smaller share of rows is eligible, copying those costs less than scoring the rest."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, which: slice) -> "Scores": ...

    @abstractmethod
    def __neg__(self) -> "Scores": ...

    @abstractmethod
    def values(self, rows: Rows) -> Floats:
        """Every score of every row: n × len(rows)."""

    @property
    def additive(self) -> bool:
        """Whether each score is a sum of one term per column."""
        return False

    def sparse_part(self, dim: int) -> "tuple[Floats, Scores | None] | None":
        """n × sparse columns of weights, and the scores of the other columns if they have any.

        None unless each score is the sum of those two. `dim` counts the numeric columns.
        """
        return None

    def column_terms(self, rows: Rows) -> Floats | None:
        """n × rows × numeric columns: what each adds to a score, up to a constant, if known.

        It is NaN for a column that does more than add a term of its own.
        """
        return None

    def top(self, rows: Rows, k: int, eligible: Bools | None = None) -> Found:
        """The best k of `rows` under each score, as positions in `rows`, from their `values`."""
        import manyarms.kernels.heap as heap

        n, count = len(self), len(rows)
        if eligible is not None and np.count_nonzero(eligible) < self.gathered_below * count:
            positions = np.flatnonzero(eligible)
            return self.top(rows.take(positions), k).numbered(positions)
        values, index = heap.empty_heaps(n, k)
        width = rows[:0].numbers.shape[1]  # some rows gather their numbers when these are read
        step = max(_VALUES_AT_ONCE // (n + width or 1), _FEWEST_ROWS)
        for start in range(0, count, step):
            part = self.values(rows if count <= step else rows[start : start + step])
            if (shape := np.asarray(part).shape) != (n, min(step, count - start)):
                raise InputError(f"{type(self).__name__}.values must be scores × rows, not {shape}")
            heap.offer_values(part, start, eligible, values, index)
        return heap.ranked(values, index, k)
