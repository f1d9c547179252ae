"""The exact search of rows in shards: each run of shards gives its best rows, which are merged."""

import pickle
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from manyarms.errors import InputError
from manyarms.features.shards import Shard, Shards
from manyarms.kernels.heap import EVERY_ROW, NO_ROW, empty_heaps, ranked
from manyarms.kernels.search import sparse
from manyarms.kernels.simd import aligned_zeros
from manyarms.protocols import Bools, Floats, Found, Ints, Rows, Scores
from manyarms.threads import in_parallel, one_blas_thread, thread_count

_DRAWS_AT_ONCE = 256
_ROWS_A_THREAD, _ROWS_A_JOB, _FEWEST_JOBS = 1 << 14, 1 << 20, 16


def _fixed(array: Any) -> Any:
    """Read-only, as a mapped file is, so that one compiled form serves both."""
    if array is not None:
        array = array.view()
        array.flags.writeable = False
    return array


class _SparseScan:
    """One draw of sparse weights, or up to `sparse.DRAWS`, and their heaps."""

    def __init__(self, weights: Floats, rest: Scores | None, best: Floats, rows: Ints) -> None:
        self._rest, self._heaps = rest, (best, rows)
        self._weights = aligned_zeros((weights.shape[1], sparse.DRAWS if len(weights) > 1 else 1))
        self._weights[:, : len(weights)] = weights.T

    def offer(self, shard: Shard, eligible: Bools) -> None:
        assert shard.pack is not None
        starts, codes, factors, columns = map(_fixed, shard.pack[:4])
        values = shard.pack.values.astype(np.float64)
        lanes = self._weights.shape[1]
        rest: Floats = np.empty((0, 0))
        if self._rest is not None:
            index = shard.first + np.arange(len(shard.numbers))
            rest = self._rest.values(Rows(shard.numbers, shard.codes, index)).T.copy()
        job = sparse.Job(
            columns, values, self._weights, sparse.ROUNDING[factors is not None], rest, eligible,
            shard.first, *self._heaps, aligned_zeros(((len(columns) + 1) * lanes,), np.int16),
        )  # fmt: skip
        if lanes > 1:
            sparse.top_under_many(starts, codes, factors, job)
        else:
            sparse.top_under_one(starts, codes, factors, job, shard.planes)


def _merged(parts: list[Found], k: int) -> Found:
    index = np.hstack([part.index for part in parts])
    return ranked(np.hstack([part.values for part in parts]), np.where(index < 0, NO_ROW, index), k)


def _top_of_run(scores: Scores, source: Shards, run: range, mask: Bools | None, k: int) -> Found:
    """The best k rows of some consecutive shards. `mask` covers those shards alone."""
    origin, shards = source.starts[run[0]], map(source.shard, run)
    best, rows = empty_heaps(len(scores), k)
    dense, width = source.dim, source.width

    def within(first: int, count: int) -> Bools | None:
        return None if mask is None else mask[first - origin : first - origin + count]

    if not width or scores.sparse_part(dense) is None:
        found = ranked(best, rows, k)
        for block in (block for shard in shards for block in shard.blocks()):
            own = scores.top(block, k, within(block.index[0], len(block)))
            found = _merged([found, own.numbered(block.index)], k)
        return found
    scans = []
    for first in range(0, len(scores), sparse.DRAWS):
        some = slice(first, first + sparse.DRAWS)
        parts = scores[some].sparse_part(dense)
        assert parts is not None
        if parts[0].shape[1] != width:  # the kernels check no lengths
            raise InputError(
                f"the model's scores have {dense + parts[0].shape[1]} weights, but the space has "
                f"{dense + width} columns"
            )
        scans.append(_SparseScan(*parts, best[some], rows[some]))
    for shard in shards:
        eligible = within(shard.first, len(shard.numbers))
        for scan in scans:
            scan.offer(shard, _fixed(EVERY_ROW if eligible is None else eligible))
    return ranked(best, rows, k)


def _top_on_worker(task: bytes, run: range, bits: Any, k: int) -> Found:
    scores, source = pickle.loads(task)
    with one_blas_thread():
        mask = None if bits is None else np.unpackbits(bits).view(np.bool_)
        return _top_of_run(scores, source, run, mask, k)


def _runs(starts: Ints, count: int) -> list[range]:
    """At most `count` runs of shards, with about as many rows in each."""
    cuts = np.unique(np.searchsorted(starts, np.linspace(0, starts[-1], count + 1)))
    return [range(*ends) for ends in pairwise(cuts.tolist())] or [range(1)]


def top_of_shards(scores: Scores, source: Shards, mask: Bools | None, k: int) -> Found:
    """The best k rows under each score. No answer depends on who searched which shard."""
    if len(scores) > _DRAWS_AT_ONCE:
        firsts = range(0, len(scores), _DRAWS_AT_ONCE)
        parts = (scores[first : first + _DRAWS_AT_ONCE] for first in firsts)
        return Found.joined([top_of_shards(part, source, mask, k) for part in parts])
    starts = source.starts

    def part(run: range) -> Any:
        rows = slice(starts[run.start], starts[run.stop])
        return None if mask is None else np.ascontiguousarray(mask[rows])

    with source.workers() as pool, one_blas_thread():
        if pool is None:
            runs = _runs(starts, max(1, min(thread_count(), len(source) // _ROWS_A_THREAD)))
            found = in_parallel(lambda run: _top_of_run(scores, source, run, part(run), k), runs)
            return _merged(found, k)
        # As bytes, since Dask's scheduler would open a library that it was given.
        task, jobs = pickle.dumps((scores, source)), []
        try:
            for run in _runs(starts, max(_FEWEST_JOBS, len(source) // _ROWS_A_JOB)):
                bits = None if mask is None else np.packbits(part(run))
                jobs.append(pool.submit(_top_on_worker, task, run, bits, k))
            return reduce(lambda *both: _merged([*both], k), (job.result() for job in jobs))
        finally:
            for job in jobs:
                job.cancel()
