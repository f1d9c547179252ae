"""The mean and variance of a Gaussian score after Bernoulli trials, by quadrature.

Each function gives the (step, shrink, keep) that `gaussian.absorb` takes. Where the data says
little, they are found as expectations of the log-likelihood's derivatives, so that a million
small updates do not add up their quadrature errors.
"""

import math
from typing import Any

import numpy as np

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.simd import load, minus, over, plus, splat, times, total

Tilt = tuple[float, float, float]

_HERMITE_NODES, _HERMITE_WEIGHTS = (
    half[8:].copy() for half in np.polynomial.hermite_e.hermegauss(16)
)
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(8)
# Up to this sd of the log-odds, the sigmoid is smooth enough for one Gauss–Hermite rule.
_SMOOTH_SD = 1.2
# So is the posterior after a few trials, unless the prior is wide or is many sds away.
_FEW, _SKEW, _SURPRISE, _WIDER = 40, 16.0, 4.0, 1.1
# The widest panel where the sigmoid bends, and the distance at which it no longer does.
_PANEL, _FLAT = 3.0, 30.0
_NEGLIGIBLE = -25.0
_MOST_STEPS = 500


@inner
def _exponentials(powers: Any) -> tuple[Any, Any]:
    """exp of each lane and of its negative, to 11 digits for powers up to 64."""
    small = times(powers, splat(1 / 256))
    square, even, odd = times(small, small), splat(1 / 40320), splat(1 / 362880)
    for one, other in ((1 / 720, 1 / 5040), (1 / 24, 1 / 120), (1 / 2, 1 / 6), (1.0, 1.0)):
        even, odd = plus(times(even, square), splat(one)), plus(times(odd, square), splat(other))
    rising, falling = plus(even, times(odd, small)), minus(even, times(odd, small))
    for _ in range(8):
        rising, falling = times(rising, rising), times(falling, falling)
    return rising, falling


@inner
def _one_success(centre: float, sd: float) -> Tilt:
    masses = first = second = splat(0.0)
    odds_against, weights = splat(math.exp(-centre)), load(_HERMITE_WEIGHTS, 0, 0)
    for factor in _exponentials(times(splat(sd), load(_HERMITE_NODES, 0, 0))):
        against = times(odds_against, factor)
        chance = over(splat(1.0), plus(splat(1.0), against))
        mass, miss = times(weights, chance), times(against, chance)
        masses, first = plus(masses, mass), plus(first, times(mass, miss))
        second = plus(second, times(times(mass, miss), minus(miss, chance)))
    step = total(first) / total(masses)
    shrink = step * step - total(second) / total(masses)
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
def _power(base: Any, exponent: int) -> Any:
    result = splat(1.0)
    while exponent:
        result = times(result, base) if exponent & 1 else result
        base, exponent = times(base, base), exponent >> 1
    return result


@inner
def _few_trials(centre: float, sd: float, wins: int, losses: int) -> Tilt:
    """The tilt by one Gauss–Hermite rule about the mode, or NaN if the results are a surprise."""
    variance, trials = sd * sd, wins + losses
    mode = _mode(centre, variance, float(wins), float(losses))
    against = math.exp(-mode)
    pull, likeliest = (mode - centre) / variance, 1 / (1 + against)
    # A little wider than the peak, since one tail may be as wide as the prior.
    width = _WIDER / math.sqrt(trials * against * likeliest * likeliest + 1 / variance)
    width = min(width, sd)
    if not abs(pull) * width < _SURPRISE:
        return math.nan, math.nan, math.nan
    nodes, one = load(_HERMITE_NODES, 0, 0), splat(1.0)
    factors = _exponentials(times(splat(width), nodes))
    leans = _exponentials(times(splat(pull * width), nodes))
    bell = _exponentials(times(splat((1 - width * width / variance) / 2), times(nodes, nodes)))[0]
    bell = times(bell, load(_HERMITE_WEIGHTS, 0, 0))
    masses = first = second = splat(0.0)
    for factor, lean in ((factors[0], leans[0]), (factors[1], leans[1])):
        odds = times(splat(against), factor)
        chance = over(one, plus(one, odds))
        ratio, miss = times(chance, splat(1 + against)), times(odds, chance)
        mass = times(times(bell, lean), times(_power(ratio, trials), _power(factor, losses)))
        slope = minus(times(splat(wins), miss), times(splat(losses), chance))
        bend = times(splat(trials), times(chance, miss))
        masses, first = plus(masses, mass), plus(first, times(mass, slope))
        second = plus(second, times(mass, minus(times(slope, slope), bend)))
    step = total(first) / total(masses)
    shrink = step * step - total(second) / total(masses)
    return step, shrink, 1 - shrink * variance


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
    whole = first = second = slopes = curvatures = 0.0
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
                whole += mass
                first += mass * shift
                second += mass * shift * shift
                slopes += mass * (slope - peak_slope)
                curvatures += mass * (bend - (slope - peak_slope) ** 2)
            reach, level, width = reach + width, next_level, 2 * width
            if level < _NEGLIGIBLE:
                break
        if not level < _NEGLIGIBLE:
            return math.nan, math.nan, math.nan
    keep = (second / whole - (first / whole) ** 2) / variance
    if keep < 0.99 or sd > _FLAT:
        return pull + first / whole / variance, (1 - keep) / variance, keep
    shrink = curvatures / whole + (slopes / whole) ** 2
    return peak_slope + slopes / whole, shrink, 1 - shrink * variance


@lean_kernel
def logistic_tilt(slope: float, mean: float, variance: float, reward: float, trials: float) -> Tilt:
    """What `gaussian.absorb` takes, for a score N(mean, variance) and a success rate `reward`."""
    centre, sd = slope * mean, slope * math.sqrt(variance)
    unanimous, sign = reward * (1 - reward) == 0, 2 * reward - 1
    foregone = unanimous and trials <= 1 and sign * centre > 8 * sd + _FLAT
    if foregone or sd < 1e-150:
        return 0.0, 0.0, 1.0
    smooth, wins = sd <= _SMOOTH_SD and abs(centre) < 300, trials * reward
    counted = abs(wins - round(wins)) + trials % 1 < 1e-12
    step = shrink = keep = math.nan
    if smooth and unanimous and trials == 1:
        step, shrink, keep = _one_success(sign * centre, sd)
        step *= sign
    elif smooth and counted and trials <= _FEW and trials * sd**4 <= _SKEW:
        step, shrink, keep = _few_trials(centre, sd, round(wins), int(trials) - round(wins))
    if math.isnan(step):
        step, shrink, keep = _any_trials(centre, sd, wins, trials * (1 - reward))
    return slope * step, slope * slope * shrink, keep
