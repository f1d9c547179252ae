"""The compiled loop, the plain loop and a loop written out over `Bandit` all agree."""

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.simulation import Greedy, LinUCB, loops
from manyarms.simulation.players import compiled_player
from manyarms.simulation.problem import Schedule
from manyarms.simulation.run import Run

RNG = np.random.default_rng(0)
FEATURES = RNG.standard_normal((60, 4), np.float32) / 2
ROWS = ma.Catalogue(FEATURES)
CONTEXTS = RNG.standard_normal((7, 2))
LINEAR = ma.Linear(1.0, 0.5, prior_mean=[0.3, 0, 0, -0.2])
PLAIN = ma.Linear(1.0, 0.5)
THETAS = RNG.standard_normal((9, 4)) / 2
THREE_OUTCOMES = ma.Finite(probs=RNG.dirichlet([1, 1, 1], (5, 60)), rewards=[0, 0.5, 2])
FACTORS = ma.Catalogue(
    pl.DataFrame({"base": [*"abc"] * 8, "salt": [*"wxyz"] * 6, "heat": RNG.random(24)})
)


def assert_loops_agree(monkeypatch, play):
    compiled = play()
    assert compiled_player(Run(compiled.problem, compiled.entry, 0)) is not None
    monkeypatch.setattr(loops, "compiled_player", lambda run: None)
    plain = play()
    assert compiled.regret.min() > 0
    np.testing.assert_allclose(compiled.curve.to_numpy(), plain.curve.to_numpy(), 1e-8, 1e-10)
    np.testing.assert_allclose(compiled.simple_regret, plain.simple_regret, 1e-6, 1e-9)
    if compiled.problem.scores_optimism(compiled.entry.policy):
        np.testing.assert_allclose(compiled.tally.optimisms, plain.tally.optimisms, 1e-8)


@pytest.mark.parametrize(
    ("space", "model", "options"),
    [
        (ROWS, LINEAR, {}),
        (ROWS, LINEAR, {"refresh": 2}),
        (ROWS, LINEAR, {"batch": 7, "delay": 3, "refresh": 2, "shared_noise": 0.5}),
        (ROWS, LINEAR, {"batch": 1100, "rounds": 2500}),
        (ROWS, PLAIN, {"contexts": CONTEXTS, "batch": 3}),
        (ROWS, LINEAR, {"truth": ma.Generalized("exp", 0.3, 0.1)}),
        (ROWS, LINEAR, {"policy": Greedy(0.2), "batch": 4}),
        (ROWS, PLAIN, {"policy": "greedy", "contexts": CONTEXTS}),
        (ROWS, LINEAR, {"policy": "linucb", "delay": 2}),
        (ROWS, LINEAR, {"policy": "ucb", "batch": 7}),
        (ROWS, PLAIN, {"policy": "ts:auto", "batch": 4, "contexts": CONTEXTS}),
        (ma.Ball(4), LINEAR, {"policy": "ts:0.5"}),
        (ROWS, LINEAR, {"policy": "ids", "delay": 2}),
        (ROWS, ma.Logistic(1.0, 5.0), {"policy": "ids"}),
        (ROWS, PLAIN, {"policy": "satisficing:0.1", "contexts": CONTEXTS, "batch": 3}),
        (FACTORS, PLAIN, {"policy": "top-two"}),
        (ma.Ball(4), LINEAR, {"policy": "ids"}),
        (ma.Box(-1, [1, 2, 3, 4]), LINEAR, {"policy": "top-two"}),
        (FACTORS, PLAIN, {}),
        (ma.Catalogue([*"abcd"]), LINEAR, {"batch": 3}),
        (ma.Ball(4), LINEAR, {}),
        (ma.Ball(4), PLAIN, {"contexts": CONTEXTS, "policy": Greedy(0.2)}),
        (ma.Box(-1, [1, 2, 3, 4]), LINEAR, {"truth": ma.Logistic(1.0, 3.0), "noise": 0}),
        (ROWS, ma.Logistic(1.0, 5.0), {}),
        (ROWS, ma.Logistic(1.0, 5.0), {"batch": 40, "delay": 9}),
        (ROWS, ma.Logistic(1.0, 3.0), {"policy": "linucb"}),
        (ROWS, ma.Generalized("exp", 1.0, 0.5), {"policy": "linucb"}),
        (ma.Catalogue([*"abcd"]), ma.Logistic(1.0, 5.0), {"batch": 3}),
        (ma.Ball(2), ma.Logistic(0.3, 3.0), {"rounds": 700, "contexts": CONTEXTS}),
        (ROWS, ma.Generalized("logistic", 1.0, 0.2), {}),
        (ROWS, THREE_OUTCOMES, {"refresh": 2}),
        (ROWS, THREE_OUTCOMES, {"policy": "ids"}),
        (ROWS, ma.Finite.from_parameters(THETAS, noise_sd=2.0), {"policy": "satisficing:0.1"}),
        (ma.Ball(4), ma.Finite.from_parameters(THETAS, "logistic", slope=2.0), {}),
        (ROWS, ma.Finite.from_parameters(THETAS, noise_sd=2.0), {}),
    ],
)
def test_compiled_loop_agrees_with_bandit(monkeypatch, space, model, options):
    settings = {"rounds": 150, "runs": 2, "seed": 3, **options}
    assert_loops_agree(monkeypatch, lambda: ma.simulate(space, model, **settings))


