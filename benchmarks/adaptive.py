"""How many of a table's best rows the default model finds, testing each at most once."""

from functools import partial

import numpy as np

from benchmarks import catalogues
from benchmarks.catalogues import Forest, Ours, Peer, geometric_mean, hits, screen, summary
from benchmarks.harness import Line

TITLE = "The default model: screening"
METHOD = """
Hits, as means ± standard errors. Above 20,000 rows there are 5 batches of 96 and a hit is one of
the true top 100; otherwise 10 batches of 10, and the top 40. Rewards are exact, no row is
repeated, and all policies share a first batch drawn at random. The peer is Thompson sampling
by `bayesianbandits` on one-hot factors and an intercept, with standardised rewards and a draw per
choice; each line shows the better of its `EmpiricalBayesNormalRegressor` and
`NormalInverseGammaRegressor`. The forest tests the top predictions of scikit-learn's default
random forest. Seeds count up from 1,000: 60 on real tables, 25 on generated ones, and for the
slow forest 3 on large tables and 8 on small. The model's constants were chosen on these real
tables and on generated ones, with other seeds. Coverage is the share of true rewards inside the
90% interval just before they are measured, over all batches but the first of 10 runs.
"""
_FIRST_SEED = 1000


def _hits(table_of, policy, runs):
    seeds = range(_FIRST_SEED, _FIRST_SEED + runs)
    tables = zip(map(table_of, seeds), seeds, strict=True)
    return np.array([hits(t, screen(t, policy(t, seed), seed)) for t, seed in tables])


def _planned(table, seed):
    return Ours(table, seed, once=True, horizon=table.plan[0] * table.plan[1])


def _peer(table_of, runs):
    peers = (partial(Peer, once=True, regressor=name) for name in catalogues.REGRESSORS)
    return max((_hits(table_of, peer, runs) for peer in peers), key=np.mean)


def _line(work, ours, against, theirs):
    return Line(work, summary(ours, 1), against, summary(theirs, 1), ours.mean() / theirs.mean())


def _coverage(table):
    size, batches, _ = table.plan
    inside = {"chosen": [], "random": []}
    for seed in range(_FIRST_SEED, _FIRST_SEED + 10):
        policy, rng = _planned(table, seed), np.random.default_rng(seed)
        chosen = rng.choice(len(table.rewards), size, replace=False)
        for _ in range(batches - 1):
            policy.observe(chosen, table.rewards[chosen])
            chosen = policy.choose(size)
            others = rng.integers(len(table.rewards), size=size)
            for kind, rows in zip(inside, (chosen, others), strict=True):
                low, high = policy.bandit.predict(rows).select("low", "high").to_numpy().T
                inside[kind] += [*((low <= table.rewards[rows]) & (table.rewards[rows] <= high))]
    return ", ".join(f"{np.mean(values):.0%} of {kind} rows" for kind, values in inside.items())


def measure(data):
    pairs = {"given `horizon`": [], "with no `horizon`": []}
    for name in catalogues.REAL if data else ():
        table = catalogues.real(data, name)

        def same(_, table=table):
            return table

        peer, planned = _peer(same, 60), _hits(same, _planned, 60)
        runs = planned, _hits(same, partial(Ours, once=True), 60)
        for label, ours in zip(pairs, runs, strict=True):
            pairs[label].append((ours, peer))
            yield _line(f"{name}, {label}", ours, "the peer", peer)
        forest = _hits(same, partial(Forest, once=True), 3 if table.plan[0] > 10 else 8)
        yield _line(f"{name}, given `horizon`", planned, "the forest", forest)
        yield Line(f"{name}, coverage", _coverage(table))
    for label in pairs if data else ():
        ratio, text = geometric_mean(pairs[label])
        yield Line(f"geometric mean of the five, {label}", text, "the peer", "1", ratio, 1.45)
    for kind in catalogues.GENERATED:
        table_of = partial(catalogues.generated, kind)
        ours = _hits(table_of, _planned, 25)
        yield _line(f"generated, {kind}", ours, "the peer", _peer(table_of, 25))
