"""Results pooled by action, and each action's own effect given the effects that it shares."""

import math
from typing import NamedTuple

import numpy as np

from manyarms.kernels.adaptive.index import KEYS, combine, find, insert
from manyarms.kernels.adaptive.numbers import CENTRE, FACTOR, interpolate
from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.gaussian import DRAWN_ROW, MEAN_ROW, absorb, draw, project, update
from manyarms.kernels.random import normal, start, uniform
from manyarms.protocols import Codes, Floats, Ints

WEIGHT, MEAN, SCATTER, REPEATS, CARRIED, SHARE, TARGET, NOISE, EXCESS, FITTED = range(10)
DOUBT, SPARSE_ROW, PLATE, PLATE_SD, STATISTICS = range(10, 15)
"""An entry's statistics; see `manyarms.models.adaptive.pool`."""
POOLED, TRUST, FLOOR, UNSEEN, INFLATION, RESIDUAL, WILD_LOW, WILD_HIGH = range(8)
"""The places of the fields of `manyarms.models.adaptive.likelihood.Noise`."""
OWN_VARIANCE, FINE_VARIANCE, TRIED_SCALE, UNTRIED_SCALE, LIFT, CONTEXT_SCALE, VENTURE = range(7)
"""The places in `add_own_effects`'s `settings`."""
JITTER = 1e-7
"""The least variance of an error, which keeps matrices definite."""
_UNMEASURED = 1e300  # the noise of an entry with no results
_FAR_AHEAD = 100.0  # scores are about standard normal, so this lead beats any
_LEAST_SHARE = 0.25  # of the usual variance: an edit may change an action's own effect too


class Entries(NamedTuple):
    """A pool's arrays, with a row for each slot of the index `keys`."""

    keys: Ints
    numbers: Floats
    codes: Codes
    statistics: Floats


@inner
def trial_variance(own: Floats, noise: Floats) -> float:
    """The variance of one of an entry's trials: its own, drawn towards that of all entries."""
    variance = (own[SCATTER] + noise[TRUST] * noise[POOLED]) / (own[REPEATS] + noise[TRUST])
    return float(max(variance, noise[FLOOR] * noise[POOLED]))


@inner
def _retarget(own: Floats, warp: Floats, noise: Floats) -> None:
    """Carry an entry's mean reward and its standard error through the warp."""
    weight, mean = own[WEIGHT], own[MEAN]
    if weight <= 0:
        own[TARGET], own[NOISE] = own[CARRIED], _UNMEASURED
        return
    error = math.sqrt(trial_variance(own, noise) / weight)
    reach = interpolate(mean + error, warp[0], warp[1])
    reach -= interpolate(mean - error, warp[0], warp[1])
    own[TARGET] = min(max(interpolate(mean, warp[0], warp[1]), -1e6), 1e6)
    measured = noise[INFLATION] * reach * reach / 4
    own[NOISE] = min(measured + noise[UNSEEN] / weight + own[DOUBT], _UNMEASURED)
    own[EXCESS] = 0.0 if noise[WILD_LOW] <= mean <= noise[WILD_HIGH] else own[TARGET] ** 2


@lean_kernel
def retarget_all(statistics: Floats, warp: Floats, noise: Floats) -> None:
    for slot in range(len(statistics)):
        _retarget(statistics[slot], warp, noise)


@inner
def own_variance(own: Floats, residual: float) -> float:
    """The prior variance of an entry's own effect."""
    return float(own[SHARE] * residual + own[EXCESS])


@inner
def shrinkage(own: Floats, residual: float) -> float:
    """The share of an entry's score that comes from the shared effects, and not its results."""
    return float(own[NOISE] / (own[NOISE] + own_variance(own, residual) + 1e-300))


@inner
def blended(own: Floats, shared: float, fitted: float) -> float:
    """An entry's expected score, given its `shrinkage` and its score under the shared effects."""
    return float(shared * (fitted + own[CARRIED]) + (1 - shared) * own[TARGET])


@inner
def _open(entries: Entries, key: int, numbers: Floats, codes: Codes) -> int:
    slot = insert(entries.keys, key)
    _describe(entries, slot, numbers, codes)
    own = entries.statistics[slot]
    own[CARRIED], own[SHARE], own[TARGET] = 0.0, 1.0, 0.0
    return slot


@inner
def _describe(entries: Entries, slot: int, numbers: Floats, codes: Codes) -> None:
    """Give a slot these features, and no results."""
    for column in range(len(numbers)):
        entries.numbers[slot, column] = numbers[column]
    for column in range(len(codes)):
        entries.codes[slot, column] = codes[column]
    own = entries.statistics[slot]
    own[WEIGHT] = own[MEAN] = own[SCATTER] = own[REPEATS] = own[EXCESS] = 0.0
    own[DOUBT] = own[PLATE] = own[PLATE_SD] = 0.0
    own[NOISE], own[FITTED], own[SPARSE_ROW] = _UNMEASURED, math.nan, -1.0


