"""Classification tables as bandits: a row is a context, and the right label earns 1."""

import time
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks.wabbit import Wabbit, features

FIVE = ("digits", "letter", "mushroom", "satimage", "shuttle")
HELD_OUT = ("wine", "breast_cancer", "clusters")
ROUNDS = 3000


@dataclass
class Labelled:
    columns: pl.DataFrame
    labels: np.ndarray
    """Numbered from 0."""

    @property
    def arms(self):
        return int(self.labels.max()) + 1

    @cached_property
    def standardised(self):
        """Standardised numbers and one-hot categories."""
        numbers = pl.selectors.numeric()
        scaled = self.columns.with_columns(((numbers - numbers.mean()) / numbers.std()).fill_nan(0))
        return scaled.to_dummies(pl.selectors.string()).to_numpy().astype(float)


@cache
def table(name, data=None):
    from sklearn import datasets

    if name == "clusters":
        numbers, labels = datasets.make_classification(
            6000, 16, n_informative=6, n_classes=5, class_sep=1.5, scale=None, random_state=1
        )
    elif name == "digits" or name in HELD_OUT:
        numbers, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    else:
        frame = pl.read_csv(data / "contexts" / f"{name}.csv", infer_schema_length=None)
        numbers, labels = frame.drop("label"), frame["label"].to_numpy()
    return Labelled(pl.DataFrame(numbers), np.unique(labels, return_inverse=True)[1])


class Ours:
    """`contexts` gives some rows in the form that the policy takes, and is never timed."""

    def __init__(self, table, seed, binary=False):
        self.table, self.names = table, [f"label {arm}" for arm in range(table.arms)]
        self.bandit = ma.Bandit(ma.Catalogue(self.names), ma.Adaptive(binary), seed=seed)

    def contexts(self, rows):
        return self.table.columns[rows].to_dicts()

    def choose(self, context):
        return self.names.index(self.bandit.choose(context=context))

    def observe(self, context, arm, reward):
        self.bandit.observe(self.names[arm], reward, context=context)


class LinUcb:
    """A ridge model for each arm, with an intercept and a width of 0.5."""

    def __init__(self, table, seed):
        self.table, size = table, table.standardised.shape[1] + 1
        self.inverses = np.tile(np.eye(size), (table.arms, 1, 1))
        self.weights, self.rng = np.zeros((table.arms, size)), np.random.default_rng([seed, 1])

    def contexts(self, rows):
        return np.column_stack([np.ones(len(rows)), self.table.standardised[rows]])

    def choose(self, context):
        bounds = self.weights @ context + 0.5 * np.sqrt(self.inverses @ context @ context)
        return (bounds + 1e-9 * self.rng.random(len(bounds))).argmax()

    def observe(self, context, arm, reward):
        spread = self.inverses[arm] @ context
        gain = spread / (1 + spread @ context)
        self.weights[arm] += gain * (reward - self.weights[arm] @ context)
        self.inverses[arm] -= np.outer(gain, spread)


class Trees:
    """Ten extra trees an arm. A draw is the mean of three, plus Beta(1, 1 + the arm's plays)."""

    def __init__(self, table, seed):
        self.table, self.rng = table, np.random.default_rng([seed, 1])
        self.log, self.plays, self.refit_due = [], np.zeros(table.arms), table.arms

    def contexts(self, rows):
        """Positions in the run. Each refit predicts all later rows in one call, for speed."""
        self.numbers = self.table.standardised[rows].astype(np.float32)
        self.predictions = np.zeros((len(rows), self.table.arms, 10))
        return range(len(rows))

    def choose(self, context):
        three = self.predictions[context][:, self.rng.permutation(10)[:3]]
        return (three.mean(axis=1) + self.rng.beta(1, 1 + self.plays)).argmax()

    def observe(self, context, arm, reward):
        self.log.append((context, arm, reward))
        self.plays[arm] += 1
        if len(self.log) >= self.refit_due:
            self.refit_due = 1.15 * len(self.log)
            self._refit()

    def _refit(self):
        from sklearn.tree import ExtraTreeRegressor

        rows, arms, rewards = map(np.array, zip(*self.log, strict=True))
        tree = ExtraTreeRegressor(random_state=np.random.RandomState(self.rng.integers(2**32)))
        for arm in np.unique(arms):
            played = arms == arm
            for predictions in self.predictions[len(rows) :, arm].T:
                tree.fit(self.numbers[rows[played]], rewards[played], check_input=False)
                predictions[:] = tree.predict(self.numbers[len(rows) :], check_input=False)


class SquareCb:
    """Vowpal Wabbit, with an indicator for each arm."""

    def __init__(self, table, seed):
        self.table, self.arms = table, range(table.arms)
        self.wabbit = Wabbit([f"|a arm{arm}" for arm in self.arms], seed)
        self.rng, self.chance = np.random.default_rng([seed, 1]), 1.0

    def contexts(self, rows):
        return [f"|c {features(dict(enumerate(row)))}" for row in self.table.standardised[rows]]

    def choose(self, context):
        chances = self.wabbit.chances(context, self.arms)
        totals = chances.cumsum()
        arm = int(totals.searchsorted(self.rng.random() * totals[-1]))
        self.chance = chances[arm]
        return arm

    def observe(self, context, arm, reward):
        self.wabbit.learn(context, arm, reward, self.chance, self.arms)


RIVALS = {"LinUCB": LinUcb, "trees": Trees, "Vowpal Wabbit": SquareCb}


class Run(NamedTuple):
    mistakes: int
    seconds_a_round: float


def play(table, seed, policy=Ours, rounds=ROUNDS):
    """Up to `rounds` shuffled rows, each once."""
    rows = np.random.default_rng(seed).permutation(len(table.labels))[:rounds]
    player = policy(table, seed)
    contexts, mistakes, start = player.contexts(rows), 0, time.process_time()
    for context, label in zip(contexts, table.labels[rows].tolist(), strict=True):
        arm = player.choose(context)
        player.observe(context, arm, float(arm == label))
        mistakes += int(arm != label)
    return Run(mistakes, (time.process_time() - start) / len(rows))
