"""Erasing users, on each store."""

import struct
from contextlib import closing, suppress
from itertools import chain, count

import numpy as np
import pytest

import manyarms as ma
from manyarms.addresses import place_of
from manyarms.campaign import ConflictError, checkpoints, copy, replica
from manyarms.storage import open_store, scrubbing
from tests.campaign.upkeep import (
    after_each_commit,
    beliefs,
    context,
    every_byte,
    name,
    refitted,
    shop,
    visit,
)
from tests.stores import query

USERS = [0, 1, 2, 1, 3, 0, 1, 4] * 4


@pytest.fixture
def path(place):
    return place


@pytest.fixture(autouse=True)
def many_checkpoints(monkeypatch):
    monkeypatch.setattr(replica, "_SPACING", 64)


def traces(path, user):
    """In text, in the wide text of a checkpoint's arrays, and as a float."""
    *numbers, text = context(user, text=True).values()
    forms = [text.encode(), text.encode("utf-32-le"), *(str(it).encode() for it in numbers)]
    return sum(map(every_byte(path).count, forms + [struct.pack("d", it) for it in numbers]))


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize("model", [None, ma.Linear()], ids=["default", "linear"])
def test_a_user_is_gone_and_unlearnt(path, tmp_path, monkeypatch, model, compacted):
    campaign = shop(path, model)
    ids = visit(campaign, USERS)
    campaign.observe(ids[1][0], 9.0, correct=True)
    campaign.retract(ids[1][1])
    campaign.observe(ids[1][2], 2.0, key="<user1> paid")
    copy(path, twin_path := tmp_path / "twin")
    with (twin := ma.Campaign.open(twin_path)).transaction():
        for id in ids[1]:
            twin.retract(id)
    with closing(open_store(place_of(path))) as store:
        store.database.board.post("posterior", b"<user1>")
    if compacted:
        campaign.compact(0)
    other, before = ma.Campaign.open(path), campaign.status()
    assert campaign.erase("user", name(1), dry_run=True) == {name(1): 36}
    assert traces(path, 1) and campaign.status() == before

    assert campaign.erase("user", [name(1), "nobody"]) == {name(1): 36, "nobody": 0}
    assert not traces(path, 1) and traces(path, 2)
    assert campaign.status() == twin.status() | {"retracted": 0, "erased": 36}
    assert not {*ids[1]} & {*campaign.export()["decision"]}
    assert campaign.erase("user", name(1)) == {name(1): 0}
    loaded = ma.load(path)
    ma.save(loaded, saved := tmp_path / "saved")
    assert b"<user1>" not in saved.read_bytes() and loaded.decisions == 96
    expected = beliefs(twin, context=context(0))
    for each in (campaign, other, loaded, refitted(path, monkeypatch), ma.load(saved)):
        close = 0.05 if compacted and model is None else 1e-9  # it is refitted in larger batches
        np.testing.assert_allclose(beliefs(each, context=context(0)), expected, atol=close)
    assert campaign.choose(context=context(1)).id == 97


def test_a_late_reward_brings_nothing_back(path, wait, tmp_path):
    campaign = shop(path, ma.Linear(), window=10)
    ids = visit(campaign, [0, 1, 2])
    campaign.erase("user", name(1))
    wait(11)
    before = beliefs(campaign, context=context(0))
    assert campaign.observe_many(ids[1], [5, 5, 5], correct=True) == ["erased"] * 3
    assert campaign.fail(ids[1][2]) == campaign.retract(ids[1][0]) == "erased"
    assert campaign.observe(ids[1][2], 5, key="<user1> paid") == "erased"
    (sheet := tmp_path / "results.csv").write_text(f"decision,reward,note\n{ids[1][2]},5,<user1>")
    assert campaign.observe_table(sheet) == {"erased": 1}
    assert (beliefs(campaign, context=context(0)) == before).all() and not traces(path, 1)
    assert (campaign.status()["defaulted"], campaign.status()["erased"]) == (2, 3)


