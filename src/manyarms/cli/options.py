"""Options that the commands on tables share."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

TablePath = Annotated[Path, Parameter(help="A CSV, TSV, Excel or Parquet file.")]
Minimize = Annotated[
    bool,
    Parameter(
        negative="--maximize",
        show_default=False,
        help="Whether low or high rewards are the good ones. By default, high.",
    ),
]
_Names = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Columns:
    """What the columns of a table mean."""

    reward: str
    """The column of results."""
    id: str | None = None
    """The column that names each row. By default, the one called id."""
    features: _Names = ()
    """The columns that describe a row, as A,B. By default, all that seem to."""
    ignore: _Names = ()
    """Columns that are not features, as A,B."""

    def keywords(self) -> dict[str, Any]:
        """The arguments of `read_screen` and `read_known`, after the table."""
        return {
            "reward": self.reward,
            "id": self.id,
            "features": _split(self.features) or None,
            "ignore": _split(self.ignore),
        }


def _split(lists: tuple[str, ...]) -> list[str]:
    """Names separated by commas. One that holds a comma goes in double quotes."""
    rows = csv.reader((" ".join(text.split()) for text in lists), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]
