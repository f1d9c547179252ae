"""Mutual information between an action's outcome and a cell of parameters.

`order` lists the parameters cell by cell, and cell c is `order[starts[c]:starts[c + 1]]`.
"""

import math

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.protocols import Floats, Ints

_LEAST_MASS = 1e-300
# The trapezoid rule on a Gaussian mixture errs by under 1e-8 at this spacing, in noise units.
SPACING = 0.2
REACH = 42
_WEAK_SIGNAL = 1e-3
_NOISE_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


@inner
def _divergence(chance: float, average: float) -> float:
    """A KL term, less its first-order part: never negative, so small gains do not cancel."""
    if chance == 0:
        return average
    excess = chance - average
    if abs(excess) < 0.01 * average:
        return chance * math.log1p(excess / average) - excess
    return chance * math.log(chance / average) - excess


@lean_kernel
def discrete_gains(
    posteriors: Floats, laws: Floats, order: Ints, starts: Ints, out: Floats
) -> None:
    """Write the gains to `out`, posteriors × actions. `laws` is actions × outcomes × parameters."""
    for state in range(len(posteriors)):
        masses = posteriors[state]
        for action in range(len(laws)):
            gain = 0.0
            for outcome in range(laws.shape[1]):
                chances, average = laws[action, outcome], 0.0
                for i in range(len(masses)):
                    average += masses[i] * chances[i]
                if average < _LEAST_MASS:
                    continue
                for cell in range(len(starts) - 1):
                    mass, joint = 0.0, 0.0
                    for place in range(starts[cell], starts[cell + 1]):
                        mass += masses[order[place]]
                        joint += masses[order[place]] * chances[order[place]]
                    if mass > _LEAST_MASS:
                        gain += mass * _divergence(joint / mass, average)
            out[state, action] = max(gain, 0.0)


@inner
def _add_bump(density: Floats, mean: float, mass: float) -> int:
    """Add a unit normal to a density on the grid, and return its central node."""
    node = int(mean / SPACING + 0.5)
    offset = mean - node * SPACING
    up = down = mass * math.exp(-0.5 * offset * offset) / math.sqrt(2 * math.pi)
    # From node to node, the ratio of a Gaussian's heights falls by a constant factor.
    fall = math.exp(-SPACING * SPACING)
    up_ratio = math.exp(SPACING * (offset - SPACING / 2))
    down_ratio = fall / up_ratio
    node += REACH
    density[node] += up
    for step in range(1, REACH + 1):
        up, down = up * up_ratio, down * down_ratio
        up_ratio, down_ratio = up_ratio * fall, down_ratio * fall
        density[node + step] += up
        density[node - step] += down
    return node


@inner
def _weak_gain(masses: Floats, means: Floats, order: Ints, starts: Ints) -> float:
    """Half the variance of the cells' means: the limit in which entropies would cancel."""
    average, gain = 0.0, 0.0
    for i in range(len(masses)):
        average += masses[i] * means[i]
    for cell in range(len(starts) - 1):
        mass, shift = 0.0, 0.0
        for place in range(starts[cell], starts[cell + 1]):
            mass += masses[order[place]]
            shift += masses[order[place]] * (means[order[place]] - average)
        if mass > _LEAST_MASS:
            gain += 0.5 * shift * shift / mass
    return gain


@inner
def _mixture_gain(masses: Floats, means: Floats, order: Ints, starts: Ints, grids: Floats) -> float:
    """The outcome's entropy less its entropy given the cell. Leaves `grids` at zero."""
    mixture, part, gain = grids[0], grids[1], 0.0
    for cell in range(len(starts) - 1):
        if starts[cell + 1] - starts[cell] == 1:
            i = order[starts[cell]]
            _add_bump(mixture, means[i], masses[i])
            gain -= masses[i] * _NOISE_ENTROPY
            continue
        mass, low, high = 0.0, len(part), 0
        for place in range(starts[cell], starts[cell + 1]):
            node = _add_bump(part, means[order[place]], masses[order[place]])
            mass += masses[order[place]]
            low, high = min(low, node - REACH), max(high, node + REACH)
        for node in range(low, high + 1):
            if part[node] > _LEAST_MASS:
                gain += SPACING * part[node] * math.log(part[node] / mass)
            mixture[node] += part[node]
            part[node] = 0.0
    for node in range(len(mixture)):
        if mixture[node] > _LEAST_MASS:
            gain -= SPACING * mixture[node] * math.log(mixture[node])
        mixture[node] = 0.0
    return gain if gain > 1e-13 else 0.0


@lean_kernel
def gaussian_gains(
    posteriors: Floats, means: Floats, order: Ints, starts: Ints, grids: Floats, out: Floats
) -> None:
    """As `discrete_gains`, for Gaussian rewards.

    `means` is actions × parameters, in noise units from 0. `grids` is two scratch rows of zeros.
    """
    for action in range(len(means)):
        spread = 0.0
        for mean in means[action]:
            spread = max(spread, mean)
        for state in range(len(posteriors)):
            if spread < _WEAK_SIGNAL:
                out[state, action] = _weak_gain(posteriors[state], means[action], order, starts)
            else:
                out[state, action] = _mixture_gain(
                    posteriors[state], means[action], order, starts, grids
                )


@lean_kernel
def pack_played(
    scores: Floats, prior: Floats, slope: float, best: Ints, shares: Floats, planes: Floats
) -> int:
    """Keep the log-odds of the actions that are best under some parameter, and count the rows.

    `scores` is actions × parameters. Row 0 of `planes[0]` gets each parameter's best log-odds, and
    later rows the played actions', whose chances go in `shares`. `planes[1]` gets −|log-odds|.
    """
    odds, tails, top = planes[0], planes[1], planes[0, 0]
    for i in range(len(prior)):
        top[i], best[i] = -math.inf, 0
    for action in range(len(scores)):
        shares[action + 1] = 0.0
        for i in range(len(prior)):
            value = slope * scores[action, i]
            best[i] = action if value > top[i] else best[i]
            top[i] = value if value > top[i] else top[i]
    for i in range(len(prior)):
        shares[best[i] + 1] += prior[i]
        tails[0, i] = -abs(top[i])
    rows = 1
    for action in range(len(scores)):
        if shares[action + 1] > 0:
            shares[rows] = shares[action + 1]
            for i in range(len(prior)):
                value = slope * scores[action, i]
                odds[rows, i], tails[rows, i] = value, -abs(value)
            rows += 1
    return rows


@lean_kernel
def logistic_terms(odds: Floats, totals: Floats, logs: Floats) -> None:
    """Turn `totals`, 1 + exp(−|odds|), into chances of success, and their `logs` into entropies."""
    for place in range(len(totals)):
        likely, value = 1 / totals[place], odds[place]
        logs[place] += abs(value) * (1 - likely)
        totals[place] = likely if value > 0 else 1 - likely


@lean_kernel
def logistic_round(successes: Floats, noises: Floats, shares: Floats) -> tuple[float, float]:
    """Regret and gain, from each packed row's mean chance of success and mean entropy."""
    regret, gain = successes[0], 0.0
    for row in range(1, len(successes)):
        chance = successes[row]
        regret -= shares[row] * chance
        if 0 < chance < 1:
            entropy = -chance * math.log(chance) - (1 - chance) * math.log(1 - chance)
            gain += shares[row] * (entropy - noises[row])
    return regret, gain
