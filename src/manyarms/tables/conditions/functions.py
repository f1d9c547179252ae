"""Arithmetic, functions and casts. None gives text that is much longer than it was given."""

from collections.abc import Callable, Container, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.protocols import Floats
from manyarms.tables import table
from manyarms.tables.conditions.values import (
    Numbers,
    Text,
    Truth,
    Value,
    as_dates,
    as_numbers,
    as_text,
    as_truth,
    check_read,
    compare,
    is_missing,
    of_column,
    of_list,
    pick,
    rounded,
)

_DAY = 86_400e6


class Function(NamedTuple):
    """How many arguments it takes, and its value. They come one at a time, as there may be many."""

    counts: Container[int]
    call: Callable[[Iterator[Value]], Value]


def arithmetic(left: Value, sign: str, right: Value) -> Numbers:
    one, other = as_numbers(left), as_numbers(right)
    if sign in ("+", "-"):
        total = one.values + other.values if sign == "+" else one.values - other.values
        return rounded(total, one.error + other.error)
    if sign == "*":
        error = one.error * np.abs(other.values) + other.error * np.abs(one.values)
        return rounded(one.values * other.values, error)
    if sign == "%" and one.integers is not None:
        pairs = np.broadcast(one.integers, other.snapped())
        return of_list([_remainder(*pair) for pair in pairs])
    ratio = _smooth(np.divide, one, other)
    if sign == "/":
        return ratio
    times = _stepped(np.trunc, ratio)
    return times if sign == "//" else arithmetic(one, "-", arithmetic(times, "*", other))


def _remainder(whole: Any, divisor: float) -> Any:
    if not divisor:
        return np.nan
    rest = abs(whole) % abs(int(divisor) if divisor.is_integer() else divisor)
    return -rest if whole < 0 else rest


def _smooth(formula: Callable[..., Floats], *given: Value) -> Numbers:
    """A function without steps. Its error is how far each argument's error can move it."""
    arguments = [as_numbers(value) for value in given]
    points = [argument.snapped() for argument in arguments]
    values, error = formula(*points), 0.0
    for at, argument in enumerate(arguments):
        moved = formula(*points[:at], points[at] + argument.error, *points[at + 1 :])
        error = error + np.nan_to_num(np.abs(moved - values), posinf=0.0)
    return rounded(values, error)


def _stepped(formula: Callable[[Floats], Floats], value: Value) -> Numbers:
    return rounded(formula(as_numbers(value).snapped()))


def _round(value: Value, digits: Value = None) -> Numbers:
    scale = rounded(10.0 ** np.array([0 if digits is None else _count(digits)]))
    return arithmetic(_stepped(np.round, arithmetic(value, "*", scale)), "/", scale)


def _count(value: Value) -> int:
    numbers = as_numbers(value).values
    if len(numbers) != 1 or not numbers[0].is_integer() or abs(numbers[0]) > 2**31:
        raise InputError("a count of digits or letters must be a whole number, written out")
    return int(numbers[0])


def _substring(value: Value, start: Value, length: Value = None) -> Text:
    first = _count(start) - 1
    count = None if length is None else max(0, _count(length) + min(first, 0))
    return Text(as_text(value).str.slice(max(first, 0), count))


def _on_texts(method: Callable[[Any, pl.Expr], pl.Expr], value: Value, part: Value) -> Value:
    return of_column(pl.select(method(pl.lit(as_text(value)).str, pl.lit(as_text(part))))[:, 0])


def _position(text: Any, part: pl.Expr) -> pl.Expr:
    before = text.splitn(part, 2).struct
    found = before[0].str.len_chars() + 1
    return pl.when(before[1].is_null()).then(0).otherwise(found)


def _extreme(sign: str, best: Value, other: Value) -> Value:
    return pick(
        (compare(other, sign, best).yes & ~is_missing(other)) | is_missing(best), other, best
    )


def _fixed(call: Callable[..., Value], *counts: int) -> Function:
    return Function(counts or (1,), lambda arguments: call(*arguments))


def _folded(step: Callable[[Value, Value], Value]) -> Function:
    return Function(range(1, 2**31), partial(reduce, step))


def _of_text(call: Callable[[Any], pl.Series]) -> Function:
    return _fixed(lambda value: of_column(call(as_text(value).str)))


