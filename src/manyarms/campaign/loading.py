"""Reading a file into an ordinary `Bandit`, which does not write back to it."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from manyarms.addresses import Named, place_of
from manyarms.bandit import events
from manyarms.bandit.loop import Bandit
from manyarms.campaign.replica import Replica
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
        replica = Replica.newest(store, settings)
        replica = replica if replica.stale == math.inf else replica.renewed()
        replica.follow()
        events.recall(replica.bandit, _calls(store, replica))
    return replica.bandit


def _calls(store: Store, replica: Replica) -> Iterator[events.Event]:
    for after in range(0, replica.event, _PAGE):
        with store.transaction(write=False):
            page = store.events(after, min(_PAGE, replica.event - after))
        for event in page:
            yield from replica.calls(event)


def snapshot(session: Session, with_results: bool) -> Bandit:
    """A copy of the session's bandit. Its log holds the results, or nothing.

    They come in large batches, but for the last choice and the last report, which are as they were.
    """
    store = session.store
    with session.transaction(write=False):
        replica = session.replica
        choice, report = store.last_event("chose"), store.last_event("observed")
        before_choice = store.last_event("observed", choice.number)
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
        since = before_choice.first + before_choice.size
        spans = [*pages(1, since), choice, *pages(since, report.first)]
        for span in spans + [report] * (report.number > choice.number):
            with session.transaction(write=False):
                page = [*replica.calls(span)]
            yield from page

    if with_results:
        events.recall(bandit, calls())
    else:
        events.clear(bandit)
    return bandit
