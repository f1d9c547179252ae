"""Replaying revised results by turns, while the stale bandit stays in use."""

import math
import time

from manyarms.campaign.replica import Replica


class Rebuild:
    """A second replica, which starts before the first stale event and catches up."""

    def __init__(self, live: Replica) -> None:
        self._replica, self._head = live.renewed(), live.event

    def turn(self, live: Replica, seconds: float = math.inf) -> Replica | None:
        """Replay for so long, and return the new replica once it has caught up."""
        replica, end = self._replica, time.monotonic() + seconds
        # Replay twice what was logged since the last turn, so as to catch up under any load.
        least, self._head = replica.event + 1 + 2 * (live.event - self._head), live.event
        if not replica.follow(lambda: replica.event >= least and time.monotonic() > end):
            return None
        replica.amend()
        return replica
