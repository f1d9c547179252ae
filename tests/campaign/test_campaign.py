from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import manyarms as ma
from manyarms.addresses import place_of
from manyarms.campaign import ConflictError, checkpoints, replica, session
from manyarms.errors import ExhaustedError
from manyarms.storage import is_taken
from tests.stores import query

ALL = [*range(30)]
SHOP = {"id": ["007", "7", "x", "y"], "colour": [*"rrgb"], "price": [1.0, 2.0, 3.5, 4.0]}


@pytest.fixture
def path(place):
    return place


def means(bandit, **options):
    return bandit.predict(ALL, **options)["mean"].to_numpy()


def taught(space, pairs):
    bandit = ma.Bandit(space, ma.Linear())
    for action, reward in pairs:
        bandit.observe(action, reward)
    return means(bandit)


def test_it_chooses_as_a_bandit_does(create, space):
    campaign, bandit = create(), ma.Bandit(space, ma.Linear(), seed=1)
    for number in range(1, 30):
        decision = campaign.choose()
        assert (decision.id, decision.action) == (number, bandit.choose())
        campaign.observe(decision.id, decision.action / 30)
        bandit.observe(decision.action, decision.action / 30)


def test_a_decision_is_on_disk_when_it_is_returned(create, path):
    decision = create().choose()
    assert query(path, "SELECT id, row FROM decisions") == [(1, decision.action)]


def test_rewards_come_in_any_order_and_a_repeat_is_harmless(create, space):
    campaign = create()
    a, b, c = campaign.choose_many(3)
    assert campaign.observe(c.id, 3) == "recorded"
    assert campaign.observe_many([a, c, a], [1, 3, 1]) == ["recorded", "repeat", "repeat"]
    assert campaign.export()["reward"].to_list() == [1, None, 3]
    assert campaign.export(pending=True)["decision"].to_list() == [b.id]
    np.testing.assert_allclose(means(campaign), taught(space, [(c.action, 3), (a.action, 1)]))


@pytest.mark.parametrize(
    ("ids", "rewards", "error", "words"),
    [
        ([2, 1], [5, 2], ConflictError, "decision 1 is on file with reward 1, not with reward 2"),
        ([2, 2], [5, 6], ConflictError, "given twice"),
        ([2, 9], [5, 6], LookupError, "no decision 9"),
        ([2, 2**70], [5, 6], LookupError, "no decision"),
        ([2, 3], [5, np.nan], ValueError, r"rewards\[1\]"),
        ([2, "3"], [5, 6], ValueError, "whole number"),
        ([2, 3], [5], ValueError, "shape"),
    ],
)
def test_a_bad_batch_changes_nothing(create, ids, rewards, error, words):
    campaign = create()
    campaign.choose_many(3)
    campaign.observe(1, 1)
    before = means(campaign)
    with pytest.raises(error, match=words):
        campaign.observe_many(ids, rewards)
    assert campaign.export()["reward"].to_list() == [1, None, None]
    np.testing.assert_array_equal(means(campaign), before)


def test_corrections_retractions_and_failures_change_the_posterior(create, space):
    campaign = create()
    a, b, c = campaign.choose_many(3)
    campaign.observe_many([a, b, c], [100, 2, 3])
    assert campaign.observe(a, 1, correct=True) == "corrected"
    expected = [(a.action, 1), (b.action, 2), (c.action, 3)]
    np.testing.assert_allclose(means(campaign), taught(space, expected))
    assert campaign.retract(b) == "corrected"
    assert campaign.observe(b, 2) == "repeat"  # a stale copy does not bring it back
    with pytest.raises(ConflictError):
        campaign.fail(c)
    campaign.fail(c, correct=True)
    np.testing.assert_allclose(means(campaign), taught(space, expected[:1]))
    assert campaign.export()["status"].to_list() == ["observed", "retracted", "failed"]
    assert campaign.export()["reward"].to_list() == [1, None, None]
    assert campaign.observe(b, 7) == "recorded"
    np.testing.assert_allclose(means(campaign), taught(space, [expected[0], (b.action, 7)]))


