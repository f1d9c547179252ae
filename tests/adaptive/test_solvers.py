"""The shared effects' prior, evidence and solvers, against slow and obvious references."""

from dataclasses import replace

import numpy as np
import pytest

import manyarms as ma
from manyarms.features.columns import Columns
from manyarms.features.contexts import ContextFeatures, common_levels
from manyarms.features.matern import WAVES, matern
from manyarms.features.scale import Scale
from manyarms.models.adaptive import solvers
from manyarms.models.adaptive.basis import Basis
from manyarms.models.adaptive.context_fit import JointFit, RewardShape
from manyarms.models.adaptive.factors import Factors
from manyarms.models.adaptive.linalg import cholesky, whitener
from manyarms.models.adaptive.prior import Prior, PriorTerms
from manyarms.models.adaptive.solvers import Dense, Dual, Problem, Sparse
from manyarms.protocols import Contexts, Observations, Plan, Rows, Schema, Stream

# Categories, stepped columns and continuous ones.
SHAPES = {"factors": (3, 1, 0), "numbers": (0, 0, 3), "mixed": (2, 1, 2)}
shapes = pytest.mark.parametrize("shape", SHAPES)
TRIED = 50


def schema_of(rows):
    names = tuple("n" * rows.numbers.shape[1]), tuple("c" * rows.codes.shape[1])
    return Schema(len(rows), *names, tuple((rows.codes.max(0) + 1).tolist()), lambda: rows, True)


def case(shape, size=80):
    """A prior with uneven variances, all the rows, and a problem on the first of them."""
    rng, (categories, stepped, wide) = np.random.default_rng(0), SHAPES[shape]
    numbers = np.hstack([rng.integers(4, size=(size, stepped)), rng.normal(size=(size, wide))])
    rows = Rows(numbers, rng.integers(3, size=(size, categories), dtype=np.int32), np.arange(size))
    targets, columns = rng.normal(size=size), Columns.of(schema_of(rows))
    terms = PriorTerms.all_of(Factors.choose(columns, columns.codes(rows), targets))
    prior = Prior(terms, rng.normal(terms.guess[0], 0.5))
    return prior, rows, Problem(rows, targets, np.linspace(0.1, 1, size))[:TRIED]


def closed_form(prior, rows, problem):
    """The mean and covariance of the scores of `rows`, which begin with the problem's."""
    every = prior.covariance(prior.encode(rows), prior.encode(rows))
    gain = np.linalg.solve(every[:TRIED, :TRIED] + np.diag(problem.errors), every[:TRIED]).T
    return gain @ problem.targets, every - gain @ every[:TRIED]


def solved(kind, prior, problem):
    """With a knot at every row of the problem, the solvers on weights leave nothing out."""
    places = prior.encode(problem.rows).positions * prior.stretch
    basis = Basis(prior, places if prior.terms.curved else places[:0])
    if kind is Dual:
        return Dual(Basis(prior), problem)
    return Dense.of(basis, problem) if kind is Dense else Sparse(basis, problem)


