"""What servers and their learner tell each other. Each release has notes of its own."""

import json
import secrets
import time
from contextlib import suppress
from typing import Any, NamedTuple

from manyarms.campaign.checkpoints import stamp
from manyarms.packing import pack, unpack
from manyarms.protocols import State
from manyarms.storage.board import Board

LEASE_SECONDS = 2.0
_ABANDONED_SECONDS = 3600.0


class Posterior(NamedTuple):
    """A bandit's state after `event`."""

    state: State
    event: int
    version: str


class News(NamedTuple):
    """The newest posterior has every result that was due at the time `as_of`."""

    version: str
    as_of: float
    results: int
    revisions: int

    def covers(self, results: int, revisions: int) -> bool:
        return self.results >= results and self.revisions >= revisions


class Notes:
    def __init__(self, board: Board) -> None:
        self._board, self._me, self._renewed = board, secrets.token_hex(8), 0.0

    def _read(self, name: str) -> Any:
        with suppress(ValueError):  # a crash may leave a note empty
            return json.loads(self._board.read(name) or "null")

    def _post(self, kind: str, *fields: object) -> None:
        self._board.post(f"{stamp()}-{kind}", json.dumps(fields).encode())

    def stand(self) -> bool:
        """Take or renew the lease on learning, and return False if another holds it.

        Two that take it at once both learn until one reads the other's name. That is harmless,
        since each step of a learner is a transaction.
        """
        holder, since = self._read(f"{stamp()}-lease") or (None, 0.0)
        age = abs(time.time() - since)
        if holder != self._me and age < LEASE_SECONDS:
            return False
        if holder != self._me:
            self._clear_abandoned()
        if age > LEASE_SECONDS / 4:
            self._post("lease", self._me, time.time())
        return True

    def resign(self) -> None:
        if (self._read(f"{stamp()}-lease") or [None])[0] == self._me:
            self._board.clear(stamp())

    def _clear_abandoned(self) -> None:
        for release in {name.partition("-")[0] for name in self._board.names()}:
            if time.time() - (self._read(f"{release}-lease") or (None, 0))[1] > _ABANDONED_SECONDS:
                self._board.clear(release)

    def publish(self, state: State, event: int) -> str:
        version = secrets.token_hex(8)
        self._board.post(f"{stamp()}-posterior", pack([state, event, version]))
        return version

    def miss(self, version: str) -> None:
        """Say that a posterior is gone: an erasure cleared it, or a second learner replaced it."""
        self._post("missed", version)

    def is_missed(self, version: str) -> bool:
        return bool(self._read(f"{stamp()}-missed") == [version])

    def withdraw(self) -> None:
        self._board.clear(f"{stamp()}-posterior")

    def posterior(self) -> Posterior | None:
        data = self._board.read(f"{stamp()}-posterior")
        return None if data is None else Posterior(*unpack(data))

    def from_living_learner(self, pause: float) -> tuple[News, Posterior] | None:
        """The next that is announced. What a dead one has left may be of another history."""
        old, end = self.news(), time.monotonic() + LEASE_SECONDS
        while old is not None and time.monotonic() < end:
            time.sleep(pause)
            posterior = self.posterior() if (news := self.news()) != old else None
            if news and posterior and posterior.version == news.version:
                return news, posterior
        return None

    def announce(self, news: News) -> None:
        self._post("news", *news)

    def news(self) -> News | None:
        fields = self._read(f"{stamp()}-news")
        return fields and News(*fields)
