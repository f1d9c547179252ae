"""Several goals and limits, from a spreadsheet."""

import shlex
from pathlib import Path

import polars as pl
import pytest

KEY = "ligand,base,temp"
TWO = '--goal "max yield" --goal "max ee"'


@pytest.fixture
def run(bench):
    """The table has a cost for every row, and empty columns for two outcomes."""
    rows = (f"{row},{n % 7 + 1},," for n, row in enumerate(bench.rows))
    bench.write("t.csv", f"{KEY},cost,Yield (%),ee", *rows)
    return lambda words, status=0: bench.run("suggest --json", *shlex.split(words), status=status)


def results(bench, name, columns, *cells):
    return bench.write(name, f"{KEY},{columns}", *map("{},{}".format, bench.rows, cells))


def test_the_plate_has_each_outcome_to_fill_in_and_its_predictions(bench, run):
    results(bench, "r.csv", "yield,ee", "10,90", "50,50", "40,40", "90,10")
    found = run(f"t.csv {TWO} --results r.csv")
    ends = [
        f"predicted_{name}{end}" for name in ("Yield (%)", "ee") for end in ("", "_low", "_high")
    ]
    assert [*found["rows"][0]] == [*KEY.split(","), "cost", "Yield (%)", "ee", *ends]
    assert all(row[name] is not None for row in found["rows"] for name in ends)
    assert [[*it["values"].values()] for it in found["front"]] == [[90, 10], [50, 50], [10, 90]]
    assert "Yield (%) 50, ee 50, at ligand = XPhos" in bench.err


def test_a_filled_plate_comes_back_and_is_not_overwritten(bench, run):
    options = 't.csv --goal "max yield" --limit "ee >= 50" --batch 4'
    for name in ("p1.csv", "p2.csv"):
        earlier = "--results p1.csv" * (name == "p2.csv")
        run(f"{options} {earlier} --out {name}")
        run(f"{options} {earlier} --out {name}")
        plate = pl.read_csv(name).with_columns(ee=pl.Series([10, 60, 70, 20]))
        plate.with_columns(pl.Series("Yield (%)", [9, 8, 7, 6]) * (name == "p1.csv")).write_csv(
            name
        )
    found = run(f"{options} --results p1.csv p2.csv")
    assert (found["results"], found["best"]["reward"]) == (8, 8)
    assert all(0 <= row["chance_within_limits"] <= 1 for row in found["rows"])
    plate.write_csv("only_ee.csv")
    run(f"{options} --out only_ee.csv", status=2)


def test_a_column_filled_for_every_row_is_known(bench, run):
    results(bench, "r.csv", "yield", 10, 50, 40, 90)
    found = run('t.csv --goal "max yield" --goal "min cost" --results r.csv')
    assert [it["values"]["cost"] for it in found["front"]] == [4, 2, 1]
    assert all(row["cost"] and row["predicted"] is not None for row in found["rows"])
    best = run('t.csv --goal "max yield - 25*cost" --results r.csv')["best"]
    assert (best["reward"], best["row"]["temp"]) == (0, "80")
    cheap = run('t.csv --reward yield --limit "cost <= 2" --results r.csv')
    assert cheap["candidates"] == len(cheap["rows"]) == 6
    assert {row["cost"] for row in cheap["rows"]} <= {"1", "2"} and cheap["best"]["reward"] == 50


@pytest.mark.parametrize("grid", ["", "--grid"])
def test_a_price_in_a_file_of_levels_is_known(bench, run, grid):
    if grid:
        bench.write("t.csv", KEY, "XPhos,KOAc,60", "SPhos,CsF,80", "dppf,,100")
    bench.write("d.csv", "name,Price ($)", "XPhos,30", "SPhos,20", "dppf,5", "PPh3,1")
    if not grid:
        bench.table(KEY, bench.rows)
    bench.write("r.csv", f"{KEY},yield", "XPhos,CsF,60,50", "SPhos,CsF,60,9", "dppf,CsF,70,20")
    options = (
        f't.csv {grid} --levels ligand=d.csv --reward yield --goal "min price" --results r.csv'
    )
    found = run(f"{options} --predictions all.csv")
    assert [it["values"]["Price ($)"] for it in found["front"]] == [30, 5]
    assert all(row["Price ($)"] == 5 for row in found["rows"] if row["ligand"] == "dppf")


def test_a_gap_in_a_known_column_does_not_make_results_of_the_rest(bench, run):
    rows = (f"{row},{n or ''}," for n, row in enumerate(bench.rows))
    bench.write("t.csv", f"{KEY},cost,yield", *rows)
    said = run('t.csv --goal "max yield" --goal "min cost"', status=2)
    assert "t.csv, row 2, column 'cost'" in said


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("ee", [90, 50, 10]),
        ("yield,ee", ["10,90", "50,50", "40,10"]),
        ("yield,ee", [",90", ",50", ",10"]),
    ],
)
def test_an_outcome_that_comes_later_is_no_replicate(bench, run, columns, cells):
    results(bench, "whole.csv", "yield,ee", "10,90", "50,50", "40,10", "90,")
    results(bench, "first.csv", "yield,ee", "10,", "50,", "40,", "90,")
    results(bench, "later.csv", columns, *cells)
    found = run(f"t.csv {TWO} --results first.csv later.csv")
    assert (found["results"], found["pending"], len(found["front"])) == (4, 0, 2)
    assert found == run(f"t.csv {TWO} --results whole.csv")


