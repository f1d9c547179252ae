"""Whether `explain` finds the factors that matter, and how often its intervals hold."""

import itertools

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks.harness import Line

TITLE = "Explaining"
METHOD = """A generated table has every combination of three categories and three numbers, of 3 to
6 levels each. Three factors at random matter: each has an effect of its own, with a standard
deviation from 0.6 to 1.4, and two of them interact, with 0.5. Noise has a quarter of the rewards'
standard deviation. There are 96 results, taken at random or chosen by the bandit in batches of 12.
Real tables have 100 results in batches of 10, or 288 in batches of 96 if they have over 20,000
rows. A level's true effect is the mean of the table's rows that have it, less the mean of all.
Seeds start at 1000: 40 for generated tables, and 6 for each real one."""

REAL = "buchwald_hartwig", "direct_arylation", "fluorescent", "gb1"
WAYS = {False: "at random", True: "chosen"}


def generated(seed):
    """A table, its mean rewards, and the names of the factors that matter."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(3, 7, 6)
    digits = np.array([*itertools.product(*map(range, sizes))]).T
    columns = {f"kind {f}": [f"level {it}" for it in digits[f]] for f in range(3)}
    columns |= {f"amount {f}": 10.0 * digits[f] for f in range(3, 6)}

    def shape(factor):
        place = np.linspace(-1, 1, sizes[factor])
        curve = rng.normal() * place + rng.normal() * place**2
        values = rng.normal(size=len(place)) if factor < 3 else curve
        return ((values - values.mean()) / values.std())[digits[factor]]

    true = rng.choice(6, 3, replace=False)
    means = sum(rng.uniform(0.6, 1.4) * shape(f) for f in true)
    means += 0.5 * shape(true[0]) * shape(true[1])
    return pl.DataFrame(columns), 50 + 10 * means, {[*columns][f] for f in true}


def played(table, means, noise, batches, batch, chosen, seed):
    rng, bandit = np.random.default_rng(seed), ma.Bandit(ma.Catalogue(table), seed=seed, once=True)
    for rows in rng.permutation(len(table))[: batches * batch].reshape(batches, batch):
        rows = bandit.choose_many(batch) if chosen else rows
        bandit.observe_many(rows, means[rows] + noise * rng.standard_normal(batch))
    return bandit


def covered(bandit, table, means):
    """For each level, whether its interval holds its true effect."""
    holds = []
    for factor, level, _, low, high in bandit.explain("level").rows():
        column = table[factor]
        rows = column == float(level) if column.dtype.is_numeric() else column == level
        holds.append(low <= means[rows.to_numpy()].mean() - means.mean() <= high)
    return holds


def rate(work, outcomes, target=None):
    share = float(np.mean(outcomes))
    return Line(work, f"{share:.0%} of {len(outcomes):,}", "all", "100%", share, target)


def measure(data, first=1000, runs=40, real_runs=6):
    for chosen, way in WAYS.items():
        ranked, small, holds = [], [], []
        for seed in range(first, first + runs):
            table, means, true = generated(seed)
            bandit = played(table, means, means.std() / 4, 8, 12, chosen, seed)
            shares = dict(bandit.explain().rows())
            ranked.append({*[*shares][: len(true)]} == true)
            small += [share < 0.05 for name, share in shares.items() if name not in true]
            holds += covered(bandit, table, means)
        yield rate(f"generated, {way}: tables whose true factors rank first", ranked, 0.9)
        yield rate(f"generated, {way}: irrelevant factors under 5%", small, 0.95)
        yield rate(f"generated, {way}: intervals that hold", holds, 0.9)
    for name, (chosen, way) in itertools.product(REAL if data else (), WAYS.items()):
        table = pl.read_csv(data / f"{name}.csv")
        table, means = table[:, :-1], table[:, -1].to_numpy()
        plan, holds = (3, 96) if len(table) > 20_000 else (10, 10), []
        for seed in range(first, first + real_runs):
            holds += covered(played(table, means, 0, *plan, chosen, seed), table, means)
        yield rate(f"{name}, {way}: intervals that hold", holds, 0.9)
