"""Finding the action that a row of results is about, or that it is none of the candidates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Ints
from manyarms.screening.cells import Cells, match_levels
from manyarms.screening.replicates import row_keys
from manyarms.screening.screen import used_columns
from manyarms.tables.columns import encode
from manyarms.tables.features import Features
from manyarms.tables.molecules import SMILES_TITLE, holds_smiles
from manyarms.tables.protein_signs import is_named
from manyarms.tables.selection import is_bookkeeping
from manyarms.tables.spelling import near_miss
from manyarms.tables.table import Table, as_text, folded, listing

_NAMED_ROWS = 10


class Stray(NamedTuple):
    """What was tested, where that is none of the candidates."""

    action: dict[str, Any]
    """Its features, as `Bandit.observe` takes them."""
    cells: dict[str, Any]
    """The same, as the user wrote them."""
    meant: int = -1
    """The candidate of which it is a weighing, with 0.198 for 0.2, if there is one."""
    place: str = ""
    """The first row of results that has it."""


def match(results: Table, known: Features, home: str) -> tuple[Ints, dict[int, Stray]]:
    """The action of each row, by its id if it has one and else by the columns that it has.

    A row that is no candidate has -1, and a `Stray`. `home` names the table of the candidates.
    """
    results, strays = respelled(results, known), {}
    actions = np.full(len(results), -1)
    column = results.find(known.id_name) if known.id_name else None
    if column is not None and known.ids is not None:
        named = np.flatnonzero(results.cells[column].is_not_null())
        actions[named] = _by_ids(results.take(named), column, as_text(known.ids), known, home)
        found = np.flatnonzero(actions >= 0)
        weighed = _weighings(results.take(found), known, actions[found], home)
        strays = {int(found[row]): stray for row, stray in weighed.items()}
    if len(rest := np.flatnonzero(actions < 0)):
        actions[rest], others = _by_features(results.take(rest), known, home)
        strays |= {int(rest[row]): stray for row, stray in others.items()}
    actions[[*strays]] = -1
    return actions, strays


def check_features(results: Table, known: Features, actions: Ints, home: str) -> dict[int, Stray]:
    """Refuse a row whose filled cells contradict the action that it names. Return the weighings."""
    return _weighings(respelled(results, known), known, actions, home)


def respelled(results: Table, known: Features) -> Table:
    """With a protein in any form as its sites, and each level's molecule as that level."""
    sites = known.kinds.site_names
    others = [*known.category_names, *known.number_names, *known.kinds.libraries]
    results = known.kinds.respelled(results, [name for name in others if name not in sites])
    # One program says `Structure` where another says `smiles`.
    if len(lacking := [name for name in known.kinds.libraries if not results.find(name)]) == 1:
        taken = {*map(results.find, known.frame.columns)}
        spare = [it for it in results.cells if it.name not in taken and holds_smiles(it)]
        if len(spare) == 1 and SMILES_TITLE.fullmatch(folded(spare[0].name)):
            results = replace(results, cells=results.cells.with_columns(spare[0].alias(*lacking)))
    return results


def _weighings(results: Table, known: Features, actions: Ints, home: str) -> dict[int, Stray]:
    """The rows whose amounts are a little off those of their actions. Any more is refused."""
    cells, strays = Cells(results, known), {}
    differ = cells.differ(np.arange(len(results)), actions)
    for row in np.flatnonzero(differ.any(axis=1)).tolist():
        if not cells.is_weighing(row, actions[row : row + 1])[0]:
            raise contradiction(results, row, cells.names[differ[row].argmax()], home)
        strays[row] = _stray(cells, row, known, int(actions[row]))
    return strays


def _stray(cells: Cells, row: int, known: Features, meant: int) -> Stray:
    """A row that is no candidate. What it leaves out is as in the candidate that was `meant`."""
    action, typed, given = cells.values(row), cells.typed(row), cells.results.cells
    if known.id_name and (own := cells.results.find(known.id_name)) and given[own][row] is not None:
        typed = {known.id_name: given[own][row]} | typed
    for protein in known.kinds.proteins:  # as it was written, and not site by site
        written = [*filter(cells.results.find, protein.columns), *filter(is_named, given.columns)]
        if written and protein.site_names[0] not in protein.columns:
            own = cells.results.column(written[0])
            typed = {k: v for k, v in typed.items() if k not in protein.site_names}
            typed[own] = given[own][row]
    if meant >= 0:
        coded = zip(known.category_names, known.levels, known.codes[meant], strict=True)
        usual: dict[str, Any] = {name: levels[code] for name, levels, code in coded}
        usual |= {name: known.frame[name][meant] for name in known.kinds.libraries}
        usual |= dict(zip(known.number_names, known.numbers[meant].tolist(), strict=True))
        action = usual | {name: value for name, value in action.items() if name in usual}
    for name, levels in known.kinds.tables.items():
        if action.get(name) not in (None, *levels.names):  # the row may describe its new level
            beside = (it for it in levels.frame.columns[1:] if it in known.frame.columns)
            action |= {it: given[own][row] for it in beside if (own := cells.results.find(it))}
    return Stray(action, typed, meant)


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


