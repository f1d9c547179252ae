"""`simulate` and `backtest`: their arguments checked and made into a problem."""

import secrets
from numbers import Real
from typing import Any

import numpy as np

from manyarms import limits
from manyarms.checks import finite_array, whole_number
from manyarms.errors import InputError, UnsupportedError
from manyarms.models.adaptive import Adaptive
from manyarms.protocols import Floats, Model, Space
from manyarms.protocols.model import check_model
from manyarms.protocols.space import check_space
from manyarms.rules import Rule
from manyarms.simulation.jobs import Progress
from manyarms.simulation.policies import studied
from manyarms.simulation.problem import Entry, Problem, Schedule, lists_all
from manyarms.simulation.result import Result
from manyarms.simulation.truths import TableTruth, Truth, as_truth, noise_of, outcomes_of
from manyarms.spaces.catalogue import Catalogue

_PENDING_CELLS = 200_000_000


def checked_seed(seed: int | None) -> int:
    """A fresh seed is kept short enough to copy from a report."""
    return secrets.randbelow(10**9) if seed is None else whole_number("seed", seed, 0)


def _check_parts(space: Any, model: Any) -> None:
    check_space(space)
    check_model(model)
    if isinstance(space, Catalogue) and len(space) < (space.schema.size or 0):
        raise UnsupportedError("space has removed rows; make a Catalogue of those that remain")


def _problem(
    space: Space,
    model: Model,
    truth: Truth,
    seed: int | None,
    timing: tuple[int, int, int],
    shared_noise: float,
    **options: Any,
) -> Problem:
    batch, delay, refresh = timing
    schedule = Schedule(
        whole_number("batch", batch, limit=limits.BATCH),
        whole_number("delay", delay, 0, limits.BATCH),
        whole_number("refresh", refresh, limit=limits.BATCH),
    )
    cells = schedule.span * space.schema.dim
    limits.check_limit("outstanding results × columns", cells, _PENDING_CELLS, "Wait for fewer.")
    if not (isinstance(shared_noise, Real) and 0 <= shared_noise <= 1):
        raise InputError(f"shared_noise must be a share from 0 to 1, not {shared_noise!r}")
    problem = Problem(
        space,
        model,
        truth,
        checked_seed(seed),
        schedule,
        shared_noise=float(shared_noise),
        **options,
    )
    problem.prior(1)  # a model that does not suit the space says so before any run starts
    return problem


def simulated_problem(
    space: Space,
    model: Model,
    *,
    seed: int | None = None,
    truth: Any = None,
    noise: float | None = None,
    max_gap: float | None = None,
    refresh: int = 1,
    batch: int = 1,
    delay: int = 0,
    contexts: Any = None,
    shared_noise: float = 0.0,
) -> Problem:
    """The problem that these arguments of `simulate` describe."""
    _check_parts(space, model)
    if (
        contexts is not None
        and not (contexts := finite_array("contexts", contexts, (None, None))).size
    ):
        raise InputError("contexts is empty; give a row of numbers for each possible context")
    source = as_truth(truth, model, noise, max_gap)
    timing = batch, delay, refresh
    return _problem(space, model, source, seed, timing, shared_noise, contexts=contexts)


