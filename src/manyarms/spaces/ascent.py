"""A search of a set of points under any score: climb from the best few of many starts."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from manyarms.protocols import Bools, Floats, Found, Rows, Scores
from manyarms.scores.actions import ActionScores
from manyarms.threads import one_blas_thread

_CLIMBERS = 4
_TRIED_STARTS = 256
_STEPS = 30
_DRAWS_AT_ONCE = 16
_SETTLED = 1e-5
"""A climber stops when its next step promises this share of the spread of the starts' values."""
_NUDGE = 1e-5

Slopes = Callable[[Floats], tuple[Floats, Floats]]


class Climbable(Protocol):
    """What a climb needs of a `PointSpace`."""

    dim: int
    convex: bool

    def sample(self) -> Rows: ...
    def contains(self, points: Floats) -> Bools: ...
    def argmax_many(self, weights: Floats) -> Floats: ...


def ascend(scores: Scores, space: Climbable) -> Found:
    """The highest point found under each score. It is a local peak, so `exact` is False."""
    sample = space.sample().numbers
    span = np.ptp(sample, axis=0)
    # A projection that is not coordinate by coordinate needs one unit for all of them.
    unit = np.where(span > span.max() / 3, span.max(), span)
    unit = np.where(unit > 0, unit, 1.0)
    starts = sample
    if isinstance(scores, ActionScores) and space.convex:
        tried = scores.tried.rows().numbers[-_TRIED_STARTS:]
        starts = np.vstack([sample, tried[space.contains(tried)]])
    points, values = np.empty((len(scores), 1, space.dim)), np.empty((len(scores), 1))
    with one_blas_thread():
        heights = scores.values(Rows.of_points(starts))
        for first in range(0, len(scores), _DRAWS_AT_ONCE):
            part = slice(first, first + _DRAWS_AT_ONCE)
            some = scores[part]
            slopes = (
                some.slopes if isinstance(some, ActionScores) else partial(_differences, some, unit)
            )
            climbers = _spread_starts(starts, heights[part], unit)
            relief = np.ptp(heights[part], axis=1, keepdims=True)
            peaks, tops = _climb(slopes, space, climbers, unit, relief)
            best = np.arange(len(some)), tops.argmax(axis=1)
            points[part, 0], values[part, 0] = peaks[best], tops[best]
    return Found(np.full((len(scores), 1), -1), values, points, exact=False)


def _spread_starts(starts: Floats, heights: Floats, unit: Floats) -> Floats:
    """Each draw's best starts, passing over those close to a better one."""
    places, heights, chosen = (starts - starts[0]) / unit, heights.copy(), []
    squares = np.square(places).sum(axis=1)
    for _ in range(_CLIMBERS):
        chosen.append(best := heights.argmax(axis=1))
        apart = squares[best, None] + squares - 2 * places[best] @ places.T
        heights[apart < 0.01 * len(unit)] = -np.inf
    return np.take(starts, np.stack(chosen, axis=1), axis=0)


def _differences(scores: Scores, unit: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Values and forward differences, for scores that give no gradients."""
    dim = len(unit)
    nearby = points[:, :, None] + _NUDGE * np.vstack([np.zeros(dim), np.diag(unit)])
    heights = np.array(
        [
            scores[draw : draw + 1].values(Rows.of_points(own.reshape(-1, dim)))
            for draw, own in enumerate(nearby)
        ]
    ).reshape(nearby.shape[:3])
    return heights[..., 0], (heights[..., 1:] - heights[..., :1]) / (_NUDGE * unit)


def _climb(
    slopes: Slopes, space: Climbable, points: Floats, unit: Floats, relief: Floats
) -> tuple[Floats, Floats]:
    """Gradient ascent, with each step's length set by the curvature met in the last."""
    relief = np.where(relief > 0, relief, 1.0)
    values, gradients = slopes(points)
    curvature = np.full(values.shape, 10.0)
    climbing = np.ones(values.shape, np.bool_)
    for _ in range(_STEPS):
        uphill = gradients * unit / relief[..., None]
        proposal = points.copy()
        proposal[climbing] = _step(
            space, points[climbing], uphill[climbing] / curvature[climbing, None], unit
        )
        move = (proposal - points) / unit
        promise = np.vecdot(uphill, move)
        # A climber that cannot catch its draw's leader at this pace may as well stop.
        behind = (values.max(axis=1, keepdims=True) - values) / relief
        climbing &= promise > _SETTLED + behind / _STEPS
        if not climbing.any():
            break
        reached, fresh = slopes(proposal)
        better = climbing & (reached > values)
        met = np.vecdot(uphill - fresh * unit / relief[..., None], move)
        met /= np.maximum(np.vecdot(move, move), 1e-30)
        curvature = np.maximum(met, np.where(better, curvature / 8, curvature * 3))
        points[better], values[better] = proposal[better], reached[better]
        gradients[better] = fresh[better]
    return points, values


def _step(space: Climbable, points: Floats, steps: Floats, unit: Floats) -> Floats:
    """The action nearest to each of n × dim `points` plus its step, given in units of `unit`."""
    wanted = points + steps * unit
    if project := getattr(space, "project", None):
        nearest: Floats = project(wanted)
        return nearest
    if not space.convex:
        return space.argmax_many(steps / unit)
    # `contains` allows for rounding, so a free step must end well clear of the boundary.
    outside = ~space.contains(wanted + 0.01 * unit * np.sign(steps))
    outside |= ~space.contains(wanted)
    if outside.any():
        wanted[outside] = _mix(space, points[outside], steps[outside], unit)
    return wanted


def _mix(space: Climbable, points: Floats, steps: Floats, unit: Floats) -> Floats:
    """A Frank–Wolfe step from n × dim `points`, towards the best vertex or a sampled action."""
    sample = space.sample().numbers
    vertices = space.argmax_many(steps / unit)[:, None]
    ends = np.concatenate([vertices, np.broadcast_to(sample, (len(points), *sample.shape))], axis=1)
    ways = (ends - points[:, None]) / unit
    along, squares = np.vecdot(ways, steps[:, None]), np.vecdot(ways, ways)
    shares = np.clip(along / np.maximum(squares, 1e-30), 0, 1)
    best = np.arange(len(points)), (shares * (2 * along - shares * squares)).argmax(axis=1)
    mixed: Floats = points + shares[best][:, None] * (ends[best] - points)
    return mixed
