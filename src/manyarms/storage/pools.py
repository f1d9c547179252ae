"""Pooled history: what compacting keeps of a stretch of the log, and its stored form.

Version 1 is JSON, compressed by zlib. `contexts` lists the distinct contexts. `choices`, `results`
and `decisions` each hold columns by name; a column of nulls is left out.
"""

import json
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from manyarms.storage.errors import FormatError

VERSION = 1
_COLUMNS = {
    "choices": "row features count first last",
    "results": "row features context slot reward trials outcome task censored plate weighed "
    "count first last",
    "decisions": "status context count first last",
}
_QUICK_COMPRESSION = 3

Line = tuple[Any, ...]
"""Some values, then how often they occurred, and the first and the last event in which they did."""


class Pool(NamedTuple):
    choices: list[Line]
    """The actions that were suggested. They are kept only under `once`."""
    results: list[Line]
    """Each starts with a `Result`, as it stood after its revisions."""
    decisions: list[Line]
    """Those whose rows were deleted, so that erasing a user can still correct the counts."""

    def contexts(self) -> set[str]:
        return {*(it[2] for it in self.results), *(it[1] for it in self.decisions)} - {None}

    def to_bytes(self) -> bytes:
        places: dict[str | None, int] = {}
        plain: dict[str, Any] = {}
        for part, lines in zip(self._fields, self, strict=True):
            columns = dict(zip(_COLUMNS[part].split(), zip(*lines, strict=True), strict=False))
            texts = columns.get("context", ())
            columns["context"] = tuple(it and places.setdefault(it, len(places)) for it in texts)
            plain[part] = {name: it for name, it in columns.items() if it.count(None) < len(it)}
        text = json.dumps(plain | {"contexts": [*places]}, separators=(",", ":"))
        return zlib.compress(text.encode(), _QUICK_COMPRESSION)

    @classmethod
    def from_bytes(cls, path: object, version: int, data: bytes) -> "Pool":
        if version != VERSION:
            raise FormatError(
                f"{path} has pooled results of version {version}, and this release reads up to "
                f"{VERSION}. Upgrade manyarms"
            )
        plain, parts = json.loads(zlib.decompress(data)), []
        for part in cls._fields:
            nulls = [None] * len(plain[part].get("count", ()))
            texts, places = plain["contexts"], plain[part].get("context", nulls)
            held = plain[part] | {"context": [None if at is None else texts[at] for at in places]}
            columns = (held.get(name, nulls) for name in _COLUMNS[part].split())
            parts.append([*zip(*columns, strict=True)])
        return cls(*parts)


def merged(lines: Iterable[Line]) -> list[Line]:
    """One line for all that have the same values. They come in the order of their events."""
    found: dict[Line, tuple[int, int, int]] = {}
    for line in lines:
        count, first, _ = found.get(values := line[:-3], (0, line[-2], 0))
        found[values] = count + line[-3], first, line[-1]
    return [values + tally for values, tally in found.items()]
