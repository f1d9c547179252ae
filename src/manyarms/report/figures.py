"""Each figure, drawn on axes that the caller gives."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from manyarms.bandit.explaining import Effect
from manyarms.protocols import Bound
from manyarms.report.findings import Leader
from manyarms.simulation import Greedy, IndependentArms, LinUCB, Result, Thompson, Uniform
from manyarms.wording import figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
MAIN = "#0072b2"
_USUAL = {
    Thompson: "#56b4e9",
    LinUCB: "#009e73",
    Greedy: "#d55e00",
    IndependentArms: "#cc79a7",
    Uniform: "#8a8f98",
}
_SPARE = ("#e69f00", "#6b4c9a", "#8c564b", "#1d2430", "#b5b832")
INK, FAINT, RULE = "#1d2430", "#5b6472", "#e3e6eb"

_LONGEST_LABEL = 26
_HEADROOM = 2.2


def colours(result: Result) -> list[str]:
    """For the main policy and each baseline. A kind of baseline keeps its colour in any report."""
    chosen, spare = [MAIN], itertools.cycle(_SPARE)
    for baseline in result.baselines.values():
        usual = _USUAL.get(type(baseline.entry.policy), MAIN)
        chosen.append(next(spare) if usual in chosen else usual)
    return chosen


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """A user's text, cut to fit, and never read as a formula."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def _tick(value: float, _: Any = None) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.10g}{suffix}".replace("-", "−")
    return f"{value:.10g}".replace("-", "−")


def tidy(axes: Axes, across: str, up: str, grid: Any = "y") -> None:
    """Label the axes, and give them the report's look."""
    axes.set_xlabel(across, color=FAINT)
    axes.set_ylabel(up, color=FAINT)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(FAINT)
    axes.tick_params(which="both", length=0, colors=FAINT)
    axes.grid(axis=grid, color=RULE, linewidth=0.8)
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(_tick))
        axis.set_minor_formatter(NullFormatter())
        logarithmic = axis.get_scale() == "log"
        axis.set_major_locator(
            LogLocator(numticks=8) if logarithmic else MaxNLocator(6, steps=[1, 2, 5, 10])
        )


def _lines(axes: Axes, result: Result, column: str, prefix: str) -> None:
    for each, colour in zip([result, *result.baselines.values()], colours(result), strict=True):
        curve, main = each.curve, each is result
        rounds, mean, low, high = (
            curve["round", column, f"{prefix}low", f"{prefix}high"].to_numpy().T
        )
        name, width = label(each.policy, 40), 2.4 if main else 1.4
        axes.plot(rounds, mean, label=name, linewidth=width, color=colour, zorder=3 + main)
        axes.fill_between(rounds, low, high, color=colour, alpha=0.2 if main else 0.1, linewidth=0)


def _mark(axes: Axes, rounds: int, bound: Bound) -> None:
    """A bound is about the last round alone, so it is a mark in the margin and not a curve."""
    axes.annotate(
        f"{bound.kind}\n{figure(bound.value, up=True)}", (rounds, bound.value), (11, 0),
        textcoords="offset points", va="center", color=INK, fontsize="small", annotation_clip=False,
    )  # fmt: skip
    axes.plot(
        [rounds], [bound.value], "_", color=INK, markersize=14, mew=1.6, clip_on=False, zorder=6
    )


def regret_curves(axes: Axes, result: Result, bounds: Mapping[str, Bound | str]) -> None:
    """Close up: policies far worse than the main one leave through the top."""
    _lines(axes, result, "regret", "")
    finals = result.summary()["regret"].to_numpy()
    top = min(finals.max() * 1.1, finals[0] * _HEADROOM) or finals.max() or 1.0
    for bound in (bounds["certificate"], bounds["guarantee"]):
        if isinstance(bound, Bound) and bound.value < finals[0] * _HEADROOM:
            _mark(axes, result.rounds, bound)
            top = max(top, 1.12 * bound.value)
            break
    axes.set(xlim=(0, result.rounds), ylim=(0, 1 if result.problem.several_goals else top))
    regret = "share of the front missed" if result.problem.several_goals else "mean regret so far"
    tidy(axes, "tests" if result.top else "rounds", regret)


