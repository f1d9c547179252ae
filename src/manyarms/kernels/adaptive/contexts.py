"""For each feature of an action, a Gaussian regression on the features of the context.

The regressions are treated as independent, and learn by assumed density filtering (Opper, 1998).
See `manyarms.models.adaptive.interactions` for the arrays. The number of features and a
covariance's width are multiples of `LANES`, and only the blocks of `LANES` × `LANES` on or below a
covariance's diagonal are kept up to date.
"""

import math
from typing import NamedTuple

import numpy as np

from manyarms.kernels.adaptive import pool
from manyarms.kernels.adaptive.index import combine, find, insert
from manyarms.kernels.adaptive.numbers import correlate, interpolate, position, standardise
from manyarms.kernels.adaptive.pool import Entries
from manyarms.kernels.compiler import inner, kernel
from manyarms.kernels.simd import LANES, dot, load, minus, plus, splat, store, times, total
from manyarms.protocols import Codes, Floats, Ints

CONSTANT, NUMBER, LEVEL, ITEM, KINDS = range(5)
"""The kinds of action feature. A feature's key is its kind << `KIND_SHIFT`, plus its number."""
KIND_SHIFT = 56
PRECISION, SURPRISE, MEAN, VARIANCE, VISITS, GROUP, SPARSE_COLUMNS = range(7)
"""The columns of a sparse weight. The first two are also those of `Weights.results`: the sums over
results of φ²/T, and of that times miss²/T, for a feature φ and a miss of variance T."""
UNIT, NOISE, SQUARES, COUNT, RATIO = range(5)
"""The places in `learn`'s `scales`."""
_VISITS_TO_MATTER = 2  # a level that is met only once costs one weight, and not one a feature
_FARTHEST_MISS = 50.0
"""In standard deviations. The rest of a wild reward is left to its action's own effect."""


class Weights(NamedTuple):
    features: Ints
    mean: Floats
    variance: Floats
    covariance: Floats
    results: Floats
    prior: Floats
    cells: Ints
    sparse: Floats
    sparse_prior: Floats


class Encoder(NamedTuple):
    """The arrays of `manyarms.features.contexts.ContextFeatures`."""

    units: Floats
    ranks: Floats
    levels: Ints
    stretch: Floats
    knots: Floats
    lengths: Floats
    """The knots' squared lengths."""
    projection: Floats
    centre: Floats


@kernel
def encode(encoder: Encoder, numbers: Floats, codes: Codes) -> tuple[Floats, Ints, Floats]:
    """Each context's features, rare levels and coordinates.

    A level's key is its column << 32, plus its code. Numbers that are newer than the encoder
    are left out.
    """
    units, ranks, levels, stretch, knots, lengths, projection, centre = encoder
    count, dim, width = len(codes), units.shape[1], len(stretch)
    features, places = np.zeros((count, len(centre))), np.zeros((count, width))
    rare, near = np.empty(codes.shape, np.int64), np.empty(knots.shape[1])
    for row in range(count):
        own, bumps = features[row], features[row, width:]
        standardise(numbers[row, :dim], units, own)
        for column in range(dim):
            places[row, column] = position(own[column], ranks, column) * stretch[column]
        for column in range(codes.shape[1]):
            key = (column << 32) + (int(np.int64(codes[row, column])) & 0xFFFFFFFF)
            slot = find(levels, key)
            rare[row, column] = key if slot < 0 else -1
            if slot >= 0:
                own[dim + slot], places[row, dim + slot] = 1.0, stretch[dim + slot]
        for knot in range(len(near)):
            near[knot] = lengths[knot]
        for column in range(width):
            place, line = places[row, column], knots[column]
            for knot in range(len(near) if place else 0):
                near[knot] += place * (place - 2 * line[knot])
        for knot in range(len(near)):
            near[knot] = abs(near[knot])
        correlate(near)
        for bump in range(len(projection)):
            bumps[bump] = dot(near, 0, projection, bump)
        for feature in range(len(own)):
            own[feature] -= centre[feature]
    return features, rare, places


@inner
def _prior_row(key: int) -> int:
    """Each kind has a row of the prior, but for numbers, which have one each after those."""
    kind = key >> KIND_SHIFT & 3
    return KINDS + (key & 0xFFFFFFFF) if kind == NUMBER else kind


