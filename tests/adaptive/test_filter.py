"""The regressions on the context, against dense Gaussian algebra."""

import copy

import numpy as np
import pytest

import manyarms as ma
from manyarms.features.contexts import ContextFeatures, common_levels
from manyarms.features.scale import Scale
from manyarms.kernels.adaptive import contexts as kernels
from manyarms.kernels.adaptive.contexts import ITEM, KIND_SHIFT, KINDS
from manyarms.kernels.adaptive.index import key_count, new_index
from manyarms.models.adaptive import interactions
from manyarms.models.adaptive.contextual import Contextual
from manyarms.models.adaptive.interactions import Interactions
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.protocols import Contexts, Observations

NOISE = 0.4
CONSTANT = np.zeros(1, np.int64)
PLAIN = 1.0, 0.0, 0.0  # the unit, patience and lift of `moments`
sizes = pytest.mark.parametrize("size", [1, 7, 8, 9, 16, 37])


def filtered(contexts, rewards, trials, variances):
    """A lone point with no own effect, whose shared score is 0, and the table after its results.

    Its only feature is the constant, so filtering is exact. Also gives the context's features.
    """
    space = ma.Box([0], [0])
    shared = SharedEffects.start(space.schema, None)
    features = ContextFeatures.linear(Scale.of(contexts.numbers), common_levels(contexts[:0]))
    priors = np.tile(variances, (3, KINDS + 1, 1))
    groups = features.groups(
        *np.split(np.arange(len(variances)), [len(features.scale)]), np.zeros(1, int)
    )
    table = Interactions.start(len(features.centre), groups, priors)
    model = Contextual(features, table, np.array([1, NOISE, 0, 0, 0]), variances, *[contexts] * 2)
    rows = space.encode(np.zeros((len(rewards), 1)))
    model.learn(Observations(rows, rewards, trials, contexts), shared)
    return model.table, *features.encode(contexts)


def numeric(size, count=60):
    rng = np.random.default_rng(size)
    contexts = Contexts(rng.normal(size=(count, size)), np.empty((count, 0), np.int32))
    return contexts, rng.normal(size=count), rng.uniform(0.5, 3, count), rng.uniform(0.1, 1, size)


def check(table, features, rare, design, rewards, trials, variances):
    """That the table's moments in the given contexts are those of a regression on `design`."""
    design = design[:, : len(variances)]  # any other features are 0
    covariance = np.linalg.inv(design.T * trials @ design / NOISE + np.diag(1 / variances))
    mean = covariance @ (design.T * trials @ rewards) / NOISE
    expected = design @ mean, np.vecdot(design @ covariance, design)
    found = kernels.moments(table.weights, CONSTANT, features, rare, *PLAIN)[:, :, 0]
    np.testing.assert_allclose(found, expected, atol=1e-8)


@sizes
def test_filtering_one_regression_is_exact(size):
    contexts, rewards, trials, variances = numeric(size)
    table, features, rare = filtered(contexts, rewards, trials, variances)
    check(table, features, rare, features, rewards, trials, variances)
    unmet = kernels.moments(table.weights, CONSTANT + (ITEM << KIND_SHIFT), features, rare, *PLAIN)
    np.testing.assert_allclose(unmet[:, :, 0], [0 * rewards, features[:, :size] ** 2 @ variances])


@sizes
@pytest.mark.parametrize("keep", [1.0, 0.3, 0.0])
def test_a_new_prior_and_forgetting_are_the_same_as_starting_again(size, keep):
    contexts, rewards, trials, variances = numeric(size)
    table, features, rare = filtered(contexts, rewards, trials, variances)
    after = variances * np.geomspace(0.05, 20, size)
    table = table.with_prior(np.tile(after, (KINDS + 1, 1)), keep)
    check(table, features, rare, features, rewards, keep * trials, after)


@sizes
def test_what_was_learnt_is_carried_to_reordered_features(size):
    contexts, rewards, trials, variances = numeric(size, 200)
    table, features, rare = filtered(contexts, rewards, trials, variances)
    before = kernels.moments(table.weights, CONSTANT, features, rare, *PLAIN)
    moved = table.carried_to(table.groups[::-1], features, turned := features[:, ::-1].copy())
    after = kernels.moments(moved.weights, CONSTANT, turned, rare, *PLAIN)
    np.testing.assert_allclose(after, before, atol=1e-3)


@pytest.mark.parametrize("keep", [1.0, 0.3])
def test_a_new_prior_is_exact_for_a_weight_without_a_covariance(keep, monkeypatch):
    monkeypatch.setattr(interactions, "_WIDTH_BUDGET", 0)
    contexts, rewards, trials, variances = numeric(1)
    table, features, rare = filtered(contexts, rewards, trials, variances)
    assert not table.covariance.size
    table = table.with_prior(5 * table.priors[0], keep)
    check(table, features, rare, features, rewards, keep * trials, 5 * variances)


