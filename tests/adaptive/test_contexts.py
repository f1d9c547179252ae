"""Adaptive with contexts, on items that can be counted."""

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.protocols import Spread

PLACES = np.array(["north", "south", "east"])


def named(count, **options):
    return ma.Bandit(ma.Catalogue(list(range(count))), seed=0, **options)


def test_rare_clicks_teach_each_context_its_best_item():
    rates = np.full((3, 10), 0.004)
    rates[[0, 1, 2], [2, 5, 7]] = 0.014
    bandit, rng = named(10, model=ma.Adaptive(binary=True)), np.random.default_rng(0)
    for _ in range(60):
        places = rng.integers(3, size=1000)
        contexts = [{"place": place} for place in PLACES[places].tolist()]
        items = np.array(bandit.choose_many(1000, context=contexts))
        bandit.observe_many(items, rng.random(1000) < rates[places, items], contexts=contexts)
    assert (items == rates.argmax(axis=1)[places]).mean() > 0.8
    for place, best in zip(PLACES.tolist(), (2, 5, 7), strict=True):
        row = bandit.best(context={"place": place}).row(0)
        assert row[0] == best
        assert row[1] == pytest.approx(0.014, rel=0.25)


def test_it_starts_from_a_shops_log(real_data):
    log = pl.read_csv(real_data / "fashion_random.csv")
    items = ma.Catalogue(real_data / "fashion_items.csv", id="item_id")
    users = log.select(pl.col("^user_feature.*$"))
    bandit = ma.Bandit(items, ma.Adaptive(binary=True), seed=0)
    ids = items.decode(log["item_id"].to_numpy())
    bandit.observe_many(ids, log["click"], contexts=users, slots=log["position"] - 1)
    user = users.row(0, named=True)
    rates = bandit.predict(items.decode(np.arange(34)), context=user)["mean"]
    assert rates.mean() == pytest.approx(log["click"].mean(), rel=0.6)
    assert len(set(bandit.choose_slate(3, context=user))) == 3


def test_a_slots_effect_is_not_credited_to_the_items_shown_there():
    rng = np.random.default_rng(0)
    items = rng.integers(2, size=2000)
    # The worse item, 0, is nearly always given the better slot.
    slots = np.where(rng.random(2000) < 0.95, items, 1 - items)
    bandit = named(2)
    bandit.observe_many(items, 0.3 * items - slots + 0.3 * rng.normal(size=2000), slots=slots)
    assert bandit.best()["action"][0] == 1


@pytest.mark.parametrize("count", [4000, 70_000])
def test_variances_are_learnt_and_intervals_cover_even_from_a_sorted_log(count):
    rng = np.random.default_rng(0)
    means = 0.5 * rng.normal(size=200) + 0.6 * rng.normal(size=(3, 200))
    items, places = np.sort(rng.integers(200, size=count)), rng.integers(3, size=count)
    bandit, contexts = named(200), [{"place": place} for place in PLACES[places].tolist()]
    bandit.observe_many(items, means[places, items] + rng.normal(size=count), contexts=contexts)
    bandit.add([200])
    outlook, north = bandit.engine.outlook({"place": "north"})
    posterior = outlook.posterior
    untried = posterior.variance(bandit.space.encode([200]), north, Spread(1, 1, 1, 1, 1))[0]
    unit = np.diff(posterior.to_reward(np.array([0.0, 1.0])))[0]
    learnt = untried * unit**2, posterior.experience().reward_noise
    np.testing.assert_allclose(learnt, [0.25 + 0.36, 1], rtol=0.4)
    _, low, high = bandit.predict(range(200), context={"place": "north"})[:, 1:].to_numpy().T
    assert 0.85 < np.mean((low <= means[0]) & (means[0] <= high)) < 0.99


def test_new_categories_and_items_keep_what_was_learnt():
    bandit = named(5)
    bandit.observe_many([0, 1, 2, 3, 4] * 20, [0, 0, 1, 0, 0] * 20, contexts={"place": "north"})

    def predicted(place):
        return bandit.predict(range(5), context={"place": place})[:, 1:].to_numpy()

    known, unmet = predicted("north"), predicted("mars")
    assert unmet[:, 0].argmax() == 2
    assert (unmet[:, 2] - unmet[:, 1] > known[:, 2] - known[:, 1]).all()
    bandit.add(list(range(5, 100)))
    np.testing.assert_allclose(predicted("north"), known, atol=0.01)
    bandit.observe_many([99] * 60, [5] * 60, contexts=[{"place": f"p{i}"} for i in range(60)])
    np.testing.assert_allclose(predicted("north")[:, 0], known[:, 0], atol=0.05)
    assert bandit.predict([99], context={"place": "p7"})["mean"][0] == pytest.approx(5, abs=0.1)


