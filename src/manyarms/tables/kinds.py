"""Which columns are molecules, proteins and described levels, and the features that they give."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from manyarms.features import molecules
from manyarms.features.proteins import likeness
from manyarms.protocols import Bools, Description, SparseBlock, SparseRows
from manyarms.tables.levels import LevelTable
from manyarms.tables.molecules import read_fingerprints
from manyarms.tables.proteins import Protein
from manyarms.tables.table import Table, as_text


@dataclass(frozen=True, eq=False)
class Kinds:
    """What was found of a table's columns, so that later rows are read in the same way."""

    libraries: tuple[str, ...] = ()
    """Columns of mostly distinct molecules. They are sparse blocks, and no categories."""
    tables: Mapping[str, LevelTable] = field(default_factory=dict)
    """What is known of the levels of each described category."""
    proteins: tuple[Protein, ...] = ()

    @classmethod
    def of(cls, plain: Mapping[str, Any]) -> Self:
        tables = {table.frame.columns[0]: table for table in map(LevelTable.of, plain["tables"])}
        return cls(
            tuple(plain["libraries"]), tables, tuple(map(Protein.of_plain, plain["proteins"]))
        )

    def plain(self) -> dict[str, Any]:
        """As dicts, lists, text and frames, which `of` takes. It holds no fingerprints."""
        return {
            "libraries": [*self.libraries],
            "tables": [table.plain() for table in self.tables.values()],
            "proteins": [protein.plain() for protein in self.proteins],
        }

    @property
    def molecule_columns(self) -> tuple[str, ...]:
        """The libraries, and the categories whose levels have molecules in `tables`."""
        return (*self.libraries, *(name for name, it in self.tables.items() if it.molecule))

    @property
    def site_names(self) -> tuple[str, ...]:
        return tuple(name for protein in self.proteins for name in protein.site_names)

    @property
    def sparse_blocks(self) -> tuple[SparseBlock, ...]:
        return tuple(block for name in self.libraries for block in molecules.blocks(name))

    def sparse(self, table: Table) -> SparseRows | None:
        """The fingerprints of each row's molecules."""
        parts = [read_fingerprints(table, name) for name in self.libraries]
        if len(parts) < 2:
            return parts[0] if parts else None
        from scipy.sparse import hstack

        return hstack(parts, "csr")

    def descriptions(
        self, names: Sequence[str], levels: Sequence[Sequence[str]]
    ) -> dict[int, Description]:
        """By the place of each category among `names`."""
        sites, found = set(self.site_names), {}
        for at, (name, its) in enumerate(zip(names, levels, strict=True)):
            if name in sites:
                found[at] = Description(likeness=likeness(its))
            elif name in self.tables and (description := self.tables[name].describe(its)):
                found[at] = description
        return found

    def each_protein(self, others: Iterable[str]) -> list[tuple[Protein, list[str]]]:
        """Each protein, with the columns that cannot hold it: `others`, and other proteins'."""
        owned = [*others, *(it for p in self.proteins for it in (*p.columns, *p.site_names))]
        return [(p, [it for it in owned if it not in p.columns]) for p in self.proteins]

    def cut_to_sites(self, table: Table, others: Iterable[str] = ()) -> tuple[Table, Bools]:
        """With each protein as its varied sites alone, and which rows lost a mutation by that."""
        elsewhere = np.zeros(len(table), np.bool_)
        for protein, rest in self.each_protein(others):
            elsewhere |= protein.mutated_elsewhere(table, rest)
            table = protein.only_sites(table, rest)
        return table, elsewhere

    def respelled(self, table: Table, others: Sequence[str] = ()) -> Table:
        """With each protein as its sites, and each level that a molecule gives under its name.

        `others` names the columns that hold neither.
        """
        for protein, rest in self.each_protein(others):
            table = protein.with_sites(table, rest)
        for name, known in self.tables.items():
            own = table.find(name)
            given = None if known.molecule is None else own or table.find(known.molecule)
            if given is not None:
                cells = as_text(table.cells[given])
                spellings = cells.drop_nulls().unique().to_list()
                if (names := known.find(spellings)) != spellings or own is None:
                    named = cells.replace(spellings, names).alias(own or name)
                    table = replace(table, cells=table.cells.with_columns(named))
        return table

    def rows_since(self, earlier: "Kinds") -> dict[str, list[dict[str, Any]]]:
        """The rows that `extended` has added to each table of levels."""
        pairs = ((name, len(it.frame)) for name, it in earlier.tables.items())
        return {name: self.tables[name].frame[count:].to_dicts() for name, count in pairs}

    def with_rows(self, rows: Mapping[str, list[dict[str, Any]]]) -> Self:
        """Add the rows that `rows_since` gave."""
        tables = dict(self.tables)
        for name in filter(rows.get, tables):
            frame = tables[name].frame
            frame = frame.vstack(pl.DataFrame(rows[name], frame.schema))
            tables[name] = replace(tables[name], frame=frame)
        return replace(self, tables=tables)

    def extended(self, table: Table) -> Self:
        """With what these rows say of new levels."""
        return replace(self, tables={name: it.extended(table) for name, it in self.tables.items()})
