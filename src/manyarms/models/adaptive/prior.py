"""The prior of the effects that actions share: a sum of terms, each with a learnt variance."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array

from manyarms.features.columns import MOST_CURVED, Columns
from manyarms.features.likeness import Root
from manyarms.features.matern import matern
from manyarms.features.sparse import Centred
from manyarms.kernels.adaptive.pool import JITTER
from manyarms.models.adaptive.evidence import Covariance, Slopes, Smooth
from manyarms.models.adaptive.factors import Factors
from manyarms.models.adaptive.linalg import products
from manyarms.protocols import Bools, Codes, Floats, Ints, Rows
from manyarms.scores.effects import Effects
from manyarms.tuning import EXPERIMENT_TUNING, TUNING

UNSEEN, RESIDUAL, LINE, SQUARES, CURVE, _STRETCH, MAIN, _, _, BORROWING, _RELEVANCE = range(11)
"""Places among the logs. Pairs and triples follow main effects. Last come the relevance of each
factor, the odds of each doubted likeness, the relevance of each column in the line and the
curve, and the variance of each sparse block."""
_NONE = -1


class Related(Protocol):
    """What the results of a related task say of the shared effects there."""

    def expected(self) -> Effects: ...

    @property
    def orderly(self) -> float: ...


@dataclass(frozen=True)
class Encoded:
    """n rows as the terms read them."""

    polynomial: Floats
    """Followed by the mean score in each related task."""
    positions: Floats
    codes: Codes
    sparse: Centred | None

    def __getitem__(self, which: slice | Ints) -> "Encoded":
        sparse = self.sparse and self.sparse[which]
        return Encoded(self.polynomial[which], self.positions[which], self.codes[which], sparse)


class Variances(NamedTuple):
    entries: Floats
    """Of noise that repeats have not measured, and of an action's own effect."""
    polynomial: Floats
    """Of each of its weights."""
    curve: Floats
    """Of the Matérn term, then 1 ÷ the squared length scale of each coordinate; or empty."""
    tables: Floats
    """As `Factors` takes them."""
    sparse: Floats
    """Of each block's weights."""