def test_once_never_offers_what_is_pending_failed_or_recorded(create, path):
    campaign = create(once=True)
    first = campaign.choose_many(10)
    campaign.fail(first[0])
    extra = min(set(ALL) - {decision.action for decision in first})
    assert campaign.record(extra, 1.0) == campaign.record(extra, 1.0) == 11
    assert campaign.record(first[1].action, 2.0) == first[1].id
    rest = ma.Campaign.open(path).choose_many(19)
    assert sorted([extra, *(decision.action for decision in first + rest)]) == ALL
    assert first[0].propensity is None
    with pytest.raises(ExhaustedError):
        campaign.choose()


def test_unsuggested_results_are_told_apart_by_key(create, space):
    campaign = create()
    ids = [campaign.record(4, 1.0, key=key) for key in (None, None, "a", "a")]
    assert ids == [1, 2, 3, 3]
    np.testing.assert_allclose(means(campaign), taught(space, [(4, 1.0)] * 3))
    with pytest.raises(LookupError, match="99"):
        campaign.record(99, 1.0)
    campaign.record([1.0, 0.0, 2.0], 1.0)
    assert campaign.export()["features"].to_list() == [None] * 3 + ["[1.0,0.0,2.0]"]


def test_a_key_returns_the_same_decisions(create, path):
    campaign = create()
    one, slate = campaign.choose(key="a"), campaign.choose_many(3, distinct=True, key="b")
    again = ma.Campaign.open(path)
    assert again.choose_many(3, distinct=True, key="b") == slate
    mixed = again.choose_many(4, key=["c", "a", None, "c"])
    assert [decision.id for decision in mixed] == [5, 1, 6, 5]
    assert mixed[1] == one == campaign.choose(key="a")
    with pytest.raises(ConflictError, match="another request"):
        campaign.choose(key="a", among=[1, 2])
    assert campaign.status()["decisions"] == 6


def test_a_context_of_true_or_false_is_exported_as_a_number(create):
    campaign = create()
    for member in (True, 0.1 + 0.2, False, 3):
        campaign.observe(decision_id=campaign.choose(context={"member": member}).id, reward=1)
    assert campaign.export()["context_member"].to_list() == [1, 0.1 + 0.2, 0, 3]


def test_features_that_contradict_a_known_id_are_refused(create):
    campaign = create(space=ma.Catalogue({"id": ["a", "b"], "price": [1.5, 4.0]}))
    campaign.record({"id": "a", "price": 1.5}, 1.0)
    with pytest.raises(ValueError, match="edit the action first"):
        campaign.record({"id": "a", "price": 9.0}, 1.0)
    assert campaign.status()["decisions"] == 1


def test_a_key_from_before_a_retraction_is_not_taken_off_the_new_sum(create):
    campaign = create()
    campaign.observe(decision := campaign.choose(), 20, key="old")
    campaign.retract(decision)
    campaign.observe(decision, 5, key="new")
    with pytest.raises(ConflictError, match="whole sum"):
        campaign.observe(decision, 21, key="old", correct=True)
    assert campaign.export()["reward"].to_list() == [5]


def test_clicks_are_not_learnt_before_the_silence_around_them(create, path, wait):
    campaign = create(space=ma.Catalogue(["only"]), model=ma.Adaptive(binary=True), window=60)
    before, decisions = campaign.predict(["only"]), campaign.choose_many(1000)
    campaign.observe_many(decisions[9::10], [1] * 100)
    assert campaign.observe(decisions[9], 1) == "repeat"
    assert campaign.status()["observed"] == 100
    assert campaign.predict(["only"]).equals(before)
    campaign.observe_many(decisions[:9], [0] * 9)  # the first click's turn has come
    assert campaign.progress().trials == 10
    campaign.retract(decisions[19])
    wait(61)
    for view in (campaign, ma.Campaign.open(path)):
        assert view.progress().trials == 999
        assert view.predict(["only"])["mean"][0] == pytest.approx(99 / 999, abs=0.005)


