"""An increasing map from rewards to the scale on which they are modelled, and back."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from manyarms.protocols import Floats

_QUANTILES = 256
_TAIL = 10


@dataclass(frozen=True)
class Warp:
    """Piecewise linear between knots, and linear beyond them."""

    rewards: Floats
    scores: Floats

    @classmethod
    def normal_scores(cls, rewards: Floats, blur: float = 0.0) -> "Warp":
        """Send `rewards` to about a standard normal, ignoring differences far below `blur`."""
        values, counts = np.unique(rewards, return_counts=True)
        if len(values) < 2:
            centre = values[0] if len(values) else 0.0
            unit = blur or abs(centre) or 1.0
            return cls(centre + np.array([-unit, unit]), np.array([-1.0, 1.0]))
        if blur <= 1e-9 * (values[-1] - values[0]):
            return cls(values, ndtri((np.cumsum(counts) - counts / 2) / len(rewards)))
        ranks = np.unique(np.linspace(0, len(rewards) - 1, _QUANTILES).round().astype(np.int64))
        ordered = np.sort(rewards)
        knots = np.unique(np.concatenate([ordered[ranks], values[:_TAIL], values[-_TAIL:]]))
        shares = ndtr((knots[:, None] - ordered[ranks]) / blur).mean(axis=1)
        scores = ndtri(shares)
        rising = np.concatenate([[True], np.diff(np.maximum.accumulate(scores)) > 0])
        return cls(knots[rising], scores[rising])

    def forward(self, rewards: Floats) -> Floats:
        return _extended(rewards, self.rewards, self.scores)

    def inverse(self, scores: Floats) -> Floats:
        return _extended(scores, self.scores, self.rewards)


def _extended(points: Floats, knots: Floats, values: Floats) -> Floats:
    """Interpolate, and go on beyond each end with the slope over its last few knots."""
    step = min(_TAIL, len(knots) - 1)
    below = (values[step] - values[0]) / (knots[step] - knots[0])
    above = (values[-1] - values[-1 - step]) / (knots[-1] - knots[-1 - step])
    inside: Floats = np.interp(points, knots, values)
    beyond: Floats = below * np.minimum(points - knots[0], 0)
    beyond += above * np.maximum(points - knots[-1], 0)
    return inside + beyond
