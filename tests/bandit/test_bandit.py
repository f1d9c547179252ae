import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.bandit import events

RNG = np.random.default_rng(0)
X = RNG.standard_normal((50, 4))
THETA = RNG.standard_normal(4)
SHOP = pl.DataFrame(
    {
        "sku": ["007", "7", "b", "c"],
        "colour": ["red", "red", "blue", "green"],
        "price": [1.5, 2, 4, 3],
    }
)


def linear(**options):
    return ma.Bandit(ma.Catalogue(X), ma.Linear(1, 1), **{"seed": 1, **options})


def shop(**options):
    return ma.Bandit(ma.Catalogue(SHOP, id="sku"), ma.Linear(1, 1), seed=1, **options)


def play(bandit, rounds):
    actions = []
    for _ in range(rounds):
        actions.append(bandit.choose())
        bandit.observe(actions[-1], X[actions[-1]] @ THETA)
    return actions


def same_state(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("refresh", [1, 2])
def test_it_learns_the_best_action(minimize, refresh):
    bandit = linear(minimize=minimize, refresh=refresh)
    best = (X @ THETA * (-1 if minimize else 1)).argmax()
    assert np.bincount(play(bandit, 600)[-100:]).argmax() == best
    assert bandit.best()["action"].to_list() == [best]


def test_a_seed_repeats_and_leaves_global_state_alone():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert play(linear(), 30) == play(linear(), 30) != play(linear(seed=2), 30)
    unseeded = linear(seed=None)
    assert play(unseeded, 30) == play(linear(seed=unseeded.seed), 30)
    assert np.array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_a_decision_depends_only_on_its_number():
    singly, batched = linear(), linear()
    batched.best(3), batched.progress(0.1), batched.rehearse(9), batched.predict([1])
    expected = [singly.choose() for _ in range(600)]
    assert [batched.choose(among=range(50)), *batched.choose_many(599)] == expected
    assert len(set(expected)) > 10  # each choice of a batch has its own draw


def test_refresh_holds_rewards_back_from_choices_but_not_from_predictions():
    held, blind, told = linear(refresh=3), linear(), linear()
    for bandit in (held, told):
        bandit.observe_many([1, 2], [50.0, -50.0])
    assert held.choose_many(20) == blind.choose_many(20) != told.choose_many(20)
    assert held.predict([1]).equals(told.predict([1]))
    held.observe_many([3, 4], [9.0, 90.0])
    told.observe(3, 9.0)
    assert held.choose_many(20) == told.choose_many(20)


def test_once_skips_pending_observed_and_failed_actions():
    bandit = linear(once=True)
    bandit.observe(0, 1.0)
    bandit.fail(1)
    assert sorted([bandit.choose(), *bandit.choose_many(40), *bandit.choose_many(7)]) == [
        *range(2, 50)
    ]
    with pytest.raises(ValueError, match="0 are eligible"):
        bandit.choose()


def test_a_distinct_batch_is_one_choice_after_another():
    numbers = np.random.default_rng(1).standard_normal((400, 3))
    first, second = (
        ma.Bandit(ma.Catalogue(numbers), ma.Linear(1, 1), seed=0, once=o) for o in (0, 1)
    )
    assert first.choose_many(300, distinct=True) == [second.choose() for _ in range(300)]
    with pytest.raises(ValueError, match="401 actions were asked for, but 400 are"):
        first.choose_many(401, distinct=True)
    assert first.decisions == 300


@pytest.mark.parametrize(
    "among",
    [
        ["b", "c", "b"],
        [False, False, True, True],
        pl.col("price") > 2,
        "colour <> 'red'",
        {"b", "c"},
    ],
)
def test_among(among):
    assert set(shop().choose_many(200, among=among)) == {"b", "c"}
    assert set(shop().choose_many(200, among=among, exclude=["b"])) == {"c"}
    assert set(shop().best(2, among=among)["action"]) == {"b", "c"}
    with pytest.raises(ValueError, match="3 actions were asked for, but 2 are eligible"):
        shop().choose_many(3, distinct=True, among=among)


BAD_CALLS = [
    (lambda b: b.observe(1, float("nan")), ValueError, "reward is nan"),
    (lambda b: b.observe(1, None), ValueError, "reward"),
    (lambda b: b.observe(1, "3"), ValueError, "not text"),
    (lambda b: b.observe(1, 10**400), ValueError, "reward"),
    (lambda b: b.observe(-1, 1.0), LookupError, "-1 is not in the catalogue"),
    (lambda b: b.observe(50, 1.0), LookupError, "0 to 49"),
    (lambda b: b.observe(1.5, 1.0), LookupError, "1.5"),
    (lambda b: b.observe(1, 1.0, trials=0), ValueError, "trials"),
    (lambda b: b.observe(1, 1.0, context=np.ones(2)), ValueError, "without contexts"),
    (lambda b: b.observe_many([1, 2], [1.0, np.inf]), ValueError, r"rewards\[1\] is inf"),
    (lambda b: b.observe_many([1, 99], [1.0, 1.0]), LookupError, "99"),
    (lambda b: b.observe_many([1, 2], [1.0]), ValueError, "2 actions"),
    (lambda b: b.observe_many(X[:2, :3], [1.0, 2.0]), ValueError, "shape"),
    (lambda b: b.choose(among=[]), ValueError, "0 are eligible"),
    (lambda b: b.choose(among=np.zeros(50, bool)), ValueError, "0 are eligible"),
    (lambda b: b.choose(among=np.ones(49, bool)), ValueError, "50 rows"),
    (lambda b: b.choose(among=[0, 1] * 25), ValueError, "make it boolean"),
    (lambda b: b.choose(among=pl.col("nope") > 1), ValueError, "nope"),
    (lambda b: b.choose(among=pl.col("x0")), ValueError, "true-or-false"),
    (lambda b: b.choose_many(-1), ValueError, "n must be"),
    (lambda b: b.choose_many(10**9), ValueError, "limit"),
    (lambda b: b.add(np.ones((2, 5))), ValueError, "shape"),
    (lambda b: b.add([[1, 2, 3, np.nan]]), ValueError, "nan"),
    (lambda b: b.edit([1, 2], np.ones((1, 4))), ValueError, "1 rows, for 2"),
    (lambda b: b.remove([1, 77]), LookupError, "77"),
    (lambda b: b.progress(confidence=95), ValueError, "between 0 and 1"),
]


@pytest.mark.parametrize(("call", "kind", "message"), BAD_CALLS)
def test_bad_input_is_named_and_changes_nothing(call, kind, message):
    bandit = linear()
    play(bandit, 3)
    before = bandit.state()
    with pytest.raises(kind, match=message):
        call(bandit)
    assert same_state(bandit.state(), before)
    assert len(bandit.log) == 6


def test_smallest_shapes():
    bandit = ma.Bandit(ma.Catalogue([[2]]), ma.Linear(1, 1))
    assert [bandit.choose_many(n) for n in range(3)] == [[], [0], [0, 0]]
    bandit.observe_many([], [])
    assert bandit.predict([]).shape == (0, 4)
    assert bandit.best()["chance_best"].to_list() == [1]


def test_integers_are_read_as_floats():
    assert ma.Catalogue(np.array([[100, 100], [120, 120]], np.int8)).argmax([100, 100]) == 1
    with pytest.raises(ValueError, match=r"shape \(50\), not \(4,\)"):
        ma.Catalogue(X.T).argmax(THETA)


def test_editing_an_array_after_passing_it_in_has_no_effect():
    numbers, mean, rewards = X.copy(), np.zeros(4), np.array([1.0])
    bandit = ma.Bandit(ma.Catalogue(numbers), ma.Linear(prior_mean=mean), seed=1, refresh=2)
    bandit.observe_many([3], rewards)
    numbers[:], mean[:], rewards[:] = 0, 9, 9
    twin = linear(refresh=2)
    twin.observe(3, 1.0)
    assert play(bandit, 20) == play(twin, 20)


def test_ids_stay_as_typed():
    bandit = shop()
    bandit.observe("007", 1.0)
    with pytest.raises(LookupError, match="there is a '7'"):
        bandit.observe(7, 1.0)
    mixed = ma.Bandit(ma.Catalogue(["7", 7, 0.5]), ma.Linear(1, 1), seed=0)
    assert set(pickle.loads(pickle.dumps(mixed)).choose_many(60)) == {"7", 7, 0.5}
    assert set(mixed.best(3)["action"]) == {"7", 7, 0.5}
    with pytest.raises(ValueError, match=r"repeats the name 7\.0"):
        ma.Catalogue([7, 7.0])


def test_threads_may_share_a_bandit():
    shared = linear()
    with ThreadPoolExecutor(4) as pool:
        actions = np.concatenate([*pool.map(lambda _: play(shared, 2000), range(4))])
    alone = linear()
    alone.observe_many(actions, X[actions] @ THETA)
    assert shared.decisions == 8000
    np.testing.assert_allclose(shared.predict(range(50)), alone.predict(range(50)), atol=1e-9)


def test_a_catalogue_changes_without_losing_what_was_learnt():
    bandit = shop()
    bandit.observe_many(["b"] * 50, [8.0] * 50)
    known = bandit.predict(["b"])
    assert bandit.add([{"sku": "d", "colour": "pink", "price": 9.0}]) == ["d"]
    assert bandit.predict(["b"]).equals(known)
    assert bandit.choose(among="colour = 'pink'") == "d"
    bandit.edit(["c"], {"price": 90.0})
    assert bandit.choose(among=pl.col("price") > 50) == "c"
    assert bandit.best()["action"][0] == "c"
    bandit.remove(["c"])
    assert "c" not in bandit.choose_many(50)
    bandit.observe("c", -500.0)  # a late reward for a removed action
    assert not bandit.predict(["b"]).equals(known)
    with pytest.raises(ValueError, match="already"):
        bandit.add([{"sku": "d", "colour": "red", "price": 1.0}])
    assert bandit.add([{"sku": "c", "colour": "red", "price": 1.0}]) == ["c"]
    assert len(bandit.space) == 5


def test_an_edited_row_is_learnt_with_its_new_features():
    edited, twin = linear(), linear()
    edited.edit([3], X[9])
    edited.observe(3, 1.0)
    twin.observe(9, 1.0)
    assert edited.predict([0]).equals(twin.predict([0]))


def test_candidates_bring_their_own_features():
    bandit, rng = linear(), np.random.default_rng(3)
    hits = []
    for _ in range(200):
        offered = rng.standard_normal((8, 4))
        place = bandit.choose(candidates=offered)
        bandit.observe(offered[place], offered[place] @ THETA)
        hits.append(place == (offered @ THETA).argmax())
    assert np.mean(hits[100:]) > 0.7
    store = shop()
    offers = [{"colour": "mauve", "price": 0.0}, {"colour": "red", "price": 0.0}]
    store.observe_many(offers * 20, [5.0, 0.0] * 20)
    assert set(store.choose_many(20, candidates=offers)) == {0}


def test_contexts_change_the_best_action():
    bandit, rng = linear(), np.random.default_rng(4)
    for _ in range(400):
        context = rng.standard_normal(2)
        action = bandit.choose(context=context)
        bandit.observe(action, X[action] @ THETA * context[0], context=context)
    ends = [(X @ THETA).argmax(), (X @ THETA).argmin()]
    assert bandit.choose_many(2, context=[[9, 0], [-9, 0]]) == ends
    assert bandit.best(context=[-9, 0])["action"][0] == ends[1]
    for wrong, message in (([1, 2, 3], "length 2"), (None, "missing"), ({"a": 1}, "length 2")):
        with pytest.raises(ValueError, match=message):
            bandit.choose(context=wrong)


def test_a_flat_list_of_contexts_has_one_for_each_action():
    flat, nested = linear(), linear()
    flat.observe_many([1, 2, 3], [1, 2, 3], contexts=[0.1, 0.2, 0.3])
    nested.observe_many([1, 2, 3], [1, 2, 3], contexts=[[0.1], [0.2], [0.3]])
    assert flat.predict(1, context=0.5).equals(nested.predict([1], context=[0.5]))


def test_a_slots_effect_is_learnt_apart_from_the_actions():
    bandit = ma.Bandit(ma.Catalogue([*"abcde"]), ma.Linear(1, 0.1), seed=0)
    value = dict(zip("abcde", [0, 0.2, 0.4, 0.6, 0.8], strict=True))
    for _ in range(100):
        slate = bandit.choose_slate(3)
        rewards = [value[item] + slot for slot, item in enumerate(slate)]
        bandit.observe_many(slate, rewards, slots=range(3))
    assert bandit.best(3)["action"].to_list() == [*"edc"]


def test_a_slate_shares_one_context_of_categories():
    bandit, context = ma.Bandit(ma.Catalogue([*"abc"]), seed=0), {"device": "phone"}
    slate = bandit.choose_slate(2, context=context)
    bandit.observe_many(slate, [1, 0], contexts=context, slots=[0, 1])
    assert [*events.events(bandit)][-1].contexts == [{**context, "slot": slot} for slot in "01"]


def test_forgetting_recovers_after_the_best_action_changes():
    def late_share(half_life):
        bandit = ma.Bandit(ma.Catalogue([*"ab"]), ma.Linear(1, 0.5), seed=0, half_life=half_life)
        bandit.observe_many([*"ab"] * 2000, [1.0, 0.0] * 2000)
        for _ in range(600):
            action = bandit.choose()
            bandit.observe(action, float(action == "b"))
        return bandit.choose_many(100).count("b") / 100

    assert late_share(50) > 0.9
    assert late_share(None) < 0.1


def eventful():
    bandit = shop(refresh=2, once=False, half_life=40)
    for turn in range(5):
        context = {"age": float(turn)}
        slate = bandit.choose_slate(2, context=context)
        bandit.observe(slate[1], 3.0, context=context, slot=1, trials=2)
    bandit.add([{"sku": "d", "colour": "pink", "price": 9.0}])
    bandit.edit(["b"], {"colour": "teal"})
    bandit.observe_many([{"colour": "grey", "price": 1.0}] * 2, [1, 2], contexts={"age": 1})
    bandit.remove(["7"])
    bandit.fail("c")
    return bandit


def test_every_way_of_resuming_makes_the_same_choices():
    bandit, restored, replayed = eventful(), *(shop(refresh=2, half_life=40) for _ in range(2))
    restored.restore(bandit.state())
    events.recall(restored, events.events(bandit))
    for event in events.events(bandit):
        events.replay(replayed, event)
    twins = [restored, replayed, pickle.loads(pickle.dumps(bandit)), copy.deepcopy(bandit)]
    progress = bandit.progress()
    assert [twin.progress() for twin in twins] == [progress] * 4
    for twin in [bandit, *twins]:
        twin.observe("d", 0.5, context={"age": 2})
    expected = bandit.choose_many(50, context={"age": 0}, among="price < 10")
    for twin in twins:
        assert twin.choose_many(50, context={"age": 0}, among="price < 10") == expected
        assert len(twin.log) == len(bandit.log)


def test_a_change_that_the_model_refuses_is_taken_back():
    bandit = ma.Bandit(ma.Catalogue(SHOP, id="sku"), ma.Finite(RNG.random((3, 4))), seed=1)
    bandit.edit("b", {"price": 9.0})
    bandit.remove("c")
    before, twin = bandit.space.table(), copy.deepcopy(bandit)
    with pytest.raises(ValueError, match="4 actions per parameter"):
        bandit.add([{"sku": sku, "colour": "pink", "price": 0.5} for sku in ("c", "d")])
    assert bandit.space.table().equals(before)
    np.testing.assert_equal(bandit.state(), twin.state())
    np.testing.assert_equal(*(each.space.encode(["c"]).numbers for each in (bandit, twin)))
    assert bandit.choose_many(20) == twin.choose_many(20)
    with pytest.raises(LookupError):
        bandit.observe("d", 1)


@pytest.mark.parametrize("columns", [["sku", "price"], SHOP.columns])
def test_a_known_id_with_features_of_its_own_replays(columns):
    space = ma.Catalogue(SHOP[columns], id="sku")
    bandit, twin = (ma.Bandit(space, ma.Linear(1, 1), seed=1) for _ in range(2))
    bandit.observe_many(SHOP[columns], [1, 2, 3, 4])
    assert bandit.progress().regret.kind == "certificate"
    bandit.observe(SHOP[columns].row(2, named=True) | {"price": 40.0}, 3.0)
    assert bandit.progress().regret.kind == "estimate"
    for event in events.events(bandit):
        events.replay(twin, event)
    np.testing.assert_equal(twin.state(), bandit.state())


def test_an_unmet_category_is_predicted_from_the_prior():
    model = ma.Linear(2, 1, prior_mean=5)
    bandit = ma.Bandit(ma.Catalogue(SHOP[["colour", "price"]]), model)
    met, unmet = bandit.predict([{"colour": c, "price": 1.0} for c in ("red", "pink")]).rows()
    assert unmet[0]["colour"] is None
    assert unmet[1:] == pytest.approx(met[1:])


def test_a_sql_condition_reads_as_on_the_command_line():
    frame = pl.DataFrame({"additive": ["a", None, "b", "a"], "x": [1.0, -2.5, 0.3, 0.7]})
    bandit = ma.Bandit(ma.Catalogue(frame), ma.Linear(1, 1), seed=0)
    assert {*bandit.choose_many(100, among="Additive <> 'a'")} == {1, 2}
    with pytest.raises(ma.InputError, match=r"among.*'colour'"):
        bandit.choose(among="colour = 'red'")


def test_tried_and_excluded_ids_are_not_taken_from_candidates():
    bandit = shop(once=True)
    bandit.observe("007", 1.0)
    assert {*bandit.choose_many(2, candidates=SHOP, exclude=["b"])} == {1, 3}


def test_a_repeated_condition_follows_edits_and_additions():
    bandit = shop()
    assert bandit.choose(among="price < 2") == "007"
    bandit.edit("007", {"price": 5.0})
    bandit.add([{"sku": "d", "colour": "red", "price": 1.0}])
    assert {*bandit.choose_many(20, among="price < 2")} == {"d"}
