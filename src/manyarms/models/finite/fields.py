"""The checks on `Finite`'s arguments. Each leaves an already checked value as it is."""

from typing import Any

import numpy as np

from manyarms.checks import finite_array
from manyarms.errors import InputError
from manyarms.protocols import Bools, Floats

TIE = 1e-12
"""Means or scores this close, relative to their scale, count as equal."""
_TYPED_SUM = 1e-6


def filled(name: str, value: Any, *ranks: int) -> Floats:
    """A finite array with one of these numbers of axes, none of them empty."""
    array = finite_array(name, value)
    if array.ndim not in ranks or array.size == 0:
        wanted = " or ".join(map(str, ranks))
        raise InputError(f"{name} must have {wanted} axes, none empty, not shape {array.shape}")
    return array


def _first(name: str, wrong: Bools) -> tuple[str, tuple[int, ...]]:
    where = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return name + (f"[{', '.join(map(str, where))}]" if where else ""), where


def laws(name: str, value: Any, shape: tuple[int | None, ...]) -> Floats:
    """Probabilities that sum to 1 along the last axis."""
    array = finite_array(name, value, shape)
    if (array < 0).any():
        entry, where = _first(name, array < 0)
        raise InputError(f"{entry} is {array[where]:g}; a probability cannot be negative")
    sums = array.sum(axis=-1)
    misses = np.abs(sums - 1)
    if (misses > _TYPED_SUM).any():
        entry, where = _first(name, misses > _TYPED_SUM)
        raise InputError(f"{entry} sums to {sums[where]:.9g}, not 1; divide it by its sum")
    return array / sums[..., None] if (misses > TIE).any() else array


def check_between(name: str, means: Floats, rewards: Floats) -> None:
    """Refuse means that two outcomes with these rewards cannot have."""
    low, high = rewards
    slack = _TYPED_SUM * (high - low)
    if not low - slack <= means.min(initial=high) <= means.max(initial=high) <= high + slack:
        entry, where = _first(name, ~((low - slack <= means) & (means <= high + slack)))
        raise InputError(
            f"{entry} is {means[where]:g}, but each reward is {low:g} or {high:g}; give "
            "noise_sd for Gaussian rewards, or rewards=(low, high) for a wider pair"
        )


def level_ties(means: Floats, scale: Floats | float) -> Floats:
    """Raise each row's nearly best means to its best, so that every search takes the first."""
    top = means.max(axis=1, keepdims=True)
    return np.where(means >= top - TIE * scale, top, means)
