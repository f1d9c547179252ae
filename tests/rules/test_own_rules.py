"""A rule of one's own: it is obeyed, checked, stored by name, and given no guarantee."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from scipy import stats

import manyarms as ma
from manyarms.errors import UnsupportedError
from manyarms.rules import Auto, Greedy, Rule, Thompson, UpperBound
from manyarms.scores.weights import Weights
from manyarms.simulation import LinUCB, loops
from manyarms.simulation.wording import call

FEATURES = np.random.default_rng(0).standard_normal((12, 3))
ROWS, LINEAR = ma.Catalogue(FEATURES), ma.Linear(1.0, 1.0)
SMALL = {"rounds": 30, "runs": 3, "seed": 1}


@dataclass(frozen=True)
class Says(Rule):
    answer: Any

    def choose(self, posterior, search, request):
        return self.answer


class Contrary(Thompson):
    def scorer(self, posterior, search, request):
        return lambda *draw: -posterior.draw(*draw)


class Coin(Thompson):
    """Row 0 with chance 1/4, and otherwise row 1."""

    def choose(self, posterior, search, request):
        return [int(x > 0.25) for x in request.stream.generator().random(request.n)]

    def is_random(self, posterior, search, request):
        return True


@pytest.mark.parametrize(
    ("answer", "options", "message"),
    [
        ([1], {}, "a list of 2 row numbers"),
        (None, {}, "a list of 2 row numbers"),
        ([[1], [1, 2]], {}, "a list of 2 row numbers"),
        ([1.0, 2.0], {}, "a list of 2 row numbers"),
        ([1, 12], {}, "row 12 is not eligible"),
        ([1, -1], {}, "row -1 is not eligible"),
        ([1, 2], {"exclude": [2]}, "row 2 is not eligible"),
        ([1, 2], {"among": "x0 > 99"}, "row 1 is not eligible"),
        ([1, 5], {"candidates": FEATURES[:5]}, "row 5 is not eligible"),
        ([3, 3], {"distinct": True}, "row 3 comes twice"),
    ],
)
def test_rows_that_do_not_meet_the_request_are_refused(answer, options, message):
    bandit = ma.Bandit(ROWS, LINEAR, rule=Says(answer))
    with pytest.raises(ma.InputError, match=f"Says.choose: .*{message}"):
        bandit.choose_many(2, **options)
    assert bandit.decisions == len(bandit.log) == 0


def test_a_row_that_was_tried_once_or_removed_is_refused():
    tried, removed = (ma.Bandit(ROWS, LINEAR, rule=Says([4]), once=once) for once in (True, False))
    assert tried.choose() == removed.choose() == 4
    removed.remove(4)
    for bandit in (tried, removed):
        with pytest.raises(ma.InputError, match="row 4 is not eligible"):
            bandit.choose()


@pytest.mark.parametrize(
    ("answer", "among", "message"),
    [
        ([[2, 0]], None, "outside"),
        ([0, 1], None, "shape"),
        ([[np.nan, 0]], None, "nan"),
        ([[0, 1]], [[1, 0]], "not in among"),
    ],
)
def test_points_that_do_not_meet_the_request_are_refused(answer, among, message):
    with pytest.raises(ma.InputError, match=f"Says.choose: .*{message}"):
        ma.Bandit(ma.Ball(2), LINEAR, rule=Says(answer)).choose(among=among)


@pytest.mark.parametrize("gives", [lambda posterior: posterior.expected(None), lambda _: [1, 2]])
def test_a_scorer_gives_as_many_scores_as_are_asked_for(gives):
    class Short(Rule):
        def scorer(self, posterior, search, request):
            return lambda *_: gives(posterior)

    with pytest.raises(ma.InputError, match="Short was asked for 2 Scores"):
        ma.Bandit(ROWS, LINEAR, rule=Short()).choose_many(2)


def test_a_subclass_is_not_passed_over_by_the_quick_or_compiled_loop():
    contrary = ma.Bandit(ROWS, LINEAR, rule=Contrary(), seed=0)
    lowest = ma.Bandit(ROWS, LINEAR, minimize=True, seed=0)
    assert [contrary.choose() for _ in range(9)] == [lowest.choose() for _ in range(9)]
    result = ma.simulate(ROWS, LINEAR, rule=Contrary(), baselines=["uniform", "ts"], **SMALL)
    names = ["Contrary(scale=1.0)", "uniform", "Thompson sampling"]
    assert result.summary()["policy"].to_list() == names
    assert result.summary()["regret"].is_sorted(descending=True)


@pytest.mark.parametrize("rule", [Thompson(0.9), UpperBound(), Greedy(), Contrary()], ids=repr)
def test_other_rules_have_no_guarantee_and_are_certified_by_their_gaps(rule):
    result = ma.simulate(ROWS, LINEAR, rule=rule, **SMALL)
    with pytest.raises(UnsupportedError, match="for TS"):
        result.guarantee()
    assert "Gaussian tail" in result.certificate().name
    with pytest.raises(UnsupportedError, match=r"for Thompson\(\) as it is"):
        ma.guarantee(ROWS, LINEAR, 30, rule=rule)
    assert not [*ma.theory.all_bounds(ROWS, LINEAR, 30, rule=rule)]
    bounded = ma.simulate(ROWS, LINEAR, rule=rule, truth=[1, 0, 0], **SMALL)
    assert "bounded gaps" in bounded.certificate().name


def test_each_choice_has_randomness_of_its_own_however_it_is_batched():
    batch, later = (ma.rules.Request(3, ma.protocols.Stream(7, first)) for first in (0, 2))
    assert batch.own_stream(2) == later.own_stream(0)
    assert len({batch.own_stream(place).key for place in range(3)} | {7}) == 4
    assert batch.generator(2).random() == later.generator(0).random() != batch.generator(1).random()


@pytest.mark.parametrize("rule", [Thompson(), Auto()], ids=repr)
def test_thompson_sampling_keeps_them_by_any_name(rule):
    given, default = (ma.simulate(ROWS, LINEAR, rule=each, **SMALL) for each in (rule, None))
    assert (str(given), given.bounds()) == (str(default), default.bounds())
    assert ma.guarantee(ROWS, LINEAR, 30, rule=rule) == given.guarantee()


@pytest.mark.parametrize("space", [ROWS, ma.Ball(3)], ids=repr)
@pytest.mark.parametrize("rule", [UpperBound(), UpperBound(1), Greedy()], ids=repr)
def test_a_simulated_rule_plays_as_a_bandit_with_it(space, rule):
    def agent(space, seed):
        return ma.Bandit(space, LINEAR, rule=rule, seed=seed, horizon=SMALL["rounds"])

    result = ma.simulate(space, LINEAR, rule=rule, baselines=agent, batch=2, **SMALL)
    assert result.regret == pytest.approx(result.baselines["agent"].regret)
    assert result.replay().rule == rule


def test_rules_that_have_a_compiled_form_use_it(monkeypatch):
    monkeypatch.delattr(loops, "PlainLoop")
    result = ma.simulate(ROWS, LINEAR, rule=UpperBound(1), baselines=[LinUCB(1), Greedy()], **SMALL)
    assert (result.regret == result.baselines["LinUCB (width 1)"].regret).all()


def test_the_default_model_is_not_called_thompson_sampling():
    rivals, rewards = ["ts", "two-step", Auto()], FEATURES[:, 0]
    result = ma.backtest(ROWS, rewards, rounds=6, runs=1, rule=Thompson(), baselines=rivals)
    names = ["Thompson sampling", "the default model", "the default model with refresh 2"]
    assert result.summary()["policy"].to_list() == [result.policy, *result.baselines] == names
    policies = [each.entry.policy for each in result.baselines.values()]
    code = call(result.problem, result.entry, 1, policies)
    again = eval(code, {"manyarms": ma, "space": ROWS, "rewards": rewards, "model": ma.Adaptive()})
    assert again.summary().equals(result.summary())
    with pytest.raises(ma.InputError, match="not both"):
        ma.backtest(ROWS, rewards, rounds=6, runs=1, rule=Greedy(), policy="uniform")


def test_a_sweep_files_runs_under_their_rule(tmp_path):
    def swept(**options):
        return ma.sweep({"rows": (ROWS, LINEAR)}, path=tmp_path / "runs.db", **SMALL, **options)

    assert swept(rule=Thompson(0.5)).resumed == swept(rule=Thompson(0.6)).resumed == 0
    both = swept(rule=Thompson(0.5), policies=["ts", Contrary(0.5)])
    assert (both.resumed, both.summary().height) == (3, 3)
    alone = ma.simulate(ROWS, LINEAR, rule=Thompson(0.5), **SMALL)
    assert (both["rows", 30].regret == alone.regret).all()


@pytest.mark.parametrize("rule", [Thompson(0.5), UpperBound(1.5), Greedy(), Auto()], ids=repr)
def test_files_keep_a_rule(rule, tmp_path):
    bandit = ma.Bandit(ROWS, LINEAR, rule=rule, seed=3)
    bandit.observe(0, 1.0)
    ma.save(bandit, tmp_path / "saved")
    with ma.Campaign.create(tmp_path / "made", ROWS, LINEAR, rule=rule, seed=3) as campaign:
        campaign.record(0, 1.0)
    wanted = bandit.choose_many(8)
    for name in ("saved", "made"):
        assert ma.load(tmp_path / name).rule == rule
        with ma.Campaign.open(tmp_path / name) as campaign:
            decisions = campaign.choose_many(8)
        assert [decision.action for decision in decisions] == wanted
        random = isinstance(rule, Thompson | Auto)
        assert {decision.propensity is not None for decision in decisions} == {random}
    with pytest.raises(ma.InputError, match="which is fixed"):
        ma.load(tmp_path / "made", rule=Thompson(3))


def test_a_rule_of_ones_own_is_passed_again_and_rehearsed_as_it_chooses(tmp_path):
    path = tmp_path / "coin"
    ma.Campaign.create(path, ROWS, LINEAR, rule=Coin(), seed=0, propensity_draws=1000).close()
    for wrong in (None, Thompson()):
        with pytest.raises(ma.InputError, match=r"a Coin .* with rule="):
            ma.Campaign.open(path, rule=wrong)
    with ma.Campaign.open(path, rule=Coin()) as campaign:
        shares = {each.action: each.propensity for each in campaign.choose_many(30)}
    assert shares[0] + shares[1] == pytest.approx(1)
    assert stats.binomtest(round(1000 * shares[0]), 1000, 0.25).pvalue > 1e-3


def test_a_rule_that_does_not_say_it_is_random_logs_no_propensity(tmp_path):
    with ma.Campaign.create(tmp_path / "says", ROWS, LINEAR, rule=Says([2] * 200)) as campaign:
        assert {each.propensity for each in campaign.choose_many(200)} == {None}


def test_propensities_are_drawn_with_the_budget_that_the_choice_had(tmp_path):
    heard = []

    class Listens(Rule):
        def scorer(self, posterior, search, request):
            heard.append((request.spent, request.left))
            return posterior.draw

    with ma.Campaign.create(tmp_path / "few", ROWS, LINEAR, rule=Listens(), horizon=7) as campaign:
        for _ in range(3):
            campaign.choose_many(4)
    assert heard == [(0, 3)] * 2 + [(4, 0)] * 2 + [(8, None)] * 2


def test_scores_that_are_not_numbers_give_no_point():
    class Broken(Rule):
        def scorer(self, posterior, search, request):
            return lambda *_: Weights(np.full((1, 3), np.nan))

    with pytest.raises(ma.InputError, match="Broken are not all finite"):
        ma.Bandit(ma.Ball(3), LINEAR, rule=Broken()).choose()
