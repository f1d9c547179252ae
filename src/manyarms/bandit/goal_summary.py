"""What the posteriors say of actions when there are goals, as frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.bandit.goals import Goals
from manyarms.bandit.searching import SpaceSearch
from manyarms.bandit.summary import action_column
from manyarms.errors import ExhaustedError
from manyarms.features.actions import keys_of
from manyarms.protocols import Bools, Floats, Ints, Rows, Stream
from manyarms.rules import front
from manyarms.rules.beliefs import Beliefs, summarised
from manyarms.rules.gains import leading, shortlist
from manyarms.rules.refining import refined
from manyarms.tables.conditions.naming import names_in

_FRONT_LISTED = 100  # by default; the front of a continuous space has no end
_DIRECTIONS = 1024
_LIKELY = 0.5


@dataclass(frozen=True)
class GoalOutlook:
    """The posteriors on all results so far, in one context. Asking changes nothing."""

    goals: Goals
    beliefs: Beliefs
    search: SpaceSearch

    def sample(self, rows: Rows, count: int) -> Floats:
        """`count` × rows draws of the goal's expression; with several, × goals."""
        beliefs, step = self.beliefs, self.beliefs.draws_at_once
        draws = np.empty((count, len(rows), beliefs.objective.goals))
        for start in range(0, count, step) if len(rows) else ():
            stream = Stream(beliefs.stream.key, beliefs.stream.first + start)
            worlds = beliefs.worlds(stream, min(step, count - start), beliefs.contexts)
            draws[start : start + step] = np.moveaxis(beliefs.judge(worlds, rows).values, 0, -1)
        return draws if draws.shape[2] > 1 else draws[..., 0]

    def _outcome(self, name: str, rows: Rows, level: float) -> Floats:
        beliefs = self.beliefs
        if not len(rows):
            return np.empty((3, 0))
        ends = beliefs.bounds.get(name, (-np.inf, np.inf))
        return np.clip(beliefs.posteriors[name].predict(rows, beliefs.contexts, level), *ends)

    def frame(self, actions: list[Any], rows: Rows, level: float) -> pl.DataFrame:
        """Each goal's and each outcome's mean and interval, the known columns, and the chance that
        the limits hold. What depends on an outcome of unknown scale is null."""
        goals, unmeasured, parts, chances = self.goals, self.beliefs.unmeasured, [], []
        for judged in self.beliefs.marginals(rows, self.beliefs.contexts):
            parts.append([summarised(values, level) for values in judged.values])
            chances.append(judged.met.mean(axis=0))
        outcomes = {name: self._outcome(name, rows, level) for name in goals.outcomes}
        outcomes |= dict.fromkeys(unmeasured, np.full((3, len(rows)), np.nan))
        columns: dict[str, Any] = {"action": action_column(actions)}

        def add(names: tuple[str, ...] | str, values: Floats) -> None:
            names = (names, f"{names}_low", f"{names}_high") if isinstance(names, str) else names
            for name, column in zip(names, values, strict=True):
                columns.setdefault(name, pl.Series(column, dtype=pl.Float64, nan_to_null=True))

        for goal, values in zip(goals.aims.goals, np.concatenate(parts, axis=2), strict=True):
            is_column, read = goal.tree.kind == "column", {*names_in(goal.tree)}
            if read & unmeasured:
                values[:] = np.nan
            if len(goals.aims.goals) == 1:
                own = outcomes.get(goal.tree.detail, values) if is_column else values
                add(("mean", "low", "high"), own)
            elif read.isdisjoint(outcomes) and not is_column:
                add((goal.label,), values[1:2])
            elif not is_column:
                add(goal.label, values)
        for name, values in outcomes.items():
            add(name, values)
        for name in goals.columns:
            columns.setdefault(name, goals.known.column(name, rows))
        if goals.objective.aims.limits:
            eligible = goals.condition is None or goals.known.meet(goals.condition, rows)
            weighed = self.beliefs.objective.aims.limits == goals.objective.aims.limits
            chance = np.concatenate(chances) if weighed else np.full(len(rows), np.nan)
            columns["chance_within_limits"] = pl.Series(chance * eligible, nan_to_null=True)
        return pl.DataFrame(columns)

    def leaders(self, n: int | None) -> tuple[Any, Bools, bool]:
        """The best n row numbers or points, or the front; which of them have been tested; and
        whether every eligible action was weighed."""
        beliefs, search = self.beliefs, self.search
        found, complete = shortlist(beliefs, search, Stream(0, 0), n or 1)
        tested = beliefs.tested()
        if found.ndim == 1:
            own = tested[tested.index >= 0]
            found = np.union1d(found, leading(beliefs, own[search.allows(own.index)]).index)
        elif search.whole:
            found = np.vstack([leading(beliefs, tested).numbers, found])
        several = beliefs.objective.goals > 1
        if len(found) < (wanted := 1 if several else n or 1):
            raise ExhaustedError.of(wanted, len(found))

        def pick(found: NDArray[Any]) -> NDArray[Any]:
            rows = search.rows(found)
            if several:
                return found[self._front(rows, n or _FRONT_LISTED)]
            worth = beliefs.predict(rows, beliefs.contexts, 0.5).mean
            return found[np.argsort(-worth, kind="stable")[:wanted]]

        found = refined(search, pick, found, np.random.default_rng(0))
        return found, np.isin(keys_of(search.rows(found)), keys_of(tested)), complete

    def _front(self, rows: Rows, most: int) -> Ints:
        """The rows, of those likely to meet the limits, whose expected merits none of them beats.

        If none is likely to, it is the one that comes nearest.
        """
        beliefs, parts, chances = self.beliefs, [], []
        for judged in beliefs.marginals(rows, beliefs.contexts):
            parts.append([summarised(merits, 0.5)[0] for merits in judged.merits])
            chances.append(judged.met.mean(axis=0))
        merits = np.concatenate(parts, axis=1).T
        for at, goal in enumerate(self.goals.aims.goals):
            if goal.kind != "target" and goal.tree.detail in beliefs.posteriors:
                merits[:, at] = goal.merit(self._outcome(goal.tree.detail, rows, 0.9)[0])
            if beliefs.unmeasured.intersection(names_in(goal.tree)):
                merits[:, at] = beliefs.ground.worst[at] + beliefs.ground.span[at]  # all alike
        merits[np.concatenate(chances) < _LIKELY] = np.nan
        if not len(places := np.flatnonzero(front.on_front(merits))):
            return np.argsort(-beliefs.predict(rows, beliefs.contexts, 0.5).mean)[:1]
        if len(places) > most:
            heights = (merits[places] - beliefs.ground.worst) / beliefs.ground.span
            volumes = front.volumes(heights, front.even_directions(_DIRECTIONS, merits.shape[1]))
            places = places[front.in_turn(volumes, np.zeros((_DIRECTIONS, 1)), most, fill=True)]
        return places[np.lexsort(-merits[places].T[::-1])]

    def best(self, n: int | None, level: float) -> pl.DataFrame:
        found, tested, complete = self.leaders(n)
        space = self.search.space
        frame = self.frame(space.decode(found), space.rows(found), level)
        return frame.with_columns(tested=tested, search=pl.lit("exact" if complete else "local"))
