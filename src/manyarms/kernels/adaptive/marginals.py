"""Each candidate's score as a mean and a variance, in the form that `contest` takes."""

import numpy as np

from manyarms.kernels.adaptive import contexts, pool
from manyarms.kernels.adaptive.contexts import ITEM, KIND_SHIFT, Encoder, Weights
from manyarms.kernels.adaptive.index import find
from manyarms.kernels.adaptive.numbers import standardise
from manyarms.kernels.adaptive.pool import Entries
from manyarms.kernels.compiler import kernel
from manyarms.kernels.simd import LANES, load, plus, splat, times, total
from manyarms.protocols import Codes, Floats, Ints


@kernel
def with_own_effects(
    shared: Floats,
    scale: float,
    entries: Entries,
    keys: Ints,
    numbers: Floats,
    codes: Codes,
    settings: Floats,
) -> Floats:
    """moods × 2 × rows, from the means and variances of the `shared` effects, 2 × rows.

    Their spread is times `scale`. `settings` are as for `pool.add_own_effects`.
    """
    out = np.empty((2 if settings[pool.VENTURE] else 1, 2, len(keys)))
    # Finding all the slots first lets their cache misses overlap.
    slots: Ints = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        slots[row] = find(entries.keys, keys[row])
    for row, slot in enumerate(slots):
        fitted = pool.fitted_apart(entries, slot, numbers[row], codes[row])
        value = fitted if fitted == fitted else np.float64(shared[0, row])
        for mood in range(len(out)):
            mean, variance, share = pool.with_own_effect(
                value, entries.statistics, slot, settings, mood > 0
            )
            share = 1.0 if fitted == fitted else share
            out[mood, 0, row] = mean + (shared[0, row] - value)
            out[mood, 1, row] = variance + (share * scale) ** 2 * shared[1, row]
    return out


@kernel
def in_contexts(
    alone: Floats,
    standard: Floats,
    codes: Codes,
    index: Ints,
    places: Ints,
    encoder: Encoder,
    weights: Weights,
    shared_keys: Ints,
    levels: Ints,
    context_numbers: Floats,
    context_codes: Codes,
    unit: float,
    patience: float,
    lift: float,
    scale: float,
) -> Floats:
    """contexts × moods × 2 × `places`: those rows' moments `alone`, plus the context's.

    What it adds to all rows alike is left out. `standard` holds a 0 and each row's standard values,
    padded with zeros to whole lanes. `levels` has how many each category has, and the spread is
    times `scale`. The rest is as for `contexts.encode` and `contexts.moments`.
    """
    features, rare, _ = contexts.encode(encoder, context_numbers, context_codes)
    shared = contexts.moments(weights, shared_keys, features, rare, unit, patience, 0.0)
    # Rows with no weights of their own are all alike, and share the first of the keys.
    items, item_of, count = np.empty(len(places) + 1, np.int64), np.zeros(len(places), np.int32), 1
    items[0] = -1
    for at, row in enumerate(places):
        if index[row] >= 0 and find(weights.features, index[row] | ITEM << KIND_SHIFT) >= 0:
            items[count], item_of[at], count = index[row] | ITEM << KIND_SHIFT, count, count + 1
    own = contexts.moments(weights, items[:count], features, rare, unit, patience, lift)
    out = np.empty((len(features), len(alone), 2, len(places)))
    line, end = np.zeros((2, standard.shape[1])), len(shared_keys) - levels.sum()
    for context in range(len(features)):
        for column in range(1, end):
            line[0, column], line[1, column] = (
                shared[0, context, column],
                shared[1, context, column],
            )
        for at, row in enumerate(places):
            means, variances = splat(0.0), splat(0.0)
            for column in range(0, standard.shape[1] if end > 1 else 0, LANES):
                values = load(standard, row, column)
                means = plus(means, times(values, load(line, 0, column)))
                variances = plus(variances, times(times(values, values), load(line, 1, column)))
            mean = own[0, context, item_of[at]] + total(means)
            variance, first = own[1, context, item_of[at]] + total(variances), end
            for column in range(len(levels)):
                if 0 <= codes[row, column] < levels[column]:
                    mean += shared[0, context, first + codes[row, column]]
                    variance += shared[1, context, first + codes[row, column]]
                first += levels[column]
            for mood in range(len(alone)):
                out[context, mood, 0, at] = alone[mood, 0, row] + mean
                out[context, mood, 1, at] = alone[mood, 1, row] + scale * scale * variance
    return out


@kernel
def standard_values(numbers: Floats, units: Floats) -> Floats:
    """As `in_contexts` takes them. Single precision halves the memory that a request reads."""
    out = np.zeros((len(numbers), (numbers.shape[1] // LANES + 1) * LANES), np.float32)
    for row in range(len(numbers)):
        standardise(numbers[row], units, out[row, 1:])
    return out
