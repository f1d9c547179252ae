"""Choices under goals and limits, on every kind of space and under every rule."""

import itertools

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.rules import front

TWO = ["max a", "max b"]
LEVELS = np.linspace(0, 1, 11).round(1).tolist()
RANGES = {"x": ma.Range(0, 1), "y": ma.Range(0, 1)}
SPACES = {
    "large catalogue": lambda: ma.Catalogue(np.random.default_rng(0).random((20_000, 2))),
    "unlisted grid": lambda: ma.Grid(dict.fromkeys("xyuvwst", LEVELS)),
    "ranges": lambda: ma.Grid(RANGES | {"kind": ["p", "q"]}),
    "mixture": lambda: ma.Grid(RANGES | {"z": ma.Range(0, 2)}, "x + y + z = 2"),
    "box": lambda: ma.Box([0, 0], [1, 1]),
}


def outcomes(bandit, actions):
    """`a` and `b` trade off along x, and both are best at y = 0.7."""
    x, y = bandit.space.encode(actions).numbers[:, :2].T
    return {"a": x - 2 * (y - 0.7) ** 2, "b": 1 - x**2 - 2 * (y - 0.7) ** 2}


def play(bandit, batches, size, **options):
    for _ in range(batches):
        actions = bandit.choose_many(size, **options)
        results = outcomes(bandit, actions)
        bandit.observe_many(actions, {name: results[name] for name in bandit.outcomes})
    return actions


@pytest.mark.parametrize("goals", [2, 3, 5])
def test_the_front_and_its_hypervolume_match_their_definitions(goals):
    rng = np.random.default_rng(goals)
    points = rng.integers(1, 7, (30, goals)) / 6
    beaten = [any((it >= point).all() and (it > point).any() for it in points) for point in points]
    assert (~front.on_front(points)).tolist() == beaten
    cells = np.array([*itertools.product(np.arange(0.5, 6) / 6, repeat=goals)])
    volume = (points[:4] >= cells[:, None]).all(axis=2).any(axis=1).mean()
    ways = front.even_directions(4096, goals)
    some, whole = (front.volumes(it, ways).max(axis=1) for it in (points[:4], np.ones((1, goals))))
    assert some.sum() / whole.sum() == pytest.approx(volume, rel=0.03)


@pytest.mark.parametrize("kind", SPACES)
def test_a_batch_spreads_along_the_front(kind):
    bandit = ma.Bandit(SPACES[kind](), goals=TWO, once=kind != "box", seed=0)
    batch = play(bandit, 5, 6)
    for actions in (batch, bandit.best(6)["action"].to_list()):
        x, y = bandit.space.encode(actions).numbers[:, :2].T
        assert np.ptp(x) > 0.4 and np.median(np.abs(y - 0.7)) < 0.11


@pytest.mark.parametrize("kind", ["large catalogue", "ranges"])
@pytest.mark.parametrize("once", [True, False])
def test_a_target_is_hit_within_a_limit(kind, once):
    space = SPACES[kind]()
    bandit = ma.Bandit(space, goals="target a 0.3", limits="b >= 0.85", once=once, seed=0)
    play(bandit, 6, 5)
    truth = outcomes(bandit, bandit.best()["action"].to_list())
    assert truth["a"][0] == pytest.approx(0.3, abs=0.02) and truth["b"][0] >= 0.845


def test_a_limit_that_no_result_has_met_draws_the_batch_towards_it():
    space = ma.Grid({"x": LEVELS, "y": LEVELS})
    bandit = ma.Bandit(space, goals="max a", limits="b >= 50", once=True, seed=0)
    far = [{"x": x, "y": y} for x in (0.6, 0.8, 1.0) for y in (0.3, 0.7, 1.0)]
    bandit.observe_many(far, outcomes(bandit, far))
    assert max(action["x"] for action in bandit.choose_many(3)) <= 0.3
    assert bandit.best()["chance_within_limits"][0] == 0


def test_a_limit_waits_for_its_outcomes_first_result():
    space = ma.Grid({"x": LEVELS, "y": LEVELS})
    bandit = ma.Bandit(space, goals="max a", limits="purity >= 90", once=True, seed=0)
    tried = space.decode(np.arange(0, 121, 4))
    bandit.observe_many(tried, {"a": outcomes(bandit, tried)["a"]})
    assert min(action["x"] for action in bandit.choose_many(3)) >= 0.8
    assert bandit.best()["chance_within_limits"][0] is None


def test_pending_actions_count_as_placed():
    bandit = ma.Bandit(SPACES["ranges"](), goals=TWO, once=True, seed=0)
    play(bandit, 2, 6)
    x = sorted(bandit.choose()["x"] for _ in range(4))
    assert np.ptp(x) > 0.3


