"""The shop over HTTP, while results, late clicks, corrections and new items stream in."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import manyarms as ma
from benchmarks import traffic
from benchmarks.harness import Line, duration
from benchmarks.released import NAME, release
from benchmarks.shop import Shop
from benchmarks.shoppers import WINDOW, Shoppers, waits
from tests import stores

TITLE = "The shop as a service"
METHOD = """
`manyarms serve` has the shop of 20,000 items, with the default model, propensities and a window of
1 second. Each request has a key and a context, and names 200 candidates. A fifth of the clicks come
up to 5 seconds late, one in 50 is corrected 2 seconds after, and every 2 seconds an item is added
and another retired. The server, its learner, the clients and any database share two cores. After
20 seconds of trade, each load runs for 20 more. At a steady rate, visits come at random times and
are timed from then. A result's wait is from when it fell due until the server chose by it, as
`/metrics` tells 5 times a second, so it is overstated by up to 0.2 seconds. PostgreSQL is on a Unix
socket and does not wait for its disk. Release 0.1.0 serves from a file, and is spared the late
clicks, corrections and changes of items. The projections are not measurements: each is one core's
second divided by the processor time that a slate took, with its five results.
"""
_SEED, _SECONDS, _RATE = 1000, 20, 200
_CREATE = f"""
import sys, manyarms as ma
space = ma.Catalogue(sys.argv[2], id="item")
ma.Campaign.create(sys.argv[1], space, ma.Adaptive(binary=True), window={WINDOW}, seed={_SEED})
"""


def _processor_seconds(processes):
    return np.array([sum(sum(it.cpu_times()[:2]) for it in group) for group in processes])


def _latency(work, taken):
    median, tail = np.percentile(taken, [50, 99])
    return Line(f"{work}: p99", duration(tail), "p50", duration(median), tail / median, 5, True)


def _wait(work, lags):
    tail = np.percentile(waits(lags), 99, method="higher")
    return Line(
        f"{work}: 99% of results served in", duration(tail), "the limit", "2 s", tail / 2, 1, True
    )


def _released_rate(folder, seconds):
    shop, items, place = Shop(_SEED), folder / "items.parquet", folder / "released.campaign"
    shop.items.write_parquet(items)
    with release() as env:
        subprocess.run([sys.executable, "-c", _CREATE, place, items], env=env, check=True)
        with traffic.serving(place, env) as (_, port):
            shoppers = Shoppers(shop, _SEED, plain=True)
            shoppers.trade(port, seconds, clients=1)
            return _rate(shoppers, port, seconds)[0]


def _rate(shoppers, port, seconds):
    start = time.perf_counter()
    taken, lags, _ = shoppers.trade(port, seconds)
    return len(taken) / (time.perf_counter() - start), taken, lags


def _trade(store, place, seconds, released, database=None):
    shop = Shop(_SEED)
    shoppers, space = Shoppers(shop, _SEED), ma.Catalogue(shop.items, id="item")
    ma.Campaign.create(place, space, ma.Adaptive(binary=True), window=WINDOW, seed=_SEED).close()
    with traffic.serving(place) as (server, port):
        shoppers.trade(port, seconds, rate=_RATE)
        taken, lags, _ = shoppers.trade(port, seconds, rate=_RATE)
        yield _latency(work := f"{store}, {_RATE} slates a second", taken)
        yield _wait(work, lags)
        own = psutil.Process(server.pid)
        processes = [[own], own.children(), database.children() if database else []]
        before = _processor_seconds(processes)
        rate, taken, lags = _rate(shoppers, port, seconds)
        each = (_processor_seconds(processes) - before) / len(taken)
        work, rates = f"{store}, 64 clients", (f"{rate:,.0f}/s", NAME, f"{released:,.0f}/s")
        yield Line(f"{work}: slates", *rates, rate / released, 10)
        yield _latency(work, taken)
        yield _wait(work, lags)
    for part, spent in zip(("a server", "the learner", "the database"), each, strict=True):
        if database:
            yield Line(
                f"{part}: time for a slate",
                duration(spent),
                "projected ceiling",
                f"{1 / spent:,.0f}/s",
            )


def measure(data, seconds=_SECONDS):
    with tempfile.TemporaryDirectory() as folder:
        released = _released_rate(Path(folder), seconds)
        yield from _trade("a file", Path(folder) / "shop.campaign", seconds, released)
    if stores.programs():
        server = stores.Server()
        try:
            pid = int((server.folder / "data" / "postmaster.pid").read_text().split()[0])
            yield from _trade(
                "PostgreSQL", server.address(), seconds, released, psutil.Process(pid)
            )
        finally:
            server.remove()
