"""The hash index, the pool of results and the warp of rewards."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyarms as ma
from manyarms.features.actions import keys_of
from manyarms.kernels.adaptive.index import key_count, new_index, slots_of
from manyarms.kernels.adaptive.pool import MEAN, SCATTER, WEIGHT
from manyarms.models.adaptive import pool as pools
from manyarms.models.adaptive.likelihood import likelihoods
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.protocols import Observations, Rows

# Any key, near neighbours, and keys that differ only in their high bits.
keys = st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 40)
keys |= st.integers(0, 99).map(lambda high: high << 56)
# A row's number, its one feature, a reward and a weight.
results = st.tuples(
    st.integers(0, 25), st.sampled_from([0.0, 0.0, 1.0]), st.floats(-9, 9), st.integers(0, 5)
)


def empty():
    return SharedEffects.start(ma.Catalogue(np.arange(26.0)[:, None]).schema, None)


def record(shared, index, rewards, weights=None, feature=None):
    numbers = np.reshape(0.0 * index if feature is None else feature, (-1, 1))
    rows = Rows(numbers, np.empty((len(index), 0), np.int32), index.astype(np.int64))
    shared.record(Observations(rows, rewards, np.ones(len(rows)) if weights is None else weights))
    return shared.pool


@given(st.lists(keys, unique=True, max_size=70), st.lists(keys), st.integers(0, 3))
def test_an_index_is_a_dict(inserted, others, spare):
    index = new_index(np.array(inserted, np.int64), len(inserted) + spare)
    slots, asked = {key: slot for slot, key in enumerate(inserted)}, inserted + others
    assert key_count(index) == len(inserted)
    assert slots_of(index, np.array(asked, np.int64)).tolist() == [slots.get(k, -1) for k in asked]


def test_rows_without_numbers_share_a_key_only_if_their_features_are_equal():
    points = np.indices((30, 30, 30)).reshape(3, -1).T * 1.0
    found = keys_of(Rows.of_points(points))
    assert len(np.unique(found)) == len(points)
    assert found.max() < -1
    same = np.where(points == 0, -0.0, points).astype(np.float32)
    np.testing.assert_array_equal(keys_of(Rows.of_points(same)), found)


@given(st.lists(st.lists(results, min_size=1, max_size=30), min_size=1, max_size=5))
def test_a_pool_is_exact_in_any_batches_and_through_edits(batches):
    shared, entries, latest = empty(), [], {}
    for batch in batches:
        index, feature, rewards, weights = np.array(batch).T
        pool = record(shared, index, 1e6 + rewards, weights, feature)
        for row, value, reward, weight in batch:
            if row not in latest or latest[row][0] != value:
                latest[row] = value, []
                entries.append(latest[row])
            latest[row][1].extend([reward] * weight)

    def summary(value, rewards):
        return value, len(rewards), np.mean(rewards), np.var(rewards) * len(rewards)

    found = np.array([pool.rows().numbers[:, 0], pool[WEIGHT], pool[MEAN] - 1e6, pool[SCATTER]]).T
    for row, slot in zip(latest, slots_of(pool.index, np.array([*latest])), strict=True):
        value, rewards = latest[row]
        expected = summary(value, rewards) if rewards else (value, 0)
        np.testing.assert_allclose(found[slot, : len(expected)], expected, atol=1e-6)
    every = np.reshape([summary(*entry) for entry in entries if entry[1]], (-1, 4))
    np.testing.assert_allclose(np.sort(found[found[:, 1] > 0], 0), np.sort(every, 0), atol=1e-6)


def test_a_full_pool_keeps_the_most_tried_the_extremes_and_the_newest(monkeypatch):
    monkeypatch.setattr(pools.Pool, "capacity", 2000)
    rng, shared = np.random.default_rng(0), empty()
    record(shared, np.arange(5).repeat(2), np.zeros(10))
    record(shared, np.array([5, 6]), np.array([-99.0, 99.0]))
    for index in np.split(np.arange(7, 20_007), 100):
        pool = record(shared, index, rng.normal(size=200))
        assert len(pool) <= len(pool.statistics) <= 1.25 * 2000 + 200
    assert {*range(7), *range(19_007, 20_007)} <= {*pool.rows().index.tolist()}
    np.testing.assert_array_equal(slots_of(pool.index, pool.rows().index), np.arange(len(pool)))


@given(st.integers(0, 400), st.sampled_from([8, 100, 256]), st.sampled_from([0.3, 3.0]))
def test_a_sample_of_a_pool_is_distinct_entries_with_results(size, most, rate):
    rng = np.random.default_rng(size)
    pool = record(empty(), np.arange(size), rng.normal(size=size), 1.0 * rng.poisson(rate, size))
    slots = pool.sample(most)
    assert len(set(slots)) == len(slots) == min(most, np.count_nonzero(pool[WEIGHT]))
    assert (pool[WEIGHT][slots] > 0).all()


def test_fading_keeps_means_and_drops_what_is_forgotten():
    pool = record(empty(), np.array([3, 4, 4]), np.array([1.0, 2, 4]), np.array([1, 1e9, 1e9]))
    pool = pool.faded(1e-9)
    assert pool.rows().index.tolist() == [4]
    np.testing.assert_allclose([pool[WEIGHT], pool[MEAN], pool[SCATTER]], [[2], [3], [2]])


@pytest.mark.parametrize("noise", [0.0, 1e-6, 0.3, 100.0])
@pytest.mark.parametrize("unit", [1e-90, 1.0, 1e90])
def test_a_warp_rises_and_is_undone(noise, unit):
    rng = np.random.default_rng(0)
    rewards = unit * rng.normal(np.maximum(rng.standard_cauchy(500), 0).repeat(2), noise)
    pool = record(empty(), np.arange(500).repeat(2), rewards)
    points = np.linspace(-10 * unit, 2 * rewards.max(), 300)
    for likelihood in likelihoods(pool, None, None):
        scores = likelihood.score(points)
        assert (np.diff(scores) > 0).all()
        np.testing.assert_allclose(likelihood.reward(scores), points, atol=1e-6 * unit)


def test_exact_skewed_rewards_get_normal_scores_and_a_wild_one_stays_near():
    deviates = np.random.default_rng(0).normal(size=1000)
    rewards = np.append(np.exp(deviates), 1e100)
    ranked, plain = likelihoods(record(empty(), np.arange(1001), rewards), None, None)
    assert np.abs(ranked.score(rewards[:-1]) - deviates).mean() < 0.1
    for likelihood in (ranked, plain):
        second, first = np.sort(likelihood.score(rewards))[-2:]
        assert second < first < second + 3
