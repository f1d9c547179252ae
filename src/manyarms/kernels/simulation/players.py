"""The parts of a `simulation.Player` that wrap the kernels which `Bandit` calls."""

import math
from typing import Any, NamedTuple

import numpy as np

from manyarms.kernels import finite, gaussian
from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.heap import NO_ROW
from manyarms.kernels.matching import propagation
from manyarms.kernels.points import ball_argmax, box_argmax
from manyarms.kernels.rules.reach import Dial, setting_at
from manyarms.kernels.search.blocks import BLOCK, ZERO
from manyarms.kernels.search.pruning import ANCHOR, FACTS
from manyarms.kernels.search.scan import MOST_DRAWS, MOST_STEPS, best_row, top_rows
from manyarms.kernels.simd import on_stack
from manyarms.kernels.simulation.loop import copy_features
from manyarms.protocols import Bools, Floats, Ints


class NoSearch(NamedTuple):
    """The search of a chooser that returns its row itself: it only looks up the features."""

    numbers: Floats

    def find(self, row: int, weights: Floats, point: Floats) -> int:
        copy_features(self.numbers, row, point)
        return row


class RowSearch(NamedTuple):
    """A catalogue's packs. If it `strikes`, a row is struck from `eligible` once chosen."""

    numbers: Floats
    warm: Any
    """The cold pack again, if there is no pruned one."""
    cold: Any
    eligible: Bools
    strikes: bool

    def find_each(self, weights: Floats, rows: Ints) -> None:
        _best_rows(self.numbers, self.warm, self.eligible, weights, rows)
        for draw in range(len(rows)):
            if rows[draw] == NO_ROW:
                part = slice(draw, draw + 1)
                _best_rows(self.numbers, self.cold, self.eligible, weights[part], rows[part])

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
                self.numbers,
                pack.codes,
                pack.coarse,
                pack.blocks,
                pack.order,
                pack.frame,
                eligible,
                weights,
            )
            pack = self.cold
        if self.strikes:
            eligible[row] = False
        copy_features(self.numbers, row, point)
        return row


@lean_kernel
def _best_rows(numbers: Floats, pack: Any, eligible: Bools, weights: Floats, rows: Ints) -> None:
    """Each draw's best row, or `NO_ROW` if it is too far away for a pruned pack."""
    step = max(1, min(MOST_DRAWS, MOST_STEPS // pack.frame.shape[1]))
    values, found = on_stack(step, 1, np.float64), on_stack(step, 1, np.int64)
    blocks = ((len(pack.order) or len(numbers)) + BLOCK - 1) // BLOCK
    for first in range(0, len(rows), step):
        count = min(step, len(rows) - first)
        for draw in range(count):
            values[draw, 0], found[draw, 0] = -math.inf, NO_ROW
        top_rows(
            numbers, pack.codes, pack.coarse, pack.blocks, pack.order, pack.frame, eligible,
            ZERO, blocks, weights[first : first + count], values[:count], found[:count],
        )  # fmt: skip
        for draw in range(count):
            rows[first + draw] = found[draw, 0]


@inner
def _no_rows(rows: Ints) -> None:
    for place in range(len(rows)):
        rows[place] = -1


class BallSearch(NamedTuple):
    spread: Floats
    radius: float

    def find_each(self, weights: Floats, rows: Ints) -> None:
        _no_rows(rows)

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

    def find_each(self, weights: Floats, rows: Ints) -> None:
        _no_rows(rows)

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


@inner
def mean_weights(belief: Floats, context: Floats, weights: Floats) -> None:
    """Write the weights of the belief's mean in a context."""
    mean, width = len(belief) - gaussian.MEAN_ROW, len(weights)
    for column in range(width):
        weights[column] = belief[mean, column]
        for block in range(len(context)):
            weights[column] += context[block] * belief[mean, (block + 1) * width + column]


class GaussianChooser(NamedTuple):
    """Weights from a draw of a Gaussian belief, `scale` times as far from its mean. 0 is greedy."""

    belief: Floats
    key: int
    scale: Dial
    sign: float

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
        scale = setting_at(self.scale, number)
        mean_weights(self.belief, context, lift)
        if scale:
            gaussian.draw(self.belief, self.key, number, context, weights)
        for column in range(len(weights)):
            weights[column] = self.sign * ((1 - scale) * lift[column] + scale * weights[column])
            lift[column] = weights[column] - self.sign * lift[column]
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
