"""A table whose every outcome is known, as a problem for `backtest`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.library import is_library
from manyarms.screening.candidates import Candidates, ListedCandidates
from manyarms.screening.gathering import gather
from manyarms.screening.library import LibraryCandidates, open_for
from manyarms.screening.opening import keywords
from manyarms.screening.plate import observations
from manyarms.screening.screen import read_known
from manyarms.screening.seeking import seek
from manyarms.screening.setup import Setup
from manyarms.tables import read_rewards


class Replay(NamedTuple):
    candidates: Candidates
    outcomes: pl.DataFrame
    """Each action's mean results."""
    earlier: list[dict[str, Any]]
    """Results of related tasks, as the arguments of calls to `observe_many`."""


def open_replay(path: Path, setup: Setup, known: Sequence[str]) -> Replay:
    """The columns in goals and limits are hidden from the search, but for those in `known`."""
    library, table = (
        open_for(path, setup) if is_library(path) else (None, setup.read_candidates(path))
    )
    table, related = (table, {}) if setup.task is None else setup.task.present_rows(table)
    shown = table.columns(known)
    sought = seek(setup, table, shown)
    for name in {*shown} - {*sought.known}:
        raise InputError(f"--known {name}: no goal or limit reads it, so it is a feature as ever")
    if library is not None:
        return _of_library(LibraryCandidates(setup, sought, library, table, setup.ignore))
    screen, means = read_known(
        table, sought.outcomes, parent=setup.parent, **keywords(setup, table)
    )
    candidates = ListedCandidates(setup, sought, screen, None, related)
    candidates.own_results = ()
    earlier = observations(candidates, gather(candidates, [], {}))
    return Replay(candidates, pl.DataFrame(means, sought.outcomes, orient="row"), earlier)


def _of_library(candidates: LibraryCandidates) -> Replay:
    """Each row is an action, even one that repeats another."""
    library, names = candidates.library, candidates.table.columns(candidates.sought.outcomes)
    table = candidates.table = library.cells(np.arange(len(library)), names)
    outcomes = {}
    for name, outcome in zip(names, candidates.sought.outcomes, strict=True):
        rewards = read_rewards(table, name, limits=True)
        if not rewards.known.all():
            place = table.place(rewards.known.argmin(), name)
            raise InputError(f"{place}: there is no reward here. Index only rows that have one.")
        outcomes[outcome] = rewards.values
    return Replay(candidates, pl.DataFrame(outcomes), [])
