"""A factor's levels as the user typed them, before binary rounding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from manyarms.limits import MAGNITUDE
from manyarms.tables.conditions.values import ROUNDING, compare, of_list


def as_meant(levels: Sequence[Any]) -> list[Any]:
    """The levels with the error of float32 or of repeated addition removed.

    A float32's 0.1 is 0.10000000149, and the 0 of `np.arange(-1, 1, 0.1)` is -2e-16.
    """
    floats = np.array([level for level in levels if type(level) is float])
    if not len(floats) or not np.isfinite(floats).all() or not floats.any():
        return [*levels]
    with np.errstate(over="ignore"):
        short = np.array([float(f"{level:.6g}") for level in floats])
        single = (short.astype(np.float32) == floats) | (np.floor(floats) == floats)
        meant = np.where(np.floor(floats) == floats, floats, short) if single.all() else floats
        steps = np.diff(np.sort(meant))
    # In evenly spaced levels, each step may add the rounding of the largest.
    slack = ROUNDING * np.abs(meant).max() * len(steps)
    if len(steps) > 1 and np.ptp(steps) <= slack < steps.min() / 1000:
        digits = -math.ceil(math.log10(slack)) - 4
        short = np.array([round(level, digits) for level in meant.tolist()])
        meant = np.where(np.abs(short - meant) <= slack, short, meant)
    replaced = dict(zip(floats.tolist(), meant.tolist(), strict=True))
    return [replaced[level] if type(level) is float else level for level in levels]


def equal_level(meant: Sequence[Any], typed: Any) -> int | None:
    """The position of the level that is the number `typed` but for rounding."""
    typed = typed.item() if isinstance(typed, np.generic) else typed
    if not isinstance(typed, int | float) or not abs(typed) < MAGNITUDE:
        return None
    levels = of_list([level if type(level) in (int, float) else np.nan for level in meant])
    number = of_list(as_meant([typed]))
    equal = np.flatnonzero(compare(levels, "=", number).yes)
    # What is left of 0.1 + 0.2 − 0.3 is rounding beside the other levels, though not beside 0.
    sizes = np.abs(levels.values[np.abs(levels.values) > 0])
    if len(sizes) and abs(typed) <= min(ROUNDING * sizes.max(), sizes.min() / 1e6):
        equal = np.flatnonzero(levels.values == 0)
    return int(equal[0]) if len(equal) == 1 else None
