"""The linear model with Gaussian noise, whose posterior is exact."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from manyarms.checks import positive
from manyarms.kernels import gaussian
from manyarms.kernels.matching.sites import Sites
from manyarms.models.gaussian.algebra import condition, gram_of
from manyarms.models.gaussian.design import Matrix
from manyarms.models.gaussian.likelihood import Likelihood, overflow
from manyarms.models.gaussian.model import GaussianModel
from manyarms.protocols import Floats
from manyarms.threads import one_blas_thread

JOINT_ROWS = 1000
"""A joint update costs O(d³) and some Python, which this many rows beyond 2d pay for."""
_MOST_LEVERAGE = 1 - 1e-4  # undoing a result with more would lose too many digits


def _equivalent_rows(
    matrix: Matrix, rewards: Floats, trials: Floats
) -> tuple[Floats, Floats, Floats]:
    """As many single trials as there are parameters, with the same likelihood: QR's triangle."""
    size = matrix.design.size
    triangle: Any = np.zeros((size + 1, size + 1))
    with one_blas_thread():
        for part, features in matrix.parts():
            rows = np.column_stack([features, rewards[part]]) * np.sqrt(trials[part, None])
            triangle = np.linalg.qr(np.vstack([triangle, rows]), mode="r")
    return triangle[:size, :size].copy(), triangle[:size, size].copy(), np.ones(size)


class GaussianNoise(Likelihood):
    """The reward is the score plus Gaussian noise. `setting` is the noise's variance."""

    step = staticmethod(gaussian.update)

    def __init__(self, variance: float) -> None:
        self.setting = variance

    def update_many(
        self, belief: Floats, sites: Sites, matrix: Matrix, rewards: Floats, trials: Floats
    ) -> None:
        if len(matrix) < JOINT_ROWS + 2 * matrix.design.size:
            for part, features in matrix.parts():
                self._update_each(belief, features, rewards[part], trials[part])
        elif not self._update_jointly(belief, matrix, rewards, trials):
            self._update_each(belief, *_equivalent_rows(matrix, rewards, trials))

    def revise(
        self, belief: Floats, matrix: Matrix, changes: Floats, rewards: Floats, trials: Floats
    ) -> bool:
        mean, root = gaussian.mean_and_root(belief, matrix.design.size)
        with one_blas_thread():
            for part, features in matrix.parts():
                # The mean is linear in the rewards, and the covariance does not depend on them.
                pull = (np.nan_to_num(changes[part]) * trials[part]) @ features
                mean += root @ pull @ root / self.setting
                for at in np.flatnonzero(np.isnan(changes[part])):
                    reward, count = rewards[part][at], trials[part][at]
                    if count * np.square(root @ features[at]).sum() > _MOST_LEVERAGE * self.setting:
                        return False
                    gaussian.update(belief, features[at], None, reward, -count, self.setting)
        return bool(np.isfinite(belief).all())

    def _update_each(
        self, belief: Floats, features: Floats, rewards: Floats, trials: Floats
    ) -> None:
        if not gaussian.update_each(belief, features, rewards, trials, self.setting):
            raise overflow()

    def _update_jointly(
        self, belief: Floats, matrix: Matrix, rewards: Floats, trials: Floats
    ) -> bool:
        """Update through BLAS, unless the data is too ill-conditioned for its Gram matrix."""
        mean, root = gaussian.mean_and_root(belief, matrix.design.size)
        gram, pull = np.zeros_like(root), np.zeros_like(mean)
        unweighted = bool((trials == 1).all())
        with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
            for part, features in matrix.parts():
                misses = rewards[part] - features @ mean if mean.any() else rewards[part]
                pull += (trials[part] * misses) @ features
                gram += gram_of(features, None if unweighted else trials[part])
            updated = condition(mean, root, gram / self.setting, pull / self.setting)
        if updated is None or not np.isfinite(updated[0]).all():
            return False
        mean[:], root[:] = updated
        return True


@dataclass(frozen=True)
class Linear(GaussianModel):
    """Rewards are a·θ plus Gaussian noise, and θ has a Gaussian prior. The posterior is exact.

    Features are taken as they are, with no intercept or scaling. θ has a weight for each numeric
    column, then an effect for each category; on a list of names it has one mean per arm.

    Args:
        prior_sd: the prior standard deviation of every parameter, or of each.
        noise_sd: the noise's standard deviation.
        prior_mean: the prior mean of every parameter, or of each. The default is 0.
        prior_cov: a full prior covariance, in place of `prior_sd`. It may be singular.
    """

    prior_sd: Any = 1.0
    noise_sd: float = 1.0
    _: KW_ONLY
    prior_mean: Any = None
    prior_cov: Any = None

    exact = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "noise_sd", positive("noise_sd", self.noise_sd))
        self.freeze_prior()

    def likelihood(self) -> Likelihood:
        return GaussianNoise(self.noise_sd**2)
