"""Distortion, ε-partitions and the rate-distortion curve.

In an ε-partition, playing the best action of any parameter of the true one's cell loses at most
ε. Parameters of prior 0 are ignored, and are put in cell 0.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from manyarms.checks import positive
from manyarms.errors import LimitError
from manyarms.kernels.theory import partitions as kernels
from manyarms.limits import check_limit
from manyarms.models.finite import Finite
from manyarms.models.finite.fields import TIE
from manyarms.protocols import Floats, Ints
from manyarms.theory.cells import Cells
from manyarms.theory.problem import STEPS, TABLE_ENTRIES, Problem, blocks, check_steps

EXACT_PARAMETERS = 18
_EXACT_CURVE_PARAMETERS = 14
_CURVE_POINTS = 32
_FIRST_FIT_INSTEAD = "Pass exact=False for first fit, whose entropy bounds the rate from above."


@dataclass(frozen=True)
class Partition:
    """Cells of parameters. It can be passed wherever cell labels are taken."""

    cells: Ints
    """One label per parameter."""
    eps: float
    """The largest distortion within a cell."""
    entropy: float
    least: bool = False
    """Whether no partition with this distortion has less entropy."""


def distortion(finite: Finite) -> Floats:
    """D[i, j]: what is lost by playing parameter i's best action when j is true."""
    problem = Problem(finite)
    check_limit("entries of the distortion matrix", problem.size**2, TABLE_ENTRIES)
    return np.maximum(problem.top - problem.means(problem.best), 0)


def _two_way(problem: Problem, some: Ints, others: Ints) -> Floats:
    """max(D[i, j], D[j, i]) for i in `some` and j in `others`."""
    forth = problem.top[others] - problem.means(problem.best[some], others)
    back = problem.top[some, None] - problem.means(problem.best[others], some).T
    return np.ascontiguousarray(np.maximum(forth, back).clip(0))


def measured(problem: Problem, cells: Cells) -> Partition:
    """These cells with their distortion and entropy."""
    groups = np.split(cells.order, cells.starts[1:-1])
    groups = [group[problem.prior[group] > 0] for group in groups if len(group) > 1]
    pairs = [(group, np.unique(problem.best[group])) for group in groups]
    check_steps("the cells' distortion", 20 * sum(len(g) * len(actions) for g, actions in pairs))
    eps = 0.0
    for group, actions in pairs:
        for part in blocks(len(actions), len(group)) if len(actions) > 1 else ():
            eps = max(eps, float((problem.top[group] - problem.means(actions[part], group)).max()))
    return Partition(cells.labels, eps, cells.entropy(problem.prior))


def as_partition(finite: Finite, cells: Any) -> Partition:
    """Measure the distortion and entropy of one cell label per parameter."""
    problem = Problem(finite)
    return measured(problem, problem.cells(cells, "cells"))


def _spread_out(problem: Problem, labels: Ints, eps: float, least: bool) -> Partition:
    cells = np.zeros(problem.size, np.int64)
    cells[problem.support] = labels
    return Partition(cells, eps, Cells(cells).entropy(problem.prior), least)


def first_fits(problem: Problem, tolerances: list[float]) -> list[Partition]:
    """For each tolerance, put each parameter in turn in the first cell that it fits."""
    support, size = problem.support, len(problem.support)
    check_steps("first fit", size**2 * (20 + len(tolerances)), "Try action_partition.")
    labels, used = np.zeros((len(tolerances), size), np.int64), [0.0] * len(tolerances)
    scratch, slack = np.empty(size + 1), TIE * problem.scale
    for part in blocks(size, size):
        rows = _two_way(problem, support[part], support[: part.stop])
        for place, eps in enumerate(tolerances):
            worst = kernels.first_fit(rows, part.start, eps + slack, labels[place], scratch)
            used[place] = max(used[place], worst)
    return [_spread_out(problem, *fit, False) for fit in zip(labels, used, strict=True)]


def _all_pairs(problem: Problem) -> Floats:
    check_limit("pairs of parameters", len(problem.support) ** 2, 10**7, _FIRST_FIT_INSTEAD)
    return _two_way(problem, problem.support, problem.support)


