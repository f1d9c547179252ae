"""The posterior for any space with contexts."""

from manyarms.protocols import Plan, Posterior, Schema

_FEW_INPUTS = 20


def start_contextual(schema: Schema, plan: Plan, binary: bool) -> Posterior:
    """Crossed effects, or for a continuous space one surface over action and context together."""
    inputs = schema.dim + schema.context_numbers + len(schema.context_levels)
    if schema.size is None and inputs <= _FEW_INPUTS:
        from manyarms.models.adaptive.surface.posterior import SurfacePosterior

        return SurfacePosterior(schema, plan, binary)
    from manyarms.models.adaptive.crossed.posterior import CrossedPosterior

    return CrossedPosterior(schema, plan, binary)
