import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.campaign.observing import Observer
from manyarms.cli import run

TABLE = pl.DataFrame(
    {
        "id": [f"{n:03}" for n in range(24)],
        "ligand": ["=XPhos", "SPhos", "dppf"] * 8,
        "temp": np.repeat([20, 40, 60, 80.5], 6),
        "base": ["KOH"] * 3 + ["TEA"] * 3 + ["KOH", "TEA"] * 9,
    }
)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds table.csv, and returns stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("table.csv")

    def cli(words, *more, status=0):
        code, said = run([*words.split(), *more]), capsys.readouterr()
        assert code == status, said.err
        return said

    return cli


def read(source):
    return pl.read_csv(source, infer_schema=False)


def fill(name, rewards):
    read(name).with_columns(reward=pl.Series(rewards, dtype=pl.String)).write_csv(name)


def rewards():
    return ma.Campaign.open("c").export()["reward"].to_list()


def test_a_sheet_of_two_goals_comes_back_an_outcome_at_a_time(cli):
    TABLE.with_columns(**dict.fromkeys(["Yield (%)", "time"])).write_csv("table.csv")
    cli("campaign init c table.csv --once --seed 1", "--goal", "max yield", "--goal", "min time")
    cli("campaign choose c --batch 4 --same temp --out plate.csv")
    plate = read("plate.csv").with_columns(pl.Series("Yield (%)", ["71", "<5", "failed", "30"]))
    assert plate["temp"].n_unique() == 1
    plate.write_csv("plate.csv")
    assert "4 recorded" in cli("campaign observe c plate.csv").err
    assert "failed: 1, partial: 3" in cli("campaign status c").out
    assert "untouched" in cli("campaign choose c --out plate.csv", status=2).err
    Path("late.csv").write_text("decision,time,plate\n1,9,A\n2,3,A\n4,,A\n")
    assert "2 recorded, 1 still empty" in cli("campaign observe c late.csv").err
    assert read(io.StringIO(cli("campaign export c --pending").out))["decision"].to_list() == ["4"]
    cli("campaign export c --out all.csv")
    assert "4 on file already" in cli("campaign observe c all.csv plate.csv").err
    cli("campaign observe c --retract 1 --outcome time")
    assert ma.Campaign.open("c").export()["outcome_time"].to_list() == [None, 3, None, None]
    assert "The predicted front" in cli("campaign status c --predictions rows.csv").out
    rows = read("rows.csv")
    assert (rows["Yield (%)"].count(), rows["predicted_time"].count()) == (3, 24)


def test_a_related_task_and_a_row_that_is_not_in_the_table(cli):
    cli("campaign init c table.csv --once --task substrate=new")
    rows = ["dppf,20,KOH,old,5", "dppf,20,KOH,new,7", "dppf,33,KOH,new,8", "SPhos,40,TEA,old,1"]
    Path("old.csv").write_text("\n".join(["ligand,temp,base,substrate,reward", *rows]))
    assert "4 recorded" in cli("campaign observe c old.csv").err
    assert "4 on file already" in cli("campaign observe c old.csv").err
    log = read(io.StringIO(cli("campaign export c").out))
    assert log.filter(pl.col("action").is_null()).select("temp", "task").rows() == [("33.0", None)]
    assert ma.Campaign.open("c").status()["related"] == 2 and ma.load("c").log.results == 2
    assert "is fixed" in cli("campaign observe c old.csv --task substrate=old", status=2).err


def test_neither_an_export_s_time_nor_a_candidate_s_date_is_a_plate(cli):
    TABLE.with_columns(bought=pl.date(2020, 1, 1 + pl.int_range(24) % 2)).write_csv("table.csv")
    cli("campaign init c table.csv --once --ignore bought")
    cli("campaign choose c --batch 4 --out plate.csv")
    fill("plate.csv", ["1", "2", "3", "4"])
    cli("campaign observe c plate.csv")
    cli("campaign export c --out all.csv")
    assert "4 on file already" in cli("campaign observe c all.csv").err
    assert "plate" not in ma.Campaign.open("c").export()


