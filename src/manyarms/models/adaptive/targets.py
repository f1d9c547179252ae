"""A tally as a regression problem: a score for each row, and the noise in it."""

from typing import NamedTuple

import numpy as np

from manyarms.models.adaptive.tally import Tally
from manyarms.models.adaptive.warp import Warp
from manyarms.protocols import Floats

# No row's repeats count for more than this, or the favourite would set the noise for all.
_MOST_REPEATS = 10.0


class Targets(NamedTuple):
    """Row i scores `scores[i]`, with noise of variance `noise[i]` + `doubt[i]` × the residual's.

    Until rows are repeated, noise cannot be told from a row's residual, and `doubt` stands in.
    """

    warp: Warp
    scores: Floats
    noise: Floats
    doubt: Floats

    def every(self, step: int) -> "Targets":
        return Targets(self.warp, self.scores[::step], self.noise[::step], self.doubt[::step])


def targets_of(tally: Tally, binary: bool) -> Targets:
    evidence = np.minimum(tally.repeats, _MOST_REPEATS)
    own = tally.scatter / np.maximum(tally.repeats, 1e-300)
    pooled = float(evidence @ own / max(evidence.sum(), 1e-300))
    variance = np.maximum(pooled, (tally.scatter + 20 * pooled) / (tally.repeats + 20))
    doubt = 1 / (1 + evidence.sum())
    if binary:
        rate = (np.abs(tally.mean) @ tally.weight + 0.5) / (tally.weight.sum() + 1)
        pooled = rate * (1 - rate)
        variance, doubt = np.full(len(tally), pooled), 0.0
    errors = np.sqrt(variance / tally.weight)
    warp = Warp.normal_scores(tally.mean, float(np.median(errors)) if len(tally) else 0.0)
    noise = ((warp.forward(tally.mean + errors) - warp.forward(tally.mean - errors)) / 2) ** 2
    return Targets(warp, warp.forward(tally.mean), noise, doubt / tally.weight)
