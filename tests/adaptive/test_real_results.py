"""Results as a laboratory has them: by plate, at a limit, off the grid, or of another task."""

from itertools import product

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.errors import UnsupportedError

CODES = np.array([*product(range(6), range(6), range(6))])
SPACE = ma.Catalogue(
    pl.DataFrame(
        {
            name: [f"{name}{code}" for code in codes]
            for name, codes in zip(("ligand", "base", "solvent"), CODES.T, strict=True)
        }
    )
)
EVERY = np.arange(len(CODES))


def truth(seed):
    effects = np.random.default_rng([seed, 1]).normal(0, 10, (3, 6))
    return 100 + effects[np.arange(3), CODES].sum(axis=1)


def error(bandit, rewards):
    return (bandit.predict(EVERY)["mean"].to_numpy() - rewards).std()


@pytest.mark.parametrize("calls", [1, 4, 80])
def test_shifts_are_learnt_however_results_arrive(calls):
    rng, rewards, shifts = np.random.default_rng(0), truth(0), np.array([-20.0, 5, 25, -10])
    rows, plates = rng.permutation(EVERY)[:80], np.arange(80) // 20
    measured = rewards[rows] + shifts[plates] + rng.normal(size=80)
    told, untold = ma.Bandit(SPACE, seed=0), ma.Bandit(SPACE, seed=0)
    for part in np.split(np.arange(80), calls):
        told.observe_many(rows[part], measured[part], plates=plates[part])
    untold.observe_many(rows, measured)
    np.testing.assert_allclose([*told.plate_shifts().values()], shifts, atol=3)
    assert 2 * error(told, rewards) < error(untold, rewards)


def test_controls_on_each_plate_show_the_shift_where_no_column_does():
    rng, bandit = np.random.default_rng(0), ma.Bandit(ma.Catalogue([*range(40)]), seed=0)
    rewards = np.append([0.0, 1, 2, 3], np.linspace(-20, 20, 36))
    for plate, shift in enumerate((8.0, 0, -8)):
        rows = np.append(np.arange(4), 4 + 12 * plate + np.arange(12))
        bandit.observe_many(rows, rewards[rows] + shift + rng.normal(0, 0.3, 16), plates=plate)
    np.testing.assert_allclose([*bandit.plate_shifts().values()], [8, 0, -8], atol=1)


@pytest.mark.parametrize(
    "skew", [lambda y: y, lambda y: np.exp(y / 8 - 12)], ids=["even", "skewed"]
)
def test_better_plates_are_not_taken_for_shifted_ones(skew):
    rewards, bandit = skew(truth(1)), ma.Bandit(SPACE, once=True, seed=0)
    for plate in range(4):
        rows = bandit.choose_many(20)
        bandit.observe_many(rows, rewards[rows], plates=plate)
    assert np.abs([*bandit.plate_shifts().values()]).max() < 0.15 * rewards.std()


@pytest.mark.parametrize(("sign", "mark"), [(-1, "<"), (1, ">")])
def test_results_beyond_a_limit_are_placed_beyond_it(sign, mark):
    rewards, rows = truth(2), np.random.default_rng(0).permutation(EVERY)[:100]
    limit = np.quantile(rewards, 0.5 + sign * 0.15)
    beyond = sign * rewards[rows] > sign * limit
    told, untold = ma.Bandit(SPACE, seed=0), ma.Bandit(SPACE, seed=0)
    told.observe_many(
        rows, [f"{mark}{limit}" if out else y for y, out in zip(rewards[rows], beyond, strict=True)]
    )
    untold.observe_many(rows, np.where(beyond, limit, rewards[rows]))
    assert (sign * (told.predict(rows[beyond])["mean"].to_numpy() - limit) > 0).mean() > 0.9
    assert error(told, rewards) < 0.9 * error(untold, rewards)


def test_a_loose_limit_says_little():
    rewards, bandit = truth(3), ma.Bandit(SPACE, seed=0)
    rows = np.random.default_rng(0).permutation(EVERY)[:80]
    bandit.observe_many(rows, [*rewards[rows[:-5]], *["<400"] * 5])
    assert np.abs(bandit.predict(rows[-5:])["mean"].to_numpy() - rewards[rows[-5:]]).max() < 12


