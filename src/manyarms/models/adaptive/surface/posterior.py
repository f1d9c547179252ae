"""Draws and predictions from a surface."""

from typing import NamedTuple

import numpy as np

from manyarms.kernels.random import substream
from manyarms.models.adaptive.intervals import summarise
from manyarms.models.adaptive.surface.learning import SurfaceLearning
from manyarms.protocols import (
    Contexts,
    Floats,
    Prediction,
    Rows,
    Scores,
    Stream,
)
from manyarms.scores.rough import Rough
from manyarms.scores.smooth import Smooth
from manyarms.threads import one_blas_thread

_NEAR, _FAR = 0.6, 0.4
"""At first, a draw's spread at the knots and between them, as shares of the posterior's."""
_PATIENCE = 1000
"""After so many rounds, draws are half way to their full spread."""


class _Temper(NamedTuple):
    """A draw's spread as shares of the posterior's: the field's two parts, then the residuals'."""

    near: float
    far: float
    tried: float
    untried: float


class SurfacePosterior(SurfaceLearning):
    """Its scores are in standard units, or under `once` in normal scores."""

    draws_at_once = 128

    def _scores(
        self,
        stream: Stream,
        n: int,
        contexts: Contexts | None,
        temper: _Temper,
    ) -> Scores:
        with one_blas_thread():
            weights = self.field.weights(stream, n, temper.near, temper.far)
        smooth = Smooth(self.field.basis, weights, self._setting(contexts))
        if not self.schema.listed:
            return smooth
        sds = self._residuals.sds * temper.tried
        sds[-1] = self._residuals.sds[-1] * temper.untried
        residuals = self._residuals._replace(sds=sds)
        return Rough(smooth, residuals, substream(stream, 1), self.order, self._promising)

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        # Residuals cannot all be measured in a long catalogue, so there they only break ties.
        reach = 0.0 if self.plan.once else self._lessons() / max(self.surveyed, 1)
        age = 0.0 if self.plan.once else self._lessons() / (self._lessons() + _PATIENCE)
        near, far = (temper + (1 - temper) * age for temper in (_NEAR, _FAR))
        untried = min(near * max(reach, 1e-6) ** 0.5, 1)
        return self._scores(stream, n, contexts, _Temper(near, far, max(near, untried), untried))

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        return self._scores(stream, n, contexts, _Temper(1.0, 1.0, 1.0, 1.0))

    def expected(self, contexts: Contexts | None) -> Scores:
        return self._scores(Stream(0, 0), 1, contexts, _Temper(0.0, 0.0, 0.0, 0.0))

    def to_reward(self, values: Floats) -> Floats:
        rewards = self.warp.inverse(values)
        return np.clip(rewards, 0, 1) if self.binary else rewards

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        with one_blas_thread():
            mean, variance = self.field.moments(self._points(rows, contexts))
        if self.schema.listed:
            shares, targets, sds = self._residuals.of(rows.index)
            mean, variance = mean + shares * (targets - mean), (1 - shares) ** 2 * variance + sds**2
        return summarise(mean, np.sqrt(variance), level, self.to_reward)
