"""Taking the decisions that had some contexts out of the tables and the pools."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from manyarms.storage.pools import VERSION, Pool
from manyarms.storage.steps import PAGE, pages, step
from manyarms.storage.store import Store
from manyarms.storage.tables import Report

_NO_VALUES = "reward = NULL, trials = NULL, censored = NULL, plate = NULL, weighed = NULL"


class Eraser:
    """`user_of` gives the user whose context a text is, or None if it is to stay.

    An erased decision keeps its id and time, and under `once` its action. Each step is whole, and
    leaves the store's `erasure` note for the caller to act on.
    """

    def __init__(
        self,
        store: Store,
        user_of: Callable[[str], str | None],
        outcomes: Sequence[str | None],
        once: bool,
    ) -> None:
        self._store, self._user_of, self._outcomes, self._once = store, user_of, outcomes, once
        self.counts: Counter[str] = Counter()
        """The decisions found so far, by user."""
        self._users: dict[int, str] = {}
        """The user of each decision that was found and still has a row."""
        self._results: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        """The number and event of each result of those decisions, retracted ones too."""
        self._last_result = 0

    def find_decisions(self) -> None:
        """Of those that still have rows. Nothing is written."""
        users = {
            id: user
            for page in pages(self._store, "SELECT id, context FROM situations WHERE id > ?")
            for id, text in page
            if text and (user := self._user_of(text)) is not None
        }
        query = "SELECT id, situation FROM decisions WHERE id > ?"
        for page in pages(self._store, query, min(users) - 1) if users else ():
            found = {id: users[situation] for id, situation in page if situation in users}
            self._users |= found
            self.counts.update(found.values())

    def _find_results(self) -> None:
        query = "SELECT number, event, decision FROM results WHERE number > ?"
        for page in pages(self._store, query, self._last_result):
            self._last_result = page[-1][0]
            for number, event, id in page:
                if id in self._users:
                    self._results[id].append((number, event))

    def erase_decisions(self) -> None:
        """Erase those that were found."""
        # The last come first, since a situation is kept while its first decision has it.
        ids = sorted(self._users, reverse=True)
        for start in range(0, len(ids), PAGE):
            self._find_results()
            with step(self._store):
                self._find_results()
                self._erase(ids[start : start + PAGE])

    def _erase(self, ids: list[int]) -> None:
        store, database = self._store, self._store.database
        for outcome in self._outcomes:
            held = store.reports(ids, outcome)
            store.set_reports(held, dict.fromkeys(held, Report("erased")), outcome)
        # Those that have just been compacted are counted with their pools.
        self.counts.subtract(self._users[id] for id in ids if id not in held)
        action = "" if self._once else ", row = NULL, features = NULL, task = NULL"
        store.release(
            ids, f"UPDATE decisions SET situation = NULL, slot = NULL, propensity = NULL{action}"
        )
        results = [result for id in ids for result in self._results[id]]
        among, numbers = database.AMONG, database.listed(number for number, _ in results)
        database.execute(f"UPDATE results SET {_NO_VALUES} WHERE number {among}", numbers)
        database.execute(f"UPDATE revisions SET {_NO_VALUES} WHERE result {among}", numbers)
        store.note_erasure(min([store.last("events") + 1, *(event for _, event in results)]))

    def search_pools(self, *, erase: bool) -> None:
        """Count the users' pooled decisions, and if `erase`, take them out."""
        store, after = self._store, 0
        query = "SELECT event, version, data FROM pools WHERE event > ?"
        while page := next(pages(store, query, after, 1), None):
            ((event, version, data),) = page
            with store.decoding():
                pool = Pool.from_bytes(store.path, version, data)
                users = {
                    it: user for it in pool.contexts() if (user := self._user_of(it)) is not None
                }
            if users and erase and not self._erase_pooled(event, data, pool, users):
                continue  # another process has changed it, so it is read again
            for _, context, count, *_ in pool.decisions:
                if context in users:
                    self.counts[users[context]] += count
            after = event

    def _erase_pooled(self, event: int, data: bytes, pool: Pool, users: dict[str, str]) -> bool:
        store, moves = self._store, Counter[str]()
        decisions = [line for line in pool.decisions if line[1] not in users]
        for status, context, count, *_ in pool.decisions:
            if context in users:
                moves.update({"erased": count})
                moves.subtract({status: count})
        # Under `once` a result stays as a test with no value, which keeps its action used.
        results = [
            (*it[:2], *[None] * 4, *it[6:8], *[None] * 3, *it[-3:]) if it[2] in users else it
            for it in pool.results
            if self._once or it[2] not in users
        ]
        first = min((it[-2] for it in pool.results if it[2] in users), default=event)
        new = Pool(pool.choices, results, decisions).to_bytes()
        with step(store):
            if store.database.execute("SELECT data FROM pools WHERE event = ?", event) != [(data,)]:
                return False
            query = "UPDATE pools SET version = ?, data = ? WHERE event = ?"
            store.database.execute(query, VERSION, new, event)
            store.move_counts(moves)
            store.note_erasure(first)
        return True
