"""What a request let a decision be chosen from, as bytes, and back.

None stands for every action that was on offer at the time. Otherwise, in little-endian order:

| Bytes | Hold |
|---|---|
| 1 | the version, 1 |
| 1 | the form: 0 if unknown, 1 for these rows and records, 2 for all but these rows |
| 1 | the bytes of each gap between the sorted rows, from row 0 on; or 0 for a bit a row |
| 4 | the length of the rows |
| | the rows |
| | in form 2, any condition as JSON: SQL text, or the lists of `conditions.to_plain` |
| | in form 1, any records as a line of JSON, and then their floats, 8 bytes each |

The line has `[count, columns, shapes]` for each group of records with the same keys. `columns`
has the values by key. A column of floats is null there, and has one value's shape in `shapes`.
"""

import json
import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyarms.campaign import conditions
from manyarms.protocols import Ints, Space
from manyarms.spaces.masks import as_mask

_HEADER, _VERSION = struct.Struct("<BBBI"), 1
_UNKNOWN, _THESE, _ALL_BUT = range(3)
UNKNOWN = _HEADER.pack(_VERSION, _UNKNOWN, 0, 0)
"""For candidates that have no lasting row numbers, or that were erased."""
# Up to so many rows are stored in place of the condition that they meet.
_FEW = 64
_NO_ROWS = np.empty(0, np.int64)
_GAPS = {width: np.dtype(f"<u{width}") for width in (1, 2, 4, 8)}


class Offer(NamedTuple):
    """Either `rows` and `records`, or else whatever met `condition` and is not `excluded`.

    Of those, only the ones that were on offer at the time were eligible.
    """

    rows: Ints | None = None
    records: Sequence[dict[str, Any]] = ()
    condition: str | pl.Expr | None = None
    excluded: Ints = _NO_ROWS


def encode(
    space: Space,
    among: Any,
    exclude: Any,
    candidates: Ints | None = None,
    records: Sequence[dict[str, Any]] = (),
) -> bytes | None:
    """For a request's own `among` and `exclude`, and the rows and records of its `Choices`."""
    if among is None and exclude is None:
        return None
    if not space.lasting_rows:
        return UNKNOWN
    is_condition = isinstance(among, str | pl.Expr)
    if among is None or (is_condition and (candidates is None or len(candidates) > _FEW)):
        with suppress(TypeError):  # the condition is not plain data
            return _all_but(_rows_of(space, exclude), among)
    if candidates is None:
        if is_condition or (size := space.schema.size) is None:
            return UNKNOWN
        mask = as_mask(among, size)
        listed = _rows_of(space, among) if mask is None else np.flatnonzero(mask)
        candidates = np.setdiff1d(listed, _rows_of(space, exclude), assume_unique=True)
    return _packed(_THESE, candidates, _records_as_bytes(records) if records else b"")


def decode(data: bytes | None) -> Offer | None:
    """None if the candidates are unknown."""
    if data is None:
        return Offer()
    version, form, width, length = _HEADER.unpack_from(data)
    if version != _VERSION or form > _ALL_BUT:
        raise ValueError("a decision's candidates are in an unknown form")
    if form == _UNKNOWN:
        return None
    end = _HEADER.size + length
    stored, rest = np.frombuffer(data[_HEADER.size : end], _GAPS[width or 1]), data[end:]
    rows = stored.cumsum(dtype=np.int64) if width else np.flatnonzero(np.unpackbits(stored))
    if form == _THESE:
        return Offer(rows, _records_from(rest) if rest else ())
    plain = json.loads(rest) if rest else None
    return Offer(None, (), conditions.from_plain(plain) if type(plain) is list else plain, rows)


def _rows_of(space: Space, actions: Any) -> Ints:
    index = _NO_ROWS if actions is None or not len(actions) else space.encode(actions).index
    return np.unique(index[index >= 0])


def _all_but(excluded: Ints, condition: str | pl.Expr | None) -> bytes | None:
    if condition is None:
        return _packed(_ALL_BUT, excluded) if len(excluded) else None
    plain = condition if isinstance(condition, str) else conditions.to_plain(condition)
    return _packed(_ALL_BUT, excluded, json.dumps(plain, separators=(",", ":")).encode())


def _packed(form: int, rows: Ints, rest: bytes = b"") -> bytes:
    width, data = 1, b""
    if len(rows):
        gaps = rows.copy()
        gaps[1:] -= rows[:-1]
        widest, last = int(gaps[gaps.argmax()]), int(rows[-1])
        while widest >> 8 * width:
            width *= 2
        if last // 8 < width * len(rows):
            mask = np.zeros(last + 1, np.bool_)
            mask[rows] = True
            width, data = 0, np.packbits(mask).tobytes()
        else:
            data = gaps.astype(_GAPS[width]).tobytes()
    return _HEADER.pack(_VERSION, form, width, len(data)) + data + rest


def _records_as_bytes(records: Sequence[dict[str, Any]]) -> bytes:
    """Floats as text would take twice the room, and longer than the choice itself."""
    alike, groups, floats = defaultdict[tuple[str, ...], list[Any]](list), [], []
    for record in records:
        alike[tuple(record)].append(record.values())
    for keys, rows in alike.items():
        columns: dict[str, Any] = dict(zip(keys, zip(*rows, strict=True), strict=True))
        shapes = []
        for key, column in columns.items():
            if isinstance(column[0], float | np.floating | list | np.ndarray):
                with suppress(ValueError):  # lists of several lengths
                    if (values := np.array(column)).dtype.kind == "f":
                        columns[key] = None
                        shapes.append(values.shape[1:])
                        floats.append(values.astype("<f8").tobytes())
        groups.append([len(rows), columns, shapes])
    line = json.dumps(groups, separators=(",", ":"), default=_plain)
    return b"".join([line.encode(), b"\n", *floats])


def _plain(value: Any) -> Any:
    """A column that is no feature may hold anything, such as a date."""
    return value.tolist() if isinstance(value, np.ndarray | np.number | np.bool_) else str(value)


def _records_from(data: bytes) -> list[dict[str, Any]]:
    line, _, rest = data.partition(b"\n")
    floats, records = np.frombuffer(rest, "<f8"), []
    for count, columns, shapes in json.loads(line):
        for key, shape in zip([it for it in columns if columns[it] is None], shapes, strict=True):
            size = count * math.prod(shape)
            columns[key], floats = floats[:size].reshape(count, *shape).tolist(), floats[size:]
        rows = zip(*columns.values(), strict=True)
        records += [dict(zip(columns, row, strict=True)) for row in rows]
    return records
