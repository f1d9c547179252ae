"""A ladder of saved states, dense near the present. It is a cache: the log is the truth."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from manyarms.campaign.errors import FormatError
from manyarms.campaign.ledger import Ledger
from manyarms.protocols import State

_SHAPING_STATE = ("bandit", "kernels", "models", "protocols", "scores", "spaces")


class Checkpoint(NamedTuple):
    """The state after `event`, which `work` measures the way to."""

    event: int
    work: int
    data: memoryview


@cache
def stamp() -> str:
    """A digest of the code that shapes a state. Checkpoints from other code are ignored."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder in _SHAPING_STATE:
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def thinned(works: Sequence[int]) -> list[int]:
    """The positions to keep, of checkpoints in order.

    No gap opens that is wider than its distance from the newest. So a replay from the rung below
    an event costs at most twice one from the event itself, with about 2 log₂ n rungs.
    """
    kept = list(range(len(works)))[-1:]
    for at in reversed(range(len(works) - 1)):
        above, below = works[kept[-1]], works[at - 1] if at else 0
        if above - below > works[-1] - above:
            kept.append(at)
    return kept[::-1]


def latest(ledger: Ledger, before: float) -> Iterator[tuple[int, int, State]]:
    """The event, work and state of each sound checkpoint before an event, newest first."""
    query = "SELECT event, work FROM checkpoints WHERE stamp = ? AND event < ? ORDER BY event DESC"
    for event, work in ledger.sql.execute(query, (stamp(), before)).fetchall():
        with suppress(FormatError):
            yield event, work, ledger.get(f"checkpoint {event}")


def store(ledger: Ledger, checkpoints: Sequence[Checkpoint]) -> None:
    """Add these to the file's ladder in place of any that they overtake, and thin it."""
    _drop(ledger, "stamp != ? OR event >= ?", stamp(), checkpoints[0].event)
    for event, work, data in checkpoints:
        ledger.sql.execute("INSERT INTO checkpoints VALUES (?, ?, ?)", (event, work, stamp()))
        ledger.put(f"checkpoint {event}", data)
    rungs = ledger.sql.execute("SELECT event, work FROM checkpoints ORDER BY event").fetchall()
    for at in set(range(len(rungs))).difference(thinned([work for _, work in rungs])):
        _drop(ledger, "event = ?", rungs[at][0])


def drop_from(ledger: Ledger, event: int) -> None:
    """Forget the checkpoints that have seen this event."""
    _drop(ledger, "event >= ?", event)


def _drop(ledger: Ledger, condition: str, *values: object) -> None:
    names = f"SELECT 'checkpoint ' || event FROM checkpoints WHERE {condition}"
    ledger.sql.execute(f"DELETE FROM parcels WHERE name IN ({names})", values)
    ledger.sql.execute(f"DELETE FROM checkpoints WHERE {condition}", values)
