"""Farthest-point nets in Euclidean space.

Points lie in runs of near neighbours. A run hears of new centres only when it might hold the
farthest point, and then of all at once, while it is in cache. It skips each centre that is farther
from its bounding box than its points already are from their own centres.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from manyarms.kernels.compiler import inner, kernel
from manyarms.kernels.simd import (
    LANES,
    intrinsic,
    larger,
    load,
    load_tail,
    minus,
    plus,
    splat,
    store,
    times,
    total,
)
from manyarms.protocols import Floats, Ints

_TILE = 4 * LANES


class _Runs(NamedTuple):
    """One cell's points, a run to a row. Places past a run's last point have a gap of -1."""

    columns: Floats
    """(Runs × axes) × places."""
    lows: Floats
    highs: Floats
    """Runs × axes: the bounding boxes."""
    names: Ints
    gaps: Floats
    """Each point's squared distance to its owner, among the centres that its run has heard of."""
    owners: Floats
    """As floats, to share vector code with the gaps."""
    lengths: Ints
    farthest: Ints
    """The place of each run's largest gap."""
    heard: Ints


@intrinsic
def _where_less(_: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `first` is less than `second`, and `otherwise` in the rest."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return then(first, second, then, otherwise), generate


@inner
def _fill(runs: _Runs, run: int, points: Floats, names: Ints, first: int, end: int) -> None:
    dim = points.shape[1]
    runs.lengths[run], runs.farthest[run], runs.heard[run] = end - first, 0, 0
    for axis in range(dim):
        low, high = math.inf, -math.inf
        for place in range(end - first):
            value = runs.columns[run * dim + axis, place] = points[names[first + place], axis]
            low, high = min(low, value), max(high, value)
        runs.lows[run, axis], runs.highs[run, axis] = low, high
    for place in range(end - first):
        runs.names[run, place], runs.gaps[run, place] = names[first + place], math.inf
    for place in range(end - first, -(-(end - first) // _TILE) * _TILE):
        runs.gaps[run, place] = -1.0


@inner
def _add_square(summed: Any, columns: Floats, row: int, place: int, middle: Any) -> Any:
    offset = minus(load(columns, row, place), middle)
    return plus(summed, times(offset, offset))


@inner
def _claim(runs: _Runs, run: int, place: int, squares: Any, centre: Any) -> None:
    """Assign to `centre` those of eight points that are nearer to it than to their owner."""
    gaps, owners = load(runs.gaps, run, place), load(runs.owners, run, place)
    store(runs.owners, run, place, _where_less(squares, gaps, centre, owners))
    store(runs.gaps, run, place, _where_less(squares, gaps, squares, gaps))


@inner
def _attract(runs: _Runs, run: int, points: Floats, centre: int) -> None:
    dim, columns, name = points.shape[1], runs.columns, splat(float(centre))
    for place in range(0, runs.lengths[run], _TILE):
        first = second = third = fourth = splat(0.0)
        for axis in range(dim):
            row, middle = run * dim + axis, splat(points[centre, axis])
            first = _add_square(first, columns, row, place, middle)
            second = _add_square(second, columns, row, place + LANES, middle)
            third = _add_square(third, columns, row, place + 2 * LANES, middle)
            fourth = _add_square(fourth, columns, row, place + 3 * LANES, middle)
        _claim(runs, run, place, first, name)
        _claim(runs, run, place + LANES, second, name)
        _claim(runs, run, place + 2 * LANES, third, name)
        _claim(runs, run, place + 3 * LANES, fourth, name)


@inner
def _box_gap(runs: _Runs, run: int, points: Floats, point: int) -> float:
    """A little under the squared distance to the run's box, since it is summed in another order."""
    squares = splat(0.0)
    for axis in range(0, points.shape[1], LANES):
        values = load_tail(points, point, axis)
        below = minus(load_tail(runs.lows, run, axis), values)
        above = minus(values, load_tail(runs.highs, run, axis))
        outside = larger(larger(below, above), splat(0.0))
        squares = plus(squares, times(outside, outside))
    return float(total(squares)) * (1 - 1e-9)


@inner
def _catch_up(runs: _Runs, run: int, points: Floats, centres: Ints) -> float:
    """Tell the run of the centres that it has not heard of, and return the steps that took."""
    gaps, names, dim = runs.gaps[run], runs.names[run], points.shape[1]
    far, steps = runs.farthest[run], 0.0
    before = gaps[far]
    for turn in range(runs.heard[run], len(centres)):
        steps += dim + 2
        if _box_gap(runs, run, points, centres[turn]) < before:
            _attract(runs, run, points, centres[turn])
            steps += runs.lengths[run] * (dim / 8 + 1)
    for place in range(runs.lengths[run] if gaps[far] < before else 0):
        if gaps[place] >= gaps[far] and (gaps[place] > gaps[far] or names[place] < names[far]):
            far = place
    runs.farthest[run], runs.heard[run] = far, len(centres)
    return steps


@kernel
def _aligned(rows: int, length: int) -> Floats:
    """Zeros whose rows start on cache lines, so that no vector load straddles two."""
    buffer = np.zeros(rows * length + LANES)
    skipped = np.int64(LANES - buffer.ctypes.data // 8 % LANES)
    return buffer[skipped : skipped + rows * length].reshape(rows, length)


@kernel
def split_cells(
    points: Floats, names: Ints, starts: Ints, seeds: Ints, eps: float, budget: float
) -> tuple[Ints, Ints, Floats, float]:
    """Cover each cell of points by a greedy net that starts at its seed.

    `names` lists the points cell by cell. Ties go to the lowest. Returns each point's centre, the
    centres in order, the radius after each, and what is left of the `budget`.
    """
    size, dim = points.shape
    owners, centres, radii = np.zeros(size, np.int64), np.empty(size, np.int64), np.empty(size)
    length = _TILE * max(1, int(math.sqrt(size) / 2) // _TILE)
    most, count = np.diff(starts).max() // length + 1, 0
    runs = _Runs(
        _aligned(most * dim, length), np.empty((most, dim)), np.empty((most, dim)),
        np.empty((most, length), np.int64), _aligned(most, length), _aligned(most, length),
        np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.int64),
    )  # fmt: skip
    tops = np.empty(most)
    for cell in range(len(seeds)):
        first, last, earlier = starts[cell], starts[cell + 1], count
        filled = (last - first + length - 1) // length
        for run in range(filled):
            start, tops[run] = first + run * length, math.inf
            _fill(runs, run, points, names, start, min(start + length, last))
        centre, radius = seeds[cell], math.inf
        while radius > eps and budget >= 0:
            centres[count], count, widest = centre, count + 1, -1.0
            for run in range(filled):
                if tops[run] >= widest:
                    budget -= _catch_up(runs, run, points, centres[earlier:count])
                    far = runs.farthest[run]
                    tops[run], name = runs.gaps[run, far], runs.names[run, far]
                    if tops[run] > widest or (tops[run] == widest and name < centre):
                        widest, centre = tops[run], name
            radius = radii[count - 1] = math.sqrt(widest)
            budget -= filled
        for run in range(filled if budget >= 0 else 0):
            budget -= _catch_up(runs, run, points, centres[earlier:count])
            for place in range(runs.lengths[run]):
                owners[runs.names[run, place]] = int(runs.owners[run, place])
    return owners, centres[:count], radii[:count], budget
