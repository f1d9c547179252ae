import itertools
import json
from pathlib import Path

import pytest

import manyarms as ma
from manyarms.cli import run

LEVELS = ["XPhos", "SPhos", "dppf", "PPh3"], ["KOAc", "CsF"], ["60", "80", "100"]


class Bench:
    """A folder with t.csv, in which commands run."""

    rows = tuple(",".join(row) for row in itertools.product(*LEVELS))

    def __init__(self, capsys):
        self._capsys = capsys
        self.table("ligand,base,temp", self.rows)

    def write(self, name, *lines):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("\n".join([*lines, ""]), "utf-8")
        return name

    def table(self, header, rows):
        """Make t.csv, with no results."""
        self.write("t.csv", f"{header},yield", *(f"{row}," for row in rows))

    def run(self, words, *more, status=0):
        code = run([*words.split(), *more])
        self.out, self.err = self._capsys.readouterr()
        assert code == status, self.err
        return json.loads(self.out) if "--json" in words and not status else self.err

    def suggest(self, options="", *more, status=0):
        return self.run(f"suggest t.csv --reward yield --json {options}", *more, status=status)

    def init(self, options="--once"):
        return self.run(f"campaign init c t.csv --reward yield {options}")

    def observe(self, options, status=0):
        """Hand in files. A refusal must leave the campaign as it was."""
        before = self.rewards()
        said = self.run(f"campaign observe c --reward yield {options}", status=status)
        assert not status or self.rewards() == before
        return said

    def rewards(self):
        with ma.Campaign.open("c") as campaign:
            return campaign.export()["reward"].drop_nulls().to_list()


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Bench(capsys)


@pytest.fixture(params=["suggest", "--once", "--repeat"])
def hand_in(request, bench):
    """Gives files to one command, and returns the count of results and the best one's cells.

    For a refusal it returns the message. A campaign gets one file a call.
    """

    def hand_in(*files, options="", status=0):
        if request.param == "suggest":
            found = bench.suggest(f"--batch 1 {options} --results", *files, status=status)
            if status:
                return found
            return found["results"], ",".join(found["best"]["row"].values())
        if not Path("c").exists():
            bench.init(request.param)
        for file in files:
            said = bench.observe(f"{file} {options}", status * (file == files[-1]))
        if status:
            return said
        rows = bench.run("campaign export c --json")["rows"]
        best = max(rows, key=lambda row: row["reward"])
        own = [*best][2 : [*best].index("reward")]
        return len(rows), ",".join(str(best[name]) for name in own)

    return hand_in
