"""The simulate, backtest and sweep commands."""

import json
import shlex

import pytest

from manyarms.cli import run


def answer(capsys, *arguments):
    assert run([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def repeated(capsys, found):
    return answer(capsys, *shlex.split(found["command"])[1:])


def test_simulate_labels_its_figures_and_repeats_from_its_command(capsys):
    found = answer(
        capsys, "simulate", "--actions", "1e2", "--dim", 3, "--rounds", 300, "--within", 1.3
    )
    figures = [found[kind] for kind in ("estimate", "certificate", "guarantee")]
    assert [each["kind"] for each in figures] == ["estimate", "certificate", "guarantee"]
    assert figures[0]["value"] < figures[1]["value"] <= 1.3 * figures[0]["value"]
    assert [row["runs"] for row in found["policies"]] == [found["runs"]] * 2 + [10] * 5
    assert repeated(capsys, found) == found


def test_a_rule_is_certified_against_ts_on_fresh_actions(capsys, tmp_path):
    problem = ["--actions", 20, "--dim", 3, "--rounds", 30, "--runs", 12, "--fresh-actions"]
    options = [*problem, "--rule", "ucb:1.5", "--baseline-runs", 2, "--information-ratio"]
    found = answer(capsys, "simulate", *options)
    runs = {row["policy"]: row["runs"] for row in found["policies"]}
    assert (runs["UpperBound(width=1.5)"], runs["Thompson sampling"], runs["greedy"]) == (12, 12, 2)
    assert (found["certificate"]["kind"], found["guarantee"]) == ("certificate", None)
    assert found["comparisons"]["Thompson sampling"]["kind"] == "certificate"
    assert found["policies"][0]["simple_regret"] >= 0
    assert {row["bound"] for row in found["information_ratios"]} == {None}
    assert repeated(capsys, found) == found
    assert run(["simulate", *map(str, options), "--report", str(tmp_path / "r.html")]) == 0
    assert "simple regret" in capsys.readouterr().out
    assert "--rule ucb:1.5" in (tmp_path / "r.html").read_text("utf-8")


def test_a_sweep_compares_a_rule_with_ts(capsys, tmp_path):
    sizes = ["--actions", 5, "--dim", 2, "--rounds", 9, "--runs", 2, "--fresh-actions"]
    found = answer(capsys, "sweep", tmp_path / "s.db", *sizes, "--rule", "greedy")
    assert [row["policy"] for row in found["results"]] == ["Greedy()", "Thompson sampling"]
    assert found["bounds"][0]["guarantee"] is None
    assert repeated(capsys, found) == found


def test_logistic_has_a_certificate_but_no_guarantee(capsys, tmp_path):
    options = ["--model", "logistic", "--slope", "3", "--rounds", "50", "--baselines", "none"]
    assert run(["simulate", *options, "--runs", "3", "--report", str(tmp_path / "r.html")]) == 0
    out, err = capsys.readouterr()
    assert "95% certificate" in out
    assert "no guarantee" in err
    assert "--slope 3.0" in (tmp_path / "r.html").read_text("utf-8")


def test_backtest(capsys, tmp_path):
    rows = [f"b{a},l{b},{(a - 2) ** 2 + 1.37 * b}" for a in range(10) for b in range(10)]
    (table := tmp_path / "my table.csv").write_text("\n".join(["base,ligand,cost", *rows]))
    found = answer(
        capsys, "backtest", table, "--reward", "cost", "--once", "--minimize", "--runs", 2
    )
    assert (found["rounds"], found["top"], found["policies"][0]["hits"]) == (
        50,
        6,
        6,
    )  # two tie for fifth
    assert repeated(capsys, found) == found
    assert run(["backtest", str(table), "--reward", "cost", "--report", str(table)]) == 2


def test_sweep_plays_only_what_is_missing(capsys, tmp_path):
    command = [
        "sweep",
        tmp_path / "s.db",
        "--dim",
        3,
        "--rounds",
        "10,30",
        "--runs",
        3,
        "--actions",
    ]
    assert len(answer(capsys, *command, "5")["results"]) == 4
    assert run([*map(str, command), "5,20"]) == 0
    assert "Read 12 finished runs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--actions many", "--actions must be a whole number, or ball"),
        ("--actions 1e12", "past the limit"),
        ("--slope 2", "--slope with --model logistic"),
        ("--baselines best", "must be one of"),
        ("--rule best", "satisficing"),
        ("--actions ball --fresh-actions", "number of actions"),
        ("--within 0.5", "within must be a ratio above 1"),
        ("--report no/such/folder.html", "does not exist"),
    ],
)
def test_bad_input_exits_2(capsys, arguments, message):
    assert run(["simulate", "--rounds", "2", "--runs", "1", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
