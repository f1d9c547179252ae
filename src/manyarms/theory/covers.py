"""The ε-partitions that the proofs build from geometry, for models `from_parameters`.

They compare no pairs of parameters. Their `eps` is the one proved; `as_partition` measures it.
"""

import math

import numpy as np

from manyarms.checks import positive
from manyarms.errors import InputError
from manyarms.models.finite import Finite
from manyarms.protocols import Floats, Ints
from manyarms.theory.cells import Cells
from manyarms.theory.nets import greedy_net
from manyarms.theory.partitions import Partition
from manyarms.theory.problem import Problem


def link_slope(model: Finite, largest_score: float) -> float | None:
    """C: the most that the mean rises per unit of a·θ up to `largest_score`, if that is known."""
    if model.link == "exp":
        return model.slope * float(model.to_means(np.asarray(largest_score)))
    return {"identity": model.slope, "logistic": model.slope / 4}.get(
        model.link if isinstance(model.link, str) else ""
    )


class _Geometry:
    """Each parameter with its best action."""

    def __init__(self, finite: Finite) -> None:
        self.problem = Problem(finite)
        if finite.thetas is None:
            raise InputError("this partition needs geometry; use Finite.from_parameters")
        self.thetas, self.actions = finite.thetas, finite.actions[self.problem.best]
        self.scores = np.einsum("id,id->i", self.thetas, self.actions)
        self.theta_norm = float(np.linalg.norm(self.thetas, axis=1).max()) or 1.0
        self.action_norm = float(np.linalg.norm(self.actions, axis=1).max()) or 1.0

    def slope(self, given: float | None) -> float:
        known = link_slope(self.problem.model, self.scores.max()) if given is None else given
        if known is None:
            raise InputError("give lipschitz, the most that the mean rises per unit of a·θ")
        return positive("lipschitz", known)

    def partition(self, labels: Ints, eps: float) -> Partition:
        cells = Cells(labels)
        return Partition(cells.labels, eps, cells.entropy(self.problem.prior))


def action_partition(finite: Finite, eps: float, lipschitz: float | None = None) -> Partition:
    """Propositions 4 and 6: group parameters whose best actions are close.

    There are at most (1 + 4CLS/ε)^d cells, where |a| ≤ L, |θ| ≤ S and C is `lipschitz`.
    """
    geometry, eps = _Geometry(finite), positive("eps", eps, zero=True)
    radius = eps / (2 * geometry.slope(lipschitz) * geometry.theta_norm)
    return geometry.partition(greedy_net(geometry.actions, radius).nearest, eps)


def joint_partition(finite: Finite, eps: float, lipschitz: float | None = None) -> Partition:
    """G1's cells: group by α(θ)/L + θ/S. There are at most (1 + 4√(CLS/ε))^d."""
    geometry, eps = _Geometry(finite), positive("eps", eps, zero=True)
    reach = geometry.slope(lipschitz) * geometry.action_norm * geometry.theta_norm
    sums = geometry.actions / geometry.action_norm + geometry.thetas / geometry.theta_norm
    return geometry.partition(greedy_net(sums, math.sqrt(eps / reach)).nearest, eps)


def logistic_partition(finite: Finite, eps: float) -> Partition:
    """Theorem 4's cells: bands of the best mean, with nets that widen as the link flattens.

    It needs 0 < ε < φ(δ) − ½, where δ is the least |α(θ)·θ|.
    """
    from scipy.special import logit

    geometry, eps = _Geometry(finite), positive("eps", eps)
    if finite.link != "logistic":
        raise InputError(f"this partition needs the logistic link, not {finite.link!r}")
    margins = np.abs(geometry.scores)
    tails: Floats = finite.to_means(-margins)
    if eps >= 0.5 - tails.max():
        raise InputError(f"eps must be below φ(δ) − ½, which is {0.5 - tails.max():g}, not {eps:g}")
    bands = Cells(2 * np.floor((tails.max() - tails) / eps) + (geometry.scores < 0))
    labels = np.empty(len(margins), np.int64)
    for band in np.split(bands.order, bands.starts[1:-1]):
        edge = band[margins[band].argmin()]
        drop = max(margins[edge] + logit(tails[edge] + eps) / finite.slope, 0)
        net = greedy_net(geometry.actions[band], drop / (2 * geometry.theta_norm))
        labels[band] = band[net.nearest]
    return geometry.partition(labels, eps)
