"""`explain` finds what matters, in every kind of space."""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import manyarms as ma
from manyarms.bandit.shares import Functions, variances
from manyarms.errors import InputError, UnsupportedError
from manyarms.scores.weights import Weights

LEVELS = {"ligand": [*"abcd"], "base": [*"xyz"], "temp": [20, 40, 60], "flask": [*"pq"]}
TABLE = pl.DataFrame([*itertools.product(*LEVELS.values())], [*LEVELS], orient="row")
LIGAND = TABLE["ligand"].replace_strict({"a": 9.0, "b": 3.0, "c": -3.0, "d": -9.0}).to_numpy()
YIELD = 40 + LIGAND + 0.2 * TABLE["temp"].to_numpy()
EXACT = ma.Linear(1e3, 1e-3)


def taught(space, reward, count, model=None, **options):
    bandit = ma.Bandit(space, model, seed=0, **options)
    rows = space.offered().sample(count)
    actions = space.decode(rows.numbers if space.schema.size is None else rows.index)
    bandit.observe_many(actions, [*map(reward, actions)])
    return bandit


def shares(bandit, **options):
    return dict(bandit.explain(**options).rows())


def test_an_interaction_is_split_evenly():
    space = ma.Grid({name: [-1, 1] for name in "abcde"})

    def function(numbers):
        a, b, c, d, _ = numbers
        return (a + 3**0.5 * b * c * d)[None]

    found = variances(
        Functions([Weights(np.eye(5))], function), space.offered().whole(), space.schema
    )[0]
    # Each is a mean of 4,096 terms, whose standard deviation is at most 4.3.
    np.testing.assert_allclose(found, [1, 1, 1, 1, 0], atol=4 * 4.3 / 64)


@pytest.mark.parametrize("kind", ["default", "context", "related task", "logistic"])
def test_many_columns_get_the_shares_that_swapping_each_in_turn_gives(kind, monkeypatch):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(150, 530))
    numbers[:, 1], numbers[:, 2] = rng.integers(3, size=150), numbers[:, 3] + numbers[:, 2] / 4
    rewards, rows = numbers[:, :3].sum(axis=1) + numbers[:, 4] ** 2, np.arange(150)
    model = ma.Logistic(0.1) if kind == "logistic" else None
    bandit, context = ma.Bandit(ma.Catalogue(numbers), model, seed=0), None
    if kind == "related task":
        bandit.observe_many(rows, rewards, tasks="other")
    if kind == "context":
        contexts, context = rng.normal(size=(150, 1)), [1.0]
        bandit.observe_many(rows, rewards * (1 + contexts[:, 0]), contexts=contexts)
    else:
        bandit.observe_many(rows, rewards if model is None else 1.0 * (rewards > 2))
    # Own effects of made-up rows are noise in the doubt, which only one way has.
    monkeypatch.setattr("manyarms.bandit.explaining._DISCOUNT", 0.0)
    monkeypatch.setattr("manyarms.bandit.shares._SWAPS", 0)
    monkeypatch.setattr("manyarms.bandit.shares._FEWEST_PAIRS", 8)
    at_once = shares(bandit, context=context)
    monkeypatch.setattr("manyarms.bandit.shares._MOST_SWAPPED_IN_TURN", 1000)
    assert at_once == pytest.approx(shares(bandit, context=context), abs=1e-9)
    assert sum(at_once.values()) == pytest.approx(1)


@pytest.mark.parametrize("model", [None, EXACT])
def test_shares_effects_and_the_pair_match_the_table(model):
    bandit = taught(ma.Catalogue(TABLE), YIELD.__getitem__, 72, model)
    found = shares(bandit)
    assert [*found][:2] == ["ligand", "temp"]
    assert sum(found.values()) == pytest.approx(1)
    assert found["ligand"] == pytest.approx(LIGAND.var() / YIELD.var(), abs=0.03)
    effects = bandit.explain("level").filter(factor="ligand")
    assert effects["level"].to_list() == [*"abcd"]
    np.testing.assert_allclose(effects["effect"], [9, 3, -3, -9], atol=0.3)
    assert (effects["low"] < effects["high"]).all()
    pair = bandit.explain("pair")
    assert (len(pair), pair.row(0)[:4]) == (12, ("ligand", "a", "temp", "20"))
    assert pair["mean"][0] == pytest.approx(53, abs=0.3)


def test_asking_changes_nothing():
    asked, other = (taught(ma.Catalogue(TABLE), YIELD.__getitem__, 20) for _ in range(2))
    assert asked.explain("level").equals(asked.explain("level"))
    assert asked.choose_many(5) == other.choose_many(5)


def test_with_no_results_nothing_is_explained():
    bandit = ma.Bandit(ma.Grid(LEVELS))
    assert shares(bandit) == dict.fromkeys(["temp", "ligand", "base", "flask"], 0)
    assert bandit.explain("pair").is_empty()


def test_refusals():
    with pytest.raises(UnsupportedError, match="no columns"):
        ma.Bandit(ma.Catalogue(["a", "b"])).explain()
    with pytest.raises(InputError, match="by must be"):
        ma.Bandit(ma.Grid(LEVELS)).explain("yield")


def test_the_total_of_a_mixture_is_no_effect():
    parts = {name: ma.Range(0, 100) for name in "abc"}
    space = ma.Grid(parts | {"temp": ma.Range(20, 80)}, "a + b + c = 100")
    # With no constant, the line gives every part a weight of about 50.
    found = shares(taught(space, lambda it: 5000 + it["a"], 40, EXACT))
    assert found == pytest.approx({"a": 4 / 6, "b": 1 / 6, "c": 1 / 6, "temp": 0}, abs=0.04)


