"""Actions as a person knows them: their settings, and the structures of their molecules."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from markupsafe import Markup

from manyarms.bandit.explaining import level_text
from manyarms.features import molecules
from manyarms.protocols import Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.tables.conditions.aims import Goal
from manyarms.tables.levels import LevelTable

Label = Callable[[Any], dict[str, Any]]
"""From an action to the cells that tell a person which it is."""

_SETTINGS_SHOWN = 16
_END_COLUMNS = 50
_PIXELS = 220, 140
_MOST_ATOMS = 150


class Setting(NamedTuple):
    column: str
    value: str
    smiles: str | None = None
    """The molecule that the value is, or names."""


class Names:
    """Of one space's actions. `label` overrules the space's own ids and columns."""

    def __init__(self, space: Space, label: Label | None = None) -> None:
        self._space, self._label = space, label
        tables: dict[str, Any] = {}
        self._libraries: tuple[str, ...] = ()
        if isinstance(space, Catalogue):
            tables, self._libraries = (
                {**space.features.kinds.tables},
                space.features.kinds.libraries,
            )
        elif isinstance(space, Grid):
            tables = {name: it for name, it in space.sources.items() if isinstance(it, LevelTable)}
        self._molecules = {
            name: dict(zip(table.names, table.smiles, strict=True))
            for name, table in tables.items()
            if table.molecule
        }

    def setting(self, column: str, value: Any) -> Setting:
        text = level_text(value)
        if column in self._libraries:
            return Setting(column, text, value or None)
        return Setting(column, text, self._molecules.get(column, {}).get(text) or None)

    def of(self, action: Any, listed: bool = True) -> list[Setting]:
        """Its id, or else its settings, and its molecules. One that is not `listed` is a dict."""
        space, cells = self._space, action
        if isinstance(space, Catalogue) and listed:
            cells = self._cells(space, action)
        elif self._label and listed:
            cells = self._label(action)
        elif isinstance(action, list | np.ndarray):
            cells = dict(zip(space.schema.number_names, action, strict=True))
        elif not isinstance(action, dict):
            cells = {"": action}
        settings = [self.setting(name, _short(value)) for name, value in cells.items()]
        more = [Setting("", "…")] * (len(settings) > _SETTINGS_SHOWN)
        return settings[:_SETTINGS_SHOWN] + more

    def _cells(self, space: Catalogue, action: Any) -> dict[str, Any]:
        schema, table = space.schema, space.table([action])
        row = table.row(0, named=True) if table.width else {}
        used = [it for it in row if it in (*schema.number_names, *schema.category_names)]
        used += (name for it in space.features.kinds.proteins for name in it.columns if name in row)
        if self._label:
            cells = self._label(action)
        elif space.features.ids is not None:
            cells = {"": action}
        elif 0 < len(used) <= _SETTINGS_SHOWN:
            cells = {name: row[name] for name in used}
        else:
            cells = {"row": action}
        drawn = {it: row[it] for it in (*self._libraries, *self._molecules) if it in row}
        return {name: it for name, it in cells.items() if name or it not in drawn.values()} | drawn

    def table(self, frame: pl.DataFrame) -> list[list[Setting]]:
        """Rows of a plate, without the columns that are empty or repeat a molecule's SMILES.

        Of very many, such as a fingerprint's bits, only the first and the last are shown.
        """
        if frame.width > 2 * _END_COLUMNS:
            names = frame.columns
            ends = {*names[:_END_COLUMNS], *names[-_END_COLUMNS:], *self._libraries}
            frame = frame.select(it for it in names if it in ends or it in self._molecules)
            frame.insert_column(_END_COLUMNS, pl.Series("…", ["…"] * len(frame)))
        columns = [
            [Setting(it.name, "") if cell is None else self.setting(it.name, cell) for cell in it]
            for it in frame
            if it.null_count() < len(it)
        ]
        drawn = [[cell.smiles for cell in it] for it in columns]
        kept = (
            column
            for column, own in zip(columns, drawn, strict=True)
            if any(own) or [cell.value for cell in column] not in drawn
        )
        return [*map(list, zip(*kept, strict=True))]


def goal_name(goal: Goal) -> str:
    """Its expression, or its column's name without quotes."""
    return str(goal.tree.detail) if goal.tree.kind == "column" else goal.label


def _short(value: Any) -> Any:
    """A computed number need not show every digit. One that a person typed does."""
    is_long = isinstance(value, float | np.floating) and float(f"{value:.6g}") != value
    return f"{value:.4g}" if is_long else value


def drawer() -> Callable[[str | None], Markup]:
    """From SMILES to SVG, which is empty without RDKit and for what cannot be drawn legibly."""

    @cache
    def draw(smiles: str | None) -> Markup:
        # The canonical spelling has none of the labels that extended SMILES may give atoms.
        plain = molecules.canonical([smiles])[0] if smiles else None
        molecule = molecules.parse(plain) if plain else None
        if molecule is None or molecule.GetNumAtoms() > _MOST_ATOMS:
            return Markup()
        from rdkit.Chem.Draw import rdMolDraw2D

        canvas = rdMolDraw2D.MolDraw2DSVG(*_PIXELS)
        options: Any = canvas.drawOptions()
        options.clearBackground, options.bondLineWidth, options.fixedBondLength = False, 1.3, 22
        options.minFontSize = 8
        canvas.DrawMolecule(molecule)
        canvas.FinishDrawing()
        # Classes and default styles are half of the text.
        paths = canvas.GetDrawingText().partition("<!-- END OF HEADER -->")[2]
        paths = re.sub(r" class='[^']*'|fill-rule:evenodd;|;stroke-line[^']*", "", paths)
        box = f"0 0 {_PIXELS[0]} {_PIXELS[1]}"
        return Markup(
            f'<svg class="structure" role="img" viewBox="{box}">{" ".join(paths.split())}'
        )

    return draw
