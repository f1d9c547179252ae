"""Pooling old history, on each store."""

import zlib
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.campaign import ConflictError, FormatError, copy
from manyarms.storage import compacting
from tests.campaign.upkeep import (
    ITEMS,
    after_each_commit,
    beliefs,
    context,
    name,
    refitted,
    shop,
    visit,
)
from tests.stores import query

DAY = 86_400


@pytest.fixture
def path(place):
    return place


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(compacting, "_AT_ONCE", 100)


def play(campaign, rounds, rng, batch=4):
    with campaign.transaction():
        for _ in range(rounds):
            made = campaign.choose_many(batch)
            rates = [0.2 + int(it.action[4:]) / 30 for it in made]
            campaign.observe_many(made, rng.random(batch) < rates)


MODELS = {
    "linear": (ma.Linear(), {}),
    "finite": (ma.Finite(np.random.default_rng(0).uniform(0.2, 0.6, (6, 12))), {"window": None}),
    "half_life": (ma.Linear(), {"half_life": 70}),
    "refresh": (ma.Linear(), {"refresh": 7}),
}


@pytest.mark.parametrize("kind", MODELS)
def test_an_exact_posterior_is_the_same(path, monkeypatch, wait, kind):
    model, options = MODELS[kind]
    campaign, rng = shop(path, model, propensity_draws=0, **options), np.random.default_rng(0)
    play(campaign, 40, rng)
    if kind != "finite":
        campaign.edit(["item11"], {"price": -3.0})
        campaign.add(pl.DataFrame({"item": ["item12"], "price": [1.5]}))
        campaign.remove(["item10"])
    campaign.set_available(["item0"], False)
    play(campaign, 40, rng)
    campaign.observe(3, 1 - campaign.export()["reward"][2], correct=True)
    campaign.retract(4)
    wait(2 * DAY)
    play(campaign, 5, rng)
    before, status, progress = beliefs(campaign), campaign.status(), campaign.progress()
    assert campaign.compact(timedelta(days=1)) == 320 and campaign.compact(DAY) == 0
    assert campaign.export()["decision"].to_list() == [*range(321, 341)]
    assert len(query(path, "SELECT * FROM pools")) == 2
    assert campaign.status() == status and campaign.progress().trials == progress.trials == 339
    later = refitted(path, monkeypatch)
    for each in (campaign, later, ma.load(path)):
        np.testing.assert_allclose(beliefs(each), before, atol=1e-9)
    assert later.unavailable == ["item0"] and ma.load(path).decisions == 340
    assert later.observe(340, 1 - later.export()["reward"][-1], correct=True) == "corrected"


def test_choices_go_on_as_if_nothing_had_been_pooled(path, tmp_path):
    campaign = shop(path)
    visit(campaign, [0, 1, 2] * 5)
    copy(path, twin := tmp_path / "twin")
    campaign.compact(0)
    made = [ma.Campaign.open(it).choose_slate(3, context=context(1)) for it in (path, twin)]
    assert made[0] == made[1]


def test_numbers_are_never_used_again(path, tmp_path, monkeypatch):
    campaign = shop(path, ma.Linear())
    campaign.observe_many(campaign.choose_many(5, key="first"), range(5))
    campaign.observe(1, 9, correct=True)
    assert campaign.compact(0) == 5 and campaign.export().is_empty()
    tables = ["decisions", "results", "revisions", "requests"]
    assert not any(query(path, f"SELECT * FROM {table}") for table in tables)
    copy(path, backup := tmp_path / "backup")
    for each in (campaign, ma.Campaign.open(backup)):
        assert each.observe(each.choose(), 1) == "recorded"
        assert each.observe(6, 2, correct=True) == "corrected"
        assert each.status()["observed"] == each.progress().trials == 6
    np.testing.assert_allclose(beliefs(refitted(path, monkeypatch)), beliefs(campaign))


