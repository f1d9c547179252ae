"""Reading a file into an ordinary `Bandit`, which does not write back to it."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from manyarms.bandit import events
from manyarms.bandit.loop import Bandit
from manyarms.campaign import entries
from manyarms.campaign.replica import Replica
from manyarms.campaign.session import Session
from manyarms.campaign.settings import Settings
from manyarms.errors import UnsupportedError
from manyarms.protocols import Model, Space
from manyarms.storage import Store, StoredEvent, open_store

# Each page is a transaction of its own, so that writers never wait long.
_PAGE = 4000


def load(
    path: str | os.PathLike[str],
    *,
    space: Space | None = None,
    model: Model | None = None,
    link: Callable[..., Any] | None = None,
) -> Bandit:
    """The bandit in a file from `save` or a `Campaign`. It makes the same choices from here on.

    The file is only read. A `space`, `model` or `link` of your own is passed again.
    """
    with closing(open_store(Path(path))) as store, store.decoding():
        settings = Settings.read(store, {"space": space, "model": model, "link": link})
        with store.transaction(write=False):
            applied, revisions = store.revisions_applied(), store.last("revisions")
            before = store.first_revised_event(applied) if revisions > applied else math.inf
            replica = Replica(store, settings, revisions, before)
            replica.follow()
        events.recall(replica.bandit, _calls(store, replica))
    return replica.bandit


def _calls(store: Store, replica: Replica) -> Iterator[events.Event]:
    for after in range(0, replica.event, _PAGE):
        with store.transaction(write=False):
            page = store.events(after, min(_PAGE, replica.event - after))
            calls = [call for event in page for call in replica.calls(event)]
        yield from calls


def snapshot(session: Session, with_results: bool) -> Bandit:
    """A copy of the session's bandit. Its log holds the results in large batches, or nothing."""
    store = session.store
    with session.transaction(write=False):
        replica, last = session.replica, store.last("results")
        try:
            bandit = session.settings.start()
            bandit.restore(replica.bandit.state())
        except UnsupportedError:  # a user's model with no state
            twin = Replica(store, session.settings, replica.revisions)
            twin.follow()
            bandit = twin.bandit

    def pages() -> Iterator[events.Event]:
        for first in range(1, last + 1, _PAGE):
            with session.transaction(write=False):
                span = StoredEvent(0, "observed", first, min(_PAGE, last + 1 - first))
                results = store.results(span, replica.revisions)
            yield from entries.result_events(bandit.space, results)

    if with_results:
        events.recall(bandit, pages())
    else:
        events.clear(bandit)
    return bandit
