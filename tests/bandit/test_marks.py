"""Results that name a plate or a related task, or that lie at a limit."""

import datetime
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest

import manyarms as ma
from manyarms.bandit import events
from manyarms.models.adaptive.posterior import AdaptivePosterior
from manyarms.protocols import Observations

SPACE = ma.Catalogue(np.random.default_rng(0).normal(size=(12, 2)))


class Listening(AdaptivePosterior):
    """Keeps what it is told, learns none of it, and says that plate i adds 10 (i + 1)."""

    def update(self, observations):
        self.told = [*getattr(self, "told", []), observations]

    def plate_shifts(self):
        return np.array([10.0, 20.0])


@dataclass(frozen=True)
class Listener(ma.Adaptive):
    def start(self, schema, plan):
        return Listening(schema, False)


def told(bandit):
    return Observations.joined(bandit.engine.learner.posterior.told)


@pytest.mark.parametrize("form", [list, np.array, pl.Series, pd.Series])
def test_results_at_a_limit_reach_the_posterior_and_the_log(form):
    bandit = ma.Bandit(SPACE, Listener())
    bandit.observe(0, "≤ 5")
    bandit.observe_many([1, 2, 3], form([">100", "7.5", "<-1e-3"]))
    bandit.observe_many([4, 5], [3, "<2"])
    bandit.observe_many([6, 7], [8, 9], censored=[1, 0])
    for results in (told(bandit), *bandit.log.observations(bandit.space)):
        assert results.rewards.tolist() == [5, 100, 7.5, -0.001, 3, 2, 8, 9]
        assert results.censored.tolist() == [-1, 1, 0, -1, 0, -1, 1, 0]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (ma.Linear(), {"rewards": [1, "<5"]}, r"rewards\[1\] is only a limit"),
        (ma.Adaptive(binary=True), {"rewards": [1, "<1"]}, "only a limit"),
        (ma.Linear(), {"tasks": "old"}, "related task"),
        (None, {"rewards": ["<5", None]}, r"rewards\[1\] is nan"),
        (None, {"rewards": ["<5", "about 3"]}, "about 3"),
        (None, {"rewards": ["<5", "failed"]}, "call fail"),
        (None, {"rewards": ["<5", 2], "trials": 3}, "single trial"),
        (None, {"censored": [2, 0]}, "censored must be"),
        (None, {"plates": [1, 2, 3]}, "3 entries"),
    ],
)
def test_a_refusal_changes_nothing(model, options, message):
    bandit = ma.Bandit(SPACE, model)
    with pytest.raises(ValueError, match=message):
        bandit.observe_many([0, 1], **{"rewards": [0, 1], "plates": "A"} | options)
    assert not len(bandit.log) and not bandit.engine.plates.labels


def test_plates_are_matched_by_their_text_and_reported_by_label():
    bandit, day = ma.Bandit(SPACE, Listener()), datetime.date(2026, 3, 1)
    bandit.observe(0, 1.0, plate=3)
    bandit.observe_many([1, 2, 3, 4], [1, 2, 3, 4], plates=["3", day, np.nan, 3.0])
    bandit.observe_many([5], [1])
    assert told(bandit).plates.tolist() == [0, 0, 1, -1, 0, -1]
    assert bandit.plate_shifts() == {3: 10, day: 20}


def test_a_stated_model_ignores_plates():
    marked, plain = (ma.Bandit(SPACE, ma.Linear(), seed=0) for _ in range(2))
    marked.observe_many([0, 1], [1, 2], plates=["a", "b"])
    plain.observe_many([0, 1], [1, 2])
    assert marked.choose_many(9) == plain.choose_many(9) and marked.plate_shifts() == {}


def test_a_related_result_is_not_a_test():
    bandit = ma.Bandit(SPACE, Listener(), once=True, bounds=(0, 10), seed=0)
    waiting = bandit.choose()
    bandit.observe_many(range(12), np.arange(12) * 100, tasks="other substrate")
    assert [*bandit.engine.pending] == [waiting] and bandit.log.last_batch == 1
    other = (waiting + 1) % 12
    bandit.observe_many([other, waiting], [1, 500], tasks=[None, "third"])
    assert told(bandit).tasks.tolist() == [0] * 12 + [-1, 1]
    assert bandit.log.observations(bandit.space)[0].rewards.tolist() == [1]
    assert bandit.progress().trials == 1 and len(bandit.choose_many(10)) == 10


def test_marks_survive_a_replay_and_a_restore_while_they_wait():
    played, replayed, restored = (ma.Bandit(SPACE, Listener(), refresh=4) for _ in range(3))
    played.observe_many([0, 1, 2], ["<1", 2, 3], plates=["a", None, 7], tasks=[None, None, "t"])
    for event in events.events(played):
        events.replay(replayed, event)
    restored.restore(played.state())
    for bandit in (played, replayed, restored):
        bandit.observe(3, 4.0, plate="7")
        results = told(bandit)
        assert results.plates.tolist() == [0, -1, 1, 1]
        assert results.censored.tolist() == [-1, 0, 0, 0]
        assert results.tasks.tolist() == [-1, -1, 0, -1]


@pytest.mark.parametrize(
    ("last", "minimize", "best"),
    [([">50", ">40"], False, None), ([">50", "<3"], False, 10), (["<99", 11], False, None),
     ([">50", ">40"], True, 0), (["<3", 11], True, None)],
)  # fmt: skip
def test_a_limit_closes_the_gap_only_if_it_settles_which_is_best(last, minimize, best):
    bandit = ma.Bandit(SPACE, Listener(), once=True, minimize=minimize)
    bandit.observe_many(range(12), [*range(10), *last])
    progress = bandit.progress(0.5)
    assert progress.stop == (best is not None)
    assert progress.recommendation == best if progress.stop else progress.chance_of_gain is None


def test_advice_counts_a_weighing_as_a_result_of_its_action():
    bandit = ma.Bandit(ma.Grid({"mass": [0.1, 0.2, 0.3]}), once=True)
    bandit.observe_many([{"mass": mass} for mass in (0.1, 0.198, 0.301, 0.7)], [1, 5, 2, 9])
    progress = bandit.progress(0.1)
    assert progress.stop and progress.recommendation == {"mass": 0.2}


def test_advice_is_on_rewards_without_their_plates_shifts():
    bandit = ma.Bandit(SPACE, Listener(), once=True)
    bandit.observe_many(range(12), range(12), plates=["a"] * 6 + ["b"] * 6)
    assert bandit.progress().recommendation == 5
