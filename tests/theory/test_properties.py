"""The lemmas and propositions that hold, on random finite problems."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyarms as ma
from manyarms import theory
from manyarms.theory.problem import Problem

seeds = st.integers(0, 10**6)
constructions = st.sampled_from(["resample", "two_point"])
SLACK = 1e-9


def random_cells(finite, seed):
    return np.random.default_rng(seed).integers(0, 3, len(finite.prior))


def regret_over_the_whole_tree(finite, rounds, refresh):
    problem = Problem(finite)
    actions = np.arange(problem.action_count)
    laws, means = problem.laws(actions), problem.means(actions)

    def value(joint, law, done):
        if done == rounds or joint.sum() == 0:
            return 0
        if done % refresh == 0:
            law = np.bincount(problem.best, joint, len(actions)) / joint.sum()
        later = (
            law[action] * value(joint * chances, law, done + 1)
            for action in np.flatnonzero(law)
            for chances in laws[action]
        )
        return joint @ problem.top - law @ means @ joint + sum(later)

    return value(problem.prior, None, 0)


@given(seeds, st.integers(1, 3))
def test_pooled_recursion_equals_the_whole_tree(random_problem, seed, refresh):
    finite, _ = random_problem(seed)
    expected = regret_over_the_whole_tree(finite, 4, refresh)
    assert theory.bayes_regret(finite, 4, refresh) == pytest.approx(expected, abs=SLACK)


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9), st.integers(1, 5)), min_size=1))
def test_two_points_raise_neither_mean(entries):
    x, y, weights = np.array(entries, float).T
    weights /= weights.sum()
    for scale in (1e-20, 1, 1e20):
        first, second, share = theory.two_point_reduction(scale * x, y / scale, weights)
        assert 0 <= share <= 1
        for values in (x, y):
            assert share * values[first] + (1 - share) * values[second] <= weights @ values + SLACK


@given(seeds)
def test_coarser_targets_gain_less(random_problem, seed):
    finite, _ = random_problem(seed)
    for target in ("action", random_cells(finite, seed)):
        gain = theory.information_gain(finite, target)
        assert gain <= min(theory.information_gain(finite), theory.entropy(finite, target)) + SLACK


@given(seeds, constructions)
def test_proposition_2_and_lemmas_2_and_3(random_problem, seed, construction):
    finite, points = random_problem(seed)
    cells = theory.as_partition(finite, random_cells(finite, seed))
    plain = theory.one_round(finite, cells)
    compressed = theory.compressed_round(finite, cells, construction)
    assert plain.regret - compressed.regret <= cells.eps + SLACK
    assert compressed.pinsker_gain - SLACK <= compressed.gain <= plain.gain + SLACK
    rank = points.shape[1 if finite.slope == 0.5 and not finite.binary else 0]
    assert compressed.regret**2 <= np.ptp(finite.rewards) ** 2 * rank / 2 * compressed.gain + SLACK
    if construction == "two_point":
        assert np.bincount(cells.cells, compressed.law > 0).max() <= 2


@given(seeds, constructions, st.integers(1, 5), st.integers(1, 3))
def test_both_papers_bounds_hold(random_problem, seed, construction, rounds, refresh):
    finite, points = random_problem(seed)
    regret = theory.bayes_regret(finite, rounds, refresh) - SLACK
    cells, options = random_cells(finite, seed), {"refresh": refresh, "construction": construction}
    assert regret <= theory.entropy_bound(finite, rounds, cells, refresh=refresh)
    assert regret <= theory.compressed_bound(finite, cells, rounds, **options)
    assert regret <= theory.best_compressed_bound(finite, rounds, **options).value
    chained = theory.chained_bound(finite, points, rounds, construction=construction)
    assert theory.bayes_regret(finite, rounds, 2) - SLACK <= chained


@given(seeds, constructions)
def test_link_regrets_sum_to_the_regret(random_problem, seed, construction):
    finite, points = random_problem(seed)
    links = theory.chain_links(finite, points, construction=construction)
    total = sum(link.regret for link in links)
    assert total == pytest.approx(theory.one_round(finite).regret, abs=SLACK)
    assert (np.diff([link.entropy for link in links]) >= -SLACK).all()


@given(seeds, st.integers(1, 6), st.integers(1, 3))
def test_no_guarantee_is_below_the_exact_regret(random_problem, seed, rounds, refresh):
    finite, points = random_problem(seed)
    regret = theory.bayes_regret(finite, rounds, refresh) - SLACK
    offered = ma.guarantee(ma.Catalogue(points), finite, rounds, refresh)
    table = theory.all_bounds(ma.Catalogue(points), finite, rounds, refresh)
    assert offered.kind == "guarantee"
    assert offered in table
    assert all(regret <= bound.value for bound in table if bound.kind == "guarantee")


@pytest.mark.parametrize("seed", range(12))
def test_guarantees_hold_where_they_beat_the_trivial_bound(seed):
    rng = np.random.default_rng(seed)
    thetas, prior = rng.uniform(0.2, 1, (2, 1)) * [[1], [-1]], rng.dirichlet([2, 2])
    link = {"link": "logistic"} if seed % 2 else {"slope": 0.5, "rewards": (-0.5, 0.5)}
    finite, space = ma.Finite.from_parameters(thetas, prior=prior, **link), ma.Ball(1)
    table = theory.all_bounds(space, finite, 120, 1 + seed % 3)
    regret = theory.bayes_regret(finite.on(space), 120, 1 + seed % 3)
    assert ma.guarantee(space, finite, 120, 1 + seed % 3).name != "trivial"
    assert all(regret <= bound.value for bound in table if bound.kind == "guarantee")


@given(seeds)
def test_the_exact_rate_is_the_least_over_all_labellings(random_problem, seed):
    finite, _ = random_problem(seed)
    kept = finite.prior > 0
    distortion, prior = theory.distortion(finite)[np.ix_(kept, kept)], finite.prior[kept]
    labellings = np.array(list(product(*(range(i + 1) for i in range(len(prior))))))
    together = labellings[:, :, None] == labellings[:, None, :]
    worst, entropies = (together * distortion).max(axis=(1, 2)), -np.log(together @ prior) @ prior
    steps = theory.rate_distortion_curve(finite)
    for eps in np.unique(distortion)[::3]:
        eps = eps * (eps > 1e-90)
        least = entropies[worst <= eps + 1e-12].min()
        assert theory.partition_rate(finite, eps) == pytest.approx(least, abs=1e-8)
        on_curve = min(step.entropy for step in steps if step.eps <= eps + 1e-11)
        assert on_curve == pytest.approx(least, abs=1e-8)
        fitted = theory.partition(finite, eps)
        assert fitted.entropy >= least - 1e-8
        assert theory.as_partition(finite, fitted).eps <= eps + SLACK


@pytest.mark.parametrize("link", ["identity", "logistic", "exp"])
@pytest.mark.parametrize("eps", [0.01, 0.1, 0.4])
def test_the_proofs_partitions_keep_their_promises(sphere, link, eps):
    rng = np.random.default_rng(0)
    thetas = sphere(rng, 1200, 2) * rng.uniform(0.5, 1, (1200, 1))
    finite = ma.Finite.from_parameters(thetas, link, noise_sd=1, actions=sphere(rng, 300, 2))
    slope = {"identity": 1, "logistic": 0.25, "exp": np.e}[link]
    found = [theory.action_partition(finite, eps), theory.joint_partition(finite, eps)]
    assert all(theory.as_partition(finite, cells).eps <= eps for cells in found)
    sizes = [cells.cells.max() + 1 for cells in found]
    assert sizes[0] <= (1 + 4 * slope / eps) ** 2
    assert min(sizes) <= theory.published.cell_count(2, eps, slope).value


@pytest.mark.parametrize("slope", [2, 10, 1e4])
def test_the_logistic_partition_keeps_its_promise_on_both_sides(sphere, slope):
    rng = np.random.default_rng(1)
    actions = (0.3 * sphere(rng, 100, 2) + [0.7, 0]) * 0.99
    thetas = sphere(rng, 1500, 2)
    thetas = thetas[np.abs((thetas @ actions.T).max(axis=1)) > 0.2]
    finite = ma.Finite.from_parameters(thetas, "logistic", slope=slope, actions=actions)
    cells = theory.logistic_partition(finite, 0.05)
    assert theory.as_partition(finite, cells).eps <= 0.05
    assert cells.entropy < theory.entropy(finite, "action")


def test_first_fit_across_blocks_and_its_curve(sphere):
    rng = np.random.default_rng(2)
    finite = ma.Finite.from_parameters(sphere(rng, 900, 3), "logistic", actions=sphere(rng, 99, 3))
    steps = theory.rate_distortion_curve(finite)
    assert steps[0].eps == pytest.approx(0, abs=1e-12)
    assert steps[-1].entropy == 0
    assert not any(step.least for step in steps)
    for step in steps[::6]:
        assert theory.as_partition(finite, step).eps == pytest.approx(step.eps, abs=1e-12)
