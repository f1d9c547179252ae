"""A file of any size as a series of `Table`s, each of which fits in memory."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.protocols import Ints
from manyarms.tables.delimited import read_delimited
from manyarms.tables.dittos import FILLED
from manyarms.tables.indexes import parquet_index, with_index
from manyarms.tables.sources import GZIP, PARQUET, WORKBOOKS, damaged, read_table
from manyarms.tables.table import Table

PIECE_BYTES = 1 << 24
PIECE_CELLS = 1 << 21
_TOP_RECORDS = 100
_WIDE = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"} | dict.fromkeys(
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"
)


def read_pieces(
    path: Path,
    expect: Sequence[str] = (),
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    advance: Callable[[float], object] = lambda _: None,
) -> Iterator[Table]:
    """The rows that `read_table` would give, with the same numbers. `advance` counts bytes.

    A workbook comes whole.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    with file, ExitStack() as stack:
        stream: Any = file
        try:
            if zipped := file.peek(2).startswith(GZIP):
                stream = stack.enter_context(gzip.open(file))
            start, size = stream.peek(8), path.stat().st_size
            is_parquet = start.startswith(PARQUET)
            if is_parquet and not zipped:
                yield from _parquet_pieces(path, lambda share: advance(share * size))
            elif is_parquet or start.startswith(WORKBOOKS) or re.match(rb"\s*>", start):
                yield read_table(path, expect, sheet=sheet, encoding=encoding)
                advance(size)
            else:
                done = 0
                for table in _text_pieces(stream, str(path), expect, start, encoding):
                    yield table
                    advance((place := file.tell() if size else 0) - done)
                    done = place
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise damaged(str(path), "gzip", error) from None


def _parquet_pieces(path: Path, advance: Callable[[float], object]) -> Iterator[Table]:
    try:
        lazy, metadata = pl.scan_parquet(path, glob=False), pl.read_parquet_metadata(path)
        count = lazy.select(pl.len()).collect().item()
        step = PIECE_CELLS // row_width(lazy.head(1).collect()) + 1
        for first in range(0, count, step):
            cells, index = parquet_index(lazy.slice(first, step).collect(), metadata, first, count)
            yield with_index(Table(cells, str(path), first + np.arange(len(cells))), index)
            advance(len(cells) / count)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged(str(path), "Parquet", error) from None


def row_width(cells: pl.DataFrame) -> int:
    """The cells in the first row, counting each item of a list."""
    lists = (column[0] for column in cells.head(1) if len(column) and column.dtype.is_nested())
    return cells.width + sum(len(items) for items in lists if items is not None)


def _record_ends(data: bytes) -> Any:
    """The position after each line's end that is not within quotes, unless a quote is a stray."""
    octets = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(octets == ord("\n" if b"\n" in data else "\r"))
    if b'"' in data:
        outside = ends[np.searchsorted(np.flatnonzero(octets == ord('"')), ends) % 2 == 0]
        ends = outside if len(outside) and 2 * outside[-1] > len(data) else ends
    return ends + 1


def _blocks(stream: IO[bytes], name: str) -> Iterator[tuple[bytes, bool]]:
    """Runs of whole records, and whether each is the last."""
    data = stream.read(PIECE_BYTES)
    while more := stream.read(PIECE_BYTES):
        if not len(ends := _record_ends(data)):
            raise InputError(f"{name} has a row of more than {PIECE_BYTES:,} bytes")
        yield data[: ends[-1]], False
        data = data[ends[-1] :] + more
    yield data, True


def _text_pieces(
    stream: Any, name: str, expect: Sequence[str], start: bytes, encoding: str | None
) -> Iterator[Table]:
    """Each block is read below the file's first records, and so in the same way as they were."""
    wide = next((it for mark, it in _WIDE.items() if start.startswith(mark)), None)
    if stated := wide or (None if start.startswith(codecs.BOM_UTF8) else encoding):
        try:
            stream = codecs.EncodedFile(stream, "utf-8", stated)
        except LookupError:
            raise InputError(f"{stated!r} is not an encoding. Try utf-8, cp1252 or gbk.") from None
    top, above, shift, notes = b"", 0, 0, set[str]()

    def renumbered(message: str) -> str:
        def number(row: re.Match[str]) -> str:
            return f"{row[1]}{int(row[2]) + shift * (int(row[2]) > above)}"

        return re.sub(r"(\brow )(\d+)", number, message)

    def read(data: bytes) -> tuple[Table, Ints]:
        try:
            table = read_delimited(data, name, expect, numbers=False, encoding=stated and "utf-8")
        except InputError as error:
            raise type(error)(renumbered(str(error))) from None
        assert table.lines is not None
        return table, table.lines

    try:
        for block, is_last in _blocks(stream, name):
            table, lines = read(top + block)
            notes.update(table.notes)
            if top and (filled := [note for note in notes if FILLED in note]):
                raise InputError(f"{filled[0]} So large a file must have them filled in.")
            table = replace(table, lines=lines + shift, notes=tuple(map(renumbered, table.notes)))
            yield table.take(np.flatnonzero(lines > above)) if top else table
            if is_last:
                return
            # The ends miss those between stray quotes, and the lines miss empty rows at the end.
            ends = _record_ends(block)
            passed = shift + max(above + len(ends), int(lines.max(initial=0)))
            if not top:
                count = min(len(ends), _TOP_RECORDS + int(lines[:1].sum()))
                top = block[: ends[count - 1]]
                above = max(count, int(read(top)[1].max(initial=0)))
            shift = passed - above
    except UnicodeError:
        raise InputError(f"{name} is not {stated} text. Save it as CSV (UTF-8).") from None
