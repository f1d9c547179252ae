"""The information ratio along simulated runs, which are played again to measure it."""

import numpy as np
import polars as pl

from manyarms import theory
from manyarms.errors import UnsupportedError
from manyarms.protocols import Floats, Ints
from manyarms.simulation.bounds import lengths
from manyarms.simulation.plain import PlainLoop
from manyarms.simulation.policies import BanditPolicy
from manyarms.simulation.problem import Entry, Problem
from manyarms.simulation.run import Run
from manyarms.theory.learning import check_measurable, next_round, ratio_from

_ROUNDS_MEASURED = 16


def _along(run: Run, marks: Ints, draws: int) -> Floats:
    """Marks × draws × 2: samples of the regret and the gain after each number of rounds."""
    loop, wanted, samples = PlainLoop(run), set(marks.tolist()), []

    def watch(played: int, contexts: Floats) -> None:
        if played in wanted:
            samples.append(next_round(loop.agent, draws, contexts[0] if contexts.size else None))

    loop.play(lambda rounds: None, watch)
    return np.array(samples)


def _proved(problem: Problem, entry: Entry) -> float | None:
    if not problem.plays_thompson(entry.policy):
        return None
    try:
        return theory.ratio_bound(problem.space, problem.model, **lengths(problem)).value
    except UnsupportedError:
        return None


def information_ratios(problem: Problem, entry: Entry, runs: int, draws: int) -> pl.DataFrame:
    """See `Result.information_ratios`."""
    check_measurable(problem.model)
    if not isinstance(entry.policy, BanditPolicy):
        raise UnsupportedError(f"{entry.policy} is not played by a Bandit, so it has no posterior")
    played = np.geomspace(1, entry.rounds, _ROUNDS_MEASURED).round().astype(np.int64) - 1
    marks = np.unique(played - played % problem.schedule.batch)
    each = (_along(Run(problem, entry, number), marks, draws) for number in range(runs))
    # A run's draws share its history, so with several runs each counts as one sample.
    samples = next(each) if runs == 1 else np.stack([it.mean(axis=1) for it in each], axis=1)
    ratios, (regrets, gains) = [*map(ratio_from, samples)], samples.mean(axis=1).T
    return pl.DataFrame(
        {
            "round": marks + 1,
            "regret": regrets,
            "gain": gains,
            "ratio": np.array(ratios),
            "error": [ratio.standard_error for ratio in ratios],
        }
    ).with_columns(bound=pl.lit(_proved(problem, entry), pl.Float64))
