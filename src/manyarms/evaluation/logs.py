"""Any log as checked columns."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from manyarms.addresses import Address
from manyarms.bandit.inspecting import known_column
from manyarms.campaign.campaign import Campaign
from manyarms.campaign.candidates import CandidateSets
from manyarms.campaign.export import CONTEXT, outcome_column
from manyarms.errors import InputError
from manyarms.evaluation import candidates, missing
from manyarms.evaluation.candidates import Candidates, name_of
from manyarms.protocols import Floats, Ints
from manyarms.storage import is_campaign
from manyarms.tables import Table, read_chances, read_table
from manyarms.tables.columns import typed
from manyarms.tables.table import as_text, first, folded

_USUAL_NAMES = {
    "action": ("action", "item_id", "item", "arm"),
    "reward": ("reward", "click"),
    "propensity": ("propensity", "propensity_score", "pscore"),
}
_SLOT_NAME = re.compile(r"(context_)?(slot|position|pos)(_?(id|index|number))?")
_BINS = 8
_OFFERED = " offered"


@dataclass(frozen=True)
class Reading:
    """What the caller of `evaluate` said of the log. None leaves it to the defaults."""

    action: str | None
    reward: str | None
    propensity: str | None
    context: str | list[str] | None
    slot: str | None
    candidates: str | None
    empty_reward: float | str | None
    sheet: str | None
    encoding: str | None


@dataclass(frozen=True)
class Log:
    """The rows that have a reward and a propensity."""

    table: Table
    names: list[str]
    """The distinct actions, as text."""
    actions: Ints
    """Each row's position in `names`."""
    rewards: Floats
    propensities: Floats
    contexts: pl.DataFrame
    notes: tuple[str, ...]
    action_column: str
    slot_column: str | None
    from_campaign: bool
    """Whether a campaign wrote it, so that slots count from 0 and single choices have none."""
    candidates: Candidates
    campaign: Campaign | None = None
    """The one that it was read from."""

    @property
    def unplayed(self) -> int:
        """The code that all actions share which the log never played."""
        return len(self.names)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def codes(self, names: Iterable[str]) -> Ints:
        """Each name's position in `names`, or `unplayed`."""
        return np.fromiter(map(self._codes.get, names, repeat(self.unplayed)), np.int64)

    @cached_property
    def candidate_codes(self) -> Ints:
        return self.codes(self.candidates.names)

    def context_codes(self) -> list[Ints]:
        """Each context column as categories. Numbers with many values go in bins of equal count."""
        codes = []
        for column in self.contexts:
            ranks = column.rank("dense").fill_null(0).to_numpy().astype(np.int64)
            if column.dtype.is_numeric() and ranks.max() > 3 * _BINS:
                ranks = np.searchsorted(np.quantile(ranks, np.arange(1, _BINS) / _BINS), ranks)
            codes.append(ranks)
        return codes


@contextmanager
def opened(source: Any, reading: Reading) -> Iterator[Log]:
    """A campaign's file stays open for its candidates, which are read as they are needed."""
    missing.check_meaning(reading.empty_reward)
    if isinstance(source, str | os.PathLike | Address) and is_campaign(source):
        with Campaign.open(source) as campaign:
            yield _of_campaign(campaign, reading)
    elif isinstance(source, Campaign):
        yield _of_campaign(source, reading)
    else:
        names = (it for role, usual in _USUAL_NAMES.items() for it in (vars(reading)[role], *usual))
        table = read_table(
            source, [*filter(None, names)], sheet=reading.sheet, encoding=reading.encoding
        )
        yield _of_table(table, reading)


def _with_goal_as_reward(campaign: Campaign, frame: pl.DataFrame) -> pl.DataFrame:
    """An export in which the reward is the value of the campaign's goal."""
    bandit = campaign.snapshot(results=False)
    assert bandit.aims is not None
    if len(bandit.goals) > 1:
        raise InputError(
            f"{campaign.path} has several goals, so no one reward. Export it, and name the column "
            "to evaluate as the reward"
        )
    frame = frame.filter("suggested")
    rows = bandit.space.encode(frame["action"].to_list())
    values = {name: frame[outcome_column(name)] for name in bandit.outcomes}
    known = (name for name in bandit.aims.names if name not in values)
    values |= {name: known_column(bandit, name, rows) for name in known}
    reward = bandit.aims.values(pl.DataFrame(values))[:, 0]
    if (frame["trials"] > 1).any() and not bandit.plain:
        raise InputError(f"{campaign.path} has totals over trials, which its goal cannot value")
    return frame.with_columns(reward=pl.Series(reward, nan_to_null=True))


def _of_campaign(campaign: Campaign, reading: Reading) -> Log:
    if reading.candidates is not None:
        raise InputError(f"{campaign.path} has its own record of candidates, so name no column")
    now, (frame, offered) = time.time(), campaign.exported()
    frame = frame.with_columns(offered.alias(_OFFERED))
    if campaign.settings.options["goals"]:
        frame = _with_goal_as_reward(campaign, frame)
    usable = frame["suggested"] & frame["propensity"].is_not_null()
    if not usable.any():
        raise InputError(
            f"{campaign.path} has no decision with a propensity. They are logged when actions "
            "can repeat, in a catalogue or a grid, and are drawn at random. A batch on ranges or "
            "for several goals is planned instead, unless the rule is Thompson()"
        )
    notes = []
    if (window := campaign.settings.window) is not None:
        # Clicks come before their window closes and defaults after, so open ones would be biased.
        closed = frame["time"].dt.epoch("us") / 1e6 <= now - window
        if waiting := (usable & ~closed).sum():
            notes.append(f"Left out {waiting:,} decisions whose window is still open.")
        usable &= closed
    if reading.empty_reward is None:  # a campaign in which silence means something has a window
        reading = replace(reading, empty_reward=missing.SKIP)
    table = Table(frame, str(campaign.path), frame["decision"].to_numpy(), notes=tuple(notes))
    return _of_table(table.take(np.flatnonzero(usable.fill_null(False))), reading, campaign)


