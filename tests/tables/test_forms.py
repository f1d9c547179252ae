"""Files as people save them give the same table as the clean file, or name the row at fault."""

import csv
import gzip
import io
import unicodedata

import numpy as np
import openpyxl
import polars as pl
import pytest

from manyarms.errors import InputError, LimitError, UnknownError
from manyarms.screening.screen import read_screen
from manyarms.tables import read_features, read_numbers, read_rewards, read_table

ROWS = [
    ["id", "ligand", "conc", "rpm", "yield"],
    ["007", "Müller", "0.5", "1200", "85.5"],
    ["7", "N,N-diethyl", "1.125", "800", "-2"],
    ["7.0", "", "0.057", "12500", ""],
    ["8", "Müller", "2", "800", "failed"],
]


def text(rows=ROWS, **options):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **options}).writerows(rows)
    return out.getvalue()


def changed(change, *columns):
    body = [[change(c) if at in columns else c for at, c in enumerate(row)] for row in ROWS[1:]]
    return [ROWS[0], *body]


COMMAS = changed(lambda cell: cell.replace(".", ","), 2, 4)
FORMS = {
    "clean": text(),
    "tabs": text(delimiter="\t"),
    "bars": text(delimiter="|"),
    "gzip": gzip.compress(text().encode()),
    "spaces as separators": text(delimiter=" ", quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": text(COMMAS, delimiter=";"),
    "quoted decimal commas": text(COMMAS),
    "thousands points": text(COMMAS, delimiter=";")
    .replace("1200", "1.200")
    .replace("12500", "12.500"),
    "thousands commas": text(changed(lambda cell: f"{int(cell):,}", 3)),
    "thousands spaces": text(changed(lambda cell: f"{int(cell):,}".replace(",", "\xa0"), 3)),
    "byte-order mark": text().encode("utf-8-sig"),
    "UTF-16": text(delimiter="\t").encode("utf-16"),
    "Windows-1252": text().encode("cp1252"),
    "split accents": unicodedata.normalize("NFD", text()),
    "CRLF": text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "no last line end": text().rstrip(),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "title": "Screen 4, week 2\n\n" + text(),
    "padded title": "Screen 4,,,,\n,,,,\n" + text(),
    "title that is the reward": "yield\n" + text(),
    "comments": "# made by: me\n# on: Monday\n" + text(),
    "separator line": "sep=;\n" + text(delimiter=";"),
    "grouped header": "About,,Conditions,,\n" + text(),
    "reward named a row higher": text(
        [["About", "", "Conditions", "", "yield"], [*ROWS[0][:4], ""], *ROWS[1:]]
    ),
    "names over two rows": text(
        [["id", "Conditions", "", "", "yield"], ["", *ROWS[0][1:4], ""], *ROWS[1:]]
    ),
    "groups repeated over names": text(
        [["id", *["Set"] * 3, "yield"], ["", *ROWS[0][1:4], ""], *ROWS[1:]]
    ),
    "unit under the reward's name": text(
        [["", "Set", "", "", "yield"], [*ROWS[0][:4], "%"], *ROWS[1:]]
    ),
    "blank rows": text().replace("\n", "\n\n,,,,\n  \n"),
    "offset": text([[], *(["", *row] for row in ROWS)]),
    "trailing separators": text().replace("\n", ",,\n"),
    "trailing separators below the header": text([ROWS[0], *([*r, ""] for r in ROWS[1:])]),
    "short row": text().replace("12500,\n", "12500\n"),
    "header case": text([[name.upper() for name in ROWS[0]], *ROWS[1:]]),
    "spaces": text([[f" {cell}\xa0" for cell in row] for row in ROWS]),
    "spaces and no quotes": text([[f"{cell} " for cell in row] for row in ROWS], delimiter=";"),
    "space before a quote": text(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "NA": text().replace("12500,", "12500,NA"),
    "percent": text().replace("85.5", "85.5%").replace("-2", "−2 %"),
    "units": text(changed(lambda cell: f"{cell} mM", 2)),
    "full-width digits": text().replace("1200", "１２００"),
    "unit row": text([ROWS[0], ["", "", "mM", "(1/min)", "%"], *ROWS[1:]]),
    "total": text([*ROWS, ["Total", "", "", "", "83.5"]]),
    "footnote": text([*ROWS, [], ["(4 rows)"]]),
    "joined files": text([*ROWS[:3], ROWS[0], *ROWS[3:]]),
    "protected id": text(changed(lambda cell: f'="{cell}"', 0)),
    "code fence": f"```csv\n{text()}```\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a[1].csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def assert_is_the_table(path):
    screen = read_screen(path, "yield")
    features = screen.features
    assert features.ids.to_list() == ["007", "7", "7.0", "8"]
    assert features.levels == (("Müller", "N,N-diethyl", ""),)
    assert features.codes.tolist() == [[0], [1], [2], [0]]
    assert features.numbers.tolist() == [[0.5, 1200], [1.125, 800], [0.057, 12500], [2, 800]]
    np.testing.assert_array_equal(screen.rewards.values, [85.5, -2, np.nan, np.nan])
    assert screen.rewards.failed.tolist() == [False, False, False, True]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(form, saved):
    assert_is_the_table(saved(FORMS[form]))
    # Without the reward's name as a hint, the header must still be found.
    assert read_table(saved(FORMS[form])).cells.shape == (4, 5)


def test_workbook_with_a_title_on_a_later_sheet(tmp_path):
    book = openpyxl.Workbook()
    for _ in range(9):
        book.active.append(["Read me"])
    sheet = book.create_sheet("data")
    for row in [["Screen 4"], [], *changed(float, 2, 3)]:
        sheet.append(["", *row])
    book.save(tmp_path / "wrong extension.csv")
    assert_is_the_table(tmp_path / "wrong extension.csv")


def test_workbook_keeps_small_numbers_whole_ids_merged_cells_and_errors(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "base", "x", "y"], [7, "K", 1e-12, 1], [8, None, 0.1 + 0.2, "#DIV/0!"]]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "t.xlsx")
    features = read_features(tmp_path / "t.xlsx", ignore=["y"])
    assert features.ids.to_list() == ["7", "8"]
    assert features.levels == (("K",),)
    assert features.numbers.tolist() == [[1e-12], [0.3]]
    with pytest.raises(InputError, match=r"row 3, column 'y': '#DIV/0!'"):
        read_rewards(read_table(tmp_path / "t.xlsx"), "y")


def test_parquet_keeps_its_types(tmp_path):
    frame = pl.DataFrame({"id": [5, 6], "x": pl.Series([1, 2], dtype=pl.Float32)})
    frame.write_parquet(tmp_path / "a[1].parquet")
    features = read_features(tmp_path / "a[1].parquet")
    assert features.ids.to_list() == [5, 6]
    assert features.numbers.dtype == np.float32


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t\n\nx,y\n1,2\n\n3,4,5\n", "row 6 has 3 cells"),
        ('x,y\n1,2\n"3,4\n5,6\n', "row 3 opens a quote"),
        ('x,y\n"1,200",2\n800,3\n', "row 2, column 'x': '1,200' could be 1200 or 1.2"),
        ("x,y\n1,85%\n2,0.7\n", "row 3, column 'y': '0.7' could be a fraction"),
        ("x,y\n1,2\n2,<LOD\n", "row 3, column 'y': '<LOD' is not a number"),
        ("x,y\n1,2\n2,inf\n", "row 3, column 'y' is inf"),
        ("x,y\n1,2\n,3\n4,5\n", "row 3, column 'x': the number is missing"),
        ("x,y\n1,1\n2,1\n3,1\n1O,1\n5,1\n6,1\n", "row 5, column 'x': '1O' is not a number"),
        ("x,y\n" + "".join(f"0.{n},1\n" for n in range(9)) + "O.9,1", "row 11, column 'x'"),
        ("id,x,y\na,1,1\nb,2,1\na,3,1\n", "row 4, column 'id': the id 'a' is also that of row 2"),
        ("id,x,y\na,1,1\n,2,1\n", "row 3, column 'id': the id is empty"),
        ("x;y\n1;950\n2;12.500\n", "row 3, column 'y': '12.500' could be 12.5 or 12500"),
        ("x;y\n1.200;9\n800;1\n", "row 2, column 'x': '1.200' could be"),
        ("Set,,y,\na,b,mean,sd\nA,B,1,2\nA,C,3,4\n", "column names in rows 1 and 2"),
        ("x,y,y\n1,2,3\n", "two columns named 'y'"),
        ("1.5,2\n3,4\n", "row 1 holds numbers"),
        ("x,y\n", "no rows"),
        ("", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a table"),
        (b"PK\x03\x04 cut short", "workbook"),
        (b"PAR1\x15 cut short", "Parquet"),
    ],
)
def test_refusal_names_the_row_and_the_cause(content, message, saved):
    with pytest.raises(InputError, match=message):
        read_screen(saved(content), "y")


