"""The page of `suggest --report`, and of a bandit or a backtest with goals."""

import html
import itertools
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup

import manyarms as ma
from manyarms.cli import run
from manyarms.features import molecules
from manyarms.report import write_report
from manyarms.report.history import History

ROWS = [*itertools.product([*"abcdef"], ["KOAc", "CsF", "DBU"], [20, 40, 60, 80])]
TABLE = pl.DataFrame(ROWS, ["ligand", "base", "temp"], orient="row").sample(
    72, shuffle=True, seed=0
)
YIELD = np.array([10.0 * (ord(row[0]) - 96) + row[2] / 4 for row in TABLE.rows()])
HOSTILE = ["</svg><script>alert(1)</script>", r"$\frac{$ 5", "酵素 {{ 7 * 7 }}", "long" * 40]
HEADER = '"><img src=x onerror=alert(1)>'
SMILES = [f"{'C' * n}{end}" for n in range(2, 17) for end in ("O", "N", "Cl", "c1ccccc1")]


def read(path="page.html"):
    return BeautifulSoup(Path(path).read_text("utf-8"), "html.parser")


def texts(page, selector):
    return [" ".join(tag.text.split()) for tag in page.select(selector)]


def sections(page):
    return [tag["id"] for tag in page.select("section[id]")]


@pytest.fixture
def suggest(tmp_path, monkeypatch, capsys):
    """Reports on a table, given some files of results as frames."""
    monkeypatch.chdir(tmp_path)

    def suggest(table, *plates, words="--reward yield", status=0):
        table.write_csv("t.csv")
        files = [f"plate{at}.csv" for at in range(1, len(plates) + 1)]
        for plate, name in zip(plates, files, strict=True):
            plate.write_csv(name)
        results = ["--results", *files] if files else []
        code = run(["suggest", "t.csv", "--report", "page.html", *shlex.split(words), *results])
        suggest.out, suggest.err = capsys.readouterr()
        assert code == status, suggest.err
        return None if status else read()

    return suggest


def with_yield(table, values=None, **more):
    return table.with_columns(**{"yield": values}, **more)


EMPTY, KNOWN = with_yield(TABLE), with_yield(TABLE, YIELD)


def test_a_screen_of_three_plates(suggest):
    page = suggest(EMPTY, KNOWN[:12], KNOWN[12:24], KNOWN[24:36])
    assert page.h1.text == f"After 36 tests, the best yield is {YIELD[:36].max():g}."
    assert sections(page) == ["plate", "progress", "best", "expected", "forecasts"]
    shown = [texts(row, "td")[1:4] for row in page.select(".plate tbody tr")]
    assert shown == [line.split(",")[:3] for line in suggest.out.splitlines()[1:]]
    assert texts(page, "#progress text")[:3] == ["plate1", "plate2", "plate3"]
    assert "from earlier ones. Over 24 results" in texts(page, "#forecasts")[0]
    assert texts(page, ".shares .level")[0].startswith("ligand")
    assert texts(page, ".pair h2") == ["The strongest pair for yield: ligand and temp"]
    assert len(page.select(".heat tbody td")) == 24
    first = Path("page.html").read_bytes()
    assert run([*shlex.split(page.pre.text)[1:], "--report", "page.html"]) == 0
    assert Path("page.html").read_bytes() == first


@pytest.mark.parametrize(("count", "expected"), [(0, ["plate"]), (2, ["plate", "best"])])
def test_with_too_few_results_nothing_is_estimated(suggest, count, expected):
    page = suggest(EMPTY, *[KNOWN[:count]] * bool(count))
    assert (sections(page), page.select(".level")) == (expected, [])


def test_one_plate_is_cross_validated(suggest):
    page = suggest(EMPTY, KNOWN[:30])
    assert "progress" not in sections(page)
    assert "from the rest. Over 30 results" in texts(page, "#forecasts")[0]


