"""`manyarms campaign`: an experiment whose every decision and reward is kept on disk."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from manyarms.cli.options import (
    READING,
    BoundsText,
    Columns,
    Flag,
    Force,
    Minimize,
    Names,
    Reading,
    TablePath,
    expanded,
    parse_bounds,
    split_names,
)

app = App(name="campaign")

CampaignPath = Annotated[Path, Parameter(help="The campaign's file.")]
_Context = Annotated[str | None, Parameter(help="The context as JSON, such as '{\"hour\": 9}'.")]
_Separator = Annotated[str, Parameter(help="With ';', numbers get decimal commas too.")]


@app.command(sort_key=0)
def init(
    campaign: CampaignPath,
    table: TablePath,
    /,
    *,
    once: Flag = False,
    repeat: Flag = False,
    reward: str | None = None,
    id: str | None = None,
    features: Names = (),
    ignore: Names = (),
    reading: Reading = READING,
    grid: Flag = False,
    minimize: Minimize = False,
    bounds: BoundsText = None,
    binary: Flag = False,
    window: float | None = None,
    no_window: Flag = False,
    default_reward: float = 0.0,
    horizon: int | None = None,
    half_life: float | None = None,
    propensity_draws: int = 100,
    seed: int | None = None,
    force: Force = False,
) -> None:
    """Start a campaign on the rows of TABLE.

    Args:
        once: Test each row at most once, as in a screen.
        repeat: Rows may be chosen again and again, as in a shop.
        reward: The column of TABLE that holds results so far. By default, the one called reward.
        id: The column that names each row. By default, the one called id.
        features: The columns that describe a row, as A,B. By default, all that seem to.
        ignore: Columns that are not features, as A,B.
        grid: TABLE lists each factor's levels in a column; try their combinations.
        binary: Rewards are 0 or 1. This needs --window or --no-window.
        window: Seconds after which an unanswered decision gets the default reward.
        no_window: Every reward will be reported, zeros included.
        default_reward: What a decision earns when its window closes.
        horizon: The planned number of decisions.
        half_life: The number of results after which an old one counts for half.
        propensity_draws: The draws behind each logged propensity; 0 logs none.
        seed: Makes the choices repeatable.
    """
    from manyarms.cli.campaign_steps import start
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
    columns = Columns(reward=reward or "", id=id, features=features, ignore=ignore)
    start(
        campaign, table, columns, reading, grid=grid, binary=binary, force=force, once=once,
        minimize=minimize, bounds=parse_bounds(bounds),
        window=window, default_reward=default_reward, horizon=horizon, half_life=half_life,
        propensity_draws=propensity_draws, seed=seed,
    )  # fmt: skip


@app.command(sort_key=1)
def choose(
    campaign: CampaignPath,
    /,
    *,
    batch: int = 1,
    where: str | None = None,
    distinct: Flag = False,
    context: _Context = None,
    out: Path | None = None,
    force: Force = False,
    separator: _Separator = ",",
    json: Flag = False,
) -> None:
    """Make decisions, and print them as CSV with an empty reward column to fill in.

    Args:
        batch: How many decisions to make.
        where: A SQL condition that the rows must meet, such as "temp <= 80".
        distinct: Forbid repeats within the batch.
        out: Write the rows to this CSV file.
        json: Print one JSON object.
    """
    from manyarms.checks import whole_number
    from manyarms.cli import campaign_steps as steps

    output = steps.Output(campaign, out, force, separator, json, to_fill_in=True)
    size, given = whole_number("--batch", batch), steps.read_context(context)
    steps.decide(campaign, size, where, output, distinct=distinct, context=given)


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
    retract: Annotated[
        tuple[int, ...], Parameter(negative=(), show_default=False, consume_multiple=True)
    ] = (),
    json: Flag = False,
) -> None:
    """Take in files from `choose`, whole or partly filled. Handing one in again is harmless.

    Args:
        results: Files with decision and reward columns. An empty reward stays pending, `failed`
            marks a failure, and a row without a decision is a result that was not suggested.
        reward: The name of the reward column.
        correct: Let these rewards replace different ones on file.
        new: Count rows that nothing tells from a result on file as replicates of it.
        ignore: Columns that look like factors which the campaign lacks, but are none, as A,B.
        retract: Decisions whose results are to be unlearnt.
        json: Print one JSON object.
    """
    from manyarms.cli.campaign_steps import take_in

    take_in(
        campaign,
        expanded(results),
        reading,
        retract,
        json,
        reward=reward,
        correct=correct,
        new=new,
        ignore=split_names(ignore),
    )


@app.command(sort_key=3)
def status(
    campaign: CampaignPath,
    /,
    *,
    best: int = 5,
    tolerance: float | None = None,
    batch: int | None = None,
    context: _Context = None,
    report: Path | None = None,
    force: Force = False,
    json: Flag = False,
) -> None:
    """Show what is pending, the best actions, and the progress so far.

    Args:
        best: How many of the best actions to show.
        tolerance: Say whether to go on, given that a gain of this size or less does not matter.
        batch: How many tests that advice looks ahead. By default, the last batch or a third of
            the results.
        report: Write a report to this HTML file.
        json: Print one JSON object.
    """
    from manyarms.cli.campaign_status import show
    from manyarms.cli.campaign_steps import read_context

    show(campaign, best, tolerance, batch, read_context(context), report, force, json)


@app.command(sort_key=4)
def export(
    campaign: CampaignPath,
    /,
    *,
    pending: Flag = False,
    out: Path | None = None,
    force: Force = False,
    separator: _Separator = ",",
    json: Flag = False,
) -> None:
    """Print every decision with its reward, propensity and context, as CSV.

    Args:
        pending: Only the decisions that await a reward, ready to be filled in.
        out: Write to this CSV or Parquet file.
        json: Print one JSON object.
    """
    from manyarms.campaign import Campaign
    from manyarms.campaign.sheets import described
    from manyarms.cli.campaign_steps import Output

    output = Output(campaign, out, force, separator, json, to_fill_in=pending)
    with Campaign.open(campaign) as opened:
        rows = described(opened.space, opened.export(pending=pending))
    output.show(rows, saved=output.save(rows))


@app.command(sort_key=5)
def copy(campaign: CampaignPath, destination: Path, /, *, force: Force = False) -> None:
    """Make a consistent copy of a campaign, even while it is in use.

    Args:
        destination: The new file. An earlier copy that has not been used since is replaced.
    """
    from manyarms.campaign import copy as copy_campaign
    from manyarms.cli.campaign_steps import new_campaign
    from manyarms.cli.console import note

    with new_campaign(destination, f"copy of {campaign.name}", force, campaign) as draft:
        copy_campaign(campaign, draft)
    note(f"Copied {campaign} to {destination}.")
