"""Scores by table look-up, and their exact search: one pass over the rows for all draws.

A score is summed in float64 in one order: the tables, then the linear part. It may then be
adjusted row by row. Rounded arithmetic is monotone, so the same sum over each cell's largest draw
bounds every draw of a row, and that bound dismisses most rows.
"""

from typing import NamedTuple

import numpy as np

from manyarms.kernels.compiler import inner, kernel
from manyarms.kernels.random import normal, start
from manyarms.protocols import Bools, Codes, Floats, Ints

_BLOCK = 256
RESIDUAL_REACH = 4.0
"""Keyed residuals are standard normals cut off here, so that a search can skip most of them."""


class Addresses(NamedTuple):
    """Where each term's cells lie in one flat table. Cell 0 holds zeros, for unmet levels."""

    first_cell: Ints
    first_axis: Ints
    """Term t owns the entries of `column`, `levels` from this [t] up to this [t + 1]."""
    column: Ints
    levels: Ints


class Draws(NamedTuple):
    """The parameters of n scores."""

    table: Floats
    """cells × n."""
    weights: Floats
    """n × numeric columns."""
    residual_scale: Floats
    residual_key: Ints


class Adjustment(NamedTuple):
    """A row scores `base` + `gain` × look-ups + `spread` × a residual keyed by draw and `name`.

    Gains and spreads are not negative. With no entries at all, rows score their look-ups.
    """

    base: Floats
    gain: Floats
    spread: Floats
    name: Ints


@inner
def _locate(addresses: Addresses, codes: Codes, low: int, size: int, cells: Codes) -> None:
    """The cell of each term for `size` rows from `low`. The later rows of `cells` are scratch."""
    terms = len(addresses.first_cell)
    for row in range(size):
        for column in range(codes.shape[1]):
            cells[terms + 1 + column, row] = codes[low + row, column]
    known = cells[terms]
    for term in range(terms):
        cell = cells[term]
        for row in range(size):
            cell[row] = 0
            known[row] = 1
        for axis in range(addresses.first_axis[term], addresses.first_axis[term + 1]):
            code = cells[terms + 1 + addresses.column[axis]]
            levels = np.int32(addresses.levels[axis])
            for row in range(size):
                cell[row] = cell[row] * levels + code[row]
                known[row] &= (code[row] >= 0) & (code[row] < levels)
        first = np.int32(addresses.first_cell[term])
        for row in range(size):
            cell[row] = (cell[row] + first) * known[row]


@kernel
def locate(addresses: Addresses, codes: Codes, out: Codes) -> None:
    """Each row's cell in each term: rows × terms."""
    terms = len(addresses.first_cell)
    cells = np.empty((terms + 1 + codes.shape[1], _BLOCK), np.int32)
    for low in range(0, len(codes), _BLOCK):
        size = min(_BLOCK, len(codes) - low)
        _locate(addresses, codes, low, size, cells)
        for row in range(size):
            for term in range(terms):
                out[low + row, term] = cells[term, row]


@inner
def _linear(weights: Floats, numbers: Floats, low: int, size: int, out: Floats) -> None:
    """`out[draw, row]` = the dot product. The last row of `out` is scratch."""
    for draw in range(len(weights)):
        for row in range(size):
            out[draw, row] = 0.0
    values = out[len(weights)]
    for column in range(weights.shape[1]):
        for row in range(size):
            values[row] = numbers[low + row, column]
        for draw in range(len(weights)):
            weight, total = weights[draw, column], out[draw]
            for row in range(size):
                total[row] += weight * values[row]


@inner
def _add_tables(table: Floats, cells: Codes, terms: int, row: int, total: Floats) -> None:
    for term in range(0, terms - 2, 3):
        one, two = table[cells[term, row]], table[cells[term + 1, row]]
        three = table[cells[term + 2, row]]
        for draw in range(len(total)):
            total[draw] = total[draw] + one[draw] + two[draw] + three[draw]
    for term in range(terms - terms % 3, terms):
        one = table[cells[term, row]]
        for draw in range(len(total)):
            total[draw] += one[draw]


@inner
def _replace_worst(values: Floats, rows: Ints, value: float, row: int) -> None:
    """Put a row into a heap whose root is the lowest value and, among equals, the highest row."""
    place = 0
    while 2 * place + 1 < len(values):
        child = 2 * place + 1
        if child + 1 < len(values) and (
            values[child + 1] < values[child]
            or (values[child + 1] == values[child] and rows[child + 1] > rows[child])
        ):
            child += 1
        if values[child] >= value:
            break
        values[place], rows[place] = values[child], rows[child]
        place = child
    values[place], rows[place] = value, row


@kernel
def scan(
    addresses: Addresses,
    draws: Draws,
    ceiling: Floats,
    codes: Codes,
    numbers: Floats,
    adjustment: Adjustment,
    eligible: Bools,
    values: Floats,
    rows: Ints,
) -> None:
    """Fill each draw's heap in `values` and `rows`, or with no `rows`, write every score.

    `ceiling` is each cell's largest draw. An empty `eligible` admits every row.
    """
    count, terms = len(values), len(addresses.first_cell)
    searching, linear = rows.shape[1] > 0, draws.weights.shape[1] > 0
    cells = np.empty((terms + 1 + codes.shape[1], _BLOCK), np.int32)
    dots = np.empty((count + 1, _BLOCK), np.float64)
    scratch = np.empty((4, max(count, _BLOCK)), np.float64)
    bound, total, reach, floor = scratch[0], scratch[1, :count], scratch[2], scratch[3]
    widest, lowest = 0.0, -np.inf
    base, gain, spread = 0.0, 1.0, 0.0
    for draw in range(count):
        reach[draw] = abs(draws.residual_scale[draw]) * RESIDUAL_REACH
        widest = max(widest, reach[draw])
        floor[draw] = -np.inf
    for low in range(0, len(codes), _BLOCK):
        size = min(_BLOCK, len(codes) - low)
        _locate(addresses, codes, low, size, cells)
        for row in range(size):
            bound[row] = 0.0
        for term in range(terms):
            for row in range(size):
                bound[row] += ceiling[np.uint32(cells[term, row])]
        if linear:
            _linear(draws.weights, numbers, low, size, dots)
        for row in range(size):
            place = low + row
            if len(adjustment.base):
                base, gain = adjustment.base[place], adjustment.gain[place]
                spread = adjustment.spread[place]
            if not linear and base + gain * bound[row] + spread * widest <= lowest:
                continue
            if len(eligible) and not eligible[place]:
                continue
            for draw in range(count):
                total[draw] = 0.0 if count > 1 else bound[row]
            if count > 1:
                _add_tables(draws.table, cells, terms, row, total)
            if linear:
                for draw in range(count):
                    total[draw] += dots[draw, row]
            hopeful = False
            for draw in range(count):
                total[draw] = base + gain * total[draw]
                hopeful |= total[draw] + spread * reach[draw] > floor[draw]
            if not hopeful:
                continue
            lowest = np.inf
            for draw in range(count):
                value = total[draw]
                if spread * reach[draw] > 0 and value + spread * reach[draw] > floor[draw]:
                    residual = normal(start(draws.residual_key[draw], adjustment.name[place]))[1]
                    residual = min(max(residual, -RESIDUAL_REACH), RESIDUAL_REACH)
                    value += spread * (draws.residual_scale[draw] * residual)
                if not searching:
                    values[draw, place] = value
                elif value > floor[draw]:
                    _replace_worst(values[draw], rows[draw], value, place)
                    floor[draw] = values[draw, 0]
                lowest = min(lowest, floor[draw])
