"""A campaign's tables: its settings, its decisions and how each stands."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from manyarms.packing import pack
from manyarms.storage.offers import Offers
from manyarms.storage.tables import STATUSES, TABLES, Entry, Keyed, Report, overall

_PENDING = Report("pending")
_SITUATED = "decisions LEFT JOIN situations ON situations.id = situation"
_REPORT = "status, reward, trials, result, censored, plate, weighed"


def _equal(column: str, value: object, kind: str = "TEXT") -> str:
    """A condition that takes this value, and that an index serves even if the value is None."""
    return f"{column} ISNULL AND CAST(? AS {kind}) ISNULL" if value is None else f"{column} = ?"


def _holder(outcome: str | None) -> tuple[str, str]:
    """The table of an outcome's reports, and a condition on it that takes the outcome."""
    if outcome is None:
        return "decisions", "CAST(? AS TEXT) ISNULL"
    return "other_outcomes", "outcome = ?"


class Store(Offers):
    """Reads and writes the newest format.

    A decision holds the latest state of its first outcome, which is called None here.
    `other_outcomes` holds those of the rest, by name.
    """

    def start(self, settings: dict[str, Any]) -> None:
        """Write a new campaign's settings."""
        self._put("settings", pack(settings))
        if settings["once"]:
            self._execute("CREATE INDEX actions ON decisions (row)")  # for `decision_of`
            # Replicates and related results are not suggested, and may repeat an action.
            # So may a saved bandit's `candidates` with features of their own, which have no time.
            for column, key in ("row", "{}"), ("features", self.database.INDEXABLE):
                self._execute(
                    f"CREATE UNIQUE INDEX once_{column} ON decisions ({key.format(column)}) "
                    f"WHERE suggested = 1 AND {column} NOTNULL AND (row NOTNULL OR time NOTNULL)"
                )

    def settings(self) -> dict[str, Any]:
        """The settings, with the keys of the newest format."""
        return self._get("settings")

    def copy_into(self, new: "Store") -> None:
        """Fill a store that has only empty tables with all that this one holds."""
        with self.decoding():
            new.start(self.settings())
        for table in re.findall(r"CREATE TABLE (\w+)", TABLES):
            wanted = " WHERE name != 'settings'" * (table == "blobs")
            with closing(self.database.stream(f"SELECT * FROM {table}{wanted}")) as rows:
                new.database.load(table, rows)
        new.database.known.clear()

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
        self._add(1, None, decisions)
        self.database.load("other_outcomes", ((id, name, *report) for id, name, report in others))
        self.database.load(
            "results",
            ((it.result, event, id, name, *it[1:3], *it[4:]) for event, id, name, it in results),
        )
        self.database.known.clear()
        self.move_counts(Counter(report.status for _, _, report in decisions))
        self.move_counts(self._mixes(range(1, len(decisions) + 1)))

    def add_decisions(
        self, entries: Sequence[Entry], others: Sequence[str], *, suggested: bool
    ) -> int:
        """Add decisions whose outcomes are pending, and return the id of the first."""
        first = self._numbers("decisions", len(entries))
        self._add(first, time.time(), [(entry, suggested, _PENDING) for entry in entries])
        ids = range(first, first + len(entries))
        self.database.insert("other_outcomes", [(id, it, *_PENDING) for it in others for id in ids])
        self._heads()["other outcome"] |= bool(others)
        self.move_counts({"pending": len(entries)})
        return first

    def _add(
        self, first: int, now: float | None, decisions: Sequence[tuple[Entry, bool, Report]]
    ) -> None:
        """Neighbours with the same context and offer, such as a slate's, share one situation."""
        rows, situations = [], []
        situation: int | None = None
        shared: tuple[str | None, bytes | None] = (None, None)
        for id, (entry, suggested, report) in enumerate(decisions, first):
            row, features, context, slot, propensity, task, offered = entry
            if (context, offered) != shared:
                shared = context, offered
                if situation := None if shared == (None, None) else id:
                    situations.append((id, context, self._kept(offered)))
            played = row, features, situation, slot, propensity, suggested, task
            rows.append((id, now, *played, *report))
        self.database.insert("situations", situations)
        self.database.insert("decisions", rows)

    def entries(self, first: int, size: int) -> list[Entry]:
        return [
            *self._entries("decisions.id >= ? AND decisions.id < ?", first, first + size).values()
        ]

    def played(self, ids: Iterable[int]) -> dict[int, Entry]:
        """The entry of each of these decisions that has a row, and was not erased."""
        wanted = f"decisions.id {self._among} AND status != 'erased'"
        return self._entries(wanted, self._listed(ids))

    def release(self, ids: Sequence[int], statement: str) -> None:
        """Run an UPDATE or DELETE on these decisions, and drop all that only they needed."""
        among, listed = self._among, self._listed(ids)
        query = f"SELECT DISTINCT situation FROM decisions WHERE id {among} AND situation NOTNULL"
        situations = self._listed(id for (id,) in self._execute(query, listed))
        self._execute(f"{statement} WHERE id {among}", listed)
        # A situation's decisions follow each other, from the one whose id it has.
        self._execute(
            f"DELETE FROM situations WHERE id {among} AND id != coalesce((SELECT situation FROM "
            "decisions WHERE decisions.id >= situations.id ORDER BY decisions.id LIMIT 1), 0)",
            situations,
        )
        self._execute(f"DELETE FROM parts WHERE decision {among}", listed)
        sources = self._listed(f"source {id}" for id in ids)
        self._execute(f"DELETE FROM blobs WHERE name {among}", sources)

    def _entries(self, wanted: str, *values: object) -> dict[int, Entry]:
        query = (
            "SELECT decisions.id, row, features, context, slot, propensity, task, offered "
            f"FROM {_SITUATED} WHERE {wanted} ORDER BY decisions.id"
        )
        return {row[0]: Entry._make(row[1:]) for row in self._execute(query, *values)}

    def decision_of(self, entry: Entry, skip: int) -> int | None:
        """The id of an action's decision after `skip` earlier ones. It is indexed under `once`."""
        query = (
            f"SELECT id FROM decisions WHERE {_equal('row', entry.row, 'BIGINT')} "
            f"AND {_equal('features', entry.features)} AND {_equal('task', entry.task)} "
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
            "INSERT INTO blobs VALUES (?, 0, ?) "
            "ON CONFLICT (name, part) DO UPDATE SET data = excluded.data",
            ((f"source {id}", json.dumps(it).encode()) for id, it in sources.items()),
        )

    def recent_sources(self, decisions: int) -> dict[int, Any]:
        """The sources of the results among the last so many decisions."""
        query = (
            "SELECT id, data FROM decisions JOIN blobs ON name = 'source ' || id "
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
                    f"SELECT decisions.id, row, features, context, slot, data FROM {_SITUATED} "
                    "LEFT JOIN blobs ON name = 'source ' || decisions.id "
                    f"WHERE {column} {self._among} AND (? = 1 OR suggested = 0 OR data NOTNULL) "
                    f"AND {_equal('task', like[0].task)} ORDER BY 1"
                )
                rows = self._execute(query, self._listed(wanted), everything, like[0].task)
                reports = self.reports((row[0] for row in rows), outcome)
                for id, *entry, data in rows:
                    found[id] = Entry(*entry), reports[id], data and json.loads(data)
        return found

    def decisions(self, ids: Iterable[int]) -> list[Any]:
        """These decisions' rows, in order, with their first outcomes. Erased ones are left out."""
        query = (
            "SELECT id, time, row, features, situation, slot, propensity, suggested, task, "
            "status, reward, trials, censored, plate, weighed FROM decisions "
            f"WHERE id {self._among} AND status != 'erased' ORDER BY 1"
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
        if not self.last("other outcome"):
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
            f"SELECT 1 FROM {_SITUATED} WHERE decisions.id >= ? AND decisions.id < ? "
            "AND (context NOTNULL OR slot NOTNULL) LIMIT 1"
        )
        return not self._one(query, first, first + count)

    def reports(self, ids: Iterable[int], outcome: str | None) -> dict[int, Report]:
        """The reports of those of these decisions that exist."""
        table, its = _holder(outcome)
        query = f"SELECT id, {_REPORT} FROM {table} WHERE id {self._among} AND {its} ORDER BY id"
        rows = self._execute(query, self._listed(ids), outcome)
        return {row[0]: Report._make(row[1:]) for row in rows}

    def set_reports(
        self, before: dict[int, Report], after: dict[int, Report], outcome: str | None
    ) -> None:
        (table, its), mixed = _holder(outcome), self._mixes(after)
        # A closing window numbers results in the order of ids, so few statements serve for all.
        alike: dict[tuple[Any, ...], list[int]] = {}
        for id, it in after.items():
            alike.setdefault((*it[:3], it.result and it.result - id, *it[4:]), []).append(id)
        values = "?, ?, ?, id + CAST(? AS BIGINT), ?, ?, ?"
        self._execute_many(
            f"UPDATE {table} SET ({_REPORT}) = ({values}) WHERE id {self._among} AND {its}",
            ((*report, self._listed(ids), outcome) for report, ids in alike.items()),
        )
        moves = self._mixes(after)
        moves.subtract(mixed)
        if outcome is None:
            moves.update(report.status for report in after.values())
            moves.subtract(before[id].status for id in after)
        self.move_counts(moves)

    def parts(self, ids: Iterable[int], outcome: str) -> dict[tuple[int, str], float]:
        """The rewards that these decisions got under keys, by decision and key."""
        query = (
            f"SELECT decision, key, reward FROM parts WHERE decision {self._among} AND outcome = ?"
        )
        return {(id, key): it for id, key, it in self._execute(query, self._listed(ids), outcome)}

    def set_parts(self, parts: dict[tuple[int, str], float], outcome: str) -> None:
        self._execute_many(
            "INSERT INTO parts VALUES (?, ?, ?, ?) "
            "ON CONFLICT (decision, outcome, key) DO UPDATE SET reward = excluded.reward",
            ((id, outcome, key, reward) for (id, key), reward in parts.items()),
        )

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

    def ready(self, outcome: str | None, closing: int) -> list[int]:
        """Decisions whose rewards wait to be learnt, with no pending decision before them.

        The oldest `closing` pending decisions do not count.
        """
        (table, its), order = _holder(outcome), "time, id" if outcome is None else "id"
        query = f"SELECT id FROM {table} WHERE status = 'pending' AND {its} ORDER BY {order}"
        first_pending = self._one(f"{query} LIMIT 1 OFFSET ?", outcome, closing)
        first_pending = first_pending or self.last("decisions") + 1
        query = (
            f"SELECT id FROM {table} WHERE status = 'observed' AND result IS NULL AND {its} "
            "AND id < ?"
        )
        return [id for (id,) in self._execute(query, outcome, first_pending)]

    # Request keys and counts

    def requests(self, keys: Sequence[str]) -> dict[str, Keyed]:
        """Those of these keys that were used."""
        query = f"SELECT * FROM requests WHERE key {self._among}"
        rows = self._execute(query, self._listed(keys)) if keys else []
        return {row[0]: Keyed._make(row[1:]) for row in rows}

    def add_requests(self, requests: dict[str, Keyed]) -> None:
        """A key that got no decision is not kept, since no erasure could find it."""
        self.database.insert("requests", [(key, *it) for key, it in requests.items() if it.size])

    def counts(self, *, partial: bool) -> dict[str, int]:
        """How many decisions have each status. With several outcomes, some may be `partial`."""
        counts = dict.fromkeys([*STATUSES, *["partial"] * partial], 0)
        with self.decoding():
            for key, count in self._execute("SELECT * FROM counts"):
                *first, own = key.split()
                counts[own] += count
                for status in first:  # a mix is counted under its first outcome's status too
                    counts[status] -= count
        return {status: count for status, count in counts.items() if count or status != "erased"}

    def move_counts(self, moves: dict[str, int]) -> None:
        self._execute_many(
            "INSERT INTO counts VALUES (?, ?) "
            "ON CONFLICT (status) DO UPDATE SET count = counts.count + excluded.count",
            moves.items(),
        )