def test_variants_and_mixtures_need_no_list(cli):
    cli("campaign init c --parent MKVDGAL --sites 3-4 --mutations 1 --once")
    cli("campaign choose c --batch 3 --out plate.csv")
    assert {"mutations", "sequence", "V3"} <= {*read("plate.csv").columns}
    fill("plate.csv", ["1", "2", "3"])
    Path("more.csv").write_text("mutations,reward\nV3A:D4W,9\n")
    cli("campaign observe c plate.csv more.csv")
    assert rewards() == [1, 2, 3, 9]
    Path("levels.csv").write_text("a,b,c,oil\n0..100,0..100,0..100,olive\n,,,corn\n")
    cli("campaign init mix levels.csv --grid --once --where", "a + b + c = 100")
    cli("campaign choose mix --batch 3 --out mix.csv")
    assert np.allclose(pl.read_csv("mix.csv").select("a", "b", "c").sum_horizontal(), 100)
    fill("mix.csv", ["1", "2", "3"])
    assert "3 recorded" in cli("campaign observe mix mix.csv").err


def test_a_plate_goes_out_and_comes_back_in_parts(cli):
    cli("campaign init c table.csv --once --seed 1")
    cli("campaign choose c --batch 4 --out plate.csv --where", "TEMP <= 60")
    plate = read("plate.csv")
    assert plate.columns == ["decision", "action", "id", "ligand", "temp", "base", "reward"]
    assert plate["temp"].cast(float).max() <= 60
    assert "=XPhos" not in plate["ligand"]
    fill("plate.csv", ["85%", None, "failed", None])
    assert "2 recorded, 2 still empty" in cli("campaign observe c plate.csv").err
    assert "overwrite" in cli("campaign choose c --out plate.csv", status=2).err
    assert "Pending decisions: 2, 4." in cli("campaign status c").out
    fill("plate.csv", ["85", "3", "failed", "7"])
    assert json.loads(cli("campaign observe c plate.csv --json").out)["repeat"] == 2
    fill("plate.csv", ["58", "3", "failed", "7"])
    said = cli("campaign observe c plate.csv", status=2).err
    assert "plate.csv, row 2" in said and "--correct" in said
    cli("campaign observe c plate.csv --correct --retract 4")
    assert rewards() == [58, 3, None, None]
    status = json.loads(cli("campaign status c --json --tolerance 1").out)
    assert (status["observed"], status["failed"], len(status["best"])) == (2, 1, 5)
    assert status["progress"]["gap"]["kind"] == "unknown"
    rest = read(io.StringIO(cli("campaign choose c --batch 20").out))
    assert sorted([*plate["id"], *rest["id"]]) == TABLE["id"].to_list()
    assert "0 are eligible" in cli("campaign choose c", status=2).err


@pytest.mark.parametrize("mode", ["--once", "--repeat"])
def test_rows_added_by_hand_count_once_however_often_the_file_returns(cli, mode):
    cli(f"campaign init c table.csv {mode}")
    cli("campaign choose c --out plate.csv --where", "id = '000'")
    with Path("plate.csv").open("a") as plate:
        plate.write(",,007,,,,5\n,,007,,,,6\n,009,,,,,1\n")
    cli("campaign observe c plate.csv")
    Path("plate.csv").rename("renamed.csv")
    fill("renamed.csv", ["2", "5", "6", "1"])
    cli("campaign observe c renamed.csv renamed.csv")
    assert rewards() == [2, 5, 6, 1]
    assert ma.Campaign.open("c").export()["action"].to_list() == ["000", "007", "007", "009"]


def test_results_in_the_table_are_taken_in(cli):
    TABLE.with_columns(y=pl.Series(["1.5", "failed", "pending"] + [None] * 21)).write_csv(
        "table.csv"
    )
    cli("campaign init c table.csv --once --reward y")
    exported = read(io.StringIO(cli("campaign export c").out))
    assert exported.select("id", "reward", "status").rows() == [
        ("000", "1.5", "observed"),
        ("001", None, "failed"),
        ("002", None, "pending"),
    ]
    assert "y" not in exported.columns
    assert read(io.StringIO(cli("campaign export c --pending").out))["id"].to_list() == ["002"]


def test_points_of_a_box_go_out_and_come_back(cli):
    ma.Campaign.create("c", ma.Box([0, 0], [1, 2]), ma.Linear()).close()
    assert cli("campaign export c").out.startswith("decision,x0,x1,reward,status")
    sheet = cli("campaign choose c").out
    Path("back.csv").write_text(sheet.rstrip() + "3\n,0.5,1.5,4\n")
    cli("campaign observe c back.csv")
    assert rewards() == [3, 4]
    assert ma.Campaign.open("c").export()["action"][1].to_list() == [0.5, 1.5]
    cli("campaign status c --report status.html")
    assert "After 2 results" in Path("status.html").read_text("utf-8")


