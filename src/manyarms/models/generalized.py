"""Models whose mean reward is an increasing function of a linear score."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from manyarms.checks import positive
from manyarms.limits import check_limit
from manyarms.models.gaussian.likelihood import Likelihood
from manyarms.models.gaussian.model import GaussianModel
from manyarms.models.linear import GaussianNoise
from manyarms.models.links import as_link
from manyarms.models.matching import Bernoulli, NoisyCustomLink, NoisyLink
from manyarms.protocols import Floats

SLOPE = 1000


@dataclass(frozen=True)
class Logistic(GaussianModel):
    """Rewards are 1 with chance sigmoid(`slope` a·θ) and else 0, and θ has a Gaussian prior.

    The posterior is approximate: a Gaussian with matched moments. Features are taken as they
    are, so include a constant column if the base rate is not one half. Counts are given to
    `Bandit.observe` as the successes, with `trials`.

    Args:
        prior_sd, prior_mean, prior_cov: as for `Linear`.
        slope: how sharply the chance rises with the score, up to 1,000.
    """

    prior_sd: Any = 1.0
    slope: float = 1.0
    _: KW_ONLY
    prior_mean: Any = None
    prior_cov: Any = None

    binary = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "slope", positive("slope", self.slope))
        check_limit("slope", self.slope, SLOPE, "Raising prior_sd has the same effect.")
        self.freeze_prior()

    def likelihood(self) -> Likelihood:
        return Bernoulli(self.slope)


@dataclass(frozen=True)
class Generalized(GaussianModel):
    """Rewards are `link`(a·θ) plus Gaussian noise, and θ has a Gaussian prior.

    The posterior is approximate: a Gaussian with matched moments.

    Args:
        link: "identity", "logistic", "exp", or an increasing function of arrays.
        prior_sd, noise_sd, prior_mean, prior_cov: as for `Linear`.
    """

    link: str | Callable[[Floats], Any]
    prior_sd: Any = 1.0
    noise_sd: float = 1.0
    _: KW_ONLY
    prior_mean: Any = None
    prior_cov: Any = None

    def __post_init__(self) -> None:
        link = as_link(self.link)
        object.__setattr__(self, "link", link.function if link.name == "custom" else link.name)
        object.__setattr__(self, "noise_sd", positive("noise_sd", self.noise_sd))
        self.freeze_prior()

    def likelihood(self) -> Likelihood:
        if self.link == "identity":
            return GaussianNoise(self.noise_sd**2)
        kind = NoisyLink if isinstance(self.link, str) else NoisyCustomLink
        return kind(as_link(self.link), self.noise_sd)
