"""What the exhibits share: their size, their shape, and one look for each status."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from manyarms.protocols import Bound, Floats
from manyarms.simulation import Result

Row = dict[str, Any]
_DASHES = {"guarantee": "-", "conditional": "--", "vacuous": ":", "rate": "-."}


@dataclass(frozen=True)
class Effort:
    seed: int = 0
    quick: bool = False

    def pick(self, full: Any, quick: Any) -> Any:
        return quick if self.quick else full


class Exhibit(NamedTuple):
    figure: Figure
    data: pl.DataFrame
    """Every number in the figure."""
    finding: str


def on_sphere(rng: np.random.Generator, *shape: int) -> Floats:
    """Uniform unit vectors along the last axis."""
    points = rng.standard_normal(shape)
    return np.asarray(points / np.linalg.norm(points, axis=-1, keepdims=True))


def panels(title: str, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    """Titles may be left out when it is written, so axes' labels must tell the panels apart."""
    figure = Figure((max(9, 5.6 * columns), 1.4 + 3.9 * rows), layout="constrained")
    figure.suptitle(title, fontsize=11)
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, axes


def bound_row(bound: Bound, **place: Any) -> Row:
    return {**place, "series": bound.name, "status": bound.kind, "value": bound.value}


def regret_row(result: Result, series: str = "TS", **place: Any) -> Row:
    mean, error = result.curve["regret", "error"].row(-1)
    return bound_row(Bound(mean, "estimate", series), **place) | {"error": error}


def frame(rows: Iterable[Row]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), infer_schema_length=None)


def draw_series(panel: Axes, data: pl.DataFrame, across: str) -> None:
    """A line per series, named with its status. Estimates get bars of two standard errors."""
    for (series, status), line in data.group_by("series", "status", maintain_order=True):
        label, x, y = f"{series} ({status})", line[across], line["value"]
        if status == "estimate":
            # The first is the wider, so that it shows from under one that coincides with it.
            size = 3 if panel.containers else 7
            bars = panel.errorbar(x, y, 2 * line["error"], marker="o", markersize=size, capsize=2)
            bars.lines[0].set_label(label)
        else:
            panel.plot(x, y, _DASHES[status], label=label)
