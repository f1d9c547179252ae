"""G2's constants, read from a space and a `Linear` model."""

import math

import numpy as np

from manyarms import limits
from manyarms.checks import positive, whole_number
from manyarms.errors import UnsupportedError
from manyarms.models.linear import Linear
from manyarms.protocols import Floats, Space
from manyarms.theory.formulas import GaussianSetting
from manyarms.theory.scope import require_model, require_search


def largest_norm(space: Space, root: Floats | None = None) -> float:
    """An upper bound on |a @ root| over the actions."""
    norm = float(space.largest_norm(root))
    if not math.isfinite(norm):
        raise UnsupportedError(
            f"the actions of this {type(space).__name__} are not known to be "
            "bounded; give it a method largest_norm(root=None)"
        )
    return norm


def gaussian_setting(
    space: Space, model: Linear, *, context_dim: int = 0, context_norm: float = 0.0
) -> GaussianSetting:
    """G2's constants. Contexts, if any, are `context_dim` numbers of norm up to `context_norm`."""
    require_model(model, Linear)
    require_search(space)
    if not space.exact_when_linear:
        raise UnsupportedError("the space's search may be local, and the proof needs an exact one")
    schema, blocks = space.schema, 1 + whole_number("context_dim", context_dim, least=0)
    width = schema.dim + schema.sparse_width + sum(schema.levels)
    arms = width == 0
    dim = (width or schema.size or 0) * blocks
    stretch = 1 + positive("context_norm", context_norm, zero=True) ** 2
    longest = (1.0 if arms else largest_norm(space) ** 2) * stretch
    sds = np.asarray(model.prior_sd)
    if model.prior_cov is None and (sds.ndim == 0 or (arms and len(sds) == dim)):
        widest = float(sds.max()) ** 2
        variance, trace = longest * widest, float(np.mean(sds**2)) * dim
    else:
        limits.check_limit("parameters with a prior of their own", dim, limits.PARAMETERS)
        root = model.prior(dim)[1]
        trace = float((root**2).sum())
        if blocks > 1:
            variance = longest * float(np.linalg.norm(root, 2)) ** 2
        else:
            variance = (
                float((root**2).sum(axis=1).max()) if arms else largest_norm(space, root) ** 2
            )
    actions = math.inf if schema.size is None else schema.size
    return GaussianSetting(dim, actions, model.noise_sd, variance, longest * trace)
