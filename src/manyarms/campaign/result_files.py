"""Reading the outcomes in files of results, in the units and on the scale of those on file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from manyarms.bandit.events import context_shape
from manyarms.bandit.inspecting import bounds_of
from manyarms.bandit.log import REWARD
from manyarms.campaign import export, results
from manyarms.campaign.locating import HOME, whole_numbers
from manyarms.campaign.reports import FAILED
from manyarms.campaign.session import Session
from manyarms.campaign.sheets import OWN_COLUMNS, sheet_name
from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Ints
from manyarms.screening.factors import of_grid
from manyarms.screening.results import Home, ResultFile, check_bounds, read_results
from manyarms.screening.screen import added_columns, used_columns
from manyarms.screening.seeking import column_for
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.storage import Report
from manyarms.tables import Table, read_numbers, scale_of
from manyarms.tables.conditions.naming import meant
from manyarms.tables.kinds import Kinds
from manyarms.tables.scales import Scale
from manyarms.tables.spelling import near_miss
from manyarms.tables.table import as_text, listing

Files = dict[str, ResultFile]
"""A table's results, for each outcome that it has a column of."""
REWARD_TITLE = "reward_title"
"""The key under which a file keeps the user's own name for the column `reward`."""


class Reader:
    """Reads these tables inside a transaction. `reward` may name the column of a lone outcome."""

    def __init__(
        self, session: Session, reward: str, ignore: Sequence[str], tables: Sequence[Table]
    ) -> None:
        self._session, self._reward, self._outcomes = session, reward, session.settings.outcomes
        if reward != REWARD and len(self._outcomes) > 1:
            raise InputError(
                "this campaign has several outcomes, so leave the reward out, and name the "
                f"columns {listing(self._outcomes)}"
            )
        title = session.store.metadata().get(REWARD_TITLE)
        self._titles: list[str] = [title] if title else []
        self.home = self._home(tables, [*ignore, *self._titles])

    def _home(self, tables: Sequence[Table], ignore: Sequence[str]) -> Home:
        bandit = self._session.replica.bandit
        space, shape, frame, kinds = bandit.space, context_shape(bandit), pl.DataFrame(), Kinds()
        features = [*space.schema.number_names, *space.schema.category_names]
        if isinstance(space, Grid):
            factors = of_grid(space, HOME)
            features, kinds, frame = [*factors.columns], factors.kinds, factors.constants
        elif isinstance(space, Catalogue) and space.features.frame.width:
            features, kinds = [*used_columns(space.features)], space.features.kinds
            library = space.library
            frame = library.typed(library.some_cells()) if library else space.table()
        features += [*map(sheet_name, features), *shape.numbers, *shape.categories]
        names = (name for table in tables for name in table.cells.columns)
        features += (name for name in names if name.lower().startswith(export.CONTEXT))
        # In an export, `time` is when a decision was made. Elsewhere it may be a factor.
        is_export = any(map(_is_export, tables))
        own = [*OWN_COLUMNS, "task", "candidates"] if is_export else [*{*OWN_COLUMNS} - {"time"}]
        own += [*added_columns(self._outcomes), *(bandit.aims.names if bandit.aims else ())]
        own += [*map(export.outcome_column, self._outcomes), "features"]
        own += map(export.censored_column, self._outcomes)
        home = Home.of(HOME, frame.rename(sheet_name), set(features), kinds)
        return replace(home, ignore=[*home.ignore, *own, *ignore])

    def _names(self, table: Table) -> dict[str, str]:
        """The name by which the table has each outcome that it has. It must have one."""
        found = {}
        for outcome in self._outcomes:
            names = [export.outcome_column(outcome), outcome]
            names += (it for it in table.cells.columns if meant(it, self._outcomes) == outcome)
            names = [name for name in names if column_for(table, name)][:1]
            if len(self._outcomes) == 1:
                is_open = self._reward == REWARD
                names = [*names, *self._titles, REWARD] if is_open else [self._reward]
            if name := self._filled(table, names):
                found[outcome] = name
        if not found:
            table.column(self._outcomes[0] if self._reward == REWARD else self._reward)
        spare = {*table.cells.columns} - {column_for(table, name) for name in found.values()}
        for outcome in (name for name in self._outcomes if name not in found):
            if slip := near_miss(outcome, sorted(spare - {*self.home.features})):
                raise UnknownError(f"{table.name} has a column {slip!r}. Call it {outcome!r}.")
        return found

    def _filled(self, table: Table, names: Sequence[str]) -> str | None:
        """The name under which the table has an outcome: a user may add a column beside ours."""
        columns = {it: name for name in names if (it := column_for(table, name))}
        present = [*columns]
        if len(present) > 1:  # the candidates may have a column of such a name too
            present = [it for it in present if sheet_name(it) not in self.home.frame] or present
        first, *others = [it for it in present if table.cells[it].count()] or present[:1] or [""]
        for other in others:
            if not as_text(table.cells[other]).equals(as_text(table.cells[first])):
                raise InputError(
                    f"{table.name} has results in both {first!r} and {other!r}. Keep them in one."
                )
        return columns.get(first)

    def read(
        self, tables: Sequence[Table], own_task: bool, corrected: Sequence[Ints]
    ) -> tuple[list[Files], dict[str, Scale]]:
        """Each table's results, and for the campaign's own task the scale of each outcome."""
        names, files, scales = [*map(self._names, tables)], [Files() for _ in tables], {}
        for outcome in self._outcomes:
            for name in dict.fromkeys(filter(None, (each.get(outcome) for each in names))):
                which = [at for at, each in enumerate(names) if each.get(outcome) == name]
                if own_task and outcome not in scales:
                    scales[outcome] = self._scale(outcome, corrected)
                part = [tables[at] for at in which]
                read, scales[outcome] = read_results(part, name, self.home, scales.get(outcome))
                for at, file in zip(which, read, strict=True):
                    files[at][outcome] = file
        return files, scales if own_task else {}

    def _held(self, outcome: str) -> Scale | None:
        return self._session.store.metadata().get(f"{outcome}_scale")

    def _scale(self, outcome: str, corrected: Sequence[Ints]) -> Scale:
        """The scale of an outcome's values on file, but for the decisions about to be corrected."""
        if (held := self._held(outcome)) is not None and not corrected:
            return held
        log = export.decisions(self._session, False).frame
        log = log.filter(pl.col("status").is_in(["observed", "partial"]))
        log = log.filter(pl.col("task").is_null()) if "task" in log else log
        for ids in corrected:
            log = log.filter(~pl.col("decision").is_in(ids))
        values = log[export.outcome_column(outcome)].drop_nulls().to_numpy()
        return scale_of(values, HOME, held["unit"] if held else None)

    def keep(self, scales: dict[str, Scale], has_news: bool) -> None:
        """Store the scales that `read` gave, once their results are in."""
        for outcome, scale in scales.items():
            held = self._held(outcome)
            if has_news or scale["unit"] != (held and held["unit"]):
                self._session.store.set_metadata(f"{outcome}_scale", scale)

    def reports(self, file: ResultFile, outcome: str, *, counted: bool) -> list[Report]:
        """A report for each row of `file.table`. Its `trials` are read if they are `counted`."""
        session, table, values = self._session, file.table, file.values
        column, bandit = self._names(file.whole)[outcome], session.replica.bandit
        trials = whole_numbers(table, "trials") if counted else np.ones(len(table), np.int64)
        trials[trials < 0] = 1
        if bandit.model.binary:
            for row in np.flatnonzero((values < 0) | (values > trials) | (values % 1 > 0))[:1]:
                raise InputError(
                    f"{table.place(row, table.column(column))}: this campaign's rewards are "
                    f"0 or 1, not {values[row]:g}"
                )
        bounds = bounds_of(bandit, outcome)
        check_bounds(table, column, values / np.maximum(trials, 1), bounds)
        censored = file.censored
        if table.find(signs := export.censored_column(outcome)):
            given = np.nan_to_num(read_numbers(table, signs, blanks=True))
            censored = np.where(censored == 0, given, censored)
        plates = self._plates(file)
        numbers = np.nan_to_num(values)
        known = results.reports_of(session, column, numbers, censored, len(table), trials, plates)
        return [FAILED if np.isnan(value) else it for value, it in zip(values, known, strict=True)]

    def _plates(self, file: ResultFile) -> list[str | None] | None:
        if _is_export(file.table):  # its dates are those of decisions, and not of tests
            stored = "plate" in self.home.fixed_marks
            return None if stored else [marks.get("plate") for marks in file.marks]
        return [it and it.removeprefix("plate ") for it in file.plates(self.home)]


def _is_export(table: Table) -> bool:
    return table.find("propensity") is not None
