"""What `manyarms campaign status` says."""

import shlex
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from manyarms.addresses import Place, files_among
from manyarms.bandit.events import context_shape
from manyarms.bandit.inspecting import best_few
from manyarms.bandit.loop import Bandit
from manyarms.campaign import Campaign
from manyarms.campaign.predictions import predicted_rows
from manyarms.campaign.sheets import described
from manyarms.checks import whole_number
from manyarms.cli.campaign_steps import own_separator
from manyarms.cli.console import note, print_json
from manyarms.cli.outputs import LongTable, Report
from manyarms.tables.table import listing
from manyarms.wording import counted

_MOST_SHOWN, _BEST_SHOWN, _FRONT_SHOWN = 1000, 5, 12
_WIDEST_CELL, _NUMBERS_SHOWN = 100, 16


def show(
    path: Place,
    count: int | None,
    tolerance: float | None,
    batch: int | None,
    context: Any,
    report: Path | None,
    predictions: Path | None,
    force: bool,
    json: bool,
) -> None:
    count = None if count is None else whole_number("--best", count, 1, _MOST_SHOWN)
    batch = None if batch is None else whole_number("--batch", batch)
    page = None if report is None else Report(report, force, files_among(path))
    inputs = files_among(path, *filter(None, [report]))
    every_row = predictions and LongTable(predictions, "table of predictions", force, inputs)
    with Campaign.open(path) as campaign:
        counts, pending = campaign.status(), campaign.export(pending=True)["decision"]
        bandit, unavailable = campaign.snapshot(), campaign.unavailable or None
        separator = own_separator(campaign)
    answered = counts["observed"] + counts["defaulted"] + counts.get("partial", 0)
    informed = answered > counts.get("related", 0)
    has_front = len(bandit.goals) > 1
    count = count or (_FRONT_SHOWN if has_front else _BEST_SHOWN)
    found = _best(bandit, count, context, unavailable) if informed else None
    best = None if found is None else described(bandit.space, found, bandit.outcomes)
    asked = {"tolerance": tolerance, "batch": batch, "context": context, "exclude": unavailable}
    progress = bandit.progress(**asked) if informed else None
    if every_row:
        every_row.save(predicted_rows(bandit, context), separator, separator == ";")
    if page is not None:
        from manyarms.report import write_report

        command = shlex.join(["manyarms", "campaign", "status", str(path), "--report", str(report)])
        with page.writing() as draft:
            write_report(bandit, draft, command=command, **asked)
        note(f"Wrote {report}.")
    if json:
        print_json(
            counts
            | {
                "pending_decisions": pending.head(_MOST_SHOWN).to_list(),
                "best": None if best is None else best.to_dicts(),
                "progress": progress and asdict(progress),
            }
        )
        return
    shown = (f"{name}: {n:,}" for name, n in counts.items() if n or name == "decisions")
    print(f"{', '.join(shown).capitalize()}.")
    if len(pending):
        print(f"Pending decisions: {listing(pending)}.")
    if found is not None and best is not None:
        # Only an exact model's percentages hold.
        intervals = "90% intervals" if bandit.model.exact else "rough intervals"
        local = " that a local search found" if "local" in best["search"] else ""
        title, whose = ("The predicted front" if has_front else "Best actions"), "mean reward"
        print(f"{title}{local}, with {intervals} for their {whose if bandit.plain else 'means'}:")
        unshown = [it.name for it in best if it.name == "chance_best" and it.has_nulls()]
        action = best.get_column("action", default=None)
        if action is not None and any(map(action.equals, best.drop("action"))):  # an id says it
            unshown.append("action")
        own = best.drop(found.columns, strict=False)
        surplus = _surplus(own, {*bandit.space.schema.number_names})
        print(_aligned(best.drop("search", *unshown, *surplus)))
        if surplus:
            print(f"  and {counted(len(surplus), 'more column')} of numbers; see --json")
    if not (informed and has_front):
        print(progress or "There are no results" + " of its own" * bool(answered) + " yet.")
    elif tolerance is not None:
        print("With several goals there is no advice on whether to go on.")


def _best(bandit: Bandit, count: int, context: Any, exclude: Any) -> pl.DataFrame | None:
    if context is None and context_shape(bandit).needed:
        note("The best action depends on the context. Give one with --context.")
        return None
    return best_few(bandit, count, context, exclude)


def _surplus(own: pl.DataFrame, features: Collection[str]) -> list[str]:
    """The actions' numeric columns that a screen has no room for. Features get room first."""
    numeric = [column.name for column in own if column.dtype.is_numeric()]
    return sorted(numeric, key=lambda name: name not in features)[_NUMBERS_SHOWN:]


def _aligned(frame: pl.DataFrame) -> str:
    def text(cell: object) -> str:
        whole = f"{cell:.4g}" if isinstance(cell, float) else "" if cell is None else str(cell)
        return whole if len(whole) <= _WIDEST_CELL else f"{whole[:_WIDEST_CELL]}…"

    columns = [[column.name, *map(text, column)] for column in frame]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join(f"  {'  '.join(row)}".rstrip() for row in zip(*padded, strict=True))
