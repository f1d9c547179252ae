"""The SQLite file: its mark, its tables, and transactions that are durable when they end.

Only SQLite may open a file here. Closing any other descriptor would drop the process's locks.
"""

import random
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from manyarms.campaign.errors import FormatError, StorageError
from manyarms.errors import InputError, ManyarmsError
from manyarms.files import replacing

APPLICATION_ID = int.from_bytes(b"mARM")
VERSION = 1
PATIENCE = 120.0
"""Seconds to wait for another process's lock."""

_TABLES = """
CREATE TABLE parcels (name TEXT, part INTEGER, data BLOB NOT NULL, PRIMARY KEY (name, part));
CREATE TABLE events (
    number INTEGER PRIMARY KEY, kind TEXT NOT NULL, first INTEGER NOT NULL, count INTEGER NOT NULL
);
CREATE INDEX rebuilds ON events (number) WHERE kind = 'rebuild';
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, time REAL, row INTEGER, features TEXT, context TEXT, slot INTEGER,
    propensity REAL, suggested INTEGER NOT NULL,
    status TEXT NOT NULL, reward REAL, trials REAL, result INTEGER
);
CREATE INDEX pending ON decisions (time) WHERE status = 'pending';
CREATE INDEX waiting ON decisions (id) WHERE status = 'observed' AND result IS NULL;
CREATE TABLE results (
    number INTEGER PRIMARY KEY, event INTEGER NOT NULL, decision INTEGER NOT NULL,
    reward REAL, trials REAL
);
CREATE TABLE revisions (
    number INTEGER PRIMARY KEY, time REAL NOT NULL, result INTEGER NOT NULL,
    status TEXT NOT NULL, reward REAL, trials REAL
);
CREATE INDEX revised ON revisions (result);
CREATE TABLE requests (
    key TEXT PRIMARY KEY, digest BLOB NOT NULL, first INTEGER NOT NULL, count INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE unavailable (row INTEGER PRIMARY KEY);
CREATE TABLE tally (status TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE checkpoints (event INTEGER PRIMARY KEY, work INTEGER NOT NULL, stamp TEXT NOT NULL);
"""
_STORAGE_FAULTS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}
_NAPS = random.SystemRandom()


class Database:
    """One connection. The caller keeps threads apart."""

    def __init__(self, path: Path, name: Path | None = None) -> None:
        self.path = name or path
        self.depth = 0
        with self._explained():
            self.sql = _connect(path, "mode=rw")
            self.sql.execute("PRAGMA trusted_schema = OFF")
            self.sql.execute("PRAGMA fullfsync = ON")

    @classmethod
    def open(cls, path: Path) -> "Database":
        """Open a campaign file, or say what else it is."""
        if not path.is_file():
            raise InputError(f"there is no campaign file at {path}")
        identity, version = _mark(path)
        if identity != APPLICATION_ID or version < 1:
            raise FormatError(f"{path} is not a manyarms campaign file")
        if version > VERSION:
            raise FormatError(
                f"{path} has format version {version}, and this release reads up to {VERSION}. "
                "Upgrade manyarms"
            )
        database = cls(path)
        try:
            database._prepare()
        except BaseException:
            database.sql.close()
            raise
        return database

    @classmethod
    @contextmanager
    def creating(cls, path: Path, *, replace: bool) -> Iterator["Database"]:
        """Fill a new file, which appears at `path` whole or not at all."""
        if path.exists() and not replace:
            raise _exists(path)
        with ExitStack() as undo, replacing(path) as draft:
            draft.touch()
            database = cls(draft, path)
            with closing(database.sql) as sql, database._explained():
                sql.executescript(
                    "PRAGMA journal_mode = OFF; BEGIN;"
                    f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};"
                    + _TABLES
                )
                yield database
                sql.execute("COMMIT")
            if not replace:
                try:
                    path.touch(exist_ok=False)  # of two that create at once, one wins
                except FileExistsError:
                    raise _exists(path) from None
                undo.push(lambda failure, *_: path.unlink() if failure else None)
            # The journal of a crashed namesake would be played into the new file.
            Path(f"{path.resolve()}-journal").unlink(missing_ok=True)

    def _prepare(self) -> None:
        with self.decoding(), self._explained():
            # With a rollback journal, only EXTRA keeps the last commit through a power cut.
            self._patiently("PRAGMA synchronous = EXTRA")
        with self.transaction(write=False):
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            if self.path.stat().st_size < self.sql.execute(query).fetchone()[0]:
                raise self.damaged("it is cut short")

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Commit the block, or undo it. Inside another, it is undone alone."""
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
                if self.sql.in_transaction:
                    for step in ("ROLLBACK TO part", "RELEASE part") if nested else ("ROLLBACK",):
                        self.sql.execute(step)
                raise
            finally:
                self.depth -= 1

    def _check_alive(self) -> None:
        """A full disk ends the whole transaction by itself."""
        if not self.sql.in_transaction:
            raise StorageError(f"cannot use {self.path}: an earlier error undid this transaction")

    def damaged(self, cause: object) -> FormatError:
        return FormatError(f"{self.path} is damaged ({cause}). Restore it from a copy")

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Around code that trusts what the file holds: any surprise there is damage."""
        try:
            yield
        except (ManyarmsError, sqlite3.Error, MemoryError):
            raise
        except Exception as error:
            raise self.damaged(f"{type(error).__name__}: {error}") from error

    def _patiently(self, statement: str) -> None:
        """Wait for a lock in short naps. SQLite's grow long, starve a writer and miss Ctrl-C."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                self.sql.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(_NAPS.uniform(0.0002, 0.002))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if _code(error) in _STORAGE_FAULTS:
                raise StorageError(
                    f"cannot use {self.path}: {error}. Nothing was recorded"
                ) from error
            raise self.damaged(error) from error


def is_campaign(path: Path) -> bool:
    """Whether the file bears a campaign's mark."""
    return path.is_file() and _mark(path)[0] == APPLICATION_ID


def _mark(path: Path) -> tuple[int, int]:
    """The application id and version, read with no lock, journal or write."""
    try:
        with closing(_connect(path, "mode=ro&immutable=1")) as sql:
            # This reads the header even while a commit is under way, or of a truncated file.
            sql.execute("PRAGMA writable_schema = ON")
            identity = sql.execute("PRAGMA application_id").fetchone()[0]
            return identity, sql.execute("PRAGMA user_version").fetchone()[0]
    except (sqlite3.Error, UnicodeError) as error:
        if _code(error) in _STORAGE_FAULTS:
            raise StorageError(f"cannot read {path}: {error}") from error
        return 0, 0


def _connect(path: Path, options: str) -> sqlite3.Connection:
    address = f"{path.resolve().as_uri()}?{options}"
    return sqlite3.connect(
        address, uri=True, timeout=0, isolation_level=None, check_same_thread=False
    )


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _exists(path: Path) -> InputError:
    return InputError(f"{path} exists already. Open it, or choose another name")
