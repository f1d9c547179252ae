"""Replacing the oldest choices and results of the log by pools, a stretch at a time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from manyarms.storage.base import POOL_HEADS
from manyarms.storage.pools import Pool, merged
from manyarms.storage.steps import PAGE, pages, step
from manyarms.storage.store import Store
from manyarms.storage.tables import Report, StoredEvent, overall

_POOLED = ("chose", "observed", "rebuilt")
# A step pools about this many choices and results. An event is never split.
_AT_ONCE = 2000
# A pool takes in the next stretch while it is this small, and quick to replay.
_OPEN_BYTES, _OPEN_RESULTS = 1 << 15, 1 << 16


@dataclass
class _Stretch:
    """Events with no change to the catalogue between them."""

    first: int
    ends: list[int]
    """The last event, and the highest decision, result and revision that is pooled so far."""
    choices: int = 0
    pool: Pool = field(default_factory=lambda: Pool([], [], []))


class Compactor:
    """Pools the events up to `last_event` that are of the decisions up to `last_decision`.

    Args:
        outcomes: their stored names.
        once: keep each decision's row, since it marks its action as used.
        ordered: keep equal results apart, since their order matters.
    """

    def __init__(
        self,
        store: Store,
        last_event: int,
        last_decision: int,
        outcomes: Sequence[str | None],
        *,
        once: bool,
        ordered: bool,
    ) -> None:
        self._store, self._last_event, self._last_decision = store, last_event, last_decision
        self._outcomes, self._once, self._ordered = outcomes, once, ordered

    def run(self) -> None:
        store, left_over = self._store, self._left_over()
        while True:
            with store.transaction(write=False):
                stretches, ids = self._read()
                if not stretches:
                    return
                ends = stretches[-1].ends
                closed = self._closed({*ids, *left_over[:PAGE]}, ends[2])
                contexts = {id: entry.context for id, entry in store.played(closed).items()}
                state = self._state(ends)
            stretches[-1].pool.decisions.extend(
                (overall(it.status for it in reports), contexts.get(id), 1, ends[0], ends[0])
                for id, reports in closed.items()
            )
            packed = [self._packed(stretch.pool) for stretch in stretches]
            with step(store):
                # If a result was revised or erased meanwhile, the stretch is read again.
                if self._state(ends) == state and self._reports(closed) == closed:
                    self._replace(stretches, packed, [*closed])
                    del left_over[:PAGE]

    def _left_over(self) -> list[int]:
        """Decisions that were pending when they were pooled, and have been withdrawn since."""
        store, found = self._store, list[int]()
        with store.reading():
            last, results = store.last("pooled decisions"), store.last("pooled results")
        query = f"SELECT id FROM decisions WHERE id > ? AND id <= {last}"
        for page in () if self._once else pages(store, query):
            with store.reading():
                found += self._closed([id for (id,) in page], results)
        return found

    def _read(self) -> tuple[list[_Stretch], set[int]]:
        """The stretches of the next step, and the decisions that they are about."""
        store, ids = self._store, set[int]()
        ends = [store.last(head) for head in POOL_HEADS]
        events = self._next_events(ends[0])
        span = ends[2], ends[2] + sum(event.size for event in events if event.kind == "observed")
        query = "SELECT number, decision FROM results WHERE number > ? AND number <= ?"
        decision_of = dict(store.database.execute(query, *span))
        results, revision_of = store.results_between(*span), dict(self._revisions(*span))
        stretches: list[_Stretch] = []
        for number, kind, first, size in events:
            numbers = range(first, first + size * (kind != "rebuilt"))
            own = [decision_of[it] for it in numbers] if kind == "observed" else numbers
            if max(own, default=0) > self._last_decision:
                break
            if not stretches or number != ends[0] + 1:
                stretches.append(self._resumed(number, ends := [*ends]))
            stretch, once_here = stretches[-1], (1, number, number)
            ends[:2] = number, max([ends[1], *own])
            ids.update(own)
            if kind == "observed":
                ends[2:] = numbers[-1], max([ends[3], *(revision_of.get(it, 0) for it in numbers)])
                lines = filter(None, (results[it] for it in numbers))
                stretch.pool.results.extend(line + once_here for line in lines)
            elif kind == "chose":
                stretch.choices += size
                entries = store.entries(first, size) if self._once else ()
                stretch.pool.choices.extend(entry[:2] + once_here for entry in entries)
        return stretches, ids

    def _next_events(self, after: int) -> list[StoredEvent]:
        found: list[StoredEvent] = []
        work = 0
        while work < _AT_ONCE and (page := self._store.events(after, PAGE)):
            for event in page:
                if event.number > self._last_event or work >= _AT_ONCE:
                    return found
                if event.kind in _POOLED:
                    found.append(event)
                    work += event.size
            after = page[-1].number
        return found

    def _revisions(self, after: int, last: int) -> list[Any]:
        """Those of these results that have been revised, each with its last revision."""
        query = (
            "SELECT result, max(number) FROM revisions WHERE result > ? AND result <= ? "
            "GROUP BY result ORDER BY result"
        )
        return self._store.database.execute(query, after, last)

    def _resumed(self, first: int, ends: list[int]) -> _Stretch:
        """A stretch from this event on, with the pool just before it if that is still small."""
        query = "SELECT 1 FROM pools WHERE event = ? AND length(data) < ?"
        if self._store.database.execute(query, first - 1, _OPEN_BYTES):
            (event,), pool = self._store.events(first - 2, 1), self._store.pool(first - 1)
            if sum(line[-3] for line in pool.results) < _OPEN_RESULTS:
                return _Stretch(event.first, ends, event.size, pool)
        return _Stretch(first, ends)

    def _reports(self, ids: Collection[int]) -> dict[int, list[Report]]:
        each = [self._store.reports(ids, outcome) for outcome in self._outcomes]
        return {id: [held[id] for held in each] for id in each[0]}

    def _closed(self, ids: Collection[int], last_result: int) -> dict[int, list[Report]]:
        """The reports of those decisions whose rows can go, with results pooled up to this one.

        A row stays while it awaits an outcome, or tells whether a file's row is on file already.
        """
        database = self._store.database
        query = (
            f"SELECT id FROM decisions WHERE id {database.AMONG} AND task ISNULL "
            "AND (suggested = 1 OR NOT EXISTS (SELECT 1 FROM blobs WHERE name = 'source ' || id))"
        )
        free = () if self._once else database.execute(query, database.listed(ids))
        return {
            id: reports
            for id, reports in self._reports([id for (id,) in free]).items()
            if all(
                it.result <= last_result if it.result else it.status not in ("pending", "observed")
                for it in reports
            )
        }

    def _state(self, ends: list[int]) -> list[Any]:
        """It changes if the results that a step has read do."""
        store = self._store
        revisions = self._revisions(store.last("pooled results"), ends[2])
        heads = store.last("pooled"), store.last("rewrite")
        return [heads, store.erasure(), revisions]

    def _packed(self, pool: Pool) -> bytes:
        results = pool.results if self._ordered else merged(pool.results)
        return Pool(pool.choices, results, merged(pool.decisions)).to_bytes()

    def _replace(self, stretches: list[_Stretch], packed: list[bytes], closed: list[int]) -> None:
        store, database = self._store, self._store.database
        for stretch, data in zip(stretches, packed, strict=True):
            store.put_pool(stretch.first, stretch.ends, stretch.choices, data)
        last_result = stretches[-1].ends[2]
        database.execute("DELETE FROM results WHERE number <= ?", last_result)
        database.execute("DELETE FROM revisions WHERE result <= ?", last_result)
        store.release(closed, "DELETE FROM decisions")
        query = f"DELETE FROM other_outcomes WHERE id {database.AMONG}"
        database.execute(query, database.listed(closed))


def last_before(store: Store, time: float) -> int:
    """The id of the last decision that is this old, with none younger before it, or else 0.

    Those of a saved bandit have no time. They are at least as old as the first that has one.
    """
    last = 0
    for page in pages(store, "SELECT id, time FROM decisions WHERE id > ? AND time NOTNULL"):
        for id, made in page:
            if made > time:
                return last
            last = id
    return last
