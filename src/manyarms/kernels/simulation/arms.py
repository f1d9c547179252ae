"""Thompson sampling on independent arms: the exact law of the winner, without drawing them all."""

import math
from typing import NamedTuple

import numpy as np

from manyarms.kernels.compiler import inner
from manyarms.kernels.random import normal, start, uniform
from manyarms.protocols import Floats, Ints

_BANDS = 8
GROUPS = 32 * _BANDS
"""Arms are grouped by the bit length of their number of results, then by a band of means."""

_ROOT_HALF, _ROOT_TAU = math.sqrt(0.5), math.sqrt(2 * math.pi)
# Up to this many arms of a group, plain draws cost less than order statistics.
_FEW = 16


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
    """Gaussian arms with one prior, in groups of like mean and spread.

    Within a group the standard normals are drawn from the largest down, each for a random arm,
    until the group's highest mean and widest spread could no longer beat the best draw so far.
    """

    key: int
    centre: float
    scale: float
    """(reward − `centre`) / `scale` has a standard normal prior. It is negative to minimize."""
    noise: float
    """The noise's variance in those units."""
    means: Floats
    counts: Ints
    groups: Ints
    order: Ints
    """The arms by rising group. `places` is its inverse."""
    places: Ints
    starts: Ints
    """Where each group starts in `order`, and where the last one ends."""
    highest: Floats
    """At least the highest mean in each group."""

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
        state, best, winner = start(self.key, number), -math.inf, 0
        for turn in range(self.groups[self.order[-1]] + 1):
            # The untried arms go first and then the most tried: they set the bar high.
            group = self.groups[self.order[-1]] + 1 - turn if turn else 0
            first, end, log_chance = self.starts[group], self.starts[group + 1], 0.0
            for place in range(first, end):
                if end - first <= _FEW:
                    state, z = normal(state)
                else:
                    state, share = uniform(state)
                    log_chance += math.log(share) / (end - place)
                    z = _normal_quantile(log_chance)
                    widest = math.sqrt(self.noise / (self.noise + ((1 << group // _BANDS) >> 1)))
                    if self.highest[group] + widest * max(z, 0.0) < best:
                        break
                    state, skip = _below(state, end - place)
                    _swap(self.order, self.places, place, place + skip)
                arm = self.order[place]
                draw = self.means[arm] + z * math.sqrt(self.noise / (self.noise + self.counts[arm]))
                if draw > best:
                    best, winner = draw, arm
        return winner

    def learn(self, row: int, point: Floats, context: Floats, reward: float) -> bool:
        self.counts[row] += 1
        count, standard = self.counts[row], (reward - self.centre) / self.scale
        self.means[row] += (standard - self.means[row]) / (self.noise + count)
        wanted, group = int(min(max(2 * self.means[row], 0), _BANDS - 1)), self.groups[row]
        while count:
            wanted, count = wanted + _BANDS, count >> 1
        while group < wanted:
            group += 1
            self.starts[group] -= 1
            _swap(self.order, self.places, self.places[row], self.starts[group])
        while group > wanted:
            _swap(self.order, self.places, self.places[row], self.starts[group])
            self.starts[group] += 1
            group -= 1
        self.groups[row], self.highest[group] = group, max(self.highest[group], self.means[row])
        return True


class BetaArms(NamedTuple):
    """Bernoulli arms with uniform priors.

    After s wins and f losses an arm's draw is the (f + 1)-th largest of s + f + 1 uniforms. So
    give it that many tickets and turn all tickets up in random order: the first arm to have
    f + 1 turned up has the largest draw. Where that race would be long, every arm is drawn.
    """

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

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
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
        return winner

    def learn(self, row: int, point: Floats, context: Floats, reward: float) -> bool:
        self.wins[row] += reward == self.win
        self.losses[row] += reward != self.win
        if self.issued[0] < len(self.tickets):
            self.tickets[self.issued[0]] = row
            self.issued[0] += 1
        return True
