"""A bandit's state, and each change to it, whole or not at all. `Bandit` locks and calls this."""

import copy
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from manyarms.bandit import log
from manyarms.bandit.choosing import Chooser, Top, needs_rows
from manyarms.bandit.contexts import ContextCoder, as_column
from manyarms.bandit.learner import Learner
from manyarms.bandit.rewards import read_rewards
from manyarms.bandit.summary import Outlook
from manyarms.checks import whole_number
from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols import (
    Contexts,
    Floats,
    Found,
    Ints,
    Model,
    Observations,
    Plan,
    Rows,
    RowSet,
    Schema,
    Scores,
    Space,
    State,
    Stream,
    WeightPosterior,
)
from manyarms.scores.weights import Weights
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.search import top_of_list
from manyarms.spaces.catalogue.source import is_matrix, is_table

# Each look at the posterior has this many draws of the stream to itself.
_DRAWS_A_LOOK = 1 << 21


def stream_keys(seed: int) -> list[int]:
    """The keys of the streams for decisions, rehearsals and looks at the posterior."""
    keys: list[int] = (np.random.SeedSequence(seed).generate_state(3, np.uint64) >> 1).tolist()
    return keys


def review_plan(decisions: int, n: int = 1) -> tuple[int, int]:
    """Before n more decisions: how many searches to prepare for, and when to think again."""
    return n + decisions // 2, n + decisions + max(32, decisions // 4)


def _reusable(among: Any) -> Any:
    """A generator would be spent by the first of several searches."""
    return [*among] if hasattr(among, "__next__") else among


def _part(state: State, prefix: str) -> State:
    return {
        key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)
    }


