"""The default model's posterior on a table of factors."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from manyarms.models.adaptive.columns import Columns
from manyarms.models.adaptive.effects import Effects
from manyarms.models.adaptive.fit import Fit, Temper
from manyarms.models.adaptive.ledger import Ledger
from manyarms.models.adaptive.playing import Policy, policy_for
from manyarms.models.adaptive.screening import MOST_PLACES, Batch, optimism
from manyarms.models.adaptive.tally import Tally
from manyarms.models.adaptive.targets import targets_of
from manyarms.protocols import (
    Contexts,
    Floats,
    Observations,
    Plan,
    Posterior,
    Prediction,
    Rows,
    Schema,
    Scores,
    State,
    Stream,
)
from manyarms.threads import one_blas_thread

_VALUES_AT_ONCE = 1 << 24
_MOST_PAIR_CELLS = 1 << 16
_ROWS_AT_ONCE = 4096
_NODES = ndtri((np.arange(64) + 0.5) / 64)[:, None]
# For screening a grid that is too large to list, and so is searched one draw at a time.
_UNLISTED = Temper(effects=0.5, untried=0.1, tried=1.0)


class FactorPosterior(Posterior):
    """Keeps a ledger, and fits it when asked. Inside, higher is always better."""

    def __init__(self, schema: Schema, plan: Plan, binary: bool) -> None:
        self._plan, self._binary = plan, binary
        self._sign = -1.0 if plan.minimize else 1.0
        self._ledger = Ledger(schema)
        self.resize(schema)

    def _clear(self) -> None:
        self._columns: Columns | None = None
        self._effects: tuple[Tally, Effects] | None = None
        self._fits: list[Fit] = []
        self._policy: Policy | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_columns": None, "_effects": None, "_fits": [], "_policy": None}

    def update(self, observations: Observations) -> None:
        self._ledger.add(replace(observations, rewards=self._sign * observations.rewards))

    def fade(self, keep: float) -> None:
        self._ledger.fade(keep)

    def resize(self, schema: Schema) -> None:
        self._schema = schema
        cells = sum(schema.levels) + schema.dim + _MOST_PAIR_CELLS
        self.draws_at_once = min(max(_VALUES_AT_ONCE // cells, 1), 256)
        self.places_at_once = MOST_PLACES if self._plan.once and schema.listed else 0
        self._clear()

    def state(self) -> State:
        return self._ledger.state()

    def restore(self, state: State) -> None:
        self._ledger.restore(state)
        self._clear()

    def _fit(self, tally: Tally) -> Fit:
        self._columns = self._columns or Columns(self._schema)
        sample = self._ledger.sample
        if self._effects is None or self._effects[0] is not sample:
            rows, targets = self._columns.recode(sample.rows), targets_of(sample, self._binary)
            self._effects, self._fits = (sample, Effects(self._columns, rows, targets)), []
        for fit in self._fits:
            if fit.tally is tally:
                return fit
        fit = Fit(self._effects[1], tally, self._binary)
        self._fits = [fit, *(old for old in self._fits if old.tally is self._ledger.settled)]
        return fit

    def _signed(self, scores: Scores) -> Scores:
        return -scores if self._plan.minimize else scores

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        ledger, horizon = self._ledger, self._plan.horizon
        with one_blas_thread():
            fit = self._fit(ledger.settled)
            if self._plan.once and self._schema.listed:
                return self._signed(Batch(fit, optimism(horizon, ledger.seen, n), stream, range(n)))
            if self._plan.once:
                return self._signed(fit.scores(stream, n, _UNLISTED))
            if self._policy is None or self._policy.fit is not fit:
                rows = self._schema.sample() if self._schema.listed else None
                counts = ledger.settled_seen, ledger.settled_memory
                self._policy = policy_for(fit, rows, horizon, *counts)
            return self._signed(self._policy.draw(stream, n))

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        with one_blas_thread():
            fit = self._fit(self._ledger.latest())
            # Triples are drawn as part of each row's residual.
            untried = (1 + fit.effects.fine_variance / fit.effects.residual) ** 0.5
            temper = Temper(fit.caution, fit.caution * untried, 1.0)
            return self._signed(fit.scores(stream, n, temper))

    def expected(self, contexts: Contexts | None) -> Scores:
        with one_blas_thread():
            fit = self._fit(self._ledger.latest())
            return self._signed(fit.scores(Stream(0, 0), 1, Temper(0.0, 0.0, 0.0)))

    def to_reward(self, values: Floats) -> Floats:
        with one_blas_thread():
            fit = self._fit(self._ledger.latest())
        rewards = self._sign * fit.rewards(self._sign * values)
        return rewards.clip(0, 1) if self._binary else rewards

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        with one_blas_thread():
            mean, sd = self._fit(self._ledger.latest()).moments(rows)
        mean, reach = self._sign * mean, ndtri((1 + level) / 2) * sd
        expected = np.empty(len(rows))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            expected[part] = self.to_reward(mean[part] + _NODES * sd[part]).mean(axis=0)
        return Prediction(expected, self.to_reward(mean - reach), self.to_reward(mean + reach))
