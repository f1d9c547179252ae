"""How far apart mean rewards can lie under a Gaussian prior.

docs/mathematics/theory.md has the proof.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyarms.protocols import Floats

_STEP = 0.005
# This far past √d, a tail is below e⁻¹⁰⁰⁰, and no named link that is still finite repays it.
_REACH = 45.0


@dataclass(frozen=True)
class GapTail:
    """Levels of a round's largest gap, each with the chance and the mean of its being passed."""

    gaps: Floats
    chances: Floats
    """At least the chance that the best score, or the worst, lies beyond the level's own."""
    excesses: Floats
    """At least E(largest gap − level)₊."""

    @classmethod
    def of(
        cls,
        link: Callable[[Floats], Floats],
        centres: tuple[float, float],
        deviation: float,
        dim: int,
        actions: float,
    ) -> Self:
        """The tail for `actions` scores that are linear in `dim` Gaussian parameters.

        Args:
            link: from a score to its mean reward: identity, logistic or exponential.
            centres: a range that holds every score's prior mean.
            deviation: the largest prior standard deviation of a score.
        """
        from scipy.special import chdtrc, ndtr

        sigmas = np.arange(0, math.sqrt(dim) + _REACH, _STEP)
        chances = chdtrc(dim, sigmas**2)
        if math.isfinite(actions):
            chances = np.minimum(chances, actions * ndtr(-sigmas))
        gaps = link(centres[1] + deviation * sigmas) - link(centres[0] - deviation * sigmas)
        with np.errstate(invalid="ignore"):
            # An upper sum for the integral: the chance only falls over each step.
            excesses = np.cumsum((np.diff(gaps) * chances[:-1])[::-1])[::-1]
        return cls(gaps[:-1], chances[:-1], excesses)

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.excesses[0]))

    def at(self, chances: Floats) -> tuple[Floats, Floats]:
        """The lowest gaps that are passed with no more than these chances, and their excesses."""
        levels = np.searchsorted(-self.chances, -chances)
        return self.gaps[levels], self.excesses[levels]