def test_an_unknown_column_lists_the_known_ones(saved):
    with pytest.raises(UnknownError, match=r"no column 'yeild'.*id, ligand"):
        read_screen(saved(text()), "yeild")


def test_stray_quotes_stay_in_their_cells(saved):
    table = read_table(saved('pipe,y\n5" wide,1\n6",2\n"two\nlines",3\n'))
    assert table.cells["pipe"].to_list() == ['5" wide', '6"', "two\nlines"]


def test_different_units_are_not_one_scale(saved):
    features = read_features(saved("time,x\n30 min,1\n1 h,2\n2 h,3\n"))
    assert features.levels == (("30 min", "1 h", "2 h"),)


def test_a_late_fraction_and_a_level_named_like_a_summary(saved):
    table = read_table(saved("pool,x\n" + "max,1\n" * 300 + "mean,1.5\n"))
    assert read_numbers(table, "X")[-1] == 1.5


def test_yes_and_no_are_rewards(saved):
    rewards = read_rewards(read_table(saved("x,y\n1,Yes\n2,no\n3,pending\n")), "y")
    np.testing.assert_array_equal(rewards.values, [1, 0, np.nan])
    assert rewards.started.tolist() == [False, False, True]


def test_limits(saved, tmp_path):
    with pytest.raises(LimitError, match="columns"):
        read_table(saved(",".join(f"c{at}" for at in range(20_001))))
    with pytest.raises(LimitError, match="empty rows"):
        read_table(saved(",".join(f"c{at}" for at in range(9000)) + "\n" * 100_000))
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "x", "stray"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(LimitError, match="unused rows"):
        read_table(tmp_path / "far.xlsx")


