"""The loop: draw a reward function, search for its best action, observe the reward."""

import threading
from collections.abc import Sequence
from numbers import Real
from typing import Any, cast

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.bandit import changing, deciding, explaining, log, observing, outcomes
from manyarms.bandit.advice import Setting, advise
from manyarms.bandit.bounds import bounds_by_outcome
from manyarms.bandit.choices import Choices
from manyarms.bandit.engine import Engine
from manyarms.bandit.goals import read_goals
from manyarms.bandit.marks import UNMARKED, Marks
from manyarms.bandit.measured import advise_on_goals
from manyarms.bandit.progress import Progress
from manyarms.bandit.searching import CandidateSearch
from manyarms.checks import positive, probability, whole_number
from manyarms.errors import InputError
from manyarms.protocols import Floats, Ints, Model, Plan, Space, State
from manyarms.protocols.model import check_model, is_exact
from manyarms.protocols.space import check_space, replaced_search
from manyarms.rules import Auto, Rule
from manyarms.rules.identity import rule_for
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.masks import check_aligned

_PLAIN_NUMBERS = frozenset({int, bool, np.float64, np.float32, np.int64, np.bool_})


def _listed(actions: Any) -> Any:
    """A lone name, row number or dict stands for a list of one."""
    return [actions] if isinstance(actions, str | Real | dict) else actions


