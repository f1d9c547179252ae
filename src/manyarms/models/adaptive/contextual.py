"""The terms that depend on the context: fitted exactly at first, and filtered from then on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from manyarms.features.columns import Columns
from manyarms.features.scale import Scale
from manyarms.kernels.adaptive import contexts as kernels
from manyarms.kernels.adaptive.contexts import ITEM, KIND_SHIFT, LEVEL, NUMBER
from manyarms.kernels.adaptive.index import key_count, slots_of
from manyarms.kernels.compiler import plain
from manyarms.models.adaptive.context_features import ContextFeatures, common_levels
from manyarms.models.adaptive.context_fit import JointFit
from manyarms.models.adaptive.interactions import Interactions
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.protocols import Contexts, Floats, Ints, Observations, Rows
from manyarms.scores.actions import keys_of

_MOST_BUMPS, _BUMP_BUDGET = 150, 1 << 13
_FADE_STEP = 0.9


def action_features(columns: Columns, rows: Rows) -> tuple[Ints, Floats]:
    """The keys and values of each row's features: a constant, its numbers, its levels and itself."""
    dim, codes = len(columns.scale), rows.codes
    keys = np.empty((len(rows), 2 + dim + codes.shape[1]), np.int64)
    values = np.ones(keys.shape)
    keys[:, 0], keys[:, -1] = 0, rows.index | ITEM << KIND_SHIFT
    if dim:
        keys[:, 1 : 1 + dim] = (NUMBER << KIND_SHIFT) + np.arange(dim)
        values[:, : 1 + dim] = columns.scale.polynomial(rows.numbers)
    if codes.size:
        keys[:, 1 + dim : -1] = codes | (LEVEL << KIND_SHIFT) + (np.arange(codes.shape[1]) << 32)
    return keys, values


def shared_keys(columns: Columns) -> Ints:
    """Those of every feature but the actions themselves, in the order of `Shared.shift`."""
    levels = [
        (LEVEL << KIND_SHIFT) + (n << 32) + np.arange(count)
        for n, count in enumerate(columns.category_levels)
    ]
    return np.concatenate([[0], (NUMBER << KIND_SHIFT) + np.arange(len(columns.scale)), *levels])


class RewardShape(NamedTuple):
    """What rewards of 0 or 1 say in advance of two variances. Both are 0 for other rewards."""

    signal: float
    """A guess at that of the mean reward."""
    least_noise: float
    credence: float = 1.0


