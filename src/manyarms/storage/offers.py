"""What could be chosen: each request's candidates, and the actions that are out of stock."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from manyarms.storage.checkpoints import Checkpoints

# A larger offer, such as a mask that every request repeats, is kept once. Its situations hold
# this byte, with which no offer starts, and 16 of its digest. The index `digested` finds them.
_LARGEST_IN_PLACE, _DIGESTED = 2048, b"\0"


class Offers(Checkpoints):
    def _kept(self, offered: bytes | None) -> bytes | None:
        """What a situation holds of this offer."""
        if offered is None or len(offered) <= _LARGEST_IN_PLACE:
            return offered
        digest = _DIGESTED + hashlib.sha256(offered).digest()[:16]
        self._execute_many(
            "INSERT INTO offers VALUES (?, ?) ON CONFLICT DO NOTHING", [(digest, offered)]
        )
        return digest

    def offer(self, held: bytes | None) -> bytes | None:
        """The offer that a situation's or a stored entry's bytes stand for."""
        if held is None or not held.startswith(_DIGESTED):
            return held
        with self.reading(), self.decoding():
            return bytes(self._one("SELECT data FROM offers WHERE digest = ?", held))

    def drop_unused_offers(self, first: bytes, last: bytes) -> None:
        """Of those with digests from `first` to `last`."""
        self._execute(
            "DELETE FROM offers WHERE digest >= ? AND digest <= ? AND NOT EXISTS "
            "(SELECT 1 FROM situations WHERE length(offered) = 17 AND offered = digest)",
            first,
            last,
        )

    def situations(self, ids: Iterable[int]) -> list[Any]:
        """The id, context and offer of these, in order."""
        query = f"SELECT id, context, offered FROM situations WHERE id {self._among} ORDER BY id"
        return self._execute(query, self._listed(ids))

    def unavailable(self) -> list[int]:
        with self.decoding():
            return [int(row) for (row,) in self._execute("SELECT row FROM unavailable ORDER BY 1")]

    def set_available(self, rows: Iterable[int], available: bool) -> None:
        """Log the rows that this changes, if there are any."""
        query, wanted = f"SELECT row FROM unavailable WHERE row {self._among}", {*rows}
        out = {row for (row,) in self._execute(query, self._listed(wanted))}
        if changed := sorted(out if available else wanted - out):
            query = "INSERT INTO unavailable VALUES (?)"
            query = "DELETE FROM unavailable WHERE row = ?" if available else query
            self._execute_many(query, ((row,) for row in changed))
            index = np.array(changed, np.int64)
            self.append_change({"kind": "stocked", "index": index, "available": bool(available)})

    def has_change(self, event: int) -> bool:
        """Release 0.1 did not log what a "stocked" event changed."""
        return self._has(f"change {event}")
