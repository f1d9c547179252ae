"""The simulator beside a NumPy loop, and what its certificate costs."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import manyarms as ma
from benchmarks.baselines import NumpyThompson, unit_rows
from benchmarks.harness import Line, duration, seconds, side_by_side, speed

TITLE = "Simulation and certificates"
METHOD = (
    "Unit-sphere actions in float32, θ from N(0, I), noise 1, one thread unless stated. Times are "
    "for a round of `simulate`, with each run's set-up, cache rebuilds and regret curve included. "
    "The NumPy loop is the engine suite's, with the means worked out and the noise drawn ahead. "
    "Its rounds all cost the same, so at K = 1e5 it is timed over the first 5,000. The catalogue "
    "is built, and the kernels are compiled, before timing."
)
MODEL = ma.Linear(prior_sd=1.0, noise_sd=1.0)


def _numpy_run(rows, rounds):
    rng, agent = np.random.default_rng(0), NumpyThompson(rows)

    def play():
        means = rows @ rng.standard_normal(rows.shape[1], np.float32)
        gaps, means, regret = (means.max() - means).tolist(), means.tolist(), 0.0
        for noise in rng.standard_normal(rounds).tolist():
            action = agent.choose()
            agent.observe(action, means[action] + noise)
            regret += gaps[action]

    return play


def _simulate(space, rounds, runs, threads=1, **options):
    with ThreadPoolExecutor(threads) as pool:
        return ma.simulate(space, MODEL, rounds=rounds, runs=runs, seed=0, executor=pool, **options)


def _rows(count, dim):
    return unit_rows(count, dim, np.random.default_rng(0))


def _round_speed(dim, count, rounds, runs, target):
    rows, timed = _rows(count, dim), rounds if count < 100_000 else 5000
    space = ma.Catalogue(rows)
    ours, theirs = side_by_side(
        lambda: lambda: _simulate(space, rounds, runs), lambda: _numpy_run(rows, timed), repeats=3
    )
    work = f"a round, d = {dim}, K = {count:,}, T = {rounds:,}"
    return speed(work, ours / (rounds * runs), "NumPy", theirs / timed, target)


def _two_threads(dim, count, rounds, runs):
    space = ma.Catalogue(_rows(count, dim))
    two, one = side_by_side(
        *(lambda n=n: lambda: _simulate(space, rounds, runs, n) for n in (2, 1))
    )
    work = f"{runs} runs on two threads, d = {dim}, K = {count:,}, T = {rounds:,}"
    return speed(work, two, "one thread", one, 1.7)


def _certificate():
    space, results = ma.Catalogue(_rows(100_000, 16)), []
    took = seconds(lambda: results.append(_simulate(space, 100_000, 200, threads=2)))
    bound, mean = results[0].certificate().value, results[0].estimate().value
    work = f"95% certificate, d = 16, K = T = 100,000, 200 runs ({duration(took)} on two threads)"
    return Line(work, f"{bound:,.0f}", "mean regret", f"{mean:,.0f}", bound / mean, 1.25, True)


def _peak_memory(space, rounds, runs):
    tracemalloc.start()
    _simulate(space, rounds, runs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def _memory():
    space = ma.Catalogue(_rows(100, 10))
    small, large = _peak_memory(space, 100_000, 2), _peak_memory(space, 500_000, 20)
    work, ratio = "peak memory, 20 runs of 500,000 rounds", large / small
    return Line(work, f"{large:.1f} MB", "2 runs of 100,000", f"{small:.1f} MB", ratio, 1.1, True)


def _baselines():
    space = ma.Catalogue(_rows(1_000_000, 16))
    for policy in ("ts", "linucb", "independent"):
        name = _simulate(space, 10_000, 1, policy=policy).policy  # untimed: it may compile
        took = seconds(lambda policy=policy: _simulate(space, 10_000, 3, policy=policy))
        yield Line(f"a round of {name}, d = 16, K = 1,000,000, T = 10,000", duration(took / 30_000))


def measure(data):
    yield _round_speed(10, 100, 10_000, 20, target=10)
    yield _round_speed(10, 1000, 10_000, 20, target=6)
    yield _round_speed(16, 100_000, 100_000, 4, target=30)
    yield _two_threads(10, 1000, 10_000, 100)
    yield _two_threads(16, 100_000, 100_000, 16)
    yield _memory()
    yield from _baselines()
    yield _certificate()