def test_a_report_for_a_compacted_decision_is_refused(path):
    campaign = shop(path, ma.Linear())
    campaign.observe(campaign.choose(), 1)
    campaign.compact(0)
    table = {"decision": [1], "reward": [2.0]}
    for call in (lambda id: campaign.observe(id, 1), campaign.retract, campaign.fail):
        with pytest.raises(ConflictError, match="decision 1 has been compacted"):
            call(1)
        with pytest.raises(LookupError, match="no decision 2"):
            call(2)
    with pytest.raises(ConflictError, match="compacted"):
        campaign.observe_table(table)
    with pytest.raises(ConflictError, match="compacted"):
        campaign.observe(1, 1, key="sale")
    for age in (-1, float("nan"), "90d", None):
        with pytest.raises(ma.InputError, match="older_than"):
            campaign.compact(age)


def test_pending_decisions_wait_on(path, monkeypatch):
    campaign = shop(path, ma.Linear())
    whole = campaign.choose_slate(2, context=context(0), key="whole")
    part = campaign.choose_slate(2, context=context(1), key="part")
    campaign.observe(part[0], 1)
    campaign.compact(0)
    campaign = refitted(path, monkeypatch)
    assert campaign.choose_slate(2, context=context(0), key="whole") == whole
    waiting = campaign.export(pending=True)
    assert waiting["context_user"].to_list() == [name(0), name(0), name(1)]
    assert campaign.observe_many([*whole], [1, 2]) == ["recorded"] * 2
    campaign.retract(part[1])
    before, status = beliefs(campaign, context=context(0)), campaign.status()
    campaign.compact(0)
    assert not query(path, "SELECT * FROM situations") and campaign.status() == status
    np.testing.assert_allclose(beliefs(refitted(path, monkeypatch), context=context(0)), before)


def test_windows_close_first(path, wait):
    campaign = shop(path, ma.Linear(), window=60)
    campaign.observe(campaign.choose_many(3)[1], 1)
    wait(DAY)
    assert campaign.compact(3600) == 3 and campaign.export().is_empty()
    assert (campaign.status()["defaulted"], campaign.status()["observed"]) == (2, 1)


@pytest.mark.parametrize("once", [False, True])
def test_a_laboratory_keeps_all_that_it_measured(path, tmp_path, monkeypatch, once):
    grid = ma.Grid({"ligand": [*"abcde"], "temp": [20, 40, 60, 80]})
    lab = ma.Campaign.create(path, grid, goals=["max yield", "min impurity"], once=once, seed=0)
    made, rng = lab.choose_many(9), np.random.default_rng(0)
    for plate, some in enumerate((made[:4], made[4:7])):
        results = {"yield": rng.uniform(0, 90, len(some)), "impurity": rng.random(len(some))}
        lab.observe_many(some, results, plates=plate)
    lab.observe(made[0], {"impurity": "<0.1"}, correct=True)
    lab.observe(made[7], {"yield": 50})
    lab.fail(made[8])
    lab.record({"ligand": "f", "temp": 95}, {"yield": 55}, task="bromide")
    (sheet := tmp_path / "old.csv").write_text("ligand,temp,yield,plate\nz,30,12,7")
    lab.observe_table(sheet)
    actions = [it.action for it in made]
    before, status, shifts = lab.predict(actions), lab.status(), lab.plate_shifts()
    assert lab.compact(0) == 11
    lab = refitted(path, monkeypatch)
    assert lab.predict(actions).equals(before) and lab.plate_shifts() == shifts
    assert lab.status() == status and lab.observe_table(sheet) == {"repeat": 1}
    with pytest.raises(ConflictError, match="compacted"):
        lab.observe(made[7], {"yield": 5}, correct=True)
    assert lab.observe(made[7], {"yield": 50, "impurity": 0.3}) == "recorded"
    if once:
        rest = lab.choose_many(11, among="ligand != 'z' and temp != 30 and ligand != 'f'")
        assert not any(it.action in actions for it in rest)


