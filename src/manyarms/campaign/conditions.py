"""A simple Polars condition as nested lists. Polars' own format can hold pickles, and changes."""

import json
import operator
from collections.abc import Callable
from typing import Any

import polars as pl

from manyarms.packing import UnpackableError

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtEq": operator.le,
    "Gt": operator.gt,
    "GtEq": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Plus": operator.add,
    "Minus": operator.sub,
    "Multiply": operator.mul,
    "TrueDivide": operator.truediv,
    "Modulus": operator.mod,
    "Not": operator.invert,
    "Negate": operator.neg,
    "Abs": abs,
    "IsIn": pl.Expr.is_in,
    "IsBetween": pl.Expr.is_between,
}


def to_plain(condition: pl.Expr) -> list[Any]:
    """Raise `UnpackableError` unless `from_plain` gives the very same expression back."""
    try:
        plain = _walk(condition)
        if from_plain(plain).meta.eq(condition):
            return plain
    except (KeyError, TypeError, ValueError, pl.exceptions.PolarsError):
        pass
    raise UnpackableError("the condition is not a simple one")


def from_plain(plain: list[Any]) -> pl.Expr:
    name, *parts = plain
    if name in ("column", "value"):
        return pl.col(parts[0]) if name == "column" else pl.lit(parts[0])
    condition: pl.Expr = _OPERATIONS[name](*map(from_plain, parts))
    return condition


def _walk(node: pl.Expr) -> list[Any]:
    if node.meta.is_column():
        return ["column", node.meta.output_name()]
    if node.meta.is_literal():
        return ["value", pl.select(node).to_series().to_list()[0]]
    (body,) = json.loads(node.meta.serialize(format="json")).values()
    name = body["op"] if "op" in body else body["function"]
    name = name.get("Boolean") if isinstance(name, dict) else name
    name = next(iter(name)) if isinstance(name, dict) else name
    return [name, *map(_walk, reversed(node.meta.pop()))]  # Polars lists operands backwards
