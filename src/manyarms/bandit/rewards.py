"""Checking rewards before anything learns from them."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.bandit.context_keys import is_missing
from manyarms.checks import finite_array
from manyarms.errors import InputError
from manyarms.protocols import Floats, Ints
from manyarms.tables import rewards as cells
from manyarms.tables.table import Table


def _per_action(name: str, given: Any, count: int) -> Floats:
    if count == 1 and type(given) in (float, int) and abs(given) <= limits.MAGNITUDE:
        return np.array([given], np.float64)
    try:
        kind = np.asarray(given).dtype.kind
    except ValueError:  # ragged, which `finite_array` explains
        kind = "O"
    if kind in "USMm":
        raise InputError(f"{name} must be numbers or limits such as '<5', not text or dates")
    values = finite_array(name, given)
    if values.ndim == 0 and (count == 1 or name == "trials"):
        return np.full(count, values)
    if values.shape != (count,):
        raise InputError(f"{name} has shape {values.shape}, but there are {count} actions")
    return values


def written_results(name: str, given: Any) -> tuple[Floats, Ints] | None:
    """The values and `Observations.censored` of results of which some are text, or else None.

    A value that is missing is NaN.
    """
    if isinstance(given, str):
        given = [given]
    elif not np.iterable(given):
        return None
    elif isinstance(given, pl.Series):
        given = given.to_list() if given.dtype in (pl.String, pl.Object) else []
    elif getattr(getattr(given, "dtype", None), "kind", "O") not in "OUT":
        return None
    if not isinstance(given, Collection) or not any(isinstance(cell, str) for cell in given):
        return None
    texts = [None if is_missing(cell) else str(cell) for cell in given]
    read = cells.read_rewards(Table(pl.DataFrame({name: texts}), name), name, limits=True)
    if read.failed.any():
        raise InputError(f"{name}[{read.failed.argmax()}] says that the test failed; call fail")
    return read.values, read.censored


def read_censoring(name: str, totals: Any, censored: Any, count: int) -> tuple[Any, Ints | None]:
    """The totals without signs such as that of "<5", and `Observations.censored`."""
    if type(totals) is not float and (written := written_results(name, totals)):
        if censored is not None:
            raise InputError(f"give {name} as numbers with censored=, or as text without it")
        if written[1].any():
            return written
    if censored is None:
        return totals, None
    signs = _per_action("censored", censored, count)
    if not np.isin(signs, (-1, 0, 1)).all():
        raise InputError("censored must be -1 for at most, 1 for at least, and otherwise 0")
    return totals, signs.astype(np.int64) if signs.any() else None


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