@pytest.mark.parametrize("model", [None, ma.Linear(1, 0.1)], ids=["default", "Linear"])
@pytest.mark.parametrize("goals", [TWO, "max a - x"], ids=["two", "one"])
@pytest.mark.parametrize(
    "rule", [ma.rules.Thompson(), ma.rules.Thompson(0.5), ma.rules.Greedy(), ma.rules.UpperBound()]
)
def test_every_rule_learns_to_keep_to_a_limit(rule, goals, model):
    space = ma.Grid({"x": LEVELS, "y": LEVELS, "one": [1]})
    bandit = ma.Bandit(space, model, rule=rule, goals=goals, limits="c < 0.42", seed=0)
    known = space.decode(np.arange(0, 121, 3))
    results = outcomes(bandit, known) | {"c": [action["y"] for action in known]}
    bandit.observe_many(known, {name: results[name] for name in bandit.outcomes})
    chosen = [action["y"] for action in bandit.choose_many(20)]
    assert 0.3 <= np.median(chosen) <= 0.4


def test_clicks_times_price_follow_the_context_and_fill_slates():
    items = pl.DataFrame({"id": [*"abcd"], "price": [1.0, 2.0, 10.0, 3.0], "kind": [*"pqrs"]})
    rates = {"young": [0.9, 0.7, 0.02, 0.1], "old": [0.9, 0.7, 0.5, 0.1]}
    bandit = ma.Bandit(ma.Catalogue(items, features="kind"), goals="max click * price", seed=0)
    rng = np.random.default_rng(0)
    ages, shown = rng.choice([*rates], 1500), rng.integers(4, size=1500)
    clicks = rng.random(1500) < [rates[age][item] for age, item in zip(ages, shown, strict=True)]
    bandit.observe_many(items["id"][shown], clicks, contexts=[{"age": age} for age in ages])
    young, old = {"age": "young"}, {"age": "old"}
    assert bandit.choose_many(2, context=[young, old]) == ["b", "c"]
    assert bandit.choose_slate(2, context=old) == ["c", "b"]
    assert bandit.best(context=old)["mean"][0] == pytest.approx(5, abs=1)
    assert bandit.decide(2, slate=True, context=old).propensities is not None


def test_rehearsals_have_the_law_of_the_choices():
    space, count = ma.Catalogue({"id": [*"abc"], "price": [1.0, 2.0, 4.0]}, features=[]), 2000
    bandit = ma.Bandit(space, ma.Linear(1, 1), goals="max y * price", limits="z < 0", seed=0)
    bandit.observe_many([*"abc"], {"y": [3, 1, 0], "z": [-1, -1, 1]})
    shares = np.bincount(space.encode(bandit.choose_many(count)).index, minlength=3) / count
    bound = 4.5 * np.sqrt(2 * shares * (1 - shares) / count)
    assert np.all(np.abs(np.bincount(bandit.rehearse(count)[:, 0]) / count - shares) < bound)
    bandit.observe("a", {"z": 2})  # another law must be told apart
    assert np.any(np.abs(np.bincount(bandit.rehearse(count)[:, 0]) / count - shares) > bound)


def test_a_grids_factors_and_descriptors_are_known():
    ligands = pl.DataFrame({"ligand": [*"ABCD"], "cost": [1, 2, 8, 16], "size": [4, 3, 2, 1]})
    bases = pl.DataFrame({"base": [*"KL"], "cost": [1.0, 3.0]})
    space = ma.Grid(RANGES | {"ligand": ligands, "base": bases})
    with pytest.raises(ValueError, match=r"ligand\.cost, base\.cost"):
        ma.Bandit(space, goals=["max a", "min cost"])
    goals, limits = ["max a", "min x * size"], ["ligand.cost + base.cost <= 4", "x + y < 0.9"]
    bandit = ma.Bandit(space, goals=goals, limits=limits, once=True, seed=0)
    for action in play(bandit, 2, 8) + bandit.best()["action"].to_list():
        assert action["ligand"] + action["base"] in ("AK", "AL", "BK")
        assert action["x"] + action["y"] < 0.9
    frame = bandit.predict({"x": 0.123456, "y": 3, "ligand": "C", "base": "K"})
    assert frame.row(0, named=True)["x * size"] == pytest.approx(0.123456 * 2)


@pytest.mark.parametrize("kind", ["unlisted grid", "ranges", "mixture"])
@pytest.mark.parametrize("goals", ["max a", TWO], ids=["one", "two"])
def test_a_batch_on_a_grid_shares_a_value(kind, goals):
    bandit = ma.Bandit(SPACES[kind](), goals=goals, once=True, seed=0)
    play(bandit, 2, 8)
    batch = bandit.choose_many(5, same="y")
    assert len({action["y"] for action in batch}) == 1 and len({*map(str, batch)}) == 5
    assert abs(batch[0]["y"] - 0.7) < 0.35


def test_a_grids_value_with_too_few_rows_is_passed_over():
    space = ma.Grid({"x": LEVELS, "y": LEVELS}, "x <= y")
    bandit = ma.Bandit(space, goals="min a", once=True, seed=0)
    assert {action["y"] for action in bandit.choose_many(11, same="y")} == {1.0}
    with pytest.raises(ValueError, match="no value of y"):
        bandit.choose_many(11, same="y")
