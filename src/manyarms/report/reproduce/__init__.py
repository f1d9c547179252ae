"""The two papers' figures and counterexamples, recomputed and written as images and data."""

from pathlib import Path

from manyarms.report.reproduce import decomposition, ratios, regrets
from manyarms.report.reproduce.exhibit import Effort, Exhibit

EXHIBITS = {
    "figure-1": ratios.figure_1,
    "actions": regrets.actions,
    "ball": regrets.ball,
    "slope": regrets.slope,
    "decomposition": decomposition.decomposition,
    "counterexamples": ratios.counterexamples,
}
"""Each takes an `Effort` and returns an `Exhibit`."""

__all__ = ["EXHIBITS", "Effort", "Exhibit", "write"]


def write(exhibit: Exhibit, image: Path, data: Path) -> None:
    """Write the figure as an image, and its numbers as CSV."""
    exhibit.figure.savefig(image, dpi=130)
    exhibit.data.write_csv(data)
