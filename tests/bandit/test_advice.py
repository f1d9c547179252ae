"""Advice for a model that is not exact rests on the results, and on the user's bounds."""

import math
from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import stats

import manyarms as ma
from manyarms.bandit import gain
from manyarms.bandit.tested import Tested as Pooled

ALPHA = 1e-3
GRID = {"ligand": [*"abcdefghijkl"], "base": [*"wxyz"], "temp": [20, 40, 60, 80]}
ROWS = pl.DataFrame([*product(*GRID.values())], [*GRID], orient="row")
# Half of these lie within 10 of the best.
PLATEAU = np.concatenate([np.linspace(0, 80, 48), np.linspace(90, 100, 48)])


def informed(rewards, size=1000, **options):
    bandit = ma.Bandit(ma.Catalogue([*range(size)]), seed=0, **options)
    bandit.observe_many(range(len(rewards)), rewards)
    return bandit


def assert_keeps_going(now):
    assert (now.stop, now.stalled) == (False, False)
    assert str(now).endswith("keep going.")


@pytest.mark.parametrize("rewards", [[0, 0, 0, 0.4, 0, 0], [0] * 60, np.linspace(0, 3, 96)])
@pytest.mark.parametrize("bounds", [None, (0, 100)])
def test_a_poor_start_is_no_reason_to_stop(rewards, bounds):
    bandit = ma.Bandit(ma.Catalogue(ROWS), seed=0, once=True, bounds=bounds)
    bandit.observe_many(np.random.default_rng(0).permutation(192)[: len(rewards)], rewards)
    now = bandit.progress(10, batch=2)
    assert_keeps_going(now)
    assert now.chance_of_gain is None
    assert "%" not in str(now)


@pytest.mark.parametrize("tolerance", [0.1, 1, 13])
def test_one_plate_from_a_heavy_tail_is_no_reason_to_stop(tolerance):
    rng = np.random.default_rng(0)
    rewards = np.where(rng.random(96) < 0.04, 30 * rng.random(96), 0.3 * rng.random(96))
    assert_keeps_going(informed(rewards, once=True).progress(tolerance))


def test_what_is_not_known_says_so():
    bandit = informed(PLATEAU)
    now = bandit.progress()
    assert (now.gap.known, now.gap.value, now.gap.confidence) == (False, math.inf, None)
    assert str(now.regret) == "unknown (regret so far)"
    assert now.chance_untested_is_best is now.chance_of_gain is now.stalled is now.stop is None
    assert "%" not in str(now)
    assert bandit.best(2)["chance_best"].to_list() == [None, None]


def test_a_plateau_stalls_but_does_not_stop_and_one_batch_is_not_enough():
    bandit = informed(PLATEAU, once=True)
    assert_keeps_going(bandit.progress(10))
    assert_keeps_going(bandit.progress(10, batch=1))
    bandit.choose_many(32)
    now = bandit.progress(10)
    assert (now.stop, now.stalled, now.batch) == (False, True, 32)
    assert "32 more tests" in str(now)
    assert "stalled" in str(now)


def test_the_chance_ignores_order_units_and_direction():
    def chance(bandit, tolerance=3):
        bandit.choose_many(24)
        return bandit.progress(tolerance).chance_of_gain

    singly = informed([], once=True)
    for row in np.random.default_rng(0).permutation(96).tolist():
        singly.observe(row, PLATEAU[row])
    expected = pytest.approx(chance(informed(PLATEAU, once=True)))
    assert chance(singly) == expected
    assert chance(informed(-PLATEAU, once=True, minimize=True)) == expected
    assert chance(informed(1e-9 * PLATEAU + 1e-6, once=True), 3e-9) == expected


def test_the_chance_rises_with_the_batch_and_falls_with_the_tolerance():
    ask = informed(np.random.default_rng(0).lognormal(size=200)).progress
    chances = [[ask(t, batch=b).chance_of_gain for b in (1, 50, 10**4)] for t in (0, 0.5, 2)]
    assert (np.diff(chances, axis=1) > 0).all()
    assert (np.diff(chances, axis=0) < 0).all()


