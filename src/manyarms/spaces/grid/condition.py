"""Conditions on a grid's factors, evaluated by Polars."""

from typing import Any

import polars as pl

from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Bools, Ints
from manyarms.spaces.grid.layout import Layout


class Clause:
    """A condition that each combination meets or fails by itself. Null counts as failing."""

    def __init__(self, layout: Layout, expression: pl.Expr, label: str) -> None:
        self.factors = _factors_read(expression, layout) or {0}
        for name in (layout.names[factor] for factor in self.factors):
            if name == "*" or (name.startswith("^") and name.endswith("$")):
                raise InputError(f"{label} cannot read {name!r}, a pattern to Polars; rename it")
        self._layout, self._expression, self._label = layout, expression, label
        self._columns = _columns(layout, self.factors)

    def holds(self, index: Ints) -> Bools:
        frame = pl.DataFrame(
            [
                levels.gather(self._layout.digits(index, factor))
                for factor, levels in self._columns.items()
            ]
        )
        try:
            verdicts = frame.with_columns(self._expression.alias(frame.columns[0])).to_series()
        except pl.exceptions.PolarsError as error:
            raise _unusable(self._label, error) from None
        return verdicts.fill_null(False).to_numpy()


def clauses_of(layout: Layout, condition: Any, label: str) -> list[Clause]:
    """The parts of a Polars expression or SQL condition that are joined by AND."""
    if not isinstance(condition, str | pl.Expr):
        raise InputError(f"{label} must be a Polars expression or SQL condition, not {condition!r}")
    columns = _columns(layout, set(range(len(layout.names))))
    first = pl.DataFrame([levels.head(1) for levels in columns.values()])
    try:
        expression = pl.sql_expr(condition) if isinstance(condition, str) else condition
        if unknown := [name for name in expression.meta.root_names() if name not in layout.names]:
            raise UnknownError(f"{label} names {unknown[0]!r}; the factors are {layout.names}")
        verdicts = first.select(expression)
        separable = expression.meta.is_row_separable(schema=first.schema)
    except pl.exceptions.PolarsError as error:
        raise _unusable(label, error) from None
    if verdicts.dtypes != [pl.Boolean] or not separable:
        raise InputError(
            f"{label} must be true or false for each combination by itself, such as 'temp < 80'"
        )
    return [Clause(layout, part, label) for part in _conjuncts(expression)]


def _columns(layout: Layout, factors: set[int]) -> dict[int, pl.Series]:
    return {f: pl.Series(layout.names[f], layout.levels[f], strict=False) for f in sorted(factors)}


def _unusable(label: str, error: Exception) -> InputError:
    return InputError(f"{label} cannot be evaluated on the grid: {str(error).splitlines()[0]}")


def _conjuncts(expression: pl.Expr) -> list[pl.Expr]:
    parts = expression.meta.pop()[::-1]
    joined = len(parts) > 1 and (
        expression.meta.eq(parts[0] & parts[1]) or expression.meta.eq(pl.all_horizontal(parts))
    )
    if not joined or any(part.meta.has_multiple_outputs() for part in parts):
        return [expression]
    return [conjunct for part in parts for conjunct in _conjuncts(part)]


def _factors_read(expression: pl.Expr, layout: Layout) -> set[int]:
    """A selector such as `pl.all()` or `pl.nth(2)` needs every factor to be present."""
    if expression.meta.is_column():
        return {layout.names.index(expression.meta.output_name())}
    if expression.meta.is_literal():
        return set()
    parts = expression.meta.pop()
    if not parts:
        return set(range(len(layout.names)))
    return set().union(*(_factors_read(part, layout) for part in parts))