def _of_table(table: Table, reading: Reading, campaign: Campaign | None = None) -> Log:
    action, reward, propensity = (_column(table, role, reading) for role in _USUAL_NAMES)
    chances = read_chances(table, propensity, blanks=True)
    for row in np.flatnonzero((chances < 1e-100) | (chances > 1))[:1]:
        raise InputError(
            f"{table.place(row, propensity)}: {chances[row]:g} is not a propensity. "
            "Give the chance that the action had, above 0 and at most 1"
        )
    weighted = ~np.isnan(chances)
    rewards, notes = missing.rewards_per_trial(table, reward, weighted, reading.empty_reward)
    notes = [*table.notes, *notes]
    if unweighted := (~weighted).sum():
        missing.check_lost_by_chance(table, propensity, weighted, rewards)
        notes.append(f"Left out {unweighted:,} rows with no propensity, as if missing by chance.")
    kept = np.flatnonzero(~np.isnan(rewards + chances))
    if not len(kept):
        raise InputError(" ".join([f"{table.name} has no row with a reward to evaluate.", *notes]))
    table = table.take(kept) if len(kept) < len(table) else table
    texts, own = _texts(table.cells[action]), missing.is_export(table)
    column = None if campaign else candidates.column_of(table, reading.candidates)
    if campaign:
        sets = CandidateSets(campaign.session, table.cells["decision"], table.cells[_OFFERED])
        offered = candidates.of_campaign(sets)
    else:
        played = table.cells[action].filter(texts.is_first_distinct())
        offered = candidates.of_table(table, column, played)
    if own and (features := table.find("features")):
        texts = candidates.played_records(offered, texts, as_text(table.cells[features]))
    if texts.has_nulls():
        raise InputError(f"{table.place(first(texts.is_null()), action)}: the action is missing")
    names = texts.unique(maintain_order=True)
    codes = texts.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    slot = _slot_column(table, reading.slot)
    columns = rewards[kept], chances[kept], _contexts(table, reading.context, slot, reward)
    listed = names.to_list()
    if isinstance(table.cells[action].dtype, pl.Struct):
        listed = [name_of(json.loads(name)) for name in listed]
    log = Log(table, listed, codes, *columns, tuple(notes), action, slot, own, offered, campaign)
    if column is not None and not own:
        _check_offered(log, column)
    return log


def _check_offered(log: Log, column: str) -> None:
    """Ids that are spelt in two ways would otherwise look like a policy that is not covered."""
    for number, rows in enumerate(rows_by_group(log.candidates.of_row)):
        places, all_but, records = log.candidates.offered(number)
        codes = np.append(log.candidate_codes[places], log.codes(records))
        for row in rows[np.isin(log.actions[rows], codes) == all_but][:1]:
            raise InputError(
                f"{log.table.place(row, column)}: the action {log.names[log.actions[row]]!r:.60} "
                "is not one of its row's candidates. List it there too, spelt in the same way"
            )


def groups_of(keys: pl.DataFrame, count: int) -> tuple[Ints, Ints]:
    """The first of each distinct row of keys, in order, and each row's position among those."""
    hashes = keys.hash_rows().to_numpy() if keys.width else np.zeros(count)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    order = firsts.argsort()
    return firsts[order], order.argsort()[groups]


def rows_by_group(groups: Ints) -> list[Ints]:
    return np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum()[:-1])


def _column(table: Table, role: str, reading: Reading) -> str:
    usual = filter(None, map(table.find, _USUAL_NAMES[role]))
    return table.column(getattr(reading, role) or next(usual, role))


def _slot_column(table: Table, name: str | None) -> str | None:
    """The column that is named, or else `slot`, or else the only one with a name like it."""
    if name := name or table.find("slot"):
        return table.column(name)
    alike = [name for name in table.cells.columns if _SLOT_NAME.fullmatch(folded(name))]
    return alike[0] if len(alike) == 1 else None


def _texts(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Struct):
        return column.struct.json_encode()
    if column.dtype == pl.Object:
        return pl.Series([None if it is None else name_of(it) for it in column], dtype=pl.String)
    return as_text(column)


def _contexts(table: Table, context: Any, slot: str | None, reward: str) -> pl.DataFrame:
    if context is None:
        context = [
            column.name
            for column in table.cells
            if (
                column.name == slot
                or folded(column.name) == "context"
                or folded(column.name).startswith(CONTEXT)
            )
            and column.count()
        ]
    names = table.columns(context)
    if reward in names:
        raise InputError(f"{reward!r} is the reward, so it cannot be part of the context")
    frame = typed(replace(table, cells=table.cells.select(names)))[0]
    return pl.DataFrame([part for column in frame for part in _parts(column)])


def _parts(column: pl.Series) -> list[pl.Series]:
    """A column of dicts or of lists as a column for each of their parts."""
    if isinstance(column.dtype, pl.Struct):
        return column.struct.unnest().get_columns()
    if not column.dtype.is_nested():
        return [column]
    lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
    places = range(len(lists[0]) if lists[0] is not None else 0)
    return [lists.list.get(at, null_on_oob=True).alias(f"{column.name}_{at}") for at in places]
