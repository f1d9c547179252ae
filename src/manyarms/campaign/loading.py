"""Reading a file into an ordinary `Bandit`, which does not write back to it."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from manyarms.addresses import Named, place_of
from manyarms.bandit import events
from manyarms.bandit.loop import Bandit
from manyarms.campaign.replica import Replica, RewrittenError, retrying
from manyarms.campaign.session import Session
from manyarms.campaign.settings import Settings
from manyarms.errors import UnsupportedError
from manyarms.protocols import Model, Space
from manyarms.rules import Rule
from manyarms.storage import Store, StoredEvent, open_store

# Each page is a transaction of its own, so that writers never wait long.
_PAGE = 4000


def load(
    path: Named,
    *,
    space: Space | None = None,
    model: Model | None = None,
    rule: Rule | None = None,
    link: Callable[..., Any] | None = None,
) -> Bandit:
    """The bandit in a file from `save` or a `Campaign`. It makes the same choices from here on.

    The file is only read. A `space`, `model`, `rule` or `link` of your own is passed again.
    """
    with closing(open_store(place_of(path))) as store, store.decoding():
        settings = Settings.read(
            store, {"space": space, "model": model, "rule": rule, "link": link}
        )
        return retrying(store, lambda: _read(store, settings))


def _read(store: Store, settings: Settings) -> Bandit:
    replica = Replica.newest(store, settings)
    replica = replica if replica.stale == math.inf else replica.renewed()
    replica.follow()
    events.recall(replica.bandit, _calls(store, replica), whole=True)
    return replica.bandit


def _calls(store: Store, replica: Replica) -> Iterator[events.Event]:
    after = 0
    while after < replica.event:
        with store.transaction(write=False):
            page = store.events(after, min(_PAGE, replica.event - after))
            if store.is_overtaken(after, replica.revisions):
                raise RewrittenError(f"{store.path} was compacted as it was read")
        for event in page:
            if event.number <= replica.event:
                yield from replica.calls(event)
        after = page[-1].number


def snapshot(session: Session, with_results: bool) -> Bandit:
    """A copy of the session's bandit. Its log holds the results, or nothing.

    They come in large batches, but for the last choice and the last report, which are as they were.
    """
    return retrying(session.store, lambda: _snapshot(session, with_results), session.lock)


def _snapshot(session: Session, with_results: bool) -> Bandit:
    store = session.store
    with session.lock:
        with session.transaction(write=False):
            replica, pools = session.replica, store.pooled_events() if with_results else []
            unpooled = store.last("pooled results") + 1
            choice, report = store.last_event("chose"), store.last_event("observed")
            before_choice = store.last_event("observed", choice.number)
        # Copying takes too long for a transaction, which would hold up writers.
        try:
            bandit = session.settings.start()
            bandit.restore(replica.bandit.state())
        except UnsupportedError:  # a user's model with no state
            twin = Replica(store, session.settings)
            twin.follow()
            bandit = twin.bandit

    def pages(first: int, end: int) -> Iterator[StoredEvent]:
        for start in range(first, end, _PAGE):
            yield StoredEvent(0, "observed", start, min(_PAGE, end - start))

    def calls() -> Iterator[events.Event]:
        since = max(before_choice.first + before_choice.size, unpooled)
        spans = [*pools, *pages(unpooled, since), choice, *pages(since, report.first)]
        for span in spans + [report] * (report.number > choice.number):
            with session.transaction(write=False):
                page = replica.calls(span)
            yield from page

    if with_results:
        events.recall(bandit, calls())
    else:
        events.clear(bandit)
    return bandit
