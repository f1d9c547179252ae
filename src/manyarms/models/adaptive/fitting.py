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
    pool: Pool, columns: Columns, options: list[Likelihood], last: tuple[Prior, Likelihood] | None
) -> tuple[Prior, Likelihood]:
    """The most probable prior, and likelihood among `options`, starting from the `last` ones."""
    entries = pool.take(pool.sample(SAMPLE))
    if last is not None and not last[1].ranked:
        options = options[::-1]
    sample = Sample(entries, options[0])
    prior = Prior.start(Factors.choose(columns, columns.codes(sample.rows), sample.targets))
    if len(entries) > 2 and np.ptp(entries[MEAN]) > 0:
        # The last fit may sit on a lesser peak, such as "all is noise", so it is only a hint.
        warm = last is not None and last[0].logs.shape == prior.logs.shape
        found = sample.fit(prior, (3 * last[0].logs + prior.logs) / 4 if last and warm else None)
        if _better_warp(options, entries[MEAN], found.inverse) is not options[0]:
            sample = Sample(entries, options[1])
            found = sample.fit(prior, found.logs)
        prior = _simplified(replace(prior, logs=found.logs), sample)
    return prior, sample.likelihood


def _better_warp(options: list[Likelihood], rewards: Floats, inverse: Floats) -> Likelihood:
    """The one under which the rewards are likeliest, given a covariance up to its scale."""

    def cost(option: Likelihood) -> float:
        targets = option.score(rewards)
        misfit = len(rewards) / 2 * np.log(targets @ inverse @ targets + 1e-300)
        return float(misfit - option.log_slopes(rewards) - TUNING.negligible * option.ranked)

    return min(options, key=cost) if len(options) > 1 else options[0]


def _simplified(prior: Prior, sample: Sample) -> Prior:
    """Without the curves, and then own effects, if there are results enough to do without them.

    A line alone can use a catalogue's exact search.
    """
    count = _RESULTS_A_WEIGHT * len(prior.variances[1])
    if not len(prior.columns.continuous) or not prior.own or len(sample.targets) < count:
        return prior
    # The fit has been free to choose relevances for the curves, and pays their prior for it.
    freedom = np.square((prior.logs - prior.guess[0]) / prior.guess[1])[SQUARES:].sum() / 2
    cost = sample.cost(prior) + TUNING.negligible
    if prior.curved:
        line = replace(prior, curved=False)
        logs = prior.logs.copy()
        logs[LINE] = np.logaddexp(logs[LINE], logs[CURVE] - 2)
        simpler = sample.cost(line := replace(line, logs=logs))
        if simpler > cost + freedom:
            return prior
        prior, cost = line, simpler + TUNING.negligible
    if prior.columns.levels or sample.likelihood.repeats < count:
        return prior
    plain = replace(prior, own=False)
    return plain if sample.cost(plain) < cost else prior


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
