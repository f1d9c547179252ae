"""Contexts as users give them, to numbers and category codes."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from manyarms import limits
from manyarms.checks import finite_array
from manyarms.errors import InputError
from manyarms.protocols import Contexts, Floats, Schema

SLOT = "slot"
_NUMBERS = (float, int, Real, np.bool_)


def _records(name: str, given: Any) -> list[Mapping[Any, Any]] | Floats:
    """A list of dicts, or a matrix with a row for each context."""
    if type(given) is dict or isinstance(given, Mapping):
        return [given]
    if hasattr(given, "columns"):
        import narwhals

        return [*narwhals.from_native(given, eager_only=True).iter_rows(named=True)]
    if isinstance(given, list | tuple) and any(isinstance(item, Mapping) for item in given[:1]):
        if not all(isinstance(item, Mapping) for item in given):
            raise InputError(f"{name} mixes dicts with other things")
        return [*given]
    matrix = np.atleast_2d(finite_array(name, given))
    if matrix.ndim > 2:
        raise InputError(f"{name} must be numbers or rows of numbers, not of shape {matrix.shape}")
    return matrix


def as_column(contexts: Any, count: int) -> Any:
    """A flat list of as many numbers as there are actions is one context for each."""
    flat = not isinstance(contexts, Mapping) and not hasattr(contexts, "columns")
    if flat and isinstance(contexts, Collection) and len(contexts) == count:  # noqa: SIM102
        if isinstance(next(iter(contexts)), Real):
            return finite_array("contexts", contexts, (count,))[:, None]
    return contexts


def _category(name: str, key: str, value: Any) -> str:
    """A missing category is a category too."""
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | Real | np.bool_):
        raise InputError(f"{name}[{key!r}] must be a number or text, not {value!r}")
    return str(value)


class ContextCoder:
    """The shape of a bandit's contexts, and the categories that it has observed.

    Contexts are arrays of one length, or dicts in which text is a category and all else a number.
    """

    def __init__(self, length: int = 0, numbers: Any = (), categories: Any = ()) -> None:
        self.length = length
        self.number_names: tuple[str, ...] = tuple(numbers)
        self.levels: dict[str, dict[str, int]] = {name: {} for name in categories}

    @classmethod
    def shaped_like(cls, name: str, given: Any, slots: bool) -> "ContextCoder":
        """The coder for contexts like these, with a slate's slot if `slots`."""
        records = np.empty((1, 0)) if given is None else _records(name, given)
        extra = [SLOT] if slots else []
        if isinstance(records, np.ndarray):
            limits.check_limit(f"length of {name}", records.shape[1], limits.COLUMNS)
            return cls(records.shape[1], (), extra)
        numeric: dict[str, bool] = {}
        for record in records:
            for key, value in record.items():
                if not isinstance(key, str):
                    raise InputError(f"{name} must have text for keys, not {key!r}")
                if value is not None and value == value:
                    numeric[key] = numeric.get(key, True) and isinstance(value, _NUMBERS)
        keys = sorted({key for record in records for key in record})
        limits.check_limit(f"keys of {name}", len(keys), limits.COLUMNS)
        numbers = [key for key in keys if numeric.get(key) and key != SLOT]
        return cls(len(numbers), numbers, sorted({*keys, *extra} - {*numbers}))

    @property
    def empty(self) -> bool:
        return not self.length and not self.levels

    def schema(self, space: Schema) -> Schema:
        """The space's schema with the contexts' shape."""
        return replace(
            space,
            context_numbers=self.length,
            context_levels=tuple(map(len, self.levels.values())),
            context_category_names=tuple(self.levels),
        )

    def vector(self, context: Any) -> Floats | None:
        """One context, if it is a sound float64 array of the right length: the quick case."""
        if not self.length:
            return None
        if (
            type(context) is np.ndarray
            and context.shape == (self.length,)
            and not self.number_names
        ):
            numbers = (
                context.astype(np.float64, casting="same_kind")
                if context.dtype.kind in "fiu"
                else None
            )
            if numbers is not None and math.hypot(*numbers.tolist()) <= limits.MAGNITUDE:
                return numbers
        return None

    def read(
        self, name: str, given: Any, count: int, slots: list[int] | None, *, learn: bool = False
    ) -> Contexts | None:
        """One context for all, or `count` of them. New categories get codes only if `learn`."""
        if given is None and (self.length or self.levels.keys() - {SLOT}):
            raise InputError(f"{name} is missing: this bandit's earlier calls had one")
        if slots is not None and SLOT not in self.levels:
            raise InputError("this bandit began without slates; start one with choose_slate")
        records = np.empty((1, 0)) if given is None else _records(name, given)
        texts: dict[str, list[str]] = {}
        if isinstance(records, np.ndarray):
            if self.length == 1 and records.shape == (1, count):
                records = records.T
            numbers = self._from_matrix(name, records)
        else:
            numbers, texts = self._from_dicts(name, records)
        if len(numbers) not in (1, count):
            raise InputError(f"{name} holds {len(numbers)} contexts; give one, or {count}")
        if self.empty:
            return None
        if slots is not None:
            texts[SLOT] = [*map(str, slots)]
            numbers = np.broadcast_to(numbers, (count, self.length)).copy()
        codes = []
        for key, known in self.levels.items():
            values = texts.get(key, [""])
            values = values if len(values) == len(numbers) else values * len(numbers)
            if learn:
                codes.append([known.setdefault(value, len(known)) for value in values])
                if len(known) > limits.LEVELS:
                    limits.check_limit(f"categories of {name}[{key!r}]", len(known), limits.LEVELS)
            else:
                codes.append([known.get(value, -1) for value in values])
        table = np.array(codes, np.int32).reshape(len(codes), len(numbers))
        return Contexts(numbers, np.ascontiguousarray(table.T))

    def _expected(self) -> str:
        if keys := [*self.number_names, *(key for key in self.levels if key != SLOT)]:
            return f"this bandit's contexts are dicts of {', '.join(keys)}"
        if self.length:
            return f"this bandit's contexts are arrays of length {self.length}"
        return "this bandit began without contexts"

    def _from_matrix(self, name: str, matrix: Floats) -> Floats:
        if matrix.shape[1] != self.length or self.number_names or self.levels.keys() - {SLOT}:
            raise InputError(f"{name} has length {matrix.shape[1]}, but {self._expected()}")
        return matrix

    def _from_dicts(
        self, name: str, records: list[Mapping[Any, Any]]
    ) -> tuple[Floats, dict[str, list[str]]]:
        known = {*self.number_names, *self.levels}
        if self.length != len(self.number_names):
            raise InputError(f"{name} is a dict, but {self._expected()}")
        numbers = []
        for row, record in enumerate(records):
            where = name if len(records) == 1 else f"{name}[{row}]"
            if unknown := record.keys() - known:
                raise InputError(f"{where} has {unknown.pop()!r}, but {self._expected()}")
            for key in self.number_names:
                value: Any = record.get(key)
                real = isinstance(value, _NUMBERS)
                if not real or not -limits.MAGNITUDE <= value <= limits.MAGNITUDE:
                    raise InputError(f"{where}[{key!r}] must be a finite number, not {value!r}")
                numbers.append(value)
        texts = {
            key: [
                value if type(value := record.get(key)) is str else _category(name, key, value)
                for record in records
            ]
            for key in self.levels
        }
        return np.array(numbers, np.float64).reshape(len(records), self.length), texts

    def sizes(self) -> list[int]:
        """How many levels each category has."""
        return [*map(len, self.levels.values())]

    def truncate(self, sizes: list[int]) -> None:
        """Forget the levels met since `sizes` was taken."""
        for known, size in zip(self.levels.values(), sizes, strict=True):
            while len(known) > size:
                known.popitem()

    def decode(self, contexts: Contexts) -> tuple[list[Any] | None, list[int] | None]:
        """The contexts and slots that `read` would take. An unmet category comes back as None."""
        columns: dict[str, list[Any]] = dict(
            zip(self.number_names, contexts.numbers.T.tolist(), strict=False)
        )
        for (key, known), codes in zip(self.levels.items(), contexts.codes.T, strict=True):
            columns[key] = np.array([*known, None], object)[codes].tolist()
        if self.length == len(self.number_names):
            rows = zip(*columns.values(), strict=True)
            return [dict(zip(columns, row, strict=True)) for row in rows], None
        slots = columns.get(SLOT, [None])
        return [*contexts.numbers], [*map(int, slots)] if all(slots) else None

    def dumps(self) -> str:
        return json.dumps(
            [self.length, self.number_names, {k: [*v] for k, v in self.levels.items()}]
        )

    @classmethod
    def loads(cls, text: str) -> "ContextCoder":
        length, numbers, levels = json.loads(text)
        coder = cls(length, numbers)
        coder.levels = {k: {level: code for code, level in enumerate(v)} for k, v in levels.items()}
        return coder
