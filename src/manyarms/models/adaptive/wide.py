"""A linear posterior for many numeric columns, which learns its intercept, noise and scale."""

import numpy as np

from manyarms import limits
from manyarms.kernels.gaussian import draw_many, mean_and_root, new_belief, update_each
from manyarms.kernels.random import normals, substream
from manyarms.kernels.wide import REWARD, ROW, SHARE, WEIGHT, draw_raw, learn_raw
from manyarms.models.adaptive.gauges import column_gauge
from manyarms.models.adaptive.intervals import caution, summarise
from manyarms.models.adaptive.repeats import MISFITS, Repeats, best_grade, worth
from manyarms.models.adaptive.residuals import Tried
from manyarms.models.adaptive.ridge import Regression, regress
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
from manyarms.scores.rough import Rough
from manyarms.scores.shifted import Shifted
from manyarms.scores.weights import Weights
from manyarms.threads import one_blas_thread

_GROWTH = 0.25
_TEMPER, _SCREENING_TEMPER = 0.75, 0.4
_WINDOW, _SCREENING_WINDOW = 1024, 4096
_CELLS_AT_ONCE = 1 << 20
_SCANNED_ROWS, _SCANNED_CELLS = 20_000, 1 << 22
"""Only a catalogue within these gets residuals, for then every draw must score every row."""
_TRUSTED_ROUNDS_A_ROW = 10
_SLIGHT = 1e-4
_SAVED_NUMBERS = ("origin", "scale", "noise", "weight", "due", "folded", "size", "spread", "reach")