@pytest.mark.parametrize("content", ['[{"a": 1, "y": 2}]', "<html><table></table></html>"])
def test_markup_is_not_taken_for_a_table(content, tmp_path):
    (tmp_path / "t.xls").write_text(content)
    with pytest.raises(InputError, match="not a table in text"):
        read_table(tmp_path / "t.xls")


def test_a_unit_may_be_left_off_a_name_unless_it_tells_two_apart():
    table = read_table({"Yield (%)": [1], "time [h]": [1], "time (min)": [60]})
    assert table.column("yield") == "Yield (%)"
    with pytest.raises(UnknownError, match="no column 'time'"):
        table.column("time")


@pytest.mark.parametrize("slip", ["k2co3", "K2CO3.", "Ｋ２ＣＯ３"])
def test_a_level_spelt_another_way_is_refused_unless_its_column_is_named(slip, saved):
    path = saved(f"base,x\nK2CO3,1\n{slip},2\nK2CO3,3\n")
    with pytest.raises(InputError, match=r"row 3, column 'base'.*slip for 'K2CO3'"):
        read_features(path)
    assert read_features(path, features=["base"]).levels == (("K2CO3", slip),)


@pytest.mark.parametrize("cells", [["Co", "CO"] * 2, ["c1ccccc1", "C1CCCCC1", "c1ccccc1"]])
def test_letter_case_that_is_meant_is_kept(cells, saved):
    path = saved("part,x\n" + "".join(f"{cell},{at}\n" for at, cell in enumerate(cells)))
    assert read_features(path).levels == (tuple(cells[:2]),)


def test_a_guessed_encoding_is_pointed_out(saved):
    (note,) = read_table(saved("ligand,x\nMüller,1\nConceição,2\n".encode("cp1252"))).notes
    assert "Windows-1252" in note


@pytest.mark.parametrize(
    ("encoding", "levels"),
    [
        ("shift_jis", ("触媒", "溶媒")),
        ("shift_jis", ("トルエン", "エタン")),
        ("gbk", ("配体", "溶剂")),
        ("euc_kr", ("촉매", "용매")),
        ("cp1251", ("лиганд", "основание")),
    ],
)
def test_other_encodings_are_refused_until_named(encoding, levels, saved):
    content = f"ligand,x\n{levels[0]},1\n{levels[1]},2\n"
    path = saved(content.encode(encoding))
    with pytest.raises(InputError, match=r"row [23] is not .*--encoding"):
        read_features(path)
    assert read_features(path, encoding=encoding).levels == (levels,)
    with pytest.raises(InputError, match="row 2 is not utf-8"):
        read_features(path, encoding="utf-8")
    with pytest.raises(InputError, match="'klingon' is not an encoding"):
        read_features(path, encoding="klingon")
    assert read_features(saved(content.encode("utf-8-sig")), encoding=encoding).levels == (levels,)


@pytest.mark.parametrize("separator", " \t")
def test_the_row_names_of_r_are_a_column_without_a_name(separator, saved):
    rows = [ROWS[0], *([n, *row] for n, row in enumerate(ROWS[1:], 1))]
    assert_is_the_table(saved(text(rows, delimiter=separator, quoting=csv.QUOTE_ALL)))


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "醇"), ("euc_kr", "물"), ("big5", "水")])
def test_a_name_of_one_character_in_another_encoding_is_refused(tmp_path, encoding, name):
    path = tmp_path / "t.csv"
    path.write_bytes(f"solvent,x\nTHF,1\n{name},2\n".encode(encoding))
    with pytest.raises(InputError, match=r"row 3.*--encoding"):
        read_table(path)
    assert read_table(path, encoding=encoding).cells["solvent"][1] == name
