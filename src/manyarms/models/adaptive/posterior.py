"""The default model's posterior: draws and predictions from what it has learnt."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from manyarms import limits
from manyarms.errors import UnsupportedError
from manyarms.features.contexts import distinct_contexts
from manyarms.models.adaptive import arrays, draws
from manyarms.models.adaptive.calibration import FEWEST_CHECKED, Calibration
from manyarms.models.adaptive.knowledge import Knowledge
from manyarms.models.adaptive.line import Line
from manyarms.models.adaptive.marginals import Marginals, Tabulated
from manyarms.models.adaptive.names import Names
from manyarms.protocols import (
    Codes,
    Contexts,
    EffectsPosterior,
    Experience,
    Floats,
    Ints,
    Joint,
    Listing,
    Observations,
    Prediction,
    RevisablePosterior,
    Rows,
    Schema,
    Scores,
    Spread,
    State,
    Stream,
    WeightPosterior,
)
from manyarms.protocols.overrides import trusted
from manyarms.scores.actions import Shared
from manyarms.scores.shifted import Shifted
from manyarms.threads import one_blas_thread

_WEIGHTS_AT_ONCE, _ROWS_AT_ONCE = 1 << 22, 4096
_NODES = ndtri((np.arange(64) + 0.5) / 64)[:, None]  # to average rewards over a normal score
_STILL = Spread(0.0, 0.0, 0.0, 0.0, 0.0)


class AdaptivePosterior(EffectsPosterior, WeightPosterior, RevisablePosterior):
    """Scores are rewards after the likelihood's warp."""

    def __init__(self, schema: Schema, binary: bool) -> None:
        self._schema, self._binary = schema, binary
        self._related: list[Knowledge] = []
        self._line: Line | None = None
        self._names: Names | None = None
        self._calibration = Calibration()
        self._tabulated: Tabulated | None = None
        self._marginals = Marginals()

    @cached_property
    def _known(self) -> Knowledge:
        """Surveying a catalogue is slow, and is wasted on a posterior that is then restored."""
        with one_blas_thread():
            return Knowledge.start(self._schema, self._binary)

    @property
    def draws_at_once(self) -> int:  # type: ignore[override]
        size = self._known.shared.solution.basis.drawn_size + sum(self._schema.levels)
        return min(max(_WEIGHTS_AT_ONCE // size, 1), 512)

    def check(self, observations: Observations) -> None:
        bare = not (self._schema.dim or self._schema.levels or self._schema.sparse)
        if bare and observations.rows.index.min(initial=0) < 0:
            raise UnsupportedError("a list of names has no features to learn from; add() new ones")
        censored = observations.censored is not None and observations.censored.any()
        tasks = 0 if observations.tasks is None else observations.tasks.max(initial=-1) + 1
        if (censored or tasks) and (observations.contexts is not None or self._schema.contextual):
            raise UnsupportedError("results at a limit or of another task cannot have contexts")
        limits.check_limit("related tasks", tasks, limits.TASKS, "Keep those most like this one.")

    def update(self, observations: Observations) -> None:
        if (tasks := observations.tasks) is not None and (tasks >= 0).any():
            self._change(self._learn_related, observations, tasks)
            if not len(observations := observations[tasks < 0]):
                return
        known = self._known
        checked = len(observations) >= FEWEST_CHECKED and len(known.shared.pool) >= FEWEST_CHECKED
        if checked and known.rate is None and known.contextual is None and not self.linear:
            self._calibration.check(observations, self.expected(None), known)
        self.seen += len(observations)
        self._change(self._known.update, observations, self._schema)

    def revise(self, observations: Observations, rewards: Floats) -> bool:
        if not self._known.can_revise(observations):
            return False
        if self._tabulated is not None:
            self._tabulated.due -= len(observations)
        self._change(self._known.revise, observations, rewards, self._schema)
        return True

    def _learn_related(self, observations: Observations, tasks: Ints) -> None:
        """Each task is fitted apart, so that it needs neither this one's units nor its shape."""
        for task in np.unique(tasks[tasks >= 0]):
            while len(self._related) <= task:
                self._related.append(Knowledge.start(self._schema, self._known.said_binary))
            self._related[task].update(observations[tasks == task], self._schema)
        self._known.borrow(tuple(task.shared for task in self._related), self._schema)

    def plate_shifts(self) -> Floats:
        return self._known.corrections.shifts.copy()

    def fade(self, keep: float) -> None:
        self._change(self._known.fade, keep, self._schema)

    def resize(self, schema: Schema) -> None:
        self._change(self._resize, schema)

    def _resize(self, schema: Schema) -> None:
        self._known.resize(self._schema, schema)
        if schema.size == self._schema.size:  # rows may have been edited
            self._tabulated = None
        self._schema = schema

    def _change(self, change: Callable[..., None], *arguments: Any) -> None:
        """Pool what the quick way has queued, make the change, and see if it still applies."""
        self._close_names()
        with one_blas_thread():
            if self._line is not None and len(queued := self._line.queued()):
                self._known.take_absorbed(queued)
            change(*arguments)
            self._tabulated = Tabulated.kept_up(self._tabulated, self._known, self._schema)
        self._marginals.outdate()
        self._line = Line.of(self._known, self._schema, self._line)

    def state(self) -> State:
        self._close_names()
        return arrays.to_state(
            [self._known, self._line, self._calibration, self.seen, self._related, self._tabulated],
            self._schema,
        )

    def restore(self, state: State) -> None:
        *parts, self._tabulated = arrays.from_state(state, self._schema)
        self._known, self._line, self._calibration, self.seen, self._related = parts
        self._names, self._marginals = None, Marginals()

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

    # The quick way, for a list of names in a context

    def _open_names(self) -> Names | None:
        self._names = Names.of(self._known, self._schema)
        return self._names

    def _close_names(self) -> None:
        if self._names is not None:
            self._names.close()
            self._names = None

    def draw_names(
        self, spread: Spread, key: int, number: int, numbers: Floats, codes: Codes
    ) -> Floats | None:
        names = self._names or self._open_names()
        return None if names is None else names.draw(spread, key, number, numbers, codes)

    def learn_name(self, row: int, reward: float, numbers: Floats, codes: Codes) -> bool:
        names = self._names or self._open_names()
        if names is None or not names.learn(row, reward, numbers, codes):
            return False
        self.seen += 1
        self._marginals.outdate()
        return True

    # Draws

    @property
    def honest(self) -> Spread:
        wider = self._calibration.widening
        return Spread(wider, wider, 1.0, wider, 1.0, 1.0)

    def experience(self) -> Experience:
        return self._known.shared.experience

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        return self.draw_with(self.honest, stream, n, contexts)

    def expected(self, contexts: Contexts | None) -> Scores:
        return self.draw_with(_STILL, Stream(0, 0), 1, contexts)

    def draw_with(
        self, spread: Spread, stream: Stream, n: int, contexts: Contexts | None
    ) -> Scores:
        with one_blas_thread():
            if self.linear and not spread.doubt and (line := self._draw_weights(spread, stream, n)):
                return line
            context_of: Ints = np.zeros(n, np.int64)
            if contexts is not None and len(contexts) > 1 and self._known.contextual is not None:
                names = self._schema.context_category_names
                contexts, context_of = distinct_contexts(contexts, names)
                context_of = context_of if len(context_of) == n else context_of.repeat(n)
            return draws.draw(self._known, spread, stream, contexts, context_of)

    def _draw_weights(self, spread: Spread, stream: Stream, n: int) -> Scores | None:
        shared = self._known.shared
        effects = shared.solution.draw(stream, n, spread.effects, spread.between, spread.dome)
        if (weights := Shared(effects).as_weights()) is None:
            return None
        at_centre = weights.matrix @ shared.columns.scale.centre
        return Shifted(weights, effects.polynomial[:, 0] - at_centre)

    # Moments

    def distinct_contexts(self, contexts: Contexts) -> tuple[Contexts, Ints]:
        return distinct_contexts(contexts, self._schema.context_category_names)

    def marginals(self, spread: Spread, listing: Listing, contexts: Contexts) -> Floats:
        return self._marginals.moments(self._known, self._tabulated, spread, listing, contexts)

    def variance(self, rows: Rows, contexts: Contexts | None, spread: Spread) -> Floats:
        with one_blas_thread():
            in_context = draws.context_variance(self._known, rows, contexts)
            return self._known.shared.variance(rows, spread) + spread.context**2 * in_context

    def joint(self, rows: Rows, contexts: Contexts | None) -> Joint:
        with one_blas_thread():
            variance, covariance = self._known.shared.joint(rows)
            in_context = draws.context_variance(self._known, rows, contexts)
            return Joint(variance + in_context, covariance)

    def to_reward(self, values: Floats) -> Floats:
        if self._known.said_binary:
            return self._known.shared.likelihood.reward(values).clip(0, 1)
        return self._known.shared.limited_rewards(values)

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        expected, parts = self.expected(contexts), []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE]
            mean, sd = expected.values(part)[0], np.sqrt(self.variance(part, contexts, self.honest))
            reach = ndtri((1 + level) / 2) * sd
            low, high = self.to_reward(np.array([mean - reach, mean + reach]))
            average = self.to_reward(mean + _NODES * sd).mean(axis=0)
            parts.append([average.clip(low, high), low, high])
        return Prediction(*np.concatenate(parts, axis=1))
