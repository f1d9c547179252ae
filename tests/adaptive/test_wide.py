"""Adaptive on many numeric columns."""

import numpy as np

import manyarms as ma
from manyarms.protocols import WeightPosterior


def test_one_result_at_a_time_ends_where_one_batch_does():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2700, 16))
    means = 100 + rows @ rng.normal(size=16)
    rewards = means[:2500] + 3 * rng.normal(size=2500)
    slow, quick = (ma.Bandit(ma.Catalogue(rows), seed=0) for _ in range(2))
    assert isinstance(slow.engine.learner.posterior, WeightPosterior)
    for row, reward in enumerate(rewards):
        slow.observe(row, reward)
    quick.observe_many(range(2500), rewards)
    first, second = (
        bandit.predict(range(2500, 2700))[:, 1:].to_numpy() for bandit in (slow, quick)
    )
    # A mean's standard error, if the noise were known. With no repeats it may be own effects.
    error = 3 * np.sqrt((1 + (rows[2500:] ** 2).sum(axis=1)) / 2500)
    assert np.std((first[:, 0] - second[:, 0]) / error) < 1
    for predicted in (first, second):
        assert np.std((predicted[:, 0] - means[2500:]) / error) < 2
        assert np.mean((predicted[:, 1] <= means[2500:]) & (means[2500:] <= predicted[:, 2])) > 0.8


def test_regret_is_no_worse_than_with_the_true_prior():
    def regret(model, seed):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(1000, 16)) / 4
        means, bandit = rows @ rng.normal(size=16), ma.Bandit(ma.Catalogue(rows), model, seed=seed)
        total = 0.0
        for noise in rng.normal(size=500):
            action = bandit.choose()
            bandit.observe(action, means[action] + noise)
            total += means.max() - means[action]
        return total

    models = (ma.Linear(1, 1), ma.Adaptive(), ma.Linear(10, 10))
    true, learned, wrong = (
        np.array([regret(model, seed) for seed in range(12)]) for model in models
    )

    def excess(regrets):
        return np.mean(regrets - true) / (np.std(regrets - true) / 12**0.5)

    assert excess(learned) < 2 < excess(wrong)


def test_screening_fingerprints_with_skewed_rewards_finds_hits_and_covers():
    rng = np.random.default_rng(0)
    bits = (rng.random((3000, 300)) < rng.uniform(0.01, 0.3, 300)).astype(np.float32)
    trait = bits @ (rng.normal(size=300) * (rng.random(300) < 0.2))
    rewards = np.exp(2 * (trait / trait.std() + 0.3 * rng.normal(size=3000)))
    bandit, tried = ma.Bandit(ma.Catalogue(bits), seed=0, once=True), []
    for _ in range(6):
        tried += (plate := bandit.choose_many(50))
        bandit.observe_many(plate, rewards[plate])
    # Choosing at random would find 3 of the best 30.
    assert np.isin(np.argsort(rewards)[-30:], tried).sum() >= 15
    _, low, high = bandit.predict(range(3000))[:, 1:].to_numpy().T
    assert np.mean((low <= rewards) & (rewards <= high)) > 0.8
