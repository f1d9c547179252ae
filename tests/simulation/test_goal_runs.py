"""Backtests and simulations with goals and limits."""

import pickle

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.bandit import events

_RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(_RNG.random((150, 2)), ["x", "y"]).with_columns(
    (100 * pl.col("x") * (1 - (pl.col("y") - 0.4) ** 2)).alias("yield"),
    cost=pl.col("x") ** 2 + pl.col("y") / 3,
    oven=pl.Series([*"ABC"] * 50),
)
SPACE, BARE = ma.Catalogue(FRAME), ma.Catalogue(FRAME.select("x", "y", "oven"))
RUN = {"rounds": 20, "batch": 5, "runs": 2, "once": True, "seed": 0}


def chosen(result):
    return [it.actions for it in events.events(result.replay()) if it.kind == "chose"]


def area(points):
    x, y = points[np.argsort(-points[:, 0])].T
    return x @ np.diff(np.maximum.accumulate(y), prepend=0)


@pytest.mark.parametrize("kind", ["max", "min"])
def test_a_plain_goal_is_a_plain_backtest(kind):
    plain = ma.backtest(BARE, FRAME["yield"], minimize=kind == "min", **RUN)
    for given in (ma.Catalogue(FRAME.drop("cost")), None), (BARE, FRAME), (BARE, FRAME["yield"]):
        assert ma.backtest(*given, goals=f"{kind} Yield", **RUN).curve.equals(plain.curve)


@pytest.mark.parametrize("known", [[], ["cost"]])
def test_several_goals_report_the_hypervolume_missed(known):
    result = ma.backtest(
        SPACE, goals=["max yield", "min cost"], known=known, baselines="uniform", **RUN
    )
    bandit = result.replay()
    assert bandit.space.schema.number_names == ("x", "y", *known)
    assert bandit.outcomes == ("yield", "cost")[: 2 - len(known)]
    merits = FRAME.select("yield", -pl.col("cost")).to_numpy()
    scaled = (merits - merits.min(axis=0)) / np.ptp(merits, axis=0)
    missed = 1 - area(scaled[np.ravel(chosen(result))]) / area(scaled)
    assert result.regret[0] == pytest.approx(missed, abs=2e-4)
    assert result.summary()["excess"][1] > 0 and "hypervolume" in str(result)
    assert [*map(type, result.bounds().values())][1:] == [str, str]


def test_a_row_that_breaks_a_limit_is_worth_the_least():
    result = ma.backtest(BARE, FRAME, goals="max yield", limits="cost < 0.5", **RUN)
    worth = np.where(FRAME["cost"] < 0.5, FRAME["yield"], FRAME["yield"].min())
    lost = np.sort(worth)[-20:].sum() - worth[np.ravel(chosen(result))].sum()
    assert result.regret[0] == pytest.approx(lost)


def test_every_baseline_keeps_to_a_limit_on_known_columns():
    options = {"goals": "max yield", "limits": "cost < 0.3", "known": "cost", "baselines": True}
    rounds = int((FRAME["cost"] < 0.3).sum())
    result = ma.backtest(BARE, FRAME, **options, **RUN | {"rounds": rounds, "runs": 1})
    assert len(result.baselines) > 2 and result.summary()["regret"].max() < 1e-9


def test_batches_share_a_value_and_runs_start_from_earlier_results():
    earlier = {"actions": range(40), "rewards": FRAME["yield"][:40], "tasks": "old"}
    result = ma.backtest(BARE, FRAME["yield"], same="oven", earlier=earlier, **RUN)
    assert [FRAME["oven"][rows].n_unique() for rows in chosen(result)] == [1] * 4
    assert next(events.events(result.replay())).tasks == ["old"] * 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goals": "max purity"}, "'purity' is not one of the columns"),
        ({"goals": "max yield", "known": "yield"}, "nothing to learn"),
        ({"goals": "max yield", "known": "price"}, "known: 'price'"),
        ({"goals": "max yield", "limits": "oven = 'A'"}, "name it in known"),
        ({"goals": "max yield", "limits": "cost > 9"}, "no row meets"),
        ({"goals": "max yield", "minimize": True}, "not both"),
        ({"goals": ["max a", "max b"], "rewards": FRAME["x"]}, "by outcome"),
        ({}, "give rewards"),
    ],
)
def test_unsound_backtests_are_refused(options, message):
    with pytest.raises((ValueError, LookupError), match=message):
        ma.backtest(SPACE, **options, **RUN)


@pytest.mark.parametrize("goals", ["max a * x", "min a", ["max a", "min b"]])
def test_each_outcome_is_simulated_in_a_world_of_its_own(goals):
    space, options = ma.Catalogue(FRAME.select("x", "y")), {"rounds": 30, "runs": 6, "seed": 1}
    result = ma.simulate(space, ma.Linear(1, 0.1), goals=goals, baselines="uniform", **options)
    assert result.summary()["excess"][1] > 0
    with pytest.raises(ValueError, match="no certificate"):
        result.certificate()
    assert pickle.loads(pickle.dumps(result)).extend(1).regret[-1] == result.extend(1).regret[-1]
