"""The regret of `Logistic`, beside every peer that can learn from action features."""

import numpy as np
from scipy.special import expit

import manyarms as ma
from benchmarks.baselines import unit_rows
from benchmarks.harness import Line
from benchmarks.peers import Approximator, MabWiser, VowpalWabbit

TITLE = "Logistic regret"
METHOD = """K = 1,000 unit-sphere actions with d = 10, θ ~ N(0, I), and 3,000 rounds of rewards with
mean sigmoid(slope a·θ). Every policy meets the same problems and coin flips. Figures are mean
regret ± its standard error; a ratio is ours over theirs on the same runs, and its target of 1 is
raised by two standard errors of the paired difference. `bayesianbandits` has the true prior and its
default five iterations. The other two are far slower, so they get fewer runs, with the settings
that did best in a pilot on two problems: `mabwiser` LinUCB with alpha = 0.5, and Vowpal Wabbit
`--cb_explore_adf` with `--regcbopt --mellowness 0.001` and costs in [-1, 0], or with `--bag 4`.
This suite takes about a quarter of an hour."""

ROUNDS, RUNS = 3000, 200
REGCB = "--regcbopt --mellowness 0.001 --cb_min_cost -1 --cb_max_cost 0"


def regrets(make, slope, runs):
    totals = np.zeros(runs)
    for run in range(runs):
        rng = np.random.default_rng([slope, run])
        rows = unit_rows(1000, 10, rng).astype(np.float64)
        means = expit(slope * rows @ rng.standard_normal(10))
        policy, best = make(rows, slope, run), means.max()
        for coin in rng.random(ROUNDS):
            action = policy.choose()
            totals[run] += best - means[action]
            policy.observe(action, float(coin < means[action]))
    return totals


def ours(rows, slope, seed):
    return ma.Bandit(ma.Catalogue(rows), ma.Logistic(1.0, slope), seed=seed)


def rivals():
    """Each one's name, maker and number of runs."""
    from bayesianbandits import LaplaceApproximator, RVGAApproximator

    for name, method in (("R-VGA", RVGAApproximator()), ("Laplace", LaplaceApproximator())):
        yield f"bayesianbandits, {name}", lambda r, s, k, m=method: Approximator(r, m, s, k), RUNS
    yield "mabwiser", lambda rows, _, seed: MabWiser(rows, 0.5, seed), 30
    for name, options in (("RegCB", REGCB), ("bagging", "--bag 4")):
        yield f"Vowpal Wabbit, {name}", lambda r, _, k, o=options: VowpalWabbit(r, o, k), 15


def error(values):
    return values.std(ddof=1) / np.sqrt(len(values))


def measure(data):
    for slope in (3, 10, 50):
        all_mine = regrets(ours, slope, RUNS)
        for name, make, runs in rivals():
            mine, theirs = all_mine[:runs], regrets(make, slope, runs)
            yield Line(
                f"slope {slope}, {runs} runs",
                f"{mine.mean():.1f} ± {error(mine):.1f}",
                name,
                f"{theirs.mean():.1f} ± {error(theirs):.1f}",
                mine.mean() / theirs.mean(),
                round(1 + 2 * error(mine - theirs) / theirs.mean(), 2),
                lower_is_better=True,
            )
