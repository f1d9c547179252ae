"""`manyarms suggest`: the next rows to test."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from manyarms.cli.options import Columns, Minimize, TablePath

_Flag = Annotated[bool, Parameter(negative=(), show_default=False)]


def suggest(
    table: TablePath,
    /,
    *,
    columns: Columns,
    results: Annotated[
        tuple[Path, ...], Parameter(negative=(), show_default=False, consume_multiple=True)
    ] = (),
    batch: int | None = None,
    where: str | None = None,
    grid: _Flag = False,
    minimize: Minimize = False,
    tolerance: float | None = None,
    horizon: int | None = None,
    out: Path | None = None,
    seed: int = 0,
    json: _Flag = False,
) -> None:
    """Print the next rows to test, as CSV.

    In TABLE, rows with a reward are results and rows without one are candidates. Fill in the
    rewards of the rows printed, and hand that file back with --results.

    Args:
        results: Files of earlier suggestions. An empty reward means pending, and `failed` means
            failed: neither is learnt from or offered again.
        batch: How many rows to suggest. By default, 10.
        where: A SQL condition that candidates must meet, such as "temp <= 80".
        grid: TABLE lists each factor's levels in a column; try their combinations.
        tolerance: Say whether to stop, given that a reward this close to the best will do.
        horizon: How many tests you plan in all, those done included. Knowing it finds more.
        out: Write the rows to this CSV file.
        seed: Another number gives another batch that is as good.
        json: Print one JSON object.
    """
    from manyarms.cli import plate
    from manyarms.cli.candidates import GridCandidates, ListedCandidates
    from manyarms.cli.console import note, print_json
    from manyarms.tables import csv_text, read_table

    out = None if out == Path("-") else out
    if out is not None:
        plate.check_destination(out, columns.reward, [table, *results])
    files = [read_table(path, [columns.reward]) for path in results]
    candidates = (GridCandidates if grid else ListedCandidates)(table, columns, where)
    try:
        plate.gather(candidates, files)
    finally:
        note(*candidates.notes)
    next_plate = plate.choose(candidates, batch, minimize, tolerance, horizon, seed)
    if out is not None:
        next_plate.write(out, candidates.table)
        note(f"Wrote {len(next_plate.rows):,} rows to {out}.")
    elif not json:
        print(csv_text(next_plate.rows), end="", flush=True)
    note(*next_plate.sentences())
    if json:
        print_json(next_plate.summary())
