"""The regret of `Logistic`, beside every peer that can learn from action features."""

from functools import partial

import numpy as np
from scipy.special import expit

import manyarms as ma
from benchmarks.baselines import unit_rows
from benchmarks.harness import Line
from benchmarks.peers import Approximator, MabWiser, VowpalWabbit

TITLE = "Logistic regret"
METHOD = """K = 1,000 unit-sphere actions with d = 10, θ ~ N(0, I), and 3,000 rounds of rewards with
mean sigmoid(slope a·θ). Every policy meets the same problems and coin flips. Figures are mean
regret ± its standard error; a ratio is ours over theirs on the same runs. The width of `UpperBound`
was chosen on other sizes and seeds, and the other two rules stand beside each slope's best peer.
`bayesianbandits` has the true prior and its default five iterations. The other two are far slower,
so they get fewer runs, with the settings that did best in a pilot on two problems: `mabwiser`
LinUCB with alpha = 0.5, and Vowpal Wabbit `--cb_explore_adf` with `--regcbopt --mellowness 0.001`
and costs in [-1, 0], or with `--bag 4`. This suite takes about a quarter of an hour."""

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


def ours(rule, rows, slope, seed):
    return ma.Bandit(ma.Catalogue(rows), ma.Logistic(1.0, slope), rule=rule, seed=seed)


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


def compared(work, mine, name, theirs, target=None):
    mine = mine[: len(theirs)]
    shown = [f"{each.mean():.1f} ± {error(each):.1f}" for each in (mine, theirs)]
    ratio = mine.mean() / theirs.mean()
    return Line(f"{work}, {len(theirs)} runs", shown[0], name, shown[1], ratio, target, True)


def measure(data):
    for slope in (3, 10, 50):
        mine = regrets(partial(ours, ma.rules.UpperBound(1)), slope, RUNS)
        peers = {name: regrets(make, slope, runs) for name, make, runs in rivals()}
        for name, theirs in peers.items():
            yield compared(f"`UpperBound(1)`, slope {slope}", mine, name, theirs, 1)
        best = min(peers, key=lambda name: peers[name].mean())
        for rule in (ma.rules.InformationDirected, ma.rules.Thompson):
            mine = regrets(partial(ours, rule()), slope, RUNS)
            yield compared(f"`{rule.__name__}()`, slope {slope}", mine, best, peers[best])
