"""One observation's update against brute-force quadrature."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, log_expit

from manyarms.kernels.matching.links import COMPILED_LINKS, link_tilt
from manyarms.kernels.matching.moments import logistic_tilt
from manyarms.models.links import as_link


def exact_moments(log_likelihood, mean, sd, landmarks):
    """Sum over a mesh that is fine near the prior, near each landmark and near the peak."""

    def log_density(score):
        return log_likelihood(score) - ((score - mean) / sd) ** 2 / 2

    fan = np.sinh(np.linspace(-32, 32, 8001)) * sd * 1e-8
    scores = np.concatenate([centre + fan for centre in (mean, *landmarks)])
    with np.errstate(over="ignore"):
        for _ in range(3):
            scores = np.unique(np.append(scores, scores[log_density(scores).argmax()] + fan))
        levels = log_density(scores)
    masses = np.exp(levels - levels.max()) * np.gradient(scores)
    centre = np.average(scores, weights=masses)
    return centre, np.sqrt(np.average((scores - centre) ** 2, weights=masses))


def check(tilt, mean, sd, exact):
    (step, shrink, keep), (exact_mean, exact_sd) = tilt, exact
    assert abs(mean + step * sd**2 - exact_mean) < 2e-4 * exact_sd
    assert sd * np.sqrt(keep) == pytest.approx(exact_sd, rel=2e-4)
    assert 1 - shrink * sd**2 == pytest.approx(keep, abs=1e-12)


@pytest.mark.parametrize("slope", [0.01, 1.0, 3.0, 50.0, 1000.0])
@pytest.mark.parametrize(
    ("reward", "trials"),
    [(1.0, 1.0), (0.0, 1.0), (1.0, 0.01), (0.3, 10.0), (0.005, 1e6), (0.0, 1e6)],
)
def test_logistic_moments(slope, reward, trials):
    def log_likelihood(score):
        odds = slope * score
        return trials * (reward * log_expit(odds) + (1 - reward) * log_expit(-odds))

    for mean, sd in itertools.product([0.0, 0.7, -40.0], [0.02, 1.0, 30.0]):
        exact = exact_moments(log_likelihood, mean, sd, [0])
        check(logistic_tilt(slope, mean, sd**2, reward, trials), mean, sd, exact)


@pytest.mark.parametrize("trials", [1, 2, 7, 16, 40])
def test_moments_after_a_few_trials_under_a_narrow_prior(trials):
    for wins, mean, sd in itertools.product({0, trials // 3, trials}, [-9, 0.5], [0.3, 0.79, 1.2]):

        def log_likelihood(score, wins=wins):
            return wins * log_expit(score) + (trials - wins) * log_expit(-score)

        exact = exact_moments(log_likelihood, mean, sd, [0])
        check(logistic_tilt(1.0, float(mean), sd**2, wins / trials, float(trials)), mean, sd, exact)


@pytest.mark.parametrize("trials", [1.0, 0.5, 7.0])
def test_a_tiny_update_keeps_its_relative_accuracy(trials):
    chance = expit(0.4)
    step, shrink, _ = logistic_tilt(1.0, 0.4, 1e-14, 1.0, trials)
    assert step == pytest.approx(trials * (1 - chance), rel=1e-9)
    assert shrink == pytest.approx(trials * chance * (1 - chance), rel=1e-9)


def test_a_huge_scale_gives_the_half_normal():
    step, _, keep = logistic_tilt(1000.0, 0.0, 1e60, 1.0, 1.0)
    assert (step * 1e30, keep) == pytest.approx((np.sqrt(2 / np.pi), 1 - 2 / np.pi))
    assert logistic_tilt(1.0, 3.0, 0.0, 1.0, 1.0) == (0, 0, 1)


@pytest.mark.parametrize(
    ("link", "reward", "landmark"),
    [
        ("logistic", 0.5, 0),
        ("logistic", 1.1, 0),
        ("exp", 20.0, np.log(20)),
        ("exp", -0.5, 0),
        (np.cbrt, 2.0, 8),
        (lambda score: np.maximum(score, 0), 0.3, 0.3),
    ],
)
@pytest.mark.parametrize("noise", [1e-3, 0.1, 5.0])
def test_link_moments(link, reward, landmark, noise):
    function = as_link(link)
    tilt = link_tilt if isinstance(link, str) else link_tilt.py_func
    setting = (COMPILED_LINKS.get(link, function), 2 * noise)
    for mean, sd in itertools.product([0.0, 2.0, -6.0], [0.05, 1.0, 30.0]):
        exact = exact_moments(
            lambda score: -(((function(score) - reward) / noise) ** 2) / 2, mean, sd, [0, landmark]
        )
        check(tilt(setting, mean, sd**2, reward, 4.0), mean, sd, exact)


def test_a_weak_look_through_a_link_leaves_no_quadrature_error_to_add_up():
    step, shrink, _ = link_tilt.py_func((as_link("identity"), 1.0), 0.0, 1e-8, 0.5, 1.0)
    assert (step, shrink) == pytest.approx((0.5, 1), rel=1e-4)
