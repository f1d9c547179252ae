"""The default model's rule, which suits how it explores to the job."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray

from manyarms.protocols import EffectsPosterior, Floats, Model, Posterior, Spread
from manyarms.protocols.overrides import trusted
from manyarms.rules.rule import QuickDraw, Request, Rule, Scorer, Search
from manyarms.rules.thompson import Thompson
from manyarms.rules.upper_bound import UpperBound, can_plan
from manyarms.tuning import TUNING

_VISITS_TO_EXPLORE = 10.0


@dataclass(frozen=True)
class Auto(Rule):
    """Upper bounds when each action is tried once, and otherwise draws that are narrowed.

    Under a stated model it is `Thompson()`.
    """

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        screening = isinstance(posterior, EffectsPosterior) and request.once
        return not (screening and can_plan(search, request))

    def choose(self, posterior: Posterior, search: Search, request: Request) -> NDArray[Any]:
        if self.is_random(posterior, search, request):
            return super().choose(posterior, search, request)
        return UpperBound().choose(posterior, search, request)

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        if not isinstance(posterior, EffectsPosterior):
            return posterior.draw
        t, (results, tried, residual, noise) = TUNING, posterior.experience()
        if request.once:
            scale = t.screening_scale
            return partial(
                posterior.draw_with, Spread(scale, scale, 1.0, scale / 5, scale, 0, 0, 1)
            )
        left = max(2 * results, t.usual_rounds) if request.left is None else request.left + 1
        doubt = _doubt(results / max(noise, 1), search.count())
        lift = request.sign * t.lift * _index(left, residual + doubt, noise)
        scales = t.effects_scale, t.between_scale, t.tried_scale, t.untried_scale, t.context_scale
        return partial(posterior.draw_with, Spread(*scales, lift, doubt, _VISITS_TO_EXPLORE))

    def quick_draw(self, posterior: Posterior, size: float) -> QuickDraw | None:
        if not isinstance(posterior, EffectsPosterior):
            return Thompson().quick_draw(posterior, size)
        return partial(_line, posterior, TUNING.rounds_to_doubt * size / 4)


def default_rule(model: Model) -> Rule:
    return Auto() if model.learns_prior else Thompson()


@trusted
def _line(posterior: EffectsPosterior, last: float, key: int, number: int, _: Any) -> Floats | None:
    return posterior.draw_line(TUNING.effects_scale, key, number) if number < last else None


def _doubt(rounds: float, actions: float) -> float:
    """The variance to add to own effects.

    No test can tell that an action which is never tried is good. So as rounds outnumber actions,
    their own effects get room, until they are as good as unrelated.
    """
    share = rounds / max(actions, 1) / TUNING.rounds_to_doubt
    return min(max(share - 0.25, 0.0) ** 2, 25.0)


def _index(rounds: float, prior: float, noise: float) -> float:
    """The lead, in prior standard deviations, at which a known action is as good as an untried one.

    With exact rewards it solves `rounds` × E(Z − κ)⁺ = κ, which this fits to 6% from 10 to 10,000
    rounds. Noise makes a try cost more rounds.
    """
    share = prior / (prior + noise + 1e-300)
    return 1.24 * math.sqrt(share**TUNING.x1 * math.log1p(rounds * share / 30))
