"""Results off the table, at a limit, on plates that differ, and from related tasks."""

import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from manyarms.screening.standing import Leader

HEAD = "ligand,base,temp,yield"
THREE = ["XPhos,KOAc,60,41", "SPhos,CsF,80,62", "dppf,KOAc,100,12"]
LEVELS = ["ligand,base,temp", "XPhos,KOAc,60", "SPhos,CsF,80", "dppf,,100", "PPh3,,"]


@pytest.fixture(params=["", "--grid"])
def suggest(request, bench):
    """The same candidates as a table and as a sheet of levels."""
    if request.param:
        bench.write("t.csv", *LEVELS)
    return lambda options, **more: bench.suggest(f"{request.param} {options}", **more)


def keys(found):
    return {f"{row['ligand']},{row['base']},{row['temp']}" for row in found["rows"]}


def expected(bench, suggest, options):
    suggest(f"--predictions all.csv {options}")
    rows = pl.read_csv("all.csv").iter_rows(named=True)
    return {f"{row['ligand']},{row['base']},{row['temp']}": row["predicted"] for row in rows}


@pytest.mark.parametrize("row", ["XPhos,KOAc,70", "XPhos,KOAc,130", "RuPhos,KOAc,60"])
def test_a_result_off_the_table_teaches_and_is_never_offered(bench, suggest, row):
    bench.write("high.csv", HEAD, *THREE, f"{row},88")
    bench.write("low.csv", HEAD, *THREE, f"{row},2")
    found = suggest("--results high.csv --batch 21")
    assert "never offered: 1 result (see high.csv, row 5)" in bench.err
    assert (found["results"], found["candidates"]) == (4, 21)
    assert keys(found) == {*bench.rows} - {it.rpartition(",")[0] for it in THREE}
    assert ",".join(found["best"]["row"].values()) == row
    high, low = (expected(bench, suggest, f"--results {it}.csv") for it in ("high", "low"))
    assert high["XPhos,KOAc,80"] > low["XPhos,KOAc,80"]


def test_a_weighing_uses_up_the_candidate_that_was_meant(bench, suggest):
    bench.write("r.csv", HEAD, "XPhos,KOAc,79.2,88", "XPhos,KOAc,60.5,")
    found = suggest("--results r.csv --batch 22 --predictions all.csv")
    assert pl.read_csv("all.csv").drop_nulls("yield").row(0)[:4] == ("XPhos", "KOAc", 80, 88)
    assert (found["results"], found["pending"], found["best"]["row"]["temp"]) == (1, 1, "79.2")
    assert keys(found) == {*bench.rows} - {"XPhos,KOAc,80", "XPhos,KOAc,60"}


def test_a_weighing_may_keep_its_id_and_a_new_row_may_bring_one(bench):
    bench.table("id,ligand,base,temp", (f"exp{n},{row}" for n, row in enumerate(bench.rows)))
    bench.write("r.csv", f"id,{HEAD}", "exp1,,,79.2,88", "exp99,XPhos,KOAc,70,5")
    found = bench.suggest("--results r.csv --batch 23")
    assert found["best"]["row"]["id"] == "exp1"
    assert found["results"] == 2 and "exp1" not in {row["id"] for row in found["rows"]}
    bench.write("r.csv", f"id,{HEAD}", "epx1,XPhos,KOAc,70,5")
    assert "slip for 'exp1'" in bench.suggest("--results r.csv", status=2)


@pytest.mark.parametrize(
    ("row", "words"),
    [("XPhoss,KOAc,60", "slip for 'XPhos'"), (",KOAc,70", "empty"), ("RuPhos,KOAc,", "temp")],
)
def test_a_slip_or_a_gap_is_still_refused(bench, suggest, row, words):
    bench.write("r.csv", HEAD, *THREE, f"{row},5")
    said = suggest("--results r.csv", status=2)
    assert "r.csv" in said and "row 5" in said and words in said


def test_a_stray_result_in_two_files_counts_once(bench, suggest):
    files = (bench.write(name, HEAD, "XPhos,KOAc,70,88") for name in ("a.csv", "b.csv"))
    assert suggest(f"--results {' '.join(files)}")["results"] == 1


