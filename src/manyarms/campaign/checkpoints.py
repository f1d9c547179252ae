"""Which states of the bandit are kept. They are a cache: each can be rebuilt from the log."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from manyarms.storage import Saved, Store


class Checkpoint(NamedTuple):
    saved: Saved
    data: memoryview
    """The packed state."""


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


def write(store: Store, new: Sequence[Checkpoint], base: int = 0) -> None:
    """Add checkpoints in place of this release's after the event `base`, and thin them all."""
    stored = store.checkpoints(stamp())
    earlier = [it for it in stored if it.event <= base and it.event < new[0].saved.event]
    held = [*earlier, *(it.saved for it in new)]
    kept = {held[at] for at in thinned([it.work for it in held])}
    store.drop_checkpoints((stamp(), it.event) for it in {*stored} - (kept & {*earlier}))
    for saved, data in new:
        if saved in kept:
            store.add_checkpoint(stamp(), saved, data)
