"""The cells of results beside those of the candidates, after a spreadsheet has changed them."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.features.molecules import canonical
from manyarms.protocols import Bools, Floats, Ints
from manyarms.screening.replicates import molecule_codes
from manyarms.tables.columns import encode
from manyarms.tables.features import Features
from manyarms.tables.numbers import MISSING, read_matrix, with_marks_settled
from manyarms.tables.spelling import near_miss
from manyarms.tables.table import Table, as_text, listing, loosely

# A spreadsheet saves the digits that it shows, which are at least five.
_SHOWN = 1e-4
_BINARY = 1e-14
_FEW_ROWS = 256
# An amount that was meant as a candidate's is within these shares of it and of the column's span.
WEIGHED, _OF_SPAN = 0.05, 0.1


def close(exact: Any, shown: Any, largest: Any = 0, within: float = _SHOWN) -> Bools:
    """Whether `shown` could be `exact`, rounded.

    `largest` is the size of the column's numbers: beside 1, 0.1 + 0.2 − 0.3 is 0.
    """
    return np.asarray(np.abs(exact - shown) <= within * np.abs(exact) + _BINARY * largest)


def meaning(text: str) -> Hashable:
    """What all spellings of a cell share."""
    text = loosely(text)
    if text in MISSING:
        return ""
    with suppress(ValueError):
        return int(text) if text.isdecimal() else float(f"{float(text.replace(',', '.')):.14g}")
    return text


def match_levels(cells: pl.Series, levels: Sequence[str]) -> NDArray[np.int32]:
    """Each cell's position in `levels`, or -1. Another spelling counts if only one level fits."""
    known, codes = encode(cells, levels)
    positions = np.arange(len(known), dtype=np.int32)
    if len(known) > len(levels):
        loose: dict[Hashable, int] = {}
        for at, key in enumerate(map(meaning, levels)):
            loose[key] = -1 if key in loose else at
        positions[len(levels) :] = [loose.get(meaning(text), -1) for text in known[len(levels) :]]
    return positions[codes]


def why_no_level(name: str, cell: str | None, levels: Sequence[str]) -> str | None:
    """Why a cell that is none of a category's `levels` cannot be a new one, if it cannot."""
    if not cell or not meaning(cell):
        return f"{name} is empty"
    slip = near_miss(cell, levels)
    return slip and f"no row has {name} = {cell!r}, which could be a slip for {slip!r}"