def test_a_window_gives_a_default_that_a_late_reward_replaces(create, space, wait):
    campaign = create(window=timedelta(minutes=1), default_reward=-1)
    a, b, c = campaign.choose_many(3)
    campaign.retract(c)
    wait(59)
    assert campaign.status()["pending"] == 2
    wait(2)
    assert campaign.export()["reward"].to_list() == [-1, -1, None]
    np.testing.assert_allclose(means(campaign), taught(space, [(a.action, -1), (b.action, -1)]))
    assert campaign.observe(a, 4) == "late"
    np.testing.assert_allclose(means(campaign), taught(space, [(a.action, 4), (b.action, -1)]))
    with pytest.raises(ConflictError):
        campaign.observe(a, 5)


def test_a_binary_campaign_must_say_what_silence_means(create, path):
    with pytest.raises(ValueError, match="window"):
        create(model=ma.Logistic())
    with pytest.raises(ValueError, match="0 or 1"):
        create(model=ma.Logistic(), window=5, default_reward=0.5)
    assert not is_taken(place_of(path))
    campaign = create(model=ma.Logistic(), window=None)
    with pytest.raises(ValueError, match="0 or 1"):
        campaign.observe(campaign.choose(), 0.5)


@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
def test_a_late_reward_costs_no_more_in_a_long_log(create, wait, monkeypatch):
    monkeypatch.setattr(replica, "_SPACING", 100)
    campaign, replayed = create(window=1, propensity_draws=0), []
    apply = replica.Replica._apply
    with campaign.transaction():
        for _ in range(1500):
            campaign.observe(campaign.choose(), 1)
    late = campaign.choose()
    wait(2)
    for _ in range(20):
        campaign.observe(campaign.choose(), 1)
    monkeypatch.setattr(replica.Replica, "_apply", lambda *args: replayed.append(apply(*args)))
    assert campaign.observe(late, 9) == "late"
    campaign.settle()
    assert 40 <= len(replayed) <= 100
    assert query(campaign.path, "SELECT count(*) FROM checkpoints")[0][0] < 20


@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
def test_a_long_replay_is_spread_over_choices(create, space, wait, monkeypatch):
    monkeypatch.setattr(session, "_TURN", 0)
    campaign = create(window=1)
    first, second = campaign.choose_many(2)
    wait(2)
    for _ in range(20):
        campaign.observe(campaign.choose(), 0)
    campaign.observe(first, 50)
    applied = []
    for turn in range(120):
        campaign.choose()
        if turn == 3:
            campaign.observe(second, 60)
        applied.append(campaign._session.replica.stale == np.inf)
    assert not any(applied[:5]) and applied[-1]
    known = campaign.export().drop_nulls("reward").select("action", "reward").rows()
    np.testing.assert_allclose(means(campaign), taught(space, known))


def test_slates_and_contexts_are_kept_with_their_decisions(create, path):
    campaign = create(space=ma.Catalogue(SHOP), model=ma.Adaptive(binary=True), window=None)
    slate = campaign.choose_slate(3, context={"hour": np.float32(9), "device": "phone"})
    plain = campaign.choose_many(2, context=[{"hour": 1, "device": 3}, {"hour": 2, "device": None}])
    assert [decision.slot for decision in slate + plain] == [0, 1, 2, None, None]
    campaign.observe_many(slate + plain, [1, 0, 0, 1, 0])
    frame = ma.Campaign.open(path).export()
    assert frame["context_hour"].to_list() == [9, 9, 9, 1, 2]
    assert frame["context_device"].to_list() == ["phone"] * 3 + ["3", None]
    assert frame["action"].to_list() == [decision.action for decision in slate + plain]
    assert campaign.progress().trials == 5


def test_a_first_context_cannot_shut_out_earlier_decisions(create):
    campaign = create()
    decision = campaign.choose()
    with pytest.raises(ValueError, match="without contexts"):
        campaign.choose(context=[1.0])
    assert campaign.observe(decision, 1) == "recorded"


