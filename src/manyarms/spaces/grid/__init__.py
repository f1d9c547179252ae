"""Every combination of some factors' levels, searched without listing them."""

from manyarms.spaces.grid.ranges import Range
from manyarms.spaces.grid.space import Grid

__all__ = ["Grid", "Range"]
