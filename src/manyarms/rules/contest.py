"""Choices among listed actions whose scores stray independently, with their propensities.

Each action's mean and spread are worked out once, so further draws need no search. A distinct
batch or a slate is the leaders of one draw. See `manyarms.kernels.adaptive.contest`.
"""

from dataclasses import dataclass

import numpy as np

from manyarms.errors import ExhaustedError
from manyarms.kernels.adaptive.contest import contest
from manyarms.kernels.random import substream
from manyarms.protocols import Contexts, EffectsPosterior, Floats, Ints, Listing, Spread
from manyarms.protocols.effects import OWN_STREAM
from manyarms.rules.rule import Request

LONGEST_RANKING = 64
"""The cost of a draw grows with the square of a distinct batch's size."""
_CELLS_AT_ONCE, _OTHER_DRAWS = 1 << 20, 4


@dataclass(slots=True)
class Contest:
    """A request that can be answered so. `context_of` says which of `contexts` each draw is in."""

    posterior: EffectsPosterior
    spread: Spread
    listing: Listing
    request: Request
    contexts: Contexts
    context_of: Ints

    def play(self, draws: int = 0, slate: bool = False) -> tuple[Ints, Floats]:
        """The choices as a search finds them, and their propensities from so many `draws`."""
        request, listing, context_of = self.request, self.listing, self.context_of
        size, places = request.n if request.distinct else 1, listing.places
        if len(places) < size:
            raise ExhaustedError.of(request.n, len(places))
        keys = listing.rows.index.take(places)
        if listing.own:  # actions from outside stray apart, even if their features are the same
            keys = np.where(keys < 0, -2 - places, keys)
        key, other_key = (substream(request.stream, it).key for it in (OWN_STREAM, _OTHER_DRAWS))
        order = context_of.argsort(kind="stable")
        ends, numbers = np.bincount(context_of).cumsum(), request.stream.first + size * order
        found, chances = np.empty((len(order), size), np.int64), np.empty((len(order), size))
        step, done = _CELLS_AT_ONCE // (len(places) + listing.rows.numbers.shape[1] + 256), 0
        for first in range(0, len(ends), step):
            contexts, some = self.contexts[first : first + step], ends[first : first + step]
            moments = self.posterior.marginals(self.spread, listing, contexts)
            drawn = request.sign, float(self.spread.venture), key, numbers[done:], some - done
            contest(moments, keys, *drawn, slate, draws, other_key, found[done:], chances[done:])
            done = some[-1]
        if len(ends) > 1:
            found[order], chances[order] = found.copy(), chances.copy()
        return (places if listing.own else keys).take(found.ravel()), chances.ravel()
