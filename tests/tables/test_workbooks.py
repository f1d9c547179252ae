"""A workbook in any format reads as its sheet would when saved as CSV."""

import zipfile
from typing import NamedTuple

import openpyxl
import pytest

from manyarms.errors import InputError, LimitError
from manyarms.tables import read_chances, read_rewards, read_rewards_together, read_table

HEADER = ["ligand", "temp", "yield"]
FIRST = [HEADER, ["A", 60, 14.2], ["A", 80, 84], ["B", 60, 0]]
SECOND = [HEADER, ["B", 80, 26], ["C", 60, 49.6], ["B", 60, 0]]


class Styled(NamedTuple):
    value: object
    format: str = "General"
    rows: int = 1


def filled(rows):
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            if cell is not None:
                yield row, column, cell if isinstance(cell, Styled) else Styled(cell)


def write_xlsx(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row, column, cell in filled(rows):
            sheet.cell(row + 1, column + 1, cell.value).number_format = cell.format
            if cell.rows > 1:
                sheet.merge_cells(None, row + 1, column + 1, row + cell.rows, column + 1)
    book.save(path)


def write_xls(path, sheets):
    pytest.importorskip("xlrd")
    xlwt = pytest.importorskip("xlwt")
    book = xlwt.Workbook()
    for title, rows in sheets.items():
        sheet = book.add_sheet(title)
        for row, column, cell in filled(rows):
            sheet.write(row, column, cell.value, xlwt.easyxf(num_format_str=cell.format))
            if cell.rows > 1:
                sheet.merge(row, row + cell.rows - 1, column, column)
    book.save(path)


def ods_cell(cell):
    value, code, rows = cell if isinstance(cell, Styled) else Styled(cell)
    if value is None:
        return "<table:table-cell/>"
    if str(value).startswith("="):
        return f'<table:table-cell table:formula="of:{value}"/>'
    kind = "string" if isinstance(value, str) else "percentage" if code.endswith("%") else "float"
    number = "" if kind == "string" else f' office:value="{value}"'
    shown = str(value).zfill(len(code) if code.isdigit() else 0)
    return (
        f'<table:table-cell office:value-type="{kind}"{number} table:number-rows-spanned="{rows}">'
        f"<text:p>{shown}</text:p></table:table-cell>"
    )


def write_ods(path, sheets):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    # LibreOffice pads a sheet to its full size with repeated empty cells.
    padding = (
        '<table:table-row table:number-rows-repeated="1000000">'
        '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
    )
    tables = "".join(
        f'<table:table table:name="{title}">'
        + "".join(f"<table:table-row>{''.join(map(ods_cell, r))}</table:table-row>" for r in rows)
        + f"{padding}</table:table>"
        for title, rows in sheets.items()
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>{tables}"
            "</office:spreadsheet></office:body></office:document-content>",
        )


@pytest.fixture(params=[write_xlsx, write_xls, write_ods])
def book(request, tmp_path):
    def save(**sheets):
        request.param(tmp_path / "book.xlsx", sheets)
        return tmp_path / "book.xlsx"

    return save


def rewards(path, **options):
    (read,), _ = read_rewards_together([read_table(path, ["yield"], **options)], "yield")
    return read.values.tolist()


def test_a_cell_shown_as_a_percentage_is_that_percentage(book):
    rows = [
        ["Screen"],
        [None],
        *FIRST,
        ["C", 60, Styled(0.99, "0%")],
        ["C", 80, Styled(0.07, "0.0%")],
    ]
    assert rewards(book(data=rows)) == [14.2, 84, 0, 99, 7]


def test_a_probability_shown_as_a_percentage_is_a_fraction(book):
    rows = [["arm", "propensity"], ["A", Styled(0.25, "0%")], ["B", Styled(0.005, "0.0%")]]
    assert read_chances(read_table(book(log=rows)), "propensity").tolist() == [0.25, 0.005]


def test_merged_cells_and_padded_ids(book):
    rows = [["id", "ligand"], [Styled(7, "000"), Styled("A", rows=2)], [Styled(12, "000"), None]]
    assert read_table(book(data=rows)).cells.rows() == [("007", "A"), ("012", "A")]


def test_a_stored_number_is_never_read_by_the_commas_of_text(book):
    assert rewards(book(data=[HEADER, ["A", 60, 1.125], ["B", 60, "2,5"]])) == [1.125, 2.5]


def test_sheets_with_the_same_columns_are_one_table(book):
    second = [
        [*row[::-1], note] for row, note in zip(SECOND, ["notes", "odd", None, None], strict=True)
    ]
    path = book(about=[["Read me"]], one=FIRST, two=[["Plate 2"], *second], three=[HEADER])
    assert rewards(path) == [14.2, 84, 0, 26, 49.6, 0]
    assert read_table(path, ["yield"]).place(3).endswith("sheet 'two', row 3")
    assert rewards(path, sheet="Two") == [26, 49.6, 0]
    with pytest.raises(InputError, match=r"no sheet 'four'.*'about', 'one'"):
        rewards(path, sheet="four")


@pytest.mark.parametrize(
    "other",
    [
        [["best ligand", "yield"], ["A", 84]],
        [["ligand", "yield"], ["A", 49.1], ["B", 0]],
        [HEADER, FIRST[2]],
        FIRST,
        [["ligand", "temp", "yield (mg)"], *SECOND[1:]],
    ],
)
def test_a_summary_or_a_copy_beside_the_data_is_refused(other, book):
    path = book(first=other, data=FIRST)
    with pytest.raises(InputError, match="'first', 'data' with --sheet"):
        rewards(path)
    assert rewards(path, sheet="data") == [14.2, 84, 0]


def test_sheets_on_two_scales_are_refused(book):
    with pytest.raises(InputError, match=r"sheet 'two'.*sheet 'one'.*fractions"):
        rewards(book(one=FIRST, two=[HEADER, ["C", 60, 0.41], ["C", 80, 0.9]]))


def test_a_damaged_workbook_is_refused(book):
    path = book(data=FIRST)
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        rewards(path)


@pytest.mark.parametrize("write", [write_xlsx, write_ods])
def test_formulas_that_were_never_worked_out_are_refused(write, tmp_path):
    write(tmp_path / "t.xlsx", {"data": [*FIRST, ["C", 60, "=2*7"]]})
    with pytest.raises(InputError, match=r"row 5: the formula in C5.*Open the workbook"):
        rewards(tmp_path / "t.xlsx")
    write(tmp_path / "t.xlsx", {"data": [*FIRST, ["Total", None, "=SUM(C2:C4)"]]})
    assert rewards(tmp_path / "t.xlsx") == [14.2, 84, 0]


@pytest.mark.parametrize(("stored", "expected"), [("14", 14), ("0", None)])
def test_a_formula_gives_its_stored_value_unless_that_is_a_placeholder(stored, expected, tmp_path):
    write_xlsx(tmp_path / "a.xlsx", {"data": [*FIRST, ["C", 60, "=2*7"]]})
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as old,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new,
    ):
        for part in old.namelist():
            xml = old.read(part).decode().replace("<v></v>", "<v />").replace("<v/>", "<v />")
            new.writestr(part, xml.replace("<v />", f"<v>{stored}</v>"))
    if expected is None:
        with pytest.raises(InputError, match="formula in C5"):
            rewards(tmp_path / "b.xlsx")
    else:
        assert rewards(tmp_path / "b.xlsx")[-1] == expected


def test_formats_that_only_show_a_unit(tmp_path):
    rows = [HEADER, ["A", 60, Styled(14, '0"%"')], ["B", 60, Styled(20, r"0\%")]]
    write_xlsx(tmp_path / "t.xlsx", {"data": rows})
    read = read_rewards(read_table(tmp_path / "t.xlsx"), "yield")
    assert (read.values.tolist(), read.unit) == ([14, 20], "%")


@pytest.mark.parametrize("address", ["AU1048576", "A1000000", "XFD2000"])
def test_a_far_cell_is_named_if_it_holds_a_value_and_otherwise_ignored(address, tmp_path):
    book = openpyxl.Workbook()
    for row in FIRST:
        book.active.append(row)
    book.active[address].number_format = "0.00"
    book.save(tmp_path / "t.xlsx")
    assert rewards(tmp_path / "t.xlsx") == [14.2, 84, 0]
    book.active[address] = "x"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(LimitError, match=f"cell {address} is far"):
        rewards(tmp_path / "t.xlsx")
