"""What calamine does not tell of a workbook: formats, uncomputed formulas, and where cells lie."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from manyarms.errors import LimitError
from manyarms.limits import check_limit
from manyarms.tables.numbers import UNITS

UNPACKED_BYTES = 2_000_000_000
SHEET_CELLS = 50_000_000
SAVE_AS_CSV = "Save the table as CSV or Parquet."
# A sheet is unpacked as a full rectangle. Past this size, one cell in a hundred must be in use.
_SPARSE_CELLS, _SPARSENESS = 1_000_000, 100
_SEARCHED_BYTES = 50_000_000
_EXCEL_PERCENT = {"9": "0%", "10": "0.00%"}
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"

Cell = tuple[int, int]
"""A row and a column, from 0."""


@dataclass(frozen=True)
class Format:
    """The parts of a number format that change what a number says."""

    factor: int = 1
    digits: int = 0
    unit: str = ""


@dataclass
class Survey:
    """One sheet."""

    place: str
    formats: dict[Cell, Format] = field(default_factory=dict)
    uncomputed: list[Cell] = field(default_factory=list)
    merged: list[tuple[Cell, Cell]] = field(default_factory=list)
    filled: int = 0
    lowest: Cell = (0, 0)
    rightmost: Cell = (0, 0)

    def fill(self, cell: Cell, count: int = 1) -> None:
        """Count cells that hold a value, of which `cell` is the last."""
        self.filled += count
        if cell[0] > self.lowest[0]:
            self.lowest = cell
        if cell[1] > self.rightmost[1]:
            self.rightmost = cell

    def check_size(self) -> None:
        """Refuse a sheet that would take far more memory than its values need."""
        rows, columns = self.lowest[0] + 1, self.rightmost[1] + 1
        if rows * columns > max(_SPARSE_CELLS, _SPARSENESS * self.filled):
            stray = self.lowest if rows > self.filled or columns < _SPARSENESS else self.rightmost
            raise LimitError(
                f"{self.place}: cell {address(stray)} is far from the others. "
                "Clear it, or delete the unused rows and columns."
            )
        check_limit(f"cells in {self.place}", rows * columns, SHEET_CELLS, SAVE_AS_CSV)


def address(cell: Cell) -> str:
    """Such as AB12."""
    letters, column = "", cell[1] + 1
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{cell[0] + 1}"


def survey_workbook(data: bytes, name: str) -> dict[str, Survey]:
    """Each sheet's survey, by its title. A sheet that is too large to unpack is refused."""
    if data.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        unpacked = sum(part.file_size for part in archive.infolist())
        check_limit(f"unpacked bytes in {name}", unpacked, UNPACKED_BYTES, SAVE_AS_CSV)
        surveys = dict((_ods if "content.xml" in archive.namelist() else _xlsx)(archive, name))
    else:
        surveys = dict(_xls(data, name))
    for survey in surveys.values():
        survey.check_size()
    return surveys


@lru_cache(maxsize=256)
def _format(code: str) -> Format | None:
    """Read a format such as `0.0%`, `000` or `0.0" nM"`. Most others only round the number."""
    code = code[:255].split(";")[0]
    literal = r'"([^"]*)"|\\(.)'
    if "%" in re.sub(rf"{literal}|[_*].|\[[^]]*\]", "", code):
        return Format(factor=100, unit="%")
    if re.fullmatch("00+", code):
        return Format(digits=len(code))
    words = "".join(map("".join, re.findall(literal, code))).strip()
    return Format(unit=words) if re.fullmatch(UNITS, words) else None


def _ends(xml: IO[bytes], *tags: str) -> Iterator[Element]:
    """Elements with these names in any namespace, each emptied after use to bound the memory."""
    endings = tuple(f"}}{tag}" for tag in tags)
    for _, element in ElementTree.iterparse(xml):
        if element.tag.endswith(endings):
            yield element
            element.clear()


@lru_cache(maxsize=16_384)
def _column(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(letters.upper()[:-5:-1])) - 1


