"""Choosing the warp, the variances and which terms to keep, by the evidence of a pool."""

from dataclasses import replace
from functools import partial

import numpy as np

from manyarms.features.columns import Columns
from manyarms.kernels.adaptive.pool import CARRIED, MEAN, NOISE, SHARE, TARGET, WEIGHT
from manyarms.models.adaptive.evidence import Evidence, cost_of, most_probable
from manyarms.models.adaptive.factors import Factors
from manyarms.models.adaptive.likelihood import Likelihood
from manyarms.models.adaptive.pool import Pool
from manyarms.models.adaptive.prior import CURVE, LINE, RESIDUAL, SQUARES, UNSEEN, Prior
from manyarms.protocols import Floats
from manyarms.tuning import TUNING

SAMPLE = 512
"""The most entries that the evidence is worked out on."""
_HALVED_ABOVE = 200
_RESULTS_A_WEIGHT = 3


class Sample:
    """Some entries of a pool as a regression problem, under one likelihood."""

    def __init__(self, pool: Pool, likelihood: Likelihood) -> None:
        self.likelihood = likelihood.with_variances(0.0, 0.0)
        self.likelihood.apply(pool)
        self.rows, self.targets = pool.rows(), pool[TARGET] - pool[CARRIED]
        unseen = 1 / (1 + likelihood.repeats) / pool[WEIGHT]
        self.errors = np.array([pool[NOISE], unseen, pool[SHARE]])

    def fit(self, prior: Prior, start: Floats | None) -> Evidence:
        rows = prior.encode(self.rows)
        # Half the rows cost an eighth as much, and leave few steps to take on all.
        for step in (2, 1) if start is None and len(self.targets) > _HALVED_ABOVE else (1,):
            model = partial(prior.marginal, rows[::step], self.errors[:, ::step])
            start = prior.guess[0] if start is None else start
            found = most_probable(model, self.targets[::step], *prior.guess, start)
            start = found.logs
        return found

    def cost(self, prior: Prior) -> float:
        covariance, _ = prior.marginal(prior.encode(self.rows), self.errors, prior.logs)
        return cost_of(covariance, self.targets)[0]


def fit(
    pool: Pool, columns: Columns, options: list[Likelihood], last: Prior | None
) -> tuple[Prior, Likelihood]:
    """The most probable prior, and likelihood among `options`, starting from the `last` one."""
    entries = pool.take(pool.sample(SAMPLE))
    fits = []
    # Tables can follow any warp, so only continuous columns can tell two warps apart.
    for likelihood in options if len(columns.continuous) else options[:1]:
        sample = Sample(entries, likelihood)
        prior = Prior.start(Factors.choose(columns, columns.codes(sample.rows), sample.targets))
        if len(entries) <= 2 or not np.ptp(entries[MEAN]):
            return prior, sample.likelihood
        # The last fit may sit on a lesser peak, such as "all is noise", so it is only a hint.
        hint = last is not None and last.logs.shape == prior.logs.shape
        found = sample.fit(prior, (3 * last.logs + prior.logs) / 4 if last and hint else None)
        cost = found.cost - likelihood.log_slopes(entries[MEAN])
        fits.append((cost, found.cost, replace(prior, logs=found.logs), sample))
    _, cost, prior, sample = min(fits, key=lambda fit: fit[0])
    return _simplified(prior, cost, sample), sample.likelihood


def _simplified(prior: Prior, cost: float, sample: Sample) -> Prior:
    """Without the curves, and then own effects, if there are results enough to do without them.

    A line alone can use a catalogue's exact search.
    """
    count = _RESULTS_A_WEIGHT * (1 + len(prior.columns.continuous))
    results = len(sample.targets) + sample.likelihood.repeats
    if (
        not len(prior.columns.continuous)
        or not prior.own
        or min(results, 2 * len(sample.targets)) < count
    ):
        return prior
    if prior.curved:
        line = replace(prior, curved=False)
        found = sample.fit(line, prior.logs)
        if found.cost > cost + TUNING.negligible:
            return prior
        prior = replace(line, logs=np.where(line.idle, prior.logs, found.logs))
    if prior.columns.levels or sample.likelihood.repeats < count:
        return prior
    plain = replace(prior, own=False)
    return plain if sample.cost(plain) < sample.cost(prior) + TUNING.negligible else prior


def with_residual_of(pool: Pool, prior: Prior, fitted: Floats) -> Prior:
    """With the likeliest variance of own effects on all of a pool, given the shared effects."""
    misses, logs = (pool[TARGET] - pool[CARRIED] - fitted) ** 2, prior.logs.copy()

    def cost(log: float) -> float:
        variances = pool[NOISE] + pool[SHARE] * np.exp(log)
        surprise = ((log - prior.guess[0, RESIDUAL]) / prior.guess[1, RESIDUAL]) ** 2
        return float(np.log(variances).sum() + (misses / variances).sum() + surprise)

    logs[RESIDUAL] = min(logs[RESIDUAL] + np.arange(-3, 3.1, 0.375), key=cost)
    return replace(prior, logs=logs)


def finished(likelihood: Likelihood, prior: Prior) -> Likelihood:
    """With the prior's variances for noise and own effects."""
    unseen = float(np.exp(prior.logs[UNSEEN])) / (1 + likelihood.repeats)
    return likelihood.with_variances(unseen, prior.residual)
