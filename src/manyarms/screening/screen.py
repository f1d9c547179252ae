"""A table of candidates and results, as distinct actions and what is known of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.errors import InputError, UnknownError
from manyarms.screening.extras import check_sheets, may_be_a_factor
from manyarms.screening.replicates import merge_replicates, without_redundant_numbers
from manyarms.tables import selection
from manyarms.tables.features import Features, read_features
from manyarms.tables.numbers import MISSING
from manyarms.tables.rewards import FAILED, PENDING, Rewards, read_rewards
from manyarms.tables.sources import read_table
from manyarms.tables.table import Table, folded, listing

PREDICTIONS = ("predicted", "predicted_low", "predicted_high")
"""The columns that `suggest` adds."""
_TELLING_CANDIDATES = 5
_UNFILLED = (*MISSING, *PENDING, *FAILED)
_NUMBER = r"^[-+<>]?[\d.,]+([eE][-+]?\d+)?\s?%?$"
_PLACEHOLDER = re.compile(
    r"(not |un)(yet )?(run|done|tested|measured)|tb[ac]|to ?do|planned|queued|waiting", re.I
)
_ABOUT_REWARD = r"_(sd|std|stdev|se|sem|err|error|var|variance|ci|rank|raw|norm|normali[sz]ed)"


@dataclass(frozen=True, eq=False)
class Screen:
    """A table's rows as actions. Rows with the same features are one, unless their ids differ."""

    table: Table
    reward: str
    """The reward column's name as the table spells it."""
    typed: pl.DataFrame
    """The table's rows, with numbers as numbers."""
    features: Features
    """One row per action. Its notes say which columns were used, and why others were not."""
    actions: NDArray[np.int64]
    """The action of each row of the table."""
    rewards: Rewards
    """The reward of each row of the table."""


def read_screen(
    source: Any,
    reward: str,
    *,
    id: str | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
) -> Screen:
    """Read a table whose rows with a reward are results, and whose other rows are candidates."""
    table = _read(source, reward, id, *(features or ()))
    try:
        reward = table.column(reward)
    except UnknownError as error:
        raise UnknownError(
            f"{error}. If nothing is tested yet, add it as an empty column."
        ) from None
    if reward in table.columns([*(features or ()), *([id] if id else ())]):
        raise InputError(f"{reward!r} is the reward, so it cannot be a feature or the id")
    rewards = read_rewards(table, reward)
    ignored = {reward, *table.columns(ignore)}
    id_name = table.column(id) if id else table.id_column
    if id is None and id_name in ignored:
        id_name = None
    outcomes = {} if features else _outcomes(table, reward, rewards, ignored | {id_name or ""})
    # Ids repeat in replicates, so they are set aside until those are merged.
    ignored |= {*outcomes, *filter(None, [id_name])}
    read = read_features(table, features=features, ignore=sorted(ignored))
    id_name = id_name or read.id_name or _labels(table, read)
    reasons = {name: why for name, why in {**read.left_out, **outcomes}.items() if name != id_name}
    if not features:
        read, redundant = without_redundant_numbers(read)
        reasons |= redundant
    if id_name is None and not read.number_names and not read.category_names:
        raise InputError(
            f"no column of {table.name} tells its rows apart. Name the columns that do as "
            f"features or as the id. {' '.join(selection.describe(reasons))}".strip()
        )
    typed = read.frame.with_columns(table.cells[id_name]) if id_name else read.frame
    merged, actions = merge_replicates(table, replace(read, frame=typed), id_name)
    check_sheets(table, actions)
    notes = [
        *(note for note in read.notes if note not in selection.describe(read.left_out)),
        _describe(merged),
        *selection.describe(reasons),
    ]
    if len(merged) < len(table):
        notes.append(f"Replicates: {len(table):,} rows describe {len(merged):,} actions.")
    merged = replace(merged, notes=tuple(notes), left_out=reasons)
    return Screen(table, reward, typed, merged, actions, rewards)


def read_known(
    source: Any,
    reward: str,
    *,
    id: str | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
) -> tuple[Features, NDArray[np.float64]]:
    """Read a table of results as distinct actions, each with the mean of its rewards."""
    table = _read(source, reward, id, *(features or ()))
    known = read_rewards(table, reward).known
    lacking = np.flatnonzero(~known)
    if 2 * len(lacking) > len(table):
        raise InputError(
            f"{table.place(lacking[0], table.column(reward))}: there is no reward here, nor in "
            "most rows. Give a table whose rewards are known."
        )
    if len(lacking):
        skipped = f"Skipped rows without a reward: {listing(map(table.line, lacking), 5)}."
        table = replace(table.take(np.flatnonzero(known)), notes=(*table.notes, skipped))
    screen = read_screen(table, reward, id=id, features=features, ignore=ignore)
    totals = np.bincount(screen.actions, screen.rewards.values)
    return screen.features, totals / np.bincount(screen.actions)


