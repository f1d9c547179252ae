"""LinUCB on a catalogue: the exact argmax of mean + width × deviation, evaluated lazily.

Under Gaussian noise a row's deviation never grows, so its last known value bounds it. If the
posterior mean has moved by at most ρ since a shortlist was made, a row's bound has risen by at most
ρ × its length. Each shortlist keeps the rows of the list before it that could then reach a floor,
with ρ set so that about an eighth do. A list answers only while the mean is within its ρ and the
best value found is above its floor. The width may fall; if it rises, the lists are made again.
"""

import math
from typing import NamedTuple

from manyarms.kernels.compiler import inner
from manyarms.kernels.gaussian import project
from manyarms.kernels.rules.reach import Dial, setting_at
from manyarms.kernels.simd import dot
from manyarms.kernels.simulation.loop import copy_features
from manyarms.protocols import Codes, Floats, Ints

LISTS = 8
SAMPLED = 32
ROUNDING = 1 + 1e-9
"""A deviation that should not grow may do so by this factor."""
_RANK = SAMPLED // 8
# The floor lies this share of ρ × the winner's length below the winner's value.
_MARGIN = 0.4
# A deviation is worked out afresh if a fall of this share would take its row off a list.
_LIKELY_FALL = 0.5


class UpperBounds(NamedTuple):
    numbers: Floats
    belief: Floats
    mean: Floats
    """A view into `belief`, as one row."""
    sign: float
    width: Dial
    scales: Floats
    """Each column's size. Lengths are measured with it, so that units do not slow the search."""
    lengths: Floats
    deviations: Floats
    """At least each row's posterior standard deviation."""
    expected: Floats
    """Scratch: the mean of each row of the list last read."""
    key: Ints
    """Unused, as nothing is random."""
    entries: Floats
    """Scratch: the ρ at which each sampled row would enter a list."""
    lists: Codes
    sizes: Ints
    centres: Floats
    """The mean when each list was made."""
    radii: Floats
    """Each list's ρ, or -1 if it was not made."""
    floors: Floats
    last_width: Floats

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
        level, width = 0, setting_at(self.width, number)
        if width > self.last_width[0]:
            self.radii[1] = -1
        self.last_width[0] = width
        while level + 1 < LISTS and _drift(self, level + 1) <= self.radii[level + 1]:
            level += 1
        while True:
            winner, best = 0, -math.inf
            for place in range(self.sizes[level]):
                row = self.lists[level, place]
                self.expected[place] = value = self.sign * dot(self.numbers, row, self.mean, 0)
                if value + width * self.deviations[row] > best:
                    value += width * _renew(self, row, context, weights)
                    if value > best:
                        winner, best = row, value
            read = level
            for outer in range(read, 0, -1):
                if best < self.floors[outer]:
                    level = outer - 1
            if level == read:
                break
        while level + 1 < LISTS:
            level += 1
            self.radii[level] = -1
            if self.sizes[level - 1] < 2 * SAMPLED:
                break
            _shorten(self, level, best, _MARGIN * self.lengths[winner], context, weights)
        return winner


class FreshUpperBounds(NamedTuple):
    """For a belief whose deviations can grow. Each round bounds them by the root's norm."""

    numbers: Floats
    belief: Floats
    mean: Floats
    sign: float
    width: Dial
    scales: Floats
    lengths: Floats
    deviations: Floats
    expected: Floats
    key: Ints
    rows: Codes
    """The eligible ones."""

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
        squares, leader, width = 0.0, 0, setting_at(self.width, number)
        for row in range(len(self.scales)):
            for column in range(len(self.scales)):
                squares += (self.belief[row, column] * self.scales[column]) ** 2
        for place in range(len(self.rows)):
            self.expected[place] = self.sign * dot(self.numbers, self.rows[place], self.mean, 0)
            if self.expected[place] > self.expected[leader]:
                leader = place
        reach, winner = width * math.sqrt(squares) * ROUNDING, self.rows[leader]
        best = self.expected[leader] + width * _renew(self, winner, context, weights)
        for place in range(len(self.rows)):
            row = self.rows[place]
            if self.expected[place] + reach * self.lengths[row] > best:
                value = self.expected[place] + width * _renew(self, row, context, weights)
                if value > best:
                    winner, best = row, value
        return int(winner)


@inner
def _drift(state: UpperBounds, level: int) -> float:
    squares = 0.0
    for column in range(len(state.scales)):
        step = state.mean[0, column] - state.centres[level, column]
        squares += (step * state.scales[column]) ** 2
    return math.sqrt(squares)


@inner
def _renew(
    state: UpperBounds | FreshUpperBounds, row: int, context: Floats, scratch: Floats
) -> float:
    copy_features(state.numbers, row, scratch)
    deviation = math.sqrt(project(state.belief, scratch, context)[1])
    state.deviations[row] = deviation * ROUNDING
    return deviation


@inner
def _shorten(
    state: UpperBounds, level: int, best: float, margin: float, context: Floats, scratch: Floats
) -> None:
    """Make list `level` from the one before it, which has just been read."""
    count, entries = state.sizes[level - 1], state.entries
    for taken in range(SAMPLED):
        place = taken * count // SAMPLED
        row = state.lists[level - 1, place]
        value = state.expected[place] + state.last_width[0] * _renew(state, row, context, scratch)
        entry = max(best - value, 0.0) / (state.lengths[row] + margin + 1e-300)
        while taken and entries[taken - 1] > entry:
            entries[taken] = entries[taken - 1]
            taken -= 1
        entries[taken] = entry
    radius, size = entries[_RANK], 0
    floor = best - radius * margin
    for place in range(count):
        row, expected = state.lists[level - 1, place], state.expected[place]
        bonus, needed = (
            state.last_width[0] * state.deviations[row],
            floor - radius * state.lengths[row],
        )
        if expected + bonus * (1 - _LIKELY_FALL) < needed <= expected + bonus:
            bonus = state.last_width[0] * _renew(state, row, context, scratch)
        state.lists[level, size], state.expected[size] = row, expected
        size += expected + bonus >= needed
    state.sizes[level], state.radii[level], state.floors[level] = size, radius, floor
    for column in range(len(state.scales)):
        state.centres[level, column] = state.mean[0, column]
