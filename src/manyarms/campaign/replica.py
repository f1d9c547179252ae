"""A bandit that is kept up to date by replaying the log."""

import math
import time
from collections.abc import Callable, Iterator

from manyarms.bandit import events
from manyarms.campaign import checkpoints, entries
from manyarms.campaign.checkpoints import Checkpoint
from manyarms.campaign.settings import Settings
from manyarms.errors import InputError, UnsupportedError
from manyarms.packing import pack
from manyarms.storage import Store, StoredEvent
from manyarms.storage.errors import damaged

# Work counts results, and an event that must be read costs as much as this many.
_EVENT_WORK = 16
# A checkpoint is due after this much work or time, or more if the state is large.
_SPACING, _SECONDS = 1024, 0.1
_BYTES_PER_WORK, _BYTES_PER_SECOND = 256, 2e7
_PAGE = 256


class Replica:
    """The bandit after `event`, with the first `revisions` revisions taken into its results.

    It starts from the newest checkpoint before the event `before`.
    """

    def __init__(
        self, store: Store, settings: Settings, revisions: int, before: float = math.inf
    ) -> None:
        self._store, self.revisions, self._slates = store, revisions, settings.slates
        self.bandit, self.event, self._work = settings.start(), 0, 0
        self.unsaved: list[Checkpoint] = []
        self.unavailable: list[object] | None = None
        """The actions that are out of stock, or None if they must be read again."""
        # What the file holds already must open, even a result that would be refused today.
        self._accepted = store.last("events") if before == math.inf else 0
        self._bytes, self._seconds = 0, 0.0
        for event, work in reversed(store.checkpoints(checkpoints.stamp(), before)):
            try:
                with store.decoding():
                    self.bandit.restore(state := store.checkpoint(event))
            except InputError:  # it is damaged, or a user's model has changed its arrays
                self.bandit = settings.start()
                continue
            self.event, self._work = event, work
            self._bytes = sum(array.nbytes for array in state.values())
            break
        self._saved_work = self._work

    def follow(self, enough: Callable[[], bool] = lambda: False) -> bool:
        """Replay the events that it has not seen. Return False if stopped early by `enough`."""
        while page := self._store.events(self.event, _PAGE):
            for event in page:
                if enough():
                    return False
                if event.number != self.event + 1:
                    raise damaged(self._store.path, f"event {self.event + 1} is missing")
                start = time.perf_counter()
                with self._store.decoding():
                    self._apply(event)
                    self._seconds += time.perf_counter() - start
                    self.advance_to(event)
            if len(page) < _PAGE:
                break
        return True

    def _apply(self, event: StoredEvent) -> None:
        if event.kind == "stocked":
            self.unavailable = None
        elif event.kind != "chose" or not events.skip_choices(
            self.bandit, event.size, lambda: self._store.are_plain(event.first, event.size)
        ):
            for call in self.calls(event):
                if self._slates:
                    events.expect_slates(self.bandit, call)
                events.replay(self.bandit, call, accepted=event.number <= self._accepted)

    def calls(self, event: StoredEvent) -> Iterator[events.Event]:
        """The bandit's events for one stored event."""
        store, space = self._store, self.bandit.space
        if event.kind == "chose":
            yield from entries.choice_events(space, store.entries(event.first, event.size))
        elif event.kind == "observed":
            yield from entries.result_events(space, store.results(event, self.revisions))
        elif event.kind not in ("stocked", "rebuilt"):
            yield entries.change_event(space, store.change(event.number))

    def advance_to(self, event: StoredEvent) -> None:
        """Record that the bandit has replayed this event, and make a checkpoint if one is due."""
        self.event = event.number
        read = event.kind != "chose" or self.bandit.once
        self._work += _EVENT_WORK + event.size * (event.kind != "rebuilt") if read else 1
        if (
            self._work - self._saved_work >= max(_SPACING, self._bytes / _BYTES_PER_WORK)
            or self._seconds > _SECONDS + self._bytes / _BYTES_PER_SECOND
        ):
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Add the present state to `unsaved`."""
        self._saved_work, self._seconds = self._work, 0.0
        events.clear(self.bandit)
        try:
            data = pack(self.bandit.state())
        except UnsupportedError:  # a user's model with no state: every opening replays the log
            return
        self._bytes = len(data)
        held = [*self.unsaved, Checkpoint(self.event, self._work, data)]
        self.unsaved = [held[at] for at in checkpoints.thinned([each.work for each in held])]
