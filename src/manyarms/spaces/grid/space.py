"""The grid as an action space."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from manyarms.checks import finite_array
from manyarms.errors import ExhaustedError, InputError
from manyarms.protocols import Bools, Floats, Found, Ints, Rows, RowSet, Schema, Scores, Space
from manyarms.protocols.overrides import trusted
from manyarms.scores.lookups import Lookups
from manyarms.scores.weights import Weights
from manyarms.spaces.grid.condition import clauses_of
from manyarms.spaces.grid.layout import Layout, Level
from manyarms.spaces.grid.region import Count, Region
from manyarms.spaces.masks import as_mask
from manyarms.spaces.norms import as_root
from manyarms.spaces.searches import GridRows, MaskedRows, top

_CELLS_FOR_NORMS = 2**24


class Grid(Space):
    """Every combination of the levels in `factors`, such as `{"ligand": [...], "temp": [...]}`.

    An action is a dict. A factor whose levels are all numbers is a numeric column, and any other
    is categorical. `where`, a Polars expression or a SQL condition, limits what is chosen; results
    for other combinations are still learnt from.
    """

    def __init__(self, factors: Mapping[str, Iterable[Any]], where: Any = None) -> None:
        layout = self._layout = Layout(factors)
        self.factors = dict(zip(layout.names, map(list, layout.levels), strict=True))
        self.where = where
        self._region = Region(layout)
        if where is not None:
            self._region = self._narrowed(where, "where")
            if not self._region.ceiling or (self._region.listable and not len(self._region)):
                raise InputError("where rules out every combination of the grid; loosen it")
        self._last_among: tuple[Any, Region] = (None, self._region)

    def __repr__(self) -> str:
        return f"Grid({len(self.factors)} factors, {self._layout.size:,} combinations)"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.factors, self.where)

    @cached_property
    def schema(self) -> Schema:
        layout = self._layout
        return Schema(
            layout.size,
            tuple(layout.names[factor] for factor in layout.numbers),
            tuple(layout.names[factor] for factor in layout.categorical),
            tuple(len(layout.levels[factor]) for factor in layout.categorical),
            self._everything.whole,
            listed=layout.can_list(layout.size),
            storage=self._everything,
        )

    @cached_property
    def _everything(self) -> Region:
        """The grid without `where`. A model reads this, as results may come from any row."""
        return self._region if self.where is None else Region(self._layout)

    def offered(self) -> Region:
        return self._region

    def count(self, among: Any = None, taken: Iterable[int] = ()) -> Count:
        """How many combinations meet `where` and the condition `among`, less the rows `taken`."""
        region = self._region if among is None else self._region_among(among)
        gone = int(region.holds(np.unique(np.fromiter(taken, np.int64))).sum())
        return region.count._replace(number=region.count.number - gone)

    @property
    def exact_when_linear(self) -> bool:
        return self._region.listable or not self._region.loose

    def encode(self, actions: Any) -> Rows:
        return self._layout.rows(self._index_of(actions, "actions"))

    def _index_of(self, actions: Any, label: str) -> Ints:
        if hasattr(actions, "columns"):
            import narwhals

            actions = narwhals.from_native(actions, eager_only=True).iter_rows(named=True)
        if isinstance(actions, Mapping | str) or not np.iterable(actions):
            raise InputError(f"{label} must be a list of dicts or a frame, not {actions!r}")
        row_of = self._layout.row_of
        rows = [row_of(action, f"{label}[{place}]") for place, action in enumerate(actions)]
        return np.array(rows, np.int64)

    def decode(self, found: Ints | Floats) -> list[Any]:
        return [self._layout.action(row) for row in found.tolist()]

    def rows(self, found: Ints | Floats) -> Rows:
        return self._layout.rows(np.asarray(found, np.int64))

    @trusted
    def locate(self, action: Any) -> tuple[int, Floats]:
        layout = self._layout
        row = layout.row_of(action, "action")
        return row, np.array([action[layout.names[factor]] for factor in layout.numbers], float)

    def argmax(self, weights: Any) -> dict[str, Level]:
        """The best combination, given a weight per numeric factor, then one per other level."""
        checked = finite_array("weights", weights, (self.schema.dim + sum(self.schema.levels),))
        return self._layout.action(self._best_row(self._linear(checked[None])))

    def _linear(self, matrix: Floats) -> Scores:
        dim, levels = self.schema.dim, self.schema.levels
        return Lookups.main_effects(matrix, dim, levels) if levels else Weights(matrix)

    @trusted
    def pick(self, weights: Floats) -> tuple[int, dict[str, Level]]:
        if self.where is not None:
            row = self._best_row(Weights(weights[None]))
            return row, self._layout.action(row)
        row, action = 0, {}
        for weight, (name, ends) in zip(weights.tolist(), self._ends, strict=True):
            offset, action[name] = ends[(weight > 0) - (weight < 0)]
            row += offset
        return row, action

    @cached_property
    def _ends(self) -> list[tuple[str, list[tuple[int, Level]]]]:
        """Each numeric factor's best row offset and level under a weight of sign 0, 1 and -1."""
        layout, ends = self._layout, []
        for factor, numbers in layout.numbers.items():
            stride, levels = int(layout.strides[factor]), layout.levels[factor]
            codes = (0, int(numbers.argmax()), int(numbers.argmin()))
            ends.append((layout.names[factor], [(code * stride, levels[code]) for code in codes]))
        return ends

    def _best_row(self, score: Scores) -> int:
        row = int(self.top(score).index[0, 0])
        if row < 0:
            raise ExhaustedError("where rules out every combination of the grid; loosen it")
        return row

    def top(
        self, scores: Scores, k: int = 1, among: Any = None, barred: RowSet | None = None
    ) -> Found:
        """`exact` is false after a climb or a shortlist; see `manyarms.spaces.searches`."""
        if among is None:
            return top(scores, GridRows(self._region, barred), k)
        if isinstance(among, str) or type(among).__name__ == "Expr":
            return top(scores, GridRows(self._region_among(among), barred), k)
        rows = self._rows_among(among)
        mask = self._layout.outside(barred, rows.index) if barred else None
        return top(scores, MaskedRows(rows, mask), k).numbered(rows.index)

    def allows(self, index: Ints, among: Any = None) -> Bools:
        if among is None:
            return self._region.holds(index)
        if isinstance(among, str) or type(among).__name__ == "Expr":
            return self._region_among(among).holds(index)
        return np.isin(index, self._rows_among(among).index)

    def _narrowed(self, condition: Any, label: str) -> Region:
        clauses = clauses_of(self._layout, condition, label)
        return Region(self._layout, self._region.clauses + clauses)

    def _region_among(self, condition: Any) -> Region:
        last, region = self._last_among
        if type(last) is not type(condition) or not (
            last == condition if isinstance(last, str) else last.meta.eq(condition)
        ):
            region = self._narrowed(condition, "among")
            self._last_among = (condition, region)
        return region

    def _rows_among(self, among: Any) -> Rows:
        mask = as_mask(among, self._layout.size)
        index = np.unique(self._index_of(among, "among")) if mask is None else np.flatnonzero(mask)
        return self._layout.rows(index[self._region.holds(index)])

    def largest_norm(self, root: Floats | None = None) -> float:
        """The largest |a @ root|, where a is the numeric factors, then an indicator per level.

        It is exact for a grid that can be listed. Otherwise it is an upper bound, in which each
        pair of factors takes the two levels that suit it best.
        """
        layout, schema = self._layout, self.schema
        if root is None and self.where is None:
            squares = sum(float((levels**2).max()) for levels in layout.numbers.values())
            return float(np.sqrt(squares + len(schema.levels)))
        root = as_root(root, schema.dim + sum(schema.levels))
        if self._region.listable and self._region.ceiling * root.shape[1] <= _CELLS_FOR_NORMS:
            images = self._linear(root.T).values(self._region.rows)
            return float(np.linalg.norm(images, axis=0).max())
        # The norm is convex, so only the extremes of a numeric factor matter.
        extremes = self._region.ranges().T
        parts = [np.outer(ends, root[column]) for column, ends in enumerate(extremes)]
        parts += np.split(root[schema.dim :], np.cumsum(schema.levels))[:-1]
        return float(np.sqrt(sum((one @ other.T).max() for one in parts for other in parts)))
