"""The rows of a library on disk, as candidates. Only the rows that are asked for are read."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.errors import InputError
from manyarms.library import Library
from manyarms.library.repeats import feature_hashes
from manyarms.protocols import Bools, Ints
from manyarms.screening.candidates import Candidates, row_label
from manyarms.screening.finding import match_in_library
from manyarms.screening.learnable import describe_useless
from manyarms.screening.matching import Stray
from manyarms.screening.results import Home
from manyarms.screening.screen import (
    any_outcome,
    describe_features,
    outcome_columns,
    smiles_columns,
    used_columns,
)
from manyarms.screening.seeking import Sought
from manyarms.screening.setup import Setup
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.on_disk import open_library
from manyarms.tables import Table, read_numbers, selection


def open_for(path: Path, setup: Setup) -> tuple[Library, Table]:
    """The library, and rows from all through it that show what its columns hold."""
    given = {"kinds": setup.kinds, "levels": setup.levels, "parent": setup.parent}
    library = open_library(path, setup.id, None, **given)
    if setup.grid:
        raise InputError(f"{path} is a library of rows, and no sheet of levels. Leave out --grid.")
    sample = library.some_cells()
    if setup.task is not None and sample.find(setup.task.column):
        raise InputError(
            f"{path} has a column {setup.task.column!r}. Index the present task's rows without it, "
            "and give the others' results with --results."
        )
    return library, sample


class LibraryCandidates(Candidates):
    """An action is a row number in the library."""

    def __init__(
        self,
        setup: Setup,
        sought: Sought,
        library: Library,
        sample: Table,
        ignore: Sequence[str],
    ) -> None:
        measured = [name for name in sought.outcomes if name in library.columns]
        for name in {*measured} & {*sample.columns(setup.features), library.features.id_name}:
            raise InputError(f"{name!r} is the reward, so it cannot be a feature or the id")
        ignored, reasons = {*measured, *sample.columns(ignore)}, dict[str, str]()
        if measured and not setup.features:
            reasons = outcome_columns(sample, measured, any_outcome(sample, measured), ignored)
            reasons = {
                name: why for name, why in reasons.items() if name in library.feature_columns
            }
        choice: Any = {"features": setup.features or None, "ignore": sorted({*ignored, *reasons})}
        self.library, self._measured = library.using(**choice), measured
        header = self.library.features
        if header.id_name is None and not self.library.feature_columns:
            raise InputError(f"no column of {library.name} is left to tell its rows apart")
        notes = [describe_features(header), *selection.describe({**header.left_out, **reasons})]
        super().__init__(setup, sought, sample, notes)
        self.space: Catalogue = Catalogue(
            library.using(**choice, ids=False), executor=setup.cluster
        )
        self.notes += describe_useless(self.space.schema, header.id_name)
        self.molecule_columns = smiles_columns(header)
        self.home = Home.of(library.name, library.typed(sample), used_columns(header), header.kinds)
        self._own_rows, self._twins = np.arange(0), dict[int, list[int]]()
        self.among = library.distinct
        if header.id_name is None and self.library.feature_columns != library.feature_columns:
            self.among = self._distinct(library.distinct)
        for table in library.tables(sought.known) if sought.known else ():
            for name in sought.known:
                read_numbers(table, name)

    def _distinct(self, known: Bools | None) -> Bools | None:
        """Rows that differed only in a column that is no feature now are one action."""
        library = self.library
        keys = pl.concat(
            pl.DataFrame(feature_hashes(table, library.features))
            for table in library.tables(library.feature_columns)
        )
        firsts = keys.to_struct().is_first_distinct().to_numpy() & (
            True if known is None else known
        )
        return None if firsts.all() else firsts

    def narrow(self, where: str | None) -> None:
        """Offer only the rows that meet a condition, and find the library's own results."""
        if where is not None:
            allowed = self.space.meeting(where)
            if not allowed.any():
                raise InputError(f"no row of {self.library.name} meets {where!r}")
            self.among = allowed if self.among is None else allowed & self.among
        if not self._measured:
            return
        found, count = [], 0
        for first, table in zip(
            self.library.starts, self.library.tables(self._measured), strict=False
        ):
            rewards = any_outcome(table, self._measured)
            found.append(first + np.flatnonzero(~rewards.pending | rewards.started))
            count += len(found[-1])
            remedy = "Its candidates are the rows whose reward is empty."
            limits.check_limit(f"results in {self.library.name}", count, limits.BATCH, remedy)
        self._own_rows = np.concatenate(found)
        if count:
            self.own_results = [self.library.cells(self._own_rows)]

    def match(self, results: Table) -> tuple[Ints, dict[int, Stray]]:
        if results in self.own_results and self.library.features.id_name:
            return self._own_rows.copy(), {}
        rows, strays, twins = match_in_library(results, self.library)
        self._twins |= twins
        return rows, strays

    def used_up(self, numbers: Sequence[int]) -> list[int]:
        rows = super().used_up(numbers)
        return sorted({*rows, *(twin for row in rows for twin in self._twins.get(row, ()))})

    def left(self, taken: list[int]) -> tuple[int, bool]:
        if self.among is None:
            return len(self.library) - len(taken), True
        return int(np.count_nonzero(self.among) - np.count_nonzero(self.among[taken])), True

    def cells(self, actions: list[Any]) -> pl.DataFrame:
        return self.library.cells(np.array(actions, np.int64)).cells

    def blocks(self) -> Iterator[tuple[Ints, pl.DataFrame]]:
        for first, table in zip(self.library.starts, self.library.tables(), strict=False):
            yield first + np.arange(len(table)), table.cells

    def label(self, action: Any) -> dict[str, Any]:
        return row_label(self.sheet([action]), self.library.features.id_name, self.home)
