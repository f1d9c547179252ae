"""Trial choices, so that no request waits for a kernel to compile or a cache to fill."""

from contextlib import suppress
from typing import Any

import numpy as np

from manyarms.campaign import entries, offers
from manyarms.campaign.replica import Replica
from manyarms.campaign.settings import Settings
from manyarms.protocols import Ints
from manyarms.storage import Store

_LISTED, _SLOTS = 200, 3
_SOME_CONTEXT = {"category": "", "number": 0.0}


def rehearse(view: Replica, store: Store, settings: Settings) -> None:
    """Choose as the last decision was chosen, or else in each usual way. Nothing changes."""
    with store.reading():
        last = store.entries(store.last("decisions"), 1)
        offer = offers.decode(store.offer(last[0].offered)) if last else None
    if last:
        _try(view, settings, entries.parsed([last[0].context]), last[0].slot, offer and offer.rows)
        return
    listed = np.arange(min(view.bandit.space.schema.size or 0, _LISTED))
    for context in (None, _SOME_CONTEXT):
        for slot, rows in ((None, None), (_SLOTS - 1, None), (_SLOTS - 1, listed)):
            _try(view, settings, context, slot, rows)


def _try(
    view: Replica, settings: Settings, context: Any, slot: int | None, rows: Ints | None
) -> None:
    bandit = view.bandit
    with suppress(Exception):  # a request that fails so will say why
        bandit.decide(
            1 + (slot or 0),
            first=bandit.decisions,
            context=context,
            among=None if rows is None else bandit.space.decode(rows),
            exclude=view.unavailable or None,
            slate=slot is not None,
            draws=settings.propensity_draws,
        )
