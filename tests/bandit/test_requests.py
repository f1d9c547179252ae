"""One request: its candidates, its answer, and what asking changes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import manyarms as ma
from manyarms.bandit import events
from manyarms.errors import ExhaustedError, InputError, UnknownError

ITEMS = pl.DataFrame(
    {
        "item": [f"item{at}" for at in range(40)],
        "kind": ["hat", "boot"] * 20,
        "price": np.linspace(1, 20, 40) ** 1.1,
    }
)
NAMES = ITEMS["item"].to_list()
MODELS = [ma.Adaptive(), ma.Linear(1.0, 0.1)]
NEW = {"item": "new", "kind": "hat", "price": 0.2}


def shop(model=None, **options):
    """A bandit that has learnt that cheap items earn more."""
    bandit = ma.Bandit(ma.Catalogue(ITEMS, id="item"), model, seed=0, **options)
    rng = np.random.default_rng(0)
    shown = rng.integers(40, size=600)
    rewards = rng.normal(-ITEMS["price"].to_numpy()[shown] / 5, 0.1)
    contexts = [{"hour": hour} for hour in rng.random(600)]
    bandit.observe_many([NAMES[at] for at in shown], rewards, contexts=contexts, slots=shown % 3)
    return bandit


def ask(bandit, n=3, **request):
    return bandit.decide(n, slate=True, context={"hour": 0.5}, **request)


@pytest.mark.parametrize("model", MODELS)
def test_a_numbered_request_changes_nothing_and_gives_that_decision(model):
    reader, player = shop(model), shop(model)
    before = reader.state()
    answers = [ask(reader, first=first, among=NAMES[5:]) for first in (6, 0, 3)]
    for at, draws in ((1, 100), (2, 0), (0, 100)):
        made = ask(player, among=NAMES[5:], draws=draws)
        assert made.actions == answers[at].actions
        assert made.propensities == (answers[at].propensities if draws else None)
    assert (reader.decisions, len(reader.log)) == (0, 600)
    assert all(
        np.array_equal(it, reader.state()[key], it.dtype == float) for key, it in before.items()
    )
    same = shop(model).choose_slate(3, context={"hour": 0.5}, among=NAMES[5:])
    assert same == answers[1].actions
    assert answers[1].candidates.tolist() == [*range(5, 40)]
    assert answers[1].rows == [NAMES.index(name) for name in same]


@pytest.mark.parametrize("model", MODELS)
def test_records_are_scored_by_their_own_features_and_learnt_from(model):
    bandit, sale = shop(model), {"item": "item39", "price": 5.0}
    choices = ask(bandit, among=["item38", sale, "item20", NEW, "item39"])
    assert choices.actions == [NEW, sale, "item20"]
    assert choices.rows == [-1, 39, 20]
    assert choices.features == [NEW, {"item": "item39", "kind": "boot", "price": 5.0}, None]
    assert (choices.candidates.tolist(), choices.records) == ([20, 38], [sale, NEW])
    before = bandit.predict([NEW], context={"hour": 0.5})["mean"][0]
    for _ in range(20):
        bandit.observe_many(choices.actions, [-1, -1, -2], contexts={"hour": 0.5}, slots=[0, 1, 2])
    assert bandit.predict([NEW], context={"hour": 0.5})["mean"][0] < before - 0.03
    twin = ma.Bandit(ma.Catalogue(ITEMS, id="item"), model, seed=0)
    for event in events.events(bandit):
        events.replay(twin, event)
    asked = [sale, NEW, "item39"]
    means = [it.predict(asked, context={"hour": 0.5})["mean"] for it in (bandit, twin)]
    np.testing.assert_array_equal(*means)


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_candidates_may_be_a_frame(frame):
    offered = frame({"item": ["item3", "item30"], "price": [30.0, 2.0]})
    assert shop().choose(among=offered, context={"hour": 0.1}) == {"item": "item30", "price": 2.0}


def test_plain_and_untidy_records_read_alike():
    space = ma.Catalogue(ITEMS, id="item")
    plain = ["item1", {"item": "item2", "price": 3}, NEW, {"kind": "boot", "price": 4.5}]
    untidy = ["item1", {"item": "item2", "price": "3"}, NEW | {"note": 1}, plain[3]]
    plain, untidy = plain * 2, untidy * 2
    first, second = space.encode(plain), space.encode(untidy)
    assert first.index.tolist() == second.index.tolist() == [1, 2, -1, -1] * 2
    np.testing.assert_array_equal(first.numbers, second.numbers)
    np.testing.assert_array_equal(first.codes, second.codes)


def test_a_new_category_and_a_list_column_may_come_with_a_candidate():
    vectors = np.random.default_rng(0).normal(size=(40, 3)).tolist()
    bandit = ma.Bandit(ma.Catalogue(ITEMS.with_columns(look=pl.Series(vectors)), id="item"), seed=0)
    among = [{"item": "item2", "kind": "scarf"}, "item3", NEW | {"look": [0.0, 1.0, 2.0]}]
    choices = ask(bandit, among=among)
    bandit.observe_many(choices.actions, [1, 0, 2], contexts={"hour": 0.5}, slots=[0, 1, 2])
    assert "scarf" in bandit.space.features.levels[0]
    assert sorted(choices.rows) == [-1, 2, 3]


@pytest.mark.parametrize(
    ("among", "message"),
    [
        (["item1", {"item": "item2", "prise": 1.0}], "prise"),
        (["item1", {"item": "other", "price": 1.0}], "kind"),
        ([{"item": "item2", "price": float("inf")}], "price"),
        ([{"item": "item2", "price": 1}, {"item": "item2", "price": 2}], "give each action once"),
        (["gone", NEW], "gone"),
        ([{}], "not in the catalogue"),
    ],
)
def test_unsound_candidates_are_refused(among, message):
    with pytest.raises((InputError, UnknownError), match=message):
        ma.Bandit(ma.Catalogue(ITEMS, id="item")).choose(among=among)


@pytest.mark.parametrize("model", MODELS)
def test_unknown_ids_are_named_and_a_short_list_gives_a_short_slate(model):
    bandit = shop(model)
    bandit.remove(["item1", "item4"])
    among = ["item30", "gone", "item1", "item2", "item2", 7]
    with pytest.raises(UnknownError):
        ask(bandit, among=among)
    with pytest.raises(ExhaustedError, match="but 2 are"):
        ask(bandit, among=among, skip_unknown=True)
    lenient = {"skip_unknown": True, "allow_short": True}
    choices = ask(bandit, among=among, **lenient)
    assert (choices.actions, choices.skipped) == (["item2", "item30"], ["gone", "item1", 7])
    assert (len(choices.propensities), bandit.decisions) == (2, 2)
    assert [*events.events(bandit)][-1].actions == choices.actions
    records = [{"item": "item4", "price": 1.0}, {"item": "lost", "price": 1.0}, NEW, "item9"]
    choices = ask(bandit, among=records, exclude=["item9"], **lenient)
    assert (choices.actions, choices.skipped) == ([NEW], ["item4", "lost"])
    assert ask(bandit, among=["gone"], **lenient).actions == []
    assert bandit.decisions == 3
