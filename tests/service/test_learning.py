"""Servers choose from what the learner has published, and never wait for it."""

import threading
import time
from contextlib import closing

import numpy as np
import pytest

import manyarms as ma
from manyarms.addresses import place_of
from manyarms.bandit.learner import Learner
from manyarms.campaign.serving import served
from manyarms.campaign.serving.notes import Notes
from manyarms.campaign.serving.view import ServedSession
from manyarms.campaign.session import Session
from manyarms.storage import open_store
from tests.service.clients import in_thread, until


def test_it_catches_up_with_every_kind_of_result(create, serve, place):
    create(window=0.2, default_reward=-3.0)
    one, other = serve(), serve()
    ids = [one.choose(action) for action in (0, 1, 2)]
    other.observe(ids[0], 4)
    until(lambda: one.http.get("/status").json()["pending"] == 0)
    assert one.means() == other.means() == [2, -1.5, -1.5]
    assert other.observe(ids[1], 6) == "late"
    assert one.means() == [2, 3, -1.5]
    assert one.observe(ids[0], 8, correct=True) == "corrected"
    assert other.means() == [4, 3, -1.5]
    one.post("/retract", decision=ids[1])
    other.post("/record", action=2, reward=9)
    assert one.means() == other.means() == [4, 0, 2]
    assert ma.load(place).predict([0, 1, 2])["mean"].to_list() == pytest.approx([4, 0, 2])


def test_the_first_choice_after_the_lag_has_passed_a_result_knows_it(create, serve):
    create()
    client = serve()
    id = client.choose(0)
    client.observe(id, 100)
    client.catch_up()
    assert client.actions(n=20) == [0] * 20
    client.observe(id, -100, correct=True)
    client.catch_up()
    assert 0 not in client.actions(n=20)


def test_with_no_learner_it_serves_on_learns_nothing_and_says_so(
    create, serve, learning, monkeypatch
):
    create()
    client, taught, observe = serve(), [], Learner.observe
    monkeypatch.setattr(
        Learner, "observe", lambda *it: taught.append(threading.current_thread()) or observe(*it)
    )
    monkeypatch.setattr(served, "PATIENCE", 0.05)
    with learning:
        ids = [client.choose(0) for _ in range(3)]
        for id in ids:
            client.observe(id, 100)
        due = time.time()
        client.observe(ids[0], 200, correct=True)
        client.post("/retract", decision=ids[1])
        assert {*client.actions(n=60)} == {0, 1, 2} and not taught
        assert "seconds behind" in client.post("/best", 503)["detail"]
        assert client.http.get("/status").json()["observed"] == 2 and client.health() == "ok"
        assert time.time() - due <= client.metric("learner_lag_seconds")
    client.catch_up()
    assert client.actions(n=20) == [0] * 20
    assert [thread.name.endswith("(learn)") for thread in {*taught}] == [True]


def test_a_posterior_that_is_lost_before_it_is_read_is_published_again(create, serve, monkeypatch):
    create()
    client, publish, lost = serve(), Notes.publish, []
    client.catch_up()

    def lose_the_first(notes, *posterior):
        version = publish(notes, *posterior)
        if not lost:
            lost.append(notes.withdraw())
        return version

    monkeypatch.setattr(Notes, "publish", lose_the_first)
    client.observe(client.choose(0), 4)
    assert client.means() == [2, 0, 0] and lost


def test_a_server_that_joins_replays_nothing(create, serve, place):
    create()
    first = serve()
    first.observe(first.choose(0), 100)
    first.catch_up()
    session = Session.open(place_of(place), {"space": None}, replay=False)
    session._catch_up = None
    with in_thread(ma.Campaign(session)) as second:
        assert second.actions(n=20) == [0] * 20


def test_a_newer_posterior_keeps_the_keys_that_requests_have_brought(create, serve, learning):
    create(ma.Catalogue(["hat", "cap"]), ma.Adaptive())
    client, offered, offer = serve(), [], ServedSession.offer
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ServedSession, "offer", lambda *it, **_: offered.append(it[:2]))
        client.observe(client.choose(), 1)
        client.catch_up()
    with learning:
        client.choose(context={"taste": [1, 2]})
        session, posterior = offered[-1]
        with session.lock:
            offer(session, posterior, session.store)
        client.post("/choose", 422, context={"taste": [1, 2, 3]})


