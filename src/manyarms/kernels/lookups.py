"""Scores by table look-up, and their exact search: one pass over the rows for all draws.

A score is summed in float64 in one order: the tables, then the linear part. Rounded arithmetic is
monotone, so the same sum over each cell's largest draw bounds every draw of a row, and that bound
dismisses most rows.
"""

from typing import NamedTuple

import numpy as np

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.heap import offer
from manyarms.kernels.simd import (
    LANES,
    dot,
    largest,
    load,
    load_tail,
    minus,
    on_stack,
    plus,
    splat,
    store,
)
from manyarms.protocols import Bools, Codes, Floats, Ints

BLOCK = 256
AXES = 3


class Addresses(NamedTuple):
    """Where each term's cells lie in one flat table. Cell 0 holds zeros, for unmet levels."""

    first_cell: Codes
    column: Codes
    stride: Codes
    """terms × `AXES`, like `column`. An axis that a term lacks reads one column past the last."""
    levels: Codes
    """By column."""


@inner
def _sum_block(
    addresses: Addresses, table: Floats, codes: Codes, low: int, block: Codes, out: Floats
) -> None:
    """Sum `table`'s cells for the rows from `low`, and leave their codes in `block`, transposed."""
    for column in range(len(addresses.levels)):
        levels = addresses.levels[column]
        for row in range(len(out)):
            code = codes[low + row, column]
            block[column, row] = code if code < levels else -1
    for row in range(len(out)):
        out[row] = 0.0
    cells = block[-1]
    for term in range(len(addresses.first_cell)):
        first, columns = addresses.first_cell[term], addresses.column[term]
        one, two, three = block[columns[0]], block[columns[1]], block[columns[2]]
        strides = addresses.stride[term]
        far, middle, near = strides[0], strides[1], strides[2]
        # Apart from the look-ups, the addresses are worked out many at a time.
        for row in range(len(out)):
            cell = first + one[row] * far + two[row] * middle + three[row] * near
            cells[row] = cell if (one[row] | two[row] | three[row]) >= 0 else 0
        for row in range(len(out)):
            out[row] += table[np.uint32(cells[row])]


@lean_kernel
def scan(
    addresses: Addresses,
    table: Floats,
    weights: Floats,
    ceiling: Floats,
    codes: Codes,
    numbers: Floats,
    eligible: Bools,
    block: Codes,
    floors: Floats,
    values: Floats,
    rows: Ints,
) -> None:
    """Fill each draw's heap in `values` and `rows`, or with no `rows`, write every score.

    `table` is cells × draws, and `ceiling` each cell's largest draw. An empty `eligible` admits
    every row. `block` is zeroed scratch: columns + 2 × `BLOCK`. `floors` is one row of each draw's
    score to beat, padded with +∞.
    """
    count, terms = len(values), len(addresses.first_cell)
    linear = weights.shape[1] > 0
    bounds, totals = on_stack(1, BLOCK, np.float64)[0], on_stack(1, LANES, np.float64)
    cells = on_stack(1, terms + 1, np.int64)[0]
    lowest = -np.inf
    for low in range(0, len(codes), BLOCK):
        size = min(BLOCK, len(codes) - low)
        _sum_block(addresses, ceiling, codes, low, block, bounds[:size])
        if count == 1 and not linear and not rows.shape[1]:
            for row in range(size):
                values[0, low + row] = bounds[row]
            continue
        for row in range(size):
            place = low + row
            if (not linear and bounds[row] <= lowest) or (len(eligible) and not eligible[place]):
                continue
            for term in range(terms if count > 1 else 0):
                cell, signs = addresses.first_cell[term], 0
                for axis in range(AXES):
                    code = block[addresses.column[term, axis], row]
                    cell, signs = cell + code * addresses.stride[term, axis], signs | code
                cells[term] = cell if signs >= 0 else 0
            for first in range(0, count, LANES):
                lanes = splat(0.0 if count > 1 else bounds[row])
                for term in range(terms if count > 1 else 0):
                    lanes = plus(lanes, load_tail(table, cells[term], first))
                if linear:
                    store(totals, 0, 0, lanes)
                    for lane in range(min(LANES, count - first)):
                        totals[0, lane] += dot(weights, first + lane, numbers, place)
                    lanes = load(totals, 0, 0)
                if not largest(minus(lanes, load(floors, 0, first))) > 0:
                    continue
                store(totals, 0, 0, lanes)
                for draw in range(first, min(first + LANES, count)):
                    if rows.shape[1]:
                        offer(values, rows, draw, totals[0, draw - first], place)
                        floors[0, draw] = values[draw, 0]
                    else:
                        values[draw, place] = totals[0, draw - first]
        lowest = np.inf
        for draw in range(count):
            lowest = min(lowest, floors[0, draw])
