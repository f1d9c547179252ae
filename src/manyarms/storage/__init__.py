"""Where a campaign's log is kept: a `Store` for each format, over any `Database`."""

from manyarms.storage.errors import FormatError, StorageError
from manyarms.storage.opening import copy, creating, is_campaign, is_taken, open_store
from manyarms.storage.pools import Pool
from manyarms.storage.store import Store
from manyarms.storage.tables import (
    Entry,
    Keyed,
    Report,
    Result,
    Revised,
    Saved,
    StoredEvent,
    overall,
)

__all__ = [
    "Entry",
    "FormatError",
    "Keyed",
    "Pool",
    "Report",
    "Result",
    "Revised",
    "Saved",
    "StorageError",
    "Store",
    "StoredEvent",
    "copy",
    "creating",
    "is_campaign",
    "is_taken",
    "open_store",
    "overall",
]
