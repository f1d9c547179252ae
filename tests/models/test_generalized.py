"""Logistic and Generalized against exact posteriors."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, log_expit

import manyarms as ma
from benchmarks.posterior_error import Problem, errors, fitted
from manyarms.errors import InputError, LimitError
from manyarms.models import matching
from manyarms.models.gaussian import sites
from manyarms.models.links import as_link


def learnt(model, rows, rewards, *, jointly=True, trials=None):
    bandit = ma.Bandit(ma.Box(np.full(rows.shape[1], -1e9), 1e9), model, seed=0)
    if jointly:
        bandit.observe_many(rows, rewards, trials=trials)
    else:
        for row, reward in zip(rows, rewards, strict=True):
            bandit.observe(row, reward)
    mean, root = bandit.engine.learner.posterior.moments()
    return mean, root.T @ root


def label(model):
    """Without a function's address, which differs between test workers."""
    return repr(model).split(" at 0x")[0]


def softplus(score):
    return np.logaddexp(0, score)


MODELS = [
    ma.Logistic(1.0, 3.0),
    ma.Logistic(1.0, 1000.0),
    ma.Generalized("exp", 1.0, 0.5),
    ma.Generalized("logistic", 1.0, 0.1),
    ma.Generalized(softplus, 1.0, 0.3),
]


@pytest.mark.parametrize("model", MODELS, ids=label)
@pytest.mark.parametrize("dim", [2, 6])
def test_a_batch_is_close_to_the_exact_posterior(model, dim):
    problem = Problem.drawn(model, dim, 60, seed=dim)
    exact, steep = problem.exact(), getattr(model, "slope", 0) > 100
    shift, stretch = errors(learnt(model, problem.rows, problem.rewards), exact)
    assert shift < (0.25 if steep else 0.1)
    assert stretch < (0.45 if steep else 0.2)
    assert max(errors(learnt(model, problem.rows[:20], problem.rewards[:20]), exact)) > 0.45


@pytest.mark.parametrize("model", MODELS[:1] + MODELS[2:], ids=label)
def test_row_by_row_is_close_to_the_exact_posterior(model):
    problem = Problem.drawn(model, 2, 200, seed=1)
    shift, stretch = errors(
        learnt(model, problem.rows, problem.rewards, jointly=False), problem.exact()
    )
    assert shift < 0.5
    assert stretch < 0.3


@pytest.mark.parametrize("model", MODELS, ids=label)
@pytest.mark.parametrize("count", [200, 20_000])
def test_a_batch_does_not_depend_on_row_order(model, count):
    problem = Problem.drawn(model, 4, count, seed=2)
    order = np.argsort(problem.rewards + 1e-3 * problem.rows[:, 0])
    fits = [learnt(model, problem.rows[o], problem.rewards[o]) for o in (slice(None), order)]
    assert max(errors(*fits)) < 0.02


def never_refit(monkeypatch):
    """The planted bug: each result is learnt once, in the light of the earlier ones alone."""
    new_sites = sites.new_sites
    monkeypatch.setattr(sites, "new_sites", lambda *shape, **_: new_sites(*shape, independent=True))


@pytest.mark.parametrize(
    ("slope", "dim", "count", "half_life"),
    [
        (50, 4, 100, None),
        (50, 10, 100, None),
        (1000, 6, 100, None),
        (50, 4, 900, None),
        (50, 10, 200, 60),
    ],
)
def test_row_by_row_stays_close_at_a_steep_slope(monkeypatch, slope, dim, count, half_life):
    model = ma.Logistic(1.0, slope)
    problems = [Problem.drawn(model, dim, count, seed, half_life) for seed in range(20, 23)]
    references = [(problem, problem.exact()) for problem in problems]
    assert max(errors(fitted(problem, 1), exact)[0] for problem, exact in references) < 0.5
    never_refit(monkeypatch)
    assert max(errors(fitted(problem, 1), exact)[0] for problem, exact in references) > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_a_long_run_of_successes_stays_close(seed):
    rng, model = np.random.default_rng(seed), ma.Logistic(1.0, 50.0)
    bandit, theta = ma.Bandit(ma.Ball(2), model, seed=seed), rng.standard_normal(2)
    rows, rewards = np.empty((1000, 2)), np.empty(1000)
    for step in range(1000):
        rows[step] = bandit.choose()
        rewards[step] = rng.random() < expit(50 * rows[step] @ theta)
        bandit.observe(rows[step], rewards[step])
    fit = bandit.engine.learner.posterior.ellipsoid()
    assert errors(fit, Problem(model, rows, rewards).exact())[0] < 0.5