@pytest.mark.parametrize("policy", ["ts", "linucb"])
@pytest.mark.parametrize("minimize", [False, True])
def test_backtests_agree(monkeypatch, policy, minimize):
    rewards = FEATURES @ THETAS[0] + FEATURES[:, 0] ** 2
    options = {"once": policy == "ts", "minimize": minimize, "policy": policy, "noise": 0.3}
    assert_loops_agree(
        monkeypatch,
        lambda: ma.backtest(
            ROWS, rewards, model=LINEAR, rounds=30, runs=2, batch=5, seed=1, **options
        ),
    )


def test_warm_search_changes_no_choice(monkeypatch):
    space = ma.Catalogue(RNG.standard_normal((150_000, 4), np.float32))
    pruned, search = [], type(space.search)
    anticipate = search.anticipate

    def spy(self, *arguments):
        anticipate(self, *arguments)
        pruned.append(self.warm is not None)

    monkeypatch.setattr(search, "anticipate", spy)
    ma.simulate(space, PLAIN, rounds=2000, runs=1, seed=2)
    assert any(pruned)
    assert_loops_agree(monkeypatch, lambda: ma.simulate(space, PLAIN, rounds=2000, runs=2, seed=2))


def test_lazy_linucb_equals_scoring_every_row(monkeypatch):
    rows = np.random.default_rng(1).standard_normal((5000, 5))
    scales = np.array([1, 10, 0.1, 1, 1])
    space = ma.Catalogue((rows / np.linalg.norm(rows, axis=1, keepdims=True) * scales).astype("f4"))
    options = {"rounds": 700, "runs": 3, "seed": 5, "policy": LinUCB(1.5)}
    assert_loops_agree(monkeypatch, lambda: ma.simulate(space, ma.Linear(1 / scales), **options))


def test_a_loop_written_out_has_the_same_regret():
    theta = THETAS[1]
    result = ma.simulate(ROWS, LINEAR, rounds=300, runs=1, refresh=2, truth=theta, seed=8)
    run, means = Run(result.problem, result.entry, 0), FEATURES @ theta
    bandit, regret = ma.Bandit(ROWS, LINEAR, seed=run.seed, refresh=2), 0.0
    for noise in run.noise(0, 300):
        action = bandit.choose()
        bandit.observe(action, means[action] + noise)
        regret += means.max() - means[action]
    assert result.regret[0] == pytest.approx(regret)
    assert result.replay().best(3).equals(bandit.best(3))


@pytest.mark.parametrize("batch", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("delay", [0, 1, 4, 5])
@pytest.mark.parametrize("refresh", [1, 2, 4, 9])
def test_span_is_the_longest_wait(batch, delay, refresh):
    schedule, rounds = Schedule(batch, delay, refresh), np.arange(200)
    visible = schedule.visible(0, 200)
    assert (rounds - visible).max() + 1 == schedule.span
    assert schedule.periodic == (visible == rounds - rounds % schedule.span).all()
