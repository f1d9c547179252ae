"""Saved states of the bandit. Each release keeps its own, under its stamp."""

import time
from collections.abc import Iterable
from typing import Any

from manyarms.storage.log import Log
from manyarms.storage.tables import Saved


class Checkpoints(Log):
    def checkpoints(self, stamp: str) -> list[Saved]:
        """In order."""
        query = "SELECT event, work, revisions, served FROM checkpoints WHERE stamp = ? ORDER BY 1"
        return [*map(Saved._make, self._execute(query, stamp))]

    def releases(self) -> dict[str, float]:
        """The stamps that have checkpoints, each with when its last was written, oldest first."""
        return dict(self._execute("SELECT stamp, max(time) FROM checkpoints GROUP BY 1 ORDER BY 2"))

    def checkpoint(self, stamp: str, event: int) -> dict[str, Any]:
        return self._get(f"checkpoint {stamp} {event}")

    def add_checkpoint(self, stamp: str, saved: Saved, data: memoryview) -> None:
        self.drop_checkpoints([(stamp, saved.event)])
        self._execute(
            "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?)", stamp, *saved, time.time()
        )
        self._put(f"checkpoint {stamp} {saved.event}", data)

    def drop_checkpoints(self, dropped: Iterable[tuple[str, int]]) -> None:
        """Each is given by its stamp and event."""
        for stamp, event in dropped:
            self._execute("DELETE FROM checkpoints WHERE stamp = ? AND event = ?", stamp, event)
            self._delete(f"checkpoint {stamp} {event}")

    def shorten_checkpoint(self, stamp: str, event: int) -> bool:
        """Drop a part of it, or else the rest. Return whether any is left, which none can use."""
        name = f"checkpoint {stamp} {event}"
        if last := self._one("SELECT max(part) FROM blobs WHERE name = ?", name):
            self._execute("DELETE FROM blobs WHERE name = ? AND part = ?", name, last)
        else:
            self.drop_checkpoints([(stamp, event)])
        return bool(last)

    def rewritten(self, first: int) -> None:
        """Note that what was logged at or after this event has been changed or deleted.

        Every release's checkpoints from there on go, and every process drops what it has learnt.
        """
        query = "SELECT stamp, event FROM checkpoints WHERE event >= ?"
        self.drop_checkpoints(self._execute(query, first))
        self._heads()["rewrite"] = self.append("rewritten", first).number
