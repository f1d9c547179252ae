"""`manyarms suggest`: the next rows to test."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from manyarms.cli.options import (
    READING,
    BoundsText,
    Columns,
    Flag,
    Force,
    Minimize,
    Reading,
    TablePath,
    expanded,
    parse_bounds,
)


def suggest(
    table: TablePath,
    /,
    *,
    columns: Columns,
    reading: Reading = READING,
    results: Annotated[
        tuple[Path, ...],
        Parameter(negative=(), show_default=False, consume_multiple=True, json_list=False),
    ] = (),
    batch: int | None = None,
    where: str | None = None,
    grid: Flag = False,
    minimize: Minimize = False,
    bounds: BoundsText = None,
    tolerance: float | None = None,
    horizon: int | None = None,
    out: Path | None = None,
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
        where: A SQL condition that candidates must meet, such as "temp <= 80".
        grid: TABLE lists each factor's levels in a column; try their combinations.
        tolerance: Say whether to go on, given that a gain of this size or less does not matter.
        horizon: How many tests you plan in all, those done included. Knowing it finds more.
        out: Write the rows to this CSV file.
        seed: Decides the first plate. Later ones follow the results, and may be the same for any.
        json: Print one JSON object.
    """
    from manyarms.cli.console import note, print_json, progress_bar
    from manyarms.cli.outputs import RowsKind, RowsOutput
    from manyarms.screening import plate
    from manyarms.screening.candidates import GridCandidates, ListedCandidates
    from manyarms.screening.factors import read_factors
    from manyarms.screening.screen import PREDICTIONS, read_screen

    paths, limits = expanded(results), parse_bounds(bounds)
    files = reading.results(paths, columns.reward)
    source, keywords = reading.candidates(table, columns, grid=grid), columns.keywords()
    ignore = keywords["ignore"]
    keywords["ignore"] = [
        name for name in ignore if source.find(name) or not any(it.find(name) for it in files)
    ]
    candidates = (
        GridCandidates(read_factors(source, **keywords), where)
        if grid
        else ListedCandidates(read_screen(source, **keywords), where)
    )
    reward, rewritten = candidates.reward, partial(plate.rewritten, candidates)
    kind = RowsKind("plate", [reward, *PREDICTIONS], reward, rewritten)
    output = RowsOutput(out, kind, force, [table, *paths])
    try:
        history = plate.gather(candidates, files, columns.reward, ignore, limits)
    finally:
        note(*candidates.notes)
    with progress_bar("Choosing", 1.0) as advance:
        next_plate = plate.choose(
            candidates, history, batch=batch, minimize=minimize, bounds=limits,
            tolerance=tolerance, horizon=horizon, seed=seed, advance=advance,
        )  # fmt: skip
    # The spreadsheet that saved the table must be able to open the plate.
    comma = source.separator != "," and source.decimal_mark == ","
    if not output.save(next_plate.rows, source.separator, comma) and not json:
        output.print(next_plate.rows)
    note(*next_plate.sentences())
    if json:
        print_json(next_plate.summary())
