"""Scores made from other scores: stacked, repeated, or summed with weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyarms.protocols import Contexts, Floats, Posterior, Rows, Scores
from manyarms.scores.weights import Weights


@dataclass(frozen=True, slots=True)
class Stacked(Scores):
    """Single scores, one after another. The same one may come many times."""

    parts: tuple[Scores, ...]

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, which: slice) -> Scores:
        return stacked(self.parts[which])

    def __neg__(self) -> "Stacked":
        negated = {id(part): -part for part in self.parts}
        return Stacked(tuple(negated[id(part)] for part in self.parts))

    @property
    def additive(self) -> bool:
        return all(part.additive for part in self.parts)

    def values(self, rows: Rows) -> Floats:
        distinct = {id(part): part for part in self.parts}
        values = {key: part.values(rows) for key, part in distinct.items()}
        return np.concatenate([values[id(part)] for part in self.parts])


@dataclass(frozen=True, slots=True)
class Blend(Scores):
    """A weighted sum of scores that are equally many."""

    parts: tuple[Scores, ...]
    shares: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, which: slice) -> "Blend":
        return Blend(tuple(part[which] for part in self.parts), self.shares)

    def __neg__(self) -> "Blend":
        return Blend(self.parts, tuple(-share for share in self.shares))

    @property
    def additive(self) -> bool:
        return all(part.additive for part in self.parts)

    def values(self, rows: Rows) -> Floats:
        return np.tensordot(self.shares, [part.values(rows) for part in self.parts], 1)


def stacked(parts: Sequence[Scores]) -> Scores:
    """Weights stay weights, which have the quickest search."""
    if len(parts) == 1:
        return parts[0]
    matrices = [part.matrix for part in parts if isinstance(part, Weights)]
    return Weights(np.vstack(matrices)) if len(matrices) == len(parts) else Stacked(tuple(parts))


def blend(parts: Sequence[Scores], shares: Sequence[float]) -> Scores:
    """Likewise."""
    matrices = [part.matrix for part in parts if isinstance(part, Weights)]
    if len(matrices) == len(parts):
        return Weights(np.tensordot(shares, matrices, 1))
    return Blend(tuple(parts), tuple(shares))


def expected_in(posterior: Posterior, n: int, contexts: Contexts | None) -> Scores:
    """The posterior's mean n times, under one context or one for each."""
    if contexts is None or len(contexts) == 1:
        return stacked([posterior.expected(contexts)] * n)
    return stacked([posterior.expected(contexts[place : place + 1]) for place in range(n)])
