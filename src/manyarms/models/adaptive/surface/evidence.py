"""Length scales and variances by marginal likelihood, under log-normal priors."""

from typing import NamedTuple

import numpy as np

from manyarms.models.adaptive.surface.sites import Sites
from manyarms.models.adaptive.variances import cholesky
from manyarms.protocols import Floats, Ints
from manyarms.scores.smooth import Frame, matern

NOISE, RESIDUAL, LENGTHS = 4, 5, 6
"""Places in the vector of logs. The variances of the bumps and of each kind of trend come first."""
LEVEL = 1.0
"""The prior variance of the rewards' level, in standard units."""
JITTER = 1e-7
"""The share of the signal's variance that is treated as noise, to keep matrices definite."""
_STEPS = 30
_WIDEST = 6.0


class Guess(NamedTuple):
    """The prior of the logs."""

    mean: Floats
    sd: Floats
    ties: Ints
    """For each column, which length scale it has."""


def most_probable(
    sites: Sites, frame: Frame, guess: Guess, replicates: Floats, start: Floats
) -> Floats:
    """The logs that best explain `sites`, in standard units, and the scatter within them.

    `replicates` is that scatter and its degrees of freedom.
    """
    from scipy.linalg import lapack
    from scipy.optimize import minimize

    bent, (scatter, freedom) = frame.bent(sites.points), replicates
    trends, kinds = frame.trends(sites.points), np.repeat(range(3), frame.runs)

    def cost(deviations: Floats) -> tuple[float, Floats]:
        logs = guess.mean + guess.sd * deviations
        variances = np.exp(logs[:LENGTHS])
        signal, noise, residual = variances[[0, NOISE, RESIDUAL]]
        scaled = trends * np.sqrt(variances[1 + kinds])
        places = bent / np.exp(logs[LENGTHS:])[guess.ties]
        correlation, decay = matern(places, places)
        covariance = signal * correlation + scaled @ scaled.T + LEVEL
        floor = JITTER * (variances[:NOISE].sum() + LEVEL)
        covariance.flat[:: len(places) + 1] += (
            noise / sites.weights + residual / sites.members + floor
        )
        root = cholesky(covariance)
        value = 2 * np.log(root.diagonal()).sum() + scatter / noise + freedom * logs[NOISE]
        lower = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
        excess = lower + lower.T
        excess.flat[:: len(places) + 1] /= 2
        solved = excess @ sites.means
        excess -= np.outer(solved, solved)
        decay *= excess
        stretch = (
            2 * signal * (decay.sum(axis=0) @ places**2 - np.vecdot(places.T, places.T @ decay))
        )
        slopes = [
            signal * np.vdot(excess, correlation),
            *np.bincount(kinds, np.vecdot(scaled.T, scaled.T @ excess), 3),
            noise * (excess.diagonal() / sites.weights).sum() - scatter / noise + freedom,
            residual * (excess.diagonal() / sites.members).sum(),
            *np.bincount(guess.ties, stretch),
        ]
        value += solved @ sites.means + deviations @ deviations
        return float(value) / 2, guess.sd * slopes / 2 + deviations

    bounds = [(-_WIDEST, _WIDEST)] * len(start)
    # The last fit may sit on a lesser peak, such as "all is noise", so the prior's mean competes.
    origin = min((start - guess.mean) / guess.sd, 0 * start, key=lambda at: cost(at)[0])
    options = {"maxfun": _STEPS, "gtol": 0.1, "ftol": 0}
    found = minimize(cost, origin, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    logs: Floats = guess.mean + guess.sd * found.x
    return logs
