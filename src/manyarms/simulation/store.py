"""A sweep's finished runs, kept in an SQLite file under a digest of all that determines them."""

import dataclasses
import hashlib
import inspect
import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import closing, contextmanager
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from manyarms import __version__
from manyarms.errors import InputError
from manyarms.files import check_writable
from manyarms.protocols import Floats
from manyarms.protocols.data import sparse_state
from manyarms.simulation.policies import ByRule, Custom
from manyarms.simulation.problem import Entry, Problem
from manyarms.simulation.starting import checked_seed

_APPLICATION, _FORMAT = 0x6D61_7377, 1
_ROWS_PROBED, _DEPTH = 256, 6
_SAVE_SECONDS = 0.5


def _settings(value: Any) -> Iterable[Any]:
    """What tells a value from others of its name."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Set):
        return sorted(value, key=str)
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    named = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return sorted(named.items(), key=str)


def _settings_and_code(value: Any) -> Iterable[Any]:
    """It also looks inside functions, since all lambdas, or closures of one maker, share a name."""
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, FunctionType):
        held = inspect.getclosurevars(value).nonlocals.values()
        return value.__code__, value.__defaults__, value.__kwdefaults__, *held
    if isinstance(value, CodeType):
        return value.co_code.hex(), value.co_names, *value.co_consts
    return _settings(value)


def _feed(
    digest: Any, value: Any, parts: Callable[[Any], Iterable[Any]], depth: int = _DEPTH
) -> None:
    """Digest a setting by its contents, since a repr may be cut short or hold an address."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        digest.update(f"{value.dtype}{value.shape}".encode())
        digest.update(np.ascontiguousarray(value).data if value.size else b"")
    elif value is None or isinstance(value, str | int | float | np.generic):
        digest.update(f"{value!r},".encode())
    elif depth:
        digest.update(getattr(value, "__qualname__", type(value).__qualname__).encode())
        for part in parts(value):
            _feed(digest, part, parts, depth - 1)


def problem_digest(problem: Problem) -> str:
    """A function that draws truths or actions is known by its name and by one of its draws."""
    digest, sample = hashlib.sha256(), problem.sample
    rows = sample[:_ROWS_PROBED]
    contexts = np.ones((len(rows), problem.schema.context_numbers))
    means = problem.truth.world(problem.schema, 0).means(rows, contexts).astype(np.float32)
    columns = sample.numbers, sample.codes, *sparse_state(sample.sparse).values()
    space = type(problem.space).__qualname__, problem.schema.size, *columns
    settings = problem.seed, problem.schedule, problem.contexts, problem.shared_noise
    source = problem.fresh and problem.fresh.source
    for part in (__version__, space, problem.model, problem.truth, means, settings, source):
        _feed(digest, part, _settings)
    return digest.hexdigest()


def cell_key(digest: str, entry: Entry) -> str:
    """A policy of your own is known by its name alone, and a rule by its class and settings."""
    policy = entry.policy.name if isinstance(entry.policy, Custom) else repr(entry.policy)
    if isinstance(entry.policy, ByRule):
        _feed(settings := hashlib.sha256(), entry.policy, _settings_and_code)
        policy = settings.hexdigest()[:32]
    return f"{digest[:32]} {entry.rounds} {policy}"


class Store:
    """A commit waits for the disk, so runs that end in quick succession share one."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._saved_at = database, -math.inf
        self._unsaved: list[tuple[str, int, bytes]] = []

    def seed(self, given: int | None) -> int:
        """The given seed, or else the one that the file was first used with."""
        seed = checked_seed(given)
        with self._database as database:
            database.execute("INSERT OR IGNORE INTO settings VALUES ('seed', ?)", [str(seed)])
            kept = database.execute("SELECT value FROM settings WHERE name = 'seed'").fetchone()[0]
        return int(kept) if given is None else seed

    def finished(self, cell: str, runs: int) -> Iterator[tuple[int, Floats]]:
        """The number and record of each kept run below `runs`, in order."""
        query = "SELECT run, record FROM runs WHERE cell = ? AND run < ? ORDER BY run"
        for run, record in self._database.execute(query, [cell, runs]):
            yield run, np.frombuffer(record, "<f8")

    def keep(self, cell: str, runs: range, records: Floats) -> None:
        rows = zip(runs, records.astype("<f8"), strict=True)
        self._unsaved += [(cell, run, record.tobytes()) for run, record in rows]
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        with self._database as database:
            database.executemany("INSERT OR IGNORE INTO runs VALUES (?, ?, ?)", self._unsaved)
        self._unsaved, self._saved_at = [], time.monotonic()


@contextmanager
def open_store(path: str | os.PathLike[str]) -> Iterator[Store]:
    """Open a sweep's file, or make it. Any other file is refused and left as it is."""
    check_writable(path)
    try:
        with closing(sqlite3.connect(os.path.abspath(path), timeout=60)) as database:  # noqa: PTH100
            application, form, tables = database.execute(
                "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
                "FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if tables and application != _APPLICATION:
                raise InputError(f"{path} is not a sweep's file; give another path")
            if form > _FORMAT:
                raise InputError(f"{path} is in format {form}, from a newer manyarms; upgrade")
            database.executescript(f"""
                BEGIN IMMEDIATE;
                PRAGMA application_id = {_APPLICATION};
                PRAGMA user_version = {_FORMAT};
                CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT);
                CREATE TABLE IF NOT EXISTS runs (
                    cell TEXT, run INTEGER, record BLOB, UNIQUE (cell, run)
                );
                COMMIT;
            """)
            store = Store(database)
            try:
                yield store
            finally:
                store.save()
    except sqlite3.DatabaseError as error:
        raise InputError(f"cannot keep a sweep in {path}: {error}") from error
