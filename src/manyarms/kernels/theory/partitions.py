"""Partitions of parameters, and the two-point reduction within their cells."""

import math

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.protocols import Floats, Ints

_TIE = 1e-12


@lean_kernel
def first_fit(rows: Floats, first: int, eps: float, cells: Ints, worst: Floats) -> float:
    """Put parameters `first` onwards in the first cell whose members are all within `eps`.

    `rows` holds their two-way distortions to earlier parameters. Returns the largest one used.
    """
    count, used = 0, 0.0
    for j in range(first):
        count = max(count, cells[j] + 1)
    for row in range(len(rows)):
        for cell in range(count + 1):
            worst[cell] = 0.0
        for j in range(first + row):
            worst[cells[j]] = max(worst[cells[j]], rows[row, j])
        cell = 0
        while worst[cell] > eps:
            cell += 1
        cells[first + row], count, used = cell, max(count, cell + 1), max(used, worst[cell])
    return used


@lean_kernel
def least_entropy(masses: Floats, friends: Ints, cost: Floats, least: Floats, choice: Ints) -> None:
    """For each subset, as a bit mask, the least entropy of a partition into cliques.

    Bit j of `friends[i]` says that i and j may share a cell. `choice` gets the cell that holds
    the subset's lowest member.
    """
    least[0] = 0.0
    for subset in range(1, len(least)):
        mass, lowest, clique = 0.0, 0, True
        for i in range(len(masses) - 1, -1, -1):
            if subset >> i & 1:
                mass, lowest = mass + masses[i], i
                clique = clique and subset & ~friends[i] == 0
        cost[subset] = -mass * math.log(mass) if clique else math.inf
        least[subset], choice[subset] = cost[subset], subset
        allowed = subset & friends[lowest] & ~(1 << lowest)
        others = allowed
        while not clique:
            cell = others | 1 << lowest
            entropy = cost[cell] + least[subset ^ cell]
            if entropy < least[subset]:
                least[subset], choice[subset] = entropy, cell
            if others == 0:
                break
            others = (others - 1) & allowed


@inner
def _reduce(x: Floats, y: Floats, weights: Floats, members: Ints, out: Floats) -> None:
    total, mean_x, mean_y = 0.0, 0.0, 0.0
    for i in members:
        total, out[i] = total + weights[i], 0.0
    if total == 0:
        return
    for i in members:
        mean_x += weights[i] / total * x[i]
        mean_y += weights[i] / total * y[i]
    left, right, left_slope, right_slope = -1, -1, math.inf, math.inf
    for i in members:
        if weights[i] == 0:
            continue
        across, up = x[i] - mean_x, y[i] - mean_y
        if across <= _TIE and up <= _TIE:
            out[i] = total
            return
        if across < 0 and up / -across < left_slope:
            left, left_slope = i, up / -across
        if across > 0 and up / across < right_slope:
            right, right_slope = i, up / across
    if left < 0 or right < 0:  # rounding emptied a side
        for i in members:
            out[i] = weights[i]
        return
    out[left] = total * (x[right] - mean_x) / (x[right] - x[left])
    out[right] = total * (mean_x - x[left]) / (x[right] - x[left])


@lean_kernel
def reduce_cells(
    x: Floats, y: Floats, weights: Floats, order: Ints, starts: Ints, out: Floats
) -> None:
    """In each row, move each cell's weight onto two members, raising neither mean of x and y."""
    for state in range(len(weights)):
        for cell in range(len(starts) - 1):
            members = order[starts[cell] : starts[cell + 1]]
            _reduce(x[state], y[state], weights[state], members, out[state])
