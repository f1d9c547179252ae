"""Which states of the bandit are kept. They are a cache: each can be rebuilt from the log."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from manyarms.storage import Store


class Checkpoint(NamedTuple):
    """The packed state after `event`. `work` is the cost of replaying the log up to there."""

    event: int
    work: int
    data: memoryview


@cache
def stamp() -> str:
    """A digest of the package's source. Checkpoints that other code wrote are ignored."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def thinned(works: Sequence[int]) -> list[int]:
    """The positions to keep, of checkpoints in order.

    No gap opens that is wider than its distance from the newest. So a replay from the checkpoint
    before an event costs at most twice one from the event itself, and about 2 log₂ n are kept.
    """
    kept = list(range(len(works)))[-1:]
    for at in reversed(range(len(works) - 1)):
        above, below = works[kept[-1]], works[at - 1] if at else 0
        if above - below > works[-1] - above:
            kept.append(at)
    return kept[::-1]


def write(store: Store, new: Sequence[Checkpoint]) -> None:
    """Add checkpoints in place of any that are as late or from other code, and thin them all."""
    held = store.checkpoints(stamp(), new[0].event) + [(event, work) for event, work, _ in new]
    kept = {held[at][0] for at in thinned([work for _, work in held])}
    store.keep_checkpoints(event for event in kept if event < new[0].event)
    for event, work, data in new:
        if event in kept:
            store.add_checkpoint(event, work, stamp(), data)


def drop_from(store: Store, first: int) -> None:
    """Delete the checkpoints that were taken at or after this event."""
    store.keep_checkpoints(event for event, _ in store.checkpoints(stamp(), first))