def test_ctrl_c_leaves_no_partial_file(cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    cli("campaign init c table.csv --once")
    monkeypatch.setattr(Observer, "observe", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cli("campaign init new table.csv --once --reward temp")
    monkeypatch.setattr("os.fsync", interrupt)
    for command in ("campaign init new table.csv --once", "campaign export c --out log.csv"):
        with pytest.raises(KeyboardInterrupt):
            cli(command)
    assert sorted(file.name for file in Path().iterdir()) == ["c", "table.csv"]


def test_a_grid_with_semicolons(cli):
    Path("levels.csv").write_text("ligand,temp\na,20.5\nb,40\nc,\n")
    cli("campaign init c levels.csv --grid --once")
    sheet = cli("campaign choose c --separator ; --where", "ligand = 'b' AND temp < 30").out
    assert sheet.splitlines()[0] == "decision;action;ligand;temp;reward" and "b;20,5;" in sheet
    Path("back.csv").write_text(sheet.rstrip() + "1,5\n;;C;40;2\n")
    cli("campaign observe c back.csv")
    assert rewards() == [1.5, 2]
    assert "ligand" in cli("campaign status c --best 9").out


def test_another_campaigns_sheet_is_refused_but_a_spreadsheets_007_is_not(cli):
    cli("campaign init c table.csv --repeat")
    cli("campaign choose c --where", "id = '007'")
    Path("r.csv").write_text("decision,action,reward\n1,008,3\n")
    assert "was action '007'" in cli("campaign observe c r.csv", status=2).err
    Path("r.csv").write_text("Decision,Action,Reward\n1.0,7,3\n")
    cli("campaign observe c r.csv")
    assert rewards() == [3]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("campaign init new table.csv", "--once"),
        ("campaign init new table.csv --once --repeat", "--once"),
        ("campaign init new table.csv --repeat --binary", "--no-window"),
        ("campaign init new table.csv --once --binary --no-window --reward temp", "row 2"),
        ("campaign init new table.csv --once --window -1", "window"),
        ("campaign init c table.csv --once", "exists already"),
        ("campaign choose table.csv", "not a manyarms campaign"),
        ("campaign choose nowhere", "no campaign file"),
        ("campaign choose c --out c", "overwrite"),
        ("campaign choose c --out nowhere/plate.csv", "does not exist"),
        ("campaign choose c --where colour=1", "colour"),
        ("campaign choose c --context {", "JSON"),
        ("campaign choose c --batch 0", "--batch"),
        ("campaign observe c", "files of results"),
        ("campaign observe c table.csv", "no column 'reward'"),
        ("campaign observe c --retract 5", "no decision 5"),
        ("campaign export c --out c", "overwrite"),
        ("campaign status c --report c", "overwrite"),
        ("evaluate c", "no decision with a propensity"),
        ("evaluate table.csv", "no column 'action'"),
        ("serve c --host 0.0.0.0", "token"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(cli, command, words, monkeypatch):
    monkeypatch.delenv("MANYARMS_TOKEN", raising=False)
    cli("campaign init c table.csv --once")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert words in cli(command, status=2).err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_evaluate_reads_a_campaign_and_its_export_alike(cli, name):
    Path("arms.csv").write_text("name\na\nb\nc\n")
    cli("campaign init c arms.csv --repeat --binary --no-window --seed 0")
    with ma.Campaign.open("c") as campaign:
        made = campaign.choose_many(600, context={"device": "phone"})
        campaign.observe_many(made, [decision.action == "a" for decision in made])
    cli(f"campaign export c --out {name}")
    result = json.loads(cli(f"evaluate {name} --json").out)
    assert result["doubly_robust"]["value"] == pytest.approx(1 / 3)
    assert result["doubly_robust"] == json.loads(cli("evaluate c --json").out)["doubly_robust"]
    assert "No estimate" in cli(f"evaluate {name} --actions 1000", status=1).out
    assert "--context" in cli("campaign status c").err


@pytest.mark.parametrize("sought", [("--reward", "y"), ("--goal", "max y")])
@pytest.mark.parametrize("filled", ["reward", "y"])
def test_results_may_stand_under_either_name_of_the_reward(cli, sought, filled):
    TABLE.with_columns(y=None).write_csv("table.csv")
    cli("campaign init c table.csv --once", *sought)
    sheet = read(io.StringIO(cli("campaign choose c --batch 2").out))
    sheet.with_columns(reward=1, y=2).write_csv("plate.csv")
    assert "has results in both" in cli("campaign observe c plate.csv", status=2).err
    sheet.with_columns(reward=None, y=None).with_columns(**{filled: 7}).write_csv("plate.csv")
    assert "2 recorded" in cli("campaign observe c plate.csv").err


def test_users_are_erased_and_history_is_compacted(cli):
    cli("campaign init c table.csv --repeat")
    for at, user in enumerate((42, "42", "ann", -7)):
        cli(
            f"campaign choose c --batch 2 --out {at}.csv --context", json.dumps({"user": f"{user}"})
        )
        fill(f"{at}.csv", ["1", "2"])
    cli("campaign observe c 0.csv 2.csv")
    assert "4 decisions would be erased" in cli("campaign erase c user 42 --dry-run").out
    said = cli("campaign erase c user 42 bob").out
    assert said == "user '42': 4 decisions erased.\nuser 'bob': no decisions on file.\n"
    assert "2 ignored" in "".join(cli("campaign observe c 1.csv"))
    assert "erased: 4" in cli("campaign status c").out
    assert "no context has the key 'usr'" in cli("campaign erase c usr ann", status=2).err
    assert "the users to erase" in cli("campaign erase c user=ann", status=2).err
    for age in ("90", "3m", "soon"):
        assert "its unit" in cli(f"campaign compact c --older-than {age}", status=2).err
    assert "Pooled 0 decisions" in cli("campaign compact c --older-than 90d").err
    assert "Left out" not in cli("campaign export c").err
    assert json.loads(cli("campaign compact c --older-than 0 --json").out) == {"pooled": 8}
    assert "Left out 2 compacted decisions." in cli("campaign export c").err
    assert "decision 5 has been compacted" in cli("campaign observe c 2.csv", status=2).err
    assert read(io.StringIO(cli("campaign export c").out))["decision"].to_list() == ["7", "8"]
    cli("campaign status c --report status.html")
    erased = json.loads(cli("campaign erase c user ann -7 --json").out)
    assert erased == {"erased": {"ann": 2, "-7": 2}}
    cli("campaign status c --report status.html")
    cli("campaign export c")


def test_a_sheet_opens_in_the_spreadsheet_that_saved_the_table(cli):
    TABLE.write_csv("table.csv", separator=";", decimal_comma=True)
    cli("campaign init c table.csv --once")
    for _ in range(2):  # the second replaces the first, which is untouched
        cli("campaign choose c --batch 2 --out p.csv --where", "temp > 80")
    header, first, _ = Path("p.csv").read_text().splitlines()
    assert ";80,5;" in first
    Path("p.csv").write_text(f"{header}\n{first}1,5\n")
    cli("campaign observe c p.csv")
    assert 1.5 in rewards()
    cli("campaign status c --predictions all.csv")
    assert ";80,5;" in Path("all.csv").read_text()
    assert cli("campaign choose c").out.startswith("decision,")
    cli("campaign choose c --out q.csv --separator ,")
    assert Path("q.csv").read_text().startswith("decision,")


def test_status_shows_few_of_a_wide_tables_numbers(cli):
    numbers = pl.from_numpy(np.random.default_rng(0).random((24, 40)))
    numbers.hstack(TABLE).write_csv("table.csv")
    cli("campaign init c table.csv --once --features ligand,temp")
    cli("campaign choose c --batch 3 --out p.csv")
    fill("p.csv", ["1", "2", "3"])
    cli("campaign observe c p.csv")
    said = cli("campaign status c").out
    assert {"ligand", "temp", "mean", "column_0"} <= {*said.split()}
    assert "column_39" not in said
    assert "25 more columns" in said
    assert "column_39" in cli("campaign status c --json").out


def test_an_export_shows_the_columns_that_a_candidate_brought(cli):
    items = ma.Catalogue({"id": ["hat", "cap"], "kind": ["a", "b"], "price": [3, 4]})
    with ma.Campaign.create("c", items, ma.Linear()) as campaign:
        for offer in ("hat", {"id": "hat", "price": 0.5}, {"id": "tie", "kind": "c", "price": 9}):
            campaign.choose(among=[offer])
    log = read(io.StringIO(cli("campaign export c").out))
    assert log.select("id", "kind").rows() == [("hat", "a"), ("hat", "a"), ("tie", "c")]
    assert [*map(float, log["price"])] == [3, 0.5, 9]
