"""Results that must not be pooled, and rows that must."""

import openpyxl
import pytest

HEAD = "ligand,base,temp,yield"


def plate(bench, name, cells, extra="", start=0):
    return bench.write(name, HEAD + extra, *map("{},{}".format, bench.rows[start:], cells))


def workbook(name, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in (HEAD, *lines):
            sheet.append(line.split(","))
    book.save(name)
    return name


@pytest.mark.parametrize("column", ["unit", "Units", "yield_unit"])
def test_a_column_of_units_counts_as_the_rewards_unit(bench, hand_in, column):
    first = plate(bench, "a.csv", ["14,nM", "200,nM"], f",{column}")
    said = hand_in(first, plate(bench, "b.csv", ["1.5,uM"], f",{column}", 2), status=2)
    assert "nM" in said and "µM" in said


def test_two_units_in_the_tables_own_column_of_units_are_refused(bench):
    plate(bench, "t.csv", ["14,nM", "1.5,µM", *[","] * 22], ",unit")
    assert "row 3" in bench.suggest(status=2)


def test_one_unit_in_two_spellings_is_one_unit(bench, hand_in):
    files = plate(bench, "a.csv", [14], " (mg/mL)"), plate(bench, "b.csv", [20], " [mg/ml]", 1)
    assert hand_in(*files)[0] == 2


def test_a_unit_without_brackets_counts(bench):
    bench.write("t.csv", "x,IC50_nM", "1,14", "2,1.5 µM", "3,")
    assert "µM" in bench.run("suggest t.csv --reward IC50_nM", status=2)


def test_dotted_thousands_between_tabs_are_refused(bench, hand_in):
    lines = [HEAD, f"{bench.rows[0]},950", f"{bench.rows[1]},12.500"]
    name = bench.write("r.tsv", *(line.replace(",", "\t") for line in lines))
    assert "12.5 or 12500" in hand_in(name, status=2)


@pytest.mark.parametrize(
    ("column", "first", "second"), [("substrate", "AAA", "B"), ("time", "111", "444")]
)
def test_a_factor_is_found_although_no_candidate_repeats(bench, hand_in, column, first, second):
    a = plate(bench, "a.csv", [f"10,{level}" for level in first], f",{column}")
    b = plate(bench, "b.csv", [f"20,{level}" for level in second], f",{column}", 3)
    assert f"differ in {column}" in hand_in(a, b, status=2)


def test_a_measurement_is_no_factor(bench, hand_in):
    assert hand_in(plate(bench, "a.csv", [f"10,{n}.5" for n in range(6)], ",mass"))[0] == 6


@pytest.mark.parametrize(
    ("titles", "is_factor"),
    [
        (("toluene", "DMF"), True),
        (("60", "80"), True),
        (("substrate A", "substrate B"), True),
        (("Plate A", "Plate B"), False),
        (("Sheet1", "Sheet2"), False),
        (("2026-03-02", "2026-03-03"), False),
    ],
)
def test_sheets_are_not_pooled_over_a_factor_in_their_titles(bench, hand_in, titles, is_factor):
    sheets = {title: [f"{row},{n}" for row in bench.rows[:3]] for n, title in enumerate(titles)}
    if is_factor:
        assert "would be pooled" in hand_in(workbook("r.xlsx", sheets), status=2)
    else:
        assert hand_in(workbook("r.xlsx", sheets))[0] == 6


def test_a_table_with_a_sheet_for_each_level_of_a_factor_is_refused(bench):
    sheets = {"toluene": [f"{row},5" for row in bench.rows], "DMF": [f"{bench.rows[0]},"]}
    said = bench.run("suggest --reward yield", workbook("t.xlsx", sheets), status=2)
    assert "'toluene'" in said and "'DMF'" in said


def test_a_corrected_copy_beside_its_original_is_refused(bench):
    files = plate(bench, "a.csv", [10, 20, 30, 4]), plate(bench, "b.csv", [10, 20, 30, 40])
    assert "b.csv, row 5" in bench.suggest("--results", *files, status=2)


def test_a_second_run_keeps_a_result_that_came_out_the_same(bench):
    files = plate(bench, "a.csv", [0, 20, 30, 40]), plate(bench, "b.csv", [0, 22, 29, 44])
    assert bench.suggest("--results", *files)["results"] == 8


@pytest.mark.parametrize(
    ("column", "tested", "waiting"),
    [("status", ["done"], "open"), ("crystals", ["plates", "oil"], "tbc"), ("ee", [90, 71], 0)],
)
def test_a_column_that_holds_an_outcomes_place_is_no_feature(bench, column, tested, waiting):
    cells = [f"{n},{tested[n % len(tested)]}" for n in range(8)] + [f",{waiting}"] * 16
    plate(bench, "t.csv", cells, f",{column}")
    assert column not in bench.suggest()["best"]["row"]


def test_a_factor_with_one_level_left_to_test_stays_a_feature(bench):
    plate(bench, "t.csv", [*range(18), *[""] * 6])
    assert "ligand" in bench.suggest()["best"]["row"]


@pytest.mark.parametrize(
    ("levels", "actions"),
    [
        ([0.3, 0.1 + 0.2, 0, 0.1 + 0.2 - 0.3, 0.1], 3),
        ([0, 1e-18, 1e-15, 1e-12, 1], 5),
        ([0, 5 * 10**14, 5 * 10**14 + 1], 3),
    ],
)
def test_levels_that_differ_only_by_binary_rounding_are_one(bench, levels, actions):
    bench.table("x", levels)
    assert bench.suggest()["candidates"] == actions
    assert bench.suggest("--grid")["candidates"] == actions


def test_a_grid_says_when_nothing_meets_the_condition_or_its_count_is_a_bound(bench):
    bench.write("t.csv", ",".join("abcdefghij"), *(",".join(str(n) * 10) for n in range(10)))
    assert "no combination" in bench.suggest("--grid --where a>9", status=2)
    bench.suggest("--grid --batch 1 --where a*b*c*d*e*f*g*h*i*j<50")
    assert "candidates: at most" in bench.err
