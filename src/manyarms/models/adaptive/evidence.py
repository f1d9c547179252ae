"""Variances and length scales by marginal likelihood, under log-normal priors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from manyarms.features.matern import matern
from manyarms.models.adaptive.linalg import cholesky, cholesky_solve, products, whitener
from manyarms.protocols import Floats
from manyarms.tuning import TUNING

COLD_STEPS, WARM_STEPS = 6, 3
"""The most Newton steps from the prior, and from an earlier fit."""
_LONGEST_STEP = 1.5  # in logs: the curvature is a guide only nearby
_SETTLED = 0.5  # a step that promises so little log evidence is within the fit's own error


class Slopes(NamedTuple):
    """For a covariance A, targets y, and the derivative D of A by each of p parameters:"""

    traces: Floats
    """p: the trace of A⁻¹ D."""
    pulls: Floats
    """p × n: D A⁻¹ y."""

    @classmethod
    def joined(cls, *parts: "Slopes") -> "Slopes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of_terms(cls, inverse: Floats, solved: Floats, *terms: Floats) -> "Slopes":
        """By the log variance of each term, given as a matrix or as its diagonal."""
        traces = [np.vdot(inverse if term.ndim > 1 else inverse.diagonal(), term) for term in terms]
        pulls = [term @ solved if term.ndim > 1 else term * solved for term in terms]
        return cls(np.array(traces), np.array(pulls))


Covariance = tuple[Floats, Callable[[Floats, Floats], Slopes]]
"""A, and a function from A⁻¹ and A⁻¹ y to its slopes."""


class Evidence(NamedTuple):
    logs: Floats
    cost: float
    """Minus the log marginal likelihood, with the logs integrated out by Laplace's method."""


@dataclass(frozen=True)
class Smooth:
    """A covariance of numbers: independent weights on some features, plus a Matérn term."""

    features: Floats
    """n × f."""
    variances: Floats
    """Of the f weights."""
    places: Floats
    """n × coordinates, in length scales. With no coordinates there is no Matérn term."""
    signal: float

    def covariance(self, mask: Floats | None = None) -> Covariance:
        """Its slopes are by the log of each variance, of the signal and of each squared stretch.

        They are those of its entrywise product with `mask`.
        """
        features, places = self.features, self.places
        covariance = products(features, features, self.variances)
        if places.size:
            correlation = self.signal * matern(places, places, decay := np.empty_like(covariance))
            covariance += correlation

        def slopes(inverse: Floats, solved: Floats) -> Slopes:
            inverse = inverse if mask is None else inverse * mask
            weighted = solved[:, None] * features
            sums = weighted.sum(axis=0) if mask is None else mask @ weighted
            traces = np.einsum("ij,ij->j", inverse @ features, features)
            linear = Slopes(self.variances * traces, (self.variances * sums * features).T)
            if not places.size:
                return linear
            pull = (correlation if mask is None else correlation * mask) @ solved
            whole = Slopes(np.array([np.vdot(inverse, correlation)]), pull[None])
            # A correlation's derivative by a log squared stretch is −decay × gap² ÷ 2.
            powers = np.hstack([np.ones((len(places), 1)), places, places**2])
            both = (inverse * decay) @ powers[:, : 1 + places.shape[1]]
            count, first = both[:, :1], both[:, 1:]
            traces = self.signal * np.einsum("ij,ij->j", places, first - count * places)
            moments = (decay if mask is None else decay * mask) @ (solved[:, None] * powers)
            count, first, second = np.split(moments, [1, 1 + places.shape[1]], axis=1)
            pulls = self.signal / 2 * (places * (2 * first - count * places) - second)
            return Slopes.joined(linear, whole, Slopes(traces, pulls.T))

        return covariance, slopes


def starting_point(mean: Floats, last: Floats | None) -> tuple[Floats, int]:
    """Where to start, and the most steps to take. The `last` fit may sit on a lesser peak, such as
    "all is noise", so it is only a hint."""
    if last is None or last.shape != mean.shape:
        return mean, COLD_STEPS
    return (3 * last + mean) / 4, WARM_STEPS


def most_probable(
    model: Callable[[Floats], Covariance], targets: Floats, guess: Floats, start: Floats, steps: int
) -> Evidence:
    """The log parameters that best explain `targets`, by Newton steps on the average information.

    That curvature, ½ (D A⁻¹y)ᵀ A⁻¹ (D′ A⁻¹y) from Gilmour, Thompson and Cullis (1995), needs no
    product of two matrices and is never indefinite. Each of up to `steps` is one factorisation.
    `guess` holds the parameters' prior means, then their standard deviations.
    """
    (mean, sd), logs, best, sharpness = guess, start, Evidence(start, np.inf), 0.0
    for _ in range(steps):
        covariance, slopes = model(logs)
        root = cholesky(covariance)
        whitened = lapack.dtrtrs(root, targets, lower=True)[0]
        cost = float(np.log(root.diagonal()).sum() + whitened @ whitened / 2)
        cost += float(np.square((logs - mean) / sd).sum()) / 2
        if not cost < best.cost:
            logs = (logs + 2 * best.logs) / 3
            continue
        whitening = whitener(root)
        best, inverse = Evidence(logs, cost), whitening.T @ whitening
        traces, pulls = slopes(inverse, solved := inverse @ targets)
        gradient = sd * (pulls @ solved - traces) / 2 - (logs - mean) / sd
        step, sharpness = _newton_step(gradient, (pulls * sd[:, None]) @ whitening.T / 2**0.5)
        logs = logs + (sd * step).clip(-_LONGEST_STEP, _LONGEST_STEP)
        if gradient @ step < _SETTLED:
            break
    return Evidence(logs, best.cost + sharpness / 2)


def credence(variety: float | None, trials: float) -> float:
    """The weight of the evidence against the prior, for rewards of 0 or 1 with this variance.

    A Gaussian likelihood would take each of a few rare events for strong evidence of a large
    variance near it.
    """
    excess_kurtosis = max(1 / variety - 6, 0) if variety else 0.0
    return 1 / (1 + (TUNING.few_events * excess_kurtosis / max(trials, 1)) ** 2)


def _newton_step(gradient: Floats, root: Floats) -> tuple[Floats, float]:
    """H⁻¹ gradient and log |H|, for H = I + root rootᵀ, through the smaller Gram matrix."""
    few = len(root) <= root.shape[1]
    factor = cholesky(np.eye(min(root.shape)) + (root @ root.T if few else root.T @ root))
    solved = cholesky_solve(factor, gradient if few else gradient @ root)
    return solved if few else gradient - root @ solved, 2 * float(np.log(factor.diagonal()).sum())
