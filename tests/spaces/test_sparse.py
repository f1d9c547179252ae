"""Catalogues with sparse columns behave as the same columns written out in full."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import manyarms as ma
from manyarms.protocols import SparseBlock
from manyarms.scores.lookups import Lookups
from manyarms.scores.weights import Weights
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
