"""A round in two compiled calls, for a list of names in a context."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from manyarms.kernels.adaptive.names import draw_names, learn_name
from manyarms.kernels.compiler import Direct
from manyarms.kernels.random import substream
from manyarms.models.adaptive.contextual import WINDOW, Contextual
from manyarms.models.adaptive.draws import own_settings
from manyarms.models.adaptive.knowledge import Knowledge
from manyarms.models.adaptive.solvers import Dense
from manyarms.protocols import (
    Codes,
    Contexts,
    Floats,
    Listing,
    Observations,
    Rows,
    Schema,
    Spread,
    Stream,
)
from manyarms.protocols.effects import OWN_STREAM

_COMPILED: dict[Callable[..., Any], Callable[..., Any]] = {}


def _call(kernel: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """The arguments always have the same types, and checking so many would take microseconds."""
    if kernel not in _COMPILED:
        _COMPILED[kernel] = Direct(kernel, lambda _: arguments)[None]
    return _COMPILED[kernel](*arguments)


class Names:
    """It holds the arrays of `known`, and must be closed before anything else changes that."""

    def __init__(self, known: Knowledge, contextual: Contextual, belief: Floats, size: int) -> None:
        shared, table = known.shared, contextual.table
        self._known, self._size = known, size
        self._arrays = contextual.features.encoder, table.weights, shared.pool.entries, belief
        scales = contextual.scales_under(shared.likelihood), *shared.likelihood.arrays
        self._to_learn = *self._arrays, *scales
        self._unit = contextual.unit / shared.likelihood.unit
        self._asked: tuple[Spread, int] | None = None
        self._results: deque[tuple[int, float, Floats, Codes]] = deque(maxlen=WINDOW)

    @classmethod
    def of(cls, known: Knowledge, schema: Schema) -> "Names | None":
        """None unless the actions share only a constant, and the context has been fitted."""
        solution, size = known.shared.solution, schema.size or 0
        if known.contextual is None or not isinstance(solution, Dense) or solution.basis.size > 2:
            return None
        if not Listing.can_hold(size, 0):  # a longer list is searched by a shortlist
            return None
        return cls(known, known.contextual, solution.belief, size)

    def draw(self, spread: Spread, key: int, number: int, numbers: Floats, codes: Codes) -> Floats:
        if self._asked != (spread, key):
            scales = float(spread.patience), float(spread.context_lift)
            settings = self._size, self._unit, own_settings(self._known.shared, spread), *scales
            own_key = substream(Stream(key, 0), OWN_STREAM).key
            self._asked = spread, key
            self._to_draw = *self._arrays, *settings, own_key
        scores: Floats = _call(draw_names, (*self._to_draw, number, numbers, codes))
        return scores

    def learn(self, row: int, reward: float, numbers: Floats, codes: Codes) -> bool:
        """False, with nothing learnt, if an array may have to grow or a refit may fall due."""
        known, result = self._known, (row, reward, numbers, codes)
        if known.may_refit_on(reward) or not _call(learn_name, self._to_learn + result):
            return False
        known.count_one(reward)
        self._results.append(result)
        return True

    def close(self) -> None:
        """Add the latest results to the window."""
        if count := len(self._results):
            index, rewards, numbers, codes = zip(*self._results, strict=True)
            rows = Rows(np.empty((count, 0)), np.empty((count, 0), np.int32), np.array(index))
            contexts = Contexts(np.concatenate(numbers), np.concatenate(codes))
            self._known.remember(Observations(rows, np.array(rewards), np.ones(count), contexts))
