"""`manyarms campaign`: an experiment whose every decision and reward is kept on disk."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from manyarms.addresses import files_among, place_of
from manyarms.cli.options import (
    COLUMNS,
    READING,
    SITES,
    Columns,
    Flag,
    Force,
    Names,
    OutcomeBounds,
    Reading,
    RuleText,
    Same,
    Sites,
    TablePath,
    Texts,
    expanded,
    pairs,
    read_rule,
    split_names,
)

app = App(name="campaign")

CampaignPath = Annotated[
    str, Parameter(help="The campaign's file, or postgresql://user@host/database#name.")
]
_Context = Annotated[str | None, Parameter(help="The context as JSON, such as '{\"hour\": 9}'.")]
_Separator = Annotated[
    str | None,
    Parameter(
        help="With ';', numbers get decimal commas too. By default a comma, but a sheet in a file "
        "has ';' if the campaign's table had."
    ),
]


@app.command(sort_key=0)
def init(
    campaign: CampaignPath,
    table: TablePath | None = None,
    /,
    *,
    once: Flag = False,
    repeat: Flag = False,
    columns: Columns = COLUMNS,
    variants: Sites = SITES,
    reading: Reading = READING,
    grid: Flag = False,
    where: str | None = None,
    bounds: OutcomeBounds = (),
    binary: Flag = False,
    window: float | None = None,
    no_window: Flag = False,
    default_reward: Annotated[Texts, Parameter(allow_leading_hyphen=True)] = (),
    rule: RuleText = None,
    horizon: int | None = None,
    half_life: float | None = None,
    propensity_draws: int = 100,
    seed: int | None = None,
    force: Force = False,
) -> None:
    """Start a campaign on the rows of TABLE, with any results that it has.

    With no --goal, results go in a column called reward.

    Args:
        once: Test each row at most once, as in a screen.
        repeat: Rows may be chosen again and again, as in a shop.
        grid: TABLE lists each factor's levels in a column, or its range as 20..80.
        where: A SQL condition that a grid's combinations must always meet, such as "a + b = 100".
        binary: Rewards are 0 or 1. This needs --window or --no-window.
        window: Seconds after which an unanswered decision gets the default reward.
        no_window: Every reward will be reported, zeros included.
        default_reward: What a decision earns when its window closes; by default, 0. With several
            outcomes write NAME=VALUE, and one that is left out stays missing.
        horizon: The planned number of decisions.
        half_life: The number of results after which an old one counts for half.
        propensity_draws: The draws behind each logged propensity; 0 logs none.
        seed: Makes the choices repeatable.
    """
    from manyarms.cli.campaign_start import start
    from manyarms.errors import InputError

    if once == repeat:
        raise InputError(
            "give either --once, to test each row at most once, or --repeat, to let rows come again"
        )
    if window is not None and no_window:
        raise InputError("give --window or --no-window, not both")
    if binary and window is None and not no_window:
        raise InputError(
            "with --binary, say what silence means: --window SECONDS counts a decision that is "
            "unanswered for so long as a 0, and --no-window waits for every 0 to be reported"
        )
    start(
        place_of(campaign), table, columns, variants, reading, grid=grid, where=where, seed=seed,
        bounds=bounds, default_reward=default_reward, binary=binary, force=force, once=once,
        window=window, horizon=horizon, half_life=half_life, propensity_draws=propensity_draws,
        rule=read_rule(rule),
    )  # fmt: skip


@app.command(sort_key=1)
def choose(
    campaign: CampaignPath,
    /,
    *,
    batch: int = 1,
    where: str | None = None,
    distinct: Flag = False,
    same: Same = (),
    context: _Context = None,
    out: Path | None = None,
    force: Force = False,
    separator: _Separator = None,
    json: Flag = False,
) -> None:
    """Make decisions, and print them as CSV with empty columns for the results.

    Args:
        batch: How many decisions to make.
        where: A SQL condition that the rows must meet, such as "temp <= 80".
        distinct: Forbid repeats within the batch.
        out: Write the rows to this CSV file.
        json: Print one JSON object.
    """
    from manyarms.campaign import Campaign
    from manyarms.checks import whole_number
    from manyarms.cli import campaign_steps as steps

    size, given = whole_number("--batch", batch), steps.read_context(context)
    options = {"distinct": distinct, "context": given, "same": split_names(same) or None}
    with Campaign.open(campaign) as opened:
        output = steps.Output(opened, out, force, separator, json, to_fill_in=True)
        steps.decide(opened, size, where, output, **options)


@app.command(sort_key=2)
def observe(
    campaign: CampaignPath,
    /,
    *results: Path,
    reward: str = "reward",
    reading: Reading = READING,
    correct: Flag = False,
    new: Flag = False,
    ignore: Names = (),
    task: str | None = None,
    retract: Annotated[
        tuple[int, ...], Parameter(negative=(), show_default=False, consume_multiple=True)
    ] = (),
    outcome: str | None = None,
    json: Flag = False,
) -> None:
    """Take in files from `choose`, whole or partly filled. Handing one in again is harmless.

    Args:
        results: Files with a decision column, and one for the reward or each outcome. An empty
            cell stays pending, `failed` marks
            a failure, and a row without a decision is a result that was not suggested.
        reward: The name of the reward column.
        correct: Let these rewards replace different ones on file.
        new: Count rows that nothing tells from a result on file as replicates of it.
        ignore: Columns that look like factors which the campaign lacks, but are none, as A,B.
        task: COLUMN=VALUE, such as substrate=new. Results with another value are related data.
        retract: Decisions whose results are to be unlearnt.
        outcome: The only outcome that --retract unlearns.
        json: Print one JSON object.
    """
    from manyarms.cli.campaign_steps import take_in
    from manyarms.screening.tasks import Task

    tasks = pairs("--task", filter(None, [task]), "substrate=new").items()
    take_in(
        place_of(campaign),
        expanded(results),
        reading,
        retract,
        outcome,
        json,
        reward=reward,
        correct=correct,
        new=new,
        ignore=split_names(ignore),
        task=next((Task(*pair) for pair in tasks), None),
    )


@app.command(sort_key=3)
def status(
    campaign: CampaignPath,
    /,
    *,
    best: int | None = None,
    tolerance: float | None = None,
    batch: int | None = None,
    context: _Context = None,
    report: Path | None = None,
    predictions: Path | None = None,
    force: Force = False,
    json: Flag = False,
) -> None:
    """Show what is pending, the best actions, and the progress so far.

    Args:
        best: How many of the best actions to show. By default 5, or 12 of a front.
        tolerance: Say whether to go on, given that a gain of this size or less does not matter.
        batch: How many tests that advice looks ahead. By default, the last batch or a third of
            the results.
        report: Write a report to this HTML file.
        predictions: Write every row to this CSV file, tested or not, with what is expected of it.
        json: Print one JSON object.
    """
    from manyarms.cli.campaign_status import show
    from manyarms.cli.campaign_steps import read_context

    place, given = place_of(campaign), read_context(context)
    show(place, best, tolerance, batch, given, report, predictions, force, json)


@app.command(sort_key=4)
def export(
    campaign: CampaignPath,
    /,
    *,
    pending: Flag = False,
    candidates: Flag = False,
    out: Path | None = None,
    force: Force = False,
    separator: _Separator = None,
    json: Flag = False,
) -> None:
    """Print every decision with its reward, propensity and context, as CSV.

    Args:
        pending: Only the decisions that await a reward, ready to be filled in.
        candidates: Add a column of what each was chosen from, which `evaluate` reads.
        out: Write to this CSV or Parquet file.
        json: Print one JSON object.
    """
    from manyarms.campaign import Campaign
    from manyarms.campaign.export import with_candidates
    from manyarms.cli.campaign_steps import Output, exported
    from manyarms.cli.console import note
    from manyarms.wording import counted

    with Campaign.open(campaign) as opened:
        output = Output(opened, out, force, separator, json, to_fill_in=pending)
        decided = opened.status()["decisions"]
        log = opened.exported(pending=pending)
        frame = with_candidates(opened.session, log, numbered=True) if candidates else log.frame
        rows = exported(opened, frame)
        left_out = 0 if pending else decided - len(frame) - opened.status().get("erased", 0)
    output.show(rows, saved=output.save(rows))
    if left_out > 0:
        note(f"Left out {counted(left_out, 'compacted decision')}.")


@app.command(sort_key=5)
def copy(campaign: CampaignPath, destination: str, /, *, force: Force = False) -> None:
    """Make a consistent copy of a campaign, even while it is in use.

    Args:
        destination: A new file or PostgreSQL address. A file's earlier copy is replaced if it has
            not been used since. A campaign in PostgreSQL is never replaced.
    """
    from manyarms.campaign import copy as copy_campaign
    from manyarms.cli.campaign_steps import new_campaign
    from manyarms.cli.console import note

    old, new = place_of(campaign), place_of(destination)
    if isinstance(new, Path):
        kind = f"copy of {old.name}" if isinstance(old, Path) else None
        with new_campaign(new, kind, force, *files_among(old)) as draft:
            copy_campaign(old, draft)
    else:
        copy_campaign(old, new)
    note(f"Copied {old} to {new}.")


@app.command(sort_key=6)
def erase(
    campaign: CampaignPath, key: str, /, *users: str, dry_run: Flag = False, json: Flag = False
) -> None:
    """Remove users' decisions and contexts for good, and unlearn them. Servers may go on running.

    If it is cut short, run it again.

    Args:
        key: The context's key that names a user, such as user.
        users: Its values to erase. A number and its text are the same user.
        dry_run: Only count their decisions.
        json: Print one JSON object.
    """
    from manyarms.cli.campaign_upkeep import erase_users

    erase_users(campaign, key, users, dry_run, json)


@app.command(sort_key=7)
def compact(campaign: CampaignPath, /, *, older_than: str, json: Flag = False) -> None:
    """Pool old decisions, and give their space back. Servers may go on running.

    Their results are still learnt from and can be erased, but no longer exported or changed.

    Args:
        older_than: An age with its unit: 90d, 12h, 30min, 10s or 4w.
        json: Print one JSON object.
    """
    from manyarms.cli.campaign_upkeep import compact_history

    compact_history(campaign, older_than, json)


@app.command(sort_key=8)
def locate(campaign: CampaignPath, library: Path, /) -> None:
    """Tell a campaign where its library is now.

    Args:
        library: The folder that `manyarms index` made. It must hold the same rows as before.
    """
    from manyarms.campaign import Campaign
    from manyarms.cli.console import note
    from manyarms.errors import InputError
    from manyarms.library import Library
    from manyarms.spaces.catalogue import Catalogue

    with Campaign.open(campaign, space=Catalogue(Library(library))) as opened:
        if getattr(opened.space, "library", None) is None:
            raise InputError(f"{opened.path} holds its own candidates, and needs no library")
    note(f"{opened.path} now uses {library}.")
