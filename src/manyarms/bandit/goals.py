"""A bandit's goals and limits: which names are known, which are measured, and what is eligible."""

from typing import Any

import numpy as np

from manyarms.bandit.known import Known
from manyarms.bandit.log import REWARD
from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Rows, RowSet, Space, State
from manyarms.protocols.data import sparse_from, sparse_state
from manyarms.rules.objective import Objective
from manyarms.spaces.grid import Grid
from manyarms.tables.conditions import Node
from manyarms.tables.conditions.aims import Aims, Values, texts_of
from manyarms.tables.conditions.naming import meant, names_in
from manyarms.tables.conditions.values import of_column
from manyarms.tables.spelling import near_miss
from manyarms.tables.table import listing

_PROBED = 64
_PARTS = "numbers", "codes", "index"
_OWN_KEPT = 1024  # tested actions that have no row number: the latest


class Goals:
    """Aims, read against a bandit's own copy of its space."""

    def __init__(self, space: Space, goals: Any, limits: Any, outcomes: Any) -> None:
        self.known = known = Known(space)
        stated = texts_of("outcomes", outcomes)
        self.aims = aims = Aims.read(goals, limits, [*dict.fromkeys([*stated, *known.names])])
        measured = _stated(aims, known, stated) if stated else _found(aims, known)
        if not any(name in measured for name in aims.names):
            raise InputError(
                f"every candidate has its {listing(aims.names)} already, so there is nothing to "
                "learn. Leave what you will measure out of the catalogue, or use backtest"
            )
        self.outcomes = tuple(sorted(measured, key=lambda name: name != REWARD))
        """The first is logged as the reward."""
        self.columns = tuple(name for name in aims.names if name not in measured)
        certain = [it for it in aims.limits if not {*names_in(it.tree)} & {*measured}]
        for limit in certain:  # so that a fault in it is refused with its text
            limit.judged(
                {
                    name: of_column(known.column(name, self._no_rows()))
                    for name in names_in(limit.tree)
                }
            )
        self.condition = Node("and", tuple(it.tree for it in certain)) if certain else None
        """The limits on known columns alone."""
        weighed = Aims(aims.goals, tuple(it for it in aims.limits if it not in certain))
        _refuse_equations(weighed)
        self._read = [name for name in weighed.names if name not in measured]
        self.objective = Objective(weighed, self._values, self._signs(weighed))
        goal = aims.goals[0]
        simple = goal.kind != "target" and goal.tree == Node("column", detail=self.outcomes[0])
        self.plain = simple and len(aims.goals) == len(measured) == 1 and not weighed.limits
        """Whether it is just the most or the least of one outcome, among the eligible actions."""
        self._rows, self._own = RowSet(), self._no_rows()

    def _no_rows(self) -> Rows:
        return self.known.space.schema.source.take(np.arange(0))

    def _values(self, rows: Rows) -> Values:
        return {name: of_column(self.known.column(name, rows)) for name in self._read}

    def _signs(self, aims: Aims) -> dict[str, float]:
        """Try the aims on positive outcomes, which also refuses text where numbers are needed."""
        rows, judge = self.known.space.offered().sample(_PROBED), Objective(aims, self._values, {})
        rng, signs = np.random.default_rng(0), {}
        base = {name: rng.lognormal(0, 3, (_PROBED, len(rows))) for name in self.outcomes}
        merits = judge.judge(base, rows).merits
        fixed = [goal.tree for goal in aims.goals if goal.kind == "target"]
        fixed += [limit.tree for limit in aims.limits]
        for name in self.outcomes:
            change = judge.judge(base | {name: 1.01 * base[name]}, rows).merits - merits
            one_way = not any(name in names_in(tree) for tree in fixed)
            signs[name] = one_way * (float((change > 0).any()) - float((change < 0).any()))
        return signs

    def check_eligible(self) -> None:
        """Refuse limits on known columns that no action meets."""
        if self.condition is None:
            return
        space, among = self.known.space, self.known.narrowed(None, self.condition)
        if not (space.count(among).number if isinstance(space, Grid) else among.any()):
            certain = [it.text for it in self.aims.limits if it.tree in self.condition.parts]
            raise InputError(f"no action meets {listing(map(repr, dict.fromkeys(certain)))}")

    def barred_among(self, rows: Rows, barred: RowSet | None) -> RowSet | None:
        """`barred`, and the positions of a request's own candidates that break a limit."""
        for name in self.columns if rows.index.min(initial=0) < 0 else ():
            if not self.known.is_feature(name):
                raise InputError(
                    f"{name!r} is not a feature, so it is known only for the catalogue's own rows. "
                    "Add the candidates to it, or name the column in features="
                )
        if self.condition is None:
            return barred
        broken = np.flatnonzero(~self.known.meet(self.condition, rows)).tolist()
        return RowSet([*broken, *(barred.rows if barred else ())])

    # The actions that have a result for any outcome, which a restored log would not have.

    def note(self, rows: Rows) -> None:
        if not self.plain:
            numbered = (rows.index >= 0) & self.known.space.lasting_rows
            self._rows.add(rows.index[numbered])
            if not numbered.all():
                self._own = Rows.joined([self._own, rows[~numbered]])[-_OWN_KEPT:]

    def tested(self) -> Rows:
        if not self._rows:
            return self._own
        return Rows.joined([self.known.space.rows(self._rows.array()), self._own])

    def state(self) -> State:
        own = {name: np.array(getattr(self._own, name)) for name in _PARTS}
        return {"rows": self._rows.array(), **own, **sparse_state(self._own.sparse)}

    def restore(self, state: State) -> None:
        self._rows = RowSet(state["rows"].tolist())
        numbers, codes, index = (np.array(state[name]) for name in _PARTS)
        self._own = Rows(numbers, codes, index, sparse_from(state))