@inner
def _describes(entries: Entries, slot: int, numbers: Floats, codes: Codes) -> bool:
    same = True
    for column in range(len(numbers)):
        same &= bool(entries.numbers[slot, column] == numbers[column])
    for column in range(len(codes)):
        same &= bool(entries.codes[slot, column] == codes[column])
    return same


@inner
def fitted_apart(entries: Entries, slot: int, numbers: Floats, codes: Codes) -> float:
    """A slot's FITTED score if its results were for other features than these, or else NaN."""
    if slot < 0 or _describes(entries, slot, numbers, codes):
        return math.nan
    return float(entries.statistics[slot, FITTED])


@lean_kernel
def all_fitted_apart(
    entries: Entries, keys: Ints, numbers: Floats, codes: Codes, out: Floats
) -> None:
    for row in range(len(keys)):
        out[row] = fitted_apart(entries, find(entries.keys, keys[row]), numbers[row], codes[row])


@inner
def entry_of(entries: Entries, key: int, numbers: Floats, codes: Codes, residual: float) -> int:
    """The slot for an action with these features. There must be space for one more.

    If its features have changed, its results stay with the old ones in a slot that no action owns,
    and it carries over what they said of its own effect.
    """
    slot = find(entries.keys, key)
    if slot < 0:
        return _open(entries, key, numbers, codes)
    same, own = _describes(entries, slot, numbers, codes), entries.statistics[slot]
    if not same and own[WEIGHT] > 0:
        spare = combine(key, entries.keys[KEYS, entries.keys[0, -1] - 1])
        spare = _open(entries, spare, entries.numbers[slot], entries.codes[slot])
        for column in range(STATISTICS):
            entries.statistics[spare, column] = own[column]
        if own[FITTED] == own[FITTED]:
            shared = shrinkage(own, residual)
            own[CARRIED] += (1 - shared) * (own[TARGET] - own[CARRIED] - own[FITTED])
            own[SHARE] = max(own[SHARE] * shared, _LEAST_SHARE)
    if not same:
        _describe(entries, slot, numbers, codes)
        own[TARGET] = own[CARRIED]
    return slot


@inner
def _target_and_error(own: Floats, residual: float) -> tuple[float, float]:
    return own[TARGET] - own[CARRIED], own[NOISE] + own_variance(own, residual)


@inner
def record(
    own: Floats, reward: float, weight: float, warp: Floats, noise: Floats, change: Floats
) -> None:
    """Add a result to an entry by Welford's update.

    `change` gets what the entry says of the shared effects, a target and its variance, before and
    after.
    """
    change[0], change[1] = _target_and_error(own, noise[RESIDUAL])
    if weight > 0:
        before, gap = own[WEIGHT], reward - own[MEAN]
        own[WEIGHT] += weight
        own[MEAN] = own[MEAN] + gap * (weight / own[WEIGHT]) if before else reward
        own[SCATTER] += gap * gap * (weight * before / own[WEIGHT])
        own[REPEATS] += min(weight, 1.0) if before else 0.0
        _retarget(own, warp, noise)
    change[2], change[3] = _target_and_error(own, noise[RESIDUAL])


@inner
def amend(
    own: Floats, old: float, new: float, weight: float, warp: Floats, noise: Floats, change: Floats
) -> None:
    """Change a result of an entry, or withdraw it if `new` is NaN. `change` is as for `record`."""
    change[0], change[1] = _target_and_error(own, noise[RESIDUAL])
    left, gap = own[WEIGHT] - weight, old - own[MEAN]
    # A filter's weights drift, so what is left of a last result may not be quite nothing.
    if left > min(weight, 1.0) / 4:
        own[SCATTER] = max(own[SCATTER] - gap * gap * (weight * own[WEIGHT] / left), 0.0)
        own[WEIGHT], own[MEAN] = left, own[MEAN] - gap * (weight / left)
        own[REPEATS] = max(own[REPEATS] - min(weight, 1.0), 0.0)
    elif new == new and own[WEIGHT] > 0:
        own[MEAN] += (new - old) * weight / own[WEIGHT]
        new = math.nan
    else:
        own[WEIGHT] = own[MEAN] = own[SCATTER] = own[REPEATS] = own[EXCESS] = 0.0
    target, error = change[0], change[1]
    _retarget(own, warp, noise)
    record(own, new, weight if new == new else 0.0, warp, noise, change)
    change[0], change[1] = target, error


@lean_kernel
def amend_all(
    statistics: Floats,
    slots: Ints,
    old: Floats,
    new: Floats,
    weights: Floats,
    warp: Floats,
    noise: Floats,
    changes: Floats,
) -> None:
    for row, slot in enumerate(slots):
        amend(statistics[slot], old[row], new[row], weights[row], warp, noise, changes[row])


@lean_kernel
def record_all(
    entries: Entries,
    keys: Ints,
    numbers: Floats,
    codes: Codes,
    rewards: Floats,
    weights: Floats,
    warp: Floats,
    noise: Floats,
    changes: Floats,
) -> None:
    for row in range(len(keys)):
        slot = entry_of(entries, keys[row], numbers[row], codes[row], noise[RESIDUAL])
        record(entries.statistics[slot], rewards[row], weights[row], warp, noise, changes[row])


