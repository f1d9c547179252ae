"""Each test gives the same files to `suggest` and to both kinds of campaign."""

import pytest

HEAD = "ligand,base,temp,yield"


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("plate", "1", "2"),
        ("Plate ID", "P-01", "P-02"),
        ("date", "2026-03-01", "2026-01-03"),
        ("measured", "1.3.2026", "8.3.2026"),
        ("run_date", "2026-03-01", "3/8/2026"),
        ("replicate", "1", "2"),
        ("well", "A1", "B7"),
    ],
)
def test_equal_results_from_two_occasions_are_two(bench, hand_in, column, first, second):
    bench.write("a.csv", f"{column},{HEAD}", f"{first},PPh3,CsF,60,0", f"{first},dppf,CsF,60,40")
    bench.write("b.csv", f"{column},{HEAD}", f"{second},PPh3,CsF,60,0")
    assert hand_in("a.csv", "b.csv") == (3, "dppf,CsF,60")


@pytest.mark.parametrize("date", ["2026-03-01", "3/1/2026", "01.03.2026", "1-Mar-26"])
def test_a_copy_counts_once_after_a_spreadsheet_has_saved_it(bench, hand_in, date):
    rows = ["PPh3,CsF,60,0", "PPh3,CsF,60,0", "dppf,CsF,60,40.5"]
    bench.write("a.csv", f"plate,date,{HEAD}", *(f"01,2026-03-01,{row}" for row in rows))
    more = [*rows[::-1], "XPhos,CsF,60,7"]
    bench.write("b.csv", f"Date,Plate no.,{HEAD}", *(f"{date},1,{row}" for row in more))
    assert hand_in("a.csv", "b.csv")[0] == 4


@pytest.mark.parametrize(("id", "saved"), [("007", "7"), ("1.10", "1.1"), ("1E5", "100000")])
def test_an_id_that_became_a_number_is_found_by_its_features(bench, hand_in, id, saved):
    ids = [id, saved, *(f"c{n}" for n in range(22))]
    bench.table("id,ligand,base,temp", map(",".join, zip(ids, bench.rows, strict=True)))
    bench.write("bare.csv", "id,yield", f"{saved},90")
    assert "bare.csv, row 2" in hand_in("bare.csv", status=2)
    bench.write("r.csv", f"id,{HEAD}", f"{saved},XPhos,KOAc,60,90", f"{saved},XPhos,KOAc,80,5")
    assert hand_in("r.csv") == (2, f"{id},XPhos,KOAc,60")


def test_features_that_contradict_an_id_are_refused(bench, hand_in):
    bench.table("id,ligand,base,temp", (f"c{n},{row}" for n, row in enumerate(bench.rows)))
    bench.write("r.csv", "id,temp,yield", "c0,,1", "c1,60,2")
    assert "r.csv, row 3, column 'temp'" in hand_in("r.csv", status=2)


@pytest.mark.parametrize(
    ("column", "cells"),
    [("substrate", ["new", "new", "old", "old"]), ("hours", ["2", "2", "24", "24"])],
)
@pytest.mark.parametrize("split", [4, 2])
def test_results_that_differ_in_a_factor_are_not_pooled(bench, hand_in, column, cells, split):
    rows = ["XPhos,KOAc,60,10", "SPhos,KOAc,60,30", "XPhos,KOAc,60,95", "dppf,CsF,80,99"]
    rows = [f"{n // 2},{cell},{row}" for n, (cell, row) in enumerate(zip(cells, rows, strict=True))]
    parts = filter(None, [rows[:split], rows[split:]])
    files = [bench.write(f"{n}.csv", f"plate,{column},{HEAD}", *it) for n, it in enumerate(parts)]
    assert f"column '{column}'" in hand_in(*files, status=2)
    assert hand_in(*files, options=f"--ignore {column}")[0] == 4


def test_a_factor_is_seen_where_no_row_repeats(bench, hand_in):
    rows = (f"{row},{n},{['new', 'old'][n % 2]}" for n, row in enumerate(bench.rows[:6]))
    assert "substrate" in hand_in(bench.write("r.csv", f"{HEAD},substrate", *rows), status=2)


def test_remarks_and_outcomes_are_no_factors(bench, hand_in):
    head = f"{HEAD},Operator,notes,ee (%),yield_sd,mass,sample_name,solvent"
    rows = (
        f"{bench.rows[n // 2]},{n},{['Ann', 'Bo'][n % 2]},n{n % 2},{n % 2},{n % 2},{n}.5,s{n},DMF"
        for n in range(6)
    )
    assert hand_in(bench.write("r.csv", head, *rows)) == (6, "XPhos,KOAc,100")


@pytest.mark.parametrize("grid", ["", "--grid"])
def test_a_result_at_another_value_of_a_constant_is_related_data(bench, grid):
    bench.table("ligand,base,temp,conc", (f"{row},0.1" for row in bench.rows))
    bench.write("r.csv", f"{HEAD},conc", "XPhos,KOAc,60,1,0.099", "XPhos,KOAc,80,2,0.2")
    found = bench.suggest(f"{grid} --results r.csv")
    assert (found["results"], found["related"], found["candidates"]) == (1, 1, 23)
    assert found["best"]["reward"] == 1 and "related data: conc = 0.2 (1)" in bench.err
    assert bench.suggest(f"{grid} --results r.csv --ignore conc")["results"] == 2
    bench.init(f"--once {grid}")
    assert "1 recorded, 1 unlike every candidate" in bench.observe("r.csv")
    assert "2 on file already" in bench.observe("r.csv")


