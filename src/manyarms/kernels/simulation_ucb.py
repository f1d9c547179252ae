"""LinUCB on a catalogue: the exact argmax of mean + width × deviation, evaluated lazily.

A row's deviation never grows, so its last known value bounds it. If the posterior mean has moved
by at most ρ since a shortlist was made, a row's bound has risen by at most ρ × its length. Each
shortlist keeps the rows that could then reach a floor, and is made from the list before it. A
list answers only while the mean is within its ρ and the best value found is above its floor.
"""

import math
from typing import Any, NamedTuple

from manyarms.kernels.compiler import inner
from manyarms.kernels.gaussian import project
from manyarms.kernels.simd import dot
from manyarms.kernels.simulation import copy_features
from manyarms.kernels.simulation_players import update
from manyarms.protocols import Codes, Floats, Ints

# ρ of each list after the first, in recent steps of the mean, which wanders like a random walk.
_STEPS = (0.0, 48.0, 14.0, 4.0)
LISTS = len(_STEPS)


class OptimisticPlayer(NamedTuple):
    numbers: Floats
    belief: Floats
    mean: Floats
    """A view into `belief`, as one row."""
    likelihood: Any
    sign: float
    width: float
    scales: Floats
    """Each column's size. Lengths are measured with it, so that units do not slow the search."""
    lengths: Floats
    deviations: Floats
    """At least each row's posterior standard deviation."""
    bounds: Floats
    """Scratch: at least the value of each row of the list last read."""
    lists: Codes
    sizes: Ints
    centres: Floats
    """The mean when each list was made. Row 0 holds the mean of the round before."""
    radii: Floats
    """Each list's ρ. Entry 0 is a running mean of squared steps."""
    floors: Floats

    def choose(
        self, number: int, explore: int, context: Floats, point: Floats
    ) -> tuple[int, float]:
        moved = _distance(self.mean, self.centres, 0, self.scales)
        if moved > 0:
            self.radii[0] += (moved**2 - self.radii[0]) / min(number, 16)
        step = math.sqrt(self.radii[0])
        level = 0
        # A list far wider than is now needed is as good as none.
        while level + 1 < LISTS and (
            _distance(self.mean, self.centres, level + 1, self.scales)
            <= self.radii[level + 1]
            <= 2 * _STEPS[level + 1] * step
        ):
            level += 1
        _recentre(self.mean, self.centres, 0)
        while True:
            winner, best = 0, -math.inf
            for place in range(self.sizes[level]):
                row = self.lists[level, place]
                expected = self.sign * dot(self.numbers, row, self.mean, 0)
                if expected + self.width * self.deviations[row] > best:
                    copy_features(self.numbers, row, point)
                    self.deviations[row] = math.sqrt(project(self.belief, point, context)[1])
                self.bounds[place] = value = expected + self.width * self.deviations[row]
                if value > best:
                    winner, best = row, value
            below = level
            for inner_level in range(level, 0, -1):
                if best < self.floors[inner_level]:
                    below = inner_level - 1
            if below == level:
                break
            level = below
        for made in range(level + 1, LISTS):
            radius, size = _STEPS[made] * step, 0
            floor = best - radius * self.lengths[winner] / 2
            for place in range(self.sizes[made - 1]):
                row, bound = self.lists[made - 1, place], self.bounds[place]
                self.lists[made, size], self.bounds[size] = row, bound
                size += bound + radius * self.lengths[row] >= floor
            self.sizes[made], self.radii[made], self.floors[made] = size, radius, floor
            _recentre(self.mean, self.centres, made)
        copy_features(self.numbers, winner, point)
        return winner, 0.0

    def learn(self, row: int, point: Floats, context: Floats, reward: float) -> Any:
        return update(self.likelihood, self.belief, point, context, reward)


@inner
def _distance(mean: Floats, centres: Floats, level: int, scales: Floats) -> float:
    squares = 0.0
    for column in range(len(scales)):
        squares += ((mean[0, column] - centres[level, column]) * scales[column]) ** 2
    return math.sqrt(squares)


@inner
def _recentre(mean: Floats, centres: Floats, level: int) -> None:
    for column in range(centres.shape[1]):
        centres[level, column] = mean[0, column]