def check_slopes(model, logs, targets):
    def evidence(at):
        covariance = model(at)[0]
        fit = targets @ np.linalg.solve(covariance, targets)
        return -(np.linalg.slogdet(covariance)[1] + fit) / 2

    covariance, slopes = model(logs)
    inverse = np.linalg.inv(covariance)
    traces, pulls = slopes(inverse, coefficients := inverse @ targets)
    steps = 1e-5 * np.eye(len(logs))
    numeric = [(evidence(logs + step) - evidence(logs - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose((pulls @ coefficients - traces) / 2, numeric, atol=1e-4, rtol=1e-5)
    changes = [(model(logs + step)[0] - model(logs - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(pulls, changes @ coefficients, atol=1e-4, rtol=1e-5)


def test_the_correlation_is_the_textbook_one():
    points = np.random.default_rng(0).normal(size=(30, 3)) * np.geomspace(0.01, 30, 30)[:, None]
    reach = 5**0.5 * np.linalg.norm(points[:, None] - points[:20], axis=2)
    expected = (1 + reach + reach**2 / 3) * np.exp(-reach)
    np.testing.assert_allclose(matern(points, points[:20]), expected, atol=1e-9)


@pytest.mark.parametrize("size", [1, 63, 64, 201])
def test_a_whitener_undoes_a_root(size):
    matrix = np.random.default_rng(0).normal(size=(size, 2 * size))
    white = whitener(cholesky(matrix @ matrix.T)) @ matrix
    np.testing.assert_allclose(white @ white.T, np.eye(size), atol=1e-9)


@shapes
def test_the_kernel_is_the_covariance_of_the_weights(shape):
    prior, rows, _ = case(shape)
    basis = solved(Sparse, prior, Problem(rows, *np.ones((2, len(rows))))).basis
    encoded = prior.encode(rows)
    features = basis.design(encoded)[0].scores(basis.root(np.eye(basis.size)))
    covariance = prior.covariance(encoded, encoded)
    np.testing.assert_allclose(covariance, features @ features.T, atol=1e-6)
    np.testing.assert_allclose(covariance.diagonal(), prior.variance(encoded))
    fitted = prior.terms.marginal(encoded, np.zeros((3, len(rows))), prior.logs)[0]
    np.testing.assert_allclose(fitted, covariance, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "leading", "bent"),
    [
        ("factors", (4, 4), False),
        ("factors", (3, 0), False),
        ("factors", (4, 3), False),
        ("numbers", (0, 0), True),
        ("numbers", (0, 0), False),
        ("mixed", (3, 3), True),
    ],
)
def test_the_evidence_has_the_slopes_that_it_claims(shape, leading, bent):
    prior, _, problem = case(shape)
    terms = PriorTerms(replace(prior.factors, paired=leading[0], tripled=leading[1]), bent, True)
    rows, errors = terms.encode(problem.rows), problem.errors ** np.arange(1, 4)[:, None]
    check_slopes(lambda logs: terms.marginal(rows, errors, logs), prior.logs, problem.targets)


@shapes
@pytest.mark.parametrize(("numbers", "categories"), [(2, 0), (0, 2), (1, 1)])
def test_so_has_the_evidence_with_contexts(shape, numbers, categories):
    rng, (prior, rows, problem) = np.random.default_rng(1), case(shape)
    codes = rng.integers(3, size=(TRIED, categories), dtype=np.int32)
    contexts = Contexts(rng.normal(size=(TRIED, numbers)), codes)
    tried = rows[rng.integers(20, size=TRIED)]
    results = Observations(tried, problem.targets, 1 / problem.errors, contexts)
    features = ContextFeatures.linear(Scale.of(contexts.numbers), common_levels(contexts))
    joint = JointFit(results, problem.targets, prior, features, RewardShape(0.5, 0.05))
    logs = rng.normal(joint.variances(None)[0].logs, 0.5)
    check_slopes(joint._marginal, logs, problem.targets)


@shapes
@pytest.mark.parametrize("kind", [Dual, Dense, Sparse])
def test_each_solver_finds_the_closed_form(shape, kind, monkeypatch):
    monkeypatch.setattr(solvers, "_TOLERANCE", 1e-18)
    monkeypatch.setattr(solvers, "_MOST_ITERATIONS", 1000)
    prior, rows, problem = case(shape)
    (mean, covariance), solution = closed_form(prior, rows, problem), solved(kind, prior, problem)
    np.testing.assert_allclose(solution.mean().values(rows)[0], mean, atol=1e-4)
    if kind is not Sparse:
        np.testing.assert_allclose(solution.variance(rows), covariance.diagonal(), atol=1e-4)
    if kind is Dual:
        joint = solution.joint(rows)
        np.testing.assert_allclose(joint.covariance(rows.index[::2]), covariance[::2, ::2], 0, 1e-8)
        np.testing.assert_allclose(joint.variance, covariance.diagonal())
        np.testing.assert_allclose(solution.fitted, mean[:TRIED], atol=1e-8)


@shapes
def test_the_sparse_solver_stops_near_the_dense_one(shape):
    prior, rows, problem = case(shape)
    dense, sparse = (solved(kind, prior, problem) for kind in (Dense, Sparse))
    gaps = (dense.mean().values(rows) - sparse.mean().values(rows))[0]
    assert np.sqrt(np.mean(gaps**2 / dense.variance(rows))) < 0.25
    assert 1 / 3 < np.median(sparse.variance(rows) / dense.variance(rows)) < 3


@shapes
@pytest.mark.parametrize("kind", [Dual, Dense, Sparse])
def test_draws_have_the_mean_and_variance_that_their_solver_claims(shape, kind):
    prior, rows, problem = case(shape)
    solution, n = solved(kind, prior, problem), 4000
    mean, variance = solution.mean().values(rows), solution.variance(rows)

    def error(scale):
        deviates = (
            solution.draw(Stream(1, 0), n, scale, scale).values(rows) - mean
        ) / variance**0.5
        assert np.abs(deviates.mean(axis=0)).max() < 5 / n**0.5
        squares = np.square(deviates).mean(axis=0)
        # Finitely many waves give a curve its variance only on average over the rows.
        return abs(squares.mean() - 1) if prior.terms.curved else np.abs(squares - 1).max()

    tolerance = 4.5 * (2 / n) ** 0.5 + prior.terms.curved * (2 / WAVES) ** 0.5
    assert error(1.0) < tolerance
    assert error(0.8) > tolerance  # planted bug


@shapes
def test_absorbing_changes_is_the_same_as_solving_again(shape):
    prior, rows, problem = case(shape)
    whole = solved(Dense, prior, problem)
    before = replace(problem, targets=problem.targets + 1, errors=3 * problem.errors)
    partial = Dense.of(whole.basis, before[:30])
    before.errors[30:] = 1e300
    changes = np.column_stack([before.targets, before.errors, problem.targets, problem.errors])
    partial.absorb(problem.rows, changes)
    np.testing.assert_allclose(partial.mean().values(rows), whole.mean().values(rows), atol=1e-5)
    np.testing.assert_allclose(partial.variance(rows), whole.variance(rows), atol=1e-5)


@pytest.mark.parametrize("count", [0, 10, 2000])
def test_gradients_on_a_box_match_finite_differences(count):
    rng, sides = np.random.default_rng(0), np.array([1.0, 9.0, 0.0, 1e-3])
    bandit, tried = ma.Bandit(ma.Box(0 * sides, sides), seed=0), rng.random((count, 4))
    bandit.observe_many(tried * sides, rng.normal(np.sin(6 * tried[:, 0]) * tried[:, 1], 0.1))
    drawn = bandit.engine.learner.posterior.draw(Stream(1, 0), 5, None)
    points, nudge = sides * rng.random((5, 1, 4)), 1e-3 * sides * [1, -2, 1, 1]
    for scores in (drawn, -drawn):
        ahead, here, behind = (
            scores.values(Rows.of_points(points[:, 0] + step * nudge)).diagonal()
            for step in (1, 0, -1)
        )
        values, gradients = scores.slopes(points)
        np.testing.assert_allclose(values[:, 0], here, atol=1e-6)
        np.testing.assert_allclose(gradients[:, 0] @ nudge, (ahead - behind) / 2, 0.01, 1e-5)


def test_numeric_columns_are_factors_when_their_values_repeat():
    rng, none = np.random.default_rng(0), np.empty((200, 0), np.int32)
    cases = [(rng.integers(2, size=(200, 13)), 13), (rng.integers(2, size=(200, 99)), 0)]
    for numbers, factors in [*cases, (rng.normal(size=(200, 2)), 0)]:
        columns = Columns.of(schema_of(Rows(numbers * 1.0, none, np.arange(200))))
        assert len(columns.levels) == factors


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
