"""A bandit that follows the log."""

import math
import time
from collections.abc import Callable, Iterator

from manyarms.bandit import events
from manyarms.bandit.log import Log
from manyarms.campaign import checkpoints, entries
from manyarms.campaign.checkpoints import Checkpoint
from manyarms.campaign.ledger import Event, Ledger
from manyarms.campaign.parcels import pack
from manyarms.campaign.settings import Settings
from manyarms.errors import UnsupportedError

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
        self, ledger: Ledger, settings: Settings, revisions: int, before: float = math.inf
    ) -> None:
        self._ledger, self.revisions = ledger, revisions
        self.bandit, self.event, self._work = settings.start(), 0, 0
        self.unsaved: list[Checkpoint] = []
        self.unavailable: list[object] | None = None
        """A cache, which an event of the stock clears."""
        self._bytes, self._seconds = 0, 0.0
        for self.event, self._work, state in checkpoints.latest(ledger, before):
            with ledger.database.decoding():
                self.bandit.restore(state)
            self._bytes = sum(array.nbytes for array in state.values())
            break
        self._saved_work = self._work

    def follow(self, enough: Callable[[], bool] = lambda: False) -> bool:
        """Take up the events that it has not seen. Return False if stopped early by `enough`."""
        while page := self._ledger.events(self.event, _PAGE):
            for event in page:
                if enough():
                    return False
                if event.number != self.event + 1:
                    raise self._ledger.database.damaged(f"event {self.event + 1} is missing")
                start = time.perf_counter()
                with self._ledger.database.decoding():
                    self._apply(event)
                    self._seconds += time.perf_counter() - start
                    self.passed(event)
            if len(page) < _PAGE:
                break
        return True

    def _apply(self, event: Event) -> None:
        engine = self.bandit.engine
        if event.kind == "choose" and engine.settled and not self.bandit.once:
            engine.decisions += event.size  # all that such choices leave behind
        elif event.kind == "stock":
            self.unavailable = None
        else:
            for call in self.calls(event):
                events.replay(self.bandit, call)

    def calls(self, event: Event) -> Iterator[events.Event]:
        """An event of the file as the bandit's own."""
        ledger, space = self._ledger, self.bandit.space
        if event.kind == "choose":
            yield from entries.choice_events(space, ledger.entries(event.first, event.size))
        elif event.kind == "learn":
            yield from entries.result_events(space, ledger.results(event, self.revisions))
        elif event.kind == "change":
            yield entries.change_event(space, ledger.change(event))

    def passed(self, event: Event) -> None:
        """Count an event that the bandit has taken up, and keep a checkpoint if one is due."""
        self.event = event.number
        read = event.kind != "choose" or self.bandit.once
        self._work += _EVENT_WORK + event.size * (event.kind != "rebuild") if read else 1
        if (
            self._work - self._saved_work >= max(_SPACING, self._bytes / _BYTES_PER_WORK)
            or self._seconds > _SECONDS + self._bytes / _BYTES_PER_SECOND
        ):
            self.keep()

    def keep(self) -> None:
        """Add the present state to `unsaved`."""
        self._saved_work, self._seconds = self._work, 0.0
        self.bandit.engine.log = Log()  # the file has it
        try:
            data = pack(self.bandit.state())
        except UnsupportedError:  # a user's model with no state: every opening replays the log
            return
        self._bytes = len(data)
        ladder = [*self.unsaved, Checkpoint(self.event, self._work, data)]
        self.unsaved = [ladder[at] for at in checkpoints.thinned([rung.work for rung in ladder])]
