"""A tree's value in each row of a table. Each node is worked out once, so the cost is linear."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce

import numpy as np
import polars as pl

from manyarms.errors import InputError, ManyarmsError, UnknownError
from manyarms.protocols import Bools, Floats
from manyarms.tables.conditions.functions import CASTS, FUNCTIONS, arithmetic
from manyarms.tables.conditions.naming import meant, names_in
from manyarms.tables.conditions.parsing import Node, parse
from manyarms.tables.conditions.values import (
    Numbers,
    Text,
    Truth,
    Value,
    as_numbers,
    as_text,
    as_truth,
    compare,
    is_dated,
    of_column,
    of_list,
    of_literal,
    pick,
    same,
)
from manyarms.tables.table import Table, listing

_NULL = Node("literal")


def rows_where(condition: str | Node, frame: pl.DataFrame) -> pl.Series:
    """Whether each row meets the condition. One for which it is unknown does not."""
    with explained(condition):
        holds = as_truth(_value(condition, frame)).yes
    return pl.Series(np.broadcast_to(holds, frame.height).copy())


def numbers_of(expression: str | Node, frame: pl.DataFrame) -> Floats:
    """An expression such as `2*yield - cost` in each row, with NaN where it is missing."""
    with explained(expression):
        values = as_numbers(_value(expression, frame)).values
    return np.broadcast_to(values, frame.height).copy()


def columns_read(tree: Node, frame: pl.DataFrame) -> dict[str, str]:
    """Each name in the tree, and the column that it means: in any case, or without its unit."""
    table, columns = Table(frame), {}
    for name in names_in(tree):
        if (found := table.find(name) or meant(name, frame.columns)) is None:
            raise UnknownError(
                f"{name!r:.60} is not one of the columns {listing(frame.columns, 30)}. "
                "Text goes in 'single quotes'"
            )
        columns[name] = found
    return columns


@contextmanager
def explained(given: str | Node) -> Iterator[None]:
    """Make each refusal name the text, and keep NumPy quiet about values that are missing."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ManyarmsError, pl.exceptions.PolarsError) as error:
        kind = type(error) if isinstance(error, ManyarmsError) else InputError
        shown = listing([repr(given)]) if isinstance(given, str) else "the condition"
        reason = " ".join(str(error).split("\n\n")[0].split())
        raise kind(f"cannot use {shown}: {reason:.1000}") from None


def _value(given: str | Node, frame: pl.DataFrame) -> Value:
    tree = parse(given) if isinstance(given, str) else given
    names = columns_read(tree, frame)
    read = {name: of_column(frame.get_column(name)) for name in dict.fromkeys(names.values())}
    return evaluate(tree, {name: read[found] for name, found in names.items()})


def evaluate(node: Node, columns: Mapping[str, Value]) -> Value:
    """From the values of its names. Call it under `explained`."""
    parts = (evaluate(part, columns) for part in node.parts)
    if node.kind in ("compare", "in") and _NULL in node.parts:
        raise InputError("a comparison with NULL is never true. Write IS NULL or IS NOT NULL")
    match node.kind:
        case "column":
            return columns[node.detail]
        case "literal":
            return of_literal(node.detail)
        case "not":
            return as_truth(next(parts)).negated()
        case "and" | "or":
            return reduce(Truth.both if node.kind == "and" else Truth.either, map(as_truth, parts))
        case "compare":
            return reduce(Truth.both, _links(parts, node.detail))
        case "same":
            return same(*parts)
        case "in":
            subject = next(parts)
            return _in_literals(subject, node.parts[1:]) or reduce(
                Truth.either, (compare(subject, "=", item) for item in parts)
            )
        case "matches":
            holds = as_text(next(parts)).str.contains(node.detail).to_numpy()
            return Truth(holds, ~holds)
        case "arithmetic":
            total = next(parts)
            for sign, part in zip(node.detail, parts, strict=True):
                total = arithmetic(total, sign, part)
            return total
        case "lookup":  # it has no text: the detail holds levels, and a number for each
            cells = as_text(next(parts))
            return of_column(
                cells.replace_strict(*node.detail, default=None, return_dtype=pl.Float64)
            )
        case "call":
            return FUNCTIONS[node.detail].call(parts)
        case "cast":
            return CASTS[node.detail[0]](next(parts), node.detail[1])
    return _case(parts, len(node.parts), switch=node.kind == "switch")


def _case(parts: Iterator[Value], count: int, switch: bool) -> Value:
    """CASE, from its subject if it is a `switch`, each WHEN and its THEN, and the ELSE."""
    subject, result = next(parts) if switch else None, None
    undecided: Bools = np.array([True])
    for _ in range((count - 1) // 2):
        holds = as_truth(compare(subject, "=", next(parts)) if switch else next(parts)).yes
        result, undecided = pick(undecided & holds, next(parts), result), undecided & ~holds
    return pick(undecided, next(parts), result)


def _links(parts: Iterator[Value], signs: tuple[str, ...]) -> Iterator[Truth]:
    """The comparisons of a chain: `a < b < c` is `a < b AND b < c`."""
    left = next(parts)
    for sign, right in zip(signs, parts, strict=True):
        mixed = isinstance(left, Truth) != isinstance(right, Truth)
        if mixed and len(signs) > 1 and sign in ("=", "<>"):
            raise InputError("it has two readings. Add brackets, as in (temp > 5) = TRUE")
        yield compare(left, sign, right)
        left = right


def _in_literals(subject: Value, items: tuple[Node, ...]) -> Truth | None:
    """IN by a search, if the list is literals of the subject's kind, as long lists are."""
    listed = [item.detail if item.kind == "literal" else None for item in items]
    kinds = set(map(type, listed))
    if isinstance(subject, Text) and kinds == {str}:
        holds = subject.cells.is_in(listed).to_numpy()
        return Truth(holds, ~holds)
    if isinstance(subject, Numbers) and not is_dated(subject) and kinds <= {int, float}:
        numbers = of_list(sorted(listed))
        after = np.minimum(numbers.high.searchsorted(subject.low), len(listed) - 1)
        integers = None if numbers.integers is None else numbers.integers[after]
        return compare(subject, "=", Numbers(numbers.values[after], numbers.error[after], integers))
    return None
