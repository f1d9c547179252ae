"""Building the small copy of a catalogue that the search reads."""

from typing import NamedTuple

import numpy as np

from manyarms.kernels.search.blocks import BLOCK
from manyarms.kernels.search.coarse import SIZE_WORDS, Words, coarsen_blocks
from manyarms.kernels.search.packing import (
    BLOCK_FACTS,
    CENTRE,
    LARGEST_CODE,
    MULTIPLIER,
    SCALE,
    Shorts,
    drop_repeats,
    pack_blocks,
)
from manyarms.kernels.search.products import GROUP, WORDS
from manyarms.kernels.simd import aligned_zeros, padded
from manyarms.protocols import Codes, Floats
from manyarms.threads import in_parallel, thread_count

ALL_ROWS: Codes = np.empty(0, np.int32)

SAMPLED_ROWS = 2048
_SMALLEST_SCALE = 1e-150
_CELLS_A_THREAD = 2_000_000
# With fewer rows or columns, 4-bit codes save little. With more columns, they rule out little.
_FEWEST_COARSE, _COARSE_COLUMNS = 8192, range(16, 1025)


class Pack(NamedTuple):
    """A catalogue in 8-bit and perhaps 4-bit codes, laid out by `packing` and `coarse`."""

    codes: Shorts
    coarse: Words
    blocks: Floats
    order: Codes
    frame: Floats


def sample_rows(count: int, size: int = SAMPLED_ROWS) -> Codes:
    """Up to `size` different rows, the same on every call. They affect only speed."""
    return np.random.default_rng(0).choice(count, min(count, size), replace=False).astype(np.int32)


def column_frame(numbers: Floats) -> Floats:
    """Each column's centre, scale and inverse scale: medians over groups, to resist outliers."""
    sample = numbers[sample_rows(len(numbers))].astype(np.float64)
    size = min(BLOCK, len(sample))
    groups = sample[: len(sample) // size * size].reshape(-1, size, numbers.shape[1])
    low, high = groups.min(axis=1), groups.max(axis=1)
    centre, scale = np.median(high + low, axis=0) / 2, np.median(high - low, axis=0) / 2
    if (sparse := scale == 0).any():
        extremes = np.array([numbers.min(axis=0), numbers.max(axis=0)], np.float64)
        scale[sparse] = np.abs(extremes - centre).max(axis=0)[sparse]
    scale = np.maximum(scale, _SMALLEST_SCALE)
    frame: Floats = aligned_zeros((3, padded(numbers.shape[1])))
    frame[:, : len(centre)] = centre, scale, 1 / scale
    return frame


def largest_features(pack: Pack) -> Floats:
    """An upper bound on the size of each column's entries."""
    reach = (LARGEST_CODE + 1) * pack.blocks[MULTIPLIER].max()
    largest: Floats = np.abs(pack.frame[CENTRE]) + reach * pack.frame[SCALE]
    return largest


def empty_pack(
    dim: int, room: int, order: Codes, frame: Floats, facts: int = BLOCK_FACTS, lean: bool = False
) -> Pack:
    """A pack with room for `room` rows, and `facts` numbers about each block.

    A `lean` one has no 4-bit codes, so that three packs together stay smaller than the catalogue.
    """
    blocks = -(-room // BLOCK)
    codes = aligned_zeros((blocks, padded(dim, 2) // 2 * BLOCK), np.int16)
    lines = blocks if room >= _FEWEST_COARSE and dim in _COARSE_COLUMNS and not lean else 0
    coarse = aligned_zeros((lines, SIZE_WORDS + padded(dim, GROUP) // GROUP * WORDS), np.uint32)
    return Pack(codes, coarse, np.zeros((facts, blocks)), order, frame)


def fill(pack: Pack, numbers: Floats, first_row: int, end_row: int) -> None:
    """Repack the blocks that hold positions `first_row` to `end_row` of the pack."""

    def work(span: tuple[int, int]) -> None:
        scratch = aligned_zeros((BLOCK, pack.frame.shape[1]))
        pack_blocks(numbers, pack.order, pack.frame, pack.codes, pack.blocks, *span, scratch)
        if len(pack.coarse):
            coarsen_blocks(pack.codes, pack.coarse, pack.blocks, *span)

    cells = (end_row - first_row) * numbers.shape[1]
    in_parallel(work, spans(first_row // BLOCK, -(-end_row // BLOCK), cells // _CELLS_A_THREAD))


def spans(first: int, last: int, most: int) -> list[tuple[int, int]]:
    """Split a range into at most `most` parts, and no more than there are threads."""
    parts = min(most, last - first, thread_count()) if most > 1 else 1
    ends = [first + (last - first) * part // parts for part in range(parts + 1)]
    return list(zip(ends, ends[1:], strict=False))  # noqa: RUF007


def packed(
    numbers: Floats, order: Codes, frame: Floats, facts: int = BLOCK_FACTS, lean: bool = False
) -> Pack:
    """The rows in `order`, packed."""
    count = len(order) or len(numbers)
    pack = empty_pack(numbers.shape[1], count, order, frame, facts, lean)
    fill(pack, numbers, 0, count)
    return pack


def first_of_each(numbers: Floats) -> Codes:
    """The row numbers less most duplicates, or `ALL_ROWS` if a sample shows few duplicates."""
    if len(numbers) < SAMPLED_ROWS:
        return ALL_ROWS
    probe = np.random.default_rng(0).standard_normal(numbers.shape[1:])
    hashes = (numbers[sample_rows(len(numbers))] * probe).sum(axis=1)
    if np.unique(hashes, return_counts=True)[1].max() < 4:
        return ALL_ROWS
    kept = np.empty(len(numbers), np.int32)
    return kept[: drop_repeats(numbers, probe, np.full(1 << 17, -1), kept)].copy()
