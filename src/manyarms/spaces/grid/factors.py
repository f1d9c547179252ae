"""The forms in which a factor is given: a list, a range, or a frame or file that describes it."""

import os
import reprlib
from collections.abc import Iterable, Mapping, Sized
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from manyarms.errors import InputError
from manyarms.limits import FACTORS, check_limit
from manyarms.spaces.grid.ranges import Range, read_range
from manyarms.tables.levels import LevelTable, described_lists, read_levels

LEVELS = 100_000

Level = str | float | bool | None
Factor = list[Level] | Range | LevelTable


class Listed(list[Level]):
    """Levels that have been read before, and are no more than they seem."""


def read_factors(given: Mapping[str, Any]) -> dict[str, Factor]:
    """Lists of SMILES, and of the amino acids at a site, come back described."""
    if not isinstance(given, Mapping) or not given:
        raise InputError('factors must be a dict of lists, such as {"temp": [20, 40]}')
    check_limit("factors of a grid", len(given), FACTORS)
    factors = {name: _factor(name, levels) for name, levels in given.items()}
    lists = {name: levels for name, levels in factors.items() if isinstance(levels, list)}
    unread = {name: levels for name, levels in lists.items() if type(given[name]) is not Listed}
    return factors | described_lists(unread)


def to_plain(factors: Mapping[str, Factor]) -> dict[str, Any]:
    """As lists, dicts, numbers, text and frames, to be stored."""

    def plain(factor: Factor) -> Any:
        if isinstance(factor, LevelTable):
            return factor.plain()
        return asdict(factor) if isinstance(factor, Range) else [*factor]

    return {name: plain(factor) for name, factor in factors.items()}


def from_plain(stored: Mapping[str, Any]) -> dict[str, Factor]:
    def factor(plain: Any) -> Factor:
        if not isinstance(plain, Mapping):
            return Listed(plain)
        return LevelTable.of(plain) if "frame" in plain else Range(**plain)

    return {name: factor(plain) for name, plain in stored.items()}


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
    return Listed(levels)
