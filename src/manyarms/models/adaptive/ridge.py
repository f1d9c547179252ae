"""Linear regression whose prior scale and noise come from the marginal likelihood."""

from typing import NamedTuple

import numpy as np

from manyarms.protocols import Floats

# Logs of the variance that the columns explain over that of the noise, and their prior's spread.
_LOG_RATIOS, _LOG_RATIO_SD = np.linspace(-12, 16, 113), 2.0
_ROUNDING = 1e-11


class Regression(NamedTuple):
    """N(mean, rootᵀ root) over the slopes and then the intercept."""

    mean: Floats
    root: Floats
    noise: float
    cost: float
    """Twice the negative log evidence, up to a constant and the weights' own term."""


def regress(rows: Floats, gram: Floats | None, count: float, size: float) -> Regression:
    """Fit `count` results: `rows` of [columns, 1, target] × √weight, and the Gram matrix of others.

    `size` is the sum of the columns' variances. The intercept's prior is flat.
    """
    dim = rows.shape[1] - 2
    if gram is None and len(rows) < dim:
        weight = max(float(rows[:, dim] @ rows[:, dim]), 1e-12)
        centre = rows[:, dim] @ rows / weight
        rows = rows - np.outer(rows[:, dim], centre)
        columns, targets = rows[:, :dim], rows[:, -1]
        spectrum, vectors = np.linalg.eigh(columns @ columns.T)
        real = spectrum > _ROUNDING * spectrum.max(initial=1e-6)
        spectrum = spectrum[real]
        axes = columns.T @ (vectors[:, real] / np.sqrt(spectrum))
        pulls, scatter = targets @ columns @ axes, targets @ targets
    else:
        gram = rows.T @ rows + (0 if gram is None else gram)
        weight = max(gram[dim, dim], 1e-12)
        centre = gram[dim] / weight
        gram -= weight * np.outer(centre, centre)
        spectrum, axes = np.linalg.eigh(gram[:dim, :dim])
        real = spectrum > _ROUNDING * spectrum.max(initial=1e-6)
        spectrum, axes = spectrum[real], axes[:, real]
        pulls, scatter = gram[-1, :dim] @ axes, gram[-1, -1]

    ratio, noise, cost = 1 / size, 0.5, 0.0
    if scatter > 0:
        freedom, ratios = max(count - 1, 1), np.exp(_LOG_RATIOS)[:, None] / size
        misfits = scatter - (ratios / (1 + ratios * spectrum)) @ pulls**2
        misfits = np.maximum(misfits, _ROUNDING * scatter)
        costs = freedom * np.log(misfits) + np.log1p(ratios * spectrum).sum(axis=1)
        costs += (_LOG_RATIOS / _LOG_RATIO_SD) ** 2 + np.log(weight)
        best = costs.argmin()
        ratio, noise, cost = ratios[best, 0], misfits[best] / freedom, costs[best]
    left = 1 / (1 + ratio * spectrum)
    slopes = axes @ (ratio * left * pulls)
    root, sd = np.zeros((dim + 1, dim + 1)), np.sqrt(ratio * noise)
    root[:dim, :dim] = (axes * (sd * (np.sqrt(left) - 1))) @ axes.T
    root[np.diag_indices(dim)] += sd
    root[:dim, dim] = -(root[:dim, :dim] @ centre[:dim])
    root[dim, dim] = np.sqrt(noise / (weight if weight > 1e-12 else 1))
    mean = np.append(slopes, centre[-1] - slopes @ centre[:dim])
    return Regression(mean, root, float(noise), float(cost))