@lean_kernel
def absorb_changes(belief: Floats, features: Floats, missed: Floats, changes: Floats) -> None:
    """Swap each entry's old target for its new one in a belief of `manyarms.kernels.gaussian`.

    `missed` is the prior variance that each row's features leave out.
    """
    for row in range(len(features)):
        before = 1 / (changes[row, 1] + missed[row] + JITTER)
        after = 1 / (changes[row, 3] + missed[row] + JITTER)
        mean, variance = project(belief, features[row], None)
        spread = 1 + (after - before) * variance
        if spread > 1e-3:
            pull = after * (changes[row, 2] - mean) - before * (changes[row, 0] - mean)
            absorb(belief, pull / spread, (after - before) / spread, 1 / spread)


@inner
def with_own_effect(
    value: float, statistics: Floats, slot: int, settings: Floats, venturing: bool
) -> tuple[float, float, float]:
    """From a score under the shared effects: the mean and variance of a draw of the whole score,
    and the share of `value` in it. `slot` is -1 for an untried action."""
    residual, fine, lift = settings[OWN_VARIANCE], settings[FINE_VARIANCE], settings[LIFT]
    tried, untried = settings[TRIED_SCALE], settings[UNTRIED_SCALE]
    variance, scale, bonus, shared = residual + fine, untried, lift, 1.0
    if slot >= 0:
        own = statistics[slot]
        shared = shrinkage(own, residual)
        value = blended(own, shared, value)
        variance = shared * (own_variance(own, residual) + shared * fine)
        scale, bonus = tried + (untried - tried) * shared**2, lift * shared**2
    elif venturing:
        value, scale = value + math.copysign(_FAR_AHEAD, settings[VENTURE]), tried
    return value + bonus * math.sqrt(variance), variance * (scale * scale), shared


@inner
def own_stream(key: int, number: int, venture: float) -> tuple[int, bool]:
    """The key of one draw's own effects, and whether it puts untried actions first."""
    stream = int(start(key, number) >> np.uint64(1))
    return stream, uniform(start(stream, -1))[1] < abs(venture)


@lean_kernel
def add_own_effects(
    values: Floats,
    keys: Ints,
    index: Ints,
    statistics: Floats,
    settings: Floats,
    moments: Floats,
    context_of: Ints,
    key: int,
    first: int,
) -> None:
    """Turn n × r scores under the shared effects into scores with each action's own effect.

    `settings` are the residual's variance, a variance that only the shared effects have, and the
    fields `tried`, `untried`, `lift`, `context` and `venture` of a `Spread`. `moments` is
    2 × contexts × r: the mean and variance of each action's own effect in a context, or empty.
    """
    crossed = settings[CONTEXT_SCALE] ** 2
    for number in range(len(values)):
        stream, venturing = own_stream(key, first + number, settings[VENTURE])
        for row in range(len(keys)):
            value, slot = values[number, row], find(index, keys[row])
            value, variance, _ = with_own_effect(value, statistics, slot, settings, venturing)
            if moments.shape[1]:
                value += moments[0, context_of[number], row]
                variance += crossed * moments[1, context_of[number], row]
            if variance > 0:
                value += math.sqrt(variance) * normal(start(stream, keys[row]))[1]
            values[number, row] = value


@lean_kernel
def hash_rows(bits: Ints, codes: Codes, keys: Ints) -> None:
    """Replace each key of -1 by a hash of its row's numbers, as `bits`, and codes."""
    for row in range(len(keys)):
        if keys[row] < 0:
            for column in range(bits.shape[1]):
                keys[row] = combine(keys[row], bits[row, column])
            for column in range(codes.shape[1]):
                keys[row] = combine(keys[row], codes[row, column])


@lean_kernel
def draw_line(
    belief: Floats, units: Floats, columns: Ints, key: int, number: int, scale: float, out: Floats
) -> None:
    """One draw's weights on the raw columns, with `scale` times the belief's spread.

    The belief is about a constant, and a weight for the standard value of each of `columns`.
    """
    draw(belief, key, number, None, out[:0])
    means, drawn = belief[len(belief) - MEAN_ROW], belief[len(belief) - DRAWN_ROW]
    for place, column in enumerate(columns):
        weight = means[1 + place] + scale * (drawn[1 + place] - means[1 + place])
        out[column] = weight * units[FACTOR, place]


@lean_kernel
def learn_line(
    belief: Floats,
    units: Floats,
    columns: Ints,
    queue: Floats,
    row: int,
    numbers: Floats,
    target: float,
) -> None:
    """Learn one trial's `target` in that belief, and copy its raw numbers to a `row` of `queue`.

    The last row of `queue` is scratch, and ends with the noise's variance.
    """
    for column in range(len(numbers)):
        queue[row, column] = numbers[column]
    features = queue[-1, : 1 + len(columns)]
    features[0] = 1.0
    for place, column in enumerate(columns):
        features[1 + place] = (numbers[column] - units[CENTRE, place]) * units[FACTOR, place]
    update(belief, features, None, target, 1.0, queue[-1, -1])
