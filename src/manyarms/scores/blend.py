"""Scores made from other scores: one after another, or draws moved towards their mean."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from manyarms.protocols import Contexts, Floats, Rows, Scores
from manyarms.scores.weights import Weights

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Stacked(Scores):
    """Single scores, one after another. The same one may come many times."""

    parts: tuple[Scores, ...]

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, which: slice) -> "Stacked":
        return Stacked(self.parts[which])

    def __neg__(self) -> "Stacked":
        return Stacked(tuple(self.each(operator.neg)))

    def each(self, function: Callable[[Scores], Result]) -> list[Result]:
        """`function` of every part, called once for a part that comes many times."""
        distinct = {id(part): part for part in self.parts}
        results = {key: function(part) for key, part in distinct.items()}
        return [results[id(part)] for part in self.parts]

    @property
    def additive(self) -> bool:
        return all(part.additive for part in self.parts)

    def values(self, rows: Rows) -> Floats:
        return np.concatenate(self.each(lambda part: part.values(rows)))


@dataclass(frozen=True, slots=True)
class Blend(Scores):
    """`means[i]` + `scale` × (`draws[i]` − `means[i]`)."""

    means: Scores
    draws: Scores
    scale: float

    def __len__(self) -> int:
        return len(self.draws)

    def __getitem__(self, which: slice) -> "Blend":
        return Blend(self.means[which], self.draws[which], self.scale)

    def __neg__(self) -> "Blend":
        return Blend(-self.means, -self.draws, self.scale)

    @property
    def additive(self) -> bool:
        return self.means.additive and self.draws.additive

    def values(self, rows: Rows) -> Floats:
        return (1 - self.scale) * self.means.values(rows) + self.scale * self.draws.values(rows)


def blend(means: Stacked, draws: Scores, scale: float) -> Scores:
    """`Blend`, but weights stay weights, which have the quickest search."""
    centres = [part.matrix for part in means.parts if isinstance(part, Weights)]
    if isinstance(draws, Weights) and len(centres) == len(draws):
        return Weights((1 - scale) * np.vstack(centres) + scale * draws.matrix)
    return Blend(means, draws, scale)


def for_each(
    score: Callable[[Contexts | None], Scores], n: int, contexts: Contexts | None
) -> Stacked:
    """n scores from a function of one context. `contexts` is one for all, or one for each."""
    if contexts is None or len(contexts) == 1:
        return Stacked((score(contexts),) * n)
    return Stacked(tuple(score(contexts[at : at + 1]) for at in range(n)))
