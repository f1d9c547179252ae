"""CSV that a spreadsheet cannot take for formulas, and that reads back as it was."""

import os
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from manyarms.files import replacing

_FORMULA = r"^'*[-=+@\t\r]"
_HARMLESS = r"^[-+]([\d.,]+([eE][-+]?\d+)?\s?%?)?$"


def escaped(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that would start a formula. Signed numbers are left alone."""
    risky = text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)
    return pl.when(risky).then(text.str.replace("^", "'")).otherwise(text)


def unescaped(text: pl.Expr) -> pl.Expr:
    """Undo `escaped`, and also the ="007" by which other programs protect text."""
    return text.str.replace(r"""^(?:'('*[-=+@\t\r])|="([^"]*)"$)""", "${1}${2}")


def csv_text(
    frame: pl.DataFrame, separator: str = ",", *, decimal_comma: bool = False, header: bool = True
) -> str:
    """A frame as CSV. A column of lists is written as text."""
    columns = [
        pl.Series(column.name, [str(cell) for cell in column.to_list()], pl.String)
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration)
        else column
        for column in frame.get_columns()
    ]
    safe = pl.DataFrame(columns).with_columns(
        escaped(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    )
    names = pl.Series("name", frame.columns, pl.String).to_frame()
    safe.columns = names.select(escaped(pl.col("name"))).to_series().to_list()
    return safe.write_csv(separator=separator, decimal_comma=decimal_comma, include_header=header)


def write_csv(
    frame: pl.DataFrame,
    path: str | os.PathLike[str],
    separator: str = ",",
    *,
    decimal_comma: bool = False,
) -> None:
    """Write `csv_text` to a file, whole or not at all."""
    with replacing(path) as draft:
        write_parts([frame], draft, separator, decimal_comma=decimal_comma)


def write_parts(
    parts: Iterable[pl.DataFrame], path: Path, separator: str, *, decimal_comma: bool
) -> int:
    """Write frames with the same columns as one table, and return its number of rows."""
    count = 0
    with path.open("wb") as file:
        for part in parts:
            is_first = not file.tell()
            text = csv_text(part, separator, decimal_comma=decimal_comma, header=is_first)
            # Excel needs a byte-order mark to read anything but ASCII as UTF-8.
            file.write(text.encode("utf-8-sig" if is_first and not text.isascii() else "utf-8"))
            count += len(part)
    return count