@pytest.mark.parametrize("keep", [1.0, 0.3])
def test_rare_levels_are_filtered_and_given_a_new_prior_exactly(keep):
    _, rewards, trials, variances = numeric(1)
    levels = np.arange(60, dtype=np.int32) % 9
    contexts, design = Contexts(np.empty((60, 0)), 2**31 - 2 - levels[:, None]), np.eye(9)[levels]
    table, features, rare = filtered(contexts, rewards, trials, variances)
    check(table, features, rare, design, rewards, trials, variances.repeat(9))
    table = table.with_prior(5 * table.priors[0], keep)
    check(table, features, rare, design, rewards, keep * trials, 5 * variances.repeat(9))


def test_the_likeliest_prior_is_near_the_true_one():
    rng, levels = np.random.default_rng(0), np.arange(10_000, dtype=np.int32) % 500
    contexts = Contexts(np.empty((10_000, 0)), levels[:, None])
    rewards = rng.normal(rng.normal(size=500)[levels], NOISE**0.5)
    table = filtered(contexts, rewards, np.ones(10_000), np.array([0.02]))[0]
    for _ in range(5):
        table = table.with_prior(table.likelier_prior())
    assert table.priors[0, 0, 0] == pytest.approx(1, abs=4 * (2 / 500) ** 0.5)


def test_a_larger_prior_does_not_overshoot_where_weights_act_alike(monkeypatch):
    monkeypatch.setattr(interactions, "_WIDTH_BUDGET", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    contexts = Contexts(x + 0.01 * rng.normal(size=(400, 40)), np.empty((400, 0), np.int32))
    table, features, rare = filtered(contexts, x[:, 0], np.ones(400), np.full(40, 2e-5))
    met = np.zeros((400, 1), np.int64), np.ones((400, 1)), features, rare

    def slope(table):
        return kernels.effects(table.weights, *met)[0] @ x[:, 0] / (x**2).sum()

    assert 0.3 < slope(table) < 0.7
    assert slope(copy.deepcopy(table).with_prior(12 * table.priors[0])) > 3  # with no damping
    assert 0.8 < slope(table.with_prior(12 * table.priors[0], met=met)) < 1.3


def test_more_noise_than_expected_is_not_taken_for_effects():
    rng, levels = np.random.default_rng(0), np.arange(6000, dtype=np.int32) % 2000
    contexts, rewards = Contexts(np.empty((6000, 0)), levels[:, None]), rng.normal(size=6000)
    table = filtered(contexts, (3 * NOISE) ** 0.5 * rewards, np.ones(6000), np.array([0.004]))[0]
    # The levels' means alone would suggest a variance of 2 × NOISE ÷ 3.
    assert table.likelier_prior()[0, 0] < 0.03


def test_full_tables_stay_within_their_budgets_and_keep_frequent_users(monkeypatch):
    monkeypatch.setattr(interactions, "_DENSE_WEIGHTS", 1000)
    monkeypatch.setattr(interactions, "_SPARSE_WEIGHTS", 2000)
    rng, bandit = np.random.default_rng(0), ma.Bandit(ma.Catalogue([*range(300)]), seed=0)
    for batch in range(40):
        users, items = 200 * batch + np.arange(200), rng.integers(300, size=200)
        users[0], items[0] = -1, 7
        contexts = [{"user": f"user {user}", "x": rng.random()} for user in users]
        bandit.observe_many(items, rng.normal(2 * (users < 0), 0.5), contexts=contexts)
        table = bandit.engine.learner.posterior._known.contextual.table
        assert key_count(table.cells) <= len(table.sparse) <= 2000
        assert key_count(table.features) <= len(table.mean)
    assert len(table.mean) <= 1000 // 16
    regular, stranger = ({"user": user, "x": 0.5} for user in ("user -1", "new"))
    means = [bandit.predict([7], context=context)["mean"][0] for context in (regular, stranger)]
    assert means[0] > means[1] + 0.5


def test_all_can_be_forgotten_even_of_a_weight_that_was_known_exactly():
    bandit = ma.Bandit(ma.Catalogue([0, 1]), seed=0)
    bandit.observe_many([0, 1] * 10, np.sin(range(20)), contexts=np.arange(20.0)[:, None])
    posterior = bandit.engine.learner.posterior
    posterior._known.contextual.table.covariance[:] = 0
    posterior.fade(0.0)
    assert np.isfinite(bandit.predict([0, 1], context=[3.0])[:, 1:].to_numpy()).all()


def test_numbers_that_are_newer_than_the_features_change_nothing():
    numbers, codes = np.random.default_rng(0).normal(size=(20, 6)), np.empty((20, 0), np.int32)
    features = ContextFeatures.linear(Scale.of(numbers[:, :2]), new_index(np.empty(0, np.int64), 0))
    known, widened = (features.encode(Contexts(numbers[:, :n], codes))[0] for n in (2, 6))
    np.testing.assert_array_equal(widened, known)
