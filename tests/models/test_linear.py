from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import manyarms as ma
from manyarms.kernels import gaussian
from manyarms.protocols import Stream

ALPHA = 1e-4


def posterior(bandit):
    return bandit.engine.learner.posterior


def moments(bandit):
    mean, root = posterior(bandit).moments()
    return mean, root.T @ root


def closed_form(matrix, rewards, noise_variance, mean, covariance):
    """Function-space conditioning, which also takes a singular prior."""
    gram = matrix @ covariance @ matrix.T + np.diag(noise_variance * np.ones(len(matrix)))
    gain = np.linalg.solve(gram, matrix @ covariance).T
    return mean + gain @ (rewards - matrix @ mean), covariance - gain @ matrix @ covariance


@given(
    st.integers(1, 11),
    st.integers(0, 2),
    st.sampled_from([1, 7, 1100]),
    st.booleans(),
    st.integers(0, 99),
)
def test_posterior_is_the_closed_form(dim, context, count, singular, seed):
    rng, size = np.random.default_rng(seed), dim * (1 + context)
    numbers, root = rng.standard_normal((9, dim)), rng.standard_normal((size, size - singular))
    mean, covariance = rng.standard_normal(size), root @ root.T
    actions, rewards = rng.integers(9, size=count), rng.standard_normal(count)
    contexts = rng.standard_normal((count, context))
    model = ma.Linear(noise_sd=0.7, prior_mean=mean, prior_cov=covariance)
    singly, together = (ma.Bandit(ma.Catalogue(numbers), model) for _ in range(2))
    for action, reward, row in zip(actions, rewards, contexts, strict=True):
        singly.observe(action, reward, context=row if context else None)
    together.observe_many(actions, rewards, contexts=contexts if context else None)
    matrix = np.hstack(
        [numbers[actions] * column[:, None] for column in (np.ones(count), *contexts.T)]
    )
    for bandit in (singly, together):
        for found, wanted in zip(
            moments(bandit), closed_form(matrix, rewards, 0.49, mean, covariance), strict=True
        ):
            np.testing.assert_allclose(found, wanted, atol=1e-8)


def test_a_long_log_equals_its_rows_given_outright():
    rng = np.random.default_rng(0)
    numbers, actions = rng.standard_normal((50, 30), np.float32), rng.integers(50, size=40_000)
    rewards, trials = rng.standard_normal(40_000), rng.integers(1, 4, 40_000)
    bandit = ma.Bandit(ma.Catalogue(numbers), ma.Linear(1, 1))
    bandit.observe_many(actions, rewards, trials=trials)
    rows = numbers[actions].astype(float)
    covariance = np.linalg.inv(np.eye(30) + rows.T * trials @ rows)
    for found, wanted in zip(
        moments(bandit), (covariance @ rows.T @ rewards, covariance), strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-12)


def draws_fit(draws, mean, covariance):
    """Whitened, they must be independent standard normals."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    count, dim = draws.shape
    scatter = white @ white.T / count - np.eye(dim)
    statistic = count * ((white.mean(axis=1) ** 2).sum() + (scatter**2).sum() / 2)
    return stats.chi2.sf(statistic, dim * (dim + 3) / 2) > ALPHA


def test_draws_match_the_closed_form():
    rng = np.random.default_rng(0)
    numbers, rewards = rng.standard_normal((6, 5)) + 1, rng.standard_normal(6)
    bandit = ma.Bandit(ma.Catalogue(numbers), ma.Linear(2, 0.5))
    bandit.observe_many(range(6), rewards)
    wanted = closed_form(numbers, rewards, 0.25, np.zeros(5), 4 * np.eye(5))
    belief = posterior(bandit)
    assert draws_fit(belief.draw(Stream(1, 0), 20_000, None).matrix, *wanted)
    mean, root = belief.moments()
    belief.array = gaussian.new_belief(mean, root.T)  # planted bug: the root's transpose
    assert not draws_fit(belief.draw(Stream(1, 0), 20_000, None).matrix, *wanted)


@pytest.mark.parametrize(("in_batches", "error"), [(True, 1e-3), (False, 0.1)])
def test_ten_million_updates_of_one_row_with_wild_columns(in_batches, error):
    """One at a time, the last updates are below float64's resolution, and the belief stays wide."""
    row, count = np.array([1e-6, 1e-3, 1.0, 1.0, 1e3, 1e6, 1e6, 0.0]), 10**6
    bandit = ma.Bandit(ma.Catalogue(row[None]), ma.Linear(1, 1))
    rewards, rows = np.full(count, 3.0), np.tile(row, (count, 1))
    for _ in range(10):
        if in_batches:
            bandit.observe_many(np.zeros(count, int), rewards)
        else:
            gaussian.update_each(posterior(bandit).array, rows, rewards, np.ones(count), 1.0)
    mean, root = posterior(bandit).moments()
    exact = [
        sum(Fraction(r) * Fraction(x) for r, x in zip(line, row, strict=True)) for line in root
    ]
    assert np.hypot.reduce(np.array(exact, float)) == pytest.approx(10**-3.5, rel=error)
    assert mean @ row == pytest.approx(3, abs=1e-5)
    unseen = np.eye(8) - np.outer(row, row) / (row @ row)
    np.testing.assert_allclose(root.T @ root, unseen, atol=error / 1000)
    assert np.isfinite(posterior(bandit).draw(Stream(0, 0), 100, None).matrix).all()


