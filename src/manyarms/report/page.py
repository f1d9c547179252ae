"""The report: one HTML file that needs no network and runs no script."""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from manyarms import __version__, wording
from manyarms.bandit.loop import Bandit
from manyarms.files import check_writable, replacing
from manyarms.protocols import Bound
from manyarms.report import figures, plotting
from manyarms.report.findings import LEVEL, Findings, backtest_findings, findings
from manyarms.simulation import Result, Sweep
from manyarms.simulation.wording import call, settings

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


def _findings(found: Findings) -> dict[str, Any]:
    """These are tables with drawn intervals, in which long names can wrap."""
    ends = [end for each in found.leaders for end in (each.low, each.high, each.known)]
    shifts = [end for each in found.effects for end in (0.0, each.low.min(), each.high.max())]
    scales = {"leader_scale": _scale(ends), "effect_scale": _scale(shifts)}
    return {**found._asdict(), **scales, "widest_effect": max(map(abs, shifts), default=0)}


def _result(result: Result) -> dict[str, Any]:
    rows = result.summary().to_dicts()
    rivals = [each.entry.policy for each in result.baselines.values()]
    measure = "hits" if result.top else "regret"
    return {
        "title": "Backtest" if result.top else "Simulation",
        "answer": str(result),
        "result": result,
        "bounds": result.bounds(),
        "curves": [(title, _svg(draw)) for title, draw in plotting.curve_panels(result)],
        "policies": rows,
        "colours": figures.colours(result),
        "measure": measure,
        "longest": max(row[measure] for row in rows) or 1,
        "settings": settings(result.problem),
        "command": call(result.problem, result.entry, result.runs, rivals),
        "seed": result.seed,
        **_findings(backtest_findings(result)),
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
    bandit: Bandit, context: Any, exclude: Any, tolerance: float | None, batch: int | None
) -> dict[str, Any]:
    if not bandit.log.observations(bandit.space):
        return {"title": "Progress", "answer": "There are no results yet.", "seed": bandit.seed}
    found = findings(bandit, context, exclude)
    progress = bandit.progress(tolerance, batch=batch, context=context, exclude=exclude)
    return {
        "title": "Progress",
        "answer": str(progress),
        "progress": progress,
        "needs_context": not found.leaders and context is None,
        "settings": {"Actions": repr(bandit.space), "Model": repr(bandit.model)},
        "seed": bandit.seed,
        **_findings(found),
    }


def write_report(
    subject: Result | Sweep | Bandit,
    path: str | os.PathLike[str],
    *,
    command: str | None = None,
    reward: str = "reward",
    context: Any = None,
    exclude: Any = None,
    tolerance: float | None = None,
    batch: int | None = None,
) -> None:
    """Write one offline HTML file that opens with the answer in a sentence.

    Args:
        subject: the result of `simulate`, `backtest` or `sweep`, or a live `Bandit`.
        command: what reproduces the report, shown at its end with the seed.
        reward: what to call the reward.
        context, exclude, tolerance, batch: for a bandit, as in `Bandit.progress`.
    """
    check_writable(path)
    if isinstance(subject, Result):
        parts = _result(subject)
    elif isinstance(subject, Sweep):
        parts = _sweep(subject)
    elif isinstance(subject, Bandit):
        parts = _bandit(subject, context, exclude, tolerance, batch)
    else:
        raise plotting.not_a_subject(subject)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("manyarms.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.tests["bound"] = lambda value: isinstance(value, Bound)
    parts |= {"reward": reward, "command": command or parts.get("command"), "level": LEVEL}
    text = pages.get_template("page.html.j2").render(parts, words=wording, version=__version__)
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", "replace")