def test_the_other_server_learns_when_the_elected_one_stops(create, serve, place):
    create()
    with in_thread(ma.Campaign.open(place)) as first:
        first.catch_up()
        second = serve()
        second.catch_up()
        assert [it.metric("learner_elected") for it in (first, second)] == [1, 0]
    second.observe(second.choose(1), 4)
    assert second.means() == [0, 2, 0] and second.metric("learner_elected") == 1


def test_a_change_of_items_is_seen_at_once_by_the_other_server(create, serve, learning):
    create(ma.Catalogue({"id": ["hat", "cap"], "price": [1.0, 2.0]}))
    one, other = serve(), serve()

    def offered(**body):
        return sorted(other.actions(n=9, distinct=True, allow_short=True, **body))

    with learning:
        assert offered() == ["cap", "hat"]
        one.post("/items/add", items=[{"id": "tie", "price": 3}])
        assert other.actions(among=["tie"]) == ["tie"]
        one.post("/items/remove", actions=["hat"])
        assert offered() == ["cap", "tie"]
        one.post("/items/availability", actions=["cap"], available=False)
        assert offered() == ["tie"]
        one.post("/items/edit", actions=["tie"], items=[{"price": 9}])
        assert offered(among="price > 5") == ["tie"]
    one.observe(one.choose("tie"), 5)
    other.catch_up()
    assert offered() == ["tie"]


def test_under_once_two_servers_share_out_the_actions(create, serve, learning):
    create(ma.Catalogue(np.eye(6)), once=True)
    clients = serve(), serve()
    with learning:
        clients[0].post("/record", action=5, reward=1)
        given = [clients[turn % 2].actions(key=str(turn))[0] for turn in range(5)]
    assert sorted(given) == [0, 1, 2, 3, 4] and clients[1].actions(key="0") == given[:1]
    assert [client.health() for client in clients] == ["no action is eligible"] * 2


@pytest.mark.parametrize("options", [{}, {"refresh": 3}, {"window": 600}], ids=str)
def test_a_result_that_only_the_learner_can_refuse_is_left_out(
    create, serve, learning, place, options, caplog
):
    create(model=ma.Finite([[1, 0, 0], [0, 1, 0]]), **{"window": None, **options})
    client = serve()
    with learning:
        ids = [client.choose(action) for action in (0, 1, 1, 2, 2)]
        for id, reward in zip(ids, (1, 1, 1, 0, 0), strict=True):
            client.observe(id, reward)
    assert client.means() == [1, 0, 0] and "is on file, but is not learnt" in caplog.text
    assert ma.load(place).best()["action"][0] == 0
    with ma.Campaign.open(place) as direct:
        assert direct.progress().trials == 5
        direct.retract(ids[3])
    client.post("/observe", 422, decision=ids[0], reward=0.5, correct=True)
    assert client.observe(ids[0], 0, correct=True) == "corrected"
    assert client.means() == [0, 1, 0]


def test_a_user_is_erased_beside_a_running_server(create, serve, place, tmp_path):
    create(ma.Catalogue(["hat", "cap"]), ma.Adaptive())
    client = serve()
    for user, reward in (("bob", 4), ("zelda-fitzgerald", -900)):
        client.observe(id := client.choose("hat", context={"user": user}), reward)

    def best():
        return client.post("/best", context={"user": "bob"}, among=["hat"])["best"][0]["mean"]

    def notes():
        with closing(open_store(place_of(place))) as store:
            posterior = Notes(store.database.board).posterior()
        return str(posterior and posterior.state["contexts"])

    assert best() < 0 and "zelda" in notes()
    with ma.Campaign.open(place) as direct:
        direct.erase("user", "zelda-fitzgerald")
    assert client.observe(id, 1) == "erased"
    client.catch_up()
    assert best() > 0 and "zelda" not in notes()
    assert b"zelda" not in b"".join(file.read_bytes() for file in tmp_path.glob("*.campaign"))
