"""One run, by the quickest loop that can play it."""

from collections.abc import Callable

import numpy as np

from manyarms.errors import UnsupportedError
from manyarms.protocols import Floats, WeightPosterior
from manyarms.simulation.compiled import STRETCH, play_compiled
from manyarms.simulation.plain import PlainLoop
from manyarms.simulation.players import compiled_player
from manyarms.simulation.policies import Custom, Greedy, IndependentArms, LinUCB, Policy, Uniform
from manyarms.simulation.problem import Entry, Problem
from manyarms.simulation.run import Run
from manyarms.simulation.world import ScoreWorld, TableWorld
from manyarms.spaces.ball import Ball


def obstacle(problem: Problem, policy: Policy) -> str | None:
    """Why the policy cannot play the problem, if it cannot."""
    listed = problem.schema.listed
    if isinstance(policy, IndependentArms) and problem.weighs_goals:
        return "it knows only one reward"
    if isinstance(policy, IndependentArms | Greedy | Custom) and problem.same:
        return "it cannot give a batch one value"
    if isinstance(policy, LinUCB) and not listed:
        ball = (
            isinstance(problem.space, Ball)
            and isinstance(prior := problem.prior(1), WeightPosterior)
            and prior.linear
        )
        return None if ball else "its best action can be found only in a Catalogue or a Ball"
    if isinstance(policy, IndependentArms):
        if not listed:
            return "it needs a Catalogue, with a posterior for each row"
        if problem.once:
            return "with no repeats it is the same as uniform play"
        world = problem.truth.world(problem.schema, 0)
        if isinstance(world, ScoreWorld) and not world.compiles:
            return "with contexts it needs numeric columns and a named link"
    return None


def check_playable(problem: Problem, policy: Policy) -> None:
    if reason := obstacle(problem, policy):
        raise UnsupportedError(f"{policy} cannot play here: {reason}")


def _play_uniform(run: Run, tick: Callable[[int], None]) -> None:
    """Uniform play learns nothing, so many rounds are played in one array operation."""
    rows, world = run.problem.rows, run.world
    if once := run.problem.once:
        order = np.random.default_rng(run.seed).choice(
            run.problem.playable, run.rounds, replace=False
        )
    for first in range(0, run.rounds, STRETCH):
        end = min(first + STRETCH, run.rounds)
        picks = order[first:end] if once else run.explore(first, end)
        if isinstance(world, TableWorld):
            means = world.table[picks]
        else:
            means = world.means(rows.take(picks), run.contexts(first, end))
        run.account(first, run.problem.row_numbers[picks], means)
        tick(end - first)


def play(problem: Problem, entry: Entry, number: int, tick: Callable[[int], None]) -> Floats:
    """The record of run `number`. `tick` is called with each count of rounds played."""
    run = Run(problem, entry, number)
    if isinstance(entry.policy, Uniform):
        _play_uniform(run, tick)
    elif player := compiled_player(run):
        play_compiled(run, player, tick)
    else:
        PlainLoop(run).play(tick)
    return run.record()
