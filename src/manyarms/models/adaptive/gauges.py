"""Standard units for numeric columns."""

import numpy as np

from manyarms.protocols import Floats, Schema

_SURVEYED_CELLS = 1 << 22


def centre_and_scale(numbers: Floats) -> Floats:
    """Each column's mean, and 1 ÷ its standard deviation or 0 if it is constant."""
    offsets = numbers - numbers[0].astype(np.float64)
    sd = offsets.std(axis=0)
    scale = np.divide(1, sd, np.zeros(len(sd)), where=sd > 0)
    return np.array([numbers[0] + offsets.mean(axis=0), scale])


def column_gauge(schema: Schema) -> Floats:
    """`centre_and_scale` of a space's columns, except for those with one or two values.

    A flag is scaled by its step, or a rare one would count for far more than a common one.
    A constant column gets a typical scale, as rows added later may differ in it.
    """
    if not schema.dim:
        return np.empty((2, 0))
    numbers = schema.sample().numbers
    numbers = numbers[:: 1 + numbers.size // _SURVEYED_CELLS]
    centre, scale = gauge = centre_and_scale(numbers)
    low, high = numbers.min(axis=0), numbers.max(axis=0)
    flags = ((numbers == low) | (numbers == high)).all(axis=0) & (scale > 0)
    scale[flags] = 2 / (high.astype(np.float64) - low)[flags]
    typical = 1 / np.median(scale[scale > 0]) if scale.any() else 1.0
    scale[scale == 0] = 1 / np.maximum(np.abs(centre[scale == 0]), typical)
    return gauge
