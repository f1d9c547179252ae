"""The covariance of main effects, pairs and triples between rows, and its derivatives.

Factor j has likeness x_j = w_j s_j(a, b) between two rows. With e1, e2 and e3 the elementary
symmetric polynomials, the covariance is v1 e1(x) + v2 e2(x) + v3 e3(x), where pairs and
triples run over leading factors only. That costs a step per factor, however many terms there are.
"""

from typing import NamedTuple

import numpy as np

from manyarms.kernels.compiler import inner, kernel
from manyarms.protocols import Codes, Floats, Ints


class Design(NamedTuple):
    """The factors of n rows."""

    codes: Codes
    """factors × n."""
    paired: int
    tripled: int
    """How many leading factors enter pairs, and how many of those enter triples."""
    table_of: Ints
    """Each factor's place in `likeness`, or -1 if its levels are alike only when equal."""
    likeness: Floats


@inner
def _polynomials(design: Design, relevance: Floats, row: int, x: Floats, e: Floats) -> None:
    """For one row against the first few: x by factor, and six polynomials.

    They are e1, e2 and e3, then e1 of the paired factors, then e1 and e2 of the tripled ones.
    """
    count = e.shape[1]
    e1, e2, e3 = e[0], e[1], e[2]
    for order in range(len(e)):
        for other in range(count):
            e[order, other] = 0.0
    for factor in range(len(design.codes)):
        codes, weight, own = design.codes[factor], relevance[factor], x[factor]
        code = codes[row]
        if design.table_of[factor] < 0:
            weight = weight if code >= 0 else 0.0
            for other in range(count):
                own[other] = weight if codes[other] == code else 0.0
        else:
            likeness = design.likeness[design.table_of[factor], code]
            for other in range(count):
                own[other] = weight * likeness[np.uint32(codes[other])]
        if factor < design.tripled:
            for other in range(count):
                e3[other] += own[other] * e2[other]
        if factor < design.paired:
            for other in range(count):
                e2[other] += own[other] * e1[other]
        for other in range(count):
            e1[other] += own[other]
        if factor + 1 == design.paired:
            for other in range(count):
                e[3, other] = e1[other]
        if factor + 1 == design.tripled:
            for other in range(count):
                e[4, other], e[5, other] = e1[other], e2[other]


@kernel
def covariance(design: Design, orders: Floats, relevance: Floats, out: Floats) -> None:
    """Fill `out` with the last rows against the first rows."""
    x = np.empty((len(design.codes), out.shape[1]), np.float64)
    e = np.empty((6, out.shape[1]), np.float64)
    v1, v2, v3 = orders[0], orders[1], orders[2]
    for row in range(len(out)):
        _polynomials(design, relevance, design.codes.shape[1] - len(out) + row, x, e)
        for other in range(out.shape[1]):
            out[row, other] = v1 * e[0, other] + v2 * e[1, other] + v3 * e[2, other]


@kernel
def derivatives(
    design: Design,
    orders: Floats,
    relevance: Floats,
    inverse: Floats,
    solved: Floats,
    traces: Floats,
    pulls: Floats,
) -> None:
    """For D, the derivative by the log of each order's variance and then of each relevance,
    add the column sums of `inverse` ∘ D to `traces`, and D @ `solved` to `pulls`.

    Any further rows get each relevance's again, with D cut to the rows whose levels differ.
    """
    factors, count = design.codes.shape
    x = np.empty((factors, count), np.float64)
    e = np.empty((6, count), np.float64)
    slope = np.empty(count, np.float64)
    for row in range(count):
        _polynomials(design, relevance, row, x, e)
        for place in range(len(traces)):
            if place < 3:
                variance = orders[place]
                for other in range(count):
                    slope[other] = variance * e[place, other]
            else:
                factor = (place - 3) % factors
                own, v1, codes = x[factor], orders[0], design.codes[factor]
                v2 = orders[1] if factor < design.paired else 0.0
                v3 = orders[2] if factor < design.tripled else 0.0
                for other in range(count):
                    mine = own[other]
                    triples = e[5, other] - mine * (e[4, other] - mine)
                    slope[other] = mine * (v1 + v2 * (e[3, other] - mine) + v3 * triples)
                if place >= 3 + factors:
                    for other in range(count):
                        slope[other] = 0.0 if codes[other] == codes[row] else slope[other]
            weight = solved[row]
            for other in range(count):
                traces[place, other] += inverse[row, other] * slope[other]
            for other in range(count):
                pulls[place, other] += weight * slope[other]
