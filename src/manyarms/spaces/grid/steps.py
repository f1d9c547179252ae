"""The steps of ranges that were given none."""

from decimal import Decimal

import numpy as np

from manyarms.spaces.grid.condition import Clause
from manyarms.spaces.grid.factors import Factor
from manyarms.spaces.grid.layout import Layout
from manyarms.spaces.grid.ranges import Range

_FINER = 4  # powers of ten; a range cannot have more steps than that gives


def with_steps(layout: Layout, clauses: list[Clause]) -> dict[str, Factor]:
    """The factors, with each range's step settled.

    In a fixed total, the widest range without a step makes up the balance. So it gets as many
    decimals as the other parts and the total have.
    """
    ranges = {at: it for at, it in enumerate(layout.factors.values()) if isinstance(it, Range)}
    free = {factor: it for factor, it in ranges.items() if it.step is None}
    finest = {factor: it.unit for factor, it in ranges.items()}
    tying = [clause for clause in clauses if free.keys() & clause.factors]
    for total in (each for clause in tying for each in clause.sums if each.is_equality):
        parts = [factor for factor in free if total.slopes.get(factor)]
        weights = [abs(total.slopes[factor]) / float(free[factor].unit) for factor in parts]
        if parts and np.allclose(weights, weights[0], atol=0):
            balance = max(parts, key=lambda factor: free[factor].high - free[factor].low)
            terms = [*total.terms.values()]
            lowest = total.total - sum(term[0] for term in terms)
            amounts = np.concatenate([[lowest], *(term - term[0] for term in terms)]) / weights[0]
            unit = _common_unit(amounts / float(free[balance].unit)) * free[balance].unit
            finest[balance] = min(finest[balance], unit)
    return layout.factors | {layout.names[at]: it.settled(finest[at]) for at, it in ranges.items()}


def _common_unit(amounts: np.ndarray) -> Decimal:
    """The largest power of ten, up to 1, of which they are all multiples. 1 if there is none."""
    for places in range(_FINER):
        if np.abs(amounts - amounts.round(places)).max() < 10.0 ** -(places + 4):
            return Decimal(1).scaleb(-places)
    return Decimal(1)
