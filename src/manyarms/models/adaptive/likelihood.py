"""The likelihood: an entry's mean reward, warped, is its score plus Gaussian noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from manyarms.features.scale import tame_range
from manyarms.kernels.adaptive.numbers import interpolate_all
from manyarms.kernels.adaptive.pool import MEAN, REPEATS, SCATTER, WEIGHT, retarget_all
from manyarms.models.adaptive.pool import Pool
from manyarms.protocols import Floats
from manyarms.tuning import TUNING

LEAST_UNIT = 1e-150
"""Smaller differences between rewards count as none, since their squares underflow."""
_QUANTILES = 128  # knots of a blurred warp, whose cost grows with their square
_TAIL = 10  # the extreme rewards that each get a knot, since the best are told apart there
# No entry's repeats count for more than this, or the favourite would set the noise for all.
_MOST_REPEATS = 10.0


class Noise(NamedTuple):
    """The noise of one trial, and the residual that it must be told from."""

    pooled: float
    """Its variance as repeats have measured it, in the reward's units."""
    trust: float
    """How many of an entry's own repeats it takes to outweigh `pooled`."""
    floor: float
    """The least share of `pooled` that an entry can have."""
    unseen: float
    """More variance, on the model's scale, for what too few repeats cannot measure."""
    inflation: float
    """A multiple of the measured noise, which allows for its error."""
    residual: float
    """The variance of an action's own effect."""
    wild_low: float
    wild_high: float
    """A mean reward beyond these is its action's own doing, and says little of other actions."""


@dataclass(frozen=True)
class Likelihood:
    warp: Floats
    """2 × knots: rising rewards, and their scores. It is linear between and beyond the knots."""
    noise: Noise
    repeats: float
    """The degrees of freedom behind `noise.pooled`."""
    variety: float | None
    """p (1 − p), if rewards are 0 or 1."""
    ranked: bool = False
    """Whether scores are normal scores, and not standard units."""

    @cached_property
    def arrays(self) -> tuple[Floats, Floats]:
        """As kernels take it."""
        return self.warp, np.array(self.noise, np.float64)

    def score(self, rewards: Floats) -> Floats:
        return _through(rewards, *self.warp)

    def reward(self, scores: Floats) -> Floats:
        return _through(scores, *self.warp[::-1])

    @cached_property
    def unit(self) -> float:
        """The rewards that one unit of score spans, near the middle."""
        return float(np.diff(self.reward(np.array([-0.5, 0.5])))[0])

    @property
    def trial_variance(self) -> float:
        """On the scale of scores, near the middle."""
        return self.noise.inflation * self.noise.pooled / self.unit**2 + self.noise.unseen

    def with_variances(self, unseen: float, residual: float) -> "Likelihood":
        """`unseen` is added to the noise until repeats measure that, and is then a share of it."""
        added = unseen / (1 + self.repeats)
        noise = self.noise._replace(unseen=added, inflation=1 + unseen, residual=residual)
        return replace(self, noise=noise)

    def apply(self, pool: Pool) -> None:
        """Set each entry's TARGET and NOISE."""
        retarget_all(pool.statistics[: len(pool)], *self.arrays)

    def log_slopes(self, rewards: Floats) -> float:
        """The log Jacobian of the warp, from secants over √n ranks, since ties have no slope."""
        ordered, reach = np.sort(rewards), int(len(rewards) ** 0.5)
        places = np.arange(len(ordered))
        low = ordered[(places - reach).clip(0)]
        high = ordered[(places + reach).clip(None, places[-1])]
        gaps = np.maximum(high - low, 1e-3 * (ordered[-1] - ordered[0]) / len(ordered))
        rises = self.score(low + gaps) - self.score(low)
        return float(np.log(np.maximum(rises, 1e-12)).sum() - np.log(gaps).sum())


def _through(points: Floats, knots: Floats, values: Floats) -> Floats:
    out = np.empty(np.shape(points))
    interpolate_all(np.array(points, np.float64, order="C").ravel(), knots, values, out.ravel())
    return out


