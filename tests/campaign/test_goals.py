"""Several outcomes, limits, plates, related tasks and results off the grid, in a file."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.campaign import ConflictError
from manyarms.campaign.predictions import predicted_rows
from tests.stores import query

GOALS = {"goals": ["max yield", "min cost"], "limits": ["impurity <= 3"]}
ROWS = [{"ligand": ligand, "temp": temp} for ligand in "abcd" for temp in (20, 40, 60, 80)]


@pytest.fixture
def path(place):
    return place


def table():
    return ma.Catalogue(pl.DataFrame(ROWS).with_columns(cost=pl.int_range(16) % 5 + 1.0))


def grid():
    return ma.Grid({"ligand": [*"abcd"], "temp": ma.Range(20, 80), "cost": [1, 2, 3]})


def without_checkpoints(path):
    query(path, "UPDATE checkpoints SET stamp = 'another release'")


def means(subject, actions):
    return subject.predict(actions).select("yield", "impurity").to_numpy()


@pytest.fixture
def campaign(path):
    return ma.Campaign.create(path, table(), seed=1, once=True, **GOALS)


@pytest.mark.parametrize("make", [table, grid])
def test_a_campaign_and_its_files_choose_as_an_unbroken_bandit(make, path, tmp_path):
    bandit = ma.Bandit(make(), seed=1, once=True, **GOALS)
    ma.Campaign.create(path, make(), seed=1, once=True, **GOALS).close()
    stray = {"ligand": "new one", "temp": 95.5, "cost": 2}
    for day in range(2):
        with ma.Campaign.open(path) as campaign:
            decisions = campaign.choose_many(4, same="temp" if day else None)
            actions = bandit.choose_many(4, same="temp" if day else None)
            assert [decision.action for decision in decisions] == actions
            early = {"yield": [50 + day, "<5", None, 70], "impurity": [1, None, 2, ">4"]}
            campaign.observe_many(decisions, early, plates=day)
            bandit.observe_many(actions, early, plates=day)
            campaign.observe(decisions[2], {"yield": 33}, plate=day)
            bandit.observe(actions[2], {"yield": 33}, plate=day)
            for action, task in ((stray | {"temp": 90 + day}, None), (actions[0], "bromide")):
                campaign.record(action, {"yield": 60, "impurity": 1}, task=task)
                bandit.observe(action, {"yield": 60, "impurity": 1}, task=task)
    ma.save(bandit, saved := tmp_path / "saved")
    probes, expected = actions, bandit.choose_many(3)
    for file in (path, saved):
        kept = ma.load(file)
        without_checkpoints(file)
        for loaded in (kept, ma.load(file)):
            assert loaded.choose_many(3) == expected
            np.testing.assert_allclose(means(loaded, probes), means(bandit, probes))
        with ma.Campaign.open(file) as campaign:
            counts, log = campaign.status(), campaign.export()
            assert campaign.best()["action"].equals(bandit.best()["action"])
        assert (counts["observed"], counts["partial"], counts["related"]) == (10, 2, 2)
        assert log["yield_censored"].sum() == -2 and log["impurity_censored"].sum() == 2
        assert log["plate"].drop_nulls().to_list() == [*"00001111"]
        assert log["task"].drop_nulls().to_list() == ["bromide"] * 2


def test_outcomes_are_corrected_and_retracted_one_by_one(campaign, path, tmp_path):
    decisions = campaign.choose_many(4)
    twin = ma.Campaign.create(tmp_path / "twin", table(), seed=1, once=True, **GOALS)
    twin.observe_many(twin.choose_many(4), {"yield": [1, 9, 3, None], "impurity": [4, 3, None, 1]})
    campaign.observe_many(decisions, {"yield": [1, 2, 3, 4], "impurity": ["<4", 3, 2, 1]})
    with pytest.raises(ConflictError, match="with impurity <4, not with impurity 4"):
        campaign.observe(1, {"yield": 1, "impurity": 4})
    assert campaign.observe(1, {"yield": 1, "impurity": 4}, correct=True) == "corrected"
    assert campaign.observe(2, {"yield": 9}, correct=True) == "corrected"
    assert campaign.retract(3, outcome="impurity") == campaign.retract(4, outcome="yield")
    assert campaign.observe(2, {"impurity": 3}) == "repeat"
    for subject in (campaign, ma.load(path)):
        np.testing.assert_allclose(means(subject, [*range(16)]), means(twin, [*range(16)]))
    assert campaign.export()["impurity"].to_list() == [4, 3, None, 1]
    campaign.retract(1)
    assert campaign.export().select("yield", "impurity", "status").row(0) == (
        None,
        None,
        "retracted",
    )


def test_a_batch_with_one_bad_outcome_changes_nothing(path):
    campaign = ma.Campaign.create(path, table(), bounds={"impurity": (0, 10)}, **GOALS)
    decision = campaign.choose()
    for wrong in ({"yield": 5, "impurity": 99}, {"yield": 5, "impurty": 1}, 5):
        with pytest.raises((ValueError, LookupError)):
            campaign.observe(decision, wrong)
    assert campaign.status()["pending"] == 1 and campaign.snapshot().log.results == 0


def test_a_plate_is_added_freely_but_replaced_only_by_a_correction(path):
    campaign = ma.Campaign.create(path, table())
    campaign.observe(decision := campaign.choose(), 5)
    effects = [campaign.observe(decision, 5, plate=plate) for plate in (1, None, 2)]
    assert effects == ["corrected", "repeat", "repeat"]
    campaign.observe(decision, 6, correct=True)
    assert campaign.export()["plate"].to_list() == ["1"]
    campaign.observe(decision, 6, plate=2, correct=True)
    assert [*campaign.plate_shifts()] == ["2"]


def test_a_window_gives_each_outcome_its_own_default(path, wait):
    with pytest.raises(ValueError, match="say what silence means for each"):
        ma.Campaign.create(path, table(), window=60, **GOALS)
    campaign = ma.Campaign.create(path, table(), window=60, default_reward={"yield": 0}, **GOALS)
    campaign.choose_many(3)
    campaign.observe_many([2, 3], [{"yield": 7}, {"impurity": 2}])
    assert campaign.export(pending=True)["status"].to_list() == ["pending", "partial", "partial"]
    wait(61)
    log = campaign.export().select("yield", "impurity", "status").rows()
    assert log == [(0, None, "defaulted"), (7, None, "observed"), (0, 2, "observed")]
    assert campaign.observe(1, {"impurity": 1}) == "late"
    assert (
        campaign.snapshot().engine.log.observations(campaign.space, "impurity")[0].rewards.sum()
        == 3
    )
    assert campaign.export()["impurity"].to_list() == [1, None, 2]


def test_a_related_result_is_not_the_result_of_a_pending_test(campaign):
    decision = campaign.choose()
    other = campaign.record(decision.action, {"yield": 5, "impurity": 1}, task="bromide")
    assert other != decision.id and campaign.status()["pending"] == 1
    assert campaign.record(decision.action, {"yield": 5}, task="bromide") == other
    assert campaign.record(decision.action, {"yield": 9}) == decision.id


@pytest.mark.parametrize("make", [table, grid])
def test_an_amount_as_weighed_is_learnt_and_its_export_is_a_repeat(make, path):
    campaign = ma.Campaign.create(path, make(), seed=1, once=True, **GOALS)
    decision = campaign.choose()
    temp = (decision.action if make is grid else ROWS[decision.action])["temp"]
    sheet = {"decision": [1], "temp": [temp + 0.25], "yield": ["<5"], "impurity": [1], "day": [3]}
    with pytest.raises(ValueError, match="is not the temp"):
        campaign.observe_table(sheet | {"temp": [2 * temp]})
    assert campaign.observe_table(sheet) == {"recorded": 1}
    log = campaign.export()
    assert json.loads(log["features"][0])["temp"] == pytest.approx(temp + 0.25)
    assert log["plate"][0] == "day 3"
    assert not ma.load(path).engine.pending
    assert campaign.observe_table(log) == campaign.observe_table(sheet) == {"repeat": 1}


def test_a_grid_of_many_ranges_is_stored_by_its_actions(path):
    space = ma.Grid({f"x{at}": ma.Range(0, 1) for at in range(20)})
    campaign = ma.Campaign.create(path, space, ma.Linear(), seed=1, propensity_draws=4)
    decisions = campaign.choose_many(3)
    campaign.observe_many(decisions, [1, 2, 3])
    assert all(decision.propensity for decision in decisions)
    reopened = ma.Campaign.open(path)
    assert reopened.export()["action"].to_list() == [decision.action for decision in decisions]
    assert ma.load(path).choose() == campaign.choose().action


@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
def test_a_file_of_format_1_takes_plates(path):
    shutil.copy(Path(__file__).with_name("version1") / "linear.campaign", path)
    campaign = ma.Campaign.open(path)
    assert campaign.observe(campaign.choose(), 1, plate=2) == "recorded"
    assert campaign.export()["plate"][-1] == "2"


def test_a_goal_is_the_reward_that_is_evaluated(path):
    space = ma.Catalogue(pl.DataFrame({"id": ["a", "b"], "price": [1.0, 3.0]}))
    campaign = ma.Campaign.create(path, space, goals="max sold * price", seed=0)
    decisions = campaign.choose_many(400)
    campaign.observe_many(decisions, [2] * 400)
    assert ma.evaluate(campaign, "uniform").self_normalised.value == pytest.approx(4, abs=0.1)


def test_a_weighing_is_refused_by_its_own_column_and_otherwise_is_among_the_predictions(path):
    space = ma.Grid({"base": ma.Range(1, 3), "acid": ma.Range(1, 3)})
    campaign = ma.Campaign.create(path, space, seed=1, once=True)
    planned = campaign.choose().action
    sheet = {"decision": [1], "reward": [7]} | {name: [1.03 * it] for name, it in planned.items()}
    with pytest.raises(ValueError, match="is not the acid"):
        campaign.observe_table(sheet | {"acid": [5]})
    assert campaign.observe_table(sheet) == {"recorded": 1}
    assert not ma.load(path).engine.pending
    first = next(predicted_rows(campaign.snapshot(), None))
    assert first.select("base", "reward").row(0) == pytest.approx((sheet["base"][0], 7))


def test_an_outcome_with_no_results_has_no_predictions(campaign):
    campaign.observe(campaign.choose().id, {"yield": 50})
    (rows,) = predicted_rows(campaign.snapshot(), None)
    assert (rows["predicted_yield"].count(), rows["predicted_impurity"].count()) == (16, 0)


@pytest.mark.parametrize("make", [table, grid])
def test_a_late_outcome_is_of_the_amounts_that_were_weighed(make, path):
    campaign = ma.Campaign.create(path, make(), seed=1, once=True, **GOALS)
    decision = campaign.choose()
    temp = (decision.action if make is grid else ROWS[decision.action])["temp"]
    campaign.observe_table({"decision": [1], "temp": [temp + 0.25], "yield": [50]})
    assert [campaign.observe(1, {"impurity": 1}) for _ in "12"] == ["recorded", "repeat"]
    assert campaign.progress().trials == ma.load(path).progress().trials == 1
