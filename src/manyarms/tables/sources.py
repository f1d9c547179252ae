"""Any file or frame to a `Table`."""

import gzip
import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.tables.columns import HUGE_CELLS
from manyarms.tables.delimited import read_delimited
from manyarms.tables.indexes import parquet_index, with_index
from manyarms.tables.table import Table, check_size
from manyarms.tables.text import opened
from manyarms.tables.workbook import read_workbook

FILE_BYTES = 4_000_000_000
_COLUMNS_AT_ONCE = 128
_INDEX_IT = "Make a library of it with `manyarms index`, or pass a frame instead."
WORKBOOKS, PARQUET = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), b"PAR1\x15"
GZIP = b"\x1f\x8b"


def read_table(
    source: Any,
    expect: Sequence[str] = (),
    *,
    numbers: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a CSV, TSV, Excel or Parquet path, a frame, a dict of columns or a list of dicts.

    `expect` names columns that may be present. They help to find the header and the sheet.
    With `numbers`, a large text file's other columns of plain numbers are never held as text.
    `sheet` names a workbook's sheet, and `encoding` that of a text file with no byte-order mark.
    Other sources ignore them.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), expect, numbers, sheet, encoding)
    try:
        cells, index = _frame(source)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot make a table of this: {str(error).splitlines()[0]}") from None
    check_size("the table", *cells.shape)
    return with_index(Table(cells), index)


def _read_file(
    path: Path, expect: Sequence[str], numbers: bool, sheet: str | None, encoding: str | None
) -> Table:
    name = str(path)
    try:
        check_limit(f"bytes in {name}", path.stat().st_size, FILE_BYTES, _INDEX_IT)
        # A pipe can be read only once.
        source = path if path.is_file() else path.read_bytes()
        # The first bytes decide, since files are often saved under the wrong extension.
        if _start(source).startswith(GZIP):
            source = _unzipped(source, name)
        if (start := _start(source)).startswith(WORKBOOKS):
            with opened(source) as file:
                return read_workbook(file.read(), name, expect, sheet)
        if start.startswith(PARQUET):
            return _read_parquet(source, name)
        return read_delimited(source, name, expect, numbers=numbers, encoding=encoding)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None


def _start(source: Path | bytes) -> bytes:
    with opened(source) as file:
        return file.read(8)


def _read_parquet(source: Path | bytes, name: str) -> Table:
    try:
        with opened(source) as file:
            lazy, metadata = pl.scan_parquet(file), pl.read_parquet_metadata(file)
            rows, names = lazy.select(pl.len()).collect().item(), lazy.collect_schema().names()
            check_size(name, rows, len(names))
            cells, index = parquet_index(_collected(lazy, rows * len(names)), metadata)
        return with_index(Table(cells, name), index)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged(name, "Parquet", error) from None


def _collected(lazy: pl.LazyFrame, cells: int) -> pl.DataFrame:
    """All columns. A huge table's whole numbers are narrowed, a few columns at a time."""
    if cells < HUGE_CELLS:
        return lazy.collect()
    names = lazy.collect_schema().names()
    parts = (
        lazy.select(pl.nth(range(len(names))[at : at + _COLUMNS_AT_ONCE])).collect()
        for at in range(0, len(names), _COLUMNS_AT_ONCE)
    )
    return pl.DataFrame([_narrowed(column).rechunk() for part in parts for column in part])


def _narrowed(column: pl.Series) -> pl.Series:
    narrow = column.shrink_dtype() if column.dtype.is_integer() else column
    return narrow if narrow.dtype in (pl.Int8, pl.UInt8) else column


def damaged(name: str, kind: str, error: BaseException) -> InputError:
    return InputError(f"{name} is a damaged {kind} file: {error}")


def _unzipped(source: Path | bytes, name: str) -> bytes:
    try:
        with opened(source) as file, gzip.open(file) as packed:
            # Measured before it is kept, since a small file can unpack to any size.
            size = packed.seek(FILE_BYTES + 1)
            check_limit(f"unpacked bytes in {name}", size, FILE_BYTES, _INDEX_IT)
            packed.seek(0)
            return packed.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(name, "gzip", error) from None


def _frame(source: Any) -> tuple[pl.DataFrame, list[pl.Series]]:
    """The columns, and the levels of the index that pandas keeps apart from them."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return parquet_index(source.lazy().collect(), {})
    if isinstance(source, Mapping):
        return _of_columns(source), []
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        names = dict.fromkeys(name for row in source for name in row)
        return _of_columns({name: [row.get(name) for row in source] for name in names}), []
    import narwhals

    frame = narwhals.from_native(source, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise InputError(
            "a table is a frame, a dict of columns, a list of dicts, or the path of a CSV, Excel "
            f"or Parquet file, not {type(source).__name__}"
        )
    if not frame.implementation.is_pandas_like():
        stored = getattr(getattr(source, "schema", None), "metadata", None) or {}
        return parquet_index(frame.to_polars(), {"pandas": stored.get(b"pandas", b"").decode()})
    # Column by column, since converting pandas text as a whole needs PyArrow.
    cells = _of_columns({name: _of_pandas(name, column) for name, column in source.items()})
    levels = map(source.index.get_level_values, range(source.index.nlevels))
    return cells, [
        _of_pandas("" if level.name is None else level.name, level)
        for level in levels
        if level.name is not None or level.inferred_type in ("string", "categorical")
    ]


def _of_pandas(name: object, column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return _series(name, column.to_numpy())
    series = _series(name, column.to_numpy(dtype=object, na_value=None).tolist())
    return series.cast(pl.String) if column.dtype.name == "category" else series


def _of_columns(columns: Mapping[Any, Any]) -> pl.DataFrame:
    series = [_series(name, values) for name, values in columns.items()]
    for column in series:
        if len(column) != len(series[0]):
            raise InputError(
                f"column {column.name!r} has {len(column):,} values, "
                f"but {series[0].name!r} has {len(series[0]):,}"
            )
    return pl.DataFrame(series)


def _series(name: object, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(str(name))
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputError(f"column {name!r} must be a list of values, not {values!r}")
    if hasattr(values, "__array__"):
        values = np.array(values)  # a copy, or Polars would share the caller's memory
        if values.dtype != object:
            return pl.Series(str(name), values)
    values = list(values)
    kinds = set(map(type, values))
    if any(issubclass(kind, np.generic | np.ndarray) for kind in kinds):
        values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
        kinds = set(map(type, values))
    if str in kinds and float in kinds:
        # NaN among text is an empty cell. Polars 1 would keep only six decimals of a float.
        values = [value if value == value else None for value in values]
        values = [repr(value) if type(value) is float else value for value in values]
    if kinds & {list, tuple} and all(
        isinstance(item, int | float) for value in values for item in value or ()
    ):
        return pl.Series(str(name), values, pl.List(pl.Float64), strict=False)
    column = pl.Series(str(name), values, strict=False)
    if column.null_count() > sum(value is None for value in values):
        raise InputError(f"column {name!r} mixes values of different kinds")
    return column
