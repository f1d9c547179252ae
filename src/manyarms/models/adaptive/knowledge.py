"""All that the default model knows, and the way that results reach each part of it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from manyarms.features.actions import keys_of
from manyarms.features.columns import Columns
from manyarms.features.embeddings import Embeddings
from manyarms.kernels.adaptive.pool import REPEATS, WEIGHT
from manyarms.models.adaptive.contextual import WINDOW, Contextual
from manyarms.models.adaptive.corrections import Corrections
from manyarms.models.adaptive.likelihood import LEAST_UNIT
from manyarms.models.adaptive.rewards import Rewards
from manyarms.models.adaptive.schedule import Schedule
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.models.adaptive.solvers import Dense
from manyarms.protocols import Floats, Observations, Rows, Schema
from manyarms.tuning import TUNING

_WELL_MEASURED = 3.0  # the scatter of about three rare events
_LEAST_WAIT = 2048  # contexts are dear to refit, so up to here the results must double
_RESULTS_AT_ONCE = 4096  # bounds the memory that a long log takes
_MOST_SWAY = 0.25  # a result with more of all the rewards' scatter has shaped every scale


def _revised(window: Observations, results: Observations, rewards: Floats) -> Observations:
    """The window with new rewards for those of `results` that it holds. NaN leaves one as it is,
    since the window must stay full."""
    assert window.contexts is not None
    assert results.contexts is not None
    now, keys, others = window.rewards.copy(), keys_of(window.rows), keys_of(results.rows)
    for at in np.flatnonzero(np.isin(others, keys) & (rewards == rewards)):
        numbers, codes = results.contexts.numbers[at], results.contexts.codes[at]
        for place in np.flatnonzero((keys == others[at]) & (now == results.rewards[at])):
            same = np.array_equal(window.contexts.codes[place], codes)
            if same and np.array_equal(window.contexts.numbers[place], numbers, equal_nan=True):
                now[place] = rewards[at]
                break
    return replace(window, rewards=now)


@dataclass
class Knowledge:
    """The terms with and without the context, and what decides when they are refitted."""

    said_binary: bool
    """Whether the user has said that rewards are 0 or 1."""
    shared: SharedEffects
    rewards: Rewards
    contextual: Contextual | None = None
    window: list[Observations] = field(default_factory=list)
    """The latest results with contexts."""
    edited: bool = False
    """Whether the space has changed since its columns were surveyed."""
    seen: int = 0
    """How many results there have been, faded or not."""
    in_context: int = 0
    """How many of those had a context."""
    schedule: Schedule = field(default_factory=Schedule)
    corrections: Corrections = field(default_factory=Corrections)
    related: tuple[SharedEffects, ...] = ()
    """What is known of other tasks."""

    @classmethod
    def start(cls, schema: Schema, binary: bool) -> "Knowledge":
        return cls(binary, SharedEffects.start(schema, 0.5 if binary else None), Rewards(True))

    @property
    def rate(self) -> float | None:
        """The mean reward, if rewards are 0 or 1."""
        known = self.said_binary or (self.rewards.binary and self.rewards.scatter > 0)
        return self.rewards.rate if known else None

    def update(self, results: Observations, schema: Schema) -> None:
        """Learn results, in parts if they are many."""
        order = np.arange(len(results))
        if len(results) > (WINDOW if schema.contextual else self.shared.pool.capacity):
            # A log may be sorted, and neither a filter nor a bounded pool can allow for that.
            order = np.random.default_rng(0).permutation(len(results))
        done = 0
        while done < len(results):
            # Variances are fitted as the results grow, before the filter takes the next ones.
            step = min(max(self.in_context, WINDOW - self.in_context), _RESULTS_AT_ONCE)
            step = step if schema.contextual else 4 * _RESULTS_AT_ONCE
            part = results if step >= len(results) else results[order[done : done + step]]
            done += len(part)
            self._take(part, schema, len(results) - done)

    def borrow(self, related: tuple[SharedEffects, ...], schema: Schema) -> None:
        """Take up what is now known of other tasks."""
        self.related = related
        self.schedule.count_at_fit = self.schedule.information_at_fit = -1.0
        self._refit(schema)

    def take_absorbed(self, results: Observations) -> None:
        """Pool results that the dense solution has taken up already."""
        self._count(results)
        self.shared.record(results)

    def _count(self, results: Observations) -> None:
        self.rewards.add(results.rewards, results.weights, self.said_binary)
        self.seen += len(results)
        self.schedule.count += len(results)

    def may_refit_on(self, reward: float) -> bool:
        gap = reward - self.rewards.mean
        return self.schedule.wants_refit(self.rewards.scatter + gap * gap, 1)

    def count_one(self, reward: float) -> None:
        """Count a trial in a context, which the filter has taken up already."""
        self.rewards.add_one(reward, 1.0, self.said_binary)
        self.seen += 1
        self.in_context += 1
        self.schedule.count += 1

    def remember(self, results: Observations) -> None:
        """Put results with contexts in the window."""
        self.window.append(results)
        if len(self.window) > 2 * WINDOW or len(results) > 1:
            self.window = [self._recent()]

    def _take(self, results: Observations, schema: Schema, left: int) -> None:
        """Learn one part of an update, of which `left` results are still to come."""
        self._count(results)
        if results.contexts is not None:
            self.in_context += len(results)
            self.remember(results)
        if self.contextual is None:
            changes = self.shared.record(self.corrections.take(results))
            if self.corrections.needed:
                self.schedule.solve_due = min(self.schedule.solve_due, self._soon(len(results)))
        else:
            changes = self.contextual.learn(results, self.shared)
        if results.rows.index.min() < 0 and len(self.shared.columns.strays(results.rows)):
            self.edited, self.schedule.information_at_fit = True, 0.0
            self.schedule.refit_due = min(self.schedule.refit_due, self._soon(len(results)))
        if left and results.contexts is None:
            self.schedule.solve_due = 0.0
        else:
            self._follow(results.rows, changes, schema)

    def _follow(self, rows: Rows, changes: Floats, schema: Schema) -> None:
        """Bring the shared effects up to the pool's `changes`, or as far as is due."""
        if self.schedule.wants_refit(self.rewards.scatter):
            self._refit(schema)
        elif self.schedule.count >= self.schedule.solve_due:
            self._solve(schema)
        else:
            self.shared.absorb(rows, changes)

    def can_revise(self, results: Observations) -> bool:
        """Not while the fit is that of a few results, or may rest on one of these."""
        total, gaps = self.rewards, results.rewards - self.rewards.mean
        settled = self.seen > WINDOW and (self.contextual is not None or not self.window)
        slight = float((results.weights * gaps**2).max()) <= _MOST_SWAY * total.scatter
        few = float(results.weights.sum()) < total.weight / 2
        return settled and slight and few and not self.corrections.needed and not self.related

    def revise(self, results: Observations, rewards: Floats, schema: Schema) -> None:
        """Give learnt results other `rewards`, of which NaN withdraws one."""
        self.rewards.withdraw(results.rewards, results.weights)
        if (kept := rewards == rewards).any():
            self.rewards.add(rewards[kept], results.weights[kept], self.said_binary)
        if self.contextual is None or results.contexts is None:
            changes = self.shared.amend(results, rewards)
        else:
            changes = self.contextual.revise(results, rewards, self.shared)
            self.window = [_revised(self._recent(), results, rewards)]
        self.schedule.solve_due -= len(results)
        self._follow(results.rows, changes, schema)

    def _soon(self, new: int) -> float:
        """The count at which the `new` latest results will have waited long enough."""
        return self.schedule.count * (1 + TUNING.staleness) - new

    def _recent(self) -> Observations:
        joined = Observations.joined(self.window)
        return joined[np.arange(max(len(joined) - WINDOW, 0), len(joined))]

    def _refit(self, schema: Schema) -> None:
        """Fit the variances afresh, as far as there is news of them, and solve."""
        shared, schedule = self.shared, self.schedule
        schedule.put_off_refit()
        noise = self._refit_contexts(schema) if self.window else None
        if self.window and self.seen <= WINDOW and schema.listed:
            shared.follow_edits(schema.source)  # the pool was refilled, with features as they were
        # More results for the same few actions say little about variances.
        information = float(np.log1p(shared.pool[WEIGHT]).sum())
        if self.window or schedule.has_news(information, self.rewards.scatter):
            columns = Columns.of(schema, shared.pool.rows()) if self.edited else shared.columns
            shared.refit(columns, self.rate, noise, self.related)
            if self._correct():
                shared.refit(columns, self.rate, noise, self.related)
                if self.corrections.has_limits:  # what stands for them depends on the warp
                    self._correct()
                    shared.solve()
            self.edited = False
            has_columns = schema.listed and columns.relate_actions
            if has_columns and shared.pool[REPEATS].any() and shared.prior.terms.own:
                shared.weigh_challengers(schema.source)
            schedule.count_at_fit, schedule.information_at_fit = schedule.count, information
            self._after_solve()
        else:
            self._solve(schema)
        schedule.scatter_at_refit = self.rewards.scatter

    def _refit_contexts(self, schema: Schema) -> float | None:
        """Gives the noise of a trial, unless the contexts matter so little that repeats show it."""
        shared, rate, recent = self.shared, self.rate, self._recent()
        self.window = [recent]
        variety = None if rate is None else max(rate * (1 - rate), self.rewards.variety)
        self.rewards.variety = variety if variety and self.rewards.scatter > _WELL_MEASURED else 0.0
        if self.contextual and not self.contextual.wants_exact_fit(self.in_context, variety):
            self.contextual = self.contextual.refitted(recent, shared.columns, variety)
        elif np.ptp(recent.rewards) > LEAST_UNIT:
            vectors = Embeddings.of(schema)
            self.contextual, explained = Contextual.fit(
                recent, shared, variety, self.contextual, vectors
            )
            if self.seen == len(recent):
                shared.pool = shared.pool.take(np.arange(0))
                shared.record(replace(recent, rewards=recent.rewards - explained))
        lean = self.contextual is not None and self.contextual.is_lean(shared.columns)
        schedule, waiting = (
            self.schedule,
            min(self.in_context, WINDOW // 2 if lean else _LEAST_WAIT),
        )
        schedule.refit_due = max(schedule.refit_due, schedule.count + min(waiting, schedule.count))
        contextual = self.contextual
        return contextual.noise if contextual and contextual.matters(shared) else None

    def _correct(self) -> bool:
        """Revise the plates' shifts and the rewards beyond limits, if there are any."""
        if needed := self.corrections.needed and not self.window:
            self.corrections.revise(self.shared)
        return needed

    def _solve(self, schema: Schema) -> None:
        columns = self.shared.columns
        self._correct()
        if schema.levels != columns.category_levels:
            self.shared.adopt(columns.with_levels(schema))
        else:
            self.shared.solve()
        self._after_solve()

    def _after_solve(self) -> None:
        shared, forgets = self.shared, self.schedule.count < self.seen
        size = 0 if self.contextual is None else self.contextual.table.size
        lean = self.contextual is not None and self.contextual.is_lean(shared.columns)
        news: dict[str, Any] = {"context_features": size, "forgets": forgets, "lean": lean}
        shared.experience = replace(shared.experience, **news)
        self.schedule.put_off_solve(for_ever=isinstance(shared.solution, Dense))

    def fade(self, keep: float, schema: Schema) -> None:
        self.schedule.fade(keep)
        self.corrections.fade(keep)
        self.rewards.weight *= keep
        self.rewards.scatter *= keep
        self.window = [replace(part, weights=keep * part.weights + 1e-15) for part in self.window]
        if self.contextual is not None:
            self.contextual.fade(keep)
        self.shared.pool = self.shared.pool.faded(keep)
        self._solve(schema)

    def resize(self, old: Schema, schema: Schema) -> None:
        """Follow new keys of the context, or else additions and edits to the space."""
        shape = schema.context_numbers, len(schema.context_levels)
        columns, schedule = self.shared.columns, self.schedule
        if shape != (old.context_numbers, len(old.context_levels)):
            for place, part in enumerate(self.window):
                self.window[place] = replace(
                    part, contexts=part.contexts and part.contexts.widened(*shape)
                )
            self.contextual = self.contextual and self.contextual.widened(*shape)
            waiting = min(self.in_context, WINDOW / 2)
            schedule.refit_due = min(schedule.refit_due, schedule.count + waiting)
        else:
            self.edited = True
            if schema.listed and schema.size == old.size:
                self.shared.follow_edits(schema.source)
        # New levels can wait for the next solve, if one is ever due.
        patience = TUNING.staleness * (schedule.solve_due < np.inf)
        if (schema.size or 0) > TUNING.growth * columns.size:
            schedule.count_at_fit = schedule.information_at_fit = 0.0
            self._refit(schema)
        elif sum(schema.levels) > (1 + patience) * sum(columns.category_levels):
            self._solve(schema)
