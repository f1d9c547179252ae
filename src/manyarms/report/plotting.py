"""The report's figures in Matplotlib."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from manyarms.bandit.loop import Bandit
from manyarms.errors import InputError, UnsupportedError
from manyarms.report import figures
from manyarms.report.findings import Findings, Scope, backtest_findings, findings
from manyarms.simulation import Result, Sweep

Panel = tuple[str, Callable[[Axes], None]]
"""A title, and what draws under it."""


def curve_panels(result: Result) -> list[Panel]:
    bounds = result.bounds()
    close = partial(figures.regret_curves, result=result, bounds=bounds)
    if result.top:
        return [("Top rows found", partial(figures.hit_curves, result=result)), ("Regret", close)]
    whole = partial(figures.regret_overview, result=result, bounds=bounds)
    return [("Close up", close), ("The whole range", whole)]


def _effect_panels(found: Findings) -> list[Panel]:
    return [
        (
            f"{each.outcome}: " * (len(found.learnt) > 1) + effect.factor,
            partial(figures.factor_effect, effect=effect, among=each.effects),
        )
        for each in found.learnt
        for effect in each.effects
    ]


def sweep_panels(sweep: Sweep) -> list[Panel]:
    palette = figures.colours(next(iter(sweep.values())))
    return [
        (title, partial(figures.sweep_curves, table=rows, across=across, palette=palette))
        for title, rows, across in figures.sweep_panels(sweep.summary(), sweep.varied)
    ]


def _finding_panels(found: Findings) -> list[Panel]:
    best: Panel = "Best actions", partial(figures.best_actions, leaders=found.leaders)
    return [*([best] if found.leaders else []), *_effect_panels(found)]


def not_a_subject(subject: Any) -> InputError:
    return InputError(
        f"give a Bandit or what simulate, backtest or sweep returns, not a {type(subject).__name__}"
    )


def plot(result: Result | Sweep | Bandit, *, ax: Axes | None = None, context: Any = None) -> Figure:
    """The figures of the report, in one Matplotlib figure.

    Args:
        result: what `simulate`, `backtest` or `sweep` returns, or a live `Bandit`.
        ax: draw only the first of them, on these axes.
        context: for a bandit with contexts, the one to show.
    """
    if isinstance(result, Result):
        panels = curve_panels(result) + ([] if ax else _finding_panels(backtest_findings(result)))
    elif isinstance(result, Sweep):
        panels = sweep_panels(result)
    elif isinstance(result, Bandit):
        panels = _finding_panels(findings(result, Scope(context)))
    else:
        raise not_a_subject(result)
    if not panels:
        raise UnsupportedError("this bandit's best action depends on the context; give context=")
    if ax is None:
        from matplotlib import pyplot

        columns, rows = min(len(panels), 2), math.ceil(len(panels) / 2)
        page = pyplot.figure(figsize=(5.5 * columns, 4 * rows), layout="constrained")
        # Each has margins of its own, so that long names in one do not squeeze the others.
        cells = page.subfigures(rows, columns, squeeze=False).flat
        for cell, (title, draw) in zip(cells, panels, strict=False):
            draw(axes := cell.add_subplot())
            axes.set_title(figures.label(title, 50), loc="left")
        ax = page.axes[0]
    else:
        panels[0][1](ax)
    if not isinstance(result, Bandit):
        ax.legend(fontsize="small", framealpha=0.85, edgecolor="none")
    whole = ax.get_figure(root=True)
    assert whole is not None
    return whole
