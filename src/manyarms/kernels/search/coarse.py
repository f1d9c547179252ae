"""A 4-bit copy of a pack's 8-bit codes, and bounds on their sums that read half the bytes.

Each row has a *size*, one byte. Its 8-bit code is size / 15 × (h + e), where h is a whole number
from −8 to 7 and e is within ±1/2. A block's line of `coarse` has the 64 sizes and then each h + 8,
laid out as in `products`.

Weights v are scaled to ±127 and rounded to w. Then v · (h + e) = w · h + (v − w) · h + v · e. The
first term is summed, and Cauchy–Schwarz bounds the others by the block's longest h and e.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from manyarms.kernels.compiler import lean_kernel
from manyarms.kernels.search.blocks import BLOCK, write_sums
from manyarms.kernels.search.packing import CODE_NORM, ERROR_NORM, Shorts, prefetch_past
from manyarms.kernels.search.products import WORDS, block_sums, filled
from manyarms.kernels.simd import (
    INT32,
    INT64,
    address,
    broadcast,
    call,
    intrinsic,
    shuffle,
)
from manyarms.protocols import Floats

Words = NDArray[np.uint32]

SIZE_WORDS = BLOCK // 4
SIZES_A_STEP = 15
LARGEST_WEIGHT = 127
# A row's codes may reach 7.49 steps up and 8.49 down.
_UP, _DOWN = SIZES_A_STEP / 7.49, SIZES_A_STEP / 8.49
# Covers float32's rounding of e and of its norm, and float64's of the weights.
MARGIN = 1e-3

_INT8, _FLOAT = ir.IntType(8), ir.FloatType()
_SHORTS, _INTS, _FLOATS = (ir.VectorType(lane, BLOCK) for lane in (ir.IntType(16), INT32, _FLOAT))


def _columns(builder: Any, pairs: Any, pair: Any) -> tuple[Any, Any]:
    """A block's codes in two columns."""
    both = builder.load(builder.gep(pairs, [pair]), align=2)
    eight = filled(both, 8)
    return builder.ashr(builder.shl(both, eight), eight), builder.ashr(both, eight)


def _change(builder: Any, slot: Any, name: str, *values: Any) -> None:
    before = builder.load(slot)
    builder.store(call(builder, name, before.type, *values, before), slot)


def _sizes(builder: Any, pairs: Any, count: Any) -> Any:
    """The least size with which each row's codes fit."""
    high, low = (cgutils.alloca_once_value(builder, _SHORTS(None)) for _ in range(2))
    with cgutils.for_range(builder, count) as pair:
        for column in _columns(builder, pairs, pair.index):
            _change(builder, high, "llvm.smax.v64i16", column)
            _change(builder, low, "llvm.smin.v64i16", column)
    up, down = (
        builder.fptosi(
            builder.fmul(builder.sitofp(builder.load(end), _FLOATS), _FLOATS([factor] * BLOCK)),
            _INTS,
        )
        for end, factor in ((high, _UP), (low, -_DOWN))
    )
    return builder.add(call(builder, "llvm.smax.v64i32", _INTS, up, down), filled(up, 1))


@intrinsic
def _coarsen(_: Any, codes: Any, coarse: Any, block: Any) -> Any:
    """Fill a block's line of `coarse`. Return the largest sums of h², and of e², in a row."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        pairs, length = address(context, builder, codes, given[0], given[2], INT64(0))
        pairs, count = (
            builder.bitcast(pairs, _SHORTS.as_pointer()),
            builder.udiv(length, INT64(BLOCK)),
        )
        line, _ = address(context, builder, coarse, given[1], given[2], INT64(0))
        sizes = _sizes(builder, pairs, count)
        as_bytes = builder.trunc(sizes, ir.VectorType(_INT8, BLOCK))
        builder.store(as_bytes, builder.bitcast(line, as_bytes.type.as_pointer()), align=4)
        inverse = builder.fdiv(
            _FLOATS([float(SIZES_A_STEP)] * BLOCK), builder.sitofp(sizes, _FLOATS)
        )
        squares = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(2)]
        groups = builder.gep(line, [INT64(SIZE_WORDS)])
        groups = builder.bitcast(groups, ir.VectorType(INT32, WORDS).as_pointer())
        with cgutils.for_range(builder, count) as pair:
            both = _INTS([0x0808] * BLOCK)
            for shift, column in zip((0, 8), _columns(builder, pairs, pair.index), strict=True):
                steps = builder.fmul(builder.sitofp(column, _FLOATS), inverse)
                code = call(builder, "llvm.rint.v64f32", _FLOATS, steps)
                for total, term in zip(squares, (code, builder.fsub(steps, code)), strict=True):
                    _change(builder, total, "llvm.fmuladd.v64f32", term, term)
                both = builder.add(
                    both, builder.shl(builder.fptosi(code, _INTS), filled(both, shift))
                )
            first, later = (shuffle(builder, both, range(at, at + WORDS)) for at in (0, WORDS))
            both = builder.or_(first, builder.shl(later, filled(later, 4)))
            # A group's second pair of columns goes above its first.
            group = builder.gep(groups, [builder.lshr(pair.index, INT64(1))])
            above = builder.or_(builder.load(group, align=4), builder.shl(both, filled(both, 16)))
            builder.store(
                builder.select(builder.trunc(pair.index, cgutils.bool_t), above, both),
                group,
                align=4,
            )
        most = [builder.bitcast(builder.load(total), _INTS) for total in squares]
        # Floats that are not negative have the order of their bits.
        most = [call(builder, "llvm.vector.reduce.smax.v64i32", INT32, bits) for bits in most]
        return context.make_tuple(
            builder, signature.return_type, [builder.bitcast(bits, _FLOAT) for bits in most]
        )

    return types.UniTuple(types.float32, 2)(codes, coarse, types.intp), generate


@lean_kernel
def coarsen_blocks(codes: Shorts, coarse: Words, blocks: Floats, first: int, last: int) -> None:
    """Fill blocks `first` to `last` of `coarse`, and their norms, from their 8-bit `codes`."""
    for block in range(first, last):
        squares, errors = _coarsen(codes, coarse, block)
        blocks[CODE_NORM, block] = math.sqrt(squares) * (1 + MARGIN)
        blocks[ERROR_NORM, block] = math.sqrt(errors) * (1 + MARGIN) + MARGIN


@intrinsic
def bound_block(
    _: Any, coarse: Any, block: Any, weights: Any, draw: Any, slack: Any, sums: Any, slot: Any
) -> Any:
    """Write size × (stored codes · `weights[draw]` + `slack`) to `sums[slot]`."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        line, length = address(context, builder, coarse, given[0], given[1], INT64(0))
        by, _ = address(context, builder, weights, given[2], given[3], INT64(0))
        words, groups = builder.gep(line, [INT64(SIZE_WORDS)]), builder.udiv(length, INT64(WORDS))
        prefetch_past(builder, line, 4096)
        parts = block_sums(context, builder, words, by, groups)
        rows = parts[0].type.count
        sizes, more = (
            builder.bitcast(line, ir.VectorType(_INT8, rows).as_pointer()),
            broadcast(builder, given[4], rows),
        )
        for place, part in enumerate(parts):
            size = builder.load(builder.gep(sizes, [INT64(place)]), align=4)
            parts[place] = builder.mul(builder.add(part, more), builder.zext(size, part.type))
        write_sums(builder, parts, address(context, builder, sums, given[5], given[6], INT64(0))[0])

    index = types.intp
    return types.void(coarse, index, weights, index, types.int32, sums, index), generate
