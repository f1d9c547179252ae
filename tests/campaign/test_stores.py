"""What every store must do. The tests of campaigns and of goals run on each store too."""

import math
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

import manyarms as ma
from benchmarks import durability
from manyarms.addresses import place_of
from manyarms.campaign import StorageError, copy
from manyarms.storage import Entry, base, open_store

AWKWARD = "a\0b \x010 \x011 \\0 '); DROP TABLE events; -- %s ? $1 µ\t\n"


@pytest.fixture
def path(place):
    return place


def test_awkward_values_come_back_as_they_went(create, path, monkeypatch):
    monkeypatch.setattr(base, "_PART_BYTES", 100_000)
    campaign = create()
    campaign.set_metadata("large", large := "x" * 1_000_000)
    entries = [Entry(2**63 - 1, AWKWARD, None, 0, 0.1 + 0.2), Entry(1, "", None, None, math.inf)]
    with closing(open_store(place_of(path))) as held, held.transaction(write=True):
        held.add_decisions([*entries, Entry(1, None, propensity=math.nan)], [], suggested=False)
        assert held.entries(1, 3) == [*entries, Entry(1, None)]
        assert held.metadata() == {"large": large}
    for id in (2**63, -(10**30)):
        with pytest.raises(LookupError, match="no decision"):
            campaign.observe(id, 1)


def test_lists_of_small_and_then_large_ids_share_a_statement(create):
    campaign = create(propensity_draws=0)
    campaign.choose_many(33_000)
    for id in (*range(1, 12), 32_800):
        assert campaign.observe_many([id, id + 100], [1, 2]) == ["recorded"] * 2


def test_labels_stay_text(create, path):
    create().record(3, 1.0, plate=AWKWARD, key="'; -- %s ? $1")
    assert ma.Campaign.open(path).export()["plate"].to_list() == [AWKWARD.strip()]


@pytest.mark.parametrize("long", [False, True])
def test_under_once_the_store_refuses_a_second_use(create, path, long):
    create(once=True).close()
    entry = Entry(None, np.random.default_rng(0).bytes(9000).hex()) if long else Entry(3, None)
    with closing(open_store(place_of(path))) as held:
        with held.transaction(write=True):
            held.add_decisions([entry], [], suggested=True)
            held.add_decisions([entry], [], suggested=False)  # a replicate
        with pytest.raises(StorageError, match="only once"), held.transaction(write=True):
            held.add_decisions([Entry(4, None), entry], [], suggested=True)
        with held.transaction(write=False):
            assert held.last("decisions") == 2


def test_a_part_of_a_transaction_is_undone_alone(create, path):
    campaign = create()
    for _ in range(8):  # enough for statements to be prepared
        with campaign.transaction():
            kept = campaign.choose()
            with pytest.raises(KeyError), campaign.transaction():
                campaign.observe(campaign.choose(), 1)
                raise KeyError
            assert campaign.choose().id == kept.id + 1
    assert ma.Campaign.open(path).export()["status"].to_list() == ["pending"] * 16


def test_a_saved_bandit_is_replaced_until_a_campaign_uses_it(path, space):
    bandit = ma.Bandit(space, ma.Linear(), seed=1)
    for _ in range(2):
        bandit.observe(bandit.choose(), 1.0)
        ma.save(bandit, path)
    assert ma.Campaign.open(path).choose().action == bandit.choose()
    with pytest.raises(ValueError, match="running campaign"):
        ma.save(bandit, path)


def test_a_campaign_is_never_overwritten(create, path, tmp_path):
    create().choose()
    create(other := tmp_path / "other").close()
    for overwrite in (create, lambda: copy(other, path)):
        with pytest.raises(ValueError, match="exists already"):
            overwrite()
    assert ma.Campaign.open(path).status()["decisions"] == 1


def test_kill_9_loses_nothing_that_was_acknowledged(path):
    writes, faults = durability.kills(path, 25)
    assert writes >= 42 + 2 * 25 and faults == 0


def test_processes_share_a_campaign(path):
    assert durability.shared(path, 3, 100) == (300, 0)


def test_the_counts_follow_every_change_to_several_outcomes(create, path, tmp_path):
    rng, names = np.random.default_rng(0), ["a", "b", "c"]
    campaign = create(goals=[f"max {name}" for name in names], propensity_draws=0)
    campaign.choose_many(8)
    for _ in range(40):
        id, name, kind = int(rng.integers(1, 9)), names[rng.integers(3)], rng.integers(4)
        if kind == 0:
            campaign.retract(id, outcome=name)
        elif kind == 1:
            campaign.fail(id, outcome=name, correct=True)
        else:
            campaign.observe(id, {name: rng.random()}, correct=True)
    ma.save(ma.load(path), tmp_path / "saved")
    for each in (campaign, ma.Campaign.open(tmp_path / "saved")):
        counted = Counter(statuses := each.export()["status"]) + Counter(decisions=len(statuses))
        assert len(counted) > 2 and +Counter(each.status()) == counted


def test_rows_with_no_decision_count_once(path, tmp_path):
    campaign = ma.Campaign.create(path, ma.Grid({"ligand": ["a", "b"], "temp": [20, 40]}))
    rows = ["ligand,temp,reward,plate,operator", "a,20,1,1,Ann", "b,95,2,1,Ann"]
    (file := tmp_path / "results.csv").write_text("\n".join(rows))
    assert campaign.observe_table(file) == {"recorded": 2}
    assert campaign.observe_table(file) == {"repeat": 2}


def test_a_log_is_evaluated_where_it_is_kept(create, path):
    campaign = create(space=ma.Catalogue(np.eye(2)))
    campaign.observe_many(campaign.choose_many(400), [0, 1] * 200)
    assert ma.evaluate(str(path), str(path)) == ma.evaluate(campaign, campaign)
