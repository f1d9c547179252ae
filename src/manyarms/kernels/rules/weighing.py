"""From a table of mean rewards, worlds × candidates, to each candidate's chance of being chosen.

The table's width is a multiple of `LANES`, its first `count` columns are used, and the rest are
finite. World i has probability `masses[i]`, and its best candidate is column `best[i]`.
"""

import math
from typing import Any

import numpy as np

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.random import start, uniform
from manyarms.kernels.simd import (
    LANES,
    larger,
    load,
    minus,
    on_stack,
    plus,
    splat,
    store,
    times,
    total,
)
from manyarms.protocols import Floats, Ints

INFORMATION_DIRECTED, SATISFICING, TOP_TWO = range(3)
MOST_STRETCHES = 16
"""How often `TOP_TWO` stretches draws that all agree, each time by `STRETCH`."""
STRETCH = math.sqrt(2)

_MOST_ITERATIONS = 200
_SETTLED = 2e-3  # nats above the least rate, and the relative miss of the distortion
_MOST_DISTORTION = 1e12
_LEAST_CHANCE = 1e-100  # far from subnormal numbers, which are slow


@inner
def _add(sums: Floats, row: int, column: int, lanes: Any) -> None:
    store(sums, row, column, plus(load(sums, row, column), lanes))


@inner
def _clear(array: Floats) -> None:
    for row in range(len(array)):
        for column in range(0, array.shape[1], LANES):
            store(array, row, column, splat(0.0))


@inner
def _least_ratio(regrets: Floats, gains: Floats, count: int, chances: Floats) -> None:
    """The mixture of two candidates with the least regret² ÷ gain.

    It lies on the lower convex hull of the points (gain, regret), which is walked from the least
    regret. On an edge of slope s, the ratio is least where regret = 2 s × gain.
    """
    here = 0
    for column in range(count):
        here = column if regrets[column] < regrets[here] else here
    while True:
        after, slope = here, math.inf
        for column in range(count):
            rise, run = regrets[column] - regrets[here], gains[column] - gains[here]
            if run > 0 and rise < slope * run:
                after, slope = column, rise / run
        share = (regrets[here] / slope - 2 * gains[here]) / (gains[after] - gains[here])
        if after == here or not share > 0:
            chances[here] = 1
            return
        if share < 1:
            chances[here], chances[after] = 1 - share, share
            return
        here = after


@inner
def _information_directed(
    table: Floats, best: Ints, masses: Floats, count: int, chances: Floats
) -> None:
    """A candidate's gain is the variance of its expected reward given the best action."""
    means, regrets, gains, shares = 0, 1, 2, 3
    sums, homes = on_stack(4, table.shape[1], np.float64), on_stack(1, count, np.int64)
    _clear(sums)
    for world in range(len(table)):
        mass, top = splat(masses[world]), splat(table[world, best[world]])
        for column in range(0, count, LANES):
            values = load(table, world, column)
            _add(sums, means, column, times(mass, values))
            _add(sums, regrets, column, times(mass, larger(splat(0.0), minus(top, values))))
    # The worlds that share a best action are summed into the row of the first of them.
    for world in range(len(table)):
        winner, mass = best[world], splat(masses[world])
        if sums[shares, winner] == 0:
            homes[0, winner] = world
        sums[shares, winner] += masses[world]
        home = homes[0, winner]
        for column in range(0, count, LANES):
            shift = times(mass, minus(load(table, world, column), load(sums, means, column)))
            earlier = splat(0.0) if home == world else load(table, home, column)
            store(table, home, column, plus(earlier, shift))
    for winner in range(count):
        if sums[shares, winner] > _LEAST_CHANCE:
            inverse = splat(1 / sums[shares, winner])
            for column in range(0, count, LANES):
                shift = load(table, homes[0, winner], column)
                _add(sums, gains, column, times(times(shift, inverse), shift))
    _least_ratio(sums[regrets], sums[gains], count, chances)


@inner
def _decay(exponents: Any) -> Any:
    """exp(x) of lanes x ≤ 0, as exp(x / 512)⁵¹². Below −128 it gives exp(−128)."""
    small = larger(times(exponents, splat(1 / 512)), splat(-0.25))
    value = plus(splat(1 / 6), times(small, splat(1 / 24)))
    for coefficient in (0.5, 1.0, 1.0):
        value = plus(splat(coefficient), times(small, value))
    for _ in range(9):
        value = times(value, value)
    return value


