"""The exact best rows under linear scores.

Integer sums over a packed copy bound each row's score from above. Only rows whose bound reaches
the score to beat are scored by `dot`, so the answer is always the argmax of `dot`.

Blocks are bounded a run at a time. The 4-bit codes, if there are any, are half as much to read and
give looser bounds. They serve while they leave few rows in doubt, and the 8-bit codes otherwise.

A *pack* is five arrays: `codes`, `coarse`, `blocks`, `order` (its rows; empty for all) and `frame`.
A pruned pack holds the rows that a nearby draw could prefer, likeliest first.
"""

import math

import numpy as np
from numpy.typing import NDArray

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.heap import NO_ROW, offer
from manyarms.kernels.search.blocks import (
    ALL_BITS,
    BLOCK,
    SUMS,
    ZERO,
    at_least,
    best_of,
    count_bits,
    largest_sums,
    lowest_bit,
)
from manyarms.kernels.search.coarse import Words, bound_block
from manyarms.kernels.search.packing import (
    CODE_NORM,
    ERROR_NORM,
    MULTIPLIER,
    Shorts,
    prefetch,
    sum_block,
)
from manyarms.kernels.search.pruning import (
    BLOCKS_READ,
    CUT,
    FACTS,
    GROUP_END,
    MISSES,
    PIVOT,
    RADIUS,
    SEARCHES,
    distance,
    most_lead,
)
from manyarms.kernels.search.weights import (
    BASE,
    COARSE_UNIT,
    CONSTANT,
    HALF_SUM,
    LEFT_NORM,
    NORM,
    SLACK,
    UNIT,
    WEIGHT_FACTS,
    round_weights,
)
from manyarms.kernels.simd import (
    LANES,
    dot,
    first_lanes,
    larger,
    largest,
    load_tail,
    on_stack,
    plus,
    smaller,
    splat,
    store,
    times,
)
from manyarms.protocols import Bools, Codes, Floats, Ints

MOST_DRAWS = 256
"""In one call of `top_rows`."""
MOST_STEPS = 1 << 16
"""Draws × columns in one call: their integer weights live on the stack."""

_MOST_BLOCKS, _QUEUE, _ROWS_AHEAD = 64, 512, 8
# A run of this many 8-bit codes stays near the processor while all the draws read it.
_BATCH_BYTES = 62 * 1024
# More 8-bit codes than this come from main memory, so the 4-bit ones save more time.
_CACHED_BYTES = 16_000_000
_USUAL_SIZE = 180
_DISTANCE, _PIVOT_SCORE, _TRY_COARSE, _DRAW_FACTS = range(WEIGHT_FACTS, WEIGHT_FACTS + 4)


@inner
def _bound_run(
    codes: Shorts,
    coarse: Words,
    blocks: Floats,
    start: int,
    length: int,
    steps: Shorts,
    small_steps: NDArray[np.int8],
    known: Floats,
    draw: int,
    rough: bool,
    sums: Codes,
    tops: Floats,
) -> float:
    """Fill `sums` for a run of blocks, and `tops` with a bound on each. Return the highest."""
    if rough:
        for slot in range(0, length, LANES):
            errors = times(splat(known[draw, NORM]), load_tail(blocks, ERROR_NORM, start + slot))
            left = times(splat(known[draw, LEFT_NORM]), load_tail(blocks, CODE_NORM, start + slot))
            slacks = plus(smaller(errors, splat(known[draw, HALF_SUM])), left)
            store(sums, _MOST_BLOCKS, slot, plus(slacks, splat(known[draw, CONSTANT])))
        for slot in range(length):
            slack = sums[_MOST_BLOCKS, slot]
            bound_block(coarse, start + slot, small_steps, draw, slack, sums, slot)
    else:
        for slot in range(length):
            sum_block(codes, start + slot, steps, draw, sums, slot)
    unit, highest = splat(known[draw, COARSE_UNIT if rough else UNIT]), splat(-math.inf)
    for slot in range(0, length, LANES):
        bounds = plus(times(unit, largest_sums(sums, slot)), splat(known[draw, SLACK]))
        bounds = times(load_tail(blocks, MULTIPLIER, start + slot), bounds)
        bounds = first_lanes(plus(splat(known[draw, BASE]), bounds), length - slot)
        store(tops, 0, slot, bounds)
        highest = larger(highest, bounds)
    result: float = largest(highest)
    return result


@inner
def _least_sum(known: Floats, draw: int, multiplier: float, unit: float, floor: float) -> int:
    """A row whose sum is below this scores below `floor`."""
    least = ((floor - known[draw, BASE]) / multiplier - known[draw, SLACK]) / unit
    return int(min(least, 2.0**31 - 2)) - 1 if least > 2 - 2.0**31 else -(2**31)