def _read(source: Any, *names: str | None) -> Table:
    return read_table(source, [name for name in names if name], numbers=True)


def _outcomes(table: Table, reward: str, rewards: Rewards, ignored: set[str]) -> dict[str, str]:
    """Columns that are only known after a test, and so would give its result away."""
    reasons = {}
    cells = table.cells.drop(ignored, strict=False)
    for name in cells.columns:
        if folded(name) in PREDICTIONS:
            reasons[name] = "an earlier prediction"
        elif re.fullmatch(re.escape(folded(reward)) + _ABOUT_REWARD, folded(name)):
            reasons[name] = f"about {reward}"
    rows = np.flatnonzero(rewards.pending)
    if len(rows) == 0 or cells.width == 0:
        return reasons
    sample = cells[rows[:: 1 + len(rows) // 1000]]
    filled = sample.select(
        ~pl.col(pl.String).str.to_lowercase().fill_null("").is_in(_UNFILLED),
        pl.selectors.float().is_not_nan().fill_null(False),
        (~pl.selectors.float() & ~pl.selectors.string()).is_not_null(),
    )
    shares = filled.mean().row(0, named=True)
    for name in (name for name in cells.columns if shares[name] < 0.5):
        if not _is_sparse_category(cells[name], shares[name], len(rows)):
            empty = cells[name].null_count() == len(cells)
            reasons.setdefault(name, "empty" if empty else "empty on most candidates")
    rest = cells.drop(reasons)
    awaited = {c.name: why for c in rest if (why := _why_awaited(c, reward, rewards))}
    # Without a factor such as `temp`, of which only `rt` is left to test, rows would merge.
    if awaited and not selection.would_merge(rest, awaited, rewards.pending):
        reasons |= awaited
    return reasons


def _why_awaited(column: pl.Series, reward: str, rewards: Rewards) -> str | None:
    """The sign that the candidates' cells only hold the place of an outcome, if there is one."""
    if column.dtype == pl.String and _is_number_if_tested(column, rewards):
        return "a number only in tested rows, so an outcome"
    is_named = not may_be_a_factor(column.name, reward)
    if column.dtype.is_nested() or not (is_named or column.dtype == pl.String):
        return None
    waiting = column.filter(rewards.pending)
    if len(waiting) < _TELLING_CANDIDATES or not waiting.eq_missing(waiting[:1]).all():
        return None
    is_rare = 2 * column.filter(rewards.known).eq_missing(waiting[:1]).sum() < rewards.known.sum()
    if is_rare and (is_named or _PLACEHOLDER.fullmatch(str(waiting[0]))):
        return f"{waiting[0]!r} on every candidate, so an outcome"
    return None


def _is_number_if_tested(column: pl.Series, rewards: Rewards) -> bool:
    """Whether tested rows have numbers, and candidates some such word as `not run`."""
    tested, untested = (np.flatnonzero(rows)[:1000] for rows in (rewards.known, rewards.pending))
    shares = [
        column.gather(rows).str.contains(_NUMBER).sum() / max(len(rows), 1)
        for rows in (tested, untested)
    ]
    return shares[0] > 0.5 and shares[1] < 0.05


def _is_sparse_category(column: pl.Series, filled: float, candidates: int) -> bool:
    """Whether a column is like `additive`, where many candidates have none but some have one."""
    if column.dtype != pl.String or (filled < 0.05 and candidates >= _TELLING_CANDIDATES):
        return False
    words = column.filter(~column.str.to_lowercase().is_in(_UNFILLED))
    return not words.str.contains(_NUMBER).all()


def _labels(table: Table, read: Features) -> str | None:
    """The column that serves as the id in a table that declares none."""
    for name, why in read.left_out.items():
        if why == selection.LABEL and not table.cells[name].has_nulls():
            return name
    if read.number_names or read.category_names:
        return None
    plain = (table.cells[name] for name in read.left_out)
    return next((c.name for c in plain if c.drop_nulls().n_unique() == len(table)), None)


def _describe(read: Features) -> str:
    sized = zip(read.category_names, read.levels, strict=True)
    used = [f"{name} ({len(levels):,} levels)" for name, levels in sized]
    used += [f"{name} (numeric)" for name in read.number_names]
    ids = f" Ids: {read.id_name}." if read.id_name else ""
    return f"Features: {listing(used, 20) or 'none, so each row is learnt on its own'}.{ids}"
