"""What is known of a category's levels: descriptors, molecules, or that they are amino acids."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.errors import InputError
from manyarms.features import molecules
from manyarms.features.proteins import likeness
from manyarms.protocols import Description, SparseRows
from manyarms.tables import columns, selection
from manyarms.tables.molecules import are_smiles, holds_smiles, read_fingerprints, smiles_cells
from manyarms.tables.numbers import parse_numbers
from manyarms.tables.protein_signs import site_columns
from manyarms.tables.sources import read_table
from manyarms.tables.spelling import near_miss
from manyarms.tables.table import UNNAMED, Table, as_text, first, listing, loosely
from manyarms.wording import counted

_CHECKED_LEVELS = 200


@dataclass(frozen=True, eq=False)
class LevelTable:
    """A row for each level: its name, then any descriptors as floats and any SMILES."""

    frame: pl.DataFrame
    molecule: str | None = None
    """The column of SMILES, which may be that of the names."""
    residues: bool = False
    """Whether the levels are amino acids."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, plain: Mapping[str, Any]) -> Self:
        return cls(plain["frame"], plain["molecule"], plain["residues"])

    def plain(self) -> dict[str, Any]:
        return {"frame": self.frame, "molecule": self.molecule, "residues": self.residues}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.frame.to_series().fill_null(""))

    @property
    def smiles(self) -> tuple[str, ...] | None:
        """That of each name, or "" where it has no molecule."""
        if self.molecule is None:
            return None
        return tuple(smiles_cells(self.frame[self.molecule]).fill_null(""))

    def describe(self, levels: Sequence[str] | None = None) -> Description | None:
        """Of these levels, or else of `names`. A level without a row is not described."""
        if self.residues:
            return Description(likeness=likeness(self.names if levels is None else levels))
        rows = np.array(
            [self._rows.get(it, -1) for it in (self.names if levels is None else levels)]
        )
        numbers = fingerprints = None
        if (floats := self.frame.select(pl.col(pl.Float64))).width:
            numbers = np.where(rows[:, None] < 0, np.nan, floats.to_numpy()[rows])
        if self.molecule is not None and molecules.has_rdkit():
            fingerprints = self._fingerprints[rows]
        return None if numbers is fingerprints else Description(numbers, fingerprints)

    def find(self, cells: Sequence[str]) -> list[str]:
        """The cells, with each one that spells a level's molecule replaced by that level's name."""
        strange = [cell for cell in dict.fromkeys(cells) if cell and cell not in self._rows]
        if not strange or self.molecule is None:
            return [*cells]
        keys = zip(strange, molecules.canonical(strange), strict=True)
        names = {cell: self.names[self._by_key[key]] for cell, key in keys if key in self._by_key}
        return [names.get(cell, cell) for cell in cells]

    def extended(self, table: Table) -> "LevelTable":
        """With what a table's own columns say of the levels that have no row yet."""
        factor = self.frame.columns[0]
        shared = [name for name in self.frame.columns if name in table.cells.columns]
        names = as_text(table.cells[factor]).fill_null("")
        is_new = ~names.is_in(self.frame[factor].implode()) & names.is_first_distinct()
        if not is_new.any() or (shared == [factor] and self.molecule != factor):
            return self
        molecule = self.molecule if self.molecule in shared else None
        new = table.take(np.flatnonzero(is_new.to_numpy()))
        more = own_levels(
            new, factor, molecule, [it for it in shared if it not in (factor, molecule)]
        )
        return replace(self, frame=pl.concat([self.frame, more.frame], how="diagonal"))

    def joined(self, other: "LevelTable") -> "LevelTable":
        """With the columns that only `other` has. Its molecules count if there are none here."""
        factor, molecule = self.frame.columns[0], self.molecule or other.molecule
        unused = {*self.frame.columns, None if molecule == other.molecule else other.molecule}
        more = other.frame.select(factor, *(it for it in other.frame.columns if it not in unused))
        frame = self.frame.join(more, factor, "full", coalesce=True, maintain_order="left_right")
        return replace(self, frame=frame, molecule=molecule)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    @cached_property
    def _by_key(self) -> dict[str | None, int]:
        keys = molecules.canonical(self.smiles or ())
        places = _unique_places(keys)
        return {it: places[key] for it, key in molecules.spellings(keys).items() if key in places}

    @cached_property
    def _fingerprints(self) -> SparseRows:
        """With an empty row at the end, for a level that has none."""
        return molecules.fingerprints([*(self.smiles or ()), None]).rows()


def own_levels(
    table: Table, factor: str, molecule: str | None, numbers: Sequence[str] = ()
) -> LevelTable:
    """From the columns beside a category, which are the same in all the rows of a level."""
    names = as_text(table.cells[factor]).fill_null("")
    firsts = table.take(np.flatnonzero(names.is_first_distinct().to_numpy()))
    return _checked(firsts, names.unique(maintain_order=True), molecule, _floats(firsts, numbers))