@inner
def _score_queue(
    numbers: Floats,
    weights: Floats,
    queue: Ints,
    ceilings: Floats,
    count: int,
    values: Floats,
    rows: Ints,
) -> None:
    """Score the rows and draws in `queue` whose bound still reaches the score to beat.

    Rows wait there so that they come from memory side by side, or are beaten before their turn.
    """
    for place in range(count):
        # Queueing a row fetched three cache lines of it. A wider one gets the rest now.
        later = place + _ROWS_AHEAD
        if (
            numbers.shape[1] > 48
            and later < count
            and ceilings[later, 0] >= values[queue[later, 1], 0]
        ):
            for column in range(2 * LANES, min(numbers.shape[1], 256), 2 * LANES):
                prefetch(numbers, queue[later, 0], column)
        row, draw = queue[place, 0], queue[place, 1]
        if ceilings[place, 0] >= values[draw, 0]:
            value = dot(numbers, row, weights, draw)
            if value >= values[draw, 0]:
                offer(values, rows, draw, value, row)


@inner
def _eligible_bits(bits: int, first: int, count: int, order: Codes, eligible: Bools) -> int:
    """Those `bits`, of a pack's places from `first` on, that are eligible rows."""
    if count - first < BLOCK:
        bits &= (1 << (count - first)) - 1
    elif len(eligible) and not len(order):
        allowed: int = at_least(eligible, 0, first, True)
        return bits & allowed
    left = bits if len(eligible) else 0
    while left:
        lane = lowest_bit(left)
        left &= left - 1
        bits ^= (not eligible[order[first + lane] if len(order) else first + lane]) << lane
    return bits


