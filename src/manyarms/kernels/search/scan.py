"""The exact best rows under linear scores.

Integer sums over the 8-bit copy bound each row's score from above. Only rows whose bound reaches
the score to beat are scored by `dot`, so the answer is always the argmax of `dot`.

A *pack* is four arrays: `codes`, `blocks`, `order` (its rows; empty for all) and `frame`. A
pruned pack holds only the rows that a nearby draw could prefer, likeliest first.
"""

import math

import numpy as np

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.heap import NO_ROW, offer
from manyarms.kernels.search.packing import (
    BLOCK,
    CENTRE,
    LARGEST_CODE,
    MULTIPLIER,
    SCALE,
    Shorts,
    at_least,
    lowest_bit,
    prefetch,
    sum_block,
)
from manyarms.kernels.search.pruning import (
    ANCHOR,
    BLOCKS_READ,
    FACTS,
    LEAST_THRESHOLD,
    MISSES,
    MOST_SPREAD,
    RADIUS,
    SEARCHES,
    distance,
)
from manyarms.kernels.simd import (
    LANES,
    dot,
    larger,
    largest,
    load,
    load_tail,
    magnitude,
    on_stack,
    plus,
    splat,
    store,
    times,
    total,
)
from manyarms.protocols import Bools, Codes, Floats, Ints

MOST_DRAWS = 256
"""In one call of `top_rows`."""
MOST_STEPS = 1 << 16
"""Draws × columns in one call: their integer weights live on the stack."""

_MOST_BLOCKS = 64
_QUEUE = 64
# A run of blocks that fits the first-level cache is read once for all the draws.
_BATCH_BYTES = 24 * 1024
_ROUNDING = 2.0**-51
_UNDERFLOW = 1e-300
# What is known of each draw: a row's score is at most BASE + multiplier × (UNIT × sum + SLACK).
_BASE, _UNIT, _SLACK, _DISTANCE, _ANCHOR_SCORE = range(5)


@inner
def _round_weights(frame: Floats, weights: Floats, draw: int, steps: Shorts, known: Floats) -> None:
    """Round a draw's weights to 16-bit `steps`, and write bounds on the error to `known`."""
    width = weights.shape[1]
    widest, absolute, base, base_absolute = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for column in range(0, width, LANES):
        weight = load_tail(weights, draw, column)
        scaled = magnitude(times(weight, load(frame, SCALE, column)))
        centred = times(weight, load(frame, CENTRE, column))
        widest, absolute = larger(widest, scaled), plus(absolute, scaled)
        base, base_absolute = plus(base, centred), plus(base_absolute, magnitude(centred))
    weight_sum = total(absolute)
    # No step passes int16, and no sum of codes × steps passes int32.
    unit = max(largest(widest) / 32000, weight_sum / 16e6, _UNDERFLOW)
    inverse = splat(1 / unit)
    for column in range(0, width, LANES):
        scaled = times(load_tail(weights, draw, column), load(frame, SCALE, column))
        store(steps, draw, column, times(scaled, inverse))
    rounding = (width + 8) * _ROUNDING
    known[draw, _BASE] = total(base) + rounding * total(base_absolute) + _UNDERFLOW
    known[draw, _UNIT] = unit
    # Half a step in each code, half a step in each weight, and float64's own rounding.
    known[draw, _SLACK] = (
        weight_sum * (0.5 + 512 * rounding) + unit * width * (LARGEST_CODE + 1) / 2
    )


@inner
def _least_sum(known: Floats, draw: int, multiplier: float, floor: float) -> int:
    """A row whose sum is below this scores below `floor`."""
    least = ((floor - known[draw, _BASE]) / multiplier - known[draw, _SLACK]) / known[draw, _UNIT]
    return int(min(least, 2.0**31 - 2)) - 1 if least > 2 - 2.0**31 else -(2**31)


@inner
def _offer_rows(
    numbers: Floats, queue: Ints, count: int, weights: Floats, draw: int, values: Floats, rows: Ints
) -> None:
    for place in range(count):
        value = dot(numbers, queue[0, place], weights, draw)
        if value >= values[draw, 0]:
            offer(values, rows, draw, value, queue[0, place])


