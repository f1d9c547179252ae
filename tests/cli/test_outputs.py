"""One rule for every command that writes, and options that every command reads alike."""

import errno
import os
import stat
from pathlib import Path

import polars as pl
import pytest
from matplotlib.figure import Figure

import manyarms as ma
from manyarms.cli import run
from manyarms.report.reproduce import EXHIBITS, Exhibit

SMALL = "--rounds 2 --runs 2 --dim 2 --actions 3"
WRITERS = {
    "suggest t.csv --reward y --batch 2 --out": "o.csv",
    "campaign choose c --out": "o.csv",
    "campaign export c --out": "o.csv",
    "campaign export c --pending --out": "o.csv",
    "campaign export c --out ": "o.parquet",
    "campaign status c --report": "o.html",
    "campaign copy c": "o.campaign",
    f"simulate {SMALL} --baselines none --report": "o.html",
    f"sweep s.db {SMALL} --policies ts --report": "o.html",
    "backtest known.csv --reward y --rounds 2 --batch 1 --runs 2 --report": "o.html",
}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{kind},{x}," for kind in "abc" for x in (1, 2, 3)]
    Path("t.csv").write_text("\n".join(["kind,x,y", *rows]))
    Path("known.csv").write_text("\n".join(["kind,x,y", *(f"{r}{n}" for n, r in enumerate(rows))]))

    def cli(words, status=0):
        code, said = run(words.split()), capsys.readouterr()
        assert code == status, said.err
        return said.err

    cli("campaign init c t.csv --once --reward y")
    return cli


def decisions(path="c"):
    with ma.Campaign.open(path) as campaign:
        return campaign.status()["decisions"]


def refused(cli, command):
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    said = cli(command, status=2)
    assert {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()} == before
    return said


@pytest.mark.parametrize(("command", "name"), WRITERS.items())
def test_only_our_own_untouched_output_is_replaced(cli, command, name):
    Path(name).write_text("kind,x,y\na,1,41,5\n")
    assert "--force" in refused(cli, f"{command} {name}")
    cli(f"{command} {name} --force")
    cli(f"{command} {name}")
    written = Path(name).stat()
    with Path(name).open("ab") as file:
        file.write(b"my note")
    os.utime(name, ns=(written.st_atime_ns, written.st_mtime_ns))
    refused(cli, f"{command} {name}")


def lose_the_time(name):
    """As a copy, a checkout on Windows or a disk with coarse times does."""
    if not name.endswith(".parquet"):
        Path(name).write_bytes(Path(name).read_bytes().replace(b"\n", b"\r\n"))
    os.utime(name, (1e9, 1e9))


@pytest.mark.parametrize(("command", "name"), [*WRITERS.items()][:6])
def test_our_output_is_known_by_its_content_in_a_copied_folder(cli, command, name):
    cli("campaign choose c --batch 2")
    cli(f"{command} {name}")
    lose_the_time(name)
    Path("r.csv").write_text("decision,reward\n1,7.5\n")
    cli("campaign observe c r.csv")
    cli(f"{command} {name}")


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_plate_with_predictions_is_known_by_its_content(cli, separator):
    rows = [f"{kind},{x}.5,{x if kind == 'a' else ''}," for kind in "abc" for x in (1, 2, 3)]
    text = "\n".join(["kind,x,y,notes", *rows])
    Path("t.csv").write_text(text.translate({44: ";", 46: ","}) if separator == ";" else text)
    command = "suggest t.csv --reward y --batch 2 --out o.csv"
    cli(command)
    header, first, *rest = Path("o.csv").read_text().splitlines()
    for column, typed in {"notes": "spilt", "y": "3", "x": "9", "predicted": "99"}.items():
        cells = dict(zip(header.split(separator), first.split(separator), strict=True))
        edited = separator.join((cells | {column: typed}).values())
        Path("o.csv").write_text("\n".join([header, edited, *rest]))
        refused(cli, command)
    Path("o.csv").write_text("\n".join([header, first, *rest]))
    cli(command)


