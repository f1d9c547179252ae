"""A grid's factors, from a sheet of levels, files of levels or a protein's sites."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.features.proteins import AMINO_ACIDS
from manyarms.protocols import Floats
from manyarms.screening.cells import close, match_levels, why_no_level
from manyarms.screening.matching import unmatched
from manyarms.screening.replicates import unrounder
from manyarms.spaces.grid import Grid
from manyarms.spaces.grid.ranges import Range, read_range
from manyarms.spaces.variants import Variants
from manyarms.tables.columns import typed
from manyarms.tables.kinds import Kinds
from manyarms.tables.levels import LevelTable, described_lists, read_levels
from manyarms.tables.numbers import check_numbers, read_numbers, with_marks_settled
from manyarms.tables.proteins import WRITTEN, Protein
from manyarms.tables.residues import by_position
from manyarms.tables.sources import read_table
from manyarms.tables.table import UNNAMED, Table, as_text, first, listing


@dataclass(frozen=True, eq=False)
class Factors:
    """Each factor's levels, as values and as they were typed."""

    table: Table
    levels: Mapping[str, list[Any] | Range]
    spellings: Mapping[str, list[str]] = field(default_factory=dict)
    """Of the levels that are not written as they are."""
    notes: tuple[str, ...] = ()
    tables: Mapping[str, LevelTable] = field(default_factory=dict)
    """The molecules or descriptors of some factors' levels."""
    protein: Protein | None = None
    """The protein whose sites are among the factors."""
    mutations: int | None = None
    """At most how many of those may differ from its parent."""

    @property
    def has_ranges(self) -> bool:
        return any(isinstance(levels, Range) for levels in self.levels.values())

    @property
    def decimal_comma(self) -> bool:
        """Whether the sheet's numbers have them. Between semicolons, they are the usual ones."""
        table, marks = self.table, set()
        for name in (name for name, levels in self.levels.items() if isinstance(levels, Range)):
            marks |= {*re.findall(r"\d([.,])\d", " ".join(table.cells[name].drop_nulls()))}
        usual = "," if table.separator == ";" and self.has_ranges else "."
        return table.separator != "," and (table.decimal_mark or max(marks, default=usual)) == ","

    @property
    def kinds(self) -> Kinds:
        return Kinds(tables=self.tables, proteins=(self.protein,) if self.protein else ())

    @property
    def molecule_columns(self) -> list[str]:
        return [table.molecule for table in self.tables.values() if table.molecule]

    @property
    def columns(self) -> set[str]:
        """Those that may name a combination in a file of results."""
        return {*self.levels, *self.molecule_columns, *self.naming, *self._written}

    @property
    def constants(self) -> pl.DataFrame:
        """One row, of the factors that have only one level."""
        return pl.DataFrame(
            {name: it for name, it in self.levels.items() if isinstance(it, list) and len(it) == 1}
        )

    @property
    def naming(self) -> list[str]:
        """The columns of `cells` that tell a person which combination it is."""
        return ["mutations"] if self._written else [*self.levels]

    @property
    def _written(self) -> tuple[str, ...]:
        return WRITTEN if self.protein and self.protein.parent else ()

    def grid(self, where: str | None = None) -> Grid:
        if self.protein and self.protein.parent:
            return Variants(self.protein.sequence, self.protein.positions, self.mutations)
        return Grid({name: self.tables.get(name, it) for name, it in self.levels.items()}, where)

    def match(self, results: Table) -> tuple[list[dict[str, Any]], pl.DataFrame]:
        """The combination in each row of `results`, on the grid or not, and its cells as typed."""
        results, values = self._respelled(results), {}
        faults: dict[int, list[str]] = {}
        for name, levels in self.levels.items():
            values[name] = self._values(results, name)
            known = [] if isinstance(levels, Range) else levels
            described = self.tables.get(name)
            texts = () if described and described.molecule == name else [*map(str, known)]
            new = {it for it in {*values[name]} - {*known} if not isinstance(it, Real)}
            why = {cell: why_no_level(name, cell, texts) for cell in new}
            for row, cell in enumerate(values[name]) if any(why.values()) else ():
                if fault := why.get(cell):
                    faults.setdefault(row, []).append(fault)
        if lost := sorted(faults):
            named = [listing(faults[row]) for row in lost[:10]]
            raise unmatched(results, np.array(lost), named, self.table.name)
        cells = pl.DataFrame({name: results.cells[results.column(name)] for name in self.levels})
        rows = zip(*values.values(), strict=True)
        return [dict(zip(values, row, strict=True)) for row in rows], cells

    def as_tested(
        self, results: Table, combinations: Sequence[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        """Each row's combination, with the row's own value wherever it has filled a cell."""
        results, tested = self._respelled(results), [*map(dict, combinations)]
        for name in self.levels:
            if column := results.find(name):
                values = self._values(results, name)
                for row in results.cells[column].is_not_null().arg_true():
                    tested[row][name] = values[row]
        return tested

    def cells(self, combinations: Sequence[dict[str, Any]]) -> pl.DataFrame:
        """Combinations as rows, spelt as in the files, each level with its molecule."""
        columns: dict[str, Any] = {}
        mark = "," if self.decimal_comma else "."
        for name, levels in self.levels.items():
            own = [combination[name] for combination in combinations]
            if isinstance(levels, Range):
                columns[name] = [
                    f"{Decimal(str(it)).normalize():f}".replace(".", mark) for it in own
                ]
                continue
            spelt = dict(zip(levels, self.spellings.get(name, levels), strict=True))
            columns[name] = [spelt[level] for level in own]
            if (table := self.tables.get(name)) and table.molecule not in (None, name):
                smiles = dict(zip(table.names, table.smiles or (), strict=True))
                columns[table.molecule or ""] = [smiles[level] or None for level in own]
        cells = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
        return (
            self.protein.written(cells).hstack(cells) if self.protein and self._written else cells
        )

    def _respelled(self, results: Table) -> Table:
        """With each level under its name, where a molecule or a protein's variant gives it."""
        others = [name for name in self.levels if name not in self.kinds.site_names]
        results = self.kinds.respelled(results, others)
        for name, table in self.tables.items():
            if table.molecule not in (None, name) and (given := results.find(table.molecule or "")):
                self._check_molecules(results, name, given)
        return results

    def _check_molecules(self, results: Table, name: str, column: str) -> None:
        """Refuse a row that names one level, and has the molecule of another."""
        table, known = self.tables[name], {*self.tables[name].names}
        named = table.find(as_text(results.cells[column]).fill_null("").to_list())
        for row, (theirs, level) in enumerate(zip(named, self._values(results, name), strict=True)):
            if theirs in known and level in known and theirs != level:
                raise InputError(
                    f"{results.place(row, column)} is the molecule of {theirs!r}, but {name} is "
                    f"{level!r}. Correct one of the two."
                )

    def _values(self, results: Table, name: str) -> list[Any]:
        """Each row's level, or else its own number or text, or None."""
        levels = self.levels[name]
        if isinstance(levels, Range) or all(isinstance(level, Real) for level in levels):
            settled = with_marks_settled(results, [name], lambda _, it: _has_any(levels, it))
            shown = read_numbers(settled, name, blanks=True)
            own = [None if number != number else number for number in shown.tolist()]
            if isinstance(levels, Range):
                return own
            numbers = np.array(levels, float)
            order = np.argsort(numbers)
            nearest = order[np.searchsorted((numbers[order][1:] + numbers[order][:-1]) / 2, shown)]
            places = np.where(close(numbers[nearest], shown, np.abs(numbers).max()), nearest, -1)
        else:
            cells = results.cells[results.column(name)]
            own = as_text(cells).to_list()
            places = match_levels(cells, ["" if it is None else str(it) for it in levels])
        return [levels[at] if at >= 0 else it for at, it in zip(places.tolist(), own, strict=True)]


def _has_any(levels: Range | Sequence[Any], numbers: Floats) -> bool:
    if isinstance(levels, Range):
        return bool(((levels.low <= numbers) & (numbers <= levels.high)).any())
    return bool(np.isin(numbers, levels).any())


def read_factors(
    source: Any,
    reward: str | Sequence[str],
    *,
    id: str | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    levels: Mapping[str, Any] | None = None,
) -> Factors:
    """Read the levels or the range under each column's name. Columns may differ in length.

    Each file in `levels` describes a column's levels, or else lists those of another factor.
    `source` is None if they list them all. `reward` names the outcomes.
    """
    if id is not None:
        raise InputError("the combinations of a grid have no ids; leave the id out")
    table = Table(pl.DataFrame(), "the grid")
    if source is not None:
        table = read_table(source, features or ())
    outcomes = [*filter(None, map(table.find, [reward] if isinstance(reward, str) else reward))]
    for own in (name for name in outcomes if table.cells[name].count()):
        raise InputError(
            f"{table.name} has values under {own!r}, but a grid's table lists levels only. "
            "Give the results in a file of their own."
        )
    skipped = {*outcomes, *table.columns(ignore)}
    names = table.columns(features or ()) or [
        name for name in table.cells.columns if name not in skipped and not name.startswith(UNNAMED)
    ]
    files = {table.find(name) or name: file for name, file in (levels or {}).items()}
    stated = {table.column(name): kind for name, kind in (kinds or {}).items()}
    found: dict[str, Any] = {}
    spellings, notes = {}, list(table.notes)
    frame, mixed = typed(table)
    for name in names:
        if name in files and not table.cells[name].count():
            continue
        is_text = name in files or stated.get(name, "number") != "number"
        if not is_text and (span := _range(table, name)):
            found[name] = span
            continue
        values = table.cells[name] if is_text else frame[name]
        if stated.get(name) == "number":
            values = pl.Series(name, read_numbers(table, name, blanks=True), nan_to_null=True)
        elif name in mixed and not is_text:
            place, cell = table.place(mixed[name]), table.cells[name][mixed[name]]
            notes.append(f"Read {name} as categories, because {place} has {cell!r}.")
        found[name], spellings[name] = _listed(table, as_text(values) if is_text else values)
    lists = {name: it for name, it in found.items() if isinstance(it, list)}
    tables = described_lists({k: v for k, v in lists.items() if stated.get(k) != "category"})
    for name, file in files.items():
        tables[name] = _level_table(file, name, lists.get(name), tables.get(name))
        found[name] = [*tables[name].names]
        notes += tables[name].notes
    if not found:
        raise InputError(f"{table.name} lists no factor")
    notes.append(_describe(found))
    return Factors(table, found, spellings, tuple(notes), tables, _protein(tables))


def of_variants(parent: str, sites: str, mutations: int | None) -> Factors:
    """Any amino acid at each of a protein's sites."""
    protein = Protein.of_parent(parent, sites)
    levels = {name: [*AMINO_ACIDS] for name in protein.site_names}
    table = Table(pl.DataFrame(), "the variants")
    return Factors(table, levels, {}, (_describe(levels),), {}, protein, mutations)


def of_grid(grid: Grid, name: str) -> Factors:
    """The factors of a grid that is made already. Messages call it `name`."""
    tables = {factor: it for factor, it in grid.sources.items() if isinstance(it, LevelTable)}
    protein = _protein(tables)
    if isinstance(grid, Variants):
        tables, protein = {}, Protein.of_parent(grid.parent, grid.sites)
    return Factors(Table(pl.DataFrame(), name), grid.factors, tables=tables, protein=protein)


def _range(table: Table, name: str) -> Range | None:
    """The range that a column holds. Among several levels, `20-80` is a name, as of a mesh size."""
    cells = as_text(table.cells[name])
    meant = cells.is_not_null() if cells.count() == 1 else cells.str.contains(r"\d ?\.\.")
    if not meant.any():
        return None
    row = first(meant)
    try:
        span = read_range(cells[row])
    except InputError as error:
        raise InputError(f"{table.place(row, name)}: {error}") from None
    if span is not None and cells.drop_nulls().n_unique() > 1:
        raise InputError(
            f"{table.place(row, name)} is a range, but the column has other levels too. Keep one "
            "range, or list the levels."
        )
    return span


def _listed(table: Table, values: pl.Series) -> tuple[list[Any], list[str]]:
    """A column's distinct levels, and how each was typed."""
    cells = as_text(table.cells[values.name])
    if not values.dtype.is_numeric():
        values = as_text(values)
    if values.count() < cells.count():  # a level such as `none`
        values = cells
    if values.dtype.is_numeric():
        check_numbers(table, values, blanks=True)
    keys = values
    if values.dtype.is_float():
        amounts = values.fill_null(0).to_numpy()[:, None]
        steps = unrounder(amounts)(amounts)
        keys = pl.Series(steps[:, 0]).set(values.is_null(), None)
    distinct = keys.is_first_distinct() & values.is_not_null()
    if not distinct.any():
        raise InputError(f"{table.name} lists no level under {values.name!r}")
    return values.filter(distinct).to_list(), cells.filter(distinct).to_list()


def _level_table(
    file: Any, name: str, listed: list[str] | None, known: LevelTable | None
) -> LevelTable:
    """A file's rows, or only those for the `listed` levels, with its SMILES as `NAME_smiles`."""
    if listed is None:
        read = read_levels(file, name)
    else:
        own = pl.DataFrame({name: listed})
        read = read_levels(file, name, known or LevelTable(own))
        read = replace(read, frame=own.join(read.frame, name, "left", maintain_order="left"))
    if read.molecule in (None, name):
        return read
    column = f"{name}_smiles"
    return replace(read, frame=read.frame.rename({read.molecule or "": column}), molecule=column)


def _protein(tables: Mapping[str, LevelTable]) -> Protein | None:
    """The protein whose sites a sheet lists, so that results may give variants in another form."""
    if not (sites := [name for name, table in tables.items() if table.residues]):
        return None
    names, positions = by_position(sites)
    return Protein((*names,), (*names,), (*positions,), numbered=positions[-1] > len(positions))


def _describe(levels: Mapping[str, list[Any] | Range]) -> str:
    def size(each: list[Any] | Range) -> str:
        if isinstance(each, Range):
            return f"from {each.low} to {each.high}"
        return f"{len(each):,} {'levels' if isinstance(each[0], str) else 'numbers'}"

    return f"Factors: {listing((f'{name} ({size(each)})' for name, each in levels.items()), 20)}."
