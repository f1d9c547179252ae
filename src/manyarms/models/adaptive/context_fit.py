"""The exact joint fit of the context's terms and the others, to a few hundred results."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manyarms.features.actions import keys_of
from manyarms.features.contexts import ContextFeatures
from manyarms.kernels.adaptive.contexts import CONSTANT, KINDS, NUMBER
from manyarms.kernels.adaptive.pool import JITTER
from manyarms.models.adaptive import evidence
from manyarms.models.adaptive.evidence import Covariance, Slopes, Smooth
from manyarms.models.adaptive.linalg import cholesky, cholesky_solve
from manyarms.models.adaptive.prior import Prior
from manyarms.protocols import Floats, Observations
from manyarms.tuning import TUNING

_NOISE, _SHARED, _OWN, _KIND = range(4)
_LINE, _CURVE, _STRETCH, _RELEVANCE = range(_KIND + KINDS, _KIND + KINDS + 4)
"""Places among the logs. Last comes the relevance of each column of the context."""


class RewardShape(NamedTuple):
    """What is known of the rewards before the fit. Variances are in units of theirs."""

    signal: float = 0.5
    """A guess at the variance of the mean reward."""
    least_noise: float = 0.0
    credence: float = 1.0
    """The weight of the evidence against the prior."""

    @classmethod
    def of(cls, variety: float | None, unit: float, trials: float) -> "RewardShape":
        """`variety` is p (1 − p) if rewards are 0 or 1."""
        if variety is None:
            return cls()
        signal, least = variety**TUNING.rarity / unit**2, TUNING.least_noise * variety / unit**2
        return cls(signal, least, evidence.credence(variety, trials))


@dataclass(frozen=True)
class ContextVariances:
    """In units of the rewards' variance."""

    logs: Floats
    noise: float
    kinds: Floats
    """Of one action feature of each kind. It multiplies those below."""
    columns: Floats
    """Of the weight of a number or a level, for each column of the context."""
    curve: float
    stretch: Floats

    def by_group(self, numbers: int) -> Floats:
        """As `Interactions.priors` has them, for actions with so many `numbers`."""
        rows = np.append(self.kinds, [self.kinds[NUMBER]] * numbers)
        return np.outer(rows, np.append(self.columns, self.curve))


