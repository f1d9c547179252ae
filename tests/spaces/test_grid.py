import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyarms import Bandit, Grid, Linear
from manyarms.errors import ExhaustedError, InputError, LimitError, UnknownError
from manyarms.protocols import RowSet
from manyarms.scores.lookups import Lookups
from manyarms.scores.weights import Weights
from manyarms.spaces.additive import rank_additive
from manyarms.spaces.climbing import climb

FACTORS = {"ligand": ["a", "b", "c"], "temp": [60, 20, 40.5, 80], "dry": [True, False], "n": [1, 2]}
COMBINATIONS = [
    dict(zip(FACTORS, levels, strict=True)) for levels in itertools.product(*FACTORS.values())
]
CONDITIONS = {
    None: lambda a: True,
    "temp < 70": lambda a: a["temp"] < 70,
    "(ligand <> 'a' OR temp > 30) AND n = 2": lambda a: (
        (a["ligand"] != "a" or a["temp"] > 30) and a["n"] == 2
    ),
    "temp * n <= 81 AND (dry OR n = 1)": lambda a: (
        a["temp"] * a["n"] <= 81 and (a["dry"] or a["n"] == 1)
    ),
}


def trillion(where=None, levels=range(10)):
    return Grid({f"f{factor}": levels for factor in range(12)}, where)


def chain(rng, factors, levels, draws):
    """Interactions between neighbouring factors, whose optimum dynamic programming finds."""
    tables = tuple(rng.normal(size=(levels, levels, draws)) for _ in range(factors - 1))
    best = np.zeros((levels, draws))
    for table in tables:
        best = (best[:, None] + table).max(axis=0)
    terms = tuple((factor, factor + 1) for factor in range(factors - 1))
    return Lookups(np.empty((draws, 0)), terms, tables), best.max(axis=0)


def test_rows_are_numbered_in_product_order():
    grid = Grid(FACTORS)
    assert grid.decode(np.arange(48)) == COMBINATIONS
    rows = grid.encode(COMBINATIONS)
    assert rows.index.tolist() == list(range(48))
    assert rows.numbers.tolist() == [[a["temp"], a["n"]] for a in COMBINATIONS]
    assert (grid.schema.number_names, grid.schema.levels) == (("temp", "n"), (3, 2))
    assert np.array_equal(grid.schema.sample().codes, rows.codes)
    for frame in (pl.DataFrame(COMBINATIONS), pd.DataFrame(COMBINATIONS)):
        assert grid.encode(frame).index.tolist() == list(range(48))


@given(
    st.lists(st.integers(-2, 2), min_size=7, max_size=7),
    st.sampled_from(list(CONDITIONS)),
    st.sets(st.integers(0, 47)),
    st.integers(1, 50),
)
def test_every_exact_search_matches_a_sort(weights, where, barred, k):
    grid = Grid(FACTORS, where)
    scores = Lookups.main_effects(np.array([weights], float), 2, (3, 2))
    values = scores.values(grid.encode(COMBINATIONS))[0]
    allowed = [r for r in range(48) if CONDITIONS[where](COMBINATIONS[r]) and r not in barred]
    wanted = (sorted(allowed, key=lambda row: -values[row]) + [-1] * k)[:k]
    merged = rank_additive(scores, grid._region, k, RowSet(barred))
    mask = np.array([CONDITIONS[where](action) for action in COMBINATIONS])
    for found in (
        merged,
        grid.top(scores, k, barred=RowSet(barred)),
        grid.top(scores, k, COMBINATIONS[::-1] * 2, RowSet(barred)),
        Grid(FACTORS).top(scores, k, where, RowSet(barred)),
        Grid(FACTORS).top(scores, k, mask, RowSet(barred)),
    ):
        assert found.exact
        assert found.index[0].tolist() == wanted
        assert found.values[0].tolist() == [values[r] if r >= 0 else -np.inf for r in wanted]


def test_a_trillion_rows_rank_exactly_past_barred_rows():
    grid = trillion()
    score = Weights(10.0 ** np.arange(11, -1, -1)[None])  # a row's score is its number
    barred = RowSet(range(10**12 - 700, 10**12))
    found = grid.top(score, 3, barred=barred)
    assert found.exact
    assert found.index.tolist() == [[10**12 - 701, 10**12 - 702, 10**12 - 703]]


@pytest.mark.parametrize(
    "where",
    [
        "f0 < 5 AND f1 + f2 <= 10 AND f11 <> 9",
        pl.all_horizontal(pl.col("f0") < 5, pl.col("f1") + pl.col("f2") <= 10, pl.col("f11") != 9),
    ],
)
def test_conditions_on_few_factors_stay_exact_on_a_trillion_rows(where):
    score = Weights(10.0 ** np.arange(11, -1, -1)[None])
    for found in (trillion(where).top(score, 2), trillion().top(score, 2, among=where)):
        assert found.exact
        assert found.index.tolist() == [[491_999_999_998, 491_999_999_997]]


