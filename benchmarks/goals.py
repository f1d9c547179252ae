"""Two goals on real reactions: how much of the trade-off front 30 tests find."""

import time

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks.harness import Line, duration

TITLE = "Two goals"
METHOD = """
Six batches of five with no repeats, of which the first is uniform at random. Each outcome is scaled
from its worst in the table (0) to its best (1). The score is 1 − the hypervolume of the tested rows
÷ the table's, worked out exactly; lower is better. Means ± standard errors are over 400 seeds.
BayBE 0.15 is its default for a `ParetoObjective`, over 20 seeds; it learns the cost. The time is
that of learning one batch and choosing the next. The tables are from Garrido Torres et al. (JACS,
2022), and the [planner's numbers](mathematics/rules.md#goals-and-limits) were chosen on other
seeds of the same tables.
"""
BATCH, BATCHES, SEEDS = 5, 6, range(1000, 1400)
# The table, each goal's column and sign, those that are known, BayBE's score and the target.
TASKS = {
    "most yield, least cost, with cost known": (
        "arylation_yield_cost", {"yield": 1, "cost": -1}, ["cost"], 0.096, 0.075,
    ),
    "most yield, least cost, both measured": (
        "arylation_yield_cost", {"yield": 1, "cost": -1}, [], 0.096, None,
    ),
    "most conversion, most selectivity": (
        "suzuki_two_outcomes", {"conversion": 1, "selectivity": 1}, [], 0.069, 0.05,
    ),
}  # fmt: skip


def area(points):
    """That which points × 2 dominate, above the origin."""
    x, y = points[np.argsort(-points[:, 0])].T
    return float(x @ np.diff(np.maximum.accumulate(y), prepend=0))


def missed(frame, signs, tested):
    merits = frame.select(*signs).to_numpy() * [*signs.values()]
    scaled = (merits - merits.min(axis=0)) / np.ptp(merits, axis=0)
    return 1 - area(scaled[tested]) / area(scaled)


class Ours:
    def __init__(self, frame, signs, known, seed):
        self.results = frame.select(name for name in signs if name not in known)
        factors = [name for name in frame.columns if name not in signs]
        space = ma.Catalogue(frame.select(*factors, *known), features=factors)
        goals = [f"{'max' if sign > 0 else 'min'} {name}" for name, sign in signs.items()]
        self.bandit = ma.Bandit(space, goals=goals, once=True, horizon=BATCH * BATCHES, seed=seed)

    def observe(self, rows):
        self.bandit.observe_many(rows, self.results[rows])

    def choose(self, n):
        return self.bandit.choose_many(n)


def run(frame, signs, policy, seed):
    """The hypervolume missed, and processor seconds a batch."""
    tested = np.random.default_rng(seed).choice(len(frame), BATCH, replace=False).tolist()
    start = time.process_time()
    for _ in range(BATCHES - 1):
        policy.observe(tested[-BATCH:])
        tested += policy.choose(BATCH)
    return missed(frame, signs, tested), (time.process_time() - start) / (BATCHES - 1)


def measure(data, seeds=SEEDS):
    for work, (name, signs, known, theirs, target) in TASKS.items() if data else ():
        frame = pl.read_csv(data / f"{name}.csv")
        runs = [run(frame, signs, Ours(frame, signs, known, seed), seed) for seed in seeds]
        scores, times = np.array(runs).T
        ours = f"{scores.mean():.3f} ± {scores.std(ddof=1) / len(scores) ** 0.5:.3f}"
        ratio, most = scores.mean() / theirs, target and round(target / theirs, 2)
        yield Line(work, ours, "BayBE", f"{theirs}", ratio, most, lower_is_better=True)
        yield Line("a batch of that", duration(np.median(times)))