class WidePosterior(WeightPosterior):
    """Results are learnt one by one, and the variances refitted each time they grow by a quarter.

    The latest results wait in a window, and older ones are folded into a Gram matrix. The belief
    is kept tempered: its root and the noise's standard deviation are both times `temper`.

    A small catalogue's results are gathered by row instead. Its rows get residuals once the line
    fails a test of fit, or once there have been rounds enough to try them all.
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
        self.window, self.held = np.zeros((length, self.dim + 5)), 0
        self.repeats, self.grade = Repeats(self.window[:0]), 0
        self.plan = plan
        self.resize(schema)
        self.gram: Floats | None = None
        self.origin = self.scale = self.weight = self.folded = 0.0
        """A reward's standard units; the scale is 0 until two differ. Then counts of results."""
        self.warp = Warp.normal_scores(np.empty(0))
        self._weights = np.empty(self.dim)
        self._refit()

    def resize(self, schema: Schema) -> None:
        most = min(_SCANNED_ROWS, _SCANNED_CELLS // self.dim)
        self.rows = schema.size or 0
        self.gathers = schema.listed and not self.plan.once and self.rows <= most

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

    def _weighted(self, logged: Floats, misfit: float = 0.0) -> Floats:
        """Results as `regress` takes them."""
        rows = logged[:, :WEIGHT].copy()
        rows[:, -1] = self._targets(logged[:, REWARD])
        rows *= np.sqrt(worth(logged[:, WEIGHT, None], misfit))
        return rows

    def _gather(self) -> Floats:
        """Leave only what has no row in the window. The first fold fixes the normal scores."""
        held: Floats = self.window[: self.held]
        if self.gathers and self.held:
            held = self.repeats.take(held, self.rows)
            self.window[: len(held)], self.held = held, len(held)
        if self.ranked and self.gram is None:
            self.warp = Warp.normal_scores((held[:, REWARD] - self.origin) * self.scale)
        return held

    def _fold(self) -> None:
        if 2 * len(held := self._gather()) > len(self.window):
            rows = self._weighted(held)
            with one_blas_thread():
                self.gram = rows.T @ rows + (0 if self.gram is None else self.gram)
            self.folded += float(held[:, SHARE].sum())
            self.held = 0

    def _refit(self) -> None:
        held = self._gather()
        loose, tried, freedom = self._weighted(held), self.repeats.tried(), self.repeats.freedom
        count = self.folded + freedom + float(held[:, SHARE].sum() + tried[:, SHARE].sum())

        def fit(misfit: float) -> Regression:
            scatter, cost = self.repeats.evidence(tried, misfit, self.scale)
            within = np.append(np.zeros(self.dim + 1), scatter**0.5)
            rows = np.vstack([loose, self._weighted(tried, misfit), within])
            found = regress(rows, self.gram, count, self.size)
            return found._replace(cost=found.cost + cost)

        with one_blas_thread():
            testable = self.gathers and freedom and self.scale
            self.grade, line = best_grade(fit, self.grade) if testable else (0, fit(0.0))
        explained = float(line.mean[:-1] @ line.mean[:-1]) * self.size / self.dim
        if line.noise < _SLIGHT * explained and self.linear:
            self.grade = 0
        self.spread = explained + line.noise * max(MISFITS[self.grade], 0.1)
        self.reach = self.weight / max(self.rows, 1)
        if self.binary:
            rate = (tried[:, REWARD] @ tried[:, WEIGHT] + 0.5) / (tried[:, WEIGHT].sum() + 1)
            self.reach *= 2 * min(rate, 1 - rate)
        self.linear = not self.gathers or not (self.grade or self.reach > _TRUSTED_ROUNDS_A_ROW)
        self.array = new_belief(line.mean, line.root * self.temper)
        self.noise, self.due = line.noise * self.temper**2, (1 + _GROWTH) * self.weight

    def update_one(self, row: int, numbers: Floats, reward: float, context: Floats | None) -> None:
        target = (reward - self.origin) * self.scale
        if not self.scale or self.ranked or not self.linear or abs(target) > 1e100:
            rows = Rows(numbers[None], np.empty((1, 0), np.int32), np.array([row]))
            return self.update(Observations(rows, np.array([reward]), np.ones(1)))
        learn_raw(
            self.array, self.gauge, self.window, self.held, row, numbers, reward, target, self.noise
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
            before, misfit = self.repeats.weights(observations.rows.index), MISFITS[self.grade]
            gains = worth(before + weights, misfit) - worth(before, misfit)
            update_each(self.array, features, self._targets(rewards), gains, self.noise)
        # A long table may be sorted, and the first window fixes the normal scores.
        shuffle = self.ranked and count > len(self.window)
        order = np.random.default_rng(0).permutation(count) if shuffle else np.arange(count)
        while len(order):
            part, order = np.split(order, [len(self.window) - self.held])
            logged = self.window[self.held : self.held + len(part)]
            logged[:, :REWARD] = self._features(observations.rows.numbers[part])
            logged[:, REWARD], logged[:, WEIGHT] = rewards[part], weights[part]
            logged[:, SHARE] = np.minimum(weights[part], 1)
            logged[:, ROW] = observations.rows.index[part]
            self.held += len(part)
            if self.held == len(self.window):
                self._fold()
        if refit:
            self._refit()
        elif not self.linear:
            self._gather()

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

    def _tried(self) -> tuple[Tried, float]:
        """The rows that have residuals, and the variance of those."""
        tried = self.window[:0] if self.linear else self.repeats.tried()
        variance, misfit = self.noise / self.temper**2, float(MISFITS[self.grade])
        rows, noises = tried[:, ROW].astype(np.int64), variance * (1 - misfit) / tried[:, WEIGHT]
        return Tried(rows, self._targets(tried[:, REWARD]), noises), variance * misfit

    def _lines(self, parameters: Floats) -> Shifted:
        weights = parameters[:, :-1] * self.gauge[1]
        return Shifted(Weights(weights), parameters[:, -1] - weights @ self.gauge[0])

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        parameters = self._parameters(stream, n)
        if self.linear:
            return Weights(parameters[:, :-1] * self.gauge[1])
        tried, variance = self._tried()
        residuals = tried.explored(variance, self.spread, self.reach)
        return Rough(self._lines(parameters), residuals, substream(stream, 1))

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        mean, (tried, variance) = self._moments()[0], self._tried()
        lines = self._lines(mean + (self._parameters(stream, n) - mean) / self.temper)
        return Rough(lines, tried.residuals(variance), substream(stream, 1)) if variance else lines

    def expected(self, contexts: Contexts | None) -> Scores:
        line, (tried, variance) = self._lines(self._moments()[0][None]), self._tried()
        return (
            Rough(line, tried.residuals(variance, 0, 0), Stream(0, 0)) if variance else line.scores
        )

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
        variance = (variance + self.noise * self.ranked) / self.temper**2
        tried, residual = self._tried()
        middle, sd = tried.residuals(residual).moments(rows.index, centre, variance)
        return summarise(
            middle, sd * (caution(self.weight) if self.plan.once else 1), level, self.to_reward
        )

    def fade(self, keep: float) -> None:
        self.window[: self.held, WEIGHT:ROW] *= keep
        self.repeats.fade(keep)
        self.gram = None if self.gram is None else self.gram * keep
        self.weight, self.folded = self.weight * keep, self.folded * keep
        self._refit()

    def state(self) -> State:
        mean, root = self._moments()
        names = (*_SAVED_NUMBERS, "seen", "gauge", "grade", "linear")
        state = {name: getattr(self, name) for name in names} | {
            "tried": self.repeats.tried(),
            "within": [self.repeats.scatter, self.repeats.freedom],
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
        self.grade, self.linear = int(state["grade"]), bool(state["linear"])
        self.repeats = Repeats(state["tried"], *state["within"].tolist())
        self.window[: self.held], self.gauge = state["window"], state["gauge"].copy()
        self.gram = state["gram"].copy() if state["gram"].size else None
        self.array, self.warp = (
            new_belief(state["mean"], state["root"]),
            Warp(*state["warp"].copy()),
        )
