"""Each factor's share of the variation in a function of rows: Shapley effects (Owen, 2014)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from manyarms.protocols import Bools, Floats, Ints, Rows, Schema, Scores, SparseRows

_SWAPS, _FEWEST_PAIRS, _MOST_PAIRS = 1 << 16, 64, 4096
_MOST_TIED = 1024  # numeric columns; the cost of untying them is cubic
_MOST_SWAPPED_IN_TURN, _CELLS_AT_ONCE = 256, 1 << 15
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
        parts, self.tied, self._moves = _Untied.of(rows.numbers, rng)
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
        numbers, tied = np.where(swapped[:, : self._dim], second, first), self.tied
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


class Functions(NamedTuple):
    """Some functions of rows: sets of scores, and what turns them all into the functions."""

    scores: Sequence[Scores]
    link: Callable[[Floats], Floats]
    """It takes and gives scores × any other axes."""

    def unlinked(self, rows: Rows) -> Floats:
        return np.vstack([scores.values(rows) for scores in self.scores], dtype=np.float64)

    def each_swapped(self, rows: Rows, others: Rows) -> Floats | None:
        """functions × rows × numeric columns: their values when that column alone is that of
        `others`. None or NaN where scores must be worked out afresh for it."""
        moves = []
        for scores in self.scores:
            before, after = scores.column_terms(rows), scores.column_terms(others)
            if before is None or after is None:
                return None
            moves.append(after - before)
        moved = np.concatenate(moves) + self.unlinked(rows)[..., None]
        unknown = np.isnan(moved)
        return np.where(unknown, np.nan, self.link(np.where(unknown, 0, moved)))


def variances(functions: Functions, rows: Rows, schema: Schema) -> Floats:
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
    before = [functions.link(functions.unlinked(start)) for start in starts]
    found = np.full((len(before[0]), factors), np.nan)
    # Scoring whole rows for each factor takes time that grows with the square of their number.
    if schema.dim - len(pairs.tied) > _MOST_SWAPPED_IN_TURN:
        found[:, : schema.dim] = _all_at_once(functions, pairs, swaps, before)
        found[:, pairs.tied] = np.nan
    for factor in np.flatnonzero(np.isnan(found).any(axis=0)).tolist():
        product = np.ones(before[0].shape)
        for swapped, start, values in zip(swaps, starts, before, strict=True):
            swapped[:, factor] ^= True
            moved = functions.unlinked(pairs.mixed(swapped, start, factor))
            change = functions.link(moved) - values
            product *= np.where(swapped[:, factor], change, -change)
            swapped[:, factor] ^= True
        found[:, factor] = product.mean(axis=1) / 2
    rounding = (1e-12 * abs(before[0]).max()) ** 2
    return np.where(found > rounding, found, 0)


def _all_at_once(
    functions: Functions, pairs: _Pairs, swaps: Sequence[Bools], before: list[Floats]
) -> Floats | float:
    """What `variances` finds for each numeric column that adds a term of its own, or else NaN."""
    ends = [(pairs.mixed(swapped), pairs.mixed(~swapped)) for swapped in swaps]
    count, dim = ends[0][0].numbers.shape
    total = np.zeros((len(before[0]), dim))
    for first in range(0, count, step := _CELLS_AT_ONCE // dim + 1):
        part, changes = slice(first, first + step), []
        for swapped, (start, opposite), values in zip(swaps, ends, before, strict=True):
            if (moved := functions.each_swapped(start[part], opposite[part])) is None:
                return np.nan
            changes.append((moved - values[:, part, None]) * np.where(swapped[part, :dim], -1, 1))
        total += np.einsum("frc,frc->fc", *changes)
    return np.asarray(total / count / 2)
