"""Contexts as a model takes them: the numbers and category codes of the keys that have results."""

import json
import math
import struct
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from manyarms import limits
from manyarms.bandit.context_keys import SLOT, Keys, Reading, as_records, is_missing
from manyarms.errors import InputError
from manyarms.protocols import Codes, Contexts, Floats, Schema

_FLOAT, _CODE = np.dtype(np.float64), np.dtype(np.int32)
_NO_CODES = np.empty((1, 0), _CODE)
LISTED_LEVELS = 1024
"""Under a flexible model, a category's first levels are numbered, and later ones are hashed."""
_CODES = 2**31 - 1

Levels = dict[str, int]


class ContextCoder:
    """Reads contexts by `keys`, and gives the model those that it has columns for.

    A flexible model gets a key's columns with its first result; any other gets them all at once.
    Only the levels change in place. New keys make a new coder.

    Args:
        columns: for each of the model's numbers, its place among those of `keys`.
        levels: for each of the model's categories, the codes of its levels.
    """

    def __init__(
        self, keys: Keys, columns: Any = (), levels: dict[str, Levels] | None = None
    ) -> None:
        self.keys, self.levels, self.flexible = keys, levels or {}, keys.flexible
        self._columns, self.length = np.array(columns, np.int64), len(columns)
        self.empty = not self.length and not self.levels
        places = {key: at for at, key in enumerate(keys.categories)}
        self._places = [(places[key], known) for key, known in self.levels.items()]
        self._whole = self.length == keys.length and len(self.levels) == len(places)
        in_order = [*self.levels] == [*places] and (np.diff(self._columns) > 0).all()
        self._as_read = self._whole and in_order and self.flexible and not self.empty
        self._format = f"{len(places)}i"

    @classmethod
    def shaped_like(cls, name: str, given: Any, slots: bool) -> "ContextCoder":
        """The coder of a model that is not flexible, with a slate's slot if `slots`."""
        records = as_records(name, given, gaps=False)
        keys = Keys(False).widened(name, records, slots)
        if isinstance(records, list):  # a key with no value yet is a category
            blank = {key: "" for it in records for key in it if is_missing(it[key])}
            keys = keys.widened(name, [blank], slots)
        return cls(keys, range(keys.length), {key: {} for key in sorted(keys.categories)})

    def unused(self) -> "ContextCoder":
        """A coder with the same columns, whose categories have no levels yet."""
        return ContextCoder(self.keys, self._columns, {key: {} for key in self.levels})

    def schema(self, space: Schema) -> Schema:
        """The space's schema with the contexts' shape."""
        counts = (_CODES if self.flexible else len(known) for known in self.levels.values())
        names = self.keys.number_names()
        return replace(
            space,
            context_numbers=self.length,
            context_levels=tuple(counts),
            context_category_names=tuple(self.levels),
            context_number_names=tuple(names[column] for column in self._columns),
        )

    def vector(self, context: Any) -> Floats | None:
        """One context, if it is a sound float64 array of the right length: the quick case."""
        if (
            type(context) is np.ndarray
            and self.keys.array
            and context.shape == (self.length,)
            and (context.dtype is _FLOAT or context.dtype.kind in "fiu")
        ):
            numbers = context.copy() if context.dtype is _FLOAT else context.astype(_FLOAT)
            if self.length and math.hypot(*numbers.tolist()) <= limits.MAGNITUDE:
                return numbers
        return None

    def one(self, context: Any, observed: bool) -> tuple[Floats, Codes, list[Any]] | None:
        """`read` and `code` in one quick step, for a plain context with no new key.

        It gives 1 × numbers, 1 × codes and a `Reading`'s texts, or else None. If it is `observed`,
        a new level gets a code.
        """
        if not self._as_read:
            return None
        if type(context) is not dict:
            numbers = None if self.levels else self.vector(context)
            return None if numbers is None else (numbers[None], _NO_CODES, [])
        if (read := self.keys.read_plain(context)) is None:
            return None
        numbers, texts = read
        if not texts:
            return numbers, _NO_CODES, []
        try:
            codes = struct.pack(self._format, *map(dict.get, self.levels.values(), texts))
        except struct.error:
            added: list[Levels] | None = [] if observed else None
            found = [self._unlisted(known, at, texts[at], added) for at, known in self._places]
            codes = struct.pack(self._format, *found)
        return numbers, np.ndarray((1, len(texts)), _CODE, bytearray(codes)), [texts]

    def read(
        self, name: str, given: Any, count: int, slots: list[int] | None, stored: bool = False
    ) -> Reading | None:
        """Check one context for all, or `count` of them. None while there are no keys at all.

        Contexts that are `stored` were accepted once, so a flexible model refuses none of them.
        """
        keys = self.keys
        if given is None and slots is None and not (keys.length or keys.blank):
            return None
        if not self.flexible:
            if given is None and (self.length or self.levels.keys() - {SLOT}):
                raise InputError(f"{name} is missing: this bandit's earlier calls had one")
            if slots is not None and SLOT not in self.levels:
                raise InputError("this bandit began without slates; start one with choose_slate")
        elif slots is not None and SLOT not in keys.blank:
            keys = keys.widened(name, [], True)
        try:
            reading = keys.read(name, keys.records(name, given, count))
        except InputError:
            if not (stored and self.flexible):
                raise
            return self.read(name, keys.without_clashes(given), count, slots)
        keys, numbers, texts = reading
        if slots is None:
            return reading if keys.length or keys.blank else None
        at, repeats = keys.categories.index(SLOT), count // len(texts)
        pairs = zip(texts * repeats, slots, strict=True)
        texts = [[*row[:at], str(slot), *row[at + 1 :]] for row, slot in pairs]
        return Reading(keys, numbers.repeat(repeats, axis=0), texts)

    def having_read(self, reading: Reading | None) -> "ContextCoder":
        """A coder that knows the reading's new keys, but gives the model no columns for them."""
        if reading is None or reading.keys is self.keys:
            return self
        return ContextCoder(reading.keys, self._columns, self.levels)

    def having_observed(self, reading: Reading | None) -> "ContextCoder":
        """A coder with model columns appended for each key whose first value is in `reading`."""
        coder = self.having_read(reading)
        if reading is None or coder._whole:
            return coder
        keys, fresh = coder.keys, np.asarray(~np.isnan(reading.numbers).all(axis=0))
        fresh[self._columns] = False
        # Sorted, so that the columns' order owes nothing to the order of earlier choices.
        spans = [keys.spans[key] for key in sorted(keys.spans)] if fresh.any() else []
        spans = [it for it in spans or [slice(0, keys.array)] if fresh[it].any()]
        categories = [
            key
            for at, key in enumerate(keys.categories)
            if key not in self.levels and any(row[at] is not None for row in reading.texts)
        ]
        if not spans and not categories:
            return coder
        levels = self.levels | {key: Levels() for key in sorted(categories)}
        return ContextCoder(keys, np.r_[(self._columns, *spans)], levels)

    def has_more_than(self, other: "ContextCoder") -> bool:
        """Whether this coder gives the model more columns than `other` does."""
        return self.length > other.length or len(self.levels) > len(other.levels)

    def code(self, reading: Reading | None, added: list[Levels] | None = None) -> Contexts | None:
        """The model's columns. With `added`, a new level gets a code, and its table is noted there.

        A missing category is a level too.
        """
        if reading is None or self.empty:
            return None
        _, numbers, texts = reading
        codes = [known.get(row[at] or "", -1) for row in texts for at, known in self._places]
        if -1 in codes:
            for cell in [cell for cell, code in enumerate(codes) if code < 0]:
                row, column = divmod(cell, len(self._places))
                at, known = self._places[column]
                codes[cell] = self._unlisted(known, at, texts[row][at] or "", added)
        table = np.array(codes, np.int32).reshape(len(texts), len(self._places))
        return Contexts(numbers.take(self._columns, 1), table)

    def _unlisted(self, known: Levels, at: int, text: str, added: list[Levels] | None) -> int:
        if text in known:  # from earlier in the same batch
            return known[text]
        if self.flexible and len(known) >= LISTED_LEVELS:
            # A hash needs no memory and never changes. Of a million levels, 1 in 2,000 shares one.
            digest = zlib.crc32(text.encode(errors="surrogatepass"))
            return LISTED_LEVELS + digest % (_CODES - LISTED_LEVELS)
        if added is None:
            return -1
        what = f"categories of context[{self.keys.categories[at]!r}]"
        limits.check_limit(what, len(known) + 1, limits.LEVELS)
        added.append(known)
        return known.setdefault(text, len(known))

    def dumps(self) -> str:
        levels = {key: [*known] for key, known in self.levels.items()}
        return json.dumps([self.keys.arguments(), self._columns.tolist(), levels])

    @classmethod
    def loads(cls, text: str) -> "ContextCoder":
        keys, columns, levels = json.loads(text)
        codes = {key: {level: at for at, level in enumerate(it)} for key, it in levels.items()}
        return cls(Keys(*keys), columns, codes)

    def learnt(self, key: str) -> bool:
        """Whether the model has columns for a key."""
        span = self.keys.spans.get(key)
        return key in self.levels if span is None else span.start in self._columns