@inner
def _scan(
    numbers: Floats,
    codes: Shorts,
    blocks: Floats,
    order: Codes,
    frame: Floats,
    eligible: Bools,
    first: int,
    last: int,
    weights: Floats,
    values: Floats,
    rows: Ints,
) -> None:
    """Offer to each draw's heap every row of blocks `first` to `last` that could enter it.

    A draw that is too far away for a pruned pack is offered nothing.
    """
    draws, count, pruned = len(weights), len(order) or len(numbers), len(frame) > FACTS
    steps, known = on_stack(draws, frame.shape[1], np.int16), on_stack(draws, 5, np.float64)
    sums, tops = on_stack(_MOST_BLOCKS, BLOCK, np.int32), on_stack(1, _MOST_BLOCKS, np.int64)
    offset, queue = on_stack(1, frame.shape[1], np.float64), on_stack(1, _QUEUE + BLOCK, np.int64)
    for draw in range(draws):
        _round_weights(frame, weights, draw, steps, known)
        known[draw, _DISTANCE] = 0.0
        if pruned:
            known[draw, _ANCHOR_SCORE] = dot(numbers, int(frame[FACTS, ANCHOR]), weights, draw)
            known[draw, _DISTANCE] = distance(frame, weights, draw, offset)
            frame[FACTS, SEARCHES] += 1
            if not known[draw, _DISTANCE] <= frame[FACTS, RADIUS]:
                known[draw, _DISTANCE] = -1.0
                frame[FACTS, MISSES] += 1

    longest = (
        _MOST_BLOCKS if draws == 1 else min(_BATCH_BYTES // (2 * codes.shape[1]) + 1, _MOST_BLOCKS)
    )
    start, searching = first, True
    while start < last and searching:
        # In a pruned pack the winner is likely early, and meeting it brings the end nearer.
        length = min(longest, last - start, 2 + start // 2 if pruned else longest)
        searching = False
        for draw in range(draws):
            if pruned:
                reach = known[draw, _DISTANCE] - blocks[start, LEAST_THRESHOLD]
                lead = values[draw, 0] - known[draw, _ANCHOR_SCORE]
                # The anchor is offered early, so a lead of 0 is always to be had.
                if (
                    known[draw, _DISTANCE] < 0
                    or reach < 0
                    or reach * blocks[start, MOST_SPREAD] < lead
                ):
                    continue
                frame[FACTS, BLOCKS_READ] += length
            searching = True
            unit, slack = known[draw, _UNIT], known[draw, _SLACK]
            leader, highest = 0, -math.inf
            for slot in range(length):
                tops[0, slot] = top = sum_block(codes, start + slot, steps, draw, sums, slot)
                bound = blocks[start + slot, MULTIPLIER] * (unit * top + slack)
                if bound > highest:
                    leader, highest = slot, bound
            if known[draw, _BASE] + highest < values[draw, 0]:
                continue
            # The likeliest row goes first: its score rules out nearly all of the others.
            likeliest = at_least(sums, leader, tops[0, leader])
            queued = 0
            for turn in range(-1, length):
                slot, left = leader, likeliest
                if turn >= 0:
                    slot, multiplier = turn, blocks[start + turn, MULTIPLIER]
                    bound = multiplier * (unit * tops[0, slot] + slack)
                    if known[draw, _BASE] + bound < values[draw, 0]:
                        continue
                    left = at_least(
                        sums, slot, _least_sum(known, draw, multiplier, values[draw, 0])
                    )
                    left &= ~likeliest if slot == leader else -1
                while left:
                    place = (start + slot) * BLOCK + lowest_bit(left)
                    left &= left - 1
                    if place >= count:
                        break
                    row = order[place] if len(order) else place
                    if len(eligible) == 0 or eligible[row]:
                        # Rows wait in a queue, so that they come from memory side by side.
                        prefetch(numbers, row, 0)
                        prefetch(numbers, row, numbers.shape[1] // 2)
                        prefetch(numbers, row, numbers.shape[1] - 1)
                        queue[0, queued] = row
                        queued += 1
                if turn < 0 or queued >= _QUEUE:
                    _offer_rows(numbers, queue, queued, weights, draw, values, rows)
                    queued = 0
            _offer_rows(numbers, queue, queued, weights, draw, values, rows)
        start += length


@lean_kernel
def best_row(
    numbers: Floats,
    codes: Shorts,
    blocks: Floats,
    order: Codes,
    frame: Floats,
    eligible: Bools,
    weights: Floats,
) -> int:
    """The best eligible row; all are if the mask is empty.

    -1 if there is none, or if the pack is pruned and the weights are too far away for it. A
    pruned pack's anchor must be eligible.
    """
    values, rows = on_stack(1, 1, np.float64), on_stack(1, 1, np.int64)
    values[0, 0], rows[0, 0] = -math.inf, NO_ROW
    single = on_stack(1, len(weights), np.float64)
    for column in range(len(weights)):
        single[0, column] = weights[column]
    last = ((len(order) or len(numbers)) + BLOCK - 1) // BLOCK
    _scan(numbers, codes, blocks, order, frame, eligible, 0, last, single, values, rows)
    return -1 if rows[0, 0] == NO_ROW else int(rows[0, 0])


@lean_kernel
def top_rows(
    numbers: Floats,
    codes: Shorts,
    blocks: Floats,
    order: Codes,
    frame: Floats,
    eligible: Bools,
    first: int,
    last: int,
    weights: Floats,
    values: Floats,
    rows: Ints,
) -> None:
    """Fill n × k heaps for n × d `weights`. With a pruned pack, k must be 1."""
    _scan(numbers, codes, blocks, order, frame, eligible, first, last, weights, values, rows)


@lean_kernel
def top_listed(numbers: Floats, listed: Ints, weights: Floats, values: Floats, rows: Ints) -> None:
    """Fill n × k heaps for n × d `weights`, from the rows of K × d `numbers` in `listed`."""
    for place in range(len(listed)):
        for column in range(0, numbers.shape[1], LANES):
            prefetch(numbers, listed[min(place + 8, len(listed) - 1)], column)
        for draw in range(len(weights)):
            offer(values, rows, draw, dot(numbers, listed[place], weights, draw), listed[place])
