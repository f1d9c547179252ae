"""Which features actions and contexts get, and which of them share a variance."""

import numpy as np

from manyarms.models.adaptive.gauges import centre_and_scale, column_gauge
from manyarms.protocols import Floats, Ints, Schema
from manyarms.scores.crossed import Side

_ITEM_EFFECTS_UP_TO = 10_000
_SQUARED_ACTION_COLUMNS = 8
_SQUARED_CONTEXT_COLUMNS = 4
_CONTEXT_CUT = 8.0
_COMBINED = 0.25


def wants_items(schema: Schema) -> bool:
    """Whether each row gets effects of its own. A long catalogue makes do with its columns."""
    bare = not schema.dim and not schema.levels
    return bare or (schema.listed and (schema.size or 0) <= _ITEM_EFFECTS_UP_TO)


def action_side(schema: Schema, gauge: Floats, items: bool) -> Side:
    squares = schema.listed and 0 < schema.dim <= _SQUARED_ACTION_COLUMNS
    return Side(gauge, squares, (*schema.levels, *[schema.size or 0] * items), items)


def context_side(schema: Schema, gauge: Floats, combined: tuple[int, ...]) -> Side:
    squares = schema.context_numbers <= _SQUARED_CONTEXT_COLUMNS
    return Side(gauge, squares, (*schema.context_levels, *combined))


def action_gauge(schema: Schema) -> Floats:
    return np.array([*column_gauge(schema), np.full(schema.dim, np.inf)])


def context_gauge(numbers: Floats) -> Floats:
    return np.array([*centre_and_scale(numbers), np.full(numbers.shape[1], _CONTEXT_CUT)])


def terms(side: Side, pooled: bool, combined: int = 0) -> tuple[Ints, Floats]:
    """Each slot's term, and each term's share of the side's variance, per feature.

    Term 0 is the constant. If `pooled` the numbers make one term and their squares another.
    The last `combined` columns are combinations of the others, and are expected to matter less.
    """
    runs = [side.dim] * (side.dim > 0) if pooled else [1] * side.dim
    numeric = [1 / max(side.dim, 1)] * len(runs)
    shares = numeric + [share / 2 for share in numeric] * side.squares
    shares += [1.0] * (len(side.levels) - combined) + [_COMBINED / max(combined, 1)] * combined
    lengths = [1, *runs * (1 + side.squares), *np.diff(side.offsets)]
    kinds = max((side.dim > 0) + len(side.levels) - combined, 1)
    slots = np.repeat(np.arange(len(lengths)), lengths)
    return slots, np.array([1.0, *np.divide(shares, kinds)])
