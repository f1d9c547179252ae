"""What the model expects of rows, as columns beside the user's own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.loop import Bandit
from manyarms.protocols import Ints
from manyarms.screening.candidates import Candidates
from manyarms.screening.gathering import Results, values_of
from manyarms.screening.learnable import is_blind
from manyarms.screening.screen import CHANCE, prediction_names
from manyarms.screening.standing import Standing
from manyarms.tables.rewards import SIGNS
from manyarms.tables.table import as_text

# With fewer results than this, the scale of the rewards is a guess, and so is any interval.
_RESULTS_TO_PREDICT = 3
_BEST_OF_A_GRID = 1000


def predicted(
    bandit: Bandit, actions: list[Any], outcome: str, *, is_known: bool, context: Any = None
) -> list[pl.Series]:
    """An outcome's expected values and intervals, named as on a plate. Empty unless it is known."""
    columns = [pl.repeat(None, len(actions), dtype=pl.Float64, eager=True)] * 3
    if is_known:
        columns = [
            *bandit.predict(actions, context=context, outcome=outcome)["mean", "low", "high"]
        ]
    return [*map(pl.Series.alias, columns, prediction_names(bandit.outcomes)[outcome])]


def with_best(bandit: Bandit, rows: Ints, **which: Any) -> Ints:
    """These row numbers of a grid, and then those of its best, each once. `which` is for `best`."""
    best = bandit.best(_BEST_OF_A_GRID, **which)["action"].to_list()
    return _distinct(rows, bandit.space.encode(best).index)


def _distinct(*rows: Ints) -> Ints:
    return np.array([*dict.fromkeys(np.concatenate(rows).tolist())], np.int64)


@dataclass(frozen=True)
class Predictor:
    """A bandit that has learnt these results."""

    candidates: Candidates
    results: Results
    bandit: Bandit

    def decimals(self, outcome: str) -> int | None:
        """How many are shown of an outcome's predictions. None if nothing can be predicted."""
        values = values_of(self.results.tests, outcome)[0]
        values = values[~np.isnan(values)]
        if len(values) < _RESULTS_TO_PREDICT or is_blind(self.bandit.space.schema):
            return None
        # Four digits of the rewards' range: rewards near 1,000,000 may differ only in the units.
        return max(0, 3 - math.floor(math.log10(np.ptp(values) or abs(values[0]) or 1)))

    @property
    def is_informed(self) -> bool:
        """Whether every outcome can be predicted."""
        return None not in map(self.decimals, self.candidates.sought.outcomes)

    def columns(self, actions: list[Any]) -> list[pl.Series]:
        """Each outcome's expected value and interval, and the chance of meeting any limits."""
        sought, columns = self.candidates.sought, list[pl.Series]()
        for outcome in sought.outcomes:
            places = self.decimals(outcome)
            own = predicted(self.bandit, actions, outcome, is_known=places is not None)
            columns += (column.round(places or 0) for column in own)
        if sought.limits_outcomes:
            blank = pl.repeat(None, len(actions), dtype=pl.Float64, eager=True)
            chances = self.bandit.predict(actions)[CHANCE] if self.is_informed else blank
            columns.append(chances.round(2).alias(CHANCE))
        return columns

    def every_row(self, chosen: list[Any]) -> Iterator[pl.DataFrame]:
        """The candidates, tested or not, with their results and predictions, a part at a time.

        Of a grid that cannot be listed, it gives the tested rows, those `chosen`, and the best.
        """
        candidates = self.candidates
        measured = Standing.of(candidates, self.results, {}, {})
        texts = {name: _as_texts(measured, name, candidates) for name in measured.censored}
        for numbers, cells in self._parts(measured.actions, chosen):
            actions = candidates.actions(numbers)
            cells = candidates.shown(cells, actions)
            outcomes = [_filled(cells, name, numbers, its) for name, its in texts.items()]
            yield cells.with_columns(*outcomes, *self.columns(actions))

    def notes(self) -> list[str]:
        """What `every_row` has left out."""
        notes = []
        if self.candidates.blocks() is None:
            notes.append(
                "The combinations are too many to list, so the predictions are for those tested, "
                f"those on the plate, and up to {_BEST_OF_A_GRID:,} of the best."
            )
        if not self.is_informed and not is_blind(self.bandit.space.schema):
            notes.append(f"An outcome is predicted once it has {_RESULTS_TO_PREDICT} results.")
        return notes

    def _parts(self, tested: Ints, chosen: list[Any]) -> Iterator[tuple[Ints, pl.DataFrame]]:
        candidates, space = self.candidates, self.bandit.space
        blocks, rest = candidates.blocks(), tested[tested >= 0]
        for numbers, cells in blocks or ():
            rest = rest[~np.isin(rest, numbers)]
            yield numbers, cells
        if blocks is None:
            if len(strays := tested[tested < 0][::-1]):
                typed = pl.DataFrame([*map(candidates.described, strays.tolist())], strict=False)
                both = [candidates.cells([]), typed.cast(pl.String)]
                yield strays, pl.concat(both, how="diagonal")
            rest = _distinct(rest, space.encode(chosen).index)
            if self.is_informed:
                rest = with_best(self.bandit, rest, among=candidates.among)
        if len(rest):
            yield rest, candidates.cells(space.decode(rest))


def _as_texts(standing: Standing, outcome: str, candidates: Candidates) -> dict[int, str]:
    """Each tested action's mean result. A candidate with none has that of a weighing of it."""
    columns = standing.actions.tolist(), standing.means[outcome], standing.censored[outcome]
    texts: dict[int, str] = {}
    # Where weighings have rows of their own, they are not shown twice.
    is_listed = candidates.blocks() is not None
    for action, mean, side in zip(*columns, strict=True):
        if not np.isnan(mean):
            text = f"{SIGNS[side]}{mean:.10g}".replace(
                ".", "," if candidates.decimal_comma else "."
            )
            texts |= dict.fromkeys([action, *candidates.used_up([action] * is_listed)], text)
    return texts


def _filled(cells: pl.DataFrame, outcome: str, numbers: Ints, texts: dict[int, str]) -> pl.Series:
    """An outcome's column as the table has it, and with the results from other files."""
    found = pl.Series(outcome, numbers).replace_strict(texts, default=None, return_dtype=pl.String)
    return as_text(cells[outcome]).fill_null(found) if outcome in cells.columns else found
