"""An Excel or OpenDocument workbook to a `Table`."""

import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from manyarms.errors import InputError
from manyarms.tables.header import TOP_ROWS, Header, find_header, mentions
from manyarms.tables.layout import tidy
from manyarms.tables.sheets import join_sheets
from manyarms.tables.survey import SAVE_AS_CSV, Format, Survey, address, survey_workbook
from manyarms.tables.table import Table, listing

_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, EOFError, RuntimeError)
_COMMA_NUMBER = re.compile(r"\d,\d")
_LIKE_THOUSANDS = re.compile(r"^-?[1-9]\d{0,2}\.\d{3}(?!\d)")


class _Sheet(NamedTuple):
    rows: list[list[str]]
    survey: Survey


def read_workbook(data: bytes, name: str, expect: Sequence[str], sheet: str | None) -> Table:
    """Read the named sheet, or else all visible sheets that hold the table."""
    try:
        sheets = _sheets(data, name, sheet)
    except InputError:
        raise
    except (*_DAMAGE, ValueError, LookupError) as error:
        raise InputError(f"{name} cannot be read as a workbook ({error}). {SAVE_AS_CSV}") from None
    if not sheets:
        raise InputError(f"{name} is empty" if sheet is None else f"{name}: {sheet!r} is empty")
    headers = {title: find_header(rows[:TOP_ROWS], expect) for title, (rows, _) in sheets.items()}
    found = {title: mentions(header.titles, expect) for title, header in headers.items()}
    best = max(sheets, key=lambda title: (found[title], len(sheets[title].rows)))
    names = [title for title in headers[best].titles if title]

    def is_rival(title: str) -> bool:
        alike = 2 * mentions(headers[title].titles, names) > len(names)
        return (
            title == best
            or (found[title] > 0 if alike and found[best] else alike)
            or (0 < found[title] == found[best])
        )

    titles = list(filter(is_rival, sheets))
    tables = {
        title: _table(
            name if len(titles) == 1 else sheets[title].survey.place,
            sheets[title],
            headers[title],
            expect,
        )
        for title in titles
    }
    table = join_sheets(name, tables)
    if len(sheets) == 1:
        return table
    others = [repr(title) for title in sheets if title not in titles]
    note = f"{name}: read {listing(map(repr, titles))}"
    note += f", and not {listing(others)}. --sheet chooses." if others else " as one table."
    return replace(table, notes=(note, *table.notes))


def _table(name: str, sheet: _Sheet, header: Header, expect: Sequence[str]) -> Table:
    columns = zip(*sheet.rows[header.row + 1 :], strict=True)
    body = pl.DataFrame([pl.Series(str(at), cells, pl.String) for at, cells in enumerate(columns)])
    table = tidy(name, header, body, expect)
    lines = set(() if table.lines is None or not sheet.survey.uncomputed else table.lines.tolist())
    for row, column in sheet.survey.uncomputed:
        is_skipped = row + 1 not in lines and any(map(any, sheet.rows[row : row + 1]))
        if row == header.row or (row > header.row and not is_skipped):
            raise InputError(
                f"{sheet.survey.place}, row {row + 1}: the formula in {address((row, column))} has "
                "not been worked out. Open the workbook in a spreadsheet program and save it."
            )
    return table


def _sheets(data: bytes, name: str, wanted: str | None) -> dict[str, _Sheet]:
    surveys = survey_workbook(data, name)
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    every = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    titles = [about.name for about in every if about.visible == SheetVisibleEnum.Visible]
    if wanted is not None:
        named = [about.name for about in every if about.name.casefold() == wanted.casefold()]
        titles = named or [title for title in titles if surveys[title].filled]
        # One name serves all the files of a run, so a workbook with no choice need not have it.
        if not named and len(titles) > 1:
            sheets = listing(map(repr, titles), 30)
            raise InputError(f"{name} has no sheet {wanted!r}. Its sheets are: {sheets}")
    read = {title: _Sheet(_rows(book, title, surveys[title]), surveys[title]) for title in titles}
    return {title: sheet for title, sheet in read.items() if sheet.rows}


def _rows(book: CalamineWorkbook, title: str, survey: Survey) -> list[list[str]]:
    """The cells as text. One that is merged down over several rows belongs to each of them."""
    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(title, load_merged_cells=False), survey.merged
    cells: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for row, column in survey.uncomputed:
        if row < len(cells) and column < len(cells[row]):
            cells[row][column] = ""
    commas = any(type(cell) is str and _COMMA_NUMBER.search(cell) for row in cells for cell in row)
    for at, values in enumerate(cells):
        for column, cell in enumerate(values):
            if type(cell) in (float, int):
                text = _number(cell, survey.formats.get((at, column)))
                # Beside text such as 1,5, the stored number 1.125 must not pass for 1125.
                values[column] = _LIKE_THOUSANDS.sub(r"\g<0>0", text) if commas else text
            elif cell != "":
                text = cell.value if isinstance(cell, CellError) else str(cell)
                values[column] = unicodedata.normalize("NFC", text)
    for (top, left), (bottom, right) in merged:
        for values in (
            cells[top + 1 : bottom + 1] if cells and left == right < len(cells[0]) else ()
        ):
            values[left] = cells[top][left]
    return cells


def _number(value: float, shown: Format | None) -> str:
    """A number as the sheet shows it, but not rounded."""
    if shown:
        text = _number(value * shown.factor, None).zfill(shown.digits)
        return text + (shown.unit if shown.unit in ("", "%") else f" {shown.unit}")
    # Excel shows 15 digits; the rest is the noise of its formulas.
    return f"{value:.15g}" if abs(value) < 1e15 else f"{value:.0f}"
