"""Choices among candidates whose scores are independent normals, and the chance of each choice.

`moments` is contexts × moods × 2 × candidates: means, then variances. The second mood, if there is
one, is that of a draw that puts untried actions first.
"""

import math

import numpy as np

from manyarms.kernels.adaptive.pool import own_stream
from manyarms.kernels.compiler import inner, kernel
from manyarms.kernels.random import normal, start
from manyarms.protocols import Floats, Ints

_REACH = 5.0
"""In standard deviations. A candidate that could place only by straying further is passed over."""
_LEAST_SD = 1e-9  # breaks ties at random
_FEWEST_DRAWS = 16  # for a mood, however rare it is
_MEAN, _SD, _HOPE = range(3)


@inner
def _place(values: Floats, who: Ints, value: float, candidate: int) -> None:
    """Put a value in a falling list, in place of the last, which it must exceed."""
    at = len(values) - 1
    while at and values[at - 1] < value:
        values[at], who[at] = values[at - 1], who[at - 1]
        at -= 1
    values[at], who[at] = value, candidate


@kernel
def _contenders(moments: Floats, sign: float, places: int) -> tuple[Ints, Floats]:
    """The candidates that may take one of so many places, the most hopeful first; and for each,
    its mean and standard deviation, both times `sign`, and the most that it may score."""
    sds = np.empty(moments.shape[1])
    for candidate in range(len(sds)):
        sds[candidate] = max(math.sqrt(moments[1, candidate]), _LEAST_SD)
    sure, who = np.full(places, -np.inf), np.empty(places, np.int64)
    for candidate in range(len(sds)):
        least = sign * moments[0, candidate] - _REACH * sds[candidate]
        if least > sure[-1]:
            _place(sure, who, least, candidate)
    kept, falling, count = np.empty(len(sds), np.int64), np.empty(len(sds)), 0
    for candidate in range(len(sds)):
        hope = sign * moments[0, candidate] + _REACH * sds[candidate]
        if not hope < sure[-1]:
            kept[count], falling[count], count = candidate, -hope, count + 1
    order, table = np.argsort(falling[:count], kind="mergesort"), np.empty((count, 3))
    for at, old in enumerate(order):
        table[at, _MEAN], table[at, _SD] = sign * moments[0, kept[old]], sign * sds[kept[old]]
        table[at, _HOPE], order[at] = -falling[old], kept[old]
    return order, table


@inner
def _rank(table: Floats, keys: Ints, order: Ints, stream: int, values: Floats, who: Ints) -> None:
    """The leading scores of one draw, and their contenders."""
    for at in range(len(values)):
        values[at], who[at] = -np.inf, -1
    for at in range(len(table)):
        if table[at, _HOPE] < values[-1]:
            break
        value = table[at, _MEAN] + table[at, _SD] * normal(start(stream, keys[order[at]]))[1]
        if value > values[-1]:
            _place(values, who, value, at)


@inner
def _beyond(deviations: float) -> float:
    return 0.0 if deviations > 12 else math.erfc(deviations * 0.5**0.5) / 2


@inner
def _chance(table: Floats, at: int, first: int, last: int, values: Floats, who: Ints) -> float:
    """That a contender takes a place from `first` to `last`, given the others' scores."""
    rank = 0
    while rank < len(who) and who[rank] != at:
        rank += 1
    above = values[first - 1 + (rank < first)] if first else np.inf
    mean, sd = table[at, _MEAN], abs(table[at, _SD])
    high, low = (above - mean) / sd, (values[last + (rank <= last)] - mean) / sd
    return _beyond(low) - _beyond(high) if low > 0 else _beyond(-high) - _beyond(-low)


@kernel
def contest(
    moments: Floats,
    keys: Ints,
    sign: float,
    venture: float,
    key: int,
    numbers: Ints,
    ends: Ints,
    slate: bool,
    draws: int,
    other_key: int,
    found: Ints,
    chances: Floats,
) -> None:
    """Fill each row of `found` with the leaders of one draw, whose number is in `numbers`.

    The rows before `ends[c]`, and after those of the contexts before it, are in context c. A
    `sign` of -1 puts low scores first.

    If there are `draws`, a leader's entry in `chances` is its exact chance given the scores of all
    the others, averaged over so many draws of those, the real one among them. The draws are
    exchangeable, so 1{chosen} ÷ that has a mean of 1, less the chance that none of them leaves the
    candidate any room. For a true chance p, that is at most (1 − p)^draws. In a `slate` it is the
    chance of its own place, and otherwise that of a place at random.
    """
    size, moods, row = found.shape[1], moments.shape[1], 0
    values = np.empty((moods, draws + 1, size + 1))
    who, counts = np.empty(values.shape, np.int64), np.empty(moods, np.int64)
    shares = np.array([1.0 - abs(venture) * (moods - 1), abs(venture)])
    seats = np.empty((moods, len(keys) if draws else 0), np.int64)
    for context in range(len(ends)):
        fields = [_contenders(moments[context, mood], sign, size + 1) for mood in range(moods)]
        for mood in range(moods if draws else 0):
            order, table = fields[mood]
            seats[mood] = -1
            for at in range(len(order)):
                seats[mood, order[at]] = at
            counts[mood] = min(max(round(shares[mood] * draws), _FEWEST_DRAWS), draws)
            for draw in range(1, counts[mood] + 1):
                stream = own_stream(other_key, (numbers[row] * moods + mood) * draws + draw, 0.0)[0]
                _rank(table, keys, order, stream, values[mood, draw], who[mood, draw])
        while row < ends[context]:
            stream, venturing = own_stream(key, numbers[row], venture)
            real = 1 if venturing and moods > 1 else 0
            order, table = fields[real]
            _rank(table, keys, order, stream, values[real, 0], who[real, 0])
            for place in range(size):
                found[row, place] = order[who[real, 0, place]]
                first, last, total = place if slate else 0, place if slate else size - 1, 0.0
                for mood in range(moods if draws else 0):
                    at, table, skip = seats[mood, found[row, place]], fields[mood][1], mood != real
                    for draw in range(skip, counts[mood] + skip if at >= 0 else 0):
                        chance = _chance(
                            table, at, first, last, values[mood, draw], who[mood, draw]
                        )
                        total += chance * shares[mood] / counts[mood]
                chances[row, place] = min(total / (last - first + 1), 1.0)
            row += 1
