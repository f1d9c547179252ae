"""A policy's value from importance weights, and when the weights cannot support one."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from manyarms.evaluation.logs import Log
from manyarms.evaluation.regression import Fitted, Target, cross_fit
from manyarms.protocols import Floats, Ints

LEAST_EFFECTIVE_SIZE = 50
# The mean weight may stray from 1 by three standard errors, but always this far and never further.
_STRAY = (0.1, 0.25)
_NO_CANDIDATES = (
    "The log has no candidates, so every action counted as on offer in every row. If not all were, "
    "give a table a candidates column, as `campaign export --candidates` does."
)


@dataclass(frozen=True)
class Estimate:
    """An estimated mean reward per decision, and its confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})"


@dataclass(frozen=True)
class Replay:
    """What a log says of a policy that learns as it goes."""

    estimate: Estimate | None
    """Of the mean reward of its next `horizon` decisions."""
    horizon: int
    runs: int
    kept: int
    """The rows that the runs learnt from, in all."""


@dataclass(frozen=True)
class Evaluation:
    """What a log says of a policy. Every estimate is None if `refusal` gives a reason."""

    self_normalised: Estimate | None
    doubly_robust: Estimate | None
    refusal: str | None
    mean_weight: float
    """Near 1 if the log covers the policy. The shortfall is the share that it never saw."""
    effective_sample_size: float
    rows: int
    logged_reward: float
    """The mean reward of the policy that wrote the log."""
    confidence: float
    notes: tuple[str, ...] = ()
    replay: Replay | None = None
    """If one was asked for, it stands in place of the two estimates above."""

    def __str__(self) -> str:
        if self.refusal:
            lines = [f"No estimate: {self.refusal}"]
        elif replay := self.replay:
            lines = [
                f"Estimated reward per decision over {replay.horizon:,} decisions of learning, "
                f"with a {100 * self.confidence:g}% interval",
                f"  replay                 {replay.estimate}",
                f"  rows kept              {replay.kept:,}, by {replay.runs:,} "
                + ("run" if replay.runs == 1 else "runs"),
            ]
        else:
            lines = [
                f"Estimated reward per decision, with {100 * self.confidence:g}% intervals",
                f"  doubly robust          {self.doubly_robust}",
                f"  self-normalised        {self.self_normalised}",
            ]
        return "\n".join(
            [
                *lines,
                f"  the log's own reward   {self.logged_reward:.4g}",
                f"  mean weight            {self.mean_weight:.4g}",
                f"  effective sample size  {self.effective_sample_size:,.0f} of {self.rows:,}",
                *self.notes,
            ]
        )


def estimate(log: Log, target: Target, confidence: float, notes: tuple[str, ...]) -> Evaluation:
    weights = _chances(target, log.actions) / log.propensities
    return from_weights(log, weights, target, confidence, notes)


def from_weights(
    log: Log, weights: Floats, target: Target, confidence: float, notes: tuple[str, ...]
) -> Evaluation:
    """The target serves only the reward model here, so it may be a sample of the policy's play."""
    actions, rewards = log.actions, log.rewards
    count, mean = len(weights), float(weights.mean())
    shares = weights / weights.sum() if mean else weights
    effective = float(1 / np.square(shares).sum()) if mean else 0.0
    error = mean * float(shares.std()) * math.sqrt(count)
    refusal = _refusal(mean, error, effective, rewards[weights > 0])
    if refusal and mean < 1 - _STRAY[0] and not log.candidates.limited and not log.campaign:
        notes = (*notes, _NO_CANDIDATES)
    normalised = robust = None
    if refusal is None:
        # In units of the range, so that cubes of rewards neither overflow nor vanish.
        least, width = float(rewards.min()), float(np.ptp(rewards))
        scaled = (rewards - least) / width
        fitted = cross_fit(actions, scaled, log.context_codes(), target)
        flat = Fitted(np.zeros(count), np.zeros(count), fitted.spread)
        ends = [_sturdy(shares, scaled, fit, 1 - mean, error, confidence) for fit in (flat, fitted)]
        normalised, robust = (Estimate(*(least + width * each).tolist()) for each in ends)
    logged = float(rewards.mean())
    return Evaluation(
        normalised, robust, refusal, mean, effective, count, logged, confidence, notes
    )