@inner
def _satisficing(
    table: Floats, best: Ints, masses: Floats, count: int, tolerance: float, chances: Floats
) -> None:
    """The law of the target that takes least information, with E[(gap ÷ tolerance)²] ≤ 1.

    Blahut–Arimoto steps alternate with Newton steps on the slope that meets that constraint.
    """
    means, factors, growths = 0, 1, 2
    sums = on_stack(3, table.shape[1], np.float64)
    _clear(sums)
    for world in range(len(table)):
        top = table[world, best[world]]
        for column in range(count):
            gap = max(top - table[world, column], 0.0) / tolerance
            table[world, column] = min(gap * gap, _MOST_DISTORTION)
            sums[means, column] += masses[world] * table[world, column]
        for column in range(count, table.shape[1]):
            table[world, column] = 0
        chances[best[world]] += masses[world] / 4
    safest = 0
    for column in range(count):
        safest = column if sums[means, column] < sums[means, safest] else safest
    if sums[means, safest] <= 1:
        for column in range(count):
            chances[column] = column == safest
        return
    for column in range(count):
        chances[column] += 0.25 / count + 0.5 * (column == safest)
    slope = 1.0
    for _ in range(_MOST_ITERATIONS):
        _clear(sums)
        distortion = variance = 0.0
        for world in range(len(table)):
            weight = first = second = splat(0.0)
            for column in range(0, count, LANES):
                losses = load(table, world, column)
                factor = _decay(times(losses, splat(-slope)))
                store(sums, factors, column, factor)
                term = times(factor, load(chances, 0, column))
                weight, term = plus(weight, term), times(term, losses)
                first, second = plus(first, term), plus(second, times(term, losses))
            inverse = 1 / total(weight)
            loss, share = total(first) * inverse, splat(masses[world] * inverse)
            distortion += masses[world] * loss
            variance += masses[world] * (total(second) * inverse - loss * loss)
            for column in range(0, count, LANES):
                _add(sums, growths, column, times(share, load(sums, factors, column)))
        growth = 0.0
        for column in range(count):
            growth = max(growth, sums[growths, column])
            chances[column] = max(chances[column] * sums[growths, column], _LEAST_CHANCE)
        if growth < 1 + _SETTLED and abs(distortion - 1) < _SETTLED:
            return
        step = distortion * math.log(distortion + _LEAST_CHANCE) / max(variance, _LEAST_CHANCE)
        slope = min(max(slope + step, slope / 4), slope * 4)


@inner
def _top_two(best: Ints, masses: Floats, count: int, chances: Floats) -> None:
    """Half the time a leader, by its chance of being best; or else another, by the same."""
    for world in range(len(best)):
        chances[best[world]] += masses[world]
    favourite, rest = 0, 0.0
    for column in range(count):
        favourite = column if chances[column] > chances[favourite] else favourite
    for column in range(count):
        rest += chances[column] * (column != favourite)
    if rest == 0:
        return
    # The favourite's odds are kept apart, since 1 − its chance may round to 0.
    lead, odds = chances[favourite], 0.0
    for column in range(count):
        odds += 0 if column == favourite else chances[column] / (1 - chances[column])
    for column in range(count):
        chance = chances[column]
        if column == favourite:
            chances[column] = chance * (1 + odds) / 2
        else:
            chances[column] = (
                chance * (1 + odds - chance / (1 - chance)) + chance / rest * lead
            ) / 2


@lean_kernel
def weigh(
    method: int,
    tolerance: float,
    table: Floats,
    best: Ints,
    masses: Floats,
    count: int,
    chances: Floats,
) -> None:
    """Fill `chances`, which is as long as the table is wide. The table is overwritten."""
    for column in range(len(chances)):
        chances[column] = 0
    if method == INFORMATION_DIRECTED:
        _information_directed(table, best, masses, count, chances)
    elif method == SATISFICING:
        _satisficing(table, best, masses, count, tolerance, chances)
    else:
        _top_two(best, masses, count, chances)


@lean_kernel
def key_of_draws(key: int, number: int) -> int:
    """The stream from which decision `number` takes its draws, from 0 on."""
    return int(np.int64(start(key, number) >> np.uint64(1)))


@lean_kernel
def by_lot(chances: Floats, key: int, number: int) -> int:
    """The candidate that decision `number` takes."""
    lot, chosen = uniform(start(key, number))[1], 0
    for column in range(len(chances)):
        if chances[column] > _LEAST_CHANCE:
            chosen, lot = column, lot - chances[column]
            if lot < 0:
                break
    return chosen
