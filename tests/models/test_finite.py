import dataclasses
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import manyarms as ma
from manyarms.errors import UnsupportedError
from manyarms.protocols import Contexts, Observations, Plan, Stream

MEANS = np.array([[0.8, 0.3], [0.4, 0.5], [0.1, 0.9]])
PRIOR = np.array([0.5, 0.2, 0.3])
THETAS = np.array([[1, 0], [0, 1], [-0.6, 0.8]])
PROBS = np.array([[[0.5, 0, 0.5], [0.2, 0.7, 0.1]], [[0.5, 0.25, 0.25], [0, 0.5, 0.5]]])
NAMES = ma.Catalogue([0, 1])


def results(space, actions, rewards, trials=1, contexts=None):
    rewards = np.array(rewards, float)
    return Observations(space.encode(actions), rewards, np.ones(len(rewards)) * trials, contexts)


def learnt(model, space, *data, **options):
    posterior = model.start(space.schema, Plan())
    posterior.update(results(space, *data, **options))
    return posterior


def normalised(masses):
    return masses / masses.sum()


def test_bayes_rule_for_each_kind_of_outcome():
    counted = learnt(ma.Finite(MEANS, PRIOR), NAMES, [0, 1], [1, 0.25], trials=np.array([1, 4]))
    likelihood = MEANS[:, 0] * MEANS[:, 1] * (1 - MEANS[:, 1]) ** 3
    np.testing.assert_allclose(counted.masses, normalised(PRIOR * likelihood))
    noisy = learnt(ma.Finite(MEANS, PRIOR, noise_sd=0.6), NAMES, [1], [-0.2], trials=4)
    likelihood = stats.norm.pdf(-0.2, MEANS[:, 1], 0.3)
    np.testing.assert_allclose(noisy.masses, normalised(PRIOR * likelihood))
    listed = learnt(ma.Finite(probs=PROBS, rewards=[0, 5, -1]), NAMES, [0, 1], [-1, 5])
    np.testing.assert_allclose(listed.masses, normalised(np.array([0.5 * 0.7, 0.25 * 0.5])))


@pytest.mark.parametrize(
    ("link", "function"),
    [("identity", np.positive), ("logistic", special.expit), ("exp", np.exp), (np.tanh, np.tanh)],
)
def test_each_link_on_a_ball(link, function):
    model, action = ma.Finite.from_parameters(THETAS, link, slope=2, noise_sd=1), [0.6, -0.8]
    likelihood = stats.norm.pdf(0.3, function(2 * THETAS @ action))
    posterior = learnt(model, ma.Ball(2), [action], [0.3])
    np.testing.assert_allclose(posterior.masses, normalised(likelihood))


def test_logs_keep_a_parameter_that_long_runs_or_steep_slopes_would_lose():
    posterior = learnt(ma.Finite(MEANS[[0, 2]]), NAMES, [0], [1], trials=1e5)
    assert posterior.masses[1] == 0
    posterior.update(results(NAMES, [0], [0], trials=2e5))
    assert posterior.masses[1] == 1
    steep = ma.Finite.from_parameters([[1], [2]], "logistic", slope=1e4)
    assert learnt(steep, ma.Ball(1), [[1]], [0]).masses.tolist() == [1, 0]


def test_draws_follow_the_posterior_and_never_take_an_empty_parameter():
    model = ma.Finite(np.eye(4), [0, 0.7, 0.3, 0])
    counts = np.bincount(ma.Bandit(ma.Catalogue([0, 1, 2, 3]), model, seed=0).choose_many(5000))
    assert len(counts) == 3
    assert counts[0] == 0
    assert stats.binomtest(counts[1], 5000, 0.7).pvalue > 1e-4
    assert stats.binomtest(counts[1], 5000, 0.66).pvalue < 1e-4


def test_near_ties_go_to_the_lowest_action_as_in_the_theory():
    assert ma.Bandit(NAMES, ma.Finite([[0.3, 0.1 + 0.2]])).choose() == 0


@pytest.mark.parametrize("space", [ma.Ball(2), ma.Box([-1, -1], [1, 1]), ma.Catalogue(THETAS)])
def test_a_bandit_finds_the_truth_on_any_numeric_space(space):
    rng, model = np.random.default_rng(0), ma.Finite.from_parameters(THETAS, noise_sd=0.1)
    bandit = ma.Bandit(space, model, seed=0)
    for _ in range(30):
        action = bandit.choose()
        bandit.observe(action, space.encode([action]).numbers[0] @ THETAS[2] + rng.normal(0, 0.1))
    np.testing.assert_allclose(bandit.choose(), space.argmax(THETAS[2]))


def test_predictions_and_the_best_action_use_the_mean_reward_not_the_mean_parameter():
    model = ma.Finite.from_parameters([[9, 1], [-1, 1]], "logistic", [0.3, 0.7])
    bandit = ma.Bandit(ma.Catalogue(np.eye(2)), model, seed=0)
    assert bandit.best()["action"][0] == 1
    _, mean, low, high = bandit.predict([0]).row(0)
    assert (low, high) == pytest.approx(special.expit([-1, 9]))
    assert mean == pytest.approx(0.7 * low + 0.3 * high)


