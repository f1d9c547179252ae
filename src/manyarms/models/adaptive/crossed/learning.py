"""Results are filtered in one by one, and refitted jointly at fixed counts."""

import math
from dataclasses import replace

import numpy as np

from manyarms.kernels import crossed
from manyarms.kernels.crossed import NUMBERS, REWARD, SHARE, WEIGHT
from manyarms.limits import check_limit
from manyarms.models.adaptive.crossed import sides
from manyarms.models.adaptive.crossed.combinations import Combinations
from manyarms.models.adaptive.crossed.fit import Fit, Nesting, Results, chances, refit
from manyarms.models.adaptive.gauges import centre_and_scale
from manyarms.protocols import (
    Contexts,
    Floats,
    Ints,
    Observations,
    Plan,
    Posterior,
    Schema,
    State,
)
from manyarms.scores.crossed import Side
from manyarms.threads import one_blas_thread

EFFECTS = 30_000_000
_COMBINED_EFFECTS = 1 << 21
_GROWTH = 0.3
_WINDOW_CELLS, _SHORTEST_WINDOW, _LONGEST_WINDOW = 1 << 20, 256, 1 << 15
_CELLS_AT_ONCE = 1 << 21
_TEMPER, _LESSONS_AN_ITEM = 0.7, 2
# First guesses at variances, in shares of the rewards' variance or in squared log odds.
_COMMON, _MAIN, _CROSSED, _NOISE, _LOG_ODDS_LEVEL = 0.3, 0.3, 0.3, 0.5, 25.0
_SAVED = ("table", "summary", "variances", "misfit", "moments", "temper")
_SAVED_NUMBERS = ("noise", "centre", "scale", "weight", "due")


