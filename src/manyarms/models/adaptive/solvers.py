"""The posterior of the effects: exact for up to 1,000 distinct rows, and iterative beyond."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse import csr_array

from manyarms.kernels.random import normals
from manyarms.models.adaptive.effects import Effects
from manyarms.models.adaptive.variances import cholesky, whitener
from manyarms.protocols import Floats, Rows, Stream
from manyarms.scores.lookups import Terms

MOST_EXACT = 1000
_MOST_ITERATIONS = 40
_TOLERANCE = 1e-3
_ROWS_AT_ONCE = 512


class Features:
    """The matrix that takes parameters to the scores of some rows."""

    def __init__(self, terms: Terms, rows: Rows) -> None:
        cells = terms.cells(rows.codes).ravel()
        starts = np.arange(len(rows) + 1, dtype=np.int32) * len(terms)
        self.cells = csr_array((np.ones(len(cells)), cells, starts), (len(rows), terms.size))
        self.transposed = self.cells.T
        self.numbers = rows.numbers

    def scores(self, parameters: Floats) -> Floats:
        dim = self.numbers.shape[1]
        scores: Floats = self.cells @ parameters[dim:] + self.numbers @ parameters[:dim]
        return scores

    def totals(self, values: Floats, power: int = 1) -> Floats:
        """The transpose, with each entry raised to `power`, times rows × n `values`."""
        numbers = self.numbers if power == 1 else self.numbers**power
        return np.concatenate([numbers.T @ values, self.transposed @ values])


class Solution(ABC):
    """The effects, given rows whose scores differ from them by independent `errors` (variances)."""

    mean: Floats
    """parameters × 1."""
    fitted: Floats
    """The mean score of each given row."""

    @abstractmethod
    def deviations(self, stream: Stream, n: int) -> Floats:
        """Coarse parameters × n: draws from the posterior, less its mean."""

    @abstractmethod
    def variance(self, rows: Rows) -> Floats:
        """The posterior variance of each row's score, without its residual."""


def solve(effects: Effects, rows: Rows, scores: Floats, errors: Floats) -> Solution:
    kind = Exact if 0 < len(rows) <= MOST_EXACT else Iterative
    return kind(effects, rows, scores, errors)


class Exact(Solution):
    """Solves in function space, and draws by Matheron's rule."""

    def __init__(self, effects: Effects, rows: Rows, scores: Floats, errors: Floats) -> None:
        self._effects, self._rows = effects, rows
        covariance = effects.covariance(rows, rows)
        covariance.flat[:: len(rows) + 1] += errors
        self._root = cholesky(covariance)
        solved = self._solve(scores[:, None])
        self.mean = self._effects_of(Features(effects.terms, rows), solved)
        self.fitted = scores - errors * solved[:, 0]
        self._error_sd = np.sqrt(errors + effects.fine_variance)[:, None]

    @cached_property
    def _coarse(self) -> Features:
        return Features(self._effects.coarse, self._rows)

    def _solve(self, values: Floats) -> Floats:
        solved: Floats = lapack.dpotrs(self._root, values, lower=True)[0]
        return solved

    def _effects_of(self, features: Features, solved: Floats) -> Floats:
        return self._effects.root(self._effects.root(features.totals(solved), transposed=True))

    def deviations(self, stream: Stream, n: int) -> Floats:
        size = self._effects.dim + self._effects.coarse.size
        noise = np.ascontiguousarray(normals(stream, n, size + len(self._rows)).T)
        prior = self._effects.root(noise[:size])
        imagined = self._coarse.scores(prior) + self._error_sd * noise[size:]
        return prior - self._effects_of(self._coarse, self._solve(imagined))

    @cached_property
    def _whitener(self) -> Floats:
        return np.asfortranarray(whitener(self._root))

    def explained(self, rows: Rows) -> Floats:
        """E, a row per row, such that the posterior covariance is the prior's less E Eᵀ."""
        cross = self._effects.covariance(rows, self._rows).T
        explained: Floats = blas.dtrmm(1.0, self._whitener, cross, lower=True, overwrite_b=True).T
        return explained

    def variance(self, rows: Rows) -> Floats:
        variance = self._effects.variance(rows)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            variance[part] -= (self.explained(rows[part]) ** 2).sum(axis=1)
        return np.maximum(variance, 0)


class Iterative(Solution):
    """Finds the mean by conjugate gradients in weight space, and draws each parameter alone."""

    def __init__(self, effects: Effects, rows: Rows, scores: Floats, errors: Floats) -> None:
        self._effects = effects
        features, precision = Features(effects.terms, rows), 1 / errors[:, None]

        def pulled(values: Floats) -> Floats:
            return effects.root(features.totals(precision * values), transposed=True)

        self._variances = 1 / (1 + effects.root(features.totals(precision, 2), True, 2))
        remainder = pulled(scores[:, None])
        white, direction = np.zeros_like(remainder), self._variances * remainder
        size = np.vdot(remainder, direction)
        for _ in range(_MOST_ITERATIONS):
            if size <= _TOLERANCE * len(rows):
                break
            image = direction + pulled(features.scores(effects.root(direction)))
            step = size / np.vdot(direction, image)
            white += step * direction
            remainder -= step * image
            before, size = size, np.vdot(remainder, self._variances * remainder)
            direction = self._variances * remainder + size / before * direction
        self.mean = effects.root(white)
        self.fitted = features.scores(self.mean)[:, 0]
        self._coarse_sd = np.sqrt(self._variances[: effects.dim + effects.coarse.size])

    def deviations(self, stream: Stream, n: int) -> Floats:
        noise = np.ascontiguousarray(normals(stream, n, len(self._coarse_sd)).T)
        return self._effects.root(self._coarse_sd * noise)

    def variance(self, rows: Rows) -> Floats:
        features = Features(self._effects.terms, Rows(rows.numbers**2, rows.codes, rows.index))
        return features.scores(self._effects.root(self._variances, power=2))[:, 0]
