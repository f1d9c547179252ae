"""The variants of a protein as an action space."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import polars as pl

from manyarms.checks import whole_number
from manyarms.errors import InputError
from manyarms.features.proteins import AMINO_ACIDS
from manyarms.protocols import Bools, Rows, Schema
from manyarms.spaces.grid import Grid
from manyarms.tables import Table, read_table
from manyarms.tables.proteins import Protein


class Variants(Grid):
    """A grid of every amino acid at each of some sites of a protein.

    An action is a dict such as `{"V39": "A", "D40": "D"}`. A result may also name its variant by
    mutations (`"V39A"`), by a string of the sites (`"AD"`) or by the whole sequence.

    Args:
        parent: a sequence, or the path of a FASTA file that holds one.
        sites: positions from 1, such as `[39, 40]` or `"39-41,54"`.
        most: the largest number of mutations in a variant that is chosen.
    """

    def __init__(
        self,
        parent: str | os.PathLike[str],
        sites: str | Iterable[int | str],
        most: int | None = None,
    ) -> None:
        protein = self._protein = Protein.of_parent(parent, sites)
        self.parent, self.sites = protein.sequence, [*protein.positions]
        self.most = None if most is None else whole_number("most", most, 1)
        where = None
        if self.most is not None and self.most < len(self.sites):
            changes = " + ".join(f"({name} <> '{name[0]}')" for name in protein.site_names)
            where = f"{changes} <= {self.most}"
        super().__init__({name: [*AMINO_ACIDS] for name in protein.site_names}, where)

    @property
    def exact_when_linear(self) -> bool:
        """As any grid's: it only reads more spellings of the same actions."""
        return super().exact_when_linear

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parent, self.sites, self.most), self.state()

    def written(self, actions: Any) -> pl.DataFrame:
        """The `mutations` and the `sequence` of each action."""
        schema = dict.fromkeys(self._protein.site_names, pl.String)
        return self._protein.written(pl.DataFrame(self._as_sites(actions, "actions"), schema))

    def as_observed(self, actions: Any) -> tuple[Any, Bools | None]:
        if (table := self._table(actions := self._listed(actions, "actions"))) is None:
            return actions, None
        elsewhere = self._protein.mutated_elsewhere(table)
        if not elsewhere.any():
            return actions, None
        return self._protein.only_sites(table).cells, elsewhere

    def widen(self, source: Any, resize: Callable[[Schema], None]) -> None:
        super().widen(self._as_sites(source, "actions"), resize)

    def _encoded(self, actions: Any, label: str) -> Rows:
        return super()._encoded(self._as_sites(actions, label), label)

    def _listed(self, actions: Any, label: str) -> Any:
        """A frame, or a list with a dict in place of each text."""
        if hasattr(actions, "columns"):
            return actions
        if isinstance(actions, str | Mapping) or not isinstance(actions, Iterable):
            raise InputError(f"{label} must be a list of variants or a frame, not {actions!r}")
        return [{"variant": it} if isinstance(it, str) else it for it in actions]

    def _table(self, listed: Any) -> Table | None:
        """None for a list of the grid's own actions."""
        site = self._protein.site_names[0]
        if isinstance(listed, list) and all(site in it for it in listed if isinstance(it, Mapping)):
            return None
        return read_table(listed)

    def _as_sites(self, actions: Any, label: str) -> Any:
        """Variants in any form, as dicts of their sites."""
        names = self._protein.site_names
        if (table := self._table(actions := self._listed(actions, label))) is None:
            return actions
        table = self._protein.with_sites(table)
        if len(table) and not all(map(table.find, names)):
            raise InputError(
                f"{label} must give mutations such as {names[0]}A, the whole sequence, or the "
                f"residues at {', '.join(names[:8])}"
            )
        return (
            table.cells.select(table.cells[table.column(it)].alias(it) for it in names).to_dicts()
            if len(table)
            else []
        )
