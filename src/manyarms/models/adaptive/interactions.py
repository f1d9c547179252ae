"""How the context changes an action's reward: a weight for each pair of their features."""

from dataclasses import dataclass, replace

import numpy as np

from manyarms.kernels.adaptive import contexts as kernels
from manyarms.kernels.adaptive.contexts import (
    KIND_SHIFT,
    KINDS,
    MEAN,
    NUMBER,
    PRECISION,
    SURPRISE,
    VARIANCE,
)
from manyarms.kernels.adaptive.index import KEYS, key_count, new_index, slots_of
from manyarms.kernels.simd import LANES, aligned_zeros
from manyarms.models.adaptive.pool import padded
from manyarms.models.adaptive.rescaling import likeliest_alike, log_evidence, weight_statistics
from manyarms.protocols import Bools, Floats, Ints
from manyarms.tuning import TUNING

_WIDTH_BUDGET = 6000  # action features × the width of their covariances, which sets a round's cost
_DENSE_WEIGHTS, _SPARSE_WEIGHTS = 1 << 22, 1 << 19  # these bound the memory
_LEAN_SPARSE_WEIGHTS = 1 << 17
_LONGEST_FALL = (
    2.5  # of a log variance in one refit: a term that is shut off shows little of itself
)
_TINY, _CACHE_LINE = 1e-300, 64
_NO_PAIRS = np.empty((2, 0), np.int64)

Met = tuple[Ints, Floats, Floats, Ints]
"""Results' action features and context features, as `kernels.effects` takes them."""