def test_a_later_outcome_may_come_with_another_date_and_the_first_again(bench, run):
    results(bench, "first.csv", "date,yield", "2026-03-01,10", "2026-03-01,50")
    results(bench, "later.csv", "date,yield,ee", "2026-03-08,10,90", "2026-03-08,52,50")
    assert run(f"t.csv {TWO} --results first.csv later.csv")["results"] == 3


def test_a_target_and_a_limit_that_nothing_meets_yet(bench, run):
    results(bench, "r.csv", "yield,ee", "10,90", "50,50", "40,<95", "90,10")
    assert run('t.csv --goal "target yield 42" --results r.csv')["best"]["reward"] == 40
    assert run('t.csv --reward yield --limit "ee > 92" --results r.csv')["best"] is None
    assert "meets the limits" in bench.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "--reward COLUMN"),
        ('--goal "max yeild"', "no column 'yeild'"),
        ('--goal "max yield" --goal "min yield"', "min yield"),
        ("--goal yield", "max yield"),
        ("--reward yield --limit \"base <> 'CsF'\"", "--where"),
        ("--reward yield --task yield=3", "tells tasks apart"),
        ('--goal "max yield" --minimize', "--minimize goes with --reward"),
        (f"{TWO} --bounds 0,100", "name one of the outcomes"),
        (f"{TWO} --bounds ee=0,10 --results r.csv", "r.csv, row 2, column 'ee'"),
        ('--goal "min cost"', "still to be measured"),
    ],
)
def test_unsound_goals_are_refused(bench, run, options, words):
    results(bench, "r.csv", "yield,ee", "10,90")
    assert words in run(f"t.csv {options}", status=2)


def test_a_backtest_hides_what_is_not_named_as_known(bench):
    rows = (f"{row},{n % 7 + 1},{n * 37 % 24}" for n, row in enumerate(bench.rows))
    bench.write("t.csv", f"{KEY},cost,yield", *rows)
    goals = "--goal", "max yield", "--goal", "min cost"
    words = "backtest t.csv --once --runs 2 --rounds 8 --batch 4 --json"
    bench.run(words, *goals)
    assert "cost (numeric)" not in bench.err
    found = bench.run(f"{words} --known cost", *goals)
    assert "cost (numeric)" in bench.err
    assert bench.run("backtest --json", *shlex.split(found["command"])[2:]) == found
    assert "no goal or limit" in bench.run(f"{words} --known temp", *goals, status=2)


def test_a_backtest_starts_each_run_with_the_related_results(bench):
    rows = [
        f"{task},{row},{n * 7 % 24 + 50 * (n // 6 == 2)}"
        for task in "AB"
        for n, row in enumerate(bench.rows)
    ]
    bench.write("t.csv", f"substrate,{KEY},yield", *rows)
    bench.write("alone.csv", f"substrate,{KEY},yield", *rows[:24])
    words = "--reward yield --task substrate=A --once --runs 8 --rounds 3 --batch 3 --json"
    helped, alone = (bench.run(f"backtest {it} {words}") for it in ("t.csv", "alone.csv"))
    assert helped["policies"][0]["regret"] < alone["policies"][0]["regret"] / 2


def test_ranges_are_written_with_two_dots(bench):
    bench.write("t.csv", "buffer,temp,conc", "citrate,20-80,0.1..0.5", "phosphate,,")
    said = bench.suggest("--grid", status=2)
    assert "t.csv, row 2, column 'temp'" in said and "20..80" in said
    bench.write("t.csv", "buffer,temp,conc,mesh", "citrate,20..80,0.1..0.5,20-40", "tris,,,40-60")
    assert "add --grid" in bench.suggest(status=2)
    rows = bench.suggest("--grid")["rows"]
    assert all(20 <= float(row["temp"]) <= 80 and 0.1 <= float(row["conc"]) <= 0.5 for row in rows)
    assert {row["mesh"] for row in rows} == {"20-40", "40-60"}
    bench.write("t.csv", "buffer,temp", "citrate,20..80", "tris,90")
    assert "other levels" in bench.suggest("--grid", status=2)


def test_a_mixture_adds_up_and_survives_decimal_commas(bench):
    bench.write("t.csv", "oil;water;wax", "0,1..0,6;0,2..0,8;0..0,25")
    options = "--grid", "--where", "oil + water + wax = 1", "--batch", "6"
    bench.suggest("--out p.csv", *options)
    assert "." not in Path("p.csv").read_text()
    plate = pl.read_csv("p.csv", separator=";", decimal_comma=True)
    filled = plate.with_columns((pl.col("oil") * 100).alias("yield"), pl.col("wax") + 0.0004)
    filled.write_csv("p.csv", separator=";", decimal_comma=True)
    found = bench.suggest("--results p.csv --out q.csv --predictions all.csv", *options)
    assert found["results"] == 6 and "too many to list" in bench.err
    everything = pl.read_csv("all.csv", separator=";", decimal_comma=True)
    assert everything["yield"].count() == 6
    for rows in (everything[6:], pl.read_csv("q.csv", separator=";", decimal_comma=True)):
        assert (rows["oil"] + rows["water"] + rows["wax"]).round(12).unique().to_list() == [1]
