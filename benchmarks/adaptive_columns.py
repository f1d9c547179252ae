"""The default model screening tables of continuous columns."""

from functools import cached_property, partial

import numpy as np
import polars as pl

from benchmarks.catalogues import REGRESSORS, Forest, Ours, Peer, Table, hits, screen, summary
from benchmarks.harness import Line

TITLE = "The default model: screening continuous columns"
METHOD = """Hits, as means ± standard errors, with no `horizon`.
Above 1,000 rows there are 10 batches
of 10 and a hit is one of the true top 40; otherwise 5 batches, and the top 20. The real tables come
with scikit-learn; for wine the reward is colour intensity, and for breast cancer the texture's
error. Rivals get standardised columns. The peer is the better of two `bayesianbandits` regressors,
with a draw per choice; the forest is scikit-learn's default, and greedy. There are 30 seeds on real
tables, 10 on generated ones and 5 for the forest. The model's constants were chosen on tables that
include these real ones and generated ones like these, with other seeds."""


class Numbers(Table):
    @cached_property
    def one_hot(self):
        """With no levels to spread out: an intercept and the standardised columns."""
        numbers = self.factors.to_numpy()
        return np.column_stack(
            [np.ones(len(numbers)), (numbers - numbers.mean(0)) / numbers.std(0)]
        )

    @property
    def plan(self):
        return (10, 10, 40) if len(self.rewards) > 1000 else (10, 5, 20)


class DensePeer(Peer):
    def choose(self, n):
        features, chosen = self.table.one_hot, []
        for weights in self.fitted().sample(np.eye(features.shape[1]), size=n):
            chosen.append(np.where(self.untried, features @ weights, -np.inf).argmax())
            self.untried[chosen[-1]] = False
        return np.array(chosen)


def tables():
    from sklearn import datasets

    yield "diabetes", *datasets.load_diabetes(return_X_y=True)
    for name, load, column in (
        ("wine", datasets.load_wine, 9),
        ("breast cancer", datasets.load_breast_cancer, 11),
    ):
        yield name, np.delete(load().data, column, axis=1), load().data[:, column]
    yield "Friedman's first", *datasets.make_friedman1(4000, 20, noise=1, random_state=1)
    rng = np.random.default_rng(1)
    traits, noise = rng.normal(size=(4000, 100)), rng.normal(size=4000)
    peak = np.exp(0.2 * noise - np.square(traits[:, :4] - 0.4).sum(axis=1) / 3)
    yield "a peak in 4 columns", traits[:, :50], peak
    yield "the same, log-normal columns", np.exp(1.5 * traits[:, :50]), peak
    yield "linear", traits, traits @ rng.normal(size=100) + 3 * noise


def _hits(table, policy, runs):
    seeds = range(1000, 1000 + runs)
    return np.array([hits(table, screen(table, policy(table, s, once=True), s)) for s in seeds])


def measure(data):
    for name, numbers, rewards in tables():
        table, runs = Numbers(pl.DataFrame(numbers), rewards), 30 if len(rewards) < 1000 else 10
        ours, work = _hits(table, Ours, runs), f"{name}, {len(rewards):,} × {numbers.shape[1]}"
        peers = (_hits(table, partial(DensePeer, regressor=kind), runs) for kind in REGRESSORS)
        rivals = {"bayesianbandits": max(peers, key=np.mean), "forest": _hits(table, Forest, 5)}
        for rival, theirs in rivals.items():
            yield Line(
                work, summary(ours, 1), rival, summary(theirs, 1), ours.mean() / theirs.mean()
            )
