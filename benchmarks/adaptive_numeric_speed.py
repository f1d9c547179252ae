"""The default model on numeric spaces and with contexts: its speed."""

from functools import partial

import numpy as np

import manyarms as ma
from benchmarks.adaptive_numeric import linear_problem
from benchmarks.harness import Line, duration, seconds, side_by_side

TITLE = "The default model: time on numbers and contexts"
METHOD = """A round is `choose` and `observe` through `Bandit`, with any refits that fall due. The
linear problem has 10,000 unit-sphere rows and d = 16. Items are named, contexts are dicts and
rewards are clicks."""


def mean_round(bandit, reward, rounds, contexts=(None,)):
    """The seconds that a round takes, refits included, after as many rounds untimed."""

    def play():
        for turn in range(rounds):
            context = contexts[turn % len(contexts)]
            action = bandit.choose(context=context)
            bandit.observe(action, reward(action), context=context)

    play()
    return duration(seconds(play) / rounds)


def measure(data):
    def warm(model):
        play = linear_problem(model, 0)
        play(2000)
        return partial(play, 5000)

    ours, theirs = side_by_side(partial(warm, ma.Adaptive()), partial(warm, ma.Linear(1, 1)))
    times = duration(ours / 5000), "`Linear`", duration(theirs / 5000)
    yield Line("a round, linear, after 2,000", *times, ours / theirs, 3, True)

    rng = np.random.default_rng(0)
    contexts = [{"a": "xyz"[n % 3], "b": str(n % 7), "x": rng.normal()} for n in range(100)]
    for items, rounds in ((100, 20_000), (50_000, 1000)):
        bandit = ma.Bandit(ma.Catalogue(list(range(items))), ma.Adaptive(binary=True), seed=0)
        time = mean_round(bandit, lambda _: float(rng.random() < 0.02), rounds, contexts)
        yield Line(f"a round, {items:,} items, two categories and a number", time)

    rows = rng.random((1_000_000, 3))
    rewards = rng.normal(0, 0.05, len(rows)) - np.square(rows - 0.3).sum(axis=1)
    catalogue = ma.Catalogue(rows)
    for history in (1000, 100_000, 1_000_000):
        bandit = ma.Bandit(catalogue, seed=0)
        bandit.observe_many(np.arange(history), rewards[:history])
        time = mean_round(bandit, rewards.item, 100)
        yield Line(f"a round, 1,000,000 rows × 3 columns, after {history:,} results", time)

    bits = ma.Catalogue((rng.random((5000, 2048)) < 0.03).astype(np.float32))

    def plate():
        bandit = ma.Bandit(bits, seed=0, once=True)
        return lambda: (bandit.observe_many(range(100), rewards[:100]), bandit.choose_many(96))

    yield Line("fit 100 results and choose 96, 5,000 × 2,048 bits", duration(*side_by_side(plate)))
