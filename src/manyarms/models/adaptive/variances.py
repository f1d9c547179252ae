"""Variances by marginal likelihood, under a log-normal prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from manyarms.protocols import Floats

_STEPS = 6
_LONGEST_STEP = 1.5
_SETTLED = 0.5
_SMALL = 32


class Slopes(NamedTuple):
    """For covariance A, targets y and each derivative D of A by a log variance:"""

    inverse: Floats
    """A⁻¹."""
    solved: Floats
    """A⁻¹ y."""
    traces: Floats
    """The trace of A⁻¹ D."""
    pulls: Floats
    """D A⁻¹ y, one per row."""


def maximise_evidence(
    slopes: Callable[[Floats], Slopes], prior_mean: Floats, prior_sd: Floats, near: Floats | None
) -> Floats:
    """The most probable log variances, by Newton steps on the average information.

    Gilmour, Thompson and Cullis's curvature, ½ (D A⁻¹y)ᵀ A⁻¹ (D′ A⁻¹y), costs no product of two
    matrices and is never indefinite. A few steps suffice, and each is one factorisation.
    From an estimate that is `near` already, one step is taken.
    """
    logs = (prior_mean if near is None else near).copy()
    for _ in range(_STEPS if near is None else 1):
        inverse, solved, traces, pulls = slopes(logs)
        gradient = (pulls @ solved - traces) / 2 - (logs - prior_mean) / prior_sd**2
        curvature = pulls @ inverse @ pulls.T / 2 + np.diag(prior_sd**-2)
        step = np.linalg.solve(curvature, gradient)
        logs += step * min(1, _LONGEST_STEP / max(np.abs(step).max(), 1e-300))
        if gradient @ step < _SETTLED:
            break
    return logs


def cholesky(covariance: Floats) -> Floats:
    """The lower factor, in Fortran order and in the place of the symmetric `covariance`."""
    root: Floats = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)[0]
    return root


def inverse_of(covariance: Floats) -> Floats:
    """The inverse of a positive definite matrix, which is overwritten."""
    # NumPy's symmetric product fills both triangles, and beats LAPACK's dpotri.
    whitening = whitener(cholesky(covariance))
    inverse: Floats = whitening.T @ whitening
    return inverse


def whitener(root: Floats) -> Floats:
    """The inverse of a lower triangular matrix, by halves, since products run far faster."""
    half = len(root) // 2
    if half < _SMALL:
        small: Floats = lapack.dtrtri(root, lower=True)[0]
        return small
    inverse = np.zeros_like(root)
    first, second = whitener(root[:half, :half]), whitener(root[half:, half:])
    inverse[:half, :half], inverse[half:, half:] = first, second
    inverse[half:, :half] = -(second @ (root[half:, :half] @ first))
    return inverse
