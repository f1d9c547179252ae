"""`manyarms reproduce`: the papers' figures and counterexamples."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from manyarms.checks import whole_number
from manyarms.cli.options import Flag, Force
from manyarms.cli.outputs import Destination
from manyarms.errors import InputError


def reproduce(
    *,
    out: Path = Path("reproduced"),
    only: Annotated[
        tuple[str, ...], Parameter(negative=(), show_default=False, consume_multiple=True)
    ] = (),
    quick: Flag = False,
    seed: int = 0,
    force: Force = False,
    json: Flag = False,
) -> None:
    """Recompute the two papers' figures and counterexamples, each as a PNG and a CSV file.

    Args:
        out: The folder to write to. It is made if need be.
        only: Some of figure-1, actions, ball, slope, decomposition and counterexamples.
        quick: Run far smaller simulations, to see that it works.
        seed: Another number gives other random problems and runs.
        json: Print one JSON object.
    """
    from manyarms.cli.console import note, print_json
    from manyarms.report.reproduce import EXHIBITS, Effort, write

    if unknown := [name for name in only if name not in EXHIBITS]:
        raise InputError(f"--only takes {', '.join(EXHIBITS)}, not {unknown[0]!r}")
    effort = Effort(whole_number("--seed", seed, least=0), quick)
    names, done = [name for name in EXHIBITS if name in only or not only], {}
    out.mkdir(parents=True, exist_ok=True)
    images = {name: Destination(out / f"{name}.png", "figure", force) for name in names}
    tables = {name: Destination(out / f"{name}.csv", "figure's data", force) for name in names}
    for place, name in enumerate(names, 1):
        note(f"[{place}/{len(names)}] {name}")
        exhibit = EXHIBITS[name](effort)
        with images[name].writing() as image, tables[name].writing() as data:
            write(exhibit, image, data)
        files = [images[name].path, tables[name].path]
        done[name] = {"files": files, "finding": exhibit.finding}
        note(f"      {exhibit.finding}")
        if not json:
            print(*files, sep="\n", flush=True)
    if json:
        print_json(done)