class Cells:
    """The features that a table of results has, coded as the candidates' are."""

    def __init__(self, results: Table, known: Features) -> None:
        categories = [at for at, name in enumerate(known.category_names) if results.find(name)]
        numbers = [at for at, name in enumerate(known.number_names) if results.find(name)]
        libraries = [*filter(results.find, known.kinds.libraries)]
        self.results, self._molecules = results, known.kinds.molecule_columns
        self._levels = {known.category_names[at]: known.levels[at] for at in categories}
        self._coded = [*self._levels, *libraries]
        self._numeric = [known.number_names[at] for at in numbers]
        self.names = [*self._coded, *self._numeric]
        features = (*known.category_names, *known.kinds.libraries, *known.number_names)
        self.absent = [name for name in features if not results.find(name)]
        self.their_numbers = _columns(known.numbers, numbers)
        self.their_codes = _columns(known.codes, categories)
        settled = with_marks_settled(results, self._numeric, self._has_any)
        self.numbers = read_matrix(settled, self._numeric).astype(known.numbers.dtype)
        self.codes = np.empty((len(results), len(self._coded)), np.int32)
        self._texts = [as_text(results.cells[results.column(name)]) for name in self._coded]
        for at, name in enumerate(self._coded):
            if name in self._levels:
                self.codes[:, at] = match_levels(self._texts[at], self._levels[name])
            else:
                theirs, self.codes[:, at] = np.split(
                    molecule_codes(known, name, results), [len(known)]
                )
                self.their_codes = np.column_stack([self.their_codes, theirs])
        self._filled = np.empty(self.codes.shape, np.bool_)
        for at, text in enumerate(self._texts):
            self._filled[:, at] = text.is_not_null()
        self._largest = np.maximum(
            self.their_numbers.max(axis=0, initial=0), -self.their_numbers.min(axis=0, initial=0)
        )

    def _has_any(self, column: int, numbers: Floats) -> bool:
        theirs = self.their_numbers[:, column]
        return bool(np.isin(numbers.astype(theirs.dtype), theirs).any())

    def differ(self, rows: Ints, actions: Ints) -> Bools:
        """For each of these rows and each name, whether its cell contradicts that action."""
        exact, shown = self.their_numbers[actions].astype(np.float64), self.numbers[rows]
        # Beside an id, a number may have been shown with as few as two decimals.
        agree = np.isnan(shown) | close(exact, shown, self._largest)
        for decimals in range(2, 9):
            agree |= (shown != 0) & close(exact.round(decimals), shown)
        other = self._filled[rows] & (self.their_codes[actions] != self.codes[rows])
        return np.hstack([other, ~agree])

    def near(self, row: int, within: float = _SHOWN) -> Ints:
        """The actions that could have been rounded to this row. Each column narrows them down."""
        shown = self.numbers[row]
        column, order, values = self._sorted
        cell = np.append(self.codes[row], shown)[column]
        reach = 2 * (within * abs(cell) + _BINARY * self._largest.max(initial=0))
        near = np.sort(
            order[values.searchsorted(cell - reach) : values.searchsorted(cell + reach, "right")]
        )
        for at, code in enumerate(self.codes[row]):
            near = near[self.their_codes[near, at] == code]
        for at, largest in enumerate(self._largest):
            if len(near) < _FEW_ROWS:
                break
            near = near[close(self.their_numbers[near, at], shown[at], largest, within)]
        near = near[close(self.their_numbers[near], shown, self._largest, within).all(axis=1)]
        equal = close(self.their_numbers[near], shown, self._largest, within=0).all(axis=1)
        return near[equal] if equal.any() else near

    @cached_property
    def _sorted(self) -> tuple[int, Ints, Floats]:
        """The column with most values, its order and its sorted values. A search starts there."""
        columns = [*self.their_codes.T, *self.their_numbers.T]
        step = 1 + len(self.their_codes) // _FEW_ROWS
        column = int(np.argmax([len(np.unique(it[::step])) for it in columns]))
        order = np.argsort(columns[column])
        return column, order, columns[column][order].astype(np.float64)

    def is_weighing(self, row: int, actions: Ints) -> Bools:
        """Whether a row could be each action as it was really made up, with 0.198 for 0.2."""
        exact, shown = self.their_numbers[actions], self.numbers[row]
        slack = np.minimum(WEIGHED * np.abs(exact), _OF_SPAN * self._spans)
        differ = self.differ(np.full(len(actions), row), actions)
        differ[:, len(self._coded) :] &= np.abs(exact - shown) > slack
        return np.asarray(~differ.any(axis=1))

    def weighed(self, row: int) -> int:
        """The nearest action of which a row could be a weighing, or -1."""
        near = self.near(row, WEIGHED)
        near = near[self.is_weighing(row, near)]
        gaps = np.abs(self.their_numbers[near] - self.numbers[row]) / self._spans.clip(1e-300)
        nearest = near[gaps.sum(axis=1) == gaps.sum(axis=1).min(initial=np.inf)]
        return int(nearest[0]) if len(nearest) == 1 else -1

    @cached_property
    def _spans(self) -> Floats:
        return np.asarray(np.ptp(self.their_numbers, axis=0), np.float64)

    def fault(self, row: int) -> str | None:
        """Why a row that is no candidate cannot be learnt from, if it cannot."""
        for name, code, text in zip(self._coded, self.codes[row], self._texts, strict=True):
            is_molecule = name in self._molecules and canonical([text[row]])[0] is not None
            levels = () if is_molecule else self._levels.get(name, ())
            is_new = code < 0 or name not in self._levels
            if is_new and (why := why_no_level(name, text[row], levels)):
                return why
        blank = (it for it, n in zip(self._numeric, self.numbers[row], strict=True) if n != n)
        if lacking := [*self.absent, *blank]:
            cells = (f"{name} = {cell!r}" for name, cell in self.typed(row).items() if cell)
            return f"no row has {listing(cells)}; to learn from it, add {listing(lacking)}"
        return None

    def typed(self, row: int) -> dict[str, Any]:
        """A row's features as the file has them."""
        results = self.results
        names = {name: results.column(name) for name in self.names}
        order = sorted(names, key=lambda name: results.cells.get_column_index(names[name]))
        return {name: results.cells[names[name]][row] for name in order}

    def values(self, row: int) -> dict[str, Any]:
        """A row's filled features, with each known level spelt as the candidates spell it."""
        coded = zip(self._coded, self.codes[row], self._texts, strict=True)
        values = {
            name: self._levels[name][code] if code >= 0 and name in self._levels else text[row]
            for name, code, text in coded
        } | dict(zip(self._numeric, self.numbers[row].tolist(), strict=True))
        return {name: it for name, it in values.items() if it is not None and it == it}


def _columns(matrix: NDArray[Any], kept: list[int]) -> NDArray[Any]:
    return matrix if len(kept) == matrix.shape[1] else matrix.take(kept, axis=1)
