"""Sparse columns, such as fingerprints, centred and in standard units without being made dense."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from manyarms.kernels.products import row_products
from manyarms.protocols import Floats, Ints, SparseRows

_ALIKE = 4.0  # columns whose values differ in size by less than this are in the same units
_DENSE_COLUMNS = 1 << 14  # a few rows of this width, written out, stay in the processor's cache


@dataclass(frozen=True)
class Centred:
    """The rows of `matrix`, each less `centre`."""

    matrix: SparseRows
    centre: Floats
    edges: Ints
    """Of the blocks of columns."""

    def __getitem__(self, which: slice | Ints) -> "Centred":
        return Centred(self.matrix[which], self.centre, self.edges)

    def dense(self) -> Floats:
        return np.asarray(self.matrix.toarray() - self.centre)

    def times(self, weights: Floats) -> Floats:
        """rows × n, from columns × n."""
        return np.asarray(self.matrix @ weights - self.centre @ weights)

    def totals(self, values: Floats) -> Floats:
        """columns × n, from rows × n."""
        return np.asarray(self.matrix.T @ values - np.outer(self.centre, values.sum(axis=0)))

    @cached_property
    def squared(self) -> "Centred":
        """With every entry squared."""
        matrix = self.matrix.copy()
        matrix.data *= matrix.data - 2 * self.centre[matrix.indices]
        return Centred(matrix, -(self.centre**2), self.edges)

    def products(self, others: "Centred", weights: Floats) -> Floats:
        """rows × others: their dot products, with a weight for each column."""
        weighted = others.matrix.copy()
        weighted.data *= weights[weighted.indices]
        if len(weights) > _DENSE_COLUMNS:
            products = (self.matrix @ weighted.T).toarray()
        else:
            products = row_products(self.matrix, weighted)
        products -= weighted @ self.centre
        products -= self.times(weights * self.centre)[:, None]
        return np.asarray(products)

    @cached_property
    def grams(self) -> list[Floats]:
        """For each block, the dot products of the rows with each other."""
        blocks = (
            Centred(self.matrix[:, low:high], self.centre[low:high], np.array([0, high - low]))
            for low, high in pairwise(self.edges)
        )
        return [block.products(block, np.ones(len(block.centre))) for block in blocks]


@dataclass(frozen=True)
class SparseScale:
    """How sparse columns are measured: the variances in each block sum to 1.

    Measured by its own deviation, a rare column would count for far more than a common one. So
    columns share their block's unit, unless their values are of quite another size.
    """

    edges: Ints
    centre: Floats
    factor: Floats
    entries: int
    """How many a typical row holds."""

    @classmethod
    def of(cls, sample: SparseRows, widths: list[int]) -> "SparseScale":
        edges, (count, width) = np.cumsum([0, *widths]), sample.shape
        values = sample.data.astype(np.float64)
        filled, sums, squares = (np.bincount(sample.indices, values**p, width) for p in range(3))
        sizes, centre = np.sqrt(squares / np.maximum(filled, 1)), sums / count
        variances, factor = np.maximum(squares / count - centre**2, 0), np.zeros(width)
        for block in map(slice, edges, edges[1:]):
            if (known := sizes[block] > 0).any():
                relative = np.where(known, sizes[block] / np.median(sizes[block][known]), 1)
                even = relative.clip(1 / _ALIKE, _ALIKE) / relative
                factor[block] = even / (np.sqrt(even**2 @ variances[block]) or np.inf)
        return cls(edges, centre, factor, len(values) // count)

    def standard(self, rows: SparseRows) -> Centred:
        matrix = type(rows)(
            (rows.data * self.factor[rows.indices], rows.indices, rows.indptr), rows.shape
        )
        return Centred(matrix, self.centre * self.factor, self.edges)
