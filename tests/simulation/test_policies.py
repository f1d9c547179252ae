"""Baselines are what they claim to be, and every policy meets the same worlds."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import manyarms as ma
from manyarms.errors import UnsupportedError
from manyarms.simulation import Custom
from manyarms.simulation.run import Run

RNG = np.random.default_rng(0)
FEATURES = RNG.standard_normal((300, 3), np.float32)
ROWS, LINEAR = ma.Catalogue(FEATURES), ma.Linear(1.0, 1.0)
ALPHA = 1e-3


def every_arm_drawn(means, rounds, runs, binary, spread):
    """Independent-arm TS by the book, all runs at once. A `spread` other than 1 is a bug."""
    rng, each = np.random.default_rng(1), np.arange(runs)
    totals, counts = np.zeros((2, runs, len(means)))
    for _ in range(rounds):
        if binary:
            draws = rng.beta(1 + spread * totals, 1 + spread * (counts - totals))
        else:
            precision = 1 / means.var() + counts / 0.25
            centre = (means.mean() / means.var() + totals / 0.25) / precision
            draws = centre + rng.standard_normal(centre.shape) / np.sqrt(spread * precision)
        arms = draws.argmax(axis=1)
        noisy = rng.random(runs) < means[arms] if binary else rng.normal(means[arms], 0.5)
        totals[each, arms] += noisy
        counts[each, arms] += 1
    return counts @ (means.max() - means)


@pytest.mark.parametrize(("binary", "arms"), [(False, 150), (True, 40), (True, 3)])
def test_lazy_independent_arms_have_the_law_of_drawing_every_arm(binary, arms):
    rng = np.random.default_rng(arms)
    means = rng.uniform(0.05, 0.5, arms) if binary else rng.standard_normal(arms) / 2
    options = {"model": ma.Logistic()} if binary else {"model": LINEAR, "noise": 0.5}
    space, size = ma.Catalogue(FEATURES[:arms]), {"rounds": 400, "runs": 150}
    lazy = ma.backtest(space, means, policy="independent", seed=0, **size, **options).regret
    assert stats.ttest_ind(lazy, every_arm_drawn(means, 400, 150, binary, 1)).pvalue > ALPHA
    assert stats.ttest_ind(lazy, every_arm_drawn(means, 400, 150, binary, 2)).pvalue < ALPHA


def test_baselines_play_the_same_runs():
    result = ma.simulate(
        ROWS, LINEAR, rounds=300, runs=12, baselines=["two-step", "uniform"], seed=4
    )
    alone = ma.simulate(ROWS, LINEAR, rounds=300, runs=12, refresh=2, seed=4)
    assert result.baselines["two-step TS"].curve.equals(alone.curve)
    uniform = result.baselines["uniform"]
    tables = [Run(uniform.problem, uniform.entry, run).world.table for run in range(12)]
    expected = [300 * (table.max() - table.mean()) for table in tables]
    np.testing.assert_allclose(uniform.regret, expected, rtol=0.1)
    assert result.summary()["excess"][2] == pytest.approx((uniform.regret - result.regret).mean())


def test_a_bandit_as_a_policy_of_ones_own_is_thompson_sampling():
    def mine(space, seed):
        return ma.Bandit(space, LINEAR, seed=seed)

    result = ma.simulate(ROWS, LINEAR, rounds=80, runs=2, batch=3, baselines=mine, seed=0)
    np.testing.assert_allclose(result.baselines["mine"].regret, result.regret)


class Recorder:
    """Always plays `action`, and notes what it has heard at each choice."""

    def __init__(self, action=0):
        self.action, self.rewards, self.heard = action, [], []

    def choose(self):
        self.heard.append(len(self.rewards))
        return self.action

    def observe(self, action, reward):
        self.rewards.append(reward)


def recorded(**options):
    recorder = Recorder()
    result = ma.simulate(ROWS, LINEAR, runs=1, policy=lambda *_: recorder, seed=0, **options)
    return recorder, result


def test_rewards_come_late_and_regret_is_from_means():
    recorder, result = recorded(rounds=9, batch=2, delay=3, truth=[1, 0, 0])
    assert recorder.heard == [0, 0, 0, 0, 1, 1, 3, 3, 5]
    assert result.regret[0] == pytest.approx(9 * (FEATURES[:, 0].max() - FEATURES[0, 0]))


def test_a_batch_shares_its_part_of_the_noise():
    rewards = recorded(rounds=4002, batch=2, shared_noise=0.6, noise=2.0)[0].rewards
    pairs, error = np.reshape(rewards, (-1, 2)), 1 / np.sqrt(2000)
    assert np.corrcoef(pairs.T)[0, 1] == pytest.approx(0.6, abs=3.3 * (1 - 0.6**2) * error)
    assert abs(np.corrcoef(pairs[1:, 0], pairs[:-1, 1])[0, 1]) < 3.3 * error
    assert pairs.std() == pytest.approx(2, abs=3.3 * 2 * error)


@pytest.mark.parametrize(
    ("space", "model", "truth"),
    [
        (ma.Grid({"a": [*"xyz"], "b": [1, 2, 3]}), ma.Linear(1.0, 0.3), None),
        (ma.Polytope([[1, 1], [-1, 0], [0, -1]], [1, 1, 1]), ma.Linear(1.0, 0.3), None),
        (ma.Catalogue([*"abcde"]), ma.Linear(1.0, 0.3), None),
        (ROWS, LINEAR, lambda rng: lambda features: np.tanh(features @ rng.standard_normal(3))),
    ],
)
def test_other_spaces_and_truths_are_learnt(space, model, truth):
    result = ma.simulate(
        space, model, rounds=120, runs=4, truth=truth, baselines=["greedy", "uniform"], seed=0
    )
    assert 0 < result.regret.mean() < result.baselines["uniform"].regret.mean() / 2


@pytest.mark.parametrize("minimize", [False, True])
def test_screening_every_row_finds_every_hit(minimize):
    table = pl.DataFrame({"a": [*"abcdefgh"] * 5, "b": np.repeat([*"vwxyz"], 8)})
    rewards = np.tile(np.arange(8.0), 5) + np.repeat(np.arange(5) * 1.7, 8)
    result = ma.backtest(
        ma.Catalogue(table), rewards, model=ma.Linear(9.0), rounds=40, runs=2, batch=6, once=True,
        minimize=minimize, baselines=True, seed=0,
    )  # fmt: skip
    summary = result.summary()
    assert (result.top, summary.height, summary["hits"].min(), summary["hits"].max()) == (
        2,
        5,
        2,
        2,
    )
    assert summary["regret"].max() == pytest.approx(0, abs=1e-9)
    assert result.curve["regret"][17] < result.baselines["uniform"].curve["regret"][17]


def test_a_hit_counts_once():
    rewards = np.arange(300.0)
    policy = Custom(lambda *_: Recorder(299), "stubborn")
    result = ma.backtest(ROWS, rewards, model=LINEAR, rounds=2000, runs=1, policy=policy)
    assert set(result.curve["hits"]) == {1}
    with pytest.raises(ma.InputError, match="stubborn repeated an action"):
        ma.backtest(ROWS, rewards, model=LINEAR, rounds=5, runs=1, policy=policy, once=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rounds": 0}, ma.InputError, "rounds must be"),
        ({"runs": 10**9}, ma.InputError, "past the limit"),
        ({"policy": "best"}, ma.InputError, "must be one of ts"),
        ({"policy": lambda *_: 3}, ma.InputError, "no choose"),
        ({"truth": [1, 2]}, ma.InputError, r"must have shape \(3\)"),
        ({"shared_noise": 2}, ma.InputError, "from 0 to 1"),
        ({"contexts": [[np.nan]]}, ma.InputError, r"contexts\[0, 0\]"),
        ({"executor": 4}, ma.InputError, "executor must be"),
        ({"model": ma.Adaptive()}, UnsupportedError, "give truth="),
        ({"model": ma.Logistic(), "truth": LINEAR}, UnsupportedError, "rewards of 0 or 1"),
        ({"space": ma.Ball(3), "policy": "independent"}, UnsupportedError, "needs a Catalogue"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        ma.simulate(**{"space": ROWS, "model": LINEAR, "rounds": 5, "runs": 1, **options})


@pytest.mark.parametrize(
    "model", [LINEAR, ma.Finite.from_parameters([[1, 1], [1, -1]], noise_sd=1)]
)
def test_rows_that_a_grid_rules_out_are_neither_played_nor_missed(model):
    grid = ma.Grid({"a": [0, 1, 10], "b": [1, 2]}, where="a < 5")
    options = {"rounds": 200, "runs": 2, "truth": [1, 1], "seed": 0}
    result = ma.simulate(grid, model, **options, baselines=True)
    same = ma.simulate(ma.Catalogue([[0, 1], [0, 2], [1, 1], [1, 2]]), model, **options)
    assert result.regret == pytest.approx(same.regret)
    uniform = same.compare("uniform").baselines["uniform"]
    assert result.baselines["uniform"].regret == pytest.approx(uniform.regret)
    with pytest.raises(UnsupportedError, match="needs a Catalogue"):
        ma.backtest(grid, range(6), rounds=5, runs=1)
