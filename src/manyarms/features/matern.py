"""The Matérn 5/2 correlation, and finite sets of features that reproduce it."""

from functools import cache

import numpy as np

from manyarms.kernels.adaptive import numbers as kernels
from manyarms.kernels.random import normals
from manyarms.protocols import Floats, Ints, Stream

WAVES = 256


def matern(points: Floats, knots: Floats, decay: Floats | None = None) -> Floats:
    """points × knots correlations, with coordinates in length scales.

    `decay`, if given, is filled so that a correlation's gradient is decay × (knot − point).
    """
    products = points @ knots.T
    if products.size:
        kernels.matern(
            points, knots, products, np.empty((1, len(knots))) if decay is None else decay
        )
    return products


@cache
def frequencies(dim: int) -> Floats:
    """dim × `WAVES`/2: a sample of the spectrum, Student's law with 5 degrees of freedom."""
    deviates = normals(Stream(0, 0), WAVES // 2, 5 + dim).T
    sample: Floats = deviates[5:] / np.sqrt(np.mean(deviates[:5] ** 2, axis=0) + 1e-3)
    return sample


def waves(points: Floats) -> Floats:
    """Cosines, then sines. Standard normal weights give a prior draw (Rahimi and Recht)."""
    # Single precision is ten times quicker here, and its error is far below any noise.
    phases = (points @ frequencies(points.shape[1])).astype(np.float32)
    heights = np.concatenate([np.cos(phases), np.sin(phases)], axis=1, dtype=np.float64)
    heights *= (2 / WAVES) ** 0.5
    return heights


def spread_knots(points: Floats, weights: Floats, most: int) -> Ints:
    """Which points to keep as knots: each in turn has the most weighted variance left.

    This is a pivoted Cholesky factorisation. Points that the others explain are left out.
    """
    from scipy.linalg import lapack

    if not len(points):
        return np.empty(0, np.int64)
    scales = np.sqrt(weights / weights.max())
    weighted = matern(points, points) * scales * scales[:, None]
    _, order, rank, _ = lapack.dpstrf(weighted, tol=1e-8, overwrite_a=True)
    return np.asarray(order[: min(rank, most)] - 1, np.int64)
