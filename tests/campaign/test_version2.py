"""Files of format 2. They are never rewritten: every later release must read them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import manyarms as ma
from manyarms.campaign import ConflictError, copy
from manyarms.storage.tables import TABLES
from tests.campaign.version2.make import CONTEXTS, HERE, summary
from tests.stores import query

EXPECTED = json.loads((HERE / "expected.json").read_text())


@pytest.fixture
def opened(place, tmp_path, monkeypatch):
    """Opens a copy in either store, at the time at which it was made, with no checkpoint."""

    def opened(name):
        monkeypatch.setattr("time.time", lambda: EXPECTED[name]["time"])
        monkeypatch.setattr("manyarms.campaign.checkpoints.stamp", lambda: "a later release")
        copy(Path(shutil.copy(HERE / f"{name}.campaign", tmp_path / "fixture")), place)
        return ma.Campaign.open(place)

    return opened


@pytest.mark.parametrize("name", CONTEXTS)
def test_it_opens_whole_and_carries_on(opened, name):
    campaign, context, expected = opened(name), CONTEXTS[name], EXPECTED[name]
    found = summary(campaign, context)
    np.testing.assert_allclose(found.pop("means", []), expected.get("means", []), atol=1e-9)
    assert found == {key: expected[key] for key in found}
    assert ma.load(campaign.path).log.results == campaign.snapshot().log.results > 0
    made = campaign.choose(context=context)
    assert made.id == expected["status"]["decisions"] + 1
    assert campaign.observe(made, {"yield": 1} if name == "laboratory" else 1) == "recorded"


def test_its_keys_pools_and_erased_decisions_still_work(opened):
    campaign = opened("shop")
    retry = {"context": {"user": 3, "hour": 0.75}, "among": ["hat", "cap", "tie"], "key": "kept"}
    assert [it.id for it in campaign.choose_slate(2, **retry)] == [15, 16]
    assert campaign.observe(15, 2.0, key="first sale") == "repeat"
    assert campaign.observe(11, 9.0) == "erased"
    with pytest.raises(ConflictError, match="compacted"):
        campaign.observe(1, 9.0)
    assert (campaign.metadata, campaign.unavailable) == ({"unit": "EUR"}, ["coat"])
    assert campaign.erase("user", [2, 3]) == {2: 0, 3: 6}


def test_they_use_every_table_and_kind_of_event(tmp_path):
    paths = [Path(shutil.copy(HERE / f"{name}.campaign", tmp_path)) for name in CONTEXTS]
    for table in re.findall(r"CREATE TABLE (\w+)", TABLES):
        assert any(query(path, f"SELECT 1 FROM {table}") for path in paths), table
    kinds = {kind for path in paths for (kind,) in query(path, "SELECT kind FROM events")}
    own = {"stocked", "rewritten", "pooled", "rebuilt"}
    assert kinds == {"chose", "observed", "added", "edited", "removed", *own}
