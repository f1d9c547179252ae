"""The constants of a Gaussian prior on a space, for G2 and for the certificates."""

import math
from typing import NamedTuple

import numpy as np

from manyarms import limits
from manyarms.checks import positive, whole_number
from manyarms.errors import UnsupportedError
from manyarms.models.gaussian.model import GaussianModel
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


class PriorSpread(NamedTuple):
    dim: int
    """The number of parameters."""
    actions: float
    longest: float
    """The largest length of what multiplies the parameters."""
    variance: float
    """The largest prior variance of an action's score."""
    trace: float


def prior_spread(
    space: Space,
    model: GaussianModel,
    *,
    context_dim: int = 0,
    context_norm: float = 0.0,
    max_norm: float | None = None,
) -> PriorSpread:
    """See `gaussian_setting` for the arguments."""
    require_search(space)
    if not space.exact_when_linear:
        raise UnsupportedError("the space's search may be local, and the proof needs an exact one")
    schema, blocks = space.schema, 1 + whole_number("context_dim", context_dim, least=0)
    width = schema.dim + schema.sparse_width + sum(schema.levels)
    arms = width == 0
    dim = (width or schema.size or 0) * blocks
    stretch = 1 + positive("context_norm", context_norm, zero=True) ** 2
    norm = positive("max_norm", max_norm) if max_norm is not None else None
    longest = (1.0 if arms else norm or largest_norm(space)) ** 2 * stretch
    sds = np.asarray(model.prior_sd)
    if model.prior_cov is None and (sds.ndim == 0 or (arms and len(sds) == dim)):
        widest = float(sds.max()) ** 2
        variance, trace = longest * widest, float(np.mean(sds**2)) * dim
    else:
        limits.check_limit("parameters with a prior of their own", dim, limits.PARAMETERS)
        root = model.prior(dim)[1]
        trace = float((root**2).sum())
        if blocks > 1 or norm:
            variance = longest * float(np.linalg.norm(root, 2)) ** 2
        else:
            variance = (
                float((root**2).sum(axis=1).max()) if arms else largest_norm(space, root) ** 2
            )
    actions = math.inf if schema.size is None else schema.size
    return PriorSpread(dim, actions, math.sqrt(longest), variance, trace)


def gaussian_setting(
    space: Space,
    model: Linear,
    *,
    context_dim: int = 0,
    context_norm: float = 0.0,
    max_norm: float | None = None,
) -> GaussianSetting:
    """G2's constants. Contexts, if any, are `context_dim` numbers of norm up to `context_norm`.

    With `max_norm` they hold for any actions up to that length, if as many as the space has.
    """
    require_model(model, Linear)
    dim, actions, longest, variance, trace = prior_spread(
        space, model, context_dim=context_dim, context_norm=context_norm, max_norm=max_norm
    )
    return GaussianSetting(dim, actions, model.noise_sd, variance, longest**2 * trace)
