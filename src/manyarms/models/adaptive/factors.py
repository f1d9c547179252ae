"""The default model's posterior on a table of factors."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from manyarms.models.adaptive.columns import Columns
from manyarms.models.adaptive.effects import Effects
from manyarms.models.adaptive.fit import Fit, remembering
from manyarms.models.adaptive.ledger import Ledger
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
from manyarms.scores.lookups import View
from manyarms.threads import one_blas_thread

_NODES = ndtri((np.arange(64) + 0.5) / 64)


class FactorPosterior(Posterior):
    """Keeps a ledger, and fits it when asked. Inside, higher is always better."""

    def __init__(self, schema: Schema, plan: Plan, binary: bool) -> None:
        self._schema, self._plan, self._binary = schema, plan, binary
        self._sign = -1.0 if plan.minimize else 1.0
        self._ledger = Ledger(schema)
        self._clear()

    def _clear(self) -> None:
        self._columns: Columns | None = None
        self._effects: tuple[Tally, Effects] | None = None
        self._fits: list[Fit] = []
        self._policy: tuple[Fit, View] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_columns": None, "_effects": None, "_fits": [], "_policy": None}

    def update(self, observations: Observations) -> None:
        self._ledger.add(replace(observations, rewards=self._sign * observations.rewards))

    def fade(self, keep: float) -> None:
        self._ledger.fade(keep)

    def resize(self, schema: Schema) -> None:
        self._schema = schema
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
        with one_blas_thread():
            fit = self._fit(self._ledger.settled)
            if self._policy is None or self._policy[0] is not fit:
                spread = (0.1 if self._plan.once else 0.5) * fit.effects.residual**0.5
                view = partial(fit.adjustment, untried=spread, tried=1.0)
                self._policy = fit, remembering(view, fit.effects.columns.size)
            return self._signed(fit.scores(stream, n, 0.5, self._policy[1]))

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        with one_blas_thread():
            fit = self._fit(self._ledger.latest())
            spread = (fit.effects.residual + fit.effects.fine_variance) ** 0.5
            view = partial(fit.adjustment, untried=spread, tried=1.0)
            return self._signed(fit.scores(stream, n, 1.0, view))

    def expected(self, contexts: Contexts | None) -> Scores:
        with one_blas_thread():
            fit = self._fit(self._ledger.latest())
            view = partial(fit.adjustment, untried=0.0, tried=0.0)
            return self._signed(fit.scores(Stream(0, 0), 1, 0.0, view))

    def to_reward(self, values: Floats) -> Floats:
        with one_blas_thread():
            warp = self._fit(self._ledger.latest()).warp
        rewards = self._sign * warp.inverse(self._sign * values)
        return rewards.clip(0, 1) if self._binary else rewards

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        with one_blas_thread():
            mean, sd = self._fit(self._ledger.latest()).moments(rows)
        mean, reach = self._sign * mean, ndtri((1 + level) / 2) * sd
        expected = np.mean([self.to_reward(mean + node * sd) for node in _NODES], axis=0)
        return Prediction(expected, self.to_reward(mean - reach), self.to_reward(mean + reach))
