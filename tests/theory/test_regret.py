"""Exact regret against simulation, policies, Gaussian information, and sizes past the limits."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import integrate, stats

import manyarms as ma
from manyarms import theory
from manyarms.errors import LimitError
from manyarms.theory import refutations

MEANS = np.array([[0.9, 0.1, 0.5], [0.1, 0.9, 0.5], [0.2, 0.3, 0.6], [0.85, 0.2, 0.8]])
FINITE = ma.Finite(MEANS, [0.4, 0.3, 0.2, 0.1])


def played_regrets(model, rounds, refresh, runs):
    rng, space = np.random.default_rng(0), ma.Catalogue([0, 1, 2])
    regrets = np.zeros(runs)
    for run, truth in enumerate(MEANS[rng.choice(4, runs, p=FINITE.prior)]):
        bandit = ma.Bandit(space, model, seed=run, refresh=refresh)
        for _ in range(rounds):
            action = bandit.choose()
            bandit.observe(action, float(rng.random() < truth[action]))
            regrets[run] += truth.max() - truth[action]
    return regrets


def deviations(samples, value):
    return abs(samples.mean() - value) / stats.sem(samples)


@pytest.mark.parametrize(("refresh", "wrong"), [(1, 3), (3, 1)])
def test_exact_regret_agrees_with_a_bandit(refresh, wrong):
    regrets = played_regrets(FINITE, 6, refresh, 1000)
    assert deviations(regrets, theory.bayes_regret(FINITE, 6, refresh)) < 3.5
    assert deviations(regrets, theory.bayes_regret(FINITE, 6, wrong)) > 3.5


def test_compressed_sampling_plays_in_a_bandit_as_it_does_on_paper():
    policy = theory.CompressedThompson(FINITE, [0, 0, 0, 0])
    chosen = ma.Bandit(ma.Catalogue([0, 1, 2]), policy, seed=0).choose_many(4000)
    law, shares = policy(FINITE.prior), np.bincount(chosen, minlength=3) / 4000
    assert np.count_nonzero(law) <= 2 < np.count_nonzero(theory.one_round(FINITE).action_law)
    assert np.abs(shares - law).max() < 4 * 0.5 / np.sqrt(4000)
    resampling = theory.CompressedThompson(FINITE, [0, 0, 1, 1], "resample")
    exact = theory.bayes_regret(FINITE, 4)
    assert theory.bayes_regret(FINITE, 4, policy=resampling) == pytest.approx(exact)


def test_any_function_of_the_posterior_is_a_policy():
    gaps = FINITE.prior @ (MEANS.max(axis=1, keepdims=True) - MEANS)
    assert theory.bayes_regret(FINITE, 5, policy=lambda p: 2) == pytest.approx(5 * gaps[2])
    uniform = theory.bayes_regret(FINITE, 5, 2, policy=lambda p: np.full(3, 1 / 3))
    assert uniform == pytest.approx(5 * gaps.mean())

    def greedy(posterior):
        return (posterior @ MEANS).argmax()

    regret = theory.bayes_regret(FINITE, 6, policy=greedy)
    assert regret <= theory.entropy_bound(FINITE, 6, policy=greedy)
    for answer in (3, -1, [0.5, 0.5], [1, 1, -1], None):
        with pytest.raises(ma.InputError, match="policy"):
            theory.bayes_regret(FINITE, 2, policy=lambda p, answer=answer: answer)


@pytest.mark.parametrize(
    "quantity",
    [
        lambda **runs: theory.bayes_regret(FINITE, 7, 2, **runs),
        lambda **runs: theory.round_ratios(FINITE, 5, "action", **runs)[-1],
        lambda **runs: theory.compressed_ratios(FINITE, [0, 1, 1, 0], 4, **runs)[-1],
    ],
)
def test_estimates_have_honest_errors(quantity):
    exact = quantity()
    estimates = [quantity(runs=300, seed=seed) for seed in range(40)]
    scores = np.array([(value - exact) / value.standard_error for value in estimates])
    assert abs(scores.mean()) < 4 / np.sqrt(40)
    assert abs(scores.std() - 1) < 4 / np.sqrt(80)
    assert "estimate" in f"{estimates[0]}"
    assert pickle.loads(pickle.dumps(estimates[0])).standard_error == estimates[0].standard_error


def test_the_closed_form_of_x6_agrees_with_sampled_histories():
    estimate = theory.bayes_regret(refutations.signs_problem(0.3, 1), 30, 2, runs=20_000, seed=0)
    exact, wrong = (refutations.signs_regret(0.3, 1, 30, refresh) for refresh in (2, 1))
    assert abs(estimate - exact) < 4 * estimate.standard_error < abs(estimate - wrong)


@pytest.mark.parametrize("noise_sd", [1e-9, 0.02, 0.13, 1, 30])
def test_gaussian_information_agrees_with_adaptive_quadrature(noise_sd):
    finite, cells = ma.Finite(MEANS, FINITE.prior, noise_sd=noise_sd), np.array([0, 1, 1, 0])

    def entropy(means, masses):
        def term(y, mean):
            heights = np.exp(-((y + (mean - means) / noise_sd) ** 2) / 2)
            return -np.exp(-y * y / 2) * np.log(masses @ heights / masses.sum())

        parts = [integrate.quad(term, -9, 9, (mean,), epsabs=1e-12)[0] for mean in means]
        return masses @ parts / np.sqrt(2 * np.pi)

    gains = [
        entropy(means, finite.prior)
        - sum(entropy(means[cells == cell], finite.prior[cells == cell]) for cell in (0, 1))
        for means in MEANS.T
    ]
    first = theory.one_round(finite, cells)
    assert first.gain == pytest.approx(first.action_law @ gains, rel=1e-7)


def test_best_actions_at_one_point_are_refused_since_links_would_miss_their_regret():
    points = [[0], [0], [0]]
    assert len(theory.nested_quantisation(points).centres) == 1  # no links, and so a sum of 0
    assert theory.bayes_regret(FINITE, 2, 2) > 0
    with pytest.raises(ma.InputError, match="distance 0"):
        theory.chained_bound(FINITE, points, 2)


def test_a_target_that_teaches_nothing_bounds_nothing():
    assert theory.entropy_bound(FINITE, 3, [0, 0, 0, 0]) == np.inf


def test_faint_signals_keep_their_ratios():
    assert theory.information_ratio(refutations.signs_problem(1e-6, 1)) == pytest.approx(2)
    coin = ma.Finite(0.5 + 1e-6 * np.array([[1, -1], [-1, 1]]))
    assert theory.information_ratio(coin) == pytest.approx(0.5)
    tiny = ma.Finite(1e-20 * MEANS, noise_sd=1e-20)
    expected = 1e-40 * theory.information_ratio(ma.Finite(MEANS, noise_sd=1))
    assert theory.information_ratio(tiny) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("slope", [1e-5, 0.1, 10, 1e4])
def test_many_logistic_ratios_equal_each_alone(sphere, slope):
    rng = np.random.default_rng(0)
    actions, thetas = sphere(rng, 150, 4).reshape(5, 30, 4), sphere(rng, 100, 4).reshape(5, 20, 4)
    priors = rng.dirichlet(np.ones(20), 5)
    alone = [
        theory.information_ratio(ma.Finite.from_parameters(t, "logistic", p, slope=slope).on(a))
        for a, t, p in zip(actions, thetas, priors, strict=True)
    ]
    np.testing.assert_allclose(theory.logistic_ratios(actions, thetas, priors, slope), alone, 1e-8)


def test_features_need_no_table(sphere):
    rng = np.random.default_rng(0)
    finite = ma.Finite.from_parameters(sphere(rng, 4000, 5), "logistic")
    theory.information_ratio(FINITE)
    tracemalloc.start()
    ratio = theory.information_ratio(finite.on(sphere(rng, 4000, 5)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < ratio < 2.5
    assert peak < 4000**2 * 8 / 3


def test_what_is_too_large_is_refused_with_its_size():
    rng = np.random.default_rng(0)
    wide = ma.Finite(rng.random((40, 30)))
    for finite, rounds in [(FINITE, 1000), (FINITE, 10**9), (wide, 12)]:
        with pytest.raises(LimitError, match=r"distinct posteriors.*runs="):
            theory.bayes_regret(finite, rounds)
    with pytest.raises(LimitError, match=r"Gaussian.*runs="):
        theory.bayes_regret(ma.Finite(MEANS, noise_sd=1), 2)
    with pytest.raises(LimitError, match="fewer runs"):
        theory.bayes_regret(wide, 10**6, runs=10**4)
    with pytest.raises(LimitError, match=r"40 is past.*exact=False"):
        theory.partition_rate(wide, 0.8)
    with pytest.raises(LimitError, match="chain"):
        theory.chain_links(ma.Finite(rng.random((3000, 2000))), rng.random((2000, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.partition_rate(FINITE, -0.1), "eps"),
        (lambda: theory.partition(FINITE, np.nan), "eps"),
        (lambda: theory.bayes_regret(FINITE, 0), "rounds"),
        (lambda: theory.bayes_regret(FINITE, 3, 0), "refresh"),
        (lambda: theory.bayes_regret(FINITE, 3, runs=1), "runs"),
        (lambda: theory.bayes_regret(MEANS, 3), "Finite"),
        (lambda: theory.information_ratio(FINITE, "theta"), "target"),
        (lambda: theory.information_ratio(FINITE, [0, 1]), "one cell label"),
        (lambda: theory.information_ratio(FINITE, [0, 1, np.nan, 1]), r"target\[2\]"),
        (lambda: theory.information_ratio(ma.Finite.from_parameters([[1]])), r"finite\.on"),
        (lambda: theory.compressed_bound(FINITE, "action", 2, construction="x"), "construction"),
        (lambda: theory.two_point_reduction([1, 2], [1, 2], [0.5, 0.6]), "weights sums"),
        (lambda: theory.chained_bound(FINITE, [[0], [1]], 2), "one per action"),
        (lambda: theory.action_partition(FINITE, 0.1), "from_parameters"),
        (lambda: theory.logistic_partition(refutations.cone_problem(), 0.5), "eps must be below"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ma.InputError, match=message):
        call()
