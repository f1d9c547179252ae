"""Variances from all the results, where the exact evidence can afford only a sample of them."""

import numpy as np

from manyarms.protocols import Floats, Ints

LOG_FACTORS = np.linspace(-7, 9, 65)
"""The multiples of a first guess at a variance that are considered."""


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


def likeliest(evidence: Floats, mean: Floats | float, sd: float) -> Floats:
    """Each group's posterior mean log factor, under a normal prior."""
    logs = evidence - ((LOG_FACTORS - np.reshape(mean, (-1, 1))) / sd) ** 2 / 2
    chances = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(chances @ LOG_FACTORS / chances.sum(axis=1))


def likeliest_alike(evidence: Floats, sd: float) -> Floats:
    """Each group's posterior median log factor, where they vary about a common one, itself near 0.

    They do so by Cauchy's law: of many pairs of columns, a few may matter far more than the rest.
    A mean would fall between mattering and not.
    """
    kernel = 1 / (1 + ((LOG_FACTORS - LOG_FACTORS[:, None]) / sd) ** 2)
    kernel /= kernel.sum(axis=0)
    likelihoods = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    overall = np.log(likelihoods @ kernel + 1e-300).sum(axis=0, keepdims=True)
    common = np.abs(LOG_FACTORS - likeliest(overall, 0.0, 1.5 * sd)).argmin()
    below = np.cumsum(likelihoods * kernel[:, common], axis=1)
    return np.asarray(LOG_FACTORS[(below < below[:, -1:] / 2).sum(axis=1)])