@lean_kernel
def top_rows(
    numbers: Floats,
    codes: Shorts,
    coarse: Words,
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
    """Fill n × k heaps for n × d `weights`, from blocks `first` to `last`.

    With a pruned pack, k must be 1, and a heap stays empty if a row left out could be the best.
    """
    draws, count, pruned = len(weights), len(order) or len(numbers), len(frame) > FACTS
    width, columns, single = numbers.shape[1], frame.shape[1], values.shape[1] == 1
    steps = on_stack(draws, columns, np.int16)
    small_steps = on_stack(draws if len(coarse) else 0, columns, np.int8)
    known, offset = on_stack(draws, _DRAW_FACTS, np.float64), on_stack(1, columns, np.float64)
    sums, tops = on_stack(_MOST_BLOCKS + 1, SUMS, np.int32), on_stack(1, _MOST_BLOCKS, np.float64)
    queue, ceilings = on_stack(_QUEUE + BLOCK, 2, np.int64), on_stack(_QUEUE + BLOCK, 1, np.float64)
    for draw in range(draws):
        round_weights(frame, weights, draw, steps, small_steps, known)
        known[draw, _TRY_COARSE] = 0.0
        if pruned:
            known[draw, _DISTANCE] = distance(frame, weights, draw, offset)

    longest = min(_BATCH_BYTES // (2 * codes.shape[1]) + 1 if draws > 1 else last, _MOST_BLOCKS)
    # With more than one row to find, only scoring the queue raises the score to beat.
    patience, queued = _QUEUE if single else BLOCK, ZERO
    # The rows that a block may leave in doubt, before they cost more than its 4-bit codes save.
    bearable = (width - 10) / (width + 110)
    bearable *= 5.5 if draws == 1 and len(numbers) * width > _CACHED_BYTES else 2.2
    start = group = group_end = first
    while start < last:
        length, searching = min(longest, last - start), False
        if pruned:
            if start == group_end:
                group, group_end = start, int(blocks[GROUP_END, start])
                for draw in range(draws):
                    known[draw, _PIVOT_SCORE] = dot(weights, draw, frame, int(blocks[PIVOT, start]))
            # The winner is likely early, and meeting it brings the end nearer.
            length = min(min(length, group_end - start), 2 + (start - group) // 2)
        for draw in range(draws):
            if pruned:
                far, lead = known[draw, _DISTANCE], values[draw, 0] - known[draw, _PIVOT_SCORE]
                if not far <= frame[FACTS, RADIUS] or most_lead(frame, blocks, start, far) < lead:
                    continue
                frame[FACTS, BLOCKS_READ] += length
            searching, rough, live = True, known[draw, _TRY_COARSE] > 0, ALL_BITS
            # About how far a 4-bit bound lies above the score.
            blur = known[draw, NORM] * known[draw, COARSE_UNIT] * _USUAL_SIZE
            blur *= blocks[MULTIPLIER, start] * blocks[ERROR_NORM, start]
            while True:
                highest = _bound_run(
                    codes, coarse, blocks, start, length, steps, small_steps, known, draw, rough,
                    sums, tops,
                )  # fmt: skip
                unit, doubtful = known[draw, COARSE_UNIT if rough else UNIT], 0
                if highest < values[draw, 0] or highest == -math.inf:
                    break
                # The likeliest block goes first, and its likeliest row rules out most others.
                slot = lowest_bit(at_least(tops, 0, 0, highest))
                if single and highest - rough * blur > values[draw, 0]:
                    place = (start + slot) * BLOCK
                    bits = _eligible_bits(ALL_BITS, place, count, order, eligible)
                    if bits:
                        place += best_of(sums, slot, bits)
                        row = order[place] if len(order) else place
                        offer(values, rows, draw, dot(numbers, row, weights, draw), row)
                live &= at_least(tops, 0, 0, values[draw, 0]) & ~(-2 << (length - 1))
                while live and (not rough or doubtful <= 2 * bearable * length + 8):
                    slot = slot if live >> slot & 1 else lowest_bit(live)
                    live ^= 1 << slot
                    place, multiplier = (start + slot) * BLOCK, blocks[MULTIPLIER, start + slot]
                    least = _least_sum(known, draw, multiplier, unit, values[draw, 0])
                    bits = at_least(sums, slot, 0, least)
                    bits = _eligible_bits(bits, place, count, order, eligible)
                    while bits:
                        lane = lowest_bit(bits)
                        bits, doubtful = bits & (bits - 1), doubtful + 1
                        row = order[place + lane] if len(order) else place + lane
                        prefetch(numbers, row, 0)
                        prefetch(numbers, row, width // 2)
                        prefetch(numbers, row, width - 1)
                        end, own = np.uint64(queued), unit * sums[np.uint64(slot), np.uint64(lane)]
                        ceilings[end, 0] = known[draw, BASE] + multiplier * (
                            own + known[draw, SLACK]
                        )
                        queue[end, 0], queue[end, 1] = row, draw
                        queued += row != rows[draw, 0]
                    if queued >= patience:
                        _score_queue(numbers, weights, queue, ceilings, queued, values, rows)
                        queued = ZERO
                if not live:
                    break
                rough = False  # too many rows are in doubt: bound the other blocks more closely
            if rough:
                known[draw, _TRY_COARSE] = doubtful <= bearable * length + 2
            elif len(coarse):
                # A few blocks show how many rows the 4-bit codes would have left in doubt.
                floor, sampled, doubtful = values[draw, 0] - blur, min(length, LANES), 0
                least = _least_sum(known, draw, blocks[MULTIPLIER, start], unit, floor)
                for slot in range(sampled):
                    doubtful += count_bits(at_least(sums, slot, 0, least))
                known[draw, _TRY_COARSE] = doubtful <= bearable * sampled
        start = start + length if searching else group_end
    _score_queue(numbers, weights, queue, ceilings, queued, values, rows)
    for draw in range(draws * pruned):
        frame[FACTS, SEARCHES] += 1
        if not values[draw, 0] - known[draw, _PIVOT_SCORE] > frame[FACTS, CUT]:
            frame[FACTS, MISSES] += 1
            values[draw, 0], rows[draw, 0] = -math.inf, NO_ROW


@lean_kernel
def best_row(
    numbers: Floats,
    codes: Shorts,
    coarse: Words,
    blocks: Floats,
    order: Codes,
    frame: Floats,
    eligible: Bools,
    weights: Floats,
) -> int:
    """The best eligible row; all are if the mask is empty.

    -1 if there is none, or if the pack is pruned and a row that it leaves out could be the best.
    """
    values, rows = on_stack(1, 1, np.float64), on_stack(1, 1, np.int64)
    values[0, 0], rows[0, 0] = -math.inf, NO_ROW
    single = on_stack(1, len(weights), np.float64)
    for column in range(len(weights)):
        single[0, column] = weights[column]
    last = ((len(order) or len(numbers)) + BLOCK - 1) // BLOCK
    top_rows(
        numbers, codes, coarse, blocks, order, frame, eligible, ZERO, last, single, values, rows
    )
    return -1 if rows[0, 0] == NO_ROW else int(rows[0, 0])


@lean_kernel
def top_listed(numbers: Floats, listed: Ints, weights: Floats, values: Floats, rows: Ints) -> None:
    """Fill n × k heaps for n × d `weights`, from the rows of K × d `numbers` in `listed`."""
    for place in range(len(listed)):
        for column in range(0, numbers.shape[1], LANES):
            prefetch(numbers, listed[min(place + 8, len(listed) - 1)], column)
        for draw in range(len(weights)):
            offer(values, rows, draw, dot(numbers, listed[place], weights, draw), listed[place])
