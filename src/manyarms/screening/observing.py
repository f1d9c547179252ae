"""Files of results, entered in a campaign."""

import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.contexts import SLOT
from manyarms.bandit.loop import Bandit
from manyarms.campaign import entries, results
from manyarms.campaign.outcomes import FAILED
from manyarms.campaign.session import Session
from manyarms.campaign.sheets import OWN_COLUMNS, action_names, read_contexts, sheet_name
from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Ints, Space
from manyarms.screening.factors import Factors
from manyarms.screening.matching import match_levels, match_rows
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.storage import Entry, Outcome
from manyarms.tables import Features, Table, read_numbers, read_rewards, read_table
from manyarms.tables.table import as_text, folded


def observe(session: Session, source: Any, reward: str, correct: bool) -> Counter[str]:
    """Enter a table's results, whole or not at all."""
    table = read_table(source, ["decision", reward])
    rewards = read_rewards(table, reward)
    filled = np.flatnonzero(~rewards.pending)
    ids = _whole_numbers(table, table.find("decision") or "decision_id")
    sheet = int(ids[ids >= 0].min()) if (ids >= 0).any() else None
    whole, table, ids = table, table.take(filled), ids[filled]
    reported = _outcomes(session, table, rewards.values[filled], reward)
    with session.transaction():
        bandit, unnumbered = session.replica.bandit, np.flatnonzero(ids < 0)
        _check_actions(session, table.take(np.flatnonzero(ids >= 0)), ids[ids >= 0])
        if len(unnumbered):
            played = _played(bandit, table.take(unnumbered))
            keys = [None] * len(played) if bandit.once else _keys(whole, sheet, played)
            ids[unnumbered] = results.decisions_for(session, played, keys)
        effects = results.learn(
            session,
            ids.tolist(),
            reported,
            correct=correct,
            place=lambda at: f"{table.place(at)}: ",
        )
    return Counter([*effects, *["empty"] * (len(whole) - len(filled))])


def _whole_numbers(table: Table, name: str) -> Ints:
    """A column of whole numbers from 0 up, with -1 where a cell or the column is missing."""
    if table.find(name) is None:
        return np.full(len(table), -1)
    numbers = read_numbers(table, name, blanks=True)
    wrong = (numbers < 0) | (numbers > 2**53) | (np.floor(numbers) < numbers)
    for row in np.flatnonzero(wrong)[:1]:
        raise InputError(f"{table.place(row, name)}: {numbers[row]:g} is not a whole number from 0")
    return np.where(np.isnan(numbers), -1, numbers).astype(np.int64)


def _outcomes(session: Session, table: Table, values: Any, reward: str) -> list[Outcome]:
    trials = _whole_numbers(table, "trials")
    trials[trials < 0] = 1
    if session.settings.model.binary:
        for row in np.flatnonzero((values < 0) | (values > trials) | (values % 1 > 0))[:1]:
            place = table.place(row, table.column(reward))
            raise InputError(f"{place}: this campaign's rewards are 0 or 1, not {values[row]:g}")
    known = results.observed(session, reward, np.nan_to_num(values), trials, len(table))
    return [FAILED if np.isnan(value) else it for value, it in zip(values, known, strict=True)]


def _check_actions(session: Session, table: Table, ids: Ints) -> None:
    """Catch another campaign's sheet, or one in which some columns were sorted and not others."""
    space, column = session.replica.bandit.space, table.find("action")
    if column is None or space.schema.size is None or not _is_plain(table.cells[column]):
        return
    rows = session.store.rows(ids.tolist())
    cells = as_text(table.cells[column]).to_list()
    checked = [at for at, id in enumerate(ids.tolist()) if id in rows and cells[at] is not None]
    names = action_names(space, np.array([rows[int(ids[at])] for at in checked], np.int64))
    for at, name in zip(checked, names, strict=True):
        if cells[at] != name and match_levels(pl.Series([cells[at]]), [name])[0] < 0:
            raise InputError(
                f"{table.place(at)}: decision {ids[at]} was action {name!r}, not {cells[at]!r}. "
                "If this is the right campaign and a spreadsheet changed the name, delete the "
                "action column"
            )


