"""A draw is a score: a function from an action's features to a number."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyarms.protocols.data import Bools, Floats, Ints, Rows

_VALUES_AT_ONCE = 1 << 21


@dataclass(frozen=True, slots=True)
class Found:
    """The k best actions under each of n scores, best first; ties go to the lowest row."""

    index: Ints
    """n × k row numbers. -1 for a point, and where fewer than k actions are eligible."""
    values: Floats
    """n × k scores."""
    points: Floats | None = None
    """n × k × dim coordinates, where actions have no row numbers."""
    exact: bool = True
    """False if a local search found them, so that a better action may exist."""

    @staticmethod
    def joined(parts: Sequence["Found"]) -> "Found":
        """What several searches found, one after another."""
        index, values = (
            np.concatenate(side) for side in zip(*((p.index, p.values) for p in parts), strict=True)
        )
        points = [part.points for part in parts if part.points is not None]
        return Found(
            index,
            values,
            np.concatenate(points) if points else None,
            all(part.exact for part in parts),
        )

    @property
    def winners(self) -> Ints | Floats:
        """Each score's best row number or point."""
        return self.index[:, 0] if self.points is None else self.points[:, 0]


class Scores(ABC):
    """n scores at once, so that a batch of draws can share one pass over the rows."""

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

    def top(self, rows: Rows, k: int, eligible: Bools | None = None) -> Found:
        """The best k of `rows` under each score, as positions in `rows`."""
        best = np.full((len(self), k), -1)
        values = np.full((len(self), k), -np.inf)
        positions = np.arange(len(rows)) if eligible is None else np.flatnonzero(eligible)
        step = max(k, _VALUES_AT_ONCE // max(len(self), 1))
        for start in range(0, len(positions), step):
            part = positions[start : start + step]
            fresh = self.values(rows[part])
            for draw, row in enumerate(fresh):
                floor = row.max() if k == 1 else np.partition(row, -min(k, len(row)))[-k:].min()
                held, keep = best[draw] >= 0, row >= floor
                pool = np.concatenate([best[draw, held], part[keep]])
                scores = np.concatenate([values[draw, held], row[keep]])
                order = np.argsort(-scores, kind="stable")[:k]
                best[draw, : len(order)], values[draw, : len(order)] = pool[order], scores[order]
        return Found(best, values)
