"""Certificates keep their level, and are refused wherever they would not."""

import numpy as np
import pytest
from scipy import stats

import manyarms as ma
import manyarms.simulation
from manyarms.errors import LimitError, UnsupportedError
from manyarms.simulation import claims
from manyarms.simulation.betting import betting_bound

ROWS = ma.Catalogue(np.random.default_rng(0).standard_normal((30, 3), np.float32))
LINEAR = ma.Linear(1.0, 1.0)
ALPHA = 1e-3


class Disguised(ma.simulation.Thompson):
    rule = ma.rules.Greedy()


class Timid(ma.rules.Thompson):
    def scorer(self, posterior, search, request):
        return ma.rules.Thompson(0.1).scorer(posterior, search, request)


def test_reference_bounds():
    samples = np.array([12, 7.5, 30, -2, 18, 9, 11, 14.5, 6, 21])
    assert betting_bound(samples, 100, 0.05) == pytest.approx(36.20880533, rel=1e-8)
    samples[2] = 130
    assert betting_bound(samples, 100, 0.05) == pytest.approx(75.31922673, rel=1e-8)


def test_edges_of_the_bound():
    assert betting_bound(np.array([7.0, 9.0]), 7.0, 0.05) == 7
    assert betting_bound(np.zeros(3), 0.0, 0.05) == 0
    assert betting_bound(np.full(500, -5.0), 1.0, 0.05) == 0


def normal_bound(samples, cap, risk):
    """The planted bug: the central limit theorem, which rare losses and repeated looks defeat."""
    return samples.mean() + stats.norm.isf(risk) * samples.std() / np.sqrt(len(samples))


@pytest.mark.parametrize(("bound", "sound"), [(betting_bound, True), (normal_bound, False)])
def test_the_certificate_keeps_its_level_while_runs_are_added(monkeypatch, bound, sound):
    monkeypatch.setattr(claims, "betting_bound", bound)
    model = ma.Finite([[0.9, 0.1], [0.1, 0.9]], [0.95, 0.05])
    space, exact = ma.Catalogue(["a", "b"]), ma.theory.bayes_regret(model, 2)
    repetitions, risk, failures = 60, 0.2, 0
    for seed in range(repetitions):
        result = ma.simulate(space, model, rounds=2, runs=8, seed=seed)
        looks = [result.certificate(1 - risk), result.extend(22).certificate(1 - risk)]
        failures += min(look.value for look in looks) < exact
    assert (stats.binom.sf(failures - 1, repetitions, risk) > ALPHA) == sound


def test_mean_regret_is_the_exact_regret():
    model = ma.Finite([[0.8, 0.75, 0.3], [0.3, 0.7, 0.1], [0.2, 0.35, 0.9]], [0.5, 0.2, 0.3])
    result = ma.simulate(ma.Catalogue([*"abc"]), model, rounds=6, runs=2500, refresh=3, seed=0)
    mean, error = result.regret.mean(), stats.sem(result.regret)
    assert abs(mean - ma.theory.bayes_regret(model, 6, 3)) < 3.3 * error
    assert abs(mean - ma.theory.bayes_regret(model, 6, 1)) > 3.3 * error
    assert result.curve["error"][-1] == pytest.approx(error)


def test_optimism_has_the_mean_of_regret_only_under_the_true_prior():
    def mismatch(**options):
        result = ma.simulate(ROWS, LINEAR, rounds=60, runs=500, seed=1, **options)
        return stats.ttest_rel(result.tally.optimisms, result.regret).pvalue

    assert mismatch() > ALPHA
    assert mismatch(batch=3, delay=4, contexts=[[0.5], [-1.0]]) > ALPHA
    assert mismatch(truth=ma.Linear(3.0, 1.0)) < ALPHA


def test_runs_are_added_until_the_ratio_is_met():
    result = ma.simulate(ROWS, LINEAR, rounds=200, runs=5, seed=0)
    bound = result.certificate(within=1.5)
    assert (bound.kind, bound.confidence) == ("certificate", 0.95)
    assert result.regret.mean() < bound.value <= 1.5 * result.regret.mean()
    assert result.guarantee() == ma.guarantee(ROWS, LINEAR, 200)
    unbroken = ma.simulate(ROWS, LINEAR, rounds=200, runs=result.runs, seed=0)
    assert unbroken.curve.equals(result.curve)
    with pytest.raises(LimitError, match="raise within or max_runs"):
        result.certificate(within=1.001, max_runs=200)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"truth": ma.Linear(2.0, 1.0)}, "not drawn from the model's prior"),
        ({"noise": 2.0}, "noise is not the model's"),
        ({"batch": 2, "shared_noise": 0.1}, "shares noise"),
        ({"policy": "greedy"}, "proved for TS"),
        ({"policy": Disguised()}, "proved for TS"),
        ({"rule": ma.rules.Thompson(0.5)}, "proved for TS"),
        ({"rule": Timid()}, "proved for TS"),
    ],
)
def test_only_exact_ts_in_its_own_world_has_a_guarantee_or_bets_on_optimism(options, reason):
    result = ma.simulate(ROWS, LINEAR, rounds=10, runs=2, seed=0, **options)
    with pytest.raises(UnsupportedError, match=f"no guarantee.*{reason}"):
        result.guarantee()
    assert "guarantee" not in str(result)
    assert "Gaussian tail" in result.certificate().name


def test_a_truth_with_no_known_tail_has_no_certificate():
    options = {"truth": lambda rng: rng.random(3), "baselines": "uniform"}
    result = ma.simulate(ROWS, LINEAR, rounds=10, runs=2, seed=0, **options)
    with pytest.raises(UnsupportedError, match="give it as max_gap"):
        result.certificate()
    assert "certificate" not in str(result)
    assert result.comparisons() == {}


def test_bounded_gaps_certify_any_policy():
    theta = np.array([1.0, 0.0, -1.0])
    for options, gap in [
        ({"truth": theta}, np.ptp(ROWS.schema.sample().numbers @ theta)),
        ({"truth": ma.Logistic()}, 1),
        ({"truth": lambda rng: rng.random(3), "max_gap": 20}, 20),
    ]:
        result = ma.simulate(ROWS, LINEAR, rounds=10, runs=9, policy="uniform", seed=0, **options)
        expected = betting_bound(result.regret, 10 * gap, 0.05)
        assert result.certificate().value == pytest.approx(expected)


def test_a_false_max_gap_is_refused():
    with pytest.raises(ma.InputError, match="but a round lost"):
        ma.simulate(ROWS, LINEAR, rounds=50, runs=1, truth=lambda rng: [1, 1, 1], max_gap=0.01)
    with pytest.raises(ma.InputError, match="gaps have no limit"):
        ma.simulate(ROWS, LINEAR, rounds=50, runs=1, max_gap=1000)


def test_a_delay_is_paid_for_in_the_guarantee():
    result = ma.simulate(ROWS, LINEAR, rounds=500, runs=1, refresh=2, delay=5)
    assert result.guarantee() == ma.guarantee(ROWS, LINEAR, 500, 7, fixed_set=False)
