"""The posterior of a `Finite` model, kept in logs."""

import copy

import numpy as np

from manyarms.errors import InputError, UnsupportedError
from manyarms.kernels import finite as kernels
from manyarms.models.finite.parameters import FiniteParameters
from manyarms.models.gaussian.design import context_terms
from manyarms.protocols import (
    Contexts,
    Floats,
    Ints,
    Observations,
    Posterior,
    Prediction,
    Rows,
    Schema,
    Scores,
    State,
    Stream,
)
from manyarms.scores.values import Values
from manyarms.scores.weights import Weights

_ENTRIES_AT_ONCE = 1 << 20
_SAME_REWARD = 1e-6


class _Mixture(Scores):
    """One score: the posterior mean reward, which a link makes nonlinear."""

    def __init__(self, model: FiniteParameters, worlds: Scores, masses: Floats) -> None:
        self.model, self.worlds, self.masses = model, worlds, masses

    def __len__(self) -> int:
        return 1

    def __getitem__(self, which: slice) -> "_Mixture":
        return self

    def __neg__(self) -> "_Mixture":
        return _Mixture(self.model, self.worlds, -self.masses)

    def values(self, rows: Rows) -> Floats:
        total = np.empty((1, len(rows)))
        for part in _parts(len(rows), len(self.masses)):
            total[0, part] = self.masses @ self.model.to_means(self.worlds.values(rows[part]))
        return total


