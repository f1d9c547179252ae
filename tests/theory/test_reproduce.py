import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import manyarms as ma
from manyarms.cli import run
from manyarms.protocols import Plan, Stream
from manyarms.report.reproduce import EXHIBITS, Effort
from manyarms.report.reproduce.polygon import Polygon
from manyarms.report.reproduce.truncated import RADIUS, BallPrior


@pytest.fixture(scope="module")
def figure_1():
    return EXHIBITS["figure-1"](Effort())


@pytest.mark.parametrize(
    ("slope", "dim", "share"), [(0.1, 2, 0.96), (0.1, 20, 0.25), (100, 2, 0.36), (100, 20, 0.04)]
)
def test_figure_1_has_the_known_levels(figure_1, slope, dim, share):
    shares = figure_1.data.filter(problem="random", slope=slope, dim=dim)["ratio"] / (dim / 2)
    assert abs(shares.mean() - share) < 0.005 + 4 * stats.sem(shares)


def test_only_the_counterexample_is_above_the_line(figure_1):
    assert figure_1.data.filter(pl.col("ratio") > pl.col("dim") / 2)["problem"].to_list() == ["X3"]


def test_the_command_writes_every_image_with_its_data(tmp_path, capsys):
    assert run(["reproduce", "--quick", "--json", "--out", str(tmp_path / "new")]) == 0
    assert list(json.loads(capsys.readouterr().out)) == list(EXHIBITS)
    assert len(list((tmp_path / "new").iterdir())) == 4 * len(EXHIBITS)
    for name in EXHIBITS:
        for end, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
            assert (tmp_path / "new" / f"{name}.{end}").read_bytes().startswith(start)
    actions = pl.read_csv(tmp_path / "new" / "actions.csv")
    entropy = actions.filter(pl.col("series").str.starts_with("entropy"))["value"]
    assert (np.diff(entropy) > 0).all()
    assert actions.filter(series="rate-distortion: G1")["value"].n_unique() == 1
    assert actions.filter(status="estimate")["value"].max() < entropy.min()
    theorem = actions.filter(series="rate-distortion: DV Theorem 2")["value"][0]
    assert entropy.min() < theorem < entropy.max()
    links = pl.read_csv(tmp_path / "new" / "decomposition.csv").filter(series="link regret")
    assert links["value"].to_list() == pytest.approx([0.22, 0.16, 0.11, 0.01])
    cases = pl.read_csv(tmp_path / "new" / "counterexamples.csv")
    assert {*cases.filter("refutes")["name"]} == {"X1", "X2", "X3", "X6"}
    ball = pl.read_csv(tmp_path / "new" / "ball.csv")
    assert ball.filter(status="estimate")["error_in_dim"].min() > 0
    rate = ball.filter(status="vacuous").row(0, named=True)
    assert (rate["exponent_in_dim"], rate["exponent_in_rounds"]) == pytest.approx((1, 0.5))


def test_titles_can_be_left_out(tmp_path):
    for flags, titled in ([], True), (["--no-titles"], False):
        options = ["--only", "satisficing", "--quick", "--out", str(tmp_path), *flags]
        assert run(["reproduce", *options]) == 0
        text = (tmp_path / "satisficing.svg").read_text("utf-8")
        assert ("Regret against the tolerance" in text, "at T = 30" in text) == (titled, True)


def test_the_polygon_finds_the_best_of_its_corners():
    angles = 2 * np.pi * np.arange(7) / 7
    corners = np.column_stack([np.cos(angles), np.sin(angles)])
    for weights in np.random.default_rng(0).standard_normal((20, 2)):
        best = corners[(corners @ weights).argmax()]
        np.testing.assert_allclose(Polygon(7).argmax(weights), best, atol=1e-12)


def test_bad_options_exit_2(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert run(["reproduce", "--out", str(tmp_path / "file")]) == 2
    assert run(["reproduce", "--only", "figure-2", "--out", str(tmp_path)]) == 2
    assert "figure-1" in capsys.readouterr().err


def test_an_interrupt_leaves_no_partial_file(figure_1, tmp_path, monkeypatch):
    def interrupted(path, **options):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(figure_1.figure, "savefig", interrupted)
    monkeypatch.setitem(EXHIBITS, "figure-1", lambda effort: figure_1)
    with pytest.raises(KeyboardInterrupt):
        run(["reproduce", "--only", "figure-1", "--out", str(tmp_path)])
    assert list(tmp_path.iterdir()) == []


def test_the_ball_prior_is_a_cut_gaussian():
    draws = BallPrior().start(ma.Ball(3).schema, Plan()).draw(Stream(1, 0), 3000, None).matrix
    squares, law = 5 * (draws**2).sum(axis=1) / RADIUS**2, stats.chi2(3)
    assert stats.kstest(law.cdf(squares) / law.cdf(5), "uniform").pvalue > 1e-4
    assert stats.kstest(law.cdf(squares), "uniform").pvalue < 1e-4