def likelihoods(pool: Pool, rate: float | None, known: float | None) -> list[Likelihood]:
    """Those that may suit the pool: normal scores unless noise dominates, then standard units.

    `rate` is the mean reward if rewards are 0 or 1. `known` is a trial's variance, if contexts
    matter and have measured it.
    """
    tried = pool[WEIGHT] > 0
    weights, means = pool[WEIGHT][tried], pool[MEAN][tried]
    scatter, repeats = pool[SCATTER][tried], pool[REPEATS][tried]
    if not len(means):
        weights, means = np.ones(1), np.full(1, rate or 0.0)
    values, counts = np.unique(means, return_counts=True)
    low, high = tame_range(values[:, None], 0.5)[:, 0] if rate is None else values[[0, -1]]
    if known is not None:
        # Contexts move a reward in its own units, so the warp must be straight well beyond them.
        low, high = np.clip([low - 100 * known**0.5, high + 100 * known**0.5], *values[[0, -1]])
    tame = (low <= means) & (means <= high)
    evidence = np.minimum(repeats, _MOST_REPEATS) * tame[: len(repeats)]
    pooled = float(evidence @ (scatter / np.maximum(repeats, 1e-300)) / max(evidence.sum(), 1e-300))
    # The heavier the tails, the more repeats an entry needs to measure its own noise.
    freedom, kurtosis = float(evidence.sum()), 6.0
    if rate is not None:
        pooled, freedom, kurtosis = rate * (1 - rate), np.inf, 1 / (rate * (1 - rate))
    if known is not None:
        pooled, freedom = known, np.inf
    wild = low if low > values[0] else -np.inf, high if high < values[-1] else np.inf
    noise = Noise(pooled, 3 * kurtosis, 1.0 if rate is None else 0.0, 0.0, 1.0, 0.0, *wild)

    errors, offsets = pooled / np.maximum(weights[tame], 1), means[tame] - low
    centre, between = low + offsets.mean(), float(offsets.var())
    signal = max(between - errors.mean(), pooled / 4)  # noise can hide a smaller one
    if rate is not None:
        centre, signal = rate, (rate * (1 - rate)) ** TUNING.rarity
    unit = max(signal**0.5, 1e-12 * abs(centre)) if signal else abs(centre) or 1.0
    unit = max(unit, LEAST_UNIT)
    ends = np.array([min(low, centre - unit), max(high, centre + unit)])
    warps = [_with_ends(ends, (ends - centre) / unit, values)]
    blur = float(np.median(errors)) ** 0.5
    if rate is None and known is None and len(values) > 2 and between > 2 * blur**2:
        kept = (low <= values) & (values <= high)
        warps.insert(0, _with_ends(*_normal_scores(values[kept], counts[kept], blur), values))
    return [
        Likelihood(warp, noise, freedom, rate and rate * (1 - rate), warp is not warps[-1])
        for warp in warps
    ]


def _normal_scores(values: Floats, counts: Floats, blur: float) -> tuple[Floats, Floats]:
    """Knots that send rewards to about a standard normal, ignoring differences far below `blur`."""
    if blur <= 1e-9 * (values[-1] - values[0]):
        knots = np.unique(np.linspace(0, len(values) - 1, 16 * _QUANTILES).round().astype(int))
        return values[knots], ndtri((np.cumsum(counts) - counts / 2) / counts.sum())[knots]
    ranks = np.unique(np.linspace(0, counts.sum() - 1, _QUANTILES).round())
    quantiles = values[np.searchsorted(np.cumsum(counts), ranks, "right")]
    rewards = np.unique(np.concatenate([quantiles, values[:_TAIL], values[-_TAIL:]]))
    scores = ndtri(ndtr((rewards[:, None] - quantiles) / blur).mean(axis=1))
    rising = np.concatenate([[True], np.diff(np.maximum.accumulate(scores)) > 1e-9])
    return rewards[rising], scores[rising]


def _with_ends(rewards: Floats, scores: Floats, values: Floats) -> Floats:
    """Carry on each end's slope for one unit of score. A wild value lies one unit further."""
    step = min(_TAIL, len(rewards) - 1)
    below = rewards[0] - (rewards[step] - rewards[0]) / (scores[step] - scores[0])
    above = rewards[-1] + (rewards[-1] - rewards[-1 - step]) / (scores[-1] - scores[-1 - step])
    warp = np.array([[below, *rewards, above], [scores[0] - 1, *scores, scores[-1] + 1]])
    if values[0] < below:
        warp = np.column_stack([[values[0], scores[0] - 2], warp])
    if values[-1] > above:
        warp = np.column_stack([warp, [values[-1], scores[-1] + 2]])
    return np.ascontiguousarray(warp)
