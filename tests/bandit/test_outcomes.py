"""Results of several named outcomes, through the bandit's events and a campaign's file."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import manyarms as ma
from manyarms.bandit import events
from manyarms.bandit.events import Event

ROWS = np.random.default_rng(0).normal(size=(30, 3))
TABLE = {"x": ROWS[:, 0], "kind": [*"abc"] * 10}
HISTORY = [
    Event("chose", [1, 2, 3, 4]),
    Event("observed", [1, 2, 4], [5.0, 6.0, 7.0], outcome="cost"),
    Event("observed", [3, 1], [0.5, 0.25]),
    Event("observed", [3, 9], [14.0, 21.0], trials=[2, 3], outcome="pH"),
    Event("failed", [7]),
    Event("observed", [2, 1], [1.5, 0.75], trials=[2, 1]),
    Event("observed", [3], [8.0], outcome="cost"),
]
MODELS = pytest.mark.parametrize("model", [ma.Linear(), ma.Adaptive()], ids=["Linear", "Adaptive"])


def played(history, model=None, source=ROWS, **options):
    bandit = ma.Bandit(ma.Catalogue(source), model or ma.Linear(), seed=0, **options)
    for event in history:
        events.replay(bandit, event)
    return bandit


def means(bandit, outcome, context=None):
    engine = bandit.engine
    posterior = engine.learners[outcome].informed([])
    scores = posterior.expected(engine.outlook(context)[1])
    return posterior.to_reward(scores.values(bandit.space.schema.sample())[0])


def results(bandit):
    """Each result as its outcome, action, total and trials."""
    return [
        (it.outcome, action, it.rewards[at], 1 if it.trials is None else it.trials[at])
        for it in events.events(bandit)
        if it.kind == "observed"
        for at, action in enumerate(it.actions)
    ]


@MODELS
@pytest.mark.parametrize("options", [{}, {"refresh": 3}, {"half_life": 4}])
@pytest.mark.parametrize("outcome", ["reward", "cost", "pH"])
def test_each_outcome_is_learnt_as_if_it_were_the_only_reward(model, options, outcome):
    own = [it for it in HISTORY if it.kind == "observed" and it.outcome == outcome]
    alone = played([replace(it, outcome="reward") for it in own], model, **options)
    bandit = played(HISTORY, model, **options)
    assert np.array_equal(means(bandit, outcome), means(alone, "reward"))
    assert [it[1:] for it in results(bandit) if it[0] == outcome] == [
        it[1:] for it in results(alone)
    ]
    (logged,), (expected,) = (
        bandit.log.observations(bandit.space, outcome),
        alone.log.observations(alone.space),
    )
    assert np.array_equal([logged.rewards, logged.weights], [expected.rewards, expected.weights])


@MODELS
def test_other_outcomes_change_neither_choices_nor_advice(model):
    bandit = played(HISTORY, model, bounds=(0, 1))
    plain = played([it for it in HISTORY if it.outcome == "reward"], model, bounds=(0, 1))
    assert str(bandit.progress(0.1)) == str(plain.progress(0.1))
    assert bandit.choose_many(5) == plain.choose_many(5)


def test_a_refused_result_starts_no_posterior():
    bandit = played([])
    events.check(bandit, HISTORY[1])
    with pytest.raises(ValueError, match="context"):
        events.replay(bandit, replace(HISTORY[1], contexts=[[1.0], [2.0]]))
    assert [*bandit.engine.learners] == ["reward"] and not len(bandit.log)


@MODELS
@pytest.mark.parametrize("refresh", [1, 3])
def test_every_posterior_follows_new_rows_categories_and_contexts(model, refresh, tmp_path):
    # A stated model has no categories of context but the slot, and no keys that come later.
    context = {"age": 3} | ({"site": "a", "hour": 9} if model.flexible_contexts else {})
    history = [
        Event("observed", [0, 1], [1.0, 2.0], None, {"age": 1}, [0, 1], outcome="cost"),
        Event("observed", [0, 1], [0.1, 0.2], None, {"age": 2}, [0, 1]),
        Event("observed", [{"x": 0.5, "kind": "z"}], [7.0], None, {"age": 1}, [2], outcome="pH"),
        Event("observed", [2], [3.0], None, context, [3], outcome="cost"),
    ]
    bandit = played(history, model, TABLE, refresh=refresh)
    bandit.add([{"x": 2.0, "kind": "y"}])
    ma.save(bandit, path := tmp_path / "saved")
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("DELETE FROM checkpoints")
    for outcome in ("reward", "cost", "pH"):
        expected = means(bandit, outcome, context)
        assert expected.shape == (31,) and np.isfinite(expected).all()
        assert np.array_equal(means(ma.load(path), outcome, context), expected)


@MODELS
@pytest.mark.parametrize("checkpoints", [True, False])
def test_a_file_keeps_every_outcome_on_its_decision(model, checkpoints, tmp_path):
    ma.save(bandit := played(HISTORY, model), path := tmp_path / "saved")
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("DELETE FROM checkpoints WHERE NOT ?", [checkpoints])
        others = sql.execute("SELECT id, outcome, reward FROM other_outcomes").fetchall()
    costs = [(id, "cost", cost) for id, cost in enumerate([5, 6, 8, 7], 1)]
    assert others == sorted([*costs, (3, "pH", 14), (5, "pH", 21)])
    with ma.Campaign.open(path) as campaign:
        assert campaign.export()["reward"].to_list() == [0.25, 1.5, 0.5, None, None, None, 0.75]
    loaded = ma.load(path)
    assert results(loaded) == results(bandit)
    for outcome in ("reward", "cost", "pH"):
        assert np.array_equal(means(loaded, outcome), means(bandit, outcome))
