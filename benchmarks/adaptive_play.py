"""The default model's regret on tables whose rows may be played again and again."""

from functools import partial

import numpy as np

from benchmarks import catalogues
from benchmarks.catalogues import Ours, Peer, geometric_mean, relative_regret, summary
from benchmarks.harness import Line

TITLE = "The default model: repeated play"
METHOD = """
Regret as a share of uniform play's, as means ± standard errors; lower is better. There are 40
batches of 50, the first at random, with Gaussian noise of half the rewards' standard deviation.
The peer is as in screening, the better of two regressors on each line. Seeds count up from
1,000: 20 on the two large tables, 30 on the small and 10 on generated ones. The model's constants
were chosen on these real tables with other seeds, and on these generated tables with other noise.
"""
_FIRST_SEED = 1000
_TARGETS = {"given `horizon`": (2000, 0.85), "with no `horizon`": (None, 1.0)}


def _regrets(tables, policy):
    runs = enumerate(tables, _FIRST_SEED)
    return np.array([relative_regret(table, policy(table, seed), seed) for seed, table in runs])


def _peer(tables):
    peers = (partial(Peer, once=False, regressor=name) for name in catalogues.REGRESSORS)
    return min((_regrets(tables, peer) for peer in peers), key=np.mean)


def _line(work, ours, peer):
    return Line(work, summary(ours, 3), "the peer", summary(peer, 3), ours.mean() / peer.mean())


def measure(data):
    pairs = {label: [] for label in _TARGETS}
    for name in catalogues.REAL if data else ():
        table = catalogues.real(data, name)
        tables = [table] * (20 if len(table.rewards) > 20_000 else 30)
        peer = _peer(tables)
        for label, (horizon, _) in _TARGETS.items():
            ours = _regrets(tables, partial(Ours, horizon=horizon))
            pairs[label].append((ours, peer))
            yield _line(f"{name}, {label}", ours, peer)
    for label in pairs if data else ():
        ratio, text = geometric_mean(pairs[label])
        work = f"geometric mean of the five, {label}"
        yield Line(work, text, "the peer", "1", ratio, _TARGETS[label][1], lower_is_better=True)
    for kind in catalogues.GENERATED:
        tables = [catalogues.generated(kind, _FIRST_SEED + run) for run in range(10)]
        ours = _regrets(tables, partial(Ours, horizon=2000))
        yield _line(f"generated, {kind}", ours, _peer(tables))
