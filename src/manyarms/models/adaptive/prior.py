"""The prior of the effects that actions share: a sum of terms, each with a learnt variance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyarms.features.columns import MOST_CURVED, Columns
from manyarms.features.matern import matern
from manyarms.kernels.adaptive.pool import JITTER
from manyarms.models.adaptive.evidence import Covariance, Slopes, Smooth
from manyarms.models.adaptive.factors import Factors
from manyarms.protocols import Bools, Codes, Floats, Rows
from manyarms.tuning import TUNING

UNSEEN, RESIDUAL, LINE, SQUARES, CURVE, STRETCH, MAIN, PAIRS, TRIPLES, RELEVANCE = range(10)
"""Places in `Prior.logs`. The relevance of each factor follows, then that of each column."""
_LEVEL = 1.0
"""The variance of the constant. Targets are in standard units."""


@dataclass(frozen=True)
class Encoded:
    """n rows as the terms read them."""

    polynomial: Floats
    positions: Floats
    codes: Codes

    def __getitem__(self, which: slice) -> "Encoded":
        return Encoded(self.polynomial[which], self.positions[which], self.codes[which])


@dataclass(frozen=True)
class Prior:
    """A constant; a line, squares and a Matérn curve if columns are continuous; tables on factors."""

    factors: Factors
    logs: Floats
    """The log of each variance and relevance."""
    curved: bool
    """Whether the squares and the curve are in."""
    own: bool
    """Whether actions have effects of their own."""

    @classmethod
    def start(cls, factors: Factors) -> "Prior":
        """With every term that the columns allow, at its median."""
        columns = factors.columns
        curved = 0 < len(columns.continuous) <= MOST_CURVED
        prior = cls(factors, np.empty(0), curved, columns.size > 0)
        return replace(prior, logs=prior.guess[0])

    @property
    def columns(self) -> Columns:
        return self.factors.columns

    @cached_property
    def _weighed(self) -> int:
        """How many columns have a relevance in the line and the curve."""
        columns = self.columns
        return int(columns.sources[-1]) + 1 if 0 < len(columns.continuous) <= MOST_CURVED else 0

    @cached_property
    def guess(self) -> Floats:
        """2 × logs: their prior means and standard deviations."""
        columns, t = self.columns, TUNING
        count = len(columns.continuous)
        # Curves give way smoothly to the line as columns grow too many to learn them.
        bend = 1 / (1 + (4 * count / MOST_CURVED) ** 2)
        medians = np.array([t.residual, t.line, bend * t.squares, bend * t.curve])
        medians = np.append(medians, [t.main_effects, t.pairs, t.triples])
        present = [
            columns.size > 0,
            count > 0,
            *[self._weighed > 0] * 2,
            *(self.factors.counts > 0),
        ]
        medians /= medians @ present or 1.0
        means = np.log([t.noise, *medians[:4], t.length**-2, *medians[4:]])
        sds = [t.noise_sd, *[t.variance_sd] * (RELEVANCE - 1)]
        sds += [t.factor_sd] * len(columns.levels) + [t.column_sd] * self._weighed
        return np.array([np.pad(means, (0, len(sds) - len(means))), sds])

    @cached_property
    def _exponents(self) -> tuple[Floats, Floats]:
        """The log of every variance that a term uses is a constant, plus a matrix times `logs`.

        They are, in order: unseen noise, the residual, each polynomial weight, the curve and each
        of its squared stretches, and those of `Factors`.
        """
        columns, unit = self.columns, np.eye(len(self.logs))
        first = RELEVANCE + len(columns.levels)
        relevance = (
            unit[first + columns.continuous]
            if self._weighed
            else 0 * unit[[0] * len(columns.continuous)]
        )
        spread = columns.continuous_scale.variances.sum() or 1.0
        parts = [(1.0, unit[[UNSEEN]]), (float(self.own), unit[[RESIDUAL]]), (_LEVEL, 0 * unit[:1])]
        parts.append((1 / spread, unit[LINE] + relevance))
        if self.curved:
            reach = columns.scale.variances.sum() + len(columns.category_levels)
            parts += [(1 / spread, unit[SQUARES] + relevance), (1.0, unit[[CURVE]])]
            parts.append((1 / reach, unit[STRETCH] + unit[first + columns.sources]))
        if columns.levels:
            parts += [
                (1 / max(count, 1), unit[[MAIN + n]]) for n, count in enumerate(self.factors.counts)
            ]
            parts.append((1.0, unit[RELEVANCE:first]))
        scales = np.concatenate([np.full(len(rows), scale) for scale, rows in parts])
        return scales, np.vstack([rows for _, rows in parts])

    @property
    def idle(self) -> Bools:
        """Which of `logs` no term uses."""
        return np.asarray(~self._exponents[1].any(axis=0))

    def _variances(self, logs: Floats) -> list[Floats]:
        """Those of the entries, the polynomial, the curve and the factors."""
        scales, matrix = self._exponents
        polynomial = 1 + len(self.columns.continuous) * (1 + self.curved)
        curve = self.curved * (1 + len(self.columns.sources))
        return np.split(scales * np.exp(matrix @ logs), np.cumsum([2, polynomial, curve]))

    @cached_property
    def variances(self) -> list[Floats]:
        return self._variances(self.logs)

    @property
    def residual(self) -> float:
        return float(self.variances[0][1])

    @property
    def signal(self) -> float:
        """The curve's variance."""
        return float(self.variances[2][:1].sum())

    @cached_property
    def stretch(self) -> Floats:
        """1 ÷ the curve's length scale along each coordinate."""
        return np.sqrt(self.variances[2][1:])

    @cached_property
    def term_variances(self) -> Floats:
        """Of each table."""
        return (
            self.factors.term_variances(self.variances[3]) if self.columns.levels else np.empty(0)
        )

    @cached_property
    def fine_variance(self) -> float:
        """Of the tables that are not drawn."""
        return float(self.term_variances[len(self.factors.drawn) :].sum())

    def encode(self, rows: Rows) -> Encoded:
        columns = self.columns
        positions = columns.positions(rows) if self.curved else np.empty((len(rows), 0))
        return Encoded(
            columns.polynomial(rows, squares=self.curved), positions, columns.codes(rows)
        )

    def variance(self, rows: Encoded) -> Floats:
        """Of each row's score, without its own effect."""
        linear: Floats = rows.polynomial**2 @ self.variances[1]
        return linear + self.signal + float(self.term_variances.sum())

    def covariance(self, rows: Encoded, others: Encoded) -> Floats:
        """Of `rows` with `others`, without own effects."""
        covariance = (rows.polynomial * self.variances[1]) @ others.polynomial.T
        if self.curved:
            places = rows.positions * self.stretch, others.positions * self.stretch
            covariance += self.signal * matern(*places)
        if self.columns.levels:
            covariance += self.factors.covariance(rows.codes, others.codes, self.variances[3])
        return covariance

    def marginal(self, rows: Encoded, errors: Floats, logs: Floats) -> Covariance:
        """The covariance of targets under other `logs`.

        `errors` is 3 × rows: the known variance, and the multiples of unseen noise and of residual.
        """
        entries, polynomial, curve, tables = self._variances(logs)
        smooth = Smooth(
            rows.polynomial, polynomial, rows.positions * np.sqrt(curve[1:]), curve[:1].sum()
        )
        covariance, smooth_slopes = smooth.covariance()
        if len(tables):
            covariance += self.factors.covariance(rows.codes, rows.codes, tables)
        own = entries[:, None] * errors[1:]
        covariance.flat[:: len(covariance) + 1] += errors[0] + own.sum(axis=0) + JITTER

        def slopes(inverse: Floats, solved: Floats) -> Slopes:
            parts = [Slopes.of_terms(inverse, solved, *own), smooth_slopes(inverse, solved)]
            if len(tables):
                parts.append(self.factors.slopes(rows.codes, tables, inverse, solved))
            return Slopes(*(self._exponents[1].T @ part for part in Slopes.joined(*parts)))

        return covariance, slopes
