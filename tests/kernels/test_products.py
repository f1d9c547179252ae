import numpy as np
import pytest
from scipy import sparse

from manyarms.kernels.products import column_products, row_products


@pytest.mark.parametrize("count", [0, 1, 32, 75])
def test_products_of_sparse_rows_are_those_of_full_ones(count):
    full = np.random.default_rng(0).poisson(0.2, (40 + count, 90)) / 4
    found = row_products(sparse.csr_array(full[:40]), sparse.csr_array(full[40:]))
    assert np.array_equal(found, full[:40] @ full[40:].T)


def test_column_products_match_the_matrix_product():
    for shape in [(0, 3), (1, 1), (63, 5), (65, 8), (200, 13), (130, 64)]:
        features = np.random.default_rng(0).normal(size=shape)
        np.testing.assert_allclose(column_products(features), features.T @ features, atol=1e-11)
