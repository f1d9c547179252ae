"""Finding the action that a row of results is about, after a spreadsheet has had its way."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.errors import UnknownError
from manyarms.screening.replicates import row_keys
from manyarms.tables.columns import encode
from manyarms.tables.features import Features
from manyarms.tables.numbers import MISSING, read_matrix
from manyarms.tables.table import Table, as_text, listing, loosely

# A spreadsheet saves the digits that it shows, which are at least five.
ROUNDING = 1e-4
_NAMED_ROWS = 10


def match_levels(cells: pl.Series, levels: Sequence[str]) -> NDArray[np.int32]:
    """Each cell's position in `levels`, or -1. Another spelling counts if only one level fits."""
    known, codes = encode(cells, levels)
    positions = np.arange(len(known), dtype=np.int32)
    if len(known) > len(levels):
        loose: dict[object, int] = {}
        for at, key in enumerate(map(_meaning, levels)):
            loose[key] = -1 if key in loose else at
        positions[len(levels) :] = [loose.get(_meaning(text), -1) for text in known[len(levels) :]]
    return positions[codes]


def _meaning(text: str) -> object:
    text = loosely(text)
    if text in MISSING:
        return ""
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return text


def match_rows(results: Table, known: Features, home: str) -> tuple[NDArray[np.int64], list[str]]:
    """The action of each row, by its id if it has one and else by its features, and any notes.

    `home` names the table that `known` came from.
    """
    id_column = results.find(known.id_name) if known.id_name else None
    names = [*known.category_names, *known.number_names]
    absent = [name for name in names if results.find(name) is None]
    if id_column is None and (absent or not names):
        wanted = listing([known.id_name] if known.id_name else absent)
        raise UnknownError(
            f"{results.name} lacks {wanted}, so its rows cannot be found in {home}. "
            f"Its columns are: {listing(results.cells.columns, 30)}"
        )
    if id_column is None or known.ids is None:
        return _by_features(results, known, home), []
    ids = as_text(results.cells[id_column])
    actions = _positions(ids, as_text(known.ids))
    for row in np.flatnonzero(actions < 0)[:1]:
        if ids[int(row)] is not None or absent or not names:
            rows = np.flatnonzero(actions < 0)
            faults = [f"the id {ids[int(r)] or ''!r} is unknown" for r in rows[:_NAMED_ROWS]]
            hint = "Ids must be as typed there; a spreadsheet may have turned 007 into 7."
            raise unmatched(results, rows, faults, home, hint)
    blank = np.flatnonzero(actions < 0)
    if len(blank):
        actions[blank] = _by_features(results.take(blank), known, home)
    if absent or not names:
        return actions, []
    numbers, codes = _coded(results, known)
    differ = ~_close(known.numbers[actions], numbers) | (known.codes[actions] != codes).any(axis=1)
    if not differ.any():
        return actions, []
    lines = listing(map(results.line, np.flatnonzero(differ)))
    return actions, [
        f"{results.name}: in rows {lines} the features are not those of the same id in {home}. "
        "The id was trusted."
    ]


def unmatched(
    results: Table, rows: NDArray[np.int64], faults: Sequence[str], home: str, hint: str = ""
) -> UnknownError:
    """The error that names rows of results which are not in `home`, each with its fault."""
    lines = [
        f"  row {results.line(row)}: {fault}" for row, fault in zip(rows, faults, strict=False)
    ]
    if len(rows) > len(lines):
        lines.append(f"  and rows {listing(map(results.line, rows[len(lines) :]), 20)}")
    remedy = f"Correct them, add them to {home}, or delete them. {hint}".strip()
    return UnknownError(
        "\n".join([f"these rows of {results.name} are not in {home}:", *lines, remedy])
    )


def _positions(keys: pl.Series, among: pl.Series) -> NDArray[np.int64]:
    """Where each key is in `among`: -1 if nowhere, and -2 if in several places."""
    places = among.alias("key").to_frame().with_row_index("at")
    places = places.filter(pl.col("key").is_in(keys.implode()))
    places = places.group_by("key").agg(
        pl.when(pl.len() == 1).then(pl.col("at").first().cast(pl.Int64)).otherwise(-2).alias("at")
    )
    found = keys.alias("key").to_frame().join(places, "key", "left", maintain_order="left")
    return found["at"].fill_null(-1).to_numpy(writable=True)


def _coded(results: Table, known: Features) -> tuple[NDArray[np.floating], NDArray[np.int32]]:
    numbers = read_matrix(results, known.number_names).astype(known.numbers.dtype)
    codes = np.empty((len(results), len(known.category_names)), np.int32)
    for at, (name, levels) in enumerate(zip(known.category_names, known.levels, strict=True)):
        codes[:, at] = match_levels(results.cells[results.column(name)], levels)
    return numbers, codes


def _close(exact: NDArray[np.floating], shown: NDArray[np.floating]) -> NDArray[np.bool_]:
    return np.asarray((np.abs(exact - shown) <= ROUNDING * np.abs(exact)).all(axis=-1))


def _by_features(results: Table, known: Features, home: str) -> NDArray[np.int64]:
    numbers, codes = _coded(results, known)
    actions = _positions(row_keys(numbers, codes), row_keys(known.numbers, known.codes))
    faults: list[str] = []
    for row in np.flatnonzero(actions < 0).tolist():
        near = _near(known, numbers[row], codes[row])
        if len(near) == 1:
            actions[row] = near[0]
        elif len(near):
            faults.append(f"{len(near)} rows have these features; give the id")
        else:
            faults.append(_fault(results, row, known, numbers[row], codes[row]))
        if len(faults) == _NAMED_ROWS:
            break
    if faults:
        raise unmatched(results, np.flatnonzero(actions < 0), faults, home)
    return actions


def _near(
    known: Features, numbers: NDArray[np.floating], codes: NDArray[np.int32]
) -> NDArray[np.int64]:
    """The actions that could have been rounded to this row. Each column narrows them down."""
    rows: slice | NDArray[np.int64] = slice(None)
    near = np.arange(len(known))
    for at, code in enumerate(codes):
        rows = near = near[known.codes[rows, at] == code]
    for at in range(len(numbers)):
        rows = near = near[_close(known.numbers[rows, at : at + 1], numbers[at])]
    return near


def _fault(
    results: Table,
    row: int,
    known: Features,
    numbers: NDArray[np.floating],
    codes: NDArray[np.int32],
) -> str:
    names = [*known.category_names, *known.number_names]
    cells = [f"{name} = {results.cells[results.column(name)][row] or ''!r}" for name in names]
    seen = np.append(codes >= 0, _close(known.numbers[..., None], numbers[:, None]).any(axis=0))
    strange = [cell for cell, is_seen in zip(cells, seen, strict=True) if not is_seen]
    return f"no row has {listing(strange)}" if strange else f"no row combines {listing(cells)}"
