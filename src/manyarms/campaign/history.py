"""Bandits that stand apart from their file, with its history as their log."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from manyarms.bandit import events
from manyarms.bandit.loop import Bandit
from manyarms.campaign import entries
from manyarms.campaign.database import Database
from manyarms.campaign.ledger import Event, Ledger
from manyarms.campaign.replica import Replica
from manyarms.campaign.session import Session
from manyarms.campaign.settings import Settings
from manyarms.errors import UnsupportedError
from manyarms.protocols import Model, Space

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
    database = Database.open(Path(path))
    ledger = Ledger(database)
    with closing(database.sql), database.decoding():
        with database.transaction(write=False):
            own = {"space": space, "model": model, "link": link}
            settings = Settings.from_plain(ledger.get("settings"), own)
            applied, revisions = ledger.revisions_applied(), ledger.last("revisions")
            before = ledger.first_revised_event(applied) if revisions > applied else math.inf
            replica = Replica(ledger, settings, revisions, before)
            replica.follow()
        events.recall(replica.bandit, _calls(ledger, replica))
    return replica.bandit


def _calls(ledger: Ledger, replica: Replica) -> Iterator[events.Event]:
    for after in range(0, replica.event, _PAGE):
        with ledger.database.transaction(write=False):
            page = ledger.events(after, min(_PAGE, replica.event - after))
            calls = [call for event in page for call in replica.calls(event)]
        yield from calls


def snapshot(session: Session, with_results: bool) -> Bandit:
    """A copy of the session's bandit. Its log holds the results in large batches, or nothing."""
    ledger = session.ledger
    with session.transaction(write=False):
        replica, last = session.replica, ledger.last("results")
        try:
            bandit = session.settings.start()
            bandit.restore(replica.bandit.state())
        except UnsupportedError:  # a user's model with no state
            twin = Replica(ledger, session.settings, replica.revisions)
            twin.follow()
            bandit = twin.bandit

    def pages() -> Iterator[events.Event]:
        for first in range(1, last + 1, _PAGE):
            with session.transaction(write=False):
                span = Event(0, "learn", first, min(_PAGE, last + 1 - first))
                results = ledger.results(span, replica.revisions)
            yield from entries.result_events(bandit.space, results)

    events.recall(bandit, pages() if with_results else ())
    return bandit
