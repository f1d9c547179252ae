"""How actions and contexts become the coordinates of the process."""

import numpy as np

from manyarms.kernels.random import normals
from manyarms.models.adaptive.surface.evidence import NOISE, RESIDUAL, Guess
from manyarms.protocols import Contexts, Floats, Ints, Plan, Schema, Stream
from manyarms.scores.smooth import Frame

_QUANTILES = 33
_SURVEYED_ROWS, _MEASURED_ROWS = 20_000, 1024
_AXES = 8
"""Coordinates for each categorical context."""
_LENGTH, _LISTED_LENGTH = 0.3, 1.5
_FIXED = 1e-6
FEW_COLUMNS = 10
"""Up to this many, a k-d tree keeps neighbours together."""


def width(schema: Schema) -> int:
    return schema.dim + schema.context_numbers + _AXES * len(schema.context_levels)


def settings(contexts: Contexts) -> Floats:
    """The numbers, then each category as a corner of a simplex. An unmet one lies at 0."""
    parts = [contexts.numbers]
    for codes in contexts.codes.T:
        levels, places = np.unique(codes, return_inverse=True)
        parts.append(np.array([*map(_corner, levels.tolist())])[places])
    return np.hstack(parts)


def _corner(level: int) -> Floats:
    """Later levels take random directions, which are nearly at right angles too."""
    if level < _AXES:
        return np.where(np.arange(_AXES) == level, 0.5**0.5, 0.0)
    direction = normals(Stream(0, level), 1, _AXES)[0]
    corner: Floats = direction / np.sqrt(2 * direction @ direction)
    return corner


def scatters(schema: Schema, frame: Frame) -> Floats:
    """The summed variances of a catalogue's straight columns, and of its bent ones. Else 0."""
    if not schema.listed:
        return np.zeros(2)
    numbers = schema.sample().numbers
    numbers = numbers[:: 1 + len(numbers) // _MEASURED_ROWS]
    return np.array([place(numbers).var(axis=0).sum() for place in (frame.straight, frame.bent)])


def survey(schema: Schema) -> Floats:
    """Quantiles of each column of a catalogue; for any other space, just its two ends."""
    numbers = schema.sample().numbers
    ends = np.array([numbers.min(axis=0), numbers.max(axis=0)], np.float64)
    if not schema.listed:
        return ends
    quantiles = np.empty((_QUANTILES, schema.dim))
    for column, values in enumerate(numbers[:: 1 + len(numbers) // _SURVEYED_ROWS].T):
        distinct = np.union1d(values, ends[:, column])
        quantiles[:, column] = np.quantile(distinct, np.linspace(0, 1, _QUANTILES))
    return quantiles


def frame(schema: Schema, quantiles: Floats, points: Floats) -> Frame:
    """Actions are measured by their `survey`, and numeric contexts by their range in `points`."""
    met = points[:, schema.dim : schema.dim + schema.context_numbers]
    met = met if len(met) else np.zeros((1, schema.context_numbers))
    corners = np.full(_AXES * len(schema.context_levels), 0.5)
    low = np.concatenate([quantiles[0], met.min(axis=0), -corners])
    span = np.concatenate([quantiles[-1], met.max(axis=0), corners]) - low
    scale = np.divide(1, span, np.zeros(len(span)), where=span > 0)
    return Frame(low + span / 2, scale, quantiles if schema.listed else quantiles[:0], schema.dim)


def guess(
    schema: Schema, plan: Plan, varying: int, scatters: Floats, signal: float | None
) -> Guess:
    """The prior of the logs. For clicks the noise is 1, and `signal` is a guess at the rest."""
    numeric, categories = schema.dim + schema.context_numbers, len(schema.context_levels)
    columns = max(varying, 1) + schema.context_numbers + categories
    ties = np.repeat(np.arange(numeric + categories), [1] * numeric + [_AXES] * categories)
    trends = [1 / columns, 2 / columns, 2 / max(varying * (columns - varying), 1)]
    variances = np.array([1.0, *trends, 0.05, 0.02 if schema.listed else 1e-12])
    sds = np.array([1.5, 2.0, 2.0, 2.0, 2.5, 2.5 if schema.listed else _FIXED])
    length = _LENGTH * columns**0.5
    if scatters.all():
        # A table's columns may be skewed or sparse, and fill little of their ranges.
        variances[:2], length = (0.5, 0.5 / scatters[0]), _LISTED_LENGTH * scatters[1] ** 0.5
    if plan.once and schema.listed:
        # Without repeats, nothing tells noise from a row's residual, and both count as the row's.
        variances[[NOISE, RESIDUAL]], sds[RESIDUAL] = (0.003, 0.15), 1.2
    if signal is not None:
        variances *= signal
        variances[NOISE], sds[NOISE] = 1.0, _FIXED
    lengths = [length] * numeric + [2.0] * categories
    return Guess(np.log([*variances, *lengths]), np.append(sds, [0.8] * len(lengths)), ties)


def tree_order(places: Floats) -> Ints:
    """Row numbers as the leaves of a k-d tree."""
    from scipy.spatial import KDTree

    return np.asarray(KDTree(places, leafsize=8, compact_nodes=False).indices, np.int64)
