"""Scores that are sums of table look-ups by category code."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyarms.kernels import lookups as kernels
from manyarms.kernels.heap import NO_ROW, empty_heaps, ranked
from manyarms.kernels.lookups import AXES, BLOCK, TOGETHER, Addresses
from manyarms.kernels.simd import padded
from manyarms.protocols import Bools, Codes, Floats, Found, Ints, Rows, Scores
from manyarms.threads import in_parallel, thread_count

Term = tuple[int, ...]

# About a millisecond of work; waking a thread for less does not pay.
_LOOKUPS_PER_THREAD = 1 << 20
_DRAWS_PER_LOOKUP = 16
_CELLS_AT_ONCE = 1 << 15


class Terms:
    """Tables laid end to end. Each is indexed by the codes of up to three columns, its term."""

    def __init__(self, terms: tuple[Term, ...], shapes: tuple[tuple[int, ...], ...]) -> None:
        self.terms, self.shapes = terms, shapes
        self.edges = np.cumsum([1, *map(math.prod, shapes)])
        self.size = int(self.edges[-1])
        width = max((max(term) + 1 for term in terms if term), default=0)
        columns, strides = np.full((len(terms), AXES), width), np.zeros((len(terms), AXES))
        levels = np.full(width, 2**31 - 1)
        for place, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
            for axis, column in enumerate(term):
                columns[place, axis], strides[place, axis] = column, math.prod(shape[axis + 1 :])
                levels[column] = min(levels[column], shape[axis])
        parts = self.edges[:-1], columns, strides, levels
        self.addresses = Addresses(*(part.astype(np.int32) for part in parts))

    def __len__(self) -> int:
        return len(self.terms)

    def cells(self, codes: Codes) -> Codes:
        """rows × terms. A row with an unmet level gets cell 0, which belongs to no table."""
        first, columns, strides, levels = self.addresses
        steps = np.zeros((len(levels) + 1, len(self)))
        np.add.at(steps, (columns, np.arange(len(self))[:, None]), strides)
        cells = np.empty((len(codes), len(self)), np.int32)
        for start in range(0, len(codes), step := _CELLS_AT_ONCE // (len(self) + 1) + 1):
            known = codes[start : start + step, : len(levels)]
            sums = np.where((known < 0) | (known >= levels), -(2.0**31), known) @ steps[:-1]
            sums += first
            cells[start : start + step] = np.maximum(sums, 0, out=sums)
        return cells


@dataclass(frozen=True, slots=True)
class Packed(Scores):
    """Look-ups in the form that the kernel reads."""

    terms: Terms
    table: Floats
    """cells × n."""
    weights: Floats
    """n × columns: the numeric ones, then any sparse ones."""

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, which: slice) -> "Packed":
        return Packed(self.terms, self.table[:, which], self.weights[which])

    def __neg__(self) -> "Packed":
        return Packed(self.terms, -self.table, -self.weights)

    def values(self, rows: Rows) -> Floats:
        if rows.sparse is not None and self.weights.shape[1] > rows.numbers.shape[1]:
            weights, dense = self.sparse_part(rows.numbers.shape[1])
            sums = np.ascontiguousarray((rows.sparse @ weights.T).T)
            return sums if dense is None else dense.values(rows) + sums
        values = np.empty((len(self), len(rows)))
        self._scanner(rows, None)(slice(None), values, np.empty((len(self), 0), np.int64))
        return values

    def sparse_part(self, dim: int) -> tuple[Floats, "Packed | None"]:
        dense = Packed(self.terms, self.table, self.weights[:, :dim])
        return self.weights[:, dim:], dense if dim or len(self.terms) else None

    def top_of_block(self, rows: Rows, k: int, eligible: Bools | None) -> Found:
        """The best k positions in `rows`, by a kernel that stores no values."""
        if rows.sparse is not None and self.weights.shape[1] > rows.numbers.shape[1]:
            return self.top(rows, k, eligible)
        scan = self._scanner(rows, eligible)

        def search(part: slice) -> tuple[Floats, Ints]:
            values, index = empty_heaps(len(self), k)
            scan(part, values, index)
            return values, np.minimum(index + part.start, NO_ROW)

        width = len(self.terms) + self.weights.shape[1]
        work = len(rows) * width * (1 + len(self) // _DRAWS_PER_LOOKUP) // _LOOKUPS_PER_THREAD
        parts = min(work, thread_count()) if work > 1 else 1
        cuts = [len(rows) * part // parts for part in range(parts + 1)]
        heaps = in_parallel(search, [slice(*ends) for ends in pairwise(cuts)])
        values, index = (np.concatenate(side, axis=1) for side in zip(*heaps, strict=True))
        return ranked(values, index, k)

    def _scanner(self, rows: Rows, eligible: Bools | None) -> Callable[[slice, Floats, Ints], None]:
        table, weights = _plain(self.table), _plain(self.weights)
        ceiling = _plain(table[:, 0] if len(self) == 1 else table.max(axis=1, initial=-np.inf))
        codes = _plain(rows.codes, np.int32)
        numbers = _plain(rows.numbers, None) if weights.shape[1] else _NO_NUMBERS
        mask = _plain(() if eligible is None else eligible, np.bool_)

        def scan(part: slice, values: Floats, index: Ints) -> None:
            floors = np.full((1, padded(len(self))), np.inf)
            floors[0, : len(self)] = -np.inf
            block = np.zeros((len(self.terms.addresses.levels) + 1 + TOGETHER, BLOCK), np.int32)
            features = codes[part], numbers[part], mask[part], block, np.empty(BLOCK), floors
            kernels.scan(self.terms.addresses, table, weights, ceiling, *features, values, index)

        return scan


@dataclass(frozen=True, slots=True)
class Lookups(Scores):
    """`numbers · weights[i]`, plus one entry from each table. An unmet level adds nothing."""

    weights: Floats
    """n × columns: the numeric ones, then any sparse ones."""
    terms: tuple[Term, ...]
    """The categorical columns that index each table: at most three."""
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
        return self.packed().values(rows)

    def sparse_part(self, dim: int) -> tuple[Floats, Packed | None]:
        return self.packed().sparse_part(dim)

    def packed(self) -> Packed:
        terms = shared_terms(self.terms, tuple(table.shape[:-1] for table in self.tables))
        flat = [table.reshape(math.prod(table.shape[:-1]), len(self)) for table in self.tables]
        table = np.concatenate([np.zeros((1, len(self))), *flat])
        return Packed(terms, table, self.weights)


def _plain(array: ArrayLike, dtype: Any = np.float64) -> NDArray[Any]:
    """A read-only view in C order, so that one compiled signature serves every caller."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


shared_terms = lru_cache(maxsize=16)(Terms)
_NO_NUMBERS = _plain(np.empty((0, 0)))