@pytest.mark.parametrize("planted", [0, -3])
def test_random_tests_seldom_gain_after_a_stall(planted):
    rng, gains = np.random.default_rng(0), []
    weights = gain.WEIGHTS + planted * np.eye(6)[0]  # planted bug: chances far too low
    for draw in (rng.standard_normal, rng.standard_exponential, rng.random) * 1000:
        rewards = draw(128)
        tolerance = rng.choice([0.02, 0.05, 0.1, 0.2, 0.4]) * np.ptp(rewards[:96])
        if gain.chance_from(gain.measures(rewards[:96], tolerance, 32), 0, weights) < 0.05:
            gains.append(rewards[96:].max() > rewards[:96].max() + tolerance)
    assert len(gains) > 500
    holds = stats.binomtest(sum(gains), len(gains), 0.05, "greater").pvalue > ALPHA
    assert holds == (not planted)


@pytest.mark.parametrize("corner", ["ligand < 'e'", "temp <= 40"])
def test_results_from_a_corner_say_nothing_of_the_rest(corner):
    rng = np.random.default_rng(0)
    inside = rng.permutation(ROWS.with_row_index().filter(pl.sql_expr(corner))["index"])[:48]
    bandit = ma.Bandit(ma.Catalogue(ROWS), seed=0, once=True)
    bandit.observe_many(inside, PLATEAU[::2])
    bandit.choose_many(8)
    assert bandit.progress(10).chance_of_gain is None
    assert bandit.progress(10, among=corner).stalled


def test_the_default_batch():
    bandit = informed([], once=True)
    assert bandit.progress().batch == 1
    for plate, expected in enumerate([10, 10, 10, 14, 17]):
        for action in bandit.choose_many(10):
            bandit.observe(action, plate)
        assert bandit.progress().batch == expected
    bandit.observe_many(range(40), np.zeros(40))
    assert bandit.progress().batch == 40
    with pytest.raises(ma.InputError, match="batch must be a whole number"):
        bandit.progress(1, batch=2.5)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_ceiling_gives_the_gap_of_the_best_tested_action(sign):
    bounds = (0, 100) if sign > 0 else (-100, None)
    bandit = informed(sign * np.array([3, 92, 40]), once=True, minimize=sign < 0, bounds=bounds)
    now = bandit.progress(10)
    assert (now.recommendation, now.gap.value, now.stop, now.stalled) == (1, 8, True, True)
    assert "you can stop" in str(now)
    assert not bandit.progress(7).stop
    assert bandit.progress(10, exclude=[1]).gap.value == 60
    assert bandit.progress(10, among=[0, 7]).gap.value == 97


def test_a_floor_gives_no_gap():
    assert not informed([3, 92], bounds=(0, None)).progress(10).gap.known


def test_results_outside_the_bounds():
    assert informed([101], bounds=(0, 100)).progress(5).stop
    assert not informed([130], bounds=(0, 100)).progress(5).stop
    for model in (None, ma.Linear(1, 1)):
        bandit = ma.Bandit(ma.Catalogue(np.eye(3)), model, bounds=(0, 1))
        with pytest.raises(ma.InputError, match=r"rewards\[1\] is 80, far outside"):
            bandit.observe_many([0, 1], [0.5, 80])
        with pytest.raises(ma.InputError, match="reward is 80, far outside"):
            bandit.observe(0, 80.0)
        bandit.observe(0, 80, trials=100)
        assert bandit.progress().trials == 100


@pytest.mark.parametrize("bounds", [(1, 1), (2, 1), (0, math.nan), 5, "01", (0, 1, 2), ("0", 1)])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(ma.InputError, match="bounds must be"):
        informed([], bounds=bounds)


def test_intervals_stay_inside_the_bounds():
    def extremes(bounds):
        bandit = ma.Bandit(ma.Catalogue(np.eye(3)), ma.Linear(500, 30), bounds=bounds)
        bandit.observe_many([0, 1], [0, 101])
        frames = bandit.predict(range(3)), bandit.best(3)
        values = np.array([frame["mean", "low", "high"] for frame in frames])
        return values.min(), values.max()

    assert extremes((0, 100)) == (0, 100)
    assert extremes((0, None))[1] > 100


@pytest.mark.parametrize("kind", [ma.Catalogue, ma.Grid])
def test_it_stops_once_every_eligible_action_is_tried(kind):
    space = kind(ROWS if kind is ma.Catalogue else GRID)
    bandit, actions = ma.Bandit(space, seed=0, once=True), space.decode(np.arange(192))
    bandit.observe_many(actions[:191], range(191))
    assert not bandit.progress(50).stop
    assert bandit.progress(0, exclude=actions[191:]).recommendation == actions[190]
    now = bandit.progress(0, among="ligand = 'a'")
    assert (now.recommendation, now.gap.value, now.stop) == (actions[15], 0, True)
    bandit.observe(actions[191], -1)
    assert bandit.progress(0).stop


