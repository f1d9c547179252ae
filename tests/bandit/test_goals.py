"""Goals and limits: how they are read, what is learnt, and what is reported."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import manyarms as ma
from manyarms.bandit import events, inspecting

FRAME = pl.DataFrame(
    itertools.product(["a", "b", "c"], range(20, 100, 10), [1.0, 2.0, 3.0]),
    ["ligand", "temp", "load"],
    orient="row",
).with_columns(cost=pl.col("load") * pl.col("ligand").replace_strict({"a": 1, "b": 2, "c": 4}))
SPACE = ma.Catalogue(FRAME, features=["ligand", "temp", "load"])
TRUTH = FRAME.with_columns(
    (90 - (pl.col("temp") - 70) ** 2 / 40 - 30 / pl.col("cost")).alias("yield"),
    impurity=pl.col("temp") / 100 + pl.col("load") / 50,
)
MODELS = pytest.mark.parametrize("model", [None, ma.Linear(10, 1)], ids=["default", "Linear"])


def played(goals, limits=(), model=None, batches=3, size=5, space=SPACE, **options):
    options = {"seed": 0, "once": True} | options
    bandit = ma.Bandit(space, model, goals=goals, limits=limits, **options)
    for _ in range(batches):
        rows = bandit.choose_many(size)
        bandit.observe_many(rows, TRUTH[rows])
    return bandit


def choices(bandit):
    return [row for it in events.events(bandit) if it.kind == "chose" for row in it.actions]


@MODELS
@pytest.mark.parametrize("once", [True, False])
@pytest.mark.parametrize("kind", ["max", "min"])
def test_one_plain_goal_is_a_plain_bandit(model, once, kind):
    bandit = played([f"{kind} yield"], model=model, once=once)
    plain = ma.Bandit(SPACE, model, seed=0, once=once, minimize=kind == "min")
    for _ in range(3):
        rows = plain.choose_many(5)
        plain.observe_many(rows, TRUTH["yield"][rows])
    for each in (bandit, plain):
        each.observe(each.choose(), 3.0)
        each.choose()
    assert choices(bandit) == choices(plain)
    assert bandit.best(3).equals(plain.best(3)) and bandit.progress(1) == plain.progress(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goals": "max 3"}, "names no column"),
        ({"goals": "yield"}, "max yield"),
        ({"goals": ["max yield", "min Yield"]}, "contradicts"),
        ({"goals": ["max yield - cost", "min cost - yield"]}, "repeats"),
        ({"goals": ["max yield", "min cots"]}, "Did you mean 'cost'"),
        ({"goals": "max yield", "limits": "yeild < 3"}, "Did you mean 'yield'"),
        ({"goals": "min cost"}, "nothing to learn"),
        ({"goals": "max yield * ligand"}, "text with numbers"),
        ({"goals": "max yield", "minimize": True}, "not both"),
        ({"goals": "max yield", "limits": ["pH < 5", "2 * pH > 12"]}, "contradict"),
        ({"goals": "max yield", "limits": "pH = 7"}, "target pH 7"),
        ({"goals": "max yield", "limits": "pH"}, "not true or false"),
        ({"goals": "max yield", "limits": "cost < 1"}, "no action meets 'cost < 1'"),
        ({"goals": "max yield", "limits": "ligand > 1"}, "ligand > 1"),
        ({"goals": "max yield", "outcomes": ["purity"]}, "neither one of the outcomes"),
        ({"goals": "max temp", "outcomes": ["temp"]}, "a feature of the space"),
        ({"goals": ["max a", "max b"], "bounds": (0, 1)}, "which outcome"),
        ({"goals": {"yield": "max"}}, "list of texts"),
    ],
)
def test_unsound_goals_are_refused(options, message):
    with pytest.raises((ValueError, LookupError), match=message):
        ma.Bandit(SPACE, **options)


def test_filled_columns_are_known_and_the_rest_are_measured():
    space = ma.Catalogue(
        FRAME.with_columns(ee=pl.when(pl.col("temp") < 50).then(1.0)), None, "temp"
    )
    bandit = ma.Bandit(space, goals=["max yield (%)", "min COST"], limits="ee > load")
    assert bandit.outcomes == ("yield (%)", "ee")
    assert ma.Bandit(space, goals="max cots", outcomes=["cots"]).outcomes == ("cots",)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (3.0, "by outcome"),
        ({"yeild": 3}, "Did you mean 'yield'"),
        ({"yield": 3, "impurity": 1, "colour": 2}, "colour"),
        ({"yield": 3, "Yield": 4}, "twice"),
        ({"yield": 3, "impurity": np.inf}, "impurity"),
        ({"yield": 3, "impurity": 90}, "impurity is 90, far outside"),
        ({"yield": 3, "impurity": "lots"}, "lots"),
    ],
)
def test_a_refused_result_changes_no_outcome(results, message):
    bandit = ma.Bandit(SPACE, goals=["max yield", "min impurity"], bounds={"impurity": (0, 2)})
    with pytest.raises((ValueError, LookupError), match=message):
        bandit.observe(0, results)
    assert not len(bandit.log)


@pytest.mark.parametrize("form", [dict, pl.DataFrame, pd.DataFrame, "records"])
def test_outcomes_may_be_missing_and_come_later(form):
    bandit = ma.Bandit(SPACE, goals=["max yield", "min impurity"], once=True, seed=0)
    rows = bandit.choose_many(4)
    given = {"Yield (%)": [1.0, None, 3.0, None], "impurity": ["<0.1", "0.2", None, None]}
    given = pl.DataFrame(given).to_dicts() if form == "records" else form(given)
    bandit.observe_many(rows, given, plates=[*"ABCD"])
    assert [*bandit.engine.pending] == rows[3:]
    bandit.observe(rows[1], {"yield": 2})
    first, second, third = [it for it in events.events(bandit) if it.kind == "observed"]
    assert (first.actions, first.plates) == (rows[:3:2], ["A", "C"])
    assert (second.outcome, [*second.censored], third.actions) == ("impurity", [-1, 0], rows[1:2])
    assert bandit.progress().trials == 3
    assert inspecting.results_of(bandit)["impurity"].null_count() == 1


def test_each_outcome_keeps_the_contexts_of_its_own_results():
    bandit = ma.Bandit(SPACE, goals="max click * spend")
    results = {"click": [1, 0, 1], "spend": [9.5, None, 20]}
    bandit.observe_many([4, 5, 6], results, contexts=[10, 11, 12], slots=[0, 1, 2])
    spends = [*events.events(bandit)][1]
    assert (spends.actions, spends.slots, spends.contexts) == ([4, 6], [0, 2], [[10], [12]])


@MODELS
@pytest.mark.parametrize("among", [None, "temp > 40", pl.col("temp") > 40, [*range(9, 24)]])
def test_a_limit_on_known_columns_is_eligibility(model, among):
    bandit = played("max yield", ["cost <= 2", "ligand <> 'b'"], model, once=False)
    rows = [*bandit.choose_many(6, among=among, distinct=True), bandit.choose(among=among)]
    rows += bandit.best(4, among=among)["action"].to_list()
    assert {*FRAME[[*rows, *choices(bandit)]]["ligand"]} == {"a"}
    assert FRAME[rows]["cost"].max() <= 2 and (among is None or FRAME[rows]["temp"].min() > 40)


def test_known_columns_follow_edits_and_a_requests_own_candidates():
    space = ma.Catalogue({"id": [*"xyz"], "price": [1.0, 2.0, 30.0], "size": [1.0, 5.0, 2.0]})
    bandit = ma.Bandit(space, goals="max click * price", limits="price < 20", seed=0)
    bandit.observe_many([*"xyz"], [500, 400, 500], trials=1000)
    assert bandit.best()["action"][0] == "y"
    bandit.edit("z", {"price": 10.0})
    assert bandit.best()["action"][0] == "z" == bandit.choose()
    offered = pl.DataFrame({"price": [5.0, 50.0], "size": [2.0, 2.0]})
    assert set(bandit.choose_many(5, candidates=offered)) == {0}
    several = ma.Bandit(space, goals=["max click", "min price"], once=True, seed=0)
    several.observe("z", 0.5)
    assert sorted(several.choose_many(2, candidates=offered)) == [0, 1]


@MODELS
@pytest.mark.parametrize("options", [{}, {"refresh": 4}, {"half_life": 9}, {"once": False}])
def test_a_restored_replayed_or_pickled_bandit_carries_on_alike(model, options):
    aims = ["max yield", "min cost"], ["impurity < 0.7", "temp > 20"], model
    bandit = played(*aims, **options)
    bandit.observe({"ligand": "a", "temp": 33, "load": 1.5}, {"impurity": 0.4})
    restored, replayed = (played(*aims, batches=0, **options) for _ in range(2))
    restored.restore(bandit.state())
    for event in events.events(bandit):
        events.replay(replayed, event)
    copies = restored, replayed, pickle.loads(pickle.dumps(bandit))
    bandit.best()
    expected = bandit.choose_many(6)
    assert [copy.choose_many(6) for copy in copies] == [expected] * 3


def test_predictions_and_draws_are_of_the_goal_in_its_own_units():
    bandit = played("max 2 * yield - cost", "impurity <= 0.7", batches=6)
    rows = choices(bandit)[:8]
    frame, truth = bandit.predict(rows), TRUTH[rows]
    assert frame["mean"].to_numpy() == pytest.approx(2 * truth["yield"] - truth["cost"], abs=8)
    assert frame["yield"].equals(bandit.predict(rows, outcome="Yield")["mean"])
    assert frame["cost"].equals(truth["cost"])
    clear = (truth["impurity"] - 0.7).abs() > 0.05
    assert ((frame["chance_within_limits"] > 0.5) == (truth["impurity"] <= 0.7)).filter(clear).all()
    draws = bandit.sample(rows, 2000)
    assert np.all(np.abs(draws.mean(0) - frame["mean"].to_numpy()) < 5 * draws.std(0) / 2000**0.5)
    assert bandit.predict([]).columns == frame.columns


def test_best_lists_the_front():
    bandit = played(["max yield", "min cost"], batches=6)
    front = bandit.best()
    assert front["yield"].is_sorted(descending=True) and front["cost"].is_sorted(descending=True)
    assert front["cost"].n_unique() == len(front) >= 5 and {*front["search"]} == {"exact"}
    assert {*FRAME[front["action"]]["temp"]} <= {60, 70, 80}
    assert set(bandit.best(2)["action"]) < set(front["action"])
    assert bandit.sample([0, 1, 2], 5).shape == (5, 3, 2)
    progress = bandit.progress(1.0)
    assert (progress.trials, progress.recommendation, progress.chance_of_gain) == (30, None, None)


@MODELS
def test_progress_claims_only_what_the_results_show(model):
    bandit = ma.Bandit(SPACE, model, goals="target pH 7", limits="haze < 1", once=True)
    bandit.observe_many([0, 1, 2, 3], {"pH": [7.0, 7.25, 5, 7.1], "haze": [2, 0, 0, None]})
    progress = bandit.progress(0.3)
    assert (progress.recommendation, progress.gap.value, progress.stop) == (1, 0.25, True)
    assert progress.gap.kind == "estimate" and not progress.regret.known
    assert bandit.progress(0.1).chance_of_gain is None and not bandit.progress(0.1).stop


@MODELS
@pytest.mark.parametrize("once", [True, False])
@pytest.mark.parametrize("same", ["temp", ["LIGAND", "load"], "cost"])
def test_a_batch_shares_a_value_that_has_enough_rows(model, once, same):
    for goals in ("max yield", ["max yield", "min impurity"]):
        bandit = played(goals, model=model, once=once)
        for _ in range(3):
            rows = bandit.choose_many(7, same=same, distinct=True)
            shared = FRAME[rows].select(np.char.lower(np.atleast_1d(same)).tolist())
            assert shared.n_unique() == 1 and len(set(rows)) == 7
        with pytest.raises(ValueError, match="no value of"):
            bandit.choose_many(25, same=same, distinct=True)


def test_the_shared_value_is_the_one_that_the_rule_prefers():
    bandit = played("max yield", batches=4)
    assert FRAME["temp"][bandit.choose_many(2, same="temp")[0]] in (60, 70, 80)
    with pytest.raises(LookupError, match="oven"):
        bandit.choose_many(2, same="oven")


def test_a_target_is_reached_by_weighed_amounts_and_a_result_below_detection():
    parts = {name: ma.Range(0, 60) for name in "abc"}
    mixture = ma.Grid(parts, where="a + b + c = 100")
    bandit = ma.Bandit(mixture, goals="target pH 7", limits="haze < 1", once=True)
    bandit.observe({"a": 10, "b": 40, "c": 50}, {"pH": 7.0, "haze": ">0.5"})  # may break the limit
    bandit.observe({"a": 50, "b": 40, "c": 10}, {"pH": "<7", "haze": 0})
    assert not bandit.progress(0.3).stop
    bandit.observe({"a": 33.42, "b": 33.41, "c": 33.38}, {"pH": 7.25, "haze": "<0.5"})
    progress = bandit.progress(0.3)
    assert (progress.stop, progress.gap.value) == (True, 0.25)
    assert [*progress.recommendation.values()] == pytest.approx([33.4] * 3, abs=0.3)
    assert sum(progress.recommendation.values()) == pytest.approx(100)


def test_arithmetic_gets_the_advice_of_the_reward_that_it_works_out():
    rng = np.random.default_rng(0)
    rows, made = rng.permutation(len(FRAME))[:30], rng.uniform(0, 100, 30)
    aimed, plain = (
        ma.Bandit(SPACE, goals="max yield - cost", once=True),
        ma.Bandit(SPACE, once=True),
    )
    aimed.observe_many(rows, made)
    plain.observe_many(rows, made - FRAME["cost"].to_numpy()[rows])
    assert 0 < aimed.progress(5).chance_of_gain == pytest.approx(plain.progress(5).chance_of_gain)


def test_a_test_that_broke_a_limit_is_not_the_best_found():
    def advice(haze):
        bandit = ma.Bandit(SPACE, goals="max yield", limits="haze < 1", once=True)
        rows = np.random.default_rng(0).permutation(len(FRAME))[:60]
        for part in np.split(np.arange(60), 4):
            yields = np.linspace(0, 100, 60)[part] ** 0.3
            bandit.observe_many(rows[part], {"yield": yields, "haze": np.array(haze)[part]})
        return bandit.progress(0.5)

    assert advice([0] * 60).stalled
    assert advice([0] * 60).chance_of_gain < 0.05
    for haze in ([2] * 60, [0] * 4 + [2] * 56):
        assert not advice(haze).stalled
        assert advice(haze).chance_of_gain is None


def test_an_outcome_with_no_results_is_not_predicted():
    bandit = ma.Bandit(SPACE, goals=["max yield", "max 2 * ee", "min 2 * cost"])
    bandit.observe_many([0, 5, 9], {"yield": [10, 50, 30]})
    front = bandit.best()
    assert {it.name for it in front if it.has_nulls()} == {
        f"{name}{end}" for name in ("ee", "2 * ee") for end in ("", "_low", "_high")
    }
    assert (front["2 * cost"] == 2 * front["cost"]).all() and "2 * cost_low" not in front.columns


def test_the_front_on_a_range_is_listed_from_end_to_end():
    bandit = ma.Bandit(ma.Grid({"dose": ma.Range(0, 60)}), goals=["max effect", "min dose"])
    doses = np.linspace(0, 60, 13)
    bandit.observe_many([{"dose": dose} for dose in doses], np.sqrt(doses + 5))
    for n, widest in ((5, 20), (None, 3)):
        listed = bandit.best(n)["dose"].sort().to_numpy()
        assert np.diff(listed, prepend=0, append=60).max() < widest
