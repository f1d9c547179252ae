"""A protein's varied sites, to which variants in any form can be brought."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms import limits
from manyarms.errors import InputError
from manyarms.features.proteins import AMINO_ACIDS
from manyarms.protocols import Bools
from manyarms.tables import protein_signs as signs
from manyarms.tables.columns import is_category
from manyarms.tables.residues import (
    Residues,
    by_position,
    read_mutations,
    read_sequences,
    read_sites,
)
from manyarms.tables.selection import is_bookkeeping, some_values
from manyarms.tables.sources import read_table
from manyarms.tables.table import Table, listing

# A residue that this share of the variants have is taken for the parent's.
_CONSENSUS = 2 / 3
ELSEWHERE = "mutations at other sites"
"""The related task of variants that are mutated where no candidate varies."""
WRITTEN = ("mutations", "sequence")
"""The columns in which a plate spells out the variants of a parent."""


class _Variants(NamedTuple):
    """A table's rows, placed on a protein's varied sites."""

    column: str
    """Where they are written, or the first such column."""
    letters: NDArray[np.uint8]
    """varied sites × rows"""
    elsewhere: dict[int, str]
    """For each row that is mutated at another site, one such mutation."""


@dataclass(frozen=True)
class Protein:
    """The sites at which variants differ, and what is known of the rest."""

    columns: tuple[str, ...]
    """The table's own: one of sequences or of mutations, or one for each site."""
    site_names: tuple[str, ...]
    """The category of each varied site, by position."""
    positions: tuple[int, ...]
    fixed: Mapping[int, str] = field(default_factory=dict)
    """The residue that every variant has at other positions."""
    parent: Mapping[int, str] = field(default_factory=dict)
    numbered: bool = True
    """Whether positions are those of the whole protein. In `VDGV` they only give an order."""

    @classmethod
    def of_residues(cls, read: Residues, columns: Sequence[str], names: Sequence[str]) -> Self:
        """Of a table's rows. `names` has one for each of their positions, varied or not."""
        varied, parent = read.varied(), dict(read.parent)
        for at, letters in zip(read.positions, read.letters, strict=True):
            if not read.parent and (counts := np.bincount(letters)).max() > _CONSENSUS * len(
                letters
            ):
                parent[at] = chr(counts.argmax())
        sites, others = np.flatnonzero(varied).tolist(), np.flatnonzero(~varied).tolist()
        return cls(
            tuple(columns),
            tuple(names[site] for site in sites),
            tuple(read.positions[site] for site in sites),
            {read.positions[site]: chr(read.letters[site, 0]) for site in others},
            parent,
            bool(read.parent) or read.positions != tuple(range(1, len(names) + 1)),
        )

    @classmethod
    def of_parent(cls, parent: str | os.PathLike[str], sites: str | Iterable[int | str]) -> Self:
        """Of a sequence or FASTA file, and sites such as `[39, "D40"]` or `"39-41,54"`."""
        whole = read_parent(parent)
        positions = _positions(sites, whole)
        names = tuple(f"{whole[at]}{at}" for at in positions)
        fixed = {at: letter for at, letter in whole.items() if at not in positions}
        return cls(names, names, positions, fixed, whole)

    @classmethod
    def of_plain(cls, plain: Mapping[str, Any]) -> Self:
        columns, names, positions = (tuple(plain[key]) for key in ("columns", "sites", "positions"))
        fixed, parent = (dict(zip(*plain[key], strict=True)) for key in ("fixed", "parent"))
        return cls(columns, names, positions, fixed, parent, plain["numbered"])

    def plain(self) -> dict[str, Any]:
        return {
            "columns": [*self.columns],
            "sites": [*self.site_names],
            "positions": [*self.positions],
            "fixed": [[*self.fixed], "".join(self.fixed.values())],
            "parent": [[*self.parent], "".join(self.parent.values())],
            "numbered": self.numbered,
        }

    def with_parent(self, parent: str | os.PathLike[str]) -> Self:
        """With the whole parent known, which must agree with the table."""
        whole, places = read_parent(parent), self._places
        is_aligned = places[-1] <= len(whole) if self.numbered else len(places) == len(whole)
        if not is_aligned:
            raise InputError(
                f"the parent has {len(whole):,} residues, and {listing(self.columns)} cannot be "
                "placed on it. Write the parent as the variants are written."
            )
        for at in (at for at in self.parent if self.numbered and self.parent[at] != whole[at]):
            raise InputError(
                f"the parent has {whole[at]} at {at}, but {listing(self.columns)} has "
                f"{self.parent[at]}{at}. Number both from the same residue."
            )
        rest = {at: letter for at, letter in whole.items() if at not in self.positions}
        return replace(self, parent=whole, fixed={**rest, **self.fixed})

    def with_sites(self, table: Table, others: Iterable[str] = ()) -> Table:
        """The table with a column for each varied site, from variants in any form.

        It is unchanged if it holds none. `others` names columns that mean something else. A
        mutation at any other site would be lost, so it is refused.
        """
        forms = self._forms(table, others)
        for name, _, elsewhere in forms:
            for row in sorted(elsewhere)[:1]:
                raise InputError(
                    f"{table.place(row, name)} has {elsewhere[row]}, at a site where no candidate "
                    "varies. Add that site or this variant to the candidates; or leave that "
                    "mutation out, and give the result as one of a related task."
                )
        return self._as_sites(table, forms)

    def mutated_elsewhere(self, table: Table, others: Iterable[str] = ()) -> Bools:
        """Which rows have a mutation at a site where no candidate varies."""
        rows = [row for form in self._forms(table, others) for row in form.elsewhere]
        return np.isin(np.arange(len(table)), rows)

    def only_sites(self, table: Table, others: Iterable[str] = ()) -> Table:
        """The table with its variants cut down to the varied sites."""
        forms = self._forms(table, others)
        whole = [form.column for form in forms if not self._is_site(table, form.column)]
        return self._as_sites(replace(table, cells=table.cells.drop(whole)), forms)

    def _is_site(self, table: Table, column: str) -> bool:
        return column in map(table.find, self.site_names)

    def _as_sites(self, table: Table, forms: Sequence[_Variants]) -> Table:
        if not forms:
            return table
        names = [table.find(name) or name for name in self.site_names]
        sites = [it.cast(pl.String) for it in map(site_column, names, forms[0].letters)]
        return replace(table, cells=table.cells.with_columns(sites))

    def _forms(self, table: Table, others: Iterable[str]) -> list[_Variants]:
        """The best form that the table has, then a plate's others, which must agree with it."""
        best = self._read(table, {*filter(None, map(table.find, others))}) if len(table) else None
        if best is None:
            return []
        forms, is_plate = (
            [best],
            self._is_site(table, best.column) and self.columns == self.site_names,
        )
        for name in filter(None, map(table.find, WRITTEN if is_plate and self.fixed else ())):
            rows = np.flatnonzero(table.cells[name].is_not_null())
            alone = replace(table, cells=table.cells.select(name)).take(rows)
            for _, letters, elsewhere in self._forms(alone, ()):
                for row in rows[(letters != best.letters[:, rows]).any(axis=0)][:1]:
                    raise InputError(
                        f"{table.place(row, name)} is not the variant that this row has under "
                        f"{listing(self.site_names, 4)}. Correct one of the two."
                    )
                forms.append(
                    _Variants(name, letters, {int(rows[at]): it for at, it in elsewhere.items()})
                )
        return forms

    def written(self, sites: pl.DataFrame) -> pl.DataFrame:
        """The `mutations` and `sequence` of variants given by their sites. It needs the parent."""
        cells = dict(zip(self.positions, map(pl.col, self.site_names), strict=True))
        changes = [
            pl.when(cell != self.parent[at]).then(f"{self.parent[at]}{at}" + cell)
            for at, cell in cells.items()
        ]
        whole = [cells[at] if at in cells else pl.lit(self.fixed[at]) for at in self._places]
        return sites.cast(dict.fromkeys(self.site_names, pl.String)).select(
            mutations=pl.concat_str(changes, separator=":", ignore_nulls=True).replace("", "WT"),
            sequence=pl.concat_str(whole),
        )

    @property
    def sequence(self) -> str:
        """The parent's, where all of it is known."""
        return "".join(self.parent.values())

    @property
    def _places(self) -> tuple[int, ...]:
        return tuple(sorted([*self.positions, *self.fixed]))

    def _read(self, table: Table, others: set[str]) -> _Variants | None:
        named = [*filter(None, map(table.find, self.site_names))]
        own = [*filter(None, map(table.find, self.columns))]
        if len(named) == len(self.site_names) and any(table.cells[it].count() for it in named):
            is_whole = len(own) == len(self._places)  # with the sites that do not vary
            names, positions = (
                (own, self._places) if is_whole and len(own) > 1 else (named, self.positions)
            )
            return self._placed(table, names[0], read_sites(table, names, positions))
        values = {
            column.name: some_values(column)
            for column in table.cells
            if column.name in own
            or (
                is_category(column.dtype)
                and column.name not in others
                and not is_bookkeeping(column.name)
            )
        }
        worded = [name for name, texts in values.items() if re.search("[A-Z]{2}", "".join(texts))]
        for name in sorted(values, key=lambda name: (name not in own, not signs.is_named(name))):
            texts, is_own = values[name], name in own and len(self.columns) == 1 and not named
            is_meant = is_own or signs.is_named(name)
            fits = all(len(text) in (len(self.positions), len(self._places)) for text in texts)
            # Short strings such as PASS are variants only if nothing else could name the rows.
            is_all = worded == [name] and table.id_column is None
            is_likely = fits and (is_all or (is_meant and len(texts) > 1))
            is_string = signs.are_sequences(texts, name, expected=is_own or is_likely)
            is_two_residues = is_string and fits and not self.numbered  # as WT may be
            if signs.are_mutations(texts, name, expected=is_meant) and not is_two_residues:
                return self._of_mutations(table, name)
            if is_string:
                return self._placed(table, name, read_sequences(table, name))
            if is_own:  # the reader names the row at fault
                return self._of_mutations(table, name)
        names = [] if named else signs.site_columns(values, expected=True)
        if len(names) in (len(self.positions), len(self._places)):
            names, numbers = by_position(names)
            is_elsewhere = numbers[-1] > len(numbers) and not {*numbers} <= {*self._places}
            if not (self.numbered and is_elsewhere):
                return self._placed(table, names[0], read_sites(table, names, numbers))
        return None

    def _of_mutations(self, table: Table, name: str) -> _Variants:
        read, places = read_mutations(table, name), self._places
        moved = read.positions
        if not self.numbered and not set(moved) <= set(places):
            moved = self._in_order(table, name, len(moved))
        parent = dict(self.parent)
        for site, (theirs, at) in enumerate(zip(read.positions, moved, strict=True)):
            was = read.parent[theirs]
            if parent.setdefault(at, was) != was:
                raise InputError(
                    f"{table.place(np.argmax(read.letters[site] != ord(was)), name)}: the parent "
                    f"has {parent[at]} at {theirs}, not {was}. Count positions from 1 at the "
                    "parent's first residue."
                )
        rest = [at for at in places if at not in moved]
        whole = {**self.fixed, **parent}
        for at in (at for at in rest if at not in whole):
            raise InputError(
                f"column {name!r} of {table.name} holds mutations, but the parent's residue at "
                f"{at} is not known. Give the parent, or write the variants as the candidates are."
            )
        unchanged = np.array([ord(whole[at]) for at in rest], np.uint8)[:, None]
        letters = np.vstack([read.letters, unchanged.repeat(len(table), axis=1)])
        return self._varied(name, (*moved, *rest), letters, {**parent, **self.fixed})

    def _placed(self, table: Table, name: str, read: Residues) -> _Variants:
        """Strings or columns, whose positions follow from their number."""
        count, places, letters = len(read.positions), self._places, read.letters
        if count in (len(self.positions), len(places)) or count < places[-1]:
            positions = self._in_order(table, name, count)
        elif self.numbered and not (self.fixed and len(places) == places[-1]):
            positions = read.positions
        else:  # whole sequences, where the candidates have only the varied sites
            letters = letters[read.varied()]
            positions = self._in_order(table, name, 0 if self.numbered else len(letters))
        # Where the candidates say nothing of a position, the rows must at least agree.
        usual = {
            at: chr(np.bincount(it).argmax()) for at, it in zip(positions, letters, strict=True)
        }
        return self._varied(name, positions, letters, {**usual, **self.fixed})

    def _in_order(self, table: Table, name: str, count: int) -> tuple[int, ...]:
        for positions in (self.positions, self._places):
            if count == len(positions):
                return positions
        raise InputError(
            f"{table.place(0, name)}: this cannot be placed on the candidates' "
            f"{len(self.positions):,} varied sites of {len(self._places):,}. Write the variants as "
            "the candidates are written."
        )

    def _varied(
        self,
        name: str,
        positions: Sequence[int],
        letters: NDArray[np.uint8],
        fixed: Mapping[int, str],
    ) -> _Variants:
        sites = dict(zip(positions, letters, strict=True))
        elsewhere = {
            row: f"{fixed[at]}{at}{chr(sites[at][row])}"
            for at in sorted(sites.keys() - {*self.positions})
            for row in np.flatnonzero(sites[at] != ord(fixed[at])).tolist()
        }
        return _Variants(name, np.array([sites[at] for at in self.positions]), elsewhere)


