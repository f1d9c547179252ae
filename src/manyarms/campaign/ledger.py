"""The log as rows of a database. Every method runs inside its caller's transaction."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from manyarms.campaign.database import Database
from manyarms.campaign.parcels import pack, unpack

STATUSES = ("pending", "observed", "defaulted", "failed", "retracted")
# SQLite holds no value above 1 GB.
_PART_BYTES = 1 << 26
_LISTED = "(SELECT value FROM json_each(?))"


class Event(NamedTuple):
    """One step of the log.

    `first` and `size` give the decisions of a "choose", the results of a "learn" and the
    revisions that a "rebuild" takes in. A "change" of actions has a parcel; "stock" has nothing.
    """

    number: int
    kind: str
    first: int
    size: int


class Entry(NamedTuple):
    """What was played. An action is a row number, or else features. Text is JSON."""

    row: int | None
    features: str | None
    context: str | None = None
    slot: int | None = None
    propensity: float | None = None


class Outcome(NamedTuple):
    """How a decision stands. `result` numbers the result through which it was learnt."""

    status: str
    reward: float | None = None
    trials: float | None = None
    result: int | None = None


Result = tuple[int | None, str | None, str | None, int | None, float | None, float | None]
"""An entry's row, features, context and slot, then reward and trials: None for a failed test."""


