"""Large, wide and long cases."""

from functools import partial

import numpy as np

import manyarms as ma
from benchmarks import catalogues
from benchmarks.adaptive_speed import factor_table, last_batch, time_a_round
from benchmarks.harness import Line, duration, seconds, side_by_side, speed, with_peak_memory
from benchmarks.released import NAME, in_release, release
from manyarms.scores.lookups import Lookups

TITLE = "Large, wide and long cases"
METHOD = """
The model is the default unless a row names another. Release 0.1.0 does the same work in a process
of its own. `best` is timed after 300 results on the grid and 3,000 on the numbers. A wide table
has normal numbers, and its job is to make a bandit, learn 100 results or 500 on the longer table,
choose 96 and ask for `best`; memory is the peak of a process that does that and `explain`. A round
is `choose` and `observe`, averaged over 200 with any refits among them, after 20 untimed. Under
`once` the tried rows are spread at random, but in the last such row they are the best of the grid,
which every search must get past. A batch of 10 includes the whole fit, as in the table of time on
factors.
"""


def _rewards(numbers, rng):
    a, b, c, d = numbers[:, :4].T
    return np.sin(a) + b * c - d**2 / 2 + rng.normal(0, 0.1, len(a))


def _letters(factors):
    return ma.Grid({f"f{factor}": [*"abcdefghij"] for factor in range(factors)})


def _best(on_a_grid):
    rng = np.random.default_rng(0)
    if on_a_grid:
        bandit = ma.Bandit(grid := _letters(12), seed=0)
        actions = grid.decode(rng.integers(10**12, size=300))
        bandit.observe_many(actions, _rewards(grid.encode(actions).codes / 3 - 1.5, rng))
    else:
        numbers = rng.normal(size=(150_000, 24))
        bandit = ma.Bandit(ma.Catalogue(numbers), seed=0)
        bandit.observe_many(range(3000), _rewards(numbers[:3000], rng))
    return side_by_side(lambda: bandit.best, repeats=1)[0]


def _factor_round(levels, history):
    rng = np.random.default_rng(0)
    catalogue, means = factor_table(levels, 100_000, rng)
    return _round_after(catalogue, None, rng.integers(100_000, size=history), means.take, rng)


def _wide(rows, columns, results):
    def job(numbers):
        bandit = ma.Bandit(ma.Catalogue(numbers), seed=0, once=True)
        bandit.observe_many(range(results), _rewards(numbers[:results], rng))
        return bandit.choose_many(96), bandit.best(), bandit

    rng = np.random.default_rng(0)
    job(rng.standard_normal((results + 2000, 600), np.float32))
    numbers, done = rng.standard_normal((rows, columns), np.float32), []
    return seconds(lambda: done.append(job(numbers))), seconds(done[0][-1].explain)


def _wide_tables(rows):
    _, narrow = with_peak_memory(_wide, 500, 2500, 100)
    (time, explaining), peak = with_peak_memory(_wide, 500, 10_000, 100)
    sizes = f"{peak / 1e9:.2f} GB", "500 × 2,500", f"{narrow / 1e9:.2f} GB"
    yield Line("memory for 500 × 10,000", *sizes, peak / narrow, 4, lower_is_better=True)
    yield Line("500 × 10,000", f"{duration(time)}, and {duration(explaining)} to `explain`")
    (time, _), peak = with_peak_memory(_wide, rows, 2048, 500)
    yield Line(
        f"{rows:,} × 2,048", f"{duration(time)}; {peak / 1e9:.2f} GB with the caller's array"
    )


def _round_after(space, model, tried, mean_of, rng, count=200, **options):
    bandit = ma.Bandit(space, model, seed=0, **options)
    bandit.observe_many(space.decode(tried), rng.normal(mean_of(tried)))

    def reward(action):
        return mean_of(action if isinstance(action, int) else space.encode([action]).index[0])

    time_a_round(bandit, reward, rng, 20)
    return time_a_round(bandit, reward, rng, count)


def _once(rng, history):
    def flat(work, space, model, order, mean_of):
        after = partial(_round_after, space, model, mean_of=mean_of, rng=rng, once=True)
        early, late = after(order[:2000]), after(order[:history])
        times = duration(late), "after 2,000", duration(early)
        return Line(f"`once` after {history:,} tries, {work}", *times, late / early, 1.5, True)

    catalogue, means = factor_table([20] * 4, 4 * history, rng)
    yield flat("a table of factors", catalogue, None, rng.permutation(len(means)), means.take)
    weights = rng.normal(size=(1, 120))

    def mean_of(index):
        digits = np.asarray(index)[..., None] // 10 ** np.arange(11, -1, -1) % 10
        return weights[0, digits + 10 * np.arange(12)].sum(axis=-1)

    grid, spread = _letters(12), rng.integers(10**12, size=history)
    yield flat("`Linear` on a grid of 1e12", grid, ma.Linear(), spread, mean_of)
    leaders = grid.top(Lookups.main_effects(weights, 0, (10,) * 12), history).index[0]
    order = np.append(spread[:500], leaders)
    yield flat("the same, its best rows tried", grid, ma.Linear(), order, mean_of)


def measure(data):
    with release() as env:

        def compared(work, target, timer, *arguments):
            return speed(work, timer(*arguments), NAME, in_release(env, timer, *arguments), target)

        yield compared("`best` on 150,000 × 24 numbers", None, _best, False)
        yield compared("`best` on a grid of 1e12", 10, _best, True)
        for label, levels, target in (
            ("40 factors", [4] * 40, 10),
            ("factors of 10,000, 10 and 10 levels", [10_000, 10, 10], None),
        ):
            for history in (1000, 100_000):
                work = f"a round, 100,000 rows × {label}, after {history:,} results"
                yield compared(work, target, _factor_round, levels, history)
    yield from _wide_tables(100_000)
    yield from _once(np.random.default_rng(0), 50_000)
    for name in catalogues.REAL[2:] if data else ():
        yield last_batch(data, name, 1)
