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
from manyarms.wording import counted

PREDICTIONS = ("predicted", "predicted_low", "predicted_high")
"""The columns that `suggest` adds for a lone outcome."""
CHANCE = "chance_within_limits"
_TELLING_CANDIDATES = 5
_UNFILLED = (*MISSING, *PENDING, *FAILED)
_NUMBER = r"^([-+]|[<>≤≥]=? ?)?[\d.,]+([eE][-+]?\d+)?\s?%?$"
_PLACEHOLDER = re.compile(
    r"(not |un)(yet )?(run|done|tested|measured)|tb[ac]|to ?do|planned|queued|waiting", re.I
)
_ABOUT_REWARD = r"_(sd|std|stdev|se|sem|err|error|var|variance|ci|rank|raw|norm|normali[sz]ed)"


@dataclass(frozen=True, eq=False)
class Screen:
    """A table's rows as actions. Rows with the same features are one, unless their ids differ."""

    table: Table
    reward: str
    """The first outcome's name, as the table spells it."""
    typed: pl.DataFrame
    """The table's rows, with numbers as numbers."""
    features: Features
    """One row per action. Its notes say which columns were used, and why others were not."""
    actions: NDArray[np.int64]
    """The action of each row of the table."""
    rewards: Rewards
    """The reward of each row of the table: of several outcomes, the first that it has."""