@dataclass(frozen=True)
class PriorTerms:
    """A constant; a line, squares and a Matérn curve if columns are continuous; tables on factors;
    a line on each block of sparse columns; and a slope on the scores of each related task.

    Each variance is a constant times the exponential of one or two *logs*, which are fitted.
    """

    factors: Factors
    bent: bool
    """Whether squares and columns' relevances are in; and the curve, unless columns abound."""
    own: bool
    """Whether actions have effects of their own."""
    related: tuple[Related, ...] = ()

    @classmethod
    def all_of(cls, factors: Factors, related: tuple[Related, ...] = ()) -> "PriorTerms":
        return cls(factors, factors.columns.can_bend, factors.columns.size > 0, related)

    @cached_property
    def borrowed(self) -> list[Effects]:
        return [task.expected() for task in self.related]

    @cached_property
    def _orderly(self) -> Floats:
        return np.array([task.orderly for task in self.related])

    @cached_property
    def usual_slopes(self) -> Floats:
        """The prior mean of the slope on each of `borrowed`. Results that look like noise get 0."""
        return np.asarray(EXPERIMENT_TUNING.borrowed * self._orderly / max(len(self.related), 1))

    def mean(self, rows: Encoded) -> Floats:
        """Of each row's score."""
        first = rows.polynomial.shape[1] - len(self.related)
        return np.asarray(rows.polynomial[:, first:] @ self.usual_slopes)

    @property
    def columns(self) -> Columns:
        return self.factors.columns

    @cached_property
    def curved(self) -> bool:
        return self.bent and len(self.columns.continuous) <= MOST_CURVED

    @property
    def blocks(self) -> int:
        return 0 if self.columns.sparse is None else len(self.columns.sparse.edges) - 1

    @cached_property
    def guess(self) -> Floats:
        """2 × logs: their prior means and standard deviations."""
        columns, t, count = self.columns, TUNING, len(self.columns.continuous)
        # The curve gives way smoothly as columns grow too many to learn it.
        curve = t.curve / (1 + (4 * count / MOST_CURVED) ** 2)
        tables = t.main_effects, t.pairs, t.triples
        medians = np.array(
            [t.residual, t.polynomial, t.polynomial, curve, *tables, EXPERIMENT_TUNING.sparse]
        )
        present = [columns.size > 0, count > 0, *[columns.can_bend] * 2, *(self.factors.counts > 0)]
        medians /= medians @ [*present, self.blocks > 0] or 1.0
        relevances = columns.can_bend * (len(columns.scale) + len(columns.category_levels))
        doubted, first = len(self.factors.doubted), _RELEVANCE + len(columns.levels)
        sizes = 1, _RELEVANCE - 1, len(columns.levels), doubted, relevances, self.blocks
        sds = np.repeat(
            [t.noise_sd, t.variance_sd, t.factor_sd, t.variance_sd, t.column_sd, t.variance_sd],
            sizes,
        )
        guess = np.array([np.zeros(len(sds)), sds])
        guess[0, :_RELEVANCE] = np.log(
            [t.noise, *medians[:4], t.length**-2, *medians[4:-1], EXPERIMENT_TUNING.borrowing]
        )
        guess[0, first : first + doubted] = -np.log(1 / EXPERIMENT_TUNING.described - 1)
        guess[0, len(sds) - self.blocks :] = np.log(medians[-1] / max(self.blocks, 1))
        return guess

    @cached_property
    def _recipe(self) -> tuple[Floats, Ints, Ints]:
        """For every variance in turn: its constant, and the places of its two logs."""
        columns = self.columns
        first = _RELEVANCE + len(columns.levels) + len(self.factors.doubted)
        relevance = first + columns.continuous if self.bent else [_NONE] * len(columns.continuous)
        spread = columns.continuous_scale.variances.sum() or 1.0
        none = [_NONE]
        parts: list[tuple[float, int, Ints | list[int]]]
        parts = [(1.0, UNSEEN, none), (self.own, RESIDUAL, none), (1.0, _NONE, none)]
        parts += [(1 / spread, term, relevance) for term in (LINE, SQUARES)[: 1 + self.bent]]
        for share in self._orderly.tolist():  # with no columns, nothing could have shown order
            trust = share if columns.relate_actions else 1.0
            parts.append((trust / len(self.related), BORROWING, none))
        if self.curved:
            reach = columns.scale.variances.sum() + len(columns.category_levels)
            parts += [(1.0, CURVE, none), (1 / reach, _STRETCH, first + columns.sources)]
        if columns.levels:
            parts += [
                (1 / max(n, 1), MAIN + order, none) for order, n in enumerate(self.factors.counts)
            ]
            parts.append((1.0, _NONE, [*range(_RELEVANCE, first)]))
        count = self.guess.shape[1]
        parts.append((1.0, _NONE, [*range(count - self.blocks, count)]))
        scales, firsts, seconds = zip(*parts, strict=True)
        sizes = [*map(len, seconds)]
        second = np.concatenate(seconds).astype(int)
        return np.repeat(scales, sizes), np.repeat(firsts, sizes), second

    @cached_property
    def _chain(self) -> csr_array:
        """logs × variances: which depends on which."""
        places = np.concatenate(self._recipe[1:])
        used, size = np.flatnonzero(places >= 0), len(places) // 2
        used = used[np.argsort(places[used], kind="stable")]
        starts = np.searchsorted(places[used], np.arange(self.guess.shape[1] + 1))
        return csr_array((np.ones(len(used)), used % size, starts), (len(starts) - 1, size))

    @property
    def idle(self) -> Bools:
        """Which logs no term uses."""
        return np.asarray(np.diff(self._chain.indptr) == 0)

    def variances(self, logs: Floats) -> Variances:
        scales, first, second = self._recipe
        logs = np.append(logs, 0.0)
        every = scales * np.exp(logs[first] + logs[second])
        curve = 3 + len(self.columns.continuous) * (1 + self.bent) + len(self.related)
        tables = curve + self.curved * (1 + len(self.columns.sources))
        end = len(every) - self.blocks
        return Variances(
            every[:2], every[2:curve], every[curve:tables], every[tables:end], every[end:]
        )

    def encode(self, rows: Rows) -> Encoded:
        columns = self.columns
        positions = columns.positions(rows) if self.curved else np.empty((len(rows), 0))
        polynomial = columns.polynomial(rows, squares=self.bent)
        if self.related:
            polynomial = np.hstack([polynomial, *(task.values(rows).T for task in self.borrowed)])
        sparse = columns.sparse.standard(rows.sparse) if columns.sparse else None
        return Encoded(polynomial, positions, columns.codes(rows), sparse)

    def marginal(
        self, rows: Encoded, errors: Floats, logs: Floats, plates: Floats | None = None
    ) -> Covariance:
        """The covariance of targets.

        `errors` is 3 × rows: the known variance, and the multiples of unseen noise and of residual.
        `plates` is the covariance of the errors that rows share.
        """
        entries, polynomial, curve, tables, sparse = self.variances(logs)
        places = rows.positions * np.sqrt(curve[1:])
        numeric = Smooth(rows.polynomial, polynomial, places, curve[:1].sum())
        covariance, smooth = numeric.covariance()
        if len(tables):
            self.factors.add_covariance(rows.codes, rows.codes, tables, covariance)
        if plates is not None:
            covariance += plates
        blocks = [*map(np.multiply, sparse, rows.sparse.grams if rows.sparse else ())]
        for block in blocks:
            covariance += block
        own = entries[:, None] * errors[1:]
        covariance.flat[:: len(covariance) + 1] += errors[0] + own.sum(axis=0) + JITTER

        def slopes(inverse: Floats, solved: Floats) -> Slopes:
            parts = [Slopes(own @ inverse.diagonal(), own * solved), smooth(inverse, solved)]
            if len(tables):
                parts.append(self.factors.slopes(rows.codes, tables, inverse, solved))
            if blocks:
                parts.append(Slopes.of_terms(inverse, solved, *blocks))
            return Slopes(*(self._chain @ part for part in Slopes.joined(*parts)))

        return covariance, slopes


