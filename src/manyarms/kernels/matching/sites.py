"""A bounded table of past results with their EP sites, and the schedule for refitting them.

Results with equal features share a row. When the table is full, a row that says little about its
own score gives way. Its site stays in the belief, as it last was.
"""

import math
from typing import NamedTuple

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.protocols import Floats

FACTS = 8
TRIALS, PRECISION, PULL, REWARD, MEAN, VARIANCE, DRIFT, KEY = range(FACTS)
"""Rows of `facts`: the trials; the site exp(pull·s − precision·s²/2) on the score s; the mean
reward; the score's mean and variance at the last fit; how many standard deviations repeats may have
moved the belief since then; and a hash of the features."""

COUNTERS = 7
COUNT, PACE, OWED, SAVED, RESULTS, NEXT_DUE, NEXT_OUT = range(COUNTERS)
"""Entries of `counters`: the rows in use; the passes over them that a move of 1 calls for; the
refits called for and those allowed, so far unspent; the results so far, less forgetting; and where
refits and evictions have got to."""

REFITS_A_RESULT = 64
"""The most refits for each result, averaged over all results so far."""
MOST_PASSES = 3
"""The most passes over the table after any one result."""
_EVICTION_CANDIDATES = 8
_MOVE_OF_TIME = 1.0
# A table with fewer rows gets as many refits as one of this size, since they cost little.
_SMALL_TABLE = 64


class Sites(NamedTuple):
    """The table's arrays. The last row of `rows` and `facts` holds the result being learnt."""

    rows: Floats
    """(capacity + 1) × parameters."""
    facts: Floats
    """`FACTS` × (capacity + 1)."""
    counters: Floats


@lean_kernel
def stage(
    sites: Sites, numbers: Floats, context: Floats | None, reward: float, trials: float
) -> int:
    """Write a result with an empty site to the scratch place, and return that place."""
    rows, last, width = sites.rows, len(sites.rows) - 1, len(numbers)
    for column in range(width):
        rows[last, column] = numbers[column]
    if context is not None:
        for block in range(len(context)):
            for column in range(width):
                rows[last, (block + 1) * width + column] = context[block] * numbers[column]
    for fact in range(FACTS):
        sites.facts[fact, last] = 0
    sites.facts[REWARD, last], sites.facts[TRIALS, last] = reward, trials
    return last


@inner
def _equal_row(sites: Sites) -> int:
    """The row with the staged features, or -1. It sets the staged key."""
    rows, facts, last = sites.rows, sites.facts, len(sites.rows) - 1
    key = 0.0
    for column in range(rows.shape[1]):
        key += rows[last, column] / (column + 2.718281828459045)
    facts[KEY, last] = key
    for row in range(int(sites.counters[COUNT])):
        if facts[KEY, row] == key:
            equal = True
            for column in range(rows.shape[1]):
                equal &= rows[row, column] == rows[last, column]
            if equal:
                return row
    return -1


@inner
def _leverage(facts: Floats, row: int) -> float:
    """The share of its score's precision that a row supplies."""
    return float(abs(facts[PRECISION, row]) * facts[VARIANCE, row])


@inner
def _vacancy(sites: Sites) -> int:
    """The table's row for the staged result: a free one, or the least in leverage of a few."""
    counters, last = sites.counters, len(sites.rows) - 1
    if counters[COUNT] < last:
        counters[COUNT] += 1
        return int(counters[COUNT]) - 1
    least, row = last, int(counters[NEXT_OUT])
    for _ in range(_EVICTION_CANDIDATES):
        row = row + 1 if row + 1 < last else 0
        if _leverage(sites.facts, row) < _leverage(sites.facts, least):
            least = row
    counters[NEXT_OUT] = row
    return least


@lean_kernel
def keep_staged(sites: Sites, moved: float) -> int:
    """Put the staged result in the table. Returns the earlier row that it joined, or -1."""
    rows, facts, last = sites.rows, sites.facts, len(sites.rows) - 1
    if facts[TRIALS, last] == 0:
        return -1
    row = _equal_row(sites)
    if row >= 0:
        total = facts[REWARD, row] * facts[TRIALS, row] + facts[REWARD, last] * facts[TRIALS, last]
        for fact in range(PULL + 1):
            facts[fact, row] += facts[fact, last]
        facts[REWARD, row] = total / facts[TRIALS, row]
        facts[MEAN, row], facts[VARIANCE, row] = facts[MEAN, last], facts[VARIANCE, last]
        facts[DRIFT, row] += math.sqrt(moved)
        return row
    row = _vacancy(sites)
    for column in range(rows.shape[1]):
        rows[row, column] = rows[last, column]
    for fact in range(FACTS):
        facts[fact, row] = facts[fact, last]
    return -1


@lean_kernel
def keep_each(sites: Sites, rows: Floats, facts: Floats) -> None:
    """Put rows whose sites are in the belief already in the table."""
    for row in range(len(rows)):
        last = stage(sites, rows[row], None, 0.0, 0.0)
        for fact in range(FACTS):
            sites.facts[fact, last] = facts[fact, row]
        keep_staged(sites, 0.0)


@lean_kernel
def owe(sites: Sites, moved: float) -> int:
    """Count a result that moved the belief this far. Returns how many refits to make now."""
    counters = sites.counters
    most = MOST_PASSES * counters[COUNT]
    counters[RESULTS] += 1
    # Many slight moves in one direction go further than their sum, so time alone counts too.
    passes = counters[PACE] * (min(moved, MOST_PASSES) + _MOVE_OF_TIME / counters[RESULTS])
    counters[OWED] = min(counters[OWED] + passes * max(counters[COUNT], _SMALL_TABLE), most)
    counters[SAVED] += REFITS_A_RESULT
    refits = int(min(counters[OWED], counters[SAVED]))
    counters[OWED] -= refits
    counters[SAVED] -= refits
    return refits


@lean_kernel
def next_due(sites: Sites) -> int:
    """The row to refit next, in round-robin order."""
    row = int(sites.counters[NEXT_DUE])
    sites.counters[NEXT_DUE] = row + 1 if row + 1 < sites.counters[COUNT] else 0
    return row
