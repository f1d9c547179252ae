"""What every part of a `Store` needs: its database, each table's end, and named values."""

import secrets
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, get_args

from manyarms.packing import pack, unpack
from manyarms.storage.database import Database
from manyarms.storage.tables import CHANGES

# A large value is kept in parts, each of which is quick to move.
_PART_BYTES = 1 << 20
_PROBE_BYTES = 16_384
_IN_USE = "in use"
PoolHead = Literal["pooled", "pooled decisions", "pooled results", "pooled revisions"]
"""The last event that has been pooled, and the highest number of each kind up to there."""
POOL_HEADS: tuple[PoolHead, ...] = get_args(PoolHead)
_NUMBERED = ("decisions", "results", "revisions")
Head = Literal[
    "events", "decisions", "results", "revisions", "change", "rewrite", "other outcome", PoolHead
]
HEADS: dict[str, str] = {
    "events": "SELECT max(number) FROM events",
    "decisions": "SELECT max(id) FROM decisions",
    "results": "SELECT max(number) FROM results",
    "revisions": "SELECT max(number) FROM revisions",
    "change": f"SELECT max(number) FROM events WHERE {CHANGES}",
    "rewrite": "SELECT max(number) FROM events WHERE kind = 'rewritten'",
    "other outcome": "SELECT max(id) FROM other_outcomes",
    _IN_USE: f"SELECT count(*) FROM blobs WHERE name = '{_IN_USE}'",
    **{
        str(head): f"SELECT {column} FROM pools ORDER BY event DESC LIMIT 1"
        for head, column in zip(POOL_HEADS, ("event", *_NUMBERED), strict=True)
    },
}


def all_of(queries: dict[str, str]) -> str:
    return f"SELECT {', '.join(f'({query})' for query in queries.values())}"


class Base:
    """Every method runs inside its caller's `transaction`."""

    _heads_query = all_of(HEADS)
    outdated = False
    """Whether the tables are of an older format, which the first write will migrate."""

    def __init__(self, database: Database) -> None:
        self.database, self.path, self.close = database, database.path, database.close
        self.decoding = database.decoding
        self._execute, self._execute_many = database.execute, database.execute_many
        self._among, self._listed = database.AMONG, database.listed

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        return self.database.transaction(write=write)

    def reading(self) -> AbstractContextManager[None]:
        """The transaction that is open, or else one for reading."""
        return nullcontext() if self.database.depth else self.transaction(write=False)

    def _one(self, query: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        rows = self._execute(query, *values)
        return rows[0][0] if rows else None

    def _heads(self) -> dict[str, int]:
        """A transaction reads them once."""
        if not (known := self.database.known):
            found = (it or 0 for it in self._execute(self._heads_query)[0])
            known.update(zip(HEADS, found, strict=True))
            for table in _NUMBERED if known["pooled"] else ():  # no number is used again
                known[table] = max(known[table], known[f"pooled {table}"])
        return known

    def _numbers(self, table: str, count: int) -> int:
        """Take a table's next numbers for rows that are about to be added, and return the first."""
        heads = self._heads()
        heads[table] += count
        return heads[table] - count + 1

    def last(self, what: Head) -> int:
        """The highest number in a table, or of an event that is a change or a rewrite, or 0."""
        return self._heads()[what]

    def _put(self, name: str, data: memoryview) -> None:
        starts = enumerate(range(0, len(data), _PART_BYTES))
        parts = ((name, part, data[start : start + _PART_BYTES]) for part, start in starts)
        self._execute_many("INSERT INTO blobs VALUES (?, ?, ?)", parts)

    def _get(self, name: str, table: str = "blobs") -> dict[str, Any]:
        parts = self._execute(f"SELECT data FROM {table} WHERE name = ? ORDER BY part", name)
        with self.decoding():
            return dict(unpack(b"".join(data for (data,) in parts)))

    def _has(self, name: str) -> bool:
        return bool(self._one("SELECT 1 FROM blobs WHERE name = ?", name))

    def _delete(self, name: str) -> None:
        self._execute("DELETE FROM blobs WHERE name = ?", name)

    def library_path(self) -> str | None:
        """Where the campaign's library was last found, if it has moved."""
        with self.reading():
            return self._get("library")["path"] if self._has("library") else None

    def set_library_path(self, path: str) -> None:
        self._delete("library")
        self._put("library", pack({"path": path}))

    def metadata(self) -> dict[str, Any]:
        return self._get("metadata") if self._has("metadata") else {}

    def set_metadata(self, key: str, value: Any) -> None:
        data = pack(self.metadata() | {key: value})
        self._delete("metadata")
        self._put("metadata", data)

    def blank_context(self) -> tuple[Any, bool] | None:
        """A context of the campaign's shape, and whether it fills slates, once any have gone."""
        if not self._has("blank context"):
            return None
        kept = self._get("blank context")
        return kept["context"], kept["slates"]

    def set_blank_context(self, context: Any, slates: bool) -> None:
        self._delete("blank context")
        self._put("blank context", pack({"context": context, "slates": slates}))

    def erasure(self) -> dict[str, Any] | None:
        """The note of an unfinished erasure: the `first` event that it changed, and a `token`."""
        return self._get("erasure") if self._has("erasure") else None

    def note_erasure(self, first: int) -> None:
        first = min(first, (self.erasure() or {}).get("first", first))
        self._delete("erasure")
        self._put("erasure", pack({"first": first, "token": secrets.token_hex(8)}))

    def end_erasure(self, finished: dict[str, Any]) -> None:
        """Drop the note, unless more has been erased since it was read."""
        if self.erasure() == finished:
            self._delete("erasure")

    def mark_in_use(self) -> None:
        """Note that a campaign has made or changed the file."""
        if not self._heads()[_IN_USE]:
            self._put(_IN_USE, pack({}))
            self._heads()[_IN_USE] = 1

    def try_writing(self) -> None:
        """Write as much as a decision would, and leave nothing."""
        self._put("probe", memoryview(bytes(_PROBE_BYTES)))
        self._delete("probe")

    def in_use(self) -> bool:
        """Whether a campaign has made or changed the file."""
        return self._has(_IN_USE)
