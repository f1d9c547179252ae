"""Building a pruned pack, when that will pay. See `manyarms.kernels.search.pruning`."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from manyarms.kernels.search import pruning
from manyarms.kernels.search.blocks import BLOCK
from manyarms.kernels.simd import aligned_zeros
from manyarms.protocols import Codes, Floats, Found
from manyarms.spaces.catalogue.pack import SAMPLED_ROWS, Pack, largest_features, packed, sample_rows
from manyarms.spaces.catalogue.pivots import centres, far_apart, nearest_pivots

# A draw's distance is about √d, give or take 0.7: one in a thousand goes this much further.
_RADIUS_MARGIN = 2.3
TRIALS = 16
# Few draws' best rows lead the pivot by this many standard deviations less than the mean lead.
_LEAD_MARGIN = 3.0
# Groups that come before the winner's are read further than its score would need.
_LATE_WINNERS = 3
# Added to the correlations' diagonal, it bounds their condition number and only widens Σ.
_RIDGE = 1e-7
_CELLS_AT_ONCE = 1 << 16


class Plan(NamedTuple):
    """Pivots, and estimates of the shares of rows to measure, to store, and to read in a search."""

    pivots: Floats
    measured: float
    stored: float
    read: float


class Pruner:
    """Finds the rows that a draw near one Gaussian could prefer. Use it under `one_blas_thread`."""

    def __init__(
        self,
        numbers: Floats,
        cold: Pack,
        mean: Floats,
        covariance: Floats,
        best: Callable[[Floats], Found],
    ) -> None:
        """`best` finds the best row under each of some weights. It affects only speed."""
        dim, width = numbers.shape[1], cold.frame.shape[1]
        self._numbers, self._cold, self._usual = numbers, cold, math.sqrt(dim)
        self._radius = self._usual + _RADIUS_MARGIN
        sd = np.sqrt(np.maximum(np.diag(covariance), 1e-200))
        correlation = covariance / sd / sd[:, None]
        np.fill_diagonal(correlation, 1 + _RIDGE)
        self._lower = np.linalg.cholesky(correlation)
        spectrum, vectors = np.linalg.eigh(correlation)
        self._stretch = math.sqrt(spectrum[-1] * (1 + 1e-6))
        # Play makes Σ thin along the pivot, which is how most rows differ from it. Without its
        # part along Σ's thinnest axis, an offset bounds the spread far more closely.
        thinnest = vectors[:, 0] * math.sqrt((1 - spectrum[0] / spectrum[-1]) * (1 - 1e-6))
        self._axes: Floats = aligned_zeros((4, width))
        normals = np.random.default_rng(0).standard_normal((TRIALS, dim))
        self._mean, self._root = mean, sd[:, None] * self._lower
        self._draws, self._distances = (
            mean + normals @ self._root.T,
            np.linalg.norm(normals, axis=1),
        )
        found = best(np.vstack([mean, self._draws]))
        self._anchor, pivot = found.index[0, 0], numbers[found.index[1:, 0]].mean(0, np.float64)
        self._pivot, self._best = pivot, found.values[1:, 0]
        self._axes[1:, :dim] = mean, sd, thinnest
        # The rounding of two scores and of a bound, for any draw within the radius.
        largest_score = (np.abs(mean) + 2 * self._radius * sd) @ largest_features(cold)[:dim]
        self._allowance = float(largest_score) * (dim + 8) * 2.0**-48 + 1e-300
        # Within the radius, the anchor alone leads by `assured`.
        offset, leads = numbers[self._anchor] - pivot, self._best - self._draws @ pivot
        assured = offset @ mean - self._radius * np.linalg.norm(offset @ self._root)
        likely = leads.mean() - _LEAD_MARGIN * leads.std()
        self._cut = float(max(assured, likely)) - self._allowance

    @property
    def usable(self) -> bool:
        """Whether the proof's arithmetic stays within float64."""
        return math.isfinite(self._stretch) and abs(self._cut) + self._allowance < 1e130

    def _measure(
        self, order: Codes, pivot: Floats, cut: float
    ) -> tuple[Codes, Floats, Floats, int]:
        """Those of `order` that could reach the cut within the radius, with promises and spreads.

        Last comes the number of rows whose spread had to be computed.
        """
        dim, width = self._numbers.shape[1], self._axes.shape[1]
        self._axes[0, :dim] = pivot
        size = max(256, _CELLS_AT_ONCE // width)
        rows, measures = np.empty(size, np.int32), np.empty((2, size))
        directions, lower = np.empty((size, width), np.float32), np.zeros((width, dim), np.float32)
        lower[:dim] = self._lower
        # A unit vector times a matrix of unit rows, in float32, is off by at most this.
        rounding = (dim + 8) * math.sqrt(dim) * 2.0**-22
        parts, measured, place, end = [], 0, 0, len(order) or len(self._numbers)
        while place < end:
            place, count = pruning.shortlist(
                self._numbers, order, place, end, self._axes, self._radius * self._stretch,
                cut - self._allowance, rows, measures, directions,
            )  # fmt: skip
            measured += count
            images = directions[:count] @ lower
            lift, length = measures[:, :count]
            spread = (np.sqrt(np.vecdot(images, images)) + rounding) * length + length * 2.0**-20
            lift = lift + self._allowance
            near = lift + self._radius * spread >= cut
            parts.append((rows[:count][near], (lift + self._usual * spread)[near], spread[near]))
        fields = [*zip(*parts, strict=True)]
        parts.clear()  # each field's parts are then freed as soon as they are joined
        kept, promises, spreads = (np.concatenate(fields.pop(0)) for _ in range(3))
        return kept, promises, spreads, measured

    def _sample(self, size: int) -> Codes:
        order = self._cold.order
        sample = sample_rows(len(order) or len(self._numbers), size)
        return order[sample] if len(order) else sample

    def _share_read(
        self, promises: Floats, spreads: Floats, pivot_scores: Floats, rows: int
    ) -> float:
        """Of `rows` rows, by the trial draws. `pivot_scores` has a row for each draw."""
        bounds = pivot_scores + promises + np.outer(self._distances - self._usual, spreads)
        return np.count_nonzero(bounds >= self._best[:, None]) / (TRIALS * rows)

    def one_group(self) -> Plan:
        """A plan with one pivot, among the likely winners."""
        sample = self._sample(SAMPLED_ROWS)
        _, promises, spreads, measured = self._measure(sample, self._pivot, self._cut)
        read = self._share_read(promises, spreads, self._draws @ self._pivot[:, None], len(sample))
        return Plan(self._pivot[None], measured / len(sample), len(promises) / len(sample), read)

    def many_groups(self) -> Iterator[Plan]:
        """Plans with a pivot in each cluster of rows. Half a sample finds them, and half judges."""
        first, second = np.array_split(self._sample(2 * SAMPLED_ROWS), 2)
        points = self._numbers[first] - self._pivot
        images = points @ self._root
        for labels in far_apart(images / np.abs(images).max()).values():
            pivots = self._pivot + centres(points, labels)
            pivots = pivots[np.argsort(-pivots @ self._mean)]
            own = nearest_pivots(self._numbers, second, pivots, self._root)
            offsets = self._numbers[second] - pivots[own]
            spreads = np.linalg.norm(offsets @ self._root, axis=1)
            promises, scores = offsets @ self._mean + self._usual * spreads, self._draws @ pivots.T
            read = self._share_read(promises, spreads, scores[:, own], len(second))
            yield Plan(pivots, 1, 1, min(1, _LATE_WINNERS * read))

    def _sorted(self, rows: Codes, pivot: Floats, cut: float) -> tuple[Codes, Floats]:
        """A group's rows by falling promise, in whole blocks, and each block's three extremes."""
        rows, promises, spreads, _ = self._measure(rows, pivot, cut)
        rank, starts = np.argsort(promises)[::-1], np.arange(0, len(rows), BLOCK)
        promises = promises[rank[starts]]
        spreads, rows = spreads[rank], rows[rank]
        least, most = (
            extreme.accumulate(extreme.reduceat(spreads, starts)[::-1])[::-1]
            for extreme in (np.minimum, np.maximum)
        )
        del rank, spreads
        return np.pad(rows, (0, -len(rows) % BLOCK), "edge"), np.array([promises, least, most])

    def _groups(self, pivots: Floats) -> dict[int, Codes]:
        """The rows of each pivot that has any."""
        order = self._cold.order
        if len(pivots) == 1:
            return {0: order}
        rows = order if len(order) else np.arange(len(self._numbers), dtype=np.int32)
        labels = nearest_pivots(self._numbers, rows, pivots, self._root)
        parts = np.split(rows[np.argsort(labels, kind="stable")], np.bincount(labels).cumsum()[:-1])
        return {group: part for group, part in enumerate(parts) if len(part)}

    def pack(self, pivots: Floats) -> Pack:
        """The rows that a draw within the radius is likely to prefer, most promising first."""
        dim, cut = self._numbers.shape[1], self._cut if len(pivots) == 1 else -math.inf
        first_pivot = pruning.WHITEN + dim
        frame: Floats = aligned_zeros((first_pivot + len(pivots), self._axes.shape[1]))
        frame[: pruning.FACTS] = self._cold.frame
        frame[pruning.FACTS, : pruning.SEARCHES] = self._anchor, self._usual, self._radius, cut
        frame[pruning.MEAN] = self._axes[1]
        frame[pruning.WHITEN : first_pivot, :dim] = np.linalg.inv(self._lower) / self._axes[2, :dim]
        frame[first_pivot:, :dim] = pivots
        orders, facts, end = [], [], 0
        for group, rows in self._groups(pivots).items():
            order, extremes = self._sorted(rows, pivots[group], cut)
            end += extremes.shape[1]
            orders.append(order)
            facts.append(
                np.vstack([extremes, np.tile([[first_pivot + group], [end]], extremes.shape[1])])
            )
        order, lean = np.concatenate(orders), bool(len(self._cold.order))
        orders.clear()
        pack = packed(self._numbers, order, frame, pruning.GROUP_END + 1, lean)
        pack.blocks[pruning.PROMISE :] = np.hstack(facts)
        return pack
