import csv
import io
import itertools
import json

import polars as pl
import pytest

import manyarms as ma
from manyarms.cli import run

LIGANDS = {"XPhos": 10, "SPhos": 30, "=Odd": 0, "PCy3": 60}
BASES = {"K": 0, "Cs": 20, "": 5}
TEMPS = {"20": 0, "40.123456789": 5, "60": 10, "80": 15}
FACTORS = ["ligand", "base", "temp"]


def key(row):
    return row["ligand"].lstrip("'"), row["base"], row["temp"]


def truth(row):
    ligand, base, temp = key(row)
    return LIGANDS[ligand] + BASES[base] + TEMPS[temp]


def save(name, rows):
    with open(name, "w", newline="") as file:  # noqa: PTH123
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return name


def measured(rows):
    return [{**row, "yield": truth(row)} for row in rows]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    levels = itertools.product(LIGANDS, BASES, TEMPS)
    rows = [{**dict(zip(FACTORS, each, strict=True)), "yield": ""} for each in levels]
    save("t.csv", rows)
    return rows


@pytest.fixture
def suggest(rows, capsys):
    def call(*options, table="t.csv", status=0):
        code = run(["suggest", table, "--reward", "yield", *map(str, options)])
        out, call.said = capsys.readouterr()
        assert code == status, call.said
        assert not (status and out)
        return json.loads(out) if "--json" in options else list(csv.DictReader(io.StringIO(out)))

    return call


@pytest.mark.parametrize(("options", "best"), [((), 95), (("--minimize",), 0)])
def test_three_plates_find_the_best_and_never_repeat(suggest, options, best):
    tested, files = [], []
    for plate in range(3):
        chosen = suggest("--batch", 8, *options, *files)
        assert list(chosen[0]) == [
            *FACTORS,
            "yield",
            "predicted",
            "predicted_low",
            "predicted_high",
        ]
        assert {row["yield"] for row in chosen} == {""}
        tested += chosen
        files += ["--results", save(f"{plate}.csv", measured(chosen))]
    assert len(set(map(key, tested))) == 24
    assert best in map(truth, tested)
    assert all(float(row["predicted_low"]) <= float(row["predicted_high"]) for row in chosen)
    assert "the gap to the best action is not known" in suggest.said


def test_the_same_files_give_the_same_plate(suggest):
    assert suggest() == suggest() != suggest("--seed", 1)


def test_pending_and_failed_rows_are_neither_learnt_from_nor_offered(suggest, rows):
    save("r.csv", [*measured(rows[:5]), *rows[5:30], {**rows[30], "yield": "Failed"}])
    answer = suggest("--results", "r.csv", "--batch", 17, "--json")
    assert [answer[name] for name in ("results", "failed", "pending")] == [5, 1, 25]
    offered = {(row["ligand"], row["base"] or "", row["temp"]) for row in answer["rows"]}
    assert offered == set(map(key, rows[31:]))
    suggest("--results", "r.csv", "--batch", 18, status=2)
    assert "only 17 candidates" in suggest.said


def test_results_in_the_table_and_in_files_are_the_same_and_count_once(suggest, rows):
    save("r.csv", measured(rows[::5]))
    save("both.csv", [measured([row])[0] if at % 5 == 0 else row for at, row in enumerate(rows)])
    answer = suggest("--results", "r.csv", "--json")
    assert answer == suggest("--json", table="both.csv")
    assert answer == suggest("--results", "r.csv", "r.csv", "--json", table="both.csv")


def test_results_survive_a_spreadsheet(suggest, rows, tmp_path):
    save("r.csv", measured(rows[9:12]))
    (tmp_path / "s.csv").write_text(
        "Plate 1\nYIELD;Temp;Base;Ligand\n20%;40,1235;NA;xphos\n25%;60,0;;XPhos \n30%;80;;XPhos\n",
        "utf-16",
    )
    assert suggest("--results", "s.csv") == suggest("--results", "r.csv")


def test_unmatched_results_are_named(suggest, rows):
    save("r.csv", [rows[0], {**rows[1], "ligand": "XPhoss"}, {**rows[2], "temp": ""}])
    suggest("--results", "r.csv", status=2)
    assert "row 3: no row has ligand = 'XPhoss'" in suggest.said
    assert (
        "row 4: no row has ligand = 'XPhos', base = 'K'; to learn from it, add temp" in suggest.said
    )


def test_another_letter_case_matches_only_if_one_level_fits(suggest):
    save("t.csv", [{"ring": r, "x": x, "yield": ""} for r in ("ccc", "CCC") for x in (1, 2)])
    save("r.csv", [{"ring": "Ccc", "x": 1, "yield": 1}])
    suggest("--results", "r.csv", status=2)
    assert "'Ccc'" in suggest.said


def test_ids_are_matched_as_typed(suggest):
    save("t.csv", [{"id": id, "yield": ""} for id in ("007", "7.0", "8")])
    save("r.csv", [{"id": "007", "yield": 1}])
    assert {row["id"] for row in suggest("--results", "r.csv")} == {"7.0", "8"}
    suggest("--results", save("r.csv", [{"id": "7", "yield": 1}]), status=2)
    assert "row 2: the id '7' is unknown" in suggest.said


def test_where_limits_candidates_but_not_results(suggest, rows):
    save("r.csv", measured(rows[3::4]))
    answer = suggest("--results", "r.csv", "--where", "TEMP < 30 AND base <> 'K'", "--json")
    assert (answer["results"], answer["candidates"]) == (12, 8)
    assert {(row["temp"], row["base"]) for row in answer["rows"]} == {("20", "Cs"), ("20", None)}


