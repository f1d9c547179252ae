"""O(d³) steps on a Gaussian N(mean, rootᵀ root). Call them under `one_blas_thread`."""

import numpy as np

from manyarms.kernels.products import column_products
from manyarms.protocols import Floats

# Below this the blend with the prior can be singular; so little of the old data is as none.
_LEAST_KEPT = 1e-13
_ROUNDING_ALLOWED = 1e-7
_NARROW = 64


def gram_of(features: Floats, weights: Floats | None = None) -> Floats:
    """featuresᵀ · diag(weights) · features, for a tall float64 matrix in C order."""
    scaled = features if weights is None else features * np.sqrt(weights)[:, None]
    return scaled.T @ scaled if features.shape[1] > _NARROW else column_products(scaled)


def condition(
    mean: Floats, root: Floats, gram: Floats, pull: Floats
) -> tuple[Floats, Floats] | None:
    """Add `gram` to the precision, where `pull` is the log-likelihood's gradient at `mean`.

    None if the rounding in `gram` could swamp the belief in a direction that the data misses.
    """
    with np.errstate(all="ignore"):
        precision = np.eye(len(root)) + root @ gram @ root.T
        try:
            inverse = np.linalg.inv(np.linalg.cholesky(precision))
        except np.linalg.LinAlgError:
            return None
        reach = np.abs(inverse) @ (np.abs(root) @ np.sqrt(np.diag(gram)))
        if not np.finfo(float).eps * (reach @ reach) < _ROUNDING_ALLOWED:
            return None
    new_root = inverse @ root
    return mean + new_root.T @ (new_root @ pull), new_root


def fade(
    mean: Floats, root: Floats, prior_mean: Floats, whiten: Floats, keep: float
) -> tuple[Floats, Floats]:
    """Blend the precision with the prior's, `keep` to 1 − `keep`. Leading axes are a batch.

    `whiten` is the pseudo-inverse of the prior's root.
    """
    keep = max(keep, _LEAST_KEPT)
    relative = root @ whiten
    blend = keep * np.eye(root.shape[-1]) + (1 - keep) * relative @ relative.mT
    lower = np.linalg.cholesky(blend)
    new_root = np.linalg.solve(lower, root)
    offset = whiten.mT @ (mean - prior_mean)[..., None]
    return mean - (1 - keep) * (new_root.mT @ (new_root @ (whiten @ offset)))[..., 0], new_root
