"""The work behind the campaign commands. It loads only when one of them runs."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import polars as pl

from manyarms.addresses import Address, Place, files_among
from manyarms.campaign import Campaign, ConflictError, Decision
from manyarms.campaign.export import action_series, outcome_column
from manyarms.campaign.locating import whole_numbers
from manyarms.campaign.observing import Observer
from manyarms.campaign.sheets import described
from manyarms.cli.console import note, print_json
from manyarms.cli.options import Reading
from manyarms.cli.outputs import Destination, RowsKind, RowsOutput
from manyarms.errors import InputError
from manyarms.screening.learnable import RANDOM, is_blind
from manyarms.spaces.catalogue import Catalogue
from manyarms.storage import copy, is_campaign, is_taken
from manyarms.storage.errors import exists
from manyarms.tables import Table

SEMICOLONS = "table_has_semicolons"
_EFFECTS = {
    "recorded": "recorded",
    "related": "unlike every candidate, so recorded as related data",
    "late": "in place of a default",
    "corrected": "corrected",
    "repeat": "on file already",
    "erased": "ignored, since their users were erased",
    "empty": "still empty",
}


@contextmanager
def new_campaign(path: Place, kind: str | None, force: bool, *sources: Path) -> Iterator[Path]:
    """Yield a path at which to make a campaign, which then appears at `path` whole."""
    if isinstance(path, Address):
        if is_taken(path):
            raise exists(path)
        with TemporaryDirectory() as folder:
            yield (draft := Path(folder, "draft.campaign"))
            copy(draft, path)
        return
    with Destination(path, kind, force, sources).writing() as draft:
        yield draft
        # A journal that a crash left under this name would be played into the new file.
        Path(f"{path.resolve()}-journal").unlink(missing_ok=True)


def take_in(
    path: Place,
    files: Sequence[Path],
    reading: Reading,
    retract: Sequence[int],
    outcome: str | None,
    json: bool,
    **options: Any,
) -> None:
    """Observe all the files and retractions, or none."""
    if not files and not retract:
        raise InputError("name the campaign, and then the files of results")
    for file in filter(is_campaign, files):
        raise InputError(f"{file} is a campaign. Name the campaign first, and then the results")
    if outcome is not None and not retract:
        raise InputError("--outcome goes with --retract")
    counts = []
    try:
        with Campaign.open(path) as campaign:
            names = map(outcome_column, campaign.settings.outcomes)
            tables = reading.results(files, *dict.fromkeys(["decision", options["reward"], *names]))
            note(*(line for table in tables for line in table.notes))
            with campaign.transaction():
                if tables:
                    effects = Observer(campaign.session, **options).observe(tables)
                    counts += [*zip((table.name for table in tables), effects, strict=True)]
                if retract:
                    undone = (campaign.retract(id, outcome=outcome) for id in retract)
                    counts.append(("Retractions", Counter(undone)))
    except ConflictError as error:
        remedy = "(--correct). If it is a replicate, give it no decision, and add --new"
        raise ConflictError(str(error).replace("(correct)", remedy)) from None
    note(*(counted_effects(*each) for each in counts))
    if json:
        print_json({name: sum(effects[name] for _, effects in counts) for name in _EFFECTS})


def counted_effects(name: str, effects: Counter[str]) -> str:
    parts = [
        f"{effects[effect]:,} {words}" for effect, words in _EFFECTS.items() if effects[effect]
    ]
    return f"{name}: {', '.join(parts) or 'no rows'}."


def read_context(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InputError(f"--context must be JSON, such as '{{\"hour\": 9}}': {error}") from None


def exported(campaign: Campaign, frame: pl.DataFrame) -> pl.DataFrame:
    """Decisions with their actions' own columns."""
    return described(campaign.space, frame, campaign.settings.outcomes)


def sheet(campaign: Campaign, decisions: list[Decision]) -> pl.DataFrame:
    """New decisions as rows to fill in."""
    names = map(outcome_column, campaign.settings.outcomes)
    frame = pl.DataFrame(
        [
            pl.Series("decision", [decision.id for decision in decisions]),
            action_series([decision.action for decision in decisions]),
            *(pl.Series(name, [None] * len(decisions), pl.Float64) for name in names),
        ]
    )
    return exported(campaign, frame)


def _exported_again(campaign: Campaign, old: Table) -> pl.DataFrame:
    """The decisions of an earlier sheet or export. Those that it shows as pending stay so."""
    ids = pl.DataFrame({"decision": whole_numbers(old, "decision")})
    rows = exported(campaign, ids.join(campaign.export(), "decision", maintain_order="left"))
    if "status" not in old.cells.columns or len(rows) != len(old):
        return rows
    was = old.cells["status"].cast(pl.String)
    return rows.with_columns(
        status=pl.when(was.is_in(["pending", "partial"])).then(was).otherwise("status")
    )


def own_separator(campaign: Campaign) -> str:
    """The one that the spreadsheet which saved the campaign's table needs."""
    return ";" if campaign.metadata.get(SEMICOLONS) else ","


class Output:
    """Where a campaign's rows go. Making one refuses a bad place, before any decision is made."""

    def __init__(
        self,
        campaign: Campaign,
        path: Path | None,
        force: bool,
        separator: str | None,
        json: bool,
        *,
        to_fill_in: bool,
    ) -> None:
        if separator not in (None, ",", ";", "\t", "|"):
            raise InputError(f"--separator must be one of , ; | or a tab, not {separator!r}")
        outcomes = [*map(outcome_column, campaign.settings.outcomes)]
        columns, rewritten = ["decision", "action", *outcomes], partial(_exported_again, campaign)
        kind = RowsKind("export", [*columns, "status"], (), rewritten)
        if to_fill_in:
            kind = RowsKind("sheet of decisions", columns, outcomes, rewritten)
        self.file = RowsOutput(path, kind, force, files_among(campaign.path))
        self._printed, self._json = separator or ",", json
        self._saved = separator or (own_separator(campaign) if to_fill_in and path else ",")

    def save(self, rows: pl.DataFrame) -> bool:
        """Write the file, and say whether there is one."""
        return self.file.save(rows, self._saved, self._saved == ";")

    def show(self, rows: pl.DataFrame, *, saved: bool) -> None:
        if self._json:
            print_json({"rows": rows.to_dicts()})
        elif not saved:
            self.file.print(rows, self._printed)


def decide(
    campaign: Campaign, size: int, where: str | None, output: Output, **options: Any
) -> None:
    """Make decisions and hand them out. If their file cannot be written, none is made."""
    campaign.settle()
    space, among = campaign.space, cast(Any, where)
    if where is not None and isinstance(space, Catalogue):
        among = space.meeting(where)
    with ExitStack() as undo:
        with campaign.transaction():
            rows = sheet(campaign, campaign.choose_many(size, among=among, **options))
            if saved := output.save(rows):
                undo.callback(output.file.remove)
        undo.pop_all()
    if campaign.settings.options["once"] and is_blind(space.schema):
        note(RANDOM)
    output.show(rows, saved=saved)