class JointFit:
    """Two results have covariance  shared + own + A × C,  with A for actions and C for contexts.

    A is a sum over the kinds of action feature. C is a line plus a Matérn term.
    """

    def __init__(
        self,
        results: Observations,
        targets: Floats,
        prior: Prior,
        features: ContextFeatures,
        shape: RewardShape,
    ) -> None:
        assert results.contexts is not None
        rows, columns, keys = results.rows, prior.columns, keys_of(results.rows)
        self._targets, self._trials, self._sources = targets, results.weights, features.sources
        self._shape, self._least = shape, shape.least_noise + JITTER
        self._count = results.contexts.numbers.shape[1] + results.contexts.codes.shape[1]
        self._line, self._positions = features.inputs(results.contexts)
        self._spreads = [max(part.var(axis=0).sum(), 0.1) for part in (self._line, self._positions)]

        encoded = prior.encode(rows)
        shared = prior.covariance(encoded, encoded) - 1
        self._shared = shared / max(shared.diagonal().mean(), 1e-300)
        self._same = (keys[:, None] == keys) * float(columns.size > 0)
        values = columns.scale.polynomial(rows.numbers)[:, 1:]
        agreeing = sum((codes[:, None] == codes for codes in rows.codes.T), 0 * self._same)
        self._sizes = np.array(
            [1, columns.scale.variances.sum(), rows.codes.shape[1], columns.size > 0]
        )
        kinds = np.ones_like(shared), values @ values.T, agreeing, self._same
        self._kinds = np.array([kinds[kind] for kind in np.flatnonzero(self._sizes)])

    def _variances(self, logs: Floats) -> ContextVariances:
        variances = np.exp(logs)
        relevance = variances[_RELEVANCE:]
        return ContextVariances(
            logs,
            variances[_NOISE] + self._least,
            variances[_KIND:_LINE] / np.maximum(self._sizes, 1) * (self._sizes > 0),
            variances[_LINE] * relevance / self._spreads[0],
            variances[_CURVE],
            np.sqrt(variances[_STRETCH] * relevance[self._sources] / self._spreads[1]),
        )

    def _covariance(self, found: ContextVariances, contexts: Floats, actions: Floats) -> Floats:
        shared, own = np.exp(found.logs[[_SHARED, _OWN]])
        covariance: Floats = actions * contexts + 1
        covariance += shared * self._shared
        covariance += own * self._same
        covariance.flat[:: len(covariance) + 1] += found.noise / self._trials
        return covariance

    def _actions(self, found: ContextVariances) -> Floats:
        return np.tensordot(found.kinds[self._sizes > 0], self._kinds, 1)

    def _marginal(self, logs: Floats) -> Covariance:
        found = self._variances(logs)
        actions = self._actions(found)
        line = found.columns[self._sources]
        smooth = Smooth(self._line, line, self._positions * found.stretch, found.curve)
        contexts, smooth_slopes = smooth.covariance(actions)
        # From the slopes of `Smooth` to those of the line, curve, stretch and relevances.
        width, chain = len(line), np.zeros((len(logs) - _LINE, 2 * len(line) + 1))
        chain[0, :width] = chain[1, width] = chain[2, width + 1 :] = 1
        chain[3 + np.tile(self._sources, 2), np.delete(np.arange(2 * width + 1), width)] = 1

        def slopes(inverse: Floats, solved: Floats) -> Slopes:
            terms = 1 / self._trials, self._shared, self._same, *(self._kinds * contexts)
            # Those are the slopes by each variance, and a kind that is absent has none.
            factors = np.diag(np.append(np.exp(logs[:_KIND]), found.kinds))
            factors = factors[:, np.append([True] * _KIND, self._sizes > 0)]
            others = Slopes(*(factors @ part for part in Slopes.of_terms(inverse, solved, *terms)))
            own = smooth_slopes(inverse, solved)
            own = Slopes(*(chain[:, : len(part)] @ part for part in own))
            return Slopes.joined(others, own)

        return self._covariance(found, contexts, actions), slopes

    def variances(self, last: Floats | None) -> tuple[ContextVariances, ContextVariances]:
        """The most probable, and the prior's medians. `last` is an earlier fit's logs."""
        t, signal = TUNING, self._shape.signal
        # The shared effects and own effects each start at a third of the signal.
        medians = [max(1 - signal / 2, 0.25), signal / 3, signal / 3]
        kinds = np.where(np.arange(KINDS) == CONSTANT, t.common_context, 1.0)
        medians += [*kinds / kinds[self._sizes > 0].sum()]
        linear = t.polynomial / (t.polynomial + t.curve)
        medians += [signal * linear, signal * (1 - linear), t.length**-2]
        medians += [1.0] * self._count
        sizes = _KIND, _RELEVANCE - _KIND, self._count
        sds = np.repeat([t.noise_sd, t.variance_sd, t.factor_sd], sizes)
        # n bumps resolve a length of n^(−1/d), so more columns leave less room to shorten it.
        sds[_STRETCH] /= max(self._count, 1)
        guess = np.array([np.log(medians), sds * self._shape.credence**0.5])
        start = evidence.starting_point(guess[0], last)
        found = evidence.most_probable(self._marginal, self._targets, guess, *start)
        return self._variances(found.logs), self._variances(guess[0])

    def action_variance(self, found: ContextVariances) -> float:
        """The mean of A's diagonal."""
        return float(found.kinds @ self._sizes)

    def coefficients(self, found: ContextVariances, contexts: Floats, more: Floats) -> Floats:
        """A⁻¹ y, when `contexts` is the results' C, and `more` is added to their covariance."""
        root = cholesky(self._covariance(found, contexts, self._actions(found)) + more)
        return cholesky_solve(root, self._targets)
