"""A campaign counts each result once, whatever its files are called."""

import shutil
from pathlib import Path

import pytest

import manyarms as ma

HEAD = "ligand,base,temp,yield"
MONDAY, TUESDAY = ["XPhos,KOAc,60,5", "dppf,CsF,60,0"], ["XPhos,KOAc,60,7", "dppf,CsF,60,0"]


def dated(bench, name, date, rows):
    return bench.write(name, f"date,{HEAD}", *(f"{date},{row}" for row in rows))


def test_files_of_one_name_are_told_apart_by_their_dates(bench):
    bench.init("--repeat")
    bench.observe(dated(bench, "mon/results.csv", "2026-03-02", MONDAY))
    bench.observe(dated(bench, "tue/results.csv", "2026-03-03", TUESDAY) + " --correct")
    bench.observe(shutil.copy("mon/results.csv", "renamed.csv"))
    assert bench.rewards() == [5, 0, 7, 0]
    dated(bench, "fixed.csv", "2026-03-02", ["XPhos,KOAc,60,50"])
    assert "--correct" in bench.observe("fixed.csv", status=2)
    bench.observe("fixed.csv --correct")
    assert bench.rewards() == [50, 0, 7, 0]


def test_with_nothing_to_tell_a_copy_from_a_replicate_it_refuses(bench):
    bench.init("--repeat")
    bench.observe(bench.write("mon/results.csv", HEAD, *MONDAY))
    assert "2 on file already" in bench.observe("mon/results.csv")
    bench.write("tue/results.csv", HEAD, *TUESDAY)
    bench.write("other.csv", HEAD, TUESDAY[0])
    shutil.copy("mon/results.csv", "renamed.csv")
    dated(bench, "with_dates.csv", "2026-03-02", MONDAY)
    for files in ("tue/results.csv", "renamed.csv", "with_dates.csv", "other.csv --correct"):
        assert "no decision, plate or date" in bench.observe(files, status=2)
    bench.observe(dated(bench, "wed.csv", "2026-03-04", TUESDAY))
    bench.observe("tue/results.csv --new")
    bench.observe("tue/results.csv --new")
    assert bench.rewards() == [5, 0, 7, 0, 7, 0]


@pytest.mark.parametrize("mark", ["well", "plate"])
def test_a_mark_that_every_file_shares_proves_no_copy(bench, mark):
    bench.table("plate,ligand,base,temp", (f"1,{row}" for row in bench.rows))
    bench.init("--repeat")
    for day, status in (("mon", 0), ("tue", 2)):
        bench.observe(bench.write(f"{day}.csv", f"{mark},{HEAD}", "1,dppf,CsF,60,0"), status)


def test_a_control_added_to_each_sheet_counts_once_for_each(bench):
    bench.init("--repeat")
    sheets = []
    for n in (1, 2):
        bench.run("campaign choose c --batch 2 --where temp>60")
        head, *rows = bench.out.replace("reward", "yield").splitlines()
        sheets.append([*(f"{row}{n}" for row in rows), ",,dppf,CsF,60,0"])
        bench.observe(bench.write("sheet.csv", head, *sheets[-1]))
    bench.observe(bench.write("joined.csv", head, *sheets[0], *sheets[1]))
    bench.observe(bench.write("part.csv", head, *sheets[1][1:]))
    assert bench.rewards() == [1, 1, 0, 2, 2, 0]
    stripped = (line.partition(",")[2] for line in (head, *sheets[0]))
    bench.observe(bench.write("stripped.csv", *stripped), status=2)


@pytest.mark.parametrize("options", ["", "--new"])
def test_under_once_a_pending_decision_takes_its_result(bench, options):
    bench.init()
    row = bench.run("campaign choose c --json")["rows"][0]
    cells = f"{row['ligand']},{row['base']},{row['temp']}"
    bench.observe(bench.write("a.csv", HEAD, f"{cells},3") + f" {options}")
    assert bench.run("campaign status c --json")["pending"] == 0
    assert "--new" in bench.observe(bench.write("b.csv", HEAD, f"{cells},4"), status=2)
    bench.observe("b.csv --new")
    assert bench.rewards() == [3, 4]


@pytest.mark.parametrize("grid", ["", "--grid"])
def test_a_decision_whose_cells_were_changed_is_refused(bench, grid):
    bench.init(f"--once {grid}")
    bench.run("campaign choose c --where temp=60")
    bench.write("r.csv", "decision,temp,yield", "1,80,3")
    assert "r.csv, row 2, column 'temp'" in bench.observe("r.csv", status=2)
    bench.observe("r.csv --ignore temp")
    assert bench.rewards() == [3]


def test_the_unit_of_the_first_table_is_remembered_and_can_be_corrected(bench):
    Path("t.csv").write_text(Path("t.csv").read_text().replace("60,\n", "60,14 nM\n", 1))
    bench.init()
    assert "µM" in bench.observe(bench.write("r.csv", HEAD, "dppf,CsF,60,1.5 µM"), status=2)
    bench.observe(bench.write("fix.csv", "decision,yield", "1,0.014 µM") + " --correct")
    bench.observe("r.csv")
    assert bench.rewards() == [0.014, 1.5]


def test_a_log_of_decisions_may_have_any_other_columns(bench):
    with ma.Campaign.create("c", ma.Catalogue(["a", "b"]), seed=0) as campaign:
        ids = [decision.id for decision in campaign.choose_many(8)]
        log = {"decision": ids, "reward": [1.0] * 8, "country": ["FR", "DE"] * 4}
        assert campaign.observe_table(log) == {"recorded": 8}
        with pytest.raises(ValueError, match="copy from a replicate"):
            campaign.observe_table({"action": ["a", "b"], "reward": [1, 1]})


def test_bounds_are_kept_and_name_the_row_that_breaks_them(bench):
    bench.init("--once --bounds 0,100")
    bench.write("r.csv", HEAD, "dppf,CsF,60,95", "dppf,CsF,80,950")
    assert "r.csv, row 3" in bench.observe("r.csv", status=2)
    assert "r.csv, row 3" in bench.suggest("--results r.csv --bounds 0,100", status=2)
    bench.observe(bench.write("r.csv", HEAD, "dppf,CsF,60,95"))
    assert bench.run("campaign status c --json --tolerance 10")["progress"]["stop"]


@pytest.mark.parametrize(
    "space",
    [
        ma.Grid({"on": [True, False], "time": [1, 2.5], "additive": ["salt", None]}),
        ma.Catalogue(
            {"reward": [1.5, 2, 3], "on": [True, False, True], "kind": [" a", None, "NA"]}
        ),
    ],
)
def test_a_sheet_never_contradicts_its_own_campaign(bench, space):
    ma.Campaign.create("c", space, once=True).close()
    bench.run("campaign choose c --batch 3")
    head, *rows = bench.out.splitlines()
    bench.run("campaign observe c", bench.write("r.csv", head, *(f"{row}9" for row in rows)))
    bench.run("campaign observe c", bench.write("short.csv", "decision,reward", "1,9"))
    assert bench.rewards() == [9, 9, 9]
