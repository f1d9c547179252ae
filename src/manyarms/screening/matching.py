"""Finding the action that a row of results is about, after a spreadsheet has changed its cells."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Bools, Ints
from manyarms.screening.replicates import row_keys
from manyarms.tables.columns import encode
from manyarms.tables.features import Features
from manyarms.tables.numbers import MISSING, read_matrix
from manyarms.tables.selection import is_bookkeeping
from manyarms.tables.table import Table, as_text, listing, loosely

# A spreadsheet saves the digits that it shows, which are at least five.
_SHOWN = 1e-4
_BINARY = 1e-14
_NAMED_ROWS = 10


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


def match_rows(results: Table, known: Features, home: str) -> Ints:
    """The action of each row, by its id if it has one and else by the columns that it has.

    `home` names the table that `known` came from.
    """
    actions = np.full(len(results), -1)
    column = results.find(known.id_name) if known.id_name else None
    if column is not None and known.ids is not None:
        named = np.flatnonzero(results.cells[column].is_not_null())
        actions[named] = _by_ids(results.take(named), column, as_text(known.ids), known, home)
    if len(blank := np.flatnonzero(actions < 0)):
        actions[blank] = _by_features(results.take(blank), known, home)
    return actions


def check_features(results: Table, known: Features, actions: Ints, home: str) -> None:
    """Refuse a row whose cells contradict the action that it names. Empty cells do not."""
    cells = _Cells(results, known)
    differ = cells.differ(np.arange(len(results)), actions)
    for row in np.flatnonzero(differ.any(axis=1))[:1]:
        raise contradiction(results, row, cells.names[differ[row].argmax()], home)


def contradiction(results: Table, row: int | np.integer, name: str, home: str) -> InputError:
    """The error for a cell that is not that of the action which its row names."""
    column = results.column(name)
    return InputError(
        f"{results.place(row, column)}: {results.cells[column][int(row)]!r} is not the {name} "
        f"that {home} has for this row's id or decision. Correct one of the two, or empty the "
        "one that is wrong."
    )


def unmatched(
    results: Table, rows: Ints, faults: Sequence[str], home: str, hint: str = ""
) -> UnknownError:
    """The error that names rows of results which are not in `home`, each with its fault."""
    lines = [
        f"  {results.place(row).removeprefix(f'{results.name}, ')}: {fault}"
        for row, fault in zip(rows, faults, strict=False)
    ]
    if len(rows) > len(lines):
        lines.append(f"  and rows {listing(map(results.line, rows[len(lines) :]), 20)}")
    remedy = f"Correct them, add them to {home}, or delete them. {hint}".strip()
    return UnknownError(
        "\n".join([f"these rows of {results.name} are not in {home}:", *lines, remedy])
    )


class _Cells:
    """The features that a table of results has, coded as the candidates' are."""

    def __init__(self, results: Table, known: Features) -> None:
        categories = [at for at, name in enumerate(known.category_names) if results.find(name)]
        numbers = [at for at, name in enumerate(known.number_names) if results.find(name)]
        self.results = results
        self.known = known = replace(
            known,
            category_names=tuple(known.category_names[at] for at in categories),
            levels=tuple(known.levels[at] for at in categories),
            codes=_columns(known.codes, categories),
            number_names=tuple(known.number_names[at] for at in numbers),
            numbers=_columns(known.numbers, numbers),
        )
        self.names = [*known.category_names, *known.number_names]
        self.numbers = read_matrix(results, known.number_names).astype(known.numbers.dtype)
        self.codes = np.empty((len(results), len(categories)), np.int32)
        self._filled = np.empty(self.codes.shape, np.bool_)
        for at, (name, levels) in enumerate(zip(known.category_names, known.levels, strict=True)):
            column = results.cells[results.column(name)]
            self.codes[:, at], self._filled[:, at] = (
                match_levels(column, levels),
                column.is_not_null(),
            )
        self._largest = np.maximum(known.numbers.max(axis=0), -known.numbers.min(axis=0))

    def differ(self, rows: Ints, actions: Ints) -> Bools:
        """For each of these rows and each name, whether its cell contradicts that action."""
        exact, shown = self.known.numbers[actions].astype(np.float64), self.numbers[rows]
        # Beside an id, a number may have been shown with as few as two decimals.
        agree = np.isnan(shown) | close(exact, shown, self._largest)
        for decimals in range(2, 9):
            agree |= (shown != 0) & close(exact.round(decimals), shown)
        other = self._filled[rows] & (self.known.codes[actions] != self.codes[rows])
        return np.hstack([other, ~agree])

    def near(self, row: int) -> Ints:
        """The actions that could have been rounded to this row. Each column narrows them down."""
        known, shown = self.known, self.numbers[row]
        rows: slice | Ints = slice(None)
        near = np.arange(len(known))
        for at, code in enumerate(self.codes[row]):
            rows = near = near[known.codes[rows, at] == code]
        for at, largest in enumerate(self._largest):
            rows = near = near[close(known.numbers[rows, at], shown[at], largest)]
        equal = close(known.numbers[near], shown, self._largest, within=0).all(axis=1)
        return near[equal] if equal.any() else near

    def fault(self, row: int) -> str:
        """Why no action is near this row."""
        results = self.results
        cells = [f"{it} = {results.cells[results.column(it)][row] or ''!r}" for it in self.names]
        numbers = close(self.known.numbers, self.numbers[row], self._largest).any(axis=0)
        seen = np.append(self.codes[row] >= 0, numbers)
        strange = [cell for cell, is_seen in zip(cells, seen, strict=True) if not is_seen]
        return f"no row has {listing(strange)}" if strange else f"no row combines {listing(cells)}"


