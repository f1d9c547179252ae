"""The default model's mistakes on classification tables, played as bandits with contexts."""

from functools import partial

import numpy as np

from benchmarks import labelled
from benchmarks.catalogues import geometric_mean, summary
from benchmarks.harness import Line

TITLE = "The default model: contexts"
METHOD = """
Mistakes, as means ± standard errors; lower is better. Each row is a context, each label an arm,
and the right label earns 1. A run is 3,000 shuffled rows, or all of a smaller table. manyarms gets
the raw columns as a dict, and rivals get standardised numbers and one-hot categories. Each line
shows the best of three rivals, none tuned per table. LinUCB has a ridge model for each arm and a
width of 0.5. Trees are ten extra trees an arm, refitted as the log grows by 15%; a draw is the mean
of three, plus Beta(1, 1 + the arm's plays). Vowpal Wabbit is `--cb_explore_adf -q ca --squarecb`.
Seeds count up from 1,000: 4 on tables of over 1,000 rows, and 10 on the others. The model's
constants were chosen on the first five tables, with other seeds; but these seeds bore on one prior,
so they are not wholly held out. The last three tables are: two come with scikit-learn, and clusters
is from its `make_classification`.
"""
BINARY = partial(labelled.Ours, binary=True)


def mistakes(seed, name, data=None, policy=labelled.Ours, rounds=labelled.ROUNDS):
    return labelled.play(labelled.table(name, data), seed, policy, rounds).mistakes


def _line(work, ours, against, theirs, target=None):
    ratio = ours.mean() / theirs.mean()
    return Line(work, summary(ours, 0), against, summary(theirs, 0), ratio, target, True)


def _mean_line(work, pairs, against, target):
    ratio, text = geometric_mean(pairs)
    return Line(f"geometric mean of {work}", text, against, "1", ratio, target, True)


def lines(group, names, data, target, first_seed=1000, rounds=labelled.ROUNDS):
    policies = {"plain": labelled.Ours, "binary": BINARY, **labelled.RIVALS}
    to_rival, to_plain = [], []
    for name in names:
        count = 4 if len(labelled.table(name, data).labels) > 1000 else 10
        seeds = range(first_seed, first_seed + count)
        runs = {
            label: np.array([mistakes(seed, name, data, policy, rounds) for seed in seeds])
            for label, policy in policies.items()
        }
        _, best = min((runs[rival].mean(), rival) for rival in labelled.RIVALS)
        to_rival.append((runs["plain"], runs[best]))
        to_plain.append((runs["binary"], runs["plain"]))
        yield _line(name, runs["plain"], best, runs[best], 1.1)
        yield _line(f"{name}, `binary=True`", runs["binary"], best, runs[best], 1.1)
    yield _mean_line(group, to_rival, "the best rival", target)
    yield _mean_line(f"{group}, `binary=True`", to_plain, "leaving it out", 1)


def measure(data):
    if data:
        yield from lines("the five", labelled.FIVE, data, 0.8)
    yield from lines("the three held out", labelled.HELD_OUT, data, None)
