"""A linear posterior for many numeric columns, which learns its intercept, noise and scale."""

import numpy as np

from manyarms import limits
from manyarms.kernels.gaussian import draw_many, mean_and_root, new_belief, update_each
from manyarms.kernels.random import normals
from manyarms.kernels.wide import REWARD, SHARE, WEIGHT, draw_raw, learn_raw
from manyarms.models.adaptive.gauges import column_gauge
from manyarms.models.adaptive.intervals import summarise
from manyarms.models.adaptive.ridge import regress
from manyarms.models.adaptive.warp import Warp
from manyarms.protocols import (
    Contexts,
    Floats,
    Observations,
    Plan,
    Prediction,
    Rows,
    Schema,
    Scores,
    State,
    Stream,
    WeightPosterior,
)
from manyarms.scores.shifted import Shifted
from manyarms.scores.weights import Weights
from manyarms.threads import one_blas_thread

_GROWTH = 0.25
_TEMPER, _SCREENING_TEMPER = 0.75, 0.4
_WINDOW, _SCREENING_WINDOW = 1024, 4096
_CELLS_AT_ONCE = 1 << 20
_SAVED_NUMBERS = ("origin", "scale", "noise", "weight", "due", "folded", "size")


class WidePosterior(WeightPosterior):
    """Results are learnt one by one, and the variances refitted each time they grow by a quarter.

    The latest results wait in a window, and older ones are folded into a Gram matrix. The belief
    is kept tempered: its root and the noise's standard deviation are both times `temper`.
    """

    def __init__(self, schema: Schema, plan: Plan, binary: bool) -> None:
        remedy = "Reduce them first, by principal components for example."
        limits.check_limit("numeric columns", schema.dim, limits.PARAMETERS, remedy)
        self.dim, self.binary, self.ranked = schema.dim, binary, plan.once and not binary
        self.temper = _SCREENING_TEMPER if plan.once else _TEMPER
        self.gauge = column_gauge(schema)
        numbers = schema.sample().numbers
        typical = self._features(numbers[:: 1 + len(numbers) // 256])[:, :-1]
        self.size = float(typical.var(axis=0).sum()) or float(self.dim)
        length = max(_SCREENING_WINDOW if self.ranked else _WINDOW, self.dim)
        self.window, self.held = np.zeros((length, self.dim + 4)), 0
        self.gram: Floats | None = None
        self.origin = self.scale = self.weight = self.folded = 0.0
        """A reward's standard units; the scale is 0 until two differ. Then counts of results."""
        self.warp = Warp.normal_scores(np.empty(0))
        self._weights = np.empty(self.dim)
        self._refit()

    def _features(self, numbers: Floats) -> Floats:
        features = np.ones((len(numbers), self.dim + 1))
        features[:, :-1] = (numbers - self.gauge[0]) * self.gauge[1]
        return features

    def _targets(self, rewards: Floats) -> Floats:
        targets = np.clip((rewards - self.origin) * self.scale, -1e100, 1e100)
        return self.warp.forward(targets) if self.ranked else targets

    def to_reward(self, values: Floats) -> Floats:
        targets = self.warp.inverse(values) if self.ranked else values
        rewards = self.origin + targets / (self.scale or 1.0)
        return np.clip(rewards, 0, 1) if self.binary else rewards

    def _weighted(self) -> Floats:
        """The window as `regress` takes it. Normal scores are fixed once some are folded."""
        held = self.window[: self.held]
        if self.ranked and self.gram is None:
            self.warp = Warp.normal_scores((held[:, REWARD] - self.origin) * self.scale)
        rows = held[:, :WEIGHT].copy()
        rows[:, -1] = self._targets(held[:, REWARD])
        rows *= np.sqrt(held[:, WEIGHT, None])
        return rows

    def _fold(self) -> None:
        rows = self._weighted()
        with one_blas_thread():
            self.gram = rows.T @ rows + (0 if self.gram is None else self.gram)
        self.folded += float(self.window[: self.held, SHARE].sum())
        self.held = 0

    def _refit(self) -> None:
        count = self.folded + float(self.window[: self.held, SHARE].sum())
        with one_blas_thread():
            mean, root, noise = regress(self._weighted(), self.gram, count, self.size)
        root *= self.temper
        self.array, self.noise = new_belief(mean, root), noise * self.temper**2
        self.due = (1 + _GROWTH) * self.weight

    def update_one(self, numbers: Floats, reward: float, context: Floats | None) -> None:
        target = (reward - self.origin) * self.scale
        if not self.scale or self.ranked or abs(target) > 1e100:
            rows = Rows.of_points(numbers[None])
            return self.update(Observations(rows, np.array([reward]), np.ones(1)))
        learn_raw(
            self.array, self.gauge, self.window, self.held, numbers, reward, target, self.noise
        )
        self.seen += 1
        self.held += 1
        self.weight += 1.0
        if self.held == len(self.window):
            self._fold()
        if self.weight >= self.due:
            self._refit()
        return None

    def update(self, observations: Observations) -> None:
        rewards, weights, count = observations.rewards, observations.weights, len(observations)
        if not count:
            return
        if not self.scale:
            self.origin = self.origin if self.seen else float(rewards[0])
            if gap := float(np.abs(rewards - self.origin).max()):
                self.scale, self.due = 1 / max(gap, 1e-200), 0.0
        self.seen += count
        self.weight += float(weights.sum())
        refit = self.weight >= self.due or count > 8 + min(self.dim, self.seen) / 8
        if not refit:
            features = self._features(observations.rows.numbers)
            update_each(self.array, features, self._targets(rewards), np.array(weights), self.noise)
        # A long table may be sorted, and the first window fixes the normal scores.
        shuffle = self.ranked and count > len(self.window)
        order = np.random.default_rng(0).permutation(count) if shuffle else np.arange(count)
        while len(order):
            part, order = np.split(order, [len(self.window) - self.held])
            logged = self.window[self.held : self.held + len(part)]
            logged[:, :REWARD] = self._features(observations.rows.numbers[part])
            logged[:, REWARD], logged[:, WEIGHT] = rewards[part], weights[part]
            logged[:, SHARE] = np.minimum(weights[part], 1)
            self.held += len(part)
            if self.held == len(self.window):
                self._fold()
        if refit:
            self._refit()

    def _moments(self) -> tuple[Floats, Floats]:
        return mean_and_root(self.array, self.dim + 1)

    def draw_one(self, key: int, number: int, context: Floats | None) -> Floats:
        draw_raw(self.array, self.gauge, key, number, self._weights)
        return self._weights

    def _parameters(self, stream: Stream, n: int) -> Floats:
        mean, root = self._moments()
        if n > 4 and n * root.size > _CELLS_AT_ONCE:
            with one_blas_thread():
                return mean + normals(stream, n, len(mean)) @ root
        parameters = np.empty((n, len(mean)))
        draw_many(self.array, stream.key, stream.first, parameters)
        return parameters

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        return Weights(self._parameters(stream, n)[:, :-1] * self.gauge[1])

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        mean = self._moments()[0]
        parameters = mean + (self._parameters(stream, n) - mean) / self.temper
        weights = parameters[:, :-1] * self.gauge[1]
        return Shifted(Weights(weights), parameters[:, -1] - weights @ self.gauge[0])

    def expected(self, contexts: Contexts | None) -> Scores:
        return Weights(self._moments()[0][None, :-1] * self.gauge[1])

    def ellipsoid(self) -> tuple[Floats, Floats]:
        mean, root = self._moments()
        raw = root[:, :-1] * self.gauge[1]
        return mean[:-1] * self.gauge[1], raw.T @ raw

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        (mean, root), step = self._moments(), 1 + _CELLS_AT_ONCE // self.dim
        centre, variance = np.empty((2, len(rows)))
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            features = self._features(rows.numbers[part])
            centre[part], variance[part] = features @ mean, np.square(features @ root.T).sum(axis=1)
        # With no repeats, what the line misses may all be the row's own.
        sd = np.sqrt(variance + self.noise * self.ranked) / self.temper
        return summarise(centre, sd, level, self.to_reward)

    def fade(self, keep: float) -> None:
        self.window[: self.held, WEIGHT:] *= keep
        self.gram = None if self.gram is None else self.gram * keep
        self.weight, self.folded = self.weight * keep, self.folded * keep
        self._refit()

    def state(self) -> State:
        mean, root = self._moments()
        state = {name: getattr(self, name) for name in (*_SAVED_NUMBERS, "seen", "gauge")} | {
            "mean": mean,
            "root": root,
            "window": self.window[: self.held],
            "gram": [] if self.gram is None else self.gram,
            "warp": [self.warp.rewards, self.warp.scores],
        }
        return {name: np.array(value) for name, value in state.items()}

    def restore(self, state: State) -> None:
        for name in _SAVED_NUMBERS:
            setattr(self, name, float(state[name]))
        self.seen, self.held = int(state["seen"]), len(state["window"])
        self.window[: self.held], self.gauge = state["window"], state["gauge"].copy()
        self.gram = state["gram"].copy() if state["gram"].size else None
        self.array, self.warp = (
            new_belief(state["mean"], state["root"]),
            Warp(*state["warp"].copy()),
        )
