"""Campaigns with a history of every kind, for the tests of erasing and compacting."""

import threading
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import manyarms as ma
from manyarms.campaign import checkpoints
from manyarms.storage import sqlite
from tests.stores import query

ITEMS = pl.DataFrame({"item": [f"item{at}" for at in range(12)], "price": np.arange(12) / 4})


def shop(path, model=None, **options):
    return ma.Campaign.create(path, ma.Catalogue(ITEMS, id="item"), model, seed=0, **options)


def name(user):
    """A number, which an exact model can take, and which no other bytes are likely to spell."""
    return round(0.7318271 + user / 100, 7)


def context(user, text=False):
    return {"user": name(user), "taste": 0.123456 + user / 8} | (
        {"email": f"<user{user}>"} if text else {}
    )


def visit(campaign, users, rng=None):
    """A slate for each user, whose first two places are answered. Returns each user's ids."""
    rng, ids = rng or np.random.default_rng(0), {}
    text = campaign.settings.model.flexible_contexts
    with campaign.transaction():
        for user in users:
            among = rng.choice(ITEMS["item"], 6, replace=False).tolist()
            key = f"<user{user}>{rng.random()}"
            slate = campaign.choose_slate(3, context=context(user, text), among=among, key=key)
            campaign.observe_many(slate[:2], rng.normal(size=2))
            ids.setdefault(user, []).extend(decision.id for decision in slate)
    return ids


def every_byte(path):
    """Of the pools unpacked, and of a file with all beside it or else of a database's tables."""
    pools = b"".join(zlib.decompress(data) for (data,) in query(path, "SELECT data FROM pools"))
    if isinstance(path, Path):
        files = (it for it in path.parent.rglob("*") if it.is_file() and path.name in str(it))
        return pools + b"".join(it.read_bytes() for it in files)
    tables = ["blobs", "decisions", "situations", "offers", "parts", "requests"]
    cells = (it for name in tables for row in query(path, f"SELECT * FROM {name}") for it in row)
    return pools + b"".join(it if isinstance(it, bytes) else str(it).encode() for it in cells)


def refitted(path, monkeypatch, **own):
    """The campaign as a later release opens it, with no checkpoint to start from."""
    stamp = f"later{len(query(path, 'SELECT * FROM checkpoints'))}{checkpoints.stamp()}"
    monkeypatch.setattr(checkpoints, "stamp", lambda: stamp)
    return ma.Campaign.open(path, **own)


def beliefs(campaign, **options):
    frame = campaign.predict(ITEMS["item"].to_list(), **options)
    return frame.select(pl.selectors.float()).to_numpy()


@contextmanager
def after_each_commit(monkeypatch, action):
    """Call `action` after each commit that is not its own."""
    real, inside = sqlite.SQLite.transaction, threading.Lock()

    @contextmanager
    def transaction(self, *, write):
        with real(self, write=write):
            yield
        if write and not self.depth and inside.acquire(blocking=False):
            try:
                action()
            finally:
                inside.release()

    with monkeypatch.context() as patch:
        patch.setattr(sqlite.SQLite, "transaction", transaction)
        patch.setattr("time.sleep", lambda seconds: None)
        yield
