"""Keeping a bandit in step with a file that threads and processes share."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from manyarms.addresses import Place
from manyarms.campaign import catalogues, checkpoints
from manyarms.campaign.replica import Replica
from manyarms.campaign.settings import Settings
from manyarms.errors import InputError, UnknownError
from manyarms.storage import Entry, Report, StorageError, open_store
from manyarms.storage.errors import damaged

# Late rewards are taken in by turns of this many seconds, each followed by a rest so many times
# as long, so that no request waits for a long replay.
_TURN, _REST = 0.02, 3
_DEFAULTS_AT_ONCE = 10_000


@dataclass
class _Rebuild:
    """A second bandit, which replays the log with more revisions until it has caught up."""

    replica: Replica
    first_event: int
    head: int
    """How far the log had come at its last turn."""


class Session:
    """One open file. `replica` is current inside a transaction."""

    def __init__(self, path: Place, own: dict[str, Any]) -> None:
        self.store = open_store(path)
        self.lock = threading.RLock()
        self._replica: Replica | None = None
        self._rebuild: _Rebuild | None = None
        self._rest_until, self._closed = 0.0, False
        self._connections = self.store.database.connections
        try:
            self.settings = Settings.read(self.store, own)
            with self.transaction(write=False):
                replayed = bool(self.replica.unsaved)
                moved = catalogues.new_library_path(self.store, own["space"], self.settings.space)
            if replayed or moved:
                with suppress(StorageError), self.transaction():
                    if moved:
                        self.store.set_library_path(moved)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self.store.close()

    @property
    def replica(self) -> Replica:
        if self._replica is None:
            replica = Replica(self.store, self.settings, self.store.revisions_applied())
            replica.follow()
            self._replica = replica
        return self._replica

    def forget(self) -> None:
        """Drop what is in memory. It is read again from the file when next needed."""
        self._replica = self._rebuild = None

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Catch up with other processes, then commit the block or undo it, in memory too."""
        with self.lock:
            if self._closed:
                raise InputError(f"the campaign {self.store.path} has been closed")
            database = self.store.database
            outermost, written = not database.depth, database.rows_written
            try:
                with database.transaction(write=write):
                    if outermost:
                        self._catch_up()
                    yield
                    if outermost and database.rows_written != written:
                        self.store.mark_in_use()
                    if outermost and write and self._replica and self._replica.unsaved:
                        checkpoints.write(self.store, self._replica.unsaved)
                        self._replica.unsaved = []
            except BaseException as error:
                refused = isinstance(error, InputError | UnknownError)
                if not refused or database.rows_written != written:
                    self.forget()
                raise

    def _catch_up(self) -> None:
        last, connections = self.store.last("events"), self.store.database.connections
        if connections != self._connections:  # the database may have been restored meanwhile
            self._connections = connections
            self.forget()
        replica = self._replica
        if replica is None or replica.event == last:
            return
        self._replica = None
        if replica.revisions == self.store.revisions_applied():
            replica.follow()
            self._replica = replica
        else:
            self.forget()

    def add_decisions(self, entries: Sequence[Entry], *, suggested: bool) -> int:
        """Add pending decisions, and return the id of the first."""
        return self.store.add_decisions(entries, self.settings.outcomes[1:], suggested=suggested)

    def settle(self, *, whole: bool) -> None:
        """Close overdue windows, then apply revisions: all if `whole`, else for one turn."""
        for outcome, value in self.settings.defaults.items():
            while overdue := self._overdue(_DEFAULTS_AT_ONCE, outcome):
                held = self.store.reports(overdue, outcome)
                if [report.status for report in held.values()] != ["pending"] * len(overdue):
                    raise damaged(self.store.path, "its index of pending decisions is wrong")
                default = Report("defaulted", value, None if value is None else 1.0)
                self.store.set_reports(held, dict.fromkeys(overdue, default), outcome)
                self.learn_ready(outcome, overdue)
        self.revise(whole=whole)

    @property
    def in_order(self) -> bool:
        """Whether a reward waits for the decisions before it.

        Clicks come sooner than silence. Learnt as they came, they would make any item look
        perfect for its first window, and win it all the traffic.
        """
        return self.settings.window is not None and not self.settings.options["once"]

    def learn_ready(self, outcome: str | None, defaulted: Sequence[int] = ()) -> None:
        """Learn these defaults, and rewards with no pending decision before them, as one batch."""
        store, replica = self.store, self.replica
        if ids := [*defaulted, *(store.ready(outcome) if self.in_order else ())]:
            held = dict(sorted(store.reports(ids, outcome).items()))
            store.set_reports(held, store.add_results(held, outcome), outcome)
        replica.follow()

    def unsettled(self) -> bool:
        return self.has_overdue() or self.store.last("revisions") > self.replica.revisions

    def has_overdue(self) -> bool:
        return any(self._overdue(1, outcome) for outcome in self.settings.defaults)

    def _overdue(self, most: int, outcome: str | None) -> list[int]:
        window = self.settings.window
        return [] if window is None else self.store.overdue(time.time() - window, most, outcome)

    def revise(self, *, whole: bool) -> None:
        """Apply revised results by replaying the log from before the earliest of them."""
        store, start, live = self.store, time.monotonic(), self.replica
        revisions = store.last("revisions")
        if revisions == live.revisions or (start < self._rest_until and not whole):
            return
        rebuild = self._rebuild
        if rebuild is None or (whole and rebuild.replica.revisions < revisions):
            first = store.first_revised_event(live.revisions)
            rebuild = _Rebuild(Replica(store, self.settings, revisions, first), first, live.event)
        revised = rebuild.replica
        # Replay twice what was logged since the last turn, so as to catch up under any load.
        least = revised.event + 1 + 2 * (live.event - rebuild.head)
        self._rebuild = None
        if revised.follow(
            lambda: not whole and revised.event >= least and time.monotonic() > start + _TURN
        ):
            checkpoints.drop_from(store, rebuild.first_event)
            taken = revised.revisions - live.revisions
            revised.advance_to(store.append("rebuilt", live.revisions + 1, taken))
            self._replica = revised
        else:
            self._rebuild = _Rebuild(revised, rebuild.first_event, live.event)
        now = time.monotonic()
        self._rest_until = now + _REST * min(now - start, 10 * _TURN)
