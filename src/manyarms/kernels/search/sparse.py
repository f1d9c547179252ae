"""The exact search of sparse rows under linear scores.

Each entry of a row is a code for a column and a value, so a score is a sum of look-ups in a table
of weight × value. A first pass rounds that table to whole units, `STEPS` at most, and so is off by
at most half a unit an entry. Where entries have factors of their own, each is scaled to 16 bits
and the product rounded down, which adds at most 1.125 units. `ROUNDING` exceeds these by enough to
cover float64's own errors. Only rows whose bound beats the best so far are scored by `_exact`.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from manyarms.kernels.compiler import inner, kernel, lean_kernel
from manyarms.kernels.heap import offer
from manyarms.kernels.search.packing import Shorts, prefetch
from manyarms.kernels.search.planes import BLOCK, RUN, Planes, common_steps, sum_rows
from manyarms.kernels.simd import INT32, INT64, address, broadcast, intrinsic, on_stack
from manyarms.protocols import Bools, Codes, Floats, Ints

ROUNDING = 0.51, 1.7
"""Units an entry: without factors, and with them."""
STEPS = 2**15 // RUN - 1
DRAWS = 32
"""How many draws share a pass."""
MOST_PAIRS = 1 << 16
Entries = NDArray[np.unsignedinteger[Any]]

_INT16 = ir.IntType(16)
_SHORTS, _SUMS = ir.VectorType(_INT16, DRAWS), ir.VectorType(INT32, DRAWS)
_SLOT_BITS = 18
_ENTRIES_AHEAD = 1024
_SMALLEST = 1e-290  # its inverse is finite


class Job(NamedTuple):
    """What a pass over some rows needs, beside their entries."""

    columns: Codes
    values: Floats
    """By code. Where entries have factors, each value is a bound on their size."""
    weights: Floats
    """columns × 1, or columns × `DRAWS`."""
    rounding: float
    rest: Floats
    """rows × draws, added to the scores. It may have no rows."""
    eligible: Bools
    first: int
    """The number of the first row. The heaps must hold only lower ones."""
    best: Floats
    rows: Ints
    """A heap for each draw."""
    table: Shorts
    """Zeros: for each code and one more, a line as wide as `weights`."""


@kernel
def number_pairs(
    indices: Codes, data: Floats, codes: Entries, columns: Codes, values: Floats
) -> int:
    """Give each distinct column and value a code. Return how many, or -1 past `MOST_PAIRS`."""
    slots, count = np.full(1 << _SLOT_BITS, -1, np.int32), 0
    for entry in range(len(indices)):
        column, value = indices[entry], np.float64(data[entry])
        bits = np.float64(value).view(np.uint64)
        key = (bits ^ (bits >> np.uint64(29))) + np.uint64(column) * np.uint64(0x2545F491)
        slot = np.int64((key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - _SLOT_BITS))
        code = slots[slot]
        while code >= 0 and (columns[code] != column or values[code] != value):
            slot = (slot + 1) & (len(slots) - 1)
            code = slots[slot]
        if code < 0:
            if count == MOST_PAIRS:
                return -1
            slots[slot], columns[count], values[count] = count, column, value
            count += 1
        codes[entry] = slots[slot]
    return count


@inner
def _exact(
    job: Job, codes: Entries, factors: Floats | None, draw: int, start: int, end: int
) -> float:
    """The float64 sum of weight × value in the order of the columns. This defines the score."""
    total = 0.0
    for entry in range(start, end):
        code = codes[np.uint64(entry)]
        value = job.values[code] if factors is None else factors[np.uint64(entry)]
        total += job.weights[np.uint32(job.columns[code]), draw] * value
    return total


@inner
def _fill_table(job: Job, lanes: int, units: Floats, inverses: Floats) -> None:
    """Round each code's weight × value to whole units, and give each draw's unit."""
    for lane in range(lanes):
        units[lane] = 0.0
    for code in range(len(job.columns)):
        column, value = np.uint32(job.columns[code]), job.values[code]
        for lane in range(lanes):
            units[lane] = max(units[lane], abs(job.weights[column, lane] * value))
    for lane in range(lanes):
        inverses[lane] = STEPS / max(units[lane], _SMALLEST)
        units[lane] = 1 / inverses[lane] if units[lane] else 0.0
    for code in range(len(job.columns)):
        column, value = np.uint32(job.columns[code]), job.values[code]
        for lane in range(lanes):
            steps = job.weights[column, lane] * value * inverses[lane]
            job.table[code * lanes + lane] = np.int32(np.rint(steps))


@inner
def _term(table: Shorts, codes: Entries, factors: Floats | None, entry: int) -> Any:
    place = np.uint64(entry)
    if factors is None:
        return np.int64(table[codes[place]])
    return table[codes[place]] * np.float64(factors[place])


@inner
def _sum(table: Shorts, codes: Entries, factors: Floats | None, start: int, end: int) -> Any:
    one = two = 0
    while start + 8 <= end:
        prefetch(codes, 0, start + _ENTRIES_AHEAD)
        one += _term(table, codes, factors, start) + _term(table, codes, factors, start + 1)
        two += _term(table, codes, factors, start + 2) + _term(table, codes, factors, start + 3)
        one += _term(table, codes, factors, start + 4) + _term(table, codes, factors, start + 5)
        two += _term(table, codes, factors, start + 6) + _term(table, codes, factors, start + 7)
        start += 8
    while start < end:
        one += _term(table, codes, factors, start)
        start += 1
    return one + two


@lean_kernel
def top_under_one(
    starts: Ints, codes: Entries, factors: Floats | None, job: Job, planes: Planes | None
) -> None:
    """Offer the eligible rows to one draw's heap. `planes` has the same rows in another form."""
    scratch, table = on_stack(2, 1, np.float64), job.table
    _fill_table(job, 1, scratch[0], scratch[1])
    unit, shrink = scratch[0, 0], 1.0 if factors is None else 1 / job.values[0]
    if planes is not None:
        sums, steps = on_stack(1, BLOCK, np.int32), on_stack(1, len(planes.common) + RUN, np.int16)
        common_steps(planes, table, steps)
    for row in range(len(starts) - 1):
        if planes is not None:  # noqa: SIM102
            if row % BLOCK == 0:
                sum_rows(planes, row // BLOCK, table, steps, sums)
        if len(job.eligible) and not job.eligible[row]:
            continue
        start, end = starts[row], starts[row + 1]
        if planes is None:
            units = _sum(table, codes, factors, start, end) * shrink
        else:
            units = float(sums[0, row % BLOCK])
        other = job.rest[row, 0] if len(job.rest) else 0.0
        if other + (units + (end - start) * job.rounding) * unit > job.best[0, 0]:
            score = other + _exact(job, codes, factors, 0, start, end)
            offer(job.best, job.rows, 0, score, job.first + row)


@intrinsic
def _add_lines(
    _: Any, table: Any, codes: Any, factors: Any, stretch: Any, start: Any, count: Any, sums: Any
) -> Any:
    """Add to `sums` the lines of `table` that up to `RUN` entries name.

    A factor × `stretch` is a fraction of 2¹⁵.
    """

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        zero = INT64(0)

        def at(kind: Any, array: Any, row: Any, column: Any, vector: Any = None) -> Any:
            pointer = address(context, builder, kind, array, row, column)[0]
            return builder.bitcast(pointer, vector.as_pointer()) if vector else pointer

        total = cgutils.alloca_once_value(builder, _SHORTS(None))
        with cgutils.for_range(builder, given[5]) as loop:
            entry = builder.add(given[4], loop.index)
            code = builder.zext(builder.load(at(codes, given[1], zero, entry)), INT64)
            line = builder.mul(code, INT64(DRAWS))
            term = builder.load(at(table, given[0], zero, line, _SHORTS), align=2)
            if factors != types.none:
                factor = builder.load(at(factors, given[2], zero, entry))
                factor = builder.fmul(
                    context.cast(builder, factor, factors.dtype, stretch), given[3]
                )
                sides = (
                    builder.add(term, term),
                    broadcast(builder, builder.fptosi(factor, _INT16), DRAWS),
                )
                product = builder.mul(*(builder.sext(side, _SUMS) for side in sides))
                term = builder.trunc(builder.ashr(product, _SUMS([16] * DRAWS)), _SHORTS)
            builder.store(builder.add(builder.load(total), term), total)
        out = at(sums, given[6], zero, zero, _SUMS)
        widened = builder.sext(builder.load(total), _SUMS)
        builder.store(builder.add(builder.load(out, align=4), widened), out, align=4)

    return types.void(table, codes, factors, stretch, types.intp, types.intp, sums), generate


@lean_kernel
def top_under_many(starts: Ints, codes: Entries, factors: Floats | None, job: Job) -> None:
    """Offer the eligible rows to the heaps of up to `DRAWS` draws. No row has over 2²⁰ entries."""
    count, stretch = len(job.best), 1.0 if factors is None else 32767 / job.values[0]
    sums, lanes = on_stack(1, DRAWS, np.int32), on_stack(4, DRAWS, np.float64)
    units, floors, others, bounds = lanes[0], lanes[1], lanes[2], lanes[3]
    _fill_table(job, DRAWS, units, bounds)
    for draw in range(DRAWS):
        floors[draw], others[draw] = job.best[draw, 0] if draw < count else np.inf, 0.0
    for row in range(len(starts) - 1):
        if len(job.eligible) and not job.eligible[row]:
            continue
        start, end = starts[row], starts[row + 1]
        for draw in range(DRAWS):
            sums[0, draw] = 0
        whole = end - (end - start) % RUN
        for entry in range(start, whole, RUN):
            prefetch(codes, 0, entry + _ENTRIES_AHEAD)
            _add_lines(job.table, codes, factors, stretch, entry, RUN, sums)
        _add_lines(job.table, codes, factors, stretch, whole, end - whole, sums)
        for draw in range(count if len(job.rest) else 0):
            others[draw] = job.rest[row, draw]
        promising, allowance = False, (end - start) * job.rounding
        for draw in range(DRAWS):
            bounds[draw] = others[draw] + (sums[0, draw] + allowance) * units[draw]
            promising |= bounds[draw] > floors[draw]
        for draw in range(count if promising else 0):
            if bounds[draw] > floors[draw]:
                score = others[draw] + _exact(job, codes, factors, draw, start, end)
                offer(job.best, job.rows, draw, score, job.first + row)
                floors[draw] = job.best[draw, 0]
