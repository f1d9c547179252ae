import numpy as np
import pytest
from scipy import sparse

from manyarms.kernels.products import row_products


@pytest.mark.parametrize("count", [0, 1, 32, 75])
def test_products_of_sparse_rows_are_those_of_full_ones(count):
    full = np.random.default_rng(0).poisson(0.2, (40 + count, 90)) / 4
    found = row_products(sparse.csr_array(full[:40]), sparse.csr_array(full[40:]))
    assert np.array_equal(found, full[:40] @ full[40:].T)
