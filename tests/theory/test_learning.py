"""The information ratio under Linear and Logistic, against exact values."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import manyarms as ma
from manyarms import theory
from manyarms.errors import UnsupportedError
from manyarms.theory.learning import logistic_mean_and_gain

SIGNS = ma.Catalogue(np.array([[1.0], [-1.0]]))
LINEAR = ma.Linear(1.0, 1.0)
ACTIONS = np.array([[1.0, 0.0], [0.3, 0.8], [-0.5, 0.2], [0.1, -1.2]])


def agrees(estimate, exact):
    """Within Monte Carlo error of the exact value, and not of one that is a fifth off."""
    reach = 3.5 * estimate.standard_error
    return abs(estimate - exact) < reach < abs(estimate - 1.2 * exact)


def on_a_grid(**outcomes):
    """The standard Gaussian prior in two dimensions, as a `Finite`."""
    thetas = np.stack(np.meshgrid(*[np.linspace(-5, 5, 71)] * 2), axis=-1).reshape(-1, 2)
    prior = np.exp(-(thetas**2).sum(axis=1) / 2)
    return ma.Finite.from_parameters(thetas, prior=prior / prior.sum(), **outcomes).on(ACTIONS)


@pytest.mark.parametrize(
    ("model", "outcomes"),
    [
        (ma.Linear(1.0, 0.7), {"noise_sd": 0.7}),
        (ma.Logistic(1.0, 4.0), {"link": "logistic", "slope": 4.0}),
    ],
)
@pytest.mark.parametrize("rule", [None, ma.rules.Greedy(), ma.rules.Thompson(0.5)])
def test_the_ratio_at_the_prior_is_that_of_the_finite_problem(model, outcomes, rule):
    # Centred at 0, every scale chooses alike, and the greedy rule takes the first action.
    policy = (lambda posterior: 0) if rule == ma.rules.Greedy() else None
    exact = theory.information_ratio(on_a_grid(**outcomes), policy=policy)
    bandit = ma.Bandit(ma.Catalogue(ACTIONS), model, rule=rule, seed=0)
    assert agrees(theory.information_ratio(bandit, draws=20_000), exact)


@pytest.mark.parametrize("rule", [None, ma.rules.Greedy()])
def test_the_ratio_on_a_ball(rule):
    exact = stats.chi(5).mean() ** 2 / (math.log(2) / 2)
    bandit = ma.Bandit(ma.Ball(5), LINEAR, rule=rule, minimize=True, seed=0)
    assert agrees(theory.information_ratio(bandit, draws=4000), exact)


def test_the_ratio_along_runs_and_its_error():
    result = ma.simulate(SIGNS, LINEAR, rounds=6, runs=1, seed=0)
    found = result.information_ratios(runs=150, draws=30)
    # After t results θ has variance 1/(1 + t), and a draw has correlation t/(1 + t) with it.
    played = found["round"].to_numpy() - 1
    exact = 2 / np.pi / (1 + played) ** 2 / (np.log1p(1 / (1 + played)) / 2)
    misses = ((found["ratio"] - exact) / found["error"]).to_numpy()
    assert np.abs(misses).max() < 3.5
    assert np.abs((found["ratio"] - exact[0]) / found["error"]).max() > 10
    assert (found["ratio"] < found["bound"]).all()
    assert found["bound"][0] == pytest.approx(2 / math.log(2))


def test_the_standard_error_is_the_scatter_between_seeds():
    bandits = (ma.Bandit(ma.Catalogue([*"abc"]), LINEAR, seed=seed) for seed in range(200))
    found = [theory.information_ratio(bandit, draws=300) for bandit in bandits]
    stated = np.mean([each.standard_error for each in found])
    assert np.std(found) / stated == pytest.approx(1, abs=3.5 / math.sqrt(400))


@pytest.mark.parametrize(("centre", "sd"), [(0, 1), (3, 0.01), (-20, 4), (30, 400), (-5, 0)])
def test_logistic_quadrature(centre, sd):
    def mean(function):
        bends = np.clip([(at - centre) / (sd or 1) for at in (-40, 0, 40)], -9, 9)
        density = lambda z: function(centre + sd * z) * stats.norm.pdf(z)  # noqa: E731
        return integrate.quad(density, -10, 10, points=bends, epsabs=1e-14, limit=200)[0]

    def entropy(chance):
        return special.entr(chance) + special.entr(1 - chance)

    chance = mean(special.expit)
    gain = entropy(chance) - mean(lambda odds: entropy(special.expit(odds)))
    found = logistic_mean_and_gain(np.array([centre], float), np.array([sd], float))
    np.testing.assert_allclose(np.ravel(found), [chance, gain], rtol=1e-6, atol=1e-12)


def test_the_bound_is_shown_only_where_it_is_proved():
    def bound(model, **options):
        result = ma.simulate(SIGNS, model, rounds=4, runs=1, batch=2, seed=0, **options)
        return result.information_ratios()["bound"][0]

    assert bound(ma.Logistic()) is None
    assert bound(LINEAR, policy="linucb") is None
    assert bound(LINEAR, contexts=[[1.0]]) == pytest.approx(8 / math.log(3))
    assert theory.ratio_bound(SIGNS, ma.Linear(0.3, 0.4)).value < 1 / 2
    with pytest.raises(UnsupportedError, match="X3"):
        theory.ratio_bound(SIGNS, ma.Logistic())


def test_other_models_and_targets_are_refused():
    with pytest.raises(UnsupportedError, match="needs Linear or Logistic"):
        theory.information_ratio(ma.Bandit(SIGNS))
    with pytest.raises(UnsupportedError, match="information_ratios"):
        theory.information_ratio(ma.Bandit(SIGNS, LINEAR), "action")
    with pytest.raises(ma.InputError, match="information_ratios"):
        theory.information_ratio(LINEAR)
