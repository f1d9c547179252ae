"""Nested plain values, arrays and frames to bytes and back, with no pickles.

A parcel is an uncompressed zip file, so each part has a checksum. `value.json` holds the value,
and points to an `.npy` file for each array and a `.parquet` file for each frame.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl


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
            raise ValueError("a parcel is compressed")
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
        name, table = f"{len(archive.filelist)}.parquet", io.BytesIO()
        value.write_parquet(table)
        archive.writestr(zipfile.ZipInfo(name), table.getbuffer())
        return {"frame": name}
    raise UnpackableError(f"{type(value).__name__} is not plain data")


def _expand(tag: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    ((kind, body),) = tag.items()
    if kind == "tuple":
        return tuple(body)
    if kind == "dict":
        return dict(body)
    if kind == "frame":
        return pl.read_parquet(io.BytesIO(archive.read(body)))
    with archive.open(body) as part:
        return np.lib.format.read_array(part, allow_pickle=False)