def test_a_grid_is_screened_through_files(suggest, tmp_path):
    (tmp_path / "g.csv").write_text("ligand,base,temp\nXPhos,K,20\nSPhos,Cs,60\nPCy3,,80\n")
    first = suggest("--grid", "--batch", 8, table="g.csv")
    save("r.csv", measured(first))
    rest = suggest("--grid", "--results", "r.csv", table="g.csv")
    assert len(set(map(key, first + rest))) == 18
    warm = suggest(
        "--grid", "--results", "r.csv", "--where", "temp > 20", "--batch", 3, table="g.csv"
    )
    assert "20" not in {row["temp"] for row in warm}
    save("r.csv", [{**first[0], "ligand": "PCy"}])
    suggest("--grid", "--results", "r.csv", table="g.csv", status=2)
    assert "row 2: no row has ligand = 'PCy'" in suggest.said


def test_a_parquet_table_takes_back_its_own_plate(suggest, rows):
    frame = pl.DataFrame(rows).with_columns(
        pl.col("temp").cast(pl.Float32), hot=pl.col("base") == "K"
    )
    frame.write_parquet("t.parquet")
    save("r.csv", [{**row, "yield": 1} for row in suggest(table="t.parquet")])
    assert suggest("--results", "r.csv", "--json", table="t.parquet")["candidates"] == 38


def test_out_keeps_the_separator_and_never_overwrites_results(suggest, rows, tmp_path):
    (tmp_path / "t.csv").write_text((tmp_path / "t.csv").read_text().replace(",", ";"))
    assert suggest("--out", "p.csv") == suggest("--out", "p.csv") == []
    assert (tmp_path / "p.csv").read_text().startswith("ligand;base;")
    for kept in ("t.csv", save("r.csv", measured(rows[:2]))):
        before = (tmp_path / kept).read_bytes()
        suggest("--out", kept, status=2)
        assert (tmp_path / kept).read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--batch", "0"], "--batch must be"),
        (["--batch", "many"], "many"),
        (["--batch", "2000000"], "limit"),
        (["--seed=-1"], "--seed must be"),
        (["--tolerance=-1"], "tolerance"),
        (["--where", "temp >"], "SQL condition"),
        (["--where", "temp + 1"], "not true or false"),
        (["--where", "ligand = XPhos"], "single quotes"),
        (["--where", "temp > 500"], "no row"),
        (["--features", "ligand,yield"], "is the reward"),
        (["--ignore", "colour"], "no column 'colour'"),
        (["--results", "absent.csv"], "cannot read absent.csv"),
        (["--out", "absent/p.csv"], "does not exist"),
        (["--out", "p.xlsx"], "p.csv"),
    ],
)
def test_bad_options_exit_2_with_the_reason(suggest, options, message):
    suggest(*options, status=2)
    assert message in suggest.said


def test_two_plates_of_a_protein_library(suggest, real_data):
    table = pl.read_csv(real_data / "gb1.csv").rename({"fitness": "yield"})
    sites = table.columns[:4]
    table.with_columns(pl.when(pl.int_range(pl.len()) < 96).then("yield")).write_csv("t.csv")
    first = pl.DataFrame(suggest("--batch", 96)).select(sites).join(table, sites)
    first.write_csv("r.csv")
    second = pl.DataFrame(suggest("--batch", 96, "--results", "r.csv")).select(sites)
    assert pl.concat([table[:96, sites], first[sites], second]).n_unique() == 288
    assert second.join(table, sites)["yield"].mean() > 5 * table["yield"].mean()


def test_maximize_and_a_dash_for_stdout_spell_out_the_defaults(suggest, rows):
    save("t.csv", [*measured(rows[:8]), *rows[8:]])
    assert suggest("--maximize", "--out=-") == suggest() != suggest("--minimize")


def test_the_best_row_is_described_beside_its_id(suggest, rows):
    save("t.csv", [{"id": f"E{n}", **row} for n, row in enumerate(measured(rows[:2]) + rows[2:])])
    assert list(suggest("--json")["best"]["row"]) == ["id", *FACTORS]


def test_the_horizon_reaches_the_model(suggest, rows):
    save("t.csv", [*measured(rows[::7]), *(row for n, row in enumerate(rows) if n % 7)])
    assert suggest("--batch", 12, "--horizon", 19) != suggest("--batch", 12, "--horizon", 500)
    suggest("--horizon", 0, status=2)
    assert "--horizon" in suggest.said


def test_a_rule_can_be_named(suggest, rows, capsys):
    save("r.csv", measured(rows[::3]))
    greedy = suggest("--results", "r.csv", "--rule", "greedy", "--batch", 8)
    predicted = [float(row["predicted"]) for row in greedy]
    assert predicted == sorted(predicted, reverse=True)
    assert len({*map(key, suggest("--results", "r.csv", "--rule", "ids", "--batch", 20))}) == 20
    suggest("--rule", "satisficing", status=2)
    assert "satisficing:TOLERANCE" in suggest.said

    table = save("all.csv", measured(rows))
    replay = ["backtest", table, "--reward", "yield", "--rounds", "20", "--runs", "2"]
    assert run([*replay, "--rule", "top-two"]) == 0
    assert "TopTwo()" in capsys.readouterr().out
    start = ["campaign", "init", "c.campaign", "t.csv", "--reward", "yield", "--repeat"]
    assert run([*start, "--rule", "satisficing:2"]) == 0
    assert ma.load("c.campaign").rule == ma.rules.Satisficing(2)