class Ledger:
    """Events, results and revisions are only ever appended. A decision holds its latest outcome."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.sql = database.sql

    def one(self, query: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        row = self.sql.execute(query, values).fetchone()
        return None if row is None else row[0]

    def last(self, table: str) -> int:
        """The highest number in a table, or 0."""
        return self.one(f"SELECT max(rowid) FROM {table}") or 0

    def put(self, name: str, data: memoryview) -> None:
        """Store a parcel."""
        starts = enumerate(range(0, len(data), _PART_BYTES))
        parts = ((name, part, data[start : start + _PART_BYTES]) for part, start in starts)
        self.sql.executemany("INSERT INTO parcels VALUES (?, ?, ?)", parts)

    def get(self, name: str) -> Any:
        """The value in a parcel."""
        parts = self.sql.execute("SELECT data FROM parcels WHERE name = ? ORDER BY part", (name,))
        with self.database.decoding():
            return unpack(b"".join(data for (data,) in parts))

    def append(self, kind: str, first: int = 0, size: int = 0) -> Event:
        query = "INSERT INTO events (kind, first, count) VALUES (?, ?, ?)"
        return Event(self.sql.execute(query, (kind, first, size)).lastrowid or 0, kind, first, size)

    def append_change(self, change: dict[str, Any]) -> Event:
        event = self.append("change")
        self.put(f"change {event.number}", pack(change))
        return event

    def change(self, event: Event) -> dict[str, Any]:
        change: dict[str, Any] = self.get(f"change {event.number}")
        return change

    def events(self, after: int, most: int) -> list[Event]:
        query = "SELECT * FROM events WHERE number > ? ORDER BY number LIMIT ?"
        return list(map(Event._make, self.sql.execute(query, (after, most))))

    def revisions_applied(self) -> int:
        """How many revisions the posterior has taken in."""
        query = "SELECT first + count - 1 FROM events WHERE kind = 'rebuild' ORDER BY number DESC"
        return self.one(f"{query} LIMIT 1") or 0

    def first_revised_event(self, after: int) -> int:
        """The earliest event that the revisions after this one touch."""
        query = "SELECT min(result + 0) FROM revisions WHERE number > ?"
        with self.database.decoding():
            return int(self.one(f"SELECT event FROM results WHERE number = ({query})", after))

    def add_decisions(self, entries: Sequence[Entry], *, suggested: bool) -> int:
        """Add pending decisions, and return the id of the first."""
        first, now = self.last("decisions") + 1, time.time()
        self.sql.executemany(
            "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'pending', NULL, NULL, NULL)",
            ((id, now, *entry, suggested) for id, entry in enumerate(entries, first)),
        )
        self.count({"pending": len(entries)})
        return first

    def entries(self, first: int, size: int) -> list[Entry]:
        query = (
            "SELECT row, features, context, slot, propensity FROM decisions "
            "WHERE id >= ? AND id < ? ORDER BY id"
        )
        return list(map(Entry._make, self.sql.execute(query, (first, first + size))))

    def rows(self, ids: Iterable[int]) -> dict[int, int]:
        """The row number of each of these decisions that has one."""
        query = f"SELECT id, row FROM decisions WHERE row IS NOT NULL AND id IN {_LISTED}"
        return dict(self.sql.execute(query, (json.dumps(list(ids)),)))

    def decision_of(self, row: int, skip: int) -> int | None:
        """The id of an action's decision after `skip` earlier ones. It needs `index_actions`."""
        query = "SELECT id FROM decisions WHERE row = ? ORDER BY id LIMIT 1 OFFSET ?"
        id: int | None = self.one(query, row, skip)
        return id

    def index_actions(self) -> None:
        self.sql.execute("CREATE INDEX actions ON decisions (row)")

    def outcomes(self, ids: Iterable[int]) -> dict[int, Outcome]:
        """The outcomes of those of these decisions that exist."""
        query = f"SELECT id, status, reward, trials, result FROM decisions WHERE id IN {_LISTED}"
        rows = self.sql.execute(query, (json.dumps(list(ids)),))
        return {row[0]: Outcome._make(row[1:]) for row in rows}

    def set_outcomes(self, before: dict[int, Outcome], after: dict[int, Outcome]) -> None:
        self.sql.executemany(
            "UPDATE decisions SET status = ?, reward = ?, trials = ?, result = ? WHERE id = ?",
            ((*outcome, id) for id, outcome in after.items()),
        )
        moves = Counter(outcome.status for outcome in after.values())
        moves.subtract(before[id].status for id in after)
        self.count(moves)

    def add_results(self, outcomes: dict[int, Outcome]) -> dict[int, Outcome]:
        """Log these decisions' results as one batch, and return them numbered."""
        if not outcomes:
            return {}
        event = self.append("learn", self.last("results") + 1, len(outcomes))
        numbered = {
            id: Outcome(*outcome[:3], number)
            for number, (id, outcome) in enumerate(outcomes.items(), event.first)
        }
        self.sql.executemany(
            "INSERT INTO results VALUES (?, ?, ?, ?, ?)",
            ((it.result, event.number, id, it.reward, it.trials) for id, it in numbered.items()),
        )
        return numbered

    def add_revisions(self, outcomes: Iterable[Outcome]) -> None:
        now = time.time()
        self.sql.executemany(
            "INSERT INTO revisions (time, status, reward, trials, result) VALUES (?, ?, ?, ?, ?)",
            ((now, *outcome) for outcome in outcomes),
        )

    def results(self, event: Event, revisions: int) -> list[Result]:
        """The results of a "learn" event, as they stand after so many revisions."""
        span = (event.first, event.first + event.size)
        found: list[Any] = self.sql.execute(
            "SELECT row, features, context, slot, results.reward, results.trials "
            "FROM results JOIN decisions ON id = decision "
            "WHERE number >= ? AND number < ? ORDER BY number",
            span,
        ).fetchall()
        if len(found) != event.size:
            raise self.database.damaged(f"event {event.number} lacks results")
        if not revisions:
            return found
        for number, status, *outcome in self.sql.execute(
            "SELECT result, status, reward, trials FROM revisions "
            "WHERE result >= ? AND result < ? AND +number <= ? ORDER BY result, number",
            (*span, revisions),
        ):
            at = number - event.first
            found[at] = None if status == "retracted" else (*found[at][:4], *outcome)
        return list(filter(None, found))

    def overdue(self, since: float, most: int) -> list[int]:
        """Pending decisions that were made no later than this time."""
        query = "SELECT id FROM decisions WHERE status = 'pending' AND time <= ? ORDER BY time, id"
        return [id for (id,) in self.sql.execute(f"{query} LIMIT ?", (since, most))]

    def ready(self) -> list[int]:
        """Decisions whose rewards wait to be learnt, with no pending decision before them."""
        query = "SELECT id FROM decisions WHERE status = 'pending' ORDER BY time, id LIMIT 1"
        first_pending = self.one(query) or self.last("decisions") + 1
        query = "SELECT id FROM decisions WHERE status = 'observed' AND result IS NULL AND id < ?"
        return [id for (id,) in self.sql.execute(query, (first_pending,))]

    def request(self, key: str) -> tuple[bytes, int, int] | None:
        """What was asked under this key, and the first and count of the decisions it made."""
        query = "SELECT digest, first, count FROM requests WHERE key = ?"
        found: tuple[bytes, int, int] | None = self.sql.execute(query, (key,)).fetchone()
        return found

    def add_request(self, key: str, digest: bytes, first: int, size: int) -> None:
        self.sql.execute("INSERT INTO requests VALUES (?, ?, ?, ?)", (key, digest, first, size))

    def unavailable(self) -> list[int]:
        return [row for (row,) in self.sql.execute("SELECT row FROM unavailable")]

    def set_available(self, rows: Iterable[int], available: bool) -> None:
        query = "INSERT OR IGNORE INTO unavailable VALUES (?)"
        query = "DELETE FROM unavailable WHERE row = ?" if available else query
        self.sql.executemany(query, ((row,) for row in rows))
        self.append("stock")

    def counts(self) -> dict[str, int]:
        """How many decisions have each status."""
        with self.database.decoding():
            held = dict(self.sql.execute("SELECT * FROM tally"))
            return {status: int(held.get(status, 0)) for status in STATUSES}

    def count(self, moves: dict[str, int]) -> None:
        """Add to the tally of statuses."""
        self.sql.executemany(
            "INSERT INTO tally VALUES (?, ?) "
            "ON CONFLICT (status) DO UPDATE SET count = count + excluded.count",
            moves.items(),
        )
