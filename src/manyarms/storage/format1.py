"""The reader of format 1, which release 0.1 wrote. Such a file stays in its format."""

import json
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from manyarms.errors import InputError
from manyarms.packing import pack
from manyarms.storage.errors import FormatError
from manyarms.storage.store import Kind, Store, StoredEvent

_KINDS: dict[str, Kind] = {
    "choose": "chose",
    "learn": "observed",
    "stock": "stocked",
    "rebuild": "rebuilt",
}
_OPTIONS = ("seed", "refresh", "once", "minimize", "horizon", "half_life")
_ADDED_COLUMNS = {"decisions": 4, "results": 4, "revisions": 3}
_OTHER_KEYS = ("space", "model", "shape", "window", "default_reward", "propensity_draws")


class Format1Store(Store):
    """Format 1 has one outcome, other names for two tables and for events, and nested settings."""

    VERSION = 1
    _VALUES, _COUNTS, _OUTCOME, _TASK = "parcels", "tally", "NULL", "NULL"
    _DETAILS, _ANY_OTHER = "NULL, NULL, NULL", "NULL"
    _STORED_KINDS: ClassVar[dict[str, str]] = {kind: name for name, kind in _KINDS.items()}
    _STORED_KINDS |= dict.fromkeys(("added", "edited", "removed"), "change")

    def _event(self, number: int, kind: str, first: int, size: int) -> StoredEvent:
        with self.decoding():
            known = self.change(number)["kind"] if kind == "change" else _KINDS[kind]
        return StoredEvent(number, known, first, size)

    def settings(self) -> dict[str, Any]:
        stored = super().settings()
        where = stored["space"].get("arguments", {}).get("where")
        if where is not None and isinstance(where[1], str):
            where[0] = "format 1 condition"
        options = {key: stored["options"][key] for key in _OPTIONS}
        return options | {key: stored[key] for key in _OTHER_KEYS} | self._from_checkpoint()

    def _from_checkpoint(self) -> dict[str, Any]:
        """The one setting of a saved bandit that release 0.1 kept only in its checkpoints."""
        if self._has("more settings"):
            return self._get("more settings")
        saved = self._one("SELECT time IS NULL FROM decisions WHERE id = 1")
        if saved and (event := self._one("SELECT max(event) FROM checkpoints")) is not None:
            with suppress(FormatError), self.decoding():
                return {"slates": "slot" in json.loads(str(self.checkpoint(event)["contexts"]))[2]}
        return {}

    def _write_newer(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            raise InputError(
                f"{self.path} is from release 0.1, and its format has no place for plates, results "
                "at a limit, related tasks or amounts as weighed. Give plain numbers, or carry on "
                "in a new file: manyarms.save(manyarms.load(OLD), NEW)"
            )

    def _rows(self, table: str) -> Generator[Any, None, None]:
        added = (None,) * _ADDED_COLUMNS.get(table, 0)
        for row in () if table == "other_outcomes" else super()._rows(table):
            yield self._event(*row) if table == "events" else (*row, *added)

    def related(self) -> int:
        return 0

    def keep_checkpoints(self, kept: Iterable[int]) -> None:
        if not self._has("more settings"):
            self._put("more settings", pack(self._from_checkpoint()))
        super().keep_checkpoints(kept)
