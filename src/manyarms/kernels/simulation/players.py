"""The parts of a `simulation.Player` that wrap the kernels which `Bandit` calls."""

import math
from typing import Any, NamedTuple

from manyarms.kernels import finite, gaussian
from manyarms.kernels.matching import propagation
from manyarms.kernels.points import ball_argmax, box_argmax
from manyarms.kernels.search.pruning import ANCHOR, FACTS
from manyarms.kernels.search.scan import best_row
from manyarms.kernels.simulation.loop import copy_features
from manyarms.protocols import Bools, Floats, Ints


class NoSearch(NamedTuple):
    """The search of a chooser that returns its row itself: it only looks up the features."""

    numbers: Floats

    def find(self, row: int, weights: Floats, point: Floats) -> int:
        copy_features(self.numbers, row, point)
        return row


class RowSearch(NamedTuple):
    """A catalogue's packs. If `eligible` is not empty, a row is struck from it once chosen."""

    numbers: Floats
    warm: Any
    """The cold pack again, if there is no pruned one."""
    cold: Any
    eligible: Bools

    def find(self, row: int, weights: Floats, point: Floats) -> int:
        pack, eligible = self.warm, self.eligible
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

    def find(self, row: int, weights: Floats, point: Floats) -> int:
        if row < 0:
            ball_argmax(weights, self.radius, point)
        else:
            copy_features(self.spread, row, point)
        return -1


class BoxSearch(NamedTuple):
    spread: Floats
    low: Floats
    high: Floats

    def find(self, row: int, weights: Floats, point: Floats) -> int:
        if row < 0:
            box_argmax(weights, self.low, self.high, point)
        else:
            copy_features(self.spread, row, point)
        return -1


class GaussianNoise(NamedTuple):
    belief: Floats
    variance: float

    def learn(self, row: int, point: Floats, context: Floats, reward: float) -> bool:
        return gaussian.update(self.belief, point, context, reward, 1.0, self.variance)


class MomentMatching(NamedTuple):
    belief: Floats
    kept: Any
    """The likelihood's setting and the sites, as `propagation.update` takes them."""

    def learn(self, row: int, point: Floats, context: Floats, reward: float) -> bool:
        return propagation.update(self.belief, point, context, reward, 1.0, self.kept)


class GaussianChooser(NamedTuple):
    """Weights from a draw of a Gaussian belief, or from its mean."""

    belief: Floats
    mean: Floats
    """A view into `belief`."""
    key: int
    greedy: bool
    sign: float

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
        width = len(weights)
        if not self.greedy:
            gaussian.draw(self.belief, self.key, number, context, weights)
        for column in range(width):
            expected = self.mean[column]
            for block in range(len(context)):
                expected += context[block] * self.mean[(block + 1) * width + column]
            weights[column] = self.sign * (expected if self.greedy else weights[column])
            lift[column] = weights[column] - self.sign * expected
        return -1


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

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
        if not self.settled[0]:
            self.settled[0] = finite.settle(self.log_prior, self.evidence, self.cumulative)
        return int(self.best[finite.draw(self.cumulative, self.key, number)])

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