class CrossedLearning(Posterior):
    """One Gaussian effect per context feature and action feature, treated as independent.

    The latest results wait in a window. When that is full they join `summary`, a precision and a
    pull per effect, so neither memory nor the cost of a refit grows with history.
    """

    def __init__(self, schema: Schema, plan: Plan, binary: bool) -> None:
        self.plan, self.binary = plan, binary
        self.centre, self.scale = 0.0, float(binary)
        """A reward's standard units. The scale is 0 until two rewards differ."""
        self.noise = 0.0 if binary else _NOISE
        self.misfit: Floats = np.zeros(2)
        self.moments = np.zeros(3)
        """`Fit.misfit`, and Σw, Σwy and Σwy², of the results in the summary."""
        self.weight = self.due = 0.0
        self.held, self.combinations = 0, Combinations(schema)
        blank = sides.context_gauge(np.zeros((1, schema.context_numbers)))
        action = sides.action_side(schema, sides.action_gauge(schema), sides.wants_items(schema))
        self._lay_out(schema, action, sides.context_side(schema, blank, self.combinations.levels))
        self.variances = self.guesses.copy()
        self.table, self.summary = self._prior(), np.zeros((2, self.context.size, action.size))
        self._open_window()
        self._set_temper()

    def _lay_out(self, schema: Schema, action: Side, context: Side) -> None:
        remedy = "Leave out a context with very many categories, such as a user's id."
        check_limit("context features × actions", context.size * action.size, EFFECTS, remedy)
        self.schema, self.action, self.context = schema, action, context
        self.draws_at_once = max(1, min(4096, _CELLS_AT_ONCE // action.size))
        self._action_terms, across = sides.terms(action, pooled=True)
        self._context_terms, down = sides.terms(context, False, len(self.combinations.levels))
        self.guesses = _CROSSED * np.outer(down, across)
        self.guesses[0], self.guesses[:, 0] = _MAIN * across, _COMMON * down
        self.guesses[0, 0] = _LOG_ODDS_LEVEL if self.binary else 1.0

    def _open_window(self) -> None:
        action, context = self.action, self.context
        touched = math.prod(side.offsets[0] + len(side.levels) for side in (action, context))
        length = min(max(_WINDOW_CELLS // int(touched), _SHORTEST_WINDOW), _LONGEST_WINDOW)
        self.numbers = np.zeros((length, NUMBERS + action.dim + context.dim))
        self.codes = np.full((length, len(action.levels) + len(context.levels)), -1, np.int32)

    def _prior(self) -> Floats:
        table = np.zeros((2, self.context.size, self.action.size))
        table[1] = self.variances[self._context_terms][:, self._action_terms]
        return table

    def _set_temper(self) -> None:
        """Randomise items less while there are too many to measure them all."""
        self.temper: Floats = np.full(self.action.size, _TEMPER)
        if self.action.items:
            chance = float(chances(self.table[0, 0, 0]))
            precision = 1 / self.noise if self.noise else chance * (1 - chance)
            lesson = min(self.variances[:, -1].sum() * precision, 1)
            rounds = max(2 * self.weight, self.plan.horizon or 0, 1)
            items = max(self.action.levels[-1], 2)
            # The luckiest of all untried items is always drawn about one deviation up.
            budget = max(rounds * lesson / (_LESSONS_AN_ITEM * items), 0.7 / math.log(items))
            self.temper[self.action.offsets[-2] :] *= math.sqrt(min(budget, 1))

    def update(self, observations: Observations) -> None:
        count, spare = len(observations), _COMBINED_EFFECTS // self.action.size - self.context.size
        if observations.contexts is not None and self.combinations.meet(
            observations.contexts, spare
        ):
            self.resize(self.schema)
        if count <= len(self.numbers) - self.held:
            return self._take(observations)
        # A log may be sorted, and the summary suffers if one window is unlike the next.
        order = np.random.default_rng(0).permutation(count)
        if observations.contexts is not None and len(observations.contexts) < count:
            observations = replace(observations, contexts=observations.contexts[order * 0])
        while len(order):
            part, order = np.split(order, [len(self.numbers) - self.held])
            self._take(observations[part])
        return None

    def _take(self, observations: Observations) -> None:
        """Learn from results that fit in the window."""
        rows, action, context = observations.rows, self.action, self.context
        contexts, end = self._given(observations.contexts), self.held + len(observations)
        numbers, codes = self.numbers[self.held : end], self.codes[self.held : end]
        numbers[:, REWARD], numbers[:, WEIGHT] = observations.rewards, observations.weights
        np.minimum(observations.weights, 1.0, out=numbers[:, SHARE])
        if action.dim:
            numbers[:, NUMBERS : NUMBERS + action.dim] = rows.numbers
        if context.dim:
            numbers[:, NUMBERS + action.dim :] = contexts.numbers
        if columns := rows.codes.shape[1]:
            codes[:, :columns] = rows.codes
        if action.items:
            codes[:, columns] = rows.index
        codes[:, len(action.levels) :] = contexts.codes
        self.held = end
        self.weight += math.fsum(observations.weights.tolist())
        first_change = not self.scale and (numbers[:, REWARD] != self.numbers[0, REWARD]).any()
        if self.weight >= self.due or end == len(self.numbers) or first_change:
            with one_blas_thread():
                self._refit()
        else:
            crossed.learn(
                self.table,
                numbers,
                codes,
                action.gauge,
                action.offsets,
                context.gauge,
                context.offsets,
                self.centre,
                self.scale,
                self.noise,
            )

    def _given(self, contexts: Contexts | None) -> Contexts:
        """With no context, a typical one."""
        if contexts is not None:
            return self.combinations.added_to(contexts)
        unmet = np.full((1, len(self.context.levels)), -1, np.int32)
        return Contexts(self.context.gauge[:1], unmet)

    def _design(
        self, rows: tuple[Ints, Floats], contexts: tuple[Ints, Floats]
    ) -> tuple[Ints, Floats]:
        """The cells of the table that each pair of activated sides touches, and their values."""
        cells = contexts[0][:, :, None] * self.action.size + rows[0][:, None]
        values = contexts[1][:, :, None] * rows[1][:, None]
        return cells.reshape(len(cells), -1), values.reshape(len(cells), -1)

    def _set_gauges(self, rewards: Floats, contexts: Floats) -> None:
        """Standard units follow the data until the summary is written in them."""
        gauge = sides.context_gauge(contexts)
        if self.moments[0]:
            # A column that was constant has put nothing in the summary.
            gauge = np.where(self.context.gauge[1] > 0, self.context.gauge, gauge)
        elif not self.binary:
            self.centre, self.scale = centre_and_scale(rewards[:, None])[:, 0].tolist()
        self.context = replace(self.context, gauge=gauge)

    def _refit(self) -> None:
        numbers, codes = self.numbers[: self.held], self.codes[: self.held]
        edge, code_edge = NUMBERS + self.action.dim, len(self.action.levels)
        self._set_gauges(numbers[:, REWARD], numbers[:, edge:])
        self.due = (1 + _GROWTH) * self.weight
        full = self.held == len(self.numbers)
        self.held = 0 if full else self.held
        if not self.scale:
            # All rewards are alike. Keep one, to tell when that ends.
            self.held = max(self.held, 1)
            return
        rewards, weights = (numbers[:, REWARD] - self.centre) * self.scale, numbers[:, WEIGHT]
        rewards = np.clip(rewards, -1e30, 1e30)
        moments = self.moments + [weights @ rewards**power for power in range(3)]
        mean, square = moments[1:] / max(moments[0], 1e-300)
        spread = 1.0 if self.binary else max(square - mean**2, 1e-6)
        guesses = self.guesses * spread
        cells, values = self._design(
            self.action.activate(numbers[:, NUMBERS:edge], codes[:, :code_edge], 0.0),
            self.context.activate(numbers[:, edge:], codes[:, code_edge:], 0.0),
        )
        summary = self.summary.reshape(2, -1)
        met = summary[0] > 0
        met[cells] = True
        live = np.flatnonzero(met)
        lines, places = np.divmod(live, self.action.size)
        groups = self._context_terms[lines] * guesses.shape[1] + self._action_terms[places]
        precision, pull = summary[:, live]
        start = self.table[0].take(live)
        old = Fit(start, precision, pull, groups, self.variances.ravel(), self.noise, self.misfit)
        results = Results((met.cumsum() - 1)[cells], values, rewards, weights, numbers[:, SHARE])
        # Each categorical context's effects add up to an effect of the constant context.
        columns = np.searchsorted(self.context.offsets, lines, side="right")
        nesting = Nesting.of(np.where(lines == 0, 0, np.where(columns, columns, -1)), places)
        fit = refit(old, results, nesting, guesses.ravel(), _NOISE * spread)
        self.variances, self.noise = fit.variances.reshape(guesses.shape), float(fit.noise)
        self.table = self._prior()
        self.table.reshape(2, -1)[:, live] = (
            fit.mean,
            1 / (fit.precision + 1 / fit.variances[groups]),
        )
        if full:
            summary[:, live] = fit.precision, fit.pull
            self.misfit, self.moments = fit.misfit, moments
        self._set_temper()

    def fade(self, keep: float) -> None:
        prior, (mean, variance) = self._prior()[1], self.table
        faded = 1 / (keep / variance + (1 - keep) / prior)
        self.table = np.array([mean * faded * keep / variance, faded])
        self.numbers[: self.held, WEIGHT : SHARE + 1] *= keep
        self.summary *= keep
        self.misfit, self.moments = self.misfit * keep, self.moments * keep
        self.due -= (1 - keep) * self.weight
        self.weight *= keep

    def resize(self, schema: Schema) -> None:
        action, context = self.action, self.context
        grown = sides.action_side(schema, action.gauge, action.items)
        wider = sides.context_side(schema, context.gauge, self.combinations.levels)
        if (grown.size, wider.size) == (action.size, context.size):
            self.schema, self.action, self.context = schema, grown, wider
            return
        self._lay_out(schema, grown, wider)
        table, summary = self._prior(), np.zeros((2, wider.size, grown.size))
        lines, places = context.slots_in(wider)[:, None], action.slots_in(grown)
        table[:, lines, places], summary[:, lines, places] = self.table, self.summary
        self.table, self.summary = table, summary
        shared = np.arange(grown.size) < grown.offsets[-1 - grown.items]
        self.temper = np.where(shared, self.temper[0], self.temper[-1])

    def state(self) -> State:
        return {name: np.array(getattr(self, name)) for name in (*_SAVED, *_SAVED_NUMBERS)} | {
            **self.combinations.state(),
            "numbers": self.numbers[: self.held].copy(),
            "codes": self.codes[: self.held].copy(),
            "window": np.array(len(self.numbers)),
            "items": np.array(self.action.items),
            "action_gauge": self.action.gauge.copy(),
            "context_gauge": self.context.gauge.copy(),
        }

    def restore(self, state: State) -> None:
        self.combinations.restore(state)
        action = sides.action_side(self.schema, state["action_gauge"].copy(), bool(state["items"]))
        self._lay_out(
            self.schema,
            action,
            sides.context_side(
                self.schema, state["context_gauge"].copy(), self.combinations.levels
            ),
        )
        for name in _SAVED:
            setattr(self, name, state[name].copy())
        for name in _SAVED_NUMBERS:
            setattr(self, name, float(state[name]))
        self.held = len(state["numbers"])
        spare = (0, int(state["window"]) - self.held), (0, 0)
        self.numbers, self.codes = np.pad(state["numbers"], spare), np.pad(state["codes"], spare)