def prediction_names(outcomes: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For each outcome, the plate's columns of its expected value and of an interval for that."""
    if len(outcomes) == 1:
        return {outcomes[0]: PREDICTIONS}
    ends = ("", "_low", "_high")
    return {name: tuple(f"predicted_{name}{end}" for end in ends) for name in outcomes}


def added_columns(outcomes: Sequence[str]) -> list[str]:
    """The columns that `suggest` may have added to a plate."""
    own = (name for names in prediction_names(outcomes).values() for name in names)
    return [*dict.fromkeys([*own, *PREDICTIONS, CHANCE])]


def used_columns(read: Features) -> set[str]:
    """The table's columns that are learnt from."""
    proteins = (name for protein in read.kinds.proteins for name in protein.columns)
    return {*read.category_names, *read.number_names, *read.kinds.libraries, *proteins}


def smiles_columns(read: Features) -> list[str]:
    """The table's columns that hold the molecules which are learnt from."""
    own = [*read.kinds.libraries, *(table.molecule for table in read.kinds.tables.values())]
    return [name for name in read.frame.columns if name in own]


def read_screen(
    source: Any,
    reward: str | Sequence[str],
    *,
    id: str | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    **columns: Any,
) -> Screen:
    """Read a table whose rows with a reward are results, and whose other rows are candidates.

    `reward` names one outcome or several. `columns` are further arguments of `read_features`.
    """
    table = _read(source, reward, id, features)
    try:
        measured = table.columns(reward)
    except UnknownError as error:
        raise UnknownError(
            f"{error}. If nothing is tested yet, add it as an empty column."
        ) from None
    for name in {*measured} & {*table.columns([*(features or ()), *([id] if id else ())])}:
        raise InputError(f"{name!r} is the reward, so it cannot be a feature or the id")
    rewards = any_outcome(table, measured)
    ignored = {*measured, *table.columns(ignore)}
    id_name = table.column(id) if id else table.id_column
    if id is None and id_name in ignored:
        id_name = None
    outcomes = (
        {} if features else outcome_columns(table, measured, rewards, ignored | {id_name or ""})
    )
    ignored |= {*outcomes}
    read = read_features(
        table, id=id, features=features, ignore=sorted(ignored), replicates=True, **columns
    )
    id_name = read.id_name or _labels(table, read)
    reasons = {name: why for name, why in {**read.left_out, **outcomes}.items() if name != id_name}
    if not features:
        read, redundant = without_redundant_numbers(read)
        reasons |= redundant
    if id_name is None and not used_columns(read):
        raise InputError(
            f"no column of {table.name} tells its rows apart. Name the columns that do as "
            f"features or as the id. {' '.join(selection.describe(reasons))}".strip()
        )
    typed = read.frame.with_columns(table.cells[id_name]) if id_name else read.frame
    merged, actions = merge_replicates(table, replace(read, frame=typed), id_name)
    check_sheets(table, actions)
    notes = [
        *(note for note in read.notes if note not in selection.describe(read.left_out)),
        describe_features(merged),
        *selection.describe(reasons),
    ]
    if len(merged) < len(table):
        notes.append(f"Replicates: {len(table):,} rows describe {len(merged):,} actions.")
    merged = replace(merged, notes=tuple(notes), left_out=reasons)
    return Screen(table, measured[0], typed, merged, actions, rewards)


def read_known(
    source: Any,
    reward: str | Sequence[str],
    *,
    id: str | None = None,
    features: Sequence[str] | None = None,
    **columns: Any,
) -> tuple[Screen, NDArray[np.float64]]:
    """Read a table of results as distinct actions, each with the mean of its rewards.

    If `reward` is a list of outcomes, the means have a column for each.
    """
    table = _read(source, reward, id, features)
    names = table.columns(reward)
    read = [read_rewards(table, name, limits=True) for name in names]
    known = np.all([each.known for each in read], axis=0)
    lacking, notes = np.flatnonzero(~known), [*table.notes]
    if 2 * len(lacking) > len(table):
        name = next(it for it, each in zip(names, read, strict=True) if not each.known[lacking[0]])
        raise InputError(
            f"{table.place(lacking[0], name)}: there is no reward here, nor in "
            "most rows. Give a table whose rewards are known."
        )
    if len(lacking):
        notes.append(f"Skipped rows without a reward: {listing(map(table.line, lacking), 5)}.")
        table = table.take(np.flatnonzero(known))
    if any(each.censored.any() for each in read):
        notes.append("A result at a limit, such as <5, is replayed as that limit.")
    table = replace(table, notes=tuple(notes))
    screen = read_screen(table, reward, id=id, features=features, **columns)
    totals = np.array([np.bincount(screen.actions, each.values[known]) for each in read])
    means = totals / np.bincount(screen.actions)
    return screen, means[0] if isinstance(reward, str) else means.T


def _read(
    source: Any, reward: str | Sequence[str], id: str | None, features: Sequence[str] | None
) -> Table:
    names = [*([reward] if isinstance(reward, str) else reward), id, *(features or ())]
    return read_table(source, [name for name in names if name], numbers=True)


def any_outcome(table: Table, names: Sequence[str]) -> Rewards:
    """Each row's first outcome that has a value, and whether any has failed or been started."""
    rewards, *others = (read_rewards(table, name, limits=True) for name in names)
    for other in others:
        rewards = rewards._replace(
            values=np.where(rewards.known, rewards.values, other.values),
            failed=rewards.failed | other.failed,
            started=rewards.started | other.started,
        )
    return rewards


def outcome_columns(
    table: Table, measured: Sequence[str], rewards: Rewards, ignored: set[str]
) -> dict[str, str]:
    """Columns that are only known after a test, and so would give its result away."""
    reasons: dict[str, str] = {}
    added = {*map(folded, added_columns(measured))}
    cells = table.cells.drop(ignored, strict=False)
    for reward in measured:
        about = re.compile(re.escape(folded(reward)) + _ABOUT_REWARD)
        reasons |= {
            name: f"about {reward}" for name in cells.columns if about.fullmatch(folded(name))
        }
    reasons |= {name: "an earlier prediction" for name in cells.columns if folded(name) in added}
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
    awaited = {c.name: why for c in rest if (why := _why_awaited(c, measured[0], rewards))}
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
    if used_columns(read):
        return None
    plain = (table.cells[name] for name in read.left_out)
    return next((c.name for c in plain if c.drop_nulls().n_unique() == len(table)), None)


def describe_features(read: Features) -> str:
    """The note that says what is learnt from."""
    sized = zip(read.category_names, read.levels, strict=True)
    used = [f"{name} (molecules)" for name in read.kinds.libraries]
    written = [it for it in read.kinds.proteins if it.site_names[0] not in it.columns]
    used += [f"{protein.columns[0]} (protein)" for protein in written]
    sites = {name for protein in written for name in protein.site_names}
    used += [
        f"{name} ({counted(len(levels), 'level')})" for name, levels in sized if name not in sites
    ]
    used += [f"{name} (numeric)" for name in read.number_names]
    ids = f" Ids: {read.id_name}." if read.id_name else ""
    return f"Features: {listing(used, 20) or 'none, so each row is learnt on its own'}.{ids}"