@pytest.mark.parametrize("compacted", [False, True])
def test_under_once_the_actions_stay_used(path, monkeypatch, compacted):
    campaign = shop(path, ma.Linear(), once=True)
    answered, pending = campaign.choose_many(2, context=context(1))
    campaign.observe(answered, 3.0)
    recorded = campaign.best(1, context=context(1), exclude=[answered.action, pending.action])
    campaign.record(recorded["action"][0], 2.0, context=context(1))
    if compacted:
        campaign.compact(0)
    assert campaign.erase("user", name(1)) == {name(1): 3}
    campaign = refitted(path, monkeypatch)
    assert not traces(path, 1) and not beliefs(campaign, context=context(0))[:, 0].any()
    rest = {it.action for it in campaign.choose_many(9, context=context(0))}
    assert len(rest | {answered.action, pending.action, recorded["action"][0]}) == 12


def test_their_own_candidates_go(path):
    campaign = shop(path)
    for user in (0, 1):
        offer = [{"item": f"<user{user}>'s {at}", "price": at} for at in range(400)]
        campaign.observe(campaign.choose(context=context(user), among=offer), 1.0)
    campaign.erase("user", name(1))
    assert not traces(path, 1) and len(query(path, "SELECT * FROM offers")) <= 1
    assert campaign.export()["decision"].to_list() == [1]


def test_a_number_and_its_text_are_one_user(path):
    campaign = shop(path)
    for user in ("ann", 42, "42", 42.0, "042", 420, 2**63 + 1, 2**63, True, None):
        campaign.choose(context={"user": user, "friend": 42})
    assert campaign.erase("user", [42, "42.0"], dry_run=True) == {42: 3, "42.0": 3}
    assert campaign.erase("user", np.array([42])) == {42: 3}
    assert campaign.erase("user", [str(2**63 + 1), "Ann"]) == {str(2**63 + 1): 1, "Ann": 0}
    assert campaign.export()["decision"].to_list() == [1, 5, 6, 8, 9, 10]


def test_a_stated_model_keeps_its_slates_when_all_are_erased(path, monkeypatch):
    campaign = shop(path, ma.Linear())
    campaign.choose_slate(2, context=context(0))
    campaign.observe(campaign.choose(context=context(1)), 1.0)
    for user in (0, 1):
        campaign.erase("user", name(user))
        assert refitted(path, monkeypatch).choose_slate(2, context=context(1))


def test_a_key_keeps_the_kind_that_an_erased_context_gave_it(path, monkeypatch):
    campaign = shop(path)
    campaign.choose_slate(2, context={"user": "ann", "device": "phone"})
    campaign.observe(campaign.choose(context={"user": 7}), 1.0)
    campaign.observe(campaign.choose(context={"user": "bob", "device": "desktop"}), 0.0)
    for user in ("ann", 7, "bob"):
        campaign.erase("user", user)
        assert refitted(path, monkeypatch).choose_slate(2, context={"user": "cy", "device": "tv"})


def test_a_key_is_refused_if_no_decision_has_a_context(path):
    campaign = shop(path)
    assert campaign.erase("user", "ann") == {"ann": 0}
    campaign.choose()
    with pytest.raises(ma.InputError, match="no decision has a context"):
        campaign.erase("user", "ann")


def test_what_names_no_user_is_refused(path):
    campaign = shop(path)
    campaign.choose(context={"user": "ann", "taste": [1, 2]})
    for key, users in [("usr", "ann"), ("taste", 1), (None, "ann"), ("user", {"user": "ann"})]:
        with pytest.raises(ma.InputError):
            campaign.erase(key, users)
    for user in (None, "", float("nan"), b"ann", ["ann"]):
        with pytest.raises(ma.InputError, match="named by a number or by text"):
            campaign.erase("user", ["ann", user])
    with pytest.raises(ma.InputError, match="inside a transaction"), campaign.transaction():
        campaign.erase("user", "ann")
    assert campaign.status()["pending"] == 1


