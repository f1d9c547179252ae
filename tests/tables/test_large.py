"""A large file's numbers are read without becoming text, and nothing else may change."""

import gzip

import numpy as np
import polars as pl
import pytest

from manyarms.errors import InputError, LimitError
from manyarms.screening.matching import match
from manyarms.screening.screen import read_screen
from manyarms.tables import columns, delimited, read_features, read_table, sources
from manyarms.tables.conditions import rows_where
from manyarms.tables.numbers import read_matrix

ROWS = [
    [str(n), "ABC"[n % 3], str(n % 2), f"{n % 7 / 4:.2f}", str(100 + n % 11), str(n) * (n % 9 == 0)]
    for n in range(300)
]
HEADER = ["id", "ligand", "bit", "conc", "rpm", "yield"]


def text(cell=None, column=2, separator=",", above="", below=""):
    rows = [HEADER, *map(list, ROWS)]
    if cell is not None:
        rows[250][column] = cell
    return above + "".join(separator.join(row) + "\n" for row in rows) + below


FORMS = {
    "clean": text(),
    "a late fraction": text("0.5"),
    "a late padded id": text("0249", 0),
    "a late gap": text(""),
    "a late NA": text("NA"),
    "a late slip": text("1O5", 4),
    "a late infinity": text("inf", 3),
    "a late unit": text("105 rpm", 4),
    "late thousands": text('"1,200"', 4),
    "a late extra cell": text("1,1"),
    "a late NA and an extra cell": text("NA", below="300,A,1,0.25,100,,7\n"),
    "a late NA and a blank line": text("NA", below="\n"),
    "a late NA and a footnote": text("NA", below="measured by LC\n"),
    "a late NA among decimal commas": text("NA", 3, ";").replace(".", ","),
    "a late fraction among decimal commas": text("0.5", 2, ";").replace(".", ","),
    "spaces": text(" 1 ").replace(",A,", ", A ,"),
    "decimal commas": text("1x200", 4, ";").replace(".", ",").replace("x", "."),
    "plain decimal commas": text(separator=";").replace(".", ","),
    "commas with three places": text(separator="\t").replace(".", ",1"),
    "commas that could mark thousands": text(separator="\t").replace("0.", "1.").replace(".", ",1"),
    "a late count": text("300"),
    "a byte-order mark and Windows line ends": "\ufeff" + text().replace("\n", "\r\n"),
    "a header that starts as a zlib stream does": text()
    .replace("id,", "x^2,id,")
    .replace("\n", "\n1,")[:-2],
    "a title and a total": text(above="Screen 4\n\n", below="\nTotal,,150,3.5,9,\n"),
    "a short row": text(below="300,A,1,0.25,100\n"),
    "a repeated header": text(below=",".join(HEADER) + "\n"),
}


def outcome(path):
    try:
        screen = read_screen(path, "yield")
    except InputError as error:
        return str(error)
    read = screen.features
    arrays = read.numbers, read.codes, screen.table.lines, np.nan_to_num(screen.rewards.values)
    about = read.notes, screen.table.decimal_mark, screen.typed.schema
    return [a.tolist() for a in arrays], read.ids.to_list(), *about


@pytest.mark.parametrize("form", FORMS)
def test_size_does_not_change_what_is_read(form, tmp_path, monkeypatch):
    path = tmp_path / "t.csv"
    path.write_bytes(FORMS[form].encode())
    as_small = outcome(path)
    monkeypatch.setattr(delimited, "LARGE_CELLS", 0)
    assert outcome(path) == as_small
    for module in (columns, delimited):
        monkeypatch.setattr(module, "HUGE_CELLS", 0)
    assert outcome(path)[:-1] == as_small[:-1]


def test_a_padded_code_below_the_first_rows_makes_a_category_at_any_size(tmp_path, monkeypatch):
    path = tmp_path / "t.csv"
    rows = [f"{'007' if row == 150 else row % 9},{row % 7 / 2}" for row in range(300)]
    path.write_text("\n".join(["lot,dose", *rows]))
    assert read_features(path).category_names == ("lot",)
    monkeypatch.setattr(delimited, "LARGE_CELLS", 0)
    assert read_features(path).category_names == ("lot",)


def test_plain_numbers_are_not_held_as_text(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "LARGE_CELLS", 0)
    (tmp_path / "t.csv").write_text(text())
    kinds = read_table(tmp_path / "t.csv", ["yield"], numbers=True).cells.dtypes
    assert kinds == [pl.String, pl.String, pl.Int64, pl.Float64, pl.Int64, pl.String]