def test_what_is_below_detection_stays_above_zero_and_an_exact_result_replaces_it():
    rewards, bandit = (truth(4) - 95).clip(0), ma.Bandit(SPACE, seed=0)
    bandit.observe_many(EVERY[::2], ["<5" if y < 5 else y for y in rewards[::2]])
    low = EVERY[::2][rewards[::2] < 5]
    means = bandit.predict(low)["mean"].to_numpy()
    assert 0 < np.median(means) < 4
    bandit.observe_many(low[:1].repeat(6), np.full(6, 4.0))
    assert bandit.predict(low[:1])["mean"][0] == pytest.approx(4, abs=0.75)


def test_a_limit_far_from_the_rest_counts_as_much_as_an_exact_result():
    means = []
    for result in ("<1", 1):
        bandit = ma.Bandit(SPACE, seed=0)
        bandit.observe_many(np.arange(7), [90, 89, result, 87, 85, 84, 83])
        means.append(bandit.predict([2])["mean"][0])
    assert means[0] < means[1] + 3


def test_limits_alone_leave_wide_intervals():
    bandit = ma.Bandit(SPACE, once=True, seed=0)
    for plate in range(3):
        bandit.observe_many(rows := bandit.choose_many(8), ["<5"] * 8, plates=plate)
    _, mean, low, high = bandit.predict(rows[:1]).row(0)
    assert mean < 4
    assert high - low > 1


def test_a_limit_cannot_have_a_context():
    with pytest.raises(UnsupportedError, match="contexts"):
        ma.Bandit(SPACE).observe(0, "<5", context={"day": "Monday"})


def test_a_result_between_or_beyond_the_steps_is_not_put_on_one():
    bandit = ma.Bandit(ma.Grid({"base": [*"PQRS"], "temp": [20, 40, 60, 80]}), seed=0)
    tests = [{"base": base, "temp": temp} for base in "PQRS" for temp in (20, 40, 60)]
    bandit.observe_many(tests, [test["temp"] for test in tests])
    hot = [{"base": base, "temp": temp} for base in "PQ" for temp in (80.4, 150)]
    bandit.observe_many(hot, [80, 0, 80, 0])
    assert bandit.predict([{"base": "R", "temp": 80}])["mean"][0] > 60


@pytest.mark.parametrize("alike", [1, 0, -1])
def test_a_related_task_counts_for_as_much_as_it_is_alike(alike):
    rewards, rng = truth(5), np.random.default_rng(0)
    other = 1e-3 * (alike * rewards if alike else rng.permutation(rewards))
    rows, alone, helped = rng.permutation(EVERY)[:14], *(ma.Bandit(SPACE, seed=0) for _ in "ab")
    helped.observe_many(EVERY, other, tasks="another substrate")
    if alike > 0:
        assert rewards[helped.best()["action"][0]] > np.quantile(rewards, 0.98)
    for bandit in (alone, helped):
        bandit.observe_many(rows, rewards[rows])
    assert error(helped, rewards) < (0.8 if alike else 1.1) * error(alone, rewards)


def test_names_borrow_from_the_same_names():
    rng, bandit = (
        np.random.default_rng(0),
        ma.Bandit(ma.Catalogue([*range(3000)]), once=True, seed=0),
    )
    rewards = rng.normal(size=3000)
    bandit.observe_many(np.arange(3000), rewards + rng.normal(0, 0.3, 3000), tasks="in cells")
    bandit.observe_many(np.arange(20), rewards[:20])
    assert rewards[bandit.choose_many(20)].mean() > 1.5


def test_all_of_it_survives_in_the_state():
    rewards, bandits = truth(6), [ma.Bandit(SPACE, once=True, seed=0) for _ in "ab"]
    bandits[0].observe_many(EVERY[::3], rewards[::3] + 5, tasks="old")
    for plate in range(3):
        if plate == 2:
            bandits[1].restore(bandits[0].state())
        for bandit in bandits[: 1 + plate // 2]:
            rows = bandit.choose_many(10)
            bandit.observe_many(rows, ["<90", *rewards[rows[1:]] + 9 * plate], plates=plate)
    assert bandits[0].choose_many(10) == bandits[1].choose_many(10)
