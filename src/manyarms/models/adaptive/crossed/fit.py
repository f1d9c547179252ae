"""The joint fit of the effects and their variances to the latest results and a summary of the rest.

Means are exact, by Newton steps and conjugate gradients. Each effect's variance comes from belief
propagation, and each group's prior variance from MacKay's fixed point of the marginal likelihood.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manyarms.kernels.crossed import pass_messages
from manyarms.protocols import Floats, Ints

_ROUNDS = 12
_SOLVER_STEPS = 60
_GUESS_WORTH = 2.0
"""How many well-measured effects the first guess at a group's variance counts for."""
_LEAST_NOISE = 1e-6


class Results(NamedTuple):
    """Row i's score is the sum of `values[i]` times the effects `cells[i]`."""

    cells: Ints
    values: Floats
    rewards: Floats
    weights: Floats
    shares: Floats


@dataclass
class Fit:
    """One entry per effect that some result has touched, unless it says otherwise."""

    mean: Floats
    precision: Floats
    """What the data adds to the prior's precision."""
    pull: Floats
    """The precision times the value that the data alone would pick."""
    groups: Ints
    variances: Floats
    """One per group."""
    noise: float
    """0 for clicks, whose scores are log odds."""
    misfit: Floats
    """The sum of squared residuals, and its degrees of freedom."""


class Nesting(NamedTuple):
    """An action feature's main effect cannot be told from the mean of its effects by category.

    Belief propagation credits each with the same evidence. This takes the double count out.
    """

    cells: Ints
    bins: Ints
    """Of each of `cells`: its place in a table of main effects and columns × action features."""
    shape: tuple[int, int]

    @classmethod
    def of(cls, columns: Ints, features: Ints) -> "Nesting":
        """`columns` is 0 for a main effect, counts categorical contexts from 1, or is -1."""
        cells = np.flatnonzero(columns >= 0)
        met, places = np.unique(features[cells], return_inverse=True)
        return cls(cells, columns[cells] * len(met) + places, (int(columns.max()) + 1, len(met)))

    def measured(self, precision: Floats, variances: Floats) -> Floats:
        """How far the data, and not the prior with these `variances`, decides each effect."""
        shares = precision * variances / (1 + precision * variances)
        size, own = self.shape[0] * self.shape[1], shares[self.cells]
        prior = np.ones(size)
        prior[self.bins] = variances[self.cells]
        prior = prior.reshape(self.shape)
        sums = np.bincount(self.bins, own, size).reshape(self.shape) + 1e-100
        # The variance of what each says of the whole, and how much of that is not noise.
        noise = prior[0] * (1 / sums[0] - 1)
        parts = np.where(sums[1:] > 1e-9, np.maximum(prior[1:] / sums[1:] - noise, 0), 0)
        whole = prior[0] + parts.sum(axis=0)
        rivals = np.maximum(whole - parts, prior[0])
        cuts = np.vstack(
            [1 - prior[0] / (whole + noise) / sums[0], 1 / (sums[1:] + prior[1:] / rivals)]
        )
        cut = cuts.ravel()[self.bins]
        shares[self.cells] -= own * cut * np.where(self.bins < self.shape[1], 1, own)
        return shares


def refit(old: Fit, results: Results, nesting: Nesting, guesses: Floats, noise_guess: float) -> Fit:
    """Add `results` to the data that `old` sums up, starting from its means and variances."""
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import LinearOperator, cg

    touched = np.bincount(results.cells.ravel(), minlength=len(old.mean)) > 0
    cells = (np.cumsum(touched, dtype=np.int32) - 1)[results.cells]
    inside, (count, width) = np.flatnonzero(touched), cells.shape
    starts = np.arange(0, cells.size + 1, width, dtype=np.int32)
    design = csr_array((results.values.ravel(), cells.ravel(), starts), (count, len(inside)))
    across, squared = design.T, design.copy().T
    squared.data **= 2
    messages, gained, leverages = np.zeros(cells.shape), np.zeros(len(inside)), np.empty(count)
    mean, variances, noise, misfit = old.mean.copy(), old.variances, old.noise, old.misfit
    scores = design @ mean[inside]

    for _ in range(_ROUNDS):
        prior = 1 / variances[old.groups]
        base = (prior + old.precision)[inside]
        slopes, curvatures = _derivatives(scores, results, noise)
        pass_messages(cells, results.values, curvatures, messages, base, gained, leverages)
        # In units where the Hessian's diagonal is 1, the solver's tolerance is a standard error.
        unit = (base + squared @ curvatures) ** -0.5

        def hessian(
            x: Floats, u: Floats = unit, b: Floats = base, c: Floats = curvatures
        ) -> Floats:
            product: Floats = u * (b * u * x + across @ (c * (design @ (u * x))))
            return product

        gradient = unit * (across @ slopes + old.pull[inside] - base * mean[inside])
        operator = LinearOperator((len(inside),) * 2, hessian, dtype=np.float64)
        step = unit * cg(operator, gradient, rtol=1e-3, atol=0.01, maxiter=_SOLVER_STEPS)[0]
        moves = design @ step
        # Log odds are far from quadratic, so a long Newton step can overshoot.
        reach = 0.0 if noise else float(np.abs(moves).max())
        share = 2 / max(reach, 2)
        moved = mean[inside] + share * step
        mean = old.pull / (prior + old.precision)
        mean[inside] = moved
        scores += share * moves

        precision = old.precision.copy()
        precision[inside] += gained
        known = np.bincount(old.groups, nesting.measured(precision, 1 / prior), len(guesses))
        squares = np.bincount(old.groups, mean**2, len(guesses))
        fresh = (squares + _GUESS_WORTH * guesses) / (known + _GUESS_WORTH)
        change = float(np.abs(np.log(fresh / variances)).max())
        fresh_noise = 0.0
        if noise:
            errors = results.weights @ (results.rewards - scores) ** 2
            misfit = old.misfit + np.array([errors, results.shares @ (1 - leverages)])
            fresh_noise = (misfit[0] + noise_guess * 0.2) / (misfit[1] + 0.2)
            fresh_noise = max(fresh_noise, _LEAST_NOISE * noise_guess)
            change = max(change, abs(np.log(fresh_noise / noise)))
        slopes = _derivatives(scores, results, noise)[0]
        variances, noise = fresh, fresh_noise
        if change < 0.1 and reach < 0.3:
            break

    # The summary has the results' own gradient at the means, so the means stay where they are.
    pull = old.pull.copy()
    pull[inside] += across @ slopes + gained * mean[inside]
    return Fit(mean, precision, pull, old.groups, variances, noise, misfit)


def chances(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(log_odds, -30, 30))))


def _derivatives(scores: Floats, results: Results, noise: float) -> tuple[Floats, Floats]:
    """The slope and the curvature of each result's log-likelihood."""
    if noise:
        return results.weights * (results.rewards - scores) / noise, results.weights / noise
    chance = chances(scores)
    return results.weights * (results.rewards - chance), results.weights * chance * (1 - chance)
