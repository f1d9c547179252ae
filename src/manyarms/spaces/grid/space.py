"""The grid as an action space."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from manyarms.checks import finite_array
from manyarms.errors import ExhaustedError, InputError
from manyarms.protocols import (
    Bools,
    Codes,
    Description,
    FeatureSource,
    Floats,
    Found,
    Ints,
    Rows,
    RowSet,
    Schema,
    Scores,
    Space,
    State,
)
from manyarms.protocols.overrides import trusted
from manyarms.scores.lookups import Lookups
from manyarms.scores.weights import Weights
from manyarms.spaces.grid.actions import Reader, Strangers, from_text, to_text
from manyarms.spaces.grid.condition import Clause, clauses_of
from manyarms.spaces.grid.factors import Factor, Level, read_factors
from manyarms.spaces.grid.layout import Layout
from manyarms.spaces.grid.ranges import Range
from manyarms.spaces.grid.region import Count, Region
from manyarms.spaces.grid.steps import with_steps
from manyarms.spaces.grid.weighings import meant_within, weighed
from manyarms.spaces.masks import as_mask
from manyarms.spaces.norms import as_root
from manyarms.spaces.searches import GridRows, MaskedRows, top
from manyarms.tables.levels import LevelTable

_CELLS_FOR_NORMS = 2**24
_SURVEYED_ROWS = 4096


def _is_condition(among: Any) -> bool:
    return isinstance(among, str) or type(among).__name__ == "Expr" or hasattr(among, "conditions")


class Grid(Space):
    """Every combination of the levels in `factors`, such as `{"ligand": [...], "temp": [...]}`.

    An action is a dict. Any result is learnt from, whether or not its action is on the grid.

    Args:
        factors: for each name, a list of levels; a `Range`; or a frame or file whose first column
            names the levels and whose others describe them, by numbers or SMILES. A range, or a
            list of numbers alone, is a numeric column, and any other factor is categorical.
        where: a Polars expression or a SQL condition, which limits what is chosen.
    """

    def __init__(self, factors: Mapping[str, Any], where: Any = None) -> None:
        self.where = where
        layout = Layout(read_factors(factors))
        self.sources: dict[str, Factor] = with_steps(layout, self._where_clauses(layout))
        """The factors as they were read: `Grid(sources, where)` is the same grid."""
        layout = self._layout = Layout(self.sources) if layout.ranged.any() else layout
        self.factors: dict[str, Any] = {
            name: given if isinstance(given, Range) else [*levels]
            for (name, given), levels in zip(self.sources.items(), layout.levels, strict=True)
        }
        """Each factor's list of levels, or its range."""
        self._reader, self._region = Reader(layout), Region(layout, self._where_clauses(layout))
        self._require_rows()
        self._last_among: tuple[Any, Region] = (None, self._region)
        self._strangers: Strangers = {}
        self._met: set[int] = set()
        """The rows of the actions that it was given or gave, if they are not `lasting_rows`."""

    def _where_clauses(self, layout: Layout) -> list[Clause]:
        return [] if self.where is None else clauses_of(layout, self.where, "where")

    def _require_rows(self) -> None:
        region, layout = self._region, self._layout
        ranged = {f for clause in region.clauses for f in clause.factors if layout.ranged[f]}
        searched = region.loose and (region.listable or ranged)
        if region.ceiling and (not searched or len(region)):
            return
        if not ranged:
            raise InputError("where rules out every combination of the grid; loosen it")
        sure = region.listable or region.count == (0, True)
        ranges = (f"{layout.names[f]} = {self.sources[layout.names[f]]}" for f in sorted(ranged))
        raise InputError(
            f"{'no' if sure else 'a search found no'} combination of rounded values "
            f"{'meets' if sure else 'that meets'} where, with {', '.join(ranges):.300}. "
            "Loosen it, widen the ranges, or give them smaller steps"
        )

    def __repr__(self) -> str:
        size = self._layout.size
        shown = f"{size:,}" if self.lasting_rows else f"about 1e{len(str(size)) - 1}"
        return f"Grid({len(self.factors)} factors, {shown} combinations)"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sources, self.where), self.state()

    def __setstate__(self, state: State) -> None:
        self.restore(state)

    def private(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _met={*self._met}, _own_schema=self._own_schema)
        return twin

    @property
    def notes(self) -> tuple[str, ...]:
        """How each factor that came as a frame or a file was described."""
        tables = (given for given in self.sources.values() if isinstance(given, LevelTable))
        return tuple(note for table in tables for note in table.notes)

    @property
    def continuous(self) -> bool:
        return bool(self._layout.fine.any())

    @property
    def lasting_rows(self) -> bool:
        return self._layout.numbering.lasting

    @property
    def altered(self) -> bool:
        return any(self._strangers.values())

    @property
    def schema(self) -> Schema:
        return self._schema_with(self._strangers) if self._strangers else self._own_schema

    def _schema_with(self, strangers: Strangers) -> Schema:
        layout = self._layout
        levels = (len(layout.levels[f]) + len(strangers.get(f, ())) for f in layout.categorical)
        return replace(self._own_schema, levels=tuple(levels))

    @cached_property
    def _own_schema(self) -> Schema:
        layout, source = self._layout, self._surveyed()
        categories = tuple(layout.names[factor] for factor in layout.categorical)
        descriptions: dict[int, Description] = {}
        for place, name in enumerate(categories):
            given = self.sources[name]
            if isinstance(given, LevelTable) and (description := given.describe()) is not None:
                descriptions[place] = description
        return Schema(
            layout.numbering.size,
            tuple(layout.names[factor] for factor in layout.numbers),
            categories,
            tuple(len(layout.levels[factor]) for factor in layout.categorical),
            source.whole,
            listed=layout.can_list(layout.size) and not self.continuous,
            storage=source,
            descriptions=descriptions,
            ranged=tuple(at for at, factor in enumerate(layout.numbers) if layout.fine[factor]),
        )

    def _surveyed(self) -> FeatureSource:
        """What a model takes its scales from. Results may come from any row, even outside `where`.

        But a part of a mixture is far smaller than its range allows, so ranges keep to `where`.
        """
        layout = self._layout
        everything = self._region if self.where is None else Region(layout)
        if not self.continuous:
            return everything
        rng = np.random.default_rng(0)
        digits, allowed = (
            layout.numbering.digits(region.at_random(rng, _SURVEYED_ROWS))
            for region in (everything, self._region)
        )
        if len(allowed):
            narrowed = layout.fine & (np.ptp(allowed, axis=0) > 0)
            digits[:, narrowed] = allowed[:, narrowed]
        digits[0], digits[1] = 0, layout.counts - 1
        return layout.rows_of(digits, layout.numbering.keep(digits))

    @property
    def mixtures(self) -> list[tuple[list[str], float]]:
        """The factors that `where` makes add up to a fixed total, and that total."""
        layout, found = self._layout, []
        for each in (it for clause in self._region.clauses for it in clause.required):
            terms = each.terms.items()
            plain = (f in layout.numbers and np.allclose(it, layout.numbers[f]) for f, it in terms)
            if each.is_equality and all(plain):
                found.append(([layout.names[factor] for factor in each.terms], each.total))
        return found

    def levels_of(self, name: str) -> list[Level]:
        """A factor's levels in the order of their codes: its own, then those of results alone."""
        factor = self._layout.names.index(name)
        return [*self._layout.levels[factor], *self._strangers.get(factor, ())]

    def offered(self) -> Region:
        return self._region

    def count(self, among: Any = None, taken: Iterable[int] = ()) -> Count:
        """How many combinations meet `where` and the condition `among`, less the rows `taken`."""
        region = self._region_among(among)
        gone = int(region.holds(np.unique(np.fromiter(taken, np.int64))).sum())
        return region.count._replace(number=region.count.number - gone)

    @property
    def exact_when_linear(self) -> bool:
        return self._region.listable or not self._region.loose

    # Actions and features

    def encode(self, actions: Any) -> Rows:
        """An action that is off the grid has the row number -1."""
        return self._encoded(actions, "actions")

    def _encoded(self, actions: Any, label: str) -> Rows:
        layout = self._layout
        numbers, digits, on_grid, _ = self._reader.read(actions, label, self._strangers)
        codes, index = digits[:, layout.categorical], np.full(len(digits), -1)
        index[on_grid] = self._meet(digits[on_grid])
        codes = np.where(codes < np.array(self.schema.levels), codes, -1)
        return Rows(numbers, np.ascontiguousarray(codes), index)

    def _meet(self, digits: Codes) -> Ints:
        index = self._layout.numbering.keep(digits)
        if not self.lasting_rows:
            self._met.update(index.tolist())
        return index

    def decode(self, found: Ints | Floats) -> list[Any]:
        digits = self._layout.numbering.digits(np.asarray(found, np.int64))
        if not self.lasting_rows:
            self._meet(digits)
        return self._layout.actions(digits)

    def describe(self, rows: Rows) -> list[Any]:
        """A level that it has not met comes back as None."""
        schema, layout = self.schema, self._layout
        columns = dict(zip(schema.number_names, rows.numbers.T.tolist(), strict=True))
        for name, codes in zip(schema.category_names, rows.codes.T, strict=True):
            columns[name] = np.array([*self.levels_of(name), None], object)[codes].tolist()
        cells = zip(*(columns[name] for name in layout.names), strict=True)
        return [dict(zip(layout.names, row, strict=True)) for row in cells]

    def rows(self, found: Ints | Floats) -> Rows:
        return self._layout.rows(np.asarray(found, np.int64))

    @trusted
    def locate(self, action: Any) -> tuple[int, Floats]:
        layout, digits = self._layout, self._reader.plain_digits(action)
        if -1 in digits or not self.lasting_rows:
            rows = self._encoded([action], "action")
            return int(rows.index[0]), rows.numbers[0]
        row = sum(map(int.__mul__, digits, self._strides))
        return row, np.array([action[layout.names[factor]] for factor in layout.numbers], float)

    @cached_property
    def _strides(self) -> list[int]:
        return [*map(int, self._layout.numbering.strides)]

    def widen(self, source: Any, resize: Callable[[Schema], None]) -> None:
        strangers = self._reader.read(source, "actions", self._strangers).strangers
        if (schema := self._schema_with(strangers)) != self.schema:
            resize(schema)
        self._strangers = strangers

    def nominal(self, rows: Rows) -> Ints:
        if rows.index.min(initial=0) >= 0 and self.where is None:
            return rows.index
        return meant_within(self._region, rows)

    def used_up(self, rows: Rows, pending: Iterable[int]) -> Ints:
        """A number that is very near a level, as 0.198 is to 0.2, counts as that level."""
        if rows.index.min(initial=0) >= 0 and not self.continuous:
            return rows.index
        index = weighed(self._layout, rows, self.rows(np.fromiter(pending, np.int64)))
        self._meet(self._layout.numbering.digits(index[index >= 0]))
        return np.union1d(rows.index, index)

    def state(self) -> State:
        state = {"strangers": np.array(to_text(self._strangers))} if self._strangers else {}
        if self._met:
            state["met"] = self._layout.numbering.digits(np.array(sorted(self._met)))
        return state

    def restore(self, state: State) -> None:
        if "strangers" in state:
            self._strangers = from_text(str(state["strangers"]))
        if "met" in state:
            self._meet(state["met"])

    # Search

    def argmax(self, weights: Any) -> dict[str, Level]:
        """The best combination, given a weight per numeric factor, then one per other level."""
        checked = finite_array("weights", weights, (self.schema.dim + sum(self.schema.levels),))
        return self._best(self._linear(checked[None]))[1]

    def _linear(self, matrix: Floats) -> Scores:
        dim, levels = self.schema.dim, self.schema.levels
        return Lookups.main_effects(matrix, dim, levels) if levels else Weights(matrix)

    @trusted
    def pick(self, weights: Floats) -> tuple[int, dict[str, Level]]:
        if self.where is not None or not self.lasting_rows:
            return self._best(Weights(weights[None]))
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
            stride, levels = self._strides[factor], layout.levels[factor]
            codes = (0, int(numbers.argmax()), int(numbers.argmin()))
            ends.append((layout.names[factor], [(code * stride, levels[code]) for code in codes]))
        return ends

    def _best(self, score: Scores) -> tuple[int, dict[str, Level]]:
        row = self.top(score).index[0]
        if row[0] < 0:
            raise ExhaustedError("where rules out every combination of the grid; loosen it")
        return int(row[0]), self.decode(row)[0]

    def top(
        self, scores: Scores, k: int = 1, among: Any = None, barred: RowSet | None = None
    ) -> Found:
        """`exact` is false after a climb or a shortlist; see `manyarms.spaces.searches`."""
        if among is None or _is_condition(among):
            return top(scores, GridRows(self._region_among(among), barred), k)
        rows = self._rows_among(among)
        mask = self._layout.outside(barred, rows.index) if barred else None
        return top(scores, MaskedRows(rows, mask), k).numbered(rows.index)

    def allows(self, index: Ints, among: Any = None) -> Bools:
        if among is None or _is_condition(among):
            return self._region_among(among).holds(index)
        return np.isin(index, self._rows_among(among).index)

    def at_random(self, rng: np.random.Generator, count: int, among: Any = None) -> Ints:
        if among is None or _is_condition(among):
            return self._region_among(among).at_random(rng, count)
        index = self._rows_among(among).index
        return rng.choice(index, count) if len(index) else index

    def near(self, index: Ints, rng: np.random.Generator, among: Any = None) -> Ints:
        if not (self.continuous and (among is None or _is_condition(among))):
            return index[:0]
        numbering, moves = self._layout.numbering, self._region_among(among).moves
        return numbering.found(moves.shaken(numbering.digits(index), rng))

    def _region_among(self, condition: Any) -> Region:
        """`condition` may be None, or have several in its attribute `conditions`."""
        last, region = self._last_among
        if condition is None or condition is last:
            return self._region if condition is None else region
        same = type(last) is type(condition) and not hasattr(last, "conditions")
        if not (same and (last == condition if isinstance(last, str) else last.meta.eq(condition))):
            parts = getattr(condition, "conditions", [condition])
            clauses = [each for part in parts for each in clauses_of(self._layout, part, "among")]
            region = Region(self._layout, self._region.clauses + clauses)
            self._last_among = (condition, region)
        return region

    def _rows_among(self, among: Any) -> Rows:
        if (mask := as_mask(among, self._layout.size)) is None:
            digits = self._reader.read(among, "among", None).digits
            index = np.unique(self._layout.numbering.found(digits))
        else:
            index = np.flatnonzero(mask)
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