def site_column(name: str, letters: NDArray[np.uint8]) -> pl.Series:
    """One site's letters as an Enum whose levels are in alphabetical order."""
    present = np.bincount(letters) > 0
    levels = [*map(chr, np.flatnonzero(present))]
    return pl.Series(name, levels, pl.Enum(levels)).gather((np.cumsum(present) - 1)[letters])


def read_parent(parent: str | os.PathLike[str]) -> dict[int, str]:
    """The residue at each position from 1, of a sequence or of a FASTA file of one."""
    if not isinstance(parent, str | os.PathLike):
        raise InputError(f"the parent is a sequence or the path of a FASTA file, not {parent!r}")
    if isinstance(parent, str) and not re.search(r"[./\\]", parent) and not os.path.isfile(parent):  # noqa: PTH113
        table = Table(pl.DataFrame({"sequence": [parent]}), "the parent", np.ones(1, np.int64))
    else:
        table = read_table(Path(parent))
    if len(table) != 1:
        raise InputError(
            f"{table.name} has {len(table):,} sequences. Give the parent alone, as FASTA."
        )
    letters = read_sequences(table, table.column("sequence")).letters.tobytes().decode()
    if len(letters) > 30 and set(letters) <= set("ACGT"):
        raise InputError(f"{table.name} is DNA. Give its amino acids.")
    return dict(enumerate(letters, 1))


