"""A user's space or posterior may hand over any array, and gets the right answer or an error."""

import numpy as np
import pytest

import manyarms as ma
from manyarms.protocols import Model, Rows, WeightPosterior
from manyarms.scores.weights import Weights

RNG = np.random.default_rng(0)
X, THETA = RNG.standard_normal((500, 6)), RNG.integers(-9, 10, 6)
FORMS = {
    "float32": lambda weights: weights.astype(np.float32),
    "integers": lambda weights: weights,
    "strided": lambda weights: np.repeat(weights.astype(float), 2, axis=-1)[..., ::2],
    "columns first": lambda weights: np.asfortranarray(weights, float),
}


class Certain(Model, WeightPosterior):
    def __init__(self, form):
        self.form = form

    def start(self, schema, plan):
        return self

    def draw(self, stream, n, contexts):
        return Weights(self.form(np.tile(THETA, (n, 1))))

    def draw_one(self, key, number, context):
        return self.form(THETA)

    def ellipsoid(self):
        return THETA, np.eye(6)

    expected = update = update_one = None


@pytest.mark.parametrize("form", FORMS)
def test_weights_of_any_type_and_layout_find_the_best_row(form):
    bandit, best = ma.Bandit(ma.Catalogue(X), Certain(FORMS[form])), (X @ THETA).argmax()
    chosen = [bandit.choose(), bandit.choose(among=[0, best]), bandit.choose(candidates=X)]
    assert {*chosen, *bandit.choose_many(3)} == {best}


@pytest.mark.parametrize("space", [ma.Catalogue(X), ma.Ball(6), ma.Box(np.zeros(6), 1)], ids=repr)
def test_weights_of_the_wrong_length_are_refused(space):
    bandit = ma.Bandit(space, Certain(lambda weights: weights[..., :3]))
    for choose in (bandit.choose, lambda: bandit.choose_many(2)):
        with pytest.raises(ma.InputError, match="Weights have shape"):
            choose()


class Strided(ma.Ball):
    def locate(self, action):
        return -1, np.repeat(action, 2)[::2]


class TooWide(ma.Ball):
    def encode(self, actions):
        return Rows.of_points(np.ones((len(actions), 40)))


def test_a_spaces_own_features_never_reach_a_kernel_unchecked():
    plain, strided, wide = (
        ma.Bandit(kind(3), ma.Linear(1, 1), seed=0) for kind in (ma.Ball, Strided, TooWide)
    )
    for bandit in (plain, strided):
        bandit.observe(np.array([0.1, 0.5, -0.7]), 2.0)
    np.testing.assert_array_equal(strided.choose(), plain.choose())
    with pytest.raises(ma.InputError, match="40 numeric columns"):
        wide.observe([0, 0, 0], 1.0)
    with pytest.raises(ma.InputError, match="40 numeric columns"):
        wide.observe_many([[0, 0, 0]], [1.0])


class Heuristic(ma.Ball):
    exact_when_linear = False


def test_a_search_that_may_miss_earns_no_guarantee_or_certificate():
    space, model = Heuristic(3), ma.Linear(1, 1)
    assert ma.Bandit(space, model).progress().gap.kind == "unknown"
    with pytest.raises(ma.InputError, match="may be local"):
        ma.guarantee(space, model, 100)
