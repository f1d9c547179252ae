"""A simulation's answer in words."""

import math
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions

import polars as pl

from manyarms.protocols import Bound
from manyarms.simulation.policies import NAMED, Custom, Policy, Thompson
from manyarms.simulation.problem import Entry, Problem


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
    if "e" not in mean and error > abs(value):
        mean = f"{value:,.{len(figure(error).partition('.')[2])}f}"
    decimals = len(mean.partition(".")[2])
    visible = "e" not in mean and (error == 0 or error >= 0.5 * 10**-decimals)
    return f"{mean} ± {f'{error:,.{decimals}f}' if visible else f'{error:.1g}'}"


def signed(value: float, largest: float) -> str:
    """A difference, to the decimal place that suits the largest of its kind."""
    scale = figure(largest)
    return f"{value:+.1e}" if "e" in scale else f"{value:+,.{len(scale.partition('.')[2])}f}"


def release() -> str:
    """The version, on which a seed's runs depend. A checkout that is not installed has none."""
    return next((found.version for found in distributions(name="manyarms")), "from source")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(
    problem: Problem, rounds: int, summary: pl.DataFrame, bounds: Mapping[str, Bound | str]
) -> str:
    """One sentence, from `Result.summary` and `Result.bounds`."""
    own, size = summary.row(0, named=True), problem.schema.size
    runs = f"estimate from {counted(own['runs'], 'run')}"
    if problem.schedule.refresh > 1 and not own["policy"].endswith("-step TS"):
        own["policy"] += f" with refresh {problem.schedule.refresh:,}"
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


def share(chance: float) -> str:
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def reason(refusal: str) -> str:
    """A refusal as a sentence of its own, without its opening "no certificate:"."""
    text = refusal.partition(": ")[2].partition("For a certificate or")[0].rstrip(". ")
    return f"{text[:1].upper()}{text[1:]}."


def _options(problem: Problem) -> dict[str, object]:
    """The arguments that are not at their defaults."""
    given = {
        **problem.schedule._asdict(),
        "shared_noise": problem.shared_noise,
        "once": problem.once,
        "minimize": problem.minimize,
        "max_gap": problem.truth.max_gap,
    }
    defaults = {"batch": 1, "refresh": 1}
    return {name: value for name, value in given.items() if value and value != defaults.get(name)}


def settings(problem: Problem) -> dict[str, str]:
    """The problem, under headings."""
    truth = str(problem.truth).replace(repr(problem.model), "the model")
    lines = {
        "Actions": repr(problem.space),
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
    if problem.contexts is not None:
        given["contexts"] = "contexts"
    if entry.policy != Thompson():
        given["policy"] = _spelt(entry.policy)
    if baselines:
        given["baselines"] = f"[{', '.join(map(_spelt, baselines))}]"
    arguments = "".join(f", {name}={value}" for name, value in given.items())
    return f"manyarms.{start}{arguments}, seed={problem.seed})"


def _spelt(policy: Policy) -> str:
    names = [repr(name) for name, named in NAMED.items() if named == policy]
    if isinstance(policy, Custom):
        return policy.name if policy.name.isidentifier() else "policy"
    return names[0] if names else f"manyarms.simulation.{policy!r}"