def described_lists(factors: Mapping[str, Sequence[Any]]) -> dict[str, LevelTable]:
    """Of these lists of levels, those that are SMILES or the amino acids at a site."""
    texts = {name: [*levels] for name, levels in factors.items() if {*map(type, levels)} == {str}}
    sites, found = site_columns(texts), {}
    for name, levels in texts.items():
        table = Table(pl.DataFrame({name: levels}), "the levels")
        if name in sites:
            found[name] = LevelTable(table.cells, residues=True)
        elif are_smiles(levels[:_CHECKED_LEVELS], name) and molecules.has_rdkit():
            found[name] = own_levels(table, name, name)
    return found


def read_levels(source: Any, factor: str, known: LevelTable | None = None) -> LevelTable:
    """Read a frame or file with a row for each level of a factor.

    The first column names the levels, unless it is a file's SMILES with names beside them. If the
    levels are `known` already, it is whichever column matches them, by name or by molecule.
    """
    if isinstance(source, LevelTable):
        return source
    table = read_table(source)
    if len(table) == 0:
        raise InputError(f"{table.name} has no rows, so it gives no levels of {factor}")
    limits.check_limit(f"levels in {table.name}", len(table), limits.LEVELS)
    molecule = next((column.name for column in table.cells if holds_smiles(column)), None)
    if known is None:
        key, names = _listed(table)
    else:
        key, names = _matched(table, molecule, known)
    numbers = _descriptors(table, {key, molecule})
    if molecule is not None and not numbers and not molecules.has_rdkit():
        read_fingerprints(table, molecule)  # refuses, with the line that installs RDKit
    read = _distinct(table, _checked(table, names.alias(factor), molecule, numbers))
    if not numbers and molecule is None:
        if known is not None:
            raise InputError(
                f"{table.name} has no numbers or SMILES that describe {factor}. Add some."
            )
        return described_lists({factor: read.names}).get(factor, read)
    lacking = [name for name in (known.names if known else ()) if name and name not in read._rows]
    return replace(read, notes=(_note(table.name, read, lacking),))


def describing(read: LevelTable) -> str:
    """Such as "its molecules and 12 descriptors"."""
    count = read.frame.select(pl.col(pl.Float64)).width
    has_molecules = read.molecule is not None and molecules.has_rdkit()
    parts = ["its molecules" * has_molecules, counted(count, "descriptor") * (count > 0)]
    return " and ".join(filter(None, parts))


def _note(source: str, read: LevelTable, lacking: Sequence[str]) -> str:
    source = "" if source == Table.name else f" in {source}"
    rest = f"; there is no row for {listing(lacking, 5)}" if lacking else ""
    return f"Described {read.frame.columns[0]} by {describing(read)}{source}{rest}."


def _checked(
    table: Table, names: pl.Series, molecule: str | None, numbers: Sequence[pl.Series]
) -> LevelTable:
    """A table of levels whose molecules all parse."""
    parts = {column.name: column for column in numbers if column.name != names.name}
    source = molecule
    if molecule is not None and not as_text(table.cells[molecule]).fill_null("").equals(names):
        molecule = f"{molecule}_smiles" if molecule == names.name else molecule
        parts[molecule] = smiles_cells(table.cells[source or ""]).alias(molecule)
    elif molecule is not None:
        molecule = names.name
    read = LevelTable(pl.DataFrame([names, *parts.values()]), molecule)
    if source is not None and molecules.has_rdkit():
        is_empty = np.diff(read._fingerprints.indptr)[:-1] == 0
        if any(text for text, empty in zip(read.smiles or (), is_empty, strict=True) if empty):
            read_fingerprints(table, source)  # names the row
    return read


def _distinct(table: Table, read: LevelTable) -> LevelTable:
    """Without unnamed rows and repeats. Two that describe one level differently are refused."""
    names = read.frame.to_series()
    if names.n_unique() == len(names) and "" not in names:
        return read
    kept = read.frame.hash_rows().is_first_distinct() & (names != "")
    if (clash := kept & ~names.is_first_distinct()).any():
        row = first(clash)
        raise InputError(
            f"{table.place(row)} describes {names[row]!r}, and so does row "
            f"{table.line(first(names == names[row]))}. Keep one of them."
        )
    return replace(read, frame=read.frame.filter(kept))


def _listed(table: Table) -> tuple[str, pl.Series]:
    """The column that names the levels, and those names."""
    titled = [name for name in table.cells.columns if not name.lower().startswith(UNNAMED[:-1])]
    start = table.cells.to_series()
    is_count = as_text(start).str.contains(r"^\d+$").all()
    key = table.index or (titled[0] if titled and is_count else start.name)
    label = next(filter(selection.names_a_label, table.cells.columns[1:]), None)
    if key == start.name and label and table.lines is not None and holds_smiles(start):
        # A name that is missing, or that several molecules have, is completed by the SMILES.
        name, smiles = pl.first().cast(pl.String), pl.last()
        is_own = name.is_not_null() & (smiles.n_unique().over(name) == 1)
        both = pl.concat_str(name, smiles, separator=" ", ignore_nulls=True)
        named = table.cells.select(label, key).select(pl.when(is_own).then(name).otherwise(both))
        return label, named.to_series()
    names = as_text(table.cells[key])
    if names.has_nulls():
        raise InputError(f"{table.place(first(names.is_null()), key)} is empty. Name the level.")
    return key, names


