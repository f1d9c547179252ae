"""A space's own columns: their values for any rows, and conditions on them as eligibility."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import UnsupportedError
from manyarms.protocols import Bools, Rows, Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.spaces.masks import as_mask
from manyarms.tables.conditions import Node, numbers_of, rows_where
from manyarms.tables.conditions.naming import names_in, substituted
from manyarms.tables.levels import LevelTable


@dataclass(frozen=True, eq=False)
class AllOf:
    """Conditions that a grid takes together as `among`. It prepares once for each such object."""

    conditions: tuple[Any, ...]


def _column(name: str) -> Node:
    return Node("column", detail=name)


class Known:
    """A catalogue's columns, features or not; a grid's factors; and the descriptors of levels.

    A descriptor is called by its factor's name and its own, as in `ligand.cost`, or by its own
    alone if no other has it.
    """

    def __init__(self, space: Space) -> None:
        self.space, schema = space, space.schema
        self._dtypes = dict(space.table([]).schema) if isinstance(space, Catalogue) else {}
        self._numbers = {name: at for at, name in enumerate(schema.number_names)}
        self._categories = {name: at for at, name in enumerate(schema.category_names)}
        own = [*dict.fromkeys([*self._dtypes, *self._numbers, *self._categories])]
        self._descriptors: dict[str, tuple[str, pl.Series, pl.Series]] = {}
        self.shared: dict[str, list[str]] = {}
        """For a descriptor that several factors have, the full name of each."""
        for factor, frame in _level_tables(space).items():
            for column in frame.select(pl.col(pl.Float64)):
                self._descriptors[f"{factor}.{column.name}"] = factor, frame.to_series(), column
                self.shared.setdefault(column.name, []).append(f"{factor}.{column.name}")
        for name, full in [*self.shared.items()]:
            if name not in own and len(full) == 1:
                self._descriptors[name] = self._descriptors[full[0]]
            if name in own or len(full) == 1:
                del self.shared[name]
        self.names = [*dict.fromkeys([*own, *self._descriptors])]
        self._joined: tuple[Any, Node, AllOf] | None = None
        self.forget()

    def forget(self) -> None:
        """Drop what was worked out from the catalogue's rows, which have changed."""
        self._whole: dict[str, pl.Series] = {}
        self._mask: tuple[Node, Bools] | None = None

    def _all_of(self, name: str) -> pl.Series:
        assert isinstance(self.space, Catalogue)
        if name not in self._whole:
            self._whole[name] = self.space.column(name).rechunk()
        return self._whole[name]

    def is_filled(self, name: str) -> bool:
        """Whether every candidate has a value. Empty text is a level like any other."""
        if name in self._descriptors:
            column = self._descriptors[name][2]
        elif name in self._numbers or name in self._categories:
            return True
        elif (column := self._all_of(name)).dtype == pl.String:
            return bool((column.fill_null("") != "").any())
        return not column.null_count() and not (column.dtype.is_float() and column.is_nan().any())

    def is_feature(self, name: str) -> bool:
        return name in self._numbers or name in self._categories or name in self._descriptors

    def frame(self, names: Iterable[str], rows: Rows) -> pl.DataFrame:
        return pl.DataFrame([self.column(name, rows) for name in names])

    def column(self, name: str, rows: Rows) -> pl.Series:
        """Null for an action from outside the space, unless it came with the value."""
        dtype = self._dtypes.get(name)
        if name in self._descriptors:
            factor = self.frame([self._descriptors[name][0]], rows)
            return pl.Series(name, numbers_of(self._looked_up(name), factor), nan_to_null=True)
        if name in self._numbers and (dtype is None or dtype.is_numeric()):
            return pl.Series(name, np.ascontiguousarray(rows.numbers[:, self._numbers[name]]))
        if name in self._categories and dtype in (None, pl.String):
            levels = pl.Series(name, _levels(self.space, name), strict=False)
            return _gathered(levels, rows.codes[:, self._categories[name]])
        return _gathered(self._all_of(name), rows.index)

    def _looked_up(self, name: str) -> Node:
        if name not in self._descriptors:
            return _column(name)
        factor, levels, values = self._descriptors[name]
        text = Node("cast", (_column(factor),), ("TEXT", True))
        return Node("lookup", (text,), (tuple(levels), tuple(values)))

    def meet(self, condition: Node, rows: Rows) -> Bools:
        return rows_where(condition, self.frame(names_in(condition), rows)).to_numpy()

    def narrowed(self, among: Any, condition: Node) -> Any:
        """`among`, as the space takes it, less the actions that fail a condition."""
        space = self.space
        if not isinstance(space, Catalogue | Grid):
            raise UnsupportedError(
                f"a {type(space).__name__}'s actions cannot be ruled out by their own columns; "
                "use a Grid with ranges, or a Polytope"
            )
        is_condition = among is None or isinstance(among, str | pl.Expr | AllOf)
        if isinstance(space, Grid) and is_condition:
            return self._all_conditions(among, condition)
        size = space.schema.size or 0
        if isinstance(space, Grid):
            mask = as_mask(among, size)
            rows = space.encode(among) if mask is None else space.rows(np.flatnonzero(mask))
        elif isinstance(among, list | tuple) and as_mask(among, size) is None:
            rows = space.encode(among)
        else:
            mask = self._mask_of(condition)
            return mask if among is None else mask & space.allows(np.arange(size), among)
        return space.decode(rows.index[self.meet(condition, rows) & (rows.index >= 0)])

    def _all_conditions(self, among: Any, condition: Node) -> AllOf:
        last = self._joined
        same_text = last is not None and isinstance(among, str) and among == str(last[0])
        if last is None or last[1] is not condition or not (last[0] is among or same_text):
            given = (
                among.conditions if isinstance(among, AllOf) else () if among is None else (among,)
            )
            both = AllOf((*given, substituted(condition, self._looked_up)))
            last = self._joined = among, condition, both
        return last[2]

    def whole(self, names: Iterable[str]) -> pl.DataFrame:
        """Columns for every row of a space that lists them."""
        if not isinstance(self.space, Catalogue):
            return self.frame(names, self.space.schema.sample())
        columns = []
        for name in names:
            if name in self._descriptors:
                factor = self.whole([self._descriptors[name][0]])
                columns.append(pl.Series(name, numbers_of(self._looked_up(name), factor)))
            else:
                columns.append(self._all_of(name))
        return pl.DataFrame(columns)

    def _mask_of(self, condition: Node) -> Bools:
        if self._mask is None or self._mask[0] != condition:
            holds = rows_where(condition, self.whole(names_in(condition)))
            self._mask = condition, holds.to_numpy(writable=True)
        return self._mask[1]


def _gathered(column: pl.Series, places: Any) -> pl.Series:
    return column.gather(pl.Series(places).set(pl.Series(places < 0), None))


def _levels(space: Space, name: str) -> Any:
    if isinstance(space, Grid):
        return space.levels_of(name)
    if isinstance(space, Catalogue):
        return space.features.levels[space.schema.category_names.index(name)]
    raise UnsupportedError(f"a {type(space).__name__} does not name the levels of {name!r}")


def _level_tables(space: Space) -> dict[str, pl.DataFrame]:
    """For each factor whose levels are described: their names, and then their descriptors."""
    tables: Mapping[str, Any] = space.sources if isinstance(space, Grid) else {}
    tables = space.features.kinds.tables if isinstance(space, Catalogue) else tables
    return {factor: it.frame for factor, it in tables.items() if isinstance(it, LevelTable)}