def simulate(
    space: Space,
    model: Model,
    *,
    rounds: int,
    runs: int,
    refresh: int = 1,
    rule: Rule | None = None,
    policy: Any = None,
    baselines: Any = (),
    truth: Any = None,
    noise: float | None = None,
    max_gap: float | None = None,
    batch: int = 1,
    delay: int = 0,
    contexts: Any = None,
    shared_noise: float = 0.0,
    seed: int | None = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> Result:
    """Play a policy in simulated worlds, and measure its regret from their mean rewards.

    Args:
        space: the actions.
        model: what the policy believes.
        rounds: actions tried in each run.
        runs: independent runs, each with a world of its own.
        refresh: the policy sees rewards only this many at a time; 2 is two-step TS.
        rule: how the `Bandit` that plays decides. The default is `Bandit`'s.
        policy: in place of `rule`, a baseline or its name, or a whole agent: a function of
            (space, seed) that returns an object with `choose` and `observe`, as `Bandit` has.
        baselines: policies or rules to play on the same runs; True for every named one that can.
        truth: the model's prior by default. Otherwise another model, whose prior and noise are
            used; a fixed θ; or a function of a NumPy generator that returns θ, or returns a
            function from a catalogue's K × d features to K mean rewards.
        noise: the true standard deviation of Gaussian noise, if it is not the model's.
        max_gap: your promise that no action's mean is ever further than this below the best.
            It lets a `truth` of your own have a certificate.
        batch: actions chosen at once.
        delay: rounds by which each reward is late.
        contexts: a table of numbers, of which each round draws one row at random.
        shared_noise: the share of the noise's variance that a batch has in common, from 0 to 1.
        seed: a whole number. The default is a fresh one, kept in `result.seed`.
        executor: threads by default; any `concurrent.futures.Executor`, a Dask client, or a Dask
            scheduler's address. It never changes the result.
        progress: a function that hears (rounds played, rounds in all).
    """
    problem = simulated_problem(
        space, model, seed=seed, truth=truth, noise=noise, max_gap=max_gap, refresh=refresh,
        batch=batch, delay=delay, contexts=contexts, shared_noise=shared_noise,
    )  # fmt: skip
    entry = Entry(studied(policy, rule, model), whole_number("rounds", rounds, limit=limits.ROUNDS))
    runs = whole_number("runs", runs)
    return Result(problem, entry).compare(
        baselines, runs=runs, executor=executor, progress=progress
    )


def _table(space: Space, rewards: Any) -> Floats:
    if not lists_all(space):
        raise UnsupportedError("backtest needs a Catalogue, with a known reward for every row")
    if isinstance(rewards, str):
        raise InputError(f"rewards must be the numbers themselves, such as frame[{rewards!r}]")
    return finite_array("rewards", rewards, (space.schema.size,))


def backtest(
    space: Space,
    rewards: Any,
    *,
    rounds: int,
    runs: int,
    model: Model | None = None,
    batch: int = 1,
    once: bool = False,
    noise: float = 0.0,
    minimize: bool = False,
    refresh: int = 1,
    delay: int = 0,
    shared_noise: float = 0.0,
    rule: Rule | None = None,
    policy: Any = None,
    baselines: Any = (),
    seed: int | None = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> Result:
    """Play a policy on a catalogue whose every reward is known. See `simulate` for the rest.

    Args:
        rewards: each row's mean reward. Under a binary model it is the chance of a 1.
        rounds: tests in each run, counted one by one even in batches.
        model: the default is `Adaptive()`.
        once: never test a row twice. Regret is then against testing the best rows in turn.
        noise: the standard deviation of Gaussian noise added to each test.
        minimize: seek low rewards.
    """
    model = Adaptive() if model is None else model
    _check_parts(space, model)
    table, outcomes = _table(space, rewards), outcomes_of(model)
    if len(outcomes) > 2:
        raise UnsupportedError("rewards do not settle the chances of more than two outcomes")
    if len(outcomes) and (outside := (table < outcomes.min()) | (table > outcomes.max())).any():
        row, (low, high) = int(np.argmax(outside)), np.sort(outcomes)
        raise InputError(f"rewards[{row}] is {table[row]:g}; this model needs {low:g} to {high:g}")
    rounds, runs = whole_number("rounds", rounds, limit=limits.ROUNDS), whole_number("runs", runs)
    if once and rounds > len(table):
        raise InputError(f"rounds is {rounds:,}, but with once there are only {len(table):,} rows")
    truth = TableTruth(table, noise=noise_of(model, noise))
    problem = _problem(
        space, model, truth, seed, (batch, delay, refresh), shared_noise,
        once=bool(once), minimize=bool(minimize),
    )  # fmt: skip
    result = Result(problem, Entry(studied(policy, rule, model), rounds))
    return result.compare(baselines, runs=runs, executor=executor, progress=progress)
