"""Nested plain values, arrays and frames to bytes and back, with no pickles.

The bytes are an uncompressed zip file, so each part has a checksum. `value.json` holds the value,
and points to an `.npy` file for each array and a `.parquet` file for each unusual column.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from manyarms.protocols.data import sparse_from, sparse_state

_LISTED = {str(dtype): dtype for dtype in (pl.String, pl.Float64, pl.Int64, pl.Boolean)}


class UnpackableError(TypeError):
    """A value that is more than data, such as a function."""


def pack(value: Any) -> memoryview:
    """Raise `UnpackableError` for what `unpack` could not give back."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        text = json.dumps(_flatten(value, archive))
        archive.writestr(zipfile.ZipInfo("value.json"), text)
    return buffer.getbuffer()


def unpack(data: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if any(part.compress_type != zipfile.ZIP_STORED for part in archive.infolist()):
            raise ValueError("a stored value is compressed")
        return json.loads(archive.read("value.json"), object_hook=lambda tag: _expand(tag, archive))


def _flatten(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | range):
        return [_flatten(item, archive) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _flatten(list(value), archive)}
    if isinstance(value, Mapping):
        return {"dict": [_flatten(list(pair), archive) for pair in value.items()]}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        name = f"{len(archive.filelist)}.npy"
        with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as part:
            np.lib.format.write_array(part, value, allow_pickle=False)
        return {"array": name}
    if isinstance(value, pl.DataFrame) and pl.Object not in value.dtypes:
        return {"frame": [[column.name, _column(column, archive)] for column in value]}
    if getattr(value, "format", None) == "csr":
        return {"sparse": _flatten(sparse_state(value), archive)}
    raise UnpackableError(f"{type(value).__name__} is not plain data")


def _column(column: pl.Series, archive: zipfile.ZipFile) -> Any:
    """Parquet is the last resort, since Polars' readers hang in a forked process."""
    dtype = column.dtype
    if (dtype.is_integer() or dtype in (pl.Float32, pl.Float64)) and not column.has_nulls():
        return _flatten(column.to_numpy(), archive)
    if str(dtype) in _LISTED:
        return {"column": [str(dtype), column.to_list()]}
    name, table = f"{len(archive.filelist)}.parquet", io.BytesIO()
    column.to_frame().write_parquet(table)
    archive.writestr(zipfile.ZipInfo(name), table.getbuffer())
    return {"parquet": name}


def _expand(tag: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    ((kind, body),) = tag.items()
    if kind == "tuple":
        return tuple(body)
    if kind == "dict":
        return dict(body)
    if kind == "sparse":
        return sparse_from(body)
    if kind == "frame":
        return pl.DataFrame([pl.Series(name, values) for name, values in body])
    if kind == "column":
        return pl.Series(body[1], dtype=_LISTED[body[0]])
    if kind == "parquet":
        return pl.read_parquet(io.BytesIO(archive.read(body))).to_series()
    # Read whole, so that the checksum is checked before the header is believed.
    return np.lib.format.read_array(io.BytesIO(archive.read(body)), allow_pickle=False)
