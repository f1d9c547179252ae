"""The loop that closes windows, follows the log and publishes the posterior."""

import logging
import math
import threading
import time
from contextlib import closing

from manyarms.addresses import Place
from manyarms.bandit.events import context_shape
from manyarms.campaign.checkpoints import drop_abandoned
from manyarms.campaign.rebuilding import Rebuild
from manyarms.campaign.replica import Replica, RewrittenError
from manyarms.campaign.serving.notes import News, Notes
from manyarms.campaign.settings import Settings
from manyarms.campaign.windows import Windows
from manyarms.errors import ManyarmsError
from manyarms.storage import Store, open_store

POLL_SECONDS = 0.02
# Windows close this often, so many in each transaction, since servers wait for it.
_CLOSING_SECONDS, _CLOSED_AT_ONCE = 0.2, 1000
# After publishing it rests so many times as long as that took, since servers must load it too.
_PUBLISHING_REST, _LONGEST_REST = 100, 0.6
_REBUILDING_TURN, _CHECKPOINT_SECONDS, _RETRY_SECONDS = 0.1, 30.0, 0.5
# Corrections that were taken in place are replayed together, after a rest so many times as long.
_REBUILDING_REST = 3
# Servers wait while a checkpoint is stored, but the next learner must replay all that came after.
_CHECKPOINT_REST = 300
_LOG = logging.getLogger("manyarms")


class Learner:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._windows = store, Windows(store, settings)
        self._notes, self._connections = Notes(store.database.board), store.database.connections
        self._live = Replica.newest(store, settings, served=True)
        self._live.gathers = True
        self._rebuild: tuple[Rebuild, News] | None = None
        self._whole = self._announced = News("", 0.0, 0, 0)
        """The last moment of which the live replica has every revision."""
        self._closed_at = 0.0
        self._published: tuple[object, ...] = ()
        self._version, self._due = "", dict.fromkeys(("closing", "publishing", "rebuilding"), 0.0)
        self._due["checkpoint"] = 0.0

    def _is_due(self, work: str, rest: float = 0.0) -> bool:
        if due := (now := time.monotonic()) >= self._due[work]:
            self._due[work] = now + rest
        return due

    def step(self) -> float:
        """Do what is due, and return the seconds for which it may rest."""
        store, live, as_of = self._store, self._live, time.time()
        if self._is_due("closing", _CLOSING_SECONDS):
            self._close_windows()
            self._closed_at = as_of
            if self._notes.is_missed(self._version):
                self._published = ()
        with store.reading():
            head, heads = store.last("events"), (store.last("results"), store.last("revisions"))
            if store.database.connections != self._connections:
                raise RewrittenError("the database may have been restored")
        live.amend()
        live.follow(lambda: live.event >= head)
        news = News("", self._closed_at, *heads)
        if not live.lacking:
            self._whole = news
        self._publish(self._whole._replace(results=news.results))
        if live.unsaved and self._is_due("checkpoint"):
            start = time.monotonic()
            self.save()
            rest = min(_CHECKPOINT_REST * (time.monotonic() - start), _CHECKPOINT_SECONDS)
            self._due["checkpoint"] = time.monotonic() + rest
        wanted = live.lacking or (live.stale < math.inf and self._is_due("rebuilding"))
        if wanted and not self._rebuild:
            self._rebuild = Rebuild(live), news
        if self._rebuild and (renewed := self._rebuild[0].turn(live, _REBUILDING_TURN)):
            covered = self._rebuild[1]
            self._live, self._rebuild = renewed, None
            self._whole, self._published = max(self._whole, covered), ()
            rest = min(_REBUILDING_REST * (time.time() - covered.as_of), _CHECKPOINT_SECONDS)
            self._due["rebuilding"] = time.monotonic() + rest
        # Until it may publish again, results can gather: many at once are cheaper to learn.
        idle = min(self._due["closing"], self._due["publishing"]) - time.monotonic()
        return 0.0 if self._rebuild else max(POLL_SECONDS, idle)

    def _close_windows(self) -> None:
        with self._store.reading():
            more = self._windows.any_overdue()
        while more:
            with self._store.transaction(write=True):
                more = self._windows.close(_CLOSED_AT_ONCE) == _CLOSED_AT_ONCE
            time.sleep(POLL_SECONDS / 4 * more)  # so that servers get their turn

    def _publish(self, news: News) -> None:
        live = self._live
        # Under `once` choices count too, since a server replays those that came after.
        chosen, shape = live.event * live.bandit.once, context_shape(live.bandit)
        keys = shape.fixed, shape.length, len(shape.numbers), len(shape.categories)
        learnt = news.results, live.changes, live.revisions, chosen, keys
        if learnt != self._published:
            if not self._is_due("publishing"):
                return
            start = time.monotonic()
            self._version = self._notes.publish(live.bandit.state(), live.event)
            try:
                live.check_current()
            except RewrittenError:  # it may hold what has just been erased
                self._notes.withdraw()
                raise
            rest = min(_PUBLISHING_REST * (time.monotonic() - start), _LONGEST_REST)
            self._published, self._due["publishing"] = learnt, time.monotonic() + rest
        if (news := news._replace(version=self._version)) != self._announced:
            self._notes.announce(news)
            self._announced = news

    def save(self) -> None:
        """Store the newest checkpoint. The others stay in memory, for corrections."""
        if newest := self._live.unsaved[-1:]:
            with self._store.transaction(write=True):
                self._live.save(newest)
            drop_abandoned(self._store)


def learn(place: Place, settings: Settings | None, stop: threading.Event) -> None:
    """Learn until stopped, starting again after any fault of the store."""
    said = ""
    while not stop.is_set():
        try:
            with closing(open_store(place)) as store:
                settings = settings or Settings.read(store, {})
                learner = Learner(store, settings)
                while not stop.wait(learner.step()):
                    said = ""
                learner.save()
        except RewrittenError:
            continue
        except Exception as error:
            if said != (said := f"the learner of {place} stopped, and tries again: {error}"):
                _LOG.warning("%s", said, exc_info=not isinstance(error, ManyarmsError))
            stop.wait(_RETRY_SECONDS)
