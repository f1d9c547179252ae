"""Proofs and compiled loops cover the library's own models and searches, not overrides of them."""

from dataclasses import dataclass

import numpy as np
import pytest

import manyarms as ma
from manyarms.errors import UnsupportedError
from manyarms.models.linear import GaussianNoise
from manyarms.scores.weights import Weights
from manyarms.simulation import loops

FEATURES = np.random.default_rng(0).standard_normal((20, 3))
MEANS = np.random.default_rng(1).random((6, 20))
ROWS, LINEAR = ma.Catalogue(FEATURES), ma.Linear(1.0, 1.0)


class Greedily:
    def start(self, schema, plan):
        posterior = super().start(schema, plan)

        class Greedy(type(posterior)):
            linear = False

            def draw(self, stream, n, contexts):
                return self.expected(contexts)

        posterior.__class__ = Greedy
        return posterior


class GreedyLinear(Greedily, ma.Linear): ...


class GreedyFinite(Greedily, ma.Finite): ...


class GreedyLogistic(Greedily, ma.Logistic): ...


class Overconfident(ma.Linear):
    def likelihood(self):
        return GaussianNoise(self.noise_sd**2 / 100)


class Contrary:
    def top(self, scores, k=1, among=None, barred=None):
        return super().top(-scores, k, among, barred)

    def pick(self, weights):
        return super().pick(-weights)


class ContraryRows(Contrary, ma.Catalogue): ...


class ContraryGrid(Contrary, ma.Grid): ...


class AdmittedlyContrary(ContraryRows):
    exact_when_linear = False


class Halfway(ma.Ball):
    def argmax_many(self, weights):
        return super().argmax_many(weights) / 2


CHANGED = {
    "greedy Linear": (ROWS, GreedyLinear(1.0, 1.0)),
    "greedy Finite": (ROWS, GreedyFinite(MEANS)),
    "likelihood": (ROWS, Overconfident(1.0, 1.0)),
    "catalogue": (ContraryRows(FEATURES), LINEAR),
    "catalogue, Finite": (ContraryRows(FEATURES), ma.Finite(MEANS)),
    "admitted": (AdmittedlyContrary(FEATURES), ma.Finite(MEANS)),
    "grid": (ContraryGrid({"a": ["x", "y"], "b": ["u", "v"]}), LINEAR),
    "ball": (Halfway(3), LINEAR),
}


@pytest.mark.parametrize(("space", "model"), CHANGED.values(), ids=CHANGED)
def test_an_override_has_no_guarantee_and_no_certificate_that_rests_on_one(space, model):
    with pytest.raises(UnsupportedError, match="overrides"):
        ma.guarantee(space, model, 100)
    assert not list(ma.theory.all_bounds(space, model, 100))
    assert ma.Bandit(space, model).progress().gap.kind != "certificate"
    result = ma.simulate(space, model, rounds=5, runs=2, seed=0)
    with pytest.raises(UnsupportedError, match="overrides"):
        result.guarantee()
    if isinstance(model, ma.Finite):  # bounded gaps certify whatever was played
        assert "bounded gaps" in result.certificate().name
    else:
        with pytest.raises(UnsupportedError, match="no certificate"):
            result.certificate()


@pytest.mark.parametrize(("space", "model"), [*CHANGED.values(), (ROWS, GreedyLogistic())])
def test_the_simulator_plays_the_override(monkeypatch, space, model):
    played = ma.simulate(space, model, rounds=30, runs=2, seed=0).regret
    monkeypatch.setattr(loops, "compiled_player", lambda run: None)
    np.testing.assert_array_equal(
        played, ma.simulate(space, model, rounds=30, runs=2, seed=0).regret
    )


def test_the_theory_refuses_an_override():
    with pytest.raises(UnsupportedError, match=r"overrides Finite\.start"):
        ma.theory.bayes_regret(GreedyFinite(MEANS), 2)
    with pytest.raises(UnsupportedError, match=r"overrides Linear\.likelihood"):
        ma.theory.gaussian_setting(ROWS, Overconfident())


def test_a_method_replaced_on_one_object_counts_too():
    space = ma.Ball(3)
    space.top = lambda scores, *rest: ma.Ball(3).top(Weights(np.ones((1, 3))))
    with pytest.raises(UnsupportedError, match=r"overrides Ball\.top"):
        ma.guarantee(space, LINEAR, 100)


def test_a_subclass_that_only_adds_keeps_everything():
    @dataclass(frozen=True)
    class Usual(ma.Linear):
        noise_sd: float = 0.5

        def describe(self):
            return "our usual model"

    class Shop(ma.Catalogue):
        def __repr__(self):
            return "the shop"

    ours, plain = (Shop(FEATURES), Usual()), (ROWS, ma.Linear(1.0, 0.5))
    assert ma.guarantee(*ours, 100) == ma.guarantee(*plain, 100)
    assert ma.Bandit(*ours).progress().gap.kind == "certificate"
    first, second = (ma.simulate(*pair, rounds=20, runs=5, seed=0) for pair in (ours, plain))
    assert first.certificate() == second.certificate()


def test_a_subclass_may_state_its_claim_again():
    class Counted(ma.Ball):
        exact_when_linear = True

        def argmax_many(self, weights):
            return super().argmax_many(weights)

    class Vouched(Overconfident):
        exact = True

    assert ma.guarantee(Counted(3), LINEAR, 100) == ma.guarantee(ma.Ball(3), LINEAR, 100)
    assert ma.Bandit(ROWS, Vouched()).progress().gap.kind == "certificate"
    with pytest.raises(UnsupportedError, match="overrides"):
        ma.guarantee(ROWS, Vouched(), 100)


def test_a_round_searches_through_an_overridden_top():
    class FirstTwo(ma.Catalogue):
        def top(self, scores, k=1, among=None, barred=None):
            return super().top(scores, k, [0, 1], barred)

    bandit = ma.simulate(FirstTwo(FEATURES), LINEAR, rounds=30, runs=1, seed=0).replay()
    assert {bandit.choose() for _ in range(30)} <= {0, 1}
    assert {ma.Bandit(ROWS, LINEAR, seed=seed).choose() for seed in range(30)} - {0, 1}
