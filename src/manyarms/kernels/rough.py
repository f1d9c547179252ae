"""A normal for each draw and row that does not depend on which other rows are asked for."""

import numpy as np

from manyarms.kernels.compiler import lean_kernel
from manyarms.kernels.random import normal, start
from manyarms.protocols import Floats, Ints


@lean_kernel
def add_row_normals(key: int, first: int, index: Ints, sds: Floats, out: Floats) -> None:
    """Add `sds` times a standard normal to each of n × rows values."""
    for draw in range(len(out)):
        own = int(start(key, first + draw) >> np.uint64(1))
        for row in range(len(index)):
            out[draw, row] += sds[row] * normal(start(own, index[row]))[1]