@pytest.mark.parametrize("batch", [1, 5, 40])
def test_results_sorted_by_reward_stay_close_in_batches_of_any_size(batch):
    problem = Problem.drawn(ma.Logistic(1.0, 50.0), 3, 400, seed=2)
    order = np.argsort(problem.rewards)
    problem = problem._replace(rows=problem.rows[order], rewards=problem.rewards[order])
    assert errors(fitted(problem, batch), problem.exact())[0] < 0.5


@pytest.mark.parametrize("space", [ma.Catalogue(["a", "b"]), ma.Catalogue(np.eye(2))], ids=repr)
def test_repeats_of_an_action_are_fitted_as_a_count(space):
    single, counted = (ma.Bandit(space, ma.Logistic(1.0, 50.0)) for _ in range(2))
    (action,) = space.decode(np.array([0]))
    for reward in [1] * 200 + [0] * 100:
        single.observe(action, reward)
    counted.observe(action, 200, trials=300)
    exact = counted.predict([action], level=0.68).row(0, named=True)
    sd = (exact["high"] - exact["low"]) / 2
    assert single.predict([action])["mean"][0] == pytest.approx(exact["mean"], abs=0.5 * sd)


def test_a_new_category_keeps_the_earlier_results_open_to_refits():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"kind": [*"ab" * 20, *"abc" * 20], "size": rng.normal(size=100)})
    rewards = 1.0 * (frame["size"] > 0.3).to_numpy()
    grown, whole = (ma.Bandit(ma.Catalogue(f), ma.Logistic(1.0, 50.0)) for f in (frame[:40], frame))
    for row in range(100):
        if row == 40:
            grown.add(frame[40:])
        grown.observe(row, rewards[row])
    whole.observe_many(np.arange(100), rewards)
    fits = [bandit.engine.learner.posterior.moments() for bandit in (grown, whole)]
    assert errors(*[(mean, root.T @ root) for mean, root in fits])[0] < 0.25


@pytest.mark.parametrize("names", [False, True])
@pytest.mark.parametrize("half_life", [None, 500])
def test_the_kept_results_are_bounded_and_restored(names, half_life):
    space = ma.Catalogue(["a"] if names else np.eye(2))
    bandit, twin = (
        ma.Bandit(space, ma.Logistic(1.0, 50.0), seed=0, half_life=half_life) for _ in "ab"
    )

    def play(player, count):
        for x in np.random.default_rng(count).normal(size=count):
            player.observe(player.choose(context=[x]), x > 0.2, context=[x])
        return sum(array.nbytes for array in player.state().values())

    full = play(bandit, 700)
    twin.restore(bandit.state())
    assert play(bandit, 100) == play(twin, 100) == full
    np.testing.assert_equal(
        twin.engine.learner.posterior.state(), bandit.engine.learner.posterior.state()
    )


@pytest.mark.parametrize("model", [MODELS[0], MODELS[2]], ids=label)
def test_the_fit_at_the_mode_agrees_with_expectation_propagation(model, monkeypatch):
    problem = Problem.drawn(model, 3, 20_000, seed=3)
    with monkeypatch.context() as patch:
        patch.setattr(matching.MomentMatching, "sweep", None)
        at_mode = learnt(model, problem.rows, problem.rewards)
    monkeypatch.setattr(matching, "fit_at_mode", lambda *_: None)
    assert max(errors(at_mode, learnt(model, problem.rows, problem.rewards))) < 0.05


def test_a_rare_column_in_a_large_batch_is_not_left_at_its_mode():
    rows, rewards = np.zeros((5000, 2)), np.arange(5000) % 2
    rows[2:, 0], rows[1, 1] = 1, 1
    mean, _ = learnt(ma.Logistic(1.0, 1000.0), rows, rewards)
    assert mean[1] == pytest.approx(np.sqrt(2 / np.pi), abs=1e-3)


def test_counts_give_the_exact_moments_of_all_their_trials():
    scores = np.linspace(-5.5, -5.1, 4001)
    levels = 5000 * log_expit(scores) + 995_000 * log_expit(-scores) - scores**2 / 2
    masses = np.exp(levels - levels.max())
    mean, covariance = learnt(ma.Logistic(), np.ones((1, 1)), [5000], trials=[1_000_000])
    assert mean[0] == pytest.approx(np.average(scores, weights=masses), abs=1e-7)
    assert covariance[0, 0] == pytest.approx(np.cov(scores, aweights=masses, ddof=0), rel=1e-5)


