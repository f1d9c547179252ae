"""The proved bounds G0 to G3 as formulas. `guarantee` checks their assumptions.

docs/mathematics/theory.md has the proofs.
Throughout, d is `dim`, T is `rounds` and m is `refresh`.
"""

import math
from dataclasses import dataclass

from manyarms.checks import positive, whole_number

_CAP_SIGMAS = 6
_CLIPPED_MASS = 3e-9


def rate_distortion_bound(
    ratio: float, entropy: float, eps: float, rounds: int, refresh: int = 1
) -> float:
    """G0: √(mΓHT) + εT, for an ε-partition of entropy H and information ratios up to Γ."""
    learning = math.sqrt(refresh * ratio * entropy * rounds) if entropy > 0 else 0.0
    return learning + eps * rounds


def bounded_linear_bound(
    dim: int, rounds: int, refresh: int = 1, *, width: float = 1.0, reach: float = 0.5
) -> float:
    """G1 at its best ε. Rewards span `width`; means are C a·θ, and `reach` is C·max|a|·max|θ|."""
    from scipy.optimize import minimize_scalar

    dim, rounds = whole_number("dim", dim), whole_number("rounds", rounds)
    refresh, ratio = whole_number("refresh", refresh), positive("width", width) ** 2 * dim / 2
    if positive("reach", reach, zero=True) == 0:
        return 0.0

    def bound(log_share: float) -> float:
        share = math.exp(log_share)
        entropy = dim * math.log1p(4 / math.sqrt(share))
        return rate_distortion_bound(ratio, entropy, share * reach, rounds, refresh)

    # Every ε gives a valid bound. No distortion exceeds 2 × reach.
    return float(minimize_scalar(bound, bounds=(-60, math.log(2)), method="bounded").fun)


@dataclass(frozen=True)
class GaussianSetting:
    """What G2 and its certificate need to know of a linear-Gaussian problem."""

    dim: int
    actions: float
    """K, which may be infinite."""
    noise_sd: float
    variance: float
    """v: the largest prior variance of an action's mean reward."""
    spread: float
    """The largest |a|² times the trace of the prior covariance."""

    def staleness(self, refresh: int) -> float:
        """Λ: the variance that is paid for before the posterior has seen it."""
        return refresh * min(self.variance * self.dim, self.spread)

    def total_variance(self, rounds: int, refresh: int = 1) -> float:
        """W: on every path, the posterior variances of the played actions sum to at most this."""
        noise, prior = self.noise_sd**2 * self.dim, rounds * self.variance
        return min(prior, noise * math.log1p(prior / noise) + self.staleness(refresh))

    def bound(self, rounds: int, refresh: int = 1) -> float:
        """G2's first form, √(κTW). Eligible sets and contexts may vary."""
        kappa = min(self.dim, 2 + 2 * math.log(max(self.actions, 2) / 2))
        return math.sqrt(kappa * rounds * self.total_variance(rounds, refresh))

    def fixed_set_bound(self, rounds: int, refresh: int = 1) -> float:
        """G2's second form, for one fixed set of actions."""
        learning = 2 * self.noise_sd**2 * math.log(self.actions)
        return math.sqrt(self.dim * rounds * (learning + self.staleness(refresh)))

    def cap(self, rounds: int, refresh: int = 1) -> float:
        """Where a certificate clips Σ_t A_t·(draw − posterior mean), whose mean is the regret."""
        sigmas = math.sqrt(self.dim * rounds) + _CAP_SIGMAS
        return math.sqrt(self.total_variance(rounds, refresh)) * sigmas

    def clipping_loss(self, rounds: int, refresh: int = 1) -> float:
        """The most by which clipping at `cap` lowers that mean. Add it to the certificate."""
        return _CLIPPED_MASS * math.sqrt(self.total_variance(rounds, refresh))


def logistic_bound(
    dim: int, rounds: int, refresh: int = 1, *, slope: float, largest_score: float, spread: float
) -> float:
    """G3. |a·θ| ≤ `largest_score`; `spread` is max|a|² times the prior covariance's trace."""
    dim, rounds = whole_number("dim", dim), whole_number("rounds", rounds)
    refresh, slope = whole_number("refresh", refresh), positive("slope", slope)
    half_odds = slope * positive("largest_score", largest_score, zero=True) / 2
    if half_odds > 300:
        return math.inf
    signal = rounds * slope**2 * positive("spread", spread, zero=True) / (4 * dim**2)
    information = dim / 2 * (1 + math.log1p(signal))
    return math.cosh(half_odds) ** 2 * math.sqrt(refresh * dim * rounds * information / 2)