@pytest.mark.parametrize("total", [12, 40, 95])
def test_a_fixed_total_over_every_factor_is_searched_locally(total):
    grid = trillion(pl.sum_horizontal(pl.all()) == total)
    weights = np.random.default_rng(total).normal(size=(3, 12))
    found = grid.top(Weights(weights), 4)
    assert not found.exact
    assert all(sum(action.values()) == total for action in grid.decode(found.index.ravel()))
    greedy = np.clip(total - 9 * np.arange(12), 0, 9)
    assert found.values[:, 0] == pytest.approx(-np.sort(-weights) @ greedy)


def test_a_search_that_finds_nothing_does_not_claim_that_nothing_exists():
    with pytest.raises(ExhaustedError, match="more may exist"):
        trillion(pl.max_horizontal(pl.all()) == 200).argmax(np.ones(12))
    with pytest.raises(InputError, match="every combination"):
        trillion(pl.sum_horizontal(pl.all()) == 200)


def test_interactions_are_exact_where_the_rows_can_be_listed():
    scores, best = chain(np.random.default_rng(0), 12, 10, 2)
    fixed = " AND ".join(f"f{factor} IN ('a', 'b')" for factor in range(12))
    found = trillion(fixed, list("abcdefghij")).top(scores)
    small = Grid({f"f{factor}": ["a", "b"] for factor in range(12)})
    assert found.exact
    assert found.values[:, 0] == pytest.approx(scores.values(small.schema.sample()).max(axis=1))
    assert (found.values[:, 0] < best).all()


def test_local_search_says_so_and_comes_close():
    grid = trillion(levels=list("abcdefghij"))
    scores, best = chain(np.random.default_rng(1), 12, 10, 12)
    found = grid.top(scores, 5)
    assert not found.exact
    assert (found.values[:, 0] <= best + 1e-9).all()
    assert (found.values[:, 0] / best).mean() > 0.85
    assert (np.diff(found.values) <= 0).all()
    assert scores.values(grid.rows(found.index[0]))[0] == pytest.approx(found.values[0])
    again = grid.top(scores[:1], 3, barred=RowSet(found.index[0, :2].tolist()))
    assert not set(again.index[0]) & set(found.index[0, :2])
    assert again.values[0, 0] >= found.values[0, 2]


@pytest.mark.parametrize("factors", [5, 12, 20])
@pytest.mark.parametrize("ties", [False, True])
def test_the_ranking_goes_on_past_thousands_of_barred_rows(factors, ties):
    grid = Grid({f"f{factor}": [*"abcdefghij"] for factor in range(factors)})
    weights = np.random.default_rng(0).normal(size=(2, 10 * factors))
    # Only the first five factors have rivals to their best level, so the leaders can be listed.
    weights[:, 50:] -= 100 * (np.arange(10 * factors - 50) % 10 > 0)
    scores = Lookups.main_effects(np.round(weights * 4) if ties else weights, 0, (10,) * factors)
    digits = np.zeros((10**5, factors), np.int32)
    digits[:, :5] = np.indices([10] * 5).reshape(5, -1).T
    layout = grid._region.layout
    rows = layout.rows_of(digits, layout.numbering.index(digits))
    values = scores.values(rows)
    barred = np.argsort(-values[0])[:3000]
    values[:, barred] = -np.inf
    found = grid.top(scores, 4, barred=RowSet(rows.index[barred].tolist()))
    assert found.exact
    assert not np.isin(found.index, rows.index[barred]).any()
    np.testing.assert_allclose(found.values, -np.sort(-values)[:, :4])
    np.testing.assert_allclose(scores.values(grid.rows(found.index[0]))[0], found.values[0])


def test_local_search_finds_an_additive_ranking_with_long_factors():
    grid = Grid({"x": range(5000), "y": range(5000), "z": range(7)})
    score, barred = Weights(np.array([[1.0, -2.7, 0.37]])), RowSet([4999 * 35000 + 6])
    exact = rank_additive(score, grid._region, 20, barred)
    assert np.array_equal(climb(score, grid._region, 20, barred).index, exact.index)


@pytest.mark.parametrize("where", [None, "x + y < 4"])
@pytest.mark.parametrize("weights", [[1, -1], [-1, 0], [0, 0], [2, 1]])
def test_pick_agrees_with_argmax(where, weights):
    grid = Grid({"x": [2, 3, -1], "y": [0.5, 4, -7]}, where)
    row, action = grid.pick(np.array(weights, float))
    assert action == grid.argmax(weights)
    assert (grid.locate(action)[0], grid.locate(action)[1].tolist()) == (row, [*action.values()])


