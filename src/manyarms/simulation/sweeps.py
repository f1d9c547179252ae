"""Every policy on every problem at every horizon, resumable from a file."""

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import polars as pl

from manyarms import limits
from manyarms.checks import whole_number
from manyarms.errors import InputError, UnknownError
from manyarms.rules import Rule
from manyarms.rules.identity import check_rule
from manyarms.simulation.jobs import Job, Progress
from manyarms.simulation.policies import as_policies, listed
from manyarms.simulation.problem import Entry, Problem
from manyarms.simulation.result import Result
from manyarms.simulation.starting import checked_seed, simulated_problem
from manyarms.simulation.store import Store, cell_key, open_store, problem_digest
from manyarms.simulation.workers import hire
from manyarms.wording import counted, figure


class Sweep(Mapping[tuple[Any, int], Result]):
    """`sweep[name, rounds]` is the first policy's `Result`, with the others as its baselines."""

    def __init__(self, results: dict[tuple[Any, int], Result], seed: int, resumed: int) -> None:
        self._results, self.seed = results, seed
        self.resumed = resumed
        """How many runs were read from the file and not played again."""

    def __getitem__(self, key: tuple[Any, int]) -> Result:
        if key not in self._results:
            raise _MissingCell(f"the sweep has no {key!r}; it has {[*self]}")
        return self._results[key]

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def varied(self) -> str:
        """What the problems' names stand for: "actions", if they are sizes, or else "problem"."""
        sizes = all(name == result.problem.schema.size for (name, _), result in self.items())
        return "actions" if sizes else "problem"

    def summary(self) -> pl.DataFrame:
        """`Result.summary` for each `problem` and number of `rounds`."""
        numeric = all(isinstance(name, int | float) for name, _ in self)
        frames = [
            result.summary().select(
                pl.lit(name if numeric else str(name)).alias("problem"),
                pl.lit(rounds).alias("rounds"),
                pl.all(),
            )
            for (name, rounds), result in self.items()
        ]
        return pl.concat(frames, how="diagonal_relaxed")

    def __str__(self) -> str:
        if len(self) == 1:
            return str(*self.values())
        table = self.summary()
        cells = table.group_by("problem", "rounds").agg(
            pl.col("policy").get(pl.col("regret").arg_min())
        )
        wins, first = (
            cells["policy"].value_counts().sort("count", "policy"),
            table.row(0, named=True),
        )
        own = table.filter(policy=first["policy"])["regret"].to_numpy()
        text = (
            f"Over {counted(len(self), 'setting')} of {counted(first['runs'], 'run')} each, the "
            f"mean regret of {first['policy']} ran from {figure(own.min())} to {figure(own.max())}"
        )
        if len(table) > len(self):
            text += "; {} had the least in {} of them".format(*wins.row(-1))
        return f"{text} (estimates)."

    def __repr__(self) -> str:
        return f"{self}\n{self.summary()}"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class _MissingCell(UnknownError, KeyError):
    """A mapping's `in` and `get` expect a `KeyError`."""


def _problem(name: Any, given: Any, options: dict[str, Any], seed: int) -> Problem:
    pair = isinstance(given, tuple | list) and len(given) == 2
    own = dict(zip(("space", "model"), given, strict=True)) if pair else given
    try:
        bound = inspect.signature(simulated_problem).bind(**{**options, **own}, seed=seed)
    except TypeError as error:
        raise InputError(
            f"problems[{name!r}] must be (space, model), or a dict of simulate's arguments: {error}"
        ) from None
    return simulated_problem(**bound.arguments)


def _resume(store: Store, key: str, result: Result, runs: int) -> list[range]:
    """Tally the kept runs, and return the missing ones."""
    missing, first = [], 0
    for run, record in store.finished(key, runs):
        result.tally.add(run, record[None])
        missing += [range(first, run)] if first < run else []
        first = run + 1
    return [*missing, range(first, runs)]


def sweep(
    problems: Mapping[Any, Any],
    *,
    rounds: int | Iterable[int],
    runs: int,
    rule: Rule | None = None,
    policies: Any = None,
    path: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    executor: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Sweep:
    """`simulate` each policy on each problem for each number of rounds.

    Args:
        problems: for each name, (space, model) or a dict of `simulate`'s arguments.
        rounds: one horizon or several.
        runs: for each problem, horizon and policy.
        rule: a rule to play before `policies`.
        policies: policies or rules; by default "ts" alone. The others are compared with the first.
        path: a file that keeps finished runs. Calling again plays only what is missing, whether
            the sweep was interrupted or has grown, and gives the same result as one unbroken call.
        seed: the default is the file's, or else a fresh one.
        options: `simulate`'s arguments for all problems, such as `truth` or `batch`.
    """
    horizons = sorted(
        {
            whole_number("rounds", horizon, limit=limits.ROUNDS)
            for horizon in (rounds if isinstance(rounds, Iterable) else [rounds])
        }
    )
    runs = whole_number("runs", runs, limit=limits.RUNS)
    leading = [] if rule is None else [check_rule(rule)]
    policies = (leading or ["ts"]) if policies is None else [*leading, *listed(policies)]
    if not (isinstance(problems, Mapping) and problems and horizons and policies):
        raise InputError("give problems as {name: (space, model)}, with a horizon and a policy")
    with nullcontext() if path is None else open_store(path) as store:
        seed = store.seed(seed) if store else checked_seed(seed)
        made = [_problem(name, given, options, seed) for name, given in problems.items()]
        digests = [problem_digest(problem) if store else "" for problem in made]
        results: dict[tuple[Any, int], Result] = {}
        cells: dict[tuple[int, int, str], tuple[str, Result]] = {}
        orders: list[Job] = []
        for place, (name, problem) in enumerate(zip(problems, made, strict=True)):
            played = as_policies(policies, problem.model)
            for horizon in horizons:
                first, *others = (Result(problem, Entry(policy, horizon)) for policy in played)
                first.baselines = {other.policy: other for other in others}
                results[name, horizon] = first
                for result in (first, *others):
                    key = cell_key(digests[place], result.entry)
                    missing = _resume(store, key, result, runs) if store else [range(runs)]
                    cells[place, horizon, result.policy] = key, result
                    orders += [Job(place, result.entry, part) for part in missing]
        with hire(executor, made) as workers:
            for job, records in workers.play(orders, progress):
                key, result = cells[job.problem, job.entry.rounds, str(job.entry.policy)]
                if store:
                    store.keep(key, job.runs, records)
                result.tally.add(job.runs.start, records)
    return Sweep(results, seed, len(cells) * runs - sum(len(order.runs) for order in orders))