def test_other_releases_lose_their_checkpoints_of_the_user(path, monkeypatch):
    visit(shop(path), USERS[:2] * 8)
    first = checkpoints.stamp()
    refitted(path, monkeypatch).erase("user", name(0))
    assert not traces(path, 0)
    assert {it for (it,) in query(path, "SELECT stamp FROM checkpoints")} == {checkpoints.stamp()}
    assert first != checkpoints.stamp()


def test_copies_of_moved_rows_go_too(tmp_path, monkeypatch):
    """Keys come in no order, so pages split and leave copies that deleting the row misses."""
    campaign, rng = shop(path := tmp_path / "shop", ma.Linear()), np.random.default_rng(0)
    users = rng.integers(40, size=6000).tolist()
    keys = [f"{rng.random()}<user{user}>" for user in users]
    campaign.choose_many(len(users), context=[*map(context, users)], key=keys)
    with monkeypatch.context() as patch:
        patch.setattr(scrubbing, "TABLES", "")
        campaign.erase("user", map(name, range(10)))
        assert sum(traces(path, user) for user in range(10))
    monkeypatch.setattr(scrubbing, "_STEP_BYTES", 100_000)
    campaign.erase("user", map(name, range(10, 20)))
    assert not sum(traces(path, user) for user in range(20))
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
    assert query(path, "PRAGMA freelist_count") == [(0,)]


def test_others_write_between_any_two_steps(tmp_path, monkeypatch):
    campaign, rng = shop(path := tmp_path / "shop", ma.Linear()), np.random.default_rng(1)
    ids, other = visit(campaign, USERS), ma.Campaign.open(path)
    monkeypatch.setattr(scrubbing, "_STEP_BYTES", 8000)
    rewards = {}

    def serve():
        ids[0] += visit(other, [0], rng)[0]
        other.observe(id := int(rng.choice(ids[0])), reward := rng.random(), correct=True)
        other.observe(int(rng.choice(ids[1])), 7.0, correct=True)
        rewards[id] = reward

    with after_each_commit(monkeypatch, serve):
        campaign.erase("user", name(1))
    frame = other.export()
    assert rewards.items() <= dict(frame.select("decision", "reward").rows()).items()
    assert {*ids[0]} <= {*frame["decision"]} and frame["context_user"].null_count() == 0
    assert len(query(path, "SELECT * FROM requests")) == len(frame) / 3
    assert not traces(path, 1) and query(path, "PRAGMA integrity_check") == [("ok",)]
    expected = beliefs(refitted(path, monkeypatch), context=context(0))
    np.testing.assert_allclose(beliefs(other, context=context(0)), expected, atol=1e-9)


def test_it_can_be_repeated_after_a_crash_at_any_step(tmp_path, monkeypatch):
    campaign = shop(original := tmp_path / "original", ma.Linear())
    visit(campaign, USERS[:8])
    campaign.compact(0)
    visit(campaign, USERS[:8], np.random.default_rng(1))
    campaign.choose_slate(3, context=context(1), key="again")
    outcomes = set()
    for steps in chain(range(1, 7), count(8, 37)):  # the later ones only move tables
        copy(original, path := tmp_path / f"cut after {steps}.campaign")
        left = iter(range(steps - 1))
        try:
            with after_each_commit(monkeypatch, left.__next__):
                ma.Campaign.open(path).erase("user", name(1))
            break
        except RuntimeError:
            campaign = ma.Campaign.open(path)
        with suppress(ConflictError):  # a retry never gets an erased decision
            retry = campaign.choose_slate(3, context=context(1), key="again")
            assert retry[0].id > 51 or steps < 3
        campaign.erase("user", name(1))
        assert not traces(path, 1)
        assert not query(path, "SELECT 1 FROM sqlite_schema WHERE name GLOB '[fs]*[ht]_*'")
        outcomes.add(
            (campaign.status()["observed"], *beliefs(campaign, context=context(0))[0].round(9))
        )
    assert steps > 20 and len(outcomes) == 1


def test_a_key_that_got_no_decision_leaves_no_trace(path):
    asked = {"context": context(1, text=True), "key": f"page of {name(1)}", "allow_short": True}
    assert shop(path, None).choose_slate(2, among=[], **asked) == []
    assert traces(path, 1) == 0