@pytest.mark.parametrize("once", [True, False])
def test_a_failed_action_counts_as_tried_if_it_cannot_be_tried_again(once):
    bandit = informed([1, 9], size=3, once=once)
    bandit.fail(2)
    assert bandit.progress(0).stop == once


def test_removed_and_added_actions_count():
    bandit = informed([1, 9, 5], size=4, once=True)
    bandit.remove([1, 3])
    assert (bandit.progress(0).stop, bandit.progress(0).recommendation) == (True, 2)
    bandit.add([4])
    assert not bandit.progress(0).stop


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("planted", [False, True])
def test_noise_does_not_make_it_stop_too_soon(binary, planted, monkeypatch):
    if planted:  # means are taken to be exact
        monkeypatch.setattr(Pooled, "intervals", lambda self, risk: (self.means, self.means))
    wrong, stopped = 0, 0
    for seed in range(40):
        rng, bandit = np.random.default_rng(seed), informed([], size=4)
        means = rng.permutation([0.3, 0.4, 0.4, 0.6])
        for count in (2, 8, 40, 200, 1000):
            actions = np.repeat(range(4), count)
            rewards = rng.binomial(1, means[actions]) if binary else rng.normal(means[actions], 0.5)
            bandit.observe_many(actions, rewards)
            if (now := bandit.progress(0.1)).stop:
                break
        stopped, wrong = stopped + now.stop, wrong + (means[now.recommendation] < 0.6)
    assert stopped == 40
    assert (stats.binomtest(wrong, 40, 0.05, "greater").pvalue > ALPHA) == (not planted)


def test_repeated_play_must_measure_its_noise_before_it_stops():
    bandit = informed([], size=2, bounds=(0, 100))
    bandit.choose()
    bandit.observe_many([0, 1], [20, 99])
    assert not bandit.progress(5).gap.known
    bandit.observe_many([1] * 10, [99] * 10)
    assert bandit.progress(5).stop


def test_one_click_is_not_a_rate_of_one():
    bandit = ma.Bandit(ma.Catalogue([*"ab"]), ma.Adaptive(binary=True), bounds=(0, 1))
    bandit.observe_many([*"ab"], [1, 0])
    assert not bandit.progress(0.1).stop
    bandit.observe_many([*"ab"], [300, 100], trials=1000)
    assert bandit.progress(0.01).stop


def test_only_results_in_the_same_context_are_compared():
    bandit = ma.Bandit(ma.Catalogue([*"ab"]), seed=0)
    contexts = [{"day": day} for day in ("mon", "mon", "tue")]
    bandit.observe_many([*"aba"], [5, 7, 90], contexts=contexts)
    assert bandit.progress(1, context={"day": "mon"}).recommendation == "b"
    assert bandit.progress(1, context={"day": "mon"}).stop
    for context in ({"day": "tue"}, {"day": "wed"}, None):
        assert_keeps_going(bandit.progress(1, context=context))


def test_points_have_advice_too():
    bandit = ma.Bandit(ma.Box([0, 0], [1, 1]), seed=0, bounds=(0, 104))
    points = np.random.default_rng(0).random((96, 2))
    bandit.observe_many(points, PLATEAU)
    assert bandit.progress(3).chance_of_gain == informed(PLATEAU).progress(3).chance_of_gain
    assert bandit.progress(5).recommendation.tolist() == points[-1].tolist()


def test_results_that_are_missing_or_forgotten_give_no_verdict():
    restored = informed([], size=2)
    restored.restore(informed([9, 1], size=2).state())
    restored.observe_many([0, 1], [1, 2])
    assert_keeps_going(restored.progress(1))
    drifting = ma.Bandit(ma.Catalogue(np.eye(3)), ma.Linear(1, 1), half_life=2)
    drifting.observe_many(range(3), [2, 3, 4])
    assert_keeps_going(drifting.progress(1))


def test_best_says_when_its_search_was_local():
    assert informed([1, 2]).best()["search"].to_list() == ["exact"]
    space = ma.Grid({f"f{factor}": [*"abcdefgh"] for factor in range(8)})
    bandit = ma.Bandit(space, seed=0)
    actions = bandit.choose_many(40)
    bandit.observe_many(actions, [float(action["f0"] == action["f1"]) for action in actions])
    assert bandit.best()["search"].to_list() == ["local"]
