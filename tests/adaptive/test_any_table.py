"""In repeated play on a small catalogue, regret per round falls to 0 whatever the rewards."""

import numpy as np
import pytest

import manyarms as ma

NOISE = 0.3


def table(kind, size, dim):
    """Rows, and mean rewards whose best is 1 above the rest."""
    rng = np.random.default_rng(0)
    rows, own = rng.normal(size=(size, dim)), rng.normal(size=size)
    line, bowl = rows.sum(axis=1) / dim**0.5, -np.square(rows).sum(axis=1) / (2 * dim) ** 0.5
    means = {"random": own, "bowl": bowl, "rough line": line + own / 2, "needle": line}[kind]
    best = means.argsort()[size // 4 if kind == "needle" else -1]
    means[best] = means.max() + 1
    return rows, means


def play(bandit, means, batches, size):
    """The last batch's regret per round."""
    rng = np.random.default_rng(1)
    for _ in range(batches):
        actions = bandit.choose_many(size)
        bandit.observe_many(actions, means[actions] + NOISE * rng.normal(size=size))
    return means.max() - means[actions].mean()


@pytest.mark.parametrize("kind", ["random", "bowl", "rough line", "needle"])
@pytest.mark.parametrize(("size", "dim"), [(50, 3), (100, 64), (300, 12)])
def test_the_best_row_is_found_and_intervals_cover(kind, size, dim):
    rows, means = table(kind, size, dim)
    bandit = ma.Bandit(ma.Catalogue(rows), seed=0)
    assert play(bandit, means, 60, 2 * size) < 0.05
    _, low, high = bandit.predict(range(size))[:, 1:].to_numpy().T
    assert np.mean((low <= means) & (means <= high)) > 0.9 - 3 * (0.09 / size) ** 0.5
    assert bandit.best()["action"][0] == means.argmax()


def test_a_needle_is_missed_without_exploring():
    rows, means = table("needle", 300, 12)
    bandit = ma.Bandit(ma.Catalogue(rows), rule=ma.rules.Greedy(), seed=0)
    assert play(bandit, means, 60, 600) >= 1


@pytest.mark.parametrize("noise", [NOISE, 0.0])
@pytest.mark.parametrize("misfit", [0.0, 1.0])
def test_single_rounds_leave_the_line_only_if_it_does_not_fit(misfit, noise):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 16))
    means = rows.sum(axis=1) / 4 + misfit * rng.normal(size=1000)
    bandit, twin = (ma.Bandit(ma.Catalogue(rows), seed=0) for _ in range(2))
    for error in noise * rng.normal(size=600):
        action = bandit.choose()
        bandit.observe(action, means[action] + error)
    assert bandit.engine.learner.posterior.linear == (not misfit)
    twin.restore(bandit.state())
    for each in (bandit, twin):
        each.observe(3, 1.0)
    assert [bandit.choose() for _ in range(20)] == twin.choose_many(20)


def test_an_edited_rows_results_stay_with_its_old_features():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, 12))
    bandit = ma.Bandit(ma.Catalogue(rows), seed=0)
    for _ in range(4):
        bandit.observe_many([*range(100)] * 2, np.tile(rows[:, 0], 2) + 0.1 * rng.normal(size=200))
        bandit.edit(list(range(100)), rows := rng.normal(size=(100, 12)))
    np.testing.assert_allclose(bandit.predict(range(100))["mean"], rows[:, 0], atol=0.1)


@pytest.mark.parametrize("kind", ["pair", "needle"])
def test_the_best_item_can_depend_on_two_contexts_together(kind):
    rng, (first, second) = np.random.default_rng(0), np.indices((2, 3))
    rows = rng.normal(size=(12, 2))
    means = np.tile(rows[:, 0] * (kind == "needle"), (2, 3, 1))
    if kind == "pair":
        means[first, second, (first + second) % 3] = 1
    else:
        means[1, 2, rows[:, 0].argmin()] = means.max() + 1
    bandit, twin = (ma.Bandit(ma.Catalogue(rows), seed=0) for _ in range(2))
    cells = np.indices((2, 3)).reshape(2, -1).repeat(50, axis=1)
    contexts = [{"day": "ab"[day], "place": "xyz"[place]} for day, place in cells.T]
    for _ in range(60):
        items = bandit.choose_many(300, context=contexts)
        earned = means[*cells, items]
        bandit.observe_many(items, earned + NOISE * rng.normal(size=300), contexts=contexts)
    assert np.mean(means.max(axis=2)[*cells] - earned) < 0.05
    twin.restore(bandit.state())
    assert twin.choose_many(300, context=contexts) == bandit.choose_many(300, context=contexts)
