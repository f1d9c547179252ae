"""The keys that a bandit's contexts have had, and reading contexts by them."""

import math
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from manyarms import limits
from manyarms.checks import finite_array
from manyarms.errors import InputError
from manyarms.protocols import Floats

SLOT = "slot"
_NUMBERS = (float, int, Real, np.bool_)
_ONE_NUMBER = struct.Struct("d").pack
_TEXT, _FLOAT = frozenset({str}), np.dtype(np.float64)

Records = list[Mapping[Any, Any]]


def as_records(name: str, given: Any, gaps: bool) -> Records | Floats:
    """A list of dicts, or a matrix with a row for each context, which may hold NaN if `gaps`."""
    if isinstance(given, Mapping):
        return [given]
    if given is None:
        return [{}]
    if hasattr(given, "columns"):
        import narwhals

        return [*narwhals.from_native(given, eager_only=True).iter_rows(named=True)]
    if isinstance(given, list | tuple):
        present: Iterator[Any] = (item for item in given if item is not None)
        first: Any = next(present, None)
        if isinstance(first, Mapping):
            if not all(type(item) is dict or isinstance(item, Mapping) for item in present):
                raise InputError(f"{name} mixes dicts with other things")
            return [item or {} for item in given]
        if gaps and is_list(first):
            given = [[None] * len(first) if item is None else item for item in given]
    matrix = np.atleast_2d(finite_array(name, given, missing=gaps))
    if matrix.ndim > 2:
        raise InputError(f"{name} must be numbers or rows of numbers, not of shape {matrix.shape}")
    return matrix if matrix.shape[1] else [{}] * len(matrix)


def as_column(contexts: Any, count: int) -> Any:
    """A flat list of as many numbers as there are actions is one context for each."""
    flat = not isinstance(contexts, Mapping) and not hasattr(contexts, "columns")
    if flat and isinstance(contexts, Collection) and len(contexts) == count:  # noqa: SIM102
        if isinstance(next((item for item in contexts if item is not None), None), Real):
            return [[item] for item in contexts]
    return contexts


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))


def is_missing(value: Any) -> bool:
    """Whether it is None, NaN or an empty list."""
    try:
        return value is None or (not len(value) if is_list(value) else bool(value != value))
    except TypeError:  # pandas' NA is neither equal to itself nor unequal
        return True


def _category(name: str, key: str, value: Any) -> str | None:
    if type(value) is str:
        return value
    if is_missing(value):
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | Real | np.bool_):
        raise InputError(f"{name}[{key!r}] must be a number or text, not {value!r:.80}")
    return str(value)


def _has_value(value: Any) -> bool:
    return (
        any(map(_has_value, value)) if type(value) is list else value is not None and value == value
    )


class Reading(NamedTuple):
    """n checked contexts, with the columns of `keys`."""

    keys: "Keys"
    numbers: Floats
    """n × numbers. A missing one is NaN."""
    texts: list[list[str | None]]
    """n × categories. A missing one is None."""

    def as_given(self) -> tuple[list[Any] | None, list[int] | None]:
        """Contexts and slots that would be read as these. A dict holds its slot, as text."""
        keys, rows = self.keys, []
        if keys.array:
            slots = [int(row[0]) for row in self.texts if row and row[0]]
            return None if np.isnan(self.numbers).all() else [*self.numbers], slots or None
        for numbers, texts in zip(self.numbers.tolist(), self.texts, strict=True):
            values = [
                numbers[at if keys.sizes[key] else at.start] for key, at in keys.spans.items()
            ]
            pairs = zip(keys.blank, values + texts, strict=True)
            rows.append({key: it for key, it in pairs if _has_value(it)})
        return rows if any(rows) else None, None


