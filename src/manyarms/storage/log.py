"""The part of a store that is only ever appended to: events, results and revisions."""

import math
import time
from collections.abc import Sequence
from typing import Any

from manyarms.packing import pack
from manyarms.storage.base import Base
from manyarms.storage.errors import damaged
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
        return found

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
