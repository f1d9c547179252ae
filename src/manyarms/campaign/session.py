"""Keeping a bandit in step with a file that threads and processes share."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from manyarms.addresses import Place
from manyarms.campaign import catalogues, checkpoints
from manyarms.campaign.rebuilding import Rebuild
from manyarms.campaign.replica import Replica, RewrittenError, retrying
from manyarms.campaign.settings import Settings
from manyarms.campaign.windows import Windows
from manyarms.errors import InputError, UnknownError
from manyarms.storage import Entry, StorageError, Store, open_store

# Late rewards are taken in by turns of this many seconds, each followed by a rest so many times
# as long, so that no call waits for a long replay.
_TURN, _REST = 0.02, 3
_DEFAULTS_AT_ONCE = 10_000
# Further behind than this many events and results, it catches up before it takes a lock.
_NEAR = 64


class Session:
    """One open file. `replica` is current inside a transaction."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings, self.windows = store, settings, Windows(store, settings)
        self.lock = threading.RLock()
        self._replica: Replica | None = None
        self._rebuild: Rebuild | None = None
        self._rest_until, self.closed = 0.0, False
        self._connections, self._results = store.database.connections, 0

    @classmethod
    def open(cls, path: Place, own: dict[str, Any], *, replay: bool = True) -> "Session":
        """Without `replay`, the log is first read by a transaction."""
        with ExitStack() as undo:
            undo.callback((store := open_store(path)).close)
            session = cls(store, Settings.read(store, own))
            with (session if replay else store).transaction(write=False):
                replayed = replay and session.replica.unsaved and not store.outdated
                moved = catalogues.new_library_path(store, own["space"], session.settings.space)
            if replayed or moved:
                with suppress(StorageError), session.transaction():
                    if moved:
                        store.set_library_path(moved)
            undo.pop_all()
        return session

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.store.close()

    @property
    def replica(self) -> Replica:
        return self._replica or self._catch_up()

    def forget(self) -> None:
        """Drop what is in memory. It is read again from the file when next needed."""
        self._replica = self._rebuild = None

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Catch up with other processes, then commit the block or undo it, in memory too."""
        with self.lock:
            if self.closed:
                raise InputError(f"the campaign {self.store.path} has been closed")
            store, database = self.store, self.store.database
            outermost, written, saved = not database.depth, database.rows_written, False
            try:
                with ExitStack() as stack:
                    stack.enter_context(store.transaction(write=write))
                    if outermost:
                        if self._is_far_behind():
                            stack.close()
                            retrying(store, lambda: self._catch_up(correct=True))
                            stack.enter_context(store.transaction(write=write))
                        written = database.rows_written
                        self._catch_up()
                    yield
                    if outermost and write:
                        saved = self._before_commit(database.rows_written != written)
            except BaseException as error:
                refused = isinstance(error, InputError | UnknownError)
                if not refused or database.rows_written != written:
                    self._undo()
                raise
            if saved:
                with suppress(StorageError):  # the call itself has been committed
                    checkpoints.drop_abandoned(store)

    def _undo(self) -> None:
        """A transaction has failed that may have changed the replica."""
        self.forget()

    def _before_commit(self, changed: bool) -> bool:
        """Return whether it stored checkpoints."""
        if changed:
            self.store.mark_in_use()
            self._results = self.store.last("results")
        if (replica := self._replica) and replica.unsaved:
            replica.save(replica.unsaved)
            return True
        return False

    def _is_far_behind(self) -> bool:
        store, replica = self.store, self._valid_replica()
        if replica is None or replica.uncorrected or replica.revisions < store.last("revisions"):
            return True
        results = store.last("results") - self._results
        return store.last("events") - replica.event + results > _NEAR

    def _valid_replica(self) -> Replica | None:
        with self.store.reading():
            connections, replica = self.store.database.connections, self._replica
            outdated = replica is not None and not replica.is_current()
        # Between two connections the database may have been restored.
        if connections != self._connections or outdated:
            self._connections = connections
            self.forget()
        return self._replica

    def _catch_up(self, *, correct: bool = False) -> Replica:
        """Follow the log. A service's corrections never end, so those wait unless `correct`."""
        replica, self._replica = self._valid_replica(), None
        if replica is None:
            replica = Replica.newest(self.store, self.settings)
        replica.amend()
        if replica.uncorrected and (correct or not replica.served):
            replica, self._rebuild = replica.renewed(), None
        with self.store.reading():
            self._results = self.store.last("results")
        replica.follow()
        self._replica = replica
        return replica

    def draws_for(self, replica: Replica, count: int) -> int | None:
        """The number of the first of `count` choices that leave the bandit as it is, if they do."""
        return None

    def add_decisions(self, entries: Sequence[Entry], *, suggested: bool) -> int:
        """Add pending decisions, and return the id of the first."""
        return self.store.add_decisions(entries, self.settings.outcomes[1:], suggested=suggested)

    def keep_up(self) -> None:
        """Do the learning that has fallen due before a choice."""
        self.close_windows()
        self.revise(whole=False)

    def close_windows(self) -> None:
        replica = self.replica
        while self.windows.close(_DEFAULTS_AT_ONCE):
            replica.follow()

    def learn_ready(self, outcome: str | None) -> None:
        """Take in what has just been reported, as far as it is due."""
        replica = self.replica
        self.windows.log_ready(outcome)
        replica.amend()
        # Rewards that wait their turn are checked as they come, and may be others' by now.
        replica.follow(check=not self.windows.in_order)

    def learn_corrections(self, *, check: bool) -> None:
        """Replay before the commit, so that an error undoes the call.

        That would hold up a service. Its campaigns replay before their next transaction.
        """
        if (live := self.replica).uncorrected and not live.served:
            self.forget()
            (replica := live.renewed()).follow(check=check)
            self._replica = replica

    def revise(self, *, whole: bool) -> None:
        """Replay what late rewards have made stale: all of it, or else for one turn."""
        start, live = time.monotonic(), self.replica
        if live.stale == math.inf or (start < self._rest_until and not whole):
            return
        rebuild, self._rebuild = self._rebuild, None
        if rebuild is None or whole:
            rebuild = Rebuild(live)
        try:
            revised = rebuild.turn(live, math.inf if whole else _TURN)
        except RewrittenError:  # compacting has overtaken it, so the next turn starts another
            return
        if revised:
            self._replica = revised
        else:
            self._rebuild = rebuild
        now = time.monotonic()
        self._rest_until = now + _REST * min(now - start, 10 * _TURN)
