"""Greedy play: the action with the best posterior mean."""

from dataclasses import dataclass

from manyarms.protocols import Posterior
from manyarms.rules.rule import Request, Rule, Scorer, Search
from manyarms.scores.blend import expected_in


@dataclass(frozen=True)
class Greedy(Rule):
    """It never explores. Ties go to the lowest row."""

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        return lambda _, n, contexts: expected_in(posterior, n, contexts)

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        return False
