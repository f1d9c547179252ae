"""The two papers' figures and counterexamples, recomputed and written as images and data."""

from pathlib import Path

from manyarms.files import replacing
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


def write(exhibit: Exhibit, stem: Path) -> list[Path]:
    """Write `stem`.png and `stem`.csv, each whole or not at all."""
    image, data = stem.with_suffix(".png"), stem.with_suffix(".csv")
    with replacing(image) as image_draft, replacing(data) as data_draft:
        exhibit.figure.savefig(image_draft, dpi=130)
        exhibit.data.write_csv(data_draft)
    return [image, data]
