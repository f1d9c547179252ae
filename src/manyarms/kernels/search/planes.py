"""The commonest codes of sparse rows as one bit a row, so that many rows are summed at once.

A block has `BLOCK` rows. For each common code it has `_LANES` words of 16 bits, and row r is bit
15 − r // `_LANES` of word r % `_LANES`.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.search.packing import Shorts, prefetch, prefetch_past
from manyarms.kernels.simd import INT32, INT64, address, aligned_zeros, broadcast, intrinsic, padded
from manyarms.protocols import Ints

RUN = 16
"""So many codes are summed in 16 bits."""
_LANES, _BITS, _GROUP = 32, 16, 8
BLOCK = _LANES * _BITS
# A bit for every row is quicker than an entry for each row that has the code, from this share on.
_COMMON = 1 / 24
_BYTES_AHEAD = 2048
_WORDS, _SUMS = ir.VectorType(ir.IntType(16), _LANES), ir.VectorType(INT32, _LANES)


class Planes(NamedTuple):
    """Rows as their common codes, in bits, and their other entries, in groups."""

    common: NDArray[np.int32]
    bits: NDArray[np.uint16]
    """blocks × (`common`, padded to whole runs, and a spare one, × `_LANES`)."""
    starts: Ints
    """Each block's first group."""
    groups: NDArray[np.uint16]
    """Each is a row in the block and then `_GROUP` codes, filled up with the code past the last.

    A pass over them has no branch on the length of a row, which would be mispredicted.
    """


@lean_kernel
def _count(codes: NDArray[np.uint16], counts: Ints) -> None:
    for code in codes:
        counts[code] += 1


@lean_kernel
def _split(
    starts: Ints, codes: NDArray[np.uint16], places: Ints, others: Ints, planes: Planes
) -> None:
    """`places` has each code's place among the common ones, or else the spare place."""
    group, spare = 0, planes.bits.shape[1] // _LANES - 1
    for row in range(len(starts) - 1):
        words, bit = planes.bits[row // BLOCK], 1 << (_BITS - 1 - row % BLOCK // _LANES)
        count = 0
        for code in codes[starts[row] : starts[row + 1]]:
            words[np.uint64(places[code] * _LANES + row % _LANES)] |= bit
            others[np.uint64(count)] = code
            count += places[code] == spare
        for first in range(0, count, _GROUP):
            planes.groups[group, 0] = row % BLOCK
            for at in range(_GROUP):
                planes.groups[group, 1 + at] = (
                    others[first + at] if first + at < count else len(places)
                )
            group += 1
        planes.starts[row // BLOCK + 1] = group


def planes_of(starts: Ints, codes: NDArray[np.uint16], size: int) -> Planes | None:
    """For rows whose codes are below `size`. None if few of their entries are common."""
    counts, rows = np.zeros(size, np.int64), len(starts) - 1
    _count(codes, counts)
    is_common = counts >= _COMMON * padded(rows, BLOCK)
    if 2 * (others := int(counts[~is_common].sum())) >= len(codes) or size >= 1 << 16:
        return None
    common, blocks = np.flatnonzero(is_common).astype(np.int32), -(-rows // BLOCK)
    spare = padded(len(common), RUN)
    bits = aligned_zeros((blocks, (spare + 1) * _LANES), np.uint16)
    groups = np.empty((rows + others // _GROUP, 1 + _GROUP), np.uint16)
    planes = Planes(common, bits, np.zeros(blocks + 1, np.int64), groups)
    places = np.where(is_common, is_common.cumsum() - 1, spare)
    _split(starts, codes, places, np.empty(size + 1, np.int64), planes)
    return planes


@intrinsic
def _add_run(_: Any, bits: Any, block: Any, first: Any, steps: Any, sums: Any) -> Any:
    """Add to each row's sum the `steps` of those of `RUN` codes, from `first`, that it has."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        zero = INT64(0)
        totals = [cgutils.alloca_once_value(builder, _WORDS(None)) for _ in range(_BITS)]
        with cgutils.for_range(builder, INT64(RUN)) as loop:
            place = builder.add(given[2], loop.index)
            start = builder.mul(place, INT64(_LANES))
            pointer = address(context, builder, bits, given[0], given[1], start)[0]
            prefetch_past(builder, pointer, _BYTES_AHEAD)
            words = builder.load(builder.bitcast(pointer, _WORDS.as_pointer()), align=2)
            step = builder.load(address(context, builder, steps, given[3], zero, place)[0])
            step = broadcast(builder, step, _LANES)
            for total in totals:
                has, before = builder.icmp_signed("<", words, _WORDS(None)), builder.load(total)
                builder.store(builder.select(has, builder.add(before, step), before), total)
                words = builder.add(words, words)
        for bit, total in enumerate(totals):
            pointer = address(context, builder, sums, given[4], zero, INT64(bit * _LANES))[0]
            pointer = builder.bitcast(pointer, _SUMS.as_pointer())
            widened = builder.sext(builder.load(total), _SUMS)
            builder.store(builder.add(builder.load(pointer, align=4), widened), pointer, align=4)

    return types.void(bits, types.intp, types.intp, steps, sums), generate


@inner
def common_steps(planes: Planes, table: Shorts, steps: Shorts) -> None:
    """Copy the common codes' entries of `table` to `steps`, and fill the rest with zeros."""
    for place in range(steps.shape[1]):
        steps[0, place] = table[planes.common[place]] if place < len(planes.common) else 0


@inner
def sum_rows(planes: Planes, block: int, table: Shorts, steps: Shorts, sums: Any) -> None:
    """Sum `table` over the codes of each row of a block. It has a 0 past the last code."""
    for row in range(BLOCK):
        sums[0, row] = 0
    for first in range(0, len(planes.common), RUN):
        _add_run(planes.bits, block, first, steps, sums)
    groups = planes.groups
    for group in range(np.uint64(planes.starts[block]), np.uint64(planes.starts[block + 1])):
        prefetch(groups, group + np.uint64(_BYTES_AHEAD // 16), 0)
        total = 0
        for at in range(1, 1 + _GROUP):
            total += table[groups[group, at]]
        sums[0, groups[group, 0]] += total