def _chances(target: Target, actions: Ints) -> Floats:
    """The target's probability of each logged action, in its row's context."""
    width = int(max(actions.max(), target.action.max())) + 1
    keys, wanted = target.group * width + target.action, target.group_of_row * width + actions
    order = np.argsort(keys)
    places = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[places] == wanted, target.probability[places], 0.0)


def _refusal(mean: float, error: float, effective: float, rewards: Floats) -> str | None:
    stray = min(max(3 * error, _STRAY[0]), _STRAY[1])
    if mean < 1 - stray:
        return (
            f"the mean weight is {mean:.2g}, where 1 is expected: the log covers only about that "
            "share of what the policy would play. Evaluate a policy nearer to the logged one."
        )
    if effective < LEAST_EFFECTIVE_SIZE:
        return (
            f"the effective sample size is {effective:.0f}, and at least {LEAST_EFFECTIVE_SIZE} "
            "is needed. Log more, or evaluate a policy nearer to the logged one."
        )
    if mean > 1 + stray:
        return (
            f"the mean weight is {mean:.3g}, where 1 is expected. Check that each propensity is "
            "the chance that its action had, and that the policy covers the right actions."
        )
    if np.ptp(rewards) == 0:
        return (
            f"every reward for what the policy would play is {rewards[0]:g}, so the log says "
            "nothing of how rewards vary. Log more, and log the decisions that earned nothing too."
        )
    return None


def _sturdy(shares: Floats, rewards: Floats, fit: Fitted, *rest: float) -> Floats:
    """`_interval`, widened to that without the row that moves the value most.

    One click on a rare action can be most of an estimate, and is no evidence against a low rate.
    """
    value, low, high = _interval(shares, rewards, fit, *rest)
    residuals, others = rewards - fit.logged, shares.copy()
    others[np.abs(shares * (residuals - (shares * residuals).sum())).argmax()] = 0
    without = _interval(others / others.sum(), rewards, fit, *rest)
    return np.array([value, min(low, without[1]), max(high, without[2])])


def _interval(
    shares: Floats, rewards: Floats, fit: Fitted, unseen: float, error: float, confidence: float
) -> Floats:
    """Value, low and high, for rewards from 0 to 1 and weights `shares` that sum to 1.

    `unseen` ± `error` of the target's play is on actions that the log does not hold.
    """
    residuals = rewards - fit.logged
    correction = (shares * residuals).sum()
    value = float(np.clip(fit.target.mean() + correction, 0, 1))
    residuals = residuals - correction
    direct = (fit.target - fit.target.mean()) / len(rewards)
    terms = shares * residuals + direct
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    observed = _score_interval(np.square(terms).sum(), (terms * terms * terms).sum(), z)
    # Heavy rows that happened to get no rare reward look more certain than they are, so also
    # give every row the pooled moments. The skew is taken midway between a change in reward that
    # falls evenly on the rows, (Σs²)², and one that falls on the heaviest, Σs³.
    squares, moments = np.square(shares).sum(), shares * residuals * residuals
    pooled = _score_interval(
        squares * moments.sum() + np.square(direct).sum(),
        squares * math.sqrt((shares * shares * shares).sum()) * (moments * residuals).sum(),
        z,
    )
    # Play that is surely unseen may earn anything; the rest, what some logged action earns.
    surely = max(unseen - z * error, 0.0)
    perhaps = max(unseen, 0.0) - surely
    below = surely * value + perhaps * min(fit.spread, value)
    above = surely * (1 - value) + perhaps * min(fit.spread, 1 - value)
    low, high = min(observed[0], pooled[0]) - below, max(observed[1], pooled[1]) + above
    return np.clip([value, value + low, value + high], 0, 1)


def _score_interval(variance: float, third: float, z: float) -> tuple[float, float]:
    """Offsets d with d² = z²(variance + d × third / variance), which allows for skew.

    The variance is taken at the value under test, as in Wilson's interval for a proportion.
    """
    shift = z * z * third / variance / 2 if variance else 0.0
    half = math.sqrt(shift * shift + z * z * variance)
    return shift - half, shift + half
