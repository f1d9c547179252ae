import json
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import stats

import manyarms as ma
from manyarms.cli import run
from manyarms.evaluation import replaying

MEANS = np.array([0.0, 0.5, 1.0, 1.5])
LOGGING = np.array([0.5, 0.3, 0.1, 0.1])
NOISE, HORIZON = 1.0, 20


def learner(seed=0, **options):
    return ma.Bandit(ma.Catalogue(np.eye(4)), ma.Linear(noise_sd=NOISE), seed=seed, **options)


def logged(rng, rows):
    action = rng.choice(4, rows, p=LOGGING)
    reward = rng.normal(MEANS[action], NOISE)
    return pl.DataFrame({"action": action, "reward": reward, "propensity": LOGGING[action]})


@pytest.fixture(scope="module")
def truth():
    """What the learner earns in real play, and the standard error of that."""
    rng, means = np.random.default_rng(0), []
    for seed in range(1500):
        bandit, total = learner(seed), 0.0
        for _ in range(HORIZON):
            action = bandit.choose()
            bandit.observe(action, rng.normal(MEANS[action], NOISE))
            total += MEANS[action]
        means.append(total / HORIZON)
    return np.mean(means), stats.sem(means)


def estimates(logs):
    """Value, low and high."""
    rng, found = np.random.default_rng(1), []
    for seed in range(logs):
        log = logged(rng, 1000)
        result = ma.evaluate(log, learner(seed), replay=True, horizon=HORIZON, confidence=0.9)
        found += [[*vars(result.replay.estimate).values()]] if result.refusal is None else []
    assert len(found) > 0.9 * logs
    return np.array(found).T


def is_centred(values, truth):
    return abs(values.mean() - truth[0]) < 3.5 * np.hypot(stats.sem(values), truth[1])


def test_a_replay_finds_what_real_play_earns(truth):
    value, low, high = estimates(100)
    least = stats.binom.ppf(1e-3, len(value), 0.9)
    assert is_centred(value, truth) and ((low <= truth[0]) & (truth[0] <= high)).sum() >= least
    assert (high - low).mean() < 2 * 2 * stats.norm.ppf(0.95) * value.std()
    # A planted bug, intervals half as wide, must be caught.
    assert (abs(value - truth[0]) <= (high - low) / 4).sum() < least


@pytest.mark.parametrize("bug", ["keeps every match", "never learns"])
def test_planted_bugs_are_caught(truth, monkeypatch, bug):
    start = replaying._Walk.__init__

    def planted(walk, log, situations, rate, luck, runs):
        start(walk, log, situations, rate, luck, runs)
        walk._needed = luck if bug == "keeps every match" else luck + 1

    monkeypatch.setattr(replaying._Walk, "__init__", planted)
    assert not is_centred(estimates(60)[0], truth)


def test_it_says_what_it_kept_and_changes_nothing():
    log, bandit = logged(np.random.default_rng(2), 5000), learner()
    before = pickle.dumps(bandit.state())
    result = ma.evaluate(log, bandit, replay=True)
    assert pickle.dumps(bandit.state()) == before and bandit.log.results == 0
    assert result == ma.evaluate(log, bandit, replay=True)
    replay = result.replay
    assert result.doubly_robust is None and replay.runs == 5 and 100 <= replay.horizon <= 115
    assert abs(replay.kept - 5 * replay.horizon) < 4 * (5 * replay.horizon) ** 0.5 + 40
    assert f"over {replay.horizon} decisions" in str(result) and str(replay.kept) in str(result)
    alone = ma.evaluate(log, bandit, replay=True, runs=1)
    assert alone.replay.horizon >= 500 and "this one run" in str(alone)


def shop_log(rng, visits):
    """Uniform slates of 2 from 3 of 6 items. Each device has a liking of its own."""
    rows = []
    for _ in range(visits):
        device, offered = rng.choice(["phone", "desk"]), rng.choice(6, 3, replace=False).tolist()
        for slot, item in enumerate(offered[:2]):
            reward = rng.normal(worth(device, item, slot), 0.5)
            rows.append((device, sorted(offered), slot + 1, item, reward, 1 / 3))
    names = ["device", "candidates", "position", "item", "reward", "propensity"]
    return pl.DataFrame(rows, names, orient="row")