def test_a_result_at_a_limit_is_learnt_as_one(bench, suggest):
    def at(cell):
        bench.write("r.csv", HEAD, *THREE, f"PPh3,KOAc,60,{cell}")
        return expected(bench, suggest, "--results r.csv")["PPh3,KOAc,60"]

    assert at("<35") < at("35") < at(">35")
    assert "Learnt as limits" in bench.err


@pytest.mark.parametrize(
    ("cell", "option", "best"),
    [
        (">100", "", ">100"),
        ("<70", "", "62"),
        ("≤ 5", "--minimize", "<5"),
        (">9", "--minimize", "12"),
    ],
)
def test_a_limit_is_the_best_only_if_it_shows_that(bench, cell, option, best):
    bench.write("r.csv", HEAD, *THREE, f"PPh3,KOAc,60,{cell}")
    bench.suggest(f"--results r.csv {option}")
    assert f"Best so far: yield {best}," in bench.err


def test_a_limit_may_be_typed_into_the_table(bench):
    bench.write("t.csv", HEAD, *map("{},{}".format, bench.rows, ["<5", 40, "<5", *[""] * 21]))
    assert bench.suggest()["results"] == 3


def shifted_plates(bench, column):
    """Three plates over the same ground. The last reads 40 high, and lacks the best row."""
    rng = np.random.default_rng(0)
    rows = [*itertools.product(range(8), range(8))]
    bench.table("a,b", (f"a{a},b{b}" for a, b in rows))
    tested = [*(rows[at] for at in rng.permutation(63)[:47]), (7, 7)][::-1]
    lines = (
        f"{n // 16 + 1},a{a},b{b},{3 * a + 2 * b + 40 * (n >= 32)}"
        for n, (a, b) in enumerate(tested)
    )
    return bench.write("r.csv", f"{column},a,b,yield", *lines)


@pytest.mark.parametrize("column", ["plate", "Plate no.", "day", "date"])
def test_rewards_are_reported_without_the_shift_of_their_plate(bench, column):
    found = bench.suggest("--results", shifted_plates(bench, column))
    assert found["best"]["row"] == {"a": "a7", "b": "b7"}
    assert found["best"]["measured"] == {"yield": 35} and "(measured 35)" in bench.err
    assert "3 plates or days" in bench.err and "without plate shifts" in bench.err
    unnamed = bench.suggest("--results", shifted_plates(bench, "well"))
    assert unnamed["best"]["row"] != found["best"]["row"]


def test_the_plate_on_which_a_compound_is_stored_has_no_shift(bench):
    rows = (f"{n // 4},{row},{n if n < 12 else ''}" for n, row in enumerate(bench.rows))
    bench.write("t.csv", f"plate,{HEAD}", *rows)
    assert not bench.suggest()["without_plate_shifts"]


def old_results(bench):
    merit = {"XPhos": 5, "SPhos": 20, "dppf": 90, "PPh3": 10}
    return [f"old,{row},{merit[row.split(',')[0]] + n / 10}" for n, row in enumerate(bench.rows)]


def test_related_results_guide_the_plate_and_count_for_nothing_else(bench, suggest):
    bench.write("old.csv", f"substrate,{HEAD}", *old_results(bench))
    found = suggest("--task substrate=new --results old.csv --batch 4")
    assert (found["results"], found["related"], found["candidates"]) == (0, 24, 24)
    assert found["best"] is None and found["progress"] is None
    assert [row["ligand"] for row in found["rows"]].count("dppf") >= 2
    assert {row["substrate"] for row in found["rows"]} == {"new"}
    bench.write("a.csv", HEAD, "dppf,CsF,60,30")
    bench.write("b.csv", f"substrate,{HEAD}", ",SPhos,CsF,60,9", "New,PPh3,CsF,60,2")
    found = suggest("--task substrate=new --results a.csv old.csv b.csv --tolerance 5")
    assert (found["results"], found["candidates"], found["best"]["reward"]) == (3, 21, 30)
    assert found["progress"]["trials"] == 3


