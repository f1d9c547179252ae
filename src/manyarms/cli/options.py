"""Options that the commands on tables share."""

import csv
import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from manyarms.errors import InputError

if TYPE_CHECKING:
    from manyarms.bandit.bounds import Bounds
    from manyarms.tables import Table

TablePath = Annotated[Path, Parameter(help="A CSV, TSV, Excel or Parquet file.")]
Minimize = Annotated[
    bool,
    Parameter(
        negative="--maximize",
        show_default=False,
        help="Whether low or high rewards are the good ones. By default, high.",
    ),
]
Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
Force = Annotated[
    Flag, Parameter(help="Overwrite a file even if it is not manyarms's own untouched output.")
]
BoundsText = Annotated[
    str | None,
    Parameter(
        allow_leading_hyphen=True,
        help="What a reward can be, as LOW,HIGH, such as 0,100. Either may be left empty.",
    ),
]
Names = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Columns:
    """What the columns of a table mean."""

    reward: str
    """The column of results."""
    id: str | None = None
    """The column that names each row. By default, the one called id."""
    features: Names = ()
    """The columns that describe a row, as A,B. By default, all that seem to."""
    ignore: Names = ()
    """Columns that are not features, as A,B."""

    def keywords(self) -> dict[str, Any]:
        """The arguments of `read_screen` and `read_known`, after the table."""
        return {
            "reward": self.reward,
            "id": self.id,
            "features": split_names(self.features) or None,
            "ignore": split_names(self.ignore),
        }


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How files are read."""

    sheet: str | None = None
    """The sheet to read from a workbook that has several."""
    encoding: str | None = None
    """The encoding of text files, such as shift_jis. By default, UTF-8 or Windows-1252."""

    def candidates(self, path: Path, columns: Columns, *, grid: bool = False) -> "Table":
        """The table of candidates, or with `grid` that of levels."""
        from manyarms.tables import read_table

        names = split_names(columns.features)
        names += [] if grid else filter(None, [columns.reward, columns.id])
        return read_table(path, names, numbers=not grid, **vars(self))

    def results(self, paths: Sequence[Path], *expect: str) -> list["Table"]:
        """Files of results, which have the columns in `expect`."""
        from manyarms.tables import read_table

        return [read_table(path, expect, **vars(self)) for path in paths]


READING = Reading()


def expanded(patterns: Sequence[Path]) -> list[Path]:
    """Each file that these paths or wildcards name, once. Windows shells expand none."""
    files: dict[Path, Path] = {}
    for pattern in patterns:
        found = [pattern]
        if not os.path.lexists(pattern) and {*"*?["} & {*str(pattern)}:
            # An open workbook has a lock file beside it, whose name starts with ~$.
            matches = map(Path, sorted(glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
            found = [path for path in matches if path.is_file() and not path.name.startswith("~$")]
            if not found:
                raise InputError(f"no file matches {pattern}")
        for path in found:
            files.setdefault(path.resolve(), path)
    return list(files.values())


def parse_bounds(text: str | None) -> "Bounds | None":
    """The value of --bounds."""
    from manyarms.bandit.bounds import read_bounds

    if text is None:
        return None
    try:
        return read_bounds([float(end) if end.strip() else None for end in text.split(",")])
    except ValueError:
        raise InputError(
            f"--bounds must be a low number and a higher one, such as 0,100, not {text!r}"
        ) from None


def split_names(lists: tuple[str, ...]) -> list[str]:
    """Names separated by commas. One that holds a comma goes in double quotes."""
    rows = csv.reader((" ".join(text.split()) for text in lists), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]
