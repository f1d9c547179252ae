"""Logged propensities against the frequencies with which the rule really chooses."""

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.kernels.adaptive.contest import contest

ROUNDS = 4000
MOMENTS = np.array([[0.0, 0.3, 0.5, 0.55, 0.6, -0.4], [1.0, 0.3, 0.01, 1e-4, 0.1, 0.5]])
VENTURING = MOMENTS + np.array([[100.0, 0, 0, 0, 0, 100], [0] * 6])


def play(moods, venture, size, slate, draws, rounds=ROUNDS):
    """Each round is a context of its own, so that none shares its other draws."""
    found, chances = np.empty((rounds, size), np.int64), np.empty((rounds, size))
    moments, numbers = np.tile(moods, (rounds, 1, 1, 1)), np.arange(rounds)
    drawn = 1.0, venture, 1, numbers, numbers + 1
    contest(moments, np.arange(6), *drawn, slate, draws, 2, found, chances)
    return found, chances


def brute_force(moods, venture, size):
    """slots × candidates, from NumPy's own draws."""
    rng = np.random.default_rng(0)
    moments = np.array(moods)[(rng.random(400_000) < venture).astype(int)]
    ranks = np.argsort(-rng.normal(moments[:, 0], np.sqrt(moments[:, 1])), axis=1)[:, :size]
    return np.array([np.bincount(slot, minlength=6) / len(slot) for slot in ranks.T])


def worst_error(found, chances, likely):
    """In standard errors: how far the mean of 1{chosen} ÷ propensity is from 1."""
    errors = []
    for slot, action in np.argwhere(likely):
        weights = (found[:, slot] == action) / chances[:, slot]
        errors.append(abs(weights.mean() - 1) / weights.std() * len(weights) ** 0.5)
    return max(errors)


@pytest.mark.parametrize(("moods", "venture"), [([MOMENTS], 0.0), ([MOMENTS, VENTURING], 0.2)])
def test_each_slot_has_its_true_chance_and_unbiased_weights(moods, venture):
    truth = brute_force(moods, venture, 3)
    found, chances = play(moods, venture, 3, True, 100)
    frequencies = np.array([np.bincount(slot, minlength=6) / ROUNDS for slot in found.T])
    assert (np.abs(frequencies - truth) <= 4.5 * np.sqrt(truth * (1 - truth) / ROUNDS) + 1e-3).all()
    assert worst_error(found, chances, truth > 0.02) < 4
    # With few draws, weights stay unbiased for a candidate whose spread always leaves it room.
    assert worst_error(*play(moods, venture, 3, True, 4), (truth > 0.1) & (MOMENTS[1] > 0.09)) < 4
    # The chance of any place, taken for that of its own, must be caught.
    assert worst_error(*play(moods, venture, 3, False, 100), truth > 0.02) > 6
    found, chances = play(moods, venture, 3, True, 40_000, rounds=12)
    np.testing.assert_allclose(chances, truth[np.arange(3), found], atol=5 * 0.5 / 40_000**0.5)


def test_a_distinct_batch_has_the_chance_of_a_place_at_random():
    found, chances = play([MOMENTS], 0.0, 3, False, 40_000, rounds=12)
    truth = brute_force([MOMENTS], 0.0, 3).mean(axis=0)
    np.testing.assert_allclose(chances, truth[found], atol=5 * 0.5 / 40_000**0.5)


def shop(model=None, size=30, results=700, **options):
    rng = np.random.default_rng(0)
    items = pl.DataFrame({"kind": rng.choice([*"abc"], size), "price": rng.random(size)})
    bandit = ma.Bandit(ma.Catalogue(items), model, seed=0, **options)
    shown, hours = rng.integers(size, size=results), rng.random((results, 1))
    rewards = rng.normal(0.3 * hours[:, 0] * items["price"].to_numpy()[shown])
    bandit.observe_many(shown, rewards, contexts=hours, slots=shown % 2)
    return bandit


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("model", [ma.Adaptive(), ma.Linear(1.0, 1.0)])
@pytest.mark.parametrize("among", [None, [3, 4, 5, {"kind": "a", "price": 0.9}]])
def test_a_bandit_logs_the_chances_of_its_own_choices(model, among, minimize):
    bandit, count = shop(model, minimize=minimize), 1500
    request = {"slate": True, "context": [0.5], "among": among}
    rows = np.array(
        [bandit.decide(2, first=2 * at, draws=0, **request).rows for at in range(count)]
    )
    rehearsed = bandit.rehearse(count, 2, **request)
    for first in range(4):
        choices = bandit.decide(2, first=first, draws=count, **request)
        chances = np.array(choices.propensities)
        bound = 4.5 * np.sqrt(2 * chances * (1 - chances) / count) + 2 / count
        for others in (rows, rehearsed):
            assert (np.abs((others == choices.rows).mean(axis=0) - chances) <= bound).all()


def test_propensities_have_no_floor_at_one_over_the_draws():
    bandit = ma.Bandit(ma.Catalogue([f"item{at}" for at in range(2000)]), seed=0)
    choices = bandit.decide(5, slate=True, context={"device": "phone"})
    np.testing.assert_allclose(choices.propensities, 1 / 2000, rtol=0.5)


def test_a_batch_chooses_as_its_requests_would_alone():
    bandit, contexts = shop(), [[0.9], [0.1], [0.9], [0.4], [0.1]]
    batch = bandit.decide(5, first=10, context=contexts, draws=2000)
    alone = [bandit.decide(first=10 + at, context=it, draws=2000) for at, it in enumerate(contexts)]
    assert batch.actions == [it.actions[0] for it in alone]
    np.testing.assert_allclose(batch.propensities, [it.propensities[0] for it in alone], atol=0.07)


def test_a_large_catalogue_follows_its_changes_and_is_restored_whole():
    bandit = shop(size=30_000, results=1500)
    bandit.observe_many(
        shown := np.arange(3000),
        3 * bandit.space.table(shown)["price"].to_numpy(),
        contexts=np.random.default_rng(1).random((3000, 1)),
        slots=shown % 2,
    )
    request = {"first": 0, "slate": True, "context": [0.5]}
    (added,) = bandit.add([{"kind": "a", "price": 1.5}])
    assert bandit.decide(2, among=[7, added, 9], **request).actions[0] == added
    bandit.edit([20_000], [{"price": 2.5}])
    assert bandit.decide(2, among=[20_000, added], **request).actions == [20_000, added]
    bandit.remove([20_000])
    assert 20_000 not in bandit.decide(5, **request).actions
    twin = ma.Bandit(bandit.space.unaltered(), seed=0)
    twin.restore(state := bandit.state())
    assert sum(array.nbytes for array in state.values()) < 2e6
    for each in (bandit, twin):
        each.observe_many([1, added], [0.5, 4], contexts=[0.2], slots=[0, 1])
    assert twin.decide(5, **request) == bandit.decide(5, **request)
