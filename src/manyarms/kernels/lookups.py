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
TOGETHER = 4
"""So many tables are read in one pass over a block."""


class Addresses(NamedTuple):
    """Where each term's cells lie in one flat table. Cell 0 holds zeros, for unmet levels."""

    first_cell: Codes
    column: Codes
    stride: Codes
    """terms × `AXES`, like `column`. An axis that a term lacks reads one column past the last."""
    levels: Codes
    """By column."""


@inner
def _add_tables(table: Floats, cells: Codes, count: int, sums: Floats) -> None:
    """Add to `sums` the entries of `table` that the first `count` rows of `cells` name, in turn.

    Keep `sums` off the stack, or LLVM uses vector gathers, which are slower than single loads.
    """
    for term in range(0, count - count % TOGETHER, TOGETHER):
        one, two, three, four = cells[term], cells[term + 1], cells[term + 2], cells[term + 3]
        for row in range(len(sums)):
            total = sums[row] + table[np.uint32(one[row])] + table[np.uint32(two[row])]
            sums[row] = total + table[np.uint32(three[row])] + table[np.uint32(four[row])]
    for term in range(count - count % TOGETHER, count):
        for row in range(len(sums)):
            sums[row] += table[np.uint32(cells[term, row])]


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
    waiting, terms = block[len(block) - TOGETHER :], len(addresses.first_cell)
    for term in range(terms):
        cells = waiting[term % TOGETHER]
        first, columns = addresses.first_cell[term], addresses.column[term]
        one, two, three = block[columns[0]], block[columns[1]], block[columns[2]]
        strides = addresses.stride[term]
        far, middle, near = strides[0], strides[1], strides[2]
        # Apart from the look-ups, the addresses are worked out many at a time.
        for row in range(len(out)):
            cell = first + one[row] * far + two[row] * middle + three[row] * near
            cells[row] = cell if (one[row] | two[row] | three[row]) >= 0 else 0
        if term % TOGETHER == TOGETHER - 1 or term == terms - 1:
            _add_tables(table, waiting, term % TOGETHER + 1, out)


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
    bounds: Floats,
    floors: Floats,
    values: Floats,
    rows: Ints,
) -> None:
    """Fill each draw's heap in `values` and `rows`, or with no `rows`, write every score.

    `table` is cells × draws, and `ceiling` each cell's largest draw. An empty `eligible` admits
    every row. `block` is zeroed scratch: columns + 1 + `TOGETHER` × `BLOCK`, and `bounds` is a row
    more. `floors` is one row of each draw's score to beat, padded with +∞.
    """
    count, terms = len(values), len(addresses.first_cell)
    linear = weights.shape[1] > 0
    totals = on_stack(1, LANES, np.float64)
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


@lean_kernel
def add_tables(table: Floats, cells: Codes, sums: Floats) -> None:
    """For each column of `cells`, the sum of those entries of `table`, from the top down."""
    _add_tables(table, cells, len(cells), sums[: cells.shape[1]])


@lean_kernel
def sift(
    table: Floats,
    cells: Codes,
    eligible: Bools,
    slack: float,
    sums: Floats,
    values: Floats,
    rows: Ints,
    found: Ints,
) -> int:
    """Put in `found` the eligible rows whose sums come within `slack` of the best so far, which
    one heap holds, and give their number. `cells` is blocks × tables × rows, and `sums` is
    1 × rows of scratch."""
    count, floor = 0, -np.inf
    for block in range(len(cells)):
        for first in range(0, cells.shape[2], LANES):
            store(sums, 0, first, splat(0.0))
        _add_tables(table, cells[block], cells.shape[1], sums[0])
        for first in range(0, cells.shape[2], LANES):
            for place in range(first, first + LANES * (largest(load(sums, 0, first)) >= floor)):
                row = block * cells.shape[2] + place
                if sums[0, place] >= floor and row < len(eligible) and eligible[row]:
                    offer(values, rows, 0, sums[0, place], row)
                    found[count], count, floor = row, count + 1, values[0, 0] - slack
    return count
