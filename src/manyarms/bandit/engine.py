"""A bandit's state, which `deciding`, `observing` and `changing` act on under `Bandit`'s lock."""

import copy
import json
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from manyarms.bandit import log, state1
from manyarms.bandit.bounds import Bounds
from manyarms.bandit.context_keys import Keys
from manyarms.bandit.contexts import ContextCoder
from manyarms.bandit.goal_summary import GoalOutlook
from manyarms.bandit.goals import Goals
from manyarms.bandit.known import Known
from manyarms.bandit.learner import Learner
from manyarms.bandit.marks import Labels
from manyarms.bandit.quick import NamedRounds, has_quick_way, quick_draw
from manyarms.bandit.searching import SpaceSearch, pruning_plan, reusable
from manyarms.bandit.streams import stream_keys
from manyarms.bandit.summary import Outlook
from manyarms.errors import InputError, UnknownError, UnsupportedError
from manyarms.kernels.random import substream
from manyarms.protocols import (
    Contexts,
    EffectsPosterior,
    Floats,
    Ints,
    Model,
    Plan,
    Posterior,
    Rows,
    RowSet,
    Schema,
    Space,
    State,
    Stream,
    WeightPosterior,
)
from manyarms.protocols.overrides import is_plain
from manyarms.rules import Rule, UpperBound
from manyarms.rules.beliefs import Beliefs
from manyarms.rules.rule import rounds_left
from manyarms.rules.seeking import for_goals
from manyarms.rules.weighing import WEIGHING_RULES, Weighing
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.records import has_features
from manyarms.tables.conditions.naming import meant
from manyarms.tables.table import listing

if TYPE_CHECKING:
    from manyarms.rules.quickened import Quickened

# Each look at the posterior has this many draws of the stream to itself.
_DRAWS_A_LOOK = 1 << 21


def _part(state: State, prefix: str) -> State:
    return {
        key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)
    }


