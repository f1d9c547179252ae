"""Which states of the bandit are kept. They are a cache: each can be rebuilt from the log."""

import hashlib
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from manyarms.storage import Saved, Store
from manyarms.storage.steps import repeat

MOST_BYTES, FEWEST = 1 << 25, 3
"""A release's checkpoints take so many bytes in all, unless that leaves it fewer than so many."""
SPACING = 1024
"""The least work between two checkpoints that are due."""
_KEPT_SECONDS = 7 * 86_400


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


def thinned(works: Sequence[int], size: int = 1) -> list[int]:
    """The positions to keep, of checkpoints in order that each take `size` bytes.

    No gap opens that is wider than its distance from the newest. So a replay from the checkpoint
    before an event costs at most twice one from the event itself, and about 2 log₂ n are kept.
    If they take too much room, those go whose loss multiplies the cost of a replay least.
    """
    kept = list(range(len(works)))[-1:]
    for at in reversed(range(len(works) - 1)):
        above, below = works[kept[-1]], works[at - 1] if at else 0
        if above - below > works[-1] - above:
            kept.append(at)
    kept.reverse()
    while len(kept) > max(MOST_BYTES // size, FEWEST):
        ages = [SPACING + works[-1] - work for work in (0, *(works[at] for at in kept))]
        del kept[min(range(len(kept) - 1), key=lambda at: ages[at] / ages[at + 2])]
    return kept


def write(store: Store, new: Sequence[Checkpoint], base: int = 0) -> None:
    """Add checkpoints in place of this release's after the event `base`, and thin them all."""
    insert(store, make_room(store, new, base))


def make_room(store: Store, new: Sequence[Checkpoint], base: int) -> list[Checkpoint]:
    """Drop the checkpoints that `write` would, and return those that it would add."""
    stored = store.checkpoints(stamp())
    earlier = [it for it in stored if it.event <= base and it.event < new[0].saved.event]
    held = [*earlier, *(it.saved for it in new)]
    kept = {held[at] for at in thinned([it.work for it in held], len(new[-1].data))}
    store.drop_checkpoints((stamp(), it.event) for it in {*stored} - (kept & {*earlier}))
    return [it for it in new if it.saved in kept]


def insert(store: Store, new: Sequence[Checkpoint]) -> None:
    """Add checkpoints beside those on file, but none that compacting has made useless."""
    taken = {it.event for it in store.checkpoints(stamp())}
    for saved, data in new:
        if saved.event not in taken and not store.is_overtaken(saved.event, saved.revisions):
            store.add_checkpoint(stamp(), saved, data)


def drop_abandoned(store: Store) -> None:
    """Delete the checkpoints of releases that are no longer used. Call it outside a transaction.

    A release that has servers keeps them. So does the latest other one for a week, since it may
    be in use with no server, or come back.
    """
    with store.reading():
        others = {name: at for name, at in store.releases().items() if name != stamp()}
    for note in store.database.board.names() if others else ():
        others.pop(note.partition("-")[0], None)
    if others and max(others.values()) > time.time() - _KEPT_SECONDS:
        others.popitem()
    if others:
        drop_in_steps(store, lambda release, _: release in others)


def drop_in_steps(store: Store, unwanted: Callable[[str, Saved], bool] = lambda *_: False) -> None:
    """Delete the `unwanted` checkpoints of any release, and those that compacting has overtaken."""
    with store.reading():
        dropped = [
            (release, saved.event)
            for release in store.releases()
            for saved in store.checkpoints(release)
            if unwanted(release, saved) or store.is_overtaken(saved.event, saved.revisions)
        ]
    for release, event in dropped:
        repeat(store, partial(store.shorten_checkpoint, release, event))
