"""The mathematics of the posterior on factors, against slow and obvious references."""

import numpy as np
import pytest
from manyarms.models.adaptive.columns import Columns, is_factorial
from manyarms.models.adaptive.effects import Effects
from manyarms.models.adaptive.tally import Tally
from manyarms.models.adaptive.targets import targets_of
from manyarms.models.adaptive.warp import Warp

import manyarms as ma
from manyarms.models.adaptive import solvers, tally
from manyarms.models.adaptive.solvers import Exact, Features, Iterative
from manyarms.protocols import Observations, Plan, Rows, Schema, Stream


def schema_of(rows):
    names = tuple("n" * rows.numbers.shape[1]), tuple("c" * rows.codes.shape[1])
    return Schema(
        len(rows), *names, tuple((rows.codes.max(axis=0) + 1).tolist()), lambda: rows, True
    )


def problem(categories=3, stepped=1, wide=8, size=60):
    rng = np.random.default_rng(0)
    numbers = np.hstack([rng.integers(4, size=(size, stepped)), rng.normal(size=(size, wide))])
    rows = Rows(numbers, rng.integers(3, size=(size, categories), dtype=np.int32), np.arange(size))
    rewards = rows.codes.prod(axis=1) + rng.normal(size=size)
    results = Tally.empty(stepped + wide, categories).plus(
        Observations(rows, rewards, np.ones(size))
    )
    columns, targets = Columns(schema_of(rows)), targets_of(results, False)
    recoded = columns.recode(results.rows)
    return Effects(columns, recoded, targets), recoded, targets


def test_the_kernel_is_the_covariance_of_the_tables():
    effects, rows, _ = problem()
    root = effects.root(np.eye(effects.dim + effects.terms.size))
    features = Features(effects.terms, rows).scores(root)
    covariance = effects.covariance(rows, rows)
    np.testing.assert_allclose(covariance, features @ features.T, atol=1e-10)
    np.testing.assert_allclose(covariance.diagonal(), effects.variance(rows))


@pytest.mark.parametrize("leading", [(4, 4), (3, 0), (4, 3)])
def test_slopes_match_finite_differences(leading):
    effects, rows, targets = problem()
    effects.paired, effects.tripled = leading

    def evidence(logs):
        inverse, solved, _, _ = effects._slopes(rows, targets, logs)
        return (np.linalg.slogdet(inverse)[1] - solved @ targets.scores) / 2

    logs = np.random.default_rng(1).normal(-1, 0.3, 25)
    _, solved, traces, pulls = effects._slopes(rows, targets, logs)
    numeric = [(evidence(logs + step) - evidence(logs - step)) / 2e-5 for step in np.eye(25) * 1e-5]
    np.testing.assert_allclose((pulls @ solved - traces) / 2, numeric, atol=1e-3)


def test_both_solvers_find_the_closed_form_mean(monkeypatch):
    monkeypatch.setattr(solvers, "_TOLERANCE", 1e-18)
    monkeypatch.setattr(solvers, "_MOST_ITERATIONS", 500)
    effects, rows, targets = problem(size=150)
    errors, prior = np.linspace(0.1, 1, 150), effects.covariance(rows, rows)
    expected = prior @ np.linalg.solve(prior + np.diag(errors), targets.scores)
    for kind in (Exact, Iterative):
        solution = kind(effects, rows, targets.scores, errors)
        scores = Features(effects.terms, rows).scores(solution.mean)[:, 0]
        np.testing.assert_allclose([scores, solution.fitted], [expected] * 2, atol=1e-6)


def test_draws_have_the_closed_form_variance():
    effects, rows, targets = problem(categories=1)
    errors, prior, n = np.full(60, 0.3), effects.covariance(rows, rows), 4000
    expected = (prior - prior @ np.linalg.solve(prior + np.diag(errors), prior)).diagonal()
    solution = Exact(effects, rows, targets.scores, errors)
    np.testing.assert_allclose(solution.variance(rows), expected)

    def worst_error():
        draws = Features(effects.coarse, rows).scores(solution.deviations(Stream(1, 0), n))
        return np.abs((draws**2).mean(axis=1) / expected - 1).max() / np.sqrt(2 / n)

    assert worst_error() < 4.5
    solution._error_sd = solution._error_sd / 2  # planted bug
    assert worst_error() > 4.5


def test_a_tally_is_exact_in_any_batches_and_stays_bounded(monkeypatch):
    rng = np.random.default_rng(0)
    index, noise = rng.integers(5, size=200), rng.normal(size=200)
    rows = Rows(np.empty((200, 0)), index[:, None].astype(np.int32), index)
    results, total = Observations(rows, 1e9 + noise, np.ones(200)), Tally.empty(0, 1)
    for part in np.split(np.arange(200), [1, 50]):
        total = total.plus(results[part])
    for row, mean, scatter in zip(total.rows.index, total.mean, total.scatter, strict=True):
        own = noise[index == row]
        assert (mean - 1e9, scatter) == pytest.approx((own.mean(), own.var() * len(own)), abs=1e-4)
    monkeypatch.setattr(tally, "_MOST_ROWS", 2000)
    rows = Rows(np.empty((5000, 0)), np.zeros((5000, 1), np.int32), np.arange(5, 5005))
    total = total.plus(Observations(rows, np.arange(5000.0), np.ones(5000)))
    assert len(total) == 2000
    assert {0, 1, 2, 3, 4, 5004} <= set(total.rows.index.tolist())


@pytest.mark.parametrize("blur", [0.0, 1e-6, 0.3, 100.0])
def test_a_warp_rises_and_is_undone(blur):
    rewards = np.maximum(np.random.default_rng(0).standard_cauchy(500), 0)
    warp, points = Warp.normal_scores(rewards, blur), np.linspace(-10, 2 * rewards.max(), 300)
    assert (np.diff(warp.forward(points)) > 0).all()
    np.testing.assert_allclose(warp.inverse(warp.forward(points)), points, atol=1e-6)


def test_numeric_columns_are_factors_when_their_values_repeat():
    rng, none = np.random.default_rng(0), np.empty((200, 0), np.int32)
    cases = [(rng.integers(2, size=(200, 13)), True), (rng.integers(2, size=(200, 99)), False)]
    for numbers, factorial in [*cases, (rng.normal(size=(200, 2)), False)]:
        assert is_factorial(schema_of(Rows(numbers * 1.0, none, np.arange(200)))) == factorial


def test_draws_of_one_call_follow_the_law_of_single_draws():
    rng = np.random.default_rng(0)
    codes = np.indices((5, 6), np.int32).reshape(2, -1).T
    rows = Rows(np.empty((30, 0)), codes, np.arange(30))
    posterior = ma.Adaptive().start(schema_of(rows), Plan())
    tried = rng.integers(16, size=30)
    posterior.update(Observations(rows[tried], rng.normal(tried / 2), np.ones(30)))
    together = posterior.draw(Stream(1, 0), 1500, None).top(rows, 1).index[:, 0]
    alone = [posterior.draw(Stream(2, i), 1, None).top(rows, 1).index[0, 0] for i in range(1500)]

    def gap(first, second):
        a, b = np.bincount(first, minlength=30), np.bincount(second, minlength=30)
        return (np.abs(a - b) / np.sqrt(a + b + 1)).max()

    assert gap(together, alone) < 4
    assert gap(together[:750], together[750:]) < 4
    assert gap(*np.split(np.sort(together), 2)) > 4  # planted bug: draws in order