def _is_plain(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and column.dtype != pl.Object


def _played(bandit: Bandit, table: Table) -> list[Entry]:
    """The actions, contexts and slots of rows that have no decision."""
    slots = [None if slot < 0 else slot for slot in _whole_numbers(table, SLOT).tolist()]
    texts = entries.context_texts(bandit, read_contexts(bandit, table), len(table))
    return entries.make_entries(bandit.space, _actions(bandit.space, table), texts, slots)


def _actions(space: Space, table: Table) -> Any:
    """Each row's action: from the `action` column where that is filled, or else from its own."""
    column = table.find("action")
    if column is not None and not _is_plain(table.cells[column]):
        return table.cells[column].to_list()
    schema = space.schema
    if schema.size is None:
        return np.column_stack([read_numbers(table, name) for name in schema.number_names])
    named = np.zeros(len(table), np.bool_)
    if column is not None:
        named = table.cells[column].is_not_null().to_numpy()
    rows = np.empty(len(table), np.int64)
    if named.any():
        rows[named] = _by_name(space, table.take(np.flatnonzero(named)))
    if not named.all():
        rows[~named] = _by_columns(space, table.take(np.flatnonzero(~named)))
    return space.decode(rows)


def _by_name(space: Space, table: Table) -> Ints:
    size = space.schema.size or 0
    if not isinstance(space, Catalogue) or space.features.ids is None:
        rows = _whole_numbers(table, "action")
    else:
        names = action_names(space, np.arange(size))
        rows = match_levels(table.cells[table.column("action")], names).astype(np.int64)
    for row in np.flatnonzero((rows < 0) | (rows >= size))[:1]:
        cell = table.cells[table.column("action")][int(row)]
        raise UnknownError(f"{table.place(row)}: the campaign has no action {cell!r}")
    return rows


def _by_columns(space: Space, table: Table) -> Ints:
    schema = space.schema
    names = (*schema.number_names, *schema.category_names)
    moved = {found: name for name in names if (found := table.find(sheet_name(name)))}
    cells = table.cells.drop(name for name in table.cells.columns if folded(name) in OWN_COLUMNS)
    table = replace(table, cells=cells.rename(moved) if cells.width else table.cells)
    if isinstance(space, Grid):
        factors = Factors(Table(pl.DataFrame(), "the campaign"), "", space.factors, {}, ())
        return space.encode(factors.match(table)).index
    if isinstance(space, Catalogue) and space.features.frame.width:
        return match_rows(table, _present(space), "the campaign")[0]
    raise InputError(f"{table.place(0)} has a result, but neither a decision nor an action")


def _present(space: Catalogue) -> Features:
    """The catalogue's features, with the rows that were added and edited."""
    features, rows = space.features, space.schema.sample()
    ids = space.table()[features.id_name] if features.id_name else None
    return replace(features, numbers=rows.numbers, codes=rows.codes, ids=ids)


def _keys(table: Table, first_decision: int | None, played: list[Entry]) -> list[str | None]:
    """Keys by which rows without a decision are known again when their sheet comes back.

    A sheet is known by its first decision, or else by its file's name, or else by its cells.
    """
    sheet = first_decision or (Path(table.name).stem if table.lines is not None else None)
    name = hashlib.sha256(repr(sheet or table.cells.rows()).encode()).digest()
    seen: Counter[Entry] = Counter()
    keys: list[str | None] = []
    for entry in played:
        seen[entry] += 1
        text = repr((*entry, seen[entry])).encode()
        keys.append(f"row {hashlib.blake2b(text, key=name, digest_size=16).hexdigest()}")
    return keys
