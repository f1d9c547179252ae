"""The forms in which a factor is given: a list, a range, or a frame or file that describes it."""

import os
import reprlib
from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.spaces.grid.ranges import Range, read_range
from manyarms.tables.levels import LevelTable, described_lists, read_levels

FACTORS = 100
LEVELS = 100_000

Level = str | float | bool | None
Factor = list[Level] | Range | LevelTable


def read_factors(given: Mapping[str, Any]) -> dict[str, Factor]:
    """Lists of SMILES, and of the amino acids at a site, come back described."""
    if not isinstance(given, Mapping) or not given:
        raise InputError('factors must be a dict of lists, such as {"temp": [20, 40]}')
    check_limit("factors of a grid", len(given), FACTORS)
    factors = {name: _factor(name, levels) for name, levels in given.items()}
    lists = {name: levels for name, levels in factors.items() if isinstance(levels, list)}
    return factors | described_lists(lists)


def levels_of(factor: Factor) -> list[Level]:
    if isinstance(factor, Range):
        return [*factor.values()]
    return [*factor.names] if isinstance(factor, LevelTable) else factor


def _factor(name: Any, given: Any) -> Factor:
    if not isinstance(name, str):
        raise InputError(f"a factor's name must be text, not {name!r}")
    if isinstance(given, str):
        given = read_range(given) or given
    if isinstance(given, Range):
        return given
    is_path = isinstance(given, str) and bool(Path(given).suffix)
    if is_path or isinstance(given, os.PathLike | LevelTable) or hasattr(given, "columns"):
        return read_levels(given, name)
    return _checked_levels(f"factors[{name!r}]", given)


def _checked_levels(label: str, given: Any) -> list[Level]:
    if isinstance(given, str | bytes | set | frozenset) or not isinstance(given, Iterable):
        raise InputError(
            f"{label} must be a list of levels, a Range, a frame or a file's path, "
            f"not {reprlib.repr(given)}"
        )
    if isinstance(given, Sized):
        check_limit(f"levels of {label}", len(given), LEVELS, "Use a Range, or a Catalogue.")
    levels: list[Any] = [
        level.item() if isinstance(level, np.generic) else level
        for level in islice(given, LEVELS + 1)
    ]
    if not levels:
        raise InputError(f"{label} is empty; give it at least one level")
    seen = set()
    for place, level in enumerate(levels):
        if not isinstance(level, str | int | float | None) or level != level:
            raise InputError(f"{label}[{place}] is {level!r}; a level is text, a number or None")
        if level in seen:
            raise InputError(f"{label} has {level!r} twice; list each level once")
        seen.add(level)
    return levels
