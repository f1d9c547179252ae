"""Choosing the warp, the variances and which terms to keep, by the evidence of a pool."""

from dataclasses import replace
from functools import partial

import numpy as np

from manyarms.features.columns import Columns
from manyarms.kernels.adaptive.pool import EXCESS, FITTED, MEAN, NOISE, REPEATS, SHARE, WEIGHT
from manyarms.models.adaptive import evidence
from manyarms.models.adaptive.evidence import WARM_STEPS, Evidence
from manyarms.models.adaptive.factors import Factors
from manyarms.models.adaptive.likelihood import Likelihood
from manyarms.models.adaptive.pool import Pool
from manyarms.models.adaptive.prior import RESIDUAL, Prior, PriorTerms, Related
from manyarms.models.adaptive.rescaling import likeliest, log_evidence, weight_statistics
from manyarms.models.adaptive.solvers import Dense
from manyarms.protocols import Floats
from manyarms.tuning import TUNING

SAMPLE = 512
"""The most entries that the evidence is worked out on."""
_HALVED_ABOVE = 200  # entries; half of fewer would be a poor start
_RESULTS_A_WEIGHT = 3  # with fewer, a line could not be told from a curve


class Sample:
    """Some entries of a pool as a regression problem, under one likelihood."""

    def __init__(self, pool: Pool, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        likelihood.apply(pool)
        self.rows, self.targets = pool.rows(), pool.targets
        self.credence = evidence.credence(likelihood.variety, pool[WEIGHT].sum())
        self.repeats = float(pool[REPEATS].sum())
        unseen = pool[NOISE] + 1 / (1 + likelihood.repeats) / pool[WEIGHT]
        self.errors = np.array([pool[NOISE] + pool[EXCESS], unseen, pool[SHARE]])
        plates = pool.plate_errors()
        self.plates = None if plates is None else (plates @ plates.T).toarray()

    def fit(self, terms: PriorTerms, start: Floats, steps: int = WARM_STEPS) -> Evidence:
        """The most probable logs of `terms`, within `steps` of `start`."""
        rows, found = terms.encode(self.rows), Evidence(start, np.inf)
        targets = self.targets - terms.mean(rows)
        guess = terms.guess * [[1], [self.credence**0.5]]
        # Half the rows cost an eighth as much, and leave one step to take on all.
        halves = steps > WARM_STEPS and len(self.targets) > _HALVED_ABOVE
        for stride, most in ((2, steps), (1, 1)) if halves else ((1, steps),):
            plates = None if self.plates is None else self.plates[::stride, ::stride]
            model = partial(terms.marginal, rows[::stride], self.errors[:, ::stride], plates=plates)
            found = evidence.most_probable(model, targets[::stride], guess, found.logs, most)
        return found


def fit(
    pool: Pool,
    columns: Columns,
    options: list[Likelihood],
    last: Prior | None,
    related: tuple[Related, ...] = (),
) -> tuple[Prior, Likelihood]:
    """The most probable prior, and likelihood among `options`, starting from the `last` one."""
    entries, fits = pool.take(pool.sample(SAMPLE)), []
    # Only shared effects gain from a warp.
    options = options if columns.relate_actions else options[-1:]
    sample = Sample(entries, options[0])
    terms = PriorTerms.all_of(
        Factors.choose(columns, columns.codes(sample.rows), sample.targets), related
    )
    # Interactions of factors can mimic a warp, so the evidence is no guide where they are all.
    if terms.factors.paired > 1 and not len(columns.continuous):
        options = options[:1]
    for likelihood in options:
        sample = sample if likelihood is options[0] else Sample(entries, likelihood)
        if len(entries) <= 2 or not np.ptp(entries[MEAN]):
            return Prior(terms, terms.guess[0]), likelihood
        fitted = last is not None and (last.logs != last.terms.guess[0]).any()
        start = evidence.starting_point(terms.guess[0], last.logs if last and fitted else None)
        found = sample.fit(terms, *start)
        jacobian = likelihood.log_slopes(entries[MEAN]) if len(options) > 1 else 0.0
        fits.append((found.cost - jacobian, found, sample))
    _, found, sample = min(fits, key=lambda fit: fit[0])
    return _simplified(terms, found, sample), sample.likelihood


def _simplified(terms: PriorTerms, found: Evidence, sample: Sample) -> Prior:
    """Without the curves, and then own effects, if there are results enough to do without them.

    A line alone can use a catalogue's exact search.
    """
    columns, tried, repeats = terms.columns, len(sample.targets), sample.repeats
    enough = min(_RESULTS_A_WEIGHT * (1 + len(columns.continuous)), SAMPLE)
    # On ranges, a line leads to a corner, where results can no longer show a curve.
    enough, simpler = SAMPLE if columns.ranged else enough, []
    if len(columns.continuous) and terms.own and min(tried + repeats, 2 * tried) >= enough:
        simpler += [replace(terms, bent=False)] * terms.bent
        simpler += [replace(terms, bent=False, own=False)] * (
            not columns.levels and not columns.sparse and repeats >= enough
        )
    for fewer in simpler:
        plainer = sample.fit(fewer, found.logs)
        if plainer.cost > found.cost + TUNING.negligible:
            break
        terms, found = fewer, Evidence(np.where(fewer.idle, found.logs, plainer.logs), plainer.cost)
    return Prior(terms, found.logs)


def rescaled(pool: Pool, solution: Dense) -> Prior:
    """The prior with each term's variance by all of a pool, which `solution` has solved."""
    prior, (mean, covariance) = solution.basis.prior, solution.whitened()
    count, places = len(prior.logs), solution.basis.scale_places[: len(mean)]
    removed = np.eye(len(mean)) - covariance
    parts = np.array([mean**2, removed.diagonal(), np.square(removed).sum(axis=1)])
    statistics = weight_statistics(parts[:, places >= 0], places[places >= 0], count)
    errors, misses = pool.errors(prior.residual), pool.targets - pool[FITTED]
    shares = pool.own_variances(prior.residual) / errors
    parts = np.array([misses**2 * shares / errors, shares, shares**2])
    statistics += weight_statistics(parts, np.full(len(pool), RESIDUAL), count)
    guess, measured = prior.terms.guess[0], statistics[1] > 0
    logs = guess + likeliest(log_evidence(statistics, prior.logs - guess), 0.0, TUNING.variance_sd)
    return Prior(prior.terms, np.where(measured, logs, prior.logs))
