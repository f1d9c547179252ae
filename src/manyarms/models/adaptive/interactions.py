"""How the context changes an action's reward: a weight for each pair of their features."""

from dataclasses import dataclass, replace

import numpy as np

from manyarms.kernels.adaptive import contexts as kernels
from manyarms.kernels.adaptive.contexts import (
    GROUP,
    KIND_SHIFT,
    KINDS,
    MEAN,
    NUMBER,
    RESULTS,
    SPARSE_COLUMNS,
    VARIANCE,
    VISITS,
)
from manyarms.kernels.adaptive.index import KEYS, key_count, new_index, slots_of
from manyarms.models.adaptive.rescaling import likeliest_alike, log_evidence, weight_statistics
from manyarms.protocols import Floats, Ints
from manyarms.tuning import TUNING

_WIDTH_BUDGET, _DENSE_WEIGHTS, _SPARSE_WEIGHTS = 6000, 1 << 22, 1 << 20
_LONGEST_STEP, _RESULTS_TO_COUNT = 2.5, 16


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
    """How many each action feature has had."""
    cells: Ints
    """An index of the sparse weights."""
    sparse: Floats
    guess: Floats
    """(kinds + action numbers) × (F + categories): the first prior variances, of dense and then sparse weights."""
    least: Floats
    """As `guess`: the lowest that a variance can be learnt to be."""
    groups: Ints
    """For each of those, which weights share a learnt variance."""
    prior: Floats
    """As `guess`, but as learnt."""

    @classmethod
    def start(cls, guess: Floats, least: Floats, groups: Ints, size: int) -> "Interactions":
        """With `size` features of the context."""
        none, dense = np.empty(0, np.int64), np.empty((0, size))
        arrays = dense, dense, np.empty((0, size, size)), np.empty(0)
        arrays += new_index(none, 0), np.empty((0, SPARSE_COLUMNS))
        return cls(new_index(none, 0), *arrays, guess, least, groups, guess)

    @property
    def size(self) -> int:
        return int(self.mean.shape[1])

    def __post_init__(self) -> None:
        dense, sparse = (part.copy() for part in np.split(self.prior, [self.size], axis=1))
        arrays = (
            self.mean,
            self.variance,
            self.covariance,
            self.results,
            dense,
            self.cells,
            self.sparse,
            sparse,
        )
        self.weights = kernels.Weights(self.features, *arrays)

    def with_categories(self, count: int) -> "Interactions":
        """With sparse weights for `count` categories. New ones start with a typical variance."""
        more = self.size + count - self.guess.shape[1]
        guess, least, prior = (
            np.pad(part, ((0, 0), (0, more))) for part in (self.guess, self.least, self.prior)
        )
        typical = self.least.sum(axis=1, keepdims=True) / self.least.shape[1]
        for part, multiple in (
            (guess, 1 / TUNING.least_context),
            (least, 1),
            (prior, 1 / TUNING.least_context),
        ):
            part[:, self.guess.shape[1] :] = multiple * typical
        groups = np.append(self.groups, self.groups.max(initial=-1) + 1 + np.arange(more))
        return replace(self, guess=guess, least=least, groups=groups, prior=prior)

    def unmet(self, keys: Ints) -> int:
        """How many of these action features have no regression."""
        unmet = keys.ravel()[slots_of(self.features, keys.ravel()) < 0]
        return len(np.unique(unmet)) if len(unmet) else 0

    def with_room(self, features: int, cells: int) -> "Interactions":
        """With space for so many more of each, as far as the budgets allow."""
        grown, count, most = self, key_count(self.features), _DENSE_WEIGHTS // max(self.size, 16)
        if len(self.mean) < min(count + features, most):
            rows = min(count + features + count // 8, most)
            width = min(_WIDTH_BUDGET // rows, self.covariance.shape[1])
            grown = replace(
                grown,
                features=new_index(self.features[KEYS, :count], 2 * rows),
                mean=_padded(self.mean[:count], rows),
                results=_padded(self.results[:count], rows),
                variance=_padded(self.variance[:count], rows),
                covariance=_padded(self.covariance[:count, :width, :width], rows),
            )
        if (count := key_count(self.cells)) + cells > len(self.sparse):
            # Past the budget, the weights of the levels that were least often met are dropped.
            kept = np.argsort(self.sparse[:count, VISITS], kind="stable")
            kept = np.sort(kept[count // 2 :] if count + cells > _SPARSE_WEIGHTS else kept)
            rows = min(2 * (len(kept) + cells), _SPARSE_WEIGHTS)
            index = new_index(self.cells[KEYS, kept], rows)
            grown = replace(grown, cells=index, sparse=_padded(self.sparse[kept], rows))
        return grown

    @property
    def rows(self) -> Ints:
        """The row of `prior` for each action feature met."""
        keys = self.features[KEYS, : key_count(self.features)]
        return np.where(
            keys >> KIND_SHIFT == NUMBER, KINDS + (keys & 0xFFFFFFFF), keys >> KIND_SHIFT
        )

    def _sparse_places(self) -> tuple[Ints, Ints]:
        """Each sparse weight's row and column of `prior`."""
        groups = self.sparse[: key_count(self.cells), GROUP].astype(int)
        return groups % len(self.prior), self.size + groups // len(self.prior)

    def likelier_prior(self) -> Floats:
        """A variance for each group in each row of `prior`, by all that has been learnt."""
        rows, sparse, width = (
            self.rows,
            self.sparse[: key_count(self.cells)],
            self.covariance.shape[1],
        )
        shape = len(self.prior), int(self.groups.max(initial=0)) + 1
        statistics = np.zeros((4, shape[0] * shape[1]))
        for places, results, mean, variance in (
            (
                (rows[:, None], np.arange(self.size)),
                self.results[:, None],
                self.mean,
                self.variance,
            ),
            (self._sparse_places(), sparse[:, RESULTS], sparse[:, MEAN], sparse[:, VARIANCE]),
        ):
            prior, used = np.maximum(self.prior[places], 1e-300), len(places[0])
            shares = np.clip(1 - variance[:used] / prior, 0, 1)
            # A few results on many weights say no more of their variance than of the noise.
            counted = results[:used] >= _RESULTS_TO_COUNT + (
                self.size / 4 if mean is self.mean else 0
            )
            squares, shares = mean[:used] ** 2 / prior * counted, shares * counted
            overlaps = shares**2
            if mean is self.mean and width:
                sds = np.sqrt(prior[:, :width])
                scaled = self.covariance[:used] / sds[:, :, None] / sds[:, None]
                overlaps[:, :width] = np.square(np.eye(width) - scaled).sum(axis=2) * counted
            groups = places[0] * shape[1] + self.groups[places[1]]
            statistics += weight_statistics(squares, shares, overlaps, groups, statistics.shape[1])
        now = np.zeros(shape)
        now[:, self.groups] = np.log((self.prior + 1e-300) / (self.guess + 1e-300))
        evidence, logs = log_evidence(statistics, now.ravel()).reshape(*shape, -1), now.copy()
        for kind in (*range(KINDS), slice(KINDS, None)):
            if (alike := evidence[kind].reshape(-1, evidence.shape[2])).size:
                logs[kind] = likeliest_alike(alike, TUNING.variance_sd).reshape(logs[kind].shape)
        logs = logs.clip(now - _LONGEST_STEP, now + _LONGEST_STEP)
        measured = statistics[1].reshape(shape).any(axis=1, keepdims=True)
        return np.maximum(self.guess * np.exp(logs)[:, self.groups], self.least * measured)

    def sparse_variance(self) -> float:
        """About how much the sparse weights have explained of a result."""
        sparse = self.sparse[: key_count(self.cells)]
        return float(
            sparse[:, RESULTS] @ sparse[:, MEAN] ** 2 / max(self.results.max(initial=0), 1)
        )

    def with_prior(self, prior: Floats, keep: float = 1.0) -> "Interactions":
        """Under other prior variances, and with the weight of all data times `keep`."""
        rows, width = self.rows, self.covariance.shape[1]
        count, sparse, places = (
            len(rows),
            self.sparse[: key_count(self.cells)],
            self._sparse_places(),
        )
        old, new = self.prior[rows, : self.size], prior[rows, : self.size]
        if width:
            sds = np.sqrt(np.maximum(old[:, :width], 1e-300))
            scaled = self.covariance[:count] / sds[:, :, None] / sds[:, None]
            # With S the covariance and D the change in precision, the new S is (keep + S D)⁻¹ S.
            change = old[:, None, :width] / np.maximum(new[:, None, :width], 1e-300) - keep
            known = np.concatenate(
                [scaled, keep * (self.mean[:count, :width] / sds)[..., None]], axis=2
            )
            solved = np.linalg.solve(keep * np.eye(width) + scaled * change, known)
            self.covariance[:count] = (
                (solved[..., :-1] + solved[..., :-1].mT) / 2 * sds[:, :, None] * sds[:, None]
            )
            self.mean[:count, :width] = solved[..., -1] * sds
            self.variance[:count, :width] = self.covariance[:count].diagonal(axis1=1, axis2=2)
        for mean, variance, before, after in (
            (
                self.mean[:count, width:],
                self.variance[:count, width:],
                old[:, width:],
                new[:, width:],
            ),
            (sparse[:, MEAN], sparse[:, VARIANCE], self.prior[places], prior[places]),
        ):
            left = np.clip(variance / np.maximum(before, 1e-300), 1e-12, 1)
            ratio = np.maximum(after, 1e-300) / np.maximum(before, 1e-300)
            shrink = ratio / (keep * (1 - left) * ratio + left)
            mean *= keep * shrink
            variance *= shrink
        return replace(self, prior=prior)

    def carried_to(self, fresh: "Interactions", before: Floats, after: Floats) -> "Interactions":
        """What it has learnt, under the prior of `fresh` and on other features of the context.

        `before` and `after` are the old and the new features of some past contexts.
        """
        rows, width = self.rows, self.covariance.shape[1]
        moved = fresh.with_room(len(rows), 0)
        count, new_width = min(len(rows), len(moved.mean)), moved.covariance.shape[1]
        old = np.maximum(self.prior[rows[:count], : self.size], 1e-300)
        new = fresh.prior[rows[:count], : fresh.size]
        moved.mean[:count], moved.results[:count] = (
            self.mean[:count] @ _regression(after, before).T,
            self.results[:count],
        )
        # What the data said of the old weights, it says of the new features that these imply.
        head, tail = np.split(_regression(before, after), [width])
        precision = np.maximum(1 / np.maximum(self.variance[:count], 1e-300) - 1 / old, 0)
        moved.variance[:count] = new / (1 + new * (precision @ np.vstack([head, tail]) ** 2))
        if new_width:
            sds, new_sds = np.sqrt(old[:, :width, None]), np.sqrt(new[:, None, :new_width])
            gained = np.linalg.inv(
                self.covariance[:count] / sds / sds.mT + 1e-9 * np.eye(width)
            ) - np.eye(width)
            head, tail = head[:, :new_width] / sds * new_sds, tail[:, :new_width] * new_sds
            gained = head.mT @ gained @ head + tail.mT @ (precision[:, width:, None] * tail)
            moved.covariance[:count] = (
                np.linalg.inv(np.eye(new_width) + gained) * new_sds * new_sds.mT
            )
            moved.variance[:count, :new_width] = moved.covariance[:count].diagonal(axis1=1, axis2=2)
        sparse = self.prior[:, self.size :]
        return replace(
            moved,
            features=new_index(self.features[KEYS, :count], 2 * len(moved.mean)),
            cells=self.cells,
            sparse=self.sparse,
            prior=np.hstack([fresh.prior[:, : fresh.size], sparse]),
        )


def _regression(given: Floats, wanted: Floats) -> Floats:
    """The matrix that best takes rows of `given` to those of `wanted`, with a slight ridge."""
    gram = given.T @ given
    ridge = 1e-3 * gram.diagonal() + 1e-9
    return np.linalg.solve(gram + np.diag(ridge), given.T @ wanted)


def _padded(array: Floats, rows: int) -> Floats:
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]))])