@inner
def _project(
    weights: Weights, slot: int, contexts: Floats, row: int, reach: Floats, place: int
) -> tuple[float, float]:
    """One regression's mean and variance in a context. `reach[place]` gets Σ · the context."""
    own, spreads, block = reach[place], weights.variance[slot], weights.covariance[slot]
    for feature in range(len(own)):
        own[feature] = spreads[feature] * contexts[row, feature] * (feature >= len(block))
    for feature in range(len(block)):
        last, value = feature - feature % LANES, splat(contexts[row, feature])
        lanes = times(load(block, feature, last), load(contexts, row, last))
        for first in range(0, last, LANES):
            part = load(block, feature, first)
            lanes = plus(lanes, times(part, load(contexts, row, first)))
            store(own, 0, first, plus(load(own, 0, first), times(value, part)))
        own[feature] += total(lanes)
    return dot(contexts, row, weights.mean, slot), max(dot(contexts, row, reach, place), 0.0)


@inner
def _variance(weights: Weights, slot: int, contexts: Floats, row: int, squares: Floats) -> float:
    """`_project`'s variance alone. `squares` is the context's."""
    block, whole = weights.covariance[slot], splat(0.0)
    for feature in range(len(block)):
        last, lanes = feature - feature % LANES, splat(0.0)
        for first in range(0, last, LANES):
            lanes = plus(lanes, times(load(block, feature, first), load(contexts, row, first)))
        own = times(load(block, feature, last), load(contexts, row, last))
        whole = plus(whole, times(splat(contexts[row, feature]), plus(own, plus(lanes, lanes))))
    for first in range(len(block), contexts.shape[1], LANES):
        whole = plus(whole, times(load(weights.variance, slot, first), load(squares, 0, first)))
    return max(float(total(whole)), 0.0)


@inner
def _visits(weights: Weights, level: int) -> float:
    cell = find(weights.cells, combine(level, 0))
    return float(weights.sparse[cell, VISITS]) if cell >= 0 else 0.0


@inner
def _may_have_cell(weights: Weights, key: int, visits: float) -> bool:
    """Whether a rare level has been met often enough for a weight with this action feature.

    Weights on an action's numbers come all together, and only so many results can teach them.
    """
    kind = key >> KIND_SHIFT & 3
    needed = _VISITS_TO_MATTER * (len(weights.prior) - KINDS if kind == NUMBER else 1)
    return visits >= (1 if kind == CONSTANT else needed)


@inner
def _found_cell(weights: Weights, level: int, key: int, visits: float) -> int:
    possible = key >= 0 and _may_have_cell(weights, key, visits)
    return find(weights.cells, combine(level, key)) if possible else -1


@kernel
def moments(
    weights: Weights,
    keys: Ints,
    contexts: Floats,
    rare: Ints,
    unit: float,
    patience: float,
    lift: float,
) -> Floats:
    """2 × contexts × keys: the mean and variance of each action feature's effect, times `unit`.

    A rare level's variance counts in full only once its visits are well over `patience`. Each mean
    is raised by `lift` standard deviations.
    """
    out = np.empty((2, len(contexts), len(keys)))
    squares, unmet = np.empty((1, contexts.shape[1])), np.empty(len(weights.prior))
    for row in range(len(contexts)):
        for feature in range(contexts.shape[1]):
            squares[0, feature] = contexts[row, feature] ** 2
        for kind in range(len(unmet)):
            unmet[kind] = dot(squares, 0, weights.prior, kind)
        for place, key in enumerate(keys):
            mean, variance = 0.0, unmet[_prior_row(key)]
            slot = find(weights.features, key)
            if slot >= 0:
                mean = dot(contexts, row, weights.mean, slot)
                variance = _variance(weights, slot, contexts, row, squares)
            out[0, row, place], out[1, row, place] = mean, variance
        for column in range(rare.shape[1]):
            level = rare[row, column]
            if level < 0:
                continue
            visits = _visits(weights, level)
            share = visits / (visits + patience) if patience else 1.0
            for place, key in enumerate(keys if share else keys[:0]):
                variance = weights.sparse_prior[_prior_row(key), column]
                cell = _found_cell(weights, level, key, visits)
                if cell >= 0:
                    out[0, row, place] += weights.sparse[cell, MEAN]
                    variance = weights.sparse[cell, VARIANCE]
                out[1, row, place] += share * variance
        for place in range(len(keys)):
            out[0, row, place] = unit * (out[0, row, place] + lift * math.sqrt(out[1, row, place]))
            out[1, row, place] *= unit * unit
    return out


