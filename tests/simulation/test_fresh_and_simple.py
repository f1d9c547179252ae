"""A fresh action set for each run, and the simple regret."""

import pickle

import numpy as np
import pytest
from scipy import stats

import manyarms as ma
from manyarms.errors import UnsupportedError
from manyarms.simulation import OnSphere
from manyarms.simulation.run import Run

LINEAR = ma.Linear(1.0, 1.0)
FEATURES = np.random.default_rng(0).standard_normal((20, 3))
ROWS = ma.Catalogue(FEATURES)


def square(rng):
    return rng.uniform(-1, 1, (6, 2))


def features_of(result, run):
    return Run(result.problem, result.entry, run).problem.sample.numbers


def test_each_run_has_its_own_actions_whatever_the_policy():
    result = ma.simulate(square, LINEAR, rounds=20, runs=3, baselines=True, seed=0)
    assert not np.array_equal(features_of(result, 0), features_of(result, 1))
    assert np.array_equal(features_of(result, 1), features_of(result.baselines["uniform"], 1))
    alone = ma.simulate(ma.Catalogue(features_of(result, 2)), LINEAR, rounds=20, runs=3, seed=0)
    assert alone.regret[2] == result.regret[2]
    assert "afresh" in str(result)
    assert pickle.loads(pickle.dumps(result.problem)).fresh == result.problem.fresh


def test_bounds_on_fresh_actions_need_a_length_that_every_run_keeps():
    unknown = ma.simulate(square, LINEAR, rounds=200, runs=2, seed=0).bounds()
    assert "max_norm" in unknown["certificate"]
    assert "max_norm" in unknown["guarantee"]
    known = ma.simulate(square, LINEAR, rounds=200, runs=2, max_norm=2, seed=0)
    longest = ma.Catalogue(2 * np.eye(2)[[0, 1] * 3])
    assert known.guarantee().value == pytest.approx(ma.guarantee(longest, LINEAR, 200).value, 1e-5)
    assert "max_norm" in known.certificate().assumptions[-1]
    with pytest.raises(ma.InputError, match="but an action has length"):
        ma.simulate(square, LINEAR, rounds=2, runs=50, max_norm=1.3, seed=0)


def test_one_sets_gaps_and_guarantee_are_not_taken_for_all():
    finite = ma.Finite.from_parameters(np.eye(2), "logistic")
    result = ma.simulate(OnSphere(3, 2), finite, rounds=10, runs=1, max_norm=1, seed=0)
    assert result.certificate().assumptions[0] == "no round can lose more than 1"
    with pytest.raises(UnsupportedError, match="fresh actions"):
        result.guarantee()


def test_bad_fresh_actions_are_refused():
    with pytest.raises(ma.InputError, match="one shape"):
        ma.simulate(lambda rng: rng.random((rng.integers(2, 99), 2)), LINEAR, rounds=2, runs=9)
    with pytest.raises(ma.InputError, match="max_norm is for"):
        ma.simulate(ROWS, LINEAR, rounds=2, runs=1, max_norm=9)


def test_a_sweep_tells_sources_of_actions_apart(tmp_path):
    def swept(space):
        return ma.sweep({"p": (space, LINEAR)}, rounds=5, runs=2, path=tmp_path / "s.db")

    first = swept(square)
    assert swept(square).summary().equals(first.summary())
    assert swept(square).resumed == 2
    assert swept(first["p", 5].problem.space).resumed == 0


@pytest.mark.parametrize("options", [{}, {"rule": ma.rules.Thompson(0.5)}, {"delay": 7}])
def test_simple_regret_is_that_of_the_final_best_action(options):
    theta = np.array([0.3, -0.2, 0.1])
    result = ma.simulate(ROWS, LINEAR, rounds=9, runs=6, truth=theta, seed=0, **options)
    means = FEATURES @ theta
    best = [result.replay(run).best()["action"][0] for run in range(6)]
    np.testing.assert_allclose(result.simple_regret, means.max() - means[best], atol=1e-6)
    assert result.summary()["simple_regret"][0] == result.simple_regret.mean() > 0


def test_uniform_play_recommends_from_its_results():
    signs = ma.Catalogue(np.array([[1.0], [-1.0]]))
    result = ma.simulate(signs, LINEAR, rounds=3, runs=800, policy="uniform", seed=0)
    simple = result.simple_regret
    exact = np.sqrt(2 / np.pi) * (1 - np.sqrt([3 / 4, 1 / 2]))  # after three results, and after one
    assert [*(abs(simple.mean() - exact) < 3.3 * stats.sem(simple))] == [True, False]


def test_an_agent_has_a_simple_regret_only_if_it_recommends():
    class Silent:
        def __init__(self, space, seed): ...
        def observe(self, action, reward): ...
        def choose(self):
            return 0

    class Advising(Silent):
        def recommend(self):
            return 3

    options = {"truth": np.ones(3), "baselines": Advising}
    table = ma.simulate(ROWS, LINEAR, rounds=2, runs=2, policy=Silent, **options).summary()
    means = FEATURES.sum(axis=1)
    assert table["simple_regret"].to_list() == [None, pytest.approx(means.max() - means[3])]