class Engine:
    """The space, the posterior, the contexts' shape, the tried rows and the log."""

    def __init__(
        self,
        space: Space,
        model: Model,
        plan: Plan,
        seed: int,
        refresh: int,
        half_life: float | None,
    ) -> None:
        self.space, self.model, self.plan = space.private(), model, plan
        self._first_schema = space.schema
        self._learning = refresh, half_life
        self.binary, self.counted = model.binary, space.schema.size is not None
        if plan.once:
            self.require_rows("once=True")
        self.key, self._rehearsal_key, self._look_key = stream_keys(seed)
        self.decisions = self.next_review = self._seen_at_review = 0
        self.tried, self.log = RowSet(), log.Log()
        self.settled = False
        """Whether the contexts' shape is fixed, as it is by any context or observation."""
        self._adopt(*self._started(ContextCoder()))
        self.review(0)

    def _started(self, coder: ContextCoder) -> tuple[ContextCoder, Learner]:
        # A model suits itself to the space as it first was, whenever it is started.
        first = ContextCoder(coder.length, coder.number_names, coder.levels)
        posterior = self.model.start(first.schema(self._first_schema), self.plan)
        schema = coder.schema(self.space.schema)
        if schema != first.schema(self._first_schema) or getattr(self.space, "altered", False):
            posterior.resize(schema)
        return coder, Learner(posterior, *self._learning)

    def _adopt(self, coder: ContextCoder, learner: Learner) -> None:
        self.coder, self.learner = coder, learner
        posterior = learner.posterior
        lean = isinstance(posterior, WeightPosterior) and not self.plan.once and not coder.levels
        self.quick_chooser: WeightPosterior | None = posterior if lean else None  # type: ignore[assignment]
        self.quick_learner = self.quick_chooser if self._learning == (1, None) else None

    def _shaped(self, name: str, contexts: Any, slots: Any) -> tuple[ContextCoder, Learner]:
        """The coder and learner for these contexts: new ones, if they are the first."""
        if self.settled or (contexts is None and slots is None):
            return self.coder, self.learner
        return self._started(ContextCoder.shaped_like(name, contexts, slots is not None))

    def _settle(self, coder: ContextCoder, learner: Learner) -> None:
        if coder is not self.coder:
            self._adopt(coder, learner)
        self.settled = True

    def require_rows(self, option: str) -> None:
        if not self.counted:
            raise needs_rows(option, self.space)

    def _catalogue(self, option: str) -> Catalogue:
        if not isinstance(self.space, Catalogue):
            raise UnsupportedError(f"{option} needs a Catalogue, not a {type(self.space).__name__}")
        return self.space

    def actions(self, rows: Rows) -> list[Any]:
        """Rows as the user would give them."""
        if not self.counted:
            return self.space.decode(rows.numbers)
        if rows.index.min(initial=0) >= 0:
            return self.space.decode(rows.index)
        return self._catalogue("a row of features").describe(rows)

    # Choosing

    def review(self, n: int) -> None:
        """Let the space prepare for the searches to come."""
        searches, self.next_review = review_plan(self.decisions, n)
        posterior = self.learner.posterior
        if isinstance(posterior, WeightPosterior):
            self._seen_at_review = posterior.seen

            def ellipsoid() -> tuple[Floats, Floats]:
                mean, covariance = posterior.ellipsoid()
                return (-mean if self.plan.minimize else mean), covariance

            self.space.anticipate(ellipsoid, searches if self.coder.empty else 0)

    def _review_if_due(self, n: int) -> None:
        seen = getattr(self.learner.posterior, "seen", 0)
        if self.decisions + n > self.next_review or seen > 1.25 * self._seen_at_review + 32:
            self.review(n)

    def barred(self, exclude: Any, *, tried: bool) -> RowSet | None:
        """The rows in `exclude`, with those that `once` rules out if `tried`."""
        spent = self.tried if tried and self.plan.once else None
        if exclude is None:
            return spent
        self.require_rows("exclude")
        barred = RowSet() if spent is None else spent.copy()
        barred.add(self.space.encode(exclude).index)
        return barred

    def _search(self, among: Any) -> Top:
        among = _reusable(among)
        return lambda scores, k, barred: self.space.top(scores, k, among, barred)

    def choose(
        self,
        n: int,
        distinct: bool,
        context: Any,
        slots: list[int] | None,
        among: Any,
        exclude: Any,
        candidates: Any,
    ) -> list[Any]:
        coder, learner = self._shaped("context", context, slots)
        if not n:
            return []
        contexts = coder.read("context", context, n, slots)
        if distinct := (distinct or self.plan.once) and n > 1:
            self.require_rows("a distinct batch")
        barred, offered = self.barred(exclude, tried=True), None
        if candidates is not None:
            if among is not None:
                raise InputError("give among or candidates, not both")
            offered = self._catalogue("candidates").encode(candidates)
            top = _search_of(offered)
            known = np.isin(offered.index, barred.array() if barred else [])
            barred = RowSet(np.flatnonzero(known).tolist())
        else:
            top = self._search(among)
            if among is None and not distinct and contexts is None:
                self._review_if_due(n)
        chooser = Chooser(learner.posterior, top, contexts, self.plan.minimize, barred)
        stream = Stream(self.key, self.decisions)
        found = chooser.distinct(stream, n)[0] if distinct else chooser.independent(stream, n)
        if offered is not None:
            own: Rows | None = offered[found]  # type: ignore[index]
        else:
            own = None if self.counted else Rows.of_points(found)  # type: ignore[arg-type]
        if contexts is not None:
            self._settle(coder, learner)
        self.note_choices(found if own is None else own.index, own, contexts)  # type: ignore[arg-type]
        return self.space.decode(found) if offered is None else found.tolist()

    def note_choices(self, index: Ints, own: Rows | None, contexts: Contexts | None) -> None:
        self.log.many(log.CHOSE, index, own, contexts)
        self.decisions += len(index)
        if self.plan.once:
            self.tried.add(index)

    def replay_choices(self, actions: Any, context: Any, slots: list[int] | None) -> None:
        """Take up choices that were made before, without searching again."""
        coder, learner = self._shaped("context", context, slots)
        rows = self.space.encode(actions)
        if (contexts := coder.read("context", context, len(rows), slots)) is not None:
            self._settle(coder, learner)
        self.note_choices(rows.index, self.own_features(actions, rows), contexts)

    def rehearse(
        self,
        n: int,
        size: int,
        context: Any,
        slots: list[int] | None,
        among: Any,
        exclude: Any,
        first: int | None,
    ) -> Ints:
        self.require_rows("rehearse")
        coder, learner = self._shaped("context", context, slots)
        contexts = coder.read("context", context, size, slots)
        first = self.decisions * n * size if first is None else first
        barred, stream = self.barred(exclude, tried=True), Stream(self._rehearsal_key, first)
        chooser = Chooser(
            learner.posterior, self._search(among), contexts, self.plan.minimize, barred
        )
        if size > 1:
            return chooser.distinct(stream, size, n)
        return chooser.independent(stream, n)[:, None]  # type: ignore[return-value]

    def outlook(
        self, context: Any, among: Any = None, exclude: Any = None, look: int | None = None
    ) -> tuple[Outlook, Contexts | None]:
        """The posterior on all results, and one context. A numbered `look` may leave that out."""
        coder, learner = self._shaped("context", context, None)
        contexts = None if look and context is None else coder.read("context", context, 1, None)
        stream = Stream(self._look_key, 0 if look is None else (look + 1) * _DRAWS_A_LOOK)
        posterior = learner.informed([self._first_schema, self.space.schema])
        eligible = _reusable(among), self.barred(exclude, tried=False)
        return Outlook(posterior, self.space, stream, self.plan.minimize, *eligible), contexts

    # Learning

    def own_features(self, actions: Any, rows: Rows) -> Rows | None:
        """`rows`, if their row numbers alone would not bring them back."""
        given = isinstance(self.space, Catalogue) and (is_table(actions) or is_matrix(actions))
        return rows if given or not self.counted else None

    def observe(
        self,
        name: str,
        actions: Any,
        totals: Any,
        contexts: Any,
        slots: Any,
        trials: Any,
        *,
        learn: bool = True,
        record: bool = True,
    ) -> None:
        """Check a batch; then learn from it and record it in the log, unless told not to."""
        rows = self.space.encode(actions)
        count = len(rows)
        totals, counts = read_rewards(name, totals, trials, count, self.binary)
        if not count:
            return
        if slots is not None:
            slots = [whole_number("slot", slot, 0) for slot in slots]
            if len(slots) != count:
                raise InputError(f"slots has {len(slots)} entries, but there are {count} actions")
        context_name = "context" if name == "reward" else "contexts"
        if not self.settled and context_name == "contexts":
            contexts = as_column(contexts, count)
        coder, learner = self._shaped(context_name, contexts, slots)
        sizes = coder.sizes()
        try:
            coded = coder.read(context_name, contexts, count, slots, learn=True)
            if coded is not None and len(coded) != count:
                coded = coded[np.zeros(count, np.int64)]
            weights = np.ones(count) if counts is None else counts
            batch = Observations(
                rows, totals if counts is None else totals / counts, weights, coded
            )
            learner.posterior.check(batch)
            if learn and coder.sizes() != sizes:
                learner.posterior.resize(coder.schema(self.space.schema))
        except BaseException:
            coder.truncate(sizes)
            raise
        if not learn:
            coder.truncate(sizes)
        else:
            if rows.codes.size and rows.codes.min() < 0:
                self._catalogue("a new category").widen(
                    actions, lambda schema: learner.posterior.resize(coder.schema(schema))
                )
                rows = self.space.encode(actions)
                batch = Observations(rows, batch.rewards, weights, coded)
            learner.observe(batch)
            self._settle(coder, learner)
            if self.plan.once:
                self.tried.add(rows.index)
            if count > self._seen_at_review // 4 + 32:
                self.next_review = 0
        if record:
            own = self.own_features(actions, rows)
            self.log.many(log.OBSERVED, rows.index, own, coded, totals, counts)

    def fail(self, actions: Any) -> None:
        rows = self.space.encode(actions)
        self.log.many(log.FAILED, rows.index, self.own_features(actions, rows))
        if self.plan.once:
            self.tried.add(rows.index)

    # Changing the catalogue

    def _resize(self, schema: Schema) -> None:
        self.learner.posterior.resize(self.coder.schema(schema))

    def _as_stored(self, given: Any, index: Ints) -> Any:
        """Added or edited rows in a form that nobody else can change, and that reads the same."""
        catalogue = self._catalogue("a change")
        if isinstance(given, str | os.PathLike | Mapping) or is_table(given):
            return catalogue.table(catalogue.decode(index))
        return catalogue.rows(index).numbers if catalogue.schema.dim else catalogue.decode(index)

    def add(self, rows: Any) -> list[Any]:
        index = self._catalogue("add").add(rows, self._resize)
        self.log.many(log.ADDED, index, change=self._as_stored(rows, index))
        return self.space.decode(index)

    def edit(self, actions: Any, rows: Any) -> None:
        index = self._catalogue("edit").edit(actions, rows, self._resize)
        self.log.many(log.EDITED, index, change=self._as_stored(rows, index))

    def remove(self, actions: Any) -> None:
        self.log.many(log.REMOVED, self._catalogue("remove").remove(actions))

    # Checkpoints

    def state(self) -> State:
        parts = {"space": self.space, "posterior": self.learner.posterior, "learner": self.learner}
        state = {
            f"{name}.{key}": value
            for name, part in parts.items()
            for key, value in part.state().items()  # type: ignore[attr-defined]
        }
        return state | {
            "decisions": np.array(self.decisions),
            "settled": np.array(self.settled),
            "tried": self.tried.array(),
            "contexts": np.array(self.coder.dumps()),
        }

    def restore(self, state: State) -> None:
        self.space.restore(_part(state, "space."))
        coder, learner = self._started(ContextCoder.loads(str(state["contexts"])))
        learner.posterior.restore(copy.deepcopy(_part(state, "posterior.")))
        learner.restore(_part(state, "learner."))
        self._adopt(coder, learner)
        self.decisions, self.settled = int(state["decisions"]), bool(state["settled"])
        self.tried = RowSet(state["tried"].tolist())
        # Screening pays only over many searches, and this process may make few.
        self.next_review = self.decisions + 32
        self._seen_at_review = getattr(learner.posterior, "seen", 0)


def _search_of(offered: Rows) -> Top:
    """A search of one request's candidates, whose row numbers are their positions."""

    def top(scores: Scores, k: int, barred: RowSet | None) -> Found:
        eligible = (barred or RowSet()).others(len(offered))
        if isinstance(scores, Weights):
            return top_of_list(offered.numbers, np.flatnonzero(eligible), scores.matrix, k)
        return scores.top(offered, k, eligible)

    return top
