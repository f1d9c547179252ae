"""Removing every byte of deleted rows from a SQLite file that is in use.

`secure_delete` zeroes a row that is deleted and a page that is freed, but not the copies that a row
leaves behind when it moves between pages. `VACUUM` would remove those under one long lock. Here
each table is copied in steps instead, while triggers keep the copy current. The copy then takes the
table's name, and the old pages are freed in steps. The schema alone says how far that has come, so
anyone can carry on after a crash.
"""

import re
from contextlib import closing, suppress
from typing import Any

from manyarms.storage.sqlite import SQLite
from manyarms.storage.steps import repeat, step
from manyarms.storage.store import Store
from manyarms.storage.tables import TABLES

_WITHOUT_CONTEXTS = {"events", "results", "revisions", "other_outcomes", "unavailable", "counts"}
_STEP_BYTES, _ROW_BYTES = 1 << 20, 200
_TRIGGERS = ("INSERT", "UPDATE", "DELETE")


def scrub(store: Store) -> None:
    """Move each table that can hold a context, a key or a candidate to new pages."""
    if not isinstance(database := store.database, SQLite):
        return
    for name in re.findall(r"CREATE TABLE (\w+)", TABLES):
        if name not in _WITHOUT_CONTEXTS:
            with store.reading():
                move = _Move(database, name)
            # A move that is under way may have copied rows that have been deleted since.
            repeat(store, move.advance)
            with step(store):
                if not move.advance():
                    move.begin()
            repeat(store, move.advance)


class _Move:
    """`fresh_NAME` holds the table's rows up to its own last key. `spent_NAME` is the old table."""

    def __init__(self, database: SQLite, name: str) -> None:
        self._sql, self._execute = database.sql, database.execute
        self._name, self._fresh, self._spent = name, f"fresh_{name}", f"spent_{name}"
        columns = self._execute("SELECT name, type, pk FROM pragma_table_info(?) ORDER BY pk", name)
        self._keys = [column for column, _, place in columns if place]
        self._key, self._marks = self._each("{}"), self._each("?")
        lengths = [f"ifnull(length({it}), 0)" for it, kind, _ in columns if kind in "TEXT BLOB"]
        self._bytes = " + ".join([str(_ROW_BYTES), *lengths])
        backwards = self._each("{} DESC")
        self._last_copied = f"SELECT {self._key} FROM {self._fresh} ORDER BY {backwards} LIMIT 1"

    def _each(self, form: str) -> str:
        return ", ".join(map(form.format, self._keys))

    def advance(self) -> bool:
        """Take the next step of a move that is under way. Return whether one was."""
        if self._statements("table", self._spent):
            self._free()
        elif self._statements("table", self._fresh):
            self._copy()
        else:
            return False
        return True

    def _statements(self, kind: str, table: str) -> list[str]:
        query = "SELECT sql FROM sqlite_schema WHERE type = ? AND tbl_name = ? AND sql NOTNULL"
        return [statement for (statement,) in self._execute(query, kind, table)]

    def begin(self) -> None:
        name, fresh = self._name, self._fresh
        for statement in self._statements("table", name) + self._statements("index", name):
            # An index cannot be renamed, so its name gains and loses a last "_" by turns.
            renamed = re.sub(
                r"INDEX (\w+?)(_?) ", lambda it: f"INDEX {it[1]}{'' if it[2] else '_'} ", statement
            )
            self._execute(re.sub(rf'(TABLE|ON) "?{name}\b"?', rf"\1 {fresh}", renamed))
        remove = f"DELETE FROM {fresh} WHERE ({self._key}) = ({self._each('old.{}')});"
        add = (
            f"INSERT INTO {fresh} SELECT * FROM {name} WHERE ({self._key}) = "
            f"({self._each('new.{}')}) AND ({self._each('new.{}')}) <= ({self._last_copied});"
        )
        for kind, body in zip(_TRIGGERS, (add, remove + add, remove), strict=True):
            self._execute(f"CREATE TRIGGER {fresh}_{kind} AFTER {kind} ON {name} BEGIN {body} END")

    def _next_keys(self, table: str, after: list[Any]) -> list[Any]:
        """The first and the last key of a step's rows, or nothing if there are no more."""
        wanted = f"WHERE ({self._key}) > ({self._marks})" if after else ""
        query = f"SELECT {self._bytes}, {self._key} FROM {table} {wanted} ORDER BY {self._key}"
        with closing(self._sql.execute(query, after[0] if after else ())) as rows:
            total, *first = last = next(rows, (0,))
            with suppress(StopIteration):
                while total < _STEP_BYTES:
                    total += (last := next(rows))[0]
        return [*first, *last[1:]]

    def _between(self) -> str:
        return f"({self._key}) >= ({self._marks}) AND ({self._key}) <= ({self._marks})"

    def _copy(self) -> None:
        name, fresh = self._name, self._fresh
        if ends := self._next_keys(name, self._execute(self._last_copied)):
            query = f"INSERT INTO {fresh} SELECT * FROM {name} WHERE {self._between()}"
            self._execute(query, *ends)
        # Asked in the same step, since servers add rows between any two.
        if not self._execute(
            f"SELECT 1 FROM {name} WHERE ({self._key}) > ({self._last_copied}) LIMIT 1"
        ):
            for kind in _TRIGGERS:
                self._execute(f"DROP TRIGGER {fresh}_{kind}")
            self._execute(f"ALTER TABLE {name} RENAME TO {self._spent}")
            self._execute(f"ALTER TABLE {fresh} RENAME TO {name}")

    def _free(self) -> None:
        if ends := self._next_keys(self._spent, []):
            self._execute(f"DELETE FROM {self._spent} WHERE {self._between()}", *ends)
        else:
            self._execute(f"DROP TABLE {self._spent}")
