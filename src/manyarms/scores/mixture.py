"""Scores of several kinds, interleaved."""

from dataclasses import dataclass

import numpy as np

from manyarms.protocols import Bools, Floats, Found, Ints, Rows, Scores


@dataclass(frozen=True, slots=True)
class Mixture(Scores):
    """Score i is the next one of `parts[kinds[i]]`."""

    parts: tuple[Scores, ...]
    kinds: Ints

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, which: slice) -> "Mixture":
        start, stop, _ = which.indices(len(self))
        kinds = self.kinds[start:stop]
        before = np.bincount(self.kinds[:start], minlength=len(self.parts))
        after = before + np.bincount(kinds, minlength=len(self.parts))
        present, kinds = np.unique(kinds, return_inverse=True)
        return Mixture(tuple(self.parts[i][before[i] : after[i]] for i in present), kinds)

    def __neg__(self) -> "Mixture":
        return Mixture(tuple(-part for part in self.parts), self.kinds)

    def values(self, rows: Rows) -> Floats:
        values = np.empty((len(self), len(rows)))
        for kind, part in enumerate(self.parts):
            values[self.kinds == kind] = part.values(rows)
        return values

    def top(self, rows: Rows, k: int, eligible: Bools | None = None) -> Found:
        index, values = np.empty((len(self), k), np.int64), np.empty((len(self), k))
        for kind, part in enumerate(self.parts):
            found = part.top(rows, k, eligible)
            index[self.kinds == kind], values[self.kinds == kind] = found.index, found.values
        return Found(index, values)
