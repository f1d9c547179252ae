"""The compiled loop's driver. Between calls it renews caches, reports, and can be interrupted."""

import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from manyarms.errors import InputError
from manyarms.kernels.simulation import loop as kernels
from manyarms.protocols import Observations, Rows
from manyarms.simulation.players import CompiledPlayer
from manyarms.simulation.recommending import by_posterior
from manyarms.simulation.run import Run
from manyarms.simulation.world import NO_TABLE, NONE, ScoreWorld, as_contexts

STRETCH = 1 << 15
"""Rounds whose noise is drawn, and whose regret is added up, at once."""

_CALL_SECONDS = 0.05
_CELLS_AT_FIRST = 3e7


def _truth(run: Run, playable: Rows | None) -> tuple[kernels.Truth, kernels.Outcomes]:
    world, values = run.world, run.problem.truth.noise.outcomes
    if playable is not None:
        means = world.means(playable, np.empty((len(playable), 0)))
        laws = world.laws[playable.index] if len(world.laws) else world.laws
        return kernels.Truth(means, NO_TABLE, 0, 1.0), kernels.Outcomes(values, laws)
    if isinstance(world, ScoreWorld):
        link, slope = kernels.LINKS.index(world.response.link.name), world.response.slope
        truth = kernels.Truth(NONE, world.weights, link, slope)
    else:
        truth = kernels.Truth(world.table, NO_TABLE, 0, 1.0)
    return truth, kernels.Outcomes(values, world.laws)


def _results(
    run: Run, player: CompiledPlayer, pending: kernels.Pending, first: int, end: int
) -> Observations:
    slots = np.arange(first, end) % len(pending.rows)
    if player.playable is not None:
        rows = player.playable.take(pending.rows[slots])
    elif run.problem.schema.listed:
        rows = run.problem.rows.take(pending.rows[slots])
    else:
        rows = Rows.of_points(pending.points[slots])
    contexts = as_contexts(pending.contexts[slots])
    return Observations(rows, pending.rewards[slots], np.ones(len(slots)), contexts)


def play_compiled(run: Run, player: CompiledPlayer, tick: Callable[[int], None]) -> None:
    """Play all of a run, in calls short enough to interrupt. Their lengths change no choice."""
    schema, schedule, dim = run.problem.schema, run.schedule, len(player.parts.weights)
    room = 1 << (min(schedule.span, run.rounds) - 1).bit_length()
    pending = kernels.Pending(
        np.empty(room, np.int64),
        np.empty((room, dim)),
        np.empty((room, schema.context_numbers)),
        np.empty(room),
    )
    truth, outcomes = _truth(run, player.playable)
    joint = max(schedule.batch, schedule.refresh) + schedule.refresh > player.joint_rows
    cells = (1 + dim) * ((schema.size or 0) + dim * (1 + schema.context_numbers) ** 2)
    pace, next_pruning, known = max(1, int(_CELLS_AT_FIRST / (cells + 1))), 0, 0
    for first in range(0, run.rounds, STRETCH):
        last = min(first + STRETCH, run.rounds)
        visible, (means, optimism) = schedule.visible(first, last), np.empty((2, last - first))
        stretch = kernels.Stretch(
            first, visible, run.explore(first, last), run.contexts(first, last),
            run.noise(first, last), np.empty(last - first, np.int64), means, optimism,
        )  # fmt: skip
        start = first
        while start < last:
            if joint and (due := int(visible[start - first])) - known >= player.joint_rows:
                player.teach(_results(run, player, pending, known, due))
                known = due
            if start >= next_pruning:
                next_pruning = player.prune(start, run.rounds)
            end = min(last, next_pruning, start + pace)
            if joint:
                end = min(end, first + int(visible.searchsorted(visible[start - first], "right")))
            began = time.perf_counter()
            if not kernels.play(player.parts, truth, outcomes, pending, stretch, start, end, known):
                raise InputError(
                    "the model could not learn a reward, which was impossible under it or "
                    "overflowed; rescale the truth, or use a model that allows it"
                )
            affordable = (end - start) * _CALL_SECONDS / (time.perf_counter() - began + 1e-9)
            pace = max(1, min(4 * pace, int(affordable), STRETCH))
            tick(end - start)
            start, known = end, int(visible[end - 1 - first])
        rows = stretch.rows if player.playable is None else player.playable.index[stretch.rows]
        run.account(first, rows, means, float(optimism.sum()))
    if run.problem.recommends and (posterior := player.posterior) is not None:
        with suppress(InputError):  # a model that rules out the last results recommends nothing
            posterior.update(_results(run, player, pending, known, run.rounds))
            run.recommend(by_posterior(posterior, run.problem.space))