class Bandit:
    """Thompson sampling on a space of actions. Threads may share one.

    The same seed and calls give the same choices. Bad input raises a `ValueError` or
    `LookupError` and changes nothing.

    Args:
        space: a `Catalogue`, `Grid`, `Ball`, `Box`, `Polytope`, or a space of your own.
        model: what to believe. The default is `Adaptive()`.
        rule: how to decide; see `manyarms.rules`. The default is `Auto()`, which under a stated
            model is `Thompson()`.
        seed: a whole number. The default is a fresh one, kept in `bandit.seed`.
        refresh: choices see rewards only this many at a time; 2 is Two Steps Thompson Sampling.
        once: never return an action that was chosen, observed or failed.
        minimize: seek low rewards.
        horizon: the planned number of rounds, a hint to the rule.
        half_life: the number of observations after which a result counts for half.
        bounds: the least and the most that a mean reward can be, with None for an open end.
            A result outside them by more than half their range is refused. With several outcomes,
            it is a dict of such pairs.
        goals: texts such as "max yield", "min cost", "target pH 7" or "max click * price". A column
            that every action of the space has is known; any other name is a measured outcome.
        limits: conditions on those names, such as "impurity <= 0.5".
        outcomes: the names that are measured, to overrule what is recognised.
    """

    def __init__(
        self,
        space: Space,
        model: Model | None = None,
        *,
        rule: Rule | None = None,
        seed: int | None = None,
        refresh: int = 1,
        once: bool = False,
        minimize: bool = False,
        horizon: int | None = None,
        half_life: float | None = None,
        bounds: Any = None,
        goals: str | Sequence[str] | None = None,
        limits: str | Sequence[str] | None = None,
        outcomes: Sequence[str] | None = None,
    ) -> None:
        if model is None:
            from manyarms.models.adaptive import Adaptive

            model = Adaptive()
        check_space(space)
        check_model(model)
        read = read_goals(space, goals, limits, outcomes, bool(minimize))
        self.aims = aims = read.aims if read else None
        self.goals, self.limits = (aims.goal_texts, aims.limit_texts) if aims else ((), ())
        self.outcomes = read.outcomes if read else (log.REWARD,)
        self.plain = read is None or read.plain
        """Whether it just seeks the most or the least of one outcome."""
        if aims:
            minimize = self.plain and aims.goals[0].kind == "min"
            rule = Auto() if rule is None and len(aims.goals) > 1 else rule
        self.model, self.rule = model, rule_for(model, rule)
        fresh = seed is None
        self.seed = whole_number("seed", np.random.SeedSequence().entropy if fresh else seed, 0)
        self.refresh = whole_number("refresh", refresh)
        self.once, self.minimize = bool(once), bool(minimize)
        self.horizon = None if horizon is None else whole_number("horizon", horizon)
        self.half_life = None if half_life is None else positive("half_life", half_life)
        ends = bounds_by_outcome(bounds, self.outcomes)
        self.bounds: Any = ends if len(self.outcomes) > 1 and ends else ends.get(self.outcomes[0])
        self._exact = is_exact(model) and half_life is None and not replaced_search(space)
        plan = Plan(self.horizon, self.once, self.minimize)
        self.engine = Engine(
            space,
            model,
            self.rule,
            plan,
            self.seed,
            self.refresh,
            self.half_life,
            ends,
            read,
        )
        self.lock = threading.RLock()
        """Every method holds it. Hold it too while you pickle a bandit that threads share."""

    def __repr__(self) -> str:
        return f"Bandit({self.space!r}, {self.model!r}, {self.decisions:,} decisions)"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, lock=threading.RLock())

    @property
    def space(self) -> Space:
        """The bandit's own copy of the space, with its additions, edits and removals."""
        return self.engine.space

    @property
    def decisions(self) -> int:
        """How many actions it has chosen."""
        return self.engine.decisions

    @property
    def log(self) -> log.Log:
        """Its events in order; `manyarms.bandit.events` reads them."""
        return self.engine.log

    def choose(
        self, *, context: Any = None, among: Any = None, exclude: Any = None, candidates: Any = None
    ) -> Any:
        """The action that the rule picks: by default, the best under one draw from the posterior.

        Args:
            context: an array of numbers, or a dict of numbers and categories.
            among: the eligible actions: a boolean mask, a list, or a Polars or SQL condition.
                For a catalogue made from a table, it may be a frame, and a list may hold dicts:
                actions that it does not list, or ids with the columns that differ this time. One
                that is chosen comes back as that dict, which `observe` takes.
            exclude: a list of actions that are not eligible.
            candidates: rows of features to choose from, in place of the catalogue's. The answer is
                then a position in them; `observe` takes that row as the action.
        """
        engine, lock = self.engine, self.lock
        lock.acquire()  # a `with` block here costs a twentieth of a small round
        try:
            quick, named = engine.quick_draw, engine.named
            if named and among is None and exclude is None and candidates is None:  # noqa: SIM102
                if chosen := named.choose(engine.log, engine.key, engine.decisions, context):
                    engine.decisions += 1
                    return chosen[0]
            if among is not None and not engine.quick_among:
                quick = None
            if quick is not None and exclude is None and candidates is None:
                numbers = None if context is None else engine.coder.vector(context)
                if numbers is not None or (context is None and not engine.coder.length):
                    number = engine.decisions
                    if number >= engine.next_pruning:
                        engine.prune(1)
                    if (weights := quick(engine.key, number, numbers)) is not None:
                        weights = -weights if self.minimize else weights
                        if among is None:
                            found, action = engine.space.pick(weights)
                        else:
                            found, action = cast(Catalogue, engine.space).pick_among(weights, among)
                        engine.log.one(found, numbers)
                        engine.decisions = number + 1
                        return action
            whole = engine.quickened and among is None and exclude is None and candidates is None
            if whole and (chosen := engine.choose_quickly(context)):
                return chosen[0]
            return deciding.decide(
                engine, 1, context, among, exclude, candidates=candidates
            ).actions[0]
        finally:
            lock.release()

    def choose_many(
        self,
        n: int,
        *,
        distinct: bool = False,
        context: Any = None,
        among: Any = None,
        exclude: Any = None,
        candidates: Any = None,
        same: str | Sequence[str] | None = None,
    ) -> list[Any]:
        """n actions, each from a draw if the rule draws. `context` is one for all, or one each.

        With `distinct`, or under `once`, none repeats: each takes the best that is left. With
        `same`, all share one value of that column, or of those columns, which the rule chooses.
        """
        n = whole_number("n", n, 0, limits.BATCH)
        with self.lock:
            return deciding.decide(
                self.engine, n, context, among, exclude,
                distinct=distinct, candidates=candidates, same=same,
            ).actions  # fmt: skip

    def choose_slate(
        self,
        k: int,
        *,
        context: Any = None,
        among: Any = None,
        exclude: Any = None,
        candidates: Any = None,
    ) -> list[Any]:
        """k distinct actions for slots 0 to k − 1.

        Pass each one's `slot` to `observe`, and the effect of position is learnt apart from the
        actions' own.
        """
        k = whole_number("k", k, 0, limits.BATCH)
        with self.lock:
            return deciding.decide(
                self.engine, k, context, among, exclude, slate=True, candidates=candidates
            ).actions

    def decide(
        self,
        n: int = 1,
        *,
        first: int | None = None,
        slate: bool = False,
        distinct: bool = False,
        context: Any = None,
        among: Any = None,
        exclude: Any = None,
        same: str | Sequence[str] | None = None,
        draws: int = 100,
        skip_unknown: bool = False,
        allow_short: bool = False,
    ) -> Choices:
        """`choose_many` or `choose_slate`, with the propensities and the candidates to log.

        Args:
            first: the number of the first decision, from 0. With it the bandit is only read, and
                the answer depends on nothing but the posterior, the seed and the arguments.
            draws: how many are behind each propensity; 0 gives none. They change no choice.
            skip_unknown: pass over unknown or removed ids, and name those that are in `among`.
            allow_short: if too few actions are eligible, give those that are.
        """
        n = whole_number("n", n, 0, limits.BATCH)
        first = None if first is None else whole_number("first", first, 0, 2**42)
        if (draws := whole_number("draws", draws, 0, limits.PROPENSITY_DRAWS)) == 1:
            raise InputError("draws must be at least 2, or 0 for no propensities")
        with self.lock:
            return deciding.decide(
                self.engine, n, context, among, exclude,
                slate=slate, distinct=distinct, same=same, first=first, draws=draws,
                skip_unknown=skip_unknown, allow_short=allow_short,
            )  # fmt: skip

    def rehearse(
        self,
        n: int,
        size: int = 1,
        *,
        slate: bool = False,
        context: Any = None,
        among: Any = None,
        exclude: Any = None,
        first: int | None = None,
    ) -> Ints:
        """The row numbers of n distinct batches or slates that it might choose now: n × `size`.

        The draws come from a stream of their own, from number `first` on, and nothing changes.
        """
        n, size = whole_number("n", n, 1, limits.BATCH), whole_number("size", size, 1, limits.BATCH)
        first = None if first is None else whole_number("first", first, 0, 2**62)
        with self.lock:
            self.engine.require_rows("rehearse")
            first = self.decisions * n * size if first is None else first
            asked = deciding.rehearsal(self.engine, size, first, context, slate, among, exclude)
            found, search = self.engine.rule.rehearse(*asked, n), asked[1]
            return search.among.index[found] if isinstance(search, CandidateSearch) else found

    def observe(
        self,
        action: Any,
        reward: Any,
        *,
        context: Any = None,
        slot: int | None = None,
        trials: int | None = None,
        plate: Any = None,
        task: Any = None,
    ) -> None:
        """Learn an action's reward, at any time and in any order, whether it was chosen or not.

        Args:
            action: an action, or for a catalogue a row of features.
            reward: a finite number; with `trials`, the total over them. A result at a limit of the
                measurement is text, such as "<5" or ">100". With goals it is a dict by outcome, in
                which any may be missing and come in a later call.
            context: the context in which the action was taken.
            slot: its position in a slate.
            trials: how many times it was taken.
            plate: a label for its plate or day, whose shift the default model learns.
            task: a label for the related task that it comes from, such as another substrate.
                It is learnt from, but is not a test of the action.
        """
        plain = type(reward) is float
        if not plain and type(reward) in _PLAIN_NUMBERS and abs(reward) < 1e30:
            reward, plain = float(reward), True
        engine, lock = self.engine, self.lock
        lock.acquire()
        try:
            quick, named = engine.quick_learner, engine.named
            least, most, binary = engine.accepted
            sound = plain and least <= reward <= most and (not binary or reward in (0.0, 1.0))
            sound = sound and slot is trials is plate is task is None
            if sound and named and named.observe(engine.log, action, reward, context):
                return
            if sound and quick is not None:
                numbers = None if context is None else engine.coder.vector(context)
                if numbers is not None or (context is None and not engine.coder.length):
                    row, features = engine.space.locate(action)
                    if row >= 0 or not engine.counted:
                        quick.update_one(row, features, reward, numbers)
                        engine.log.one(row if row >= 0 else features, numbers, reward)
                        engine.settled = True
                        return
            slots = None if slot is None else [slot]
            marks = UNMARKED if plate is task is None else Marks([plate], None, [task])
            given = [action], reward, context, slots, trials
            outcomes.observe(engine, "reward", *given, marks)
        finally:
            lock.release()

    def observe_many(
        self,
        actions: Any,
        rewards: Any,
        *,
        contexts: Any = None,
        slots: Any = None,
        trials: Any = None,
        plates: Any = None,
        tasks: Any = None,
        censored: Any = None,
    ) -> None:
        """`observe` for a batch or a whole logged table, which applies whole or not at all.

        `contexts`, `plates` and `tasks` hold one for each action, or one for all. In place of
        text such as "<5", `censored` may hold -1 for at most, 1 for at least, and otherwise 0.
        """
        marks = Marks(plates, censored, tasks)
        check_aligned(
            actions=actions, rewards=rewards, contexts=contexts, slots=slots, trials=trials,
            **marks._asdict(),
        )  # fmt: skip
        with self.lock:
            given = actions, rewards, contexts, slots, trials
            outcomes.observe(self.engine, "rewards", *given, marks)

    def fail(self, action: Any) -> None:
        """Record a try with no result. It is not learnt from, nor offered again under `once`."""
        with self.lock:
            observing.fail(self.engine, [action])

    def add(self, rows: Any) -> list[Any]:
        """Add rows to the catalogue, in the form that it was made from. Returns their actions."""
        with self.lock:
            return changing.add(self.engine, rows)

    def edit(self, actions: Any, rows: Any) -> None:
        """Give actions new features, keeping what was learnt. A dict may hold only some columns."""
        with self.lock:
            changing.edit(self.engine, _listed(actions), rows)

    def remove(self, actions: Any) -> None:
        """Stop offering actions. Rewards that arrive for them are still learnt from."""
        with self.lock:
            changing.remove(self.engine, _listed(actions))

    def predict(
        self, actions: Any, *, context: Any = None, level: float = 0.9, outcome: str | None = None
    ) -> pl.DataFrame:
        """A frame of `action`, its `mean` reward, and a `low` to `high` interval for that mean.

        With goals, those are of the `outcome`, or else of the only goal. Each outcome then has its
        own three columns too, such as `yield`, `yield_low` and `yield_high`.
        """
        level = probability("level", level)
        with self.lock:
            engine, rows = self.engine, self.space.encode(_listed(actions))
            if outcome is None and not self.plain:
                return engine.goal_outlook(context).frame(engine.actions(rows), rows, level)
            outlook, contexts = engine.outlook(context, outcome=engine.key_of(outcome))
            return outlook.frame(engine.actions(rows), rows, contexts, level)

    def sample(
        self, actions: Any, n: int, *, context: Any = None, outcome: str | None = None
    ) -> Floats:
        """n × actions: joint draws of their mean rewards from the posterior, whatever the rule.

        Asking changes nothing, so the draws are the same until there are more results. With goals
        they are of the `outcome`, or else of the goal's expression: n × actions × goals if several.
        """
        n = whole_number("n", n, 1, limits.BATCH)
        with self.lock:
            engine, rows, look = self.engine, self.space.encode(_listed(actions)), self.log.results
            limits.check_limit(
                "draws × actions", n * len(rows), limits.DRAWN_VALUES, "Ask for fewer."
            )
            if outcome is None and not self.plain:
                return engine.goal_outlook(context, look=look).sample(rows, n)
            outlook, contexts = engine.outlook(context, look=look, outcome=engine.key_of(outcome))
            return outlook.sample(rows, n, contexts)

    def best(
        self,
        n: int | None = None,
        *,
        context: Any = None,
        among: Any = None,
        exclude: Any = None,
        level: float = 0.9,
    ) -> pl.DataFrame:
        """`predict` for the n actions with the best expected reward, tried or not.

        `chance_best` is each one's share of 1,000 posterior draws, or null unless the model is
        exact. `search` is "local" if a search may have missed a better action, or else "exact".

        By default n is 1. With several goals it lists the predicted trade-off front: all of it up
        to 100 actions, or the n that cover most of it.
        """
        n = None if n is None else whole_number("n", n, 1, limits.BATCH)
        level = probability("level", level)
        with self.lock:
            if not self.plain:
                return self.engine.goal_outlook(context, among, exclude).best(n, level)
            if (n := n or 1) > 1:
                self.engine.require_rows("best(n) with n above 1")
            outlook, contexts = self.engine.outlook(context, among, exclude)
            return outlook.best(n, contexts, level, self._exact)

    def explain(
        self, by: str = "factor", *, outcome: str | None = None, context: Any = None
    ) -> pl.DataFrame:
        """Estimates of what matters: each `factor` and its `share` of the variation explained.

        Shares add up to 1, or are all 0 while nothing is explained. Factors that act together, or
        that vary together as the parts of a mixture do, split the credit. With several outcomes,
        a first column names the `outcome`, unless one is given.

        Args:
            by: "level" gives each level's `effect`, from `low` to `high`: how far the mean reward
                of the actions that have it lies from that of all actions. "pair" gives the `mean`
                reward at each two levels of the two factors that together explain most.
        """
        with self.lock:
            return explaining.explain(self.engine, by, outcome, context)

    def plate_shifts(self, outcome: str | None = None) -> dict[Any, float]:
        """What each plate or day is estimated to have added to its rewards, by its label.

        Predictions are without it. A stated model ignores plates, and gives none. With several
        outcomes, the default is the first.
        """
        with self.lock:
            engine = self.engine
            learner = engine.learner_of(engine.key_of(outcome), engine.coder)
            shifts = engine.informed(learner).plate_shifts().tolist()
            return dict(zip(engine.plates.labels, shifts, strict=False))

    def progress(
        self,
        tolerance: float | None = None,
        confidence: float = 0.95,
        *,
        batch: int | None = None,
        context: Any = None,
        among: Any = None,
        exclude: Any = None,
    ) -> Progress:
        """How far the recommendation may be from the best action, and whether to go on.

        An exact model certifies the gap and the regret: if you stop when `stop` is first true,
        the gap exceeds `tolerance` with probability at most 1 − `confidence`. With any other, the
        gap is known only from `bounds` or once every eligible action has been tried; go by
        `stalled`, which says that `batch` more tests are unlikely to gain more than `tolerance`.
        A target, arithmetic or a limit on an outcome has no certificate; several goals, no advice.

        Args:
            batch: by default, the larger of the last batch and a third of the results.
            context: where the gap is measured. Without it, a certificate averages those observed.
            among, exclude: "the best action" is the best in `among` and not in `exclude`.
        """
        tolerance = None if tolerance is None else positive("tolerance", tolerance, zero=True)
        confidence = probability("confidence", confidence)
        batch = None if batch is None else whole_number("batch", batch)
        with self.lock:
            history = self.log
            # Looks are numbered by the results so far, so asking changes nothing.
            look, informed = history.results, history.results > history.earlier_results
            repeating = self.decisions > 0 and not self.once
            setting = Setting(self._exact, self.model.binary, self.once, repeating, self.half_life)
            asked = context, among, exclude, look, informed
            if not self.plain:
                view = self.engine.goal_outlook(*asked)
                return advise_on_goals(self.engine, view, setting, tolerance, confidence, batch)
            outlook, contexts = self.engine.outlook(*asked)
            return advise(outlook, history, contexts, setting, tolerance, confidence, batch)

    def state(self) -> State:
        """Arrays from which `restore` carries on with the same choices. The log is not in them."""
        with self.lock:
            return self.engine.state()

    def restore(self, state: State) -> None:
        """Take up a `state`, on a new bandit with the same space, model, seed and options."""
        with self.lock:
            self.engine.restore(state)
