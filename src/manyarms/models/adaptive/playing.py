"""Repeated play: how far draws stray, and what share of them is kept for untried rows."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from manyarms.kernels.random import substream, uniforms
from manyarms.models.adaptive.fit import Fit, Temper
from manyarms.protocols import Rows, Scores, Stream
from manyarms.scores.mixture import Mixture

_USUAL = Temper(effects=0.7, untried=0.1, tried=0.5)
_EXPLORING = Temper(effects=0.8, untried=0.5, tried=1.0, bonus=100.0, unshrunk=2.0)
_FIRST_HEAT, _LAST_HEAT = 1.4, 0.6
_EAGERNESS = 1.3
_LEADERS = 10
_RECENT, _RECENT_SHARE = 50, 0.12
_ENOUGH_REPEATS = 10
_FEWEST_ROUNDS_LEFT = 1000
_LEAST_SHARE = 0.1
_CHALLENGERS, _WIDENING = 50, 1.3
_NEGLIGIBLE_WORTH = 0.1


class Policy(NamedTuple):
    """Each draw is a usual one or, with chance `exploring`, one that prefers untried rows."""

    fit: Fit
    usual: Temper
    exploring: float

    def draw(self, stream: Stream, n: int) -> Scores:
        kinds = (uniforms(substream(stream, 2), n) < self.exploring).astype(np.int64)
        count = int(kinds.sum())
        if count in (0, n):
            return self.fit.scores(stream, n, _EXPLORING if count else self.usual)
        usual = self.fit.scores(stream, n - count, self.usual)
        later = Stream(stream.key, stream.first + n - count)
        return Mixture((usual, self.fit.scores(later, count, _EXPLORING)), kinds)


def policy_for(
    fit: Fit, rows: Rows | None, horizon: int | None, seen: float, remembered: float
) -> Policy:
    """After `seen` observations, which fading has brought down to `remembered`.

    `rows` are all the space's, or None if they cannot be listed.
    """
    if horizon is not None and seen < horizon:
        left, early = horizon - seen, (1 - seen / horizon) ** 3
    else:
        left, early = max(remembered, _FEWEST_ROUNDS_LEFT), 1 / (1 + remembered / 400)
    if remembered < seen:
        left = min(left, 2 * remembered)
    heat = _LAST_HEAT + (_FIRST_HEAT - _LAST_HEAT) * early
    usual = Temper(heat * _USUAL.effects, heat * _USUAL.untried, heat * _USUAL.tried)
    odds = min(_EAGERNESS * _worth(fit, rows, left), 100.0) ** 4
    # A share that shrinks but sums to infinity: no action is passed over for ever.
    least = _LEAST_SHARE * min(left / max(seen, 1), 1) / math.sqrt(1 + remembered)
    exploring = max(odds / (1 + odds), least)
    # Usual draws repeat rows, and only repeats show how much noise there is.
    most = 1.0 if fit.tally.repeats.sum() >= _ENOUGH_REPEATS else 0.5
    return Policy(fit, usual, min(exploring, most))


def _worth(fit: Fit, rows: Rows | None, left: float) -> float:
    """What one more untried row may gain over the `left` rounds, divided by what it costs now.

    It beats the best of n with chance about 1/n, or less if the leaders all came long ago or the
    fit sees no challenger, and then by about their mean excess s. Noise of variance σ² makes it
    take 1 + σ²/s² tries to tell.
    """
    tally = fit.tally
    if len(tally) <= _LEADERS:
        return 0.0
    ranking = np.argsort(fit.tried_mean, kind="stable")[-_LEADERS - 1 :]
    leaders = fit.warp.inverse(fit.tried_mean[ranking])
    excess = float(leaders[1:].mean() - leaders[0])
    if excess <= 0:
        return 0.0
    age = np.argsort(np.argsort(-tally.arrival))
    freshness = np.exp(-age / max(_RECENT, _RECENT_SHARE * len(tally)))
    lately = np.average(freshness[ranking], weights=leaders - leaders[0]) / freshness.sum()
    chance = min(1 / len(tally), float(lately))
    cost = max(float(leaders[-1] - tally.mean[age < _RECENT].mean()), excess)
    noise = float(tally.scatter.sum() / max(tally.repeats.sum(), 1e-9))
    prize = left * excess / (cost * (1 + noise / excess / excess))
    # Asking the fit takes time, and can only lower the chance.
    if rows is not None and chance * prize > _NEGLIGIBLE_WORTH:
        # Where the effects mislead, any row is as likely as another to be the best of all.
        chance = min(chance, max(_chance_of_upset(fit, rows), 1 / len(rows)))
    return chance * prize


def _chance_of_upset(fit: Fit, rows: Rows) -> float:
    """The fit's chance that one of the most promising untried rows, at random, is the best yet."""
    recoded, mean, tried, _ = fit.survey(rows)
    untried = np.delete(np.arange(len(rows)), tried)
    if not len(untried):
        return 1.0
    # Rounding lets the same rows win a tie, whatever their last bits.
    order = np.argpartition(-mean[untried].round(9), min(_CHALLENGERS, len(untried)) - 1)
    best = untried[order[:_CHALLENGERS]]
    spread = _WIDENING * np.sqrt(fit.solution.variance(recoded[best]) + fit.effects.residual)
    return float(ndtr((mean[best] - fit.tried_mean.max()) / spread).mean())
