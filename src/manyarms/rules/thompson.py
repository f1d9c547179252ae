"""Thompson sampling: the best action under one draw from the posterior."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

from manyarms.checks import positive
from manyarms.errors import InputError
from manyarms.kernels.rules.reach import reach
from manyarms.protocols import (
    Contexts,
    EffectsPosterior,
    Posterior,
    Scores,
    Spread,
    Stream,
    WeightPosterior,
)
from manyarms.rules.rule import QuickDraw, Request, Rule, Scorer, Search
from manyarms.scores.blend import blend, for_each

SCALE_A_REACH = 0.3
"""The luckiest of many actions strays by about three standard deviations in an honest draw."""


@dataclass(frozen=True)
class Thompson(Rule):
    """With `scale=1` it is the papers' rule, and the only one that their guarantees cover.

    Args:
        scale: how far each draw strays from the posterior's mean, as a multiple of an honest one.
            With "auto" it is at most 1, and falls to 0 at the `horizon` if there is one.
    """

    scale: float | Literal["auto"] = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.scale, str):
            object.__setattr__(self, "scale", positive("scale", self.scale))
        elif self.scale != "auto":
            raise InputError(f'scale must be a positive number or "auto", not {self.scale!r:.60}')

    def _scale(self, request: Request) -> float:
        if self.scale != "auto":
            return float(self.scale)
        if request.left is None:
            # It grows to 1, since draws that stay narrow can pass over the best action for good.
            return min(SCALE_A_REACH * math.sqrt(math.log(request.spent + 300)), 1)
        return min(SCALE_A_REACH * reach(request.spent, request.left), 1)

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        if (scale := self._scale(request)) == 1:
            return posterior.draw
        if isinstance(posterior, EffectsPosterior):
            return partial(
                posterior.draw_with, Spread(*(scale * part for part in posterior.honest))
            )

        def scaled(stream: Stream, n: int, contexts: Contexts | None) -> Scores:
            means = for_each(posterior.mean_draw, n, contexts)
            return blend(means, posterior.draw(stream, n, contexts), scale)

        return scaled

    def quick_draw(self, posterior: Posterior, size: float) -> QuickDraw | None:
        if self.scale == 1 and isinstance(posterior, WeightPosterior):
            return posterior.draw_one
        return None
