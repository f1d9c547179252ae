"""The exact posterior over a finite set of parameters.

`evidence[i]` is the log-likelihood of all data under parameter i, up to a constant. After any
`learn_*` step, `settle` prepares the draws.
"""

import math

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.random import start, uniform
from manyarms.protocols import Floats, Ints


@inner
def learn_outcome(evidence: Floats, log_chances: Floats, trials: float) -> None:
    """Learn that an outcome with these log-probabilities came up `trials` times."""
    if trials > 0:
        for i in range(len(evidence)):
            evidence[i] += trials * log_chances[i]


@inner
def learn_gaussian(
    evidence: Floats, means: Floats, reward: float, trials: float, noise_sd: float
) -> None:
    """Learn from the mean `reward` of some trials with Gaussian noise."""
    if trials > 0:
        for i in range(len(evidence)):
            miss = (reward - means[i]) / noise_sd
            evidence[i] -= 0.5 * trials * miss * miss


@inner
def settle(log_prior: Floats, evidence: Floats, cumulative: Floats) -> bool:
    """Fill `cumulative` with running posterior masses. False if no parameter is possible."""
    peak = -math.inf
    for i in range(len(evidence)):
        peak = max(peak, log_prior[i] + evidence[i])
    if peak == -math.inf:
        return False
    total = 0.0
    for i in range(len(evidence)):
        evidence[i] -= peak
        total += math.exp(log_prior[i] + evidence[i])
        cumulative[i] = total
    return True


@inner
def draw(cumulative: Floats, key: int, number: int) -> int:
    """The parameter of draw `number`, which never has mass 0."""
    mark = uniform(start(key, number))[1] * cumulative[-1]
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] >= mark:
            high = middle
        else:
            low = middle + 1
    return low


@lean_kernel
def draw_each(cumulative: Floats, key: int, first: int, out: Ints) -> None:
    for place in range(len(out)):
        out[place] = draw(cumulative, key, first + place)


@lean_kernel
def learn_outcomes(evidence: Floats, log_laws: Floats, counts: Floats) -> None:
    """Learn n results. `log_laws` is n × outcomes × parameters, and `counts` n × outcomes."""
    for row in range(len(counts)):
        for outcome in range(counts.shape[1]):
            learn_outcome(evidence, log_laws[row, outcome], counts[row, outcome])


@lean_kernel
def learn_gaussians(
    evidence: Floats, means: Floats, rewards: Floats, trials: Floats, noise_sd: float
) -> None:
    """`learn_gaussian` for n results. `means` is n × parameters."""
    for row in range(len(rewards)):
        learn_gaussian(evidence, means[row], rewards[row], trials[row], noise_sd)


@lean_kernel
def settle_once(log_prior: Floats, evidence: Floats, cumulative: Floats) -> bool:
    return settle(log_prior, evidence, cumulative)
