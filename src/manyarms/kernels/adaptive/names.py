"""A whole choice, and a whole result, on a list of names in one context.

They only call the kernels that batches use, so both ways give the same numbers. The names share
one effect, a constant, and `belief` is about that; see `manyarms.kernels.gaussian`.
"""

import numpy as np

from manyarms.kernels.adaptive import contexts
from manyarms.kernels.adaptive.contexts import CONSTANT, ITEM, KIND_SHIFT, Encoder, Weights
from manyarms.kernels.adaptive.index import find
from manyarms.kernels.adaptive.pool import Entries, absorb_changes, add_own_effects
from manyarms.kernels.compiler import inner, kernel
from manyarms.kernels.gaussian import MEAN_ROW
from manyarms.protocols import Codes, Floats, Ints


@kernel
def draw_names(
    encoder: Encoder,
    weights: Weights,
    entries: Entries,
    belief: Floats,
    count: int,
    unit: float,
    settings: Floats,
    patience: float,
    lift: float,
    own_key: int,
    number: int,
    numbers: Floats,
    codes: Codes,
) -> Floats:
    """The scores of `count` names, less what the context adds to all."""
    features, rare, _ = contexts.encode(encoder, numbers, codes)
    rows = np.arange(count)
    keys = rows | ITEM << KIND_SHIFT
    moments = contexts.moments(weights, keys, features, rare, unit, patience, lift)
    scores = np.full(count, belief[len(belief) - MEAN_ROW, 0])
    own = entries.keys, entries.statistics, settings
    add_own_effects(scores.reshape(1, count), rows, *own, moments, rows[:1], own_key, number)
    return scores


@inner
def _overflows(index: Ints, space: int, more: int) -> bool:
    return bool(index[0, -1] + more > space)


@kernel
def learn_name(
    encoder: Encoder,
    weights: Weights,
    entries: Entries,
    belief: Floats,
    scales: Floats,
    warp: Floats,
    noise: Floats,
    row: int,
    reward: float,
    numbers: Floats,
    codes: Codes,
) -> bool:
    """Learn one trial. False, with nothing learnt, if the pool or the weights may need space."""
    features, rare, _ = contexts.encode(encoder, numbers, codes)
    keys = np.array([[CONSTANT, row | ITEM << KIND_SHIFT]])
    if (
        _overflows(entries.keys, len(entries.statistics), 1)
        or _overflows(weights.features, len(weights.mean), find(weights.features, keys[0, 1]) < 0)
        or _overflows(weights.cells, len(weights.sparse), keys.size * (rare >= 0).sum())
    ):
        return False
    ones, changes = np.ones((1, 2)), np.empty((1, 4))
    action = np.full(1, row), np.empty((1, 0)), np.empty((1, 0), np.int32)
    result = belief[len(belief) - MEAN_ROW, :1], np.full(1, reward), ones[0]
    contexts.learn(
        weights, keys, ones, features, rare, scales, entries, *action, *result, warp, noise, changes
    )
    absorb_changes(belief, np.ones((1, 1)), np.zeros(1), changes)
    return True