class Keys:
    """Which keys hold numbers and which categories. It never changes: `widened` gives new ones.

    Args:
        array: the length of contexts that are arrays, or else 0.
        sizes: for each key of numbers, the length of its list, or 0 for a lone number.
        flexible: whether keys may be added, numbers may be missing and values may be lists.
    """

    def __init__(
        self, flexible: bool, array: int = 0, sizes: Any = (), categories: Iterable[str] = ()
    ) -> None:
        self.flexible, self.array, self.categories = flexible, array, (*categories,)
        self.sizes: dict[str, int] = dict(sizes)
        self.spans: dict[str, slice] = {}
        """Each key's columns among the numbers."""
        self.length = array
        for key, size in self.sizes.items():
            self.spans[key] = slice(self.length, self.length + max(size, 1))
            self.length = self.spans[key].stop
        self.blank: dict[str, Any] = dict.fromkeys([*self.sizes, *self.categories])
        self._lists, self._format = any(self.sizes.values()), f"{self.length}d"
        # One key is asked for again, since a getter of a lone key gives no tuple.
        self._values = itemgetter(*self.blank, next(iter(self.blank), None))

    def arguments(self) -> list[Any]:
        """The arguments of its constructor, as plain data for JSON."""
        return [self.flexible, self.array, self.sizes, self.categories]

    def number_names(self) -> list[str]:
        """As `Schema.context_number_names` has them."""
        sizes = {"": self.array} if self.array else self.sizes
        return [
            f"{key}[{at}]" if size else key
            for key, size in sizes.items()
            for at in range(size or 1)
        ]

    def widened(self, name: str, records: Records | Floats, slots: bool) -> "Keys":
        """With the new keys of these contexts last, and the slot if `slots`. Itself, if none."""
        array, kinds = self.array, dict[str, int | None]()
        if isinstance(records, np.ndarray):
            if not self.length and self.blank.keys() <= {SLOT}:
                array = records.shape[1]
            limits.check_limit(f"length of {name}", array, limits.COLUMNS)
        elif not array:
            for record in records:
                for key in record.keys() - self.blank.keys():
                    self._note_kind(name, key, record[key], kinds)
        if SLOT in kinds or (slots and SLOT not in self.blank):
            kinds[SLOT] = None
        if array == self.array and not kinds:
            return self
        sizes = {key: size for key in sorted(kinds) if (size := kinds[key]) is not None}
        categories = [*self.categories, *sorted(kinds.keys() - sizes)]
        wider = Keys(self.flexible, array, self.sizes | sizes, categories)
        limits.check_limit(
            f"keys of {name}", wider.length - array + len(categories), limits.COLUMNS
        )
        return wider

    def _note_kind(self, name: str, key: Any, value: Any, kinds: dict[str, int | None]) -> None:
        """A kind is a size, as in `sizes`, or None for a category. Any text makes a category."""
        if not isinstance(key, str):
            raise InputError(f"{name} must have text for keys, not {key!r}")
        if is_missing(value):
            return
        if self.flexible and is_list(value):
            kinds.setdefault(key, len(value))
        elif isinstance(value, _NUMBERS):
            kinds.setdefault(key, 0)
        else:
            kinds[key] = None

    def records(self, name: str, given: Any, count: int) -> Records | Floats:
        """One context for all, or `count` of them. If each is one number, a flat list will do."""
        if type(given) is dict:  # far quicker than asking whether it is a Mapping
            return [given]
        records = as_records(name, given, self.flexible)
        if self.array == 1 and isinstance(records, np.ndarray) and records.shape == (1, count):
            return records.T
        if len(records) not in (1, count):
            raise InputError(f"{name} holds {len(records)} contexts; give one, or {count}")
        return records

    def read(self, name: str, records: Records | Floats) -> Reading:
        """Check contexts, with new keys if it is flexible."""
        if isinstance(records, np.ndarray):
            keys = self.widened(name, records, False) if self.flexible else self
            if records.shape[1] != keys.array:
                raise InputError(f"{name} has length {records.shape[1]}, but {self._expected()}")
            return Reading(keys, records, [[None] * len(keys.categories)] * len(records))
        count, surveyed = len(records), False
        if self.array:
            if any(records) or not self.flexible:
                raise InputError(f"{name} is a dict, but {self._expected()}")
            return self.read(name, np.full((count, self.array), np.nan))
        split, end, data, texts = len(self.sizes), len(self.blank), bytearray(), []
        last, packed = None, b""
        for row, record in enumerate(records):
            if record is last:  # as for the results of one slate
                data += packed
                texts.append(texts[-1])
                continue
            where = name if count == 1 else f"{name}[{row}]"
            # Merging puts the values in the columns' order, with any unknown ones last.
            values = [*{**self.blank, **record}.values()]
            if len(values) > end and not surveyed:
                if not self.flexible:
                    unknown = next(key for key in record if key not in self.blank)
                    raise InputError(f"{where} has {unknown!r}, but {self._expected()}")
                if (keys := self.widened(name, records, False)) is not self:
                    return keys.read(name, records)
                surveyed = True  # the unknown keys have no values
            last, packed = record, self._packed(where, values[:split])
            data += packed
            own = values[split:end]
            for value in own:
                if type(value) is not str and value is not None:
                    own = [*map(partial(_category, where), self.categories, own)]
                    break
            texts.append(own)
        return Reading(self, np.ndarray((count, self.length), np.float64, data), texts)

    def read_plain(self, record: dict[Any, Any]) -> tuple[Floats, list[str]] | None:
        """1 × numbers and the texts of a dict that has every key and no other; or else None."""
        if len(record) != len(self.blank) or self.array:
            return None
        try:
            values, split = self._values(record), len(self.sizes)
            texts, numbers = [*values[split:-1]], self._packed("", values[:split])
        except (KeyError, InputError):
            return None
        if not _TEXT.issuperset(map(type, texts)):
            return None
        return np.ndarray((1, self.length), _FLOAT, bytearray(numbers)), texts

    def _packed(self, name: str, values: Sequence[Any]) -> bytes:
        """The values of the keys of numbers, as float64s."""
        try:
            if not self._lists and math.hypot(*values) <= limits.MAGNITUDE:
                return struct.pack(self._format, *values)
        except (TypeError, OverflowError):
            pass
        return b"".join(
            _ONE_NUMBER(value)
            if type(value) in (float, int) and not size and abs(value) <= limits.MAGNITUDE
            else self._numbers(f"{name}[{key!r}]", size, value)
            for (key, size), value in zip(self.sizes.items(), values, strict=True)
        )

    def _numbers(self, name: str, size: int, value: Any) -> bytes:
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        real: bool = isinstance(value, Real)
        if not size and real and abs(value) <= limits.MAGNITUDE:
            return _ONE_NUMBER(value)
        if self.flexible and is_missing(value):
            return _ONE_NUMBER(math.nan) * max(size, 1)
        if not size:
            remedy = ". Its earlier values were numbers; give None if it is missing"
            remedy *= self.flexible and not real
            raise InputError(f"{name} must be a finite number, not {value!r:.80}{remedy}")
        if not is_list(value) or len(value) != size:
            got = f"of {len(value)}" if is_list(value) else f"{value!r:.80}"
            raise InputError(f"{name} must be a list of {size} numbers, as before, not {got}")
        if isinstance(next(iter(value)), str):
            raise InputError(f"{name} is a list of text. Give each category a key of its own")
        return finite_array(name, value, (size,), missing=True).tobytes()

    def _expected(self) -> str:
        if names := [key for key in self.blank if key != SLOT]:
            return f"this bandit's contexts are dicts of {', '.join(names)}"
        if self.length:
            return f"this bandit's contexts are arrays of length {self.length}"
        return "this bandit began without contexts"

    def without_clashes(self, contexts: list[Any]) -> list[Any]:
        """Stored contexts, with each value that it would refuse taken as missing."""
        keys, kept = self, list[Any]()
        for context in contexts:
            parts = [{key: context[key]} for key in context] if type(context) is dict else [context]
            kept.append({})
            for part in parts:
                with suppress(InputError):
                    keys = keys.read("context", as_records("context", part, True)).keys
                    kept[-1] = kept[-1] | part if type(part) is dict else part or {}
        return [it or [None] * keys.array for it in kept] if keys.array else kept
