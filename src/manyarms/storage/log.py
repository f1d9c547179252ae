"""The part of a store that tells what happened: events, results, revisions and pools."""

import math
import time
from collections.abc import Sequence
from typing import Any

from manyarms.packing import pack
from manyarms.storage.base import Base
from manyarms.storage.errors import damaged
from manyarms.storage.pools import VERSION as POOL_VERSION
from manyarms.storage.pools import Pool
from manyarms.storage.tables import CHANGES, Kind, Report, Result, Revised, StoredEvent

_RESULTS = (
    "SELECT number, row, features, context, slot, results.reward, results.trials, outcome, task, "
    "results.censored, results.plate, results.weighed FROM results "
    "JOIN decisions ON decisions.id = decision LEFT JOIN situations ON situations.id = situation"
)


class Log(Base):
    def append(self, kind: Kind, first: int = 0, size: int = 0) -> StoredEvent:
        event = StoredEvent(self._numbers("events", 1), kind, first, size)
        self._execute("INSERT INTO events VALUES (?, ?, ?, ?)", *event)
        if kind in CHANGES:
            self._heads()["change"] = event.number
        return event

    def append_change(self, change: dict[str, Any]) -> StoredEvent:
        event = self.append(change["kind"])
        self._put(f"change {event.number}", pack(change))
        return event

    def change(self, event: int) -> dict[str, Any]:
        return self._get(f"change {event}")

    def events(self, after: int, most: int, *, changes: bool = False) -> list[StoredEvent]:
        """The next events, or only those that change what may be chosen."""
        if after >= self.last("change" if changes else "events"):
            return []
        wanted = f"number > ? AND {CHANGES}" if changes else "number > ?"
        query = f"SELECT * FROM events WHERE {wanted} ORDER BY number LIMIT ?"
        return [*map(StoredEvent._make, self._execute(query, after, most))]

    def last_event(self, kind: Kind, before: float = math.inf) -> StoredEvent:
        """The last event of a kind before this number, or else an empty one numbered 0."""
        query = "SELECT * FROM events WHERE kind = ? AND number < ? ORDER BY number DESC LIMIT 1"
        rows = self._execute(query, kind, min(before, self.last("events") + 1))
        return StoredEvent(*rows[0]) if rows else StoredEvent(0, kind, 1, 0)

    def add_results(self, reports: dict[int, Report], outcome: str | None) -> dict[int, Report]:
        """Log these decisions' results as one batch, and return them numbered."""
        if not reports:
            return {}
        event = self.append("observed", self._numbers("results", len(reports)), len(reports))
        numbered = {
            id: Report(*report[:3], number, *report[4:])
            for number, (id, report) in enumerate(reports.items(), event.first)
        }
        rows = [
            (it[3], event.number, id, outcome, *it[1:3], *it[4:]) for id, it in numbered.items()
        ]
        self.database.insert("results", rows)
        return numbered

    def add_revisions(self, reports: Sequence[Report], late: Sequence[bool] | None = None) -> None:
        """Log changes to results. Unless `late`, each is a correction."""
        first, now = self._numbers("revisions", len(reports)), time.time()
        each = enumerate(zip(late or [False] * len(reports), reports, strict=True), first)
        self.database.insert("revisions", [(at, now, was, *it) for at, (was, it) in each])

    def results(self, event: StoredEvent, revisions: int) -> list[Result]:
        """The results of an "observed" event, as they stand after so many revisions."""
        span = event.first, event.first + event.size
        found = self._standing("{0} >= ? AND {0} < ?", span, revisions)
        if len(found) != event.size:
            raise damaged(self.path, f"event {event.number} lacks results")
        return [*filter(None, found.values())]

    def _standing(self, wanted: str, values: Any, revisions: int) -> dict[int, Result | None]:
        query = f"{_RESULTS} WHERE {wanted.format('number')} ORDER BY number"
        logged = {row[0]: row[1:] for row in self._execute(query, *values)}
        found: dict[int, Result | None] = dict(logged)
        query = (
            "SELECT result, status, reward, trials, censored, plate, weighed FROM revisions "
            f"WHERE {wanted.format('result')} AND +number <= ? ORDER BY result, number"
        )
        for number, status, *new in self._execute(query, *values, revisions) if revisions else ():
            old = logged[number]
            kept = status != "retracted"
            found[number] = (*old[:4], *new[:2], *old[6:8], *new[2:]) if kept else None
        # The result of an erased decision has no action, unless that must stay used.
        return {at: None if it and it[0] is it[1] is None else it for at, it in found.items()}

    def results_between(self, after: int, last: int) -> dict[int, Result | None]:
        """By number, as they now stand. None is for one that was retracted or erased."""
        return self._standing("{0} > ? AND {0} <= ?", (after, last), self.last("revisions"))

    def pool(self, event: int) -> Pool:
        with self.decoding():
            ((version, data),) = self._execute(
                "SELECT version, data FROM pools WHERE event = ?", event
            )
            return Pool.from_bytes(self.path, version, data)

    def pooled_events(self) -> list[StoredEvent]:
        query = "SELECT events.* FROM pools JOIN events ON number = event ORDER BY event"
        return [*map(StoredEvent._make, self._execute(query))]

    def put_pool(self, first: int, ends: Sequence[int], choices: int, data: bytes) -> None:
        """Put a pool in place of the events from `first` on. `ends` are its `POOL_HEADS`."""
        for table, key in ("events", "number"), ("pools", "event"):
            self._execute(f"DELETE FROM {table} WHERE {key} >= ? AND {key} <= ?", first, ends[0])
        self._execute("INSERT INTO events VALUES (?, 'pooled', ?, ?)", ends[0], first, choices)
        self._execute("INSERT INTO pools VALUES (?, ?, ?, ?, ?, ?)", *ends, POOL_VERSION, data)
        self.database.known.clear()

    def is_pooled(self, event: StoredEvent) -> bool:
        """Whether what this event told is in a pool by now."""
        if event.kind == "observed":
            return event.first <= self.last("pooled results")
        return event.kind in ("chose", "pooled") and 0 < event.number <= self.last("pooled")

    def is_overtaken(self, event: int, revisions: int) -> bool:
        """Whether pooling has cut off a bandit that is at this event, with so many revisions."""
        query = "SELECT revisions FROM pools WHERE event <= ? ORDER BY event DESC LIMIT 1"
        if revisions < self.last("pooled revisions") and revisions < (self._one(query, event) or 0):
            return True
        if event >= self.last("pooled"):
            return False
        (following,) = self.events(event, 1)
        return following.kind == "pooled" and following.first <= event

    def revised(self, after: int, last: int, event: int) -> list[Revised]:
        """What the revisions after one and up to another do to the results of events so far."""
        query = (
            "SELECT result, min(event), min(late) FROM revisions LEFT JOIN results "
            "ON results.number = result WHERE revisions.number > ? AND revisions.number <= ? "
            "GROUP BY result + 0, result ORDER BY result + 0"
        )
        with self.decoding():
            touched = [row for row in self._execute(query, after, last) if row[1] <= event]
            if not touched:
                return []
            wanted, numbers = f"{{0}} {self._among}", [self._listed(row[0] for row in touched)]
            old, new = (self._standing(wanted, numbers, count) for count in (after, last))
            return [Revised(at, old[it], new[it], bool(late)) for it, at, late in touched]
