"""A sheet of an Excel or OpenDocument workbook to a `Table`."""

import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from manyarms.errors import InputError, LimitError
from manyarms.limits import check_limit
from manyarms.tables.layout import TOP_ROWS, find_header, mentions, tidy
from manyarms.tables.table import Table

UNPACKED_BYTES = 2_000_000_000
SHEET_CELLS = 50_000_000
_SAVE_AS_CSV = "Save the table as CSV or Parquet."


def read_workbook(data: bytes, name: str, expect: Sequence[str], sheet: str | None) -> Table:
    """Read the first visible sheet that has an expected column, or else the fullest one."""
    try:
        sheets = _sheets(data, name)
    except LimitError:
        raise
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ValueError,
    ) as error:
        raise InputError(f"{name} cannot be read as a workbook ({error}). {_SAVE_AS_CSV}") from None
    if not sheets:
        raise InputError(f"{name} is empty")
    if sheet is not None and len(sheets) > 1:
        if sheet not in sheets:
            raise InputError(f"{name} has no sheet {sheet!r}. Its sheets are: {', '.join(sheets)}")
        sheets = {sheet: sheets[sheet]}
    tops = {title: [list(map(_text, row)) for row in sheets[title][:TOP_ROWS]] for title in sheets}
    found = {title: max(mentions(row, expect) for row in top) for title, top in tops.items()}
    title = max(sheets, key=lambda title: (found[title], found[title] or len(sheets[title])))
    header = find_header(tops[title], expect)
    columns = zip(*sheets[title][header + 1 :], strict=True)
    body = pl.DataFrame(
        [pl.Series(str(at), list(map(_text, cells)), pl.String) for at, cells in enumerate(columns)]
    )
    table = tidy(name, tops[title][: header + 1], body, expect)
    if len(sheets) == 1:
        return table
    return replace(table, notes=(f"{name}: read the sheet {title!r} only.", *table.notes))


def _sheets(data: bytes, name: str) -> dict[str, list[list[object]]]:
    if data.startswith(b"PK"):
        _check_archive(zipfile.ZipFile(io.BytesIO(data)), name)
    is_excel = b"opendocument" not in data[:100]
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets: dict[str, list[list[object]]] = {}
    for about in book.sheets_metadata:
        if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=is_excel)
            if sheet.end is not None:
                cells = (sheet.end[0] + 1) * (sheet.end[1] + 1)
                check_limit(f"cells in {name}", cells, SHEET_CELLS, _SAVE_AS_CSV)
                sheets[about.name] = _rows(sheet)
    return sheets


def _check_archive(archive: zipfile.ZipFile, name: str) -> None:
    """A sheet is unpacked as a full rectangle, so one stray cell far away would take all memory."""
    unpacked = sum(part.file_size for part in archive.infolist())
    check_limit(f"unpacked bytes in {name}", unpacked, UNPACKED_BYTES, _SAVE_AS_CSV)
    for part in archive.namelist():
        with archive.open(part) as xml:
            corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', xml.read(4096))
        if corner:
            width = sum((letter - 64) * 26**at for at, letter in enumerate(corner[1][::-1]))
            remedy = f"Delete the unused rows and columns. {_SAVE_AS_CSV}"
            check_limit(f"cells in {name}", width * int(corner[2]), SHEET_CELLS, remedy)


def _rows(sheet: CalamineSheet) -> list[list[object]]:
    """The cells. One that is merged down over several rows belongs to each of them."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    with suppress(MergedCellsNotSupported):
        for (top, left), (bottom, right) in sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1] if left == right < len(rows[0]) else ():
                row[left] = rows[top][left]
    return rows


def _text(cell: object) -> str:
    """A cell as it would be typed."""
    if isinstance(cell, float):
        # Excel shows 15 digits; the rest is the noise of its formulas.
        return f"{cell:.15g}" if abs(cell) < 1e15 or not cell.is_integer() else f"{cell:.0f}"
    return cell.value if isinstance(cell, CellError) else unicodedata.normalize("NFC", str(cell))
