"""`simulate` and `backtest`: their arguments checked and made into a problem."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, cast

import numpy as np

from manyarms.bandit.bounds import bounds_by_outcome
from manyarms.bandit.goals import Goals, read_goals
from manyarms.bandit.known import Known
from manyarms.bandit.log import REWARD
from manyarms.bandit.same import shared_columns
from manyarms.checks import finite_array, positive, whole_number
from manyarms.errors import InputError, UnsupportedError
from manyarms.limits import BATCH, ROUNDS, check_limit
from manyarms.models.adaptive import Adaptive
from manyarms.protocols import Floats, Model, Space
from manyarms.protocols.model import check_model
from manyarms.protocols.space import check_space
from manyarms.rules import Rule
from manyarms.simulation.fresh import FreshActions, OnSphere
from manyarms.simulation.goal_worlds import GoalTable, GoalTruth, GoalWorld
from manyarms.simulation.hiding import hide, named_columns
from manyarms.simulation.jobs import Progress
from manyarms.simulation.policies import studied
from manyarms.simulation.problem import Entry, Problem, Schedule, lists_all
from manyarms.simulation.result import Result
from manyarms.simulation.truths import TableTruth, Truth, as_truth, noise_of, outcomes_of
from manyarms.simulation.world import TableWorld
from manyarms.spaces.catalogue import Catalogue
from manyarms.tables.conditions.naming import meant
from manyarms.tables.table import listing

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
        whole_number("batch", batch, limit=BATCH),
        whole_number("delay", delay, 0, BATCH),
        whole_number("refresh", refresh, limit=BATCH),
    )
    cells = schedule.span * space.schema.dim
    check_limit("outstanding results × columns", cells, _PENDING_CELLS, "Wait for fewer.")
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
    space: Space | Callable[[np.random.Generator], Any],
    model: Model,
    *,
    seed: int | None = None,
    truth: Any = None,
    noise: float | None = None,
    max_gap: float | None = None,
    max_norm: float | None = None,
    refresh: int = 1,
    batch: int = 1,
    delay: int = 0,
    contexts: Any = None,
    shared_noise: float = 0.0,
    goals: Any = None,
    limits: Any = None,
    known: Any = None,
) -> Problem:
    """The problem that these arguments of `simulate` describe."""
    fresh = None
    if callable(space) and not isinstance(space, Space | type):
        if max_norm is None and type(space) is OnSphere:
            max_norm = 1.0
        fresh = FreshActions(space, None if max_norm is None else positive("max_norm", max_norm))
        space = fresh.draw(0)
    elif max_norm is not None:
        raise InputError("max_norm is for a space that is a function, drawn afresh in each run")
    space = cast(Space, space)
    _check_parts(space, model)
    if (
        contexts is not None
        and not (contexts := finite_array("contexts", contexts, (None, None))).size
    ):
        raise InputError("contexts is empty; give a row of numbers for each possible context")
    timing, read = (batch, delay, refresh), read_goals(space, goals, limits, None, False)
    named_columns(known, read.known.names if read else [])
    names = read.outcomes if read else (REWARD,)
    truths, noises = _each("truth", truth, names), _each("noise", noise, names)
    if read is None or (read.plain and not read.condition and read.aims.goals[0].kind == "max"):
        source = as_truth(truths[names[0]], model, noises[names[0]], max_gap)
        return _problem(
            space, model, source, seed, timing, shared_noise, contexts=contexts, fresh=fresh
        )
    if contexts is not None or max_gap is not None or fresh or not lists_all(space):
        raise UnsupportedError("goals are simulated on one Catalogue, with no contexts or max_gap")
    sources = {name: as_truth(truths[name], model, noises[name], None) for name in names}
    source = GoalTruth(read, sources, noise=sources[names[0]].noise)
    return _problem(space, model, source, seed, timing, shared_noise, goals=read)


def _each(name: str, given: Any, outcomes: Sequence[str]) -> dict[str, Any]:
    """An argument that is one for all outcomes, or a dict with one for each."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(outcomes, given)
    found = {meant(str(key), outcomes): value for key, value in given.items()}
    if found.keys() != {*outcomes}:
        raise InputError(f"{name} must have an entry for each of {listing(outcomes)}, and no other")
    return {outcome: found[outcome] for outcome in outcomes}