def _positions(sites: str | Iterable[int | str], parent: Mapping[int, str]) -> tuple[int, ...]:
    if not isinstance(sites, Iterable):
        raise InputError(f"sites must be a list of positions, not {sites!r}")
    positions: set[int] = set()
    for site in re.findall(r"[^\s,;]+", sites) if isinstance(sites, str) else map(str, sites):
        parts = re.fullmatch(r"([A-Z]?)(\d{1,9})(?:(?:-|\.\.)([A-Z]?)(\d{1,9}))?", site.upper())
        if parts is None or int(parts[2]) > int(parts[4] or parts[2]):
            raise InputError(f"{site!r} is not a site. Write 39, V39 or 39-41.")
        ends = [(parts[1], int(parts[2])), (parts[3], int(parts[4] or parts[2]))]
        for letter, at in ends:
            if parent.get(at, "?") not in AMINO_ACIDS or (letter and letter != parent[at]):
                has = f"{parent[at]} at {at}" if at in parent else f"{len(parent):,} residues"
                raise InputError(f"site {site}: the parent has {has}. Its first residue is 1.")
        positions.update(range(ends[0][1], ends[1][1] + 1))
    if not positions:
        raise InputError("sites is empty. Give the positions to vary, such as 39,40.")
    remedy = "To scan more, list the variants in a table."
    limits.check_limit("sites", len(positions), limits.FACTORS, remedy)
    return tuple(sorted(positions))