class Engine:
    """The space, a posterior for each outcome, the contexts' shape, the tried rows and the log."""

    def __init__(
        self,
        space: Space,
        model: Model,
        rule: Rule,
        plan: Plan,
        seed: int,
        refresh: int,
        half_life: float | None,
        bounds: dict[str, Bounds],
        goals: Goals | None,
    ) -> None:
        self.goals = goals
        self.weighed = None if goals is None or goals.plain else goals
        """The goals, unless choices and advice go by the reward's posterior alone."""
        names = goals.outcomes if goals else (log.REWARD,)
        self.outcome_keys = dict(zip(names, (log.REWARD, *names[1:]), strict=True))
        """For each outcome, the name under which it is learnt and logged."""
        self.bounds_of = {self.outcome_keys[name]: pair for name, pair in bounds.items()}
        self.accepted = (*self.bounds_of.get(log.REWARD, Bounds()).accepted, model.binary)
        """The least and the most that a reward may be, and whether it must be 0 or 1."""
        self.space = goals.known.space if goals else space.private()
        self.model, self._rule, self.plan = model, for_goals(rule) if self.weighed else rule, plan
        self.quickened: Quickened | None = None
        self._first_schema = space.schema
        self._learner_options = refresh, half_life
        self.binary, self.counted = model.binary, space.schema.size is not None
        if plan.once:
            self.require_rows("once=True")
        self.key, self.rehearsal_key, self._look_key = stream_keys(seed)
        self.decisions = self.next_pruning = self._seen_at_pruning = 0
        coder = ContextCoder(Keys(model.flexible_contexts))
        self.tried, self.log = RowSet(), log.Log(coder)
        self.pending: dict[int, None] = {}
        """Under `once`, the rows that were chosen and have neither a result nor a failure."""
        self.plates, self.tasks = Labels(), Labels()
        self.settled = False
        """Whether it has had a context or a result."""
        self.learners: dict[str, Learner] = {}
        """The reward's, which is `learner`, then the other outcomes'.

        A stated model's start with their first results, once the contexts' shape is settled.
        """
        self._adopt(*self._started(coder))
        for key in self.outcome_keys.values() if coder.flexible else ():
            self.learners[key] = self.learner_of(key, coder)
        self.prune(0)

    def _started(self, coder: ContextCoder) -> tuple[ContextCoder, Learner]:
        # A model suits itself to the space as it first was, whenever it is started.
        first = coder.unused()
        posterior = self.model.start(first.schema(self._first_schema), self.plan)
        schema = coder.schema(self.space.schema)
        if schema != first.schema(self._first_schema) or self.space.altered:
            posterior.resize(schema)
        return coder, Learner(posterior, *self._learner_options)

    def _adopt(self, coder: ContextCoder, learner: Learner) -> None:
        self.coder, self.log.coder, self.learner = coder, coder, learner
        self.learners[log.REWARD] = learner
        posterior, schema = learner.posterior, self.space.schema
        self.quick_draw, self.quick_learner, self.quickened = None, None, None
        # A rule for own effects must know how many actions are eligible.
        self.quick_among = type(self.space) is Catalogue and not isinstance(
            posterior, EffectsPosterior
        )
        numeric = not (coder.levels or schema.levels or schema.sparse)
        plain = numeric and not self.plan.once and has_quick_way(self.space)
        at_once = learner.is_prompt
        alone = self.goals is None or (self.goals.plain and self.goals.condition is None)
        named = NamedRounds.of(self.rule, posterior, self.space, coder, self.plan, at_once)
        self.named = named if alone else None
        if alone and plain and isinstance(posterior, WeightPosterior):
            self.quick_draw = quick_draw(self.rule, posterior, self.space)
            self.quick_learner = posterior if at_once else None
            self._quicken()

    def _quicken(self) -> None:
        if is_plain(self._rule, UpperBound, *WEIGHING_RULES):
            from manyarms.rules.quickened import Quickened  # it loads the simulator's kernels

            rule, sign = (
                cast(UpperBound | Weighing, self._rule),
                -1.0 if self.plan.minimize else 1.0,
            )
            self.quickened = Quickened.of(rule, self.learner.posterior, self.space, sign)

    @property
    def rule(self) -> Rule:
        return self.quickened or self._rule

    def choose_quickly(self, context: Any) -> list[Any]:
        """One action of all, from the `quickened` rule, in a list. Empty to take the long way."""
        numbers = None if context is None else self.coder.vector(context)
        if numbers is None and (context is not None or self.coder.length):
            return []
        assert self.quickened is not None
        if (number := self.decisions) >= self.next_pruning:
            self.prune(1)
        spent, left = number, None
        if self.plan.horizon is not None:
            spent = max(number, self.log.results)
            left = rounds_left(self.plan.horizon, spent, 1)
        if (rows := self.quickened.one(self.key, number, numbers, spent, left)) is None:
            return []
        self.log.one(rows.item(), numbers)
        self.decisions = number + 1
        return self.space.decode(rows)

    @property
    def fixed(self) -> bool:
        """Whether contexts must keep the shape that they have."""
        return self.settled and not self.coder.flexible

    def shaped(self, name: str, contexts: Any, slots: Any) -> tuple[ContextCoder, Learner]:
        """The coder and learner for these contexts: new ones, if they are to fix the shape."""
        if self.settled or self.coder.flexible or (contexts is None and slots is None):
            return self.coder, self.learner
        return self._started(ContextCoder.shaped_like(name, contexts, slots is not None))

    def learner_of(self, outcome: str, coder: ContextCoder) -> Learner:
        """An outcome's learner: a new one, not yet in `learners`, for its first result."""
        return self.learners.get(outcome) or self.new_learner(coder)

    def new_learner(self, coder: ContextCoder) -> Learner:
        return self._started(coder)[1]

    def key_of(self, outcome: Any) -> str:
        """The name under which an outcome is learnt and logged. None is the first."""
        names = [*self.outcome_keys]
        if found := names[0] if outcome is None else meant(str(outcome), names):
            return self.outcome_keys[found]
        raise UnknownError(f"{outcome!r:.60} is not one of the outcomes {listing(names)}")

    @cached_property
    def known(self) -> Known:
        return self.goals.known if self.goals else Known(self.space)

    def eligible(self, among: Any) -> Any:
        """`among`, less the actions that break a limit on known columns."""
        among = reusable(among)
        if self.goals is None or self.goals.condition is None:
            return among
        return self.known.narrowed(among, self.goals.condition)

    def beliefs(
        self,
        coder: ContextCoder,
        first: Learner,
        stream: Stream,
        contexts: Contexts | None,
        informed: bool = False,
    ) -> Beliefs:
        """Every outcome's posterior; if `informed`, with the results that wait for a refresh.

        The default model knows no outcome's scale before its first result, so limits on it wait.
        """
        assert self.weighed is not None
        posteriors, bounds, blind = {}, {}, set()
        for name, key in self.outcome_keys.items():
            learner = first if key == log.REWARD else self.learner_of(key, coder)
            posteriors[name] = self.informed(learner) if informed else learner.posterior
            if self.model.learns_prior and not learner.has_results(informed):
                blind.add(name)
            if key in self.bounds_of:
                bounds[name] = self.bounds_of[key]
        objective, tested = self.weighed.objective.without_limits_on(blind), self.weighed.tested
        return Beliefs(objective, posteriors, bounds, blind, self.space, tested, stream, contexts)

    def settle(self, coder: ContextCoder, learner: Learner) -> None:
        if coder is not self.coder:
            self._adopt(coder, learner)
        self.settled = True

    def require_rows(self, option: str) -> None:
        if not self.counted:
            raise UnsupportedError(
                f"{option} needs actions that can be counted, as in a Catalogue or Grid, but a "
                f"{type(self.space).__name__}'s are points"
            )

    def catalogue(self, option: str) -> Catalogue:
        if not isinstance(self.space, Catalogue):
            raise UnsupportedError(f"{option} needs a Catalogue, not a {type(self.space).__name__}")
        return self.space

    def actions(self, rows: Rows) -> list[Any]:
        """Rows as the user would give them: by name, where all have one."""
        named = self.counted and rows.index.min(initial=0) >= 0
        return self.space.decode(rows.index) if named else self.described(rows)

    def described(self, rows: Rows) -> list[Any]:
        """Rows by their features, in a form that `space.encode` takes."""
        return self.space.describe(rows)

    def prune(self, n: int) -> None:
        """Let the space set aside the actions that the next draws are unlikely to prefer."""
        searches, self.next_pruning = pruning_plan(self.decisions, n)
        posterior = self.learner.posterior
        if isinstance(posterior, WeightPosterior) and posterior.linear:
            self._seen_at_pruning = posterior.seen
            if self.weighed or not self.rule.searches:
                return

            def ellipsoid() -> tuple[Floats, Floats]:
                mean, covariance = posterior.ellipsoid()
                return (-mean if self.plan.minimize else mean), covariance

            self.space.anticipate(ellipsoid, searches * self.rule.searches * self.coder.empty)

    @property
    def _seen(self) -> int:
        posterior = self.learner.posterior
        return posterior.seen if isinstance(posterior, WeightPosterior) and posterior.linear else 0

    def prune_if_due(self, n: int) -> None:
        if self.decisions + n > self.next_pruning or self._seen > 1.25 * self._seen_at_pruning + 32:
            self.prune(n)

    def prune_if_moved(self, count: int) -> None:
        """Prune before the next choice, if `count` new results are many."""
        if count > self._seen_at_pruning // 4 + 32:
            self.next_pruning = 0

    def spend(self, index: Ints, *, pending: bool) -> None:
        """Note rows that were chosen, or else that have ended in a result or a failure."""
        if self.plan.once:
            self.tried.add(index)
            for row in index[index >= 0].tolist():
                if pending:
                    self.pending[row] = None
                else:
                    self.pending.pop(row, None)

    def end(self, rows: Rows) -> None:
        """Note tries that have ended in a result or a failure."""
        if self.plan.once:
            self.spend(self.space.used_up(rows, self.pending), pending=False)

    def barred(self, exclude: Any, *, tried: bool) -> RowSet | None:
        """The rows in `exclude`, and if `tried` is true, those that `once` rules out."""
        spent = self.tried if tried and self.plan.once else None
        if exclude is None:
            return spent
        if isinstance(exclude, RowSet):  # a campaign's stock, which is too long to read each time
            return exclude if spent is None else spent.including(exclude.array())
        self.require_rows("exclude")
        barred = RowSet() if spent is None else spent.copy()
        barred.add(self.space.encode(exclude).index)
        return barred

    def outlook(
        self,
        context: Any,
        among: Any = None,
        exclude: Any = None,
        look: int | None = None,
        optional: bool = False,
        outcome: str = log.REWARD,
    ) -> tuple[Outlook, Contexts | None]:
        """The posterior on all results, and one context, which may be None if `optional`."""
        coder, learner, stream, contexts = self._look(context, look, optional)
        if outcome != log.REWARD:
            learner = self.learner_of(outcome, coder)
            stream = substream(stream, [*self.outcome_keys.values()].index(outcome))
        eligible = self.eligible(among), self.barred(exclude, tried=False)
        posterior, bounds = self.informed(learner), self.bounds_of.get(outcome, Bounds())
        return Outlook(
            posterior, self.space, stream, self.plan.minimize, bounds, *eligible
        ), contexts

    def goal_outlook(
        self,
        context: Any,
        among: Any = None,
        exclude: Any = None,
        look: int | None = None,
        optional: bool = False,
    ) -> GoalOutlook:
        """`outlook`, for all the outcomes of the goals."""
        assert self.weighed is not None
        beliefs = self.beliefs(*self._look(context, look, optional), informed=True)
        eligible = self.eligible(among), self.barred(exclude, tried=False)
        return GoalOutlook(self.weighed, beliefs, SpaceSearch(self.space, False, *eligible))

    def _look(
        self, context: Any, look: int | None, optional: bool
    ) -> tuple[ContextCoder, Learner, Stream, Contexts | None]:
        coder, learner = self.shaped("context", context, None)
        contexts = (
            None
            if optional and context is None
            else coder.code(coder.read("context", context, 1, None))
        )
        stream = Stream(self._look_key, 0 if look is None else (look + 1) * _DRAWS_A_LOOK)
        return coder, learner, stream, contexts

    def informed(self, learner: Learner | None = None) -> Posterior:
        """A learner's posterior on all its results. The default is the reward's."""
        return (learner or self.learner).informed([self._first_schema, self.space.schema])

    def own_features(self, actions: Any, rows: Rows) -> Rows | None:
        """`rows` if the log must keep their features, or None if their row numbers are enough."""
        if isinstance(self.space, Catalogue) and has_features(actions):
            return None if self.space.holds(rows) else rows
        return None if self.counted and rows.index.min(initial=0) >= 0 else rows

    def resize(
        self,
        space: Schema,
        coder: ContextCoder | None = None,
        fresh: dict[str, Learner] | None = None,
    ) -> None:
        """Tell every posterior of a changed space or contexts. `fresh` ones are not kept yet."""
        schema = (coder or self.coder).schema(space)
        for learner in (self.learners | (fresh or {})).values():
            learner.resize(schema)
        if self.quick_draw is not None:  # it was made for the old size
            self.quick_draw = quick_draw(self.rule, self.learner.posterior, self.space)

    def rows_changed(self) -> None:
        if self.quickened:
            self._quicken()
        if self.goals or "known" in vars(self):
            self.known.forget()

    def state(self) -> State:
        parts = {"space": self.space.state(), "log": self.log.state()}
        if self.weighed:
            parts["goals"] = self.weighed.state()
        for at, learner in enumerate(self.learners.values()):
            parts[f"{at or ''}posterior"] = learner.posterior.state()
            parts[f"{at or ''}learner"] = learner.state()
        state = {f"{name}.{key}": part[key] for name, part in parts.items() for key in part}
        return state | {
            "decisions": np.array(self.decisions),
            "outcomes": np.array(json.dumps([*self.learners])),
            "settled": np.array(self.settled),
            "tried": self.tried.array(),
            "pending": np.array([*self.pending], np.int64),
            "contexts": np.array(self.coder.dumps()),
            "plates": np.array(self.plates.dumps()),
            "tasks": np.array(self.tasks.dumps()),
        }

    def restore(self, state: State) -> None:
        if earlier := "outcomes" not in state:
            state = state1.upgraded(state, self.coder.flexible)
        if bool(self.weighed) != ("goals.rows" in state):
            raise InputError("this state is from a bandit with other goals; give the same ones")
        if changes := _part(state, "space."):
            self.space.restore(changes)
            self.rows_changed()
        if self.weighed:
            self.weighed.restore(_part(state, "goals."))
        coder, learners = ContextCoder.loads(str(state["contexts"])), {}
        for at, outcome in enumerate(json.loads(str(state["outcomes"]))):
            if self.model.learns_prior:  # its state holds all that it took from the first space
                posterior = self.model.start(coder.schema(self.space.schema), self.plan)
                learner = learners[outcome] = Learner(posterior, *self._learner_options)
            else:
                learner = learners[outcome] = self._started(coder)[1]
            kept = copy.deepcopy(_part(state, f"{at or ''}posterior."))
            learner.posterior.restore(learner.posterior.state() | kept if earlier else kept)
            learner.restore(_part(state, f"{at or ''}learner."))
        self.learners = learners
        self._adopt(coder, learners[log.REWARD])
        self.decisions, self.settled = int(state["decisions"]), bool(state["settled"])
        self.tried = RowSet(state["tried"].tolist())
        self.pending = dict.fromkeys(state["pending"].tolist())
        self.plates, self.tasks = (
            Labels(json.loads(str(state.get(name, "[]")))) for name in ("plates", "tasks")
        )
        self.log = log.Log(coder, **{key: int(it) for key, it in _part(state, "log.").items()})
        # Pruning pays only over many searches, and this process may make few.
        self.next_pruning = self.decisions + 32
        self._seen_at_pruning = self._seen
