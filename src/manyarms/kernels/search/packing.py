"""An 8-bit copy of a catalogue, and integer sums over it.

Rows go in blocks of 64. A feature is centre + scale × the block's multiplier × a code, give or
take half a step. Codes are stored as `codes[block, pair of columns, row]`, two to an int16,
which is the order that the paired multiply-add instructions read.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from manyarms.kernels.compiler import lean_kernel
from manyarms.kernels.search.blocks import BLOCK, write_sums
from manyarms.kernels.simd import (
    INT32,
    INT64,
    LANES,
    address,
    broadcast,
    call,
    dot,
    intrinsic,
    joined,
    larger,
    largest,
    load,
    load_tail,
    magnitude,
    minus,
    shuffle,
    splat,
    store,
    times,
)
from manyarms.protocols import Codes, Floats, Ints

Shorts = NDArray[np.int16]

LARGEST_CODE = 127
CENTRE, SCALE, INVERSE_SCALE = 0, 1, 2
"""The first rows of a pack's `frame`."""
MULTIPLIER, CODE_NORM, ERROR_NORM, BLOCK_FACTS = range(4)
"""The first rows of a pack's `blocks`, and their count. The norms belong to `coarse`."""

_SMALLEST_MULTIPLIER = 1e-100
_ROWS_A_VECTOR = 16
_BYTES_AHEAD = 4096
_SUMS = ir.VectorType(INT32, _ROWS_A_VECTOR)


def prefetch_past(builder: Any, pointer: Any, bytes_ahead: int) -> None:
    byte = builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [INT64(bytes_ahead)])
    call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, INT32(0), INT32(3), INT32(1))


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Ask for the cache line of `array[row, column]`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        prefetch_past(builder, address(context, builder, array, *arguments)[0], 0)

    return types.void(array, types.intp, types.intp), generate


