"""The covariance of main effects, pairs and triples between rows, and its derivatives.

Factor j has likeness x_j = w_j s_j(a, b) between two rows. With e1, e2 and e3 the elementary
symmetric polynomials, the covariance is v1 e1(x) + v2 e2(x) + v3 e3(x), where pairs and
triples run over leading factors only. That costs a step per factor, however many terms there are.
Each row meets a run of `LANES` others at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.kernels.simd import LANES, load, load_tail, minus, on_stack, plus, splat, store, times
from manyarms.protocols import Codes, Floats, Ints


class Design(NamedTuple):
    """The factors of n rows. Only the levels that these rows have are numbered."""

    levels: Codes
    """n × factors. The numbers run on from one factor to the next."""
    edges: Ints
    """Where each factor's numbers start, and then where the last one's end. A factor's first
    number stands for a level that is like none, not even itself."""
    paired: int
    tripled: int
    """How many leading factors enter pairs, and how many of those enter triples."""
    table_of: Ints
    """Each factor's place in `likeness`, or -1 if its levels are alike only when equal."""
    likeness: Floats
    shares: Floats
    """By factor: what the likeness of two different levels is multiplied by."""
    relevance: Floats
    orders: Floats
    """v1, v2 and v3."""


@inner
def _meet(design: Design, first: int, count: int, x: Floats) -> None:
    """Fill levels × `LANES` with x between each level and the `count` rows from `first` on."""
    for level in range(len(x)):
        store(x, level, 0, splat(0.0))
    for factor in range(design.levels.shape[1]):
        low, table = design.edges[factor], design.table_of[factor]
        weight, share = design.relevance[factor], design.shares[factor]
        for lane in range(count):
            own = design.levels[first + lane, factor] - low
            for level in range(design.edges[factor + 1] - low if table >= 0 else 0):
                x[low + level, lane] = weight * (share * design.likeness[table, own, level])
            x[low + own, lane] = weight if own else 0.0


@inner
def _polynomials(design: Design, row: int, x: Floats) -> tuple[Any, ...]:
    """e1, e2 and e3, then e1 of the paired factors, then e1 and e2 of the tripled ones."""
    e1 = e2 = e3 = splat(0.0)
    for factor in range(design.tripled):
        own = load(x, design.levels[row, factor], 0)
        e1, e2, e3 = plus(e1, own), plus(e2, times(own, e1)), plus(e3, times(own, e2))
    tripled1, tripled2 = e1, e2
    for factor in range(design.tripled, design.paired):
        own = load(x, design.levels[row, factor], 0)
        e1, e2 = plus(e1, own), plus(e2, times(own, e1))
    paired1 = e1
    for factor in range(design.paired, design.levels.shape[1]):
        e1 = plus(e1, load(x, design.levels[row, factor], 0))
    return e1, e2, e3, paired1, tripled1, tripled2


@lean_kernel
def add_covariance(design: Design, x: Floats, out: Floats) -> None:
    """Add to `out` that of the last rows with the first rows. `x` is scratch for `_meet`."""
    v1, v2, v3 = splat(design.orders[0]), splat(design.orders[1]), splat(design.orders[2])
    tail, skipped = on_stack(1, LANES, np.float64), len(design.levels) - len(out)
    for first in range(0, out.shape[1], LANES):
        count = min(LANES, out.shape[1] - first)
        _meet(design, first, count, x)
        for row in range(len(out)):
            e1, e2, e3, _, _, _ = _polynomials(design, skipped + row, x)
            terms = plus(plus(times(v1, e1), times(v2, e2)), times(v3, e3))
            if count == LANES:
                store(out, row, first, plus(load(out, row, first), terms))
                continue
            store(tail, 0, 0, terms)
            for lane in range(count):
                out[row, first + lane] += tail[0, lane]


@inner
def _gather(sums: Floats, place: int, slope: Any, entries: Any, weight: Any) -> None:
    store(sums, place, 0, plus(load(sums, place, 0), times(entries, slope)))
    store(sums, place, LANES, plus(load(sums, place, LANES), times(weight, slope)))


@lean_kernel
def derivatives(
    design: Design, x: Floats, unequal: Floats, inverse: Floats, solved: Floats, out: Floats
) -> None:
    """For D, the derivative by the log of each order's variance and then of each relevance,
    add to `out` the column sums of `inverse` ∘ D, and D @ `solved`.

    `out` is runs × parameters × 2 `LANES`. Any further parameters get each relevance's again, with
    D cut to the rows whose levels differ. `x` and `unequal` are scratch for `_meet`.
    """
    rows, factors = design.levels.shape
    v1, v2, v3 = splat(design.orders[0]), splat(design.orders[1]), splat(design.orders[2])
    again = out.shape[1] > 3 + factors
    for first in range(0, rows, LANES):
        count, sums = min(LANES, rows - first), out[first // LANES]
        _meet(design, first, count, x)
        for level in range(len(x) * again):
            store(unequal, level, 0, load(x, level, 0))
        for lane in range(count * again):
            for factor in range(factors):
                unequal[design.levels[first + lane, factor], lane] = 0.0
        for row in range(rows):
            e1, e2, e3, paired1, tripled1, tripled2 = _polynomials(design, row, x)
            entries, weight = load_tail(inverse, row, first), splat(solved[row])
            _gather(sums, 0, times(v1, e1), entries, weight)
            _gather(sums, 1, times(v2, e2), entries, weight)
            _gather(sums, 2, times(v3, e3), entries, weight)
            for factor in range(factors):
                level, rest = design.levels[row, factor], v1
                own = load(x, level, 0)
                if factor < design.paired:
                    rest = plus(rest, times(v2, minus(paired1, own)))
                if factor < design.tripled:
                    rest = plus(rest, times(v3, minus(tripled2, times(own, minus(tripled1, own)))))
                _gather(sums, 3 + factor, times(own, rest), entries, weight)
                if again:
                    slope = times(load(unequal, level, 0), rest)
                    _gather(sums, 3 + factors + factor, slope, entries, weight)
