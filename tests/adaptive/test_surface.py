"""Adaptive on a few numeric columns."""

from itertools import product

import numpy as np
import pytest

import manyarms as ma
from manyarms.protocols import Rows, Scores, Stream

TRIANGLE = ([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])


def hill(points):
    return -np.square(np.asarray(points) - 0.3).sum(axis=-1)


def ripples(points):
    return np.sin(5 * points[:, 0]) * np.cos(4 * points[:, 1]) + points[:, -1]


class Opaque(Scores):
    """The same values with no gradients."""

    def __init__(self, scores):
        self.scores = scores

    def __len__(self):
        return len(self.scores)

    def __getitem__(self, which):
        return Opaque(self.scores[which])

    def __neg__(self):
        return Opaque(-self.scores)

    def values(self, rows):
        return self.scores.values(rows)


@pytest.mark.parametrize("wrap", [lambda scores: scores, Opaque], ids=["gradients", "none"])
@pytest.mark.parametrize("shape", ["box", "ball", "polytope"])
def test_ascent_matches_a_fine_mesh(shape, wrap):
    space = {"box": ma.Box([0, 0], [1, 0.2]), "ball": ma.Ball(2, 0.8)}.get(shape)
    space = space or ma.Polytope(*TRIANGLE)
    bandit, points = ma.Bandit(space, seed=0), space.schema.sample().numbers[:15]
    bandit.observe_many(points, ripples(points))
    scores = bandit.engine.learner.posterior.draw(Stream(1, 0), 12, None)
    mesh = np.mgrid[-1:1:151j, -1:1:151j].reshape(2, -1).T
    heights = scores.values(Rows.of_points(mesh[space.contains(mesh)]))
    found = space.top(wrap(scores))
    assert not found.exact
    assert space.contains(found.points[:, 0]).all()
    reached = scores.values(Rows.of_points(found.points[:, 0])).diagonal()
    np.testing.assert_allclose(reached, found.values[:, 0], atol=1e-5)
    assert (reached > heights.max(axis=1) - 0.003 * np.ptp(heights, axis=1)).all()


@pytest.mark.parametrize("shape", ["box", "ball", "polytope"])
def test_it_finds_a_peak_inside_the_space(shape):
    space = {"box": ma.Box([0, 0], [1, 1]), "ball": ma.Ball(2)}.get(shape) or ma.Polytope(*TRIANGLE)
    bandit, rng = ma.Bandit(space, seed=0), np.random.default_rng(0)
    for _ in range(10):
        actions = bandit.choose_many(5)
        bandit.observe_many(actions, hill(actions) + 0.01 * rng.normal(size=5))
    assert hill(bandit.best()["action"].to_list()[0]) > -0.01


@pytest.mark.parametrize("high", [[1, 5], [0, 5]])
def test_a_side_of_no_length_stays_fixed(high):
    bandit = ma.Bandit(ma.Box([0, 5], high), seed=0)
    for _ in range(15):
        action = bandit.choose()
        bandit.observe(action, hill(action[:1]))
        assert action[1] == 5
    assert abs(action[0] - 0.3 * high[0]) < 0.1


def test_the_search_of_a_long_catalogue_nearly_matches_a_scan_and_heeds_the_mask():
    points = np.random.default_rng(0).random((20_000, 3))
    bandit = ma.Bandit(ma.Catalogue(points), seed=0)
    bandit.observe_many(range(40), ripples(points[:40]))
    scores = bandit.engine.learner.posterior.draw(Stream(1, 0), 10, None)
    heights, allowed = scores.values(bandit.space.schema.sample()), points[:, 2] < 0.8
    for draw, row in enumerate(heights):
        found = bandit.space.top(scores[draw : draw + 1], 5, allowed)
        assert not found.exact
        assert allowed[found.index].all()
        np.testing.assert_allclose(found.values[0], row[found.index[0]], atol=1e-5)
        assert (row[allowed] > found.values[0, 0] + 1e-5).sum() < allowed.sum() / 1000


def test_a_needle_among_smooth_rows_is_found_in_time():
    rng = np.random.default_rng(0)
    points = rng.random((20, 2))
    means = points[:, 0].copy()
    means[needle := np.argsort(means)[4]] = 1.5
    bandit = ma.Bandit(ma.Catalogue(points), seed=0)
    others = np.delete(np.arange(20), needle).repeat(5)
    bandit.observe_many(others, means[others] + 0.05 * rng.normal(size=95))
    for _ in range(60):
        actions = np.array(bandit.choose_many(100))
        bandit.observe_many(actions, means[actions] + 0.05 * rng.normal(size=100))
    assert (actions == needle).mean() > 0.9