@kernel
def effects(
    weights: Weights, feature_keys: Ints, feature_values: Floats, contexts: Floats, rare: Ints
) -> Floats:
    """2 × results: the context's mean effect, and the sum of the squares of its parts.

    A part is what the filter takes to be independent of the others. Arguments are as for `learn`.
    """
    out, width = np.zeros((2, len(contexts))), weights.covariance.shape[1]
    for row in range(len(contexts)):
        for place, key in enumerate(feature_keys[row]):
            slot, value, part = find(weights.features, key), feature_values[row, place], 0.0
            for feature in range(contexts.shape[1] if slot >= 0 else 0):
                part += value * weights.mean[slot, feature] * contexts[row, feature]
                if feature + 1 >= width:
                    out[0, row], out[1, row], part = out[0, row] + part, out[1, row] + part**2, 0.0
            for level in rare[row]:
                cell = find(weights.cells, combine(level, key)) if level >= 0 else -1
                if cell >= 0:
                    part = value * weights.sparse[cell, MEAN]
                    out[0, row], out[1, row] = out[0, row] + part, out[1, row] + part**2
    return out


@inner
def _regression(weights: Weights, key: int) -> int:
    """A feature's slot, opened at the prior if need be. -1 if there is no space."""
    slot = find(weights.features, key)
    if slot < 0 and weights.features[0, -1] < len(weights.mean):
        slot, prior = insert(weights.features, key), weights.prior[_prior_row(key)]
        for feature in range(len(prior)):
            weights.variance[slot, feature] = prior[feature]
        for feature in range(weights.covariance.shape[1]):
            weights.covariance[slot, feature, feature] = prior[feature]
    return slot


@inner
def _cell(weights: Weights, level: int, key: int, column: int, visits: float) -> int:
    """A sparse weight's slot, opened at the prior if its level has been met often enough."""
    if key < 0 or not _may_have_cell(weights, key, visits):
        return -1
    cell = find(weights.cells, combine(level, key))
    if cell < 0 and weights.cells[0, -1] < len(weights.sparse):
        cell, kind = insert(weights.cells, combine(level, key)), _prior_row(key)
        weights.sparse[cell, VARIANCE] = weights.sparse_prior[kind, column]
        weights.sparse[cell, GROUP] = column * len(weights.prior) + kind
    if cell >= 0:
        weights.sparse[cell, VISITS] = visits
    return cell


@inner
def _absorb(weights: Weights, slot: int, reach: Floats, step: float, shrink: float) -> None:
    mean, variance, block = weights.mean[slot], weights.variance[slot], weights.covariance[slot]
    for feature in range(len(reach)):
        mean[feature] += step * reach[feature]
        variance[feature] -= shrink * reach[feature] * reach[feature]
    for feature in range(len(block)):
        amount = splat(shrink * reach[feature])
        for first in range(0, feature + 1, LANES):
            change = times(amount, load(reach, 0, first))
            store(block, feature, first, minus(load(block, feature, first), change))


@kernel
def learn(
    weights: Weights,
    feature_keys: Ints,
    feature_values: Floats,
    contexts: Floats,
    rare: Ints,
    scales: Floats,
    entries: Entries,
    keys: Ints,
    numbers: Floats,
    codes: Codes,
    fitted: Floats,
    rewards: Floats,
    trials: Floats,
    warp: Floats,
    noise: Floats,
    changes: Floats,
) -> None:
    """Filter each result in turn, and pool its reward less the context's part.

    A result's action has the features `feature_keys`, with `feature_values`; a key of -1 is none.
    `fitted` is its score under the shared effects, and the rest is as for `pool.record_all`.
    """
    active, unit = feature_keys.shape[1], scales[UNIT]
    reach, slots = np.empty((active, contexts.shape[1])), np.empty(active, np.int64)
    cells = np.empty((rare.shape[1], active), np.int64)
    for row in range(len(keys)):
        values, mean, variance = feature_values[row], 0.0, 0.0
        for place, key in enumerate(feature_keys[row]):
            slots[place] = _regression(weights, key) if key >= 0 else -1
            if slots[place] >= 0:
                effect, doubt = _project(weights, slots[place], contexts, row, reach, place)
                mean += values[place] * effect
                variance += values[place] ** 2 * doubt
        for column, level in enumerate(rare[row]):
            visits = _visits(weights, level) + 1 if level >= 0 else 0.0
            for place, key in enumerate(feature_keys[row]):
                cell = _cell(weights, level, key, column, visits)
                cells[column, place] = cell
                if cell >= 0:
                    mean += values[place] * weights.sparse[cell, MEAN]
                    variance += values[place] ** 2 * weights.sparse[cell, VARIANCE]

        slot = pool.entry_of(entries, keys[row], numbers[row], codes[row], noise[pool.RESIDUAL])
        own = entries.statistics[slot]
        own[pool.FITTED], shared = fitted[row], pool.shrinkage(own, noise[pool.RESIDUAL])
        score = pool.blended(own, shared, fitted[row])
        adjusted = rewards[row] - unit * mean
        miss = (adjusted - interpolate(score, warp[1], warp[0])) / unit
        error = scales[NOISE] / trials[row]
        doubted = (
            error + variance + scales[RATIO] * shared * pool.own_variance(own, noise[pool.RESIDUAL])
        )
        reach_of_miss = _FARTHEST_MISS * math.sqrt(doubted)
        miss = min(max(miss, -reach_of_miss), reach_of_miss)
        scales[SQUARES] += scales[NOISE] * miss * miss / doubted
        scales[COUNT] += 1
        weight = trials[row] * error / (error + variance)
        pool.record(own, adjusted, weight, warp, noise, changes[row])

        for place in range(active):
            step, shrink = values[place] * miss / doubted, values[place] ** 2 / doubted
            if slots[place] >= 0:
                _absorb(weights, slots[place], reach[place], step, shrink)
                weights.results[slots[place], PRECISION] += shrink
                weights.results[slots[place], SURPRISE] += step * step
            for cell in cells[:, place]:
                if cell >= 0:
                    doubt = weights.sparse[cell, VARIANCE]
                    weights.sparse[cell, PRECISION] += shrink
                    weights.sparse[cell, SURPRISE] += step * step
                    weights.sparse[cell, MEAN] += step * doubt
                    weights.sparse[cell, VARIANCE] -= shrink * doubt * doubt


