"""The report: one HTML file that needs no network and runs no script."""

import io
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jinja2
import matplotlib
import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from manyarms import __version__, wording
from manyarms.bandit.events import context_shape
from manyarms.bandit.explaining import LEVEL, Pair
from manyarms.bandit.inspecting import observations_of
from manyarms.bandit.loop import Bandit
from manyarms.files import check_writable, replacing
from manyarms.protocols import Bound
from manyarms.report import figures, plotting
from manyarms.report.findings import BEST_LEVELS, Findings, Scope, findings, replayed
from manyarms.report.naming import Names, drawer, goal_name
from manyarms.report.study import Study
from manyarms.screening.plate import Plate
from manyarms.simulation import Result, Sweep
from manyarms.simulation.wording import call, certified_savings, settings, simple_regret

_BESIDE_RESULTS = 5  # of the best by estimate, since most are among the best results too
_INCHES = 4.6, 3.3
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "manyarms",
    "font.size": 10,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
}


def _svg(draw: Callable[[Axes], None]) -> Markup:
    """Text stays text, escaped by Matplotlib, so the browser's own fonts can show any script."""
    style: Any = matplotlib.rcParamsDefault | _STYLE
    del style["backend"]
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        page, text = Figure(_INCHES, layout="constrained"), io.StringIO()
        draw(page.add_subplot())
        page.savefig(
            text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def _scale(values: Sequence[float | None]) -> Callable[[float], float]:
    """From a value to its place along a track that holds all of `values`, in percent."""
    known = [value for value in values if value is not None] or [0.0]
    low, width = min(known), max(known) - min(known)
    return lambda value: round(2 + 96 * (value - low) / width, 1) if width else 50


def _findings(found: Findings, names: Names) -> dict[str, Any]:
    """These are tables with drawn intervals, in which long names can wrap."""
    ends = [end for each in found.leaders for end in (each.low, each.high, each.known)]
    learnt = []
    for each in found.learnt:
        shifts = [0.0, *(end for it in each.effects for end in (it.low.min(), it.high.max()))]
        learnt.append((each, _scale(shifts), max(map(abs, shifts))))
    return {
        "leaders": found.leaders,
        "leader_scale": _scale(ends),
        "learnt": learnt,
        "names": names,
    }


def _heat(pair: Pair) -> Iterator[tuple[list[tuple[str, str, str] | None], str]]:
    """Each row's cells and level. A cell is its mean, its colour, and the colour of its text."""
    low, width = np.nanmin(pair.means), np.nanmax(pair.means) - np.nanmin(pair.means) or 1
    shades: Any = matplotlib.colormaps["Blues"]
    places = max(0, 1 - math.floor(math.log10(width)))

    def cell(mean: float) -> tuple[str, str, str]:
        depth = (mean - low) / width
        ink = "#fff" if depth > 0.65 else figures.INK
        return f"{mean:z,.{places}f}", to_hex(shades(0.03 + 0.87 * depth)), ink

    for row, level in zip(pair.means, pair.down.levels, strict=True):
        yield [None if np.isnan(mean) else cell(mean) for mean in row], level


def _first_run(result: Result) -> dict[str, Any]:
    if (run := replayed(result)) is None:
        return {}
    study = Study.of_bandit(run[0], Scope())
    parts = _findings(findings(study.bandit, study.scope, study.names, run[1]), study.names)
    front = {"tested": study.standings, "fronts": study.fronts()} if run[0].goals[1:] else {}
    return parts | front | {"aims": run[0].aims}


def _result(result: Result) -> dict[str, Any]:
    rows = result.summary().to_dicts()
    rivals = [each.entry.policy for each in result.baselines.values()]
    measure = "hits" if result.top else "regret"
    return {
        "title": "Backtest" if result.top else "Simulation",
        "answer": str(result),
        "result": result,
        "bounds": result.bounds(),
        "savings": certified_savings(result.policy, result.comparisons()),
        "curves": [(title, _svg(draw)) for title, draw in plotting.curve_panels(result)],
        "policies": rows,
        "colours": figures.colours(result),
        "measure": measure,
        "longest": max(row[measure] for row in rows) or 1,
        "settings": settings(result.problem),
        "command": call(result.problem, result.entry, result.runs, rivals),
        "seed": result.seed,
        **_first_run(result),
    }


def _sweep(sweep: Sweep) -> dict[str, Any]:
    table = sweep.summary()
    return {
        "title": "Sweep",
        "answer": str(sweep),
        "curves": [(title, _svg(draw)) for title, draw in plotting.sweep_panels(sweep)],
        "policies": table.unique("policy", maintain_order=True).to_dicts(),
        "colours": figures.colours(next(iter(sweep.values()))),
        "varied": sweep.varied,
        "cells": [(name, result, result.bounds()) for (name, _), result in sweep.items()],
        "seed": sweep.seed,
    }


def _bandit(
    study: Study, reward: str, tolerance: float | None, batch: int | None
) -> dict[str, Any]:
    bandit, (context, _, exclude) = study.bandit, study.scope
    parts = {"title": "Progress", "seed": bandit.seed, "names": study.names, **study.parts(reward)}
    if not any(observations_of(bandit, outcome)[0] for outcome in bandit.outcomes):
        return parts | {"answer": study.headline(0)}
    progress = bandit.progress(tolerance, batch=batch, context=context, exclude=exclude)
    return parts | {
        "answer": study.headline(progress.trials) if bandit.goals[1:] else str(progress),
        "progress": progress,
        "needs_context": context is None and context_shape(bandit).needed,
        "settings": {"Actions": repr(bandit.space), "Model": repr(bandit.model)},
        **_findings(study.findings(), study.names),
    }


def _plate(plate: Plate) -> dict[str, Any]:
    study = Study.of_plate(plate)
    found = study.findings() if study.can_predict else Findings([], [])
    found = found._replace(leaders=found.leaders[:_BESIDE_RESULTS])
    advice = map(str, filter(None, [plate.progress]))
    return {
        "title": "Screen",
        "answer": study.headline(len(plate.results.tests)),
        "remarks": [*plate.opening(), *([] if plate.tolerance is None else advice)],
        "reading": plate.candidates.notes,
        **study.parts(plate.bandit.outcomes[0]),
        **_findings(found, study.names),
    }


def write_report(
    subject: Result | Sweep | Bandit | Plate,
    path: str | os.PathLike[str],
    *,
    command: str | None = None,
    reward: str = "reward",
    context: Any = None,
    exclude: Any = None,
    tolerance: float | None = None,
    batch: int | None = None,
    next_plate: pl.DataFrame | None = None,
) -> None:
    """Write one offline HTML file that opens with the answer in a sentence.

    Args:
        subject: the result of `simulate`, `backtest` or `sweep`, a live `Bandit`, or the
            `Plate` that `suggest` chose.
        command: what reproduces the report, shown at its end with the seed.
        reward: what to call the reward, unless goals name it.
        context, exclude, tolerance, batch: for a bandit, as in `Bandit.progress`.
        next_plate: for a bandit, rows to show as the next to test.
    """
    check_writable(path)
    if isinstance(subject, Result):
        parts = _result(subject)
    elif isinstance(subject, Sweep):
        parts = _sweep(subject)
    elif isinstance(subject, Bandit):
        with subject.lock:
            study = Study.of_bandit(subject, Scope(context, None, exclude), next_plate)
            parts = _bandit(study, reward, tolerance, batch)
    elif isinstance(subject, Plate):
        parts = _plate(subject)
    else:
        raise plotting.not_a_subject(subject)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("manyarms.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.tests["bound"] = lambda value: isinstance(value, Bound)
    pages.globals |= {"words": wording, "svg": _svg, "structure": drawer(), "heat": _heat}
    pages.globals |= {"best_levels": BEST_LEVELS, "goal_name": goal_name, "simple": simple_regret}
    aims = parts.get("aims")
    reward = goal_name(aims.goals[0]) if aims and not aims.goals[1:] else reward
    parts |= {"reward": reward, "command": command or parts.get("command"), "level": LEVEL}
    text = pages.get_template("page.html.j2").render(parts, version=__version__)
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", "replace")
