"""Catalogues with sparse columns behave as the same columns written out in full."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import manyarms as ma
from manyarms.features import shards
from manyarms.protocols import RowSet, SparseBlock
from manyarms.scores.lookups import Lookups
from manyarms.scores.weights import Weights
from manyarms.spaces import sharded
from manyarms.tables import read_features


def counts(rng, rows, width, density=0.1):
    """Square roots of small counts, as in a fingerprint."""
    return sparse.csr_array(np.sqrt(rng.poisson(density, (rows, width))))


@pytest.mark.parametrize("categories", [False, True])
def test_sparse_columns_beside_others_are_scored(categories):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"dose": rng.normal(size=300), "salt": rng.choice([*"abc"], 300)})
    read = read_features(frame, features=["dose", "salt"] if categories else ["dose"])
    matrix = counts(rng, 300, 40)
    space = ma.Catalogue(replace(read, sparse=matrix, sparse_blocks=(SparseBlock("bits", 40),)))
    theta = rng.normal(size=(5, 44))
    scores = Lookups.main_effects(theta, 41, (3,)) if categories else Weights(theta[:, :41])
    want = theta[:, :41] @ np.hstack([read.numbers, matrix.toarray()]).T
    want += theta[:, 41 + read.codes[:, 0]] if categories else 0
    assert space.schema.sparse_width == 40
    assert np.allclose(scores.values(space.rows(np.arange(300))), want)
    assert np.array_equal(space.top(scores, 3).index, np.argsort(-want)[:, :3])
    assert np.array_equal(space.top(scores, among=[0, 1, 2]).index[:, 0], want[:, :3].argmax(1))


KINDS = ["counts", "real", "ties", "last bits", "wild", "tiny", "huge", "negative", "long", "empty"]


def awkward(rng, kind):
    rows, width = (400, 1500) if kind in ("real", "long") else (int(rng.integers(1, 600)), 60)
    matrix = counts(rng, rows, width, {"long": 0.4, "real": 0.2, "empty": 0.002}.get(kind, 0.1))
    weights = rng.normal(size=(int(rng.choice([1, 2, 33])), width))
    if kind == "real":
        matrix.data = rng.normal(size=matrix.nnz).astype(rng.choice(["f4", "f8"]))
    elif kind == "ties":
        matrix = sparse.csr_array(matrix[rng.integers(min(rows, 5), size=rows)])
        weights = weights.round() * (rng.random((len(weights), 1)) < 0.8)
    elif kind == "last bits":
        matrix.data[:], weights = 1, 1 + weights * 1e-15
    elif kind == "wild":
        weights[:, 0] *= 1e9
        matrix.data[:1] *= 1e4
    elif kind in ("tiny", "huge"):
        size = 1e-160 if kind == "tiny" else 1e99
        matrix, weights = matrix * size, weights * size
    elif kind == "negative":
        weights = -np.abs(weights)
    return matrix, weights


def reference(matrix, weights, k, mask):
    """Each row summed on its own, in the order of its columns."""
    scores = np.zeros((len(weights), matrix.shape[0]))
    for column, values in enumerate(matrix.toarray().astype(float).T):
        scores += weights[:, [column]] * values
    order = np.flatnonzero(mask)[np.argsort(-scores[:, mask], axis=1, kind="stable")][:, :k]
    return np.pad(order, ((0, 0), (0, k - order.shape[1])), constant_values=-1)


def mistakes(kind, seeds):
    wrong = 0
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        matrix, weights = awkward(rng, kind)
        mask = rng.random(matrix.shape[0]) < rng.choice([0.5, 1])
        k, barred = int(rng.choice([1, 7, 700])), rng.integers(len(mask), size=3)
        found = ma.Catalogue(matrix).top(Weights(weights), k, mask, RowSet(barred.tolist()))
        mask[barred] = False
        wrong += not np.array_equal(found.index, reference(matrix, weights, k, mask))
    return wrong


@pytest.mark.parametrize("kind", KINDS)
def test_the_search_is_exact(kind, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 300)
    monkeypatch.setattr(sharded, "_ROWS_A_THREAD", 100)
    assert mistakes(kind, 12) == 0


def test_real_values_are_kept_beside_their_columns():
    matrix, _ = awkward(np.random.default_rng(0), "real")
    assert shards.SparsePack.of(matrix).factors is not None
    assert (ma.Catalogue(matrix).rows(np.arange(400)).sparse != matrix).nnz == 0


def test_common_and_rare_entries_add_up_over_several_blocks():
    rng = np.random.default_rng(0)
    matrix = counts(rng, 1300, 400, 0.9 * rng.random(400) ** 6)
    planes = shards.SparsePack.of(matrix).planes()
    assert len(planes.common) > 100
    assert planes.starts[-1] > 1000
    space, every = ma.Catalogue(matrix), np.ones(1300, np.bool_)
    for weights in [*rng.normal(size=(20, 1, 400)), np.ones((1, 400))]:
        found = space.top(Weights(weights), 5).index
        assert np.array_equal(found, reference(matrix, weights, 5, every))


@pytest.mark.parametrize("draws", [1, 3])
@pytest.mark.parametrize("real", [False, True])
def test_a_bound_that_is_too_tight_is_caught(draws, real, monkeypatch):
    """Every weight of the last row is rounded down by nearly half a unit."""
    full = np.zeros((1000, 1000))
    full[0, 0], full[-1, 1:101] = 1, 1
    if real:
        full[1:-1, 200:300] = np.random.default_rng(0).random((998, 100))
    weights = np.zeros((draws, 1000))
    weights[:, 0], weights[:, 1:101] = 2047, 20.49
    space = ma.Catalogue(sparse.csr_array(full))
    assert (space.top(Weights(weights)).index == 999).all()
    monkeypatch.setattr(sharded.sparse, "ROUNDING", (0.45, 0.45))
    assert (space.top(Weights(weights)).index == 0).all()


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_any_format_stays_sparse(form, dtype):
    full = np.random.default_rng(0).poisson(0.03, (50, 30)).astype(dtype)
    given = sparse.csr_matrix(full).asformat(form)
    space = ma.Catalogue(given)
    assert space.schema.sparse_width == 30
    assert np.array_equal(space.table().to_numpy(), full)
    assert space.argmax(np.arange(30)) == np.argmax(full @ np.arange(30.0))
    assert space.largest_norm() == pytest.approx(np.linalg.norm(full * 1.0, axis=1).max())


def test_repeated_entries_are_summed_in_a_copy():
    given = sparse.coo_array((np.array([200, 200], np.uint8), ([1, 1], [4, 4])), shape=(3, 9))
    space = ma.Catalogue(given)
    given.data[:] = 0
    assert space.rows(np.array([1])).dense()[0, 4] == 400


def test_bad_matrices_are_refused():
    with pytest.raises(ma.InputError, match=r"source\[2, 5\] is nan"):
        ma.Catalogue(sparse.coo_array(([1, np.nan], ([0, 2], [1, 5])), shape=(4, 9)))
    with pytest.raises(ma.InputError, match="real numbers"):
        ma.Catalogue(sparse.eye_array(9, dtype=complex))
    with pytest.raises(ma.InputError, match="sparse columns"):
        ma.Catalogue(sparse.csr_array((2, 10**9)))


def test_far_more_cells_than_the_limit_are_fine_if_they_are_zero():
    matrix = sparse.eye_array(200_000, 1 << 20, k=7, format="csr")
    weights = np.zeros(1 << 20)
    weights[150_007] = 1
    assert ma.Catalogue(matrix).argmax(weights) == 150_000


@pytest.mark.parametrize("model", [ma.Linear(), ma.Logistic()])
@pytest.mark.parametrize("refresh", [1, 4])
def test_a_stated_model_plays_as_on_the_full_matrix(model, refresh, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 64)
    rng = np.random.default_rng(1)
    matrix, more = counts(rng, 120, 25), counts(rng, 20, 25, 0.5)

    def play(form):
        bandit = ma.Bandit(ma.Catalogue(form(matrix)), model, seed=0, refresh=refresh)
        chosen = []
        for turn in range(20):
            chosen += [bandit.choose(), bandit.choose(among=[3, 70, 110])]
            bandit.observe(chosen[-2], turn % 2)
        bandit.add(form(more))
        bandit.edit([5, 100], more[[1, 2]].toarray() * 2)
        bandit.remove([chosen[-2]])
        bandit.observe_many(form(more[:3] * 0.5), [1, 0, 1])
        twin = ma.Bandit(ma.Catalogue(form(matrix)), model, seed=0, refresh=refresh)
        twin.restore(bandit.state())
        chosen += [bandit.choose(candidates=form(more)), *bandit.choose_many(9, distinct=True)]
        assert chosen[-10] == twin.choose(candidates=form(more))
        assert chosen[-9:] == twin.choose_many(9, distinct=True)
        return chosen, bandit.predict([5, 125])["mean"].to_numpy()

    ours, full = play(lambda rows: rows), play(lambda rows: rows.toarray())
    assert ours[0] == full[0]
    assert np.allclose(ours[1], full[1])


@pytest.mark.parametrize("contexts", [None, np.eye(2)])
def test_a_simulation_is_that_of_the_full_matrix(contexts):
    matrix = counts(np.random.default_rng(2), 80, 12)
    ours, full = (
        ma.simulate(
            ma.Catalogue(rows), ma.Linear(), rounds=30, runs=3, seed=0, contexts=contexts,
            baselines=["uniform", "independent"],
        ).summary()["regret"]
        for rows in (matrix, matrix.toarray())
    )  # fmt: skip
    assert np.allclose(ours, full)


def test_a_campaign_keeps_a_sparse_catalogue(tmp_path):
    matrix = counts(np.random.default_rng(3), 50, 12)
    with ma.Campaign.create(tmp_path / "run.db", ma.Catalogue(matrix), ma.Linear()) as campaign:
        campaign.record(4, 1.0)
        campaign.add(matrix[[1]] * 2)
        campaign.record(matrix[[2]] * 3, 0.5)
        before = campaign.predict([2, 4, 50])
    with ma.Campaign.open(tmp_path / "run.db") as campaign:
        assert campaign.space.schema.sparse_width == 12
        assert campaign.predict([2, 4, 50]).equals(before)


def test_results_for_rows_of_their_own_are_saved_sparse(tmp_path):
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((60, 20_000), density=2e-4, random_state=rng, format="csr")
    bandit = ma.Bandit(ma.Catalogue(matrix), seed=0)
    bandit.observe_many(matrix[:40] * 2, rng.normal(size=40))
    bandit.observe({"columns": [], "values": []}, 0.0)
    ma.save(bandit, tmp_path / "run.db")
    with ma.Campaign.open(tmp_path / "run.db") as campaign:
        assert campaign.export()["features"].str.len_bytes().max() < 1000
        assert campaign.predict(range(60)).equals(bandit.predict(range(60)))
    own = {"columns": [9, 3], "values": [1, 2]}
    assert bandit.space.encode([own]).sparse[:, [3, 9]].toarray().tolist() == [[2, 1]]
    for wrong in ({"columns": [20_000]}, {"columns": [1.5]}, {"values": []}, {"values": [np.nan]}):
        with pytest.raises(ma.InputError):
            bandit.observe({"columns": [1], "values": [1]} | wrong, 1.0)
