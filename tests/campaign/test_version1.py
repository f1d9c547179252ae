"""Files written by the first release. They are never rewritten: every later one must read them."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import manyarms as ma
from manyarms.campaign import checkpoints, copy, replica
from manyarms.protocols.format1 import Format1Condition

CONTEXTS = {
    "adaptive": {"hour": 9.0, "device": "phone"},
    "finite": None,
    "generalized": [0.5],
    "linear": None,
    "logistic": None,
}
STATUSES = ["observed", "observed", "retracted", "failed", "observed", "defaulted"]


def copied(name, path):
    return shutil.copy(Path(__file__).with_name("version1") / f"{name}.campaign", path)


@pytest.mark.parametrize("name", CONTEXTS)
def test_a_version_1_file_opens_and_carries_on(name, path):
    context = CONTEXTS[name]
    assert ma.load(copied(name, path)).decisions == 7
    campaign = ma.Campaign.open(path)
    assert type(campaign.settings.model).__name__ == name.capitalize()
    frame = campaign.export()
    assert frame["status"].to_list() == [*STATUSES, "defaulted"]  # the last window is long closed
    assert frame["reward"].to_list() == [1, 0, None, None, 1, 0, 0]
    retry = campaign.choose_slate if name == "adaptive" else campaign.choose_many
    assert [decision.id for decision in retry(2, context=context, key="first")] == [1, 2]
    assert campaign.observe(7, 1) == "late"
    assert campaign.observe(2, 1, correct=True) == "corrected"
    assert campaign.observe(campaign.choose(context=context), 0) == "recorded"
    assert campaign.progress().trials == 6


@pytest.mark.parametrize("name", ["adaptive", "linear"])
def test_its_catalogue_has_its_changes(name, path):
    campaign = ma.Campaign.open(copied(name, path))
    assert campaign.space.table(["cap", "tie"]).rows() == [("cap", "b", 0.5), ("tie", "pink", 9)]
    chosen = campaign.choose_many(3, distinct=True, context=CONTEXTS[name])
    assert {decision.action for decision in chosen} == {"007", "cap", "tie"}


def test_an_exact_posterior_follows_from_its_log(path):
    campaign = ma.Campaign.open(copied("finite", path))
    means, actions = np.array([[0.1, 0.5, 0.9], [0.8, 0.5, 0.2]]), ["a", "b", 3]
    chances = np.ones(2)
    for action, reward in campaign.export().select("action", "reward").rows():
        if reward is not None:
            mean = means[:, actions.index(action)]
            chances *= mean if reward else 1 - mean
    np.testing.assert_allclose(campaign.predict(actions)["mean"], chances @ means / chances.sum())


def test_it_is_migrated_with_all_that_is_added(path):
    with ma.Campaign.open(copied("linear", path)) as campaign:
        campaign.set_metadata("unit", "nM")
        campaign.remove(["cap"])
        campaign.set_available(["tie"], False)
        campaign.observe(campaign.choose(), 1)
        campaign.observe(2, 1, correct=True)
    copy(path, backup := path.with_name("backup"))
    with closing(sqlite3.connect(backup)) as sql:
        assert sql.execute("PRAGMA user_version").fetchone() == (2,)
        kinds = {kind for (kind,) in sql.execute("SELECT kind FROM events")}
    assert kinds == {"chose", "observed", "added", "edited", "removed", "stocked", "rebuilt"}
    campaign = ma.Campaign.open(backup)
    assert (campaign.metadata, campaign.choose().action) == ({"unit": "nM"}, "007")


def test_a_saved_bandit_is_rebuilt_with_its_slates_and_its_condition(path, monkeypatch):
    """Its first slate was reported without slots. Its `where`, 70 < temp < 90, barred nothing."""
    actions = [{"ligand": ligand, "temp": 60} for ligand in "abc"]
    means = [2.3998445049147525, 1.9327113529923479, 1.466355676496167]  # as the release gave them
    monkeypatch.setattr(replica, "_SPACING", 1)
    ma.Campaign.open(copied("saved", path)).set_metadata("migrated", True)
    ma.save(ma.load(path), newer := path.with_name("newer"))
    monkeypatch.setattr(checkpoints, "stamp", lambda: "a later release")
    for bandit in map(ma.load, (path, newer)):
        np.testing.assert_allclose(bandit.predict(actions)["mean"], means)
        assert isinstance(bandit.space.where, Format1Condition)
        assert len(bandit.choose_slate(9)) == 9
