"""A campaign's log as tables, in the newest format."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any, ClassVar, Literal, NamedTuple, cast

from manyarms.bandit import events
from manyarms.packing import pack, unpack
from manyarms.storage.database import Database
from manyarms.storage.errors import damaged

TABLES = """
CREATE TABLE blobs (name TEXT, part INTEGER, data BLOB NOT NULL, PRIMARY KEY (name, part));
CREATE TABLE events (
    number INTEGER PRIMARY KEY, kind TEXT NOT NULL, first INTEGER NOT NULL, count INTEGER NOT NULL
);
CREATE INDEX rebuilds ON events (number) WHERE kind = 'rebuilt';
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, time REAL, row INTEGER, features TEXT, context TEXT, slot INTEGER,
    propensity REAL, suggested INTEGER NOT NULL,
    status TEXT NOT NULL, reward REAL, trials REAL, result INTEGER,
    censored INTEGER, plate TEXT, weighed TEXT, task TEXT
);
CREATE INDEX related ON decisions (status) WHERE task NOTNULL;
CREATE INDEX pending ON decisions (time, id) WHERE status = 'pending';
CREATE INDEX waiting ON decisions (id) WHERE status = 'observed' AND result IS NULL;
CREATE TABLE results (
    number INTEGER PRIMARY KEY, event INTEGER NOT NULL, decision INTEGER NOT NULL,
    reward REAL, trials REAL, outcome TEXT, censored INTEGER, plate TEXT, weighed TEXT
);
CREATE TABLE other_outcomes (
    id INTEGER, outcome TEXT, status TEXT NOT NULL, reward REAL, trials REAL, result INTEGER,
    censored INTEGER, plate TEXT, weighed TEXT, PRIMARY KEY (id, outcome)
) WITHOUT ROWID;
CREATE INDEX awaited ON other_outcomes (outcome, id) WHERE status = 'pending';
CREATE INDEX others_waiting ON other_outcomes (outcome, id)
    WHERE status = 'observed' AND result IS NULL;
