"""Scores that are linear in the numeric columns."""

from dataclasses import dataclass

from manyarms.protocols import Floats, Rows, Scores


@dataclass(frozen=True, slots=True)
class Weights(Scores):
    """`numbers · matrix[i]` for each of n draws."""

    matrix: Floats
    """n × dim, float64, in C order."""

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, which: slice) -> "Weights":
        return Weights(self.matrix[which])

    def __neg__(self) -> "Weights":
        return Weights(-self.matrix)

    @property
    def additive(self) -> bool:
        return True

    def values(self, rows: Rows) -> Floats:
        return self.matrix @ rows.numbers.T
