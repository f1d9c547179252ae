"""A `Database` in a SQLite file.

Only SQLite may open a file here. Closing any other descriptor would drop the process's locks.
"""

import json
import os
import random
import sqlite3
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path, PurePath
from typing import Any, ClassVar
from urllib.parse import quote

from manyarms.files import replacing
from manyarms.storage import errors
from manyarms.storage.board import Folder
from manyarms.storage.errors import StorageError, damaged

APPLICATION_ID = int.from_bytes(b"mARM")
PATIENCE = 120.0
"""Seconds to wait for another process's lock."""

_STORAGE_FAULTS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}
_NAPS = random.SystemRandom()
_INCREMENTAL, _PAGES_AT_ONCE = 2, 512


class SQLite:
    """One connection. `Database` describes its methods."""

    AMONG: ClassVar[str] = "IN (SELECT value FROM json_each(?))"
    INDEXABLE: ClassVar[str] = "{}"

    def __init__(self, path: Path, name: Path | None = None) -> None:
        self.path, self.board = name or path, Folder(name or path)
        self.place, self.depth, self.connections = path.resolve(), 0, 1
        self.known: dict[str, int] = {}
        with self._explained():
            self.sql = _connect(path, "mode=rw")
            self.sql.execute("PRAGMA trusted_schema = OFF")
            self.sql.execute("PRAGMA fullfsync = ON")
            self.sql.execute("PRAGMA secure_delete = ON")

    @classmethod
    def open(cls, path: Path) -> "SQLite":
        with ExitStack() as undo:
            database = undo.enter_context(closing(cls(path)))
            database._prepare()
            undo.pop_all()
        return database

    @classmethod
    @contextmanager
    def creating(
        cls, path: Path, version: int, tables: str, *, replace: bool
    ) -> Iterator["SQLite"]:
        """Fill a new file with these tables, in one transaction."""
        with cls._new(path, replace=replace) as database:
            database.sql.executescript(
                f"PRAGMA auto_vacuum = {_INCREMENTAL}; BEGIN;"
                f"PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {version}; {tables}"
            )
            yield database
            database.sql.execute("COMMIT")

    def copy_to(self, path: Path) -> None:
        """Write a new file that holds one committed state, and is no more public than this one."""
        with self._new(path, replace=False, mode=self.path.stat().st_mode & 0o666 | 0o600) as new:
            # A backup in steps would start again at each commit of another process.
            with self.transaction(write=False):
                try:
                    self.sql.backup(new.sql)
                except sqlite3.Error as error:
                    raise StorageError(f"cannot copy {self.path} to {path}: {error}") from error
            if (verdict := new.execute("PRAGMA quick_check(1)")[0][0]) != "ok":
                raise damaged(self.path, verdict)

    @classmethod
    @contextmanager
    def _new(cls, path: Path, *, replace: bool, mode: int = 0o666) -> Iterator["SQLite"]:
        """An empty database, which appears at `path` whole or not at all."""
        if path.exists() and not replace:
            raise errors.exists(path)
        with ExitStack() as undo, replacing(path) as draft:
            draft.touch(mode)
            with closing(cls(draft, path)) as database, database._explained():
                database.execute("PRAGMA journal_mode = OFF")
                # A context of 64 numbers with its candidates is just over half a default page.
                database.execute("PRAGMA page_size = 8192")
                yield database
            if not replace:
                try:
                    path.touch(mode, exist_ok=False)  # of two that create at once, one wins
                except FileExistsError:
                    raise errors.exists(path) from None
                undo.push(lambda failure, *_: path.unlink() if failure else None)
            # A journal that a crash left under this name would be played into the new file.
            Path(f"{path.resolve()}-journal").unlink(missing_ok=True)

    def _prepare(self) -> None:
        with self.decoding(), self._explained():
            # With a rollback journal, only EXTRA keeps the last commit through a power cut.
            self._patiently("PRAGMA synchronous = EXTRA")
        with self.transaction(write=False):
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            if self.path.stat().st_size < self.execute(query)[0][0]:
                raise damaged(self.path, "it is cut short")

    @property
    def rows_written(self) -> int:
        return self.sql.total_changes

    def execute(self, statement: str, *values: object) -> list[Any]:
        try:
            return self.sql.execute(statement, values).fetchall()
        except UnicodeDecodeError as error:  # SQLite's own message quotes a damaged schema
            raise damaged(self.path, error) from error

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self.sql.executemany(statement, rows)

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self.execute_many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def listed(self, values: Iterable[Any]) -> object:
        return json.dumps([*values])

    def stream(self, query: str) -> Generator[Any, None, None]:
        with self._explained():
            yield from self.sql.execute(query)

    def load(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        with self._explained():  # a copy is inside its source's transaction too
            width = len(self.sql.execute(f"SELECT * FROM {table} LIMIT 0").description)
            self.execute_many(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", rows)

    def allow_shrinking(self) -> None:
        """Rewrite a file that release 0.1 made, once, so that it can `shrink` from then on."""
        with self.transaction(write=False):
            allowed = self._can_shrink()
        if not allowed:
            with self._explained():
                self._patiently(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
                self._patiently("VACUUM")

    def _can_shrink(self) -> bool:
        return bool(self.execute("PRAGMA auto_vacuum")[0][0])

    def shrink(self) -> bool:
        free = self.execute("PRAGMA freelist_count")[0][0] * self._can_shrink()
        # Python runs only the first step of this pragma, and each step frees one page.
        for _ in range(min(free, _PAGES_AT_ONCE)):
            self.execute("PRAGMA incremental_vacuum(1)")
        return bool(free > _PAGES_AT_ONCE)

    def close(self) -> None:
        self.sql.close()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        nested = self.depth > 0
        with self._explained():
            self.depth += 1
            try:
                if nested:
                    self._check_alive()
                self._patiently("SAVEPOINT part" if nested else "BEGIN" + " IMMEDIATE" * write)
                if not nested and not write:
                    self._patiently("PRAGMA schema_version")
                yield
                self._check_alive()
                self._patiently("RELEASE part" if nested else "COMMIT")
            except BaseException:
                self.known.clear()
                if self.sql.in_transaction:
                    for step in ("ROLLBACK TO part", "RELEASE part") if nested else ("ROLLBACK",):
                        self.sql.execute(step)
                raise
            finally:
                self.depth -= 1
                if not nested:
                    self.known.clear()

    def _check_alive(self) -> None:
        """A full disk ends the whole transaction by itself."""
        if not self.sql.in_transaction:
            raise errors.undone(self.path)

    def decoding(self) -> AbstractContextManager[None]:
        return errors.decoding(self.path, sqlite3.Error)

    def _patiently(self, statement: str) -> None:
        """Wait for a lock in short naps. SQLite's grow long, starve a writer and miss Ctrl-C."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                self.sql.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                # Some mounts cannot sync a folder. That is a commit's last step, so it stands.
                if error.sqlite_errorcode == sqlite3.SQLITE_IOERR_DIR_FSYNC:
                    return
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(_NAPS.uniform(0.0002, 0.002))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if _code(error) in _STORAGE_FAULTS:
                raise errors.unusable(self.path, error) from error
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CONSTRAINT_UNIQUE:
                raise errors.used_twice(self.path) from error
            raise damaged(self.path, error) from error


def format_version(path: Path) -> int:
    """A campaign's version, or 0 for another file. It takes no lock, and writes nothing."""
    try:
        with closing(_connect(path, "mode=ro&immutable=1")) as sql:
            # This reads the header even while a commit is under way, or of a truncated file.
            sql.execute("PRAGMA writable_schema = ON")
            ours = sql.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
            return int(sql.execute("PRAGMA user_version").fetchone()[0]) if ours else 0
    except (sqlite3.Error, UnicodeError) as error:
        if _code(error) in _STORAGE_FAULTS:
            raise StorageError(f"cannot read {path}: {error}") from error
        return 0


def _uri(path: PurePath) -> str:
    """SQLite refuses a host, so a Windows share goes in the path: `file:////server/share`."""
    return "file:///" + quote(os.fsencode(path.as_posix().removeprefix("/")), safe="/:")


def _connect(path: Path, options: str) -> sqlite3.Connection:
    address = f"{_uri(path.resolve())}?{options}"
    return sqlite3.connect(
        address, uri=True, timeout=0, isolation_level=None, check_same_thread=False
    )


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
