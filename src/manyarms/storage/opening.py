"""Opening, creating and copying campaign files."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from manyarms.errors import InputError
from manyarms.storage import sqlite
from manyarms.storage.errors import FormatError
from manyarms.storage.format1 import Format1Store
from manyarms.storage.store import TABLES, Store

_READERS = {reader.VERSION: reader for reader in (Format1Store, Store)}


def is_campaign(path: Path) -> bool:
    """Whether this is a campaign file, of any format."""
    return path.is_file() and sqlite.format_version(path) > 0


def _reader(path: Path) -> type[Store]:
    if not path.is_file():
        raise InputError(f"there is no campaign file at {path}")
    if (version := sqlite.format_version(path)) < 1:
        raise FormatError(f"{path} is not a manyarms campaign file")
    if version not in _READERS:
        raise FormatError(
            f"{path} has format version {version}, and this release reads up to {Store.VERSION}. "
            "Upgrade manyarms"
        )
    return _READERS[version]


def open_store(path: Path) -> Store:
    """Open a campaign file with the reader of its format, or say what else it is."""
    return _reader(path)(sqlite.SQLite.open(path))


@contextmanager
def creating(path: Path, settings: dict[str, Any], *, replace: bool) -> Iterator[Store]:
    """Fill a new file of the newest format, which appears at `path` whole or not at all."""
    with sqlite.SQLite.creating(path, Store.VERSION, TABLES, replace=replace) as database:
        store = Store(database)
        store.start(settings)
        yield store


def copy(source: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    """Copy a campaign as it stands at one moment, even while others write to it.

    They wait while it is read. An existing file is never overwritten.
    """
    _reader(Path(source))
    with closing(sqlite.SQLite.open(Path(source))) as database:
        database.copy_to(Path(destination))
