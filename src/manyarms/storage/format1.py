"""Format 1, which release 0.1 wrote. Views read it as the newest, and a write migrates it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from manyarms.storage.base import HEADS, all_of
from manyarms.storage.errors import FormatError, StorageError
from manyarms.storage.sqlite import SQLite
from manyarms.storage.store import Store
from manyarms.storage.tables import TABLES, VERSION

_OLD_TABLES = "parcels events decisions results revisions requests unavailable tally checkpoints"
# The rows of each new table, from the old ones. A table that is left out is empty.
_ROWS = {
    "blobs": """SELECT * FROM {0}parcels WHERE name NOT LIKE 'checkpoint %'
        UNION ALL SELECT 'in use', 0, x''
        WHERE (SELECT time FROM {0}decisions ORDER BY id DESC LIMIT 1) NOTNULL
        OR (SELECT max(event) FROM {0}checkpoints) != (SELECT max(number) FROM {0}events)""",
    "events": """SELECT number, CASE kind WHEN 'choose' THEN 'chose' WHEN 'learn' THEN 'observed'
        WHEN 'stock' THEN 'stocked' WHEN 'rebuild' THEN 'rebuilt'
        WHEN 'change' THEN change_kind('{0}parcels', number) END, first, count FROM {0}events""",
    "decisions": """SELECT id, time, row, features, CASE WHEN context NOTNULL THEN id END, slot,
        propensity, suggested, NULL, status, reward, trials, result, NULL, NULL, NULL
        FROM {0}decisions""",
    "situations": "SELECT id, context, NULL FROM {0}decisions WHERE context NOTNULL",
    "results": """SELECT number, event, decision, NULL, reward, trials, NULL, NULL, NULL
        FROM {0}results""",
    "revisions": """SELECT number, time, 0, status, reward, trials, result, NULL, NULL, NULL
        FROM {0}revisions""",
    "requests": "SELECT *, NULL FROM {0}requests",
    "unavailable": "SELECT * FROM {0}unavailable",
    "counts": "SELECT * FROM {0}tally",
}
_OPTIONS = ("seed", "refresh", "once", "minimize", "horizon", "half_life")
_OTHER_KEYS = ("space", "model", "shape", "window", "default_reward", "propensity_draws")
_STATEMENTS = [*filter(str.strip, TABLES.split(";"))]


class Format1Store(Store):
    """Until it is written to, the file is left as it is, and release 0.1 may go on using it."""

    def __init__(self, database: SQLite) -> None:
        super().__init__(database)
        database.sql.create_function("change_kind", 2, self._change_kind)
        self._file, self._viewed = database, list[str]()
        with database.transaction(write=False):
            if self._is_old():
                self._view()

    @property
    def outdated(self) -> bool:  # type: ignore[override]
        return bool(self._viewed)

    def _is_old(self) -> bool:
        return bool(self._one("PRAGMA main.user_version") == 1)

    def _change_kind(self, table: str, event: int) -> str:
        return str(self._get(f"change {event}", table)["kind"])

    def _view(self) -> None:
        """Hide the old tables behind temporary views that have the new ones' names and columns."""
        for statement in _STATEMENTS:
            if found := re.search(r"CREATE TABLE (\w+)", statement):
                self._execute(statement.replace("TABLE", "TEMP TABLE"))
                info = self._execute(f"PRAGMA temp.table_info({found[1]})")
                columns = ", ".join(column[1] for column in info)
                rows = _ROWS.get(found[1], f"SELECT {', '.join(['NULL'] * len(info))} WHERE 0")
                self._execute(f"DROP TABLE temp.{found[1]}")
                self._execute(f"CREATE TEMP VIEW {found[1]} ({columns}) AS {rows.format('main.')}")
                self._viewed.append(found[1])
        # These two have no index here, and only a file that is written to needs them.
        self._heads_query = all_of(HEADS | {"change": "SELECT 0", "rewrite": "SELECT 0"})

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        if self._viewed and not write:
            with self.database.transaction(write=False):
                if self._is_old():
                    yield
                    return
        if self._viewed:
            self._leave_views()
        with self.database.transaction(write=write):
            yield

    def _leave_views(self) -> None:
        """Migrate in one transaction, unless another process has done so."""
        with self.database.transaction(write=True), self.decoding():
            settings = self.settings() if self._is_old() else None
            for name in self._viewed:
                self._execute(f"DROP VIEW temp.{name}")
            if settings is not None:
                self._migrate(settings)
        self._viewed, self._heads_query = [], Store._heads_query
        if settings is not None:
            with suppress(StorageError):  # erasing and compacting try again
                self._file.allow_shrinking()

    def _migrate(self, settings: dict[str, Any]) -> None:
        query = "SELECT name FROM sqlite_schema WHERE type = 'index' AND sql NOTNULL"
        for (index,) in self._execute(query):
            self._execute(f"DROP INDEX {index}")
        for table in _OLD_TABLES.split():
            self._execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        for statement in _STATEMENTS:
            self._execute(statement)
        for table, rows in _ROWS.items():
            self._execute(f"INSERT INTO {table} {rows.format('old_')}")
        for table in _OLD_TABLES.split():
            self._execute(f"DROP TABLE old_{table}")
        self._delete("settings")
        self.start(settings)
        self._execute(f"PRAGMA user_version = {VERSION}")

    def settings(self) -> dict[str, Any]:
        stored = super().settings()
        if not self._viewed:
            return stored
        where = stored["space"].get("arguments", {}).get("where")
        if where is not None and isinstance(where[1], str):
            where[0] = "format 1 condition"
        options = {key: stored["options"][key] for key in _OPTIONS}
        return options | {key: stored[key] for key in _OTHER_KEYS} | self._from_checkpoint()

    def _from_checkpoint(self) -> dict[str, Any]:
        """The one setting of a saved bandit that release 0.1 kept only in its checkpoints."""
        saved = self._one("SELECT time IS NULL FROM decisions WHERE id = 1")
        if saved and (event := self._one("SELECT max(event) FROM main.checkpoints")) is not None:
            with suppress(FormatError), self.decoding():
                state = self._get(f"checkpoint {event}", "parcels")
                return {"slates": "slot" in json.loads(str(state["contexts"]))[2]}
        return {}
