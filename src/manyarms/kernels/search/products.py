"""Sums of 4-bit codes × 8-bit weights, by the best instructions that the processor has.

The sums are whole numbers, and the same whichever instructions find them. Numba's cache is keyed
by the features that choose the instructions, so no processor loads code that it cannot run.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from manyarms.kernels.search.blocks import BLOCK
from manyarms.kernels.search.packing import prefetch_past
from manyarms.kernels.simd import INT32, INT64, broadcast, call

GROUP, WORDS = 4, BLOCK // 2
"""A group of four columns is 32 words. Each byte of a word is a column: its low four bits are one
of a block's first 32 rows, and its high four the row 32 later."""

_INT8, _INT16 = ir.IntType(8), ir.IntType(16)
_BYTES_AHEAD = 4096
_LOW_BITS = 0x0F0F0F0F
# A byte adds at most 15 × 127, so a 16-bit lane of two bytes can sum this many groups.
_GROUPS_IN_16_BITS = 8


def _as(builder: Any, vector: Any, element: Any) -> Any:
    """The same bits, in integer lanes of another width."""
    count = vector.type.count * vector.type.element.width // element.width
    return builder.bitcast(vector, ir.VectorType(element, count))


def filled(vector: Any, value: float) -> Any:
    """A vector of the same type, with `value` in every lane."""
    return vector.type([value] * vector.type.count)


def _dot_product(builder: Any, total: Any, codes: Any, weights: Any) -> Any:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}"
    return call(builder, name, total.type, total, codes, weights)


def _paired_product(builder: Any, total: Any, codes: Any, weights: Any) -> Any:
    name = "avx512.pmaddubs.w.512" if total.type.count == 32 else "avx2.pmadd.ub.sw"
    pairs = _as(builder, codes, _INT8), _as(builder, weights, _INT8)
    return builder.add(total, call(builder, f"llvm.x86.{name}", total.type, *pairs))


def _portable_product(builder: Any, total: Any, codes: Any, weights: Any) -> Any:
    codes, weights = _as(builder, codes, _INT16), _as(builder, weights, _INT16)
    eight = filled(total, 8)
    even = builder.and_(codes, filled(total, 255)), builder.ashr(builder.shl(weights, eight), eight)
    odd = builder.lshr(codes, eight), builder.ashr(weights, eight)
    return builder.add(total, builder.add(builder.mul(*even), builder.mul(*odd)))


class _Instructions(NamedTuple):
    add_product: Callable[[Any, Any, Any, Any], Any]
    """Adds unsigned bytes × signed bytes to the lanes that they lie in."""
    rows: int
    """In a vector."""
    lane: Any


_BY_FEATURE = {
    "+avx512vnni": _Instructions(_dot_product, 16, INT32),
    "+avx512bw": _Instructions(_paired_product, 16, _INT16),
    "+avxvnni": _Instructions(_dot_product, 8, INT32),
    "+avx2": _Instructions(_paired_product, 8, _INT16),
}
_PORTABLE = _Instructions(_portable_product, 16, _INT16)


def _instructions(context: Any) -> _Instructions:
    features = context.codegen().magic_tuple()[2].split(",")
    return next((_BY_FEATURE[name] for name in _BY_FEATURE if name in features), _PORTABLE)


def _widened(builder: Any, total: Any) -> Any:
    """One 32-bit sum for each row."""
    words = _as(builder, total, INT32)
    half = filled(words, 16)
    return builder.add(builder.ashr(builder.shl(words, half), half), builder.ashr(words, half))


def block_sums(context: Any, builder: Any, words: Any, weights: Any, groups: Any) -> list[Any]:
    """Codes · weights of a block's rows in order, as a few vectors of 32-bit sums."""
    way = _instructions(context)
    wide, half = ir.VectorType(INT32, way.rows), WORDS // way.rows
    words = builder.bitcast(words, wide.as_pointer())
    weights = builder.bitcast(weights, INT32.as_pointer())

    def zeros(lane: Any) -> list[Any]:
        vector = ir.VectorType(lane, way.rows * 32 // lane.width)
        return [cgutils.alloca_once_value(builder, vector(None)) for _ in range(2 * half)]

    def summed(first: Any, last: Any, second_side: Callable[[Any], Any]) -> list[Any]:
        totals = zeros(way.lane)
        with cgutils.for_range(builder, last, start=first) as group:
            four = builder.load(builder.gep(weights, [group.index]), align=1)
            four = broadcast(builder, four, way.rows)
            start = builder.gep(words, [builder.mul(group.index, INT64(half))])
            prefetch_past(builder, start, _BYTES_AHEAD)
            prefetch_past(builder, start, _BYTES_AHEAD + 64)
            for part in range(half):
                both = builder.load(builder.gep(start, [INT64(part)]), align=4)
                sides = low_bits(both), second_side(both)
                for total, codes in zip(totals[part::half], sides, strict=True):
                    builder.store(way.add_product(builder, builder.load(total), codes, four), total)
        return [builder.load(total) for total in totals]

    def low_bits(both: Any) -> Any:
        return builder.and_(both, filled(both, _LOW_BITS))

    def high_bits(both: Any) -> Any:
        return low_bits(builder.lshr(both, filled(both, 4)))

    if way.lane == INT32:
        # These lanes have room for whole bytes, from which the first rows are taken afterwards.
        parts = summed(INT64(0), groups, lambda both: both)
        later = [builder.sub(*pair) for pair in zip(parts[half:], parts[:half], strict=True)]
        return [*parts[:half], *(builder.ashr(part, filled(part, 4)) for part in later)]
    sums, step = zeros(INT32), INT64(_GROUPS_IN_16_BITS)
    with cgutils.for_range_slice(builder, INT64(0), groups, step) as (first, _):
        last = call(builder, "llvm.smin.i64", INT64, builder.add(first, step), groups)
        for whole, part in zip(sums, summed(first, last, high_bits), strict=True):
            builder.store(builder.add(builder.load(whole), _widened(builder, part)), whole)
    return [builder.load(whole) for whole in sums]