CREATE TABLE revisions (
    number INTEGER PRIMARY KEY, time REAL NOT NULL, result INTEGER NOT NULL,
    status TEXT NOT NULL, reward REAL, trials REAL, censored INTEGER, plate TEXT, weighed TEXT
);
CREATE INDEX revised ON revisions (result);
CREATE TABLE requests (
    key TEXT PRIMARY KEY, digest BLOB NOT NULL, first INTEGER NOT NULL, count INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE unavailable (row INTEGER PRIMARY KEY);
CREATE TABLE counts (status TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE checkpoints (event INTEGER PRIMARY KEY, work INTEGER NOT NULL, stamp TEXT NOT NULL);
"""
Kind = events.Kind | Literal["stocked", "rebuilt"]
"""A bandit's events, and two of a campaign's own. A failed test is "observed" with no reward."""
STATUSES = ("pending", "observed", "defaulted", "failed", "retracted")
# SQLite holds no value above 1 GB.
_PART_BYTES = 1 << 26
_NUMBERED = {"events": "number", "decisions": "id", "results": "number", "revisions": "number"}
_IN_USE, _OTHERS = "in use", "other outcomes"


def overall(statuses: Iterable[str]) -> str:
    """A decision's status, from those of its outcomes."""
    found = {*statuses}
    if "pending" in found and len(found) > 1:
        return "partial"
    return next(status for status in STATUSES if status in found)


class StoredEvent(NamedTuple):
    """One step of the log.

    `first` and `size` give the decisions of "chose", the results of "observed" and the revisions
    that "rebuilt" takes in. `Store.change` gives what was "added", "edited" or "removed".
    """

    number: int
    kind: Kind
    first: int
    size: int


class Entry(NamedTuple):
    """What was played. An action is a row number, or else features. Text is JSON."""

    row: int | None
    features: str | None
    context: str | None = None
    slot: int | None = None
    propensity: float | None = None
    task: str | None = None
    """The related task that it was played in. None is the campaign's own."""


class Report(NamedTuple):
    """The latest state of one outcome of a decision. `result` numbers what was learnt."""

    status: str
    reward: float | None = None
    trials: float | None = None
    result: int | None = None
    censored: int | None = None
    """-1 if the reward was at most its value, and 1 if at least."""
    plate: str | None = None
    weighed: str | None = None
    """The features that were really tested, as JSON, if they are a little off the decision's."""


Result = tuple[Any, ...]
"""An entry's row, features, context and slot; the value and trials, which are None for a failed
test; the outcome's name, which is None for the first; the entry's task; and the report's last
three fields."""
_PLAIN = (None, None, None)
_DECISION = "id, time, row, features, context, slot, propensity, suggested"


def _equal(column: str, value: object, kind: str = "TEXT") -> str:
    """A condition that takes this value, and that an index serves even if the value is None."""
    return f"{column} ISNULL AND CAST(? AS {kind}) ISNULL" if value is None else f"{column} = ?"


def _holder(outcome: str | None) -> tuple[str, str]:
    """The table of an outcome's reports, and a condition on it that takes the outcome."""
    if outcome is None:
        return "decisions", "CAST(? AS TEXT) ISNULL"
    return "other_outcomes", "outcome = ?"


class Store:
    """Reads and writes format 2. Every method runs inside its caller's `transaction`.

    Events, results and revisions are only ever appended. A decision holds the latest state of its
    first outcome, which is called None here. `other_outcomes` holds those of the rest, by name.
    """

    VERSION = 2
    _VALUES, _COUNTS, _OUTCOME, _TASK = "blobs", "counts", "outcome", "task"
    _DETAILS = "{0}.censored, {0}.plate, {0}.weighed"
    _ANY_OTHER = "(SELECT min(id) FROM other_outcomes)"
    _STORED_KINDS: ClassVar[dict[str, str]] = {}

    def __init__(self, database: Database) -> None:
        self.database, self.path, self.close = database, database.path, database.close
        self.transaction, self.decoding = database.transaction, database.decoding
        self._execute, self._execute_many = database.execute, database.execute_many
        self._among, self._listed = database.AMONG, database.listed
        highest = (f"(SELECT max({key}) FROM {table})" for table, key in _NUMBERED.items())
        marked = f"(SELECT count(*) FROM {self._VALUES} WHERE name = '{_IN_USE}')"
        self._heads_query = f"SELECT {', '.join(highest)}, {marked}, {self._ANY_OTHER}"

    def _one(self, query: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        rows = self._execute(query, *values)
        return rows[0][0] if rows else None

    def _heads(self) -> dict[str, int]:
        """Each table's highest number, and two flags. A transaction reads them once."""
        if not (known := self.database.known):
            found = (it or 0 for it in self._execute(self._heads_query)[0])
            known.update(zip((*_NUMBERED, _IN_USE, _OTHERS), found, strict=True))
        return known

    def _numbers(self, table: str, count: int) -> int:
        """Take a table's next numbers for rows that are about to be added, and return the first."""
        heads = self._heads()
        heads[table] += count
        return heads[table] - count + 1

    def last(self, table: Literal["events", "decisions", "results", "revisions"]) -> int:
        """The highest number in a table, or 0."""
        return self._heads()[table]

    # Named values

    def _put(self, name: str, data: memoryview) -> None:
        starts = enumerate(range(0, len(data), _PART_BYTES))
        parts = ((name, part, data[start : start + _PART_BYTES]) for part, start in starts)
        self._execute_many(f"INSERT INTO {self._VALUES} VALUES (?, ?, ?)", parts)

    def _get(self, name: str) -> dict[str, Any]:
        parts = self._execute(f"SELECT data FROM {self._VALUES} WHERE name = ? ORDER BY part", name)
        with self.decoding():
            return dict(unpack(b"".join(data for (data,) in parts)))

    def _has(self, name: str) -> bool:
        return bool(self._one(f"SELECT 1 FROM {self._VALUES} WHERE name = ?", name))

    def _delete(self, name: str) -> None:
        self._execute(f"DELETE FROM {self._VALUES} WHERE name = ?", name)

    def start(self, settings: dict[str, Any]) -> None:
        """Write a new campaign's settings."""
        self._put("settings", pack(settings))
        if settings["once"]:
            self._execute("CREATE INDEX actions ON decisions (row)")  # for `decision_of`
            # Replicates and related results are not suggested, and may repeat an action.
            for column, key in ("row", "{}"), ("features", self.database.INDEXABLE):
                self._execute(
                    f"CREATE UNIQUE INDEX once_{column} ON decisions ({key.format(column)}) "
                    f"WHERE suggested = 1 AND {column} NOTNULL"
                )

    def copy_into(self, new: "Store") -> None:
        """Fill a store that has only empty tables with all that this one holds."""
        with self.decoding():
            new.start(self.settings())
        for table in re.findall(r"CREATE TABLE (\w+)", TABLES):
            with closing(self._rows(table)) as rows:
                new.database.load(table, rows)
        new.database.known.clear()

    def _rows(self, table: str) -> Generator[Any, None, None]:
        """A table's rows as the newest format has them, without the settings."""
        held = {"blobs": f"{self._VALUES} WHERE name != 'settings'", "counts": self._COUNTS}
        return self.database.stream(f"SELECT * FROM {held.get(table, table)}")

    def settings(self) -> dict[str, Any]:
        """The settings, with the keys of the newest format."""
        return self._get("settings")

    def library_path(self) -> str | None:
        """Where the campaign's library was last found, if it has moved."""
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

    # Events

    def _event(self, number: int, kind: str, first: int, size: int) -> StoredEvent:
        return StoredEvent(number, cast(Kind, kind), first, size)

    def append(self, kind: Kind, first: int = 0, size: int = 0) -> StoredEvent:
        number, stored = self._numbers("events", 1), self._STORED_KINDS.get(kind, kind)
        self._execute("INSERT INTO events VALUES (?, ?, ?, ?)", number, stored, first, size)
        return StoredEvent(number, kind, first, size)

    def append_change(self, change: dict[str, Any]) -> StoredEvent:
        event = self.append(change["kind"])
        self._put(f"change {event.number}", pack(change))
        return event

    def change(self, event: int) -> dict[str, Any]:
        return self._get(f"change {event}")

    def events(self, after: int, most: int) -> list[StoredEvent]:
        if after >= self.last("events"):
            return []
        query = "SELECT * FROM events WHERE number > ? ORDER BY number LIMIT ?"
        return [self._event(*row) for row in self._execute(query, after, most)]

    def last_event(self, kind: Kind, before: float = math.inf) -> StoredEvent:
        """The last event of a kind before this number, or else an empty one numbered 0."""
        # A literal kind lets the partial index serve.
        stored = self._STORED_KINDS.get(kind, kind)
        query = f"SELECT * FROM events WHERE kind = '{stored}' AND number < ? ORDER BY number DESC"
        rows = self._execute(f"{query} LIMIT 1", before)
        return self._event(*rows[0]) if rows else StoredEvent(0, kind, 1, 0)

    def revisions_applied(self) -> int:
        """How many revisions the posterior has taken in."""
        rebuilt = self.last_event("rebuilt")
        return rebuilt.first + rebuilt.size - 1

    def first_revised_event(self, after: int) -> int:
        """The earliest event that the revisions after this one touch."""
        query = "SELECT min(result + 0) FROM revisions WHERE number > ?"
        with self.decoding():
            return int(self._one(f"SELECT event FROM results WHERE number = ({query})", after))

    # Decisions and their results

    def add_history(
        self,
        decisions: Sequence[tuple[Entry, bool, Report]],
        others: Iterable[tuple[int, str, Report]],
        results: Iterable[tuple[int, int, str | None, Report]],
    ) -> None:
        """Fill a new file with undated decisions, each with whether it was suggested.

        `others` are the decisions' ids with their other outcomes. A result comes with its event's
        number, its decision's id and its outcome.
        """
        rows = (
            (id, None, *entry[:5], suggested, *report, entry.task)
            for id, (entry, suggested, report) in enumerate(decisions, 1)
        )
        self.database.load("decisions", rows)
        self.database.load("other_outcomes", ((id, name, *report) for id, name, report in others))
        self.database.load(
            "results",
            ((it.result, event, id, *it[1:3], name, *it[4:]) for event, id, name, it in results),
        )
        self.database.known.clear()
        self._count(Counter(report.status for _, _, report in decisions))
        self._count(self._mixes(range(1, len(decisions) + 1)))

    def add_decisions(
        self, entries: Sequence[Entry], others: Sequence[str], *, suggested: bool
    ) -> int:
        """Add decisions whose outcomes are pending, and return the id of the first."""
        first, now = self._numbers("decisions", len(entries)), time.time()
        numbered = [*enumerate(entries, first)]
        self._execute_many(
            f"INSERT INTO decisions ({_DECISION}, status) VALUES ({'?, ' * 8}'pending')",
            ((id, now, *entry[:5], suggested) for id, entry in numbered),
        )
        self._write_newer(
            "UPDATE decisions SET task = ? WHERE id = ?",
            [(entry.task, id) for id, entry in numbered if entry.task is not None],
        )
        self._write_newer(
            "INSERT INTO other_outcomes (id, outcome, status) VALUES (?, ?, 'pending')",
            [(id, outcome) for outcome in others for id, _ in numbered],
        )
        self._heads()[_OTHERS] |= bool(others)
        self._count({"pending": len(entries)})
        return first

    def _write_newer(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        """Write what format 1 has no place for."""
        if rows:
            self._execute_many(statement, rows)

    def _set_details(self, table: str, where: str, rows: Sequence[Sequence[object]]) -> None:
        query = f"UPDATE {table} SET censored = ?, plate = ?, weighed = ? WHERE {where}"
        self._write_newer(query, rows)

    def entries(self, first: int, size: int) -> list[Entry]:
        query = (
            f"SELECT row, features, context, slot, propensity, {self._TASK} FROM decisions "
            "WHERE id >= ? AND id < ? ORDER BY id"
        )
        return list(map(Entry._make, self._execute(query, first, first + size)))

    def played(self, ids: Iterable[int]) -> dict[int, Entry]:
        """The action of each of these decisions that exists."""
        query = f"SELECT id, row, features FROM decisions WHERE id {self._among}"
        return {id: Entry(*it) for id, *it in self._execute(query, self._listed(ids))}

    def decision_of(self, entry: Entry, skip: int) -> int | None:
        """The id of an action's decision after `skip` earlier ones. It is indexed under `once`."""
        query = (
            f"SELECT id FROM decisions WHERE {_equal('row', entry.row, 'BIGINT')} "
            f"AND {_equal('features', entry.features)} AND {_equal(self._TASK, entry.task)} "
            "ORDER BY id LIMIT 1 OFFSET ?"
        )
        id: int | None = self._one(query, *entry[:2], entry.task, skip)
        return id

    def span(self, ids: Iterable[int]) -> tuple[float, float] | None:
        """When the first and the last of these decisions were made. A batch has one time."""
        query = (
            "SELECT min(coalesce(time, id)), max(coalesce(time, id)) FROM decisions "
            f"WHERE id {self._among}"
        )
        first, last = self._execute(query, self._listed(ids))[0]
        return None if first is None else (first, last)

    def set_sources(self, sources: dict[int, Any]) -> None:
        """Keep, as JSON, where the results of these decisions came from."""
        self._execute_many(
            f"INSERT INTO {self._VALUES} VALUES (?, 0, ?) "
            "ON CONFLICT (name, part) DO UPDATE SET data = excluded.data",
            ((f"source {id}", json.dumps(it).encode()) for id, it in sources.items()),
        )

    def recent_sources(self, decisions: int) -> dict[int, Any]:
        """The sources of the results among the last so many decisions."""
        query = (
            f"SELECT id, data FROM decisions JOIN {self._VALUES} ON name = 'source ' || id "
            "WHERE id > ? AND status || '' = 'observed' ORDER BY id"
        )
        rows = self._execute(query, self.last("decisions") - decisions)
        return {id: json.loads(data) for id, data in rows}

    def reported(
        self, like: Sequence[Entry], outcome: str | None, *, everything: bool
    ) -> dict[int, tuple[Entry, Report, Any]]:
        """The decisions for the actions of one task's entries, each with its report and its source.

        Suggested ones that have no source are left out, unless `everything`.
        """
        found = {}
        for at, column in enumerate(("row", "features")):
            if wanted := {entry[at] for entry in like} - {None}:
                query = (
                    "SELECT id, row, features, context, slot, data "
                    f"FROM decisions LEFT JOIN {self._VALUES} ON name = 'source ' || id "
                    f"WHERE {column} {self._among} AND (? = 1 OR suggested = 0 OR data NOTNULL) "
                    f"AND {_equal(self._TASK, like[0].task)} ORDER BY id"
                )
                rows = self._execute(query, self._listed(wanted), everything, like[0].task)
                reports = self.reports((row[0] for row in rows), outcome)
                for id, *entry, data in rows:
                    found[id] = Entry(*entry), reports[id], data and json.loads(data)
        return found

    def decisions(self, ids: Iterable[int]) -> list[Any]:
        """These decisions' rows, in order, with the reports of their first outcomes."""
        query = (
            f"SELECT {_DECISION}, {self._TASK}, status, reward, trials, "
            f"{self._DETAILS.format('decisions')} FROM decisions WHERE id {self._among} ORDER BY id"
        )
        return self._execute(query, self._listed(ids))

    def pending(self, outcome: str | None) -> list[int]:
        """The decisions that await this outcome."""
        table, its = _holder(outcome)
        query = f"SELECT id FROM {table} WHERE status = 'pending' AND {its}"
        return [id for (id,) in self._execute(query, outcome)]

    def _mixes(self, ids: Iterable[int]) -> Counter[str]:
        """How many of these decisions have outcomes that differ in status.

        A key is the first outcome's status, a space, and the decision's own.
        """
        if not self._heads()[_OTHERS]:
            return Counter()
        query = (
            "SELECT id, decisions.status, others.status FROM decisions JOIN other_outcomes AS "
            f"others USING (id) WHERE id {self._among} AND others.status != decisions.status"
        )
        found: dict[int, list[str]] = {}
        for id, first, other in self._execute(query, self._listed(ids)):
            found.setdefault(id, [first]).append(other)
        return Counter(f"{each[0]} {overall(each)}" for each in found.values())

    def related(self) -> int:
        """How many decisions are from related tasks."""
        return int(self._one("SELECT count(*) FROM decisions WHERE task NOTNULL"))

    def are_plain(self, first: int, count: int) -> bool:
        """Whether none of these decisions has a context or a slot."""
        query = (
            "SELECT 1 FROM decisions WHERE id >= ? AND id < ? AND (context NOTNULL OR slot NOTNULL)"
        )
        return not self._one(f"{query} LIMIT 1", first, first + count)

    def mark_in_use(self) -> None:
        """Note that a campaign has made or changed the file."""
        if not self._heads()[_IN_USE]:
            self._put(_IN_USE, pack({}))
            self._heads()[_IN_USE] = 1

    def in_use(self) -> bool:
        """Whether a campaign has made or changed the file.

        Release 0.1 left no mark. But a saved bandit's decisions have no time, and its checkpoint
        comes after all its events.
        """
        dated = self._one("SELECT time FROM decisions ORDER BY id DESC LIMIT 1") is not None
        saved = self._one("SELECT max(event) FROM checkpoints")
        return self._has(_IN_USE) or dated or saved not in (None, self.last("events"))

    def reports(self, ids: Iterable[int], outcome: str | None) -> dict[int, Report]:
        """The reports of those of these decisions that exist."""
        table, its = _holder(outcome)
        query = (
            f"SELECT id, status, reward, trials, result, {self._DETAILS.format(table)} "
            f"FROM {table} WHERE id {self._among} AND {its} ORDER BY id"
        )
        rows = self._execute(query, self._listed(ids), outcome)
        return {row[0]: Report._make(row[1:]) for row in rows}

    def set_reports(
        self, before: dict[int, Report], after: dict[int, Report], outcome: str | None
    ) -> None:
        table, its = _holder(outcome)
        where, mixed = f"id = ? AND {its}", self._mixes(after)
        self._execute_many(
            f"UPDATE {table} SET status = ?, reward = ?, trials = ?, result = ? WHERE {where}",
            ((*report[:4], id, outcome) for id, report in after.items()),
        )
        changed = [(*it[4:], id, outcome) for id, it in after.items() if it[4:] != before[id][4:]]
        self._set_details(table, where, changed)
        moves = self._mixes(after)
        moves.subtract(mixed)
        if outcome is None:
            moves.update(report.status for report in after.values())
            moves.subtract(before[id].status for id in after)
        self._count(moves)

    def add_results(self, reports: dict[int, Report], outcome: str | None) -> dict[int, Report]:
        """Log these decisions' results as one batch, and return them numbered."""
        if not reports:
            return {}
        event = self.append("observed", self._numbers("results", len(reports)), len(reports))
        numbered = {
            id: Report(*report[:3], number, *report[4:])
            for number, (id, report) in enumerate(reports.items(), event.first)
        }
        self._execute_many(
            "INSERT INTO results (number, event, decision, reward, trials) VALUES (?, ?, ?, ?, ?)",
            ((it.result, event.number, id, it.reward, it.trials) for id, it in numbered.items()),
        )
        if outcome is not None:
            self._execute("UPDATE results SET outcome = ? WHERE number >= ?", outcome, event.first)
        details = [(*it[4:], it.result) for it in numbered.values() if it[4:] != _PLAIN]
        self._set_details("results", "number = ?", details)
        return numbered

    def add_revisions(self, reports: Sequence[Report]) -> None:
        now, numbered = time.time(), [*enumerate(reports, self._numbers("revisions", len(reports)))]
        self._execute_many(
            "INSERT INTO revisions (number, time, status, reward, trials, result) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            ((number, now, *report[:4]) for number, report in numbered),
        )
        details = [(*it[4:], number) for number, it in numbered if it[4:] != _PLAIN]
        self._set_details("revisions", "number = ?", details)

    def results(self, event: StoredEvent, revisions: int) -> list[Result]:
        """The results of an "observed" event, as they stand after so many revisions."""
        span = (event.first, event.first + event.size)
        found = self._execute(
            "SELECT row, features, context, slot, results.reward, results.trials, "
            f"{self._OUTCOME}, {self._TASK}, {self._DETAILS.format('results')} "
            "FROM results JOIN decisions ON id = decision "
            "WHERE number >= ? AND number < ? ORDER BY number",
            *span,
        )
        if len(found) != event.size:
            raise damaged(self.path, f"event {event.number} lacks results")
        if not revisions:
            return found
        for number, status, *new in self._execute(
            f"SELECT result, status, reward, trials, {self._DETAILS.format('revisions')} "
            "FROM revisions WHERE result >= ? AND result < ? AND +number <= ? "
            "ORDER BY result, number",
            *span,
            revisions,
        ):
            old = found[at := number - event.first]
            found[at] = None if status == "retracted" else (*old[:4], *new[:2], *old[6:8], *new[2:])
        return list(filter(None, found))

    def overdue(self, since: float, most: int, outcome: str | None) -> list[int]:
        """Decisions that await this outcome, and were made no later than this time."""
        if outcome is None:
            query = (
                "SELECT id FROM decisions WHERE status = 'pending' AND time <= ? ORDER BY time, id"
            )
            return [id for (id,) in self._execute(f"{query} LIMIT ?", since, most)]
        # The oldest is looked at alone first, since this is asked before every choice.
        query = (
            "SELECT id FROM (SELECT id FROM other_outcomes WHERE status = 'pending' "
            "AND outcome = ? ORDER BY id LIMIT ?) AS oldest "
            "WHERE (SELECT time FROM decisions WHERE decisions.id = oldest.id) <= ? ORDER BY id"
        )
        due = self._one(query, outcome, 1, since)
        return [id for (id,) in self._execute(query, outcome, most, since)] if due else []

    def ready(self, outcome: str | None) -> list[int]:
        """Decisions whose rewards wait to be learnt, with no pending decision before them."""
        (table, its), order = _holder(outcome), "time, id" if outcome is None else "id"
        query = (
            f"SELECT id FROM {table} WHERE status = 'pending' AND {its} ORDER BY {order} LIMIT 1"
        )
        first_pending = self._one(query, outcome) or self.last("decisions") + 1
        query = (
            f"SELECT id FROM {table} WHERE status = 'observed' AND result IS NULL AND {its} "
            "AND id < ?"
        )
        return [id for (id,) in self._execute(query, outcome, first_pending)]

    # Request keys, stock and counts

    def request(self, key: str) -> tuple[bytes, int, int] | None:
        """What was asked under this key, and the first and count of the decisions it made."""
        query = "SELECT digest, first, count FROM requests WHERE key = ?"
        return next(iter(self._execute(query, key)), None)

    def add_request(self, key: str, digest: bytes, first: int, size: int) -> None:
        self._execute("INSERT INTO requests VALUES (?, ?, ?, ?)", key, digest, first, size)

    def unavailable(self) -> list[int]:
        with self.decoding():
            return [int(row) for (row,) in self._execute("SELECT row FROM unavailable ORDER BY 1")]

    def set_available(self, rows: Iterable[int], available: bool) -> None:
        query = "INSERT INTO unavailable VALUES (?) ON CONFLICT DO NOTHING"
        query = "DELETE FROM unavailable WHERE row = ?" if available else query
        self._execute_many(query, ((row,) for row in rows))
        self.append("stocked")

    def counts(self, *, partial: bool) -> dict[str, int]:
        """How many decisions have each status. With several outcomes, some may be `partial`."""
        counts = dict.fromkeys([*STATUSES, *["partial"] * partial], 0)
        with self.decoding():
            for key, count in self._execute(f"SELECT * FROM {self._COUNTS}"):
                *first, own = key.split()
                counts[own] += count
                for status in first:  # a mix is counted under its first outcome's status too
                    counts[status] -= count
        return counts

    def _count(self, moves: dict[str, int]) -> None:
        self._execute_many(
            f"INSERT INTO {self._COUNTS} VALUES (?, ?) "
            f"ON CONFLICT (status) DO UPDATE SET count = {self._COUNTS}.count + excluded.count",
            moves.items(),
        )

    # Checkpoints

    def checkpoints(self, stamp: str, before: float) -> list[tuple[int, int]]:
        """The event and work of each checkpoint with this stamp before an event, in order."""
        query = "SELECT event, work FROM checkpoints WHERE stamp = ? AND event < ? ORDER BY event"
        return self._execute(query, stamp, before)

    def checkpoint(self, event: int) -> dict[str, Any]:
        return self._get(f"checkpoint {event}")

    def add_checkpoint(self, event: int, work: int, stamp: str, data: memoryview) -> None:
        self._execute("INSERT INTO checkpoints VALUES (?, ?, ?)", event, work, stamp)
        self._put(f"checkpoint {event}", data)

    def keep_checkpoints(self, kept: Iterable[int]) -> None:
        """Delete every checkpoint but those of these events."""
        query = f"SELECT event FROM checkpoints WHERE NOT event {self._among}"
        for (event,) in self._execute(query, self._listed(kept)):
            self._execute("DELETE FROM checkpoints WHERE event = ?", event)
            self._delete(f"checkpoint {event}")