def test_numeric_contexts_change_the_weights():
    thetas = np.array([[[0, 1], [0, -1]], [[0, -1], [0, 1]]])
    model = ma.Finite.from_parameters(thetas, noise_sd=0.01)
    bandit = ma.Bandit(ma.Catalogue(np.eye(2)), model, seed=0)
    bandit.observe(0, 2.0, context=[2.0])
    assert [bandit.choose(context=[x]) for x in (1.0, -1.0)] == [0, 1]
    contexts = Contexts(np.array([[1.0], [-3.0]]), np.empty((2, 0), np.int32))
    posterior = learnt(model, ma.Ball(2), [[1, 0], [0, 1]], [-1, -3], contexts=contexts)
    assert posterior.masses.tolist() == [0, 1]
    with pytest.raises(UnsupportedError, match="context"):
        ma.Bandit(NAMES, ma.Finite(MEANS)).choose(context=[1.0])


def test_fading_tempers_the_evidence_and_a_state_restores_the_draws():
    model = ma.Finite(MEANS, PRIOR)
    posterior = learnt(model, NAMES, [0], [1], trials=4)
    posterior.fade(0.5)
    np.testing.assert_allclose(posterior.masses, normalised(PRIOR * MEANS[:, 0] ** 2))
    twin = model.start(NAMES.schema, Plan())
    twin.restore(posterior.state())
    draws = [each.draw(Stream(1, 5), 50, None).table for each in (posterior, twin)]
    np.testing.assert_array_equal(*draws)
    ruled_out = learnt(ma.Finite([[0, 1], [1, 0]]), NAMES, [0], [1])
    ruled_out.fade(0.0)
    assert ruled_out.masses.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("model", "action", "reward", "trials", "message"),
    [
        (ma.Finite([[0, 0.5], [0, 1]]), 0, 1, 1, "impossible"),
        (ma.Finite(MEANS), 0, 0.5, 1, "0 or 1"),
        (ma.Finite(MEANS, rewards=(-1, 1)), 0, 0, 1, "rewards are"),
        (ma.Finite(probs=PROBS, rewards=[0, 1, 2]), 0, 0.7, 1, "rewards are"),
        (ma.Finite(probs=PROBS, rewards=[0, 1, 2]), 0, 2, 2, "single trial"),
    ],
)
def test_results_that_the_model_rules_out_change_nothing(model, action, reward, trials, message):
    bandit, untouched = (ma.Bandit(NAMES, model, seed=0) for _ in range(2))
    with pytest.raises(ma.InputError, match=message):
        bandit.observe(action, reward, trials=trials)
    assert bandit.choose_many(20) == untouched.choose_many(20)


def test_a_model_is_plain_data_that_the_caller_cannot_change():
    means = MEANS.copy()
    models = [
        ma.Finite(means, [0.3333333, 0.3333333, 0.3333333]),
        ma.Finite(probs=PROBS, rewards=[0, 5, -1]),
        ma.Finite.from_parameters(THETAS, "exp", slope=2, noise_sd=1, actions=ma.Ball(2)),
    ]
    means[:] = 0
    np.testing.assert_array_equal(models[0].means, MEANS)
    for model in models:
        fields = dataclasses.asdict(model)
        for twin in (ma.Finite(**fields), pickle.loads(pickle.dumps(model))):
            np.testing.assert_equal(dataclasses.asdict(twin), fields)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ma.Finite(MEANS, [0.5, 0.2, 0.2]), "prior sums to 0.9"),
        (lambda: ma.Finite(MEANS, [0.6, 0.6, -0.2]), r"prior\[2\] is -0.2"),
        (lambda: ma.Finite(MEANS, [0.5, 0.5]), "prior must have shape"),
        (lambda: ma.Finite([[0.5, np.nan]]), r"means\[0, 1\] is nan"),
        (lambda: ma.Finite([[0.5, 1.2]]), r"means\[0, 1\] is 1.2.*noise_sd"),
        (lambda: ma.Finite([0.5, 0.2]), "2 axes"),
        (lambda: ma.Finite(), "give means"),
        (lambda: ma.Finite(MEANS, noise_sd=0), "noise_sd"),
        (lambda: ma.Finite(probs=PROBS), "as many rewards"),
        (lambda: ma.Finite(probs=-PROBS, rewards=[0, 1, 2]), r"probs\[0, 0, 0\].*negative"),
        (lambda: ma.Finite(probs=2 * PROBS, rewards=[0, 1, 2]), r"probs\[0, 0\] sums to 2"),
        (lambda: ma.Finite.from_parameters(THETAS, "probit"), "link"),
        (lambda: ma.Finite.from_parameters(THETAS, actions=np.eye(3)), "actions has shape"),
        (lambda: ma.Bandit(ma.Ball(2), ma.Finite(MEANS)), "has no rows"),
        (lambda: ma.Bandit(ma.Ball(3), ma.Finite.from_parameters(THETAS)), "2 numeric columns"),
        (lambda: ma.Bandit(ma.Ball(2), ma.Finite.from_parameters(THETAS)), "noise_sd"),
        (lambda: ma.Bandit(NAMES, ma.Finite(MEANS)).add([2]), "one column per row"),
        (lambda: ma.Bandit(NAMES, ma.Finite(probs=PROBS, rewards=[0, 1, 1])), "merge outcomes"),
        (
            lambda: ma.Bandit(
                ma.Catalogue(pl.DataFrame({"x": [1.0, 2], "y": [0.0, 1], "kind": ["a", "a"]})),
                ma.Finite.from_parameters(THETAS, "logistic"),
            ),
            "categorical",
        ),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(ma.InputError, match=message):
        build()
