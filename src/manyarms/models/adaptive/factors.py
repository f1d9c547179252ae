"""The terms on factors: a table for each factor, each pair and each triple."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from manyarms.features.columns import Columns
from manyarms.features.likeness import Root
from manyarms.kernels.adaptive import anova
from manyarms.models.adaptive.evidence import Slopes
from manyarms.protocols import Codes, Floats, Ints
from manyarms.scores.lookups import Term, Terms, shared_terms

# By order: look-ups in a pass over the rows, the fewest and most terms, and cells in all.
_BUDGETS = {2: (1 << 22, 28, 300, 1 << 16), 3: (1 << 24, 56, 600, 1 << 20)}
_FEW_LEVELS = 64  # copying a table of so many takes less time than finding which are needed
MOST_DENSE = 1024
"""The most weights that get a full covariance."""


@dataclass(frozen=True)
class Factors:
    """With xⱼ a factor's relevance times the likeness of two levels, two rows have covariance

    v₁ Σ xᵢ + v₂ Σ xᵢxⱼ + v₃ Σ xᵢxⱼxₖ. `variances` below is the three v, each relevance, and for
    each factor in `doubted` the odds of the share of its effects that is alike.
    """

    columns: Columns
    order: tuple[int, ...]
    paired: int
    tripled: int
    """How many of the leading factors in `order` enter pairs, and triples."""

    @classmethod
    def choose(cls, columns: Columns, codes: Codes, targets: Floats) -> "Factors":
        """All factors interact unless the budgets forbid: then those that explain most alone."""
        levels, centred = columns.levels, targets - targets.sum() / max(len(targets), 1)

        def strength(factor: int) -> float:
            counts = np.bincount(codes[:, factor] + 1)
            sums = np.bincount(codes[:, factor] + 1, centred)
            explained = (sums**2 / np.maximum(counts, 1)).sum()
            return float(round(explained / max(np.count_nonzero(counts), 2), 6))

        order = sorted(range(len(levels)), key=strength, reverse=True)
        counts = [len(order)]
        for size, (lookups, fewest, most, cells) in _BUDGETS.items():
            terms = min(max(lookups // max(columns.size, 1), fewest), most)
            taken: list[int] = []
            sums = [1, 0, 0, 0]  # cells in all the tables of each order
            for factor in order[: counts[-1]]:
                grown = [1, *(sums[k] + levels[factor] * sums[k - 1] for k in (1, 2, 3))]
                fits = grown[size] <= cells and levels[factor] ** 2 <= 4 * cells
                fits = fits and levels[factor] > 1 and columns.interacting[factor]
                if fits and math.comb(len(taken) + 1, size) <= terms:
                    taken.append(factor)
                    sums = grown
            order = taken + [factor for factor in order if factor not in taken]
            counts.append(len(taken))
        return cls(columns, tuple(order), counts[1], counts[2])

    @cached_property
    def counts(self) -> Floats:
        """How many terms each order has."""
        counts = len(self.order), math.comb(self.paired, 2), math.comb(self.tripled, 3)
        return np.array(counts, float)

    @cached_property
    def terms(self) -> Terms:
        pairs = combinations(sorted(self.order[: self.paired]), 2)
        triples = combinations(sorted(self.order[: self.tripled]), 3)
        return _laid_out(
            (*combinations(range(len(self.order)), 1), *pairs, *triples), self.columns.levels
        )

    @cached_property
    def drawn(self) -> Terms:
        """The leading terms. Large triples keep their means, and are drawn with own effects."""
        if self.terms.size <= MOST_DENSE:
            return self.terms
        return _laid_out(self.terms.terms[: int(self.counts[:2].sum())], self.columns.levels)

    @cached_property
    def fine(self) -> Terms:
        """The other terms."""
        return _laid_out(self.terms.terms[len(self.drawn) :], self.columns.levels)

    def term_variances(self, variances: Floats) -> Floats:
        members = self.terms.addresses.column
        relevance = np.append(variances[3 : 3 + len(self.order)], 1.0)
        orders = (members < len(self.order)).sum(axis=1)
        product: Floats = variances[orders - 1] * relevance[members].prod(axis=1)
        return product

    @cached_property
    def doubted(self) -> list[int]:
        """The factors whose descriptions may or may not bear on the reward."""
        return [factor for factor, known in self.columns.likeness.items() if not known.assumed]

    def _shares(self, variances: Floats) -> Floats:
        shares, odds = np.ones(len(self.order)), variances[3 + len(self.order) :]
        shares[self.doubted] = odds / (1 + odds)
        return shares

    def mixers(self, variances: Floats) -> list[tuple[slice, int, Root]]:
        """For each axis of a table whose levels are alike: its cells, and the size before it."""
        shares = self._shares(variances)
        likeness = {at: known.root(shares[at]) for at, known in self.columns.likeness.items()}
        edges, tables = self.terms.edges, zip(self.terms.terms, self.terms.shapes, strict=True)
        return [
            (slice(edges[place], edges[place + 1]), math.prod(shape[:axis]), likeness[factor])
            for place, (term, shape) in enumerate(tables if likeness else ())
            for axis, factor in enumerate(term)
            if factor in likeness
        ]

    @cached_property
    def _alike(self) -> tuple[Ints, list[int]]:
        """In `order`: each factor's place among those whose levels are alike, or -1; and those."""
        has = np.array([factor in self.columns.likeness for factor in self.order], np.bool_)
        return np.where(has, np.cumsum(has) - 1, -1), np.array(self.order)[has].tolist()

    def _tables(self, levels_of: list[Ints]) -> Floats:
        """The likeness of some levels of each of those, after a first that is like none."""
        side = 1 + max(map(len, levels_of), default=0)
        tables = np.zeros((len(levels_of), side, side))
        for table, factor, levels in zip(tables, self._alike[1], levels_of, strict=True):
            table[1:, 1:][: len(levels), : len(levels)] = self.columns.likeness[factor].among(
                levels
            )
        return tables

    @cached_property
    def _small_tables(self) -> Floats | None:
        counts = [self.columns.levels[factor] for factor in self._alike[1]]
        few = max(counts, default=0) <= _FEW_LEVELS
        return self._tables([*map(np.arange, counts)]) if few else None

    def _arguments(self, codes: Codes, variances: Floats) -> tuple[anova.Design, Floats, Floats]:
        order, levels = [*self.order], np.array(self.columns.levels, np.int32)
        ordered = np.ascontiguousarray(np.where(codes < levels, codes, -1).T[order])
        places, alike = self._alike
        tables = self._small_tables
        if tables is None:  # they then hold only the levels in these rows
            levels_of: list[Ints] = []
            for place in np.flatnonzero(places >= 0):
                levels_of.append(np.setdiff1d(ordered[place], -1))
                ordered[place] = np.searchsorted(levels_of[-1], ordered[place], "right") - 1
            tables = self._tables(levels_of)
        if alike:
            ordered[places >= 0] += 1
            tables = tables * self._shares(variances)[alike, None, None]
            tables.reshape(len(tables), -1)[:, tables.shape[1] + 1 :: tables.shape[1] + 1] = 1
        design = anova.Design(ordered, self.paired, self.tripled, places, tables)
        return design, variances[:3].copy(), variances[3:][order]

    def covariance(self, codes: Codes, others: Codes, variances: Floats) -> Floats:
        covariance = np.empty((len(codes), len(others)))
        anova.covariance(*self._arguments(np.concatenate([others, codes]), variances), covariance)
        return covariance

    def slopes(self, codes: Codes, variances: Floats, inverse: Floats, solved: Floats) -> Slopes:
        """By the log of each of `variances`."""
        traces, pulls = np.zeros((2, 3 + len(self.order) * (1 + bool(self.doubted)), len(codes)))
        anova.derivatives(*self._arguments(codes, variances), inverse, solved, traces, pulls)
        places = np.append(np.arange(3), 3 + np.argsort(self.order))
        places = np.append(places, len(self.order) + places[3:][self.doubted])
        chain = np.append(np.ones(3 + len(self.order)), 1 - self._shares(variances)[self.doubted])
        return Slopes(chain * traces.sum(axis=1)[places], chain[:, None] * pulls[places])


@lru_cache(maxsize=16)
def _laid_out(terms: tuple[Term, ...], levels: tuple[int, ...]) -> Terms:
    return shared_terms(terms, tuple(tuple(levels[factor] for factor in term) for term in terms))
