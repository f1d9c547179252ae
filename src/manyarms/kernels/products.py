"""The dot products of two sets of sparse rows, and of the columns of a narrow matrix."""

import numpy as np

from manyarms.kernels.compiler import lean_kernel, plain
from manyarms.kernels.simd import (
    LANES,
    aligned_zeros,
    load,
    load_tail,
    padded,
    plus,
    splat,
    store,
    times,
)
from manyarms.protocols import Codes, Floats, Ints, SparseRows

STEP = 4 * LANES
"""So many of the other rows are written out in full at a time."""
_ROWS_A_PASS = 64  # they stay in the nearest cache


@lean_kernel
def _times_dense(
    starts: Ints, columns: Codes, values: Floats, dense: Floats, first: int, products: Floats
) -> None:
    for row in range(len(starts) - 1):
        one = two = three = four = splat(0.0)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, value = columns[entry], splat(values[entry])
            one = plus(one, times(value, load(dense, column, 0)))
            two = plus(two, times(value, load(dense, column, LANES)))
            three = plus(three, times(value, load(dense, column, 2 * LANES)))
            four = plus(four, times(value, load(dense, column, 3 * LANES)))
        store(products, row, first, one)
        store(products, row, first + LANES, two)
        store(products, row, first + 2 * LANES, three)
        store(products, row, first + 3 * LANES, four)


def row_products(rows: SparseRows, others: SparseRows) -> Floats:
    """rows × others, for matrices of one width with no repeated entries."""
    count, dense = others.shape[0], aligned_zeros((rows.shape[1], STEP))
    products = np.empty((rows.shape[0], padded(count, STEP)))
    parts = (
        plain(rows.indptr, np.int64),
        plain(rows.indices, np.int32),
        plain(rows.data, np.float64),
    )
    lanes = np.repeat(np.arange(count) % STEP, np.diff(others.indptr))
    for first in range(0, count, STEP):
        own = slice(others.indptr[first], others.indptr[min(first + STEP, count)])
        dense[others.indices[own], lanes[own]] = others.data[own]
        _times_dense(*parts, dense, first, products)
        dense[others.indices[own], lanes[own]] = 0
    return products[:, :count]


@lean_kernel
def _add_gram(features: Floats, gram: Floats) -> None:
    """Add to the upper triangle of `gram`, and a little below it. Its sides are padded."""
    count, last = len(features), features.shape[1] - 1
    for top in range(0, count, _ROWS_A_PASS):
        for left in range(0, last + 1, 4):
            a, b, c, d = left, min(left + 1, last), min(left + 2, last), min(left + 3, last)
            for column in range(left - left % LANES, last + 1, LANES):
                one = two = three = four = splat(0.0)
                for row in range(np.uint64(top), np.uint64(min(top + _ROWS_A_PASS, count))):
                    lanes = load_tail(features, row, column)
                    one = plus(one, times(splat(features[row, np.uint64(a)]), lanes))
                    two = plus(two, times(splat(features[row, np.uint64(b)]), lanes))
                    three = plus(three, times(splat(features[row, np.uint64(c)]), lanes))
                    four = plus(four, times(splat(features[row, np.uint64(d)]), lanes))
                for place, sums in enumerate((one, two, three, four)):
                    store(gram, left + place, column, plus(load(gram, left + place, column), sums))


def column_products(features: Floats) -> Floats:
    """featuresᵀ features. On a few dozen columns BLAS is several times slower."""
    size = features.shape[1]
    gram = np.zeros((padded(size), padded(size)))
    _add_gram(plain(features, np.float64), gram)
    upper = np.triu(gram[:size, :size])
    return upper + np.triu(upper, 1).T