@dataclass
class Contextual:
    """Its weights are in `unit`s of reward."""

    features: ContextFeatures
    table: Interactions
    scales: Floats
    """The unit, the noise's variance, and the sum and count from which that is next estimated."""
    logs: Floats
    """Of the joint fit, as a start for the next."""
    reference: Contexts
    """The contexts that its features are centred on."""
    sample: Contexts
    """Contexts from all its history, which its features must span."""
    keep: float = 1.0
    """Forgetting that is yet to be applied."""

    @property
    def unit(self) -> float:
        return float(self.scales[kernels.UNIT])

    @property
    def noise(self) -> float:
        """The variance of one trial, in the reward's units."""
        return float(self.scales[kernels.NOISE]) * self.unit**2

    @cached_property
    def _squares(self) -> Floats:
        squares: Floats = np.square(self.features.encode(self.sample)[0]).mean(axis=0)
        return squares

    def spread(self, columns: Columns) -> float:
        """The prior variance of the context's effect, in the reward's units."""
        sizes = np.append([1, 0, len(columns.category_levels), 1], columns.scale.variances)
        return float(sizes @ self.table.weights.prior @ self._squares) * self.unit**2

    @classmethod
    def fit(
        cls,
        results: Observations,
        shared: SharedEffects,
        shape: RewardShape,
        last: "Contextual | None",
    ) -> tuple["Contextual", Floats]:
        """From `results` alone, whose rewards must differ. Also gives the context's part in each."""
        contexts = results.contexts
        assert contexts is not None
        offsets = results.rewards - results.rewards[0]
        unit = float(offsets.std())
        linear = ContextFeatures.linear(Scale.of(contexts.numbers), common_levels(contexts))
        new, joint = cls._started(results, unit, shared, linear, shape, last, contexts, contexts)
        # Filtering gives the covariances. The means are then replaced by the exact ones.
        encoded, (keys, values) = (
            new.features.encode(contexts)[0],
            action_features(shared.columns, results.rows),
        )
        scratch = replace(shared, pool=shared.pool.take(np.arange(len(shared.pool))))
        new.learn(results, scratch)
        new.scales[[kernels.SQUARES, kernels.COUNT]] = len(results) * np.array(
            [new.scales[kernels.NOISE], 1]
        )
        table, slots = new.table, slots_of(new.table.features, keys.ravel())
        design = np.zeros((len(results), key_count(table.features) + 1))
        np.put_along_axis(design, slots.reshape(keys.shape), values, axis=1)
        coefficients = joint(encoded)
        means = table.weights.prior[table.rows] * ((design[:, :-1].T * coefficients) @ encoded)
        table.mean[: len(means)] = means
        return new, unit * np.vecdot(design[:, :-1] @ means, encoded)

    @classmethod
    def _started(cls, results, unit, shared, linear, shape, last, reference, sample):  # type: ignore[no-untyped-def]
        targets = (results.rewards - results.rewards[0]) / unit
        joint = JointFit(results, targets - targets.mean(), shared.full_prior, linear)
        least = shape.least_noise / unit**2
        found = joint.variances(
            shape.signal / unit**2 if shape.signal else 0.5,
            least,
            shape.credence,
            last and last.logs,
        )
        actions = len(np.unique(results.rows.index)) + len(shared.columns.scale)
        most = min(_MOST_BUMPS, _BUMP_BUDGET // actions)
        features = linear.with_bumps(found.stretch, sample, most).centred_on(reference)
        bumps, dim = features.projection.shape[1], len(features.scale)
        sources = np.concatenate([features.sources, np.full(bumps, len(found.columns))])
        groups = np.append(sources, np.arange(dim, len(found.columns)))
        variances = np.append(found.columns, found.curve)[groups]
        rows = np.append(found.kinds, np.full(len(shared.columns.scale), found.kinds[NUMBER]))
        table = Interactions.start(np.outer(rows, variances), groups, len(sources))
        # What the bumps leave out of the Matérn term acts as noise.
        missed = found.curve * features.missed(results.contexts) * joint.action_variance(found)
        found = replace(found, noise=found.noise + missed)
        scales = np.array([unit, found.noise, 0.0, 0.0, 0.0])

        def coefficients(encoded: Floats) -> Floats:
            return joint.coefficients(found, encoded * variances[: len(sources)] @ encoded.T)

        return cls(features, table, scales, found.logs, reference, sample), coefficients

    def refitted(
        self, recent: Observations, shared: SharedEffects, shape: RewardShape
    ) -> "Contextual":
        """With the likeliest variances, and with new features if `recent` has outgrown these."""
        assert recent.contexts is not None
        sample = Contexts.joined([self.sample[::2], recent.contexts[1::2]])
        table = self.table.with_prior(self.table.likelier_prior(), self.keep)
        scales = self.scales.copy()
        scales[kernels.NOISE] = max(
            scales[kernels.SQUARES] / scales[kernels.COUNT], shape.least_noise / self.unit**2 + 1e-6
        )
        scales[[kernels.SQUARES, kernels.COUNT]] /= 4
        if not self.features.outgrown(recent.contexts):
            return replace(self, table=table, scales=scales, sample=sample, keep=1.0)
        linear = ContextFeatures.linear(Scale.of(sample.numbers), self.features.levels)
        new, _ = self._started(
            recent, self.unit, shared, linear, shape, self, self.reference, sample
        )
        past = (features.encode(self.sample)[0] for features in (self.features, new.features))
        return replace(new, table=table.carried_to(new.table, *past), scales=scales)

    def widened(self, numbers: int, categories: int) -> "Contextual":
        """For contexts with more keys."""
        reference, sample = (
            part.widened(numbers, categories) for part in (self.reference, self.sample)
        )
        return replace(
            self, table=self.table.with_categories(categories), reference=reference, sample=sample
        )

    def fade(self, keep: float) -> None:
        self.keep *= keep
        if self.keep < _FADE_STEP:
            self.table, self.keep = self.table.with_prior(self.table.prior, self.keep), 1.0

    def learn(self, results: Observations, shared: SharedEffects) -> Floats:
        """Filter results, and pool what the context does not explain. Gives the pool's changes."""
        assert results.contexts is not None
        rows, (contexts, rare) = results.rows, self.features.encode(results.contexts)
        keys, values = action_features(shared.columns, rows)
        fresh = self.table.unmet(keys)
        self.table = self.table.with_room(fresh, np.count_nonzero(rare >= 0) * keys.shape[1])
        self.scales[kernels.RATIO] = (shared.likelihood.unit / self.unit) ** 2
        shared.pool, changes = shared.pool.with_room(len(rows)), np.empty((len(rows), 4))
        kernels.learn(
            self.table.weights,
            keys,
            values,
            contexts,
            rare,
            self.scales,
            shared.pool.entries,
            keys_of(rows),
            plain(rows.numbers, np.float64),
            plain(rows.codes, np.int32),
            shared.fitted(rows),
            plain(results.rewards, np.float64),
            plain(results.weights, np.float64),
            *shared.likelihood.arrays,
            changes,
        )
        return changes
