"""The default model on factors and on plain arms, as a user meets it."""

import pickle

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from benchmarks import catalogues

CODES = np.indices((4, 5, 3)).reshape(3, -1).T
MEANS = np.random.default_rng(0).normal(size=(3, 5))[np.arange(3), CODES].sum(axis=1)


def factors(codes=CODES, unit=1.0):
    frame = pl.DataFrame(codes, schema=["a", "b", "dose"], orient="row")
    frame = frame.with_columns(pl.format("L{}", "a"), pl.format("L{}", "b"), pl.col("dose") * unit)
    return ma.Catalogue(frame, features=frame.columns)


def names():
    return ma.Catalogue([str(arm) for arm in range(len(MEANS))])


spaces = pytest.mark.parametrize("space", [factors, names])


def play(bandit, means, batches, size=10, noise=0.3, seed=0):
    rng, played = np.random.default_rng(seed), []
    for _ in range(batches):
        actions = bandit.choose_many(size)
        played += map(int, actions)
        bandit.observe_many(actions, means[played[-size:]] + noise * rng.normal(size=size))
    return np.array(played)


@spaces
@pytest.mark.parametrize("once", [False, True])
def test_first_choices_spread_over_equal_looking_actions(space, once):
    catalogue = space()
    assert len({ma.Bandit(catalogue, seed=s, once=once).choose() for s in range(40)}) > 18


@spaces
@pytest.mark.parametrize(("shift", "scale"), [(-1e6, 1.0), (0.0, 1e80), (0.0, 1e-80)])
@pytest.mark.parametrize("once", [False, True])
def test_the_rewards_units_do_not_matter(space, shift, scale, once):
    usual = play(ma.Bandit(space(), seed=1, once=once), MEANS, 5)
    bandit = ma.Bandit(space(), seed=1, once=once)
    np.testing.assert_array_equal(play(bandit, shift + scale * MEANS, 5, noise=0.3 * scale), usual)


def test_a_columns_units_do_not_matter():
    runs = [play(ma.Bandit(factors(unit=unit), seed=1), MEANS, 5) for unit in (1.0, 2.0**-30)]
    np.testing.assert_array_equal(*runs)


@spaces
@pytest.mark.parametrize("minimize", [False, True])
def test_it_learns_the_best_action_and_its_reward(space, minimize):
    bandit = ma.Bandit(space(), seed=2, minimize=minimize)
    played, best = play(bandit, MEANS, 30, 20), MEANS.min() if minimize else MEANS.max()
    assert abs(MEANS[played[-100:]].mean() - best) < 0.15 * MEANS.std()
    row = bandit.best(level=0.999).row(0, named=True)
    assert row["low"] < MEANS[int(row["action"])] < row["high"] < row["low"] + 0.5


@spaces
@pytest.mark.parametrize("binary", [False, True])
def test_it_explores_through_ten_thousand_zeros_and_then_learns(space, binary):
    bandit = ma.Bandit(space(), ma.Adaptive(binary), seed=3)
    assert len(set(play(bandit, 0 * MEANS, 20, 500, noise=0)[-500:])) > 40
    played = play(bandit, (np.arange(60) == 17) * 1.0, 20, 100, noise=0)
    assert (played[-100:] == 17).mean() > 0.8


@spaces
def test_it_finds_a_best_row_that_every_effect_speaks_against(space):
    means = MEANS.copy()
    means[MEANS.argmin()] = MEANS.max() + 1
    bandit = ma.Bandit(space(), seed=4)
    played = [play(bandit, means, 1, int(10 * 1.15**turn), seed=turn) for turn in range(45)]
    assert (played[-1] == means.argmax()).mean() > 0.9


def test_it_stops_trying_new_rows_once_the_effects_rule_them_out():
    codes = np.indices((10, 10, 10)).reshape(3, -1).T
    means = np.exp(np.random.default_rng(0).normal(size=(3, 10))[np.arange(3), codes].sum(1) / 2)
    for seed in range(3):
        bandit = ma.Bandit(factors(codes), horizon=2000, seed=seed)
        played = play(bandit, means, 12, 50, noise=means.std() / 2, seed=seed)
        assert len(set(played[250:]) - set(played[:250])) < 40
        assert means[played[-100:]].mean() > 0.95 * means.max()


@spaces
def test_old_results_fade(space):
    bandit = ma.Bandit(space(), seed=5, half_life=100)
    play(bandit, MEANS, 20, 25)
    assert MEANS[play(bandit, -MEANS, 60, 25)[-200:]].mean() < np.quantile(MEANS, 0.15)


@spaces
def test_trials_count_as_that_many_results(space):
    bandit = ma.Bandit(space(), ma.Adaptive(binary=True), seed=6)
    rates, actions = 0.02 + 0.08 * np.linspace(0, 1, 60), bandit.space.decode(np.arange(60))
    bandit.observe_many(actions, np.random.default_rng(0).binomial(20_000, rates), trials=20_000)
    _, mean, low, high = bandit.predict(actions)
    assert np.abs(mean.to_numpy() - rates).max() < 0.01
    assert ((low.to_numpy() < rates) & (rates < high.to_numpy())).mean() > 0.75
    assert (high - low).max() < 0.015


