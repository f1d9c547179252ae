"""A `Database` in PostgreSQL. Each campaign has a schema of its own.

Writers take turns by locking the schema's `campaign` table, and number their rows while they hold
it. So numbers have no gaps and become visible in order, which a sequence would not give.

Only a SELECT or a commit waits for the server. Other statements travel with the next of those.
"""

import hashlib
import os
import re
import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cache
from itertools import chain, count
from typing import Any, ClassVar

import psycopg
from psycopg import errors as faults
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import Int8BinaryDumper

from manyarms.addresses import Address, malformed
from manyarms.errors import InputError, ManyarmsError
from manyarms.storage import errors
from manyarms.storage.errors import StorageError

PATIENCE = 120.0
"""Seconds to wait for another process's lock."""

# With these, each end notices within half a minute that the other's host has gone.
_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_CLIENT = {"connect_timeout": 10, "tcp_user_timeout": 25_000, **_KEEPALIVES}
_SERVER = {
    **{f"tcp_{key}": value for key, value in _KEEPALIVES.items()},
    "tcp_user_timeout": 25_000,
    # A plan that was made for a small table is kept as the table grows.
    "enable_seqscan": "off",
    "jit": "off",
}
_TYPES = {"INTEGER": "BIGINT", "REAL": "FLOAT8", "BLOB": "BYTEA", "WITHOUT ROWID": ""}
_DAMAGE = (faults.IntegrityError, faults.DataCorrupted, faults.UndefinedColumn)
# PostgreSQL's text cannot hold a NUL.
_ESCAPES = str.maketrans({"\0": "\x010", "\x01": "\x011"})
_MOST_QUEUED = 1000
# COPY costs two round trips, and saves time on each row.
_WORTH_A_TRIP = 50
_SWEPT_BYTES = 20_000_000

_Statement = tuple[str, Sequence[object]]


