"""What a search returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyarms.protocols.data import Floats, Ints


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
    """False if a local search or a shortlist found them, so that a better action may exist."""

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

    def numbered(self, index: Ints) -> "Found":
        """With each position that was found replaced by that entry of `index`."""
        rows = np.where(self.index < 0, -1, index[self.index]) if len(index) else self.index
        return Found(rows, self.values, self.points, self.exact)

    @property
    def winners(self) -> Ints | Floats:
        """Each score's best row number or point."""
        return self.index[:, 0] if self.points is None else self.points[:, 0]
