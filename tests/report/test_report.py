"""The report says what was found, keeps users' text as text, and fits a phone."""

import html
import re

import matplotlib
import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup

import manyarms as ma
from manyarms.report import write_report
from manyarms.report.findings import Scope, findings
from manyarms.simulation import Custom
from manyarms.wording import figure, with_error

ROWS = ma.Catalogue(np.random.default_rng(0).standard_normal((50, 3), np.float32))
LINEAR = ma.Linear(1.0, 1.0)
HOSTILE = ["</svg><script>alert(1)</script>", r"$\frac{$ 5", "酵素 {{ 7 * 7 }}", "long" * 40]
FACTOR = '"><img src=x onerror=alert(1)>'
TABLE = pl.DataFrame({FACTOR: HOSTILE * 6, "heat": np.repeat(np.arange(6.0), 4)})
REWARDS = np.tile([3.0, -3.0, 1.0, -1.0], 6) + 0.1 * TABLE["heat"].to_numpy()


@pytest.fixture(scope="module")
def simulated():
    return ma.simulate(ROWS, LINEAR, rounds=600, runs=12, baselines=["greedy", "uniform"], seed=5)


@pytest.fixture(scope="module")
def backtested():
    rival = Custom(lambda space, seed: ma.Bandit(space, LINEAR, seed=seed), HOSTILE[0] + HOSTILE[1])
    options = {"rounds": 40, "runs": 2, "noise": 0.1, "seed": 0, "baselines": rival}
    return ma.backtest(ma.Catalogue(TABLE), REWARDS, model=ma.Linear(3.0, 0.1), **options)


def page(subject, path, **options):
    write_report(subject, path, **options)
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def test_it_opens_with_the_answer_and_ends_with_what_reproduces_it(simulated, tmp_path):
    report = page(simulated, tmp_path / "a.html")
    assert report.h1.text == str(simulated)
    for bound in (simulated.certificate(), simulated.guarantee()):
        card = report.select_one(f".card.{bound.kind}").text
        assert all(text in card for text in [figure(bound.value, up=True), *bound.assumptions])
    again = eval(report.pre.text, {"manyarms": ma, "space": ROWS, "model": LINEAR})
    write_report(again, tmp_path / "b.html")
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()
    links = [value for tag in report() for name, value in tag.attrs.items() if "href" in name]
    assert all(link.startswith("#") for link in links)


def test_a_missing_bound_is_explained(tmp_path):
    result = ma.simulate(ROWS, LINEAR, rounds=1, runs=1, noise=3.0)
    cards = page(result, tmp_path / "a.html").select(".card.absent")
    assert ["noise is not the model's" in card.text for card in cards] == [True]


def test_users_text_stays_text(backtested, tmp_path):
    report = page(backtested, tmp_path / "a.html", reward=HOSTILE[0], command=HOSTILE[0])
    assert not report.select("script, img")
    assert all(text in report.text for text in [*HOSTILE, FACTOR])
    assert "<script" not in backtested._repr_html_()


def test_findings_match_the_table(backtested):
    leaders, (learnt,) = findings(backtested.replay(), Scope(), truth=REWARDS)
    name, effects = [setting[:2] for setting in leaders[0].name], learnt.effects
    assert (name, leaders[0].known) == ([(FACTOR, HOSTILE[0]), ("heat", "5")], 3.5)
    assert [effect.factor for effect in effects] == [FACTOR, "heat"]
    assert effects[0].levels == [HOSTILE[place] for place in (0, 2, 3, 1)]
    np.testing.assert_allclose(effects[0].mean, [3, 1, -1, -3], atol=0.3)


@pytest.mark.parametrize("space", [ma.Grid({"a": [*"xy"], "b": [0, 1]}), ma.Ball(2), ROWS])
def test_a_live_bandit(space, tmp_path):
    bandit = ma.Bandit(space, LINEAR, seed=0)
    assert page(bandit, tmp_path / "a.html").h1.text == "There are no results yet."
    bandit.observe_many(bandit.choose_many(3), [1.0, 0.0, 2.0])
    report = page(bandit, tmp_path / "a.html", tolerance=0.5)
    assert report.h1.text == str(bandit.progress(0.5))
    assert report.select(".leaders .dot")
    assert len(report.select(".effects figure")) == space.schema.dim + len(space.schema.levels)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_plots(simulated, backtested, tmp_path):
    matplotlib.use("Agg")
    from matplotlib import pyplot

    axes = pyplot.subplots()[1]
    assert ma.plot(simulated, ax=axes) is axes.figure
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), simulated.curve["regret"])
    whole = ma.plot(result=backtested)
    whole.draw_without_rendering()
    assert len(whole.axes) == 5
    sweep = ma.sweep({"$a": (ROWS, LINEAR), "b": (ROWS, ma.Linear(2.0))}, rounds=[5, 9], runs=2)
    assert len(ma.plot(sweep).axes) == len(page(sweep, tmp_path / "a.html").select("svg")) == 2
    pyplot.close("all")


def test_bounds_are_rounded_up():
    assert with_error(0.735, 18.229) == "0.7 ± 18.2"
    assert [figure(value, up=True) for value in (1246.01, 0.12341, 0)] == ["1,247", "0.124", "0"]
    assert [with_error(1019.2, 13.4), with_error(2.0, 0.0004)] == ["1,019 ± 13", "2.00 ± 0.0004"]


def test_it_fits_a_desktop_and_a_phone_in_a_browser(simulated, backtested, browse, tmp_path):
    frames = ""
    for result in (simulated, backtested):
        write_report(result, path := tmp_path / "report.html")
        source = html.escape(path.read_text("utf-8"))
        frames += "".join(f'<iframe width="{w}" srcdoc="{source}"></iframe>' for w in (1200, 360))
    measure = """onload = () => document.body.textContent = [...document.querySelectorAll("iframe")]
        .map(frame => frame.contentDocument).map(page => "measured "
            + (page.documentElement.scrollWidth - page.documentElement.clientWidth) + " "
            + Math.round(page.querySelector("svg").getBoundingClientRect().width))"""
    sizes = [
        tuple(map(int, pair))
        for pair in re.findall(r"measured (\d+) (\d+)", browse(measure, frames))
    ]
    assert [overflow for overflow, _ in sizes] == [0] * 4
    assert all(300 < width < 500 for _, width in sizes)
