"""Variances from all the results, where the exact evidence can afford only a sample of them."""

import numpy as np

from manyarms.protocols import Floats, Ints

LOG_FACTORS = np.linspace(-7, 9, 65)
"""The multiples of a first guess at a variance that are considered."""
_FREEDOM = 3.0  # heavy tails: of many pairs of columns, a few may matter far more than the rest


def weight_statistics(parts: Floats, groups: Ints, count: int) -> Floats:
    """4 × `count` groups: the sums of three `parts` of each weight, and of their scatter.

    In units of a weight's prior variance, `parts` are its squared posterior mean; the share γ of
    its variance that the data has removed; and γ² plus its squared covariances with other weights.
    """
    summed = *parts, (parts[0] - parts[1]) ** 2
    return np.array([np.bincount(groups.ravel(), part.ravel(), count) for part in summed], float)


def log_evidence(statistics: Floats, now: Floats) -> Floats:
    """groups × `LOG_FACTORS`: the log marginal likelihood of each variance, up to a constant.

    `now` is each group's present log factor. A group is taken for as many independent and equally
    measured weights as give the same statistics. If well measured, its peak is MacKay's (1992).
    """
    squares, shares, overlaps, scatter = np.maximum(statistics, 1e-150)[:, :, None]
    share = np.clip(overlaps / shares, 1e-150, 1)
    growth = np.maximum(share * np.expm1(LOG_FACTORS - now[:, None]), -1 + 1e-9)
    evidence = (squares * growth / (1 + growth) - shares * np.log1p(growth)) / share / 2
    # Rare events scatter a large group's weights more than a Gaussian would, and count for less.
    members = shares / share
    expected = 2 * overlaps + (squares - shares) ** 2 / np.maximum(members, 1)
    return np.asarray(evidence * np.minimum(expected / scatter, 1))


def _log_prior(mean: Floats | float, sd: float, freedom: float) -> Floats:
    gaps = (LOG_FACTORS - np.reshape(mean, (-1, 1))) / sd
    return np.asarray(-(freedom + 1) / 2 * np.log1p(gaps**2 / freedom))


def likeliest(evidence: Floats, mean: Floats | float, sd: float, freedom: float = 1e9) -> Floats:
    """Each group's posterior mean log factor, under Student's prior, or by default a normal one."""
    logs = evidence + _log_prior(mean, sd, freedom)
    chances = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(chances @ LOG_FACTORS / chances.sum(axis=1))


def likeliest_alike(evidence: Floats, sd: float) -> Floats:
    """`likeliest`, for groups that vary about a common log factor, which varies about 0."""
    kernel = np.exp(_log_prior(LOG_FACTORS, sd, _FREEDOM))
    chances = np.exp(evidence - evidence.max(axis=1, keepdims=True)) @ (kernel / kernel.sum(axis=0))
    common = likeliest(np.log(chances + 1e-300).sum(axis=0, keepdims=True), 0.0, 1.5 * sd)
    return likeliest(evidence, common, sd, _FREEDOM)
