"""The default model's posterior: draws and predictions from what it has learnt."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from manyarms.errors import UnsupportedError
from manyarms.kernels.adaptive import contexts as context_kernels
from manyarms.kernels.adaptive.contexts import ITEM, KIND_SHIFT
from manyarms.kernels.adaptive.index import slots_of
from manyarms.kernels.adaptive.pool import MEAN, WEIGHT
from manyarms.kernels.random import normals, substream
from manyarms.models.adaptive import arrays
from manyarms.models.adaptive.calibration import CHECKED_A_BATCH, Calibration
from manyarms.models.adaptive.contextual import action_features, shared_keys
from manyarms.models.adaptive.learning import Learning
from manyarms.models.adaptive.line import Line
from manyarms.protocols import (
    Contexts,
    EffectsPosterior,
    Experience,
    Floats,
    Ints,
    Joint,
    Observations,
    Prediction,
    Rows,
    Schema,
    Scores,
    Spread,
    State,
    Stream,
    WeightPosterior,
)
from manyarms.protocols.overrides import trusted
from manyarms.scores.actions import ActionScores, Shared, keys_of
from manyarms.scores.shifted import Shifted
from manyarms.threads import one_blas_thread

_WEIGHTS_AT_ONCE, _ROWS_AT_ONCE = 1 << 22, 4096
_FEWEST_CHECKED = 4
_FITTED = Spread(1.0, 1.0, 1.0, 1.0, 1.0, 1.0)
_NODES = ndtri((np.arange(64) + 0.5) / 64)[:, None]
_STILL = Spread(0.0, 0.0, 0.0, 0.0, 0.0)
_ONE_CONTEXT = np.zeros(1, np.int64)


class AdaptivePosterior(EffectsPosterior, WeightPosterior):
    """Scores are rewards after the likelihood's warp."""

    def __init__(self, schema: Schema, binary: bool) -> None:
        with one_blas_thread():
            self._schema, self._learning = schema, Learning.start(schema, binary)
        self._line: Line | None = None
        self._calibration = Calibration()
        self._limit_draws()

    def _limit_draws(self) -> None:
        size = self._learning.shared.solution.basis.drawn_size + sum(self._schema.levels)
        self.draws_at_once = min(max(_WEIGHTS_AT_ONCE // size, 1), 512)

    def check(self, observations: Observations) -> None:
        bare = not self._schema.dim and not self._schema.levels
        if bare and observations.rows.index.min(initial=0) < 0:
            raise UnsupportedError("a list of names has no features to learn from; add() new ones")

    def update(self, observations: Observations) -> None:
        if len(observations) >= _FEWEST_CHECKED and self._learning.rate is None:
            self._check_forecasts(observations)
        self.seen += len(observations)
        self._change(self._learning.update, observations, self._schema)

    def fade(self, keep: float) -> None:
        self._change(self._learning.fade, keep, self._schema)

    def resize(self, schema: Schema) -> None:
        self._change(self._learning.resize, self._schema, schema)
        self._schema = schema
        self._limit_draws()

    def _check_forecasts(self, results: Observations) -> None:
        """Compare the first results of some actions with what was expected of them."""
        shared = self._learning.shared
        if len(shared.pool) < _FEWEST_CHECKED or self._learning.contextual or self._line:
            return
        new = np.flatnonzero(slots_of(shared.pool.index, keys_of(results.rows)) < 0)
        results = results[new[:: 1 + len(new) // (CHECKED_A_BATCH + 1)]]
        likelihood, mean = shared.likelihood, self.expected(None).values(results.rows)[0]
        misses = likelihood.score(results.rewards) - mean
        # A result at a limit agrees with any forecast beyond that limit.
        misses[self.to_reward(mean) == results.rewards] = 0
        error = np.sqrt(likelihood.noise.pooled / results.weights)
        noise = np.diff(likelihood.score(results.rewards + [[-1], [1]] * error), axis=0)[0] ** 2 / 4
        noise += likelihood.noise.unseen * (not shared.columns.size)
        self._calibration.add(misses, self.variance(results.rows, None, _FITTED), noise)

    def _change(self, change: Callable[..., None], *arguments: Any) -> None:
        with one_blas_thread():
            if self._line is not None and len(queued := self._line.queued()):
                self._learning.take_absorbed(queued)
            change(*arguments)
        self._line = Line.of(self._learning, self._schema, self._line)
        self._limit_draws()

    def state(self) -> State:
        return arrays.to_state([self._learning, self._line, self._calibration, self.seen])

    def restore(self, state: State) -> None:
        self._learning, self._line, self._calibration, self.seen = arrays.from_state(state)
        self._limit_draws()

    # The quick way, while the model is a line and nothing more

    @property
    def linear(self) -> bool:
        return self._line is not None

    def draw_line(self, scale: float, key: int, number: int) -> Floats | None:
        return None if self._line is None else self._line.draw(scale, key, number)

    @trusted
    def draw_one(self, key: int, number: int, context: Floats | None) -> Floats | None:
        return self.draw_line(self.honest.effects, key, number)

    def update_one(self, row: int, numbers: Floats, reward: float, context: Floats | None) -> None:
        if self._line is not None and self._line.learn(row, numbers, reward):
            self.seen += 1
            return
        none = np.empty((1, 0), np.int32)
        contexts = None if context is None else Contexts(context[None].copy(), none)
        rows = Rows(numbers[None].copy(), none, np.array([row]))
        self.update(Observations(rows, np.array([reward]), np.ones(1), contexts))

    def ellipsoid(self) -> tuple[Floats, Floats]:
        assert self._line is not None
        return self._line.ellipsoid()

    # Draws

    @property
    def honest(self) -> Spread:
        wider = self._calibration.widening
        return Spread(wider, wider, 1.0, wider, 1.0, 1.0)

    def experience(self) -> Experience:
        return self._learning.shared.experience

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        return self.draw_with(self.honest, stream, n, contexts)

    def expected(self, contexts: Contexts | None) -> Scores:
        return self.draw_with(_STILL, Stream(0, 0), 1, contexts)

    def draw_with(
        self, spread: Spread, stream: Stream, n: int, contexts: Contexts | None
    ) -> Scores:
        shared = self._learning.shared
        with one_blas_thread():
            effects = shared.solution.draw(stream, n, spread.effects, spread.between, spread.dome)
            if self.linear and not spread.doubt and (weights := Shared(effects).as_weights()):
                return Shifted(
                    weights, effects.polynomial[:, 0] - weights.matrix @ shared.columns.scale.centre
                )
            residual = shared.prior.residual + spread.doubt * (shared.columns.size > 0)
            fine = spread.fine**2 * shared.prior.fine_variance
            settings = np.array(
                [
                    residual,
                    fine,
                    spread.tried,
                    spread.untried,
                    spread.lift,
                    spread.context,
                    spread.venture,
                ]
            )
            own = shared.pool, settings, substream(stream, 1)
            if contexts is None or self._learning.contextual is None:
                return ActionScores(Shared(effects), *own, _ONE_CONTEXT.repeat(n))
            moments, context_of = self._moments_in(contexts, spread.patience)
        context_of = context_of if len(context_of) == n else context_of.repeat(n)
        mean, variance = moments(shared_keys(shared.columns))
        deviates = normals(substream(stream, 2), n, mean.shape[1])
        shift = mean[context_of] + spread.context * np.sqrt(variance)[context_of] * deviates
        items = (
            (lambda rows: moments(rows.index | ITEM << KIND_SHIFT)) if shared.columns.size else None
        )
        return ActionScores(Shared(effects, shift), *own, context_of, items)

    def _moments_in(
        self, contexts: Contexts, patience: float
    ) -> tuple[Callable[[Ints], Floats], Ints]:
        """A function from action features' keys to the moments of their effects, on the scale of
        scores, in each distinct context; and which of those each of `contexts` is."""
        contextual, context_of = self._learning.contextual, _ONE_CONTEXT
        assert contextual is not None
        if len(contexts) > 1:
            codes = contexts.codes.copy()
            if "slot" in (names := self._schema.context_category_names):
                # A slate's position moves all actions much alike, so one evaluation serves all.
                codes[:, names.index("slot")] = codes[0, names.index("slot")]
            table = np.hstack([contexts.numbers, codes])
            whole = table.view(f"V{table[0].nbytes}").ravel()
            _, first, context_of = np.unique(whole, return_index=True, return_inverse=True)
            contexts = Contexts(contexts.numbers[first], codes[first])
        features, rare = contextual.features.encode(contexts)
        ratio = contextual.unit / self._learning.shared.likelihood.unit
        scales: Floats = np.array([ratio, ratio * ratio])[:, None, None]
        weights = contextual.table.weights

        def moments(keys: Ints) -> Floats:
            return scales * context_kernels.moments(weights, keys, features, rare, float(patience))

        return moments, context_of

    # Moments

    def _own(self, rows: Rows) -> tuple[Floats, Floats]:
        """For each row, the shared effects' share of its score, and its own variance."""
        shared = self._learning.shared
        slots = slots_of(shared.pool.index, keys_of(rows))
        residual = shared.prior.residual
        share = np.append(shared.pool.shrinkages(residual), 1.0)[slots]
        return share, share * np.append(shared.pool.own_variances(residual), residual)[slots]

    def _context_variance(self, rows: Rows, contexts: Contexts | None) -> Floats | float:
        if contexts is None or self._learning.contextual is None:
            return 0.0
        keys, values = action_features(self._learning.shared.columns, rows)
        distinct, places = np.unique(keys, return_inverse=True)
        variances = self._moments_in(contexts, 0.0)[0](distinct)[1, 0]
        variance: Floats = np.vecdot(values**2 * (keys >= 0), variances[places.reshape(keys.shape)])
        return variance

    def variance(self, rows: Rows, contexts: Contexts | None, spread: Spread) -> Floats:
        with one_blas_thread():
            share, own = self._own(rows)
            effects = self._learning.shared.solution.variance(rows)
            scale = spread.tried + (spread.untried - spread.tried) * share**2
            variance: Floats = (spread.effects * share) ** 2 * effects + scale**2 * own
            return variance + spread.context**2 * self._context_variance(rows, contexts)

    def joint(self, rows: Rows, contexts: Contexts | None) -> Joint:
        with one_blas_thread():
            variance, covariance = self._learning.shared.local().joint(rows)
            return Joint(variance + self._context_variance(rows, contexts), covariance)

    def to_reward(self, values: Floats) -> Floats:
        shared = self._learning.shared
        rewards = shared.likelihood.reward(values)
        if self._learning.counts:
            return rewards.clip(0, 1)
        # An extreme that several actions share exactly, such as no yield, is a limit.
        means = shared.pool[MEAN][shared.pool[WEIGHT] > 0]
        ends = means.min(initial=np.inf), means.max(initial=-np.inf)
        is_limit = [2 < (means == end).sum() < len(means) for end in ends]
        return rewards.clip(*np.where(is_limit, ends, [-np.inf, np.inf]))

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        expected, parts = self.expected(contexts), []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE]
            mean, sd = expected.values(part)[0], np.sqrt(self.variance(part, contexts, self.honest))
            reach = ndtri((1 + level) / 2) * sd
            low, high = self.to_reward(np.array([mean - reach, mean + reach]))
            parts.append(
                [self.to_reward(mean + _NODES * sd).mean(axis=0).clip(low, high), low, high]
            )
        return Prediction(*np.concatenate(parts, axis=1))
