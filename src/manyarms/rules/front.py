"""The trade-off front of several goals, and its hypervolume.

Merits are measured from a worst point. The volume that some points dominate is proportional to the
mean, over directions, of the farthest that any of them reaches, to the power of the number of goals
(Golovin and Zhang, 2020). That serves any number of goals at the same cost.
"""

import numpy as np

from manyarms.protocols import Bools, Floats, Ints


def on_front(merits: Floats) -> Bools:
    """Which of rows × goals no other row beats. Higher is better, and a row with NaN is not."""
    front = np.zeros(len(merits), np.bool_)
    left = np.flatnonzero(~np.isnan(merits).any(axis=1))
    left = left[np.lexsort(-merits[left].T)]
    while len(left):
        leader, rest = merits[left[0]], merits[left]
        front[left[(rest == leader).all(axis=1)]] = True
        left = left[(rest > leader).any(axis=1)]
    return front


def directions(uniforms: Floats) -> Floats:
    """Unit vectors with no negative part, evenly spread, from ... × goals uniform numbers."""
    if uniforms.shape[-1] == 2:  # one number then suffices, and keeps its even spacing
        angles = np.pi / 2 * uniforms[..., 0]
        return np.asarray(np.stack([np.cos(angles), np.sin(angles)], axis=-1).clip(1e-9))
    from scipy.special import ndtri  # slow to import, and a plain bandit may not need it

    parts = np.maximum(ndtri((1 + uniforms.clip(0, 1 - 1e-9)) / 2), 1e-9)
    return np.asarray(parts / np.linalg.norm(parts, axis=-1, keepdims=True))


def even_directions(count: int, goals: int, start: float = 0.5) -> Floats:
    """`count` × goals. Each run of them is evenly spread too, by Roberts's additive recurrence."""
    dim, ratio = goals - (goals == 2), 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dim + 1))
    steps = ratio ** -np.arange(1.0, goals + 1)
    return directions((start + np.arange(count)[:, None] * steps) % 1)


def reach(heights: Floats, ways: Floats) -> Floats:
    """How far each point goes in each direction before it falls short in some goal.

    From goals × n × rows `heights` and n × directions × goals `ways`, to n × directions × rows.
    """
    slopes = (1 / ways).astype(heights.dtype)
    reached: Floats = heights[0][:, None] * slopes[..., :1]
    for goal in range(1, len(heights)):
        np.minimum(reached, heights[goal][:, None] * slopes[..., goal : goal + 1], out=reached)
    return reached


def volumes(heights: Floats, ways: Floats) -> Floats:
    """directions × rows, from rows × goals. The mean of each row's maximum measures hypervolume."""
    reached = reach(heights.T[:, None], ways[None])[0]
    return np.asarray(np.maximum(reached, 0) ** heights.shape[1])


def in_turn(
    worth: Floats,
    held: Floats,
    n: int,
    fill: bool,
    weights: Floats | float = 1.0,
    spent: float = 0.0,
) -> Ints:
    """n columns of `worth`. Each adds most to the total of the few best values in every row.

    Those start as the rows of `held`. Without `fill` it stops when no column adds anything. With
    it, when no column adds more than `spent` times what one would alone, the next places are
    planned as if they were the first; or else go to the columns with the best means. What each
    column adds is multiplied by its weight.
    """
    alone = weights * np.maximum(worth - held.min(axis=1, keepdims=True), 0).sum(axis=0)
    places: list[int] = []
    best, means, each = held.copy(), worth.mean(axis=0), np.arange(len(worth))
    while len(places) < min(n, len(alone)):
        gains = weights * np.maximum(worth - best.min(axis=1, keepdims=True), 0).sum(axis=0)
        gains[places] = alone[places] = means[places] = -np.inf
        if not fill and gains.max() <= 0:
            break
        if fill and gains.max() <= spent * alone.max():
            best, gains = held.copy(), alone if alone.max() > 0 else means
        places.append(place := int(gains.argmax()))
        last = each, best.argmin(axis=1)
        best[last] = np.maximum(best[last], worth[:, place])
    return np.array(places, np.int64)
