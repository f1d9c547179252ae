"""How many runs it takes to certify a rule that has no guarantee, alone and against TS."""

import numpy as np

import manyarms as ma
from benchmarks.harness import Line
from manyarms.simulation import OnSphere

TITLE = "Certificates for any rule"
METHOD = """`UpperBound()` on unit-sphere actions, with θ from N(0, I) and noise 1. Runs are added
until the 95% certificate is within 1.5 times their mean regret. The comparison then adds runs of
both rules, on the same worlds, until its certificate is within 1.2 times the ratio of their means;
below 1, it certifies that the rule beats Thompson sampling. Nothing here is timed."""
SIZES = (16, 1000, 250), (16, 1000, 5000), (32, 10_000, 2000)
SEED = 1000


def measure(data):
    for dim, count, rounds in SIZES:
        space, rule = OnSphere(count, dim)(np.random.default_rng(SEED)), ma.rules.UpperBound()
        result = ma.simulate(space, ma.Linear(1, 1), rule=rule, rounds=rounds, runs=20, seed=SEED)
        size = f"d = {dim}, K = {count:,}, T = {rounds:,}"
        bound, mean = result.certificate(within=1.5).value, result.estimate().value
        work = f"certificate on its regret, {size}, {result.runs:,} runs"
        yield Line(work, f"{bound:,.1f}", "mean regret", f"{mean:,.1f}", bound / mean, 1.5, True)
        ratio = result.certificate(against="ts", ratio=True, within=1.2).value
        means = result.summary()["regret"]
        work = f"certificate on its regret ÷ TS's, {size}, {result.runs:,} runs"
        estimate = f"{means[0] / means[1]:.3f}"
        yield Line(work, f"{ratio:.3f}", "ratio of the means", estimate, ratio, 1, True)