def test_copies_of_a_column_count_once_between_them():
    x, y = np.random.default_rng(0).standard_normal((2, 500))
    space = ma.Catalogue(np.column_stack([y, x, x, x, x]))
    assert shares(taught(space, (x + y).__getitem__, 60, EXACT)).popitem()[1] == pytest.approx(
        1 / 8, abs=0.03
    )


def test_a_box_and_a_grid_too_large_to_list():
    box = taught(ma.Box([0] * 3, [1] * 3), lambda it: np.sin(6 * it[1]), 60)
    assert box.explain()["share"][0] > 0.9
    assert box.explain()["factor"][0] == box.space.schema.number_names[1]
    grid = ma.Grid({f"x{at}": ma.Range(0, 1) for at in range(20)})
    bandit = taught(grid, lambda it: 3 * it["x7"] + it["x2"], 80)
    assert [*shares(bandit)][:2] == ["x7", "x2"]
    assert len(bandit.explain("level").filter(factor="x7")) == 6


def test_hundreds_of_columns():
    rows = np.random.default_rng(0).standard_normal((600, 200))
    bandit = taught(ma.Catalogue(rows), (2 * rows[:, 150] + rows[:, 3]).__getitem__, 400, EXACT)
    names = bandit.space.schema.number_names
    assert [*shares(bandit)][:2] == [names[150], names[3]]


def test_sparse_columns_are_one_factor():
    matrix = sparse.random_array((100, 30), density=0.2, random_state=0, format="csr")
    bandit = taught(ma.Catalogue(matrix), matrix.sum(axis=1).__getitem__, 50, EXACT)
    assert [*shares(bandit).values()] == [1]
    assert bandit.explain("level").is_empty()


def test_a_molecule_beside_another_factor():
    pytest.importorskip("rdkit")
    smiles = [f"{'C' * n}{end}" for n in range(2, 22) for end in ("O", "N", "Cl", "c1ccccc1")]
    dose = np.random.default_rng(0).integers(3, size=len(smiles))
    space = ma.Catalogue(pl.DataFrame({"smiles": smiles, "dose": dose}))
    found = shares(taught(space, lambda row: float("N" in smiles[row]) + row / 100, 60))
    assert [*found] == ["smiles", "dose"]
    assert found["dose"] < 0.05


def test_each_outcome_is_explained_apart():
    bandit = ma.Bandit(ma.Catalogue(TABLE), goals=["max yield", "min waste"], seed=0)
    bandit.observe_many(range(72), {"yield": YIELD, "waste": 3.0 * (TABLE["base"] == "y") + 1})
    first = bandit.explain().unique("outcome", keep="first", maintain_order=True)
    assert first["outcome", "factor"].rows() == [("yield", "ligand"), ("waste", "base")]
    assert bandit.explain("level", outcome="waste")["level"][2] == "y"  # the worst comes last


def test_in_a_context():
    rng, rows = np.random.default_rng(0), np.random.default_rng(1).standard_normal((40, 2))
    bandit = ma.Bandit(ma.Catalogue(rows), seed=0)
    actions, sides = rng.integers(40, size=600), rng.integers(2, size=600)
    bandit.observe_many(
        actions, rows[actions, sides], contexts=[{"side": "lr"[it]} for it in sides]
    )
    firsts = [bandit.explain(context={"side": side})["factor"][0] for side in "lr"]
    assert firsts == [*bandit.space.schema.number_names]


def test_a_model_that_is_a_table_of_rewards():
    model = ma.Finite(np.array([YIELD, YIELD[::-1]]), noise_sd=1.0)
    found = shares(taught(ma.Catalogue(TABLE), YIELD.__getitem__, 10, model))
    assert found["ligand"] == pytest.approx(LIGAND.var() / YIELD.var())


def test_intervals_hold_their_level():
    """With the truth drawn from the model's own prior, the count of misses is binomial."""
    rng, space = np.random.default_rng(0), ma.Grid({"a": [*"xy"], "b": [*"pqr"]})
    actions, misses = space.decode(np.arange(6)), []
    for seed in range(300):
        means = np.add.outer(rng.standard_normal(2), rng.standard_normal(3))
        bandit = ma.Bandit(space, ma.Linear(1.0, 1.0), seed=seed)
        truth = [means["xy".index(it["a"]), "pqr".index(it["b"])] for it in actions]
        bandit.observe_many(actions, truth + rng.standard_normal(6))
        effect, low, high = bandit.explain("level").filter(level="x").row(0)[2:]
        error = means[0].mean() - means.mean() - effect
        misses.append(error / (high - effect) if error > 0 else error / (low - effect))
    tolerance = 3.3 * (0.9 * 0.1 / 300) ** 0.5
    assert abs(np.mean(np.array(misses) <= 1) - 0.9) < tolerance
    assert abs(np.mean(np.array(misses) <= 0.61) - 0.9) > tolerance  # one standard deviation


def test_a_campaign(tmp_path):
    bandit = taught(ma.Catalogue(TABLE), YIELD.__getitem__, 30)
    ma.save(bandit, tmp_path / "a.db")
    with ma.Campaign.open(tmp_path / "a.db") as campaign:
        assert campaign.explain("level").equals(bandit.explain("level"))
