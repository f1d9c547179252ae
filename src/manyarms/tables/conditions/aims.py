"""Goals and limits: their text, and what they are worth for given values of their columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from manyarms.errors import InputError, UnknownError
from manyarms.limits import GOALS, check_limit
from manyarms.protocols import Bools, Floats
from manyarms.tables.conditions import clashes
from manyarms.tables.conditions.evaluation import evaluate, explained
from manyarms.tables.conditions.naming import meant, names_in, substituted, with_quotes
from manyarms.tables.conditions.parsing import EXAMPLE, Node, conjuncts, parse
from manyarms.tables.conditions.values import (
    Numbers,
    Value,
    as_numbers,
    as_truth,
    compare,
    of_column,
)
from manyarms.tables.table import listing

_KINDS = {"max": "max(?:imi[sz]e|imum)?|most", "min": "min(?:imi[sz]e|imum)?|least"}
_GOAL = "|".join(f"(?P<{kind}>{words})" for kind, words in _KINDS.items())
_GOAL = rf"(?is)(?:{_GOAL}|(?P<target>target))\b:?(?P<rest>.*)"
_TARGET = r"(?is)(.*?\S)(?:\s?[=:]+\s?|\s(?:(?:of|at|to)\s)?)([-+−]?[\d.]*\d(?:e[-+]?\d+)?)\s?%?"
_EXAMPLE = 'Write a goal such as "max yield", "min cost" or "target pH 7"'
_LIMIT_EXAMPLE = 'Write a limit such as "impurity <= 0.5"'
_CHARACTERS = 2000

Values = Mapping[str, Value]
"""Each name's values. Their shapes need only broadcast, as draws × rows do with rows."""


class Goal(NamedTuple):
    """The most or the least of an expression, or a target value for it."""

    text: str
    kind: str
    """"max", "min" or "target"."""
    label: str
    """The expression as it was written."""
    tree: Node
    target: float = 0.0

    def value(self, values: Values) -> Floats:
        with explained(self.text):
            return as_numbers(evaluate(self.tree, values)).values

    def merit(self, value: Floats) -> Floats:
        """From its `value`. Higher is better."""
        if self.kind == "target":
            return np.asarray(-np.abs(value - self.target))
        return value if self.kind == "max" else -value


class Limit(NamedTuple):
    """One part of a limit: a condition that has no AND at its top."""

    text: str
    tree: Node

    def judged(self, values: Values) -> tuple[Bools, Floats]:
        """Where it holds; and how far its two sides are apart, or 1 if it has no such sides."""
        with explained(self.text):
            if self.tree.kind != "compare":
                return as_truth(evaluate(self.tree, values)).yes, np.ones(1)
            left, right = (evaluate(part, values) for part in self.tree.parts)
            holds = compare(left, self.tree.detail[0], right).yes
            if isinstance(left, Numbers) and isinstance(right, Numbers):
                return holds, np.abs(left.values - right.values)
            return holds, np.ones(1)


@dataclass(frozen=True)
class Aims:
    """What is sought. Each name is spelt in one way throughout."""

    goals: tuple[Goal, ...]
    limits: tuple[Limit, ...] = ()

    @classmethod
    def read(cls, goals: Any, limits: Any = (), columns: Sequence[str] = ()) -> Self:
        """Parse texts, and refuse those that clash. A name for one of `columns` is spelt as it."""
        others: list[str] = []

        def column(name: str) -> Node:
            if (found := meant(name, columns) or meant(name, others)) is None:
                others.append(found := name)
            return Node("column", detail=found)

        def tree_of(expression: str, example: str) -> Node:
            try:
                tree = substituted(parse(with_quotes(expression, columns)), column)
            except InputError as error:
                raise type(error)(str(error).replace(EXAMPLE, example)) from None
            if not names_in(tree):
                raise InputError("it names no column. Names go in no quotes, or in double ones")
            return tree

        read, parts = [], []
        for text in texts_of("goals", goals):
            with explained(text):
                kind, label, target = _split(text)
                read.append(Goal(text, kind, label, tree := tree_of(label, _EXAMPLE), target))
                if tree.kind in ("and", "or"):
                    raise InputError("give each goal as a text of its own")
        for text in texts_of("limits", limits):
            with explained(text):
                parts += [Limit(text, part) for part in conjuncts(tree_of(text, _LIMIT_EXAMPLE))]
        check_limit("goals", len(read), GOALS, "Add some of them up, or make them limits.")
        clashes.check_goals([(goal.text, goal.kind, goal.tree) for goal in read])
        clashes.check_limits(parts)
        for goal in read:
            if goal.kind == "target" and parts:
                clashes.check_limits([*parts, (goal.text, _equation(goal))])
        return cls(tuple(read), tuple(parts))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Every name that is read, in order."""
        trees = [goal.tree for goal in self.goals] + [limit.tree for limit in self.limits]
        return tuple(dict.fromkeys(name for tree in trees for name in names_in(tree)))

    @property
    def goal_texts(self) -> tuple[str, ...]:
        return tuple(goal.text for goal in self.goals)

    @property
    def limit_texts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(limit.text for limit in self.limits))

    def values(self, frame: pl.DataFrame) -> Floats:
        """rows × goals: each expression's value, or NaN where one that it reads is missing."""
        values, table = self._read(frame), np.empty((frame.height, len(self.goals)))
        for at, goal in enumerate(self.goals):
            table[:, at] = goal.value(values)
        return table

    def merits(self, frame: pl.DataFrame) -> Floats:
        """`values`, turned so that higher is better."""
        pairs = zip(self.goals, self.values(frame).T, strict=True)
        return np.column_stack([goal.merit(value) for goal, value in pairs])

    def met(self, frame: pl.DataFrame) -> Bools:
        """Which rows are known to meet every limit."""
        values, met = self._read(frame), np.ones(frame.height, np.bool_)
        for limit in self.limits:
            met &= limit.judged(values)[0]
        return met

    def _read(self, frame: pl.DataFrame) -> Values:
        values = {}
        for name in self.names:
            if (found := meant(name, frame.columns)) is None:
                raise UnknownError(f"{name!r} is not one of the columns {listing(frame.columns)}")
            values[name] = of_column(frame.get_column(found))
        return values


def texts_of(name: str, given: Any) -> tuple[str, ...]:
    """None, one text or a list of them."""
    if given is None or isinstance(given, str):
        given = () if given is None else (given,)
    texts = (*given,) if isinstance(given, Iterable) and not isinstance(given, Mapping) else None
    if texts is None or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} must be text or a list of texts, not {given!r:.60}")
    for text in texts:
        check_limit(f"characters in one of the {name}", len(text), _CHARACTERS)
    return tuple(map(str, texts))


def _split(text: str) -> tuple[str, str, float]:
    """A goal's kind, expression and target."""
    match = re.fullmatch(_GOAL, text.strip())
    if match is None or not (rest := match["rest"].strip()):
        raise InputError(_EXAMPLE)
    if not match["target"]:
        return "max" if match["max"] else "min", rest, 0.0
    aimed = re.fullmatch(_TARGET, rest)
    if aimed is None or aimed[2].count(".") > 1 or not np.isfinite(target := _number(aimed[2])):
        raise InputError(
            'a target ends in its value, with a decimal point and no unit, as in "target pH 7.4"'
        )
    return "target", aimed[1], target


def _number(text: str) -> float:
    return float(text.replace("−", "-"))


def _equation(goal: Goal) -> Node:
    return Node("compare", (goal.tree, Node("literal", detail=goal.target)), ("=",))
