"""A round on standardised columns and an intercept, which is the belief's last parameter."""

from manyarms.kernels.compiler import lean_kernel
from manyarms.kernels.gaussian import draw, update
from manyarms.protocols import Floats

REWARD, WEIGHT, SHARE, ROW = -4, -3, -2, -1
"""A logged result's last columns. Its share is what forgetting has left of it."""


@lean_kernel
def draw_raw(belief: Floats, gauge: Floats, key: int, number: int, weights: Floats) -> None:
    """One draw's weights on the raw columns. `gauge` holds centres, then 1 ÷ scales."""
    draw(belief, key, number, None, weights)
    for column in range(len(weights)):
        weights[column] *= gauge[1, column]


@lean_kernel
def learn_raw(
    belief: Floats,
    gauge: Floats,
    window: Floats,
    place: int,
    row: int,
    numbers: Floats,
    reward: float,
    target: float,
    noise: float,
) -> None:
    """Log one trial in `window`, and learn `target`, its reward in standard units."""
    logged, dim = window[place], len(numbers)
    for column in range(dim):
        logged[column] = (numbers[column] - gauge[0, column]) * gauge[1, column]
    logged[REWARD], logged[ROW] = reward, row
    logged[dim] = logged[WEIGHT] = logged[SHARE] = 1.0
    update(belief, logged[: dim + 1], None, target, 1.0, noise)
