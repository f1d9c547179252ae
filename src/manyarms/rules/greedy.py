"""Greedy play: the action with the best posterior mean."""

from dataclasses import dataclass
from functools import partial

from manyarms.protocols import Contexts, EffectsPosterior, Posterior, Scores, Stream
from manyarms.rules.rule import Request, Rule, Scorer, Search
from manyarms.rules.upper_bound import TIES_BY_LOT
from manyarms.scores.blend import for_each
from manyarms.scores.weights import Weights


@dataclass(frozen=True)
class Greedy(Rule):
    """It never explores. Under the default model, ties go by lot.

    Otherwise they go to the lowest row, but if all points tie, a draw decides.
    """

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        points = search.space.schema.size is None

        def means(stream: Stream, n: int, contexts: Contexts | None) -> Scores:
            if isinstance(posterior, EffectsPosterior) and not points:
                return for_each(partial(posterior.draw_with, TIES_BY_LOT, stream, 1), n, contexts)
            scores = for_each(posterior.expected, n, contexts)
            # Weights of 0 would pick a ball's centre, from which nothing is ever learnt.
            if points and all(scores.each(_is_zero)):
                return posterior.draw(stream, n, contexts)
            return scores

        return means

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        return False


def _is_zero(scores: Scores) -> bool:
    return isinstance(scores, Weights) and not scores.matrix.any()
