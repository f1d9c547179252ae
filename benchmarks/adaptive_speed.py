"""What the default model costs on tables of factors."""

from functools import partial

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks import catalogues
from benchmarks.catalogues import Ours, Peer, screen
from benchmarks.harness import Line, duration, seconds, side_by_side, speed

TITLE = "The default model: time on factors"
METHOD = """
A batch is timed from handing over all earlier results, so it includes the whole fit, but not the
survey of the columns, which a bandit makes once. The peer is the quicker of two `bayesianbandits`
regressors, which is given a ready one-hot matrix and draws all the batch's scores in one call. A
round is one `choose` and one `observe`. For long histories the catalogue has 100,000 rows, and the
results are spread over them at random. Learning is one `observe_many`, with its fit.
"""


def _batch(table, tested):
    """Contenders that take all results but the last batch's, and choose that batch."""
    size = table.plan[0]
    rows = tested[:-size]

    def ours():
        policy = Ours(table, 0, once=True)
        policy.bandit.predict([0])  # surveys the columns, which a bandit does only once
        return lambda: (policy.observe(rows, table.rewards[rows]), policy.choose(size))

    def peer(regressor):
        policy = Peer(table, 0, True, regressor)
        policy.observe(rows, table.rewards[rows])

        def choose():
            scores, taken = policy.fitted().sample(table.one_hot, size=size), rows.tolist()
            for draw in scores:
                draw[taken] = -np.inf
                taken.append(draw.argmax())

        return lambda: choose

    return ours, *map(peer, catalogues.REGRESSORS)


def last_batch(data, name, target):
    table = catalogues.real(data, name)
    size, batches, _ = table.plan
    tested = screen(table, Ours(table, 0, once=True, horizon=size * batches), 0)
    ours, *peers = side_by_side(*_batch(table, tested))
    work = f"{name}: a batch of {size} after {len(tested) - size} results"
    return speed(work, ours, "bayesianbandits", min(peers), target)


def time_a_round(bandit, mean_of, rng, count):
    def play():
        for noise in rng.normal(size=count):
            action = bandit.choose()
            bandit.observe(action, mean_of(action) + noise)

    return seconds(play) / count


def factor_table(levels, rows, rng):
    """A catalogue of rows at random, and their additive mean rewards."""
    codes = rng.integers(levels, size=(rows, len(levels)))
    means = sum(rng.normal(size=size)[column] for size, column in zip(levels, codes.T, strict=True))
    frame = pl.DataFrame(codes).select(pl.format("level {}", pl.all()))
    return ma.Catalogue(frame, features=frame.columns), means


def _long_histories(label, levels):
    rng = np.random.default_rng(0)
    catalogue, means = factor_table(levels, 100_000, rng)
    for history in (10**3, 10**5, 10**6):
        bandit = ma.Bandit(catalogue, seed=0)
        rows = rng.integers(len(means), size=history)
        first = seconds(partial(bandit.observe_many, rows, rng.normal(means[rows])))
        size = sum(array.nbytes for array in bandit.state().values()) / 1e6
        figures = f"{duration(first)} to learn, {size:.2g} MB of state"
        yield Line(f"{label}, after {history:,} results", figures)


def measure(data):
    if data:
        yield last_batch(data, "gb1", 2)
        table = catalogues.real(data, "buchwald_hartwig")
        means, bandit = 2 * table.rewards / table.rewards.std(), ma.Bandit(table.catalogue, seed=0)
        each = time_a_round(bandit, means.item, np.random.default_rng(0), 10_000)
        yield Line("buchwald_hartwig: the first 10,000 rounds", f"{duration(each)} a round")
    yield from _long_histories("40 factors of 4 levels", [4] * 40)
    yield from _long_histories("factors of 10,000, 10 and 10 levels", [10_000, 10, 10])
