"""The real and generated tables on which the default model is measured, and its rivals there."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks.harness import Line
from manyarms.protocols import Rows
from manyarms.scores.lookups import Lookups

REAL = ("gb1", "phoq", "fluorescent", "buchwald_hartwig", "direct_arylation")
GENERATED = ("additive", "interacting", "multiplicative", "heavy-tailed", "pure noise")
REGRESSORS = ("EmpiricalBayesNormalRegressor", "NormalInverseGammaRegressor")
_SHAPES = ((8, 8, 8, 8), (3, 5, 12, 20), (4, 4, 4, 4, 4, 4), (30, 30, 6), (2, 2, 3, 3, 4, 6, 6))


@dataclass
class Table:
    factors: pl.DataFrame
    rewards: np.ndarray

    @cached_property
    def catalogue(self):
        return ma.Catalogue(self.factors, features=self.factors.columns)

    @cached_property
    def codes(self):
        ranks = self.factors.select(pl.all().rank("dense") - 1)
        return np.ascontiguousarray(ranks.to_numpy(), np.int32)

    @cached_property
    def levels(self):
        return tuple((self.codes.max(axis=0) + 1).tolist())

    @cached_property
    def one_hot(self):
        """An intercept, then one column per level."""
        parts = [np.eye(size)[codes] for size, codes in zip(self.levels, self.codes.T, strict=True)]
        return np.hstack([np.ones((len(self.codes), 1)), *parts])

    @property
    def plan(self):
        """For screening: the size of a batch, their number, and how many top rows are hits."""
        return (96, 5, 100) if len(self.rewards) > 20_000 else (10, 10, 40)


def real(data, name):
    frame = pl.read_csv(data / f"{name}.csv")
    return Table(frame[:, :-1], frame[:, -1].to_numpy().astype(float))


def generated(kind, seed):
    """Every combination of three to seven factors, some of which matter more than others."""
    rng, shape = np.random.default_rng([seed, 1]), _SHAPES[seed % len(_SHAPES)]
    codes = rng.permutation(np.indices(shape).reshape(len(shape), -1).T)
    relevance, noise = rng.lognormal(0, 0.5, len(shape)), rng.normal(size=len(codes))

    def effects(order):
        total = 0
        for term in map(list, combinations(range(len(shape)), order)):
            table = relevance[term].prod() * rng.normal(size=np.array(shape)[term])
            total = total + table[tuple(codes[:, term].T)]
        return (total - total.mean()) / total.std()

    rewards = {
        "additive": lambda: effects(1) + 0.3 * noise,
        "interacting": lambda: 0.6 * effects(1) + 0.7 * effects(2) + 0.3 * effects(3) + 0.2 * noise,
        "multiplicative": lambda: np.exp(effects(1) + 0.4 * effects(2)) + 0.2 * noise,
        "heavy-tailed": lambda: effects(1) + 0.4 * effects(2) + 0.3 * rng.standard_t(2, len(codes)),
        "pure noise": lambda: noise,
    }[kind]()
    return Table(pl.DataFrame(codes).select(pl.format("level {}", pl.all())), rewards)


class Ours:
    def __init__(self, table, seed, **options):
        self.bandit = ma.Bandit(table.catalogue, seed=seed, **options)

    def choose(self, n):
        return np.array(self.bandit.choose_many(n))

    def observe(self, rows, rewards):
        self.bandit.observe_many(rows, rewards)


class Refitting:
    """A rival that is fitted afresh to all results before each batch."""

    def __init__(self, table, seed, once):
        self.table, self.seed, self.once = table, seed, once
        self.rows, self.rewards = np.empty(0, int), np.empty(0)
        self.untried = np.ones(len(table.rewards), bool)

    def observe(self, rows, rewards):
        self.rows, self.rewards = np.append(self.rows, rows), np.append(self.rewards, rewards)
        self.untried[rows] = False


class Peer(Refitting):
    """Thompson sampling by `bayesianbandits` on standardised rewards, with a draw per choice."""

    def __init__(self, table, seed, once, regressor):
        super().__init__(table, seed, once)
        self.regressor, self.rng = regressor, np.random.default_rng([seed, 2])

    def fitted(self):
        import bayesianbandits

        model = getattr(bayesianbandits, self.regressor)(random_state=self.rng)
        rewards = (self.rewards - self.rewards.mean()) / (self.rewards.std() or 1)
        return model.fit(self.table.one_hot[self.rows], rewards)

    def choose(self, n):
        """Its own draws of the weights. The search is ours, which saves time and is exact."""
        codes, width = self.table.codes, self.table.one_hot.shape[1]
        weights = self.fitted().sample(np.eye(width), size=n)
        scores = Lookups.main_effects(weights[:, 1:], 0, self.table.levels)
        rows = Rows(np.empty((len(codes), 0)), codes, np.arange(len(codes)))
        if not self.once:
            return scores.top(rows, 1).index[:, 0]
        chosen = []
        for ranking in scores.top(rows, n, self.untried).index.tolist():
            chosen.append(next(row for row in ranking if row not in chosen))
        return np.array(chosen)


class Forest(Refitting):
    """The top predictions of scikit-learn's default random forest."""

    def choose(self, n):
        from sklearn.ensemble import RandomForestRegressor

        features = self.table.one_hot[:, 1:]
        forest = RandomForestRegressor(random_state=self.seed)
        predictions = forest.fit(features[self.rows], self.rewards).predict(features)
        return np.argsort(np.where(self.untried, -predictions, np.inf), kind="stable")[:n]


def screen(table, policy, seed):
    """The rows that a policy tests, after a first batch at random."""
    size, batches, _ = table.plan
    tested = [np.random.default_rng(seed).choice(len(table.rewards), size, replace=False)]
    for _ in range(batches - 1):
        policy.observe(tested[-1], table.rewards[tested[-1]])
        tested.append(policy.choose(size))
    return np.concatenate(tested)


def hits(table, tested):
    top = table.plan[2]
    return int((table.rewards[tested] >= np.partition(table.rewards, -top)[-top]).sum())


def relative_regret(table, policy, seed):
    """Over 40 batches of 50 with noise, as a share of the regret of uniform play."""
    rng, rewards = np.random.default_rng(seed), table.rewards
    played = [rng.integers(len(rewards), size=50)]
    for _ in range(39):
        policy.observe(played[-1], rewards[played[-1]] + rng.normal(0, rewards.std() / 2, 50))
        played.append(policy.choose(50))
    return (rewards.max() - rewards[np.concatenate(played)].mean()) / (
        rewards.max() - rewards.mean()
    )


def summary(values, digits):
    """The mean and its standard error."""
    error = np.std(values, ddof=1) / len(values) ** 0.5
    return f"{np.mean(values):.{digits}f} ± {error:.{digits}f}"


def beside(work, ours, against, theirs, target=None, digits=1):
    """A line for two sets of runs, with the ratio of their means."""
    ratio = np.mean(ours) / np.mean(theirs)
    return Line(work, summary(ours, digits), against, summary(theirs, digits), ratio, target)


def geometric_mean(pairs):
    """Of the ratios of means of paired runs, and it with its standard error as text."""
    ratio = np.exp(np.mean([np.log(np.mean(ours) / np.mean(theirs)) for ours, theirs in pairs]))
    variances = [np.var(a / np.mean(a) - b / np.mean(b), ddof=1) / len(a) for a, b in pairs]
    return ratio, f"{ratio:.2f} ± {ratio * np.sqrt(sum(variances)) / len(pairs):.2f}"
