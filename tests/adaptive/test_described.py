"""Sparse columns, and levels that are alike, against dense linear algebra."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import manyarms as ma
from manyarms.features import likeness
from manyarms.features.columns import Columns
from manyarms.features.likeness import Likeness
from manyarms.features.sparse import SparseScale
from manyarms.models.adaptive import factors, solvers
from manyarms.models.adaptive.basis import Basis
from manyarms.models.adaptive.factors import Factors
from manyarms.models.adaptive.prior import Prior, PriorTerms
from manyarms.models.adaptive.solvers import Dense, Dual, Problem, Sparse
from manyarms.protocols import Description, Rows, Schema, SparseBlock, Stream


def counts(rng, rows, width, density=0.2):
    filled = rng.random((rows, width)) < density
    return sparse.csr_array(filled * np.sqrt(rng.integers(1, 5, (rows, width)), dtype=np.float32))


@pytest.fixture(params=[512, 4], ids=["exact roots", "thin roots"])
def problem(request, monkeypatch):
    """A prior with two sparse blocks, two described factors and a plain one, and 40 results."""
    monkeypatch.setattr(likeness, "_MOST_EXACT", request.param)
    monkeypatch.setattr(factors, "_FEW_LEVELS", request.param)
    rng = np.random.default_rng(0)
    codes = rng.integers(0, [6, 5, 3], (60, 3)).astype(np.int32)
    rows = Rows(np.empty((60, 0)), codes, np.arange(60), counts(rng, 60, 30))
    described = {
        0: Description(rng.normal(size=(5, 3))),
        1: Description(None, counts(rng, 5, 20, 0.5)),
    }
    schema = Schema(60, (), ("a", "b", "c"), (6, 5, 3), lambda: rows, True)
    blocks = SparseBlock("m", 10), SparseBlock("m", 20)
    columns = Columns.of(replace(schema, sparse=blocks, descriptions=described))
    terms = PriorTerms.all_of(Factors.choose(columns, codes, rng.normal(size=60)))
    prior = Prior(terms, terms.guess[0] + rng.normal(size=terms.guess.shape[1]) / 2)
    return prior, Problem(rows[:40], rng.normal(size=40), rng.uniform(0.1, 0.3, 40)), rows[40:]


def test_the_solvers_agree(problem, monkeypatch):
    monkeypatch.setattr(solvers, "_TOLERANCE", 1e-14)
    monkeypatch.setattr(solvers, "_MOST_ITERATIONS", 400)
    prior, results, new = problem
    dual, dense, iterated = (make(Basis(prior), results) for make in (Dual, Dense.of, Sparse))
    np.testing.assert_allclose(dual.mean().values(results.rows)[0], dual.fitted, atol=1e-5)
    for other in (dense, iterated):
        np.testing.assert_allclose(other.mean().values(new), dual.mean().values(new), atol=1e-4)
    np.testing.assert_allclose(dense.variance(new), dual.variance(new), rtol=1e-4)


def test_draws_have_the_posteriors_variance(problem):
    prior, results, new = problem
    dual, n = Dual(Basis(prior), results), 4000

    def worst_error(scale):
        drawn = dual.draw(Stream(1, 0), n, scale, scale).values(new)
        return np.abs(drawn.var(axis=0) / dual.variance(new) - 1).max() / (2 / n) ** 0.5

    assert worst_error(1.0) < 4 < worst_error(0.9)


def test_slopes_of_the_evidence_match_differences(problem):
    prior, results, _ = problem
    rows, errors = prior.encode(results.rows), np.tile(results.errors, (3, 1))
    covariance, slopes = prior.terms.marginal(rows, errors, prior.logs)
    inverse = np.linalg.inv(covariance)
    traces, pulls = slopes(inverse, solved := inverse @ results.targets)
    for step, trace, pull in zip(1e-6 * np.eye(len(prior.logs)), traces, pulls, strict=True):
        change = (prior.terms.marginal(rows, errors, prior.logs + step)[0] - covariance) / 1e-6
        assert trace == pytest.approx(np.vdot(inverse, change), abs=1e-4)
        np.testing.assert_allclose(pull, change @ solved, atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_thin_root_squares_its_entries(monkeypatch, transposed):
    monkeypatch.setattr(likeness, "_MOST_EXACT", 4)
    rng = np.random.default_rng(0)
    alike = Likeness.of(Description(None, counts(rng, 9, 30)))
    root, blocks = alike.root(0.7), rng.normal(size=(2, 9, 3))
    matrix = root.times(np.eye(9)[None], transposed=False, power=1)[0]
    np.testing.assert_allclose(
        matrix @ matrix.T, 0.7 * alike.among(np.arange(9)) + 0.3 * np.eye(9), atol=1e-9
    )
    squared = (matrix.T if transposed else matrix) ** 2
    np.testing.assert_allclose(root.times(blocks, transposed=transposed, power=2), squared @ blocks)


@pytest.mark.parametrize("width", [40, 40_000])
def test_centred_products_are_those_of_dense_rows(width):
    rng = np.random.default_rng(0)
    matrix, weights = counts(rng, 20, width, 10 / width), rng.random(width)
    rows = SparseScale.of(matrix, [width]).standard(matrix)
    dense = rows.dense()
    assert dense.var(axis=0).sum() == pytest.approx(1)
    np.testing.assert_allclose(
        rows.products(rows[:7], weights), dense * weights @ dense[:7].T, atol=1e-12
    )
    np.testing.assert_allclose(rows.squared.times(weights), dense**2 @ weights, atol=1e-12)


def screened(space, rewards, plates=5, size=40):
    bandit = ma.Bandit(space, once=True, seed=0)
    for _ in range(plates):
        plate = bandit.choose_many(size)
        bandit.observe_many(plate, rewards[plate])
    return bandit, rewards[plate].mean()


def test_a_sparse_column_in_other_units_does_not_drown_the_rest():
    rng = np.random.default_rng(0)
    matrix = counts(rng, 3000, 600, 0.02).toarray()
    rewards = matrix[:, 1:60] @ rng.normal(size=59)
    matrix[:, 0] = 1e6 * rng.random(3000)
    bandit, last = screened(ma.Catalogue(sparse.csr_array(matrix)), rewards)
    assert last > rewards.mean() + rewards.std() / 2
    again = ma.Bandit(ma.Catalogue(sparse.csr_array(matrix)), once=True, seed=0)
    again.restore(bandit.state())
    assert again.choose_many(10) == bandit.choose_many(10)


@pytest.mark.parametrize(("telling", "least", "most"), [(True, 0.8, 1), (False, -0.4, 0.4)])
def test_descriptors_speak_of_untried_levels_only_if_they_bear_on_the_reward(telling, least, most):
    rng = np.random.default_rng(0)
    names, size = np.array([f"ligand {n}" for n in range(120)]), rng.normal(size=120)
    effects = np.sin(size) if telling else rng.normal(size=120)
    table = pl.DataFrame({"ligand": names.repeat(2), "base": ["P", "Q"] * 120})
    levels = {"ligand": pl.DataFrame({"name": names, "size": size, "charge": rng.normal(size=120)})}
    bandit = ma.Bandit(ma.Catalogue(table, levels=levels), seed=0)
    bandit.observe_many(np.arange(120), effects.repeat(2)[:120] + rng.normal(0, 0.1, 120))
    predicted = bandit.predict(np.arange(120, 240, 2))["mean"].to_numpy()
    assert least < np.corrcoef(predicted, effects[60:])[0, 1] < most
    assert (predicted.std() > 0.4 * effects.std()) == telling


def test_a_level_that_only_results_bring_is_described_too():
    def predicted(molecule):
        smiles = ["Cc1ccccc1", "Cc1ccncc1", "CC1CCCCC1", "Cc1ccsc1", "CC1CCOC1"]
        table = pl.DataFrame({"ligand": smiles * 4, "base": np.repeat([*"PQRS"], 5)})
        bandit = ma.Bandit(ma.Catalogue(table), seed=0)
        bandit.observe_many([0, 1, 4, 5, 6, 9], [1, 2, 3, 2, 3, 1])
        bandit.observe_many([{"ligand": molecule, "base": base} for base in "PQ"], [9, 9])
        return bandit.predict([2, 3])["mean"]

    like_ring, like_thiophene = predicted("CCC1CCCCC1"), predicted("CCc1ccsc1")
    assert like_ring[0] > like_thiophene[0]
    assert like_ring[1] < like_thiophene[1]


def test_a_large_plate_takes_one_search(monkeypatch):
    rng = np.random.default_rng(0)
    bandit = ma.Bandit(ma.Catalogue(rng.normal(size=(5000, 3))), once=True, seed=0)
    bandit.observe_many(np.arange(20), rng.normal(size=20))
    searches, top = [], ma.Catalogue.top
    monkeypatch.setattr(ma.Catalogue, "top", lambda *given: searches.append(0) or top(*given))
    assert len({*bandit.choose_many(900), *range(20)}) == 920
    assert len(searches) == 1


def test_a_grid_too_large_to_list_goes_on_trying_new_levels():
    rng, names = np.random.default_rng(0), [f"L{n}" for n in range(400)]
    effects = {factor: dict(zip(names, rng.normal(size=400), strict=True)) for factor in "abc"}
    bandit, seen = ma.Bandit(ma.Grid(dict.fromkeys("abc", names)), once=True, seed=0), set()
    for _ in range(5):
        plate = bandit.choose_many(60)
        bandit.observe_many(plate, [sum(effects[f][it[f]] for f in it) for it in plate])
        new = {level for action in plate for level in action.items()} - seen
        seen |= new
    assert len(new) > 78  # a plan from a shortlist tries 60
