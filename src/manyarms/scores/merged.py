"""A quick first pass for a sum of many small tables, over rows that are searched again and again.

Tables that read the same few columns are added up into one, and each row's cells in these merged
tables are kept. The sums differ from the true ones by rounding alone, so they dismiss most rows and
cannot change an answer.
"""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from manyarms.kernels.compiler import plain
from manyarms.kernels.heap import empty_heaps
from manyarms.kernels.lookups import add_tables, sift
from manyarms.protocols import Bools, Codes, Floats, Ints, Rows
from manyarms.scores.lookups import Terms

_ROWS_A_CELL, _MOST_CELLS = 64, 1 << 14  # so that adding up tables costs less than reading rows
_FEWEST_LOOKUPS = 1 << 18  # fewer take less time than a second pass does to start
_ROWS_A_BLOCK, _KEPT = 1024, 4
_ROUNDING = 1e-12  # relative; far above that of a sum of a thousand terms


def _groups(terms: Terms, most_cells: int) -> list[tuple[list[int], list[int]]]:
    """Sets of columns, each with the places of the terms that it stands for. Greedy."""
    levels, groups = terms.addresses.levels.tolist(), []
    left = {place: {*term} for place, term in enumerate(terms.terms)}
    while left:
        columns = {*max(left.values(), key=len)}
        while True:
            room = most_cells // math.prod(levels[column] for column in columns)
            gains: dict[int, int] = {}
            for column, *more in (rest for term in left.values() if (rest := term - columns)):
                if levels[column] <= room:
                    gains[column] = gains.get(column, 0) + (not more)
            if not gains:
                break
            columns.add(max(gains, key=gains.__getitem__))
        members = [place for place, term in left.items() if term <= columns]
        groups.append((sorted(columns), members))
        left = {place: term for place, term in left.items() if not term <= columns}
    return groups


class Merged:
    """The merged tables of some `Terms`, for one set of rows."""

    def __init__(self, terms: Terms, count: int, codes_of: Callable[[slice], Codes]) -> None:
        levels = terms.addresses.levels
        groups = _groups(terms, min(count // _ROWS_A_CELL, _MOST_CELLS))
        steps, self._sources = np.zeros((len(levels), len(groups))), []
        for place, (columns, members) in enumerate(groups):
            shape = levels[columns].tolist()
            steps[columns, place] = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            every = np.zeros((math.prod(shape), len(levels)), np.int32)
            every[:, columns] = np.indices(shape).reshape(len(shape), -1).T
            own = Terms(*(tuple(of[at] for at in members) for of in (terms.terms, terms.shapes)))
            moves = (terms.edges[members] - own.edges[:-1]).astype(np.int32)
            self._sources.append((own.cells(every) + moves).T.copy())
        self._edges = np.cumsum([0, *(cells.shape[1] for cells in self._sources)])
        shape = [-(-count // _ROWS_A_BLOCK), len(groups), _ROWS_A_BLOCK]
        self._cells: Any = np.zeros(shape, np.uint16 if self._edges[-1] <= 1 << 16 else np.int32)
        self._met = np.empty(count, np.bool_)
        for cells, start in zip(self._cells, range(0, count, _ROWS_A_BLOCK), strict=True):
            codes = codes_of(part := slice(start, start + _ROWS_A_BLOCK))[:, : len(levels)]
            self._met[part] = met = ((codes >= 0) & (codes < levels)).all(axis=1)
            cells[:, : len(codes)] = (codes @ steps + self._edges[:-1]).T * met
        self._unmet, self._terms = np.flatnonzero(~self._met), len(terms)

    def contenders(self, table: Floats, k: int, eligible: Bools | None) -> Ints:
        """Sorted positions that include those of the k best eligible rows under one `table`."""
        table, merged = plain(table), np.zeros(self._edges[-1])
        for start, sources in zip(self._edges.tolist(), self._sources, strict=False):
            add_tables(table, sources, merged[start:])
        # A row with an unmet level has no cell, so it always goes on to the second pass.
        mask, unmet = self._met, self._unmet
        if eligible is not None:
            mask, unmet = mask & eligible, unmet[eligible[unmet]]
        slack, found = _ROUNDING * self._terms * abs(table).max(), np.empty(len(mask), np.int64)
        sums = np.empty((1, _ROWS_A_BLOCK))
        count = sift(merged, self._cells, mask, slack, sums, *empty_heaps(1, k), found)
        return np.sort(np.append(found[:count], unmet))


_searched: dict[tuple[int, ...], tuple[list[Any], dict[Any, Merged | None]]] = {}
"""By the identities of some rows' arrays, while all of them live: what was asked of them lately."""


def merged_for(
    terms: Terms, rows: Rows, coding: Any, codes_of: Callable[[Rows], Codes]
) -> Merged | None:
    """None if the rows are few, or this is their first such search: merging costs about two.

    `coding` is a key that tells one `codes_of` from another.
    """
    if len(rows) * len(terms) < _FEWEST_LOOKUPS or len(terms) == 1:
        return None
    arrays = rows.index, rows.codes, rows.numbers
    identity = tuple(map(id, arrays))
    if (entry := _searched.get(identity)) is None:
        watches = [weakref.ref(it, lambda _: _searched.pop(identity, None)) for it in arrays]
        entry = _searched[identity] = watches, {}
    watches, asked = entry
    if (key := (terms.terms, terms.shapes, coding)) not in asked:
        _searched[identity] = watches, dict([*asked.items(), (key, None)][-_KEPT:])
        return None
    asked[key] = found = asked[key] or Merged(terms, len(rows), lambda part: codes_of(rows[part]))
    return found