@pytest.mark.parametrize("plates", [None, np.arange(120) // 30])
def test_forecasts_have_not_seen_their_results(plates):
    """Pure noise cannot be forecast, not even from its own replicates."""
    rows, noise = np.arange(60).repeat(2), np.random.default_rng(0).normal(size=60).repeat(2)
    bandit = ma.Bandit(ma.Catalogue(TABLE), seed=0)
    bandit.observe_many(rows, noise, plates=plates)
    made = History.of_log(bandit, "reward").forecast()
    assert made.by_plate == (plates is not None)
    assert made.miss > 0.8 * made.blind_miss
    assert abs(bandit.predict(rows)["mean"].to_numpy() - noise).mean() < 0.2 * made.blind_miss


def test_days_that_differ_limits_and_a_row_from_outside(suggest):
    days = np.arange(60) % 3 * -5 + 12
    cells = pl.Series([f"{it:g}" if it > 25 else "<25" for it in YIELD[:60] + 20 * (days == 7)])
    results = with_yield(TABLE[:60], cells, day=days)
    stray = pl.DataFrame([("a", "DBU", 33, "<25", 2)], results.schema, orient="row")
    page = suggest(EMPTY, results.vstack(stray), words="--reward yield --minimize")
    assert texts(page, "#progress text")[:3] == ["day 2", "day 7", "day 12"]
    shifts = {
        row[0]: float(row[1]) for row in (texts(it, "span") for it in page.select(".shifts .level"))
    }
    assert shifts["day 7"] - shifts["day 2"] == pytest.approx(20, abs=3)
    assert "without plate shifts" in page.h1.text
    assert any(it.startswith("<") for it in texts(page, "#best td.number"))


def test_the_front(suggest):
    table = TABLE.with_columns(cost=pl.col("temp") / 20)
    words = '--goal "max yield" --goal "min cost" --limit "cost < 4"'
    page = suggest(with_yield(table), with_yield(table, YIELD).filter(base="DBU"), words=words)
    front = [texts(row, ".number") for row in page.select("#front tbody tr")]
    assert front == [["75", "3"], ["70", "2"], ["65", "1"]]
    assert "next, predicted" in texts(page, "#front text")


def test_a_backtest_and_a_bandit_with_goals(tmp_path):
    outcomes = {"yield": YIELD, "waste": TABLE["temp"].to_numpy() * 1.0}
    for goals, section in (
        (["max yield", "min waste"], "front"),
        ("max yield - waste", "expected"),
    ):
        options = {"goals": goals, "rounds": 20, "batch": 10, "runs": 1, "once": True}
        result = ma.backtest(ma.Catalogue(TABLE), outcomes, **options)
        for subject in (result, result.replay()):
            write_report(subject, tmp_path / "a.html")
            page = read(tmp_path / "a.html")
            assert section in sections(page)
            assert len(page.select(".shares")) == 2
            assert "True" not in texts(page, "th")


def test_it_does_not_replace_other_files(suggest):
    suggest(EMPTY, words="--reward yield --out page.html", status=2)
    Path("page.html").write_text("mine")
    suggest(EMPTY, status=2)
    assert (Path("page.html").read_text(), suggest.out) == ("mine", "")


def test_a_library_shows_its_best_molecules(suggest):
    pytest.importorskip("rdkit")
    table = pl.DataFrame({"smiles": SMILES})
    page = suggest(with_yield(table), with_yield(table, np.arange(60.0))[::2])
    assert len(page.select("#plate svg.structure")) == 10
    assert texts(page, "#best .molecule")[0] == f"smiles {SMILES[58]}"
    assert len(page.select("#best svg.structure")) == 8


@pytest.mark.parametrize("has_rdkit", [True, False])
def test_reagents_are_drawn_if_rdkit_is_there(suggest, monkeypatch, has_rdkit):
    if has_rdkit:
        pytest.importorskip("rdkit")
    else:
        monkeypatch.setattr(molecules, "has_rdkit", lambda: False)
    amines = dict(zip("abcdef", [it for it in SMILES if "N" in it][3:], strict=False))
    table = KNOWN.with_columns(pl.col("ligand").replace(amines))
    page = suggest(with_yield(table), table[:20])
    drawn = [len(page.select(f"{part} svg.structure")) for part in ("#plate", ".effects")]
    assert drawn == ([10, 6] if has_rdkit else [0, 0])


def test_hundreds_of_levels_are_cut_down(tmp_path):
    space = ma.Grid({name: [f"{name}{at}" for at in range(300)] for name in "ab"})
    bandit = ma.Bandit(space, ma.Linear(1.0, 0.1), seed=0)
    actions = [{"a": f"a{at}", "b": f"b{at % 2}"} for at in range(300)]
    bandit.observe_many(actions, np.arange(300) / 100 + 9 * (np.arange(300) == 7))
    write_report(bandit, tmp_path / "a.html")
    figure = read(tmp_path / "a.html").select_one(".effects figure")
    assert (texts(figure, "span")[0], len(figure.select(".level"))) == ("a7", 24)
    assert "and 276 more" in figure.text


def test_users_text_stays_text_in_a_browser(suggest, browse):
    names = dict(zip("abcd", HOSTILE, strict=True))
    table = KNOWN.with_columns(pl.col("ligand").replace(names), ee=YIELD[::-1])
    table = table.rename({"ligand": HEADER, "ee": HOSTILE[0] + "$^$"})
    outcomes = table.columns[-2:]
    plates = pl.Series(HOSTILE[:3]).gather(np.arange(45) // 15)
    goals = shlex.join(f'--goal=max "{name}"' for name in outcomes)
    empty = table.with_columns(pl.lit(None).alias(name) for name in outcomes)
    page = suggest(empty, table[:45].with_columns(plate=plates), words=goals)
    assert all(text in page.text for text in [*HOSTILE, HEADER])
    assert {"progress", "front", "forecasts"} <= {*sections(page)}
    source = html.escape(Path("page.html").read_text("utf-8"))
    frames = "".join(f'<iframe width="{w}" srcdoc="{source}"></iframe>' for w in (1200, 360))
    measure = """onload = () => document.body.textContent = [...document.querySelectorAll("iframe")]
        .map(frame => frame.contentDocument).map(page => "measured "
            + (page.documentElement.scrollWidth - page.documentElement.clientWidth) + " "
            + page.querySelectorAll("script, img, [onerror]").length + " "
            + page.querySelectorAll(".heat").length)"""
    assert re.findall(r"measured (\d+ \d+ \d+)", browse(measure, frames)) == ["0 0 2"] * 2
