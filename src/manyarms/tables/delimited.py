"""The bytes of a CSV or TSV file, as people save them, to a `Table`."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import polars as pl

from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.tables.columns import SAMPLE_ROWS, with_integers
from manyarms.tables.header import TOP_ROWS, Header, find_header, mentions
from manyarms.tables.layout import SPACES, tidy
from manyarms.tables.records import read_records
from manyarms.tables.selection import names_a_label
from manyarms.tables.table import Table, check_size

# On a tie the earlier wins: commas also turn up in numbers and names.
SEPARATORS = "\t;,| "
ABSENT_CELLS = 20_000_000
LARGE_CELLS = 500_000
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?")
_TOP_CHARACTERS = 2_000_000
_END = "\0"
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Windows-1252 decodes nearly any bytes. But Western text has no four such characters in a row, no
# cell that is just two or three different ones, and none of these signs, common elsewhere.
_GARBLED = re.compile(
    r"[^\x00-\x7f\xa0–—…]{4}|[\u0192\u201a¤¦¨¯¸ˆ˜]"
    r"|(?<![^\n\t,;|])([^\x00-\x7f\xa0±])(?!\1)[^\x00-\x7f\xa0]{1,2}(?![^\r\n\t,;|])"
)
_MARKUP = re.compile(r'\s*(<(!doctype|html|table|\?xml)\b|(\[\s*)?\{\s*")', re.IGNORECASE)


def read_delimited(
    data: bytes, name: str, expect: Sequence[str], *, numbers: bool, encoding: str | None
) -> Table:
    """Find the encoding, the separator and the header, and read the cells as `read_table` says."""
    text, notes = _decode(data, name, encoding)
    if (records := read_records(text, name)) is not None:
        return replace(records, notes=tuple(notes))
    separator, top = _find_separator(text[:_TOP_CHARACTERS], expect)
    if not any(cell.strip() for record in top for cell in record):
        raise InputError(f"{name} is empty, or starts with more than {TOP_ROWS} empty rows")
    header = find_header(top, expect)
    if header.row == 0 and _has_row_names(text, top):
        text, header = separator + text, header._replace(titles=["", *header.titles])
    width = len(header.titles)
    lines = text.count("\n")
    check_size(name, lines, width)
    # Every cell takes memory, even one that a short row leaves out.
    check_limit(
        f"absent cells in {name}", lines * width - len(text), ABSENT_CELLS, "Delete the empty rows."
    )
    body = None
    if _is_standard(text, separator):
        if numbers and lines * width >= LARGE_CELLS:
            body = _read_numbers(text, separator, header, expect)
        if body is None:
            body = _read_regular(text, separator, header.row, width)
    # One look at the whole text usually saves trimming every cell.
    start = text.index("\n")
    marks = {*SPACES, '"', "'"} - {"\n", separator}
    trimmed = body is not None and all(text.find(mark, start) < 0 for mark in marks)
    if body is None:
        body = _read_irregular(text, separator, header.row, width, name)
    table = tidy(name, header, body, expect, separator=separator, trimmed=trimmed)
    return replace(table, notes=(*notes, *table.notes))


def _decode(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding is a guess."""
    notes = []
    if not encoding and b"\0" in data[:100_000].rstrip(b"\0") and not data.startswith(_WIDE_MARKS):
        raise _not_text(name)
    if data.isascii() and not encoding:  # most files, and the decoder is slow to import
        text = data.decode()
    else:
        text, guessed = _decode_by_name(data, name, encoding)
        if guessed:
            notes.append(f"{name}: read as Windows-1252. If names look wrong, give --encoding.")
        text = unicodedata.normalize("NFC", text)  # macOS may store an accent apart from its letter
    text = text.rstrip("\0\x1a")
    if "\0" in text or _MARKUP.match(text):
        raise _not_text(name)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n", notes


def _decode_by_name(data: bytes, name: str, encoding: str | None) -> tuple[str, bool]:
    """Decode strictly: by the byte-order mark, as `encoding`, or else as UTF-8 or Windows-1252."""
    from bs4.dammit import EncodingDetector

    data, marked = EncodingDetector.strip_byte_order_mark(data)
    remedy = "Save it as CSV (UTF-8), or name its encoding, as in --encoding shift_jis."
    stated = marked or encoding
    if not stated:
        with suppress(UnicodeDecodeError):
            return data.decode(), False
    try:
        text = data.decode(stated or "cp1252")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is not an encoding. Try utf-8, cp1252 or gbk.") from None
    else:
        garbled = None if stated else _GARBLED.search(text)
        if garbled is None:
            return text, not stated
        line = text.count("\n", 0, garbled.start()) + 1
    raise InputError(f"{name}, row {line} is not {stated or 'UTF-8 or Western'} text. {remedy}")


