import itertools
import pickle
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

from manyarms import Bandit, Campaign, Grid, Linear, Range
from manyarms.errors import ExhaustedError, InputError, UnknownError
from manyarms.scores.weights import Weights

PERCENT = Range(0, 100)
TWENTY = {f"x{at}": PERCENT for at in range(20)}
TOTAL = " + ".join(TWENTY) + " = 100"
RESIDUES = list("ACDEFGHIKLMNPQRSTVWY")


def exactly(action):
    """Its numbers as the decimals that they print as."""
    return {k: v if isinstance(v, str) else Fraction(repr(v)) for k, v in action.items()}


def parts(names, given=PERCENT):
    return dict.fromkeys(names, given)


CASES = {
    "three parts": (parts("abc"), "a + b + c = 100", lambda a, b, c: a + b + c == 100),
    "shares": (parts("abcde", Range(0, 1)), "a+b+c+d+e = 1", lambda **x: sum(x.values()) == 1),
    "twenty parts": (TWENTY, TOTAL, lambda **x: sum(x.values()) == 100),
    "a balance": (
        {"w": Range(60, 95), "s": Range(5, 30), "t": Range(0.1, 2), "p": Range(0.05, 0.5)},
        "w + s + t + p = 100",
        lambda **x: sum(x.values()) == 100,
    ),
    "a ratio and bounds": (
        parts("abcdef"),
        "a+b+c+d+e+f = 100 AND a / (b + c) = 0.5 AND 10 <= d + e <= 30 AND f > a",
        lambda a, b, c, d, e, f: (
            a + b + c + d + e + f == 100 and 2 * a == b + c > 0 and 10 <= d + e <= 30 and f > a
        ),
    ),
    "two dense equalities": (
        parts("abcdef", Range(0, 100, 0.1)),
        "a+b+c+d+e+f = 100 AND 0.123*a + 0.457*b + 0.291*c + 0.73*d + 0.05*e + 0.611*f = 35",
        lambda a, b, c, d, e, f: (
            a + b + c + d + e + f == 100
            and 123 * a + 457 * b + 291 * c + 730 * d + 50 * e + 611 * f == 35_000
        ),
    ),
    "few ingredients": (
        parts("abcdefgh"),
        "a+b+c+d+e+f+g+h = 100 AND " + "+".join(f"({x} > 0)" for x in "abcdefgh") + " <= 4",
        lambda **x: sum(x.values()) == 100 and sum(map(bool, x.values())) <= 4,
    ),
    "a total by category": (
        {"kind": ["gel", "paste"], **parts("abcde")},
        "(kind = 'gel' AND a+b+c+d+e = 80) OR (kind = 'paste' AND a+b+c+d+e = 100 AND e = 0)",
        lambda kind, **x: (
            sum(x.values()) == (80 if kind == "gel" else 100) and (kind == "gel" or not x["e"])
        ),
    ),
    "a product": (
        {"c": Range(0.1, 2), "v": Range(1, 50), "t": PERCENT, "u": PERCENT, "w": PERCENT},
        "c * v = 6",
        lambda c, v, **_: c * v == 6,
    ),
    "in Polars": (
        parts("abcdef"),
        (pl.sum_horizontal(pl.all()) == 100) & (2 * pl.col("a") - pl.col("b")).is_between(0, 5),
        lambda **x: sum(x.values()) == 100 and 0 <= 2 * x["a"] - x["b"] <= 5,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_suggestions_meet_their_conditions_exactly_and_vary(case):
    factors, where, meets = CASES[case]
    grid, rng = Grid(factors, where), np.random.default_rng(0)
    bandit, tried = Bandit(grid, seed=0, once=True), []
    for _ in range(2):
        tried += (plate := bandit.choose_many(8))
        bandit.observe_many(plate, rng.normal(size=8))
    assert len({(*action.values(),) for action in tried}) == 16
    assert all(len({action[name] for action in tried}) > 1 for name in [*factors][:4])
    tried += bandit.best(2)["action"].to_list() + Bandit(grid, Linear(1.0, 1.0)).choose_many(2)
    assert all(meets(**exactly(action)) for action in tried + grid.decode(grid.at_random(rng, 99)))


def test_the_widest_part_of_a_total_takes_the_decimals_of_the_others():
    grid = Grid(*CASES["a balance"][:2])
    assert [part.step for part in grid.factors.values()] == [0.001, 0.1, 0.01, 0.001]
    assert Grid(grid.sources, grid.where).factors == grid.factors
    assert Grid(parts("ab"), "a + b = 99.5").count() == (100, True)


@pytest.mark.parametrize(
    ("factors", "where"),
    [
        (parts("abc", Range(0, 100, 3)), "a + b + c = 100"),
        (parts("abcdefgh", Range(0, 100, 3)), "a+b+c+d+e+f+g+h = 100"),
        (TWENTY, f"{TOTAL} AND {' + '.join([*TWENTY][:10])} >= 101"),
        (parts("abcdefgh"), "a+b+c+d+e+f+g+h = 301 AND a+b+c+d = e+f+g+h"),
        ({"a": Range(0, 1)}, "a = 0.1 AND a > 0.5"),
    ],
)
def test_conditions_that_no_rounded_point_meets_are_refused(factors, where):
    with pytest.raises(InputError, match=r"^no combination of rounded values.*smaller steps"):
        Grid(factors, where)


def test_a_failed_search_is_not_called_a_proof():
    with pytest.raises(InputError, match="a search found no"):
        Grid(parts("abcde"), "a * b * c * d * e < 0")


def test_a_linear_score_reaches_the_best_corner_of_a_large_mixture():
    grid = Grid(parts(TWENTY, Range(0, 30, 1)), f"{TOTAL} AND x0 + x1 + x2 + x3 >= 15")
    weights = np.random.default_rng(0).normal(size=(4, 20))
    sums = [[-1] * 4 + [0] * 16], [-15], [[1] * 20], [100]
    best = [-linprog(-each, *sums, bounds=(0, 30)).fun for each in weights]
    assert grid.top(Weights(weights)).values[:, 0] == pytest.approx(best, rel=0.01)


def test_the_default_model_finds_a_peak_inside_the_ranges():
    def reward(action):
        peak = {"a": (35, 0.2), "b": (62.3, 0.34)}[action["base"]]
        away = (action["temp"] - peak[0]) / 60, (action["conc"] - peak[1]) / 0.4
        return (action["base"] == "b") - 8 * np.square(away).sum()

    grid = Grid({"base": ["a", "b"], "temp": Range(20, 80), "conc": Range(0.1, 0.5)})
    bandit = Bandit(grid, seed=0, once=True)
    for _ in range(6):
        plate = bandit.choose_many(6)
        bandit.observe_many(plate, [*map(reward, plate)])
    assert reward(bandit.best()["action"][0]) > 0.99


@pytest.mark.parametrize("model", [None, Linear(1.0, 1.0)], ids=["adaptive", "linear"])
@pytest.mark.parametrize("once", [False, True])
def test_twenty_ranges_carry_on_from_a_state_or_a_pickle(model, once):
    def started():
        return Bandit(Grid({"kind": ["p", "q"], **TWENTY}), model, seed=0, once=once)

    bandit = started()
    plate = bandit.choose_many(6, distinct=True, context=[0.5])
    bandit.observe_many(plate[:4], [1.0, 2.0, 0.0, 3.0], contexts=[[0.5]])
    assert not bandit.space.lasting_rows
    restored, unpickled = started(), pickle.loads(pickle.dumps(bandit))
    restored.restore(bandit.state())
    asked = {"context": [0.1], "among": "x3 <= 20 AND kind = 'q'"}
    following = bandit.choose_many(3, **asked)
    assert restored.choose_many(3, **asked) == unpickled.choose_many(3, **asked) == following
    assert all(action["x3"] <= 20 and action["kind"] == "q" for action in following)
    assert bandit.choose(context=[0.1], among=[plate[0], plate[0] | {"x0": 7}], exclude=plate)
    assert bandit.predict(plate, context=[0.1])["action"].to_list() == plate


def test_a_campaign_keeps_twenty_ranges_and_described_levels(tmp_path):
    ligands = pl.DataFrame({"name": ["p", "q", "r"], "size": [1.0, 2.0, 4.0]})
    grid = Grid({"ligand": ligands, **TWENTY})
    with Campaign.create(tmp_path / "c.db", grid, seed=0, once=True) as campaign:
        first, second = campaign.choose_many(2)
        campaign.observe(first.id, 1.0)
    with Campaign.open(tmp_path / "c.db") as campaign:
        campaign.observe(second.id, 2.0)
        assert campaign.choose().action not in (first.action, second.action)
        assert campaign.space.factors == grid.factors and campaign.space.schema.descriptions


def test_a_batch_outlasts_the_memory_of_rows_that_were_only_found(monkeypatch):
    monkeypatch.setattr("manyarms.spaces.grid.numbering._RECENT_ROWS", 10)
    bandit = Bandit(Grid(TWENTY), Linear(1.0, 1.0), seed=0, once=True)
    plate = bandit.choose_many(140)
    bandit.choose()
    assert bandit.space.decode(bandit.state()["pending"])[:140] == plate


def test_few_rows_under_two_wide_conditions_are_all_found():
    bandit = Bandit(Grid(parts("abc"), "a + b + c >= 150 AND 5*a + 5*b + 4*c <= 650"), once=True)
    assert len(bandit.choose_many(51)) == 51
    with pytest.raises(ExhaustedError, match="0 are eligible"):
        bandit.choose()


def test_a_row_number_that_a_huge_grid_never_met_is_refused():
    grid = Grid(TWENTY)
    sample = grid.schema.sample()
    assert np.array_equal(grid.rows(sample.index).numbers, sample.numbers)
    with pytest.raises(UnknownError, match="give the action as a dict"):
        grid.decode(np.array([12345]))


def test_once_uses_up_a_range_and_then_stops():
    bandit = Bandit(Grid({"x": PERCENT}), seed=0, once=True)
    values = [action["x"] for action in bandit.choose_many(60) + bandit.choose_many(41)]
    assert sorted(values) == [*range(101)]
    with pytest.raises(ExhaustedError):
        bandit.choose()


@pytest.mark.parametrize("once", [False, True])
def test_a_first_batch_is_spread_and_not_all_corners(once):
    grid = Grid({"kind": ["p", "q", "r"], **parts("abcd")})
    points = grid.encode(Bandit(grid, seed=0, once=once).choose_many(8)).numbers
    assert points.std(axis=0).min() > 10
    assert np.isin(points, (0, 100)).mean() < 0.5


def test_a_batch_may_repeat_where_a_range_has_too_few_values():
    assert len(Bandit(Grid({"x": PERCENT}, "x < 5"), seed=0).choose_many(9)) == 9


def test_a_batch_keeps_away_from_pending_actions():
    bandit = Bandit(Grid(parts("ab")), seed=0, once=True)
    points = np.array([[*bandit.choose().values()] for _ in range(5)])
    assert min(np.linalg.norm(p - q) for p, q in itertools.combinations(points, 2)) > 25


@pytest.mark.parametrize(("sites", "most"), [(10, 1), (10, 3), (20, 1), (20, 4)])
def test_a_limit_on_mutations_is_counted_and_searched(sites, most):
    factors = {f"s{site}": RESIDUES for site in range(sites)}
    grid = Grid(factors, " + ".join(f"({name} <> 'A')" for name in factors) + f" <= {most}")
    ways = np.polynomial.polynomial.polypow([1, 19], sites)[: most + 1].sum()
    assert grid.count() == (ways, True)
    effects = np.random.default_rng(0).normal(size=(sites, 20))
    gains = np.sort(effects.max(axis=1) - effects[:, 0])[-most:].sum()
    best = grid.encode([grid.argmax(effects.ravel())]).codes[0]
    assert effects[np.arange(sites), best].sum() == pytest.approx(effects[:, 0].sum() + gains)
    plate = Bandit(grid, seed=0, once=True).choose_many(24)
    assert (grid.encode(plate).codes > 0).sum(axis=1).max() == most


def test_a_first_batch_varies_a_range_beside_many_levels():
    grid = Grid({"ligand": [*"ABCDEFGH"], "base": [*"xyz"], "temp": Range(20, 80)})
    plate = Bandit(grid, seed=0, once=True).choose_many(8)
    assert np.ptp([it["temp"] for it in plate]) > 25 and len({it["ligand"] for it in plate}) == 8
