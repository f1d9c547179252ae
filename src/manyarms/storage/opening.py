"""Opening, creating and copying campaigns, in files or in PostgreSQL."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manyarms.addresses import Address, Named, Place, is_address, place_of
from manyarms.errors import InputError
from manyarms.storage import sqlite
from manyarms.storage.database import Database
from manyarms.storage.errors import FormatError
from manyarms.storage.format1 import Format1Store
from manyarms.storage.store import Store
from manyarms.storage.tables import TABLES, VERSION

if TYPE_CHECKING:
    from manyarms.storage.postgres import PostgreSQL

_READERS: dict[int, Callable[[Any], Store]] = {1: Format1Store, VERSION: Store}


def _postgres() -> type["PostgreSQL"]:
    try:
        from manyarms.storage.postgres import PostgreSQL
    except ImportError:
        raise InputError(
            "PostgreSQL needs its extra: in a clone of manyarms, pip install '.[postgres]'"
        ) from None
    return PostgreSQL


def is_campaign(given: Named) -> bool:
    """Whether this is a campaign file of any format, or an address, which names nothing else."""
    if isinstance(given, Address) or is_address(given):
        return True
    return Path(given).is_file() and sqlite.format_version(Path(given)) > 0


def is_taken(place: Place) -> bool:
    """Whether anything is kept there."""
    if isinstance(place, Path):
        return place.is_file() and place.stat().st_size > 0
    with closing(_postgres()(place)) as database:
        return database.exists()


def _reader(place: Place, version: int) -> Callable[[Any], Store]:
    if version < 1:
        raise FormatError(f"{place} is not a manyarms campaign file")
    if version not in _READERS:
        raise FormatError(
            f"{place} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade manyarms"
        )
    return _READERS[version]


def open_store(place: Place) -> Store:
    """Open a campaign with the reader of its format, or say what else it is."""
    if isinstance(place, Path):
        if not place.is_file():
            raise InputError(f"there is no campaign file at {place}")
        return _reader(place, sqlite.format_version(place))(sqlite.SQLite.open(place))
    with ExitStack() as undo:
        database = undo.enter_context(closing(_postgres()(place)))
        store = _reader(place, database.format_version())(database)
        undo.pop_all()
    return store


def _empty(place: Place, replace: bool) -> AbstractContextManager[Database]:
    if isinstance(place, Path):
        return sqlite.SQLite.creating(place, VERSION, TABLES, replace=replace)
    return _postgres().creating(place, VERSION, TABLES, replace=replace)


@contextmanager
def creating(place: Place, settings: dict[str, Any], *, replace: bool) -> Iterator[Store]:
    """Fill a new campaign of the newest format, which appears at `place` whole or not at all."""
    with _empty(place, replace) as database:
        store = Store(database)
        store.start(settings)
        yield store


def copy(source: Named, destination: Named) -> None:
    """Copy a campaign as it stands at one moment, even while others write to it.

    Each may be a file or a PostgreSQL address. Writers wait while a file is read. The copy appears
    whole or not at all, and never overwrites anything.
    """
    place = place_of(destination)
    with closing(open_store(place_of(source))) as old:
        if isinstance(old.database, sqlite.SQLite) and isinstance(place, Path):
            old.database.copy_to(place)
            return
        with _empty(place, False) as database, old.transaction(write=False):
            old.copy_into(Store(database))
