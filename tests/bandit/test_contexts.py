import pickle

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.bandit import contexts, events
from manyarms.campaign import checkpoints
from manyarms.protocols import Model, Posterior
from manyarms.scores.weights import Weights

NAN = float("nan")
HISTORY = [
    None,
    None,
    {"hour": 9, "age": None},
    {"hour": NAN, "device": "phone"},
    None,
    {"age": 41.5, "taste": np.array([0.5, -1.0], np.float32), "device": np.str_("laptop")},
    {"taste": [None, 2], "device": 7, "member": True},
    {},
    {"taste": None, "user": 'ü,"1'},
]


def shop(**options):
    return ma.Bandit(ma.Catalogue([*"abc"]), seed=0, **options)


class Recorder(Model, Posterior):
    """A flexible model that notes what it is given."""

    flexible_contexts = True

    def start(self, schema, plan):
        self.resized, self.seen, self.asked = [], [], []
        return self

    def resize(self, schema):
        self.resized.append((schema.context_numbers, schema.context_category_names))

    def update(self, observations):
        if observations.rewards[0] < 0:
            raise ValueError("refused")
        self.seen.append(observations.contexts)

    def check(self, observations):
        if observations.rewards[0] == 13:
            raise ValueError("refused")

    def draw(self, stream, n, contexts):
        self.asked.append(contexts)
        return Weights(np.ones((n, 2)))

    def expected(self, contexts):
        return Weights(np.ones((1, 2)))

    def state(self):
        return {}


def recorded():
    bandit = ma.Bandit(ma.Catalogue(np.eye(2)), Recorder(), seed=0)
    return bandit, bandit.model


def test_columns_come_last_with_their_first_result():
    bandit, model = recorded()
    bandit.choose(context={"a": 5, "z": 1, "town": "Oslo"})
    assert (model.resized, model.asked) == ([], [None])
    bandit.observe(0, 1, context={"z": 1, "a": None, "user": "u"})
    bandit.choose(context={"a": 5, "z": 2, "user": "v", "town": "Oslo"})
    assert (model.asked[-1].numbers.tolist(), model.asked[-1].codes.tolist()) == ([[2]], [[-1]])
    bandit.observe(0, 1, context={"e": [7, 8], "a": 5, "town": "Oslo"}, slot=2)
    bandit.observe(0, 1, context={"user": "w"})
    assert model.resized == [(1, ("user",)), (4, ("user", "slot", "town"))]
    np.testing.assert_equal(model.seen[1].numbers, [[NAN, 5, 7, 8]])
    assert [it.codes.tolist() for it in model.seen] == [[[0]], [[1, 0, 0]], [[2, 1, 1]]]


def test_any_number_of_users_take_bounded_memory_and_keep_their_codes():
    bandit, model = recorded()
    sizes = []
    for start in range(0, 30_000, 10_000):
        users = ["user 5", "user 9000", *(f"user {n}" for n in range(start, start + 10_000))]
        bandit.observe_many([0] * len(users), [1] * len(users), contexts=pl.DataFrame({"u": users}))
        sizes.append(sum(array.nbytes for array in bandit.state().values()))
    assert len(set(sizes)) == len(model.resized) == 1
    codes = np.array([it.codes[:, 0] for it in model.seen])
    assert (codes[:, :2] == codes[0, [7, 9002]]).all()
    assert len(np.unique(codes)) == 30_000
    assert codes.min() == 0
    assert [it["u"] for it in [*events.events(bandit)][-1].contexts] == users


