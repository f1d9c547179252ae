"""States written by release 0.1.0 restore. Running this file under that release writes them."""

from pathlib import Path

import numpy as np
import pytest

import manyarms as ma

FOLDER = Path(__file__).parent / "version1"
ITEMS = np.random.default_rng(0).normal(size=(12, 2))
CASES = {
    "linear": (lambda: ma.Catalogue(ITEMS), ma.Linear(), {"b": 1.0, "a": -0.5}, {"refresh": 2}),
    "array": (lambda: ma.Catalogue(ITEMS), ma.Linear(), np.array([1.0, 2.0]), {}),
    "logistic": (lambda: ma.Catalogue(ITEMS), ma.Logistic(), None, {"once": True}),
    "arms": (lambda: ma.Catalogue([*"abcdef"]), ma.Logistic(), None, {"half_life": 9}),
    "default": (lambda: ma.Catalogue(ITEMS), None, None, {}),
}


def started(case):
    space, model, context, options = CASES[case]
    return ma.Bandit(space(), model, seed=3, **options), context


def played(case):
    bandit, context = started(case)
    for reward in (1, 0, 0, 1, 1):
        bandit.observe(bandit.choose(context=context), reward, context=context)
    best = bandit.best(3, context=context)
    actions = {"then.actions": np.array(best["action"].to_list())}
    return bandit.state() | actions | {"then.means": best["mean"].to_numpy()}


@pytest.mark.parametrize("case", [case for case in CASES if case != "default"])
def test_a_stated_model_believes_what_it_did_and_carries_on(case):
    bandit, context = started(case)
    with np.load(FOLDER / f"{case}.npz") as state:
        bandit.restore(state)
        actions, means = state["then.actions"].tolist(), state["then.means"]
    assert bandit.predict(actions, context=context)["mean"].to_numpy() == pytest.approx(means)
    for _ in range(2):
        bandit.observe(actions[0], 0, context=context)
    assert bandit.predict(actions[:1], context=context)["mean"][0] < means[0]


def test_the_default_model_says_how_to_upgrade_and_changes_nothing():
    bandit, _ = started("default")
    with np.load(FOLDER / "default.npz") as state, pytest.raises(ma.InputError, match="save"):
        bandit.restore(state)
    assert bandit.choose() == started("default")[0].choose()


if __name__ == "__main__":
    for name in CASES:
        np.savez_compressed(FOLDER / f"{name}.npz", **played(name))
