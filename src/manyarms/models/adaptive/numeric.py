"""The posterior for a space whose columns are all numbers."""

from manyarms.protocols import Plan, Posterior, Schema

_FEW_COLUMNS = 10
_FEW_ROWS = 64
_FEW_DIMENSIONS = 64


def start_numeric(schema: Schema, plan: Plan, binary: bool) -> Posterior:
    """A surface that can peak anywhere, or for a wide catalogue a line on the fast search."""
    if schema.size is None:
        bends = schema.dim <= _FEW_DIMENSIONS
    else:
        # A line can rank a handful of rows in any order only if they do not outnumber its weights.
        bends = schema.dim <= _FEW_COLUMNS or schema.dim + 1 < schema.size <= _FEW_ROWS
    if bends:
        from manyarms.models.adaptive.surface.posterior import SurfacePosterior

        return SurfacePosterior(schema, plan, binary)
    from manyarms.models.adaptive.wide import WidePosterior

    return WidePosterior(schema, plan, binary)
