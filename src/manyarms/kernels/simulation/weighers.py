"""A weighing rule's whole choice: the worlds, their winners, the table and the lot."""

import math
from typing import Any, NamedTuple

from manyarms.kernels import finite, gaussian
from manyarms.kernels.compiler import inner
from manyarms.kernels.rules.weighing import (
    MOST_STRETCHES,
    STRETCH,
    TOP_TWO,
    by_lot,
    key_of_draws,
    weigh,
)
from manyarms.kernels.simd import LANES, load, plus, splat, store, times
from manyarms.kernels.simulation.loop import find, find_each, through_link
from manyarms.kernels.simulation.players import FinitePlayer, mean_weights
from manyarms.protocols import Floats, Ints


class FiniteWeigher(NamedTuple):
    """The exact form on finitely many parameters. Each of the belief's rows is a candidate."""

    belief: FinitePlayer
    method: int
    setting: float
    rewards: Floats
    """Parameters × rows, padded. Higher is better."""
    masses: Floats
    """Scratch, as is `table`, which has one more row than `rewards`."""
    table: Floats

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
        belief, table, chances = self.belief, self.table[:-1], self.table[-1]
        finite.settle(belief.log_prior, belief.evidence, belief.cumulative)
        for world in range(len(table)):
            mass = math.exp(belief.log_prior[world] + belief.evidence[world])
            self.masses[world] = mass / belief.cumulative[-1]
            for column in range(0, table.shape[1], LANES):
                store(table, world, column, load(self.rewards, world, column))
        count = len(belief.tables)
        weigh(self.method, self.setting, table, belief.best, self.masses, count, chances)
        return by_lot(chances, belief.key, number)


class GaussianWeigher(NamedTuple):
    """It makes the choices of `rules.weighing`, whose candidates come in the same order."""

    belief: Floats
    key: Ints
    """One number, so that it can be changed."""
    sign: float
    link: int
    slope: float
    method: int
    setting: float
    search: Any
    listed: Ints
    """Every eligible row, if they are all candidates. Otherwise it is empty."""
    masses: Floats
    scores: Floats
    """Scratch, as are the rest: the weights of the mean, then those of each draw."""
    places: Ints
    """Three rows: each score's best row, that row's column, and each column's score."""
    points: Floats
    """Features × columns."""
    table: Floats
    """A row for each draw, then one for the chances."""

    def choose(self, number: int, context: Floats, weights: Floats, lift: Floats) -> int:
        scores, key = self.scores, key_of_draws(self.key[0], number)
        rows, columns, origins = self.places[0], self.places[1], self.places[2]
        mean_weights(self.belief, context, scores[0])
        for draw in range(1, len(scores)):
            gaussian.draw(self.belief, key, draw - 1, context, scores[draw])
        if self.sign < 0:
            for draw in range(len(scores)):
                for feature in range(len(weights)):
                    scores[draw, feature] *= -1
        for _ in range(1 + MOST_STRETCHES):
            find_each(self.search, scores, rows)
            count, disagree = _number_candidates(self, weights), False
            for draw in range(2, len(scores)):
                disagree |= columns[draw] != columns[1]
            if disagree or self.method != TOP_TWO:
                break
            for draw in range(1, len(scores)):
                for feature in range(len(weights)):
                    scores[draw, feature] += (STRETCH - 1) * (
                        scores[draw, feature] - scores[0, feature]
                    )
        table, chances = self.table[:-1], self.table[-1]
        if self.method != TOP_TWO:
            _fill_table(self, count)
        weigh(self.method, self.setting, table, columns[1:], self.masses, count, chances)
        chosen = by_lot(chances, self.key[0], number)
        if len(self.listed):
            return int(self.listed[chosen])
        for feature in range(len(weights)):
            weights[feature] = scores[origins[chosen], feature]
        return int(rows[origins[chosen]])


@inner
def _column_of(state: GaussianWeigher, row: int, point: Floats, count: int) -> int:
    """The candidate that is this row or point, or `count` if it is new."""
    for column in range(count):
        if len(state.listed):
            same = state.listed[column] == row
        else:
            same = state.places[0, state.places[2, column]] == row
        for feature in range(len(point) if row < 0 else 0):
            same &= state.points[feature, column] == point[feature]
        if same:
            return column
    return count


@inner
def _number_candidates(state: GaussianWeigher, point: Floats) -> int:
    """Give each score's winner a column, with its features. Returns how many there are."""
    count = len(state.listed)
    for score in range(len(state.scores)):
        row = state.places[0, score]
        if row < 0:
            find(state.search, row, state.scores[score], point)
        column = _column_of(state, row, point, count)
        state.places[1, score] = column
        if column == count:
            if row >= 0:
                find(state.search, row, state.scores[score], point)
            for feature in range(len(point)):
                state.points[feature, column] = point[feature]
            state.places[2, column], count = score, count + 1
    return count


@inner
def _fill_table(state: GaussianWeigher, count: int) -> None:
    scores, table = state.scores, state.table
    for draw in range(len(scores) - 1):
        for column in range(0, count, LANES):
            sums = splat(0.0)
            for feature in range(scores.shape[1]):
                terms = times(splat(scores[draw + 1, feature]), load(state.points, feature, column))
                sums = plus(sums, terms)
            store(table, draw, column, sums)
        for column in range(count if state.link else 0):
            reward = through_link(state.link, state.slope * state.sign * table[draw, column])
            table[draw, column] = state.sign * min(reward, 1e150)