def _matched(table: Table, molecule: str | None, known: LevelTable) -> tuple[str, pl.Series]:
    """The column that matches most known levels, and its cells as those levels are spelt."""
    factor, levels = known.frame.columns[0], [name for name in known.names if name]
    loose = _unique_places([*map(_loose, levels)])

    def by_name(cell: str) -> str | None:
        at = loose.get(_loose(cell))
        return cell if cell in known._rows else None if at is None else levels[at]

    def is_key(column: pl.Series) -> bool:
        is_named = column.name in (table.cells.columns[0], table.find(factor))
        is_text = (
            columns.is_category(column.dtype)
            and not as_text(column).str.contains(r"^[-+.\d]").all()
        )
        return not column.dtype.is_nested() and (
            is_named or is_text or selection.names_a_label(column.name)
        )

    texts = {c.name: as_text(c).fill_null("").to_list() for c in table.cells if is_key(c)}
    found = {name: [by_name(cell) if cell else None for cell in texts[name]] for name in texts}
    key = max(found, key=lambda name: (len({*found[name]} - {None}), name == table.find(factor)))
    names = found[key]
    if molecule is not None and known.molecule is not None:
        keys = molecules.canonical(smiles_cells(table.cells[molecule]).to_list())
        same = [known.names[known._by_key[it]] if it in known._by_key else None for it in keys]
        key, taken = (key if any(names) and known.molecule != factor else molecule), {*names}
        names = [a or (None if b in taken else b) for a, b in zip(names, same, strict=True)]
    if not any(names):
        raise InputError(
            f"no column of {table.name} names a level of {factor}, such as {listing(levels, 3)}. "
            "Give it a row for each level, with the names in its first column."
        )
    cells = as_text(table.cells[key]).fill_null("").to_list()
    spare = {cell: row for row, cell in enumerate(cells) if cell and names[row] is None}
    lacking = [] if key == molecule else sorted({*levels} - {*names})[:_CHECKED_LEVELS]
    for level in lacking:
        if (slip := near_miss(level, spare)) is not None:
            raise InputError(
                f"{table.place(spare[slip], key)}: {slip!r} could be a slip for {level!r}, which "
                "has no row. Spell them alike, or add a row for each."
            )
    return key, pl.Series([name or cell for name, cell in zip(names, cells, strict=True)])


def _loose(name: str) -> str:
    return re.sub(r"^(\d+)\.0$", r"\1", loosely(name))


def _unique_places(keys: Sequence[str | None]) -> dict[str | None, int]:
    counts = Counter(keys)
    return {key: at for at, key in enumerate(keys) if key and counts[key] == 1}


def _descriptors(table: Table, others: set[str | None]) -> list[pl.Series]:
    """The columns of numbers that vary, and a 0 or 1 for each class that levels share."""
    cells = table.cells.drop(filter(None, others))
    frame, mixed = columns.typed(replace(table, cells=cells, untyped=True))
    found = _floats(
        replace(table, cells=frame), [it for it in mixed if not selection.names_a_label(it)]
    )
    for column in frame.drop(mixed):
        is_label = selection.names_a_label(column.name) or selection.is_bookkeeping(column.name)
        if is_label and (selection.is_whole(column) or not column.dtype.is_float()):
            continue
        if columns.is_vector(column.dtype):
            matrix = columns.vectors(table, column).T.astype(np.float64)
            found += (pl.Series(f"{column.name}[{at}]", it) for at, it in enumerate(matrix))
        elif columns.is_number(column.dtype):
            found.append(column.cast(pl.Float64))
        elif columns.is_category(column.dtype) and 2 * column.n_unique() <= min(len(column), 40):
            classes = column.drop_nulls().unique(maintain_order=True)
            found += (
                (column == it).cast(pl.Float64).alias(f"{column.name} = {it}") for it in classes
            )
    finite = _finite(found)
    varied = finite.select(pl.all().max() > pl.all().min()).row(0) if found else ()
    return [column for column, is_varied in zip(finite, varied, strict=True) if is_varied]


def _floats(table: Table, names: Sequence[str]) -> list[pl.Series]:
    """Columns as floats, with null for any cell that is no usable number."""
    frame = columns.typed(table, keep={*table.cells.columns} - {*names})[0]
    numbers = (
        it if it.dtype.is_numeric() else parse_numbers(table, it.name).values
        for it in map(frame.get_column, names)
    )
    return _finite([it.cast(pl.Float64) for it in numbers]).get_columns()


def _finite(numbers: Sequence[pl.Series]) -> pl.DataFrame:
    frame = pl.DataFrame(numbers)
    return frame.select(pl.when(pl.all().abs() <= limits.MAGNITUDE).then(pl.all()))