def test_a_batch_with_a_context_each_is_the_same_as_single_choices():
    contexts = [{"x": float(turn), "place": "ab"[turn % 2]} for turn in range(30)]
    batch, single = named(20), named(20)
    for bandit in (batch, single):
        bandit.observe_many([*range(15)] * 2, np.sin(range(30)), contexts=contexts)
    assert batch.choose_many(30, context=contexts) == [single.choose(context=c) for c in contexts]


def test_a_belief_is_one_world_in_every_context():
    bandit = named(4)
    bandit.observe_many([0, 1, 2], [1, 0, 2], contexts=[[0.0], [1.0], [2.0]])
    worlds = [bandit.sample(range(4), 50, context=[x]) for x in (1.5, 1.501)]
    np.testing.assert_allclose(*worlds, atol=0.01)


@pytest.mark.parametrize("shape", ["catalogue", "grid"])
def test_a_level_can_suit_one_context_and_a_number_can_peak_inside(shape):
    levels = {"colour": ["red", "blue"], "size": [*range(9)]}
    rows = [{"colour": colour, "size": size} for colour in levels["colour"] for size in range(9)]
    space = ma.Grid(levels) if shape == "grid" else ma.Catalogue(pl.DataFrame(rows))
    bandit, rng = ma.Bandit(space, seed=0), np.random.default_rng(0)
    for _ in range(20):
        contexts = [{"likes": likes} for likes in levels["colour"]] * 10
        actions = bandit.choose_many(20, context=contexts)
        shown = actions if shape == "grid" else [rows[action] for action in actions]
        means = [
            (row["colour"] == context["likes"]) - (row["size"] - 5) ** 2 / 4
            for row, context in zip(shown, contexts, strict=True)
        ]
        bandit.observe_many(actions, means + 0.2 * rng.normal(size=20), contexts=contexts)
    assert np.mean(means) > 0.9


def test_a_grid_too_large_to_list_is_searched_by_its_effects():
    grid = ma.Grid({f"f{factor}": [*"abcdefghij"] for factor in range(10)})
    bandit, contexts = ma.Bandit(grid, seed=0), [{"wants": "a"}, {"wants": "b"}] * 50
    for _ in range(6):
        actions = bandit.choose_many(100, context=contexts)
        hits = [a["f3"] == c["wants"] for a, c in zip(actions, contexts, strict=True)]
        bandit.observe_many(actions, hits, contexts=contexts)
    assert np.mean(hits) > 0.9


def test_memory_is_linear_in_the_items_whatever_the_users():
    bandit = named(50_000)
    bandit.observe(7, 1.0, context={"place": "north", "x": 1.0})
    users = [{"place": str(user), "x": 0.0} for user in range(1000)]
    bandit.observe_many([0] * 1000, [0.0] * 1000, contexts=users)
    assert sum(array.nbytes for array in bandit.state().values()) < 250 * 50_000
    assert bandit.choose(context=users[0]) < 50_000


def test_one_pair_of_many_columns_is_found_among_changing_candidates():
    rng = np.random.default_rng(0)
    items = rng.normal(size=(3000, 20))
    bandit, earned = ma.Bandit(ma.Catalogue(items), seed=0), []
    for _ in range(100):
        contexts, among = rng.normal(size=(30, 20)), rng.choice(3000, 10, replace=False)
        chosen = bandit.choose_many(30, context=contexts, among=among)
        means = 0.2 * contexts[:, :1] * items[[*chosen, *among], 3]
        bandit.observe_many(chosen, rng.normal(means.diagonal()), contexts=contexts)
        earned.append([means.diagonal().sum(), means[:, 30:].max(axis=1).sum()])
    ours, best = np.sum(earned[60:], axis=0)
    assert ours > 0.85 * best


@pytest.mark.parametrize("when", [50, 700])
def test_one_wild_reward_does_not_hide_the_context_from_a_few_arms(when):
    bandit, rng, right = named(4), np.random.default_rng(0), []
    for turn, x in enumerate(rng.normal(size=when + 500).tolist()):
        arm = bandit.choose(context={"x": x})
        right.append((arm % 2 == 0) == (x > 0))
        bandit.observe(arm, -1e9 if turn == when else rng.normal(right[-1], 0.1), context={"x": x})
    assert np.mean(right[-200:]) > 0.85
