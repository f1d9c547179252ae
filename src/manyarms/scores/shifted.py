"""Scores with a constant added to each."""

from dataclasses import dataclass

from manyarms.protocols import Floats, Rows, Scores


@dataclass(frozen=True, slots=True)
class Shifted(Scores):
    """`scores[i]` + `shifts[i]` for each of n draws."""

    scores: Scores
    shifts: Floats

    def __len__(self) -> int:
        return len(self.shifts)

    def __getitem__(self, which: slice) -> "Shifted":
        return Shifted(self.scores[which], self.shifts[which])

    def __neg__(self) -> "Shifted":
        return Shifted(-self.scores, -self.shifts)

    @property
    def additive(self) -> bool:
        return self.scores.additive

    def column_terms(self, rows: Rows) -> Floats | None:
        return self.scores.column_terms(rows)

    def values(self, rows: Rows) -> Floats:
        return self.scores.values(rows) + self.shifts[:, None]
