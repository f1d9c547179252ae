"""The figures of a screen's results, drawn on axes that the caller gives."""

import numpy as np
from matplotlib.axes import Axes

from manyarms.protocols import Floats, Ints
from manyarms.report.figures import FAINT, INK, MAIN, label, tidy
from manyarms.report.history import Forecast, History
from manyarms.report.naming import goal_name
from manyarms.report.standings import Standings
from manyarms.tables.conditions.aims import Goal

_ACCENT, _PALE = "#d55e00", "#9aa3b0"
_MOST_DOTS, _MOST_TICKS = 1500, 12


def _dots(axes: Axes, x: Floats, y: Floats, sides: Ints | None = None, **style: object) -> None:
    """A fixed random part of them, if they are many. A result at a limit points past it."""
    shown = np.zeros(len(x), np.bool_)
    shown[np.random.default_rng(0).permutation(len(x))[:_MOST_DOTS]] = True
    sides = np.zeros(len(x), np.int64) if sides is None else sides
    style = {"color": MAIN, "alpha": 0.55, "markersize": 4.5 if len(x) < 300 else 3} | style
    for side, marker in ((0, "o"), (-1, "v"), (1, "^")):
        if (own := shown & (sides == side)).any():
            axes.plot(x[own], y[own], marker, markeredgewidth=0, **style)  # type: ignore[arg-type]


def _legend(axes: Axes) -> None:
    axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize="small",
        borderaxespad=0, handletextpad=0.3, columnspacing=1, handlelength=1.4,
    )  # fmt: skip


def progress(axes: Axes, history: History, name: str, goal: Goal | None, limited: bool) -> None:
    """Every result by its batch. `goal` is the one that is just this outcome, if any is."""
    values, batches, count = history.values, history.batches, len(history.names)
    scatter = np.random.default_rng(0).uniform(-0.22, 0.22, len(values))
    _dots(axes, batches + scatter, values, history.censored)
    parts, places = [values[batches == at] for at in range(count)], np.arange(count)
    middles = [np.median(part) for part in parts]
    axes.hlines(middles, places - 0.33, places + 0.33, color=INK, linewidth=1.6, label="median")
    if goal is not None and goal.kind == "target":
        axes.axhline(goal.target, color=_ACCENT, linewidth=1.4, label="target")
    elif goal is not None and not limited:
        best = np.maximum if goal.kind == "max" else np.minimum
        so_far = best.accumulate([best.reduce(part) for part in parts])
        edges = np.arange(count + 1) - 0.5
        axes.stairs(so_far, edges, baseline=None, color=_ACCENT, linewidth=1.6, label="best so far")
    axes.use_sticky_edges = False
    tidy(axes, "" if history.named else "results, in order", label(name, 40))
    ticks = places[:: -(-count // _MOST_TICKS)]
    names = [label(history.names[at], 20) for at in ticks]
    is_tight = max(map(len, names)) * len(names) > 45
    axes.set_xticks(ticks, names, rotation=35 * is_tight, ha="right" if is_tight else "center")
    _legend(axes)


def forecast(axes: Axes, made: Forecast, name: str) -> None:
    _dots(axes, made.expected, made.measured, made.censored)
    both = np.append(made.expected, made.measured)
    ends = both.min(), both.max()
    axes.plot(ends, ends, color=FAINT, linewidth=1, linestyle="--", label="a perfect forecast")
    tidy(axes, f"predicted {label(name, 32)}", f"measured {label(name, 26)}", "both")
    _legend(axes)


def front(axes: Axes, tested: Standings, planned: Floats, goals: tuple[int, int]) -> None:
    """Two of the goals. `planned` is what is expected of the next plate, as actions × goals."""
    values, best = tested.values[:, goals], tested.values[tested.ranked][:, goals]
    _dots(axes, *values[tested.met].T, color=_PALE, label="tested")
    if not tested.met.all():
        axes.plot(
            *values[~tested.met][:_MOST_DOTS].T, "x", color=_PALE, ms=4, label="not in limits"
        )
    line = "-" if len(tested.aims.goals) == 2 else ""
    axes.plot(*best.T, f"o{line}", color=MAIN, markersize=5.5, linewidth=0.8, label="front")
    if len(planned):
        ahead = planned[:_MOST_DOTS, goals].T
        axes.plot(*ahead, "D", color=_ACCENT, fillstyle="none", ms=5, label="next, predicted")
    across, up = (_wish(tested.aims.goals[at]) for at in goals)
    tidy(axes, across, up, "both")
    _legend(axes)


def _wish(goal: Goal) -> str:
    wishes = {"max": "more is better", "min": "less is better", "target": f"target {goal.target:g}"}
    return f"{label(goal_name(goal), 22)} ({wishes[goal.kind]})"
