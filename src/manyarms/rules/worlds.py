"""Some worlds that stand for a posterior, and the candidates that are best in them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.errors import InputError
from manyarms.protocols import Contexts, Floats, Found, Posterior, Rows, RowSet, Scores, Stream
from manyarms.rules.beliefs import Beliefs
from manyarms.rules.rule import Search
from manyarms.scores.blend import Stacked, blend

_LARGEST = 1e150  # its square is finite


@dataclass(frozen=True)
class Worlds:
    """All the worlds of a posterior that has few, or else `draws` draws from the stream `key`."""

    posterior: Posterior
    key: int
    draws: int
    contexts: Contexts | None
    stretch: float = 1.0
    """How far each draw strays from the mean, as a multiple of an honest one."""

    @classmethod
    def of(cls, posterior: Posterior, key: int, draws: int, contexts: Contexts | None) -> "Worlds":
        if isinstance(posterior, Beliefs):
            # A trade-off between goals is nothing to be learnt, so all the worlds share one.
            posterior = replace(posterior, stream=Stream(key, 0), one_way=True)
        return cls(posterior, key, draws, contexts)

    @cached_property
    def support(self) -> tuple[Scores, Floats] | None:
        return self.posterior.support(self.contexts)

    @cached_property
    def masses(self) -> Floats:
        return self.support[1] if self.support else np.full(self.draws, 1 / self.draws)

    @cached_property
    def mean(self) -> Scores:
        return self.posterior.mean_draw(self.contexts)

    def _drawn(self, first: int) -> Scores:
        count = min(self.posterior.draws_at_once, self.draws - first)
        stream = Stream(self.key, first)
        if self.stretch == 1:
            return self.posterior.belief(stream, count, self.contexts)
        draws = self.posterior.draw(stream, count, self.contexts)
        return blend(Stacked((self.mean,) * count), draws, self.stretch)

    @cached_property
    def _first(self) -> Scores:
        return self.support[0] if self.support else self._drawn(0)

    def _parts(self) -> Iterator[Scores]:
        """Draws that are too large to hold together are made again each time."""
        yield self._first
        yield from map(self._drawn, range(len(self._first), len(self.masses), len(self._first)))

    def top(self, search: Search, k: int, taken: RowSet | None) -> Found:
        """Each world's best k actions."""
        found = [search.top(part, k, taken) for part in self._parts()]
        return found[0] if len(found) == 1 else Found.joined(found)

    def rewards(self, rows: Rows) -> Floats:
        """Worlds × rows."""
        values = np.concatenate([part.values(rows) for part in self._parts()])
        rewards = np.asarray(self.posterior.to_reward(values), np.float64)
        if np.isnan(rewards).any():
            raise InputError("the model drew a mean reward of NaN")
        return rewards.clip(-_LARGEST, _LARGEST)


def numbered(*found: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distinct row numbers or points in the order met, and each one's place among them."""
    every = np.concatenate(found)
    places: dict[Any, int] = {}
    keys = every.tolist() if every.ndim == 1 else map(tuple, every.tolist())
    inverse = np.array([places.setdefault(key, len(places)) for key in keys])
    return np.array([*places]), inverse
