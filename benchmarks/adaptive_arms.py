"""The default model on a list of names, against textbook Thompson sampling."""

import numpy as np

import manyarms as ma
from benchmarks.catalogues import summary
from benchmarks.harness import Line

TITLE = "The default model: plain arms"
METHOD = """
Total regret, as means ± standard errors; lower is better. Rates are uniform, or Gaussian means
are standard normal with noise 1. The textbook policy is told that prior and that noise, and
manyarms is told neither, nor the horizon. Both choose a fiftieth of the rounds so far at a
time. There are 100 runs with 10 arms, and 5 with 10,000.
"""


class _Textbook:
    def __init__(self, arms, binary, seed):
        self.binary, self.rng = binary, np.random.default_rng([seed, 1])
        self.trials, self.totals = np.zeros((2, arms))

    def choose_many(self, n):
        shape, precision = (n, len(self.trials)), 1 + self.trials
        if self.binary:
            return self.rng.beta(1 + self.totals, precision - self.totals, shape).argmax(axis=1)
        return self.rng.normal(self.totals / precision, precision**-0.5, shape).argmax(axis=1)

    def observe_many(self, arms, rewards):
        np.add.at(self.trials, arms, 1)
        np.add.at(self.totals, arms, rewards)


def _regret(policy, arms, rounds, binary, seed):
    rng = np.random.default_rng(seed)
    means = rng.random(arms) if binary else rng.normal(size=arms)
    played, regret = 0, 0.0
    while played < rounds:
        actions = policy.choose_many(min(1 + played // 50, rounds - played))
        chosen = means[np.array(actions, int)]
        policy.observe_many(actions, rng.binomial(1, chosen) if binary else rng.normal(chosen))
        played, regret = played + len(chosen), regret + (means.max() - chosen).sum()
    return regret


def measure(data):
    for arms, rounds, runs in ((10, 10_000, 100), (10_000, 10_000, 5)):
        names = ma.Catalogue([str(arm) for arm in range(arms)])
        for binary, law in ((True, "Beta"), (False, "Gaussian")):
            ours, theirs = [], []
            for seed in range(1000, 1000 + runs):
                bandit = ma.Bandit(names, ma.Adaptive(binary), seed=seed)
                ours.append(_regret(bandit, arms, rounds, binary, seed))
                theirs.append(_regret(_Textbook(arms, binary, seed), arms, rounds, binary, seed))
            work = f"{arms:,} arms, {rounds:,} rounds, {'0 or 1' if binary else 'Gaussian'}"
            ratio = np.mean(ours) / np.mean(theirs)
            figures = summary(ours, 0), f"{law} TS", summary(theirs, 0)
            yield Line(work, *figures, ratio, 1.0, lower_is_better=True)
