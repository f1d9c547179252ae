"""Results that are changed or withdrawn in place, against a bandit that only had the final ones."""

import numpy as np
import pytest

import manyarms as ma
from manyarms.bandit import events
from manyarms.errors import InputError

ROWS = np.random.default_rng(0).normal(size=(25, 3))
NAMES = [f"arm{at}" for at in range(25)]


def history(space, count, contextual):
    rng = np.random.default_rng(1)
    shown, hours = rng.integers(25, size=count), rng.normal(size=(count, 1))
    means = 0.3 + 0.08 * ROWS[shown, 0] + 0.08 * ROWS[shown, 1] * hours[:, 0] * contextual
    clicks = (rng.random(count) < means).astype(float)
    return np.array(space.decode(shown)), clicks, hours if contextual else None


def part(actions, rewards, contexts, which):
    some = None if contexts is None else contexts[which]
    return events.Event("observed", actions[which], rewards[which], contexts=some)


def bandits(source, model, count, contextual):
    """One that was told 0 and later revised, one that was never revised, one told the truth."""
    space, rng = ma.Catalogue(source), np.random.default_rng(2)
    actions, clicks, contexts = history(space, count, contextual)
    late, wrong = (clicks > 0) & (rng.random(count) < 0.5), rng.random(count) < 0.05
    told = np.where(wrong, 1.0, np.where(late, 0.0, clicks))
    revised, stale, replayed = (ma.Bandit(space, model, seed=0) for _ in range(3))
    for start in range(0, count, 1000):
        batch = np.arange(start, min(start + 1000, count))
        events.replay(replayed, part(actions, clicks, contexts, batch[~wrong[batch]]))
        for bandit in (revised, stale):
            events.replay(bandit, part(actions, told, contexts, batch))
        changed = batch[(late | wrong)[batch]]
        new = [None if wrong[at] else 1.0 for at in changed]
        assert events.revise(revised, part(actions, told, contexts, changed), new)
    assert revised.log.results == replayed.log.results
    asked = {"actions": space.decode(np.arange(25)), "context": [1.0] if contextual else None}
    return [it.predict(**asked).drop("action").to_numpy() for it in (revised, stale, replayed)]


@pytest.mark.parametrize("contextual", [False, True])
@pytest.mark.parametrize("source", [ROWS, NAMES], ids=["rows", "names"])
def test_a_linear_model_revises_exactly(source, contextual):
    revised, stale, replayed = bandits(source, ma.Linear(1.0, 0.5), 1500, contextual)
    np.testing.assert_allclose(revised, replayed, atol=1e-9)
    assert np.abs(stale - replayed).max() > 0.01


@pytest.mark.parametrize("contextual", [False, True])
@pytest.mark.parametrize("source", [ROWS, NAMES], ids=["rows", "names"])
def test_the_default_model_revises_to_well_within_its_own_doubt(source, contextual):
    revised, stale, replayed = bandits(source, ma.Adaptive(binary=True), 8000, contextual)
    sd = (replayed[:, 2] - replayed[:, 1]).mean() / 3.29
    assert np.std(revised[:, 0] - replayed[:, 0]) < sd < np.abs(stale - replayed)[:, 0].mean() / 2
    assert abs(np.mean(revised[:, 0] - replayed[:, 0])) < sd / 2


@pytest.mark.parametrize(
    ("model", "options", "count", "reward"),
    [
        (ma.Logistic(), {}, 600, 1.0),
        (ma.Linear(), {"half_life": 100}, 600, 1.0),
        (ma.Linear(), {"refresh": 7}, 600, 1.0),
        (ma.Linear(1e3, 1e-3), {}, 1, 1.0),
        (ma.Adaptive(), {}, 50, 1.0),
        (ma.Adaptive(), {}, 600, 1e6),
    ],
)
def test_what_needs_a_replay_is_left_unchanged(model, options, count, reward):
    bandit = ma.Bandit(ma.Catalogue(ROWS), model, seed=0, **options)
    actions, rewards, _ = history(bandit.space, count, False)
    rewards[0] = reward
    bandit.observe_many(actions, rewards)
    before = bandit.predict(range(25))
    assert not events.revise(bandit, part(actions, rewards, None, slice(1)), [None])
    assert bandit.predict(range(25)).equals(before)


def test_a_new_reward_is_checked_as_a_first_one_is():
    bandit = ma.Bandit(ma.Catalogue(ROWS), ma.Adaptive(binary=True), seed=0)
    actions, rewards, _ = history(bandit.space, 600, False)
    bandit.observe_many(actions, rewards)
    with pytest.raises(InputError, match="new rewards"):
        events.revise(bandit, part(actions, rewards, None, slice(1)), [2.0])
