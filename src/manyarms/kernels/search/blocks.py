"""A block's 64 sums as vectors: their largest, and sets of its rows as the bits of an int64."""

from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from manyarms.kernels.simd import (
    INT32,
    INT64,
    LANES,
    address,
    broadcast,
    call,
    intrinsic,
    lanes_type,
    shuffle,
)

BLOCK = 64
PEAKS = 8
SUMS = BLOCK + PEAKS
"""The length of a row of `sums`: a sum for each row, then a few among which is the largest."""
ZERO, ALL_BITS = cast(int, np.int64(0)), cast(int, np.int64(-1))
"""To pass to kernels, which Numba would compile once more for each literal."""


def _vector(
    context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any, count: int = BLOCK
) -> Any:
    pointer = address(context, builder, kind, array, row, column)[0]
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return call(builder, f"llvm.smax.v{first.type.count}i32", first.type, first, second)


def write_sums(builder: Any, parts: list[Any], out: Any) -> None:
    """Fill a row of `sums` from vectors that hold the block's sums in order."""
    peaks, count = parts[0], parts[0].type.count
    for place, part in enumerate(parts):
        pointer = builder.gep(out, [INT64(place * count)])
        builder.store(part, builder.bitcast(pointer, part.type.as_pointer()), align=4)
        peaks = _larger(builder, peaks, part)
    if count > PEAKS:
        peaks = _larger(
            builder, *(shuffle(builder, peaks, range(at, at + PEAKS)) for at in (0, PEAKS))
        )
    pointer = builder.gep(out, [INT64(BLOCK)])
    builder.store(peaks, builder.bitcast(pointer, peaks.type.as_pointer()), align=4)


@intrinsic
def largest_sums(_: Any, sums: Any, slot: Any) -> Any:
    """The largest sum of each of eight blocks. Together they take a third as long as singly."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        slots = [builder.add(given[1], INT64(at)) for at in range(LANES)]
        parts = [_vector(context, builder, sums, given[0], at, INT64(BLOCK), PEAKS) for at in slots]
        for span in (1, 2, 4):
            # Lane i takes from the first of a pair if its bit `span` is clear, else the second.
            sides = [
                ir.VectorType(INT32, LANES)(
                    [(i ^ flip) + LANES * bool(i & span) for i in range(LANES)]
                )
                for flip in (0, span)
            ]
            parts = [
                _larger(builder, *(builder.shuffle_vector(*pair, side) for side in sides))
                for pair in zip(parts[::2], parts[1::2], strict=True)
            ]
        return builder.sitofp(parts[0], ir.VectorType(ir.DoubleType(), LANES))

    return lanes_type(sums, types.intp), generate


@intrinsic
def at_least(_: Any, array: Any, row: Any, column: Any, least: Any) -> Any:
    """A bit for each of `array[row, column : column + 64]`: whether it is at least `least`."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        floor = broadcast(builder, context.get_value_as_data(builder, array.dtype, given[3]), BLOCK)
        compare = builder.fcmp_ordered if array.dtype == types.float64 else builder.icmp_signed
        return builder.bitcast(
            compare(">=", _vector(context, builder, array, *given[:3]), floor), INT64
        )

    return types.int64(array, types.intp, types.intp, array.dtype), generate


@intrinsic
def best_of(_: Any, sums: Any, slot: Any, bits: Any) -> Any:
    """The first of a block's rows in `bits` to have the largest sum of them."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        block = _vector(context, builder, sums, given[0], given[1], INT64(0))
        kept = builder.bitcast(given[2], ir.VectorType(cgutils.bool_t, BLOCK))
        block = builder.select(kept, block, block.type([-(2**31)] * BLOCK))
        top = broadcast(
            builder, call(builder, "llvm.vector.reduce.smax.v64i32", INT32, block), BLOCK
        )
        return builder.cttz(
            builder.bitcast(builder.icmp_signed("==", block, top), INT64), cgutils.true_bit
        )

    return types.int64(sums, types.intp, types.int64), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, builder, __, x: builder.cttz(x[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), lambda _, builder, __, given: builder.ctpop(given[0])
