"""Each factor's share of the variation in a function of rows: Shapley effects (Owen, 2014)."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from manyarms.protocols import Bools, Floats, Ints, Rows, Schema, SparseRows

_SWAPS, _FEWEST_PAIRS, _MOST_PAIRS = 1 << 16, 64, 4096
_MOST_TIED = 1024  # numeric columns; the cost of untying them is cubic
_BEYOND_CHANCE = 4.5  # standard errors of a correlation


def factor_names(schema: Schema) -> list[str]:
    """The numbers, the categories, and each column that sparse blocks describe."""
    sparse = dict.fromkeys(block.name for block in schema.sparse)
    return [*schema.number_names, *schema.category_names, *sparse]


class _Untied(NamedTuple):
    """Numeric columns as uncorrelated `parts`, with `numbers = parts @ moves` up to a constant.

    A part is the nearest such thing to its column (Zuber and Strimmer's CAR scores, 2011). So more
    of one component of a mixture comes with less of the others, and their sum stays as it is.
    """

    parts: Floats
    tied: Ints
    moves: Floats
    """tied × tied. Any other column is its own part."""

    @classmethod
    def of(cls, numbers: Floats, rng: np.random.Generator) -> Self:
        parts, spread = numbers.astype(np.float64), numbers.std(axis=0, dtype=np.float64)
        varied = np.flatnonzero(spread)
        varied = varied[: len(varied) * (len(varied) <= _MOST_TIED)]
        standard = (parts[:, varied] - parts[:, varied].mean(axis=0)) / spread[varied]
        correlation = standard.T @ standard / len(parts)
        linked = (abs(correlation) > _BEYOND_CHANCE / len(parts) ** 0.5).sum(axis=1) > 1
        sizes, axes = np.linalg.eigh(correlation[np.ix_(linked, linked)])
        roots, axes = np.sqrt(sizes[sizes > 1e-9]), axes[:, sizes > 1e-9]
        tied = varied[linked]
        # Columns with a fixed sum span too few directions, so noise that moves nothing fills in.
        noise = rng.standard_normal((len(parts), len(tied)))
        parts[:, tied] = noise + (standard[:, linked] @ (axes / roots) - noise @ axes) @ axes.T
        return cls(parts, tied, (axes * roots) @ axes.T * spread[tied])


class _Pairs:
    """Random pairs of rows, and the rows that take some factors from each of a pair."""

    def __init__(self, rows: Rows, schema: Schema, count: int, rng: np.random.Generator) -> None:
        self.first, self.second = (np.resize(rng.permutation(len(rows)), count) for _ in "ab")
        self.second = rng.permutation(self.second)
        parts, self._tied, self._moves = _Untied.of(rows.numbers, rng)
        self._steps = parts[self.second] - parts[self.first]
        self._numbers = rows.numbers[self.first], rows.numbers[self.second]
        self._codes = rows.codes[self.first], rows.codes[self.second]
        self._dim, self._dense = schema.dim, schema.dim + len(schema.levels)
        ends, names = np.cumsum([0, *(it.width for it in schema.sparse)]), factor_names(schema)
        self._blocks: list[tuple[int, SparseRows]] = [
            (names.index(block.name, self._dense), rows.sparse[:, start:end])  # type: ignore[index]
            for block, start, end in zip(schema.sparse, ends, ends[1:], strict=False)
        ]

    def mixed(self, swapped: Bools, like: Rows | None = None, factor: int = -1) -> Rows:
        """The factors that are `swapped` come from the second row, and the others from the first.

        `like` is the answer for a mask that differs in `factor` alone, to save work.
        """
        first, second = self._numbers
        numbers, tied = np.where(swapped[:, : self._dim], second, first), self._tied
        if like is None:
            moved = (self._steps[:, tied] * swapped[:, tied]) @ self._moves
            numbers[:, tied] = first[:, tied] + moved
        elif len(place := np.flatnonzero(tied == factor)):
            steps = np.where(swapped[:, factor], 1, -1) * self._steps[:, factor]
            numbers[:, tied] = like.numbers[:, tied] + np.outer(steps, self._moves[place[0]])
        else:
            numbers[:, tied] = like.numbers[:, tied]
        codes = np.where(swapped[:, self._dim : self._dense], self._codes[1], self._codes[0])
        sparse = None
        if self._blocks:
            from scipy.sparse import hstack

            picks = (np.where(swapped[:, at], self.second, self.first) for at, _ in self._blocks)
            blocks = [block[pick] for (_, block), pick in zip(self._blocks, picks, strict=True)]
            sparse = hstack(blocks, "csr")
        return Rows(numbers, codes, np.full(len(swapped), -1), sparse)


def variances(functions: Callable[[Rows], Floats], rows: Rows, schema: Schema) -> Floats:
    """functions × `factor_names`: the parts of each function's variance over two or more rows.

    What several factors do together is split evenly among them. A factor is swapped between two
    rows twice: once with nothing else changed, and once with each other factor swapped with a
    chance u, itself uniform. An interaction of k factors is the same both times with chance 1/k,
    so the product of the two changes has that part of its variance.
    """
    rng, factors = np.random.default_rng(0), len(factor_names(schema))
    count = int(np.clip(_SWAPS // factors, _FEWEST_PAIRS, _MOST_PAIRS))
    pairs = _Pairs(rows, schema, count, rng)
    some = rng.random((count, factors)) < rng.random((count, 1))
    swaps = np.zeros_like(some), some
    starts = [pairs.mixed(swapped) for swapped in swaps]
    before = [functions(start) for start in starts]
    found = np.zeros((len(before[0]), factors))
    for factor in range(factors):
        product = np.ones(before[0].shape)
        for swapped, start, values in zip(swaps, starts, before, strict=True):
            swapped[:, factor] ^= True
            change = functions(pairs.mixed(swapped, start, factor)) - values
            product *= np.where(swapped[:, factor], change, -change)
            swapped[:, factor] ^= True
        found[:, factor] = product.mean(axis=1) / 2
    rounding = (1e-12 * abs(before[0]).max()) ** 2
    return np.where(found > rounding, found, 0)