def test_duplicate_and_badly_scaled_columns_stay_right():
    rng = np.random.default_rng(4)
    row, rewards = np.array([1e6, 1e6, 1e-6, 0]), 1.0 * (rng.random(20_000) < 0.3)
    for jointly in (True, False):
        mean, covariance = learnt(
            ma.Logistic(), np.tile(row, (20_000, 1)), rewards, jointly=jointly
        )
        assert expit(row @ mean) == pytest.approx(rewards.mean(), abs=0.005)
        assert np.diag(covariance) == pytest.approx([0.5, 0.5, 1, 1], rel=1e-3)


def test_named_and_own_links_agree():
    problem = Problem.drawn(MODELS[2], 3, 20, seed=5)
    named = learnt(MODELS[2], problem.rows, problem.rewards)
    assert max(errors(named, learnt(ma.Generalized(np.exp, 1.0, 0.5), *problem[1:3]))) < 1e-6
    linear = learnt(ma.Linear(1.0, 0.5), *problem[1:3])
    for link in ("identity", np.positive):
        assert max(errors(learnt(ma.Generalized(link, 1.0, 0.5), *problem[1:3]), linear)) < 1e-4


@pytest.mark.parametrize("model", MODELS, ids=label)
def test_predictions_are_the_mean_reward(model):
    likelihood, nodes = model.likelihood(), np.linspace(-12, 12, 200_001)
    means, sds = np.array([0.3, -1.0, 0.2, 0.001]), np.array([0.0, 0.4, 2.0, 0.002])
    rewards = likelihood.to_reward(means[:, None] + sds[:, None] * nodes)
    wanted = np.average(rewards, axis=1, weights=np.exp(-(nodes**2) / 2))
    assert likelihood.mean_reward(means, sds) == pytest.approx(wanted, rel=1e-4, abs=1e-6)


def test_a_logistic_bandit_with_forgetting_recovers():
    def late_share_of_best(half_life):
        rng = np.random.default_rng(0)
        bandit = ma.Bandit(ma.Catalogue(np.eye(2)), ma.Logistic(2.0), seed=0, half_life=half_life)
        bandit.observe_many(np.arange(4000) % 2, rng.random(4000) < np.tile([0.9, 0.3], 2000))
        choices = []
        for _ in range(800):
            choices.append(bandit.choose())
            bandit.observe(choices[-1], rng.random() < (0.1, 0.7)[choices[-1]])
        return np.mean(choices[-200:])

    assert late_share_of_best(None) < 0.2
    assert late_share_of_best(100) > 0.8


@pytest.mark.parametrize("reward", [0.5, 2, -1, np.nan])
def test_a_logistic_reward_must_be_0_or_1(reward):
    with pytest.raises(InputError, match="reward"):
        ma.Bandit(ma.Ball(2), ma.Logistic()).observe([1, 0], reward)


@pytest.mark.parametrize(
    ("model", "reward", "words"),
    [
        (ma.Generalized("logistic", 1.0, 1e-100), 1e100, "overflow"),
        (ma.Generalized(lambda score: np.where(score < 20, score, np.nan), 5.0), 1.0, "NaN"),
    ],
)
def test_an_impossible_update_changes_nothing(model, reward, words):
    bandit, twin = (ma.Bandit(ma.Ball(2), model, seed=0) for _ in range(2))
    with pytest.raises(InputError, match=words):
        bandit.observe(np.array([1.0, 0]), reward)
    with pytest.raises(InputError, match=words):
        bandit.observe_many(np.tile([1.0, 0], (40, 1)), np.full(40, reward))
    assert np.array_equal(bandit.choose(), twin.choose())


@pytest.mark.parametrize(
    ("link", "words"),
    [
        ("probit", "one of"),
        (np.sin, "falls"),
        (np.log, "NaN"),
        (np.zeros_like, "constant"),
        (np.sum, "shape"),
        (lambda score: max(score, 0), "vectorize"),
    ],
)
def test_bad_links_are_refused(link, words):
    with pytest.raises(InputError, match=words):
        as_link(link)


def test_bad_slopes_are_refused():
    with pytest.raises(LimitError, match="slope"):
        ma.Logistic(slope=1001)
    with pytest.raises(InputError, match="slope"):
        ma.Logistic(slope=-1)
