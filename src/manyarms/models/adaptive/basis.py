"""The shared effects as weights on features, which is how they are drawn and searched."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from manyarms.features.matern import WAVES, matern
from manyarms.features.sparse import Centred
from manyarms.kernels.adaptive.pool import JITTER
from manyarms.models.adaptive.linalg import cholesky, whitener
from manyarms.models.adaptive.prior import BORROWING, CURVE, LINE, MAIN, SQUARES, Encoded, Prior
from manyarms.protocols import Floats, Ints
from manyarms.scores.effects import Curve, Effects
from manyarms.scores.lookups import Terms


class Design:
    """The matrix from weights to the scores of some rows: dense and sparse columns, then cells."""

    def __init__(self, dense: Floats, terms: Terms, rows: Encoded) -> None:
        cells = terms.cells(rows.codes).ravel()
        starts = np.arange(len(dense) + 1, dtype=np.int32) * len(terms)
        self.dense, self.sparse = dense, rows.sparse
        self.cells = csr_array((np.ones(len(cells)), cells, starts), (len(dense), terms.size))

    @cached_property
    def _transposed(self) -> csr_array:
        return self.cells.T

    def scores(self, weights: Floats, power: int = 1) -> Floats:
        """The matrix, with each entry to the `power` 1 or 2, times weights × n."""
        dense, sparse = self._columns(power)
        edge, end = dense.shape[1], len(weights) - self.cells.shape[1]
        scores: Floats = dense @ weights[:edge] + self.cells @ weights[end:]
        if sparse:
            scores += sparse.times(weights[edge:end])
        return scores

    def totals(self, values: Floats, power: int = 1) -> Floats:
        """Its transpose, likewise, times rows × n."""
        dense, sparse = self._columns(power)
        between = [sparse.totals(values)] if sparse else []
        return np.concatenate([dense.T @ values, *between, self._transposed @ values])

    def _columns(self, power: int) -> tuple[Floats, Centred | None]:
        if power == 1:
            return self.dense, self.sparse
        return self.dense**2, self.sparse and self.sparse.squared


@dataclass(frozen=True)
class Basis:
    """Weights are the polynomial's, a bump for each knot, the sparse columns', the tables' cells.

    A bump's feature is whitened, so that the bumps' weights are independent under the prior.
    """

    prior: Prior
    knots: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """In length scales."""

    @cached_property
    def bumps(self) -> slice:
        first = len(self.prior.variances.polynomial)
        return slice(first, first + len(self.knots))

    @cached_property
    def sparse(self) -> slice:
        return slice(self.bumps.stop, self.bumps.stop + len(self.prior.sparse_variances))

    @property
    def squares(self) -> slice:
        return slice(1 + len(self.prior.columns.continuous), self.borrowing.start)

    @property
    def borrowing(self) -> slice:
        """The polynomial's last weights: slopes on related tasks, less their prior mean."""
        return slice(self.bumps.start - len(self.prior.terms.related), self.bumps.start)

    @property
    def size(self) -> int:
        return int(self.sparse.stop + self.prior.factors.terms.size)

    @property
    def drawn_size(self) -> int:
        """How many leading weights differ between draws."""
        return int(self.sparse.stop + self.prior.factors.drawn.size)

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
        parts = prior.variances.polynomial, bumps, prior.sparse_variances, np.zeros(1), cells
        variances: Floats = np.concatenate(parts)
        return np.sqrt(variances)[:, None]

    @property
    def scale_places(self) -> Ints:
        """For each weight, the place among the prior's logs of its term's variance, or -1."""
        terms, line = self.prior.factors.terms, len(self.prior.columns.continuous)
        orders = np.repeat([MAIN + len(term) - 1 for term in terms.terms], np.diff(terms.edges))
        ends = [1, 1 + line, self.borrowing.start, self.bumps.start, self.bumps.stop]
        sizes = np.diff([0, *ends, self.sparse.stop + 1])
        places = np.repeat([-1, LINE, SQUARES, BORROWING, CURVE, -1], sizes)
        return np.append(places, orders).astype(int)

    def root(self, vectors: Floats, *, transposed: bool = False, power: int = 1) -> Floats:
        """A root of the weights' prior covariance, each entry to `power`, times weights × n.

        `vectors` may stop after the drawn weights.
        """
        result: Floats = vectors * self._sds[: len(vectors)] ** power
        tables = result[self.sparse.stop :]
        for part, before, root in self.prior.mixers:
            if part.stop <= len(tables):
                block = tables[part].reshape(before, len(root.columns), -1)
                mixed = root.times(block, transposed=transposed, power=power)
                tables[part] = mixed.reshape(-1, result.shape[1])
        return result

    def dense(self, rows: Encoded) -> tuple[Floats, Floats]:
        """The features of the polynomial and the bumps, and the variance that knots leave out."""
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
        tables = Effects.tables_of(factors.drawn, weights[self.sparse.stop : edge])
        fine = None
        if len(factors.fine):
            fine = Effects.tables_of(factors.fine, np.vstack([[0.0], mean[edge:]]))
        polynomial, columns, raw = weights[: self.borrowing.start].T, self.prior.columns, None
        if columns.sparse:
            polynomial, raw = polynomial.copy(), weights[self.sparse].T * columns.sparse.factor
            polynomial[:, 0] -= raw @ columns.sparse.centre
        slopes = weights[self.borrowing] + self.prior.terms.usual_slopes[:, None]
        borrowed = tuple(zip(slopes, self.prior.terms.borrowed, strict=True))
        return Effects(columns, polynomial, tables, fine, curve, raw, borrowed)

    @property
    def waves(self) -> int:
        """How many waves a draw has."""
        return WAVES * self.prior.terms.curved
