"""What an empty cell of a log means. Leaving out rows that earned nothing inflates any policy."""

from numbers import Real
from typing import Any

import numpy as np

from manyarms import limits
from manyarms.errors import InputError
from manyarms.protocols import Bools, Floats
from manyarms.storage.tables import STATUSES
from manyarms.tables import Table, read_numbers, read_rewards
from manyarms.tables.table import as_text

SKIP = "skip"
_STANDARD_ERRORS = 4


def is_export(table: Table) -> bool:
    """Whether these are a campaign's decisions, whose `status` explains each empty reward."""
    status = table.find("status")
    return bool(
        status
        and table.find("decision")
        and as_text(table.cells[status]).is_in(STATUSES).all(ignore_nulls=False)
    )


def check_meaning(empty_reward: Any) -> None:
    number = isinstance(empty_reward, Real) and abs(float(empty_reward)) <= limits.MAGNITUDE
    if not number and empty_reward not in (None, SKIP):
        raise InputError(f"an empty reward must mean a number or 'skip', not {empty_reward!r:.60}")


def rewards_per_trial(
    table: Table, column: str, used: Bools, empty_reward: float | str | None
) -> tuple[Floats, list[str]]:
    """Each row's reward, or NaN if it is left out, and notes. Only rows in `used` need one."""
    read, notes = read_rewards(table, column), []
    rewards, empty = read.values, read.pending & used
    if table.find("trials"):
        rewards = rewards / np.fmax(read_numbers(table, "trials", blanks=True), 1)
    if is_export(table):
        status = as_text(table.cells[table.column("status")])
        pending = empty & (status == "pending").to_numpy()
        empty &= ~status.is_in(["failed", "retracted"]).to_numpy()
        ids = read_numbers(table, "decision")
        recent = used & (ids >= ids[pending].min(initial=np.inf))
        if (status == "defaulted").any() and recent.any():
            # In a window that was still open, clicks had come and the defaults had not.
            notes.append(f"Left out {recent.sum():,} decisions whose window was still open.")
            rewards, used = np.where(recent, np.nan, rewards), used & ~recent
            empty &= ~recent
        elif empty_reward is None and (read.known[recent].sum() == 0 or (rewards <= 0).any()):
            # They are the last ones, or else results of nothing are reported too.
            empty &= ~pending
    if empty_reward is None and empty.any():
        raise InputError(
            f"{table.place(empty.argmax(), column)} has no reward, like {empty.sum():,} of "
            f"{used.sum():,} rows in all. If they earned nothing, as with no click, give "
            "--empty-reward 0. If their rewards were lost by chance, give --empty-reward skip "
            "(in Python, empty_reward=)"
        )
    if empty_reward is not None and empty_reward != SKIP:
        rewards = np.where(empty, float(empty_reward), rewards)
    if lost := (np.isnan(rewards) & used).sum():
        notes.append(f"Left out {lost:,} rows with no reward, as if missing by chance.")
    return rewards, notes


def check_lost_by_chance(table: Table, column: str, used: Bools, rewards: Floats) -> None:
    """Refuse to leave out the rows with no propensity if they earned more or less than the rest.

    An export is exempt: its results that were never suggested have none.
    """
    earned = np.nan_to_num(rewards)
    if is_export(table) or not used.any():
        return
    kept, lost = earned[used], earned[~used]
    error = earned.std() * np.sqrt(1 / len(kept) + 1 / len(lost))
    # One odd row is many standard errors off, so leaving them out must also move the mean.
    moved = abs(kept.mean() - earned.mean()) > earned.std() / np.sqrt(len(earned))
    if moved and error and abs(kept.mean() - lost.mean()) > _STANDARD_ERRORS * error:
        raise InputError(
            f"{table.place(used.argmin(), column)} is empty, like {len(lost):,} rows in all. They "
            f"earned {lost.mean():.3g} on average and the others {kept.mean():.3g}, so leaving "
            "them out could mislead. Fill them in, or delete them if another policy chose them."
        )
