import asyncio

import httpx
import pytest

import manyarms as ma
from manyarms.campaign import StorageError
from manyarms.service.app import Service
from manyarms.service.guard import BODY_BYTES
from manyarms.storage.sqlite import SQLite
from tests.service.clients import serving

SHOP = {"id": ["hat", "cap", "coat", "sock"], "price": [1.0, 2.0, 3.0, 4.0]}
JSON = {"content-type": "application/json"}


@pytest.fixture
def campaign(tmp_path):
    space = ma.Catalogue(SHOP)
    with ma.Campaign.create(tmp_path / "shop", space, ma.Logistic(), window=None, seed=0) as made:
        yield made


@pytest.fixture
def client(campaign):
    with serving(campaign) as client:
        yield client


def post(client, route, **body):
    reply = client.post(route, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def actions(client, **body):
    return [decision["action"] for decision in post(client, "/choose", **body)["decisions"]]


def test_a_goal_of_clicks_and_prices_with_contexts_and_slates(tmp_path):
    space, model = ma.Catalogue(SHOP), ma.Adaptive(binary=True)
    campaign = ma.Campaign.create(
        tmp_path / "shop", space, model, goals="max click * price", window=None, seed=0
    )
    with serving(campaign) as client:
        for _ in range(12):
            shown = post(client, "/choose", n=4, slate=True, context={"device": "phone"})
            results = [
                {"decision": it["id"], "reward": {"click": it["action"] in ("hat", "coat")}}
                for it in shown["decisions"]
            ]
            post(client, "/observe_many", results=results)
        assert all(it["propensity"] for it in shown["decisions"])
        assert post(client, "/observe", decision=1, reward=campaign.export()["click"][0])
        best = post(client, "/best", context={"device": "phone"})["best"]
    assert [it["action"] for it in best] == ["coat"]


def test_outcomes_plates_and_limits_give_a_front(tmp_path):
    goals = ["max rating", "min price"]
    campaign = ma.Campaign.create(
        tmp_path / "shop", ma.Catalogue(SHOP), goals=goals, limits="returns <= 9", once=True
    )
    with serving(campaign) as client:
        for it in post(client, "/choose", n=4)["decisions"]:
            rating = SHOP["id"].index(it["action"])
            post(client, "/observe", decision=it["id"], reward={"rating": rating}, plate="Mon")
            post(client, "/observe", decision=it["id"], reward={"returns": "<2", "rating": None})
        for wrong in (3, {"rating": "3"}, {"ratng": 3}):
            assert client.post("/observe", json={"decision": 1, "reward": wrong}).is_client_error
        assert post(client, "/retract", decision=1, outcome="returns")["effect"] == "corrected"
        assert len(post(client, "/best")["best"]) > 1
    assert campaign.export()["returns_censored"].to_list() == [0, -1, -1, -1]


def test_slates_rewards_and_retries(client, campaign):
    request = {"n": 2, "slate": True, "context": {"hour": 9}, "key": "visit-1"}
    first = post(client, "/choose", **request)
    assert first == post(client, "/choose", **request)
    assert [(it["id"], it["slot"]) for it in first["decisions"]] == [(1, 0), (2, 1)]
    assert all(0 < it["propensity"] <= 1 for it in first["decisions"])
    effects = [post(client, "/observe", decision=1, reward=it)["effect"] for it in (1, True)]
    assert effects == ["recorded", "repeat"]
    batch = [{"decision": 1, "reward": 0}, {"decision": 2, "reward": 1}]
    assert client.post("/observe_many", json={"results": batch}).status_code == 409
    assert post(client, "/observe_many", results=batch, correct=True)["effects"] == [
        "corrected",
        "recorded",
    ]
    assert post(client, "/record", action="cap", reward=1, context={"hour": 1}) == {"decision": 3}
    post(client, "/retract", decision=2)
    post(client, "/fail", decision=1, correct=True)
    assert campaign.export()["status"].to_list() == ["failed", "retracted", "observed"]
    status = client.get("/status", params={"progress": True}).json()
    assert (status["decisions"], status["progress"]["trials"]) == (3, 1)
    now = client.get("/status", params={"progress": True, "tolerance": 1, "batch": 7}).json()
    assert (now["progress"]["batch"], now["progress"]["stalled"]) == (7, False)
    assert client.get("/status", params={"progress": True, "batch": 0}).is_client_error
    assert len(post(client, "/best", n=2, context={"hour": 1})["best"]) == 2


def test_items_and_eligibility(client):
    assert post(client, "/items/add", items=[{"id": "tie", "price": 9}]) == {"actions": ["tie"]}
    post(client, "/items/edit", actions=["cap"], items=[{"price": 8}])
    post(client, "/items/remove", actions=["hat"])
    post(client, "/items/availability", actions=["sock"], available=False)
    assert sorted(actions(client, n=3, distinct=True)) == ["cap", "coat", "tie"]
    many = " OR ".join(f"price={number}" for number in range(600, 1200))
    assert actions(client, among=f"{many} OR id = 'cap'") == ["cap"]
    assert actions(client, among="price > 5", exclude=["tie"]) == ["cap"]
    assert client.post("/choose", json={"among": ["sock"]}).status_code == 409
    post(client, "/items/availability", actions=["sock"], available=True)
    assert actions(client, among=["sock", "hat"]) == ["sock"]


BAD = [
    ("/choose", "{", 422, "Invalid JSON"),
    ("/choose", "[" * 5000, 422, "Invalid JSON"),
    ("/choose", b"\xff", 422, "Invalid JSON"),
    ("/choose", '{"contxt": [1]}', 422, "contxt"),
    ("/choose", '{"n": 10001}', 422, "10000"),
    ("/choose", '{"n": 101, "slate": true}', 413, "limit of 100"),
    ("/choose", '{"context": [NaN]}', 422, "context"),
    ("/choose", '{"context": [1]}', 422, "without contexts"),
    ("/choose", '{"key": "\\ud800"}', 422, "Invalid JSON"),
    ("/choose", '{"key": ""}', 422, "key"),
    ("/choose", '{"among": ["boot"]}', 404, "boot"),
    ("/choose", '{"among": [{}]}', 404, "{}"),
    ("/choose", '{"among": "price >"}', 422, "among"),
    ("/choose", '{"among": "id IN (SELECT z FROM read_csv(\'shop\'))"}', 422, "subquery"),
    ("/choose", '{"among": "length(lpad(id, 100000000, \'x\')) > 1"}', 422, "lpad"),
    ("/choose", '{"among": []}', 409, "eligible"),
    ("/observe", '{"decision": 1, "reward": NaN}', 422, "reward"),
    ("/observe", '{"decision": 1, "reward": 0.5}', 422, "0 or 1"),
    ("/observe", '{"decision": "1", "reward": 1}', 422, "decision"),
    ("/observe", '{"decision": 99999999999999999999999, "reward": 1}', 404, "no decision"),
    ("/record", '{"action": "boot", "reward": 1}', 404, "boot"),
    ("/items/add", '{"items": [{"id": "hat", "price": 1}]}', 422, "already"),
    ("/items/add", '{"items": [{"id": "tie", "price": "dear"}]}', 422, "price"),
    ("/items/edit", '{"actions": ["hat"], "items": [{"cost": 1}]}', 422, "cost"),
]


def test_bad_input_gets_a_4xx_that_names_the_cause(client, campaign):
    actions(client)
    for route, body, status, words in BAD:
        reply = client.post(route, content=body, headers=JSON)
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    assert campaign.export()["status"].to_list() == ["pending"]


def test_a_web_page_cannot_drive_it(client, campaign):
    for media in ("text/plain", "application/x-www-form-urlencoded", ""):
        assert (
            client.post("/choose", content="{}", headers={"content-type": media}).status_code == 415
        )
    for host in ("shop.example", "localhost.example:80", "127.0.0.1.example"):
        assert client.post("/choose", json={}, headers={"host": host}).status_code == 421
    preflight = client.options("/choose", headers={"origin": "http://shop.example"})
    assert preflight.is_client_error and "access-control-allow-origin" not in preflight.headers
    assert campaign.status()["decisions"] == 0
    for host in ("LOCALHOST:1", "[::1]:1"):
        assert client.get("/health", headers={"host": host}).status_code == 200


def test_a_body_past_the_limit_is_refused_whether_announced_or_not(client):
    body = b" " * (BODY_BYTES + 1)
    for content in (body, iter([body])):
        reply = client.post("/choose", content=content, headers=JSON)
        assert reply.status_code == 413 and "limit of 16,000,000" in reply.text


def test_a_token_guards_all_but_health(campaign):
    with serving(campaign, token="secret", hosts=["shop.example"]) as client:
        assert client.get("/health").json() == {"status": "ok"}
        assert client.get("/status").status_code == 401
        assert client.get("/status", headers={"authorization": "Bearer guess"}).status_code == 401
        client.headers.update({"authorization": "Bearer secret", "host": "shop.example:8000"})
        assert len(actions(client)) == 1


def test_openapi_describes_the_bodies(client):
    described = client.get("/openapi.json").json()
    assert {"/choose", "/observe", "/items/add", "/status", "/health"} <= set(described["paths"])
    assert "key" in described["components"]["schemas"]["Choose"]["properties"]


def at_once(campaign, requests):
    async def send():
        transport = httpx.ASGITransport(service)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await asyncio.gather(
                *(client.post(route, json=body) for route, body in requests)
            )

    service = Service(campaign)
    try:
        return asyncio.run(send())
    finally:
        service.stop()


def test_concurrent_requests_share_a_commit_and_a_bad_one_fails_alone(campaign, monkeypatch):
    statements, patiently = [], SQLite._patiently
    monkeypatch.setattr(
        SQLite, "_patiently", lambda *it: statements.append(it[1]) or patiently(*it)
    )
    bodies = [{"context": [n % 3, 1], "key": f"k{n % 30}"} for n in range(40)]
    bodies[17] = {"context": [1, 2, 3]}
    replies = at_once(campaign, [("/choose", body) for body in bodies])
    assert [reply.status_code for reply in replies] == [200] * 17 + [422] + [200] * 22
    assert [reply.text for reply in replies[30:]] == [reply.text for reply in replies[:10]]
    assert statements.count("BEGIN IMMEDIATE") <= 5
    logged = dict(campaign.export().select("decision", "context_0").rows())
    for body, reply in zip(bodies[:17], replies, strict=False):
        assert logged[reply.json()["decisions"][0]["id"]] == body["context"][0]


def test_none_is_answered_if_the_commit_fails(campaign, monkeypatch):
    patiently = SQLite._patiently

    def full_disk(database, statement):
        if statement == "COMMIT" and database.sql.total_changes:
            raise StorageError("the disk is full")
        patiently(database, statement)

    campaign = ma.Campaign.open(campaign.path)
    with monkeypatch.context() as patch:
        patch.setattr(SQLite, "_patiently", full_disk)
        assert {reply.status_code for reply in at_once(campaign, [("/choose", {})] * 5)} == {503}
    assert campaign.choose().id == 1


def test_contexts_may_begin_late_and_gain_keys(tmp_path):
    campaign = ma.Campaign.create(tmp_path / "shop", ma.Catalogue([*"abc"]), seed=0)
    with serving(campaign) as client:
        for context in (None, {"age": None}, {"age": 4, "taste": [1, 2]}, {"user": "u"}, {}):
            (decision,) = post(client, "/choose", context=context)["decisions"]
            post(client, "/observe", decision=decision["id"], reward=decision["id"])
        assert len(post(client, "/choose", n=2, slate=True)["decisions"]) == 2
        refused = client.post("/choose", json={"context": {"taste": [1, 2, 3]}})
    assert refused.status_code == 422
    assert "list of 2 numbers" in refused.json()["detail"]
    assert campaign.export()["context_taste.1"][:4].to_list() == [None, None, 2, None]