def test_a_frequent_user_is_learnt_after_a_crowd(monkeypatch):
    monkeypatch.setattr(contexts, "LISTED_LEVELS", 8)
    bandit, rng = shop(), np.random.default_rng(0)
    users = [f"once {n}" if n < 50 or n % 3 else f"regular {n % 2}" for n in range(900)]
    actions = rng.choice([*"abc"], len(users)).tolist()
    likes = {"regular 0": "b", "regular 1": "c"}
    rewards = [float(likes.get(user, "a") == it) for user, it in zip(users, actions, strict=True)]
    bandit.observe_many(actions, rewards, contexts=[{"user": user} for user in users])
    assert [bandit.best(context={"user": it})["action"][0] for it in [*likes, "new"]] == [*"bca"]


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"age": "41", "new": 1}, "'age'.* must be a finite number, not '41'. Its earlier"),
        ({"age": np.inf}, "finite number"),
        ({"age": 10**400}, "finite number"),
        ({"age": [1, 2]}, "finite number"),
        ({"taste": [1, 2, 3]}, "list of 2 numbers, as before, not of 3"),
        ({"taste": 1}, "list of 2 numbers"),
        ({"taste": [1, np.inf]}, "finite number"),
        ({"tags": ["1", "2"]}, "list of text"),
        ({"grid": np.eye(2)}, "shape"),
        ({"user": [1]}, "number or text"),
        ({"nested": {"a": 1}}, "number or text"),
        ({3: 1}, "text for keys"),
        ([1.0], "dicts of age, taste, user"),
    ],
)
def test_a_clash_is_refused_and_changes_nothing(context, message):
    bandit, model = recorded()
    bandit.choose(context={"age": 1, "taste": [1, 2], "user": "u"})
    before = pickle.dumps(bandit.state()), len(bandit.log)
    for call in (bandit.choose, lambda context: bandit.observe(0, 1, context=context)):
        with pytest.raises(ValueError, match=message):
            call(context=context)
    assert (pickle.dumps(bandit.state()), len(bandit.log), model.resized) == (*before, [])


@pytest.mark.parametrize("reward", [13, -1])
def test_a_refused_result_leaves_no_level(reward):
    bandit, _ = recorded()
    bandit.observe(0, 1, context={"user": "u"})
    before = bandit.state()
    with pytest.raises(ValueError, match="refused"):
        bandit.observe(0, reward, context={"user": "v"})
    np.testing.assert_equal(bandit.state(), before)


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"a": 1, "b": 2}, "has 'b', but this bandit's contexts are dicts of a"),
        ({"a": None}, "must be a finite number, not None$"),
        ({"a": NAN}, "must be a finite number, not nan$"),
        (None, "is missing"),
    ],
)
def test_a_stated_model_keeps_the_first_shape(context, message):
    bandit = ma.Bandit(ma.Catalogue([*"abc"]), ma.Linear())
    bandit.choose(context={"a": 1})
    with pytest.raises(ValueError, match=message):
        bandit.choose(context=context)


def play(bandit, history):
    for turn, context in enumerate(history * 3):
        if turn % 5 == 4:
            slate = bandit.choose_slate(2, context=context)
            bandit.observe_many(slate, [turn % 2, 0.5], contexts=context, slots=[0, 1])
        else:
            bandit.observe(bandit.choose(context=context), turn % 3, context=context)
    bandit.observe_many([*"abc"] * 3, range(9), contexts=history)
    return bandit


ARRAYS = [None, None, [1, NAN], np.array([2.0, 3.0]), None, [None, 1], [0, 0], [1, 1], [2, 1]]


@pytest.mark.parametrize("options", [{}, {"refresh": 4, "half_life": 30}], ids=str)
@pytest.mark.parametrize("history", [HISTORY, ARRAYS], ids=["dicts", "arrays"])
def test_every_way_of_resuming_makes_the_same_choices(history, options, tmp_path, monkeypatch):
    monkeypatch.setattr(contexts, "LISTED_LEVELS", 2)
    bandit, restored, replayed = play(shop(**options), history), shop(**options), shop(**options)
    restored.restore(bandit.state())
    for event in events.events(bandit):
        events.replay(replayed, event)
    ma.save(bandit, path := tmp_path / "saved")
    twins = [restored, replayed, pickle.loads(pickle.dumps(bandit)), ma.load(path)]
    monkeypatch.setattr(checkpoints, "stamp", lambda: "another release")
    twins.append(ma.load(path))
    for each in [bandit, *twins]:
        each.observe("a", 1, context=history[5])
    for twin in twins:
        assert twin.predict([*"abc"], context=history[6]).equals(
            bandit.predict([*"abc"], context=history[6])
        )
    expected = bandit.choose_many(9, context=history)
    assert [twin.choose_many(9, context=history) for twin in twins] == [expected] * 5
    assert twins[-1].progress(context=history[6]) == bandit.progress(context=history[6])