def simulate(
    space: Space | Callable[[np.random.Generator], Any],
    model: Model,
    *,
    rounds: int,
    runs: int,
    refresh: int = 1,
    rule: Rule | None = None,
    policy: Any = None,
    baselines: Any = (),
    truth: Any = None,
    noise: Any = None,
    max_gap: float | None = None,
    max_norm: float | None = None,
    batch: int = 1,
    delay: int = 0,
    contexts: Any = None,
    shared_noise: float = 0.0,
    goals: Any = None,
    limits: Any = None,
    known: Any = None,
    seed: int | None = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> Result:
    """Play a policy in simulated worlds, and measure its regret from their mean rewards.

    Args:
        space: the actions; or a function of a NumPy generator that gives each run its own, as a
            space or a K × d array, of the same shape each time.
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
        max_norm: your promise that no action that `space` draws is longer than this. It lets
            fresh actions have a certificate and a guarantee under a Gaussian prior.
        batch: actions chosen at once.
        delay: rounds by which each reward is late.
        contexts: a table of numbers, of which each round draws one row at random.
        shared_noise: the share of the noise's variance that a batch has in common, from 0 to 1.
        goals, limits: as `Bandit` takes them. Each outcome has a world of its own, and `truth` and
            `noise` may be dicts by outcome. A row that breaks a limit counts as the worst. With
            several goals, regret is the share of the front's hypervolume that is missed.
        known: columns of the space that they read. Here all of its columns are known anyway.
        seed: a whole number. The default is a fresh one, kept in `result.seed`.
        executor: threads by default; any `concurrent.futures.Executor`, a Dask client, or a Dask
            scheduler's address. It never changes the result.
        progress: a function that hears (rounds played, rounds in all).
    """
    problem = simulated_problem(
        space, model, seed=seed, truth=truth, noise=noise, max_gap=max_gap, refresh=refresh,
        batch=batch, delay=delay, contexts=contexts, shared_noise=shared_noise, goals=goals,
        limits=limits, known=known, max_norm=max_norm,
    )  # fmt: skip
    entry = Entry(studied(policy, rule, model), whole_number("rounds", rounds, limit=ROUNDS))
    runs = whole_number("runs", runs)
    return Result(problem, entry).compare(
        baselines, runs=runs, executor=executor, progress=progress
    )


def _table_truth(name: str, table: Floats, model: Model, noise: float) -> TableTruth:
    if len(outcomes := outcomes_of(model)) > 2:
        raise UnsupportedError("rewards do not settle the chances of more than two outcomes")
    if len(outcomes) and (outside := (table < outcomes.min()) | (table > outcomes.max())).any():
        row, (low, high) = int(np.argmax(outside)), np.sort(outcomes)
        raise InputError(f"{name}[{row}] is {table[row]:g}; this model needs {low:g} to {high:g}")
    return TableTruth(table, noise=noise_of(model, noise))


def _goal_truth(goals: Goals, tables: Mapping[str, Floats], model: Model, noise: Any) -> TableTruth:
    noises = _each("noise", noise, goals.outcomes)
    sources = {name: _table_truth(name, tables[name], model, noises[name]) for name in noises}
    first = sources[goals.outcomes[0]]
    if goals.plain and goals.condition is None:
        return first
    world = GoalWorld.of(goals, {name: TableWorld(table) for name, table in tables.items()})
    if not world.allowed.any():
        raise InputError(f"no row meets {listing(map(repr, goals.aims.limit_texts))}")
    return GoalTable(world.table, world, sources, noise=first.noise)


def backtest(
    space: Space,
    rewards: Any = None,
    *,
    rounds: int,
    runs: int,
    model: Model | None = None,
    batch: int = 1,
    once: bool = False,
    noise: Any = 0.0,
    minimize: bool = False,
    goals: Any = None,
    limits: Any = None,
    known: Any = None,
    outcomes: Any = None,
    bounds: Any = None,
    same: Any = None,
    earlier: Any = (),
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
        rewards: each row's mean reward. Under a binary model it is the chance of a 1. With
            goals it is a frame of outcomes, or None if the catalogue has them as columns.
        rounds: tests in each run, counted one by one even in batches.
        model: the default is `Adaptive()`.
        once: never test a row twice. Regret is then against testing the best rows in turn.
        noise: the standard deviation of Gaussian noise added to each test.
        minimize: seek low rewards.
        known: the columns of the goals and limits that the policy sees. The others are hidden,
            as features too, until a row is tested.
        outcomes, bounds: as `Bandit` takes them.
        same: columns whose value each batch shares.
        earlier: results that each run starts with, such as those of a related task: a dict of the
            arguments of `observe_many`, or a list of such dicts.
    """
    model = Adaptive() if model is None else model
    _check_parts(space, model)
    if not lists_all(space):
        raise UnsupportedError("backtest needs a Catalogue, with a known reward for every row")
    if isinstance(rewards, str):
        raise InputError(f"rewards must be the numbers themselves, such as frame[{rewards!r}]")
    read, minimize = None, bool(minimize)
    if goals or limits:
        space, tables = hide(space, rewards, goals or f"max {REWARD}", limits, known, outcomes)
        read = read_goals(space, goals, limits, [*tables], minimize)
        assert read is not None
        truth = _goal_truth(read, tables, model, noise)
        minimize = type(truth) is TableTruth and read.aims.goals[0].kind == "min"
    else:
        if rewards is None or known:
            raise InputError("give rewards, or goals such as 'max yield' with any that are known")
        table = finite_array("rewards", rewards, (space.schema.size,))
        truth = _table_truth("rewards", table, model, noise)
    bounds_by_outcome(bounds, read.outcomes if read else [REWARD])
    rounds, runs = whole_number("rounds", rounds, limit=ROUNDS), whole_number("runs", runs)
    problem = _problem(
        space, model, truth, seed, (batch, delay, refresh), shared_noise,
        once=bool(once), minimize=minimize, goals=read, bounds=bounds,
        same=tuple(shared_columns(Known(space), same)) if same else (),
        earlier=(earlier,) if isinstance(earlier, Mapping) else tuple(earlier or ()),
    )  # fmt: skip
    if once and rounds > (rows := len(problem.playable)):
        raise InputError(f"rounds is {rounds:,}, but with once there are only {rows:,} rows")
    result = Result(problem, Entry(studied(policy, rule, model), rounds))
    return result.compare(baselines, runs=runs, executor=executor, progress=progress)
