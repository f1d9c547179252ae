"""The default model's rule, which suits how it explores to the job."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.protocols import (
    Contexts,
    EffectsPosterior,
    Experience,
    Floats,
    Ints,
    Model,
    Plan,
    Posterior,
    Spread,
)
from manyarms.protocols.overrides import trusted
from manyarms.rules.contest import LONGEST_RANKING, Contest
from manyarms.rules.rule import QuickDraw, Request, Rule, Scorer, Search
from manyarms.rules.thompson import Thompson
from manyarms.rules.upper_bound import UpperBound, can_plan, is_plate_on_ranges
from manyarms.threads import one_blas_thread
from manyarms.tuning import TUNING

_VISITS_TO_EXPLORE = 10.0  # exploring for a user pays only if the user comes back
# For screening what cannot be planned. An own effect teaches nothing of other actions.
_UNPLANNED = Spread(1.0, 1.0, 1.0, TUNING.untried_scale, 1.0, patience=_VISITS_TO_EXPLORE)
_LEADERS = 10  # enough of the best actions to measure the gaps between them
_EXACTLY_COUNTED = 4
_BLANK = Contexts(np.empty((1, 0)), np.empty((1, 0), np.int32))
_RECENT = 50  # enough of the newest actions to say what another would give


@dataclass(frozen=True)
class Auto(Rule):
    """Upper bounds when each action is tried once, and otherwise draws that are narrowed.

    Under a stated model it is `Thompson()`.
    """

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        screening = request.once or is_plate_on_ranges(search, request)
        return not (
            screening and isinstance(posterior, EffectsPosterior) and can_plan(search, request)
        )

    @trusted
    def choose(self, posterior: Posterior, search: Search, request: Request) -> NDArray[Any]:
        if contest := self._contest(posterior, search, request):
            return contest.play()[0]
        if self.is_random(posterior, search, request):
            with one_blas_thread():
                return super().choose(posterior, search, request)
        return UpperBound().choose(posterior, search, request)

    def _contest(self, posterior: Posterior, search: Search, request: Request) -> Contest | None:
        """In a context, listed actions stray independently: new contexts explore by themselves."""
        changed = type(self).scorer is not Auto.scorer or type(self).choose is not Auto.choose
        if changed or request.once or (request.contexts is None and not request.in_context):
            return None
        if not isinstance(posterior, EffectsPosterior) or (listing := search.listing()) is None:
            return None
        if (alike := posterior.distinct_contexts(request.contexts or _BLANK)) is None:
            return None
        contexts, context_of = alike
        if request.distinct and (len(contexts) > 1 or request.n > LONGEST_RANKING):
            return None
        if len(contexts) == 1:
            context_of = np.zeros(1 if request.distinct else request.n, np.int64)
        count = len(listing.places)
        if count > _EXACTLY_COUNTED and not search.whole:
            count = 1 << (count - 1).bit_length()  # so that lists of many lengths share a spread
        spread = _spread(posterior.experience(), request.sign, request.horizon, count)
        return Contest(posterior, spread, listing, request, contexts, context_of)

    def choose_with_chances(
        self, posterior: Posterior, search: Search, request: Request, draws: int, slate: bool
    ) -> tuple[Ints, Floats] | None:
        contest = self._contest(posterior, search, request)
        return None if contest is None else contest.play(draws, slate)

    def rehearse(self, posterior: Posterior, search: Search, request: Request, times: int) -> Ints:
        if (contest := self._contest(posterior, search, request)) is None:
            return super().rehearse(posterior, search, request, times)
        contest.context_of = np.tile(contest.context_of, times)
        return contest.play()[0].reshape(times, -1)

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        if not isinstance(posterior, EffectsPosterior):
            return posterior.draw
        if request.once:
            return partial(posterior.draw_with, _UNPLANNED)
        spread = _spread(posterior.experience(), request.sign, request.horizon, search.count())
        return partial(posterior.draw_with, spread)

    def quick_draw(self, posterior: Posterior, size: float) -> QuickDraw | None:
        if not isinstance(posterior, EffectsPosterior):
            return Thompson().quick_draw(posterior, size)
        return partial(_line, posterior, TUNING.rounds_to_doubt * size / 4)

    def quick_spread(self, posterior: Posterior, plan: Plan) -> Callable[[int], Spread] | None:
        if not isinstance(posterior, EffectsPosterior):
            return None
        return partial(_present_spread, posterior, -1.0 if plan.minimize else 1.0, plan.horizon)


def default_rule(model: Model) -> Rule:
    return Auto() if model.learns_prior else Thompson()


@trusted
def _line(posterior: EffectsPosterior, last: float, key: int, number: int, _: Any) -> Floats | None:
    return posterior.draw_line(TUNING.eager_scale, key, number) if number < last else None


def _present_spread(
    posterior: EffectsPosterior, sign: float, horizon: int | None, actions: int
) -> Spread:
    return _spread(posterior.experience(), sign, horizon, actions)


@lru_cache(maxsize=8)
def _spread(known: Experience, sign: float, horizon: int | None, actions: float) -> Spread:
    t, results = TUNING, known.results
    left = horizon - results if horizon and horizon > results else max(results, t.usual_rounds)
    left = min(left, 2 * results) if known.forgets else left  # what is learnt will not last
    odds = min(t.eagerness * _worth(known, sign, left, actions), 100.0) ** 4
    # Only repeats show how much noise there is, and a venture is no repeat.
    most = 1.0 if results - len(known.rewards) >= _LEADERS else 0.5
    # A batch should not pile onto the last few untried actions.
    most = min(most, max(actions - len(known.rewards), 0) / (1 + results / 2))
    # The least share shrinks but sums to infinity, so that no action is passed over for ever.
    least = t.least_venture * min(left / (1 + results), 1) / (1 + results) ** 0.5
    venture = min(max(odds / (1 + odds), least), most)
    effects = t.effects_scale + (t.eager_scale - t.effects_scale) * odds / (1 + odds)
    # Where the eligible actions change from call to call, the results are spread over them all.
    actions = max(actions, len(known.rewards))
    lessons = results / max(known.noise, 1)
    # Noise delays only doubt beyond the scores' own variance: among equals, looking costs little.
    doubt = max(_doubt(lessons, actions), min(_doubt(results, actions), 1.0))
    crossed = _doubt(lessons, actions * max(known.context_features, 1))
    context = t.context_scale
    if known.lean:  # contexts already show each user other actions
        doubt, effects = max(min(doubt, t.lean_doubt), crossed), t.lean_effects
        context = t.lean_context
    return Spread(
        effects=effects,
        between=t.between_scale if actions == np.inf else effects,
        tried=t.tried_scale,
        untried=t.untried_scale,
        context=(context + crossed) / (1 + crossed),
        lift=sign * t.lift * _index(left, known.residual + doubt, known.noise),
        venture=sign * venture * (actions < np.inf),
        dome=sign * t.dome * (actions == np.inf),
        doubt=doubt,
        patience=_VISITS_TO_EXPLORE,
        context_lift=sign * t.context_lift * (not known.lean),
    )


def _worth(known: Experience, sign: float, left: float, actions: float) -> float:
    """What one more untried action may gain over the `left` rounds, divided by what it costs now.

    It beats the best of n with chance about 1/n, or less if the leaders all came long ago or the
    posterior sees no challenger, and then by about their mean excess s. Noise of variance σ² makes
    it take 1 + σ²/s² tries to tell.
    """
    rewards, noise = sign * known.rewards, known.reward_noise
    if len(rewards) <= _LEADERS:
        return 0.0
    ranking = np.argsort(rewards, kind="stable")[-_LEADERS - 1 :]
    leads = rewards[ranking] - rewards[ranking[0]]
    if (excess := float(leads[1:].mean())) <= 0:
        return 0.0
    freshness = np.exp(-np.arange(len(rewards))[::-1] / max(_RECENT, len(rewards) / 8))
    lately = np.average(freshness[ranking], weights=leads) / freshness.sum()
    cost = max(float(rewards[ranking[-1]] - rewards[-_RECENT:].mean()), excess)
    # Where the effects mislead, any action is as likely as another to be the best of all.
    upset = max(known.upsets[sign > 0], 1 / max(actions, 1))
    chance, tries = min(1 / len(rewards), float(lately), upset), 1 + noise / excess / excess
    return chance * left * excess / (cost * tries)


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
    return 1.24 * math.sqrt(share * math.log1p(rounds * share / 30))
