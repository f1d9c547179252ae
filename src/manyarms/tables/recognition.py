"""Finding the molecules, proteins and described levels among a table's columns."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.errors import InputError
from manyarms.features import molecules
from manyarms.tables import columns, protein_signs, selection
from manyarms.tables.kinds import Kinds
from manyarms.tables.levels import LevelTable, describing, own_levels, read_levels
from manyarms.tables.molecules import are_smiles, smiles_cells
from manyarms.tables.proteins import Protein, site_column
from manyarms.tables.residues import (
    LETTERS,
    Residues,
    UnevenError,
    by_position,
    read_mutations,
    read_sequences,
    read_sites,
)
from manyarms.tables.table import Table, as_text, listing
from manyarms.wording import counted

KINDS = ("molecule", "protein", "category", "number")
# Repeated molecules are the levels of a category, up to this many.
_FEW_MOLECULES, _CROSSED_MOLECULES = 50, 1000
_PASTED_COLUMNS = 10


class _Form(NamedTuple):
    """One way in which a table writes a protein's variants."""

    protein: Protein
    letters: Any
    """varied sites × rows"""


class Recognition:
    """Revises which columns of a table are features, as their kinds are found.

    `named` are the features so far, and `reasons` says why other columns are not. Both change.
    Columns in `spare`, such as the ids, may become features too.
    """

    def __init__(
        self,
        table: Table,
        frame: pl.DataFrame,
        named: list[str],
        reasons: dict[str, str],
        spare: Collection[str],
        stated: Mapping[str, str],
    ) -> None:
        self.table, self.frame, self.named, self.reasons = table, frame, named, reasons
        self.kinds, self.notes = Kinds(), list[str]()
        self.sites: dict[str, list[pl.Series]] = {}
        """The categories that take the place of each column of a protein."""
        self._stated, self._needed, pool = stated, {*stated}, {*named, *spare}
        self._values = {
            column.name: selection.some_values(as_text(table.cells[column.name]))
            for column in frame
            if column.name in pool
            and (
                stated[column.name] in ("molecule", "protein")
                if column.name in stated
                else columns.is_category(column.dtype)
            )
        }
        self._smiles = [
            name
            for name, texts in self._values.items()
            if stated.get(name) == "molecule" or (name not in stated and are_smiles(texts, name))
        ]

    def use(self, name: str) -> None:
        """Make a column a feature, in the place of any that only renames it."""
        twin = self.reasons.pop(name, "").removeprefix(selection.SAME)
        self._needed.add(name)
        if twin in self.named and twin not in self._needed:
            self.named[self.named.index(twin)] = name
            self._leave(twin, f"{selection.SAME}{name}")
        elif name not in self.named:
            later = self.frame.columns[self.frame.get_column_index(name) :]
            self.named.insert(sum(it not in later for it in self.named), name)

    def find_proteins(
        self, parent: str | os.PathLike[str] | None, described: Collection[str]
    ) -> None:
        """Put a category for each varied site in the place of each protein's columns."""
        same: dict[bytes, list[_Form]] = {}
        for form in self._forms({*described, *self._smiles}):
            same.setdefault(form.letters.tobytes(), []).append(form)
        proteins = [self._use_protein(forms) for forms in same.values()]
        if parent is not None:
            if len(proteins) != 1:
                raise InputError(
                    f"a parent is given, but {self.table.name} has {len(proteins)} proteins' "
                    "variants. Give one column the kind 'protein'."
                )
            proteins = [proteins[0].with_parent(parent)]
        self.kinds = replace(self.kinds, proteins=tuple(proteins))

    def find_libraries(self, described: Collection[str]) -> None:
        """Make sparse blocks of each column of many molecules."""
        libraries: list[str] = []
        for name in self._smiles:
            if name in described or not self._is_library(name):
                continue
            if twin := next((it for it in libraries if self._same_molecules(it, name)), None):
                self._leave(name, f"{selection.SAME}{twin}")
            else:
                self.use(name)
                libraries.append(name)
        self.kinds = replace(self.kinds, libraries=tuple(libraries))

    def leave_out_names(self) -> None:
        """Leave out what only names molecules or variants, even if some names repeat."""
        kept = {*self._stated, *self._smiles, *self.sites}
        for name in [it for it in self.named if it not in kept]:
            column = self.frame[name]
            if (self.kinds.libraries or self.sites) and selection.numbers_rows(column):
                self._leave(name, selection.LABEL)
            elif self.kinds.libraries and (
                columns.is_category(column.dtype)
                or (selection.names_a_label(name) and selection.is_whole(column))
            ):
                count = column.n_unique()
                if 2 * count > max(column.count(), 8):
                    is_label = count == len(column)
                    self._leave(name, selection.LABEL if is_label else "a name for a molecule")

    def find_descriptions(self, sources: Mapping[str, Any], *, pasted: bool) -> None:
        """Describe categories by their own SMILES, the columns beside them, and `sources`."""
        structures = self._structures() if self._smiles and molecules.has_rdkit() else {}
        if self._smiles and not molecules.has_rdkit():
            self.notes.append(
                f"The molecules in {listing(self._smiles)} are only names without RDKit. To learn "
                f"from their structures: {molecules.INSTALL}."
            )
        numbers = self._pasted() if pasted else {}
        tables: dict[str, LevelTable] = {}
        for name in [it for it in self.named if it in structures or it in numbers or it in sources]:
            molecule = structures.get(name)
            read = own_levels(self.table, name, molecule, numbers.get(name, ()))
            if name in sources:
                read = read_levels(sources[name], name, read).joined(read)
                self.notes += read.notes
            elif name in numbers:
                self.notes.append(f"Described {name} by {describing(read)} beside it.")
            tables[name] = read
        if drawn := [name for name in structures if name not in (*sources, *numbers)]:
            self.notes.append(f"Described the levels of {listing(drawn)} by their molecules.")
        self.kinds = replace(self.kinds, tables=tables)

    def _leave(self, name: str, reason: str) -> None:
        if name in self.named:
            self.named.remove(name)
        self.reasons[name] = reason

    def _is_grouping(self, name: str) -> bool:
        return self.reasons.get(name, "").startswith(selection.FOLLOWS)

    # Proteins

    def _forms(self, others: Collection[str]) -> Iterator[_Form]:
        """Each set of columns that holds variants, those of single sites first."""
        values = {name: texts for name, texts in self._values.items() if name not in others}
        sites = protein_signs.site_columns(values)
        for name in (name for name in values if name in self._stated and name not in sites):
            if all(len(text) == 1 or text.upper() in LETTERS for text in values[name]):
                sites.append(name)
        families: dict[str, list[str]] = {}
        for name in sites:
            families.setdefault(protein_signs.family(name), []).append(name)
        is_numbered = all(len(names) > 1 for names in families.values())
        for names in families.values() if is_numbered else [sites]:
            names, positions = by_position(names)
            yield from _form(read_sites(self.table, names, positions), names, names)
        for name in (name for name in values if name not in sites and not self._is_grouping(name)):
            if (read := self._strings(name, values[name])) is not None:
                if not sites and (names := self._spelt_by(read, values)):
                    own = Residues(tuple(range(1, len(names) + 1)), read.letters[read.varied()])
                    yield from _form(own, names, names)
                stem = f"{name}_"
                while any(self.table.find(f"{stem}{at}") for at in read.positions):
                    stem += "site_"
                yield from _form(read, [name], [f"{stem}{at}" for at in read.positions])

    def _spelt_by(self, read: Residues, values: Mapping[str, Sequence[str]]) -> list[str]:
        """The columns that hold these variants' varied sites, if there is one for each."""
        singles = {
            as_text(self.frame[name]).str.join().item().encode(): name
            for name, texts in values.items()
            if {*map(len, texts)} == {1}
        }
        sites = [site.tobytes() for site in read.letters[read.varied()]] if singles else []
        names = [singles[site] for site in sites if site in singles]
        return names if len({*names}) == len(sites) else []

    def _strings(self, name: str, texts: Sequence[str]) -> Residues | None:
        is_stated = name in self._stated
        if protein_signs.are_mutations(texts, name, expected=is_stated):
            return read_mutations(self.table, name)
        if not (is_stated or protein_signs.are_sequences(texts, name)):
            return None
        try:
            return read_sequences(self.table, name)
        except UnevenError:
            if is_stated or not self._is_known_without_sites(name):
                raise
            return None

    def _is_known_without_sites(self, name: str) -> bool:
        """Whether sequences are a few repeated levels, or other features tell them apart."""
        column, others = self.frame[name], [it for it in self.named if it != name]
        if column.n_unique() <= min(_FEW_MOLECULES, len(column) / 2):
            return True
        return bool(others) and selection.determines(self.frame[others].hash_rows(), column)

    def _use_protein(self, forms: Sequence[_Form]) -> Protein:
        """Use the first of several forms of one protein, with all that the others tell of it."""
        protein, letters = forms[0]
        best = max((it.protein for it in forms), key=lambda it: (it.numbered, len(it.fixed)))
        protein = replace(best, columns=protein.columns, site_names=protein.site_names)
        limits.check_limit(f"varied sites in {self.table.name}", len(letters), limits.COLUMNS)
        is_by_site = protein.site_names[0] in protein.columns
        for name in protein.columns:
            if is_by_site:
                self.reasons.pop(name, None)  # two sites may vary together
            self.use(name)
            self.sites[name] = []
        for name in (name for form in forms[1:] for name in form.protein.columns):
            self._leave(name, f"{selection.SAME}{listing(protein.columns, 4)}")
        lead = min(protein.columns, key=self.named.index)
        self.sites[lead] = [*map(site_column, protein.site_names, letters)]
        varied = counted(len(letters), "varied site")
        self.notes.append(f"Read {listing(protein.columns, 4)} as a protein with {varied}.")
        return protein

    # Molecules

    def _is_library(self, name: str) -> bool:
        cells = smiles_cells(self.frame[name])
        count = cells.drop_nulls().n_unique()
        if count > _CROSSED_MOLECULES or count > (0.5 if count > _FEW_MOLECULES else 0.75) * len(
            cells
        ):
            return True
        others = (self.frame[it] for it in self.named if not self.frame[it].dtype.is_nested())
        return count > _FEW_MOLECULES and all(selection.determines(cells, it) for it in others)

    def _same_molecules(self, one: str, other: str) -> bool:
        rows = self.frame[:: 1 + len(self.frame) // columns.SAMPLE_ROWS]
        keys = [molecules.canonical(smiles_cells(rows[name]).to_list()) for name in (one, other)]
        return keys[0] == keys[1]

    def _categories(self) -> list[str]:
        """The features that are plain categories so far, those with fewest levels first."""
        names = [
            name
            for name in self.named
            if name not in self.sites
            and name not in self.kinds.libraries
            and (columns.is_category(self.frame[name].dtype) or columns.names_a_code(name))
            and self._stated.get(name) not in ("category", "number")
        ]
        return sorted(names, key=lambda name: self.frame[name].n_unique())

    def _structures(self) -> dict[str, str]:
        """The column that holds each category's molecules: itself, or one that follows from it."""
        rest = [name for name in self._smiles if name not in self.kinds.libraries]
        for name in (name for name in rest if name not in self.reasons):
            self.use(name)  # the ids
        found = {name: name for name in rest if name in self.named}
        spare = sorted((name for name in rest if name not in found), key=self._is_grouping)
        categories = self._categories() if spare else []
        for name in spare:
            column = self.frame[name]
            owner = next(
                (it for it in categories if selection.determines(self.frame[it], column)), None
            )
            if owner is not None and owner not in found and column.n_unique() > 1:
                found[owner] = name
                del self.reasons[name]
        return found

    def _pasted(self) -> dict[str, list[str]]:
        """Take out the many columns of numbers that only describe the levels of a category."""
        numeric = [
            name
            for name in self.named
            if columns.is_number(self.frame[name].dtype) and name not in self._stated
        ]
        found = {}
        for name in self._categories() if len(numeric) >= _PASTED_COLUMNS else ():
            if not 1 < self.frame[name].n_unique() <= len(self.frame) / 2:
                continue
            codes = columns.encode(self.frame[name])[1]
            firsts = np.unique(codes, return_index=True)[1][codes]
            own = [it for it in numeric if it != name]
            for rows in (slice(None, None, 1 + len(codes) // columns.SAMPLE_ROWS), slice(None)):
                cells = self.frame[:, own]
                pairs = zip(cells[rows], cells[firsts[rows]], strict=True) if own else ()
                own = [column.name for column, first in pairs if column.equals(first)]
            if (
                len(varied := [it for it in own if self.frame[it].n_unique() > 1])
                >= _PASTED_COLUMNS
            ):
                found[name], taken = varied, set(own)
                numeric = [it for it in numeric if it not in taken]
                self.named[:] = [it for it in self.named if it not in taken]
        return found


def _form(read: Residues, own: Sequence[str], names: Sequence[str]) -> Iterator[_Form]:
    if (varied := read.varied()).any():
        yield _Form(Protein.of_residues(read, own, names), read.letters[varied])


def title_of(names: pl.Series) -> str | None:
    """A header for a bare list of molecules or of variants. None if they are only names."""
    texts = selection.some_values(names) if names.dtype == pl.String else []
    if are_smiles(texts):
        return "smiles"
    is_protein = protein_signs.are_mutations(texts, "") or protein_signs.are_sequences(texts, "")
    return "variant" if is_protein else None


def stated_kinds(table: Table, kinds: Mapping[str, str] | None) -> dict[str, str]:
    """The kinds that the user gave, by the table's own names for the columns."""
    if not isinstance(kinds, Mapping | None):
        raise InputError(f"kinds must be a dict such as {{'smiles': 'molecule'}}, not {kinds!r}")
    for name, kind in (kinds or {}).items():
        if kind not in KINDS:
            raise InputError(f"the kind of {name!r} must be one of {listing(KINDS)}, not {kind!r}")
    return {table.column(name): kind for name, kind in (kinds or {}).items()}


def level_sources(
    table: Table, levels: Mapping[str, Any] | None, stated: Mapping[str, str]
) -> dict[str, Any]:
    """The frames or files that describe levels, by the table's own names for the columns."""
    if not isinstance(levels, Mapping | None):
        raise InputError(f"levels must be a dict of a frame or path by factor, not {levels!r}")
    sources = {table.column(name): source for name, source in (levels or {}).items()}
    for name in (name for name in sources if stated.get(name) in ("protein", "number")):
        raise InputError(f"{name!r} has levels, so it cannot be a {stated[name]}. Give only one.")
    return sources
