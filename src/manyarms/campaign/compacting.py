"""Pooling the history that is past an age."""

import time
from datetime import timedelta

from manyarms.campaign import checkpoints, upkeep
from manyarms.campaign.session import Session
from manyarms.campaign.windows import Windows
from manyarms.checks import positive
from manyarms.storage import Store
from manyarms.storage.compacting import Compactor, last_before
from manyarms.storage.steps import PAGE, drop_unused, give_space_back, repeat, step


def compact(session: Session, older_than: float | timedelta) -> int:
    """As `Campaign.compact`."""
    if isinstance(older_than, timedelta):
        older_than = older_than.total_seconds()
    age, settings = positive("older_than", older_than, zero=True), session.settings
    with upkeep.own_store(session, "compact") as store:
        _close_windows(store, Windows(store, settings))
        with session.transaction(write=False):
            last_event, before = session.replica.event, session.store.last("pooled decisions")
            last = session.store.last("decisions")
        if age:
            last = last_before(store, time.time() - age)
        if not last and not before:
            return 0
        shape = upkeep.present_shape(session)
        with step(store):
            upkeep.keep_shape(store, shape)
        once, outcomes = settings.options["once"], [*settings.defaults]
        Compactor(store, last_event, last, outcomes, once=once, ordered=settings.ordered).run()
        checkpoints.drop_in_steps(store)
        # With a checkpoint past the pools, this release chooses as if nothing had been pooled.
        with session.transaction():
            held = session.store.checkpoints(checkpoints.stamp())
            if not held or held[-1].event < session.store.last("pooled"):
                session.replica.checkpoint()
            after = session.store.last("pooled decisions")
        drop_unused(store)
        checkpoints.drop_abandoned(store)
        give_space_back(store)
    return after - before


def _close_windows(store: Store, windows: Windows) -> None:
    with store.reading():
        overdue = windows.any_overdue()
    if overdue:
        repeat(store, lambda: windows.close(PAGE) == PAGE)