def _least(problem: Problem, pairs: Floats, eps: float) -> Partition:
    """The ε-partition of least entropy. Groups that cannot mix are solved apart."""
    from scipy.sparse.csgraph import connected_components

    friendly = pairs <= eps + TIE * problem.scale
    groups = Cells(connected_components(friendly, directed=False)[1])
    labels, steps = np.empty(len(pairs), np.int64), 0
    for group in np.split(groups.order, groups.starts[1:-1]):
        friends, labels[group] = friendly[np.ix_(group, group)], group[0]
        if friends.all():
            continue
        what = "parameters that compete for cells in an exact search"
        check_limit(what, len(group), EXACT_PARAMETERS, _FIRST_FIT_INSTEAD)
        check_steps("an exact search", steps := steps + 3 ** len(group), _FIRST_FIT_INSTEAD)
        bits, left = 1 << np.arange(len(group)), (1 << len(group)) - 1
        cost, least, choice = np.empty(left + 1), np.empty(left + 1), np.empty(left + 1, np.int64)
        masses = problem.prior[problem.support[group]]
        kernels.least_entropy(masses, friends @ bits, cost, least, choice)
        while left:
            members = group[choice[left] & bits > 0]
            labels[members], left = members[0], left ^ choice[left]
    used = float(pairs[labels == labels[:, None]].max())
    return _spread_out(problem, Cells(labels).labels, used, True)


def partition(finite: Finite, eps: float, *, exact: bool = False) -> Partition:
    """An ε-partition by first fit in index order, or if `exact` the one of least entropy."""
    problem, eps = Problem(finite), positive("eps", eps, zero=True)
    return _least(problem, _all_pairs(problem), eps) if exact else first_fits(problem, [eps])[0]


def partition_rate(finite: Finite, eps: float, *, exact: bool = True) -> float:
    """R(ε): the least entropy of an ε-partition. Without `exact`, an upper bound on it.

    R bounds from above the rate ρ of Dong and Van Roy's equation 8, which ranges over more
    statistics than partitions.
    """
    return partition(finite, eps, exact=exact).entropy


def curve(problem: Problem, exact: bool | None = None) -> list[Partition]:
    found = []
    if len(problem.support) <= _EXACT_CURVE_PARAMETERS if exact is None else exact:
        what = "parameters in an exact curve"
        check_limit(what, len(problem.support), EXACT_PARAMETERS - 2, _FIRST_FIT_INSTEAD)
        pairs = _all_pairs(problem)
        steps, slack = np.unique(pairs), TIE * problem.scale
        while len(steps):
            found.append(_least(problem, pairs, steps[-1]))
            steps = steps[steps < min(found[-1].eps, steps[-1]) - 2 * slack]
    else:
        found.append(measured(problem, Cells(np.zeros(problem.size))))
        shares = [0.0, *np.geomspace(1e-3, 0.9, _CURVE_POINTS)]
        found += first_fits(problem, [found[0].eps * share for share in shares])
    frontier: list[Partition] = []
    for step in sorted(found, key=lambda step: (step.eps, step.entropy)):
        if not frontier or step.entropy < frontier[-1].entropy - TIE:
            frontier.append(step)
    return frontier


def rate_distortion_curve(finite: Finite, *, exact: bool | None = None) -> list[Partition]:
    """The steps of R(ε), by rising ε and falling entropy. It bounds equation 8's ρ from above.

    By default it is exact up to 14 parameters. Beyond that it is first fit on a grid of ε, which
    bounds R from above in turn; each step's `least` says which.
    """
    return curve(Problem(finite), exact)


class ExpectedRate(NamedTuple):
    """A point of the curve of I(θ*; action) against mean regret."""

    rate: float
    distortion: float


def blahut_arimoto(finite: Finite, slope: float) -> ExpectedRate:
    """The point of the classical rate-distortion curve where a unit of reward costs `slope` nats.

    This curve limits distortion only on average, so it does not bound Thompson sampling: see X5.
    """
    from scipy.special import rel_entr, softmax

    problem, slope = Problem(finite), positive("slope", slope, zero=True)
    entries = problem.size * problem.action_count
    check_limit("parameters × actions", entries, TABLE_ENTRIES)
    support, prior = problem.support, problem.prior[problem.support]
    losses = problem.top[support, None] - problem.means(np.arange(problem.action_count), support).T
    likings, law = softmax(-slope * losses, axis=1), np.full(problem.action_count, 1.0)
    for _ in range(int(STEPS / 6 / (entries + 10_000))):
        growth = (prior / (likings @ law)) @ likings
        # Blahut's bound: the objective is within log(max growth) of its optimum.
        settled = growth.max() <= 1 + 1e-7 and np.abs(law * (growth - 1)).max() < 1e-12
        law *= growth
        if settled:
            break
    if growth.max() > 1 + 1e-5:
        raise LimitError("the iteration did not settle in time; use fewer parameters or actions")
    joint = likings * law * (prior / (likings @ law))[:, None]
    rate = rel_entr(joint, np.maximum(np.outer(prior, joint.sum(axis=0)), 1e-320)).sum()
    return ExpectedRate(max(float(rate), 0.0), float((joint * losses).sum()))
