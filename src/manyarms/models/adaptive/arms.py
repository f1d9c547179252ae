"""The default model's posterior on plain arms, whose prior is learnt from the arms themselves."""

import math

import numpy as np
from scipy.special import betaincinv, ndtri

from manyarms.errors import UnsupportedError
from manyarms.kernels.random import normals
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
from manyarms.scores.values import Values

_VALUES_AT_ONCE = 1 << 22
_REFIT_SHARE = 0.1
_FIT_ARMS = 4096
# Trials that the prior is worth: the candidates, and a log-normal belief about them.
_LOG_STRENGTHS = np.linspace(-14, 12, 53)
_LOG_STRENGTH_SD = 2.0
_NOISE_REPEATS = 10.0
_USUAL_ROUNDS = 1000
# Draws stray by this share of the posterior's spread at one round per arm, and more beyond.
_TEMPER, _TEMPER_GROWTH, _TEMPER_RANGE = 0.45, 0.13, (0.3, 0.9)


class ArmsPosterior(Posterior):
    """Each arm's mean has a normal or Beta prior that is worth `strength` trials at `centre`."""

    def __init__(self, schema: Schema, plan: Plan, binary: bool) -> None:
        self._horizon, self._binary = plan.horizon, binary
        self._sign = -1.0 if plan.minimize else 1.0
        self._arms = np.zeros((4, 0))
        """Each arm's weight, mean, sum of squares about it, and that sum's degrees of freedom."""
        self._centre, self._strength, self._noise = 0.5 * binary, 2.0, 0.0
        self._remembered = self._fitted_at = 0.0
        self.resize(schema)

    def resize(self, schema: Schema) -> None:
        size = schema.size or 0
        self._arms = np.pad(self._arms, ((0, 0), (0, size - self._arms.shape[1])))
        self.draws_at_once = min(max(_VALUES_AT_ONCE // max(size, 1), 1), 256)

    def check(self, observations: Observations) -> None:
        if observations.rows.index.min(initial=0) < 0:
            raise UnsupportedError("a list of names has no features to learn from; add() new ones")

    def update(self, observations: Observations) -> None:
        self.check(observations)
        index, rewards, weights = (
            observations.rows.index,
            observations.rewards,
            observations.weights,
        )
        arms, first, group = np.unique(index, return_index=True, return_inverse=True)
        weight, mean, scatter, repeats = self._arms[:, arms]
        old = np.where(weight > 0, mean, rewards[first])
        total = weight + np.bincount(group, weights)
        mean = old + np.bincount(group, weights * (rewards - old[group])) / total
        scatter += weight * (old - mean) ** 2
        scatter += np.bincount(group, weights * (rewards - mean[group]) ** 2)
        self._arms[:, arms] = total, mean, scatter, repeats + np.bincount(group) - (weight == 0)
        self._remembered += len(index)
        stale = self._remembered - self._fitted_at > _REFIT_SHARE * self._remembered
        if stale or (not self._noise and (rewards != self._centre).any()):
            self._refit()

    def fade(self, keep: float) -> None:
        self._arms[[0, 2, 3]] *= keep
        self._arms[:, self._arms[0] < 1e-12] = 0
        self._remembered *= keep
        self._fitted_at *= keep

    def _refit(self) -> None:
        """Choose the prior's strength by marginal likelihood; centre and noise follow from it."""
        self._fitted_at = self._remembered
        tried = np.flatnonzero(self._arms[0])
        if not len(tried):
            return
        weight, mean, scatter, repeats = self._arms[:, tried]
        within, freedom = scatter.sum(), repeats.sum()
        if len(tried) > _FIT_ARMS:
            some = np.linspace(0, len(tried) - 1, _FIT_ARMS).astype(np.int64)
            some[0], some[-1] = mean.argmin(), mean.argmax()
            weight, mean = weight[some], mean[some]
        precision = 1 / (np.exp(-_LOG_STRENGTHS)[:, None] + 1 / weight)
        shifts = (precision * (mean - mean[0])).sum(axis=1) / precision.sum(axis=1)
        squares = within + (precision * (mean - mean[0] - shifts[:, None]) ** 2).sum(axis=1)
        freedom = max(freedom + len(mean) - 1, 1)
        score = -((_LOG_STRENGTHS / _LOG_STRENGTH_SD) ** 2)
        if squares.min() > 0:
            score += np.log(precision).sum(axis=1) - np.log(precision.sum(axis=1))
            score -= freedom * np.log(squares)
        best = score.argmax()
        self._strength = math.exp(_LOG_STRENGTHS[best])
        self._centre, self._noise = mean[0] + shifts[best], math.sqrt(squares[best] / freedom)
        if self._binary:
            evidence = precision[best].sum()
            self._centre = (self._centre * evidence + 0.5) / (evidence + 1)
            self._noise = math.sqrt(self._centre * (1 - self._centre))

    def _moments(self) -> tuple[Floats, Floats, Floats]:
        """Each arm's posterior mean, the trials that it is worth, and the noise of one trial."""
        weight, mean, scatter, repeats = self._arms
        trials = weight + self._strength
        pooled = (self._noise or 1.0) ** 2
        noise = np.sqrt(
            np.maximum((scatter + _NOISE_REPEATS * pooled) / (repeats + _NOISE_REPEATS), pooled)
        )
        return self._centre + weight / trials * (mean - self._centre), trials, noise

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        mean, trials, noise = self._moments()
        if self._binary:
            # On this scale a rate's error is nearly normal, and does not depend on the rate.
            mean, spread = 2 * np.arcsin(np.sqrt(mean.clip(0, 1))), 1 / np.sqrt(trials + 1)
        else:
            mean, spread = mean - self._centre, noise / np.sqrt(trials)
        rounds = max(self._horizon or _USUAL_ROUNDS, 3 * self._remembered)
        temper = _TEMPER * (rounds / max(len(mean), 1)) ** _TEMPER_GROWTH
        errors = min(max(temper, _TEMPER_RANGE[0]), _TEMPER_RANGE[1]) * normals(
            stream, n, len(mean)
        )
        # An untried arm is worth at least its index, and the errors still settle ties.
        least = np.where(self._arms[0] > 0, -np.inf, _index(rounds / 2, self._strength))
        return Values(mean + self._sign * spread * np.maximum(errors, least + errors / 16))

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        mean, trials, noise = self._moments()
        if self._binary:
            return Values(stream.generator().beta(*_shapes(mean, trials), (n, len(mean))))
        return Values(mean + noise / np.sqrt(trials) * normals(stream, n, len(mean)))

    def expected(self, contexts: Contexts | None) -> Scores:
        return Values(self._moments()[0][None])

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        mean, trials, noise = Values(np.array(self._moments())).values(rows)
        tails = np.array([[1 - level], [1 + level]]) / 2
        if self._binary:
            return Prediction(mean, *betaincinv(*_shapes(mean, trials), tails))
        return Prediction(mean, *(mean + ndtri(tails) * noise / np.sqrt(trials)))

    def state(self) -> State:
        prior = [self._centre, self._strength, self._noise]
        counts = [self._remembered, self._fitted_at]
        return {"arms": self._arms.copy(), "prior": np.array(prior), "counts": np.array(counts)}

    def restore(self, state: State) -> None:
        self._arms = np.array(state["arms"])
        self._centre, self._strength, self._noise = state["prior"].tolist()
        self._remembered, self._fitted_at = state["counts"].tolist()


def _index(rounds: float, strength: float) -> float:
    """The lead, in prior standard deviations, at which a known arm is as good as an untried one.

    With exact rewards it solves `rounds` × E(Z − κ)⁺ = κ, which this fits to 6% from 10 to 10,000
    rounds. It shrinks quickly with noise, which leaves tried arms worth more than their means.
    """
    share = 1 / (1 + strength)
    return 1.24 * share * math.sqrt(share * math.log1p(rounds / 15))


def _shapes(mean: Floats, trials: Floats) -> tuple[Floats, Floats]:
    return np.maximum(mean * trials, 1e-9), np.maximum((1 - mean) * trials, 1e-9)
