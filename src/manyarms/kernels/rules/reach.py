"""How far a rule should look beyond the posterior's mean, given the rounds that are left."""

import math
from typing import NamedTuple

from manyarms.kernels.compiler import inner, twin
from manyarms.protocols import Floats


@twin
def reach(spent: int, left: int) -> float:
    """In standard deviations. Lai (1987) has the same form, √(2 ln(horizon ÷ tries)).

    The constants were chosen on linear problems and on plain arms, where the optimum is flat.
    """
    # The little that is left in the last batch breaks ties.
    return max(math.sqrt(2 * math.log1p(5 * left / (spent + 10))), 1e-9)


class Dial(NamedTuple):
    """A width or a scale: `most[0]`, or with a horizon `factor` × `reach` if that is less."""

    most: Floats
    factor: float = 0.0
    horizon: int = 0
    batch: int = 1


@inner
def setting_at(dial: Dial, number: int) -> float:
    """The dial's value for decision `number`."""
    if not dial.horizon:
        return float(dial.most[0])
    spent = number - number % dial.batch
    left = max(dial.horizon - spent - dial.batch, 0)
    return min(float(dial.most[0]), dial.factor * reach(spent, left))