def worth(device, item, slot):
    return (item if device == "phone" else 5 - item) / 2 - slot / 2


def test_contexts_candidates_and_slates():
    rng, space, earned = np.random.default_rng(3), ma.Catalogue(np.arange(6.0)[:, None]), []
    log, fresh = shop_log(rng, 1500), ma.Bandit(space, seed=0)
    result = ma.evaluate(log, fresh, replay=True, context="device")
    for seed in range(10):
        bandit = ma.Bandit(space, seed=seed)
        for _ in range(result.replay.horizon // 2):
            context = {"device": str(rng.choice(["phone", "desk"]))}
            shown = bandit.choose_slate(2, context=context, among=rng.choice(6, 3, replace=False))
            means = [worth(context["device"], item, slot) for slot, item in enumerate(shown)]
            bandit.observe_many(shown, rng.normal(means, 0.5), contexts=context, slots=[0, 1])
            earned += means
    estimate = result.replay.estimate
    assert result.logged_reward + 0.2 < estimate.low < np.mean(earned) < estimate.high
    blind = ma.evaluate(log, fresh, replay=True).replay.estimate
    assert blind.high < estimate.low


def test_a_campaign_starts_afresh_on_its_own_log(create, path, capsys):
    items = pl.DataFrame({"item": [*"abc"], "size": [0.0, 1.0, 2.0]})
    campaign = create(space=ma.Catalogue(items, id="item"), model=ma.Adaptive())
    rng, worth = np.random.default_rng(4), {"a": 0, "b": 0.2, "c": 1, "d": 0.1}
    campaign.add([{"item": "d", "size": 3.0}])
    made = campaign.choose_many(1500, context=[{"day": "ab"[at % 2]} for at in range(1500)])
    campaign.observe_many(made, [rng.normal(worth[it.action], 0.1) for it in made])
    campaign.remove(["c"])
    before = path.read_bytes()
    asked = ["evaluate", str(path), "--policy", str(path), "--replay", "--horizon", "40", "--json"]
    assert run(asked) == 0 and path.read_bytes() == before
    result = json.loads(capsys.readouterr().out)
    assert result["replay"]["horizon"] == 40 and "started with no results" in str(result["notes"])
    assert 0.6 < result["replay"]["estimate"]["value"] < 0.99


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda log: log.head(300), {"runs": 30}, "Log more, with more exploration"),
        (lambda log: log, {"horizon": 300}, "Ask for a horizon of about"),
        (lambda log: log.filter(pl.col("action") < 3), {}, "mean weight"),
    ],
)
def test_logs_that_support_no_replay(change, options, words):
    log = change(logged(np.random.default_rng(5), 3000))
    result = ma.evaluate(log, learner(), replay=True, **options)
    assert words in result.refusal and result.replay.estimate is None


@pytest.mark.parametrize(
    ("order", "policy", "options", "words"),
    [
        ("action", learner, {"replay": True}, "sorted by action"),
        ("reward", learner, {"replay": True}, "sorted by reward"),
        (None, lambda: "uniform", {"replay": True}, "only a bandit or a campaign learns"),
        (None, learner, {"horizon": 50}, "add --replay"),
        (None, learner, {"replay": True, "runs": 0}, "runs"),
        (None, lambda: learner(once=True), {"replay": True}, "never repeats"),
        (
            None,
            lambda: ma.Bandit(learner().space, ma.Logistic()),
            {"replay": True},
            "row 0.*0 or 1",
        ),
    ],
)
def test_bad_requests_are_named(order, policy, options, words):
    log = logged(np.random.default_rng(6), 500)
    with pytest.raises(ValueError, match=words):
        ma.evaluate(log.sort(order) if order else log, policy(), **options)
