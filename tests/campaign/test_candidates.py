import json

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.campaign import offers
from manyarms.cli import run

ITEMS = pl.DataFrame({"item": [f"i{at}" for at in range(12)], "price": np.linspace(0, 2, 12)})
NAMES = ITEMS["item"].to_list()
PRICES = dict(ITEMS.iter_rows())


def covers(result, value, width=np.inf):
    assert result.refusal is None, result
    both = result.doubly_robust, result.self_normalised
    return all(it.low <= value <= it.high and it.high - it.low < width for it in both)


def listed(campaign):
    return [cell and json.loads(cell) for cell in campaign.export(candidates=True)["candidates"]]


@pytest.fixture
def shop(create):
    return create(space=ma.Catalogue(ITEMS, id="item"), model=ma.Adaptive())


@pytest.mark.parametrize(
    ("size", "count", "most_bytes"),
    [(5, 0, 7), (200, 200, 32), (20_000, 200, 410), (10**6, 200, 410), (2**62, 200, 1610)],
)
def test_rows_come_back_from_few_bytes(space, size, count, most_bytes):
    rows = np.sort(np.random.default_rng(0).choice(size, count, replace=False))
    data = offers.encode(space, [], None, rows)
    assert len(data) <= most_bytes and np.array_equal(offers.decode(data).rows, rows)


def test_the_stored_form_is_fixed(space):
    assert offers.encode(space, None, None) is offers.encode(space, None, []) is None
    assert offers.encode(space, [], None, np.array([3, 400])).hex() == "0101020400000003008d01"
    assert offers.encode(space, "x0 > 0", [1, 2]) == b'\1\2\0\1\0\0\0\x60"x0 > 0"'
    with pytest.raises(ValueError, match="unknown form"):
        offers.decode(b"\2\1\0\0\0\0\0")


def test_records_come_back(space):
    records = [
        {"item": "a\n", "price": 0.1, "taste": [1.5, 2.0], "tags": ["x"], "left": 3},
        {"item": 7, "price": None},
        {"item": "c", "price": np.float64(2), "taste": np.ones(2), "tags": [], "left": 2**60 + 1},
    ]
    back = offers.decode(offers.encode(space, records, None, np.array([2]), records)).records
    assert back == [records[0], records[2] | {"taste": [1, 1]}, records[1]]


def test_an_export_lists_what_each_decision_was_chosen_from(shop):
    shop.choose()
    shop.choose_slate(2, among=["i3", "i1", "i2"], exclude=["i2"])
    shop.choose(among=np.arange(12) < 2)
    shop.choose(exclude=["i5"])
    shop.set_available(["i0", "i1"], False)
    shop.set_available(["i1", "i7"], True)
    shop.choose(among="price < 0.5")
    shop.remove(["i11"])
    shop.choose()
    shop.add([{"item": "new", "price": 0.2}])
    shop.choose(among=pl.col("price") < 0.3)
    shop.choose(among=["i4", {"item": "other", "price": 9.5}])
    shop.record("i1", 1.0)
    assert "candidates" not in shop.export().columns
    assert listed(shop) == [
        {"except": ["new"]},
        ["i1", "i3"],
        ["i1", "i3"],
        ["i0", "i1"],
        {"except": ["i5", "new"]},
        ["i1", "i2"],
        {"except": ["i0", "i11", "new"]},
        ["i1", "new"],
        ["i4", {"action": "other", "features": {"item": "other", "price": 9.5}}],
        None,
    ]


@pytest.mark.parametrize("among", ["x >= 100", pl.col("x") >= 100, pl.col("x").sqrt() >= 10])
def test_a_condition_is_met_by_the_rows_as_they_were(create, among):
    campaign = create(space=ma.Catalogue(pl.DataFrame({"x": np.arange(300.0)}), features=["x"]))
    campaign.choose(among=among, exclude=[200])
    campaign.edit([0, 299], [{"x": 500.0}, {"x": 1.0}])
    campaign.set_available([150], False)
    campaign.choose(among=among)
    assert listed(campaign) == [
        [row for row in range(100, 300) if row != 200],
        [0, *(row for row in range(100, 299) if row != 150)],
    ]


def test_a_mask_that_requests_repeat_is_stored_once(create, path):
    rng = np.random.default_rng(0)
    campaign = create(space=ma.Catalogue(rng.normal(size=(100_000, 1))), propensity_draws=0)
    mask, before = rng.random(100_000) < 0.5, path.stat().st_size
    with campaign.transaction():
        for at in range(50):
            campaign.choose(among=mask, context=[at])
    assert path.stat().st_size - before < 4 * len(mask) / 8
    assert listed(campaign)[-1] == np.flatnonzero(mask).tolist()


