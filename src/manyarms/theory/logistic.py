"""The information ratios of many small logistic problems, as in Dong and Van Roy's Figure 1."""

from typing import Any

import numpy as np

from manyarms.checks import positive
from manyarms.errors import InputError
from manyarms.kernels.theory.information import logistic_round, logistic_terms, pack_played
from manyarms.limits import check_limit
from manyarms.models.finite import Finite, fields
from manyarms.protocols import Floats
from manyarms.theory.regret import information_ratio

_ENTRIES = 4_000_000
# Below this, a difference of entropies has lost too many digits.
_SMALL_GAIN = 1e-7


def logistic_ratios(actions: Any, thetas: Any, priors: Any, slope: float = 1.0) -> Floats:
    """`information_ratio` of each of R logistic problems, without building a model for each.

    `actions` is R × K × d, `thetas` R × n × d and `priors` R × n.
    """
    actions, thetas = fields.filled("actions", actions, 3), fields.filled("thetas", thetas, 3)
    if actions.shape[::2] != thetas.shape[::2]:
        raise InputError(f"actions has shape {actions.shape}, which does not fit {thetas.shape}")
    priors, slope = fields.laws("priors", priors, thetas.shape[:2]), positive("slope", slope)
    count, size = actions.shape[1], thetas.shape[1]
    check_limit("actions × parameters", count * size, _ENTRIES, "Use information_ratio.")
    planes, scores = np.empty((3, count + 1, size)), np.empty((count, size))
    best, shares, ratios = np.empty(size, np.int64), np.empty(count + 1), np.empty(len(priors))
    flat, columns = planes.reshape(3, -1), thetas.swapaxes(1, 2).copy()
    for problem, prior in enumerate(priors):
        np.matmul(actions[problem], columns[problem], out=scores)
        rows = pack_played(scores, prior, slope, best, shares, planes)
        totals, logs = flat[1, : rows * size], flat[2, : rows * size]
        # NumPy's exp, log and sums use SIMD, and Numba's do not.
        np.log(np.add(np.exp(totals, out=totals), 1, out=totals), out=logs)
        logistic_terms(flat[0], totals, logs)
        successes, noises = planes[1:, :rows] @ prior
        regret, gain = logistic_round(successes, noises, shares)
        if gain > _SMALL_GAIN:
            ratios[problem] = regret**2 / gain
        else:
            model = Finite.from_parameters(thetas[problem], "logistic", prior, slope=slope)
            ratios[problem] = information_ratio(model.on(actions[problem]))
    return ratios
