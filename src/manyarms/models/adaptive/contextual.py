"""The terms that depend on the context: fitted exactly at first, and filtered from then on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from manyarms.features.actions import action_features
from manyarms.features.columns import Columns
from manyarms.features.contexts import ContextFeatures, common_levels
from manyarms.features.embeddings import Embeddings
from manyarms.features.scale import Scale, tame_range
from manyarms.kernels.adaptive import contexts as kernels
from manyarms.kernels.adaptive.contexts import ITEM, KINDS
from manyarms.kernels.adaptive.index import key_count, slots_of
from manyarms.kernels.adaptive.pool import MEAN, WEIGHT
from manyarms.models.adaptive.context_fit import JointFit, RewardShape
from manyarms.models.adaptive.interactions import Interactions
from manyarms.models.adaptive.likelihood import Likelihood
from manyarms.models.adaptive.pool import Pool
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.protocols import Contexts, Floats, Ints, Observations, Rows
from manyarms.tuning import TUNING

WINDOW = 512
"""How many results with contexts are kept whole. While that is all of them, fits can be exact."""
# These set a round's cost: features in all, the bumps beside many others, and those of all actions.
_FEATURES, _FEWEST_BUMPS, _BUMP_BUDGET = 128, 15, 1 << 13
_ITEM_WEIGHTS = 1 << 18  # keeps the state of a large catalogue to a few megabytes
_FADE_STEP = 0.9  # fading solves every regression afresh, so it waits until a tenth is due
_WELL_EXPLAINED = 0.3  # noise as a share of the rewards' variance
_LEAST_NOISE = 0.01
"""A filter that is not exact must not take any result for exact."""


def _tamed(rewards: Floats) -> Floats:
    """Less the first, and with wild ones cut back to the others."""
    tamed: Floats = rewards.clip(*tame_range(np.unique(rewards)[:, None], 0.1)[:, 0])
    return tamed - float(tamed[0])


def _is_lean(columns: Columns, features: int) -> bool:
    """Whether there are columns to go by, and too many actions for each to have weights."""
    return columns.relate_actions and columns.size * features > _ITEM_WEIGHTS


def _boosts(rows: int, variety: float | None) -> Floats:
    """For each row of the prior variances."""
    return np.where(np.arange(rows) == ITEM, TUNING.context_boost if variety else 1.0, 1.0)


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

    def wants_exact_fit(self, results: int, variety: float | None) -> bool:
        """The last is the dearest, and is left out if the rewards are well explained already."""
        explained = self.noise < _WELL_EXPLAINED * (variety or self.unit**2)
        return results <= (WINDOW // 2 if explained else WINDOW)

    def matters(self, shared: SharedEffects) -> bool:
        """Whether the context's effect is more than slight, beside the gaps between actions."""
        columns, means = shared.columns, np.sort(shared.pool[MEAN])
        gaps = means - means[len(means) // 2 :][:1]
        tame = gaps[np.abs(gaps) < TUNING.wild * self.unit] / self.unit
        sizes = np.append([1, 0, len(columns.category_levels), 1], columns.scale.variances)
        squares = np.square(self.features.encode(self.sample)[0]).mean(axis=0)
        dense = float(sizes @ self.table.weights.prior @ squares)
        return bool(len(tame) and dense + self.table.sparse_variance() > tame.var() / 4)

    def moments_in(
        self, contexts: Contexts, score_unit: float, patience: float
    ) -> Callable[[Ints, float], Floats]:
        """A function from action features' keys and a lift to 2 × contexts × keys: the means and
        variances of their effects, in scores that each span `score_unit` of reward."""
        (features, rare), weights = self.features.encode(contexts), self.table.weights
        given = features, rare, self.unit / score_unit, float(patience)
        return lambda keys, lift: kernels.moments(weights, keys, *given, float(lift))

    @classmethod
    def fit(
        cls,
        results: Observations,
        shared: SharedEffects,
        variety: float | None,
        last: "Contextual | None",
        vectors: Embeddings,
    ) -> tuple["Contextual", Floats]:
        """From `results` alone, whose rewards must differ. Also gives each one's context effect."""
        contexts, dim = results.contexts, len(shared.columns.scale)
        offsets = _tamed(results.rewards)
        assert contexts is not None
        unit = float(offsets.std())
        linear = ContextFeatures.linear(Scale.of(contexts.numbers), common_levels(contexts))
        shape = RewardShape.of(variety, unit, results.weights.sum())
        targets = (offsets - offsets.mean()) / unit
        joint = JointFit(results, targets, shared.full_prior, linear, shape)
        found, usual = joint.variances(None if last is None else last.logs)
        width = len(linear.stretch) + _FEWEST_BUMPS
        if wary := bool(variety) and _is_lean(shared.columns, width):
            found = replace(
                usual, kinds=TUNING.lean_start * usual.kinds, logs=found.logs, noise=found.noise
            )
        boosted = replace(found, kinds=found.kinds * _boosts(KINDS, variety))
        most = max(_FEATURES - 1 - len(linear.stretch), _FEWEST_BUMPS)
        most = min(most, _BUMP_BUDGET // (len(np.unique(results.rows.index)) + dim))
        features = linear.with_bumps(found.stretch, contexts, contexts, most)
        features = features.without_flat_bump() if wary else features
        # A group for each column, then one for the bumps.
        groups = features.groups(
            *np.split(np.arange(len(found.columns) + 1), [len(linear.scale), -1])
        )
        priors = np.array([some.by_group(dim) for some in (boosted, found, usual)])
        pairs, both = vectors.pairs, (shared.columns.scale, linear.scale)
        paired = TUNING.paired * shape.signal * vectors.pair_shares(*both)
        exact = priors[0].copy()
        exact[KINDS + pairs[0], pairs[1]] += paired
        priors[:, KINDS:, : len(linear.scale)] *= vectors.emphasis(*both)
        priors[:2, KINDS + pairs[0], pairs[1]] += paired
        # What the bumps leave out of the Matérn term acts as noise.
        noise = found.noise + found.curve * features.missed(contexts) * joint.action_variance(found)
        scales = np.array([unit, noise, 0.0, 0.0, 0.0])
        table = Interactions.start(len(features.centre), groups, priors, pairs)
        new = cls(features, table, scales, found.logs, contexts, contexts)

        # Filtering gives the covariances. The means are then replaced by the exact ones.
        new.learn(results, replace(shared, pool=shared.pool.take(np.arange(len(shared.pool)))))
        scales[[kernels.SQUARES, kernels.COUNT]] = len(results) * noise, len(results)
        scales[kernels.NOISE] = max(noise, _LEAST_NOISE * (4 * len(results) > WINDOW))
        table, (encoded, rare) = new.table, features.encode(contexts)
        keys, values = action_features(shared.columns, results.rows)
        design = np.zeros((len(results), key_count(table.features) + 1))
        slots = slots_of(table.features, keys.ravel()).reshape(keys.shape)
        np.put_along_axis(design, slots, values, 1)
        variances = np.append(found.columns, found.curve)[groups[: table.size]]
        covariance = encoded * variances @ encoded.T
        products = values[:, 1 + pairs[0]] * encoded[:, pairs[1]]
        more = products * paired @ products.T
        coefficients = joint.coefficients(replace(boosted, noise=noise), covariance, more)
        means = exact[table.rows][:, groups[: table.size]] * (
            (design[:, :-1].T * coefficients) @ encoded
        )
        # The exact fit has no rare levels, and has given their part to the other terms.
        table.mean[: len(means)], table.sparse[:, kernels.MEAN] = means, 0.0
        return new, unit * kernels.effects(table.weights, keys, values, encoded, rare)[0]

    def refitted(
        self, results: Observations, columns: Columns, variety: float | None
    ) -> "Contextual":
        """With the likeliest variances, and with new features if recent `results` outgrow these."""
        recent, wary = results.contexts, bool(variety) and self.is_lean(columns)
        prior = self.table.likelier_prior(TUNING.lean_least if wary else TUNING.least_context)
        assert recent is not None
        sample = Contexts.joined([self.sample[::2], recent[1::2]])
        met = *action_features(columns, results.rows), *self.features.encode(recent)
        prior *= _boosts(len(prior), variety)[:, None]
        table = self.table.with_prior(prior, self.keep, met)
        scales, least = self.scales.copy(), RewardShape.of(variety, self.unit, 1).least_noise
        measured = scales[kernels.SQUARES] / scales[kernels.COUNT]
        scales[kernels.NOISE] = max(measured, least, _LEAST_NOISE)
        scales[[kernels.SQUARES, kernels.COUNT]] /= 4  # older misses came from a worse fit
        old, features = self.features, self.features.renewed(recent, sample, self.reference)
        if features is not old:
            features = features.without_flat_bump() if wary else features
            table, fresh = table.with_groups(len(features.scale) - len(old.scale))
            numbers = np.append(table.groups[: len(old.scale)], fresh)
            bumps = table.groups[[table.size - 1]]
            past = Contexts.joined([self.sample, self.reference])
            groups = features.groups(numbers, table.groups[table.size :], bumps)
            table = table.carried_to(groups, old.encode(past)[0], features.encode(past)[0])
        return Contextual(features, table, scales, self.logs, self.reference, sample)

    def widened(self, numbers: int, categories: int) -> "Contextual":
        """For contexts with more keys. New categories count at once, and numbers from a refit."""
        table, fresh = self.table.with_groups(categories - self.sample.codes.shape[1])
        table = replace(table, groups=np.append(table.groups, fresh))
        reference = self.reference.widened(numbers, categories)
        sample = self.sample.widened(numbers, categories)
        return replace(self, table=table, reference=reference, sample=sample)

    def fade(self, keep: float) -> None:
        self.keep = max(self.keep * keep, 1e-9)  # at 0, `with_prior` may be singular
        if self.keep < _FADE_STEP:
            self.table, self.keep = self.table.with_prior(self.table.priors[0], self.keep), 1.0

    def scales_under(self, likelihood: Likelihood) -> Floats:
        """`scales`, ready for the filter."""
        self.scales[kernels.RATIO] = (likelihood.unit / self.unit) ** 2
        return self.scales

    def is_lean(self, columns: Columns) -> bool:
        return _is_lean(columns, self.table.size)

    def _earned(self, keys: Ints, rows: Rows, pool: Pool) -> Ints:
        """Actions' own keys, or -1 where one has no weights and too few results to get any."""
        table, slots = self.table, pool.slots(rows)
        spare = np.count_nonzero(table.rows == ITEM) * table.size < _ITEM_WEIGHTS // 4
        tried = np.append(pool[WEIGHT], 0.0)[slots] >= table.size / 2
        return np.where((slots_of(table.features, keys) >= 0) | (tried & spare), keys, -1)

    def learn(self, results: Observations, shared: SharedEffects) -> Floats:
        """Filter results, and pool what the context does not explain. Gives the pool's changes."""
        assert results.contexts is not None
        rows, (contexts, rare) = results.rows, self.features.encode(results.contexts)
        keys, values = action_features(shared.columns, rows)
        if lean := self.is_lean(shared.columns):
            keys[:, -1] = self._earned(keys[:, -1], rows, shared.pool)
        cells = np.count_nonzero(rare >= 0) * keys.shape[1]
        self.table = self.table.with_room(keys.ravel(), cells, lean)
        scales = self.scales_under(shared.likelihood)
        learn = partial(kernels.learn, self.table.weights, keys, values, contexts, rare, scales)
        return shared.record_with(learn, results, shared.fitted(rows))

    def revise(self, results: Observations, rewards: Floats, shared: SharedEffects) -> Floats:
        """Give results other `rewards`, as `SharedEffects.amend` does."""
        assert results.contexts is not None
        rows, (contexts, rare) = results.rows, self.features.encode(results.contexts)
        keys, values = action_features(shared.columns, rows)
        scores, doubts = shared.own_moments(rows)
        misses = (
            np.array([results.rewards, rewards]) - shared.likelihood.reward(scores)
        ) / self.unit
        scales = self.scales_under(shared.likelihood)
        errors = scales[kernels.NOISE] / results.weights
        told = misses, errors + scales[kernels.RATIO] * doubts
        effect, doubt = kernels.revise(
            self.table.weights, keys, values, contexts, rare, scales, *told
        )
        pooled = replace(
            results,
            rewards=results.rewards - self.unit * effect,
            weights=results.weights * errors / (errors + doubt),
        )
        return shared.amend(pooled, rewards - self.unit * effect)
