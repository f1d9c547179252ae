"""From draws to choices: batches, distinct batches, and running out of actions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.errors import ExhaustedError, UnsupportedError
from manyarms.protocols import Contexts, Found, Ints, Posterior, RowSet, Scores, Stream

Top = Callable[[Scores, int, RowSet | None], Found]
"""A search: (scores, k, barred rows) to the best k."""

# Each draw of a distinct batch needs as many runners-up as there are draws before it.
_DISTINCT_AT_ONCE = 128


def needs_rows(option: str, space: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{option} needs actions that can be counted, as in a Catalogue or Grid, but a "
        f"{type(space).__name__}'s are points"
    )


def reusable(among: Any) -> Any:
    """A generator would be spent by the first of several searches."""
    return [*among] if isinstance(among, Iterator) else among


def _greedy(rankings: Ints) -> list[int]:
    """Each ranking's best row that the rankings before it have left."""
    taken: dict[int, None] = {}
    for ranking in rankings.tolist():
        taken[next(row for row in ranking if row not in taken)] = None
    return [*taken]


@dataclass(slots=True)
class Chooser:
    """Turns draws into choices. `contexts` is None, one for all, or one per draw of a batch."""

    posterior: Posterior
    top: Top
    contexts: Contexts | None
    minimize: bool
    barred: RowSet | None

    def _search(self, stream: Stream, start: int, count: int, k: int) -> Found:
        """The best k under draws `start` to `start` + `count`."""
        contexts = self.contexts
        if contexts is not None and len(contexts) > 1:
            contexts = contexts[np.arange(start, start + count) % len(contexts)]
        scores = self.posterior.draw(Stream(stream.key, stream.first + start), count, contexts)
        return self.top(-scores if self.minimize else scores, k, self.barred)

    def independent(self, stream: Stream, n: int) -> NDArray[Any]:
        """The row number or point that each of n ≥ 1 draws prefers."""
        step = self.posterior.draws_at_once
        parts: list[NDArray[Any]] = []
        for start in range(0, n, step):
            found = self._search(stream, start, min(step, n - start), 1)
            if found.points is None and found.index[-1, 0] < 0:
                raise ExhaustedError.of(n, 0)
            parts.append(found.winners)
        return parts[0] if n <= step else np.concatenate(parts)

    def distinct(self, stream: Stream, size: int, batches: int = 1) -> Ints:
        """`batches` × `size` row numbers. In a batch, each draw takes the best that is left."""
        step = min(self.posterior.draws_at_once, _DISTINCT_AT_ONCE)
        if size > step:
            step = max(step, self.posterior.places_at_once)
            streams = (Stream(stream.key, stream.first + turn * size) for turn in range(batches))
            return np.array([self._long_batch(own, size, step) for own in streams])
        step = step // size * size
        chosen: list[list[int]] = []
        for start in range(0, batches * size, step):
            index = self._search(stream, start, min(step, batches * size - start), size).index
            if index[-1, -1] < 0:
                raise ExhaustedError.of(size, int((index[-1] >= 0).sum()))
            chosen += map(_greedy, index.reshape(-1, size, size))
        return np.array(chosen)

    def _long_batch(self, stream: Stream, size: int, step: int) -> list[int]:
        barred = RowSet() if self.barred is None else self.barred.copy()
        chooser, chosen = replace(self, barred=barred), []
        for start in range(0, size, step):
            count = min(step, size - start)
            index = chooser._search(stream, start, count, count).index
            if index[-1, -1] < 0:
                raise ExhaustedError.of(size, start + int((index[-1] >= 0).sum()))
            chosen += _greedy(index)
            barred.add(np.array(chosen[start:]))
        return chosen
