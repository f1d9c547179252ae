"""A round of each rule through `Bandit`, and of information-directed sampling in NumPy."""

import numpy as np

import manyarms as ma
from benchmarks.baselines import NumpyThompson, unit_rows
from benchmarks.engine import playing
from benchmarks.harness import Line, duration, seconds, speed
from manyarms.rules import InformationDirected, Satisficing, TopTwo, UpperBound

TITLE = "The speed of rules"
METHOD = """`Linear(1, 1)` through `Bandit`, on float32 unit-sphere rows with d = 16 and θ ~ N(0,
I). A round is `choose`, a look-up of the reward, and `observe`. Warm rounds are the 5,000 after the
first 5,000, with any rebuilds of the search, and times are the mean of three θ. NumPy weighs as
many draws and candidates as `InformationDirected` does, with one float32 matrix product to find
them, and updates by direct BLAS calls."""

ROUNDS = 5000


class NumpyInformationDirected(NumpyThompson):
    def choose(self, draws=32):
        thetas = self.mean + self.rng.standard_normal((1 + draws, self.dim)) @ self.root.T
        thetas[0] = self.mean
        winners = (thetas.astype(np.float32) @ self.columns.T).argmax(axis=1)
        rows, best = np.unique(winners, return_inverse=True)
        table = thetas[1:] @ self.rows[rows].T
        means, members = table.mean(axis=0), best[1:] == np.arange(len(rows))[:, None]
        regrets = table.max(axis=1).mean() - means
        gains = 1 / np.maximum(members.sum(axis=1), 1) @ (members @ (table - means)) ** 2
        rise, run = regrets[:, None] - regrets, gains[:, None] - gains
        with np.errstate(all="ignore"):
            shares = np.fmin(np.fmax(regrets / rise - 2 * gains / run, 0), 1)
        ratios = (regrets + shares * rise) ** 2 / (gains + shares * run + 1e-300)
        first, second = divmod(ratios.argmin(), len(rows))
        return rows[first if self.rng.random() < shares[first, second] else second]


def round_times(make, rows):
    """A round's seconds among the first rounds, and among the next."""
    times = []
    for seed in range(1000, 1003):
        means = rows @ np.random.default_rng(seed).standard_normal(rows.shape[1], np.float32)
        playing(make(), means, 2)()  # loads the compiled code
        policy = make()
        times.append([seconds(playing(policy, means, ROUNDS)) / ROUNDS for _ in range(2)])
    return np.mean(times, axis=0)


def ours(rule, rows):
    space = ma.Catalogue(rows)
    return round_times(lambda: ma.Bandit(space, ma.Linear(), rule=rule, seed=0), rows)


def measure(data):
    few, many = (unit_rows(count, 16, np.random.default_rng(1000)) for count in (1000, 10**6))
    numpy = round_times(lambda: NumpyInformationDirected(few), few)[1]
    for rule in (InformationDirected(), Satisficing(0.05), TopTwo(), UpperBound()):
        name, targeted = f"`{type(rule).__name__}`", isinstance(rule, InformationDirected)
        small, (first, large) = ours(rule, few)[1], ours(rule, many)
        if targeted:
            yield speed(f"{name}, warm, K = 1,000", small, "NumPy", numpy, 5)
        yield Line(
            f"{name}, warm, K = 1,000,000", duration(large), "K = 1,000", duration(small),
            large / small, 10 if targeted else None, lower_is_better=True,
        )  # fmt: skip
        yield Line(f"{name}, first {ROUNDS:,} rounds, K = 1,000,000", duration(first))
