"""What the commands say about going on."""

import re
from pathlib import Path

import polars as pl
import pytest

HEAD = "ligand,base,temp,yield"


def keeps_going(bench, results, tolerance):
    """Both commands say to go on, and give no figure for the gap to the best action."""
    progress = bench.suggest(f"--batch 1 --results {results} --tolerance {tolerance}")["progress"]
    assert (progress["stop"], progress["stalled"], progress["gap"]) == (False, False, None)
    assert progress["chance_untested_is_best"] is None
    suggested = bench.err
    bench.init()
    bench.observe(results)
    bench.run(f"campaign status c --tolerance {tolerance}")
    for said in (suggested, bench.out):
        assert "keep going" in said and f"{progress['batch']} more tests" in said
        assert not re.search(r"can stop|9[05]%|chance_best", said)


def test_six_poor_yields_are_no_reason_to_stop(bench):
    rows = map("{},{}".format, bench.rows[::4], [0, 0, 0, 0.4, 0, 0])
    keeps_going(bench, bench.write("r.csv", HEAD, *rows), 10)


def test_one_plate_of_a_rugged_protein_is_no_reason_to_stop(bench, real_data):
    table = pl.read_csv(real_data / "phoq.csv").rename({"fitness": "yield"})
    sites = table.columns[:4]
    table.with_columns(pl.lit(None).alias("yield")).write_csv("t.csv")
    plate = pl.DataFrame(bench.suggest("--batch 96")["rows"]).select(sites).join(table, sites)
    assert table["yield"].max() - plate["yield"].max() > 13
    plate.write_csv("r.csv")
    keeps_going(bench, "r.csv", 13)


def test_a_ceiling_or_a_full_table_lets_it_say_stop(bench):
    bench.write("r.csv", HEAD, *map("{},{}".format, bench.rows, [3, 40, 96, 12]))
    found = bench.suggest("--results r.csv --tolerance 10 --bounds 0,100")
    assert found["progress"]["stop"] and "you can stop" in bench.err
    assert all(0 <= row["predicted_low"] <= row["predicted_high"] <= 100 for row in found["rows"])
    assert not bench.suggest("--results r.csv --tolerance 10 --bounds 0,")["progress"]["stop"]


@pytest.mark.parametrize(
    ("layout", "options", "batch"),
    [
        ("files", "", 8),
        ("files", "--batch 2", 8),
        ("files", "--batch 9", 9),
        ("column", "", 8),
        ("table", "", 12),
        ("table", "--batch 2", 4),
    ],
)
def test_the_advice_looks_ahead_by_the_last_plate(bench, layout, options, batch):
    rows = [f"{row},{n if n < 12 else ''}" for n, row in enumerate(bench.rows)]
    if layout == "files":
        bench.write("p1.csv", HEAD, *rows[:4])
        bench.write("p2.csv", HEAD, *rows[4:12])
        options += " --results p?.csv"
    elif layout == "column":
        plates = [1] * 4 + [2] * 8 + [""] * 12
        bench.write("t.csv", f"plate,{HEAD}", *map("{},{}".format, plates, rows))
    else:
        bench.write("t.csv", HEAD, *rows)
    assert bench.suggest(f"--tolerance 1 {options}")["progress"]["batch"] == batch
    assert f"{batch} more tests" in bench.err


def test_many_results_in_the_table_are_not_taken_for_one_plate(bench):
    rows = (
        f"{a},{b},{min(a, 8) * 10 + b / 10 if b < 12 else ''}" for a in range(15) for b in range(20)
    )
    bench.write("t.csv", "a,b,yield", *rows)
    progress = bench.suggest("--tolerance 10")["progress"]
    assert (progress["trials"], progress["batch"], progress["stalled"]) == (180, 60, True)


def test_status_and_its_report_look_ahead_by_the_batch_given(bench):
    bench.init()
    bench.observe(bench.write("r.csv", HEAD, *map("{},{}".format, bench.rows, range(12))))
    found = bench.run("campaign status c --tolerance 1 --batch 5 --report r.html --json")
    assert found["progress"]["batch"] == 5
    assert "5 more tests" in Path("r.html").read_text("utf-8")


def test_a_campaign_with_a_failed_action_is_all_tried_in_the_end(bench):
    bench.init()
    bench.observe(bench.write("p1.csv", HEAD, f"{bench.rows[0]},failed"))
    bench.observe(bench.write("p2.csv", HEAD, *map("{},{}".format, bench.rows[1:], range(23))))
    assert bench.run("campaign status c --tolerance 1 --json")["progress"]["stop"]