def test_actions_change_and_go_out_of_stock(create, path):
    campaign = create(space=ma.Catalogue(SHOP))
    old = campaign.choose(among=["x"])
    assert campaign.add({"id": "z", "colour": "pink", "price": 9.0}) == ["z"]
    campaign.edit(["7"], {"price": 0.5})
    campaign.remove(["x"])
    campaign.set_available(["y", "007"], False)
    assert campaign.observe(old, 1) == "recorded"
    with pytest.raises(ValueError, match="already"):
        campaign.add({"id": "z", "colour": "r", "price": 1.0})
    other = ma.Campaign.open(path)
    assert {decision.action for decision in other.choose_many(200)} == {"7", "z"}
    assert set(other.best(2)["action"]) == {"7", "z"}
    assert other.space.table(["7"])["price"].item() == 0.5
    other.set_available(["y"])
    assert {decision.action for decision in campaign.choose_many(50, exclude=["7", "z"])} == {"y"}


def test_a_transaction_is_undone_in_memory_too(create, tmp_path):
    campaign, twin = create(), create(tmp_path / "twin")
    with pytest.raises(KeyboardInterrupt), campaign.transaction():
        campaign.observe(campaign.choose(), 100)
        raise KeyboardInterrupt
    assert campaign.choose_many(20) == twin.choose_many(20)


def test_threads_share_one_campaign(create, space):
    campaign = create()
    with ThreadPoolExecutor(4) as pool:
        effects = list(pool.map(lambda _: campaign.observe(campaign.choose(), 1), range(60)))
    assert effects == ["recorded"] * 60
    known = campaign.export().select("action", "reward").rows()
    np.testing.assert_allclose(means(campaign), taught(space, known))


def test_thinning_keeps_a_short_ladder_with_a_rung_near_every_event():
    ladder = []
    for work in range(1, 5001):
        ladder.append(work)
        ladder = [ladder[at] for at in checkpoints.thinned(ladder)]
    assert len(ladder) <= 26
    for event in range(1, 5000):
        below = max(rung for rung in [0, *ladder] if rung < event)
        assert 5000 - below <= 2 * (5000 - event) + 1


STEPS = st.lists(
    st.tuples(
        st.sampled_from(
            ["choose", "choose", "observe", "observe", "retract", "fail", "wait", "add", "edit"]
        ),
        st.integers(0, 100),
    ),
    min_size=10,
    max_size=40,
)


def step(campaign, name, number):
    count = campaign.status()["decisions"]
    if name == "choose":
        return campaign.choose_many(1 + number % 3, context={"x": number / 50})
    if name == "add":
        return campaign.add({"id": f"n{len(campaign.space)}", "colour": str(number), "price": 1})
    if name == "edit":
        return campaign.edit(["7"], {"price": number / 10})
    if name == "observe" and count:
        ids = range(1 + number % count, count + 1, 2)
        return campaign.observe_many(ids, [number % 5] * len(ids), correct=True)
    if name in ("retract", "fail") and count:
        options = {"correct": True} if name == "fail" else {}
        return getattr(campaign, name)(1 + number % count, **options)
    return None


@pytest.mark.parametrize("model", [ma.Linear(), ma.Adaptive()], ids=["Linear", "Adaptive"])
@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
def test_resumed_shared_and_rebuilt_campaigns_match_an_unbroken_one(
    model, create, tmp_path_factory, wait, monkeypatch
):
    monkeypatch.setattr(replica, "_SPACING", 40)

    @settings(max_examples=8)
    @given(STEPS)
    def check(steps):
        folder = tmp_path_factory.mktemp("twins")
        options = {"space": ma.Catalogue(SHOP), "model": model, "window": 10, "refresh": 2}
        unbroken = create(folder / "unbroken", **options)
        pair = [create(folder / "broken", **options), ma.Campaign.open(folder / "broken")]
        for name, number in [*steps, ("choose", 2)]:
            wait(6 * (name == "wait"))
            if number % 7 == 0:
                query(folder / "broken", "UPDATE checkpoints SET stamp = stamp || random()")
            if number % 3 == 0:
                pair[0] = ma.Campaign.open(folder / "broken")
            broken = pair[number % 2]
            unbroken.settle()
            broken.settle()
            assert step(broken, name, number) == step(unbroken, name, number)
        assert pair[0].export().equals(unbroken.export())
        ours, theirs = (it.predict(["7", "x"], context={"x": 1}) for it in (pair[1], unbroken))
        assert ours.equals(theirs)
        counted = dict(unbroken.export().group_by("status").agg(pl.len()).rows())
        assert counted.items() <= unbroken.status().items()

    check()
