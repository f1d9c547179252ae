"""How a reward depends on an action's score."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

from manyarms.errors import InputError
from manyarms.kernels.matching.sites import Sites
from manyarms.models.gaussian.design import Matrix
from manyarms.protocols import Floats, Observations, Prediction


def overflow() -> InputError:
    """The error for an update that float64 cannot hold."""
    return InputError("the update overflowed: rescale the features, the rewards or the prior")


class Likelihood(ABC):
    """Updates a belief of `manyarms.kernels.gaussian` in place."""

    step: Callable[[Floats, Floats, Floats | None, float, float, Any], bool]
    """(belief, numbers, context, mean reward, trials, `bound(sites)`) to whether it was learnt.

    One observation, learnt whole or not at all. Make it a kernel wrapped in `staticmethod`, and a
    round has no other call.
    """
    setting: Any

    @abstractmethod
    def update_many(
        self, belief: Floats, sites: Sites, matrix: Matrix, rewards: Floats, trials: Floats
    ) -> None:
        """Learn from observations. If there are several and this raises, the caller undoes it."""

    def revise(
        self, belief: Floats, matrix: Matrix, changes: Floats, rewards: Floats, trials: Floats
    ) -> bool:
        """Add `changes` to learnt `rewards`; NaN withdraws one. If False, discard the belief."""
        return False

    def capacity(self, size: int) -> int:
        """How many past rows it keeps to fit again, for `size` parameters."""
        return 0

    def bound(self, sites: Sites) -> Any:
        """The last argument of `step`."""
        return self.setting

    def check(self, observations: Observations) -> None:  # noqa: B027
        """Raise for rewards that cannot occur."""

    def to_reward(self, scores: Floats) -> Floats:
        """The link."""
        return scores

    def mean_reward(self, mean: Floats, sd: Floats) -> Floats:
        """The link's expectation when the score is N(mean, sd²)."""
        return mean

    def summarise(self, mean: Floats, sd: Floats, level: float) -> Prediction:
        """The mean reward and its interval when the score is N(mean, sd²)."""
        half = NormalDist().inv_cdf((1 + level) / 2) * sd
        return Prediction(
            self.mean_reward(mean, sd), self.to_reward(mean - half), self.to_reward(mean + half)
        )
