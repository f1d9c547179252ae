"""Scores that are linear in the numeric and sparse columns."""

from dataclasses import dataclass

import numpy as np

from manyarms.errors import InputError
from manyarms.protocols import Floats, Rows, Scores
from manyarms.scores.lookups import Lookups


@dataclass(frozen=True, slots=True)
class Weights(Scores):
    """`numbers · matrix[i]` for each of n draws."""

    matrix: Floats
    """n × columns: the numeric ones, then any sparse ones."""

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, which: slice) -> "Weights":
        return Weights(self.matrix[which])

    def __neg__(self) -> "Weights":
        return Weights(-self.matrix)

    @property
    def additive(self) -> bool:
        return True

    def over(self, dim: int) -> Floats:
        """The matrix as kernels take it, for a space of `dim` columns. They check no lengths."""
        matrix = np.ascontiguousarray(self.matrix, np.float64)
        if matrix.shape[1:] != (dim,):
            raise InputError(
                f"the model's Weights have shape {matrix.shape}, but the space needs (draws, {dim})"
            )
        return matrix

    def as_lookups(self, dim: int) -> Lookups:
        """The same scores, summed in the order that defines them, as BLAS need not."""
        return Lookups(self.over(dim), (), ())

    def column_terms(self, rows: Rows) -> Floats:
        return self.matrix[:, None, : rows.numbers.shape[1]] * rows.numbers

    def values(self, rows: Rows) -> Floats:
        if rows.sparse is None:
            return self.matrix @ rows.numbers.T
        return self.as_lookups(rows.numbers.shape[1] + rows.sparse.shape[1]).values(rows)
