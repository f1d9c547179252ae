"""The shift that each plate or day adds to its rewards, as a random effect."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.sparse import csr_array

from manyarms.kernels.adaptive.pool import MEAN, REPEATS, SCATTER, WEIGHT
from manyarms.models.adaptive.fitting import SAMPLE
from manyarms.models.adaptive.likelihood import likelihoods
from manyarms.models.adaptive.linalg import cholesky, whitener
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.protocols import Bools, Floats, Ints
from manyarms.tuning import EXPERIMENT_TUNING, TUNING

_MOST_PLATES = 512  # earlier ones keep their shifts; the cost grows with the cube of this
_DEVIATES = np.linspace(-3, 3, 25)  # over which the shifts' variance is integrated
_LEVEL_VARIANCE = 100.0  # what all plates share is the rewards' own level, and no shift


@dataclass(frozen=True)
class Marked:
    """Results that name their plate."""

    slots: Ints
    plates: Ints
    weights: Floats
    pooled: Floats
    taken: Floats
    """The shift that `pooled` lacks."""

    def __getitem__(self, which: Bools) -> "Marked":
        return Marked(*(getattr(self, part.name)[which] for part in fields(self)))


def at_shared_limit(rewards: Floats, plates: Ints, sides: Ints) -> Bools:
    """Which have an extreme that plates share exactly, such as no yield. It never shifts."""
    shared = np.zeros(len(rewards), np.bool_)
    for end in (rewards.min(), rewards.max()):
        if (there := (rewards == end) & (sides == 0)).sum() > 2 and np.ptp(plates[there]):
            shared |= there
    return shared


def likeliest_shifts(shared: SharedEffects, marked: Marked, last: Floats) -> tuple[Floats, float]:
    """The posterior mean of each plate's shift, or 0 if the rewards are likelier without; and the
    standard deviation of shifts, as a share of that of the rewards."""
    pool, likelihood, first = shared.pool, shared.likelihood, max(len(last) - _MOST_PLATES, 0)
    marked, count = marked[marked.plates >= first], len(last) - first
    slots, plates, weights = marked.slots, marked.plates - first, marked.weights
    totals = np.maximum(pool[WEIGHT], 1e-300)
    shares = csr_array((weights / totals[slots], (slots, plates)), (len(pool), count))
    unshifted = pool[MEAN] + np.bincount(slots, weights * marked.taken, len(pool)) / totals
    sample, wild = pool.sample(SAMPLE), (likelihood.noise.wild_low, likelihood.noise.wild_high)
    if len(sample) < 3 or not (unit := float(pool[MEAN][sample].clip(*wild).std())):
        return last, 0.0
    entries = pool.take(sample)
    rows = shared.prior.encode(entries.rows())
    covariance = shared.prior.covariance(rows, rows) + _LEVEL_VARIANCE
    whitening = whitener(cholesky(covariance + np.diag(entries.errors(shared.prior.residual))))

    # Actions' means say how plates differ through the model, and their repeats say it directly.
    design, means = whitening @ shares[sample].toarray(), unshifted[sample].clip(*wild)
    targets = (means - means.mean()) / unit - shared.prior.terms.mean(rows)
    within = np.diag(np.bincount(plates, weights, count)) - ((shares.T * totals) @ shares).toarray()
    gaps = np.bincount(plates, weights * (marked.pooled + marked.taken - unshifted[slots]), count)
    # The noise is what no shifts could take out of the repeats' scatter.
    scatter = pool[SCATTER].sum() + last[first:] @ (2 * gaps - within @ last[first:])
    closest, _, rank, _ = np.linalg.lstsq(within, gaps, rcond=1e-9)
    left, freedom = max(scatter - gaps @ closest, 0), max(pool[REPEATS].sum() - rank, 0)
    noise = (left / unit**2 + shared.prior.variances.entries[0]) / (freedom + 1) + 1e-6
    strengths, directions = np.linalg.eigh(design.T @ design + within / noise)
    pulls = (whitening @ targets @ design + gaps / unit / noise) @ directions
    variances = EXPERIMENT_TUNING.plate * np.exp(TUNING.noise_sd * _DEVIATES)[:, None]
    gains = 1 / (np.maximum(strengths, 0) + 1 / variances)
    evidence = (gains @ pulls**2 + np.log(gains / variances).sum(axis=1) - _DEVIATES**2) / 2
    chances = np.exp(evidence - evidence.max())
    shifts = unit * directions @ (pulls * (chances @ gains)) / chances.sum()

    def cost(rewards: Floats) -> float:
        """Minus the log likelihood under the best warp, with the scores' scale left free."""
        entries[MEAN][:], costs = rewards[sample], []
        for warp in likelihoods(entries, None, None):
            white = whitening @ (warp.score(entries[MEAN]) - shared.prior.terms.mean(rows))
            costs.append(len(white) * np.log(white @ white) / 2 - warp.log_slopes(entries[MEAN]))
        return float(min(costs))

    # Where rewards are skewed, a plate of good finds can pass for a shifted one in standard units.
    by_repeats = shifts @ (gaps - within @ shifts / 2) / unit**2 / noise
    if np.ptp(unshifted[sample]) and cost(unshifted - shares @ shifts) - by_repeats > cost(
        unshifted
    ):
        shifts[:] = 0
    return np.concatenate([last[:first], shifts]), float(
        chances @ variances[:, 0] / chances.sum()
    ) ** 0.5
