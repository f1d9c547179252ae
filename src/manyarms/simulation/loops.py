"""One run, by the quickest loop that can play it."""

from collections.abc import Callable

import numpy as np

from manyarms.errors import InputError, UnsupportedError
from manyarms.kernels.simulation.loop import respond
from manyarms.protocols import Floats, Observations, Rows, WeightPosterior
from manyarms.simulation.compiled import STRETCH, play_compiled
from manyarms.simulation.plain import PlainLoop
from manyarms.simulation.players import compiled_player
from manyarms.simulation.policies import Custom, Greedy, IndependentArms, LinUCB, Policy, Uniform
from manyarms.simulation.problem import Entry, Problem
from manyarms.simulation.recommending import by_posterior
from manyarms.simulation.run import Run
from manyarms.simulation.world import ScoreWorld, TableWorld, as_contexts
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


def _observed(run: Run, first: int, rows: Rows, means: Floats) -> Observations:
    """The results of playing these rows from round `first` on."""
    end, values, laws = first + len(rows), run.problem.truth.noise.outcomes, run.world.laws
    noise = run.noise(first, end)
    rewards = means + noise
    if len(values):
        rounds = zip(rows.index.tolist(), means.tolist(), noise.tolist(), strict=True)
        rewards = np.array([respond(values, laws, *each) for each in rounds])
    return Observations(rows, rewards, np.ones(len(rows)), as_contexts(run.contexts(first, end)))


def _play_uniform(run: Run, tick: Callable[[int], None]) -> None:
    """Its choices need no results, so many rounds are played in one array operation."""
    rows, world = run.problem.rows, run.world
    posterior = run.problem.prior(run.rounds) if run.problem.recommends else None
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
        if posterior is not None:
            try:
                posterior.update(_observed(run, first, rows.take(picks), means))
            except InputError:  # a model that rules out these results recommends nothing
                posterior = None
        tick(end - first)
    if posterior is not None:
        run.recommend(by_posterior(posterior, run.problem.space))


def play(problem: Problem, entry: Entry, number: int, tick: Callable[[int], None]) -> Floats:
    """The record of run `number`. `tick` is called with each count of rounds played."""
    run = Run(problem, entry, number)
    if isinstance(entry.policy, Uniform):
        _play_uniform(run, tick)
    elif player := compiled_player(run):
        play_compiled(run, player, tick)
    else:
        (loop := PlainLoop(run)).play(tick)
        loop.recommend()
    return run.record()
