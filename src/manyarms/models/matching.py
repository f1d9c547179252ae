"""Likelihoods that keep a Gaussian belief by matching the posterior's mean and variance."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from manyarms.errors import InputError
from manyarms.kernels.gaussian import mean_and_root
from manyarms.kernels.matching import propagation
from manyarms.kernels.matching.links import COMPILED_LINKS
from manyarms.kernels.matching.sites import FACTS, REWARD, TRIALS, Sites, keep_each
from manyarms.models.gaussian.design import Matrix
from manyarms.models.gaussian.likelihood import Likelihood, overflow
from manyarms.models.gaussian.sites import capacity_for, count_of, undone_on_error
from manyarms.models.laplace import Batch, Terms, fit_at_mode
from manyarms.models.links import Link, as_link
from manyarms.protocols import Floats

JOINT_ROWS = 32
"""A smaller batch is learnt row by row. So is one under a quarter as long as the table of sites."""
_MOST_SWEEPS = 30
_SETTLED = 0.01

_sigmoid = as_link("logistic")


class MomentMatching(Likelihood):
    """What the generalized models share: expectation propagation, with a bounded table of sites."""

    step: Callable[..., bool] = staticmethod(propagation.update)

    def sweep(self, *arguments: Any) -> float:
        return propagation.sweep(*arguments)

    @abstractmethod
    def local(self, scores: Floats, rewards: Floats) -> Terms: ...

    def capacity(self, size: int) -> int:
        return capacity_for(size)

    def bound(self, sites: Sites) -> Any:
        return self.setting, sites

    def update_many(
        self, belief: Floats, sites: Sites, matrix: Matrix, rewards: Floats, trials: Floats
    ) -> None:
        if len(matrix) >= max(JOINT_ROWS, count_of(sites) // 4):
            self._update_jointly(belief, sites, Batch(matrix, rewards, trials))
            return
        kept = self.bound(sites)
        for part, features in matrix.parts():
            for numbers, reward, count in zip(features, rewards[part], trials[part], strict=True):
                if count and not self.step(belief, numbers, None, reward, count, kept):
                    raise overflow()

    def _update_jointly(self, belief: Floats, sites: Sites, batch: Batch) -> None:
        def earlier() -> list[tuple[Floats, Floats, int]]:
            return [(sites.rows, sites.facts, count_of(sites))] if count_of(sites) else []

        mean, root = mean_and_root(belief, batch.matrix.design.size)
        if fit := fit_at_mode(mean, root, batch, self.local):
            mean[:], root[:] = fit
        else:
            facts = np.zeros((FACTS, len(batch.rewards)))
            facts[REWARD], facts[TRIALS] = batch.rewards, batch.trials

            def every() -> Iterator[tuple[Floats, Floats, int]]:
                for part, features in batch.matrix.parts():
                    own = np.ascontiguousarray(facts[:, part])
                    yield features, own, len(features)
                    facts[:, part] = own
                yield from earlier()

            self._settle(belief, every)
            for part, features in batch.matrix.parts():
                keep_each(sites, features, np.ascontiguousarray(facts[:, part]))
        self._settle(belief, earlier)

    def _settle(
        self, belief: Floats, tables: Callable[[], Iterable[tuple[Floats, Floats, int]]]
    ) -> None:
        """Sweep over (rows, facts, count) tables until no site moves."""
        for _ in range(_MOST_SWEEPS):
            moved = [self.sweep(belief, *table, self.setting) for table in tables()]
            if np.isnan(moved).any():
                raise overflow()
            if max(moved, default=0) < _SETTLED:
                return


class Bernoulli(MomentMatching):
    """Each trial succeeds with chance sigmoid(slope · score). `setting` is the slope."""

    def __init__(self, slope: float) -> None:
        self.setting = slope

    def local(self, scores: Floats, rewards: Floats) -> Terms:
        slope = self.setting
        odds = slope * scores
        small = np.exp(-np.abs(odds))
        likelier = 1 / (1 + small)
        return Terms(
            np.maximum(odds, 0) - rewards * odds + np.log1p(small),
            slope * (rewards - 0.5 - np.copysign(likelier - 0.5, odds)),
            slope * slope * small * likelier * likelier,
        )

    def to_reward(self, scores: Floats) -> Floats:
        return _sigmoid(self.setting * scores)

    def mean_reward(self, mean: Floats, sd: Floats) -> Floats:
        return _mean_sigmoid(self.setting * mean, self.setting * sd)


class NoisyLink(MomentMatching):
    """The reward is link(score) plus Gaussian noise, for a link that is compiled."""

    def __init__(self, link: Link, noise_sd: float) -> None:
        self.link, self.noise_sd = link, noise_sd
        self.setting = (COMPILED_LINKS.get(link.name, self.to_reward), noise_sd)

    def local(self, scores: Floats, rewards: Floats) -> Terms:
        nudge = 1e-6 * (1 + np.abs(scores))
        rise = (self.link(scores + nudge) - self.link(scores - nudge)) / (2 * nudge * self.noise_sd)
        miss = (rewards - self.link(scores)) / self.noise_sd
        return Terms(miss * miss / 2, miss * rise, rise * rise)

    def to_reward(self, scores: Floats) -> Floats:
        return self.link(scores)

    def mean_reward(self, mean: Floats, sd: Floats) -> Floats:
        if self.link.name == "exp":
            return self.link(mean + sd * sd / 2)
        return _mean_sigmoid(mean, sd)


def _uncompiled_update(belief: Floats, *arguments: Any) -> bool:
    """The link may raise in a refit, when the new result is in the belief already."""
    with undone_on_error(belief, arguments[-1][1]), np.errstate(all="ignore"):
        return bool(propagation.update.py_func(belief, *arguments))  # type: ignore[attr-defined]


class NoisyCustomLink(NoisyLink):
    """The same for a Python function, which the kernels call from their uncompiled twins."""

    step = staticmethod(_uncompiled_update)
    sweep = staticmethod(propagation.sweep.py_func)  # type: ignore[attr-defined]

    def to_reward(self, scores: Floats) -> Floats:
        means = self.link(scores)
        if np.isnan(means).any():
            score = scores[np.isnan(means)][0]
            raise InputError(f"link({score:g}) is NaN; it must be defined for every real score")
        return means

    def mean_reward(self, mean: Floats, sd: Floats) -> Floats:
        return _over_normal(self.link, mean, sd, np.linspace(-8, 8, 129))


def _over_normal(
    function: Callable[[Floats], Floats], mean: Floats, sd: Floats, nodes: Floats
) -> Floats:
    """The trapezoid rule, which converges geometrically for a smooth function."""
    weights = np.exp(-(nodes**2) / 2)
    total = sum(w * function(mean + node * sd) for w, node in zip(weights, nodes, strict=True))
    return np.asarray(total / weights.sum())


def _mean_sigmoid(mean: Floats, sd: Floats) -> Floats:
    """P(L < score) for a logistic L, integrated over whichever of the two is narrower."""
    from scipy.special import ndtr

    result, narrow = np.empty(len(mean)), sd <= 1.5
    result[narrow] = _over_normal(_sigmoid, mean[narrow], sd[narrow], np.linspace(-7, 7, 21))
    if not narrow.all():
        nodes = np.linspace(-24, 24, 49)
        weights, mean, sd = 1 / (1 + np.cosh(nodes)), mean[~narrow], sd[~narrow]
        total = sum(w * ndtr((mean - node) / sd) for w, node in zip(weights, nodes, strict=True))
        result[~narrow] = total / weights.sum()
    return result
