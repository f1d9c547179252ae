"""Draws and predictions from crossed effects."""

import math

import numpy as np

from manyarms.kernels import crossed
from manyarms.kernels.crossed import REWARD
from manyarms.kernels.random import normals, substream
from manyarms.models.adaptive.crossed.fit import chances
from manyarms.models.adaptive.crossed.learning import CrossedLearning
from manyarms.models.adaptive.intervals import summarise
from manyarms.models.adaptive.residuals import room
from manyarms.protocols import (
    Contexts,
    Floats,
    Prediction,
    Rows,
    Scores,
    Stream,
)
from manyarms.scores.crossed import Effects
from manyarms.scores.lookups import Lookups
from manyarms.scores.shifted import Shifted
from manyarms.scores.weights import Weights

_SLIGHT_ROOM, _SPREAD = 0.05, 0.5


class CrossedPosterior(CrossedLearning):
    """Its scores are in standard units, or for clicks in log odds."""

    def _effects(self, stream: Stream, n: int, contexts: Contexts | None, temper: Floats) -> Floats:
        contexts, side = self._given(contexts), self.context
        effects = np.empty((n, self.action.size))
        crossed.draw_effects(
            self.table,
            np.ascontiguousarray(contexts.numbers, np.float64),
            np.ascontiguousarray(contexts.codes, np.int32),
            side.gauge,
            side.offsets,
            temper,
            *stream,
            effects,
        )
        return effects

    def _scores(self, effects: Floats, shifted: bool = False) -> Scores:
        """The kind of score that is quickest to search. It keeps its level only if `shifted`."""
        action = self.action
        if action.items or action.squares:
            return Effects(action, effects)
        weights = effects[:, 1 : 1 + action.dim] * action.gauge[1]
        scores: Scores = Weights(weights)
        if action.levels:
            runs = zip(action.offsets[:-1] + 1, action.levels, strict=True)
            tables = [effects[:, first : first + count] for first, count in runs]
            scores = Lookups.main_effects(np.hstack([weights, *tables]), action.dim, action.levels)
        return Shifted(scores, effects[:, 0] - weights @ action.gauge[0]) if shifted else scores

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        effects = self._effects(stream, n, contexts, self.temper)
        if self.action.items:
            self._loosen(effects[:, self.action.offsets[-2] :], stream, contexts)
        return self._scores(effects)

    def _loosen(self, items: Floats, stream: Stream, contexts: Contexts | None) -> None:
        """Redraw the items' effects in the finest division of the contexts, under a wider prior."""
        levels, first = self.context.levels, self.action.offsets[-2]
        finest, lessons = max(levels, default=1), self.weight
        if self.binary:
            lessons *= 2 / (1 + math.exp(min(abs(self.table[0, 0, 0]), 30)))
        # Coarser effects pool what is learnt, so this can wait twice as long as without contexts.
        wider = room(lessons / max(2 * finest * self.action.levels[-1], 1))
        if wider < _SLIGHT_ROOM:
            return
        lines, met = np.zeros(1, np.int64), np.ones((1, 1), np.bool_)
        if levels:
            codes = self._given(contexts).codes[:, column := levels.index(finest)]
            lines, met = self.context.offsets[column] + 1 + codes, codes[:, None] >= 0
        mean, variance = self.table[:, lines, first:]
        prior = self.variances[self._context_terms[lines[0]], -1]
        narrowing = np.minimum(variance / prior, 1) / (1 + prior / (_SPREAD * wider))
        gain = met * narrowing / (1 - narrowing)
        deviates = normals(substream(stream, 1), *items.shape)
        items += mean * gain + self.temper[-1] * np.sqrt(variance * gain) * deviates

    def expected(self, contexts: Contexts | None) -> Scores:
        return self._scores(self._effects(Stream(0, 0), 1, contexts, 0 * self.temper))

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        contexts, size = self._given(contexts), self.action.size
        slots, values = (
            np.broadcast_to(part, (n, part.shape[1]))
            for part in self.context.activate(contexts.numbers, contexts.codes, 1.0)
        )
        effects: Floats = np.zeros((n, size))
        # Each line of the table has a stream of its own, so a draw is one world in any context.
        for line in np.unique(slots).tolist():
            draws, places = np.nonzero(slots == line)
            deviates = normals(substream(stream, line), n, size)[draws]
            world = self.table[0, line] + np.sqrt(self.table[1, line]) * deviates
            effects[draws] += values[draws, places, None] * world
        return self._scores(effects, shifted=True)

    def to_reward(self, values: Floats) -> Floats:
        if self.binary:
            return chances(values)
        if not self.scale:
            return values + (self.numbers[0, REWARD] if self.held else 0.0)
        return self.centre + values / self.scale

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        contexts, (means, variances) = self._given(contexts), self.table.reshape(2, -1)
        mean, sd = np.empty((2, len(rows)))
        for start in range(0, len(rows), len(self.numbers)):
            part = slice(start, start + len(self.numbers))
            own = contexts[part] if len(contexts) > 1 else contexts
            cells, values = self._design(
                self.action.activate(rows.numbers[part], self.action.codes(rows[part]), 1.0),
                self.context.activate(own.numbers, own.codes, 1.0),
            )
            mean[part] = np.vecdot(values, means[cells])
            sd[part] = np.sqrt(np.vecdot(values**2, variances[cells]))
        return summarise(mean, sd, level, self.to_reward)
