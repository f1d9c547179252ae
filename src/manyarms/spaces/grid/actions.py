"""Actions as users give them, on the grid or off it, to rows of features; and back."""

import json
import reprlib
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from manyarms.errors import InputError, UnknownError
from manyarms.features import molecules
from manyarms.limits import MAGNITUDE
from manyarms.protocols import Bools, Codes, Floats, Ints
from manyarms.spaces.grid.factors import Level
from manyarms.spaces.grid.layout import Layout
from manyarms.spaces.grid.rounding import equal_level
from manyarms.tables.levels import LevelTable
from manyarms.tables.spelling import near_miss

Strangers = dict[int, dict[Level, int]]
"""For each category, the code of each level that only results have had."""


def to_text(strangers: Strangers) -> str:
    return json.dumps([[factor, [*codes.items()]] for factor, codes in strangers.items()])


def from_text(text: str) -> Strangers:
    return {factor: dict(codes) for factor, codes in json.loads(text)}


class Reading(NamedTuple):
    numbers: Floats
    digits: Codes
    """-1 for a number between levels. A level that the grid lacks has a code past its own."""
    on_grid: Bools
    strangers: Strangers
    """With any that these actions brought."""


class Reader:
    """Finds the level that each value means."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._codes = [{level: code for code, level in enumerate(each)} for each in layout.levels]

    def read(self, actions: Any, label: str, strangers: Strangers | None) -> Reading:
        """Dicts or a frame, whose other keys are ignored. With no `strangers`, none is off it."""
        if hasattr(actions, "columns"):
            import narwhals

            actions = narwhals.from_native(actions, eager_only=True).iter_rows(named=True)
        if isinstance(actions, Mapping | str) or not np.iterable(actions):
            raise InputError(f"{label} must be a list of dicts or a frame, not {actions!r}")
        layout, listed = self._layout, [*actions]
        digits = np.empty((len(listed), len(layout.names)), np.int32)
        between: dict[tuple[int, int], float] = {}
        known = {factor: dict(codes) for factor, codes in (strangers or {}).items()}
        for place, action in enumerate(listed):
            row = self.plain_digits(action)
            for factor in [at for at, code in enumerate(row) if code < 0] if -1 in row else ():
                name = f"{label}[{place}]" if label != "action" else label
                value = self._value(action, factor, name)
                row[factor] = self._code(factor, value)
                if row[factor] < 0 and strangers is None:
                    raise self._refusal(factor, value, name)
                if row[factor] < 0 and factor in layout.numbers:
                    between[place, factor] = self._number(factor, value, name)
                elif row[factor] < 0:
                    row[factor] = self._stranger(factor, value, name, known.setdefault(factor, {}))
            digits[place] = row
        numbers = np.empty((len(digits), len(layout.numbers)))
        for column, (factor, levels) in enumerate(layout.numbers.items()):
            numbers[:, column] = levels[digits[:, factor]]
            off = np.flatnonzero(digits[:, factor] < 0).tolist() if between else []
            numbers[off, column] = [between[place, factor] for place in off]
        return Reading(numbers, digits, is_on_grid(layout, digits), known)

    def plain_digits(self, action: Any) -> list[int]:
        """The code of each value that is a level to the letter, and otherwise -1."""
        try:
            pairs = zip(self._layout.names, self._codes, strict=True)
            if isinstance(action, Mapping):
                return [codes.get(action[name], -1) for name, codes in pairs]
        except (KeyError, TypeError):
            pass
        return [-1] * len(self._codes)

    def _value(self, action: Any, factor: int, label: str) -> Any:
        layout = self._layout
        if not isinstance(action, Mapping):
            example = layout.actions(np.zeros((1, len(layout.names)), np.int32))[0]
            raise InputError(f"{label} must be a dict such as {example}, not {action!r}")
        if (name := layout.names[factor]) not in action:
            raise UnknownError(f"{label} lacks the factor {name!r}; give a level for each")
        value = action[name]
        value = value.item() if isinstance(value, np.generic) else value
        return float(value) if isinstance(value, Decimal | Fraction) else value

    def _code(self, factor: int, value: Any) -> int:
        """Of the level that is `value` but for rounding or a molecule's spelling, or -1."""
        layout, codes = self._layout, self._codes[factor]
        given = layout.factors[layout.names[factor]]
        if isinstance(given, LevelTable) and (isinstance(value, str) or _is_number(value)):
            value = given.find([_spelt(value)])[0]
        if isinstance(value, Level) and value in codes:
            return codes[value]
        if not layout.ranged[factor]:
            code = equal_level(layout.meant[factor], value)
            return -1 if code is None else code
        if not _is_number(value):
            return -1
        levels = layout.numbers[factor]
        level = levels[code := int(nearest(levels, np.array([value], float))[0])]
        with np.errstate(over="ignore"):
            single = float(np.float32(level))
        return code if value == single or abs(value - level) < 1e-9 * np.ptp(levels[:2]) else -1

    def _number(self, factor: int, value: Any, label: str) -> float:
        if not _is_number(value):
            raise self._refusal(factor, value, label, "give a finite number")
        return float(value)

    def _stranger(self, factor: int, value: Any, label: str, known: dict[Level, int]) -> int:
        """The code of a level that the grid lacks, unless it looks like a slip or a blank."""
        layout = self._layout
        given, levels = layout.factors[layout.names[factor]], layout.levels[factor]
        is_name = _is_number(value) or (isinstance(value, str) and value.strip())
        if not is_name or [*map(type, levels[:3])] == [bool, bool]:
            raise self._refusal(factor, value, label)
        if value not in known:
            # One letter makes another molecule.
            are_smiles = isinstance(given, LevelTable) and given.molecule == given.frame.columns[0]
            if are_smiles and molecules.has_rdkit() and molecules.parse(str(value)) is None:
                raise self._refusal(factor, value, label, "give a valid SMILES")
            spelt = {} if are_smiles else {_spelt(level): level for level in levels}
            if (meant := near_miss(_spelt(value), spelt)) is not None:
                advice = f"that may be a slip for {spelt[meant]!r}. Spell it so, or name it apart"
                raise self._refusal(factor, value, label, advice)
            known[value] = len(levels) + len(known)
        return known[value]

    def _refusal(self, factor: int, value: Any, label: str, advice: str = "") -> UnknownError:
        layout = self._layout
        name, levels = layout.names[factor], reprlib.repr(layout.levels[factor])
        advice = advice or f"give one of the grid's levels, {levels}"
        return UnknownError(f"{label} has {name} = {value!r}; {advice}")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= MAGNITUDE


def is_on_grid(layout: Layout, digits: Codes) -> Bools:
    return np.asarray(((digits >= 0) & (digits < layout.counts)).all(axis=1))


def _spelt(level: Level) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)


def nearest(levels: Floats, values: Floats) -> Ints:
    """The position of the level that is nearest to each value, in sorted levels."""
    return np.asarray(((levels[1:] + levels[:-1]) / 2).searchsorted(values))