def test_a_plate_is_matched_by_the_columns_that_it_has(bench, hand_in):
    rows = (f"{row[0]}=P,{row},{ord(row[0])}.5" for row in bench.rows)
    bench.table("formula,ligand,base,temp,bulk", rows)
    bench.write("few.csv", "ligand,base,yield", "dppf,CsF,3")
    assert "temp" in hand_in("few.csv", status=2)
    count, best = hand_in(bench.write("r.csv", HEAD, "XPhos,KOAc,60,41", "dppf,CsF,80,62"))
    assert count == 2 and best.startswith("d=P,") and "CsF,80" in best


@pytest.mark.parametrize(
    ("header", "first", "second", "words"),
    [
        ("yield", ["14 nM", "20 nM"], ["1.5 µM", "2 µM"], ["nM", "µM"]),
        ("yield (nM)", ["14", "20"], ["1.5 µM", "2 µM"], ["nM", "µM"]),
        ("yield", ["0.41", "0.9"], ["12%", "20%"], ["fractions"]),
    ],
)
def test_units_are_settled_across_files(bench, hand_in, header, first, second, words):
    bench.write("a.csv", f"ligand,base,temp,{header}", *map("{},{}".format, bench.rows, first))
    bench.write("b.csv", HEAD, *map("{},{}".format, bench.rows[2:], second))
    said = hand_in("a.csv", "b.csv", status=2)
    assert all(word in said for word in [*words, "b.csv"])


@pytest.mark.parametrize("typed", [0, 0.3])
def test_a_typed_level_matches_despite_binary_rounding(bench, hand_in, typed):
    levels = {0: 0.1 + 0.2 - 0.3, 0.3: 0.1 + 0.2, 0.30001: 0.30001, 1: 1.0}
    bench.table("kind,x", (f"{kind},{x!r}" for kind in "ab" for x in levels.values()))
    best = hand_in(bench.write("r.csv", "kind,x,yield", f"b,{typed},1"))[1]
    assert best == f"b,{levels[typed]!r}"


def test_wildcards_are_expanded(bench, hand_in):
    for n in range(3):
        bench.write(f"plates/p{n}.csv", HEAD, f"{bench.rows[n]},{n + 2}")
    bench.write("plates/~$p0.csv", "a lock")
    assert "no file matches" in hand_in("plates/q*.csv", status=2)
    assert hand_in("plates/*.csv")[0] == 3
    assert hand_in("plates/p?.csv", bench.write("[x].csv", HEAD, "dppf,CsF,60,9"))[0] == 4


def test_an_encoding_can_be_named(bench, hand_in, tmp_path):
    bench.table("ligand,temp", ["配位子,60", "配位子,80", "触媒,60", "触媒,80"])
    (tmp_path / "t.csv").write_text((tmp_path / "t.csv").read_text("utf-8"), "utf-8-sig")
    (tmp_path / "r.csv").write_text("ligand,temp,yield\n触媒,80,5\n", "shift_jis")
    assert hand_in("r.csv", options="--encoding shift_jis") == (1, "触媒,80")


@pytest.mark.parametrize(
    ("table", "levels", "header", "row", "level"),
    [
        (";", ("1,125", "1,250"), ",", 'XPhos,"1,250",40.5', 1.25),  # a plate that was printed
        (";", ("1,125", "1,250"), ",", 'XPhos,"1,250",40', 1.25),
        (",", ("1.125", "1.250"), ";", "XPhos;1.250;40,5", 1.25),  # saved in another country
        (",", ("1.125 M", "1.250 M"), ";", "XPhos;1.250 M;40,5", 1.25),
        (",", ("1125", "1250"), ";", "XPhos;1,250;40", 1250),
    ],
)
def test_the_candidates_say_whether_a_mark_is_decimal(bench, table, levels, header, row, level):
    names, pairs = ["ligand", "conc", "yield"], [*zip(["XPhos", "SPhos"], levels, strict=True)]
    rows = (table.join([ligand, conc, ""]) for ligand, _ in pairs for conc in levels)
    bench.write("t.csv", table.join(names), *rows)
    bench.write("g.csv", table.join(names[:2]), *map(table.join, pairs))
    bench.write("r.csv", header.join(names), row)
    for source in ("t.csv", "g.csv --grid"):
        found = bench.run(f"suggest {source} --reward yield --results r.csv --json")
        assert (found["results"], found["candidates"]) == (1, 3)
    bench.init()
    bench.observe("r.csv")
    (kept,) = bench.run("campaign export c --json")["rows"]
    assert kept["action"] == 1
    assert kept["conc"] == level


def test_a_range_says_whether_a_mark_is_decimal(bench):
    bench.write("g.csv", "ligand,conc", "XPhos,1..3", "SPhos,")
    bench.write("r.csv", "ligand;conc;yield", "XPhos;1.250;40,5")
    found = bench.run("suggest g.csv --grid --reward yield --results r.csv --json")
    assert float(found["best"]["row"]["conc"]) == 1.25