@dataclass(frozen=True)
class Prior:
    """Terms with their variances."""

    terms: PriorTerms
    logs: Floats

    @property
    def factors(self) -> Factors:
        return self.terms.factors

    @property
    def columns(self) -> Columns:
        return self.terms.factors.columns

    @cached_property
    def variances(self) -> Variances:
        return self.terms.variances(self.logs)

    @cached_property
    def residual(self) -> float:
        """The variance of an action's own effect."""
        return float(self.variances.entries[1])

    @cached_property
    def signal(self) -> float:
        """The curve's variance."""
        return float(self.variances.curve[:1].sum())

    @cached_property
    def stretch(self) -> Floats:
        """1 ÷ the curve's length scale along each coordinate."""
        return np.sqrt(self.variances.curve[1:])

    @cached_property
    def table_variances(self) -> Floats:
        tables = self.variances.tables
        return self.factors.term_variances(tables) if len(tables) else tables

    @cached_property
    def mixers(self) -> list[tuple[slice, int, Root]]:
        return self.factors.mixers(self.variances.tables)

    @cached_property
    def sparse_variances(self) -> Floats:
        """Of each sparse column's weight."""
        sparse = self.columns.sparse
        return self.variances.sparse.repeat(np.diff(sparse.edges) if sparse else 0)

    @cached_property
    def fine_variance(self) -> float:
        """Of the tables that are not drawn."""
        return float(self.table_variances[len(self.factors.drawn) :].sum())

    def encode(self, rows: Rows) -> Encoded:
        return self.terms.encode(rows)

    def mean(self, rows: Rows) -> Floats | float:
        return self.terms.mean(self.encode(rows)) if self.terms.related else 0.0

    def variance(self, rows: Encoded) -> Floats:
        """Of each row's score, without its own effect."""
        features = rows.polynomial
        linear: Floats = np.einsum("ij,ij,j->i", features, features, self.variances.polynomial)
        if rows.sparse:
            linear += rows.sparse.squared.times(self.sparse_variances)
        return linear + self.signal + float(self.table_variances.sum())

    def covariance(self, rows: Encoded, others: Encoded) -> Floats:
        """Of `rows` with `others`, without own effects."""
        covariance = products(rows.polynomial, others.polynomial, self.variances.polynomial)
        if self.terms.curved:
            places = rows.positions * self.stretch, others.positions * self.stretch
            covariance += self.signal * matern(*places)
        if self.columns.levels:
            self.factors.add_covariance(rows.codes, others.codes, self.variances.tables, covariance)
        if rows.sparse and others.sparse:
            covariance += rows.sparse.products(others.sparse, self.sparse_variances)
        return covariance
