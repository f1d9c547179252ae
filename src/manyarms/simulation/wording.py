"""A simulation's answer in words."""

import math
from collections.abc import Mapping

import polars as pl

from manyarms.protocols import Bound
from manyarms.simulation.problem import Problem


def figure(value: float | None, *, up: bool = False) -> str:
    """Three significant digits, or whole units. An upper bound is rounded `up`, to stay one."""
    if value is None:
        return "–"
    if value == 0 or not 1e-4 <= abs(value) < 1e15:
        return f"{value * (1.005 if up else 1):.3g}"
    decimals = max(0, 2 - math.floor(math.log10(abs(value))))
    return f"{math.ceil(value * 10**decimals) / 10**decimals if up else value:,.{decimals}f}"


def with_error(value: float, error: float | None) -> str:
    """A mean and its standard error, to the same decimal place."""
    mean = figure(value)
    if error is None:
        return mean
    decimals = len(mean.partition(".")[2])
    visible = "e" not in mean and (error == 0 or error >= 0.5 * 10**-decimals)
    return f"{mean} ± {f'{error:,.{decimals}f}' if visible else f'{error:.1g}'}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(
    problem: Problem, rounds: int, summary: pl.DataFrame, bounds: Mapping[str, Bound | str]
) -> str:
    """One sentence, from `Result.summary` and `Result.bounds`."""
    own, size = summary.row(0, named=True), problem.schema.size
    runs = f"estimate from {counted(own['runs'], 'run')}"
    if problem.top is not None:
        top = int(problem.top.sum())
        chance = (
            rounds / len(problem.top) if problem.once else 1 - (1 - 1 / len(problem.top)) ** rounds
        )
        return (
            f"In {counted(rounds, 'test')} of {counted(len(problem.top), 'row')}, {own['policy']} "
            f"found {with_error(own['hits'], own['hits_error'])} of the top {top:,} ({runs}), "
            f"where picking at random finds {figure(top * chance)}."
        )
    where = repr(problem.space) if size is None else counted(size, "action")
    if size is None and (len(where) > 40 or where.startswith("<")):
        where = f"a {type(problem.space).__name__}"
    text = (
        f"Over {counted(rounds, 'round')} on {where}, {own['policy']} had a mean regret of "
        f"{with_error(own['regret'], own['error'])} ({runs})"
    )
    limits = [
        f"{figure(bound.value, up=True)} ({standing_of(bound)})"
        for bound in (bounds["certificate"], bounds["guarantee"])
        if isinstance(bound, Bound)
    ]
    return (
        f"{text}; its expectation is at most {' and at most '.join(limits)}."
        if limits
        else f"{text}."
    )


def standing_of(bound: Bound) -> str:
    """Such as "95% certificate"."""
    return bound.kind if bound.confidence is None else f"{100 * bound.confidence:g}% {bound.kind}"