class PostgreSQL:
    """One connection, which is made again when it is lost. `Database` describes its methods."""

    AMONG: ClassVar[str] = "= ANY(?)"
    INDEXABLE: ClassVar[str] = "md5({})"

    def __init__(self, address: Address) -> None:
        self.path, self.place, self._schema = address, address, _schema(address.name)
        self.board = _Board(self)
        self.depth = self.connections = self.rows_written = 0
        self.known: dict[str, int] = {}
        self._sql: psycopg.Connection[Any] | None = None
        self._process = os.getpid()
        self._identity: tuple[int, str] | None = None
        self._queue: list[_Statement] = []
        self._opening: list[_Statement] = []
        """What begins the transaction, until it has been sent."""
        self._savepoints, self._failed = 0, False

    def exists(self) -> bool:
        return bool(self._alone("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema))

    def format_version(self) -> int:
        with self.transaction(write=False):
            return int(self.execute("SELECT format FROM campaign")[0][0])

    @classmethod
    @contextmanager
    def creating(
        cls, address: Address, version: int, tables: str, *, replace: bool
    ) -> Iterator["PostgreSQL"]:
        """Fill a new schema with these tables, in one transaction."""
        with closing(cls(address)) as database:
            if (taken := database.exists()) and not replace:
                raise errors.exists(address)
            schema, draft = database._schema, f"manyarms_1{secrets.token_hex(16)}"
            lock = [(f"LOCK {schema}.campaign IN EXCLUSIVE MODE", ())] * taken
            with database._outermost([("BEGIN", ()), _settings(draft), *lock]):
                database._make_tables(draft, version, tables)
                yield database
                if taken:  # with no CASCADE, so that nothing else that the user made is dropped
                    names = ["campaign", "board", *re.findall(r"CREATE TABLE (\w+)", tables)]
                    database.execute(f"DROP TABLE {', '.join(f'{schema}.{it}' for it in names)}")
                    database.execute(f"DROP SCHEMA {schema}")
                database.execute(f"ALTER SCHEMA {draft} RENAME TO {schema}")

    def _make_tables(self, schema: str, version: int, tables: str) -> None:
        encoding = self.execute("SELECT current_setting('server_encoding')")[0][0]
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise InputError(f"the database of {self.path} is in {encoding}. Use one in UTF8")
        self.execute(f"CREATE SCHEMA {schema}")
        self.execute("CREATE TABLE campaign (name TEXT, format INTEGER, token TEXT)")
        row = self.path.name, version, secrets.token_hex(16)
        self.execute("INSERT INTO campaign VALUES (?, ?, ?)", *row)
        self.execute("CREATE UNLOGGED TABLE board (name TEXT PRIMARY KEY, data BYTEA NOT NULL)")
        self.execute("ALTER TABLE board ALTER data SET STORAGE EXTERNAL")  # floats do not compress
        typed = re.sub("|".join(_TYPES), lambda word: _TYPES[word[0]], tables)
        for statement in filter(str.strip, typed.split(";")):
            self.execute(statement)

    def execute(self, statement: str, *values: object) -> list[Any]:
        if not statement.startswith("SELECT"):
            self.execute_many(statement, [values])
            return []
        self._queue.append((_numbered(statement), [*map(_stored, values)]))
        return [*map(_restored, self._send().fetchall())]

    def _alone(self, statement: str, *values: object) -> list[Any]:
        """Outside any transaction, run a statement that may be repeated, in one round trip."""
        self._opening, self._failed = [(_numbered(statement), [*map(_stored, values)])], False
        cursor = self._send()
        return [*map(_restored, cursor.fetchall())] if cursor.description else []

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        for row in rows:
            self._note_write()
            self._queue.append((_numbered(statement), [*map(_stored, row)]))
            if len(self._queue) >= _MOST_QUEUED:
                self._send()

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        if len(rows) > _WORTH_A_TRIP:
            self.load(table, rows)
        elif rows:
            places = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
            self.execute(f"INSERT INTO {table} VALUES {places}", *chain.from_iterable(rows))

    def listed(self, values: Iterable[Any]) -> object:
        listed = [*values]
        if listed and isinstance(listed[0], str):
            return [*map(_stored, listed)]
        # As text, since psycopg would fix a prepared statement's type by its first list's size.
        return f"{{{','.join(str(it) for it in listed if abs(it) < 1 << 63)}}}"

    def stream(self, query: str) -> Generator[Any, None, None]:
        cursor = self._send()
        with self._explained():
            yield from (_restored(row) for row in cursor.stream(query, binary=True))

    def load(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        self._note_write()
        cursor = self._send()
        with self._explained(), cursor.copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row([*map(_stored, row)])

    def shrink(self) -> bool:
        """The server's autovacuum sees to that."""
        return False

    def close(self) -> None:
        sql, self._sql = self._sql, None
        if sql is not None and self._process == os.getpid():  # else it is the parent's
            sql.close()

    def decoding(self) -> AbstractContextManager[None]:
        return errors.decoding(self.path)

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        if self.depth:
            return self._nested()
        # The snapshot is taken by the first SELECT, so after the lock has been won.
        access, mode = ("WRITE", "EXCLUSIVE") if write else ("ONLY", "ACCESS SHARE")
        begin = (
            f"BEGIN ISOLATION LEVEL REPEATABLE READ, READ {access}",
            f"SET LOCAL lock_timeout = {1000 * PATIENCE:.0f}",
            f"LOCK {self._schema}.campaign IN {mode} MODE",
        )
        identified = "SELECT format, token, {} FROM " + f"{self._schema}.campaign"
        return self._outermost([*((it, ()) for it in begin), _settings(self._schema, identified)])

    @contextmanager
    def _outermost(self, opening: list[_Statement]) -> Iterator[None]:
        self._opening, self._savepoints, self._failed = opening, 0, False
        self.depth, written = 1, self.rows_written
        try:
            yield
            if self.rows_written != written:
                self._commit()
            elif self._failed:
                raise errors.undone(self.path)
            else:
                self._end("COMMIT")
        except BaseException:
            self._end("COMMIT" if self.rows_written == written else "ROLLBACK")
            raise
        finally:
            self.depth = 0
            self.known.clear()

    def _commit(self) -> None:
        if self._opening:  # that may be sent twice, and a commit must not be
            self._send()
        if self._failed:
            raise errors.undone(self.path)
        self._queue.append(("COMMIT", ()))
        self._send(committing=True)

    def _end(self, statement: str) -> None:
        """End a transaction that keeps nothing. A lost connection ends it too."""
        self._queue = []
        if not self._opening and self._sql is not None:
            with suppress(StorageError), self._explained():
                self._sql.execute(statement)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        level = self.depth
        self.depth += 1
        try:
            yield
        except BaseException:
            self.known.clear()
            if self._savepoints == level and not self._failed:
                cursor = self._send()
                with self._explained():  # alone, since psycopg then drops its prepared statements
                    cursor.execute("ROLLBACK TO part")
            raise
        finally:
            self.depth = level
            if self._savepoints == level:
                self._queue.append(("RELEASE part", ()))
                self._savepoints -= 1

    def _note_write(self) -> None:
        """A nested transaction gets its savepoint only when it first writes."""
        self._queue += [("SAVEPOINT part", ())] * (self.depth - 1 - self._savepoints)
        self._savepoints = self.depth - 1
        self.rows_written += 1

    def _send(self, *, committing: bool = False) -> psycopg.RawCursor[Any]:
        """Run all that waits in one round trip, and return the cursor of the last statement."""
        queue, opening, self._queue, self._opening = self._queue, self._opening, [], []
        if self._failed:
            raise errors.undone(self.path)
        with self._explained(committing):
            if self._process != os.getpid():
                self.close()
            if self._sql is not None:
                try:
                    return self._run(self._sql, opening, queue)
                except psycopg.Error:
                    # A connection that was lost between transactions has lost nothing.
                    if not (opening and self._sql.closed):
                        raise
            elif not opening:
                raise errors.undone(self.path)
            self._sql, self._process = _connect(self.path), os.getpid()
            self.connections += 1
            return self._run(self._sql, opening, queue)

    def _run(
        self, sql: psycopg.Connection[Any], opening: list[_Statement], queue: list[_Statement]
    ) -> psycopg.RawCursor[Any]:
        first, cursor = psycopg.RawCursor(sql), psycopg.RawCursor(sql)
        failures: list[psycopg.Error] = []
        try:
            with sql.pipeline():
                try:
                    for used, statements in ((first, opening), (cursor, queue)):
                        for statement in statements:
                            used.execute(*statement, binary=True)
                except psycopg.Error as error:  # if it left the block, psycopg would log a warning
                    failures.append(error)
        except psycopg.Error as error:
            failures.append(error)
        if failures:
            raise failures[0]
        if first.description and first.description[0].name == "format":
            self._check_identity(first.fetchall())
        return cursor if queue else first

    def _check_identity(self, rows: list[Any]) -> None:
        if len(rows) != 1:
            raise errors.damaged(self.path, "its `campaign` table must have one row")
        self._identity = self._identity or rows[0][:2]
        if rows[0][:2] != self._identity:
            raise errors.unusable(self.path, "it has been replaced or upgraded, so open it again")

    @contextmanager
    def _explained(self, committing: bool = False) -> Iterator[None]:
        """Any failure closes the connection, which undoes the whole transaction."""
        try:
            yield
        except BaseException as error:
            lost = self._sql is not None and self._sql.closed
            self._failed = True
            self.close()
            if not isinstance(error, psycopg.Error):
                raise
            # psycopg's error is not chained, since it holds the connection and so the password.
            raise self._fault(error, committing and lost) from None

    def _fault(self, error: psycopg.Error, in_doubt: bool) -> ManyarmsError:
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        constraint = error.diag.constraint_name or ""
        if in_doubt:
            return StorageError(
                f"the connection to {self.path} was lost during a commit, so the call may have "
                "been recorded. Repeat it: a key brings back its decision, and a result counts once"
            )
        if isinstance(error, faults.DuplicateSchema) or constraint.startswith("pg_namespace"):
            return errors.exists(self.path)
        if isinstance(error, faults.InvalidSchemaName):
            return InputError(f"there is no campaign at {self.path}")
        if constraint.startswith("once"):
            return errors.used_twice(self.path)
        if isinstance(error, (*_DAMAGE, faults.UndefinedTable)):
            return errors.damaged(self.path, cause)
        return errors.unusable(self.path, cause)


class _Board:
    """A table that is not logged. `Board` describes its methods."""

    def __init__(self, database: PostgreSQL) -> None:
        self._database, self._table, self._posted = database, f"{database._schema}.board", 0

    def _run(self, statement: str, *values: object) -> list[Any]:
        return self._database._alone(statement.format(self._table), *values)

    def post(self, name: str, data: bytes | memoryview) -> None:
        replace = "ON CONFLICT (name) DO UPDATE SET data = excluded.data"
        self._run(f"INSERT INTO {{}} VALUES (?, ?) {replace}", name, data)
        self._posted += len(data)
        if self._posted > _SWEPT_BYTES:  # old notes would pile up between the server's own sweeps
            self._sweep()

    def _sweep(self) -> None:
        self._posted, database = 0, self._database
        with database._explained():
            if database._sql is not None:
                database._sql.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {self._table}")

    def read(self, name: str) -> bytes | None:
        rows = self._run("SELECT data FROM {} WHERE name = ?", name)
        return rows[0][0] if rows else None

    def names(self) -> list[str]:
        return [name for (name,) in self._run("SELECT name FROM {}")]

    def clear(self, prefix: str = "") -> None:
        self._run("DELETE FROM {} WHERE starts_with(name, ?)", prefix)
        self._sweep()


def _connect(address: Address) -> psycopg.Connection[Any]:
    given: dict[str, Any] = {}
    with suppress(psycopg.ProgrammingError, UnicodeError):  # their messages repeat the URL
        given = _CLIENT | conninfo_to_dict(address.url)
    if not given:
        raise malformed()
    given |= {"client_encoding": "UTF8", "fallback_application_name": "manyarms"}
    sql = psycopg.connect(autocommit=True, **given)
    sql.adapters.register_dumper(int, Int8BinaryDumper)
    return sql


def _schema(name: str) -> str:
    """A name that is safe in SQL, and short enough that PostgreSQL does not cut it."""
    if re.fullmatch("[a-z][a-z0-9_]{0,53}", name):
        return f"manyarms_{name}"
    return f"manyarms_0{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def _settings(schema: str, query: str = "SELECT {}") -> _Statement:
    """Settings for one transaction only, since a pooler may share the connection."""
    # A commit must reach the disk. A server's stricter setting is kept.
    durable = "coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')"
    values = {key: f"'{value}'" for key, value in _SERVER.items()}
    values |= {"search_path": f"'{schema}'", "synchronous_commit": durable}
    calls = (f"set_config('{key}', {value}, true)" for key, value in values.items())
    return query.format(", ".join(calls)), ()


@cache
def _numbered(statement: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement)


def _stored(value: Any) -> Any:
    if isinstance(value, str):
        return value.translate(_ESCAPES) if "\0" in value or "\x01" in value else value
    if isinstance(value, float):
        return value if value == value else None
    return int(value) if isinstance(value, bool) else value


def _restored(row: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        it.replace("\x010", "\0").replace("\x011", "\x01") if isinstance(it, str) else it
        for it in row
    )
