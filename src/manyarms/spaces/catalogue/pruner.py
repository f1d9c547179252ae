"""Building a pruned pack, when that will pay. See `manyarms.kernels.search.pruning`."""

import math

import numpy as np

from manyarms.kernels.search import pruning
from manyarms.kernels.search.packing import BLOCK
from manyarms.kernels.simd import aligned_zeros
from manyarms.protocols import Codes, Floats
from manyarms.spaces.catalogue.pack import Pack, largest_features, packed, sample_rows

# A draw's distance is about √d, give or take 0.7: one in a thousand goes this much further.
_RADIUS_MARGIN = 2.3
# Added to the correlations' diagonal, it bounds their condition number and only widens Σ.
_RIDGE = 1e-7
_CELLS_AT_ONCE = 1 << 16


class Pruner:
    """Finds the rows that a draw near one Gaussian could prefer. Use it under `one_blas_thread`."""

    def __init__(
        self, numbers: Floats, cold: Pack, anchor: int, mean: Floats, covariance: Floats
    ) -> None:
        dim, width = numbers.shape[1], cold.frame.shape[1]
        self._numbers, self._cold, self._anchor = numbers, cold, anchor
        self._radius = math.sqrt(dim) + _RADIUS_MARGIN
        sd = np.sqrt(np.maximum(np.diag(covariance), 1e-200))
        correlation = covariance / sd / sd[:, None]
        np.fill_diagonal(correlation, 1 + _RIDGE)
        self._lower = np.linalg.cholesky(correlation)
        spectrum, vectors = np.linalg.eigh(correlation)
        self._stretch = math.sqrt(spectrum[-1] * (1 + 1e-6))
        # Play makes Σ thin along the anchor, which is how most rows differ from it. Without its
        # part along Σ's thinnest axis, an offset bounds the spread far more closely.
        thinnest = vectors[:, 0] * math.sqrt((1 - spectrum[0] / spectrum[-1]) * (1 - 1e-6))
        self._axes: Floats = aligned_zeros((4, width))
        self._axes[:, :dim] = numbers[anchor], mean, sd, thinnest
        # The rounding of two scores and of a gap, for any draw within the radius.
        largest_score = (np.abs(mean) + 2 * self._radius * sd) @ largest_features(cold)[:dim]
        self._allowance = float(largest_score) * (dim + 8) * 2.0**-49 + 1e-300

    @property
    def usable(self) -> bool:
        """Whether the proof's arithmetic stays within float64."""
        return math.isfinite(self._stretch) and self._allowance < 1e130

    def _measure(self, order: Codes) -> tuple[Codes, Floats, Floats, int]:
        """Those of `order` whose threshold is within the radius, with thresholds and spreads.

        Last comes the number of rows whose spread had to be computed.
        """
        dim, width = self._numbers.shape[1], self._axes.shape[1]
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
                self._allowance, rows, measures, directions,
            )  # fmt: skip
            measured += count
            images = directions[:count] @ lower
            gap, length = measures[:, :count]
            spread = (np.sqrt(np.vecdot(images, images)) + rounding) * length + length * 2.0**-20
            # A row that rounding could put level with the anchor is always searched.
            threshold = np.where(gap > 0, gap / spread, -np.inf)
            near = threshold <= self._radius
            parts.append((rows[:count][near], threshold[near], spread[near]))
        kept, thresholds, spreads = map(np.concatenate, zip(*parts, strict=True))
        return kept, thresholds, spreads, measured

    def shares(self) -> tuple[float, float, float]:
        """Estimated from a sample: the shares of rows to measure, store, and read in a search."""
        order = self._cold.order
        sample = sample_rows(len(order) or len(self._numbers))
        _, thresholds, _, measured = self._measure(order[sample] if len(order) else sample)
        # The best row met so far ends a search short of the draw's whole distance.
        typical = self._radius - _RADIUS_MARGIN - 0.5
        read = int((thresholds <= typical).sum())
        return measured / len(sample), len(thresholds) / len(sample), read / len(sample)

    def pack(self) -> Pack:
        """The rows that a draw within the radius could prefer, by rising threshold."""
        rows, thresholds, spreads, _ = self._measure(self._cold.order)
        rank = np.argsort(thresholds.astype(np.float32))
        dim = self._numbers.shape[1]
        frame: Floats = aligned_zeros((pruning.WHITEN + dim, self._axes.shape[1]))
        frame[: pruning.FACTS] = self._cold.frame
        frame[pruning.FACTS, [pruning.ANCHOR, pruning.RADIUS]] = self._anchor, self._radius
        frame[pruning.MEAN] = self._axes[1]
        frame[pruning.WHITEN :, :dim] = np.linalg.inv(self._lower) / self._axes[2, :dim]
        pack = packed(self._numbers, rows[rank], frame, facts=3)
        starts = np.arange(0, len(rows), BLOCK)
        for column, extreme, measure in (
            (pruning.LEAST_THRESHOLD, np.minimum, thresholds),
            (pruning.MOST_SPREAD, np.maximum, spreads),
        ):
            pack.blocks[::-1, column] = extreme.accumulate(
                extreme.reduceat(measure[rank], starts)[::-1]
            )
        return pack