@spaces
@pytest.mark.parametrize("options", [{}, {"half_life": 300}])
def test_looking_saving_and_pickling_change_no_choice(space, options):
    plain, watched, restored = (ma.Bandit(space(), seed=7, **options) for _ in range(3))
    for bandit in (plain, watched):
        play(bandit, MEANS, 4, 50)
        for turn in range(3):
            play(bandit, MEANS, 1, 1, seed=turn)
            if bandit is watched:
                bandit.best(), bandit.rehearse(3)
    restored.restore(watched.state())
    twins = watched, restored, pickle.loads(pickle.dumps(watched))
    expected = play(plain, MEANS, 20, 1)
    for twin in twins:
        np.testing.assert_array_equal(play(twin, MEANS, 20, 1), expected)


def test_predictions_see_a_result_at_once():
    bandit = ma.Bandit(factors(), seed=8)
    bandit.observe_many(np.arange(500) % 50, MEANS[np.arange(500) % 50])
    before = bandit.predict([55])["mean"][0]
    bandit.observe(55, before + 3)
    assert bandit.predict([55])["mean"][0] > before + 1


def test_added_rows_and_levels_are_explored():
    bandit = ma.Bandit(factors(), seed=9)
    play(bandit, MEANS, 10)
    bandit.add(pl.DataFrame({"a": ["new"] * 5, "b": [f"L{b}" for b in range(5)], "dose": 7.0}))
    played = play(bandit, np.append(MEANS, [MEANS.max() + 2] * 5), 40, 20)
    assert (played[-100:] >= 60).mean() > 0.8


@pytest.mark.parametrize("once", [False, True])
def test_it_finds_an_interior_dose_among_categories(once):
    rng = np.random.default_rng(0)
    kind, dose = rng.integers(4, size=2000), rng.random(2000)
    means = kind / 6 - 8 * (dose - 0.37) ** 2
    space = ma.Catalogue(pl.DataFrame({"kind": [f"k{k}" for k in kind], "dose": dose}))
    bandit = ma.Bandit(space, seed=10, once=once, horizon=120)
    late = play(bandit, means, 12, noise=0.05)[40:80]
    assert np.median(np.abs(dose[late] - 0.37)) < 0.08
    assert np.median(kind[late]) == 3


def test_it_fits_wide_columns_and_many_results():
    rng = np.random.default_rng(0)
    numbers, kind = rng.normal(size=(4000, 20)), rng.integers(50, size=4000)
    means = numbers @ rng.normal(size=20) - numbers[:, 0] ** 2 + 3 * rng.normal(size=50)[kind]
    frame = pl.DataFrame(numbers).with_columns(kind=pl.Series([f"k{k}" for k in kind]))
    bandit = ma.Bandit(ma.Catalogue(frame), seed=11, once=True)
    bandit.observe_many(np.arange(3000), rng.normal(means[:3000]))
    assert (bandit.predict(np.arange(3000, 4000))["mean"].to_numpy() - means[3000:]).std() < 0.7
    assert means[bandit.choose_many(10)].mean() > np.quantile(means[3000:], 0.97)


def test_a_screening_batch_covers_the_levels_and_can_take_every_row():
    bandit = ma.Bandit(factors(), seed=12, once=True)
    first = bandit.choose_many(5)
    assert len(set(CODES[first, 1])) == 5
    assert sorted([*first, *bandit.choose_many(55)]) == [*range(60)]


def test_a_last_plate_of_384_takes_the_best_predictions():
    table = catalogues.generated("interacting", 0)
    bandit = ma.Bandit(table.catalogue, once=True, horizon=96 + 384, seed=0)
    bandit.observe_many(np.arange(96), table.rewards[:96])
    ranked = [row for row in bandit.best(600)["action"] if row >= 96]
    assert len(set(bandit.choose_many(384)) & set(ranked[:384])) > 365


def test_many_arms_are_not_all_tried():
    means = np.random.default_rng(0).normal(size=3000)
    bandit = ma.Bandit(ma.Catalogue([str(arm) for arm in range(3000)]), seed=13)
    assert means[play(bandit, means, 100, 30, noise=1.0)].mean() > 1.5


@pytest.mark.parametrize(("name", "peer"), [("gb1", 23.6), ("buchwald_hartwig", 16.3)])
def test_screening_beats_linear_thompson_sampling_on_real_tables(real_data, name, peer):
    table, found = catalogues.real(real_data, name), []
    for seed in range(8 if name == "gb1" else 20):
        policy = catalogues.Ours(table, seed, once=True, horizon=table.plan[0] * table.plan[1])
        found.append(catalogues.hits(table, catalogues.screen(table, policy, seed)))
    assert np.mean(found) - 2 * np.std(found) / len(found) ** 0.5 > peer
