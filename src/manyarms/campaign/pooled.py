"""Pooled history as a bandit's events."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from manyarms.bandit.events import Event
from manyarms.campaign import entries
from manyarms.protocols import Space
from manyarms.storage import Entry, Pool
from manyarms.storage.pools import Line

# Events are joined into batches, each a small share of the log before it, so that a model which
# learns step by step takes much the same path as it did.
_SHARE, _LARGEST_BATCH = 1 / 32, 1024


def pool_events(space: Space, pool: Pool, *, ordered: bool) -> Iterator[Event]:
    """If `ordered`, each event is replayed by itself, as it was."""
    choices = {
        event: [Entry(*line[:2]) for line in lines]
        for event, lines in groupby(pool.choices, lambda line: line[-1])
    }
    results = dict(_by_event(pool.results))
    batch: list[Line] = []
    for event in sorted({*choices, *results}):
        yield from entries.choice_events(space, choices.get(event, []))
        batch += results.get(event, [])
        if ordered or len(batch) >= min(_SHARE * event, _LARGEST_BATCH):
            yield from entries.result_events(space, batch)
            batch = []
    yield from entries.result_events(space, batch)


def _by_event(lines: list[Line]) -> Iterator[tuple[int, list[Line]]]:
    """Each line's results are spread evenly from its first event to its last."""
    counts, firsts, lasts = np.array([line[-3:] for line in lines], np.int64).reshape(-1, 3).T
    line = np.arange(len(lines)).repeat(counts)
    copy = np.arange(len(line)) - (counts.cumsum() - counts)[line]
    events = firsts[line] + (lasts - firsts)[line] * copy // np.maximum(counts - 1, 1)[line]
    order, results = events.argsort(kind="stable"), [it[:-3] for it in lines]
    placed = zip(events[order].tolist(), line[order].tolist(), strict=True)
    for event, pairs in groupby(placed, lambda pair: pair[0]):
        yield event, [results[at] for _, at in pairs]