def _columns(matrix: NDArray[Any], kept: list[int]) -> NDArray[Any]:
    return matrix if len(kept) == matrix.shape[1] else matrix.take(kept, axis=1)


def _positions(keys: pl.Series, among: pl.Series) -> Ints:
    """Where each key is in `among`: -1 if nowhere, and -2 if in several places."""
    places = among.alias("key").to_frame().with_row_index("at")
    places = places.filter(pl.col("key").is_in(keys.implode()))
    places = places.group_by("key").agg(
        pl.when(pl.len() == 1).then(pl.col("at").first().cast(pl.Int64)).otherwise(-2).alias("at")
    )
    found = keys.alias("key").to_frame().join(places, "key", "left", maintain_order="left")
    return found["at"].fill_null(-1).to_numpy(writable=True)


def _as_numbers(ids: pl.Series) -> pl.Series:
    """What a spreadsheet would make of ids: 007 and 7.0 are both 7. Words are null."""
    return ids.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_nan(None)


def _by_ids(results: Table, column: str, among: pl.Series, known: Features, home: str) -> Ints:
    ids = as_text(results.cells[column])
    actions, numbers, their_numbers = _positions(ids, among), _as_numbers(ids), _as_numbers(among)
    # A spreadsheet that left one 007 alone did not make a 7 of another.
    intact = not results.untyped or (ids.filter(actions >= 0).str.contains(r"^0\d")).any()
    doubtful = (actions < 0) | (_positions(numbers, their_numbers) == -2)
    cells = _Cells(results, known)
    for row in np.flatnonzero(doubtful & numbers.is_not_null().to_numpy()).tolist():
        twins = (their_numbers == numbers[row]).arg_true().to_numpy().astype(np.int64)
        twins = twins[~cells.differ(np.full(len(twins), row), twins).any(axis=1)]
        respelt = ids[row].replace(",", ".") == as_text(numbers[row : row + 1])[0]
        if len(twins) == 1:
            actions[row] = twins[0]
        elif actions[row] in twins and respelt and not intact:
            raise InputError(
                f"{results.place(row, column)}: a spreadsheet may have made {ids[row]!r} of any of "
                f"the ids {listing(among[twins])}. Add the columns that tell them apart, or give "
                f"them ids that are not numbers."
            )
    if len(lost := np.flatnonzero(actions < 0)):
        faults = [f"the id {ids[row]!r} is unknown" for row in lost[:_NAMED_ROWS].tolist()]
        hint = "Ids must be as typed there; a spreadsheet may have turned SEPT2 into a date."
        raise unmatched(results, lost, faults, home, hint)
    check_features(results, known, actions, home)
    return actions


def _by_features(results: Table, known: Features, home: str) -> Ints:
    absent = [it for it in (*known.category_names, *known.number_names) if not results.find(it)]
    cells = _Cells(results, _with_aliases(results, known) if absent else known)
    wanted = listing([*filter(None, [known.id_name]), *absent] or ["an id"])
    if not cells.names:
        raise UnknownError(
            f"{results.place(0)} lacks {wanted}, so it cannot be found in {home}. "
            f"The file's columns are: {listing(results.cells.columns, 30)}"
        )
    theirs = row_keys(cells.known.numbers, cells.known.codes)
    actions = _positions(row_keys(cells.numbers, cells.codes), theirs)
    faults: list[str] = []
    for row in np.flatnonzero(actions < 0).tolist():
        if len(near := cells.near(row)) == 1:
            actions[row] = near[0]
        elif len(near):
            faults.append(f"it could be any of {len(near):,} rows; add {wanted} to tell which")
        else:
            faults.append(cells.fault(row))
        if len(faults) == _NAMED_ROWS:
            break
    if faults:
        raise unmatched(results, np.flatnonzero(actions < 0), faults, home)
    return actions


def _with_aliases(results: Table, known: Features) -> Features:
    """Add columns that are no features but can stand in for one, as a name does for a formula."""
    used = {known.id_name, *known.category_names, *known.number_names}
    for column in known.frame:
        own = None if column.name in used else results.find(column.name)
        if own is None or is_bookkeeping(own) or column.dtype.is_nested() or column.has_nulls():
            continue
        levels, codes = encode(column)
        # An outcome's cells are not those that the candidates had before their test.
        if (match_levels(results.cells[own], levels) >= 0).all():
            known = replace(
                known,
                category_names=(*known.category_names, column.name),
                levels=(*known.levels, levels),
                codes=np.column_stack([known.codes, codes]),
            )
    return known
