"""Draws and predictions from a surface."""

import numpy as np

from manyarms.kernels.random import substream
from manyarms.models.adaptive.intervals import caution, summarise
from manyarms.models.adaptive.surface.learning import SurfaceLearning
from manyarms.protocols import (
    Contexts,
    Floats,
    Prediction,
    Rows,
    Scores,
    Stream,
)
from manyarms.scores.rough import Residuals, Rough
from manyarms.scores.smooth import Smooth
from manyarms.threads import one_blas_thread

_NEAR, _FAR = 0.6, 0.4
"""At first, a draw's spread at the knots and between them, as shares of the posterior's."""
_SCREENING_NEAR, _EXPLORED_COLUMNS = 0.75, 20
"""A screen cannot explore many more directions than this, so wider tables get tamer draws."""
_LEAST_SPREAD = 0.1
_PATIENCE = 1000
"""After so many rounds, draws are half way to their full spread."""


class SurfacePosterior(SurfaceLearning):
    """Its scores are in standard units, or under `once` in normal scores."""

    draws_at_once = 128

    def _scores(
        self,
        stream: Stream,
        n: int,
        contexts: Contexts | None,
        tempers: tuple[float, float],
        residuals: Residuals,
    ) -> Scores:
        with one_blas_thread():
            weights = self.field.weights(stream, n, *tempers)
        smooth = Smooth(self.field.basis, weights, self._setting(contexts))
        if not self.schema.listed:
            return smooth
        return Rough(smooth, residuals, substream(stream, 1), self.order, self._promising)

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        lessons = 0.0 if self.plan.once else self._lessons()
        age = lessons / (lessons + _PATIENCE)
        near, far = (temper + (1 - temper) * age for temper in (_NEAR, _FAR))
        if self.plan.once:
            near = _SCREENING_NEAR * min(_EXPLORED_COLUMNS / self.schema.dim, 1) ** 0.5
        spread = max(self.spread, _LEAST_SPREAD)
        residuals = self._tried.explored(self.residual, spread, lessons / max(self.surveyed, 1))
        return self._scores(stream, n, contexts, (near, far), residuals)

    def _caution(self) -> float:
        return caution(self.weight) if self.plan.once else 1.0

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        wider = self._caution()
        residuals = self._tried.residuals(self.residual, wider, wider)
        return self._scores(stream, n, contexts, (wider, wider), residuals)

    def expected(self, contexts: Contexts | None) -> Scores:
        residuals = self._tried.residuals(self.residual, 0, 0)
        return self._scores(Stream(0, 0), 1, contexts, (0, 0), residuals)

    def to_reward(self, values: Floats) -> Floats:
        rewards = self.warp.inverse(values)
        return np.clip(rewards, 0, 1) if self.binary else rewards

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        with one_blas_thread():
            mean, variance = self.field.moments(self._points(rows, contexts))
        mean, sd = self._tried.residuals(self.residual).moments(rows.index, mean, variance)
        return summarise(mean, sd * self._caution(), level, self.to_reward)
