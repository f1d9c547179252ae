"""`suggest` and `backtest` say of a library what they say of its table."""

import itertools
import json

import numpy as np
import polars as pl
import pytest

from manyarms.cli import run
from manyarms.library import Library


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Library, "whole", None)

    def call(words, *more, status=0):
        code = run([*words.split(), *more])
        out, err = capsys.readouterr()
        assert code == status, err
        return json.loads(out) if "--json" in words and not status else err

    return call


@pytest.fixture
def both(command):
    """Index a.csv, and give the plate that the table and the library must agree on."""

    def call(options, *more, indexing=""):
        command(f"index a.csv --out a.arms --force {indexing}")
        plates = [
            command(f"suggest {name} --json --batch 12 {options}", *more)
            for name in ("a.csv", "a.arms")
        ]
        assert plates[0] == plates[1]
        return plates[1]

    return call


@pytest.mark.parametrize("given", [["id"], ["smiles"], ["id", "smiles", "price", "vendor"]])
def test_results_are_found_by_id_or_molecule(given, both, molecules):
    frame = molecules(600)
    frame.with_columns(score=None).write_csv("a.csv")
    results = frame[::20].select(*given, "score")
    if "smiles" in given:
        chem = pytest.importorskip("rdkit.Chem")
        spelt = [chem.MolToSmiles(chem.MolFromSmiles(it)) for it in results["smiles"]]
        results = results.with_columns(smiles=pl.Series(spelt))
    results.write_csv("r.csv")
    plate = both("--reward score --results r.csv", "--where", "price < 20")
    assert plate["results"] == 30
    assert not {row["id"] for row in plate["rows"]} & {*frame["id"][::20]}


def test_two_plates_from_a_smiles_file(command, molecules):
    frame = molecules(600)
    frame.select("smiles", "id").write_csv("a.smi", separator="\t", include_header=False)
    assert "600 rows. Features: smiles. Ids: id." in command("index a.smi --out a.arms")
    command("suggest a.arms --reward score --batch 40 --out 1.csv")
    command("suggest a.arms --reward score --batch 40 --out 1.csv")
    first = pl.read_csv("1.csv").drop("score").join(frame["id", "score"], "id")
    outside = pl.DataFrame({"smiles": ["NCCN"], "score": [2.0]})
    pl.concat([first, outside], how="diagonal").write_csv("1.csv")
    said = command("suggest a.arms --reward score --results 1.csv --out 2.csv --predictions p.csv")
    assert "never offered: 1 result" in said
    second = frame.join(pl.read_csv("2.csv"), "id", "semi")
    assert second["score"].mean() > frame["score"].mean() + frame["score"].std()
    assert pl.read_csv("p.csv")["id"].equals(frame["id"])


def test_results_in_the_library_are_learnt_and_known_columns_are_read(both, molecules):
    frame = molecules(500).with_columns(pl.when(pl.int_range(500) % 25 == 3).then("score"))
    frame.write_csv("a.csv")
    plate = both("", "--goal", "max score - price / 10", indexing="--reward score")
    assert (plate["results"], plate["candidates"]) == (20, 480)


def test_rows_without_ids_are_found_by_their_features(both):
    rows = itertools.product(["A", "B", "C"], ["x", "y"], np.arange(1, 61) / 7)
    frame = pl.DataFrame([*rows], ["ligand", "base", "dose"], orient="row")
    frame.with_columns(y=None).write_csv("a.csv")
    results = frame[5::17].with_columns(y=pl.col("dose").sin())
    results[0, "dose"], results[1, "dose"] = (
        round(results["dose"][0], 5),
        results["dose"][1] * 1.004,
    )
    results.write_csv("r.csv")
    assert both("--reward y --results r.csv")["candidates"] == len(frame) - len(results)


def test_ids_that_a_spreadsheet_changed_are_found(both, command):
    frame = pl.DataFrame({"id": [f"{at:04}" for at in range(300)], "x": np.sin(np.arange(300))})
    frame.with_columns(y=None).write_csv("a.csv")
    pl.DataFrame({"id": [7, 140, 299], "y": [1, 2, 3]}).write_csv("r.csv")
    assert both("--reward y --results r.csv")["best"]["row"]["id"] == "0299"
    pl.DataFrame({"id": [7, 300], "y": [1, 2]}).write_csv("r.csv")
    assert "'300' is unknown" in command("suggest a.arms --reward y --results r.csv", status=2)


def test_a_molecule_that_comes_twice_without_ids_is_tested_once(command, molecules):
    smiles = [*molecules(200)["smiles"]]
    pl.DataFrame({"smiles": [*smiles, *smiles[:150], "OCCN", "NCCO"]}).write_csv("a.csv")
    pl.DataFrame({"smiles": [smiles[3], "C(O)CN"], "y": [1, 2]}).write_csv("r.csv")
    command("index a.csv --out a.arms")
    plate = command("suggest a.arms --reward y --results r.csv --batch 199 --json")
    assert sorted(row["smiles"] for row in plate["rows"]) == sorted({*smiles} - {smiles[3]})


def test_a_backtest_hides_a_reward_that_was_indexed_as_a_feature(command, molecules):
    frame = molecules(600).drop("price", "vendor")
    frame.with_columns(score_sd=pl.col("score").abs() / 9).write_csv("a.csv")
    assert "score, score_sd" in command("index a.csv --out a.arms")
    options = "--reward score --once --runs 2 --rounds 40 --batch 20"
    assert "Features: smiles (molecules)." in command(f"backtest a.arms {options}")
    table, library = (command(f"backtest {it} {options} --json") for it in ("a.csv", "a.arms"))
    assert table | {"command": ""} == library | {"command": ""}


def test_options_that_come_too_late_are_refused(command, molecules):
    molecules(50).write_csv("a.csv")
    command("index a.csv --out a.arms --ignore price,score")
    for options in ("--kind vendor=protein", "--id smiles", "--features price", "--grid"):
        assert "a.arms" in command(f"suggest a.arms --reward y {options}", status=2)
    assert "no candidate is left" in command("suggest a.arms --reward score", status=2)
    assert "--cluster" in command("suggest a.csv --reward y --cluster tcp://127.0.0.1:1", status=2)
    assert "no library" in command("suggest b.arms --reward y", status=2)


def test_a_campaign_offers_a_repeated_row_once(command):
    pl.DataFrame({"dose": [1, 5, 2, 5, 1, 7], "salt": [*"KNKNKK"]}).write_csv("a.csv")
    command("index a.csv --out a.arms")
    command("campaign init c a.arms --once")
    command("campaign choose c --batch 4 --out plate.csv")
    assert sorted(pl.read_csv("plate.csv")["dose"]) == [1, 2, 5, 7]
    command("campaign choose c", status=2)


def test_a_campaign_does_not_take_a_sorted_column_for_a_constant(command):
    rng = np.random.default_rng(0)
    conc = np.repeat([1.5, 2.5], [2000, 100])
    stock = pl.DataFrame({"x": rng.random(2100), "conc": conc}).with_row_index("id")
    stock.write_csv("a.csv")
    command("index a.csv --out a.arms --ignore conc")
    command("campaign init c a.arms --once")
    stock.tail(3).with_columns(reward=pl.Series([3, 1, 2])).write_csv("results.csv")
    assert command("campaign observe c results.csv") == "results.csv: 3 recorded.\n"
