"""Scores that are sums of table look-ups by category code."""

from dataclasses import dataclass

import numpy as np

from manyarms.protocols import Floats, Rows, Scores


@dataclass(frozen=True, slots=True)
class Lookups(Scores):
    """`numbers · weights[i]`, plus one entry from each table. An unmet level adds nothing."""

    weights: Floats
    """n × numeric columns."""
    terms: tuple[tuple[int, ...], ...]
    """The categorical columns that index each table."""
    tables: tuple[Floats, ...]
    """One axis per column of its term, then the n draws."""

    @classmethod
    def main_effects(cls, parameters: Floats, dim: int, levels: tuple[int, ...]) -> "Lookups":
        """From rows that hold `dim` numeric weights, then one effect per level of each column."""
        weights, *effects = np.split(parameters, np.cumsum([dim, *levels[:-1]]), axis=1)
        terms = tuple((column,) for column in range(len(levels)))
        return cls(weights, terms, tuple(effect.T for effect in effects))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, which: slice) -> "Lookups":
        return Lookups(self.weights[which], self.terms, tuple(t[..., which] for t in self.tables))

    def __neg__(self) -> "Lookups":
        return Lookups(-self.weights, self.terms, tuple(-table for table in self.tables))

    @property
    def additive(self) -> bool:
        return all(len(term) == 1 for term in self.terms)

    def values(self, rows: Rows) -> Floats:
        total = rows.numbers @ self.weights.T
        for term, table in zip(self.terms, self.tables, strict=True):
            codes = rows.codes[:, term]
            total += table[tuple(codes.T)] * (codes >= 0).all(axis=1, keepdims=True)
        return total.T