@dataclass
class Interactions:
    """Each action feature met so far has a regression on the F features of the context.

    The leading weights of each have a full covariance, as many as the budget allows. A rare level
    has a sparse weight for each action feature that it has met.
    """

    features: Ints
    """An index of the action features."""
    mean: Floats
    variance: Floats
    """Both are action features × F."""
    covariance: Floats
    """action features × width × width."""
    results: Floats
    """action features × 2: their PRECISION and SURPRISE."""
    cells: Ints
    """An index of the sparse weights."""
    sparse: Floats
    groups: Ints
    """Which prior variance each of the F features has, and then each category's rare levels."""
    priors: Floats
    """3 × rows × groups: those variances as learnt, as first fitted, and before any results.

    There is a row for each kind of action feature, then one for each of an action's numbers.
    """
    pairs: Ints
    """2 × pairs: an action's number, and the group of the context's that is paired with it."""

    @classmethod
    def start(
        cls, size: int, groups: Ints, priors: Floats, pairs: Ints = _NO_PAIRS
    ) -> "Interactions":
        """With `size` features of the context, and nothing learnt."""
        none, dense = new_index(np.empty(0, np.int64), 0), np.empty((0, size))
        sparse = np.empty((0, kernels.SPARSE_COLUMNS))
        blocks = np.empty((0, size, size))
        results = np.empty((0, 2))
        return cls(none, dense, dense, blocks, results, none, sparse, groups, priors, pairs)

    def __post_init__(self) -> None:
        self.size = int(self.mean.shape[1])
        if self.covariance.size and self.covariance.ctypes.data % _CACHE_LINE:
            blocks, self.covariance = self.covariance, aligned_zeros(self.covariance.shape)
            self.covariance[:] = blocks
        prior = self.priors[0][:, self.groups]
        dense, sparse = prior[:, : self.size].copy(), prior[:, self.size :].copy()
        arrays = self.mean, self.variance, self.covariance, self.results, dense
        self.weights = kernels.Weights(self.features, *arrays, self.cells, self.sparse, sparse)

    def with_groups(self, more: int) -> tuple["Interactions", Ints]:
        """With so many new groups of typical variance, and their numbers."""
        typical = np.median(self.priors[2], axis=1, keepdims=True)
        priors = np.concatenate([self.priors, np.tile(typical, (3, 1, more))], axis=2)
        return replace(self, priors=priors), self.priors.shape[2] + np.arange(more)

    def with_room(self, keys: Ints, cells: int, lean: bool = False) -> "Interactions":
        """With space for these action features and for more sparse weights, within the budgets.

        If `lean`, there are fewer sparse weights, and no covariances.
        """
        grown, count, most = self, key_count(self.features), _DENSE_WEIGHTS // max(self.size, 16)
        unmet = keys[(slots_of(self.features, keys) < 0) & (keys >= 0)]
        if len(unmet) and len(self.mean) < min(needed := count + len(np.unique(unmet)), most):
            rows = min(needed + count // 8, most)
            width = min(
                _WIDTH_BUDGET * (not lean) // rows // LANES * LANES, self.covariance.shape[1]
            )
            grown = replace(
                self,
                features=new_index(self.features[KEYS, :count], 2 * rows),
                mean=padded(self.mean[:count], rows),
                variance=padded(self.variance[:count], rows),
                covariance=padded(self.covariance[:count, :width, :width], rows),
                results=padded(self.results[:count], rows),
            )
        most = _LEAN_SPARSE_WEIGHTS if lean else _SPARSE_WEIGHTS
        cells = min(cells, most // 8) if lean else cells  # few of those that could open do
        if cells and (count := key_count(self.cells)) + cells > len(self.sparse):
            # Past the budget, the weights of the levels that were least often met are dropped.
            kept = np.argsort(self.sparse[:count, kernels.VISITS], kind="stable")
            kept = np.sort(kept[count // 2 :] if count + cells > most else kept)
            rows = max(min(2 * (len(kept) + cells), most), len(kept))
            index = new_index(self.cells[KEYS, kept], rows)
            grown = replace(grown, cells=index, sparse=padded(self.sparse[kept], rows))
        return grown

    @property
    def rows(self) -> Ints:
        """The row of `priors` for each action feature met."""
        keys = self.features[KEYS, : key_count(self.features)]
        kinds = keys >> KIND_SHIFT
        return np.where(kinds == NUMBER, KINDS + (keys & 0xFFFFFFFF), kinds)

    def _parts(self) -> list[tuple[tuple[Ints, Ints], Floats, Floats, Floats]]:
        """For dense and sparse weights: their row and group, means, variances and results."""
        count, sparse = key_count(self.features), self.sparse[: key_count(self.cells)]
        columns, rows = np.divmod(sparse[:, kernels.GROUP].astype(int), self.priors.shape[1])
        groups = self.groups[self.size + columns]
        dense = self.mean[:count], self.variance[:count], self.results[:count, None]
        return [
            ((self.rows[:, None], self.groups[: self.size]), *dense),
            ((rows, groups), sparse[:, MEAN], sparse[:, VARIANCE], sparse[:, :MEAN]),
        ]

    def _whitened(self) -> tuple[Floats, Floats]:
        """The prior deviations of the weights that have a covariance, and that in units of them."""
        sds = np.sqrt(self.weights.prior[self.rows, : self.covariance.shape[1], None] + _TINY)
        blocks = self.covariance[: len(sds)]
        blocks = np.where(np.tri(blocks.shape[1], dtype=np.bool_), blocks, blocks.mT)
        return sds, blocks / sds / sds.mT

    def likelier_prior(self, least_for_numbers: float = TUNING.least_context) -> Floats:
        """rows × groups: the variances by all that has been learnt.

        `least_for_numbers` takes the place of `TUNING.least_context` for an action's numbers.
        """
        learnt, first, usual = self.priors + _TINY
        statistics, scaled = np.zeros((4, learnt.size)), self._whitened()[1]
        for places, mean, variance, results in self._parts():
            shares = np.clip(1 - variance / learnt[places], 0, 1)
            overlaps = shares**2
            if mean.ndim > 1:
                width = scaled.shape[1]
                overlaps[:, :width] = np.square(np.eye(width) - scaled).sum(axis=2)
            # Misses that were larger than the filter expected are no evidence of an effect.
            excess = results[..., SURPRISE] / (results[..., PRECISION] + _TINY) - 1
            squares = mean**2 / learnt[places] - excess * (shares - overlaps)
            parts = np.array([squares, shares, overlaps])
            groups = np.asarray(np.ravel_multi_index(places, learnt.shape))
            statistics += weight_statistics(parts, groups, learnt.size)
        now = np.log(learnt / first)
        evidence, logs = log_evidence(statistics, now.ravel()).reshape(*now.shape, -1), now.copy()
        # Those of a kind vary about a common variance, and paired numbers are a kind apart.
        kinds = np.minimum(np.indices(now.shape)[0], KINDS)
        kinds[KINDS + self.pairs[0], self.pairs[1]] += 1
        for kind in np.unique(kinds):
            logs[kinds == kind] = likeliest_alike(evidence[kinds == kind], TUNING.variance_sd)
        least = TUNING.least_context * usual * statistics[1].reshape(now.shape).any(axis=1)[:, None]
        least[KINDS:] *= least_for_numbers / TUNING.least_context
        moved = first * np.exp(np.maximum(logs, now - _LONGEST_FALL))
        return np.asarray(np.maximum(moved, least))

    def sparse_variance(self) -> float:
        """About how much of a result the sparse weights have explained."""
        _, mean, _, results = self._parts()[1]
        total = self.results[:1, PRECISION].sum()  # the constant's, which every result has
        return float(results[:, PRECISION] @ mean**2 / (total + _TINY))

    def with_prior(
        self, prior: Floats, keep: float = 1.0, met: Met | None = None
    ) -> "Interactions":
        """Under other prior variances, and with the weight of all data times `keep`.

        If any variance rises, `met` must have some typical results.
        """
        before = [mean.copy() for _, mean, _, _ in self._parts()]
        ratios, (sds, scaled) = (prior + _TINY) / (self.priors[0] + _TINY), self._whitened()
        count, width = scaled.shape[:2]
        # With S a covariance and D the change in the prior's precision, S becomes (keep + S D)⁻¹ S.
        change = 1 / ratios[self.rows][:, None, self.groups[:width]] - keep
        known = np.concatenate([scaled, keep * self.mean[:count, :width, None] / sds], axis=2)
        solved = np.linalg.solve(keep * np.eye(width) + scaled * change, known) * sds
        for places, mean, variance, results in self._parts():
            results *= keep
            left = np.clip(variance / (self.priors[0][places] + _TINY), 1e-12, 1)
            ratio = ratios[places]
            shrink = ratio / (keep * (1 - left) * ratio + left)
            mean *= keep * shrink
            variance *= shrink
        self.mean[:count, :width] = solved[..., -1]
        self._set_covariance(solved[..., :-1] * sds.mT)
        changed = replace(self, priors=np.array([prior, *self.priors[1:]]))
        if met is not None:
            changed._damp(before, ratios > 1, met)
        return changed

    def _damp(self, before: list[Floats], risen: Bools, met: Met) -> None:
        """Shorten the step from the means `before`, in the groups whose variance has `risen`.

        Each part has stepped as if alone, so parts that act alike on the results overshoot
        together. This is the exact line search of that Jacobi step.
        """
        parts, after, curvature, from_prior = self._parts(), [], _TINY, 0.0
        for (places, mean, variance, _), old in zip(parts, before, strict=True):
            after.append(mean.copy())
            mean[:] = (mean - old) * risen[places]
            curvature += float((mean**2 / (variance + _TINY)).sum())
            from_prior += float((mean**2 / (self.priors[0][places] + _TINY)).sum())
        whole, apart = kernels.effects(self.weights, *met)
        overlap = max(float(whole @ whole / (apart.sum() + _TINY)), 1.0)
        length = 1 / (1 + (overlap - 1) * max(1 - from_prior / curvature, 0))
        for (_, mean, _, _), new in zip(parts, after, strict=True):
            mean[:] = new - (1 - length) * mean

    def _set_covariance(self, blocks: Floats) -> None:
        count, width = blocks.shape[:2]
        self.covariance[:count] = (blocks + blocks.mT) / 2
        self.variance[:count, :width] = blocks.diagonal(axis1=1, axis2=2)

    def carried_to(self, groups: Ints, before: Floats, after: Floats) -> "Interactions":
        """What it has learnt, on other features of the context, which are in `groups`.

        `before` and `after` are the old and the new features of some past contexts.
        """
        keys, (sds, scaled) = self.features[KEYS, : key_count(self.features)], self._whitened()
        moved = Interactions.start(after.shape[1], groups, self.priors, self.pairs)
        moved = moved.with_room(keys, 0, lean=not self.covariance.shape[1])
        keys, width = keys[: len(moved.mean)], scaled.shape[1]
        index = new_index(keys, 2 * len(moved.mean))
        moved = replace(moved, features=index, cells=self.cells, sparse=self.sparse)
        count, new = len(keys), moved.weights.prior[moved.rows]
        moved.mean[:count] = self.mean[:count] @ _regression(after, before, new.mean(axis=0)).T
        moved.results[:count] = self.results[:count]
        # What the data said of the old weights, it says of the new features that these imply.
        old = self.weights.prior[moved.rows] + _TINY
        implied = _regression(before, after, old.mean(axis=0))
        precision = np.maximum(1 / (self.variance[:count] + _TINY) - 1 / old, 0)
        moved.variance[:count] = new / (1 + new * (precision @ implied**2))
        if new_width := moved.covariance.shape[1]:
            new_sds = np.sqrt(new[:, None, :new_width])
            head, tail = np.split(implied[:, :new_width] * new_sds, [width], axis=1)
            gained = np.linalg.inv(scaled[:count] + 1e-9 * np.eye(width)) - np.eye(width)
            gained = (head / sds[:count]).mT @ gained @ (head / sds[:count])
            gained += tail.mT @ (precision[:, width:, None] * tail)
            moved._set_covariance(np.linalg.inv(np.eye(new_width) + gained) * new_sds * new_sds.mT)
        return moved


def _regression(given: Floats, wanted: Floats, variances: Floats) -> Floats:
    """The matrix that best takes rows of `given` to those of `wanted`, through features that the
    prior `variances` favour."""
    sds = np.sqrt(variances)
    gram = (given * sds).T @ (given * sds)
    gram.flat[:: len(gram) + 1] += 1e-6 * np.trace(gram) + _TINY
    return np.asarray(sds[:, None] * np.linalg.solve(gram, (given * sds).T @ wanted))
