"""The rules' regret, and their tests to find the best, beside plain Thompson sampling."""

import numpy as np
from scipy.special import ndtr

import manyarms as ma
from benchmarks.baselines import unit_rows
from benchmarks.harness import Line
from manyarms.rules import InformationDirected, Satisficing, Thompson, TopTwo, UpperBound

TITLE = "Rules"
METHOD = """Figures are mean regret ± its standard error, and every rule meets the same worlds and
noise as plain Thompson sampling (TS). Unless a row says otherwise, actions are on the unit sphere,
θ ~ N(0, I), the noise is 1 and the rule knows the horizon T. Constants were chosen on other sizes
and seeds. Russo and Van Roy's problem draws 30 actions with entries uniform within ±1/√5 for each
run, with a prior variance of 10 and T = 250.
The last row counts tests until one of 50 arms with N(0, 1) means has a 99% chance of being
the best, and gives the median of 300 runs."""

SEED = 1000
SIZES = [(16, 1000, 250, 2000), (16, 1000, 5000, 400), (32, 10_000, 2000, 250)]
MOST_TESTS = 20_000


def shown(regrets):
    return f"{regrets.mean():.1f} ± {regrets.std(ddof=1) / np.sqrt(len(regrets)):.1f}"


def against_thompson(work, ours, theirs, target=None):
    return Line(work, shown(ours), "TS", shown(theirs), ours.mean() / theirs.mean(), target, True)


def on_spheres():
    rules = {
        "`UpperBound()`": UpperBound(),
        "`InformationDirected()`": InformationDirected(),
        '`Thompson("auto")`': Thompson("auto"),
    }
    ratios = {name: [] for name in rules}
    for dim, count, rounds, runs in SIZES:
        space = ma.Catalogue(unit_rows(count, dim, np.random.default_rng(SEED)))
        plain, *others = (
            ma.simulate(space, ma.Linear(), rule=rule, rounds=rounds, runs=runs, seed=SEED).regret
            for rule in (Thompson(), *rules.values())
        )
        for name, regrets in zip(rules, others, strict=True):
            work = f"{name}, d = {dim}, K = {count:,}, T = {rounds:,}"
            ratios[name].append((line := against_thompson(work, regrets, plain)).ratio)
            yield line
    for target, (name, each) in zip((0.72, None, None), ratios.items(), strict=True):
        mean = float(np.exp(np.log(each).mean()))
        yield Line(f"{name}, geometric mean", f"{mean:.2f}", "TS", "1", mean, target, True)


def russo_and_van_roy():
    def actions(rng):
        return rng.uniform(-1, 1, (30, 5)) / np.sqrt(5)

    model = ma.Linear(np.sqrt(10))
    plain, ours = (
        ma.simulate(actions, model, rule=rule, rounds=250, runs=2000, seed=SEED).regret
        for rule in (Thompson(), InformationDirected())
    )
    yield against_thompson("`InformationDirected()`, Russo and Van Roy's problem", ours, plain)


def many_arms():
    arms, model = ma.Catalogue([f"arm {i}" for i in range(1000)]), ma.Linear(1.0, 0.1)
    plain, ours = (
        ma.simulate(arms, model, rule=rule, rounds=500, runs=200, seed=SEED).regret
        for rule in (Thompson(), Satisficing(0.8))
    )
    yield against_thompson("`Satisficing(0.8)`, 1,000 arms, noise 0.1, T = 500", ours, plain, 0.5)


def is_sure(means, sds, chance=0.99):
    """Whether one of some independent Gaussians is the largest with this chance."""
    leader = means.argmax()
    leads = (means[leader] - means) / np.hypot(sds[leader], sds)
    if ndtr(np.partition(leads, 1)[1]) < chance:
        return False
    nodes, weights = np.polynomial.hermite_e.hermegauss(64)
    below = ndtr((means[leader] + sds[leader] * nodes[:, None] - means) / sds)
    return np.average(np.delete(below, leader, 1).prod(axis=1), weights=weights) >= chance


def tests_until_sure(rule, seed, arms=50):
    rng = np.random.default_rng(seed)
    truth, sums, precisions = rng.standard_normal(arms), np.zeros(arms), np.ones(arms)
    bandit = ma.Bandit(ma.Catalogue(np.eye(arms)), ma.Linear(), rule=rule, seed=seed)
    for tests in range(1, MOST_TESTS + 1):
        reward = truth[arm := bandit.choose()] + rng.standard_normal()
        bandit.observe(arm, reward)
        sums[arm] += reward
        precisions[arm] += 1
        if is_sure(sums / precisions, precisions**-0.5):
            return tests
    return np.inf


def best_arm():
    ours, plain = (
        np.median([tests_until_sure(rule, SEED + run) for run in range(300)])
        for rule in (TopTwo(), Thompson())
    )
    work = "`TopTwo()`, tests until sure"
    yield Line(work, f"{ours:,.0f}", "TS", f"{plain:,.0f}", ours / plain, 0.6, True)


def measure(data):
    for part in (on_spheres, russo_and_van_roy, many_arms, best_arm):
        yield from part()