def _xlsx(archive: zipfile.ZipFile, name: str) -> Iterator[tuple[str, Survey]]:
    parts = {part.lower().replace("\\", "/"): part for part in archive.namelist()}
    if "xl/workbook.xml" not in parts:
        raise ValueError("it is neither xlsx nor ods")
    book, links, styles = (
        ElementTree.fromstring(archive.read(parts[part]) if part in parts else "<none/>")
        for part in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/styles.xml")
    )
    codes = _EXCEL_PERCENT | {
        code.attrib["numFmtId"]: code.get("formatCode", "")
        for code in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    formats = {
        str(at): _format(codes.get(style.get("numFmtId", ""), ""))
        for at, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    }
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    stale = any(c.get("fullCalcOnLoad") in ("1", "true") for c in book.iterfind("{*}calcPr"))
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        title = sheet.attrib["name"]
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        part = parts.get(posixpath.join("/xl", targets.get(link, "")).lower()[1:])
        survey = Survey(f"{name}, sheet {title!r}")
        if part and not _is_plain(archive, part, formats, survey):
            with archive.open(part) as xml:
                _xlsx_cells(xml, formats, survey, stale=stale)
        yield title, survey


def _is_plain(
    archive: zipfile.ZipFile, part: str, formats: dict[str, Format | None], survey: Survey
) -> bool:
    """Whether a sheet is compact, with no formula or format that matters. That saves parsing it."""
    if any(formats.values()) or archive.getinfo(part).file_size > _SEARCHED_BYTES:
        return False
    xml = archive.read(part)
    cells = re.findall(rb'<c r="([A-Z]{1,3})(\d{1,7})"', xml)
    if not cells or len(cells) != len(re.findall(rb"[<:]c\b", xml)) or re.search(rb"<f\b", xml):
        return False
    letters, rows = map(set, zip(*cells, strict=True))
    corner = max(map(int, rows)) - 1, max(_column(it.decode()) for it in letters)
    filled = xml.count(b"</c>")
    if is_compact := (corner[0] + 1) * (corner[1] + 1) <= _SPARSENESS * filled:
        survey.fill(corner, filled)
    return is_compact


def _xlsx_cells(
    xml: IO[bytes], formats: dict[str, Format | None], survey: Survey, *, stale: bool
) -> None:
    row, zeros, computed = -1, [], False
    for element in _ends(xml, "row"):
        row, column = int(element.get("r", row + 2)) - 1, -1
        formula, value = (element.tag.removesuffix("row") + tag for tag in "fv")
        for cell in element:
            letters = cell.get("r", "").rstrip("0123456789")
            column = _column(letters) if letters else column + 1
            if len(cell) == 0:
                continue
            survey.fill((row, column))
            if shown := formats.get(cell.get("s", "0")):
                survey.formats[row, column] = shown
            if cell[0].tag == formula:
                result = cell.findtext(value)
                if result is None or (not result and cell.get("t") != "str"):
                    survey.uncomputed.append((row, column))
                elif result == "0":
                    zeros.append((row, column))
                else:
                    computed = True
    # XlsxWriter stores 0 for every formula, and asks the spreadsheet to work them out on opening.
    if stale and not computed:
        survey.uncomputed += zeros


def _ods(archive: zipfile.ZipFile, name: str) -> Iterator[tuple[str, Survey]]:
    survey, row = Survey(name), 0
    with archive.open("content.xml") as xml:
        for element in _ends(xml, "table-row", "table"):
            if element.tag == f"{_TABLE}table":
                title = element.get(f"{_TABLE}name", "")
                survey.place = f"{name}, sheet {title!r}"
                yield title, survey
                survey, row = Survey(name), 0
            else:
                rows = range(row, row + int(element.get(f"{_TABLE}number-rows-repeated", 1)))
                _ods_cells(element, rows, survey)
                row = rows.stop


def _ods_cells(element: Element, rows: range, survey: Survey) -> None:
    columns = range(0)
    for cell in element:
        repeats = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        columns = range(columns.stop, columns.stop + repeats)
        corner, kind = (rows.start, columns.start), cell.get(f"{_OFFICE}value-type")
        down, across = (
            int(cell.get(f"{_TABLE}number-{a}-spanned", 1)) for a in ("rows", "columns")
        )
        if down > 1:
            survey.merged.append((corner, (corner[0] + down - 1, corner[1] + across - 1)))
        if kind is None:
            if cell.get(f"{_TABLE}formula") and len(cell) == 0:
                survey.uncomputed.append(corner)
            continue
        survey.fill((rows.stop - 1, columns.stop - 1), len(rows) * len(columns))
        text = "".join(cell.itertext()).strip()
        if kind == "percentage" or (kind == "float" and re.fullmatch(r"0\d+", text)):
            shown = _format("0%" if kind == "percentage" else "0" * len(text))
            survey.check_size()
            survey.formats.update({(r, c): shown for r in rows for c in columns if shown})


def _xls(data: bytes, name: str) -> Iterator[tuple[str, Survey]]:
    import xlrd

    try:
        book = xlrd.open_workbook(
            file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
        )
    except Exception as error:  # xlrd meets damage with errors of every class
        raise ValueError(error) from None
    codes = {key: code.format_str or "" for key, code in book.format_map.items()}
    formats = [_format(codes.get(style.format_key, "")) for style in book.xf_list]
    for sheet in book.sheets():
        survey = Survey(f"{name}, sheet {sheet.name!r}")
        for row in range(sheet.nrows):
            for column, kind in enumerate(sheet.row_types(row)):
                if kind not in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK):
                    survey.fill((row, column))
                    if shown := formats[sheet.cell_xf_index(row, column)]:
                        survey.formats[row, column] = shown
        yield sheet.name, survey