def _positions(keys: pl.Series, among: pl.Series) -> Ints:
    """Where each key is in `among`: -1 if nowhere, and -2 if in several places."""
    places = among.alias("key").to_frame().with_row_index("at")
    places = places.filter(pl.col("key").is_in(keys.implode()))
    places = places.group_by("key").agg(
        pl.when(pl.len() == 1).then(pl.col("at").first().cast(pl.Int64)).otherwise(-2).alias("at")
    )
    found = keys.alias("key").to_frame().join(places, "key", "left", maintain_order="left")
    return found["at"].fill_null(-1).to_numpy(writable=True)


def as_numbers(ids: pl.Series) -> pl.Series:
    """What a spreadsheet would make of ids: 007 and 7.0 are both 7. Words are null."""
    return ids.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_nan(None)


def _by_ids(results: Table, column: str, among: pl.Series, known: Features, home: str) -> Ints:
    ids = as_text(results.cells[column])
    actions, numbers, their_numbers = _positions(ids, among), as_numbers(ids), as_numbers(among)
    # A spreadsheet that left one 007 alone did not make a 7 of another.
    intact = not results.untyped or (ids.filter(actions >= 0).str.contains(r"^0\d")).any()
    doubtful = (actions < 0) | (_positions(numbers, their_numbers) == -2)
    cells = Cells(results, known)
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
    unknown = np.flatnonzero(actions < 0)
    # Under a new id, a row that gives all its features is found by those.
    is_feature = known.id_name in used_columns(known)
    slips = {} if is_feature else _slips(ids.gather(unknown), among)
    lost = [row for row in unknown.tolist() if cells.absent or not cells.names or ids[row] in slips]
    if lost:
        faults = [
            f"the id {ids[row]!r} is unknown{slips.get(ids[row], '')}" for row in lost[:_NAMED_ROWS]
        ]
        hint = "Ids must be as typed there; a spreadsheet may have turned SEPT2 into a date."
        raise unmatched(results, np.array(lost), faults, home, hint)
    return actions


def _slips(new: pl.Series, known: pl.Series) -> dict[str, str]:
    """Words on each new id that is a near miss of a known one. Such a pair has the same digits."""
    if new.is_empty():
        return {}
    digits = pl.col("id").str.replace_all(r"\D", "").alias("digits")
    ours, theirs = (ids.alias("id").to_frame().with_columns(digits) for ids in (new, known))
    alike = theirs.join(ours, "digits", "semi").group_by("digits").agg(known=pl.col("id"))
    pairs = ours.unique().join(alike, "digits").select("id", "known").iter_rows()
    slips = {id: near_miss(id, others) for id, others in pairs}
    return {id: f", and could be a slip for {slip!r}" for id, slip in slips.items() if slip}


def _by_features(results: Table, known: Features, home: str) -> tuple[Ints, dict[int, Stray]]:
    cells = Cells(results, known)
    if cells.absent:
        cells = Cells(results, _with_aliases(results, known))
    wanted = listing([*filter(None, [known.id_name]), *cells.absent] or ["an id"])
    if not cells.names:
        raise UnknownError(
            f"{results.place(0)} lacks {wanted}, so it cannot be found in {home}. "
            f"The file's columns are: {listing(results.cells.columns, 30)}"
        )
    theirs = row_keys(cells.their_numbers, cells.their_codes)
    actions = _positions(row_keys(cells.numbers, cells.codes), theirs)
    strays: dict[int, Stray] = {}
    faults: dict[int, str] = {}
    for row in np.flatnonzero(actions < 0).tolist():
        if len(near := cells.near(row)) == 1:
            actions[row] = near[0]
        elif len(near):
            faults[row] = f"it could be any of {len(near):,} rows; add {wanted} to tell which"
        elif (meant := cells.weighed(row)) < 0 and (fault := cells.fault(row)):
            faults[row] = fault
        else:
            strays[row] = _stray(cells, row, known, meant)
        if len(faults) == _NAMED_ROWS:
            break
    if faults:
        raise unmatched(results, np.array([*faults]), [*faults.values()], home)
    return actions, strays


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
