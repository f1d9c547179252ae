"""The two papers' figures and counterexamples, recomputed and written as images and data."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib

from manyarms.report.reproduce import decomposition, ratios, regrets, satisficing
from manyarms.report.reproduce.exhibit import Effort, Exhibit

EXHIBITS = {
    "figure-1": ratios.figure_1,
    "actions": regrets.actions,
    "ball": regrets.ball,
    "slope": regrets.slope,
    "decomposition": decomposition.decomposition,
    "satisficing": satisficing.satisficing,
    "counterexamples": ratios.counterexamples,
}
"""Each takes an `Effort` and returns an `Exhibit`."""

IMAGES: dict[str, dict[str, None]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
"""Each format, with the metadata to leave out so that the same figure gives the same bytes."""

__all__ = ["EXHIBITS", "IMAGES", "Effort", "Exhibit", "write"]


def write(exhibit: Exhibit, paths: Mapping[str, Path], *, titles: bool = True) -> None:
    """Write a file for each format: the figure as any of `IMAGES`, and its numbers as "csv"."""
    figure = exhibit.figure
    if not titles:
        figure.suptitle("")
        for panel in figure.axes:
            panel.set_title("")
    # Publishers refuse Matplotlib's default Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "manyarms"}):
        for kind, path in paths.items():
            if kind in IMAGES:
                figure.savefig(path, format=kind, dpi=130, metadata=IMAGES[kind])
            else:
                exhibit.data.write_csv(path)
