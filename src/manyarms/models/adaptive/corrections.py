"""Results that are not pooled as given: those of a plate, and those at a limit."""

from dataclasses import dataclass, field, replace

import numpy as np

from manyarms.features.actions import keys_of
from manyarms.kernels.adaptive.index import slots_of
from manyarms.kernels.adaptive.pool import DOUBT, MEAN, PLATE, PLATE_SD, REPEATS, SCATTER, WEIGHT
from manyarms.models.adaptive import censoring, plates
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.protocols import Floats, Ints, Observations

_MOST_KEPT = 1 << 16  # older results keep their last correction
_GIVEN, _POOLED, _WEIGHT = range(3)
_KEY, _PLATE, _SIDE = range(3)


@dataclass
class Corrections:
    """Such results are kept, so that what the pool holds of them can be revised."""

    values: Floats = field(default_factory=lambda: np.empty((0, 3)))
    """For each: its reward as given and as pooled, and its weight."""
    labels: Ints = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """Its action's key, its plate, and its side of the limit."""
    shifts: Floats = field(default_factory=lambda: np.empty(0))
    """Of each plate, in the reward's units."""

    @property
    def has_limits(self) -> bool:
        return bool(self.labels[:, _SIDE].any())

    @property
    def needed(self) -> bool:
        """Whether any result is at a limit, or there are plates to tell apart."""
        return len(self.shifts) > 1 or self.has_limits

    def shifts_of(self, codes: Ints) -> Floats:
        """0 for no plate, and for one that is new."""
        return np.append(self.shifts, 0.0)[np.minimum(codes, len(self.shifts))]

    def take(self, results: Observations) -> Observations:
        """Keep those that need it. Gives all the results, less their plates' present shifts."""
        if results.plates is None and results.censored is None:
            return results
        plate = np.full(len(results), -1) if results.plates is None else results.plates
        side = np.zeros(len(results), np.int64) if results.censored is None else results.censored
        self.shifts = np.pad(self.shifts, (0, max(plate.max() + 1 - len(self.shifts), 0)))
        pooled = results.rewards - self.shifts_of(plate)
        kept = ((plate >= 0) | (side != 0)) & (results.weights > 0)
        values = np.column_stack([results.rewards, pooled, results.weights])[kept]
        labels = np.column_stack([keys_of(results.rows), plate, side])[kept]
        self.values = np.concatenate([self.values, values])[-_MOST_KEPT:]
        self.labels = np.concatenate([self.labels, labels])[-_MOST_KEPT:]
        return replace(results, rewards=pooled)

    def fade(self, keep: float) -> None:
        self.values[:, _WEIGHT] *= keep

    def revise(self, shared: SharedEffects) -> None:
        """Estimate the shifts and the rewards beyond limits afresh, and tell the pool."""
        pool, slots = shared.pool, self._slots(shared)
        (given, pooled, weights), (_, plate, side) = self.values.T, self.labels.T
        if (beyond := side != 0).any():
            limits = (given - self.shifts_of(plate))[beyond]
            marked_limits = censoring.Limits(
                slots[beyond], limits, side[beyond], weights[beyond], pooled[beyond]
            )
            revised = pooled.copy()
            revised[beyond], doubts = censoring.likeliest_rewards(shared, marked_limits)
            pool[DOUBT][slots[beyond]] = doubts
            # Results beyond a limit agree only because nothing tells them apart.
            unmeasured = slots[beyond][doubts > 0]
            pool[REPEATS][unmeasured] = pool[SCATTER][unmeasured] = 0
            self._repool(shared, slots, revised)
        if len(self.shifts) > 1 and len(slots):
            moves = (plate >= 0) & ~plates.at_shared_limit(given, plate, side)
            taken = np.where(side == 0, given - pooled, self.shifts_of(plate))
            marked = plates.Marked(slots, plate, weights, pooled, taken)[moves]
            self.shifts, sd = plates.likeliest_shifts(shared, marked, self.shifts)
            # Shifts are only estimated, and the warp magnifies their errors among the best rewards.
            pool[PLATE][marked.slots] = marked.plates
            pool[PLATE_SD][marked.slots] = sd * marked.weights / pool[WEIGHT][marked.slots]
            self._repool(shared, slots, pooled + taken - moves * self.shifts_of(plate))

    def _slots(self, shared: SharedEffects) -> Ints:
        """Of the kept results, after letting go of those that the pool has dropped."""
        slots = slots_of(shared.pool.index, self.labels[:, _KEY].copy())
        totals = np.bincount(slots + 1, self.values[:, _WEIGHT])[slots + 1]
        held = totals <= np.append(shared.pool[WEIGHT], -1)[slots] * (1 + 1e-9)
        self.values, self.labels = self.values[held], self.labels[held]
        return np.asarray(slots[held])

    def _repool(self, shared: SharedEffects, slots: Ints, rewards: Floats) -> None:
        """Swap the kept results' pooled rewards for these."""
        pool, (_, old, weights) = shared.pool, self.values.T
        mean = pool[MEAN][slots]
        moved = np.bincount(slots, weights * (rewards - old), len(pool))
        squares = np.bincount(
            slots, weights * ((rewards - mean) ** 2 - (old - mean) ** 2), len(pool)
        )
        step = moved / np.maximum(pool[WEIGHT], 1e-300)
        pool[SCATTER][:] = np.maximum(pool[SCATTER] + squares - moved * step, 0) * (
            pool[REPEATS] > 0
        )
        pool[MEAN][:] += step
        # An only result is its entry's mean to the last bit, so that ties stay ties.
        only = weights == pool[WEIGHT][slots]
        pool[MEAN][slots[only]] = rewards[only]
        self.values[:, _POOLED] = rewards
        shared.likelihood.apply(pool)