@kernel
def revise(
    weights: Weights,
    feature_keys: Ints,
    feature_values: Floats,
    contexts: Floats,
    rare: Ints,
    scales: Floats,
    misses: Floats,
    errors: Floats,
) -> Floats:
    """Move the means as if results had been others. Gives 2 × results: the context's effect on
    each, and the variance of that. Both are from before the move, and in the table's units.

    `misses` is 2 × results: the old and the new reward, less what does not depend on the context.
    A new one of NaN withdraws the result, which is to make it just what was expected. `errors` is
    the variance of a miss apart from the context's weights. The rest is as for `learn`.

    The mean of a Gaussian regression is linear in the rewards, with the gain Σψ ÷ σ². So for one
    regression a change is exact, at any later time. Here the others' doubt counts as noise.
    """
    active, out = feature_keys.shape[1], np.zeros((2, len(contexts)))
    reach, slots = np.empty((active, contexts.shape[1])), np.empty(active, np.int64)
    doubts, cells = np.empty(active), np.empty((rare.shape[1], active), np.int64)
    for row in range(len(contexts)):
        values, mean, variance = feature_values[row], 0.0, 0.0
        for place, key in enumerate(feature_keys[row]):
            slots[place] = find(weights.features, key) if key >= 0 else -1
            if slots[place] >= 0:
                effect, doubt = _project(weights, slots[place], contexts, row, reach, place)
                doubts[place] = values[place] ** 2 * doubt
                mean, variance = mean + values[place] * effect, variance + doubts[place]
        for column, level in enumerate(rare[row]):
            visits = _visits(weights, level) if level >= 0 else 0.0
            for place, key in enumerate(feature_keys[row]):
                cell = cells[column, place] = _found_cell(weights, level, key, visits)
                if cell >= 0:
                    mean += values[place] * weights.sparse[cell, MEAN]
                    variance += values[place] ** 2 * weights.sparse[cell, VARIANCE]
        out[0, row], out[1, row], doubted = mean, variance, errors[row] + variance
        old, new = misses[0, row] - mean, misses[1, row] - mean
        reach_of_miss, kept = _FARTHEST_MISS * math.sqrt(doubted), new == new
        old = min(max(old, -reach_of_miss), reach_of_miss)
        new = min(max(new, -reach_of_miss), reach_of_miss) if kept else 0.0
        # A withdrawn result still counts as one, of the usual size.
        surprise = ((new * new if kept else doubted) - old * old) / doubted
        scales[SQUARES] = max(scales[SQUARES] + scales[NOISE] * surprise, 0.0)
        for place in range(active):
            slot, pull = slots[place], values[place] * (new - old)
            news = values[place] ** 2 * surprise / doubted
            if slot >= 0:
                _absorb(weights, slot, reach[place], pull / (doubted - doubts[place]), 0.0)
                weights.results[slot, SURPRISE] = max(weights.results[slot, SURPRISE] + news, 0.0)
            for cell in cells[:, place]:
                if cell >= 0:
                    doubt, own = weights.sparse[cell, VARIANCE], weights.sparse[cell]
                    own[MEAN] += pull * doubt / (doubted - values[place] ** 2 * doubt)
                    own[SURPRISE] = max(own[SURPRISE] + news, 0.0)
    return out
