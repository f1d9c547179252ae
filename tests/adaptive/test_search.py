"""The shortlist search against a full scan, and the plan of a batch against dense algebra."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.protocols import Stream
from manyarms.rules.upper_bound import _in_turn

SIZE = 70_000
KINDS = ["names", "line", "bowl", "factors", "contexts"]


@cache
def drawn(kind):
    """A catalogue too long to scan, and four draws after 600 results."""
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(SIZE, 4)), rng.integers(12, size=(SIZE, 3))
    source, means = numbers, numbers[:, 0] - (kind == "bowl") * numbers[:, 1] ** 2
    if kind == "names":
        source = [*range(SIZE)]
    if kind == "factors":
        source = pl.DataFrame(codes).select(pl.all().cast(pl.String) + "x")
        means = np.sin(codes).sum(axis=1) + np.sin(codes[:, 0] * codes[:, 1])
    tried, signs = rng.integers(400, size=600), np.resize([1.0, -1.0], 600)
    bandit, contextual = ma.Bandit(ma.Catalogue(source), seed=0), kind == "contexts"
    rewards = rng.normal(means[tried] * signs**contextual, 0.2)
    bandit.observe_many(tried, rewards, contexts=signs[:, None] if contextual else None)
    outlook, contexts = bandit.engine.outlook([-1.0] if contextual else None)
    return bandit.space, outlook.posterior.draw(Stream(1, 0), 4, contexts)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("k", "share"), [(1, 1.0), (40, 0.95), (40, 3e-4)])
def test_a_search_gives_distinct_eligible_rows_near_the_best(kind, sign, k, share):
    space, scores = drawn(kind)
    scores, allowed = scores if sign > 0 else -scores, np.random.default_rng(1).random(SIZE) < share
    found, count = space.top(scores, k, allowed), min(k, allowed.sum())
    heights = scores.values(space.schema.sample())
    for index, values, row in zip(found.index, found.values, heights, strict=True):
        assert (index[count:] == -1).all()
        index, values = index[:count], values[:count]
        assert len(set(index)) == count
        assert allowed[index].all()
        np.testing.assert_allclose(values, np.sort(row[index])[::-1], atol=1e-5)
        # Untried names differ only by lot, so there the search looks at a random 1 in 70.
        limit = 0 if found.exact else allowed.sum() / (100 if kind == "names" else 1000)
        assert (row[allowed] > values[0] + 1e-5).sum() <= limit


@pytest.mark.parametrize("pending", [0, 5])
def test_each_place_of_a_batch_has_the_best_bound_given_those_before(pending):
    rng, error, width = np.random.default_rng(0), 0.1, 2.0
    root, mean = rng.normal(size=(pending + 40, 6)), rng.normal(size=40)
    covariance, known = root @ root.T, [*range(pending)]
    for place in _in_turn(mean, covariance, error, np.full((15, len(mean)), width)):
        block = covariance[np.ix_(known, known)] + error * np.eye(len(known))
        left = covariance - covariance[:, known] @ np.linalg.solve(block, covariance[known])
        bounds = np.append(np.zeros(pending), mean) + width * np.sqrt(left.diagonal())
        bounds[known] = -np.inf
        assert bounds.argmax() == pending + place
        known.append(pending + place)