def test_stock_that_an_earlier_release_did_not_log(shop):
    store = shop.session.store
    shop.choose()
    with shop.transaction():  # as release 0.1 marked an action
        store.database.execute("INSERT INTO unavailable VALUES (4)")
        store.append("stocked")
    shop.choose()
    shop.set_available(["i4"])
    shop.set_available(["i6"], False)
    shop.choose()
    assert listed(shop) == [None, {"except": ["i4"]}, {"except": ["i6"]}]


def trade(campaign, visits, slots, own=False):
    """Rewards are prices, which come all at the end. Gives each visit's candidates' prices."""
    rng, made, prices = np.random.default_rng(0), [], []
    with campaign.transaction():
        for _ in range(visits):
            offered = {name: PRICES[name] for name in rng.choice(NAMES, 4, replace=False).tolist()}
            among = [*offered]
            if own:
                offered |= {among[0]: 3.0, "unlisted": rng.random()}
                among = [{"item": it, "price": offered[it]} for it in (among[0], "unlisted")]
                among += [*offered][1:4]
            asked = {"among": among, "context": {"hour": int(rng.integers(3))}}
            shown = campaign.choose_slate(slots, **asked) if slots else [campaign.choose(**asked)]
            names = (it.action["item"] if type(it.action) is dict else it.action for it in shown)
            made += [(it, offered[name]) for it, name in zip(shown, names, strict=True)]
            prices.append(offered)
    decisions, rewards = zip(*made, strict=True)
    campaign.observe_many(decisions, rewards + rng.normal(0, 0.1, len(made)))
    return prices


def dearest_first(slots):
    bandit = ma.Bandit(ma.Catalogue(ITEMS.reverse(), id="item"), ma.Linear(noise_sd=0.01), seed=0)
    for slot in range(slots or 1):
        bandit.observe_many(NAMES, ITEMS["price"], slots=[slot] * 12 if slots else None)
    return bandit


@pytest.fixture(scope="module", params=[(0, False), (2, False), (2, True)], ids=str)
def traded(request, tmp_path_factory):
    path, (slots, own) = tmp_path_factory.mktemp("shop") / "shop.campaign", request.param
    with ma.Campaign.create(path, ma.Catalogue(ITEMS, id="item"), seed=0) as campaign:
        yield campaign, slots, trade(campaign, 500 if slots else 800, slots, own)


@pytest.mark.parametrize("form", ["campaign", "frame", "csv", "parquet"])
def test_every_policy_is_held_to_the_candidates(traded, form, tmp_path):
    log, slots, prices = traded
    if form == "frame":
        log = log.export(candidates=True)
    elif form != "campaign":
        path, log = log.path, tmp_path / f"log.{form}"
        assert not run(["campaign", "export", str(path), "--candidates", "--out", str(log)])

    def mean(value):
        return np.mean([value(offered) for offered in prices])

    assert covers(ma.evaluate(log), mean(lambda it: np.mean([*it.values()])), 0.3)
    best = mean(lambda it: np.mean(sorted(it.values())[-(slots or 1) :]))
    assert covers(ma.evaluate(log, dearest_first(slots)), best, 0.3)

    weights = {name: (1 + at) / 78 for at, name in enumerate(NAMES)}
    weighted = mean(lambda it: np.average([*it.values()], weights=[weights.get(n, 0) for n in it]))
    for policy in (weights, lambda context: weights):
        assert covers(result := ma.evaluate(log, policy), weighted, 0.3)
        assert "scaled to sum to 1" in str(result)

    def first_by_name(context, candidates):
        return min(candidates, key=lambda it: it["item"] if type(it) is dict else it)

    assert covers(ma.evaluate(log, first_by_name), mean(lambda it: it[min(it)]), 0.6)


def test_a_log_without_its_candidates_is_refused(traded):
    result = ma.evaluate(traded[0].export())
    assert "mean weight" in result.refusal and "export --candidates" in str(result)


def test_a_policy_that_has_no_candidate_to_play_is_refused(traded):
    assert ma.evaluate(traded[0], {"i1": 1.0}).mean_weight == pytest.approx(1 / 3, abs=0.15)
    assert "No request named 'I2'" in str(ma.evaluate(traded[0], {"i1": 0.5, "I2": 0.5}))
    bandit = dearest_first(traded[1])
    bandit.remove(NAMES[1:])
    assert "mean weight" in ma.evaluate(traded[0], bandit).refusal


