"""Thompson sampling on independent arms: the exact law of the winner, without drawing them all."""

import math
from typing import NamedTuple

import numpy as np

from manyarms.kernels.compiler import inner
from manyarms.kernels.random import normal, start, uniform
from manyarms.kernels.simulation import copy_features
from manyarms.protocols import Floats, Ints

GRADES = 33
"""Grade g > 0 holds the arms with 2^(g−1) to 2^g − 1 results."""

_ROOT_HALF, _ROOT_TAU = math.sqrt(0.5), math.sqrt(2 * math.pi)
# Up to this many arms of a grade, plain draws cost less than order statistics.
_FEW = 32


@inner
def _below(state: np.uint64, count: int) -> tuple[np.uint64, int]:
    state, share = uniform(state)
    return state, int(share * count)


@inner
def _normal_quantile(log_chance: float) -> float:
    """The z with log Φ(z) = `log_chance`, by Newton's method on the log of the nearer tail."""
    upper = log_chance > -math.log(2)
    log_tail = math.log(-math.expm1(log_chance)) if upper else log_chance
    depth, step = math.sqrt(-2 * log_tail), 1.0
    while abs(step) > 1e-7:
        tail = math.erfc(depth * _ROOT_HALF) / 2
        step = (math.log(tail) - log_tail) * tail * _ROOT_TAU * math.exp(depth * depth / 2)
        depth += step
    return depth if upper else -depth


@inner
def _gamma(state: np.uint64, shape: float) -> tuple[np.uint64, float]:
    """Marsaglia and Tsang's method, for a shape of at least 1."""
    base = shape - 1 / 3
    while True:
        state, z = normal(state)
        state, share = uniform(state)
        cube = (1 + z / math.sqrt(9 * base)) ** 3
        if cube > 0 and math.log(share) < z * z / 2 + base * (1 - cube + math.log(cube)):
            return state, base * cube


@inner
def _swap(order: Ints, places: Ints, first: int, second: int) -> None:
    order[first], order[second] = order[second], order[first]
    places[order[first]], places[order[second]] = first, second


class NormalArms(NamedTuple):
    """Gaussian arms with one prior, sorted into grades by their number of results.

    Within a grade the standard normals are drawn from the largest down, each for a random arm,
    until the grade's highest mean and widest spread could no longer beat the best draw so far.
    """

    numbers: Floats
    key: int
    sign: float
    """-1 to seek low rewards. `means` are multiplied by it."""
    noise_sd: float
    prior_weight: float
    """The noise's variance over the prior's."""
    means: Floats
    counts: Ints
    order: Ints
    """The arms by rising grade. `places` is its inverse."""
    places: Ints
    starts: Ints
    """Where each grade starts in `order`, and where the last one ends."""
    highest: Floats
    """At least the highest mean in each grade."""
    work: Ints
    """Draws made in each grade since `highest` was exact."""

    def choose(
        self, number: int, explore: int, context: Floats, point: Floats
    ) -> tuple[int, float]:
        state, best, winner = start(self.key, number), -math.inf, 0
        for grade in range(GRADES - 1, -1, -1):
            first, end = self.starts[grade], self.starts[grade + 1]
            if self.work[grade] > end - first:
                self.work[grade], self.highest[grade] = 0, -math.inf
                for place in range(first, end):
                    self.highest[grade] = max(self.highest[grade], self.means[self.order[place]])
            log_chance = 0.0
            for place in range(first, end):
                if end - first <= _FEW:
                    state, z = normal(state)
                else:
                    state, share = uniform(state)
                    log_chance += math.log(share) / (end - place)
                    z = _normal_quantile(log_chance)
                    widest = self.noise_sd / math.sqrt(self.prior_weight + ((1 << grade) >> 1))
                    if self.highest[grade] + widest * max(z, 0.0) < best:
                        break
                    state, skip = _below(state, end - place)
                    _swap(self.order, self.places, place, place + skip)
                    self.work[grade] += 32
                arm = self.order[place]
                spread = self.noise_sd / math.sqrt(self.prior_weight + self.counts[arm])
                if self.means[arm] + spread * z > best:
                    best, winner = self.means[arm] + spread * z, arm
        copy_features(self.numbers, winner, point)
        return winner, 0.0

    def learn(self, row: int, point: Floats, context: Floats, reward: float) -> bool:
        self.counts[row] += 1
        count, grade = self.counts[row], 1
        self.means[row] += (self.sign * reward - self.means[row]) / (self.prior_weight + count)
        while count >> grade:
            grade += 1
        if count & (count - 1) == 0:
            self.starts[grade] -= 1
            _swap(self.order, self.places, self.places[row], self.starts[grade])
        self.highest[grade] = max(self.highest[grade], self.means[row])
        return True


class BetaArms(NamedTuple):
    """Bernoulli arms with uniform priors.

    After s wins and f losses an arm's draw is the (f + 1)-th largest of s + f + 1 uniforms. So
    give it that many tickets and turn all tickets up in random order: the first arm to have
    f + 1 turned up has the largest draw. Where that race would be long, every arm is drawn.
    """

    numbers: Floats
    key: int
    win: float
    """The reward that counts as a win."""
    wins: Ints
    losses: Ints
    tickets: Ints
    """Whose each ticket is. The first `issued[0]` are in the race, which ends once all are."""
    issued: Ints
    turned: Ints
    lengths: Floats
    """A running mean of the share of the tickets that a race turns up."""

    def choose(
        self, number: int, explore: int, context: Floats, point: Floats
    ) -> tuple[int, float]:
        state, issued, winner = start(self.key, number), self.issued[0], 0
        if issued < len(self.tickets) and self.lengths[0] * issued < 8 * len(self.wins):
            count = 0
            while self.turned[winner] <= self.losses[winner]:
                state, skip = _below(state, issued - count)
                winner = self.tickets[count + skip]
                self.tickets[count + skip], self.tickets[count] = self.tickets[count], winner
                self.turned[winner] += 1
                count += 1
            for place in range(count):
                self.turned[self.tickets[place]] = 0
            length = count / issued
        else:
            length = 1.0
            for arm in range(len(self.wins)):
                state, won = _gamma(state, self.wins[arm] + 1.0)
                state, lost = _gamma(state, self.losses[arm] + 1.0)
                if lost / (won + lost) < length:
                    length, winner = lost / (won + lost), arm
        self.lengths[0] += (length - self.lengths[0]) / 16
        copy_features(self.numbers, winner, point)
        return winner, 0.0

    def learn(self, row: int, point: Floats, context: Floats, reward: float) -> bool:
        self.wins[row] += reward == self.win
        self.losses[row] += reward != self.win
        if self.issued[0] < len(self.tickets):
            self.tickets[self.issued[0]] = row
            self.issued[0] += 1
        return True
