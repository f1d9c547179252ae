"""How a stated model's parameters line up with features and contexts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manyarms.errors import InputError
from manyarms.protocols import Codes, Contexts, Floats, Ints, Rows, Schema, Scores
from manyarms.scores.lookups import Lookups
from manyarms.scores.values import Values
from manyarms.scores.weights import Weights

_CELLS_AT_ONCE = 1 << 17


def context_terms(contexts: Contexts | None) -> Floats:
    """[1, context] for each context."""
    return np.ones((1, 1)) if contexts is None else np.insert(contexts.numbers, 0, 1.0, axis=1)


def _indicators(codes: Codes | Ints, levels: int) -> Floats:
    return np.equal(codes[:, None], np.arange(levels)).astype(np.float64)


@dataclass(frozen=True)
class Design:
    """One block of parameters per entry of [1, context], then one common effect per slot.

    A block holds `dim` weights, for the numeric and then the sparse columns; then an effect per
    level of each categorical column, or per arm if there are no columns.
    """

    dim: int
    levels: tuple[int, ...] = ()
    arms: int = 0
    context: int = 0
    slots: int = 0

    @classmethod
    def of(cls, schema: Schema) -> "Design":
        dim = schema.dim + schema.sparse_width
        arms = 0 if dim or schema.levels else schema.size or 0
        return cls(dim, schema.levels, arms, schema.context_numbers, sum(schema.context_levels))

    @property
    def parts(self) -> list[int]:
        """The lengths of the runs of parameters, each of which can grow at its end."""
        return [self.dim, *self.levels, self.arms] * (1 + self.context) + [self.slots]

    @cached_property
    def width(self) -> int:
        return self.dim + sum(self.levels) + self.arms

    @cached_property
    def size(self) -> int:
        return self.width * (1 + self.context) + self.slots

    def matrix(self, rows: Rows, contexts: Contexts | None) -> Floats:
        """What multiplies the parameters: a float64 row for each of `rows`."""
        matrix: Floats = np.ascontiguousarray(rows.dense(), np.float64)
        if matrix.shape[1] != self.dim:
            raise InputError(f"the space gave {matrix.shape[1]} numeric columns, not {self.dim}")
        if self.arms:
            matrix = _indicators(rows.index, self.arms)
        elif self.levels:
            matrix = np.hstack([matrix, *map(_indicators, rows.codes.T, self.levels)])
        if contexts is None:
            return matrix
        crossed = contexts.numbers[:, :, None] * matrix[:, None, :]
        blocks = [matrix, crossed.reshape(len(rows), self.context * self.width)]
        if self.slots:
            slots = _indicators(contexts.codes[:, 0], self.slots)
            blocks.append(np.broadcast_to(slots, (len(rows), self.slots)))
        return np.hstack(blocks)

    def scores(self, parameters: Floats, contexts: Contexts | None) -> Scores:
        """The score of each row of `parameters`, less the slot's effect, which moves no argmax."""
        width = self.width
        weights = parameters[:, :width].copy()
        if contexts is not None:
            for block, factor in enumerate(contexts.numbers.T, 1):
                weights += factor[:, None] * parameters[:, block * width : (block + 1) * width]
        if self.arms:
            return Values(weights)
        if self.levels:
            return Lookups.main_effects(weights, self.dim, self.levels)
        return Weights(weights)


@dataclass(frozen=True)
class Matrix:
    """A design matrix that is built a part at a time, so that a long log needs little memory."""

    design: Design
    rows: Rows
    contexts: Contexts | None

    def __len__(self) -> int:
        return len(self.rows)

    def parts(self) -> Iterator[tuple[slice, Floats]]:
        """Each run of rows, with its part of the matrix."""
        step = max(self.design.size, _CELLS_AT_ONCE // self.design.size)
        if len(self.rows) <= step:
            yield slice(None), self.design.matrix(self.rows, self.contexts)
            return
        for start in range(0, len(self), step):
            part, contexts = slice(start, start + step), self.contexts
            if contexts is not None and len(contexts) > 1:
                contexts = contexts[part]
            yield part, self.design.matrix(self.rows[part], contexts)