@pytest.mark.parametrize("exported", [False, True])
def test_policies_follow_the_stock(shop, exported):
    rng = np.random.default_rng(1)
    shop.set_available(NAMES[4:], False)
    made = shop.choose_many(1000)
    shop.set_available(NAMES[4:8])
    shop.remove(NAMES[:2])
    made += shop.choose_many(1000)
    shop.add([{"item": "new", "price": 5.0}])
    made += shop.choose_many(1000, exclude=["i2"])
    prices = PRICES | {"new": 5.0}
    offered = [
        [prices[it] for it in part] for part in (NAMES[:4], NAMES[2:8], [*NAMES[3:8], "new"])
    ]
    shop.observe_many(made, [rng.normal(prices[it.action], 0.1) for it in made])
    log, bandit = shop.export(candidates=True) if exported else shop, dearest_first(0)
    bandit.add([{"item": "new", "price": 5.0}])
    assert covers(ma.evaluate(log), np.mean([*map(np.mean, offered)]), 0.3)
    assert covers(ma.evaluate(log, bandit), np.mean([*map(max, offered)]), 0.8)


@pytest.mark.parametrize("form", ["campaign", "frame", "csv"])
def test_a_grids_candidates(create, form, tmp_path):
    grid, rng = ma.Grid({"a": [*"pqr"], "b": [1, 2, 3]}), np.random.default_rng(2)
    log = create(space=grid, model=ma.Adaptive())
    log.set_available([{"a": "p", "b": 3}], False)
    made = log.choose_many(700, among="b > 1")
    made += log.choose_many(700, among=[{"a": "q", "b": 1}, {"a": "p", "b": 2}, {"a": "p", "b": 3}])
    log.observe_many(made, [rng.normal(it.action["b"], 0.1) for it in made])
    bandit = ma.Bandit(grid, ma.Linear(noise_sd=0.01), seed=0)
    bandit.observe_many(grid.decode(np.arange(9)), [1, 2, 3] * 3)
    if form == "frame":
        log = log.export(candidates=True)
    elif form == "csv":
        path, log = log.path, tmp_path / "log.csv"
        run(["campaign", "export", str(path), "--candidates", "--out", str(log)])
    assert covers(ma.evaluate(log), (2.4 + 1.5) / 2, 0.2)
    assert covers(ma.evaluate(log, bandit), (3 + 2) / 2, 0.3)


@pytest.mark.parametrize("cell", [list, json.dumps, np.array, set])
def test_a_tables_own_column(cell):
    rng = np.random.default_rng(3)
    offered = [rng.choice(60, 30, replace=False).tolist() for _ in range(3000)]
    action = np.array([it[0] for it in offered])
    log = {"action": action, "reward": rng.normal(action), "propensity": [1 / 30] * 3000}
    result = ma.evaluate(log | {"shown": [*map(cell, offered)]}, candidates="shown")
    assert covers(result, np.mean(offered), 2) and result.mean_weight == pytest.approx(1)
    assert ma.evaluate(log | {"candidates": [30] * 3000}).mean_weight == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ('["a", "B"]', "row 1, column 'candidates': the action 'b' is not one"),
        ('{"except": ["b"]}', "is not one of its row's candidates"),
        ("a b", "row 1, column 'candidates': 'a b' is not a list"),
        ('["b", null]', "is not a list"),
        ('[["b"]]', "is not a list"),
        ('{"b": 1}', "is not a list"),
    ],
)
def test_a_bad_cell_is_named(cell, words):
    log = {"action": [*"ab"], "reward": [0, 1], "propensity": [0.5] * 2, "candidates": [None, cell]}
    with pytest.raises(ValueError, match=words):
        ma.evaluate(log)


def test_a_space_too_large_to_name(create):
    rng = np.random.default_rng(4)
    space = ma.Catalogue(np.arange(200_000.0)[:, None] / 1e5 - 1)
    campaign, made = create(space=space), []
    for pair in ([5, 150_000], [199_999, 70_000]):
        made += campaign.choose_many(300, among=pair)
    campaign.observe_many(made, [rng.normal(it.action / 1e5, 0.1) for it in made])
    assert covers(ma.evaluate(campaign), 1.05, 0.3)
    assert covers(ma.evaluate(campaign, lambda context, candidates: max(candidates)), 1.75, 0.3)
    assert covers(ma.evaluate(campaign, campaign), 1.75, 0.3)
    campaign.observe(campaign.choose(), 0)
    with pytest.raises(ValueError, match="too many to list"):
        ma.evaluate(campaign, lambda context, candidates: candidates[0])


def test_what_compacting_leaves_is_not_evaluated(shop):
    old = shop.choose_many(300, among=NAMES[:2])
    shop.observe_many(old[:200], [0.0] * 200)
    shop.compact(0)
    new = shop.choose_many(300, among=NAMES[:2])
    shop.observe_many([*old[200:], *new], np.random.default_rng(5).normal(size=400))
    assert ma.evaluate(shop).rows == ma.evaluate(shop.export(candidates=True)).rows == 300
