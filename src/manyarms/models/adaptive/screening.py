"""Batches of rows that are each tried once: optimistic, and spread given the rest of the batch."""

from dataclasses import dataclass, replace

import numpy as np

from manyarms.models.adaptive.fit import Fit
from manyarms.protocols import Bools, Floats, Found, Ints, Rows, Scores, Stream
from manyarms.threads import one_blas_thread

# In standard deviations: at the start of a known budget, falling to 0, and with no budget.
_FIRST_OPTIMISM = 6.5
_STEADY_OPTIMISM = 2.0
# Rows, and rows per choice: with the best means; and of those, with the best upper bounds.
_SHORTLIST = (270, 10)
_FINALISTS = (100, 5)
MOST_PLACES = 384
"""Planned together. The finalists' covariance grows with the square of this."""


def optimism(horizon: int | None, seen: float, n: int) -> float:
    """How much uncertainty is worth in a batch of n, given the tests that come after it."""
    if horizon is None or seen >= horizon:
        return _STEADY_OPTIMISM
    return _FIRST_OPTIMISM * max(horizon - seen - n, 0) / max(horizon - n, 1)


@dataclass(frozen=True)
class Batch(Scores):
    """Upper bounds, mean + `optimism` × standard deviation, for the places of one batch.

    `top` fills the places in turn. Each takes the best bound of a shortlist, once the variance
    has been lowered as if the earlier places' results were in, since that needs no results.
    """

    fit: Fit
    optimism: float
    stream: Stream
    places: range
    sign: float = 1.0

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, which: slice) -> "Batch":
        return replace(self, places=self.places[which])

    def __neg__(self) -> "Batch":
        return replace(self, sign=-self.sign)

    def values(self, rows: Rows) -> Floats:
        with one_blas_thread():
            recoded, mean, _, _ = self.fit.survey(rows)
            bounds = mean + self.optimism * np.sqrt(self.fit.solution.variance(recoded))
        return np.tile(self.sign * bounds, (len(self), 1))

    def top(self, rows: Rows, k: int, eligible: Bools | None = None) -> Found:
        allowed = np.arange(len(rows)) if eligible is None else np.flatnonzero(eligible)
        if self.sign < 0 or not len(allowed) or not len(self):
            return super().top(rows, k, eligible)
        with one_blas_thread():
            order, bounds = self._order(rows, allowed, max(self.places) + 1, k)
        turns = (np.array(self.places)[:, None] + np.arange(min(k, len(order)))) % len(order)
        index, values = np.full((len(self), k), -1), np.full((len(self), k), -np.inf)
        index[:, : turns.shape[1]], values[:, : turns.shape[1]] = order[turns], bounds[turns]
        return Found(index, values)

    def _order(self, rows: Rows, allowed: Ints, n: int, k: int) -> tuple[Ints, Floats]:
        """The batch and then its runners-up, with their bounds."""
        recoded, mean, _, _ = self.fit.survey(rows)
        effects, local = self.fit.effects, self.fit.local
        short = _shortlist(mean, allowed, max(k, _SHORTLIST[0] + _SHORTLIST[1] * n), self.stream)
        recoded, mean = recoded[short], mean[short]
        explained = np.empty((len(short), 0)) if local is None else local.explained(recoded)
        variance = effects.variance(recoded) - np.einsum("ij,ij->i", explained, explained)
        # Rounding keeps equal rows in their shuffled order, whatever their last bits.
        bounds = (mean + self.optimism * np.sqrt(np.maximum(variance, 0))).round(9)
        final = np.argsort(-bounds, kind="stable")[: max(k, _FINALISTS[0] + _FINALISTS[1] * n)]
        recoded, explained = recoded[final], explained[final]
        covariance = effects.covariance(recoded, recoded) - explained @ explained.T
        batch = _spread(mean[final], covariance, effects.residual, self.optimism, n)
        order = final[np.concatenate([batch, np.delete(np.arange(len(final)), batch)])]
        return short[order], bounds[order]


def _shortlist(mean: Floats, allowed: Ints, size: int, stream: Stream) -> Ints:
    """The rows with the best means and half as many others, shuffled. Ties are settled by lot."""
    rng = stream.generator()
    if len(allowed) > size + size // 2:
        means = mean[allowed]
        cut = np.partition(means, -size)[-size]
        better, level = np.flatnonzero(means > cut + 1e-9), np.flatnonzero(abs(means - cut) <= 1e-9)
        tied = rng.choice(level, size - len(better), replace=False)
        others = rng.integers(len(allowed), size=size // 2)
        allowed = allowed[np.unique(np.concatenate([better, tied, others]))]
    return rng.permutation(allowed)


def _spread(mean: Floats, covariance: Floats, residual: float, optimism: float, n: int) -> Ints:
    """Up to n places, by a Cholesky factorisation that pivots on the best upper bound."""
    batch = np.empty(min(n, len(mean)), np.int64)
    roots, variance = np.zeros((len(batch), len(mean))), covariance.diagonal().copy()
    for turn in range(len(batch)):
        best = batch[turn] = (mean + optimism * np.sqrt(np.abs(variance))).round(9).argmax()
        mean[best] = -np.inf
        shared = covariance[best] - roots[:turn, best] @ roots[:turn]
        roots[turn] = shared / np.sqrt(abs(variance[best]) + residual)
        variance -= roots[turn] ** 2
    return batch
