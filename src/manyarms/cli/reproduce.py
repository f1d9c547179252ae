"""`manyarms reproduce`: the papers' figures and counterexamples."""

from contextlib import ExitStack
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
    no_titles: Flag = False,
    quick: Flag = False,
    seed: int = 0,
    force: Force = False,
    json: Flag = False,
) -> None:
    """Recompute the two papers' figures and counterexamples, as PNG, PDF, SVG and CSV files.

    Args:
        out: The folder to write to. It is made if need be.
        only: Some of figure-1, actions, ball, slope, decomposition, satisficing and
            counterexamples.
        no_titles: Leave out the titles, for a paper that gives its own captions.
        quick: Run far smaller simulations, to see that it works.
        seed: Another number gives other random problems and runs.
        json: Print one JSON object.
    """
    from manyarms.cli.console import note, print_json
    from manyarms.report.reproduce import EXHIBITS, IMAGES, Effort, write

    if unknown := [name for name in only if name not in EXHIBITS]:
        raise InputError(f"--only takes {', '.join(EXHIBITS)}, not {unknown[0]!r}")
    effort = Effort(whole_number("--seed", seed, least=0), quick)
    names, done = [name for name in EXHIBITS if name in only or not only], {}
    out.mkdir(parents=True, exist_ok=True)
    kinds = dict.fromkeys(IMAGES, "figure") | {"csv": "figure's data"}
    destinations = {
        name: {end: Destination(out / f"{name}.{end}", kind, force) for end, kind in kinds.items()}
        for name in names
    }
    for place, name in enumerate(names, 1):
        note(f"[{place}/{len(names)}] {name}")
        exhibit = EXHIBITS[name](effort)
        with ExitStack() as stack:
            drafts = {
                end: stack.enter_context(it.writing()) for end, it in destinations[name].items()
            }
            write(exhibit, drafts, titles=not no_titles)
        files = [destination.path for destination in destinations[name].values()]
        done[name] = {"files": files, "finding": exhibit.finding}
        note(f"      {exhibit.finding}")
        if not json:
            print(*files, sep="\n", flush=True)
    if json:
        print_json(done)
