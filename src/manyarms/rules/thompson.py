"""Thompson sampling: the best action under one draw from the posterior."""

from dataclasses import dataclass
from functools import partial

from manyarms.checks import positive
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


@dataclass(frozen=True)
class Thompson(Rule):
    """With `scale=1` it is the papers' rule, and the only one that their guarantees cover.

    Args:
        scale: how far each draw strays from the posterior's mean, as a multiple of an honest one.
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", positive("scale", self.scale))

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        if self.scale == 1:
            return posterior.draw
        if isinstance(posterior, EffectsPosterior):
            return partial(
                posterior.draw_with, Spread(*(self.scale * part for part in posterior.honest))
            )

        def scaled(stream: Stream, n: int, contexts: Contexts | None) -> Scores:
            means = for_each(posterior.mean_draw, n, contexts)
            return blend(means, posterior.draw(stream, n, contexts), self.scale)

        return scaled

    def quick_draw(self, posterior: Posterior, size: float) -> QuickDraw | None:
        if self.scale == 1 and isinstance(posterior, WeightPosterior):
            return posterior.draw_one
        return None
