"""The bytes of a CSV or TSV file, as people save them, to a `Table`."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.tables.columns import HUGE_CELLS, SAMPLE_ROWS, with_integers
from manyarms.tables.header import TOP_ROWS, Header, find_header, mentions
from manyarms.tables.layout import tidy
from manyarms.tables.records import read_records
from manyarms.tables.selection import names_a_label
from manyarms.tables.table import Table, check_size
from manyarms.tables.text import Text, read_text

# On a tie the earlier wins: commas also turn up in numbers and names.
SEPARATORS = "\t;,|"
ABSENT_CELLS = 20_000_000
LARGE_CELLS = 500_000
_PLAIN_NUMBER = r"-?(0|[1-9][0-9]{0,14})(M[0-9]+)?([eE][-+]?[0-9]+)?"
_MOST_CHUNKS = 50_000
_END = "\0"


def read_delimited(
    source: Path | bytes, name: str, expect: Sequence[str], *, numbers: bool, encoding: str | None
) -> Table:
    """Find the encoding, the separator and the header, and read the cells as `read_table` says."""
    text, notes = read_text(source, name, encoding)
    if (records := read_records(text, name)) is not None:
        return replace(records, notes=tuple(notes))
    separator, top = _find_separator(text.top, expect)
    if not any(cell.strip() for record in top for cell in record):
        raise InputError(f"{name} is empty, or starts with more than {TOP_ROWS} empty rows")
    header = find_header(top, expect)
    if header.row == 0 and _has_row_names(text.top, top):
        text = replace(text, source=separator.encode() + text.whole())
        header = header._replace(titles=["", *header.titles])
    width, lines = len(header.titles), text.line_count
    check_size(name, lines, width)
    # Every cell takes memory, even one that a short row leaves out.
    check_limit(
        f"absent cells in {name}", lines * width - len(text), ABSENT_CELLS, "Delete the empty rows."
    )
    body, mark = None, "."
    if _is_standard(text, separator):
        if numbers and lines * width >= LARGE_CELLS:
            body, mark = _read_numbers(text, separator, header, expect) or (None, ".")
        if body is None:
            body = _read_regular(text, separator, header.row, width)
    trimmed = body is not None and text.signs <= {"\n", ".", separator}
    if body is None:
        body = _read_irregular(text, separator, header.row, width, name)
    table = tidy(name, header, body, expect, separator=separator, mark=mark, trimmed=trimmed)
    return replace(table, notes=(*notes, *table.notes))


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


def _contains(text: str | bytes, pattern: str) -> bool:
    """Polars's regular expressions run in linear time, and far faster than Python's."""
    return bool(pl.Series([text]).cast(pl.String).str.contains(pattern).item())


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _parsed(text: Text, separator: str, record: int, **options: Any) -> pl.DataFrame | None:
    """The rows from a record on, if Polars can read them."""
    reader: Any = _records(text.lines(), separator)
    for _ in islice(reader, record):
        pass
    # Releases of Polars differ on whether blank lines are rows, so it skips lines.
    options |= {"has_header": False, "separator": separator, "skip_lines": reader.line_num}
    try:
        with text.open() as file:
            columns = pl.read_csv(file, **options).get_columns()
    except (pl.exceptions.PolarsError, OSError):  # a header such as x^2 passes for compressed data
        return None
    # Every query would walk a wide table's chunks. Joining them in place needs no second copy.
    if len(columns) * columns[0].n_chunks() > _MOST_CHUNKS:
        for column in columns:
            column.rechunk(in_place=True)
    return pl.DataFrame(columns)


def _find_separator(text: str, expect: Sequence[str]) -> tuple[str, list[list[str]]]:
    """The separator that splits the top rows most evenly, and those rows."""
    data = text.encode()

    def top_rows(separator: str) -> list[list[str]]:
        top: list[list[str]] = []
        with suppress(csv.Error):  # an endless cell, which the full read will name
            top.extend(islice(_records(map(bytes.decode, io.BytesIO(data)), separator), TOP_ROWS))
        return top

    tops = {it: top_rows(it) for it in SEPARATORS if it in text or it == ","}

    def merit(separator: str) -> tuple[bool, float, int]:
        top = tops[separator]
        widths = [len(record) for record in top if record]
        split = [width for width in widths if width > 1]
        named = any(len(record) > 1 and mentions(record, expect) for record in top)
        if not named and 2 * len(split) <= len(widths):
            return False, 0.5 * (separator == ","), 0
        return named, len(split), max(Counter(split).values())

    separator = max(tops, key=merit) if len(tops) > 1 else ","
    if " " in text and _is_spaced(text, tops[separator], spaced := top_rows(" "), expect):
        return " ", spaced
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


def _is_standard(text: Text, separator: str) -> bool:
    """Whether the file keeps to the CSV standard, so that Polars reads it as it is meant."""
    if separator == " ":  # a run of spaces is one separator
        return False
    ends = rf"\x{ord(separator):02x}\n"
    standard = rf'\A(?:(?:"(?:[^"]|"")*"|[^"{ends}]*)[{ends}])*\z'
    # Often only the header has quotes.
    return _contains(text.whole(-1 if '"' in text.signs else 0), standard)


def _plain_mark(text: Text, separator: str) -> str | None:
    """The decimal mark with which Polars would read numbers as we do, if there is one."""
    edge = '"' if separator == "," else rf'["\x{ord(separator):02x}\n]'
    top, has_points = text.top, "." in text.signs
    if _contains(top, rf"{edge}[-+−]?[\d.]+,\d+\s?%?{edge}"):
        is_sure = separator != "," and _contains(
            top, rf"{edge}-?(0,|\d+,(\d{{1,2}}|\d{{4,}}){edge})"
        )
        dotted = rf"{edge} *[-+]?[\d,]*\.[-+\d.,eE]* *{edge}"
        return "," if is_sure and not (has_points and _contains(text.whole(), dotted)) else None
    # Between semicolons a point may mark thousands, which only the text can show.
    points = rf"{edge}-?(0\.|\d+\.(\d{{1,2}}|\d{{4,}}){edge})"
    return None if separator == ";" and has_points and not _contains(top, points) else "."


def _read_numbers(
    text: Text, separator: str, header: Header, expect: Sequence[str]
) -> tuple[pl.DataFrame, str] | None:
    """The rows below the header, if the columns that start with plain numbers hold only those.

    Also gives their decimal mark.
    """
    titles, start, mark = header.titles, header.row + 1, _plain_mark(text, separator)
    try:
        # The rows by which a small file's columns are typed, so that size makes no category.
        sample = list(islice(_records(text.lines(), separator), start, start + SAMPLE_ROWS))
    except csv.Error:  # an endless cell, which the full read will name
        return None
    if mark is None or {*map(len, sample)} != {len(titles)}:
        return None
    starts = pl.Series([*map(_END.join, zip(*sample, strict=True))]) + _END

    def where_all(cell: str, dtype: type[pl.DataType]) -> dict[int, type[pl.DataType]]:
        return dict.fromkeys(starts.str.contains(rf"^({cell}\x00)*$").arg_true(), dtype)

    floats = where_all(_PLAIN_NUMBER.replace("M", f"[{mark}]"), pl.Float64)
    has_expected = mentions(titles, expect)
    for at in [*floats]:
        if names_a_label(titles[at]) or (has_expected and mentions([titles[at]], expect)):
            del floats[at]
    whole = where_all("[0-9]+", pl.Int64)
    digits = where_all("[0-9]", pl.Int8) if text.line_count * len(titles) >= HUGE_CELLS else {}
    # The narrowest types first, since a later row may not fit them.
    attempts = (
        tuple(
            narrow.get(at, pl.Float64) if at in floats else pl.String for at in range(len(titles))
        )
        for narrow in (whole | digits, whole, {})
    )
    parse = partial(_parsed, text, separator, start, decimal_comma=mark == ",")
    for tried, dtypes in enumerate(dict.fromkeys(attempts)):
        schema = {str(at): dtype for at, dtype in enumerate(dtypes)}
        rows = parse(schema=schema)
        if rows is None and not tried:
            rows = _with_odd_columns_as_text(parse, schema)
        if rows is not None:
            return with_integers(rows), mark
    return None


def _with_odd_columns_as_text(
    parse: Callable[..., pl.DataFrame | None], schema: Mapping[str, type[pl.DataType]]
) -> pl.DataFrame | None:
    """The rows, if few columns have a cell that does not fit, such as a late NA."""
    if (rows := parse(schema=schema, ignore_errors=True)) is None:
        return None
    numbers = [at for at, dtype in enumerate(schema.values()) if dtype != pl.String]
    gaps = rows.null_count().row(0)
    if not (odd := [at for at in numbers if gaps[at]]) or 2 * len(odd) > len(numbers) + 1:
        return None
    texts = parse(schema=dict.fromkeys(schema, pl.String), columns=odd)
    return None if texts is None or len(texts) != len(rows) else rows.with_columns(texts)


def _read_regular(text: Text, separator: str, header: int, width: int) -> pl.DataFrame | None:
    """The rows below the header, as text, if none has too many cells."""
    rows = _parsed(text, separator, header, infer_schema=False)
    return rows.slice(1) if rows is not None and rows.width == width else None


def _read_irregular(text: Text, separator: str, header: int, width: int, name: str) -> pl.DataFrame:
    """The same, forgiving stray quotes and empty extra cells, and naming any row at fault."""
    rows: list[list[str]] = []
    try:
        for record in islice(_records(chain(text.lines(), [_END]), separator), header + 1, None):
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