@pytest.mark.parametrize("cell", ["NA", "1O5"])
def test_a_late_odd_cell_makes_only_its_own_column_text(cell, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "LARGE_CELLS", 0)
    (tmp_path / "t.csv").write_text(text(cell, 3))
    cells = read_table(tmp_path / "t.csv", ["yield"], numbers=True).cells
    assert cells.dtypes == [pl.String, pl.String, pl.Int64, pl.String, pl.Int64, pl.String]
    assert cells["conc"][249] == cell


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_huge_table_of_counts_is_narrow_and_still_does_arithmetic(form, tmp_path, monkeypatch):
    for module in (columns, delimited, sources):
        monkeypatch.setattr(module, "HUGE_CELLS", 0)
    monkeypatch.setattr(delimited, "LARGE_CELLS", 0)
    counts = np.random.default_rng(0).integers(10, size=(300, 3))
    getattr(pl.from_numpy(counts, ["a", "b", "c"]), f"write_{form}")(tmp_path / "t")
    read = read_features(tmp_path / "t")
    assert read.frame.dtypes == [pl.Int8] * 3
    assert read.numbers.dtype == np.float32
    np.testing.assert_array_equal(read.numbers, counts)
    meets = rows_where("a * b * c * 100 > 20000", read.frame)
    np.testing.assert_array_equal(meets, counts.prod(axis=1) > 200)


def test_a_long_table_keeps_rare_levels_late_spaces_and_subtotals(tmp_path):
    levels = ["AB"[row % 2] for row in range(30_000)]
    levels[20_001], levels[25_001] = "rare", "B "
    rows = [f"{level},{row % 7}" for row, level in enumerate(levels)]
    rows.insert(10_001, f"Subtotal,{sum(row % 7 for row in range(10_001))}")
    (tmp_path / "t.csv").write_text("\n".join(["ligand,dose", *rows]))
    read = read_features(tmp_path / "t.csv")
    assert read.levels == (("A", "B", "rare"),)
    assert [read.levels[0][code] for code in read.codes[:, 0]] == [it.strip() for it in levels]


def test_wide_rows_merge_only_if_they_are_equal(tmp_path):
    numbers = np.random.default_rng(0).random((3000, 100))
    numbers[2999], numbers[2998, :-1] = numbers[0], numbers[1, :-1]
    numbers[:, 7], numbers[0, 0], numbers[2999, 0] = 1.0, 0.3, 0.1 + 0.2
    screen = read_screen(pl.from_numpy(numbers).with_columns(y=None), "y")
    assert screen.actions.tolist() == [*range(2999), 0]
    np.testing.assert_array_equal(screen.features.numbers, np.delete(numbers[:-1], 7, axis=1))


def test_results_off_a_long_table_find_the_rows_that_they_are_weighings_of():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"base": ["K", "Cs"] * 2500, "dose": rng.uniform(-9, 9, 5000)})
    table = table.with_columns(time=pl.Series(rng.uniform(1, 9, 5000)))
    known, rows = read_features(table), np.arange(0, 5000, 250)
    rounded = table[rows].with_columns(pl.col("dose", "time").round_sig_figs(5))
    assert match(read_table(rounded), known, "")[0].tolist() == rows.tolist()
    weighed = table[rows].with_columns(pl.col("dose") * 1.0005)
    assert [it.meant for it in match(read_table(weighed), known, "")[1].values()] == rows.tolist()


def test_gzip_is_refused_when_cut_or_too_large(tmp_path, monkeypatch):
    path, packed = tmp_path / "t.csv.gz", gzip.compress(text().encode())
    path.write_bytes(packed[:-20])
    with pytest.raises(InputError, match="damaged gzip"):
        read_table(path)
    path.write_bytes(packed)
    monkeypatch.setattr(sources, "FILE_BYTES", len(packed))
    with pytest.raises(LimitError, match="unpacked bytes"):
        read_table(path)


def test_a_matrix_is_its_columns_read_one_by_one(tmp_path):
    (tmp_path / "t.csv").write_text("a;b;c;d;e\n0,5;1.200;5%;;1\n2;3,5;6%;4;inf\n")
    table = read_table(tmp_path / "t.csv")
    expected = [[0.5, 1200, 5, np.nan], [2, 3.5, 6, 4]]
    np.testing.assert_array_equal(read_matrix(table, list("abcd")), expected)
    with pytest.raises(InputError, match="row 3, column 'e'"):
        read_matrix(table, ["a", "e"])