def test_a_table_may_hold_several_tasks(bench):
    rows = [*old_results(bench), *(f"new,{row}," for row in bench.rows[:18])]
    mass = {"o": 101.5, "n": 140}
    lines = (f"r{n},{mass[row[0]]},{row}" for n, row in enumerate(rows))
    bench.write("t.csv", f"id,mass,substrate,{HEAD}", *lines)
    found = bench.suggest("--task Substrate=new --batch 18")
    assert (found["results"], found["related"]) == (0, 24)
    assert {row["substrate"] for row in found["rows"]} == {"new"}
    assert "it has old, new" in bench.suggest("--task substrate=other", status=2)


def test_pooling_tasks_is_refused_with_the_option_that_parts_them(bench):
    bench.write("r.csv", f"substrate,{HEAD}", f"novel,{THREE[0]}", *old_results(bench))
    assert "--task" in bench.suggest("--results r.csv", status=2)
    assert "slip for 'novell'" in bench.suggest("--results r.csv --task substrate=novell", status=2)
    assert "substrate=new" in bench.suggest("--task substrate", status=2)


def test_a_whole_plate_can_share_a_setting(bench, suggest):
    bench.write("r.csv", HEAD, *THREE)
    for results in ("", "--results r.csv"):
        assert (
            len({row["temp"] for row in suggest(f"--same Temp --batch 6 {results}")["rows"]}) == 1
        )
    assert "colour" in suggest("--same colour", status=2)


def test_predictions_cover_every_row_and_overwrite_only_themselves(bench, suggest):
    bench.write("r.csv", HEAD, *THREE, "PPh3,KOAc,60,<5")
    for _ in range(2):
        suggest("--results r.csv --where temp>60 --predictions all.csv")
    rows = pl.read_csv("all.csv")
    assert len(rows) == 24 == rows["predicted"].count()
    assert sorted(rows["yield"].drop_nulls()) == ["12", "41", "62", "<5"]
    Path("mine.csv").write_text("a,b\n1,2\n")
    for taken in ("mine.csv", "r.csv", "p.csv --out p.csv"):
        suggest(f"--results r.csv --predictions {taken}", status=2)


def test_a_list_of_all_plates_so_far_is_not_taken_for_one_plate(bench):
    rows = [(a, b) for a in range(15) for b in range(20)]
    bench.table("a,b", (f"{a},{b}" for a, b in rows))
    lines = [f"{a},{b},{min(a, 8) * 10 + b / 10}" for a, b in rows if b < 12]
    progress = bench.suggest("--tolerance 10 --results", bench.write("r.csv", "a,b,yield", *lines))
    assert (progress["progress"]["batch"], progress["progress"]["stalled"]) == (60, True)
    pasted = (f"{line},{'' if n < 30 else 1}" for n, line in enumerate(lines[::2]))
    bench.write("r.csv", "a,b,yield,predicted", *pasted)
    assert bench.suggest("--tolerance 10 --results r.csv")["progress"]["batch"] == 30


def test_a_shifted_result_at_a_limit_is_shown_as_one():
    leader = Leader({}, {"yield": 3.5}, {"yield": "<"}, {"yield": 5})
    assert str(leader) == "yield <3.5 (measured <5)"


def cream(bench, *arguments):
    bench.write("t.csv", "oil,water,wax", "10..60,30..80,0..20")
    return "--grid", "--where", "oil + water + wax = 100", *arguments


def test_a_late_outcome_at_the_planned_amounts_completes_the_test_as_weighed(bench):
    first = bench.write("a.csv", "oil,water,wax,yield", "30.25,60.1,9.87,60", "20.03,69.9,10.1,50")
    late = bench.write("b.csv", "oil,water,wax,yield,haze", "20,70,10,,0.2", "30,60,10,,0.8")
    bench.suggest(*cream(bench, "--limit", "haze < 1", "--results", first))
    assert "No test yet has a result for haze" in bench.err
    found = bench.suggest(*cream(bench, "--limit", "haze < 1", "--results", first, late))
    assert (found["results"], found["pending"]) == (2, 0)
    assert found["best"]["values"] == {"yield": 60, "haze": 0.8}
    assert "Learnt as weighed" in bench.err and "Not among" not in bench.err


def test_a_mixture_in_fractions_is_refused_where_it_adds_up_to_100(bench):
    results = bench.write("a.csv", "oil,water,wax,yield", "30,60,10,60", "0.2,0.7,0.1,50")
    bench.suggest(*cream(bench, "--results", results), status=2)
    assert "row 3: the parts add up to 1," in bench.err
