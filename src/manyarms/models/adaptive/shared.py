"""The terms that do not depend on the context: shared effects, and each action's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from manyarms.features.actions import keys_of
from manyarms.features.columns import Columns
from manyarms.kernels.adaptive.pool import (
    CARRIED,
    FITTED,
    MEAN,
    TARGET,
    WEIGHT,
    amend_all,
    record_all,
)
from manyarms.kernels.compiler import plain
from manyarms.models.adaptive import fitting
from manyarms.models.adaptive.basis import Basis
from manyarms.models.adaptive.factors import Factors
from manyarms.models.adaptive.likelihood import Likelihood, likelihoods
from manyarms.models.adaptive.pool import Pool
from manyarms.models.adaptive.prior import Prior, PriorTerms, Related
from manyarms.models.adaptive.solvers import Dense, Dual, Extended, Problem, Solution, solve
from manyarms.protocols import (
    Experience,
    FeatureSource,
    Floats,
    Joint,
    Observations,
    Rows,
    Schema,
    Spread,
)
from manyarms.scores.effects import Effects
from manyarms.tuning import TUNING

_CHALLENGERS = 50  # at each end; enough that no one overrated row decides
_LOCAL_ENTRIES = 512  # a plan costs their square for each row, and gains little from more
_LOCAL_STEP = 32  # they are solved afresh each time that so many are new
_LEAST_DOUBT = 0.25
_ORDER_SAMPLE = 64
_SURVEYED_WEIGHTS = 1 << 22  # bounds the cost of finding them


@dataclass
class SharedEffects:
    """An entry's own effect is always up to date. The shared ones are as of the last `solve`,
    unless the solver takes results one at a time."""

    pool: Pool
    prior: Prior
    likelihood: Likelihood
    solution: Solution
    experience: Experience

    def __post_init__(self) -> None:
        self._solved_locally: Dual | None = None

    @classmethod
    def start(cls, schema: Schema, rate: float | None) -> "SharedEffects":
        pool = Pool.empty(schema.dim, len(schema.levels), schema.sparse_width)
        columns = Columns.of(schema)
        prior, likelihood = fitting.fit(pool, columns, likelihoods(pool, rate, None), None)
        likelihood = likelihood.with_variances(*prior.variances.entries)
        solution = solve(prior, _problem(pool, prior))
        return cls(pool, prior, likelihood, solution, _experience(pool, likelihood, np.empty(0)))

    @property
    def columns(self) -> Columns:
        return self.prior.columns

    @property
    def full_prior(self) -> Prior:
        """With the terms that were left out as negligible."""
        return Prior(
            PriorTerms.all_of(self.prior.factors, self.prior.terms.related), self.prior.logs
        )

    def record(self, results: Observations) -> Floats:
        """Pool results. Gives the changes, for `absorb`."""
        return self.record_with(record_all, results)

    def record_with(
        self, kernel: Callable[..., None], results: Observations, *more: Floats
    ) -> Floats:
        """The same, by a `kernel` with the arguments of `record_all`, and `more` after the rows."""
        rows = results.rows
        self.pool, changes = self.pool.with_room(len(rows)), np.empty((len(rows), 4))
        actions = keys_of(rows), plain(rows.numbers, np.float64), plain(rows.codes, np.int32)
        outcomes = plain(results.rewards, np.float64), plain(results.weights, np.float64)
        kernel(self.pool.entries, *actions, *more, *outcomes, *self.likelihood.arrays, changes)
        if rows.sparse is not None:
            self.pool.keep_sparse(rows)
        return changes

    def amend(self, results: Observations, rewards: Floats) -> Floats:
        """Give pooled results other `rewards`, of which NaN withdraws one. Gives the changes.

        Those of an entry that the pool has dropped change nothing.
        """
        slots, changes = self.pool.slots(results.rows), np.ones((len(results), 4))
        held = slots >= 0
        some = changes[held]
        told = slots[held], results.rewards[held], rewards[held], results.weights[held]
        amend_all(self.pool.statistics, *told, *self.likelihood.arrays, some)
        changes[held] = some
        return changes

    def own_moments(self, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's expected score, and the variance of its own effect."""
        slots, residual, scores = self.pool.slots(rows), self.prior.residual, self.fitted(rows)
        doubts, held = np.full(len(rows), residual), slots >= 0
        distinct, places = np.unique(slots[held], return_inverse=True)
        some = self.pool.take(distinct)
        shares = some.shrinkages(residual)[places]
        scores[held] += (1 - shares) * (some.targets[places] - scores[held]) + some[CARRIED][places]
        doubts[held] = shares * some.own_variances(residual)[places]
        return scores, doubts

    def follow_edits(self, source: FeatureSource) -> None:
        """Show the pool the present features of its actions, as results with no weight."""
        tried, self._solved_locally = self.pool.rows(), None
        tried = tried[tried.index >= 0]
        now = source.take(tried.index)
        edited = (now.numbers != tried.numbers).any(axis=1) | (now.codes != tried.codes).any(axis=1)
        self.record(Observations(now[edited], *np.zeros((2, np.count_nonzero(edited)))))
        if now.sparse is not None:
            self.pool.keep_sparse(
                now[np.diff((now.sparse != tried.sparse).indptr) > 0], edited=True
            )

    def absorb(self, rows: Rows, changes: Floats) -> None:
        """Bring the shared effects up to date, if their solver can."""
        if isinstance(self.solution, Dense):
            self.solution.absorb(rows, changes)

    def fitted(self, rows: Rows) -> Floats:
        """The mean of the shared effects."""
        if isinstance(self.solution, Dense) and self.solution.basis.size == 2:
            return np.full(len(rows), self.solution.moments[0][0])
        fitted: Floats = self.solution.mean().values(rows)[0]
        return fitted

    def expected(self) -> Effects:
        """Each action's expected score, own effect included, for a related task to borrow."""
        own = np.nan_to_num(self.pool.scores(self.prior.residual) - self.pool[FITTED])
        index = self.pool.index.copy(), np.append(own, 0.0)
        return replace(self.solution.mean(), own=index if self.columns.size else None)

    @property
    def orderly(self) -> float:
        """The share of the scores' prior variance that is not one action's own, or nearly so."""
        prior, rows = self.prior, self.pool.take(self.pool.sample(_ORDER_SAMPLE)).rows()
        total = float(prior.variance(prior.encode(rows)).sum() / max(len(rows), 1)) - 1
        triples = prior.table_variances[int(prior.factors.counts[:2].sum()) :].sum()
        return max(total - float(triples), 0) / (
            max(total, 0) + float(prior.variances.entries.sum())
        )

    def variance(self, rows: Rows, spread: Spread) -> Floats:
        """Of each row's score in draws with this `spread`, own effect included."""
        slots, residual = self.pool.slots(rows), self.prior.residual
        share = np.append(self.pool.shrinkages(residual), 1.0)[slots]
        own = share * np.append(self.pool.own_variances(residual), residual)[slots]
        scale = spread.tried + (spread.untried - spread.tried) * share**2
        effects = (spread.effects * share) ** 2 * self.solution.variance(rows)
        return np.asarray(effects + scale**2 * own)

    def limited_rewards(self, scores: Floats) -> Floats:
        """An extreme that several actions share exactly, such as no yield, is a limit."""
        means = self.pool[MEAN][self.pool[WEIGHT] > 0]
        ends = means.min(initial=np.inf), means.max(initial=-np.inf)
        is_limit = [2 < (means == end).sum() < len(means) for end in ends]
        return self.likelihood.reward(scores).clip(*np.where(is_limit, ends, [-np.inf, np.inf]))

    def refit(
        self,
        columns: Columns,
        rate: float | None,
        noise: float | None,
        related: tuple[Related, ...],
    ) -> None:
        """Choose the warp and the variances afresh, and solve."""
        options = likelihoods(self.pool, rate, noise)
        self.prior, self.likelihood = fitting.fit(self.pool, columns, options, self.prior, related)
        self.solve()
        # A sample of the entries says little when each has few, noisy results.
        if isinstance(self.solution, Dense) and len(self.pool) > 2 * fitting.SAMPLE:
            self.prior = fitting.rescaled(self.pool, self.solution)
            self.solve()

    def adopt(self, columns: Columns) -> None:
        """Take up more levels, keeping the variances."""
        factors = Factors.choose(columns, columns.codes(self.pool.rows()), self.pool[TARGET])
        self.prior = Prior(replace(self.prior.terms, factors=factors), self.prior.logs)
        self.solve()

    def solve(self) -> None:
        """Work out the shared effects from the whole pool, under the present variances."""
        self.likelihood = self.likelihood.with_variances(*self.prior.variances.entries)
        self.likelihood.apply(self.pool)
        pool, residual = self.pool, self.prior.residual
        self.solution = solution = solve(self.prior, _problem(pool, self.prior))
        if isinstance(solution, Dual) and len(solution.problem) == len(pool):
            pool[FITTED][:] = solution.fitted
        elif len(pool):
            pool[FITTED][:] = self.fitted(pool.rows())
        pool.mark_mid_ranked(scores := pool.scores(residual), residual)
        self.experience = _experience(pool, self.likelihood, scores, self.experience.upsets)

    def weigh_challengers(self, source: FeatureSource) -> None:
        """Work out `Experience.upsets`, from the untried rows with the lowest and highest means."""
        rows = source.sample(_SURVEYED_WEIGHTS // self.solution.mean().cost)
        rows = rows[self.pool.slots(rows) < 0]
        if len(rows):
            means, tried = self.fitted(rows), self.pool.scores(self.prior.residual)
            order = np.argsort(means.round(9), kind="stable")
            ends = np.array([order[:_CHALLENGERS], order[-_CHALLENGERS:]])
            variances = self.solution.variance(rows[ends.ravel()]).reshape(ends.shape)
            leads = np.array([tried.min() - means[ends[0]], means[ends[1]] - tried.max()])
            chances = ndtr(leads / np.sqrt(variances + self.prior.residual) / TUNING.upset)
            self.experience = replace(self.experience, upsets=tuple(chances.mean(axis=1).tolist()))

    def joint(self, rows: Rows) -> Joint:
        """Exact under the dual solver, and otherwise from the latest entries."""
        if isinstance(self.solution, Dual):
            return self.solution.joint(rows)
        local = self._local()
        latest, (variance, covariance) = local.problem, local.joint(rows)
        # The other entries lower the doubt too, though not about rows unlike them all.
        share = max(len(latest) / max(len(self.pool), 1), _LEAST_DOUBT) if len(latest) else 1.0
        return Joint(share * variance, lambda which: share * covariance(which))

    def _local(self) -> Dual:
        """The latest entries, solved. All but the last few are the same for many rounds."""
        slots = np.flatnonzero(self.pool[WEIGHT] > 0)
        fresh = len(slots) % _LOCAL_STEP
        latest = _problem(self.pool.take(slots[-_LOCAL_ENTRIES - fresh :]), self.prior)
        if len(latest) == fresh or latest.plates is not None:
            return Dual(Basis(self.prior), latest)
        first, older = self._solved_locally, latest[: len(latest) - fresh]
        if not (first and first.prior is self.prior and first.problem.has_covariance_of(older)):
            first = self._solved_locally = Dual(Basis(self.prior), older)
        return Extended(first.basis, latest, first) if fresh else first


def _problem(pool: Pool, prior: Prior) -> Problem:
    """What the entries with results say of the shared effects."""
    return Problem.of(pool, prior)[np.flatnonzero(pool[WEIGHT] > 0)]


def _experience(
    pool: Pool, likelihood: Likelihood, scores: Floats, upsets: tuple[float, float] = (1.0, 1.0)
) -> Experience:
    noise, results, rewards = likelihood.noise, float(pool[WEIGHT].sum()), likelihood.reward(scores)
    return Experience(
        results, noise.residual, likelihood.trial_variance, rewards, noise.pooled, upsets
    )