def test_the_default_model_refits_as_well(tmp_path, monkeypatch):
    options = {"window": None, "propensity_draws": 0, "rule": ma.rules.Thompson(scale=10)}
    campaign = shop(path := tmp_path / "shop", ma.Adaptive(True), **options)
    rng, items = np.random.default_rng(0), ITEMS["item"].to_list()
    rates = rng.uniform(0.05, 0.6, (3, 12))
    with campaign.transaction():
        for _ in range(200):
            places = rng.integers(3, size=20)
            made = campaign.choose_many(20, context=[{"place": str(at)} for at in places])
            chances = rates[places, [items.index(it.action) for it in made]]
            campaign.observe_many(made, rng.random(20) < chances)

    def error(each):
        means = [beliefs(each, context={"place": str(at)})[:, 0] for at in range(3)]
        return np.sqrt(np.mean(np.square(means - rates)))

    before = error(campaign)
    campaign.compact(0)
    assert error(refitted(path, monkeypatch)) < 1.15 * before < rates.std() / 2


def test_the_space_comes_back(tmp_path):
    campaign = shop(path := tmp_path / "shop", ma.Linear(), propensity_draws=0)
    play(campaign, 40, np.random.default_rng(0), batch=500)
    before = path.stat().st_size
    campaign.compact(0)
    assert path.stat().st_size < before / 5
    assert query(path, "SELECT length(data) < 1000 FROM pools") == [(1,)]


def test_a_saved_bandit_has_no_age(tmp_path, wait):
    bandit = ma.Bandit(ma.Catalogue(ITEMS, id="item"), ma.Linear(), seed=0)
    bandit.observe(bandit.choose(), 1.0)
    ma.save(bandit, path := tmp_path / "saved")
    campaign = ma.Campaign.open(path)
    assert campaign.compact(60) == 0
    campaign.observe(campaign.choose(), 0.0)
    wait(61)
    assert campaign.compact(60) == 2
    ma.save(loaded := ma.load(path), again := tmp_path / "again")
    assert ma.Campaign.open(again).choose().action == loaded.choose() == campaign.choose().action


def test_a_later_version_of_pools_is_refused(tmp_path, monkeypatch):
    campaign = shop(path := tmp_path / "shop", ma.Linear())
    campaign.observe(campaign.choose(), 1)
    campaign.compact(0)
    for version, data, message in (2, b"", "Upgrade"), (1, zlib.compress(b"{}"), "damaged"):
        with campaign.transaction():
            store = campaign.session.store
            store.database.execute("UPDATE pools SET version = ?, data = ?", version, data)
        with pytest.raises(FormatError, match=message):
            refitted(path, monkeypatch)


def test_others_work_between_any_two_steps(tmp_path, monkeypatch):
    """Each step is a commit, so this is also every state that a crash can leave."""
    campaign, rng = shop(path := tmp_path / "shop", ma.Linear()), np.random.default_rng(1)
    visit(campaign, [0, 1, 2] * 30)
    idle, other = ma.Campaign.open(path), ma.Campaign.open(path)
    visit(other, [0, 1, 2] * 20, rng)
    seen = []

    def serve():
        visit(other, [3], rng)
        answered = other.export().filter(status="observed")["decision"]
        other.observe(answered[0], rng.random(), correct=True)
        expected = beliefs(other, context=context(0))
        copy(path, crashed := tmp_path / f"crashed{len(seen)}")
        with monkeypatch.context() as patch:
            later = refitted(crashed, patch)
            np.testing.assert_allclose(beliefs(later, context=context(0)), expected, atol=1e-9)
            assert later.status() == other.status()
        seen.append(expected)

    with after_each_commit(monkeypatch, serve):
        assert campaign.compact(0) == 450
    assert len(seen) > 8
    np.testing.assert_allclose(beliefs(idle, context=context(0)), seen[-1], atol=1e-9)


@pytest.mark.parametrize("change", ["correct", "erase"])
def test_a_change_to_a_stretch_that_is_being_pooled_is_not_lost(path, monkeypatch, change):
    campaign = shop(path, ma.Linear())
    visit(campaign, [0, 1])
    other, real, after = ma.Campaign.open(path), compacting.Compactor._packed, []

    def packed(self, pool):
        if not after:
            other.erase("user", name(0)) if change == "erase" else other.retract(1)
            after.append(beliefs(other, context=context(1)))
        return real(self, pool)

    monkeypatch.setattr(compacting.Compactor, "_packed", packed)
    campaign.compact(0)
    np.testing.assert_allclose(beliefs(refitted(path, monkeypatch), context=context(1)), after[0])