def _parts(count: int, width: int) -> list[slice]:
    step = max(1, _ENTRIES_AT_ONCE // width)
    return [slice(first, first + step) for first in range(0, count, step)]


class FinitePosterior(Posterior):
    """`evidence` holds each parameter's log-likelihood, and `cumulative` the running masses."""

    def __init__(self, model: FiniteParameters, schema: Schema) -> None:
        self.model, self.listed = model, schema.listed
        self._adopt(np.zeros(len(model.prior)))
        if model.thetas is None:
            self.draws_at_once = int(np.clip(4 * _ENTRIES_AT_ONCE // model.means.shape[1], 1, 256))

    @property
    def masses(self) -> Floats:
        """Each parameter's probability."""
        masses = np.exp(self.model.log_prior + self.evidence)
        return np.asarray(masses / masses.sum())

    def _adopt(self, evidence: Floats) -> None:
        cumulative = np.empty(len(evidence))
        kernels.settle_once(self.model.log_prior, evidence, cumulative)
        self.evidence, self.cumulative = evidence, cumulative

    def check(self, observations: Observations) -> None:
        self._evidence_after(observations)

    def update(self, observations: Observations) -> None:
        self._adopt(self._evidence_after(observations))

    def fork(self) -> "FinitePosterior":
        return copy.copy(self)  # its arrays are replaced, never written to

    def _evidence_after(self, observations: Observations) -> Floats:
        model, evidence = self.model, self.evidence.copy()
        if model.thetas is None and observations.rows.index.min(initial=0) < 0:
            raise UnsupportedError("a table of means knows only the space's own actions")
        counts = None if model.rewards is None else self._counts(observations)
        for part in _parts(len(observations), len(evidence)):
            some = observations[part]
            if counts is not None:
                kernels.learn_outcomes(evidence, self.log_laws(some), counts[part])
            else:
                assert model.noise_sd is not None
                means = model.checked_means(self.scores(some))
                kernels.learn_gaussians(evidence, means, some.rewards, some.weights, model.noise_sd)
        if not np.isfinite((model.log_prior + evidence).max()):
            raise InputError(
                "these rewards, with the earlier ones, are impossible under every parameter; "
                "correct them, or use a model that allows them"
            )
        return evidence

    def _counts(self, observations: Observations) -> Floats:
        """How often each outcome came up: observations × outcomes."""
        values, trials = self.model.rewards, observations.weights[:, None]
        slack = _SAME_REWARD * (np.ptp(values) or abs(values[0]))
        misses = np.abs(observations.rewards[:, None] - values)
        if len(values) == 2:  # the mean of several trials tells how many had each outcome
            shares = misses[:, ::-1] / np.ptp(values)
            right = misses.max(axis=1) <= np.ptp(values) + slack
            right &= (trials[:, 0] != 1) | (misses.min(axis=1) <= slack)
        else:
            shares = np.arange(len(values)) == misses.argmin(axis=1, keepdims=True)
            right = (misses.min(axis=1) <= slack) & (trials[:, 0] <= 1)
        if not right.all():
            row = int(right.argmin())
            listed = np.array2string(values, threshold=8, separator=", ")
            raise InputError(
                f"rewards[{row}] is {observations.rewards[row]:g} per trial, but the model's "
                f"rewards are {listed}; give one of them for each single trial"
            )
        return np.asarray(np.where(shares > 1e-12, shares, 0) * trials)

    def scores(self, observations: Observations) -> Floats:
        """Observations × parameters. Summed without BLAS, so that threads cannot change them."""
        model, rows, contexts = self.model, observations.rows, observations.contexts
        if model.thetas is None:
            return np.ascontiguousarray(model.means[:, rows.index].T)
        features = rows.dense().astype(np.float64)[:, :, None] * self._extended(contexts)[:, None]
        flat = model.thetas.reshape(len(model.thetas), -1)
        return np.asarray(np.einsum("kd,id->ki", features.reshape(len(rows), -1), flat, order="C"))

    def log_laws(self, observations: Observations) -> Floats:
        """Observations × outcomes × parameters."""
        model = self.model
        if model.logistic:  # in logs throughout, so that no steep slope rules a result out
            odds = model.slope * self.scores(observations)
            return -np.logaddexp(0, np.stack([odds, -odds], axis=1))
        if model.probs is None:
            laws = model.pair_laws(self.scores(observations))
        else:
            laws = model.probs[:, observations.rows.index].transpose(1, 2, 0)
        with np.errstate(divide="ignore"):
            return np.ascontiguousarray(np.log(laws))

    def _extended(self, contexts: Contexts | None) -> Floats:
        """Rows [1, context]."""
        wanted = np.atleast_3d(self.model.thetas).shape[2] - 1
        terms = context_terms(contexts)
        if terms.shape[1] != 1 + wanted:
            raise InputError(f"context must be {wanted} numbers, to match the shape of thetas")
        return terms

    def worlds(self, parameters: Ints, contexts: Contexts | None) -> Scores:
        """The score of each of these parameters."""
        if self.model.thetas is None:
            return Values(self.model.means[parameters])
        thetas = self.model.thetas[parameters]
        if thetas.ndim == 3:
            thetas = (thetas * self._extended(contexts)[:, None]).sum(axis=2)
        return Weights(thetas)

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        return self.belief(stream, n, contexts)

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        parameters = np.empty(n, np.int64)
        kernels.draw_each(self.cumulative, stream.key, stream.first, parameters)
        return self.worlds(parameters, contexts)

    def _possible(self, contexts: Contexts | None) -> tuple[Scores, Floats]:
        masses = self.masses
        possible = np.flatnonzero(masses)
        return self.worlds(possible, contexts), masses[possible]

    def support(self, contexts: Contexts | None) -> tuple[Scores, Floats] | None:
        return self._possible(contexts) if len(self.evidence) <= self.draws_at_once else None

    def mean_draw(self, contexts: Contexts | None) -> Scores:
        worlds, masses = self._possible(contexts)
        if isinstance(worlds, Values):
            return Values(masses[None] @ worlds.table)
        assert isinstance(worlds, Weights)
        return Weights(masses[None] @ worlds.matrix)

    def expected(self, contexts: Contexts | None) -> Scores:
        if self.model.link == "identity" or not self.listed:
            # Where actions cannot be ranked one by one, the mean parameter stands in.
            return self.mean_draw(contexts)
        return _Mixture(self.model, *self._possible(contexts))

    def to_reward(self, values: Floats) -> Floats:
        return self.model.to_means(values)

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        worlds, masses = self._possible(contexts)
        summary, tails = np.empty((3, len(rows))), [(1 - level) / 2, (1 + level) / 2]
        for part in _parts(len(rows), len(masses)):
            means = self.to_reward(worlds.values(rows[part]))
            summary[0, part] = masses @ means
            summary[1:, part] = np.quantile(means, tails, 0, weights=masses, method="inverted_cdf")
        return Prediction(*summary)

    def fade(self, keep: float) -> None:
        """What the data has ruled out altogether stays ruled out."""
        evidence = self.evidence.copy()
        self._adopt(np.multiply(evidence, keep, out=evidence, where=np.isfinite(evidence)))

    def resize(self, schema: Schema) -> None:
        self.model.check_schema(schema)

    def state(self) -> State:
        return {"evidence": self.evidence.copy(), "cumulative": self.cumulative.copy()}

    def restore(self, state: State) -> None:
        self.evidence, self.cumulative = state["evidence"].copy(), state["cumulative"].copy()
