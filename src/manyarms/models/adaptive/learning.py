"""When results reach each part of the default model, so that the cost of a round levels off."""

from dataclasses import dataclass, field, replace

import numpy as np

from manyarms.features.columns import Columns
from manyarms.kernels.adaptive.pool import MEAN, REPEATS, WEIGHT
from manyarms.models.adaptive.contextual import WINDOW, Contextual
from manyarms.models.adaptive.likelihood import LEAST_UNIT
from manyarms.models.adaptive.pool import Pool
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.models.adaptive.solvers import Dense
from manyarms.protocols import Floats, Observations, Schema
from manyarms.tuning import TUNING

_WELL_MEASURED, _CONTEXT_GROWTH = 3.0, 0.5
_RESULTS_AT_ONCE, _MOST_UNSOLVED, _MOST_UNFITTED = 4096, 4096, 1 << 16


@dataclass
class Rewards:
    """Faded moments of all rewards."""

    binary: bool
    """Whether each has been 0 or 1."""
    weight: float = 0.0
    mean: float = 0.0
    scatter: float = 0.0
    variety: float = 0.0
    """The largest p (1 − p) that was well measured. Good choices shrink it, but not the effects."""

    def add(self, rewards: Floats, weights: Floats, counts: bool) -> None:
        """`counts` says that the rewards are rates of success."""
        if len(rewards) == 1:
            mean, weight, scatter = float(rewards[0]), float(weights[0]), 0.0
            self.binary &= counts or mean in (0.0, 1.0)
        else:
            offsets, weight = rewards - rewards[0], float(weights.sum())
            shift = float(weights @ offsets) / weight
            mean, scatter = float(rewards[0]) + shift, float(weights @ (offsets - shift) ** 2)
            self.binary &= counts or bool(((rewards == 0) | (rewards == 1)).all())
        gap, total = mean - self.mean, self.weight + weight
        self.scatter += scatter + gap * gap * (weight * self.weight / total)
        self.mean, self.weight = self.mean + gap * (weight / total) if self.weight else mean, total

    @property
    def rate(self) -> float:
        return (self.mean * self.weight + 0.5) / (self.weight + 1)


