"""Small changes to a problem change the results only a little."""

from functools import cache, partial

import numpy as np
import pytest

import manyarms as ma
from benchmarks import adaptive_cliffs as cliffs

MOST_RATIO = 1.3


@cache
def regrets(count=6, **options):
    return np.array([cliffs.bowl(seed, **options) for seed in range(count)])


def is_a_jump(first, second):
    """Whether one's regret exceeds `MOST_RATIO` times the other's by two standard errors."""
    logs = np.log(first / second)
    return abs(logs.mean()) - 2 * logs.std(ddof=1) / len(logs) ** 0.5 > np.log(MOST_RATIO)


@pytest.mark.parametrize(
    "change", [{"columns": 11}, {"context": "constant"}, {"context": "irrelevant"}], ids=str
)
def test_an_irrelevant_column_or_context_costs_little(change):
    assert regrets(**change).mean() < 0.25
    assert not is_a_jump(regrets(**change), regrets())


def test_exploring_too_widely_would_show_as_a_jump(monkeypatch):
    usual = regrets()
    monkeypatch.setattr(ma, "Bandit", partial(ma.Bandit, rule=ma.rules.Thompson(2.0)))
    assert is_a_jump(regrets.__wrapped__(), usual)


@pytest.mark.parametrize(
    ("argument", "size", "others"),
    [
        ("rows", 1026, {}),
        ("rows", 20_000, {}),
        ("columns", 64, {"rows": 1000}),
        ("columns", 512, {"rows": 1000}),
        ("values", 32, {"rows": 1000, "columns": 4}),
        ("values", 9, {"columns": 3, "factors": 3}),
        ("context", 16, {}),
    ],
)
def test_one_more_row_column_or_level_is_no_jump(argument, size, others):
    assert not is_a_jump(*(regrets(4, **others, **{argument: at}) for at in (size, size + 1)))


@pytest.mark.parametrize(("rows", "seed"), [(20_001, 0), (20_001, 1), (200_000, 2)])
def test_the_top_of_a_large_bowl_is_found(rows, seed):
    assert cliffs.large_bowl(seed, rows, rounds=1000, batch=40) < 0.01


@pytest.mark.parametrize(
    "options", [{}, {"items": 200_000}, {"features": True}, {"context": "irrelevant"}], ids=str
)
def test_a_few_candidates_of_many_items_get_the_clicks_of_beta_sampling(options):
    theirs = np.array([cliffs.candidates(seed, beta=True, rounds=2000) for seed in range(10)])
    ours = np.mean([cliffs.candidates(seed, rounds=2000, **options) for seed in range(2)])
    # Chance would get 71.
    assert ours > max(theirs.mean() - 2 * theirs.std() / 2**0.5, 100)


@pytest.mark.parametrize("seed", range(3))
def test_a_good_arm_with_an_unlucky_start_is_tried_again(seed):
    bandit, rng = ma.Bandit(ma.Catalogue([*range(50)]), seed=seed), np.random.default_rng(seed)
    start = np.concatenate([np.arange(50).repeat(4), np.arange(1, 5).repeat(100)])
    bandit.observe_many(start, (rng.random(len(start)) < 0.03) & (start > 0))
    for _ in range(1500):
        arm = bandit.choose()
        bandit.observe(arm, rng.random() < (0.3 if arm == 0 else 0.03))
    assert bandit.best()["action"][0] == 0


def test_frequent_users_are_learnt_in_a_crowd():
    right, sizes = cliffs.users(0, count=40_000, batches=10)
    assert right > 0.8
    assert max(sizes) < 1e8


@pytest.mark.parametrize("at", [3, 100, 600])
def test_a_wild_age_does_little_harm(at):
    assert cliffs.ages(0, at=at) > 0.95


def test_a_huge_cost_for_failed_runs_does_little_harm():
    wild, tame = ([cliffs.failed_runs(seed, cost) for seed in range(4)] for cost in (1e9, None))
    assert np.median(wild) < 3 * np.median(tame) < 0.15


def serve(bandit, rng, batches, context, means):
    """The regret per round in the last of some batches of 50. Each round has two random numbers."""
    for _ in range(batches):
        numbers = rng.uniform(-1, 1, (50, 2))
        contexts = [context(*pair) for pair in numbers.tolist()] if context else None
        table = np.array([means(*pair) for pair in numbers])
        earned = table[range(50), chosen := bandit.choose_many(50, context=contexts)]
        bandit.observe_many(chosen, rng.normal(earned, 0.2), contexts=contexts)
    return np.mean(table.max(axis=1) - earned)


def arms():
    return ma.Bandit(ma.Catalogue([0, 1, 2, 3]), seed=0), np.random.default_rng(0)


LATE_KEYS = {
    "number": lambda y: y,
    "category": lambda y: "up" if y > 0 else "down",
    "list": lambda y: [y, 1.0],
}


@pytest.mark.parametrize("kind", LATE_KEYS)
@pytest.mark.parametrize("batches", [4, 40])
@pytest.mark.parametrize("matters", [False, True])
def test_a_late_key_keeps_what_was_learnt_and_is_learnt_too(kind, batches, matters):
    (bandit, rng), late = arms(), LATE_KEYS[kind]
    serve(bandit, rng, batches, lambda x, y: {"x": x}, lambda x, y: [x, -x, 0, 0])
    wider = lambda x, y: {"x": x, "y": late(y)}  # noqa: E731
    if matters:
        means = lambda x, y: [x, -x, 2 * np.sign(y), -2 * np.sign(y)]  # noqa: E731
        # Ignoring the key would cost 1.5 a round.
        assert serve(bandit, rng, 30, wider, means) < 0.3
    else:
        for _ in range(8):
            assert serve(bandit, rng, 1, wider, lambda x, y: [x, -x, 0, 0]) < 0.1


@pytest.mark.parametrize("count", [300, 3000])
@pytest.mark.parametrize("first", [{"context": {"x": 0.5}}, {"slot": 0}], ids=["key", "slot"])
def test_the_first_context_keeps_what_was_learnt_without_any(count, first):
    (bandit, rng), items = arms(), np.arange(count) % 4
    bandit.observe_many(items, rng.normal(items == 2, 0.2))
    for reward in rng.normal(0, 0.2, 300):
        bandit.observe(0, reward, **first)
    means = bandit.predict(range(4), context=first.get("context"))["mean"]
    np.testing.assert_allclose(means, [0, 0, 1, 0], atol=0.15)


@pytest.mark.parametrize("quiet", [0, 20])
def test_a_context_that_begins_to_matter_is_learnt(quiet):
    # A world that changes needs forgetting.
    bandit = ma.Bandit(ma.Catalogue([0, 1, 2, 3]), seed=0, half_life=150 if quiet else None)
    rng, context = np.random.default_rng(0), lambda x, y: {"x": x}
    if quiet:
        serve(bandit, rng, quiet, context, lambda x, y: [0, 0, 1, 0])
    # Ignoring it would cost 0.33 a round.
    assert serve(bandit, rng, 60, context, lambda x, y: [0, 0, 1, 3 * x]) < 0.1


def test_a_missing_number_is_played_as_a_typical_one():
    bandit, rng = arms()

    def means(x, y):
        return [0, 0, 0.3, 0] if y > 0.6 else [x, -x, 0.3, 0]

    assert serve(bandit, rng, 20, lambda x, y: {"x": None if y > 0.6 else x}, means) < 0.05
    assert [bandit.best(context={"x": x})["action"][0] for x in (0.9, -0.9, None)] == [0, 1, 2]
