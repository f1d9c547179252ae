"""Requests as they come, campaigns of every kind, and what a server tells its operator."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import manyarms as ma
from manyarms.campaign import StorageError
from manyarms.protocols import Model, Posterior
from manyarms.scores.values import Values
from manyarms.service import create_app, routes
from manyarms.storage import Store
from manyarms.storage.sqlite import format_version
from tests.service.clients import Client, in_thread, serving, until

SHOP = {"id": ["hat", "cap", "coat"], "price": [1.0, 2.0, 3.0]}


def test_unknown_ids_are_skipped_and_a_short_list_gives_a_short_slate(create, serve):
    create(ma.Catalogue(SHOP))
    one, other = serve(), serve()
    asked = {"n": 3, "slate": True, "among": ["boot", "hat", "cap"], "key": "visit"}
    one.post("/choose", 404, **asked)
    one.post("/choose", 409, **asked, skip_unknown=True)
    asked |= {"skip_unknown": True, "allow_short": True}
    reply = one.post("/choose", **asked)
    assert reply["skipped"] == ["boot"] and [it["slot"] for it in reply["decisions"]] == [0, 1]
    assert other.post("/choose", **asked) == reply
    one.post("/items/remove", actions=["hat"])
    one.post("/items/add", items=[{"id": "boot", "price": 4.0}])
    assert other.post("/choose", **asked) == reply
    nothing = asked | {"among": ["shoe"], "key": "next"}
    for client in (one, other):
        assert client.post("/choose", **nothing) == {"decisions": [], "skipped": ["shoe"]}


def test_unknown_ids_may_be_excluded_and_bar_the_candidates_that_bring_them(create, serve):
    create(ma.Catalogue(SHOP))
    client, among = serve(), [{"id": "gown", "price": 9.0}, "hat", "cap", "coat"]
    client.post("/items/availability", actions=["coat"], available=False)
    asked = {"n": 4, "slate": True, "allow_short": True, "exclude": ["gown", "old", "hat"]}
    client.post("/choose", 404, **asked, among=among)
    for candidates in (among, None):
        reply = client.post("/choose", **asked, among=candidates, skip_unknown=True)
        assert [it["action"] for it in reply["decisions"]] == ["cap"]
    assert "Only a choice" in client.post("/best", 422, among=among)["detail"]


def test_candidates_with_features_of_their_own_are_learnt_from_and_retried(create, serve):
    create(ma.Catalogue(SHOP))
    one, other = serve(), serve()
    among = [{"id": "gown", "price": 9.0}, {"id": "sock", "price": 0.5}]
    asked = {"n": 2, "distinct": True, "among": among, "key": "visit"}
    reply = one.post("/choose", **asked)
    assert other.post("/choose", **asked) == reply
    other.post("/choose", 409, **asked | {"among": [among[0], {"id": "sock", "price": 0.6}]})
    ids = {it["action"]["id"]: it["id"] for it in reply["decisions"]}
    other.observe(ids["gown"], 100)
    other.observe(ids["sock"], -10)
    assert one.post("/best")["best"][0]["action"] == "coat"


def test_rewards_with_keys_add_up_once_each(create, serve):
    create()
    one, other = serve(), serve()
    id = one.choose(0)
    assert one.observe(id, 1, key="click") == "recorded"
    assert [it.observe(id, 5, key="sale") for it in (other, one)] == ["added", "repeat"]
    assert one.means() == [3, 0, 0]
    one.post("/observe", 409, decision=id, reward=7, key="sale")
    assert one.observe(id, 7, key="sale", correct=True) == "corrected"
    assert other.means() == [4, 0, 0]


def test_a_server_rehearses_the_last_request_before_it_listens(create, serve, place, monkeypatch):
    create(ma.Catalogue(SHOP))
    with ma.Campaign.open(place) as campaign:
        campaign.choose_slate(2, context={"hour": 9}, among=["hat", "coat"])
    tried, decide = [], ma.Bandit.decide

    def noting(bandit, n, **asked):
        choices = decide(bandit, n, **asked)
        tried.append((asked["context"], {*choices.actions}, asked["slate"]))
        return choices

    monkeypatch.setattr(ma.Bandit, "decide", noting)
    client = serve()
    assert tried[0] == ([{"hour": 9}], {"hat", "coat"}, True)
    assert client.http.get("/status").json()["decisions"] == 2


def test_metrics_count_what_was_answered(create, serve):
    create()
    client = serve()
    client.actions(n=3)
    for id, reward in ((1, 2), (1, 2), (2, 3)):
        client.observe(id, reward)
    client.post("/observe", 404, decision=9, reward=1)
    assert client.metric("decisions_total") == 3
    assert [client.metric("results_total", effect=it) for it in ("recorded", "repeat")] == [2, 1]
    assert (client.metric("reward_sum"), client.metric("reward_count")) == (5, 2)
    assert client.metric("request_seconds_count", route="/observe", status="200") == 3
    assert client.metric("request_seconds_count", status="404") == 1
    status = client.http.get("/status", params={"progress": True}).json()
    assert (status["pending"], status["observed"], status["progress"]["trials"]) == (1, 2, 2)


def test_health_fails_when_a_choice_would_and_recovers(create, serve, place, monkeypatch):
    create()
    client = serve()
    assert client.health() == "ok"
    client.post("/items/availability", actions=[0, 1, 2], available=False)
    assert client.health() == "no action is eligible"
    client.post("/items/availability", actions=[1], available=True)
    assert client.health() == "ok"

    def full_disk(*_):
        raise StorageError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "_put", full_disk)
        assert client.health() == "the store cannot be written to"
    with ma.Campaign.open(place) as holder, holder.transaction(), monkeypatch.context() as patch:
        patch.setattr(routes, "_HEALTH_SECONDS", 0.1)
        assert "has not answered" in client.health()
    until(lambda: client.health() == "ok")
    assert client.http.get("/status").json()["decisions"] == 0


def test_health_follows_the_database_down_and_up(server):
    space = ma.Catalogue(np.eye(3))
    with in_thread(ma.Campaign.create(server.address(), space, ma.Linear())) as client:
        id = client.choose(0)
        server.crash()
        try:
            assert client.health() == "the store cannot be written to"
            assert "w0rd" not in client.post("/choose", 503)["detail"]
        finally:
            server.start()
        assert client.health() == "ok" and client.observe(id, 4) == "recorded"
        assert client.means() == [2, 0, 0]


def test_several_campaigns_stay_apart(create, place, tmp_path):
    create()
    create(where=tmp_path / "other")
    with ma.Campaign.open(place) as a, ma.Campaign.open(tmp_path / "other") as b:
        with pytest.raises(ma.InputError, match="part of a URL"):
            create_app({"a/b": a})
        with serving({"a": a, "b": b}) as http:
            client = Client(http)
            client.post("/a/record", action=2, reward=4)
            client.post("/b/items/availability", actions=[0, 1, 2], available=False)
            client.post("/choose", 404)
            assert client.post("/a/best")["best"][0]["action"] == 2
            assert [client.health(it) == "ok" for it in ("/a", "/b", "")] == [True, False, False]
            assert [http.get(f"/{it}/status").json()["decisions"] for it in "ab"] == [1, 0]
            assert client.metric("results_total", campaign="b") == 0


def test_a_link_of_ones_own_is_learnt_with(create, serve):
    def link(score):
        return 2 * score

    create(model=ma.Generalized(link=link))
    client = serve(link=link)
    client.observe(client.choose(1), 10)
    assert client.means() == pytest.approx([0, 8, 0], abs=0.01)


class Totals(Posterior):
    def __init__(self, size):
        self.totals = np.zeros(size)

    def update(self, observations):
        np.add.at(self.totals, observations.rows.index, observations.rewards)

    def draw(self, stream, n, contexts):
        return Values(np.tile(self.totals, (n, 1)))

    def expected(self, contexts):
        return Values(self.totals[None])


class Stateless(Model):
    def start(self, schema, plan):
        return Totals(schema.size)


def test_a_model_with_no_state_learns_in_the_request(create, serve):
    create(model=Stateless())
    client = serve(model=Stateless())
    client.observe(client.choose(2), 1)
    assert client.actions() == [2] and client.post("/best")["best"][0]["action"] == 2
    assert client.health() == "ok" and client.metric("learner_lag_seconds") == 0


def test_a_file_of_format_1_is_migrated_and_served(tmp_path):
    path = tmp_path / "old"
    shutil.copy(Path(__file__).parents[1] / "campaign" / "version1" / "linear.campaign", path)
    campaign = ma.Campaign.open(path)
    assert format_version(path) == 1
    with in_thread(campaign) as client:
        assert format_version(path) == 2
        before = client.http.get("/status").json()
        client.observe(id := client.choose(), 1)
        assert id == before["decisions"] + 1
        (best,) = client.post("/best")["best"]
    assert best["mean"] == pytest.approx(ma.load(path).best()["mean"][0])
    assert [*tmp_path.iterdir()] == [path]