def test_an_outlier_in_a_column_does_not_hide_the_peak():
    points = np.random.default_rng(0).random((300, 2))
    means = hill(points)
    points[0, 0] = 1e9
    bandit = ma.Bandit(ma.Catalogue(points), seed=0)
    bandit.observe_many(range(60), means[:60])
    assert means[bandit.choose_many(20)].mean() > -0.01


@pytest.mark.parametrize(("count", "once"), [(60, False), (6000, False), (100, True)])
def test_intervals_cover_the_truth(count, once):
    rng, inside = np.random.default_rng(0), []
    for _ in range(3 if count < 1000 else 1):
        points = rng.random((count + 200, 3))
        means = np.exp(ripples(points) + 0.2 * once * rng.normal(size=len(points)))
        bandit = ma.Bandit(ma.Catalogue(points), seed=0, once=once)
        bandit.observe_many(range(count), means[:count] + 0.3 * (not once) * rng.normal(size=count))
        _, low, high = bandit.predict(range(count, count + 200))[:, 1:].to_numpy().T
        inside.append((low <= means[count:]) & (means[count:] <= high))
        # Knowing only the spread of the means would give 3.3.
        assert np.mean(high - low) < 2.6 * means.std()
    assert np.mean(inside) > 0.8


def test_the_best_dose_follows_the_context():
    bandit, rng = ma.Bandit(ma.Box(0, 100), seed=0), np.random.default_rng(0)

    def right_dose(patient):
        return 0.5 * patient["mass"] + 30 * (patient["group"] == "b")

    for _ in range(12):
        patients = [
            {"mass": rng.uniform(40, 120), "group": rng.choice(["a", "b"])} for _ in range(10)
        ]
        doses = bandit.choose_many(10, context=patients)
        misses = np.ravel(doses) - [*map(right_dose, patients)]
        bandit.observe_many(doses, -(misses**2) + 20 * rng.normal(size=10), contexts=patients)
    assert np.abs(misses).mean() < 5


@pytest.mark.parametrize("seed", [6, 7])
def test_a_context_can_reverse_which_corner_is_best(seed):
    space, slopes = ma.Polytope([*product([-1, 1], repeat=3)], [2] * 8), np.array([1, -0.8, 0.6])
    bandit, rng = ma.Bandit(space, seed=seed), np.random.default_rng(seed)
    for turn, sign in enumerate([1.0, -1.0] * 6):
        actions = bandit.choose_many(12, context=[sign])
        means = sign * np.dot(actions, slopes)
        bandit.observe_many(actions, means + 0.3 * rng.normal(size=12), contexts=[sign])
        assert turn < 10 or means.mean() > 1.4


def test_gradients_are_right_when_a_context_fixes_some_columns():
    bandit, rng = ma.Bandit(ma.Box([0, 0], [1, 9]), seed=0), np.random.default_rng(0)
    contexts = [{"x": rng.normal(), "place": place} for place in "abc" * 4]
    bandit.observe_many(rng.random((12, 2)), rng.normal(size=12), contexts=contexts)
    coder = bandit.engine.coder
    coded = coder.code(coder.read("context", contexts[:3], 3, None))
    scores = bandit.engine.learner.posterior.belief(Stream(1, 0), 3, coded)
    points, nudge = rng.random((3, 1, 2)), np.array([1e-3, -2e-3])
    ahead, behind = (scores.values(Rows.of_points(points[:, 0] + h)) for h in (nudge, -nudge))
    rise = (ahead - behind).diagonal() / 2
    np.testing.assert_allclose(scores.slopes(points)[1][:, 0] @ nudge, rise, rtol=0.01, atol=1e-6)


def test_a_screen_of_skewed_wide_columns_finds_an_inner_peak_and_covers_its_choices():
    rng, hits, inside = np.random.default_rng(0), [], []
    traits = rng.normal(size=(2000, 30))
    rewards = np.exp(hill(traits[:, :3]) + 0.2 * rng.normal(size=2000))
    for seed in range(3):
        bandit, tried = ma.Bandit(ma.Catalogue(np.exp(traits)), seed=seed, once=True), []
        for turn in range(10):
            tried += (plate := bandit.choose_many(10))
            _, low, high = bandit.predict(plate)[:, 1:].to_numpy().T
            inside += [(low <= rewards[plate]) & (rewards[plate] <= high)] * (turn > 0)
            bandit.observe_many(plate, rewards[plate])
        hits.append(np.isin(np.argsort(rewards)[-40:], tried).sum())
    # Choosing at random would find 2 of the best 40.
    assert np.mean(hits) > 10
    assert np.mean(inside) > 0.8
