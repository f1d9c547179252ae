"""The work behind the campaign commands. It loads only when one of them runs."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms.campaign import Campaign, ConflictError, Decision
from manyarms.campaign.export import action_series
from manyarms.campaign.sheets import action_names, described
from manyarms.cli.console import note, print_json
from manyarms.cli.options import Columns
from manyarms.cli.plate import check_destination
from manyarms.errors import InputError
from manyarms.files import check_writable, replacing
from manyarms.models.adaptive import Adaptive
from manyarms.protocols import Space
from manyarms.screening.factors import read_factors
from manyarms.screening.screen import Screen, read_screen
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.storage import is_campaign
from manyarms.tables import csv_text, read_table, write_csv
from manyarms.tables.conditions import rows_where

_EFFECTS = {
    "recorded": "recorded",
    "late": "in place of a default",
    "corrected": "corrected",
    "repeat": "on file already",
    "empty": "still empty",
}


def start(
    path: Path, source: Path, columns: Columns, *, grid: bool, binary: bool, **options: Any
) -> None:
    """Create the campaign with the table's results in it, or leave no file."""
    check_writable(path)
    if path.exists():
        raise InputError(f"{path} exists already. Name a new file first, and then the table")
    keywords = columns.keywords() | {"reward": columns.reward or "reward"}
    if grid:
        factors = read_factors(source, **keywords)
        note(*factors.notes)
        Campaign.create(path, Grid(factors.levels), Adaptive(binary), **options).close()
    else:
        names = [keywords["reward"], keywords["id"], *(keywords["features"] or ())]
        table = read_table(source, [name for name in names if name], numbers=True)
        if not columns.reward and table.find("reward") is None:
            table = replace(table, cells=table.cells.with_columns(reward=pl.lit(None, pl.String)))
        screen = read_screen(table, **keywords)
        note(*screen.features.notes)
        features = replace(screen.features, frame=screen.features.frame.drop(screen.reward))
        campaign = Campaign.create(path, Catalogue(features), Adaptive(binary), **options)
        try:
            with campaign:
                _take_earlier(campaign, screen)
        except BaseException:
            path.unlink()
            raise
    note(f"Created {path}.")


def _take_earlier(campaign: Campaign, screen: Screen) -> None:
    space, given = campaign.space, np.flatnonzero(~screen.rewards.pending)
    if len(given):
        rewards = pl.Series(screen.rewards.values[given]).cast(pl.String).replace("NaN", "failed")
        cells = {"action": action_names(space, screen.actions[given]), "reward": rewards}
        table = replace(screen.table.take(given), cells=pl.DataFrame(cells))
        note(_counted(table.name, campaign.observe_table(table)))
    started = space.decode(
        np.setdiff1d(screen.actions[screen.rewards.started], screen.actions[given])
    )
    if started:
        campaign.choose_many(len(started), distinct=True, among=started)


def take_in(
    path: Path,
    files: Sequence[Path],
    reward: str,
    correct: bool,
    retract: Sequence[int],
    json: bool,
) -> None:
    """Observe all the files and retractions, or none."""
    if not files and not retract:
        raise InputError("name the campaign, and then the files of results")
    for file in filter(is_campaign, files):
        raise InputError(f"{file} is a campaign. Name the campaign first, and then the results")
    tables = [read_table(file, ["decision", reward]) for file in files]
    counts = []
    try:
        with Campaign.open(path) as campaign, campaign.transaction():
            for table in tables:
                note(*table.notes)
                effects = campaign.observe_table(table, reward=reward, correct=correct)
                counts.append((table.name, effects))
            if retract:
                counts.append(("Retractions", Counter(map(campaign.retract, retract))))
    except ConflictError as error:
        raise ConflictError(str(error).replace("(correct)", "(--correct)")) from None
    note(*(_counted(*each) for each in counts))
    if json:
        print_json({name: sum(effects[name] for _, effects in counts) for name in _EFFECTS})


def _counted(name: str, effects: Counter[str]) -> str:
    parts = [
        f"{effects[effect]:,} {words}" for effect, words in _EFFECTS.items() if effects[effect]
    ]
    return f"{name}: {', '.join(parts) or 'no rows'}."


def read_context(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InputError(f"--context must be JSON, such as '{{\"hour\": 9}}': {error}") from None


def eligible(space: Space, where: str | None) -> Any:
    """`among` for a SQL condition."""
    if where is None or not isinstance(space, Catalogue):
        return where
    return rows_where(where, space.table()).to_numpy()


def sheet(space: Space, decisions: list[Decision]) -> pl.DataFrame:
    """New decisions as rows to fill in."""
    frame = pl.DataFrame(
        [
            pl.Series("decision", [decision.id for decision in decisions]),
            action_series([decision.action for decision in decisions]),
            pl.Series("reward", [None] * len(decisions), pl.Float64),
        ]
    )
    return described(space, frame)


@dataclass(frozen=True)
class Output:
    """Where rows go: to a file, or to stdout as CSV or JSON."""

    path: Path | None
    separator: str
    json: bool

    def check(self, campaign: Path, *, to_fill_in: bool) -> None:
        """Refuse, before any decision is made, what could not be written or must not be lost."""
        if self.separator not in (",", ";", "\t", "|"):
            raise InputError(f"--separator must be one of , ; | or a tab, not {self.separator!r}")
        if self.path is None:
            return
        check_not_campaign(self.path)
        if to_fill_in:
            check_destination(self.path, "reward", [campaign])
        elif self.path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"--out writes CSV or Parquet. Name it {self.path.stem}.csv")

    def write(self, rows: pl.DataFrame) -> None:
        path, comma = self.path, self.separator == ";"
        if path is not None:
            if path.suffix.lower() == ".parquet":
                with replacing(path) as draft:
                    rows.write_parquet(draft)
            else:
                separator = "\t" if path.suffix.lower() == ".tsv" else self.separator
                write_csv(rows, path, separator, decimal_comma=comma)
            note(f"Wrote {len(rows):,} rows to {path}.")
        if self.json:
            print_json({"rows": rows.to_dicts()})
        elif path is None:
            print(csv_text(rows, self.separator, decimal_comma=comma), end="")


def check_not_campaign(path: Path) -> None:
    """Refuse a place for output that cannot be written, or that holds a campaign."""
    check_writable(path)
    if is_campaign(path):
        raise InputError(f"this would overwrite the campaign {path}. Give a new name")
