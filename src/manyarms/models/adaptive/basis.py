"""The shared effects as weights on features, which is how they are drawn and searched."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from manyarms.features.matern import WAVES, matern
from manyarms.kernels.adaptive.pool import JITTER
from manyarms.models.adaptive.linalg import cholesky, whitener
from manyarms.models.adaptive.prior import CURVE, LINE, MAIN, SQUARES, Encoded, Prior
from manyarms.protocols import Floats, Ints
from manyarms.scores.effects import Curve, Effects
from manyarms.scores.lookups import Terms


class Design:
    """The matrix from weights to the scores of some rows: dense columns, then the tables' cells."""

    def __init__(self, dense: Floats, terms: Terms, rows: Encoded) -> None:
        cells = terms.cells(rows.codes).ravel()
        starts = np.arange(len(dense) + 1, dtype=np.int32) * len(terms)
        self.dense = dense
        self.cells = csr_array((np.ones(len(cells)), cells, starts), (len(dense), terms.size))

    @cached_property
    def _transposed(self) -> csr_array:
        return self.cells.T

    def scores(self, weights: Floats, power: int = 1) -> Floats:
        """The matrix, with each entry raised to `power`, times weights × n."""
        edge = self.dense.shape[1]
        dense = self.dense if power == 1 else self.dense**power
        scores: Floats = dense @ weights[:edge] + self.cells @ weights[edge:]
        return scores

    def totals(self, values: Floats, power: int = 1) -> Floats:
        """Its transpose, likewise, times rows × n."""
        dense = self.dense if power == 1 else self.dense**power
        return np.concatenate([dense.T @ values, self._transposed @ values])


@dataclass(frozen=True)
class Basis:
    """Weights are in this order: the polynomial's, a bump for each knot, and the tables' cells.

    A bump's feature is whitened, so that the bumps' weights are independent under the prior.
    """

    prior: Prior
    knots: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """In length scales."""

    @cached_property
    def bumps(self) -> slice:
        first = len(self.prior.variances.polynomial)
        return slice(first, first + len(self.knots))

    @property
    def squares(self) -> slice:
        return slice(1 + len(self.prior.columns.continuous), self.bumps.start)

    @property
    def size(self) -> int:
        return int(self.bumps.stop + self.prior.factors.terms.size)

    @property
    def drawn_size(self) -> int:
        """How many leading weights differ between draws."""
        return int(self.bumps.stop + self.prior.factors.drawn.size)

    @cached_property
    def whitening(self) -> Floats:
        """L⁻¹, where L Lᵀ is the correlation of the knots."""
        if not len(self.knots):
            return np.empty((0, 0))
        return whitener(cholesky(matern(self.knots, self.knots) + JITTER * np.eye(len(self.knots))))

    @cached_property
    def _sds(self) -> Floats:
        prior = self.prior
        cells = np.repeat(prior.table_variances, np.diff(prior.factors.terms.edges))
        bumps = np.full(len(self.knots), prior.signal)
        variances: Floats = np.concatenate([prior.variances.polynomial, bumps, [0.0], cells])
        return np.sqrt(variances)[:, None]

    @property
    def scale_places(self) -> Ints:
        """For each weight, the place among the prior's logs of its term's variance, or -1."""
        terms, line = self.prior.factors.terms, len(self.prior.columns.continuous)
        orders = np.repeat([MAIN + len(term) - 1 for term in terms.terms], np.diff(terms.edges))
        sizes = [1, line, self.bumps.start - 1 - line, len(self.knots), 1]
        return np.append(np.repeat([-1, LINE, SQUARES, CURVE, -1], sizes), orders).astype(int)

    def root(self, vectors: Floats, *, transposed: bool = False, power: int = 1) -> Floats:
        """A root of the weights' prior covariance, each entry to `power`, times weights × n.

        `vectors` may stop after the drawn weights.
        """
        result: Floats = vectors * self._sds[: len(vectors)] ** power
        tables = result[self.bumps.stop :]
        for part, before, root in self.prior.factors.mixers:
            if part.stop <= len(tables):
                block = tables[part].reshape(before, len(root), -1)
                mixed = (root.T if transposed else root) ** power @ block
                tables[part] = mixed.reshape(-1, result.shape[1])
        return result

    def dense(self, rows: Encoded) -> tuple[Floats, Floats]:
        """The features but for the tables', and the curve's variance that the knots leave out."""
        if not len(self.knots):
            return rows.polynomial, np.full(len(rows.polynomial), self.prior.signal)
        bumps = matern(rows.positions * self.prior.stretch, self.knots) @ self.whitening.T
        missed = self.prior.signal * np.maximum(1 - np.vecdot(bumps, bumps), 0)
        return np.hstack([rows.polynomial, bumps]), missed

    def design(self, rows: Encoded) -> tuple[Design, Floats]:
        dense, missed = self.dense(rows)
        return Design(dense, self.prior.factors.terms, rows), missed

    def effects(self, weights: Floats, mean: Floats, curve: Curve | None) -> Effects:
        """Scores from drawn weights × n. The other weights are those of `mean`."""
        factors, edge = self.prior.factors, self.drawn_size
        tables = Effects.tables_of(factors.drawn, weights[self.bumps.stop : edge])
        fine = None
        if len(factors.fine):
            fine = Effects.tables_of(factors.fine, np.vstack([[0.0], mean[edge:]]))
        return Effects(self.prior.columns, weights[: self.bumps.start].T, tables, fine, curve)

    @property
    def waves(self) -> int:
        """How many waves a draw has."""
        return WAVES * self.prior.terms.curved
