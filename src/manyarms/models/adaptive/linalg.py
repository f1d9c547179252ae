"""Products and Cholesky factors, without SciPy's checks, which cost more than a small solve."""

import numpy as np
from scipy.linalg import lapack

from manyarms.protocols import Floats

_SMALL = 32


def products(rows: Floats, others: Floats, variances: Floats) -> Floats:
    """rows × others: the covariance of their features, under independent weights."""
    # Unlike `@`, `dot` uses BLAS for one column too. It halves the work for a matrix and itself.
    if rows is others and len(variances) > _SMALL:
        rows = others = rows * np.sqrt(variances)
    else:
        others = others * variances
    return np.asarray(np.dot(rows, others.T))


def cholesky(covariance: Floats) -> Floats:
    """The lower factor, in Fortran order. Rounding may need more on the diagonal to allow one."""
    for boost in 10.0 ** np.arange(-12, 3, 2):
        root, failed = lapack.dpotrf(covariance.T, lower=True)
        if not failed:
            break
        covariance.flat[:: len(covariance) + 1] += boost * np.abs(covariance).max()
    return np.asarray(root)


def cholesky_solve(root: Floats, values: Floats) -> Floats:
    """A⁻¹ values, given A's lower factor."""
    solved: Floats = lapack.dpotrs(root, values, lower=True)[0]
    return solved


def whitener(root: Floats) -> Floats:
    """The inverse of a lower triangular matrix, by halves, since products run far faster."""
    half = len(root) // 2
    if half < _SMALL:
        small: Floats = lapack.dtrtri(root, lower=True)[0] if len(root) else root
        return small
    inverse = np.zeros_like(root)
    first, second = whitener(root[:half, :half]), whitener(root[half:, half:])
    inverse[:half, :half], inverse[half:, half:] = first, second
    inverse[half:, :half] = -(second @ (root[half:, :half] @ first))
    return inverse
