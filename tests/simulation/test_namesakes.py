"""A researcher's own rules never share runs with one another, nor state between runs."""

import threading
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import manyarms as ma
from manyarms.simulation import Custom, OnSphere

# Under this θ, row i loses i in every round.
LADDER, LINEAR, THETA = ma.Catalogue(-np.arange(4.0)[:, None]), ma.Linear(1.0, 1.0), [1.0]


class Always(ma.rules.Rule):
    def __init__(self, row):
        self.row = row

    def choose(self, posterior, search, request):
        return [self.row] * request.n


@dataclass(frozen=True)
class Asking(ma.rules.Rule):
    ask: object

    def choose(self, posterior, search, request):
        return [self.ask()] * request.n


@dataclass(frozen=True)
class First(ma.rules.Rule):
    rows: object

    def choose(self, posterior, search, request):
        return [min(self.rows)] * request.n


class Tiring(Always):
    def choose(self, posterior, search, request):
        self.row += 1
        return [min(self.row, 3)]


def agent(row):
    return lambda space, seed: ma.Bandit(space, LINEAR, rule=Always(row), seed=seed)


def played(**options):
    return ma.simulate(LADDER, LINEAR, truth=THETA, rounds=2, runs=40, seed=0, **options)


@pytest.mark.parametrize("make", [Always, agent, lambda row: Custom(agent(row), "mine")])
def test_a_comparison_never_takes_the_runs_of_a_namesake(make):
    result, worst = played(policy="uniform"), make(3)
    assert result.certificate(against=worst).value < 0
    assert result.certificate(against=worst).value < 0
    for compare in (result.compare, lambda best: result.certificate(against=best)):
        with pytest.raises(ma.InputError, match="two policies are called"):
            compare(make(0))


def test_namesakes_whose_settings_are_arrays_are_refused_plainly():
    rows = np.full(2000, 3)
    with pytest.raises(ma.InputError, match="two policies are called"):
        played(rule=First(rows), baselines=First(rows - (np.arange(2000) == 1000)))


def test_state_in_a_rule_does_not_pass_from_run_to_run():
    rule = Tiring(-1)
    assert played(rule=rule).regret.tolist() == [1.0] * 40
    assert rule.row == -1


def test_a_rule_that_cannot_be_copied_is_refused():
    with pytest.raises(ma.InputError, match="own copy of the rule Always"):
        played(rule=Always(threading.Lock()))


def holding(row):
    return Asking(lambda: row)


@pytest.mark.parametrize(
    "make",
    [
        holding,
        lambda row: Asking([None, lambda: 1, lambda: 2][row]),
        lambda row: Asking(lambda row=row: row),
        lambda row: Asking(partial(int, row)),
        lambda row: First(frozenset({row, 3})),
    ],
)
def test_a_sweeps_file_tells_rules_apart_by_all_their_settings(make, tmp_path):
    options = {"rounds": 1, "runs": 2, "truth": THETA, "path": tmp_path / "runs.db"}
    for row, kept in [(1, 0), (2, 0), (1, 2)]:
        grid = ma.sweep({"ladder": (LADDER, LINEAR)}, rule=make(row), **options)
        assert grid["ladder", 1].regret.tolist() == [row, row]
        assert grid.resumed == kept


def test_actions_on_the_sphere_need_no_max_norm():
    bounds = [
        ma.simulate(OnSphere(5, 2), LINEAR, rounds=5, runs=2, seed=0, **given).guarantee()
        for given in ({}, {"max_norm": 1})
    ]
    assert bounds[0] == bounds[1]
    with pytest.raises(ma.InputError, match="count"):
        OnSphere(-1, 2)
