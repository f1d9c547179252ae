"""The shape of a condition, in SQL or in Polars: its operators, and the sums that it compares."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.protocols import Bools, Floats
from manyarms.spaces.grid.sums import Sum
from manyarms.tables.conditions import Node, columns_read, conjuncts, numbers_of, rows_where

Part = Node | pl.Expr

_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_BINARY = {"and": "and_", "or": "or_", "+": "add", "-": "sub", "*": "mul", "/": "truediv"}
_BINARY |= {"=": "eq", "<>": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_POLARS: list[tuple[str, range, Callable[..., Any]]] = [
    *((sign, range(2, 3), getattr(operator, name)) for sign, name in _BINARY.items()),
    ("not", range(1, 2), operator.invert),
    ("between", range(3, 4), pl.Expr.is_between),
    ("and", range(2, 2**31), pl.all_horizontal),
    ("or", range(2, 2**31), pl.any_horizontal),
    ("+", range(1, 2**31), pl.sum_horizontal),
]


def operation(part: Part, frame: pl.DataFrame) -> tuple[str, list[Any]]:
    """The outermost operator and its operands, or "" and none."""
    if isinstance(part, Node):
        kind, parts, signs = part
        if kind == "arithmetic":
            earlier = Node(kind, parts[:-1], signs[:-1]) if len(parts) > 2 else parts[0]
            return signs[-1], [earlier, parts[-1]]
        if kind == "compare":
            return ("and", conjuncts(part)) if len(parts) > 2 else (signs[0], [*parts])
        return (kind, [*parts]) if kind in ("and", "or", "not") else ("", [])
    operands = part.meta.pop()[::-1]
    for sign, counts, make in _POLARS:
        if len(operands) in counts and part.meta.eq(make(*operands)):
            if sign == "between":
                return "and", [operands[0] >= operands[1], operands[0] <= operands[2]]
            if make is pl.sum_horizontal:
                operands = [each for operand in operands for each in _expanded(operand, frame)]
            selectors = (operand for operand in operands if operand.meta.has_multiple_outputs())
            if all(frame.select(operand).width == 1 for operand in selectors):
                return sign, operands
    return "", []


def _expanded(operand: pl.Expr, frame: pl.DataFrame) -> list[pl.Expr]:
    if operand.meta.is_column_selection():
        return [*map(pl.col, frame.select(operand).columns)]
    return [operand]


def factors_read(part: Part, frame: pl.DataFrame) -> list[str]:
    """A selector such as `pl.all()` or `pl.nth(2)` needs every factor to be present."""
    if isinstance(part, Node):
        return [*dict.fromkeys(columns_read(part, frame).values())]
    read, waiting = set(), [part]
    while waiting:
        if (expression := waiting.pop()).meta.is_column():
            read.add(expression.meta.output_name())
        elif not expression.meta.is_literal():
            waiting += (inner := expression.meta.pop())
            read.update(() if inner else frame.columns)
    return sorted(read)


def verdicts(part: Part, frame: pl.DataFrame) -> Bools:
    """Whether each row meets a condition. Null counts as failing."""
    if isinstance(part, Node):
        return rows_where(part, frame).to_numpy()
    return frame.with_columns(part.alias(frame.columns[0])).to_series().fill_null(False).to_numpy()


def sums_in(condition: Part, columns: dict[int, pl.Series]) -> list[Sum]:
    """The sums that a condition compares."""
    reader, sums = _Reader(columns), []
    waiting = [(condition, True, True)]
    while waiting:
        part, wanted, required = waiting.pop()
        sign, operands = operation(part, reader.first)
        if len(read := factors_read(part, reader.first)) == 1:
            factor, frame = reader.frames[read[0]]
            meets = 1.0 * (verdicts(part, frame) == wanted)
            sums.append(Sum({factor: meets}, ">=", 1.0, required))
        elif sign in ("and", "or", "not"):
            required &= sign == "not" or (sign == "and") == wanted
            waiting += [(each, wanted != (sign == "not"), required) for each in operands]
        elif sign in _OPPOSITE and (sign := sign if wanted else _OPPOSITE[sign]) != "<>":
            direct = reader.terms([(1.0, operands[0]), (-1.0, operands[1])])
            terms = direct or reader.multiplied_out(*operands) or {}
            # Polars compares fractions to the last bit, so only SQL means just what a sum does.
            exact = isinstance(part, Node) or not any((it % 1).any() for it in terms.values())
            total = -float(terms.pop(-1, np.zeros(1))[0])
            whole = part is condition and exact and direct is not None
            sums += [Sum(terms, sign, total, required, whole)] if terms else []
    return sums


class _Reader:
    """Reads an expression as a term for each factor's levels. The key -1 holds a constant."""

    def __init__(self, columns: dict[int, pl.Series]) -> None:
        self.frames = {each.name: (factor, each.to_frame()) for factor, each in columns.items()}
        self.first = pl.DataFrame([levels.head(1) for levels in columns.values()])

    def multiplied_out(self, left: Part, right: Part) -> dict[int, Floats] | None:
        """`left` − `right` times the divisor, if they are a constant and a ratio of sums.

        The divisor must never be negative.
        """
        for side, ratio, other in ((1.0, left, right), (-1.0, right, left)):
            scale, ratio = self._unscaled(ratio)
            sign, operands = operation(ratio, self.first)
            if sign == "/" and (constant := self._constant(other)) is not None:
                below = self.terms([(1.0, operands[1])])
                if below is not None and sum(map(np.min, below.values())) >= 0:
                    return self.terms(
                        [(side * scale, operands[0]), (-side * constant, operands[1])]
                    )
        return None

    def terms(self, waiting: list[tuple[float, Part]]) -> dict[int, Floats] | None:
        """Of a weighted sum of expressions. None if factors interact in it."""
        terms: dict[int, Floats] = {}
        while waiting:
            weight, part = waiting.pop()
            scale, part = self._unscaled(part)
            sign, operands = operation(part, self.first)
            if sign in ("+", "-"):
                weights = [weight * scale] * len(operands)
                weights[-1] *= -1 if sign == "-" else 1
                waiting += zip(weights, operands, strict=True)
                continue
            if len(read := factors_read(part, self.first)) > 1:
                return None
            factor, frame = self.frames[read[0]] if read else (-1, self.first)
            if (values := _numbers(part, frame)) is None:
                return None
            terms[factor] = terms.get(factor, 0.0) + weight * scale * values
        return terms

    def _unscaled(self, part: Part) -> tuple[float, Part]:
        """A constant, and the rest of a product or quotient."""
        scale = 1.0
        while (found := operation(part, self.first))[0] in ("*", "/"):
            sign, (left, right) = found
            if constant := self._constant(right):
                scale, part = scale * constant if sign == "*" else scale / constant, left
            elif sign == "*" and (constant := self._constant(left)):
                scale, part = scale * constant, right
            else:
                break
        return scale, part

    def _constant(self, part: Part) -> float | None:
        values = None if factors_read(part, self.first) else _numbers(part, self.first)
        return None if values is None else float(values[0])


def _numbers(part: Part, frame: pl.DataFrame) -> Floats | None:
    """None unless it is a finite number in every row."""
    try:
        if isinstance(part, Node):
            values = numbers_of(part, frame)
        else:
            column = frame.select(part).to_series()
            if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
                return None
            values = np.broadcast_to(column.cast(pl.Float64).to_numpy(), frame.height)
    except (InputError, pl.exceptions.PolarsError):
        return None
    return values if np.isfinite(values).all() else None
