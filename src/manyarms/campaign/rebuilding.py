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
        # Replaying twice what was logged since the last turn catches up under any load. That can
        # wait for a lull if the live replica has taken the revisions in place.
        logged, self._head = live.event - self._head, live.event
        least = replica.event + 1 + 2 * logged * live.lacking
        if not replica.follow(lambda: replica.event >= least and time.monotonic() > end):
            return None
        replica.amend()
        return replica
