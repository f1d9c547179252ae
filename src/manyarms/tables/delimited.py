"""The bytes of a CSV or TSV file, as people save them, to a `Table`."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import polars as pl

from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.tables.layout import SPACES, TOP_ROWS, find_header, mentions, tidy
from manyarms.tables.table import Table, check_size

# On a tie the earlier wins: commas also turn up in numbers and names.
SEPARATORS = "\t;,|"
ABSENT_CELLS = 20_000_000
_TOP_CHARACTERS = 2_000_000
_END = "\0"


def read_delimited(data: bytes, name: str, expect: Sequence[str]) -> Table:
    """Find the encoding, the separator and the header, and read every cell as text."""
    text = _decode(data, name)
    separator, top = _find_separator(text[:_TOP_CHARACTERS], expect)
    if not any(cell.strip() for record in top for cell in record):
        raise InputError(f"{name} is empty, or starts with more than {TOP_ROWS} empty rows")
    header = find_header(top, expect)
    width = len(top[header])
    lines = text.count("\n")
    check_size(name, lines, width)
    # Every cell takes memory, even one that a short row leaves out.
    check_limit(
        f"absent cells in {name}", lines * width - len(text), ABSENT_CELLS, "Delete the empty rows."
    )
    body = _read_regular(text, separator, header, width)
    regular = body is not None
    if body is None:
        body = _read_irregular(text, separator, header, width, name)
    # One look at the whole text usually saves trimming every cell.
    edge, space = rf"[\x{ord(separator):02x}\n]", f"[{SPACES}--\n{separator}]"
    untidy = '"' in text or _contains(text, rf"{edge}(?:{space}|')|{space}{edge}")
    table = tidy(name, top[: header + 1], body, expect, trimmed=regular and not untidy)
    return replace(table, separator=separator)


def _decode(data: bytes, name: str) -> str:
    if data.isascii():  # most files, and the decoder takes a tenth of a second to import
        text = data.decode()
    else:
        from bs4 import UnicodeDammit

        text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        text = unicodedata.normalize("NFC", text)  # macOS may store an accent apart from its letter
    text = text.rstrip("\0\x1a")
    if "\0" in text:
        raise InputError(f"{name} is not a table in text. Save it as CSV (UTF-8), xlsx or Parquet.")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def _contains(text: str, pattern: str) -> bool:
    """Polars's regular expressions run in linear time, and far faster than Python's."""
    return bool(pl.Series([text]).str.contains(pattern).item())


def _records(text: str, separator: str) -> Iterator[list[str]]:
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_separator(text: str, expect: Sequence[str]) -> tuple[str, list[list[str]]]:
    """The separator that splits the top rows most evenly, and those rows."""
    tops: dict[str, list[list[str]]] = {separator: [] for separator in SEPARATORS}
    for separator, top in tops.items():
        with suppress(csv.Error):  # an endless cell, which the full read will name
            top.extend(islice(_records(text, separator), TOP_ROWS))

    def merit(separator: str) -> tuple[bool, float, int]:
        top = tops[separator]
        widths = [len(record) for record in top if record]
        split = [width for width in widths if width > 1]
        named = any(len(record) > 1 and mentions(record, expect) for record in top)
        if not named and 2 * len(split) <= len(widths):
            return False, 0.5 * (separator == ","), 0
        return named, len(split), max(Counter(split).values())

    separator = max(SEPARATORS, key=merit)
    return separator, tops[separator]


def _read_regular(text: str, separator: str, header: int, width: int) -> pl.DataFrame | None:
    """The rows below the header, at Polars's speed, if the file keeps to the CSV standard."""
    if '"' in text:
        ends = rf"\x{ord(separator):02x}\n"
        standard = rf'\A(?:(?:"(?:[^"]|"")*"|[^"{ends}]*)[{ends}])*\z'
        if not _contains(text, standard):
            return None
    try:
        rows = pl.read_csv(
            io.BytesIO(text.encode()),
            has_header=False,
            separator=separator,
            skip_rows=header,
            infer_schema=False,
        )
    except pl.exceptions.PolarsError:
        return None
    return rows.slice(1) if rows.width == width else None


def _read_irregular(text: str, separator: str, header: int, width: int, name: str) -> pl.DataFrame:
    """The same, forgiving stray quotes and empty extra cells, and naming any row at fault."""
    rows: list[list[str]] = []
    try:
        for record in islice(_records(text + _END, separator), header + 1, None):
            if any(cell.strip() for cell in record[width:]):
                raise InputError(
                    f"{name}, row {header + 2 + len(rows)} has {len(record)} cells, but the header "
                    f"has {width}. Put quotes around any cell that holds {separator!r}."
                )
            if any("\n" in cell and cell.count(separator) >= 2 * width - 2 for cell in record):
                break  # a stray quote has swallowed whole rows
            if record == [_END]:
                schema = dict.fromkeys(map(str, range(width)), pl.String)
                return pl.DataFrame(rows, schema, orient="row")
            if record and record[-1].endswith(_END):
                break
            rows.append(record[:width] + [""] * (width - len(record)))
    except csv.Error:
        pass
    raise InputError(f"{name}, row {header + 2 + len(rows)} opens a quote that is never closed")
