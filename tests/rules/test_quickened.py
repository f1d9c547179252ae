"""A bandit's compiled choices are those of the long way, whatever has happened to its caches."""

import copy

import numpy as np
import pytest

import manyarms as ma
from manyarms.errors import ExhaustedError
from manyarms.rules import InformationDirected, Satisficing, TopTwo, UpperBound
from manyarms.rules.quickened import Quickened

RULES = [InformationDirected(), Satisficing(0.05), TopTwo(), UpperBound()]
RNG = np.random.default_rng(0)
ROWS = (RNG.standard_normal((3000, 4)) / 2).astype(np.float32)
THETA = np.array([1.0, -0.5, 0.2, 0.0])


def pair(monkeypatch, rows, model, **options):
    quick = ma.Bandit(ma.Catalogue(rows), model, seed=0, **options)
    assert quick.engine.quickened
    monkeypatch.setattr(Quickened, "_serves", serves_only(quick, Quickened._serves))
    return quick, ma.Bandit(ma.Catalogue(rows), model, seed=0, **options)


def serves_only(bandit, serves):
    return lambda self, *asked: self is bandit.engine.quickened and serves(self, *asked)


def play(quick, slow, rounds, contextual=False):
    rng = np.random.default_rng(quick.decisions)
    for _ in range(rounds):
        context = rng.standard_normal(2) if contextual else None
        action = quick.choose(context=context)
        assert [action] == slow.choose_many(1, context=context)
        reward = quick.space.encode([action]).numbers[0] @ THETA + rng.standard_normal()
        for bandit in (quick, slow):
            bandit.observe(
                action, float(reward > 0) if bandit.model.binary else reward, context=context
            )
    return action


@pytest.mark.parametrize("rule", RULES, ids=repr)
@pytest.mark.parametrize(
    ("count", "model", "options"),
    [
        (3000, ma.Linear(), {"horizon": 70}),
        (3000, ma.Linear(), {"half_life": 20, "refresh": 3, "minimize": True}),
        (50, ma.Linear(), {}),
        (3000, ma.Logistic(1.0, 4.0), {"minimize": True}),
    ],
)
def test_choices_survive_changes(monkeypatch, rule, count, model, options):
    quick, slow = pair(monkeypatch, ROWS[:count], model, rule=rule, **options)
    for change in (
        lambda bandit, last: bandit.remove([last]),
        lambda bandit, last: bandit.edit([last], -ROWS[[last]]),
        lambda bandit, last: bandit.add(np.outer([3, -3], THETA)),
        lambda bandit, last: bandit.restore(bandit.state()),
    ):
        last = play(quick, slow, 20)
        for bandit in (quick, slow):
            change(bandit, last)
    play(quick, slow, 20)
    assert quick.rehearse(5).tolist() == slow.rehearse(5).tolist()
    assert copy.deepcopy(quick.engine).choose_quickly(None) == [slow.choose()] == [quick.choose()]
    assert quick.choose_many(5) == slow.choose_many(5)


@pytest.mark.parametrize("rule", RULES[:3], ids=repr)
def test_choices_in_a_context(monkeypatch, rule):
    quick, slow = pair(monkeypatch, ROWS, ma.Linear(), rule=rule)
    play(quick, slow, 20, contextual=True)
    contexts = RNG.standard_normal((5, 2))
    assert quick.choose_many(5, context=contexts) == slow.choose_many(5, context=contexts)


def test_pruned_rows_change_no_choice(monkeypatch):
    rows = np.random.default_rng(1).standard_normal((40_000, 4), np.float32)
    quick, slow = pair(monkeypatch, rows, ma.Linear(), rule=InformationDirected())
    monkeypatch.setattr(slow.space, "anticipate", lambda *_: None)
    play(quick, slow, 250)
    assert quick.space.search.warm is not None


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_an_emptied_catalogue_is_exhausted(rule):
    bandit = ma.Bandit(ma.Catalogue(ROWS[:3]), ma.Linear(), rule=rule)
    bandit.choose()
    bandit.remove([0, 1, 2])
    with pytest.raises(ExhaustedError):
        bandit.choose()


@pytest.mark.parametrize(
    "model",
    [
        ma.Logistic(1.0, 50.0),
        ma.Logistic(slope=3.0, prior_cov=np.diag([1.0, 0, 1, 1]) + np.outer(THETA, THETA)),
        ma.Logistic(slope=9.0, prior_cov=np.outer(THETA, THETA) + np.ones((4, 4))),
        ma.Generalized("exp", 0.7, 1.0),
    ],
)
def test_bounds_stay_exact_where_deviations_can_grow(monkeypatch, model):
    play(*pair(monkeypatch, ROWS, model, rule=UpperBound(), horizon=500), 500)
