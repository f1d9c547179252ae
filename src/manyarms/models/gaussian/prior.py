"""A Gaussian prior, before the number of parameters is known."""

from typing import Any

import numpy as np

from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols import Floats
from manyarms.threads import one_blas_thread

_ROUNDING = 1e-10


def _root_and_inverse(covariance: Floats) -> tuple[Floats, Floats]:
    """R with RᵀR = covariance, which may be singular, and an inverse of R on its range."""
    variances = np.diag(covariance)
    if covariance.shape != (len(variances),) * 2 or not len(variances):
        raise InputError(f"prior_cov must be a square matrix, not of shape {covariance.shape}")
    # In correlations, a small variance is not lost in the rounding of a large one.
    scale = np.sqrt(np.where(variances > 0, variances, 1.0))
    correlation = covariance / scale / scale[:, None]
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise InputError("prior_cov must be symmetric")
    with one_blas_thread():
        spectrum, vectors = np.linalg.eigh(correlation)
    if variances.min() < 0 or spectrum[0] < -_ROUNDING * len(spectrum):
        raise InputError("prior_cov must be positive semi-definite, but has a negative eigenvalue")
    real = spectrum > np.finfo(float).eps * len(spectrum) * spectrum[-1]
    lengths = np.sqrt(np.where(real, spectrum, 1.0))
    return (vectors * lengths * real).T * scale, vectors / lengths * real / scale[:, None]


class Prior:
    """A mean with standard deviations or a covariance. One number stands for all parameters."""

    def __init__(self, sd: Any, mean: Any, covariance: Any) -> None:
        self._sd = np.asarray(sd)
        self._mean = np.asarray(0.0 if mean is None else mean)
        self._roots = None if covariance is None else _root_and_inverse(np.asarray(covariance))
        self._sizes = {
            name: len(setting)
            for name, setting in (("prior_sd", sd), ("prior_mean", mean), ("prior_cov", covariance))
            if np.ndim(setting)
        }

    @property
    def size(self) -> int:
        """How many parameters it lists; 0 if it suits any number."""
        return max(self._sizes.values(), default=0)

    @property
    def diagonal(self) -> bool:
        return self._roots is None

    def independent(self, size: int) -> tuple[Floats, Floats]:
        """Each parameter's mean and standard deviation, the covariance aside."""
        for name, given in self._sizes.items():
            if given != size:
                raise InputError(
                    f"{name} is for {given} parameters, but the model has {size}: one per numeric "
                    "column and per category or named arm, times 1 + the context's length"
                )
        return np.broadcast_to(self._mean, size), np.broadcast_to(self._sd, size)

    def dense(self, size: int) -> tuple[Floats, Floats]:
        """The mean, and R with RᵀR = the covariance."""
        mean, sd = self.independent(size)
        return mean.copy(), np.diag(sd) if self._roots is None else self._roots[0].copy()

    def whitening(self, size: int) -> Floats:
        """The inverse of `dense`'s root."""
        return np.diag(1 / self.independent(size)[1]) if self._roots is None else self._roots[1]

    def check_can_grow(self) -> None:
        for name in self._sizes:
            raise UnsupportedError(
                f"{name} lists the parameters, so it says nothing of a new category, arm or slot"
            )
