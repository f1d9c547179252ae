"""Work on a whole campaign, in transactions so short that its servers hardly wait."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from manyarms.storage.sqlite import SQLite
from manyarms.storage.store import Store

PAGE, _OFFERS_AT_ONCE = 1000, 100


def pages(store: Store, query: str, after: Any = 0, size: int = PAGE) -> Iterator[list[Any]]:
    """A query's rows, a page at a time, with no transaction open between pages.

    The query's first column is a key, and its one value is the key to go on after.
    """
    while True:
        with store.reading():
            rows = store.database.execute(f"{query} ORDER BY 1 LIMIT {size}", after)
        if not rows:
            return
        after = rows[-1][0]
        yield rows


@contextmanager
def step(store: Store) -> Iterator[None]:
    """A transaction that writes, and then leaves the store to others for as long as it took."""
    with store.transaction(write=True):
        start = time.perf_counter()
        yield
        store.database.shrink()
    time.sleep(time.perf_counter() - start)


def repeat(store: Store, work: Callable[[], bool]) -> None:
    """Call `work` in a step of its own for as long as it returns True."""
    more = True
    while more:
        with step(store):
            more = work()


def drop_unused(store: Store) -> None:
    """Delete the request keys and candidates of decisions that were erased or compacted."""
    database = store.database
    query = (
        "SELECT key, requests.count - (SELECT count(*) FROM decisions WHERE id >= first "
        "AND id < first + requests.count AND status != 'erased') FROM requests WHERE key > ?"
    )
    for page in pages(store, query, ""):
        if spent := [key for key, lacking in page if lacking]:
            with step(store):
                database.execute(
                    f"DELETE FROM requests WHERE key {database.AMONG}", database.listed(spent)
                )
    for page in pages(store, "SELECT digest FROM offers WHERE digest > ?", b"", _OFFERS_AT_ONCE):
        with step(store):
            store.drop_unused_offers(page[0][0], page[-1][0])


def give_space_back(store: Store) -> None:
    if isinstance(store.database, SQLite):
        store.database.allow_shrinking()
    repeat(store, store.database.shrink)