def test_an_overflow_leaves_no_half_update():
    bandit = ma.Bandit(ma.Catalogue([[1.0, 0], [0, 1e100]]), ma.Linear(1e100, 1))
    with pytest.raises(ValueError, match="overflowed"):
        bandit.observe_many([0, 1], [1.0, 1.0])
    assert moments(bandit)[0].tolist() == [0, 0]


@pytest.mark.parametrize("space", [ma.Catalogue(np.eye(2)), ma.Catalogue([0, 1])])
def test_old_data_fades_towards_the_prior_and_never_past_it(space):
    def sd(bandit):
        return (
            bandit.predict([0], level=0.6827).select(high="high")[0, 0]
            - bandit.predict([0])["mean"][0]
        )

    bandit = ma.Bandit(space, ma.Linear(2, 1, prior_mean=5), half_life=10)
    bandit.observe(0, 1.0, trials=100)
    bandit.observe_many([1] * 10, np.zeros(10))
    assert sd(bandit) == pytest.approx((50 + 1 / 4) ** -0.5, rel=1e-3)
    assert bandit.predict([0])["mean"][0] == pytest.approx((0.5 + 5 / 4) / (50 + 1 / 4))
    for _ in range(3):
        bandit.observe_many([1] * 10**4, np.zeros(10**4))
    assert sd(bandit) == pytest.approx(2, rel=1e-3)
    assert bandit.predict([0])["mean"][0] == pytest.approx(5)


def test_categories_and_names_equal_their_one_hot_rows():
    names, contexts = [*"abca"], [[0.5], [1], [-2], [3]]
    sources = ["a", "b", "c"], {"kind": [*"abc"]}, np.eye(3)
    frames = []
    for source in sources:
        bandit = ma.Bandit(
            ma.Catalogue(source, features=["kind"] if isinstance(source, dict) else None),
            ma.Linear(2, 1),
        )
        labels = source if isinstance(source, list) else [0, 1, 2]
        bandit.observe_many(
            [labels["abc".index(n)] for n in names], [1, 2, 3, 4], contexts=contexts
        )
        frames.append(bandit.predict(labels, context=[0.3]).drop("action"))
    np.testing.assert_allclose(frames[0], frames[2])
    np.testing.assert_allclose(frames[1], frames[2])


def test_named_arms_take_memory_in_proportion():
    bandit = ma.Bandit(ma.Catalogue([f"arm {i}" for i in range(200_000)]), ma.Linear(1, 1))
    bandit.observe(bandit.choose(), 1.0)
    assert sum(array.nbytes for array in bandit.state().values()) < 20 * 200_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior_sd": 0}, "prior_sd"),
        ({"noise_sd": -1}, "noise_sd"),
        ({"noise_sd": float("nan")}, "noise_sd"),
        ({"prior_mean": [1, 2, 3]}, "for 3 parameters, but the model has 2"),
        ({"prior_mean": [1, 2, 3, 4]}, "context of length 1"),
        ({"prior_cov": [[1, 2], [2, 1]]}, "semi-definite"),
        ({"prior_cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"prior_cov": np.ones((2, 3))}, "square"),
        ({"prior_cov": np.eye(2), "prior_sd": 2}, "not both"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ma.Bandit(ma.Catalogue(np.eye(2)), ma.Linear(**settings)).choose()
