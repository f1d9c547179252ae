"""A batch so large that its posterior is nearly Gaussian, fitted at its mode by Newton's method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from manyarms.models.gaussian.algebra import condition, gram_of
from manyarms.models.gaussian.design import Matrix
from manyarms.protocols import Floats
from manyarms.threads import one_blas_thread

_MOST_PASSES = 30
_THINNING = 16
_ROWS_PER_PARAMETER = 50
# The squared length, in posterior sds, of a step after which Newton's method has nothing to add.
_SETTLED = 0.1
# How much a row's information may change within one sd of the mode.
_BEND_ALLOWED = 0.25


class Terms(NamedTuple):
    """Per trial, at each row's score."""

    loss: Floats
    """Minus the log-likelihood."""
    slope: Floats
    """The log-likelihood's derivative."""
    information: Floats
    """Fisher's."""


Local = Callable[[Floats, Floats], Terms]
"""From scores and mean rewards."""


class Batch(NamedTuple):
    matrix: Matrix
    rewards: Floats
    trials: Floats

    def thinned(self) -> "Batch":
        some, contexts = slice(None, None, _THINNING), self.matrix.contexts
        if contexts is not None and len(contexts) > 1:
            contexts = contexts[some]
        matrix = Matrix(self.matrix.design, self.matrix.rows[some], contexts)
        return Batch(matrix, self.rewards[some], self.trials[some])


class _Fit(NamedTuple):
    mode: Floats
    whitened: Floats
    """The mode in the prior's standard units."""
    root: Floats


def fit_at_mode(
    mean: Floats, root: Floats, batch: Batch, local: Local
) -> tuple[Floats, Floats] | None:
    """The posterior's mean and root, or None if it is not close to a Gaussian at its mode."""
    if len(batch.rewards) < _ROWS_PER_PARAMETER * max(len(mean), 20):
        return None
    with one_blas_thread(), np.errstate(all="ignore"):
        fit = _newton(mean, root, batch, local)
        return (fit.mode, fit.root) if fit and _nearly_gaussian(fit, batch, local) else None


def _newton(mean: Floats, root: Floats, batch: Batch, local: Local) -> _Fit | None:
    here = _Fit(mean, np.zeros_like(mean), root)
    if len(batch.rewards) >= _THINNING * _ROWS_PER_PARAMETER * len(mean):
        # Only a start: the mode that it leads to is the same in any row order.
        here = _newton(mean, root, batch.thinned(), local) or here
    best, lowest = here, np.inf
    for _ in range(_MOST_PASSES):
        loss, gradient, gram = _totals(here.mode, batch, local)
        loss += float(here.whitened @ here.whitened) / 2
        if not loss < lowest:
            here = _Fit((here.mode + best.mode) / 2, (here.whitened + best.whitened) / 2, root)
            continue
        best, lowest = here, loss
        updated = condition(mean, root, gram, gradient + gram @ (here.mode - mean))
        if updated is None:
            return None
        step = updated[0] - here.mode
        here = _Fit(updated[0], root @ (gradient - gram @ step), updated[1])
        if step @ gram @ step + np.sum((here.whitened - best.whitened) ** 2) < _SETTLED:
            return here
    return None


def _totals(point: Floats, batch: Batch, local: Local) -> tuple[float, Floats, Floats]:
    loss, gradient, gram = 0.0, np.zeros(len(point)), np.zeros((len(point), len(point)))
    for part, features in batch.matrix.parts():
        terms, trials = local(features @ point, batch.rewards[part]), batch.trials[part]
        loss += float(trials @ terms.loss)
        gradient += (trials * terms.slope) @ features
        gram += gram_of(features, trials * terms.information)
    return loss, gradient, gram


def _nearly_gaussian(fit: _Fit, batch: Batch, local: Local) -> bool:
    """Whether every row that matters keeps its information over one sd of its score."""
    slight = 0.01 / len(batch.rewards)
    for part, features in batch.matrix.parts():
        scores, spread = features @ fit.mode, features @ fit.root.T
        variances, rewards = np.einsum("ij,ij->i", spread, spread), batch.rewards[part]
        at_mode = local(scores, rewards).information
        allowed = _BEND_ALLOWED * at_mode + slight / (batch.trials[part] * variances)
        for side in (-1, 1):
            aside = local(scores + side * np.sqrt(variances), rewards).information
            if not (np.abs(aside - at_mode) <= allowed).all():
                return False
    return True
