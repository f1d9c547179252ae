"""The terms on factors: a table for each factor, each pair and each triple."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from manyarms.features.columns import Columns
from manyarms.features.likeness import Root
from manyarms.kernels.adaptive import anova
from manyarms.kernels.simd import LANES, padded
from manyarms.models.adaptive.evidence import Slopes
from manyarms.protocols import Codes, Floats, Ints
from manyarms.scores.lookups import Term, Terms, shared_terms

# By order: look-ups in a pass over the rows, the fewest and most terms, and cells in all.
_BUDGETS = {2: (1 << 22, 28, 300, 1 << 16), 3: (1 << 24, 56, 600, 1 << 20)}
_FEW_LEVELS = 64  # so many take less time to go through than to find which are needed
MOST_DENSE = 1024
"""The most weights that get a full covariance."""


class _Numbering(NamedTuple):
    """Some levels of each factor, as `anova.Design` numbers them."""

    numbers: Codes
    """For each factor in turn, of its codes from -1 to its count of levels."""
    starts: Ints
    """The place in those of each factor's code 0."""
    counts: Ints
    edges: Ints
    table_of: Ints
    likeness: Floats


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
    def _all_levels(self) -> _Numbering | None:
        """None if they are so many that it pays to find which of them some rows have."""
        counts = [self.columns.levels[factor] for factor in self.order]
        few = max(counts) <= _FEW_LEVELS
        return self._numbering([*map(np.arange, counts)]) if few else None

    def _numbering(self, levels_of: list[Ints]) -> _Numbering:
        """Of some sorted levels of each factor, in `order`."""
        likeness, counts = self.columns.likeness, np.take(self.columns.levels, self.order)
        edges = np.cumsum([0, *(1 + len(levels) for levels in levels_of)])
        starts = np.cumsum(counts + 2) - counts - 1
        numbers = edges[:-1].repeat(counts + 2).astype(np.int32)
        for start, edge, levels in zip(starts, edges, levels_of, strict=False):
            numbers[start + levels] = edge + 1 + np.arange(len(levels))
        alike = [place for place, factor in enumerate(self.order) if factor in likeness]
        side = max(np.diff(edges)[alike], default=0)
        table_of, tables = np.full(len(counts), -1), np.zeros((len(alike), side, side))
        for table, place in enumerate(alike):
            levels, table_of[place] = levels_of[place], table
            own = slice(1, 1 + len(levels))
            tables[table, own, own] = likeness[self.order[place]].among(levels)
        return _Numbering(numbers, starts, counts, edges, table_of, tables)

    def _design(self, codes: Codes, variances: Floats) -> anova.Design:
        order = np.array(self.order)
        codes = codes.take(order, axis=1)
        numbering = self._all_levels or self._numbering(
            [
                np.unique(own[(own >= 0) & (own < self.columns.levels[factor])])
                for factor, own in zip(self.order, codes.T, strict=True)
            ]
        )
        numbers, starts, counts, edges, table_of, alike = numbering
        levels = numbers.take(starts + np.minimum(codes, counts))
        weights = self._shares(variances)[order], variances[3 + order], variances[:3].copy()
        return anova.Design(levels, edges, self.paired, self.tripled, table_of, alike, *weights)

    def add_covariance(self, codes: Codes, others: Codes, variances: Floats, out: Floats) -> None:
        """To `out`, which is `codes` × `others` in C order."""
        design = self._design(np.concatenate([others, codes]), variances)
        anova.add_covariance(design, np.empty((design.edges[-1], LANES)), out)

    def slopes(self, codes: Codes, variances: Floats, inverse: Floats, solved: Floats) -> Slopes:
        """By the log of each of `variances`."""
        design, count = self._design(codes, variances), len(self.order) * (1 + bool(self.doubted))
        sums = np.zeros((padded(len(codes)) // LANES, 3 + count, 2 * LANES))
        x, unequal = np.empty((2, design.edges[-1], LANES))
        anova.derivatives(design, x, unequal, inverse, solved, sums)
        by_kind = sums.reshape(len(sums), -1, 2, LANES).transpose(2, 1, 0, 3)
        traces, pulls = by_kind.reshape(2, 3 + count, -1)[..., : len(codes)]
        places = np.append(np.arange(3), 3 + np.argsort(self.order))
        places = np.append(places, len(self.order) + places[3:][self.doubted])
        chain = np.append(np.ones(3 + len(self.order)), 1 - self._shares(variances)[self.doubted])
        return Slopes(chain * traces.sum(axis=1)[places], chain[:, None] * pulls[places])


@lru_cache(maxsize=16)
def _laid_out(terms: tuple[Term, ...], levels: tuple[int, ...]) -> Terms:
    return shared_terms(terms, tuple(tuple(levels[factor] for factor in term) for term in terms))
