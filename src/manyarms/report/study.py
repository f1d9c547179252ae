"""The parts of the page for a screen under way: a plate of `suggest`, or a live bandit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, islice
from typing import Any, Self

import numpy as np
import polars as pl

from manyarms.bandit.loop import Bandit
from manyarms.protocols import Floats
from manyarms.report import screen_figures
from manyarms.report.findings import Findings, Scope, findings
from manyarms.report.history import History
from manyarms.report.naming import Names
from manyarms.report.standings import Standings, aims_of
from manyarms.screening.learnable import is_blind
from manyarms.screening.plate import Plate
from manyarms.screening.screen import CHANCE, prediction_names
from manyarms.wording import counted, share

_ROWS_SHOWN, _MOST_FRONTS, _FEWEST_RESULTS = 384, 6, 3


def _for_reading(plate: Plate) -> pl.DataFrame:
    """The plate's rows, with one column for each prediction and one for its interval."""
    outcomes = plate.candidates.sought.outcomes
    rows, added = plate.rows.drop(outcomes), dict[str, list[str]]()
    for outcome, names in prediction_names(outcomes).items():
        if (decimals := plate.predictor.decimals(outcome)) is not None:
            texts = (
                [f"{it:z,.{max(decimals - 1, 0)}f}" for it in row] for row in rows[*names].rows()
            )
            heading = f"predicted {outcome} (rough interval)"
            added[heading] = ["{} ({}\u00a0to\u00a0{})".format(*row) for row in texts]
        rows = rows.drop(names)
    if CHANCE in rows.columns and not rows[CHANCE].has_nulls():
        rows, added["chance in limits"] = rows.drop(CHANCE), [*map(share, rows[CHANCE])]
    return rows.with_columns(pl.Series(*pair) for pair in added.items())


@dataclass(frozen=True)
class Study:
    """A bandit, its results by outcome, and the plate that it has chosen, if any."""

    bandit: Bandit
    histories: list[History]
    scope: Scope
    names: Names
    rows: pl.DataFrame | None = None
    """The next plate, as the user gets it."""
    chosen: Sequence[Any] = ()
    """Its actions, if they are known."""

    @classmethod
    def of_bandit(cls, bandit: Bandit, scope: Scope, rows: pl.DataFrame | None = None) -> Self:
        histories = (History.of_log(bandit, outcome) for outcome in bandit.outcomes)
        return cls(bandit, [*filter(None, histories)], scope, Names(bandit.space), rows)

    @classmethod
    def of_plate(cls, plate: Plate) -> Self:
        bandit, candidates = plate.bandit, plate.candidates
        histories = (History.of_plate(plate, outcome) for outcome in bandit.outcomes)
        failed = np.array(candidates.used_up([*plate.results.failed]), np.int64)
        scope = Scope(None, candidates.among, bandit.space.decode(failed) or None)
        names, rows = Names(bandit.space, candidates.label), _for_reading(plate)
        return cls(bandit, [*filter(None, histories)], scope, names, rows, plate.chosen)

    @cached_property
    def standings(self) -> Standings | None:
        if not any(history.is_graded for history in self.histories):
            return None
        return Standings.of(self.bandit, self.names)

    @property
    def can_predict(self) -> bool:
        """Whether each outcome has a few results, and rows say something of each other."""
        enough = [it for it in self.histories if len(it.results) >= _FEWEST_RESULTS]
        return len(enough) == len(self.bandit.outcomes) and not is_blind(self.bandit.space.schema)

    def findings(self) -> Findings:
        return findings(self.bandit, self.scope, self.names)

    def headline(self, results: int) -> str:
        """The best result so far, in a sentence."""
        if not results or (tested := self.standings) is None:
            return f"There are {counted(results, 'result') if results else 'no results yet'}."
        after, within = (
            f"After {counted(results, 'test')}",
            " within the limits" * bool(tested.aims.limits),
        )
        if not tested.entries:
            return f"{after}, none has every outcome{within}."
        if tested.aims.goals[1:]:
            return (
                f"{after}, the trade-off front{within} has {counted(len(tested.ranked), 'point')}."
            )
        goal, (name, value) = tested.aims.goals[0], next(iter(tested.entries[0].values.items()))
        which = f"{name} nearest to {goal.target:g}" if goal.kind == "target" else f"best {name}"
        shifted = ", without plate shifts," * any(it.is_shifted for it in self.histories)
        return f"{after}, the {which}{within}{shifted} is {value}."

    def parts(self, reward: str) -> dict[str, Any]:
        """For the template. Each figure is a title and what draws it."""
        aims, rows = aims_of(self.bandit), self.rows
        own = {goal.tree.detail: goal for goal in aims.goals if goal.tree.kind == "column"}
        graded = [it for it in self.histories if it.is_graded]
        title = {it.outcome: it.outcome if self.bandit.aims else reward for it in graded}
        draw = partial(screen_figures.progress, limited=bool(aims.limits))
        made = {it.outcome: cast for it in graded if self.can_predict and (cast := it.forecast())}
        return {
            "aims": self.bandit.aims,
            "plate_size": 0 if rows is None else len(rows),
            "plate": [] if rows is None else self.names.table(rows.head(_ROWS_SHOWN)),
            "tested": self.standings,
            "fronts": self.fronts(),
            "by_plate": [
                (it, partial(draw, history=it, name=title[it.outcome], goal=own.get(it.outcome)))
                for it in graded
                if len(it.names) > 1
            ],
            "shifts": {title[it.outcome]: it.shifts for it in graded if it.is_shifted},
            "at_limits": any(it.censored.any() for it in graded),
            "forecasts": [
                (title[name], it, partial(screen_figures.forecast, made=it, name=title[name]))
                for name, it in made.items()
            ],
            "unproven": [name for name, it in made.items() if it.miss >= it.blind_miss],
        }

    def fronts(self) -> list[Any]:
        """What draws each two goals against each other."""
        if (tested := self.standings) is None or not (len(tested.ranked) and tested.aims.goals[1:]):
            return []
        pairs = islice(combinations(range(len(tested.aims.goals)), 2), _MOST_FRONTS)
        draw = partial(screen_figures.front, tested=tested, planned=self._planned())
        return [partial(draw, goals=(second, first)) for first, second in pairs]

    def _planned(self) -> Floats:
        if not (self.chosen and self.can_predict):
            return np.empty((0, 0))
        return aims_of(self.bandit).values(self.bandit.predict([*self.chosen]))
