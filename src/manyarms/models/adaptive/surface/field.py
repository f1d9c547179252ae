"""The process as a Gaussian on the weights of bumps at knots, and whole functions drawn from it.

With a knot at every site this is the exact posterior. With fewer it is Snelson and Ghahramani's
FITC. Between the knots a draw follows a prior draw made of random waves (Wilson et al., 2020).
"""

from functools import cache

import numpy as np
from scipy.linalg import lapack

from manyarms.kernels.random import normals
from manyarms.models.adaptive.surface.evidence import JITTER, LEVEL
from manyarms.protocols import Floats, Stream
from manyarms.scores.smooth import Basis, Frame, matern

_WAVES = 128
_POINTS_AT_ONCE = 512


@cache
def _frequencies(dim: int) -> Floats:
    """A sample of the Matérn 5/2 spectrum, which is Student's law with 5 degrees of freedom."""
    deviates = normals(Stream(0, 0), _WAVES, 5 + dim).T
    frequencies: Floats = deviates[5:] / np.sqrt(np.mean(deviates[:5] ** 2, axis=0))
    return frequencies


def _inverse_root(matrix: Floats) -> Floats:
    """L⁻¹, where L Lᵀ = `matrix`."""
    if not len(matrix):
        return matrix
    inverse: Floats = lapack.dtrtri(lapack.dpotrf(matrix, lower=True)[0], lower=True)[0]
    return inverse


class Field:
    """A level, the trends and a bump per knot, all scaled to a standard normal prior."""

    def __init__(self, frame: Frame, lengths: Floats, knots: Floats, variances: Floats) -> None:
        self.basis = Basis(frame, lengths, knots, _frequencies(len(lengths)))
        self._signal, self._floor = float(variances[0]), JITTER * (variances.sum() + LEVEL)
        self._line_sds = np.sqrt(np.repeat([LEVEL, *variances[1:]], [1, *frame.runs]))
        centres = self.basis.centres
        self._whiten = _inverse_root(matern(centres, centres)[0] + JITTER * np.eye(len(knots)))
        self._waves = self.basis.waves(centres) / _WAVES**0.5
        size = len(self._line_sds) + len(knots)
        self.precision, self.pull = np.eye(size), np.zeros(size)

    def lean(self, bends: Floats) -> None:
        """Move the prior mean of the first parabolas by `bends` standard deviations."""
        first = 1 + len(self.basis.lengths)
        self.pull[first : first + len(bends)] += bends

    def features(self, points: Floats) -> tuple[Floats, Floats]:
        """Each point's features, and the prior variance that they leave out."""
        basis = self.basis
        bumps = matern(basis.places(points), basis.centres)[0] @ self._whiten.T
        lines = np.column_stack([np.ones(len(points)), basis.frame.trends(points)])
        missed = np.maximum(1 - np.vecdot(bumps, bumps), 0)
        features = np.hstack([lines * self._line_sds, self._signal**0.5 * bumps])
        return features, self._signal * missed

    def add(self, points: Floats, targets: Floats, variances: Floats, sign: float = 1.0) -> None:
        """Count in noisy values of the function, or with a `sign` of -1 take them out again."""
        for start in range(0, len(points), _POINTS_AT_ONCE):
            part = slice(start, start + _POINTS_AT_ONCE)
            features, missed = self.features(points[part])
            sds = np.sqrt(variances[part] + missed + self._floor)
            features /= sds[:, None]
            self.precision += sign * (features.T @ features)
            self.pull += sign * (targets[part] / sds @ features)

    def settle(self) -> None:
        """Call after `add`, before anything is read."""
        self._root = _inverse_root(self.precision)
        self._mean = self._root @ self.pull @ self._root

    def moments(self, points: Floats) -> tuple[Floats, Floats]:
        """The mean and variance at each point."""
        mean, variance = np.empty((2, len(points)))
        for start in range(0, len(points), _POINTS_AT_ONCE):
            part = slice(start, start + _POINTS_AT_ONCE)
            features, missed = self.features(points[part])
            mean[part] = features @ self._mean
            variance[part] = np.square(features @ self._root.T).sum(axis=1) + missed
        return mean, variance

    def weights(self, stream: Stream, n: int, near: float, far: float) -> Floats:
        """The weights of n draws, their spread times `near` at the knots and `far` between."""
        size, lines, sd = len(self._mean), len(self._line_sds), self._signal**0.5
        deviates = normals(stream, n, size + 2 * _WAVES)
        drawn, waves = self._mean + near * deviates[:, :size] @ self._root, far * deviates[:, size:]
        bumps = (drawn[:, lines:] - waves @ self._waves.T @ self._whiten.T) @ self._whiten
        return np.hstack([drawn[:, :lines] * self._line_sds, sd * bumps, sd / _WAVES**0.5 * waves])
