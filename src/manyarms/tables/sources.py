"""Any file or frame to a `Table`."""

import gzip
import io
import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.tables.delimited import read_delimited
from manyarms.tables.indexes import parquet_index, with_index
from manyarms.tables.table import Table, check_size
from manyarms.tables.workbook import read_workbook

FILE_BYTES = 4_000_000_000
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
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    # The first bytes decide, since files are often saved under the wrong extension.
    if data.startswith(GZIP):
        data = _unzipped(data, name)
    if data.startswith(WORKBOOKS):
        return read_workbook(data, name, expect, sheet)
    if not data.startswith(PARQUET):
        return read_delimited(data, name, expect, numbers=numbers, encoding=encoding)
    try:
        lazy = pl.scan_parquet(io.BytesIO(data))
        check_size(name, lazy.select(pl.len()).collect().item(), len(lazy.collect_schema()))
        cells, index = parquet_index(lazy.collect(), pl.read_parquet_metadata(io.BytesIO(data)))
        return with_index(Table(cells, name), index)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged(name, "Parquet", error) from None


def damaged(name: str, kind: str, error: BaseException) -> InputError:
    return InputError(f"{name} is a damaged {kind} file: {error}")


def _unzipped(data: bytes, name: str) -> bytes:
    try:
        with gzip.open(io.BytesIO(data)) as packed:
            # Measured before it is kept, since a small file can unpack to any size.
            size = packed.seek(FILE_BYTES + 1)
        check_limit(f"unpacked bytes in {name}", size, FILE_BYTES, _INDEX_IT)
        return gzip.decompress(data)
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
    if str in kinds and float in kinds:  # NaN among text is an empty cell
        values = [value if value == value else None for value in values]
    if kinds & {list, tuple} and all(
        isinstance(item, int | float) for value in values for item in value or ()
    ):
        return pl.Series(str(name), values, pl.List(pl.Float64), strict=False)
    column = pl.Series(str(name), values, strict=False)
    if column.null_count() > sum(value is None for value in values):
        raise InputError(f"column {name!r} mixes values of different kinds")
    return column
