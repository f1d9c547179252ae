"""The work behind the campaign commands. It loads only when one of them runs."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms.campaign import Campaign, ConflictError, Decision
from manyarms.campaign.export import action_series
from manyarms.campaign.sheets import described
from manyarms.cli.console import note, print_json
from manyarms.cli.options import Columns, Reading
from manyarms.cli.outputs import Destination, RowsKind, RowsOutput
from manyarms.errors import InputError
from manyarms.models.adaptive import Adaptive
from manyarms.protocols import Space
from manyarms.screening.factors import read_factors
from manyarms.screening.learnable import RANDOM, describe_useless, is_blind
from manyarms.screening.locating import whole_numbers
from manyarms.screening.observing import Observer
from manyarms.screening.opening import keywords
from manyarms.screening.screen import Screen, read_screen
from manyarms.spaces.catalogue import Catalogue
from manyarms.storage import is_campaign
from manyarms.tables import Table
from manyarms.tables.conditions import rows_where

_EFFECTS = {
    "recorded": "recorded",
    "late": "in place of a default",
    "corrected": "corrected",
    "repeat": "on file already",
    "empty": "still empty",
}


@contextmanager
def new_campaign(path: Path, kind: str | None, force: bool, source: Path) -> Iterator[Path]:
    """Yield a path at which to make a campaign, which then appears at `path` whole."""
    with Destination(path, kind, force, [source]).writing() as draft:
        yield draft
        # A journal that a crash left under this name would be played into the new file.
        Path(f"{path.resolve()}-journal").unlink(missing_ok=True)


def start(
    path: Path,
    source: Path,
    columns: Columns,
    reading: Reading,
    *,
    grid: bool,
    binary: bool,
    force: bool,
    **options: Any,
) -> None:
    """Create the campaign with the table's results in it, or leave no file."""
    named, reward = columns.reward, columns.reward or "reward"
    setup = replace(columns, reward=reward).setup(reading, grid=grid)
    with new_campaign(path, None, force, source) as draft:
        table, screen = setup.read_candidates(source), None
        if grid:
            factors = read_factors(table, reward, **keywords(setup, table))
            note(*factors.notes)
            space: Space = factors.grid()
        else:
            if not named and table.find("reward") is None:
                cells = table.cells.with_columns(reward=pl.lit(None, pl.String))
                table = replace(table, cells=cells)
            screen = read_screen(table, reward, **keywords(setup, table))
            note(*screen.features.notes)
            frame = screen.features.frame.drop(screen.reward)
            space = Catalogue(replace(screen.features, frame=frame))
        if options["once"]:
            note(*describe_useless(space.schema, screen.features.id_name if screen else None))
        with Campaign.create(draft, space, Adaptive(binary), **options) as campaign:
            if screen is not None:
                _take_earlier(campaign, screen)
    note(f"Created {path}.")


def _take_earlier(campaign: Campaign, screen: Screen) -> None:
    space, given = campaign.space, np.flatnonzero(~screen.rewards.pending)
    if len(given):
        observer, actions = Observer(campaign.session, screen.reward), screen.actions[given]
        effects = observer.observe([screen.table], space.decode(actions))[0]
        del effects["empty"]
        note(_counted(screen.table.name, effects))
    started = space.decode(
        np.setdiff1d(screen.actions[screen.rewards.started], screen.actions[given])
    )
    if started:
        campaign.choose_many(len(started), distinct=True, among=started)


def take_in(
    path: Path,
    files: Sequence[Path],
    reading: Reading,
    retract: Sequence[int],
    json: bool,
    **options: Any,
) -> None:
    """Observe all the files and retractions, or none."""
    if not files and not retract:
        raise InputError("name the campaign, and then the files of results")
    for file in filter(is_campaign, files):
        raise InputError(f"{file} is a campaign. Name the campaign first, and then the results")
    tables = reading.results(files, "decision", options["reward"])
    note(*(line for table in tables for line in table.notes))
    counts = []
    try:
        with Campaign.open(path) as campaign, campaign.transaction():
            if tables:
                effects = Observer(campaign.session, **options).observe(tables)
                counts += [*zip((table.name for table in tables), effects, strict=True)]
            if retract:
                counts.append(("Retractions", Counter(map(campaign.retract, retract))))
    except ConflictError as error:
        remedy = "(--correct). If it is a replicate, give it no decision, and add --new"
        raise ConflictError(str(error).replace("(correct)", remedy)) from None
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


def _exported_again(path: Path, old: Table) -> pl.DataFrame:
    """The decisions of an earlier sheet or export. Those that it shows as pending stay so."""
    ids = pl.DataFrame({"decision": whole_numbers(old, "decision")})
    with Campaign.open(path) as campaign:
        known = ids.join(campaign.export(), "decision", maintain_order="left")
        rows = described(campaign.space, known)
    if "status" not in old.cells.columns or len(rows) != len(old):
        return rows
    was_pending = old.cells["status"].cast(pl.String) == "pending"
    return rows.with_columns(
        status=pl.when(was_pending).then(pl.lit("pending")).otherwise("status")
    )


class Output:
    """Where a campaign's rows go. Making one refuses a bad place, before any decision is made."""

    def __init__(
        self,
        campaign: Path,
        path: Path | None,
        force: bool,
        separator: str,
        json: bool,
        *,
        to_fill_in: bool,
    ) -> None:
        if separator not in (",", ";", "\t", "|"):
            raise InputError(f"--separator must be one of , ; | or a tab, not {separator!r}")
        columns, rewritten = ["decision", "action", "reward"], partial(_exported_again, campaign)
        kind = RowsKind("export", [*columns, "status"], (), rewritten)
        if to_fill_in:
            kind = RowsKind("sheet of decisions", columns, ["reward"], rewritten)
        self.file = RowsOutput(path, kind, force, [campaign])
        self._separator, self._json = separator, json

    def save(self, rows: pl.DataFrame) -> bool:
        """Write the file, and say whether there is one."""
        return self.file.save(rows, self._separator, self._separator == ";")

    def show(self, rows: pl.DataFrame, *, saved: bool) -> None:
        if self._json:
            print_json({"rows": rows.to_dicts()})
        elif not saved:
            self.file.print(rows, self._separator)


def decide(path: Path, size: int, where: str | None, output: Output, **options: Any) -> None:
    """Make decisions and hand them out. If their file cannot be written, none is made."""
    with Campaign.open(path) as campaign, ExitStack() as undo:
        campaign.settle()
        space = campaign.space
        among = eligible(space, where)
        with campaign.transaction():
            rows = sheet(campaign.space, campaign.choose_many(size, among=among, **options))
            if saved := output.save(rows):
                undo.callback(output.file.remove)
        undo.pop_all()
        if campaign.settings.options["once"] and is_blind(space.schema):
            note(RANDOM)
    output.show(rows, saved=saved)
