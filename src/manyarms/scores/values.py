"""Scores that are given row by row."""

from dataclasses import dataclass

from manyarms.errors import UnsupportedError
from manyarms.protocols import Floats, Rows, Scores


@dataclass(frozen=True, slots=True)
class Values(Scores):
    """`table[i, row number]` for each of n draws."""

    table: Floats

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, which: slice) -> "Values":
        return Values(self.table[which])

    def __neg__(self) -> "Values":
        return Values(-self.table)

    def values(self, rows: Rows) -> Floats:
        if rows.index.min(initial=0) < 0:
            raise UnsupportedError("this model knows only the space's own actions; add() new ones")
        return self.table[:, rows.index]
