"""Grouping rows round the centres of their clusters. Any grouping gives the same answers."""

import numpy as np
from numpy.typing import NDArray

from manyarms.protocols import Codes, Floats, Ints

MOST_GROUPS = 256
_ROWS_AT_ONCE = 512


def far_apart(points: Floats) -> dict[int, Ints]:
    """For several counts of groups, each point's group.

    Each new group starts at the point that is furthest from the starts of the others.
    """
    points = points.astype(np.float32)
    squares, labels = np.vecdot(points, points), np.zeros(len(points), np.int64)
    nearest, groupings = np.full(len(points), np.inf, np.float32), {}
    for group in range(MOST_GROUPS):
        start = nearest.argmax()
        distances = squares - points @ (2 * points[start]) + squares[start]
        labels[distances < nearest] = group
        np.minimum(nearest, distances, out=nearest)
        if group + 1 in (MOST_GROUPS // 8, MOST_GROUPS // 2, MOST_GROUPS):
            groupings[group + 1] = labels.copy()
    return groupings


def centres(points: Floats, labels: Ints) -> Floats:
    """The mean of each group that has any points."""
    members = np.unique(labels)[:, None] == labels
    means: Floats = members / members.sum(axis=1, keepdims=True) @ points
    return means


def nearest_pivots(numbers: Floats, rows: Codes, pivots: Floats, root: Floats) -> NDArray[np.uint8]:
    """For each of `rows`, about the pivot p for which ‖(row − p) @ `root`‖ is least."""
    origin = pivots.mean(axis=0).astype(numbers.dtype)
    images = (pivots - origin) @ root
    toward, halves = root @ images.T, np.vecdot(images, images) / 2
    scale = halves.max()  # keeps the products within float32
    toward, halves = (toward / scale).astype(numbers.dtype), (halves / scale).astype(numbers.dtype)
    labels = np.empty(len(rows), np.uint8)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        closeness = (numbers.take(rows[part], axis=0) - origin) @ toward
        closeness -= halves
        labels[part] = closeness.argmax(axis=1)
    return labels
