"""The prior on a table of factors: which effects there are, and their variances."""

import math
from functools import lru_cache, partial
from itertools import combinations

import numpy as np

from manyarms.kernels import anova
from manyarms.models.adaptive.columns import Columns
from manyarms.models.adaptive.targets import Targets
from manyarms.models.adaptive.variances import Slopes, inverse_of, maximise_evidence
from manyarms.protocols import Codes, Floats, Rows
from manyarms.scores.lookups import Term, Terms

# Prior medians and log standard deviations of the variance of the residual, the linear part,
# all main effects, all pairs and all triples; then the same for one factor's relevance.
_MEDIANS = (0.1, 0.3, 0.4, 0.3, 0.15)
_LOG_SDS = (1.2, 1.5, 1.0, 1.0, 1.0)
_RELEVANCE_LOG_SD = 0.7
# The same for the relevance of a linear column or its square, unless they are very many.
_COLUMN_MEDIAN, _COLUMN_LOG_SD = 0.5, 1.5
_LEAST_RESIDUAL = 1e-5
_MANY_ROWS = 200
# By order: look-ups in a pass over the rows, the fewest and most terms, and cells in all.
_BUDGETS = {2: (1 << 22, 28, 300, 1 << 16), 3: (1 << 24, 56, 600, 1 << 20)}


class Effects:
    """A Gaussian prior on linear weights and on tables: an intercept, main effects, pairs, triples.

    A parameter vector holds the weights and then the tables. Its `coarse` part stops before
    the triples. `rows` are recoded throughout.
    """

    def __init__(self, columns: Columns, rows: Rows, targets: Targets) -> None:
        self.columns, self.dim = columns, len(columns.linear) + columns.bent
        self.order, self.paired, self.tripled = _interacting(columns, rows.codes, targets.scores)
        self.terms, self.coarse = _terms(
            columns.levels,
            tuple(sorted(self.order[: self.paired])),
            tuple(sorted(self.order[: self.tripled])),
        )
        factors = len(self.order)
        self._counts = np.maximum(
            [factors, math.comb(self.paired, 2), math.comb(self.tripled, 3)], 1
        )
        smooth = list(columns.likeness)
        self._table_of = np.array(
            [smooth.index(factor) if factor in smooth else -1 for factor in self.order], np.int64
        )
        side = max(map(len, columns.likeness.values()), default=0)
        self._likeness = np.zeros((len(smooth), side, side))
        self._roots = {}
        for place, (factor, likeness) in enumerate(columns.likeness.items()):
            self._likeness[place, : len(likeness), : len(likeness)] = likeness
            strengths, directions = np.linalg.eigh(likeness)
            self._roots[factor] = directions * np.sqrt(np.maximum(strengths, 0))

        logs = np.log([*_MEDIANS, *[1.0] * factors, *[_COLUMN_MEDIAN] * 2 * columns.bent])
        if len(rows) > 2 and np.ptp(targets.scores) > 0:
            spreads = [_RELEVANCE_LOG_SD] * factors + [_COLUMN_LOG_SD] * 2 * columns.bent
            spread = np.array([*_LOG_SDS, *spreads])
            near = None
            # Half the rows cost an eighth as much, and leave one step to take on all.
            for step in (2, 1) if len(rows) > _MANY_ROWS else (1,):
                slopes = partial(self._slopes, rows[::step], targets.every(step))
                near = maximise_evidence(slopes, logs, spread, near)
            logs = logs if near is None else near
        self._set(logs)
        self._prepare_roots()

    def _set(self, logs: Floats) -> None:
        variances = np.exp(logs)
        self.residual = float(variances[0]) + _LEAST_RESIDUAL
        self._orders = variances[2:5] / self._counts
        self._relevance, by_column = np.split(variances[5:], [len(self.order)])
        by_column = by_column if self.columns.bent else np.ones(self.dim)
        self._linear = variances[1] * by_column / max(self.dim, 1)

    def _prepare_roots(self) -> None:
        relevance = dict(zip(self.order, self._relevance.tolist(), strict=True))
        orders = [anova.INTERCEPT_VARIANCE, *self._orders.tolist()]
        variances = [
            orders[len(term)] * math.prod(map(relevance.__getitem__, term))
            for term in self.terms.terms
        ]
        self.table_variance = sum(variances)
        self.fine_variance = sum(variances[len(self.coarse) :])
        sizes = [*[1] * self.dim, 1, *np.diff(self.terms.edges)]
        self._sd = np.repeat(np.sqrt([*self._linear, 0.0, *variances]), sizes)[:, None]
        edges = self.terms.edges + self.dim
        self._axes = [
            (slice(edges[place], edges[place + 1]), math.prod(shape[:axis]), self._roots[factor])
            for place, (term, shape) in enumerate(
                zip(self.terms.terms, self.terms.shapes, strict=True)
            )
            for axis, factor in enumerate(term)
            if factor in self._roots
        ]

    def root(self, vectors: Floats, transposed: bool = False, power: int = 1) -> Floats:
        """A square root of the prior covariance, times parameters × n `vectors`, whole or coarse.

        `power` raises each entry of the root.
        """
        result: Floats = vectors * self._sd[: len(vectors)] ** power
        for part, before, root in self._axes:
            if part.stop > len(result):
                break
            block = result[part].reshape(before, len(root), -1)
            matrix = root.T if transposed else root
            result[part] = (matrix**power @ block).reshape(-1, result.shape[1])
        return result

    def variance(self, rows: Rows) -> Floats:
        """The prior variance of each row's score, without its residual."""
        variance: Floats = self.table_variance + rows.numbers**2 @ self._linear
        return variance

    def covariance(self, rows: Rows, others: Rows) -> Floats:
        """The prior covariance of `rows` with `others`, without residuals."""
        covariance = np.empty((len(rows), len(others)))
        design = self._design(np.concatenate([others.codes, rows.codes]))
        anova.covariance(design, self._orders, self._relevance, covariance)
        if self.dim:
            covariance += self._linear * rows.numbers @ others.numbers.T
        return covariance

    def _design(self, codes: Codes) -> anova.Design:
        ordered = np.ascontiguousarray(codes.T[self.order])
        return anova.Design(ordered, self.paired, self.tripled, self._table_of, self._likeness)

    def _slopes(self, rows: Rows, targets: Targets, logs: Floats) -> Slopes:
        self._set(logs)
        own = self.residual * (1 + targets.doubt)
        covariance = self.covariance(rows, rows)
        covariance.flat[:: len(rows) + 1] += own + targets.noise
        inverse = inverse_of(covariance)
        solved = inverse @ targets.scores
        traces, pulls = np.zeros((2, len(logs), len(rows)))
        traces[0], pulls[0] = own * inverse.diagonal(), own * solved
        column_traces = (self._linear * (inverse @ rows.numbers) * rows.numbers).T
        column_pulls = (self._linear * (solved @ rows.numbers) * rows.numbers).T
        traces[1], pulls[1] = column_traces.sum(axis=0), column_pulls.sum(axis=0)
        if self.columns.bent:
            traces[-self.dim :], pulls[-self.dim :] = column_traces, column_pulls
        prior = self._design(rows.codes), self._orders, self._relevance
        anova.derivatives(*prior, inverse, solved, traces[2:], pulls[2:])
        return Slopes(inverse, solved, traces.sum(axis=1), pulls)