def test_largest_norm_is_exact_when_listed_and_above_otherwise(monkeypatch):
    grid, root = Grid(FACTORS), np.random.default_rng(0).normal(size=(7, 3))
    rows = grid.encode(COMBINATIONS)
    features = np.hstack([rows.numbers, np.eye(3)[rows.codes[:, 0]], np.eye(2)[rows.codes[:, 1]]])
    longest = np.linalg.norm(features @ root, axis=1).max()
    assert grid.largest_norm() == pytest.approx(np.linalg.norm(features, axis=1).max())
    assert grid.largest_norm(root) == pytest.approx(longest)
    monkeypatch.setattr("manyarms.spaces.grid.space._CELLS_FOR_NORMS", 0)
    assert longest <= grid.largest_norm(root) < 1.1 * longest


def test_results_outside_where_are_accepted_and_copies_are_faithful():
    levels = [1, 2, 3]
    grid = Grid({"x": levels}, pl.col("x") < 3)
    levels.append(0)
    assert grid.encode([{"x": 3.0, "note": "extra"}]).index.tolist() == [2]
    assert pickle.loads(pickle.dumps(grid)).argmax([1]) == {"x": 2}
    assert grid.argmax([-1]) == {"x": 1}


@pytest.mark.parametrize(
    ("factors", "where", "error", "words"),
    [
        ({}, None, InputError, "dict of lists"),
        ({"a": []}, None, InputError, "empty"),
        ({"a": "xyz"}, None, InputError, "list of levels"),
        ({"a": [1, 1.0]}, None, InputError, "twice"),
        ({"a": [1, float("nan")]}, None, InputError, r"\[1\] is nan"),
        ({"a": [1, float("inf")]}, None, InputError, "finite"),
        ({"a": range(10**12)}, None, LimitError, "levels"),
        ({str(name): [0, 1] for name in range(101)}, None, LimitError, "factors"),
        ({"a": [1, 2]}, "b > 1", UnknownError, "'b'"),
        ({"a": [1, 2]}, "a > 2", InputError, "every combination"),
        ({"a": [1, 2]}, "a >", InputError, "where: cannot"),
        ({"a": [1, 2]}, "a + 1", InputError, "true or false"),
        ({"a": [1, 2]}, pl.col("a") > pl.col("a").mean(), InputError, "by itself"),
        ({"a": [1, 2]}, len, InputError, "Polars expression"),
    ],
)
def test_bad_grids_are_refused(factors, where, error, words):
    with pytest.raises(error, match=words):
        Grid(factors, where)


@pytest.mark.parametrize(
    ("action", "words"),
    [({"a": "7"}, r"actions\[1\] has a = '7'"), ({"b": 7}, "lacks"), ({"a": [7]}, "levels")],
)
def test_unknown_actions_are_named(action, words):
    with pytest.raises(UnknownError, match=words):
        Grid({"a": [7, "007"]}).encode([{"a": "007"}, action])


@pytest.mark.parametrize("model", [Linear(1.0, 0.1), None], ids=["linear", "adaptive"])
def test_a_bandit_screens_a_trillion_combinations(model, monkeypatch):
    monkeypatch.setattr("manyarms.bandit.summary._CHANCE_DRAWS", 20)
    grid = trillion("f0 <> 'a' AND f1 <> f2", list("abcdefghij"))
    effects = np.random.default_rng(0).normal(size=(12, 10))

    def rewards(actions):
        return effects[np.arange(12), grid.encode(actions).codes].sum(axis=1)

    bandit, tried = Bandit(grid, model, seed=0, once=True), []
    for _ in range(5):
        plate = bandit.choose_many(48)
        bandit.observe_many(plate, rewards(plate))
        tried += plate
    assert len(set(grid.encode(tried).index)) == 240
    assert all(action["f0"] != "a" and action["f1"] != action["f2"] for action in tried)
    assert bandit.choose(among="f5 = 'c'")["f5"] == "c"
    assert rewards(bandit.best(2)["action"].to_list()).min() > 0.7 * effects.max(axis=1).sum()


def test_among_takes_any_mask_and_refuses_other_shapes():
    grid, score = Grid({"a": [1, 2]}), Weights(np.ones((1, 1)))
    for among in ([True, False], pl.Series([True, False]), pd.DataFrame({"a": [1]})):
        assert grid.top(score, among=among).index.tolist() == [[0]]
    for among in ([True], [[1], [1, 2]], 3, np.array(3)):
        with pytest.raises(InputError, match="among"):
            grid.top(score, among=among)


def test_a_condition_on_a_factor_named_like_a_pattern_is_refused():
    with pytest.raises(InputError, match="rename it"):
        Grid({"^a$": [1, 2], "a": [1, 2]}, where=pl.nth(0) > 1)
