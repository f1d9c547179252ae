"""Keeping a bandit in step with a file that threads and processes share."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from manyarms.campaign import checkpoints
from manyarms.campaign.database import Database
from manyarms.campaign.errors import StorageError
from manyarms.campaign.ledger import Ledger, Outcome
from manyarms.campaign.replica import Replica
from manyarms.campaign.settings import Settings
from manyarms.errors import InputError, UnknownError

# Late rewards are taken in by turns of this many seconds, each followed by a rest so many times
# as long, so that no request waits for a long replay.
_TURN, _REST = 0.02, 3
_DEFAULTS_AT_ONCE = 10_000


@dataclass
class _Rebuild:
    """A second bandit, which replays the log with more revisions until it draws level."""

    replica: Replica
    first_event: int
    head: int
    """How far the log had come at its last turn."""


class Session:
    """One open file. `replica` is current inside a transaction."""

    def __init__(self, path: Path, own: dict[str, Any]) -> None:
        self.database = Database.open(path)
        self.ledger = Ledger(self.database)
        self.lock = threading.RLock()
        self._replica: Replica | None = None
        self._rebuild: _Rebuild | None = None
        self._rest_until, self._closed = 0.0, False
        try:
            with self.database.transaction(write=False), self.database.decoding():
                self.settings = Settings.from_plain(self.ledger.get("settings"), own)
            with self.transaction(write=False):
                replayed = bool(self.replica.unsaved)
            if replayed:
                with suppress(StorageError), self.transaction():
                    pass
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self.database.sql.close()

    @property
    def replica(self) -> Replica:
        if self._replica is None:
            replica = Replica(self.ledger, self.settings, self.ledger.revisions_applied())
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
                raise InputError(f"the campaign {self.database.path} has been closed")
            outermost, written = not self.database.depth, self.database.sql.total_changes
            try:
                with self.database.transaction(write=write):
                    if outermost:
                        self._catch_up()
                    yield
                    if outermost and write and self._replica and self._replica.unsaved:
                        checkpoints.store(self.ledger, self._replica.unsaved)
                        self._replica.unsaved = []
            except BaseException as error:
                refused = isinstance(error, InputError | UnknownError)
                if not refused or self.database.sql.total_changes != written:
                    self.forget()
                raise

    def _catch_up(self) -> None:
        replica = self._replica
        if replica is None or replica.event == self.ledger.last("events"):
            return
        self._replica = None
        if replica.revisions == self.ledger.revisions_applied():
            replica.follow()
            self._replica = replica
        else:
            self.forget()

    def settle(self, *, whole: bool) -> None:
        """Close overdue windows, and take in revisions: all of them, or a turn's worth."""
        while overdue := self.overdue(_DEFAULTS_AT_ONCE):
            held = self.ledger.outcomes(overdue)
            if [outcome.status for outcome in held.values()] != ["pending"] * len(overdue):
                raise self.database.damaged("its index of pending decisions is wrong")
            default = Outcome("defaulted", self.settings.default_reward, 1.0)
            self.ledger.set_outcomes(held, dict.fromkeys(overdue, default))
            self.release(overdue)
        self.revise(whole=whole)

    @property
    def in_order(self) -> bool:
        """Whether a reward waits for the decisions before it.

        Clicks come sooner than silence. Learnt as they came, they would make any item look
        perfect for its first window, and win it all the traffic.
        """
        return self.settings.window is not None and not self.settings.options["once"]

    def release(self, defaulted: Sequence[int] = ()) -> None:
        """Learn these new defaults, and the waiting rewards whose turn has come, as one batch."""
        ledger, replica = self.ledger, self.replica
        if ids := [*defaulted, *(ledger.ready() if self.in_order else ())]:
            held = dict(sorted(ledger.outcomes(ids).items()))
            ledger.set_outcomes(held, ledger.add_results(held))
        replica.follow()

    def unsettled(self) -> bool:
        return bool(self.overdue(1)) or self.ledger.last("revisions") > self.replica.revisions

    def overdue(self, most: int) -> list[int]:
        window = self.settings.window
        return [] if window is None else self.ledger.overdue(time.time() - window, most)

    def revise(self, *, whole: bool) -> None:
        """A posterior cannot unlearn, so replay from before the earliest revised result."""
        ledger, start, live = self.ledger, time.monotonic(), self.replica
        revisions = ledger.last("revisions")
        if revisions == live.revisions or (start < self._rest_until and not whole):
            return
        rebuild = self._rebuild
        if rebuild is None or (whole and rebuild.replica.revisions < revisions):
            first = ledger.first_revised_event(live.revisions)
            rebuild = _Rebuild(Replica(ledger, self.settings, revisions, first), first, live.event)
        shadow = rebuild.replica
        # Whatever the traffic, each turn gains on the log.
        least = shadow.event + 1 + 2 * (live.event - rebuild.head)
        self._rebuild = None
        if shadow.follow(
            lambda: not whole and shadow.event >= least and time.monotonic() > start + _TURN
        ):
            checkpoints.drop_from(ledger, rebuild.first_event)
            taken = shadow.revisions - live.revisions
            shadow.passed(ledger.append("rebuild", live.revisions + 1, taken))
            self._replica = shadow
        else:
            self._rebuild = _Rebuild(shadow, rebuild.first_event, live.event)
        now = time.monotonic()
        self._rest_until = now + _REST * min(now - start, 10 * _TURN)