def _interacting(columns: Columns, codes: Codes, scores: Floats) -> tuple[list[int], int, int]:
    """The factors in order, and how many leading ones enter pairs and triples.

    All do, unless the budgets forbid: then those that explain most on their own.
    """
    levels = columns.levels
    centred = scores - scores.sum() / max(len(scores), 1)

    def strength(factor: int) -> float:
        counts = np.bincount(codes[:, factor] + 1)
        sums = np.bincount(codes[:, factor] + 1, centred)
        return float((sums**2 / np.maximum(counts, 1)).sum() / max(np.count_nonzero(counts), 2))

    order = sorted(range(len(levels)), key=strength, reverse=True)
    counts = [len(order)]
    for size, (lookups, fewest, most, cells) in _BUDGETS.items():
        terms = min(max(lookups // max(columns.size, 1), fewest), most)
        taken: list[int] = []
        sums = [1, 0, 0, 0]  # cells in all the tables of each order
        for factor in order[: counts[-1]]:
            grown = [1, *(sums[k] + levels[factor] * sums[k - 1] for k in (1, 2, 3))]
            fits = grown[size] <= cells and levels[factor] ** 2 <= 4 * cells
            if fits and levels[factor] > 1 and math.comb(len(taken) + 1, size) <= terms:
                taken.append(factor)
                sums = grown
        order = taken + [factor for factor in order if factor not in taken]
        counts.append(len(taken))
    return order, counts[1], counts[2]


@lru_cache(maxsize=8)
def _terms(levels: tuple[int, ...], paired: Term, tripled: Term) -> tuple[Terms, Terms]:
    """All the terms, and the coarse ones."""

    def laid_out(terms: tuple[Term, ...]) -> Terms:
        return Terms(terms, tuple(tuple(levels[factor] for factor in term) for term in terms))

    coarse = ((), *combinations(range(len(levels)), 1), *combinations(paired, 2))
    return laid_out((*coarse, *combinations(tripled, 3))), laid_out(coarse)
