"""The posterior for a space whose columns are all numbers."""

from manyarms.models.adaptive.surface.layout import FEW_COLUMNS
from manyarms.protocols import Plan, Posterior, Schema

_FEW_DIMENSIONS = 64
_SCREENED_COLUMNS, _SCREENED_CELLS = 256, 1 << 22


def start_numeric(schema: Schema, plan: Plan, binary: bool) -> Posterior:
    """A surface that can peak anywhere, or for a wide catalogue a line on the fast search."""
    if schema.size is None:
        bends = schema.dim <= _FEW_DIMENSIONS
    else:
        # In a screen each test is dear, and a scan of every row is cheap beside it.
        scanned = schema.dim <= _SCREENED_COLUMNS and schema.size * schema.dim <= _SCREENED_CELLS
        bends = schema.dim <= FEW_COLUMNS or (plan.once and schema.listed and scanned)
    if bends:
        from manyarms.models.adaptive.surface.posterior import SurfacePosterior

        return SurfacePosterior(schema, plan, binary)
    from manyarms.models.adaptive.wide import WidePosterior

    return WidePosterior(schema, plan, binary)
