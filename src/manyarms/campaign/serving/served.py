"""One campaign in one server: what it chooses from, and its part in electing the learner."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from manyarms.bandit import events
from manyarms.bandit.inspecting import any_eligible
from manyarms.campaign import choosing
from manyarms.campaign.campaign import Campaign
from manyarms.campaign.choosing import Decisions, Request
from manyarms.campaign.serving.learner import POLL_SECONDS
from manyarms.campaign.serving.notes import News, Notes, Posterior
from manyarms.campaign.serving.process import Learners
from manyarms.campaign.serving.view import ServedSession
from manyarms.errors import ExhaustedError, ManyarmsError, UnsupportedError
from manyarms.storage import StorageError, Store, open_store

PATIENCE = 120.0
"""Seconds that a report waits for the learner."""
_STANDING_SECONDS = 0.25
_LOG = logging.getLogger("manyarms")


class Served:
    """`front` takes the requests, and never learns.

    A model with no `state` cannot be published. Then `front` is the campaign itself.
    """

    def __init__(self, campaign: Campaign, learners: Learners) -> None:
        self._campaign = self.front = campaign
        path = campaign.path
        self._place, self._learners = path.resolve() if isinstance(path, Path) else path, learners
        self._session: ServedSession | None = None
        self._stop, self._watcher = threading.Event(), threading.Thread()
        self._heard, self._news = threading.Condition(), News("", time.time(), 0, 0)
        self._reporting = threading.Lock()
        self._reporter: ServedSession | None = None
        self.elected = False

    @property
    def lag(self) -> float:
        """How long ago a result may have fallen due that it does not yet choose by."""
        return 0.0 if self._session is None else max(0.0, time.time() - self._news.as_of)

    def start(self) -> None:
        direct = self._campaign.session
        with direct.lock:
            notes = Notes(direct.store.database.board)
            if not (known := notes.from_living_learner(POLL_SECONDS) or self._replayed()):
                return
            direct.forget()
        self._news, self._posterior = known
        self._session = self._new_session()
        self._session.offer(self._posterior, self._session.store, rehearsed=True)
        self.front = Campaign(self._session)
        with self.front.transaction():  # so that the first request can be chosen ahead
            pass
        self._stop.clear()
        arguments = self._session, open_store(self._place)
        self._watcher = threading.Thread(target=self._watch, args=arguments, daemon=True)
        self._watcher.start()

    def _replayed(self) -> tuple[News, Posterior] | None:
        """The posterior from the log. An old format is migrated only once that is ready."""
        direct = self._campaign.session
        with direct.transaction(write=False):
            unwritten = direct.store.outdated or bool(direct.replica.unsaved)
        with direct.transaction(write=unwritten):
            replica, results = direct.replica, direct.store.last("results")
        news = News("", time.time(), results, 0 if replica.lacking else replica.revisions)
        try:
            return news, Posterior(replica.bandit.state(), replica.event, "")
        except UnsupportedError:
            return None

    def _new_session(self) -> ServedSession:
        return ServedSession(open_store(self._place), self._campaign.settings, self._posterior)

    def await_learner(self, seconds: float) -> None:
        with self._heard:
            self._heard.wait_for(lambda: self._session is None or self._news.version, seconds)

    def stop(self) -> None:
        self._stop.set()
        if self._watcher.is_alive():
            self._watcher.join()

    def _watch(self, session: ServedSession, store: Store) -> None:
        """Load each new posterior, and keep a learner running while this server has the lease."""
        with closing(session), closing(store):
            notes, stood, said, started = Notes(store.database.board), 0.0, "", self._news.as_of
            while not self._stop.is_set() and not self._campaign.session.closed:
                try:
                    if time.monotonic() - stood > _STANDING_SECONDS:
                        stood, self.elected = time.monotonic(), notes.stand()
                        self._learners.want(self._place, session.settings if self.elected else None)
                    # Older news may be of another history, such as before a backup was restored.
                    if (news := notes.news()) and news != self._news and news.as_of > started:
                        self._hear(news, notes, session, store)
                except Exception as error:
                    if said != (said := f"cannot hear from the learner of {self._place}: {error}"):
                        _LOG.warning("%s", said, exc_info=not isinstance(error, ManyarmsError))
                    self._stop.wait(_STANDING_SECONDS)
                self._stop.wait(POLL_SECONDS)
            self._learners.want(self._place, None)
            self.elected, reporter, self._reporter = False, self._reporter, None
            if reporter is not None:
                reporter.close()
            with suppress(StorageError):
                notes.resign()

    def _hear(self, news: News, notes: Notes, session: ServedSession, store: Store) -> None:
        if news.version != self._posterior.version and (posterior := notes.posterior()):
            session.offer(posterior, store, rehearsed=True)
            self._posterior = posterior
        if news.version == self._posterior.version:
            with self._heard:
                self._news = news
                self._heard.notify_all()
        else:
            notes.miss(news.version)

    def choose_ahead(self, request: Request) -> None:
        """Choose before the lock is taken, if others' choices cannot matter. Errors come later."""
        if (session := self._session) is not None:
            with session.lock, suppress(ManyarmsError):
                if session.store.database.depth:  # part of a batch is being tried again
                    return
                if (view := session.newest()) is not None and view.passive and request.n:
                    texts = [text for part in request.parts(view) for text in part.texts]
                    choice = choosing.choose(session, view, request, texts)
                    request.ahead = view.known_change, choice

    @property
    def shares_batches(self) -> bool:
        """Whether choosing leaves the bandit as it is, so that `decide` may take several."""
        view = self._session and self._session.view
        return bool(view and view.passive)

    def decide(self, requests: Sequence[Request]) -> list[Decisions]:
        """Answer all, or raise and answer none."""
        with self.front.transaction():
            session = self.front.session
            if not self.shares_batches:
                return [choosing.decide(session, [it])[0] for it in requests]
            answers = choosing.decide(session, requests)
            for request, answer in zip(requests, answers, strict=True):
                if answer:
                    events.note_keys(session.replica.bandit, request.context, request.n)
            return answers

    def check(self) -> None:
        """Raise what a choice would: it writes to the store, and needs an eligible action."""
        with self.front.transaction():
            session = self.front.session
            session.store.try_writing()
            bandit, unavailable = session.replica.bandit, session.replica.unavailable
        if not any_eligible(bandit, unavailable):
            raise ExhaustedError.of(1, 0)

    @contextmanager
    def reporter(self, *, informed: bool) -> Iterator[Campaign]:
        """The campaign for a report, which holds up no choice.

        If `informed`, it waits until the posterior has every result that is due now.
        """
        if self._session is None:
            yield self.front
            return
        with self._reporting:
            session = self._reporter = self._reporter or self._new_session()
            campaign = Campaign(session)
            if informed:
                campaign.settle()
                with session.transaction(write=False):
                    due = session.store.last("results"), session.store.last("revisions")
                with self._heard:
                    if not self._heard.wait_for(lambda: self._news.covers(*due), PATIENCE):
                        raise StorageError(f"the learner is {self.lag:.0f} seconds behind. Retry")
                if session.view is None or session.view.posterior is not self._posterior:
                    session.offer(self._posterior, session.store)
            yield campaign
