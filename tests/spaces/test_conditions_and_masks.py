"""Conditions and masks, as grids and catalogues apply them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import manyarms as ma
from manyarms.protocols.format1 import Format1Condition
from manyarms.scores.weights import Weights

NEEDS_POLARS_2 = pytest.mark.skipif(
    pl.__version__.startswith("1."), reason="format 1 was written with Polars 2's SQL"
)
TENTHS = [[n / 10 for n in range(11)], np.arange(0, 1.05, 0.1), np.linspace(0, 1, 11, dtype="f4")]


@pytest.mark.parametrize("levels", TENTHS)
def test_a_mixture_of_tenths_has_66_combinations(levels):
    factors = dict.fromkeys("abc", levels)
    grid = ma.Grid(factors, "a + b + c = 1")
    assert len(grid.offered()) == 66 and grid.count() == (66, True)
    assert ma.Grid(factors).count("a + b + c <= 1") == (286, True)
    taken = grid.encode([{"a": 0.3, "b": 0.7, "c": 0}, {"a": 0.1 + 0.2, "b": 0.6, "c": 1}]).index
    assert taken.tolist() == [3 * 121 + 7 * 11, 3 * 121 + 6 * 11 + 10]
    assert grid.count(taken=taken).number == 65
    assert grid.locate({"a": 0.3000001, "b": 0, "c": 0})[0] == -1


def test_a_level_is_what_was_meant_and_small_levels_stay_apart():
    levels = np.arange(-1, 1, 0.1)
    assert levels[10] != 0
    grid = ma.Grid({"a": levels}, "a IN (0, 0.1)")
    assert grid.offered().whole().index.tolist() == [10, 11] and grid.locate({"a": 0})[0] == 10
    assert ma.Grid({"a": [0, 1e-20, 1e-15, 1.0]}).count("0 < a < 1e-15").number == 1
    assert ma.Grid({"a": [-1 / 3, 0.0, 1 / 3]}).count("3 * a = 1").number == 1


def test_a_count_is_exact_or_says_that_it_is_not():
    factors = {f"f{factor}": range(10) for factor in range(12)}
    assert ma.Grid(factors).count(" + ".join([*factors][:6]) + " = 1") == (6 * 10**6, True)
    assert ma.Grid(factors).count(" + ".join(factors) + " = 1") == (12, True)
    assert ma.Grid(factors).count(" * ".join(factors) + " = 1") == (10**12, False)
    assert ma.Grid(factors).count("f0 > 9 AND f0 + f1 > 0") == (0, True)


def test_a_grid_reads_a_condition_as_a_table_does():
    grid = ma.Grid({"Additive": ["X", None], "temp": [60, 80, 100], "^a$": [1, 2]})
    assert grid.count("additive <> 'X' AND 70 < TEMP < 90 AND \"^a$\" > 1").number == 1


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("70 < temp < 90", 9),
        ("kind <> 'a'", 3),
        ("concat(kind, 'x') = 'ax'", 3),
        ("kind IS DISTINCT FROM '(select from read_csv)'", 9),
        pytest.param("substring(kind FROM 1 FOR 1) = 'b'", 3, marks=NEEDS_POLARS_2),
    ],
)
def test_a_condition_from_format_1_keeps_its_meaning(text, count):
    grid = ma.Grid({"kind": ["a", "b", None], "temp": [60, 80, 100]}, Format1Condition(text))
    assert grid.count().number == count


@pytest.mark.parametrize(
    "query", ["SELECT a FROM read_csv('{}')", "sElEcT a FROM '{}'", "/**/ FROM '{}'", "FROM '{}'"]
)
def test_a_condition_from_format_1_reads_no_file(query, tmp_path):
    (path := tmp_path / "private.csv").write_text("secret\n1\n")
    with pytest.raises(ma.InputError, match="row's own values") as refusal:
        ma.Grid({"a": [1, 2]}, Format1Condition(f"a IN ({query.format(path)})"))
    assert "secret" not in str(refusal.value)


STOCK = pd.DataFrame({"id": list("pqrst"), "price": [5.0, 1.5, 4.0, 2.0, 9.0]})
SHUFFLED = STOCK.iloc[[3, 0, 4, 2, 1]]


def allowed(space, among):
    rows = space.top(Weights(np.ones((1, 1))), 5, among).index[0]
    return space.decode(np.sort(rows[rows >= 0]))


@pytest.mark.parametrize(
    ("source", "masked"),
    [
        (STOCK, SHUFFLED),
        (SHUFFLED, SHUFFLED),
        (STOCK.iloc[1:], STOCK.iloc[1:].sort_values("price")),
        (STOCK.iloc[1:], STOCK.iloc[1:].reset_index()),
        (STOCK.to_dict("list"), SHUFFLED.set_index("id")),
        (STOCK.to_dict("list"), STOCK.convert_dtypes()),
    ],
)
def test_a_pandas_mask_is_aligned_by_its_index(source, masked):
    assert sorted(allowed(ma.Catalogue(source), masked["price"] < 3)) == ["q", "s"]


def test_a_pandas_mask_with_two_readings_is_refused():
    for space, masked in (
        (ma.Catalogue(SHUFFLED), STOCK),
        (ma.Catalogue(STOCK.to_dict("list")), SHUFFLED),
        (ma.Grid({"price": STOCK["price"]}), SHUFFLED),
    ):
        with pytest.raises(ma.InputError, match="to_numpy"):
            allowed(space, masked["price"] < 3)


def test_what_rounding_leaves_of_zero_names_the_level_zero():
    grid = ma.Grid({"a": [0.1, 0, 0.2], "tiny": [0, 1e-18, 1]})
    typed = [{"a": a, "tiny": 0} for a in (0, 5e-17, 0.3 - 0.2 - 0.1)]
    assert grid.encode(typed).index.tolist() == [3, 3, 3]
    for action in ({"a": 1e-9, "tiny": 0}, {"a": 0, "tiny": 2e-18}):
        assert grid.encode([action]).index.tolist() == [-1]


def test_columns_whose_indexes_disagree_are_refused_and_nothing_is_learnt(tmp_path):
    logged = pd.DataFrame({"action": [0, 1, 2], "reward": [3.0, 1.0, 2.0]})
    shuffled = logged.sort_values("reward")
    bandit = ma.Bandit(ma.Catalogue(np.eye(3)), seed=0)
    with pytest.raises(ma.InputError, match="same pandas index in different orders"):
        bandit.observe_many(logged.action, shuffled.reward)
    bandit.observe_many(shuffled.action, shuffled.reward)
    bandit.observe_many(logged.action, pd.Series([3.0, 1.0, 2.0], index=[7, 8, 9]))
    assert bandit.log.results == 6
    with ma.Campaign.create(tmp_path / "c.db", ma.Catalogue(np.eye(3)), seed=0) as campaign:
        ids = pd.Series([campaign.choose().id for _ in range(3)])
        with pytest.raises(ma.InputError, match="same pandas index in different orders"):
            campaign.observe_many(ids, shuffled.reward)
        assert campaign.observe_many(ids, logged.reward) == ["recorded"] * 3
