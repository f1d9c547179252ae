"""What a simulation found: an estimate always, a certificate and a guarantee where they hold."""

import html
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import stdtrit

from manyarms import limits
from manyarms.bandit.loop import Bandit
from manyarms.checks import positive, probability, whole_number
from manyarms.errors import InputError, LimitError, UnsupportedError
from manyarms.protocols import Bound, Floats
from manyarms.simulation.bounds import certificate_terms, guarantee
from manyarms.simulation.claims import Claim
from manyarms.simulation.information import information_ratios
from manyarms.simulation.jobs import Job, Progress, Workers
from manyarms.simulation.loops import check_playable, obstacle
from manyarms.simulation.plain import PlainLoop
from manyarms.simulation.policies import (
    NAMED,
    BanditPolicy,
    Policy,
    Thompson,
    as_policies,
    as_policy,
)
from manyarms.simulation.problem import Entry, Problem
from manyarms.simulation.run import Run
from manyarms.simulation.tally import Tally
from manyarms.simulation.wording import headline
from manyarms.simulation.workers import hire
from manyarms.theory.learning import checked_draws

_RUNS_MEASURED = 20


def checked_ratio(within: float) -> float:
    if positive("within", within) <= 1:
        raise InputError(f"within must be a ratio above 1, such as 1.25, not {within!r}")
    return float(within)


def _standard_error(values: Floats) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan


class Result:
    """The runs of one policy on one problem. `str` gives the answer in a sentence.

    Run i has the same world, contexts and noise under every policy, horizon and executor.
    """

    def __init__(self, problem: Problem, entry: Entry) -> None:
        check_playable(problem, entry.policy)
        self.problem, self.entry = problem, entry
        self.policy, self.rounds, self.seed = str(entry.policy), entry.rounds, problem.seed
        self.tally = Tally(len(entry.marks()))
        self.baselines: dict[str, Result] = {}
        """The other policies that have played the same runs, by name."""

    @property
    def runs(self) -> int:
        return len(self.tally)

    @property
    def regret(self) -> Floats:
        """Each run's total regret, from mean rewards. With several goals it is the share of the
        front's hypervolume that the run missed, in `curve` and `summary` too."""
        return np.array(self.tally.regrets)

    @property
    def simple_regret(self) -> Floats:
        """How far below the best each run's final recommendation lies: the action of best
        posterior mean, given all its results. NaN where a run recommends nothing."""
        return np.array(self.tally.simple_regrets)

    @property
    def top(self) -> int | None:
        """In a backtest, how many of the best rows count as hits."""
        return None if self.problem.top is None else int(self.problem.top.sum())

    @property
    def curve(self) -> pl.DataFrame:
        """By `round`: the mean `regret` so far, its standard `error`, and a 95% interval from
        `low` to `high`. A backtest adds `hits`, `hits_error`, `hits_low` and `hits_high`."""
        columns: dict[str, Any] = {"round": self.entry.marks()}
        reach = stdtrit(max(self.runs - 1, 1), 0.975)
        names = ("regret", ""), ("hits", "hits_")
        for (name, prefix), mean, error in zip(names, *self.tally.curves(), strict=False):
            columns[name], columns[f"{prefix}error"] = mean, error
            columns[f"{prefix}low"] = np.maximum(mean - reach * error, 0)
            columns[f"{prefix}high"] = mean + reach * error
        return pl.DataFrame(columns).fill_nan(None)

    def estimate(self) -> Bound:
        """The mean regret of the runs, which promises nothing."""
        return Bound(float(self.regret.mean()), "estimate", f"the mean of {self.runs:,} runs")

    def guarantee(self) -> Bound:
        """The smallest proved bound on the expected regret. Raises, with the reason, if none."""
        return guarantee(self.problem, self.entry)

    def certificate(
        self,
        confidence: float = 0.95,
        *,
        against: Any = None,
        ratio: bool = False,
        within: float | None = None,
        max_runs: int = 100_000,
        executor: Any = None,
        progress: Progress | None = None,
    ) -> Bound:
        """An upper confidence bound on the expected regret. Raises, with the reason, if none.

        It holds for every number of runs at once, so adding runs is safe. Trying other seeds
        until it looks good is not.

        Args:
            confidence: the chance that the bound holds.
            against: a baseline, its name, or any policy, which is played if it has not been. The
                bound is then on this policy's expected regret less the baseline's, on the same
                worlds. Below 0, it certifies that this policy is the better.
            ratio: with `against`, bound this policy's expected regret over the baseline's.
            within: add runs until the bound is at most this many times the estimate, such as
                1.25. For a difference, until it has as little slack as that would leave.
            max_runs: raise `LimitError` if `within` needs more runs than this in all.
        """
        confidence = probability("confidence", confidence)
        max_runs = whole_number("max_runs", max_runs, limit=limits.RUNS)
        if ratio and against is None:
            raise InputError("ratio needs a baseline to divide by, such as against='ts'")
        terms = certificate_terms(self.problem, self.entry)
        rival = None if against is None else self._baseline(against, executor, progress)
        claim = Claim(
            self.tally, rival.tally if rival else None, bool(ratio), terms, 1 - confidence
        )
        if within is not None:
            within, played = checked_ratio(within), [self, rival] if rival else [self]
            with hire(executor, [self.problem]) as workers:
                while more := claim.runs_wanted(within, max_runs):
                    _play(workers, played, claim.runs + more, progress)
        name = f"{terms.name}, {claim.runs:,} runs"
        if rival:
            name = f"regret {'over' if ratio else 'less'} that of {rival.policy}, by {name}"
        return Bound(claim.bound(), "certificate", name, terms.assumptions, confidence)

    def _baseline(self, given: Any, executor: Any, progress: Progress | None) -> "Result":
        if isinstance(given, str) and given in self.baselines:
            return self.baselines[given]
        policy = given.entry.policy if isinstance(given, Result) else given
        if not (rivals := self._rivals([as_policy(policy, self.problem.model)])):
            raise InputError(f"against must be another policy than {self.policy} itself")
        if (name := str(rivals[0])) not in self.baselines:
            self.compare(rivals, executor=executor, progress=progress)
        return self.baselines[name]

    def comparisons(self, confidence: float = 0.95) -> dict[str, Bound]:
        """For each baseline, a certificate on this policy's expected regret less the baseline's.

        Each holds with that confidence on its own. There are none if `certificate` is refused.
        """
        try:
            return {name: self.certificate(confidence, against=name) for name in self.baselines}
        except (UnsupportedError, LimitError):
            return {}

    def extend(self, runs: int, *, executor: Any = None, progress: Progress | None = None) -> Self:
        """Play `runs` more runs of this policy, as if they had been asked for at the start."""
        total = self.runs + whole_number("runs", runs, limit=limits.RUNS - self.runs)
        with hire(executor, [self.problem]) as workers:
            _play(workers, [self], total, progress)
        return self

    def compare(
        self,
        baselines: Any = True,
        *,
        runs: int | None = None,
        executor: Any = None,
        progress: Progress | None = None,
    ) -> Self:
        """Play other policies on the same runs, and keep them in `baselines`.

        Args:
            baselines: policies or their names; True for every built-in one that can play here.
            runs: how many runs each plays. The default is as many as this policy has.
        """
        runs = self.runs if runs is None else whole_number("runs", runs, limit=limits.RUNS)
        others = {
            str(policy): self.baselines.get(str(policy)) or self._rival(policy)
            for policy in self._rivals(baselines)
        }
        with hire(executor, [self.problem]) as workers:
            _play(workers, [self, *others.values()], runs, progress)
        self.baselines |= others
        return self

    def _rival(self, policy: Policy) -> "Result":
        return Result(self.problem, Entry(policy, self.rounds))

    def _rivals(self, baselines: Any) -> list[Policy]:
        problem, own = self.problem, self.entry.policy
        if baselines is True:
            batched = max(problem.schedule.batch, problem.schedule.refresh) > 1
            baselines = [
                policy
                for policy in NAMED.values()
                if not obstacle(problem, policy) and not (batched and policy == Thompson(2))
            ]
        asked = as_policies(baselines or [], problem.model)
        # Runs are kept by name, so a newcomer must not have the name of another that has played.
        played = [result.entry.policy for result in self.baselines.values()]
        as_policies([own, *played, *asked], problem.model)
        return [policy for policy in asked if str(policy) != self.policy]

    def summary(self) -> pl.DataFrame:
        """A row for this policy and each baseline: its mean `regret`, and its `excess` over this
        policy's on the runs that both played, each with a standard error. A simulation adds the
        mean `simple_regret` and its `simple_error`."""
        rows = []
        for result in (self, *self.baselines.values()):
            shared = min(self.runs, result.runs)
            excess = result.regret[:shared] - self.regret[:shared]
            last = result.curve.select(pl.exclude("round", "^.*(low|high)$")).row(-1, named=True)
            row = {"policy": result.policy, "runs": result.runs, **last}
            row |= {"excess": excess.mean(), "excess_error": _standard_error(excess)}
            if self.problem.recommends:
                simple = result.simple_regret
                row |= {"simple_regret": simple.mean(), "simple_error": _standard_error(simple)}
            rows.append(row)
        return pl.DataFrame(rows).with_columns(pl.col("^.*error$").cast(pl.Float64)).fill_nan(None)

    def replay(self, run: int = 0) -> Bandit:
        """The bandit of one run, after it has observed every result."""
        if not isinstance(self.entry.policy, BanditPolicy):
            raise UnsupportedError(f"{self.policy} is not played by a Bandit")
        loop = PlainLoop(Run(self.problem, self.entry, whole_number("run", run, 0)))
        loop.play(lambda rounds: None)
        loop.show(self.rounds)
        bandit: Bandit = loop.agent
        return bandit

    def information_ratios(self, *, runs: int | None = None, draws: int = 200) -> pl.DataFrame:
        """Estimates of the information ratio under `Linear` or `Logistic`, at up to 16 rounds.

        For each `round`: the `regret` that the posterior expects of it, its `gain` about θ in
        nats, their `ratio` regret² / gain, and that ratio's standard `error`. `bound` is B²d/2
        where that is proved, as in `theory.ratio_bound`, and otherwise null.

        Args:
            runs: how many of the runs to play again and average over. By default, up to 20.
            draws: from the posterior, in each of those runs and rounds.
        """
        runs = min(self.runs, _RUNS_MEASURED) if runs is None else runs
        runs = whole_number("runs", runs, limit=limits.RUNS)
        return information_ratios(self.problem, self.entry, runs, checked_draws(draws))

    def bounds(self, confidence: float = 0.95) -> dict[str, Bound | str]:
        """The estimate, the certificate and the guarantee; or for each, why there is none."""
        found: dict[str, Bound | str] = {"estimate": self.estimate()}
        finders: dict[str, Callable[[], Bound]] = {
            "certificate": lambda: self.certificate(confidence),
            "guarantee": self.guarantee,
        }
        for kind, find in finders.items():
            try:
                found[kind] = find()
            except (UnsupportedError, LimitError) as refusal:
                found[kind] = str(refusal)
        return found

    def __str__(self) -> str:
        return headline(self.problem, self.rounds, self.summary(), self.bounds())

    def __repr__(self) -> str:
        return f"<Result: {self}>"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(str(self))}</p>{self.summary()._repr_html_()}"


def _play(
    workers: Workers, results: Sequence[Result], runs: int, progress: Progress | None
) -> None:
    """Bring each result of one problem up to `runs` runs."""
    tallies = {str(result.entry.policy): result.tally for result in results}
    orders = [Job(0, result.entry, range(result.runs, runs)) for result in results]
    for tally in tallies.values():
        tally.drop_early()
    for job, records in workers.play(orders, progress):
        tallies[str(job.entry.policy)].add(job.runs.start, records)
