"""A simulation's answer in words."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from manyarms import rules
from manyarms.protocols import Bound, Model
from manyarms.simulation.policies import NAMED, ByRule, Custom, Policy, Thompson, as_policy
from manyarms.simulation.problem import Entry, Problem
from manyarms.wording import counted, figure, with_error


def headline(
    problem: Problem, rounds: int, summary: pl.DataFrame, bounds: Mapping[str, Bound | str]
) -> str:
    """One sentence, from `Result.summary` and `Result.bounds`."""
    own, size = summary.row(0, named=True), problem.schema.size
    runs = f"estimate from {counted(own['runs'], 'run')}"
    if problem.schedule.refresh > 1 and not re.search("-step TS| refresh ", own["policy"]):
        own["policy"] += f" with refresh {problem.schedule.refresh:,}"
    if problem.several_goals:
        missed = with_error(own["regret"], own["error"])
        return (
            f"In {counted(rounds, 'test')} of {counted(size or 0, 'row')}, {own['policy']} missed "
            f"{missed} of the trade-off front's hypervolume ({runs})."
        )
    if problem.top is not None:
        top, rows = int(problem.top.sum()), len(problem.playable)
        chance = rounds / rows if problem.once else 1 - (1 - 1 / rows) ** rounds
        return (
            f"In {counted(rounds, 'test')} of {counted(len(problem.top), 'row')}, {own['policy']} "
            f"found {with_error(own['hits'], own['hits_error'])} of the top {top:,} ({runs}), "
            f"where picking at random finds {figure(top * chance)}."
        )
    where = repr(problem.space) if size is None else counted(size, "action")
    if size is None and (len(where) > 40 or where.startswith("<")):
        where = f"a {type(problem.space).__name__}"
    where += ", drawn afresh for each run" * bool(problem.fresh)
    text = (
        f"Over {counted(rounds, 'round')} on {where}, {own['policy']} had a mean regret of "
        f"{with_error(own['regret'], own['error'])} ({runs})"
    )
    limits = [
        f"{figure(bound.value, up=True)} ({bound.label})"
        for bound in (bounds["certificate"], bounds["guarantee"])
        if isinstance(bound, Bound)
    ]
    return (
        f"{text}; its expectation is at most {' and at most '.join(limits)}."
        if limits
        else f"{text}."
    )


def simple_regret(row: Mapping[str, Any]) -> str:
    """That of a row of `Result.summary`, with its error."""
    mean = row.get("simple_regret")
    return figure(None) if mean is None else with_error(mean, row["simple_error"])


def certified_savings(policy: str, comparisons: Mapping[str, Bound]) -> str:
    """A sentence on the baselines that are certified to lose more, or "" if there are none."""
    better = {name: bound for name, bound in comparisons.items() if bound.value < 0}
    if not better:
        return ""
    savings = (f"{figure(it.value, up=True)[1:]} less than {name}" for name, it in better.items())
    label = next(iter(better.values())).label
    label = f"each a {label}" if len(better) > 1 else label
    return f"In expectation, {policy} loses at least {'; '.join(savings)} ({label})."


def _options(problem: Problem) -> dict[str, object]:
    """The arguments that are not at their defaults."""
    goals = problem.goals
    given = {
        **problem.schedule._asdict(),
        "shared_noise": problem.shared_noise,
        "once": problem.once,
        "minimize": problem.minimize and not goals,
        "goals": goals and [*goals.aims.goal_texts],
        "limits": goals and [*goals.aims.limit_texts],
        "known": goals and [*goals.columns],
        "same": [*problem.same],
        "max_gap": problem.truth.max_gap,
        "max_norm": problem.fresh and problem.fresh.max_norm,
    }
    defaults = {"batch": 1, "refresh": 1}
    return {name: value for name, value in given.items() if value and value != defaults.get(name)}


def settings(problem: Problem) -> dict[str, str]:
    """The problem, under headings."""
    truth = str(problem.truth).replace(repr(problem.model), "the model")
    lines = {
        "Actions": "in each run, a new set like " * bool(problem.fresh) + repr(problem.space),
        "Model": repr(problem.model),
        "Truth": f"{truth}, with {problem.truth.noise}",
    }
    if problem.contexts is not None:
        count, length = problem.contexts.shape
        lines["Contexts"] = f"{counted(length, 'number')}, drawn from {counted(count, 'row')}"
    if options := _options(problem):
        lines["Options"] = ", ".join(f"{name} = {value}" for name, value in options.items())
    return lines


def call(problem: Problem, entry: Entry, runs: int, baselines: Sequence[Policy]) -> str:
    """The Python that plays these runs again, given the user's own objects by name."""
    truth, table = problem.truth, problem.top is not None
    start = "backtest(space, rewards, model=model" if table else "simulate(space, model"
    given: dict[str, object] = {"rounds": entry.rounds, "runs": runs, **_options(problem)}
    if not table and getattr(truth, "model", None) != problem.model:
        given["truth"] = "truth"
    if not len(truth.noise.outcomes):
        given["noise"] = truth.noise.sd
    if problem.earlier:
        given["earlier"] = "earlier"
    if problem.contexts is not None:
        given["contexts"] = "contexts"
    if (spelt := _spelt(entry.policy, problem.model)) != "'ts'":
        given["policy"] = spelt
    if baselines:
        given["baselines"] = f"[{', '.join(_spelt(it, problem.model) for it in baselines)}]"
    arguments = "".join(f", {name}={value}" for name, value in given.items())
    return f"manyarms.{start}{arguments}, seed={problem.seed})"


def _spelt(policy: Policy, model: Model) -> str:
    names = [repr(name) for name in NAMED if as_policy(name, model) == policy]
    if isinstance(policy, Custom):
        return policy.name if policy.name.isidentifier() else "policy"
    if isinstance(policy, ByRule) and not names:
        if policy.refresh:
            return _spelt(Thompson(policy.refresh), model)
        ours = getattr(rules, type(policy.rule).__name__, None) is type(policy.rule)
        return f"manyarms.rules.{policy.rule!r}" if ours else "rule"
    return names[0] if names else f"manyarms.simulation.{policy!r}"
