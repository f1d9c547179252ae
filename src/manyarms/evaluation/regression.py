"""The reward model of the doubly robust estimate: shrunken cell means, cross-fitted."""

from typing import NamedTuple

import numpy as np

from manyarms.protocols import Bools, Floats, Ints

_FOLDS = 5


class Target(NamedTuple):
    """A policy: in context group `group[i]` it plays `action[i]` with `probability[i]`."""

    group: Ints
    action: Ints
    probability: Floats
    group_of_row: Ints


class Fitted(NamedTuple):
    """Predicted rewards, each from a fit that did not see its row."""

    logged: Floats
    """For each row, that of the action that was played."""
    target: Floats
    """For each row, that of the target policy in its context."""
    spread: float
    """How far apart the best and the worst action's predictions lie."""


def cross_fit(actions: Ints, rewards: Floats, contexts: list[Ints], target: Target) -> Fitted:
    """Fit effects of each context column, of the action, and of the action in each column."""
    count = len(rewards)
    width = int(max(actions.max(), target.action.max())) + 1
    folds = np.random.default_rng(0).permutation(count) % _FOLDS
    logged, expected, spread = np.empty(count), np.empty(count), 0.0
    # A table with more cells than the log has rows would be shrunk to nothing.
    crossed = [np.zeros(count, np.int64), *(c for c in contexts if width * (c.max() + 1) <= count)]
    for fold in range(_FOLDS):
        held = folds == fold
        common = np.full(count, rewards[~held].mean())
        for column in contexts:
            common += _effects(column, int(column.max()) + 1, rewards - common, ~held)[column]
        played, planned = common.copy(), common[held]
        for column in crossed:
            levels = int(column.max()) + 1
            cells = column * width + actions
            table = _effects(cells, levels * width, rewards - played, ~held)
            played += table[cells]
            planned += _under(target, table.reshape(levels, width), column, held)
            spread += float(np.ptp(table)) / _FOLDS
        logged[held], expected[held] = played[held], planned
    return Fitted(logged, expected, spread)


def _effects(cells: Ints, size: int, residuals: Floats, used: Bools) -> Floats:
    """Each cell's mean residual, shrunk by the variances of a one-way analysis."""
    cells, residuals = cells[used], residuals[used]
    counts, sums = np.bincount(cells, minlength=size), np.bincount(cells, residuals, size)
    filled = counts > 0
    explained, occupied = np.sum(sums[filled] ** 2 / counts[filled]), np.count_nonzero(filled)
    if occupied == len(cells):
        return np.zeros(size)
    noise = max(np.square(residuals).sum() - explained, 0.0) / (len(cells) - occupied)
    signal = (explained - occupied * noise) / len(cells)
    if signal <= 0:
        return np.zeros(size)
    return np.divide(sums, counts + noise / signal, out=np.zeros(size), where=filled)


def _under(target: Target, table: Floats, column: Ints, rows: Bools) -> Floats:
    """The mean of `table[level, action]` over the target's actions, for each of `rows`."""
    groups = int(target.group_of_row.max()) + 1
    # One sum for each pair of a group and a level that occurs. `target.group` is sorted.
    pairs, pair_of_row = np.unique(
        target.group_of_row[rows] * len(table) + column[rows], return_inverse=True
    )
    group, level = np.divmod(pairs, len(table))
    starts = np.searchsorted(target.group, np.arange(groups + 1))
    sizes = np.diff(starts)[group]
    pair = np.repeat(np.arange(len(pairs)), sizes)
    entry = np.arange(len(pair)) + (starts[group] - np.cumsum(sizes) + sizes)[pair]
    terms = table[level[pair], target.action[entry]] * target.probability[entry]
    return np.asarray(np.bincount(pair, terms, len(pairs)), np.float64)[pair_of_row]
