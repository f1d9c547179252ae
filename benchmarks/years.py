"""A million of the shop's decisions through one `Campaign`, then compacted and erased from."""

import copy
import json
import resource
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.special import expit

import manyarms as ma
from benchmarks.harness import Line, duration, with_peak_memory
from benchmarks.shop import CANDIDATES, POSITIONS, SLATE, Shop
from manyarms.storage.sqlite import SQLite

TITLE = "A million decisions"
METHOD = """
The shop with 20,000 items and 100,000 users, through a `Campaign` in a file, with the default
model. Each slate has a request key and propensities, and fifty slates share a commit with their
results. What a slate holds is its context as JSON, its key, two bytes for each candidate, and 24
for each decision. The first nine tenths are then compacted. After that the user of the first slate
is erased, which refits the whole history from the pools. Clicks are those expected of the same
1,000 further visits. A transaction is timed from its start until its commit is on disk.
"""
SLATES, TOGETHER, VISITS = 200_000, 50, 1000


def _peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _rates(visit, names, shown):
    among = [names[row] for row in visit.candidates]
    return expit(visit.log_odds[[*map(among.index, shown)]] + POSITIONS)


def _trade(campaign, shop, names, slates):
    """Returns the bytes that the slates hold."""
    held = 0
    for _ in range(slates // TOGETHER):
        with campaign.transaction():
            made, clicks = [], []
            for visit in (shop.visit() for _ in range(TOGETHER)):
                among, key = [names[row] for row in visit.candidates], str(uuid.uuid4())
                slate = campaign.choose_slate(SLATE, context=visit.context, among=among, key=key)
                made += slate
                clicks.extend(visit.luck < _rates(visit, names, [it.action for it in slate]))
            campaign.observe_many(made, clicks)
        context = json.dumps(visit.context, separators=(",", ":"))
        held += TOGETHER * (len(context) + len(key) + 2 * CANDIDATES + 24 * SLATE)
    return held


def _clicks(campaign, visits, names):
    bandit, total = campaign.snapshot(results=False), 0.0
    for visit in visits:
        among = [names[row] for row in visit.candidates]
        shown = bandit.choose_slate(SLATE, context=visit.context, among=among)
        total += _rates(visit, names, shown).sum()
    return total


def _timed(work, call):
    """A line for the call's time and for that of its transactions."""
    real, times = SQLite.transaction, []

    @contextmanager
    def transaction(self, *, write):
        start = time.perf_counter()
        with real(self, write=write):
            yield
        times.append(time.perf_counter() - start)

    start = time.perf_counter()
    with patch.object(SQLite, "transaction", transaction):
        call()
    usual, longest = map(duration, np.quantile(times, [0.99, 1]))
    took = duration(time.perf_counter() - start)
    return Line(work, f"{took}; 99% of its transactions within {usual}, the longest {longest}")


def _megabytes(size):
    return f"{size / 1e6:,.0f} MB"


def _sizes(work, ours, against, theirs, target=None):
    return Line(work, _megabytes(ours), against, _megabytes(theirs), ours / theirs, target, True)


def _checkpoint_bytes(campaign):
    query = "SELECT sum(length(data)) FROM blobs WHERE name LIKE 'checkpoint %'"
    with campaign.transaction():
        return campaign.session.store.database.execute(query)[0][0] or 0


def run(path, slates, seed=1000):
    shop = Shop(seed)
    names, user = shop.items["item"].to_list(), copy.deepcopy(shop).visit().context["user"]
    space = ma.Catalogue(shop.items, id="item")
    campaign = ma.Campaign.create(path, space, ma.Adaptive(binary=True), window=None, seed=seed)
    held, sizes, peaks, saved, times = np.transpose(
        [
            (
                _trade(campaign, shop, names, slates // 10),
                path.stat().st_size,
                _peak(),
                _checkpoint_bytes(campaign),
                time.time(),
            )
            for _ in range(10)
        ]
    )
    count, growth = f"{slates * SLATE:,} decisions", sizes[-1] - sizes[4]
    lines = [
        _sizes(f"peak memory after {count}", peaks[-1], "after half", peaks[4], 1.1),
        _sizes(
            "the file's growth in the second half", growth, "what it holds", held[5:].sum(), 1.5
        ),
        Line("checkpoints, the most after any tenth", _megabytes(saved.max())),
    ]
    visits = [shop.visit() for _ in range(VISITS)]
    before = _clicks(campaign, visits, names)
    lines += [
        _timed("compacting", lambda: campaign.compact(time.time() - times[8])),
        _sizes("the file after it", path.stat().st_size, "before", sizes[-1]),
        _timed("erasing a user", lambda: campaign.erase("user", user)),
    ]
    after = _clicks(campaign, visits, names)
    work = "clicks, refitted from the pools"
    return [*lines, Line(work, f"{after:.1f}", "before", f"{before:.1f}", after / before, 0.97)]


def measure(data):
    with tempfile.TemporaryDirectory() as folder:
        yield from with_peak_memory(run, Path(folder, "shop.campaign"), SLATES)[0]
