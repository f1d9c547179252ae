"""The mean and variance of a Gaussian score after Bernoulli trials, by quadrature.

Each function gives the (step, shrink, keep) that `gaussian.absorb` takes. Where the data says
little, they are found as expectations of the log-likelihood's derivatives, so that a million
small updates do not add up their quadrature errors.
"""

import math

import numpy as np

from manyarms.kernels.compiler import inner, lean_kernel

Tilt = tuple[float, float, float]

_HERMITE_NODES, _HERMITE_WEIGHTS = (
    half[8:].copy() for half in np.polynomial.hermite_e.hermegauss(16)
)
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(8)
# Up to this sd of the log-odds, the sigmoid is smooth enough for one Gauss–Hermite rule.
_SMOOTH_SD = 1.2
# The widest panel where the sigmoid bends, and the distance at which it no longer does.
_PANEL, _FLAT = 3.0, 30.0
_NEGLIGIBLE = -25.0
_MOST_STEPS = 500


@inner
def _one_success(centre: float, sd: float) -> Tilt:
    total = first = second = 0.0
    odds_against = math.exp(-centre)
    for node in range(len(_HERMITE_NODES)):
        factor = math.exp(sd * _HERMITE_NODES[node])
        for against in (odds_against * factor, odds_against / factor):
            chance = 1 / (1 + against)
            mass, miss = _HERMITE_WEIGHTS[node] * chance, against * chance
            total += mass
            first += mass * miss
            second += mass * miss * (miss - chance)
    step = first / total
    shrink = step * step - second / total
    return step, shrink, 1 - shrink * sd * sd


@inner
def _log_likelihood(odds: float, wins: float, losses: float) -> tuple[float, float, float]:
    """At some log-odds: its value, its slope, and minus its second derivative."""
    small = math.exp(-abs(odds))
    likelier, trials = 1 / (1 + small), wins + losses
    value = (wins * odds if odds < 0 else -losses * odds) - trials * math.log1p(small)
    slope = (wins - losses * small if odds < 0 else wins * small - losses) * likelier
    return value, slope, trials * small * likelier * likelier


@inner
def _mode(centre: float, variance: float, wins: float, losses: float) -> float:
    """Log-odds near the posterior's peak, by Newton steps kept inside a bracket."""
    odds, low, high = centre, centre - losses * variance, centre + wins * variance
    for _ in range(_MOST_STEPS):
        _, slope, bend = _log_likelihood(odds, wins, losses)
        slope, bend = slope - (odds - centre) / variance, bend + 1 / variance
        if slope * slope < 1e-3 * bend:
            break
        low, high = (odds, high) if slope > 0 else (low, odds)
        if abs(slope / bend) < (high - low) / 2:
            odds += slope / bend
        else:
            odds = math.sinh((math.asinh(low) + math.asinh(high)) / 2)
    return odds


@inner
def _widest(ahead: float, bent: float) -> float:
    """The widest panel that resolves the sigmoid, which bends within `bent` of a point `ahead`."""
    gap = max(abs(ahead) - bent, 0.0)
    if ahead > 0:
        return max(_PANEL, (_PANEL + gap) / 2, gap - _FLAT)
    return _PANEL + gap if gap < _FLAT else math.inf


@inner
def _any_trials(centre: float, sd: float, wins: float, losses: float) -> Tilt:
    """The tilt for any counts, by Gauss–Legendre panels laid outwards from the one mode."""
    variance = sd * sd
    mode = _mode(centre, variance, wins, losses)
    peak, peak_slope, peak_bend = _log_likelihood(mode, wins, losses)
    pull, bent = (mode - centre) / variance, math.log(max(wins + losses, 1.0))
    total = first = second = slopes = curvatures = 0.0
    for side in (-1.0, 1.0):
        reach, level, width = 0.0, 0.0, 3 / math.sqrt(peak_bend + 1 / variance)
        for _ in range(_MOST_STEPS):
            finest = 1e-9 * reach
            width = max(min(width, _widest(-side * mode - reach, bent)), finest)
            end = side * (reach + width)
            value = _log_likelihood(mode + end, wins, losses)[0]
            next_level = value - peak - end * (pull + end / (2 * variance))
            if next_level < 2.5 * level - 6 and width > finest:
                width /= 2
                continue
            for node in range(len(_LEGENDRE_NODES)):
                shift = side * (reach + width * (1 + _LEGENDRE_NODES[node]) / 2)
                value, slope, bend = _log_likelihood(mode + shift, wins, losses)
                density = math.exp(value - peak - shift * (pull + shift / (2 * variance)))
                mass = _LEGENDRE_WEIGHTS[node] * width / sd * density
                total += mass
                first += mass * shift
                second += mass * shift * shift
                slopes += mass * (slope - peak_slope)
                curvatures += mass * (bend - (slope - peak_slope) ** 2)
            reach, level, width = reach + width, next_level, 2 * width
            if level < _NEGLIGIBLE:
                break
        if not level < _NEGLIGIBLE:
            return math.nan, math.nan, math.nan
    keep = (second / total - (first / total) ** 2) / variance
    if keep < 0.99 or sd > _FLAT:
        return pull + first / total / variance, (1 - keep) / variance, keep
    shrink = curvatures / total + (slopes / total) ** 2
    return peak_slope + slopes / total, shrink, 1 - shrink * variance


@lean_kernel
def logistic_tilt(slope: float, mean: float, variance: float, reward: float, trials: float) -> Tilt:
    """What `gaussian.absorb` takes, for a score N(mean, variance) and a success rate `reward`."""
    centre, sd = slope * mean, slope * math.sqrt(variance)
    unanimous, sign = reward * (1 - reward) == 0, 2 * reward - 1
    foregone = unanimous and trials <= 1 and sign * centre > 8 * sd + _FLAT
    if foregone or sd < 1e-150:
        return 0.0, 0.0, 1.0
    if unanimous and trials == 1 and sd <= _SMOOTH_SD and abs(centre) < 300:
        step, shrink, keep = _one_success(sign * centre, sd)
        step *= sign
    else:
        step, shrink, keep = _any_trials(centre, sd, trials * reward, trials * (1 - reward))
    return slope * step, slope * slope * shrink, keep
