"""How `Auto` and `Thompson` decide when there are goals."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.protocols import EffectsPosterior, Posterior
from manyarms.protocols.overrides import is_plain, trusted
from manyarms.rules.auto import Auto
from manyarms.rules.beliefs import Beliefs
from manyarms.rules.gains import plan
from manyarms.rules.rule import Request, Rule, Scorer, Search
from manyarms.rules.thompson import Thompson
from manyarms.threads import one_blas_thread


@dataclass(frozen=True)
class Seeking(Rule):
    """Each outcome is drawn as `rule` would draw it alone. Where `Auto` can, it plans instead."""

    rule: Rule

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        assert isinstance(posterior, Beliefs)
        if not isinstance(self.rule, Auto) or len(request.contexts or ()) > 1:
            return True
        if posterior.objective.goals > 1:
            return not request.once and request.contexts is not None
        stated = not all(isinstance(it, EffectsPosterior) for it in posterior.posteriors.values())
        return stated or not request.once

    @trusted
    def choose(self, posterior: Posterior, search: Search, request: Request) -> NDArray[Any]:
        assert isinstance(posterior, Beliefs)
        with one_blas_thread():
            if self.is_random(posterior, search, request):
                return super().choose(posterior, search, request)
            planned = plan(posterior, search, request)
            if len(planned) == request.n:
                return planned
            stream, left, _ = request.draws(len(planned), request.n - len(planned))
            drawn = super().choose(posterior, search, replace(request, stream=stream, n=left))
            return np.concatenate([planned, drawn])

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        assert isinstance(posterior, Beliefs)
        scorers = {}
        for name, own in posterior.posteriors.items():
            # Auto explores towards the better end, so an outcome that has none is drawn honestly.
            if (sign := posterior.objective.signs[name]) or not isinstance(self.rule, Auto):
                scorer = self.rule.scorer(own, search, replace(request, sign=sign or 1.0))
                scorers[name] = own.belief if scorer == own.draw else scorer
        return partial(posterior.draw, scorers=scorers)


def for_goals(rule: Rule) -> Rule:
    """The rule that plays. Any but these two is given the goals' scores as its posterior."""
    return Seeking(rule) if is_plain(rule, Auto, Thompson) else rule
