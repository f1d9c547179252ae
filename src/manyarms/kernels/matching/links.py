"""The posterior mean and variance of a Gaussian score s, given link(s) plus Gaussian noise.

The posterior may have a narrow peak far from the prior, or two. So the line is cut into panels of
five nodes, in the prior's standard units, and a panel is halved while its estimate is unsettled
or, as the link's monotony tells, it could hide a peak.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from manyarms.kernels.compiler import inner, kernel
from manyarms.kernels.matching.moments import Tilt
from manyarms.protocols import Floats

COMPILED_LINKS = {"logistic": 0, "exp": 1}

_BOOLE = np.array([7.0, 32.0, 12.0, 32.0, 7.0]) / 90
_FOURTH_DIFFERENCE = np.array([1.0, -4.0, 6.0, -4.0, 1.0]) / 12
_CORE, _CORE_NODES = 8.0, 129
_NEGLIGIBLE = -25.0
_UNSETTLED = 3e-5
_MOST_NODES = 40_000


def _misses(
    link: Any, mean: float, sd: float, nodes: Floats, reward: float, noise: float
) -> Floats:
    """How far the link lies above the reward at each node, in units of the noise."""
    with np.errstate(over="ignore"):
        return np.asarray((link(mean + sd * nodes) - reward) / noise)


@overload(_misses)
def _compiled_misses(link, mean, sd, nodes, reward, noise):  # type: ignore[no-untyped-def]
    def misses(link, mean, sd, nodes, reward, noise):  # type: ignore[no-untyped-def]
        out = np.empty(len(nodes))
        for node in range(len(nodes)):
            score = mean + sd * nodes[node]
            out[node] = ((math.exp(score) if link else 1 / (1 + math.exp(-score))) - reward) / noise
        return out

    return misses


@kernel
def _first_nodes(miss: float) -> Floats:
    """Quadrature nodes in prior standard units: even near 0, then wider, to about ±`miss`."""
    outer = 0
    while _CORE * 4.0**outer < min(math.hypot(miss, _CORE * 0.9), 1e100):
        outer += 1
    nodes = np.empty(_CORE_NODES + 8 * outer)
    for node in range(_CORE_NODES):
        nodes[4 * outer + node] = _CORE * (2 * node / (_CORE_NODES - 1) - 1)
    for node in range(4 * outer):
        far = _CORE * 4.0 ** (node // 4) * (1 + 0.75 * (node % 4 + 1))
        nodes[4 * outer - 1 - node], nodes[4 * outer + _CORE_NODES + node] = -far, far
    return nodes


@inner
def _may_hide_peak(nodes: Floats, misses: Floats, first: int, floor: float) -> bool:
    for node in range(first, first + 4):
        left, right, below, above = nodes[node], nodes[node + 1], misses[node], misses[node + 1]
        ceiling = -(max(left, -right, 0.0) ** 2 + max(below, -above, 0.0) ** 2) / 2
        if ceiling > floor and (right - left > 1 or above - below > 1):
            return True
    return False


@kernel
def _refine(nodes: Floats, misses: Floats, centre: float) -> tuple[Floats, Floats, float, float]:
    """The nodes to add, with the place of each; and the mean and variance as they stand.

    `centre` is the prior mean in standard units, which says how finely scores can be told apart.
    """
    top, mode = -math.inf, 0.0
    for node in range(len(nodes)):
        level = -(nodes[node] ** 2 + misses[node] ** 2) / 2
        if level > top:
            top, mode = level, nodes[node]
    densities = np.empty(len(nodes))
    for node in range(len(nodes)):
        densities[node] = math.exp(-(nodes[node] ** 2 + misses[node] ** 2) / 2 - top)
    total = first = second = 0.0
    for start in range(0, len(nodes) - 1, 4):
        for node in range(5):
            mass = (nodes[start + 4] - nodes[start]) * _BOOLE[node] * densities[start + node]
            shift = nodes[start + node] - mode
            total, first, second = total + mass, first + mass * shift, second + mass * shift**2
    fresh, places, count = np.empty(len(nodes)), np.empty(len(nodes)), 0
    for start in range(0, len(nodes) - 1, 4):
        width, error = nodes[start + 4] - nodes[start], 0.0
        for node in range(5):
            error += width * _FOURTH_DIFFERENCE[node] * densities[start + node]
        divisible = width > 1e-14 * (abs(nodes[start]) + abs(centre)) + 1e-100
        if divisible and (
            abs(error) > _UNSETTLED * total
            or _may_hide_peak(nodes, misses, start, top + _NEGLIGIBLE)
        ):
            for node in range(start, start + 4):
                fresh[count], places[count] = (nodes[node] + nodes[node + 1]) / 2, node + 1 + count
                count += 1
    return fresh[:count], places, mode + first / total, second / total - (first / total) ** 2


@kernel
def _insert(old: Floats, fresh: Floats, places: Floats) -> Floats:
    merged, taken = np.empty(len(old) + len(fresh)), 0
    for place in range(len(merged)):
        if taken < len(fresh) and places[taken] == place:
            merged[place] = fresh[taken]
            taken += 1
        else:
            merged[place] = old[place - taken]
    return merged


@kernel
def link_tilt(
    setting: tuple[Any, float], mean: float, variance: float, reward: float, trials: float
) -> Tilt:
    """As `moments.logistic_tilt`, where `setting` is a link and the noise's sd.

    Compiled, the link is one of `COMPILED_LINKS`. Through `py_func` it is any function of arrays.
    """
    if variance < 1e-300:
        return 0.0, 0.0, 1.0
    link, sd, noise = setting[0], math.sqrt(variance), setting[1] / math.sqrt(trials)
    nodes = _first_nodes(_misses(link, mean, sd, np.zeros(1), reward, noise)[0])
    misses = _misses(link, mean, sd, nodes, reward, noise)
    while len(nodes) < _MOST_NODES:
        fresh, places, shift, keep = _refine(nodes, misses, mean / sd)
        if not len(fresh):
            keep = max(keep, 1e-30)
            return shift / sd, (1 - keep) / variance, keep
        nodes = _insert(nodes, fresh, places)
        misses = _insert(misses, _misses(link, mean, sd, fresh, reward, noise), places)
    return math.nan, math.nan, math.nan
