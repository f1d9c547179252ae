"""Whole-number solutions of several sums at once: one to start from, and the steps between them."""

from collections.abc import Sequence

import numpy as np

from manyarms.protocols import Codes, Floats, Ints
from manyarms.spaces.grid.sums import Sum

_WEIGHT = 1e6  # of leaving an equality by one step, against moving a factor by one
_NODES = 20_000
_INFEASIBLE = 2


def steps_within(sums: Sequence[Sum], factors: int) -> Ints:
    """steps × factors: short changes of level that keep every equality among `sums`."""
    equalities = [each for each in sums if each.is_equality and any(each.slopes.values())]
    moving = [
        factor
        for factor in sorted({factor for each in equalities for factor in each.slopes})
        if all(factor in each.slopes or factor not in each.terms for each in equalities)
    ]
    if not moving:
        return np.empty((0, factors), np.int64)
    slopes = np.array([[each.slopes.get(factor, 0.0) for each in equalities] for factor in moving])
    slopes /= [min(abs(slope) for slope in each.slopes.values() if slope) for each in equalities]
    whole = _reduced(np.hstack([np.eye(len(moving)), _WEIGHT * slopes]))[:, : len(moving)].round()
    whole = whole[(np.abs(whole @ slopes) < 1e-7).all(axis=1)]
    steps = np.zeros((len(whole), factors), np.int64)
    steps[:, moving] = whole
    return steps


def _reduced(basis: Floats) -> Floats:
    """Short rows with the same whole combinations (Lenstra, Lenstra and Lovász, 1982)."""
    at, upper = 1, np.asarray(np.linalg.qr(basis.T, mode="r"))
    while at < len(basis):
        for other in reversed(range(at)):
            if times := round(upper[other, at] / upper[other, other]):
                basis[at] -= times * basis[other]
                upper[:, at] -= times * upper[:, other]
        if upper[at, at] ** 2 + upper[at - 1, at] ** 2 >= 0.75 * upper[at - 1, at - 1] ** 2:
            at += 1
        else:
            basis[[at - 1, at]] = basis[[at, at - 1]]
            at, upper = max(at - 1, 1), np.asarray(np.linalg.qr(basis.T, mode="r"))
    return basis


def solved(sums: Sequence[Sum], counts: Ints, digits: Codes) -> Codes | None:
    """`digits`, with the factors of `sums` set so as to meet them all, by an integer program.

    None if it proves that nothing does. If it gives up, they come back as they were.
    """
    from scipy import optimize, sparse  # slow to import, and seldom needed

    factors = sorted({factor for each in sums for factor in each.terms})
    # An evenly spaced factor is one integer. Any other has an indicator for each level.
    even = [all(f in each.slopes or f not in each.terms for each in sums) for f in factors]
    widths = np.where(even, 1, counts[factors])
    spans = [slice(end - width, end) for end, width in zip(widths.cumsum(), widths, strict=True)]
    rows, bounds = np.zeros((len(sums), widths.sum())), np.array([(s.low, s.high) for s in sums])
    for row, ends, each in zip(rows, bounds, sums, strict=True):
        for factor, span, is_even in zip(factors, spans, even, strict=True):
            if (term := each.terms.get(factor)) is not None:
                row[span] = each.slopes[factor] if is_even else term - term[0]
                ends -= term[0]
        # The solver's tolerance is absolute, so a step is made large beside it.
        unit = np.abs(row[np.abs(row) > each.slack]).min(initial=np.inf)
        row[:], ends[:] = (row / unit, ends / unit) if unit < np.inf else (row, ends / each.slack)
    owners = sparse.csr_array(sparse.block_diag([np.ones((1, width)) for width in widths]))
    most = np.where(even, counts[factors] - 1, 1)
    answer = optimize.milp(
        np.zeros(widths.sum()),
        integrality=1,
        bounds=optimize.Bounds(0, most.repeat(widths)),
        constraints=[(rows, *bounds.T), (owners, np.where(even, 0, 1), most)],
        options={"node_limit": _NODES},
    )
    if answer.status == _INFEASIBLE:
        return None
    digits = digits.copy()
    for factor, span, is_even in zip(factors, spans, even, strict=True):
        if answer.x is not None:
            digits[:, factor] = round(answer.x[span][0]) if is_even else answer.x[span].argmax()
    return digits
