import math
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import manyarms as ma
from manyarms import theory
from manyarms.errors import LimitError
from manyarms.theory import metrics, refutations

seeds = st.integers(0, 10**6)


def random_points(seed, most):
    """Whole coordinates make exact ties and duplicates."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, most), rng.integers(1, 5)
    return rng.integers(0, 6, shape).astype(float) if seed % 2 else rng.standard_normal(shape)


@given(seeds, st.sampled_from([0, 0.3, 1, 2.5]))
def test_compiled_nets_equal_those_from_a_matrix(seed, eps):
    points = random_points(seed, 120)
    distances = cdist(points, points)
    fast, plain = theory.greedy_net(points, eps), theory.greedy_net(distances, eps, "precomputed")
    np.testing.assert_array_equal(fast.centres, plain.centres)
    np.testing.assert_array_equal(fast.nearest, plain.nearest)
    np.testing.assert_allclose(fast.radii, plain.radii)
    assert distances[fast.centres].min(axis=0).max() <= eps + 1e-9


@given(seeds)
def test_quantisations_are_nested_nets_that_start_at_the_diameter(seed):
    points = random_points(seed, 80)
    distances, nested = cdist(points, points), theory.nested_quantisation(points)
    plain = theory.nested_quantisation(distances, "precomputed")
    np.testing.assert_array_equal(nested.centres, plain.centres)
    if distances.max() > 0:
        assert nested.first_level == math.floor(-math.log2(distances.max())) == plain.first_level
    radii = np.take_along_axis(distances, nested.centres, axis=0).max(axis=1)
    assert (radii <= 2.0 ** -(nested.first_level + np.arange(len(radii))) + 1e-12).all()
    assert radii[-1] == 0 < radii[:-1].min(initial=1)
    for coarse, fine in zip(nested.centres, nested.centres[1:], strict=False):
        np.testing.assert_array_equal(coarse[fine], coarse)


@pytest.mark.parametrize("seed", range(8))
def test_exact_radii_equal_exhaustive_search(seed):
    points = np.unique(random_points(seed, 9), axis=0)
    distances, size = cdist(points, points), len(points)
    best = [
        min(distances[list(some)].min(axis=0).max() for some in combinations(range(size), count))
        for count in range(1, size + 1)
    ]
    np.testing.assert_allclose(theory.covering_radii(points, exact=True), best)
    assert theory.covering_number(points, best[size // 2]) == best.index(best[size // 2]) + 1
    assert theory.entropy_integral(points, exact=True) <= theory.entropy_integral(points) + 1e-12


def test_a_net_that_outlasts_its_trial_is_the_same(monkeypatch):
    points = np.random.default_rng(0).random((2000, 5))
    whole = theory.greedy_net(points, 0.2)
    monkeypatch.setattr(metrics, "_TRIAL_STEPS", 1e4)
    np.testing.assert_array_equal(theory.greedy_net(points, 0.2).centres, whole.centres)


@pytest.mark.parametrize("metric", ["chebyshev", "cityblock", "canberra"])
def test_named_metrics_find_the_diameters_level(metric):
    for seed in range(0, 20, 2):
        points = np.vstack([random_points(seed, 30)] * 2)
        points[0] += 1
        level = math.floor(-math.log2(cdist(points, points, metric).max()))
        assert theory.nested_quantisation(points, metric).first_level == level


def test_a_metric_may_be_named_or_be_a_function_of_anything():
    words = ["cold", "cord", "card", "ward", "warm", "worm"]

    def differing(one, other):
        return sum(a != b for a, b in zip(one, other, strict=True))

    codes = [[ord(letter) for letter in word] for word in words]
    assert theory.greedy_net(words, 2, differing).centres.tolist() == [0, 4]
    assert theory.greedy_net(codes, 0.5, "hamming").centres.tolist() == [0, 4]
    assert theory.covering_number(words, 1, differing) == 2


def test_the_unit_discs_nets_lie_within_lemma_2(sphere):
    rng = np.random.default_rng(0)
    disc = sphere(rng, 20_000, 2) * np.sqrt(rng.random((20_000, 1)))
    for eps in (0.05, 0.3):
        low, high = theory.published.gros_lemma_2(2, eps)
        assert low <= len(theory.greedy_net(disc, eps)) <= high


def test_many_points_need_no_matrix(sphere):
    points = sphere(np.random.default_rng(0), 30_000, 3)
    theory.nested_quantisation(points[:9])
    tracemalloc.start()
    nested = theory.nested_quantisation(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert nested.first_level == -1
    np.testing.assert_array_equal(nested.centres[-1], np.arange(30_000))
    assert peak < 50e6


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_work_past_the_limit_is_refused(monkeypatch, metric):
    points = np.random.default_rng(0).random((3000, 30))
    monkeypatch.setattr(metrics, "DISTANCE_STEPS", 5_000_000)
    with pytest.raises(LimitError, match="3,000 points"):
        theory.greedy_net(points, 0, metric)
    with pytest.raises(LimitError, match="greedy"):
        theory.covering_number(points, 1)


@pytest.mark.parametrize(
    ("points", "metric", "message"),
    [
        ([0, 1, 2], "sqeuclidean", "triangle"),
        ([0, 1, 2], "nearness", "metric"),
        ([0, 1, 2], lambda a, b: a - b, "negative"),
        ([0, 1, 2], lambda a, b: max(a - b, 0), "symmetric"),
        ([0, 1, 2], lambda a, b: 1, "itself"),
        ([0, 1, 2], lambda a, b: math.nan, "metric's answer"),
        ([0, 1, 2], lambda a, b: "far", "metric's answer"),
        ([0, 1], np.eye(2), "precomputed"),
        ([[0, 1], [2, 0]], "precomputed", "symmetric"),
        ([[0, 1, 1], [1, 0, 1]], "precomputed", "square"),
        ([[0, 1, 9], [1, 0, 1], [9, 1, 0]], "precomputed", "triangle"),
        ([[0], [math.nan]], "euclidean", r"points\[1, 0\]"),
        ([], "euclidean", "points"),
    ],
)
def test_a_bad_metric_is_named(points, metric, message):
    with pytest.raises(ma.InputError, match=message):
        theory.greedy_net(points, 0.5, metric)


def test_gaussian_noise_is_smooth_only_when_shared():
    finite = refutations.signs_problem(2.0**-8, 1)
    shared = theory.smoothness(finite, finite.actions, noise="shared")
    assert shared.holds
    assert not shared.holds_as_printed
    independent = theory.smoothness(finite, finite.actions)
    assert not independent.holds
    assert independent.stretch == pytest.approx(math.sqrt(2) * 2**7)


def test_smoothness_finds_the_known_sub_gaussian_scales():
    fair = theory.smoothness(ma.Finite([[0.5, 0.5, 0.5]]), [0, 2, 3])
    assert fair.stretch == pytest.approx(math.sqrt(0.5))
    assert fair.holds_as_printed
    assert fair.worst == (0, 1, 2)
    # With one uniform for both, the difference is Bernoulli(0.01): Kearns and Saul's constant.
    rare = theory.smoothness(ma.Finite([[0.3, 0.31]]), [0, 0.01], noise="shared")
    assert rare.stretch == pytest.approx(math.sqrt(0.98 / (2 * math.log(99))) / 0.01, rel=1e-3)
    assert theory.smoothness(ma.Finite([[0, 1], [1, 0]]), [0, 1e-6]).holds
