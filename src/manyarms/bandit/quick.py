"""Who may take a round's quick way, whose compiled calls check neither types nor lengths."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.protocols import Floats, Posterior, Space, WeightPosterior
from manyarms.protocols.space import replaced_search
from manyarms.scores.weights import Weights


@dataclass(frozen=True)
class Checked:
    """A user's posterior, whose weights are checked before a kernel sees them."""

    posterior: WeightPosterior
    dim: int

    @property
    def linear(self) -> bool:
        return self.posterior.linear

    def draw_one(self, key: int, number: int, context: Floats | None) -> Floats:
        weights = np.asarray(self.posterior.draw_one(key, number, context))
        checked: Floats = Weights(weights[None]).over(self.dim)[0]
        return checked

    def update_one(self, row: int, numbers: Floats, reward: float, context: Floats | None) -> None:
        self.posterior.update_one(row, numbers, reward, context)


def _is_ours(method: Callable[..., Any]) -> bool:
    return method.__module__.startswith("manyarms.")


def quick_way(posterior: Posterior, space: Space) -> WeightPosterior | Checked | None:
    """What a quick round draws from and updates, or None if rounds must take the long way."""
    if replaced_search(space) or not (
        isinstance(posterior, WeightPosterior) and all(map(_is_ours, (space.pick, space.locate)))
    ):
        return None
    return posterior if _is_ours(posterior.draw_one) else Checked(posterior, space.schema.dim)
