"""Conditions on a grid's factors, split into clauses that each read few of them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import polars as pl

from manyarms.errors import InputError, ManyarmsError, UnknownError
from manyarms.forks import outside_fork
from manyarms.protocols import Bools, Codes
from manyarms.protocols.format1 import Format1Condition
from manyarms.spaces.grid.expressions import Part, factors_read, operation, sums_in, verdicts
from manyarms.spaces.grid.layout import Layout
from manyarms.spaces.grid.sums import Sum
from manyarms.tables.conditions import Node, conjuncts, parse, rows_where
from manyarms.tables.conditions.format1 import format1_expression


class Clause:
    """A condition that each combination meets or fails by itself. Null counts as failing."""

    def __init__(self, layout: Layout, part: Part, names: list[str], label: str) -> None:
        self.factors = sorted(layout.names.index(name) for name in names) or [0]
        self._part, self._label = part, label
        self._columns = _columns(layout, self.factors, part)

    def holds(self, digits: Codes) -> Bools:
        """For a search, which asks often: a clause that is just a sum is looked up."""
        if len(self.sums) == 1 and self.sums[0].whole:
            return self.sums[0].holds(digits)
        return self.holds_for(digits[:, self.factors])

    def holds_for(self, settings: Codes) -> Bools:
        """Given the digits of its own factors alone."""
        with _refusals(self._label):
            return outside_fork(_verdicts, self._part, self._columns, settings)

    @cached_property
    def sums(self) -> list[Sum]:
        """The sums that it compares, which guide searches."""
        with _refusals(self._label):
            columns = dict(zip(self.factors, self._columns, strict=True))
            return outside_fork(sums_in, self._part, columns)

    @property
    def required(self) -> list[Sum]:
        return [each for each in self.sums if each.required]


def clauses_of(layout: Layout, condition: Any, label: str) -> list[Clause]:
    """The parts of a Polars expression or SQL condition that are joined by AND."""
    if not isinstance(condition, str | Part):
        raise InputError(f"{label} must be a Polars expression or SQL condition, not {condition!r}")
    with _refusals(label):
        columns = _columns(layout, range(len(layout.names)), condition)
        parts = outside_fork(_split, condition, columns)
    return [Clause(layout, part, names, label) for part, names in parts]


@contextmanager
def _refusals(label: str) -> Iterator[None]:
    try:
        yield
    except (ManyarmsError, pl.exceptions.PolarsError) as error:
        kind = type(error) if isinstance(error, ManyarmsError) else InputError
        raise kind(f"{label}: {str(error).splitlines()[0]}") from None


def _columns(layout: Layout, factors: Iterable[int], condition: Any) -> list[pl.Series]:
    """The factors' levels as series: exact for a Polars expression, and `as_meant` for SQL."""
    exact = isinstance(condition, pl.Expr | Format1Condition)
    return [layout.column(factor, exact) for factor in factors]


def _verdicts(part: Part, columns: list[pl.Series], settings: Codes) -> Bools:
    pairs = zip(columns, settings.T.astype("int64", order="C"), strict=True)
    return verdicts(part, pl.DataFrame([levels[at] for levels, at in pairs]))


def _split(condition: str | Part, columns: list[pl.Series]) -> list[tuple[Part, list[str]]]:
    """Each part, with the factors that it reads."""
    first = pl.DataFrame([levels.head(1) for levels in columns])
    if isinstance(condition, Format1Condition):
        condition = format1_expression(condition)
    if isinstance(condition, str | Node):
        rows_where(condition, first)  # a fault in the whole is refused with its text
        tree = parse(condition) if isinstance(condition, str) else condition
        return [(part, factors_read(part, first)) for part in conjuncts(tree)]
    if unknown := [name for name in condition.meta.root_names() if name not in first.columns]:
        raise UnknownError(f"{unknown[0]!r} is not one of the factors {first.columns}")
    if first.select(condition).dtypes != [pl.Boolean] or not _is_row_wise(condition, first.lazy()):
        raise InputError(
            "it must be true or false for each combination by itself, such as 'temp < 80'"
        )
    return [(part, _plainly_named(part, first)) for part in _conjuncts(condition, first)]


def _is_row_wise(condition: pl.Expr, frame: pl.LazyFrame) -> bool:
    """Whether Polars would filter by it before a union or a sort, as it does only row by row.

    `meta.is_row_separable` would need Polars 2, which BayBE does not allow.
    """
    plans = pl.concat([frame, frame]), frame.sort(pl.nth(0))
    return not all(plan.filter(condition).explain().startswith("FILTER") for plan in plans)


def _conjuncts(expression: pl.Expr, frame: pl.DataFrame) -> list[pl.Expr]:
    sign, parts = operation(expression, frame)
    if sign != "and":
        return [expression]
    return [conjunct for part in parts for conjunct in _conjuncts(part, frame)]


def _plainly_named(expression: pl.Expr, frame: pl.DataFrame) -> list[str]:
    read = factors_read(expression, frame)
    for name in read or frame.columns[:1]:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise InputError(f"it cannot read {name!r}, a pattern to Polars; rename it")
    return read