def regret_overview(axes: Axes, result: Result, bounds: Mapping[str, Bound | str]) -> None:
    """On logarithmic axes, where every policy and the guarantee fit."""
    _lines(axes, result, "regret", "")
    regrets = np.concatenate([r.curve["regret"] for r in (result, *result.baselines.values())])
    regrets, top = regrets[regrets > 0], 0.0
    for bound in (bounds["guarantee"], bounds["certificate"]):
        if isinstance(bound, Bound) and bound.value > 0:
            _mark(axes, result.rounds, bound)
            top = bound.value
            break
    if len(regrets):
        axes.set(yscale="log", ylim=(regrets.min() / 1.5, max(regrets.max(), top) * 2))
    axes.set(xscale="log", xlim=(1, max(result.rounds, 2)))
    tidy(axes, "rounds (log scale)", "mean regret so far (log scale)", "both")


def hit_curves(axes: Axes, result: Result) -> None:
    _lines(axes, result, "hits", "hits_")
    axes.set_xlim(0, result.rounds)
    axes.set_ylim(0, max(1.0, min(axes.get_ylim()[1], 1.02 * (result.top or 0))))
    tidy(axes, "tests", f"of the top {result.top:,} found")


def _intervals(
    axes: Axes, names: Sequence[str], mean: Any, low: Any, high: Any, across: str
) -> None:
    places = np.arange(len(names))
    axes.hlines(places, low, high, color=MAIN, alpha=0.35, linewidth=4)
    axes.plot(mean, places, "o", color=MAIN, markersize=4.5)
    tidy(axes, across, "", "x")
    axes.set_yticks(places, names, color=INK)
    axes.set_ylim(len(names) - 0.4, -0.6)


def best_actions(axes: Axes, leaders: Sequence[Leader]) -> None:
    settings, mean, low, high, _, known, _ = zip(*leaders, strict=True)
    names = [label(", ".join(it.value for it in parts), 44) for parts in settings]
    _intervals(axes, names, mean, low, high, "mean reward")
    if known[0] is not None:
        axes.plot(known, range(len(known)), "|", color=INK, markersize=9, label="true reward")


def factor_effect(axes: Axes, effect: Effect, among: Sequence[Effect]) -> None:
    """All of `among` get one scale, so that their sizes can be compared."""
    _intervals(axes, [*map(label, effect.levels)], effect.mean, effect.low, effect.high, "")
    low, high = min(e.low.min() for e in among), max(e.high.max() for e in among)
    margin = (high - low) * 0.05 or 1.0
    axes.set_xlim(low - margin, high + margin)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.axvline(0, color=FAINT, linewidth=0.8)


def sweep_curves(axes: Axes, table: pl.DataFrame, across: str, palette: list[str]) -> None:
    """Each policy's final regret against `across`, a column of `Sweep.summary`."""
    numeric = table[across].dtype.is_numeric()
    names = table[across].unique(maintain_order=True).to_list()
    for rows, colour in zip(table.partition_by("policy"), palette, strict=True):
        rows = rows.sort(across) if numeric else rows
        axes.errorbar(
            rows[across].to_numpy() if numeric else np.arange(len(rows)), rows["regret"].to_numpy(),
            1.96 * rows["error"].fill_null(0).to_numpy(), color=colour, marker="o",
            markersize=4, linewidth=1.6, label=label(rows["policy"][0], 40),
        )  # fmt: skip
    for values, set_scale in ((table[across], axes.set_xscale), (table["regret"], axes.set_yscale)):
        if values.dtype.is_numeric() and 0 < 30 * values.to_numpy().min() < values.to_numpy().max():
            set_scale("log")
    if axes.get_yscale() != "log":
        axes.set_ylim(bottom=0)
    tidy(axes, across, "mean regret")
    if not numeric:
        axes.set_xticks(range(len(names)), [label(name, 16) for name in names], rotation=20)


def sweep_panels(table: pl.DataFrame, varied: str) -> list[tuple[str, pl.DataFrame, str]]:
    """A title, rows and the column to plot against: problems if there are several."""
    if table["problem"].n_unique() == 1:
        return [(str(table["problem"][0]), table, "rounds")]
    return [
        (f"{rows['rounds'][0]:,} rounds", rows.rename({"problem": varied}), varied)
        for rows in table.partition_by("rounds")
    ]
