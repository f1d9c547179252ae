"""Checking rewards before anything learns from them."""

from typing import Any

import numpy as np

from manyarms import limits
from manyarms.checks import finite_array
from manyarms.errors import InputError
from manyarms.protocols import Floats


def _per_action(name: str, given: Any, count: int) -> Floats:
    if count == 1 and type(given) in (float, int) and abs(given) <= limits.MAGNITUDE:
        return np.array([given], np.float64)
    try:
        kind = np.asarray(given).dtype.kind
    except ValueError:  # ragged, which `finite_array` explains
        kind = "O"
    if kind in "USMm":
        raise InputError(f"{name} must be numbers, not text or dates")
    values = finite_array(name, given)
    if values.ndim == 0 and (count == 1 or name == "trials"):
        return np.full(count, values)
    if values.shape != (count,):
        raise InputError(f"{name} has shape {values.shape}, but there are {count} actions")
    return values


def read_rewards(
    name: str, totals: Any, trials: Any, count: int, binary: bool
) -> tuple[Floats, Floats | None]:
    """Each observation's total reward, and its number of trials unless all are single."""
    rewards = _per_action(name, totals, count)
    counts = None if trials is None else _per_action("trials", trials, count)
    if counts is not None and (wrong := (counts < 1) | (counts % 1 != 0)).any():
        row = int(wrong.argmax())
        raise InputError(f"trials[{row}] is {counts[row]:g}; it must be a whole number from 1 up")
    if binary and (count > 1 or counts is not None or rewards.tolist() not in ([0], [1])):
        most = 1 if counts is None else counts
        if (wrong := (rewards < 0) | (rewards > most) | (rewards != np.rint(rewards))).any():
            row = int(wrong.argmax())
            raise InputError(
                f"{name}{f'[{row}]' if count > 1 else ''} is {rewards[row]:g}, but this model's "
                "rewards are 0 or 1. For counts, give the successes, and the total as trials="
            )
    return rewards, counts