def read_goals(
    space: Space, goals: Any, limits: Any, outcomes: Any, minimize: bool
) -> Goals | None:
    """From `Bandit`'s arguments. Limits with no goal go with the most or the least `reward`."""
    goals, limits = texts_of("goals", goals), texts_of("limits", limits)
    if goals and minimize:
        raise InputError('give goals or minimize, not both; write a goal such as "min cost"')
    if not goals and not limits:
        if texts_of("outcomes", outcomes) not in ((), (REWARD,)):
            raise InputError('outcomes needs a goal, such as goals=["max yield"]')
        return None
    goals = goals or (f"{'min' if minimize else 'max'} {REWARD}",)
    read = Goals(space.private(), goals, limits, outcomes)
    read.check_eligible()
    return read


def _stated(aims: Aims, known: Known, stated: tuple[str, ...]) -> list[str]:
    for name in aims.names:
        if name not in stated and name not in known.names:
            _refuse_shared(name, known)
            raise UnknownError(
                f"{name!r} is neither one of the outcomes ({listing(stated)}) nor one of the "
                f"columns ({listing(known.names, 30)})"
            )
    for name in stated:
        if known.is_feature(name):
            raise InputError(f"the outcome {name!r} is a feature of the space too; leave it out")
    return [*dict.fromkeys(stated)]


def _found(aims: Aims, known: Known) -> list[str]:
    """The names that are not filled columns, unless one looks like a slip."""
    measured = [it for it in aims.names if it not in known.names or not known.is_filled(it)]
    for at, name in enumerate(measured):
        _refuse_shared(name, known)
        if name not in known.names and (near := near_miss(name, [*known.names, *measured[:at]])):
            raise UnknownError(
                f"{name!r} is not a column. Did you mean {near!r}? If both are right, list what "
                f"you measure, as in outcomes={measured!r:.200}"
            )
    return measured


def _refuse_shared(name: str, known: Known) -> None:
    if shared := meant(name, [*known.shared]):
        raise InputError(f"{name!r} could be any of {listing(known.shared[shared])}; say which")


def _refuse_equations(aims: Aims) -> None:
    for limit in aims.limits:
        if limit.tree.kind == "compare" and limit.tree.detail == ("=",):
            raise InputError(
                f"cannot use {limit.text!r}: a measured outcome is never known to be exactly "
                'equal. Give a range, as in "6.5 <= pH <= 7.5", or a goal, as in "target pH 7"'
            )
