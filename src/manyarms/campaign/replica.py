"""A bandit that is kept up to date by replaying the log."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from manyarms.bandit import events
from manyarms.bandit.loop import Bandit
from manyarms.campaign import checkpoints, entries, pooled
from manyarms.campaign.checkpoints import Checkpoint
from manyarms.campaign.settings import Settings
from manyarms.errors import InputError, UnsupportedError
from manyarms.packing import pack, unpack
from manyarms.protocols import RowSet
from manyarms.storage import Saved, StorageError, Store, StoredEvent
from manyarms.storage.errors import damaged

# Work counts results, and an event that must be read costs as much as this many.
_EVENT_WORK = 16
# A checkpoint is due after this much work or time, or more if the state is large.
_SPACING, _SECONDS = checkpoints.SPACING, 0.1
_BYTES_PER_WORK, _BYTES_PER_SECOND = 256, 2e7
_PAGE, _GATHERED = 256, 1000
_T = TypeVar("_T")


class RewrittenError(StorageError):
    """The log was erased from or compacted while it was being replayed."""


def retrying(
    store: Store, read: Callable[[], _T], lock: AbstractContextManager[Any] | None = None
) -> _T:
    """Call `read` again while erasing or compacting cuts it short. `lock` guards the store."""
    seen = None
    while True:
        try:
            return read()
        except RewrittenError:
            with lock or nullcontext(), store.reading():
                if seen == (seen := (store.last("rewrite"), store.last("pooled"))):
                    raise damaged(store.path, "its pools do not match its events") from None


def _runs(page: Sequence[StoredEvent]) -> Iterator[list[StoredEvent]]:
    """Neighbouring choices and results, as many as can be read quickly. Other events stay alone."""
    run: list[StoredEvent] = []
    size = 0
    for event in page:
        joins = run and {run[0].kind, event.kind} <= {"chose", "observed"}
        if run and not (joins and size < _GATHERED and event.number == run[-1].number + 1):
            yield run
            run, size = [], 0
        run.append(event)
        size += event.size
    if run:
        yield run


def _merged(run: Sequence[StoredEvent]) -> list[StoredEvent]:
    """The choices and then the results, in as few events as their numbers allow."""
    merged: list[StoredEvent] = []
    for event in sorted(run, key=lambda it: it.kind):
        if merged and (last := merged[-1]).kind == event.kind and sum(last[2:]) == event.first:
            merged[-1] = event._replace(first=last.first, size=last.size + event.size)
        else:
            merged.append(event)
    return merged


class Replica:
    """The bandit after `event`, with the first `revisions` revisions taken in or marked `stale`.

    Outside a transaction it reads in short ones of its own, so that a long replay holds no lock.
    """

    def __init__(self, store: Store, settings: Settings, *, served: bool = False) -> None:
        self._start(store, settings, settings.start(), served)
        with store.reading():
            self.revisions, self.rewrite = store.last("revisions"), store.last("rewrite")

    def _start(self, store: Store, settings: Settings, bandit: Bandit, served: bool) -> None:
        self._store, self._settings = store, settings
        self.revisions = self.changes = 0
        """`changes` counts those to the actions since it started."""
        self.bandit, self.event = bandit, 0
        self.gathers = False
        """Whether it replays neighbouring events as one, which is quick but not repeatable."""
        self.served = served
        """Whether it takes late rewards in place, as a service does, and not by a replay."""
        self.stale = math.inf
        """The first event whose results it has not learnt as they now stand."""
        self.uncorrected = False
        """Whether that is owed to a correction, and not only to late rewards."""
        self.lacking = False
        """Whether it has not even taken all of those in place."""
        self.unsaved: list[Checkpoint] = []
        self.base = 0
        """Stored checkpoints up to this event are of the same history."""
        self._unavailable: RowSet | None = None
        self._work = self._saved_work = self._bytes = 0
        self._seconds = 0.0

    @property
    def unavailable(self) -> RowSet:
        """The rows that are out of stock. Do not change it."""
        if self._unavailable is None:
            with self._store.reading():
                self._unavailable = RowSet(self._store.unavailable())
        return self._unavailable

    @classmethod
    def newest(cls, store: Store, settings: Settings, *, served: bool = False) -> "Replica":
        """From the newest checkpoint, which may be stale."""
        return cls._resumed(store, settings, served, math.inf, (), exact=False)

    @classmethod
    def before(cls, store: Store, settings: Settings, event: int, *, served: bool) -> "Replica":
        """From the newest checkpoint before this event that no revision makes stale."""
        return cls._resumed(store, settings, served, event, ())

    def renewed(self) -> "Replica":
        """From the newest checkpoint that no revision makes stale."""
        new = self._resumed(self._store, self._settings, self.served, self.stale, self.unsaved)
        new.gathers = self.gathers
        new.base = min(new.base, self.base)
        new.unsaved = [it for it in self.unsaved if it.saved.event <= new.event]
        return new

    @classmethod
    def _resumed(
        cls,
        store: Store,
        settings: Settings,
        served: bool,
        before: float,
        unsaved: Sequence[Checkpoint],
        exact: bool = True,
    ) -> "Replica":
        with store.reading():
            stored = store.checkpoints(checkpoints.stamp())
        held: dict[Saved, Any] = dict.fromkeys(stored) | dict(unsaved)
        for saved in sorted(held, reverse=True):
            if saved.event >= before:
                continue
            with store.reading():
                if store.is_overtaken(saved.event, saved.revisions):
                    continue
            replica = cls(store, settings, served=served)
            try:
                replica._restore(saved, held[saved])
            except InputError:  # it is damaged or gone, or a user's model has changed its arrays
                continue
            replica.amend()
            if not exact or replica.stale == math.inf:
                return replica
            before = replica.stale
        return cls(store, settings, served=served)

    def _restore(self, saved: Saved, data: memoryview | None) -> None:
        with self._store.decoding():
            if data is None:
                with self._store.reading():
                    self.check_current()
                    if saved not in self._store.checkpoints(checkpoints.stamp()):
                        raise InputError("another process has replaced this checkpoint")
                    state = self._store.checkpoint(checkpoints.stamp(), saved.event)
            else:
                state = unpack(bytes(data))
            self.bandit.restore(state)
        self.event, self._work, self.revisions, served = saved
        self.served, self.base, self._saved_work = self.served or served, self.event, self._work
        self._bytes = sum(array.nbytes for array in state.values())

    def is_current(self) -> bool:
        """Whether it can go on, which an erasure or a compaction may prevent."""
        with self._store.reading():
            same = self._store.last("rewrite") == self.rewrite
            return same and not self._store.is_overtaken(self.event, self.revisions)

    def check_current(self) -> None:
        if not self.is_current():
            raise RewrittenError(f"{self._store.path} was rewritten as it was read. Try again")

    def amend(self) -> None:
        """Take in the revisions that it has not seen: in place, or else by becoming stale."""
        store = self._store
        while True:
            with store.reading():
                self.check_current()
                if (last := min(store.last("revisions"), self.revisions + _PAGE)) <= self.revisions:
                    return
                revised = store.revised(self.revisions, last, self.event)
            with store.decoding():
                taken = self.served and entries.revise(self.bandit, revised)
            # A change in place may be approximate, and a correction must leave no trace.
            owed = [it for it in revised if not (taken and it.late)]
            self.stale = min([self.stale, *(it.event for it in owed)])
            self.lacking |= bool(revised) and not taken
            self.uncorrected |= not all(it.late for it in owed)
            self.revisions = last

    def follow(self, enough: Callable[[], bool] = lambda: False, *, check: bool = False) -> bool:
        """Replay the events that it has not seen. Return False if stopped early by `enough`.

        What a file holds must be replayed, even a result that would be refused today. So only the
        writer of an event has it `check`ed, before the commit.
        """
        while True:
            with self._store.reading():
                self.check_current()
                page = self._store.events(self.event, _PAGE)
                if not self.event and (blank := self._store.blank_context()):
                    events.expect_contexts(self.bandit, *blank)
            for run in _runs(page) if self.gathers else ([event] for event in page):
                if enough():
                    return False
                if (run[0].first if run[0].kind == "pooled" else run[0].number) != self.event + 1:
                    raise damaged(self._store.path, f"event {self.event + 1} is missing")
                start, merged = time.perf_counter(), _merged(run)
                with self._store.decoding():
                    for event in merged:
                        self._apply(event, check)
                    self._seconds += time.perf_counter() - start
                    self.advance_to(*merged)
            if len(page) < _PAGE:
                return True

    def _apply(self, event: StoredEvent, check: bool) -> None:
        chosen = self.bandit.decisions + event.size * (event.kind in ("chose", "pooled"))
        if event.kind == "stocked":
            self._unavailable = None
        elif event.kind != "chose" or not events.skip_choices(
            self.bandit, event.size, lambda: self._are_plain(event)
        ):
            for call in self.calls(event):
                if self._settings.slates:
                    events.expect_slates(self.bandit, call)
                self._replay(call, check)
        events.count_choices(self.bandit, chosen)

    def _replay(self, call: events.Event, check: bool) -> None:
        events.replay(self.bandit, call, accepted=not check)
        self.changes += call.kind not in ("chose", "observed")

    def _are_plain(self, event: StoredEvent) -> bool:
        with self._store.reading():
            return self._store.are_plain(event.first, event.size)

    def calls(self, event: StoredEvent) -> Iterator[events.Event]:
        """The bandit's events for one stored event."""
        store, space = self._store, self.bandit.space
        with store.reading():
            self.check_current()
            if event.kind == "pooled" and store.events(event.first - 1, 1) == [event]:
                pool = store.pool(event.number)
                return pooled.pool_events(space, pool, ordered=self._settings.ordered)
            if store.is_pooled(event):
                raise RewrittenError(f"{store.path} was compacted as it was read. Try again")
            if event.kind == "chose":
                return entries.choice_events(space, store.entries(event.first, event.size))
            if event.kind == "observed":
                return entries.result_events(space, store.results(event, self.revisions))
            if event.kind in events.KINDS:
                return iter([entries.change_event(space, store.change(event.number))])
        return iter(())

    def advance_to(self, *replayed: StoredEvent) -> None:
        """Record that the bandit has replayed these events, and make a checkpoint if one is due."""
        for event in replayed:
            self.event = max(self.event, event.number)
            read = event.kind != "chose" or self.bandit.once
            self._work += _EVENT_WORK + event.size * (event.kind != "rebuilt") if read else 1
        if (
            self._work - self._saved_work >= max(_SPACING, self._bytes / _BYTES_PER_WORK)
            or self._seconds > _SECONDS + self._bytes / _BYTES_PER_SECOND
        ):
            self.checkpoint()

    def checkpoint(self) -> None:
        """Add the present state to `unsaved`, unless it is stale."""
        self._saved_work, self._seconds = self._work, 0.0
        events.clear(self.bandit)
        if self.stale < math.inf:
            return
        try:
            data = pack(self.bandit.state())
        except UnsupportedError:  # a user's model with no state: every opening replays the log
            return
        self._bytes = len(data)
        saved = Saved(self.event, self._work, self.revisions, self.served)
        held = [it for it in self.unsaved if it.saved.event < self.event] + [
            Checkpoint(saved, data)
        ]
        self.unsaved = [
            held[at] for at in checkpoints.thinned([it.saved.work for it in held], len(data))
        ]

    def save(self, wanted: Sequence[Checkpoint]) -> None:
        """Store some of `unsaved`, in the caller's transaction, and drop the rest before them."""
        self.check_current()
        checkpoints.write(self._store, wanted, self.base)
        self.base = wanted[-1].saved.event
        self.unsaved = [it for it in self.unsaved if it.saved.event > self.base]
