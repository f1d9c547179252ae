"""LinUCB on a catalogue: the exact argmax of mean + width × deviation, evaluated lazily.

A row's last known deviation under the `Ceiling` bounds its present one. If the posterior mean has
moved by at most ρ since a shortlist was made, a row's bound has risen by at most ρ × its length.
Each shortlist keeps the rows of the list before it that could then reach a floor, with ρ set so
that about an eighth do. A list answers only while the mean is within its ρ and the best value found
is above its floor. The width may fall; if it rises, the lists are made again.
"""

import math
from typing import NamedTuple

from manyarms.kernels.compiler import inner
from manyarms.kernels.gaussian import project
from manyarms.kernels.rules.reach import Dial, setting_at
from manyarms.kernels.simd import dot
from manyarms.kernels.simulation.ceiling import NORM, Ceiling, bound_of, replace_if_due
from manyarms.kernels.simulation.loop import copy_features
from manyarms.protocols import Codes, Floats, Ints

LISTS = 8
SAMPLED = 32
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
    ceiling: Ceiling

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
        level, width = 0, setting_at(self.width, number)
        if len(self.ceiling.covariance):
            _mind_ceiling(self, number)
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
                    copy_features(self.numbers, row, weights)
                    deviation = math.sqrt(project(self.belief, weights, context)[1])
                    if len(self.ceiling.covariance):
                        _renew(self, row, context, weights)
                    else:
                        self.deviations[row] = bound_of(self.ceiling, deviation, 0.0)
                    value += width * deviation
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


@inner
def _drift(state: UpperBounds, level: int) -> float:
    squares = 0.0
    for column in range(len(state.scales)):
        step = state.mean[0, column] - state.centres[level, column]
        squares += (step * state.scales[column]) ** 2
    return math.sqrt(squares)


@inner
def _renew(state: UpperBounds, row: int, context: Floats, scratch: Floats) -> float:
    """Lower what is known of a row's deviation, and return that."""
    copy_features(state.numbers, row, scratch)
    deviation = math.sqrt(project(state.ceiling.belief, scratch, context)[1])
    state.deviations[row] = bound_of(state.ceiling, deviation, state.lengths[row])
    return float(state.deviations[row])


@inner
def _mind_ceiling(state: UpperBounds, number: int) -> None:
    """If the ceiling must be replaced, loosen the deviations so that they hold under the new."""
    growth = replace_if_due(state.ceiling, state.belief, state.scales, state.sizes[0], number)
    if growth:
        state.radii[1] = -1
        for row in range(len(state.deviations)):
            length = state.lengths[row]
            kept, widest = growth * state.deviations[row], state.ceiling.facts[NORM] * length
            state.deviations[row] = bound_of(
                state.ceiling, kept if kept < widest else widest, length
            )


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
