"""Thompson sampling and greedy play in `simulation.play`, by the kernels that `Bandit` calls."""

import math
from typing import Any, NamedTuple

from manyarms.kernels import finite, gaussian, moments, propagation
from manyarms.kernels.dispatch import method
from manyarms.kernels.points import ball_argmax, box_argmax
from manyarms.kernels.screening import ANCHOR, FACTS
from manyarms.kernels.search import best_row
from manyarms.kernels.simulation import copy_features
from manyarms.protocols import Bools, Floats, Ints


@method
def find(search: Any, weights: Floats, explore: int, point: Floats) -> Any:
    """The best row, or -1, unless `explore` names one. Its features go to `point`."""


@method
def update(likelihood: Any, belief: Floats, point: Floats, context: Floats, reward: float) -> Any:
    """Whether the result could be learnt."""


class RowSearch(NamedTuple):
    """A catalogue's packs. If `eligible` is not empty, a row is struck from it once chosen."""

    numbers: Floats
    warm: Any
    """The cold pack again, if there is no screened one."""
    cold: Any
    eligible: Bools

    def find(self, weights: Floats, explore: int, point: Floats) -> int:
        row, pack, eligible = explore, self.warm, self.eligible
        if (
            len(eligible)
            and len(pack.frame) > FACTS
            and not eligible[int(pack.frame[FACTS, ANCHOR])]
        ):
            pack = self.cold
        while row < 0:
            row = best_row(
                self.numbers, pack.codes, pack.blocks, pack.order, pack.frame, eligible, weights
            )
            pack = self.cold
        if len(eligible):
            eligible[row] = False
        copy_features(self.numbers, row, point)
        return row


class BallSearch(NamedTuple):
    spread: Floats
    radius: float

    def find(self, weights: Floats, explore: int, point: Floats) -> int:
        if explore < 0:
            ball_argmax(weights, self.radius, point)
        else:
            copy_features(self.spread, explore, point)
        return -1


class BoxSearch(NamedTuple):
    spread: Floats
    low: Floats
    high: Floats

    def find(self, weights: Floats, explore: int, point: Floats) -> int:
        if explore < 0:
            box_argmax(weights, self.low, self.high, point)
        else:
            copy_features(self.spread, explore, point)
        return -1


class GaussianNoise(NamedTuple):
    variance: float

    def update(self, belief: Floats, point: Floats, context: Floats, reward: float) -> bool:
        return gaussian.update(belief, point, context, reward, 1.0, self.variance)


class Bernoulli(NamedTuple):
    slope: float

    def update(self, belief: Floats, point: Floats, context: Floats, reward: float) -> bool:
        return moments.logistic_update(belief, point, context, reward, 1.0, self.slope)


class NoisyLink(NamedTuple):
    setting: tuple[int, float]

    def update(self, belief: Floats, point: Floats, context: Floats, reward: float) -> bool:
        return propagation.update(belief, point, context, reward, 1.0, self.setting)


class GaussianPlayer(NamedTuple):
    """Plays the best action under a draw from a Gaussian belief, or under its mean."""

    belief: Floats
    mean: Floats
    """A view into `belief`."""
    likelihood: Any
    search: Any
    key: int
    greedy: bool
    sign: float
    weights: Floats
    expected: Floats

    def choose(
        self, number: int, explore: int, context: Floats, point: Floats
    ) -> tuple[int, float]:
        weights, expected, width = self.weights, self.expected, len(point)
        for column in range(width):
            expected[column] = self.mean[column]
        for block in range(len(context)):
            for column in range(width):
                expected[column] += context[block] * self.mean[(block + 1) * width + column]
        if not self.greedy:
            gaussian.draw(self.belief, self.key, number, context, weights)
        for column in range(width):
            weights[column] = self.sign * (expected[column] if self.greedy else weights[column])
        row, optimism = find(self.search, weights, explore, point), 0.0
        for column in range(width):
            optimism += point[column] * (weights[column] - self.sign * expected[column])
        return row, optimism

    def learn(self, row: int, point: Floats, context: Floats, reward: float) -> Any:
        return update(self.likelihood, self.belief, point, context, reward)


class FinitePlayer(NamedTuple):
    """Thompson sampling on finitely many parameters. Its rows number their best actions."""

    key: int
    best: Ints
    """Each parameter's best action."""
    tables: Floats
    """Actions × outcomes × parameters of log-chances; or actions × 1 × parameters of means."""
    rewards: Floats
    """Each outcome's reward. Empty if the noise is Gaussian."""
    noise_sd: float
    log_prior: Floats
    evidence: Floats
    cumulative: Floats
    settled: Bools

    def choose(
        self, number: int, explore: int, context: Floats, point: Floats
    ) -> tuple[int, float]:
        if not self.settled[0]:
            self.settled[0] = finite.settle(self.log_prior, self.evidence, self.cumulative)
        return self.best[finite.draw(self.cumulative, self.key, number)], 0.0

    def learn(self, row: int, point: Floats, context: Floats, reward: float) -> bool:
        if len(self.rewards) == 0:
            finite.learn_gaussian(self.evidence, self.tables[row, 0], reward, 1.0, self.noise_sd)
        for outcome in range(len(self.rewards)):
            trials = 1.0 if self.rewards[outcome] == reward else 0.0
            finite.learn_outcome(self.evidence, self.tables[row, outcome], trials)
        self.settled[0] = False
        for parameter in range(len(self.evidence)):
            if self.log_prior[parameter] + self.evidence[parameter] > -math.inf:
                return True
        return False