_SMOOTH: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "cbrt", "exp", "log2", "log10")},
    **{name: getattr(np, name) for name in ("log1p", "sin", "cos", "tan", "degrees", "radians")},
    "ln": np.log,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
}
_STEPPED: dict[str, Any] = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "sign": np.sign}
FUNCTIONS = {
    **{name: _fixed(partial(_smooth, formula)) for name, formula in _SMOOTH.items()},
    **{name: _fixed(partial(_stepped, formula)) for name, formula in _STEPPED.items()},
    "log": _fixed(partial(_smooth, lambda x, base: np.log(x) / np.log(base)), 2),
    "power": _fixed(partial(_smooth, np.power), 2),
    "atan2": _fixed(partial(_smooth, np.arctan2), 2),
    "pi": _fixed(lambda: of_list([np.pi]), 0),
    "round": _fixed(_round, 1, 2),
    "mod": _fixed(lambda one, other: arithmetic(one, "%", other), 2),
    "div": _fixed(lambda one, other: arithmetic(one, "//", other), 2),
    "least": _folded(partial(_extreme, "<")),
    "greatest": _folded(partial(_extreme, ">")),
    "coalesce": _folded(lambda first, other: pick(is_missing(first), other, first)),
    "nullif": _fixed(lambda one, other: pick(compare(one, "=", other).yes, None, one), 2),
    "if": _fixed(lambda test, one, other: pick(as_truth(test).yes, one, other), 3),
    "lower": _of_text(lambda text: text.to_lowercase()),
    "upper": _of_text(lambda text: text.to_uppercase()),
    "initcap": _of_text(lambda text: text.to_titlecase()),
    "length": _of_text(lambda text: text.len_chars()),
    "trim": _of_text(lambda text: text.strip_chars()),
    "ltrim": _of_text(lambda text: text.strip_chars_start()),
    "rtrim": _of_text(lambda text: text.strip_chars_end()),
    "left": _fixed(lambda value, count: Text(as_text(value).str.head(_count(count))), 2),
    "right": _fixed(lambda value, count: Text(as_text(value).str.tail(_count(count))), 2),
    "substr": _fixed(_substring, 2, 3),
    "strpos": _fixed(partial(_on_texts, _position), 2),
    "starts_with": _fixed(partial(_on_texts, lambda text, part: text.starts_with(part)), 2),
    "ends_with": _fixed(partial(_on_texts, lambda text, part: text.ends_with(part)), 2),
}
_SYNONYMS = {"ceiling": "ceil", "pow": "power", "ifnull": "coalesce", "substring": "substr"}
FUNCTIONS |= {name: FUNCTIONS[of] for name, of in (_SYNONYMS | {"char_length": "length"}).items()}


def _to_number(value: Value, strict: bool) -> Numbers:
    if isinstance(value, Text):
        read = value.cells.str.strip_chars().cast(pl.Float64, strict=False)
        if strict:
            check_read(value.cells, read, "a number; TRY_CAST would make it NULL")
        value = of_column(read)
    return as_numbers(value)


def _to_integer(value: Value, strict: bool) -> Value:
    if isinstance(value, Text):  # a float would lose the last digits of a long id
        read = value.cells.cast(pl.Int64, strict=False)
        if read.null_count() == is_missing(value).sum():
            return of_column(read)
    numbers = _to_number(value, strict)
    return _stepped(np.trunc, numbers) if numbers.integers is None else numbers


def _to_text(value: Value, strict: bool) -> Value:
    if value is None or isinstance(value, Text):
        return value
    if isinstance(value, Truth):
        cells = pl.Series(np.where(value.yes, "true", np.where(value.no, "false", "")))
    elif value.dated:
        cells = pl.Series(value.values, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us"))
        cells = cells.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    elif value.integers is not None:
        cells = pl.Series([str(number) if number == number else "" for number in value.integers])
    else:
        cells = table.as_text(pl.Series(value.values))
    return of_column(cells)


def _to_time(value: Value, strict: bool) -> Numbers:
    return as_dates(value, strict) if isinstance(value, Text) else as_numbers(value, dated=True)


def _to_date(value: Value, strict: bool) -> Value:
    return Numbers(_to_time(value, strict).values // _DAY * _DAY, np.zeros(1), dated=True)


def _to_truth(value: Value, strict: bool) -> Value:
    return compare(_to_number(value, strict), "<>", of_list([0]))


CASTS: dict[str, Callable[[Value, bool], Value]] = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INT", "BIGINT"), _to_integer),
    **dict.fromkeys(("FLOAT", "DOUBLE", "DECIMAL"), _to_number),
    **dict.fromkeys(("TEXT", "VARCHAR", "CHAR"), _to_text),
    **dict.fromkeys(("TIMESTAMP", "DATETIME"), _to_time),
    "DATE": _to_date,
    "BOOLEAN": _to_truth,
}
"""By sqlglot's name for the type. Each is told whether to refuse text that it cannot read."""
