"""The tested actions with their mean results, and which of them are the best so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from manyarms.bandit.bounds import Bounds
from manyarms.protocols import Bools, Floats, Ints
from manyarms.rules.front import on_front
from manyarms.screening.candidates import Candidates
from manyarms.screening.gathering import Results, values_of
from manyarms.tables.conditions.aims import Aims
from manyarms.tables.rewards import SIGNS
from manyarms.tables.table import listing


class Leader(NamedTuple):
    """A tested action that no other beats."""

    row: dict[str, Any]
    values: dict[str, float]
    """Of each column that the goals and limits read, and of each goal that is arithmetic."""
    signs: dict[str, str]
    """`<` or `>` for the values that are only limits."""
    measured: dict[str, float]
    """The outcomes as they were measured, where a plate's shift has changed them."""

    def __str__(self) -> str:
        def shown(name: str, value: float) -> str:
            return f"{self.signs.get(name, '')}{value:.6g}"

        values = (
            f"{name} {shown(name, value)}"
            + (f" (measured {shown(name, self.measured[name])})" if name in self.measured else "")
            for name, value in self.values.items()
        )
        rest = {name: cell for name, cell in self.row.items() if name not in self.values}
        return ", at ".join(filter(None, [", ".join(values), words(rest)]))


@dataclass(frozen=True)
class Standing:
    """One entry for each tested action."""

    actions: Ints
    means: dict[str, Floats]
    """Of each outcome, without the shifts of plates, or NaN. Known columns are here too."""
    censored: dict[str, Ints]
    measured: dict[str, Floats] = field(default_factory=dict)
    """The outcomes' means with the shifts left in."""

    @classmethod
    def of(
        cls,
        candidates: Candidates,
        results: Results,
        shifts: Mapping[str, Mapping[Any, float]],
        bounds: Mapping[str, Bounds],
    ) -> Self:
        """`shifts` has each outcome's shift on each plate."""
        actions, which = np.unique(results.actions, return_inverse=True)
        means, censored, measured = candidates.known(actions), {}, {}

        def mean(values: Floats) -> Floats:
            known = ~np.isnan(values)
            counts = np.bincount(which[known], minlength=len(actions))
            totals = np.bincount(which[known], values[known], len(actions))
            return totals / np.where(counts, counts, np.nan)

        for outcome in candidates.sought.outcomes:
            values, sides = values_of(results.tests, outcome)
            means[outcome] = measured[outcome] = mean(values)
            if own := shifts.get(outcome):
                values -= [own.get(test.plate, 0) for test in results.tests]
                means[outcome] = mean(values.clip(*bounds.get(outcome, Bounds())))
            censored[outcome] = np.sign(np.bincount(which, sides, len(actions))).astype(np.int64)
        return cls(actions, means, censored, measured)

    def met(self, aims: Aims) -> Bools:
        """Whether each action is known to meet the limits."""
        # `<5` may be a hair under 5, or far under. Only what holds for both counts.
        return aims.met(self._beyond(1e-9)) & aims.met(self._beyond(1.0))

    def ranked(self, aims: Aims) -> Ints:
        """The places of those within the limits, by the first goal; with several, of the front."""
        worst = np.minimum(aims.merits(self._beyond(1e-9)), aims.merits(self._beyond(1.0)))
        rows = np.flatnonzero(self.met(aims) & ~np.isnan(worst).any(axis=1))
        if len(rows) and aims.goals[1:]:
            rows = rows[on_front(worst[rows])]
        return rows[np.argsort(-worst[rows, 0], kind="stable")]

    def leaders(self, candidates: Candidates) -> list[Leader]:
        """The best action within the limits; with several goals, the front, by the first goal."""
        aims, frame = candidates.sought.aims, pl.DataFrame(self.means)
        rows = self.ranked(aims)[: None if aims.goals[1:] else 1]
        values, leaders = aims.values(frame), []
        for row in rows.tolist():
            own = {
                goal.label: float(value)
                for goal, value in zip(aims.goals, values[row], strict=True)
                if goal.tree.kind != "column"
            }
            own |= {name: float(self.means[name][row]) for name in aims.names}
            signs = {name: SIGNS[it[row]] for name, it in self.censored.items() if it[row]}
            raw = {
                name: float(it[row]) for name, it in self.measured.items() if it[row] != own[name]
            }
            leaders.append(Leader(candidates.described(int(self.actions[row])), own, signs, raw))
        return leaders

    def _beyond(self, share: float) -> pl.DataFrame:
        """The means, with each that is only a limit moved past it by a share of its size."""
        moved = {
            name: self.means[name]
            + sides * share * np.where(self.means[name], abs(self.means[name]), 1)
            for name, sides in self.censored.items()
        }
        return pl.DataFrame(self.means | moved)


def words(cells: Mapping[str, Any]) -> str:
    """Such as "ligand = XPhos, temp = 80"."""
    return listing(
        (f"{name} = {'(empty)' if cell is None else cell}" for name, cell in cells.items()), 16
    )
