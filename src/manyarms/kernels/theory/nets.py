"""Farthest-point nets in Euclidean space.

Points lie in runs of near neighbours. A new centre skips each run whose bounding box is farther
from it than the run's points already are from their own centres.
"""

import math

import numpy as np

from manyarms.kernels.compiler import inner, kernel
from manyarms.protocols import Floats, Ints


@inner
def _attract(
    columns: Floats, start: int, stop: int, centre: int, gaps: Floats, owners: Ints, scratch: Floats
) -> None:
    """Assign to `centre` the points `start` to `stop` that are nearer to it than to their owner.

    `columns` is dim × points, and `gaps` has each point's squared distance to its owner.
    """
    squares, held, holders = scratch[: stop - start], gaps[start:stop], owners[start:stop]
    for place in range(len(squares)):
        squares[place] = 0.0
    for axis in range(len(columns)):
        values, middle = columns[axis][start:stop], columns[axis, centre]
        for place in range(len(squares)):
            squares[place] += (values[place] - middle) * (values[place] - middle)
    for place in range(len(squares)):
        nearer = squares[place] < held[place]
        held[place] = squares[place] if nearer else held[place]
        holders[place] = centre if nearer else holders[place]


@inner
def _farther(gaps: Floats, names: Ints, one: int, other: int) -> int:
    if gaps[one] == gaps[other]:
        return one if names[one] < names[other] else other
    return one if gaps[one] > gaps[other] else other


@inner
def _box_gap(box: Floats, columns: Floats, point: int) -> float:
    total = 0.0
    for axis in range(len(columns)):
        outside = max(box[0, axis] - columns[axis, point], columns[axis, point] - box[1, axis], 0.0)
        total += outside * outside
    return total


@kernel
def split_cells(
    columns: Floats, names: Ints, starts: Ints, seeds: Ints, eps: float, budget: float
) -> tuple[Ints, Ints, Floats, float]:
    """Cover each cell of points by a greedy net that starts at its seed.

    `columns` is axes × points, cell by cell. Ties go to the lowest name. Returns each point's
    centre, the centres in order, the radius after each, and what is left of the `budget`.
    """
    dim, size = columns.shape
    gaps, owners = np.empty(size), np.empty(size, np.int64)
    centres, radii, count = np.empty(size, np.int64), np.empty(size), 0
    # In many dimensions few boxes are skipped, and long runs stream from memory faster.
    length = max(32, int(math.sqrt(size) / 2), 1 << min(dim - 4, 11) if dim > 4 else 0)
    boxes, scratch = np.empty((size // length + 1, 2, dim)), np.empty(length)
    farthest = np.empty(len(boxes), np.int64)
    for cell in range(len(seeds)):
        first, last = starts[cell], starts[cell + 1]
        runs = (last - first + length - 1) // length
        for run in range(runs):
            farthest[run] = first + run * length
            for axis in range(dim):
                low, high = math.inf, -math.inf
                for point in range(farthest[run], min(farthest[run] + length, last)):
                    low, high = min(low, columns[axis, point]), max(high, columns[axis, point])
                    gaps[point] = math.inf
                boxes[run, 0, axis], boxes[run, 1, axis] = low, high
        centre, radius = seeds[cell], math.inf
        while radius > eps and budget >= 0:
            following = first
            for run in range(runs):
                if _box_gap(boxes[run], columns, centre) < gaps[farthest[run]]:
                    start, stop = first + run * length, min(first + (run + 1) * length, last)
                    before = gaps[farthest[run]]
                    _attract(columns, start, stop, centre, gaps, owners, scratch)
                    for point in range(start, stop if gaps[farthest[run]] < before else start):
                        if gaps[point] >= gaps[farthest[run]]:
                            farthest[run] = _farther(gaps, names, point, farthest[run])
                    budget -= (stop - start) * (dim / 3 + 1)
                following = _farther(gaps, names, farthest[run], following)
            budget -= runs * (dim + 2)
            radius = math.sqrt(gaps[following])
            centres[count], radii[count], count = centre, radius, count + 1
            centre = following
    return owners, centres[:count], radii[:count], budget