def test_the_log_gives_back_contexts_that_have_no_results():
    bandit = shop()
    for context in HISTORY:
        bandit.choose(context=context)
    np.testing.assert_equal(
        [event.contexts and event.contexts[0] for event in events.events(bandit)],
        [
            *(None, None, {"hour": 9}, {"device": "phone"}, None),
            {"age": 41.5, "taste": [0.5, -1.0], "device": "laptop"},
            {"taste": [NAN, 2], "device": "7", "member": 1},
            *(None, {"user": 'ü,"1'}),
        ],
    )


@pytest.mark.parametrize("history", [HISTORY, ARRAYS], ids=["dicts", "arrays"])
def test_a_campaign_replays_exports_and_evaluates_them(history, tmp_path, monkeypatch):
    campaign = ma.Campaign.create(path := tmp_path / "shop", ma.Catalogue([*"abc"]), seed=0)
    decisions = [campaign.choose(context=context) for context in history]
    decisions += campaign.choose_slate(2, context=history[5])
    decisions += campaign.choose_many(9, context=history)
    for decision in reversed(decisions[1:]):
        campaign.observe(decision, decision.id % 3)
    monkeypatch.setattr(checkpoints, "stamp", lambda: "another release")
    np.testing.assert_equal(ma.load(path).state(), campaign.snapshot().state())
    frame = campaign.export()
    if history is HISTORY:
        assert frame["context_age"][4:7].to_list() == [None, 41.5, None]
        assert frame["context_taste.1"][4:7].to_list() == [None, -1, 2]
        assert frame["context_device"][3:7].to_list() == ["phone", None, "laptop", "7"]
    else:
        assert frame["context_1"][1:6].to_list() == [None, None, 3, None, 1]
    campaign.observe(decisions[0], 1)
    campaign.export().write_csv(sheet := tmp_path / "log.csv")
    values = [ma.evaluate(log, campaign).doubly_robust for log in (path, sheet)]
    assert values[0] == values[1]


@pytest.mark.parametrize(
    ("first", "second"),
    [({"x": "a"}, {"x": 3}), ({"x": [1]}, {"x": [1, 2]}), ([1], {"x": 1}), ({"x": 1}, [1, 2])],
)
def test_a_campaign_opens_whatever_order_its_contexts_are_learnt_in(first, second, tmp_path):
    """A recorded result waits for the pending decision, and meanwhile its key is used otherwise."""
    path = tmp_path / "shop"
    campaign = ma.Campaign.create(path, ma.Catalogue([*"abc"]), seed=0, window=1000)
    pending = campaign.choose()
    campaign.record("a", 1, context=first)
    later = campaign.choose(context=second)
    with pytest.raises(ValueError, match="context"):
        ma.Campaign.open(path).record("a", 1, context=first)
    campaign.observe_many([pending, later], [0, 2])
    assert ma.load(path).log.results == 3
    assert campaign.export().select(pl.selectors.starts_with("context")).row(1)[0] is None


@pytest.mark.parametrize(
    "change",
    [
        lambda campaign: campaign.observe(1, 5),
        lambda campaign: campaign.retract(1),
        lambda campaign: campaign.add(["d"]),
        lambda campaign: campaign.choose(),
    ],
)
def test_save_replaces_only_an_earlier_save_that_is_unchanged(change, tmp_path):
    (bandit := shop()).choose()
    ma.save(bandit, path := tmp_path / "saved")
    with ma.Campaign.open(path) as campaign:
        campaign.export()
    ma.save(bandit, path)
    with ma.Campaign.open(path) as campaign:
        change(campaign)
    (other := tmp_path / "results.csv").write_text("a,1\n")
    for file in (path, other):
        before = file.read_bytes()
        with pytest.raises(ValueError, match="Save under another name"):
            ma.save(bandit, file)
        assert file.read_bytes() == before
