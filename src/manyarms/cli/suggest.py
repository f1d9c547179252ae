"""`manyarms suggest`: the next rows to test."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from manyarms.cli.options import (
    COLUMNS,
    READING,
    SITES,
    Columns,
    Flag,
    Force,
    OutcomeBounds,
    Reading,
    RuleText,
    Same,
    Sites,
    TablePath,
    expanded,
    outcome_bounds,
    read_rule,
    split_names,
)


def suggest(
    table: TablePath | None = None,
    /,
    *,
    columns: Columns = COLUMNS,
    variants: Sites = SITES,
    reading: Reading = READING,
    results: Annotated[
        tuple[Path, ...],
        Parameter(negative=(), show_default=False, consume_multiple=True, json_list=False),
    ] = (),
    batch: int | None = None,
    where: str | None = None,
    grid: Flag = False,
    same: Same = (),
    bounds: OutcomeBounds = (),
    tolerance: float | None = None,
    horizon: int | None = None,
    rule: RuleText = None,
    out: Path | None = None,
    predictions: Path | None = None,
    report: Path | None = None,
    cluster: str | None = None,
    force: Force = False,
    seed: int = 0,
    json: Flag = False,
) -> None:
    """Print the next rows to test, as CSV.

    In TABLE, rows with a reward are results and rows without one are candidates. Fill in the
    rewards of the rows printed, and hand that file back with --results.

    Args:
        results: Files of earlier suggestions, or wildcards. An empty reward means pending, and
            `failed` means failed: neither is learnt from or offered again.
        batch: How many rows to suggest. By default, 10.
        where: A SQL condition that candidates must meet, such as "temp <= 80" or "a + b = 100".
        grid: TABLE lists each factor's levels in a column, or its range as 20..80; try their
            combinations.
        tolerance: Say whether to go on, given that a gain of this size or less does not matter.
        horizon: How many tests you plan in all, those done included. Knowing it finds more.
        out: Write the rows to this CSV file.
        predictions: Write every row to this CSV file, tested or not, with what is expected of it.
        report: Write one offline HTML page of the plate, the results so far and what was learnt.
        cluster: The address of a Dask scheduler, whose workers search a library.
        seed: Decides the first plate. Later ones follow the results, and may be the same for any.
        json: Print one JSON object.
    """
    from manyarms.cli.console import note, print_json, progress_bar
    from manyarms.cli.outputs import LongTable, Report, RowsKind, RowsOutput
    from manyarms.cli.simulating import command_line
    from manyarms.screening import plate
    from manyarms.screening.gathering import gather
    from manyarms.screening.opening import open_candidates
    from manyarms.screening.screen import prediction_names

    chosen_rule = read_rule(rule)
    paths, setup = (
        expanded(results),
        replace(columns.setup(reading, variants, grid), cluster=cluster),
    )
    files = setup.read_results(paths)
    candidates = open_candidates(table, setup, files, where)
    outcomes, limits = candidates.sought.outcomes, outcome_bounds(bounds, candidates.sought)
    added = [name for names in prediction_names(outcomes).values() for name in names]
    kind = RowsKind("plate", [*outcomes, *added], outcomes, partial(plate.rewritten, candidates))
    inputs = [*filter(None, [table]), *paths, *setup.files]
    output = RowsOutput(out, kind, force, inputs)
    every_row = predictions and LongTable(
        predictions, "table of predictions", force, [*inputs, *filter(None, [out])]
    )
    page = report and Report(report, force, [*inputs, *filter(None, [out, predictions])])
    try:
        gathered = gather(candidates, files, limits)
    finally:
        note(*candidates.notes)
    with progress_bar("Choosing", 1.0) as advance:
        next_plate = plate.choose(
            candidates, gathered, batch=batch, same=split_names(same), bounds=limits,
            tolerance=tolerance, horizon=horizon, rule=chosen_rule, seed=seed, advance=advance,
        )  # fmt: skip
    # The spreadsheet that saved the table must be able to open the plate.
    separator, comma = candidates.table.separator, candidates.decimal_comma
    if every_row:
        every_row.save(next_plate.predictor.every_row(next_plate.chosen), separator, comma)
        note(*next_plate.predictor.notes())
    if not output.save(next_plate.rows, separator, comma) and not json:
        output.print(next_plate.rows)
    note(*next_plate.sentences())
    if page:
        from manyarms.report import write_report

        options = {**asdict(columns), **asdict(variants), **asdict(reading), "results": (*paths,)}
        options |= {"batch": batch, "where": where, "grid": grid, "same": same, "bounds": bounds}
        options |= {"tolerance": tolerance, "horizon": horizon, "rule": rule, "seed": seed}
        command = command_line(["suggest", *filter(None, [table])], options)
        with page.writing() as draft:
            write_report(next_plate, draft, command=command)
        note(f"Wrote the report to {report}.")
    if json:
        print_json(next_plate.summary())
