"""One bandit's exact search of a catalogue under linear scores, and the caches behind it."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from manyarms.kernels.compiler import Direct
from manyarms.kernels.heap import EVERY_ROW, NO_ROW, empty_heaps, ranked
from manyarms.kernels.search import pruning
from manyarms.kernels.search.blocks import BLOCK
from manyarms.kernels.search.scan import MOST_DRAWS, MOST_STEPS, best_row, top_rows
from manyarms.protocols import Bools, Floats, Found, Ints
from manyarms.protocols.space import Ellipsoid
from manyarms.spaces.catalogue.pack import (
    ALL_ROWS,
    SAMPLED_ROWS,
    Pack,
    column_frame,
    empty_pack,
    fill,
    first_of_each,
    packed,
    spans,
)
from manyarms.spaces.catalogue.pivots import MOST_GROUPS
from manyarms.spaces.catalogue.pruner import TRIALS, Plan, Pruner
from manyarms.threads import in_parallel, one_blas_thread

# Reading this many codes takes long enough to wake a thread for.
_CELLS_A_THREAD = 8_000_000
_FEWEST_PRUNED = 8 * BLOCK
# A plan is judged fresh, and the pack that it would replace by its use as it aged.
_STALENESS = 1.25
# Nanoseconds of searching a column. Looking for clusters takes a twentieth of this.
_WORTH_GROUPING = 6e6

_BEST_ROW = Direct(
    best_row,
    lambda size: (
        np.ones((1, 1), f"f{size}"),
        *empty_pack(1, 1, ALL_ROWS, np.ones((1, 1))),
        EVERY_ROW,
        np.ones(1),
    ),
)


class ColdPacks:
    """The packs of a catalogue as it was made, built on first use and shared by its copies."""

    def __init__(self, numbers: Floats) -> None:
        self._numbers, self._lock = numbers, threading.Lock()
        self._packs: tuple[Pack, Pack] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ColdPacks, (self._numbers,)

    def get(self) -> tuple[Pack, Pack]:
        """A pack of every row, and one without duplicates, which is enough for the one best row."""
        with self._lock:
            if self._packs is None:
                numbers, frame = self._numbers, column_frame(self._numbers)
                order = first_of_each(numbers)
                every = packed(numbers, ALL_ROWS, frame, lean=bool(len(order)))
                lean = len(order) > len(numbers) * 3 // 4
                cold = packed(numbers, order, frame, lean=lean) if len(order) else every
                self._packs = every, cold
            return self._packs


def _search_cost(rows: float, dim: int) -> float:
    """Roughly the nanoseconds to scan `rows` rows. Only its ratio to other costs matters."""
    return rows * (0.02 * dim + 0.05)


def _pruning_cost(rows: float, dim: int, measured: float, stored: float, groups: int = 1) -> float:
    """Roughly the nanoseconds to prune, given the shares of rows that are measured and kept."""
    grouping = 0 if groups == 1 else 20 + dim + groups * (0.2 + 0.015 * dim)
    each = 0.3 * dim + grouping + measured * (10 + 0.6 * dim + 0.012 * dim**2) + stored * (30 + dim)
    return rows * each + 1e5 * groups


class LinearSearch:
    """Finds the rows with the largest `kernels.simd.dot`. Its caches never change an answer."""

    def __init__(self, numbers: Floats, shared: ColdPacks) -> None:
        self.numbers = numbers
        self.every, self.cold = shared.get()
        self._owns_pack = False
        self._framed_rows = len(numbers)
        self._least_cost = 0.0
        self.use(None)

    def use(self, warm: Pack | None) -> None:
        """Try this pruned pack first from now on."""
        self.warm = warm
        pack = self.warm or self.cold
        self.first_try: Callable[[Floats], int] = partial(
            _BEST_ROW[self.numbers.itemsize], self.numbers, *pack, EVERY_ROW
        )
        """`best` of all rows with no Python on the way, or -1 where that takes `best` itself."""
        if pack is self.cold and pack.codes.size >= _CELLS_A_THREAD:
            self.first_try = lambda weights: -1

    def packs(self, eligible: Bools) -> tuple[Pack | None, Pack]:
        """The pack to try first for one best row, if any, and the one that always answers."""
        warm = self.warm
        if not len(eligible):
            return warm, self.cold
        # A repeat may be eligible where its first is not.
        if warm is None or self.cold is not self.every:
            return None, self.every
        anchor = int(warm.frame[pruning.FACTS, pruning.ANCHOR])
        return warm if eligible[anchor] else None, self.every

    def best(self, weights: Floats, eligible: Bools) -> int:
        """The best eligible row, or -1 if there is none."""
        numbers = self.numbers
        warm, cold = self.packs(eligible)
        search, weights = _BEST_ROW[numbers.itemsize], np.ascontiguousarray(weights, np.float64)
        if warm is not None and (row := search(numbers, *warm, eligible, weights)) >= 0:
            return int(row)
        if cold.codes.size < _CELLS_A_THREAD:
            return int(search(numbers, *cold, eligible, weights))
        return int(ranked(*self._scan(cold, eligible, weights[None], 1), 1).index[0, 0])

    def top(self, weights: Floats, k: int, eligible: Bools) -> Found:
        """The best k eligible rows under each row of `weights`."""
        warm, cold = self.packs(eligible) if k == 1 else (None, self.every)
        if warm is None:
            return ranked(*self._scan(cold, eligible, weights, k), k)
        values, rows = self._scan(warm, eligible, weights, 1)
        if (missed := rows[:, 0] == NO_ROW).any():
            found = ranked(*self._scan(cold, eligible, weights[missed], 1), 1)
            values[missed], rows[missed] = found.values, found.index
        return ranked(values, rows, 1)

    def _scan(self, pack: Pack, eligible: Bools, weights: Floats, k: int) -> tuple[Floats, Ints]:
        """Scores and rows of the best k, as draws × (k × threads). Threads split draws or rows."""
        blocks = -(-(len(pack.order) or len(self.numbers)) // BLOCK)
        step = max(1, min(MOST_DRAWS, MOST_STEPS // pack.frame.shape[1]))

        def work(job: tuple[Floats, tuple[int, int]]) -> tuple[Floats, Ints]:
            draws, span = job
            values, rows = empty_heaps(len(draws), k)
            for start in range(0, len(draws), step):
                part = slice(start, start + step)
                top_rows(
                    self.numbers, *pack, eligible, *span, draws[part], values[part], rows[part]
                )
            return values, rows

        threads = 2 * pack.codes.size * len(weights) // _CELLS_A_THREAD
        if len(weights) > 1 or pack is self.warm:
            jobs = [(weights[a:b], (0, blocks)) for a, b in spans(0, len(weights), threads)]
        else:
            jobs = [(weights, span) for span in spans(0, blocks, threads)]
        if len(jobs) == 1:
            return work(jobs[0])
        values, rows = zip(*in_parallel(work, jobs), strict=True)
        axis = int(len(weights) == 1)
        return np.concatenate(values, axis), np.concatenate(rows, axis)

    def anticipate(self, ellipsoid: Ellipsoid, searches: int, eligible: Bools) -> None:
        """Prune the rows afresh, if the time saved on `searches` searches will pay for it."""
        dim, count = self.numbers.shape[1], len(self.cold.order) or len(self.numbers)
        if count < _FEWEST_PRUNED:
            return
        # Replacing a pack gains only until the next replacement, which is about half as long.
        reading_all = searches * _search_cost(count, dim) / (1 if self.warm is None else 2)
        current = reading_all * self._share_read(count)
        # Measuring each draw's distance is a new cost only for the first pruned pack.
        locating = searches * 0.2 * dim**2 * (self.warm is None)
        fixed = 3e5 + 0.3 * dim**3 + _pruning_cost(SAMPLED_ROWS, dim, 1, 0)
        fixed += TRIALS * _search_cost(count, dim) * (self.warm is None)
        least = 2 * fixed + locating + _pruning_cost(count, dim, 0, 0)
        if current < max(least, self._least_cost) or (
            len(eligible) and (self.cold is not self.every or not eligible.any())
        ):
            return
        mean, covariance = ellipsoid()
        with one_blas_thread(), np.errstate(all="ignore"):
            try:
                pruner = Pruner(
                    self.numbers,
                    self.cold,
                    mean,
                    covariance,
                    partial(self.top, k=1, eligible=eligible),
                )
            except np.linalg.LinAlgError:
                return
            if not pruner.usable:
                return

            def building(plan: Plan) -> float:
                return _pruning_cost(count, dim, plan.measured, plan.stored, len(plan.pivots))

            def cost(plan: Plan) -> float:
                pivots = searches * len(plan.pivots) * (15 + 0.15 * dim)
                return float(building(plan) + reading_all * plan.read + locating + pivots)

            plan = pruner.one_group()
            grouping = _pruning_cost(count, dim, 1, 1, MOST_GROUPS // 8)
            if min(current, cost(plan)) > max(grouping, _WORTH_GROUPING * dim):
                plan = min(plan, *pruner.many_groups(), key=cost)
            # Until searches cost about as much as this plan would to build, planning is a waste.
            self._least_cost = building(plan) / 2
            if cost(plan) * (1 if self.warm is None else _STALENESS) < current:
                self.use(None)  # free its memory first
                self.use(pruner.pack(plan.pivots))
                self._least_cost = 0.0

    def _share_read(self, count: int) -> float:
        """The share of the rows that searches have read since this was last asked."""
        if self.warm is None:
            return 1.0
        facts = self.warm.frame[pruning.FACTS]
        counts = [pruning.SEARCHES, pruning.BLOCKS_READ, pruning.MISSES]
        searches, blocks, misses = facts[counts]
        facts[counts] = 0
        return float((blocks * BLOCK / count + misses) / searches) if searches else 1.0

    def follow(self, numbers: Floats, changed: Ints) -> None:
        """Update the packs for K × d `numbers`, in which the rows `changed` are new or edited."""
        self.numbers, old = numbers, self.every
        if len(numbers) >= 2 * self._framed_rows:
            # The columns' scales suited a much smaller catalogue.
            self.every = packed(numbers, ALL_ROWS, column_frame(numbers))
            self._framed_rows = len(numbers)
        else:
            if not self._owns_pack or len(numbers) > len(old.codes) * BLOCK:
                room = max(len(numbers) + len(numbers) // 4, len(old.codes) * BLOCK)
                self.every = empty_pack(numbers.shape[1], room, ALL_ROWS, old.frame)
                self.every.codes[: len(old.codes)] = old.codes
                self.every.blocks[:, : len(old.codes)] = old.blocks
                self.every.coarse[: len(old.coarse)] = old.coarse
                if len(self.every.coarse) and not len(old.coarse):
                    changed = np.arange(len(numbers))
            blocks = np.unique(changed // BLOCK)
            for run in np.split(blocks, np.flatnonzero(np.diff(blocks) > 1) + 1):
                fill(self.every, numbers, int(run[0]) * BLOCK, (int(run[-1]) + 1) * BLOCK)
        self.cold, self._owns_pack = self.every, True
        self.use(None)