@intrinsic
def sum_block(_: Any, codes: Any, block: Any, steps: Any, draw: Any, sums: Any, slot: Any) -> Any:
    """Write codes · `steps[draw]` of a block's rows to `sums[slot]`.

    LLVM makes a paired multiply-add of the even and odd lanes only when they are spelt out.
    """

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        first, length = address(context, builder, codes, given[0], given[1], INT64(0))
        weights, _ = address(context, builder, steps, given[2], given[3], INT64(0))
        weights = builder.bitcast(weights, INT32.as_pointer())
        out, _ = address(context, builder, sums, given[4], given[5], INT64(0))
        wide = 2 * _ROWS_A_VECTOR
        parts = range(BLOCK // _ROWS_A_VECTOR)
        totals = [cgutils.alloca_once(builder, _SUMS) for _ in parts]
        for total in totals:
            builder.store(_SUMS(None), total)
        with cgutils.for_range(builder, builder.udiv(length, INT64(BLOCK))) as pair:
            both = builder.load(builder.gep(weights, [pair.index]), align=2)
            both = broadcast(builder, both, _ROWS_A_VECTOR)
            both = builder.bitcast(both, ir.VectorType(ir.IntType(16), wide))
            both = builder.sext(both, ir.VectorType(INT32, wide))
            start = builder.gep(first, [builder.mul(pair.index, INT64(BLOCK))])
            prefetch_past(builder, start, _BYTES_AHEAD)
            prefetch_past(builder, start, _BYTES_AHEAD + 64)
            start = builder.bitcast(start, ir.VectorType(ir.IntType(8), wide).as_pointer())
            for part, total in enumerate(totals):
                packed = builder.load(builder.gep(start, [INT64(part)]), align=1)
                products = builder.mul(builder.sext(packed, both.type), both)
                even, odd = (shuffle(builder, products, range(side, wide, 2)) for side in (0, 1))
                builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
        write_sums(builder, [builder.load(total) for total in totals], out)

    return types.void(codes, types.intp, steps, types.intp, sums, types.intp), generate


@intrinsic
def _write_codes(
    _: Any, scaled: Any, lane: Any, column: Any, factor: Any, codes: Any, block: Any
) -> Any:
    """Round `factor` × eight rows by eight columns of `scaled` into their places in a block."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        doubles, parts = ir.VectorType(ir.DoubleType(), LANES), []
        for row in range(LANES):
            row = builder.add(given[1], INT64(row))
            pointer = address(context, builder, scaled, given[0], row, given[2])[0]
            values = builder.load(builder.bitcast(pointer, doubles.as_pointer()), align=8)
            values = builder.fmul(values, broadcast(builder, given[3], LANES))
            values = call(builder, "llvm.rint.v8f64", doubles, values)
            parts.append(builder.fptosi(values, ir.VectorType(INT32, LANES)))
        tile = builder.trunc(joined(builder, parts), ir.VectorType(ir.IntType(8), LANES * LANES))
        pairs = LANES // 2
        tile = builder.bitcast(tile, ir.VectorType(ir.IntType(16), LANES * pairs))
        first, length = address(context, builder, codes, given[4], given[5], given[1])
        # Pairs past the last land on it, and are then overwritten.
        for pair in reversed(range(pairs)):
            place = builder.mul(
                builder.add(builder.lshr(given[2], INT64(1)), INT64(pair)), INT64(BLOCK)
            )
            place = call(builder, "llvm.smin.i64", INT64, place, builder.sub(length, INT64(BLOCK)))
            part = shuffle(builder, tile, range(pair, LANES * pairs, pairs))
            pointer = builder.bitcast(builder.gep(first, [place]), part.type.as_pointer())
            builder.store(part, pointer, align=2)

    return types.void(scaled, types.intp, types.intp, types.float64, codes, types.intp), generate


@lean_kernel
def pack_blocks(
    numbers: Floats,
    order: Codes,
    frame: Floats,
    codes: Shorts,
    blocks: Floats,
    first: int,
    last: int,
    scaled: Floats,
) -> None:
    """Fill blocks `first` to `last` with the rows in `order`, or all rows if that is empty.

    `scaled` is scratch for one block.
    """
    count = len(order) or len(numbers)
    for block in range(first, last):
        widest = splat(0.0)
        for lane in range(BLOCK):
            # A last block that is not full repeats the last row.
            row = min(block * BLOCK + lane, count - 1)
            ahead = min(row + 16, count - 1)
            if len(order):
                row, ahead = order[row], order[ahead]
            for column in range(0, numbers.shape[1], LANES):
                prefetch(numbers, ahead, column)
                offset = minus(load_tail(numbers, row, column), load(frame, CENTRE, column))
                offset = times(offset, load(frame, INVERSE_SCALE, column))
                store(scaled, lane, column, offset)
                widest = larger(widest, magnitude(offset))
        multiplier = max(largest(widest) / LARGEST_CODE, _SMALLEST_MULTIPLIER)
        blocks[MULTIPLIER, block] = multiplier
        for lane in range(0, BLOCK, LANES):
            for column in range(0, numbers.shape[1], LANES):
                _write_codes(scaled, lane, column, 1 / multiplier, codes, block)


@lean_kernel
def drop_repeats(numbers: Floats, probe: Floats, recent: Ints, kept: Codes) -> int:
    """List in `kept` the rows, less most that equal an earlier one, and return their count.

    `recent` is a hash table, all -1, that holds the latest kept row for each hash.
    """
    count = 0
    for row in range(len(numbers)):
        bits = np.float64(dot(numbers, row, probe, 0)).view(np.uint64)
        slot = np.int64((bits * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)) & (len(recent) - 1)
        twin = recent[slot]
        same = twin >= 0
        if same:
            for column in range(numbers.shape[1]):
                same &= numbers[row, column] == numbers[twin, column]
        if not same:
            recent[slot] = kept[count] = row
            count += 1
    return count