@dataclass
class Learning:
    """All that the default model knows. Counts of results are faded, but for whole numbers."""

    counts: bool
    """Whether the user has said that rewards are 0 or 1."""
    shared: SharedEffects
    rewards: Rewards
    contextual: Contextual | None = None
    window: list[Observations] = field(default_factory=list)
    edited: bool = False
    """Whether the space has changed since its columns were surveyed."""
    seen: int = 0
    in_context: int = 0
    """How many of those had a context."""
    count: float = 0.0
    refit_due: float = 0.0
    solve_due: float = 0.0
    fitted_on: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """At the last fit of the variances: the count, the information and the rewards' scatter."""

    @classmethod
    def start(cls, schema: Schema, counts: bool) -> "Learning":
        return cls(counts, SharedEffects.start(schema, 0.5 if counts else None), Rewards(True))

    @property
    def rate(self) -> float | None:
        """The mean reward, if rewards are 0 or 1."""
        known = self.counts or (self.rewards.binary and self.rewards.scatter > 0)
        return self.rewards.rate if known else None

    def update(self, results: Observations, schema: Schema) -> None:
        if len(results) > WINDOW and (
            schema.contextual or len(results) > self.shared.pool.capacity
        ):
            # A log may be sorted, and neither a filter nor a bounded pool can allow for that.
            order = np.random.default_rng(0).permutation(len(results))
        else:
            order = np.arange(len(results))
        done = 0
        while done < len(results):
            # Variances are fitted as the results grow, before the filter takes the next ones.
            step = min(max(self.in_context, WINDOW - self.in_context), _RESULTS_AT_ONCE)
            step = step if schema.contextual else 4 * _RESULTS_AT_ONCE
            part = results if step >= len(results) else results[order[done : done + step]]
            done += len(part)
            self._take(part, schema, len(results) - done)

    def take_absorbed(self, results: Observations) -> None:
        """Pool results that the dense solution has taken up already."""
        self._count(results)
        self.shared.record(results)

    def _count(self, results: Observations) -> None:
        self.rewards.add(results.rewards, results.weights, self.counts)
        self.seen, self.count = self.seen + len(results), self.count + len(results)

    def _take(self, results: Observations, schema: Schema, left: int) -> None:
        self._count(results)
        if results.contexts is not None:
            self.in_context += len(results)
            self.window.append(results)
            if len(self.window) > 2 * WINDOW or len(results) > 1:
                self.window = [self._recent()]
        if self.contextual is None:
            changes = self.shared.record(results)
        else:
            changes = self.contextual.learn(results, self.shared)
        if left and results.contexts is None:
            self.solve_due = 0.0
        elif self.count >= self.refit_due or self.rewards.scatter > 2 * self.fitted_on[2]:
            self._refit(schema)
        elif self.count >= self.solve_due:
            self._solve(schema)
        else:
            self.shared.absorb(results.rows, changes)

    def _recent(self) -> Observations:
        joined = Observations.joined(self.window)
        return joined[np.arange(max(len(joined) - WINDOW, 0), len(joined))]

    def _refit(self, schema: Schema) -> None:
        shared, (count, information, scatter) = self.shared, self.fitted_on
        self.refit_due = self.count + min((TUNING.growth - 1) * self.count, _MOST_UNFITTED)
        noise = self._refit_contexts() if self.window else None
        if self.window and self.seen <= WINDOW and schema.listed:
            self._follow_edits(schema)  # the pool was refilled, with features as they were
        # More results for the same few actions say little about variances.
        now = float(np.log1p(shared.pool[WEIGHT]).sum())
        stale = now > TUNING.growth**0.5 * information or self.count > 4 * count
        if stale or self.window or self.rewards.scatter > 4 * scatter * self.count / max(count, 1):
            columns = Columns.of(schema) if self.edited else shared.columns
            shared.refit(columns, self.rate, noise)
            self.edited = False
            if (
                schema.listed
                and len(columns.sources)
                and shared.pool[REPEATS].any()
                and shared.prior.terms.own
            ):
                shared.weigh_challengers(schema.source)
            count, information = self.count, now
            self._schedule()
        else:
            self._solve(schema)
        self.fitted_on = count, information, self.rewards.scatter

    def _refit_contexts(self) -> float | None:
        """Gives the noise of a trial, unless the contexts matter so little that repeats show it."""
        shared, rate, recent = self.shared, self.rate, self._recent()
        assert recent.contexts is not None
        self.window = [recent]
        variety = None if rate is None else max(rate * (1 - rate), self.rewards.variety)
        self.rewards.variety = variety if variety and self.rewards.scatter > _WELL_MEASURED else 0.0
        if self.contextual is not None and self.in_context > WINDOW:
            self.contextual = self.contextual.refitted(recent.contexts, variety)
        elif np.ptp(recent.rewards) > LEAST_UNIT:
            self.contextual, explained = Contextual.fit(recent, shared, variety, self.contextual)
            if self.seen == len(recent):
                shared.pool = Pool.empty(shared.pool.numbers.shape[1], shared.pool.codes.shape[1])
                shared.record(replace(recent, rewards=recent.rewards - explained))
        if self.in_context < WINDOW:
            waiting = min(_CONTEXT_GROWTH * self.in_context, WINDOW - self.in_context)
            self.refit_due = self.count + waiting
        if self.contextual is None:
            return None
        matters = self.contextual.spread(shared.columns) > shared.pool[MEAN].var() / 4
        return self.contextual.noise if matters else None

    def _solve(self, schema: Schema) -> None:
        columns = self.shared.columns
        if schema.levels != columns.category_levels:
            self.shared.adopt(replace(columns, category_levels=schema.levels))
        else:
            self.shared.solve()
        self._schedule()

    def _schedule(self) -> None:
        """Call after every solve."""
        size = 0 if self.contextual is None else self.contextual.table.size
        known = replace(
            self.shared.experience, context_features=size, forgets=self.count < self.seen
        )
        self.shared.experience = known
        waiting = min(TUNING.staleness * self.count, _MOST_UNSOLVED)
        self.solve_due = np.inf if isinstance(self.shared.solution, Dense) else self.count + waiting

    def fade(self, keep: float, schema: Schema) -> None:
        lost = (1 - keep) * self.count
        self.count, self.refit_due = self.count - lost, self.refit_due - lost
        self.rewards.weight, self.rewards.scatter = (
            keep * self.rewards.weight,
            keep * self.rewards.scatter,
        )
        self.fitted_on = 0.0, 0.0, keep * self.fitted_on[2]
        self.window = [replace(part, weights=keep * part.weights + 1e-15) for part in self.window]
        if self.contextual is not None:
            self.contextual.fade(keep)
        self.shared.pool = self.shared.pool.faded(keep)
        self._solve(schema)

    def resize(self, old: Schema, schema: Schema) -> None:
        shape = schema.context_numbers, len(schema.context_levels)
        columns = self.shared.columns
        if shape != (old.context_numbers, len(old.context_levels)):
            for place, part in enumerate(self.window):
                self.window[place] = replace(
                    part, contexts=part.contexts and part.contexts.widened(*shape)
                )
            self.contextual = self.contextual and self.contextual.widened(*shape)
            self.refit_due = min(self.refit_due, self.count + min(self.in_context, WINDOW / 2))
        else:
            self.edited = True
            if schema.listed and schema.size == old.size:
                self._follow_edits(schema)
        # New levels can wait for the next solve, if one is ever due.
        patience = TUNING.staleness * (self.solve_due < np.inf)
        if (schema.size or 0) > TUNING.growth * columns.size:
            self.fitted_on = 0.0, 0.0, self.fitted_on[2]
            self._refit(schema)
        elif sum(schema.levels) > (1 + patience) * sum(columns.category_levels):
            self._solve(schema)

    def _follow_edits(self, schema: Schema) -> None:
        """Show the pool the present features of its actions, as results with no weight."""
        tried = self.shared.pool.contenders(all_of_them=True)[0]
        now = schema.source.take(tried.index)
        edited = now[
            (now.numbers != tried.numbers).any(axis=1) | (now.codes != tried.codes).any(axis=1)
        ]
        self.shared.record(Observations(edited, *np.zeros((2, len(edited)))))