def _not_text(name: str) -> InputError:
    return InputError(f"{name} is not a table in text. Save it as CSV (UTF-8), xlsx or Parquet.")


def _has_row_names(text: str, top: list[list[str]]) -> bool:
    """Whether R wrote the file: it numbers the rows, in a column that its header leaves out."""
    return (
        len(top) > 2
        and all(
            len(record) == len(top[0]) + 1 and record[0] == str(number)
            for number, record in enumerate(top[1:], 1)
        )
        and text.startswith('"')
    )


def _contains(text: str, pattern: str) -> bool:
    """Polars's regular expressions run in linear time, and far faster than Python's."""
    return bool(pl.Series([text]).str.contains(pattern).item())


def _records(text: str, separator: str) -> Iterator[list[str]]:
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _from_record(text: str, separator: str, record: int) -> bytes:
    """The text from a record on. Releases of Polars differ on whether blank lines are rows."""
    reader: Any = _records(text, separator)
    for _ in islice(reader, record):
        pass
    lines = int(reader.line_num)
    return [*text.encode().split(b"\n", lines), b""][lines]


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

    separator = max(SEPARATORS[:-1], key=merit)
    if _is_spaced(text, tops[separator], tops[" "], expect):
        separator = " "
    return separator, tops[separator]


def _is_spaced(
    text: str, top: list[list[str]], spaced: list[list[str]], expect: Sequence[str]
) -> bool:
    """Whether spaces separate the cells. Names hold spaces too, so there must be no other way."""
    widths = {len(record) for record in spaced[1:] if record}
    if not top or len(top[0]) > 1 or len(widths) != 1 or not 1 < len(spaced[0]) <= min(widths):
        return False
    if any(mentions(record, expect) for record in top):
        return False
    return bool(mentions(spaced[0], expect) or re.match(r'"[^"\n]*" "', text))


def _is_standard(text: str, separator: str) -> bool:
    """Whether the file keeps to the CSV standard, so that Polars reads it as it is meant."""
    if separator == " ":  # a run of spaces is one separator
        return False
    ends = rf"\x{ord(separator):02x}\n"
    standard = rf'\A(?:(?:"(?:[^"]|"")*"|[^"{ends}]*)[{ends}])*\z'
    return '"' not in text or _contains(text, standard)


def _read_numbers(
    text: str, separator: str, header: Header, expect: Sequence[str]
) -> pl.DataFrame | None:
    """The rows below the header, if the columns that start with plain numbers hold only those."""
    # The rows by which a small file's columns are typed, so that size changes no column's type.
    titles, start = header.titles, header.row + 1
    try:
        sample = list(islice(_records(text, separator), start, start + SAMPLE_ROWS))
    except csv.Error:  # an endless cell, which the full read will name
        return None
    edge = '"' if separator == "," else rf'["\x{ord(separator):02x}\n]'
    commas = _contains(text[:_TOP_CHARACTERS], rf"{edge}[-+−]?[\d.]+,\d+\s?%?{edge}")
    if separator == ";":  # a point may mark thousands, which only the text can show
        points = rf"{edge}-?(0\.|\d+\.(\d{{1,2}}|\d{{4,}}){edge})"
        commas |= "." in text and not _contains(text[:_TOP_CHARACTERS], points)
    if commas or not sample or any(len(record) != len(titles) for record in sample):
        return None
    starts = {
        str(at): "".join(cells)
        for at, (title, *cells) in enumerate(zip(titles, *sample, strict=True))
        if all(map(_PLAIN_NUMBER.fullmatch, set(cells)))
        and not (mentions([title], expect) or names_a_label(title))
    }
    floats: dict[str, Any] = {
        key: pl.Float64 if key in starts else pl.String for key in map(str, range(len(titles)))
    }
    counts = {key: pl.Int64 for key, digits in starts.items() if digits.isdigit()}
    source = _from_record(text, separator, start)
    for schema in [floats | counts, floats] if counts else [floats]:
        with suppress(pl.exceptions.PolarsError):
            rows = pl.read_csv(source, has_header=False, separator=separator, schema=schema)
            return with_integers(rows.rechunk())
    return None


def _read_regular(text: str, separator: str, header: int, width: int) -> pl.DataFrame | None:
    """The rows below the header, as text, if none has too many cells."""
    try:
        rows = pl.read_csv(
            io.BytesIO(_from_record(text, separator, header)),
            has_header=False,
            separator=separator,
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
