"""What is simulated: a problem, a policy with its horizon, and when rewards become known."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from manyarms.bandit.goals import Goals
from manyarms.models.linear import Linear
from manyarms.protocols import (
    Bools,
    FeatureSource,
    Floats,
    Ints,
    Model,
    Plan,
    Posterior,
    Rows,
    Schema,
    Space,
)
from manyarms.protocols.overrides import is_plain
from manyarms.protocols.space import replaced_search
from manyarms.rules.identity import is_thompson
from manyarms.simulation.fresh import FreshActions
from manyarms.simulation.goal_worlds import GoalTable, GoalTruth
from manyarms.simulation.policies import ByRule, Policy, Thompson
from manyarms.simulation.truths import PriorTruth, TableTruth, Truth, stated_noise
from manyarms.tables.conditions import rows_where

Prepared = TypeVar("Prepared")

_EVERY_ROUND_UP_TO, _EVEN_MARKS, _EARLY_MARKS = 500, 100, 40


class Entry(NamedTuple):
    """A policy, and how long it plays."""

    policy: Policy
    rounds: int

    def marks(self) -> Ints:
        """The rounds after which a curve is recorded: enough for a linear or a log axis."""
        return _marks(self.rounds)


@lru_cache(maxsize=64)
def _marks(rounds: int) -> Ints:
    if rounds <= _EVERY_ROUND_UP_TO:
        return np.arange(1, rounds + 1)
    even = np.arange(1, _EVEN_MARKS + 1) * rounds // _EVEN_MARKS
    early = rounds ** (np.arange(_EARLY_MARKS) / _EARLY_MARKS)
    return np.union1d(even, early.astype(np.int64))


class Schedule(NamedTuple):
    """Actions are chosen `batch` at a time, rewards come `delay` rounds late, and the policy is
    shown them `refresh` at a time."""

    batch: int = 1
    delay: int = 0
    refresh: int = 1

    def visible(self, first: int, end: int) -> Ints:
        """How many results are known when each round from `first` to `end` is chosen."""
        known = np.arange(first, end)
        if self.batch > 1:
            known -= known % self.batch
        if self.delay:
            known = np.maximum(known - self.delay, 0)
        return known - known % self.refresh if self.refresh > 1 else known

    @property
    def periodic(self) -> bool:
        """Whether all results so far are shown every `span` rounds, as in m-step TS."""
        return not self.delay and math.lcm(self.batch, self.refresh) == self.span

    @property
    def span(self) -> int:
        """One more than the most results that are ever outstanding at a choice."""
        shared = math.gcd(self.batch, self.refresh)
        return self.batch + self.delay + self.refresh - shared + (-self.delay % shared)


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that the policies of one comparison share."""

    space: Space
    model: Model
    truth: Truth
    seed: int
    schedule: Schedule
    contexts: Floats | None = None
    shared_noise: float = 0.0
    once: bool = False
    minimize: bool = False
    goals: Goals | None = None
    bounds: Any = None
    same: tuple[str, ...] = ()
    earlier: tuple[Mapping[str, Any], ...] = ()
    """The arguments of calls to `observe_many` that each run starts with."""
    fresh: FreshActions | None = None
    """If each run draws its own actions. `space` is then one such set, which no run plays."""
    _prepared: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.contexts, self.shared_noise, self.once, self.minimize
        more = self.goals, self.bounds, self.same, self.earlier, self.fresh
        return Problem, (
            self.space,
            self.model,
            self.truth,
            self.seed,
            self.schedule,
            *settings,
            *more,
        )

    def of_run(self, key: int) -> "Problem":
        """The problem with the actions of the run that has this key."""
        if self.fresh is None:
            return self
        return replace(self, space=self.fresh.draw(key, self.space.schema), fresh=None)

    @cached_property
    def schema(self) -> Schema:
        """The space as a run sees it: `listed` only if every row can be played."""
        offered, listed = self.space.offered(), lists_all(self.space)
        return replace(self._model_schema, sample=offered.whole, listed=listed, storage=offered)

    @cached_property
    def _model_schema(self) -> Schema:
        length = 0 if self.contexts is None else self.contexts.shape[1]
        return replace(self.space.schema, context_numbers=length)

    @cached_property
    def sample(self) -> Rows:
        """Every row of a catalogue, or a spread of any other space."""
        return self.schema.sample()

    @cached_property
    def rows(self) -> FeatureSource:
        """The rows of `sample`, without loading a catalogue that is on disk."""
        return self.schema.source if self.schema.listed else self.sample

    @cached_property
    def row_numbers(self) -> Ints:
        """Those of `rows`."""
        return np.arange(len(self.rows)) if self.schema.listed else self.sample.index

    @property
    def weighs_goals(self) -> bool:
        """Whether it is more than the most or the least of one outcome, among all the rows."""
        return isinstance(self.truth, GoalTruth | GoalTable)

    @property
    def recommends(self) -> bool:
        """Whether runs have a simple regret. Backtests and goals have measures of their own."""
        return self.top is None and not self.weighs_goals

    @property
    def several_goals(self) -> bool:
        """If so, regret is the share of the front's hypervolume that is missed."""
        return self.goals is not None and len(self.goals.aims.goals) > 1

    @cached_property
    def playable(self) -> Ints:
        """The positions in `rows` that meet the limits on known columns."""
        if self.goals is None or self.goals.condition is None:
            return np.arange(len(self.rows))
        condition, known = self.goals.condition, self.goals.known
        return np.flatnonzero(rows_where(condition, known.whole(self.goals.columns)).to_numpy())

    @cached_property
    def ranked_means(self) -> Floats:
        """A table's rewards, best first."""
        assert isinstance(self.truth, TableTruth)
        return -self.sign * np.sort(-self.sign * self.truth.table)

    @cached_property
    def top(self) -> Bools | None:
        """Which of a table's rows count as a hit: the best few, with any that tie with them.

        With several goals they are the front.
        """
        if not isinstance(self.truth, TableTruth):
            return None
        size = len(self.truth.table)
        count = 100 if size > 20_000 else min(40, math.ceil(size / 20))
        least = 1 if self.several_goals else self.sign * self.ranked_means[count - 1]
        allowed = self.truth.fixed.allowed if isinstance(self.truth, GoalTable) else True
        return np.asarray((self.sign * self.truth.table >= least) & allowed)

    @property
    def sign(self) -> float:
        return -1.0 if self.minimize else 1.0

    def prepare(self, name: str, make: Callable[[], Prepared]) -> Prepared:
        """`make()`, cached under `name` for all runs. Two threads may both compute it."""
        if name not in self._prepared:
            self._prepared[name] = make()
        prepared: Prepared = self._prepared[name]
        return prepared

    @cached_property
    def mismatch(self) -> str | None:
        """How the worlds differ from what the model believes, if they do."""
        truth = self.truth
        if not isinstance(truth, PriorTruth) or truth.model != self.model:
            return "the truth is not drawn from the model's prior"
        if not len(truth.noise.outcomes) and truth.noise.sd != stated_noise(self.model):
            return "the noise is not the model's"
        if self.shared_noise and self.schedule.batch > 1:
            return "a batch shares noise, which the model takes to be independent"
        return None

    def plays_thompson(self, policy: Policy) -> bool:
        """Whether each choice is the best action under one honest draw."""
        return isinstance(policy, Thompson) and is_thompson(policy.rule, self.model)

    def plays_linear_thompson(self, policy: Policy) -> bool:
        """Whether choices are exactly those of Thompson sampling under a `Linear` model."""
        plain = self.prepare(
            "plain", lambda: is_plain(self.model, Linear) and not replaced_search(self.space)
        )
        return plain and self.plays_thompson(policy)

    def scores_optimism(self, policy: Policy) -> bool:
        """Whether the mean total optimism is the regret, as it is for exact Gaussian TS."""
        return self.plays_linear_thompson(policy) and not self.mismatch

    def schedule_of(self, policy: Policy) -> Schedule:
        """The problem's schedule, unless the policy has a refresh of its own."""
        if isinstance(policy, Thompson | ByRule) and policy.refresh:
            return self.schedule._replace(refresh=policy.refresh)
        return self.schedule

    def prior(self, rounds: int) -> Posterior:
        """The model's posterior before any data."""
        return self.model.start(self._model_schema, Plan(rounds, self.once, self.minimize))


def lists_all(space: Space) -> bool:
    """Whether the space lists its rows and offers every one, as a grid with `where` does not."""
    return space.schema.listed and len(space.offered()) == space.schema.size
