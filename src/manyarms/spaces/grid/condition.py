"""Conditions on a grid's factors, split into clauses that each read few of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from manyarms.errors import InputError, ManyarmsError, UnknownError
from manyarms.forks import outside_fork
from manyarms.protocols import Bools, Ints
from manyarms.protocols.format1 import Format1Condition
from manyarms.spaces.grid.layout import Layout
from manyarms.tables.conditions import Node, columns_read, conjuncts, parse, rows_where
from manyarms.tables.conditions.format1 import format1_expression

Part = Node | pl.Expr


class Clause:
    """A condition that each combination meets or fails by itself. Null counts as failing."""

    def __init__(self, layout: Layout, part: Part, names: list[str], label: str) -> None:
        self.factors = {layout.names.index(name) for name in names} or {0}
        self._layout, self._part, self._label = layout, part, label
        self._columns = _columns(layout, self.factors, part)

    def holds(self, index: Ints) -> Bools:
        digits = [self._layout.digits(index, factor) for factor in sorted(self.factors)]
        with _refusals(self._label):
            return outside_fork(_verdicts, self._part, self._columns, digits)


def clauses_of(layout: Layout, condition: Any, label: str) -> list[Clause]:
    """The parts of a Polars expression or SQL condition that are joined by AND."""
    if not isinstance(condition, str | pl.Expr):
        raise InputError(f"{label} must be a Polars expression or SQL condition, not {condition!r}")
    with _refusals(label):
        columns = _columns(layout, set(range(len(layout.names))), condition)
        parts = outside_fork(_split, condition, columns)
    return [Clause(layout, part, names, label) for part, names in parts]


@contextmanager
def _refusals(label: str) -> Iterator[None]:
    try:
        yield
    except (ManyarmsError, pl.exceptions.PolarsError) as error:
        kind = type(error) if isinstance(error, ManyarmsError) else InputError
        raise kind(f"{label}: {str(error).splitlines()[0]}") from None


def _columns(layout: Layout, factors: set[int], condition: Any) -> list[pl.Series]:
    """The factors' levels as series: exact for a Polars expression, and `as_meant` for SQL."""
    exact = isinstance(condition, pl.Expr | Format1Condition)
    return [layout.column(factor, exact) for factor in sorted(factors)]


def _verdicts(part: Part, columns: list[pl.Series], digits: list[Ints]) -> Bools:
    frame = pl.DataFrame([levels[at] for levels, at in zip(columns, digits, strict=True)])
    if isinstance(part, Node):
        return rows_where(part, frame).to_numpy()
    return frame.with_columns(part.alias(frame.columns[0])).to_series().fill_null(False).to_numpy()


def _split(condition: str | pl.Expr, columns: list[pl.Series]) -> list[tuple[Part, list[str]]]:
    """Each part, with the factors that it reads."""
    first = pl.DataFrame([levels.head(1) for levels in columns])
    if isinstance(condition, Format1Condition):
        condition = format1_expression(condition)
    if isinstance(condition, str):
        rows_where(condition, first)  # a fault in the whole is refused with its text
        parts = conjuncts(parse(condition))
        return [(part, [*columns_read(part, first).values()]) for part in parts]
    if unknown := [name for name in condition.meta.root_names() if name not in first.columns]:
        raise UnknownError(f"{unknown[0]!r} is not one of the factors {first.columns}")
    verdicts = first.select(condition)
    if verdicts.dtypes != [pl.Boolean] or not _is_row_wise(condition, first.lazy()):
        raise InputError(
            "it must be true or false for each combination by itself, such as 'temp < 80'"
        )
    return [(part, _factors_read(part, first.columns)) for part in _conjuncts(condition)]


def _is_row_wise(condition: pl.Expr, frame: pl.LazyFrame) -> bool:
    """Whether Polars would filter by it before a union or a sort, as it does only row by row.

    `meta.is_row_separable` would need Polars 2, which BayBE does not allow.
    """
    plans = pl.concat([frame, frame]), frame.sort(pl.nth(0))
    return not all(plan.filter(condition).explain().startswith("FILTER") for plan in plans)


def _conjuncts(expression: pl.Expr) -> list[pl.Expr]:
    parts = expression.meta.pop()[::-1]
    joined = len(parts) > 1 and (
        expression.meta.eq(parts[0] & parts[1]) or expression.meta.eq(pl.all_horizontal(parts))
    )
    if not joined or any(part.meta.has_multiple_outputs() for part in parts):
        return [expression]
    return [conjunct for part in parts for conjunct in _conjuncts(part)]


def _factors_read(expression: pl.Expr, names: list[str]) -> list[str]:
    """A selector such as `pl.all()` or `pl.nth(2)` needs every factor to be present."""
    read, waiting = set(), [expression]
    while waiting:
        if (part := waiting.pop()).meta.is_column():
            read.add(part.meta.output_name())
        elif not part.meta.is_literal():
            waiting += (inner := part.meta.pop())
            read.update(() if inner else names)
    for name in read or names[:1]:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise InputError(f"it cannot read {name!r}, a pattern to Polars; rename it")
    return [*read]