def test_an_edited_export_and_another_campaigns_sheet_are_kept(cli):
    cli("campaign choose c --batch 9 --out sheet.csv")
    lose_the_time("sheet.csv")
    cli("campaign init d t.csv --once --reward y")
    refused(cli, "campaign choose d --out sheet.csv")
    Path("r.csv").write_text("decision,reward\n1,7.5\n")
    cli("campaign observe c r.csv")
    cli("campaign export c --out log.csv")
    Path("log.csv").write_text(Path("log.csv").read_text().replace(",7.5,", ",75,"))
    refused(cli, "campaign export c --out log.csv")


def test_typed_results_are_kept_even_if_the_time_matches_by_chance(cli, monkeypatch):
    cli("campaign choose c --out o.csv")
    Path("o.csv").write_text(Path("o.csv").read_text().rstrip() + "41\n")
    monkeypatch.setattr("manyarms.cli.outputs.Destination._is_untouched", lambda self: True)
    refused(cli, "campaign choose c --out o.csv")


def test_an_empty_file_is_replaced(cli):
    Path("made_by_mktemp").touch()
    cli("campaign choose c --out made_by_mktemp")
    assert Path("made_by_mktemp").read_text().startswith("decision,")


def test_reproduce_checks_every_file_first(cli, monkeypatch):
    monkeypatch.setitem(EXHIBITS, "ball", lambda _: Exhibit(Figure(), pl.DataFrame({"a": [1]}), ""))
    cli("reproduce --only ball")
    cli("reproduce --only ball")
    Path("reproduced/ball.csv").write_text("mine")
    refused(cli, "reproduce --only ball")
    cli("reproduce --only ball --force")


def test_output_of_another_kind_and_inputs_are_kept(cli):
    cli("campaign observe c known.csv --reward y")
    cli("campaign export c --out log.csv")
    refused(cli, "campaign choose c --out log.csv")
    refused(cli, "campaign init c t.csv --repeat --reward y")
    for command in (
        "suggest t.csv --reward y --out ./t.csv",
        "campaign export c --out c",
        "campaign copy c c",
        "campaign init t.csv t.csv --once",
        f"sweep new.db {SMALL} --report new.db",
    ):
        assert "is an input" in refused(cli, f"{command} --force")


def test_a_copy_is_a_campaign_and_is_kept_once_it_has_been_used(cli):
    cli("campaign choose c --batch 2")
    cli("campaign copy c backup")
    cli("campaign choose backup")
    assert (decisions(), decisions("backup")) == (2, 3)
    refused(cli, "campaign copy c backup")
    cli("campaign init backup t.csv --repeat --force")
    assert decisions("backup") == 0


def test_a_sheet_that_cannot_be_written_strands_no_decision(cli, monkeypatch):
    def locked(self, target):
        raise PermissionError(errno.EACCES, "open in another program", str(target))

    monkeypatch.setattr(Path, "replace", locked)
    assert "open in another program" in cli("campaign choose c --out plate.csv", status=2)
    assert decisions() == 0
    assert {file.name for file in Path().iterdir()} == {"c", "t.csv", "known.csv"}


def test_a_folder_that_cannot_be_synced_fails_no_command(cli, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    cli("campaign init new t.csv --once")
    cli("campaign choose new --out plate.csv")
    assert decisions("new") == 1


@pytest.mark.parametrize(
    "command",
    [
        "suggest t.csv --reward y --batch 2.5",
        "suggest t.csv --reward y --seed 1.5e-1",
        "campaign choose c --batch 2.5",
        "campaign observe c --retract 1 2.6",
        "campaign init new t.csv --once --horizon 9.9",
        "simulate --dim 2.5",
        "sweep s.db --rounds 10.5",
        "evaluate c --actions 2.5",
    ],
)
def test_a_fraction_is_not_rounded_to_a_count(cli, command):
    assert "whole number" in refused(cli, command)


def test_a_whole_number_may_be_written_as_a_float(cli):
    cli("campaign choose c --batch 2.0")
    assert decisions() == 2


@pytest.mark.parametrize("bounds", ["100,0", "5", "low,high", "0,1,2", "nan,1"])
def test_bad_bounds_are_refused(cli, bounds):
    assert "--bounds" in refused(cli, f"suggest t.csv --reward y --bounds {bounds}")
