"""Certificates for any rule under a Gaussian prior, and for comparisons on the same worlds."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from scipy import stats

import manyarms as ma
from manyarms.errors import UnsupportedError
from manyarms.simulation import OnSphere, bounds
from manyarms.simulation.bounds import certificate_terms
from manyarms.simulation.claims import Claim
from manyarms.simulation.run import Run
from manyarms.simulation.tally import Tally

RNG = np.random.default_rng(0)
ROWS = ma.Catalogue(RNG.standard_normal((30, 3), np.float32))
SIGNS = ma.Catalogue(np.array([[1.0], [-1.0]]))
LINEAR = ma.Linear(1.0, 1.0)
ALPHA = 1e-3


@dataclass(frozen=True)
class Worst(ma.rules.Rule):
    def scorer(self, posterior, search, request):
        return lambda stream, n, contexts: -posterior.draw(stream, n, contexts)


def terms_of(space, model=LINEAR, rounds=1, **options):
    result = ma.simulate(space, model, rounds=rounds, runs=1, policy="uniform", seed=0, **options)
    return result, certificate_terms(result.problem, result.entry)


def test_the_tail_is_exact_for_two_opposite_actions():
    caps, losses = terms_of(SIGNS, rounds=7)[1].clipping(3000)
    sigmas = caps / 14  # a round's largest gap is 2|θ|
    exact = 14 * (stats.norm.pdf(sigmas) - sigmas * stats.norm.sf(sigmas)) * 2
    assert (losses >= exact).all()
    np.testing.assert_allclose(losses, exact, rtol=0.02)
    assert (np.diff(caps) >= 0).all()


@pytest.mark.parametrize(
    ("space", "options"),
    [
        (ROWS, {"truth": ma.Linear([3.0, 0.1, 1.0], prior_mean=[0, 9, 0])}),
        (ROWS, {"truth": ma.Generalized("exp", 0.4)}),
        (ROWS, {"contexts": [[0.5], [-3.0]], "truth": ma.Linear(1.0, prior_mean=2.0)}),
        (ma.Ball(4), {"truth": ma.Linear(prior_cov=np.full((4, 4), 0.9) + np.eye(4) / 10)}),
        (ma.Catalogue([*"abcdefg"]), {}),
        (ma.Catalogue(pl.DataFrame({"base": [*"abc"] * 2, "salt": [*"xy"] * 3})), {}),
        (OnSphere(5, 2), {"max_norm": 1, "truth": ma.Linear([2.0, 1.0], prior_mean=[4, 0])}),
    ],
)
def test_clipping_the_worst_play_loses_no_more_than_is_added(space, options):
    result, terms = terms_of(space, **options)
    (cap,), (loss,) = terms.clipping(1)
    runs = (Run(result.problem, result.entry, number) for number in range(300))
    ends = (bounds._extremes(run.problem, run.world) for run in runs)
    gaps = np.array([high - low for low, high in ends]).max(axis=1)
    excess = np.maximum(gaps - cap, 0)
    assert excess.mean() - 3.3 * stats.sem(excess) <= loss
    assert gaps.max() > cap / 8
    assert np.maximum(gaps - cap / 10, 0).mean() > loss  # planted: a cap that is too low


def test_an_intercept_with_a_wide_prior_does_not_loosen_the_certificate():
    shifted = ma.Catalogue(np.array([[1.0, 1.0], [-1.0, 1.0]]))
    caps = terms_of(shifted, ma.Linear([1.0, 100.0]))[1].clipping(50)[0]
    np.testing.assert_allclose(caps, terms_of(SIGNS)[1].clipping(50)[0], rtol=0.01)


def tally_of(regrets):
    tally = Tally(1)
    tally.regrets.extend(regrets)
    return tally


def rare_disasters(rng, runs):
    """On `SIGNS` in one round: the worst play just when |θ| > 2, and else the best."""
    sizes = np.abs(rng.standard_normal(runs))
    return 2 * sizes * (sizes > 2)


DISASTERS = 4 * stats.norm.pdf(2)


def forgets_the_tail(terms):
    return terms._replace(clipping=lambda runs: (np.ones(runs), np.zeros(runs)))


@pytest.mark.parametrize("bug", [None, forgets_the_tail, "cap from the runs"])
@pytest.mark.parametrize("kind", ["alone", "difference", "ratio"])
def test_certificates_keep_their_level_while_runs_are_added(kind, bug):
    rng, risk, repetitions, failures = np.random.default_rng(1), 0.1, 60, 0
    sound = terms_of(SIGNS)[1]
    truth = {"alone": DISASTERS, "difference": DISASTERS - 0.5, "ratio": DISASTERS / 0.5}[kind]
    for _ in range(repetitions):
        own, other, looks = rare_disasters(rng, 400), rng.random(400), []
        for runs in (12, 60, 400):
            terms = bug(sound) if callable(bug) else sound
            if isinstance(bug, str):
                terms = sound._replace(clipping=bounds._always(own[:runs].max() + 0.01, 0.0))
            rival = None if kind == "alone" else tally_of(other[:runs])
            looks.append(Claim(tally_of(own[:runs]), rival, kind == "ratio", terms, risk).bound())
        failures += min(looks) < truth
    assert (stats.binom.sf(failures - 1, repetitions, risk) > ALPHA) == (bug is None)


def test_what_clipping_loses_is_added_back():
    regrets = tally_of(rare_disasters(np.random.default_rng(2), 40_000))
    terms = terms_of(SIGNS)[1]
    (cap,), (loss,) = terms.clipping(1)

    def bound(added):
        low = terms._replace(clipping=bounds._always(cap, added))
        return Claim(regrets, None, False, low, 0.05).bound()

    assert bound(0.0) < DISASTERS < bound(loss)


def test_a_rule_of_your_own_is_certified_as_tightly_as_asked():
    result = ma.simulate(SIGNS, LINEAR, rule=Worst(), rounds=2, runs=5, seed=0)
    bound = result.certificate(within=1.6)
    # Each round loses E|θ|, and the second more, by E θ·sign(draw) = E|θ| × a correlation of ½.
    first = math.sqrt(2 / math.pi)
    assert first * (2 + 0.5) < bound.value <= 1.6 * result.regret.mean()
    assert bound.label == "95% certificate"


def test_a_comparison_is_certified_on_the_same_worlds():
    result = ma.simulate(ROWS, LINEAR, rounds=100, runs=10, policy="linucb", seed=0)
    less = result.certificate(against="uniform", within=3)
    own, other = result.regret.mean(), result.baselines["uniform"].regret.mean()
    assert own - other < less.value <= 3 * own - other < 0
    assert "less that of uniform" in less.name
    assert result.comparisons() == {"uniform": less}
    assert own / other < result.certificate(against="uniform", ratio=True).value < 1
    uniform = result.baselines["uniform"]
    assert uniform.certificate(against=result).value > other - own


def test_a_comparison_needs_another_policy():
    result = ma.simulate(ROWS, LINEAR, rounds=5, runs=2, seed=0)
    with pytest.raises(ma.InputError, match="another policy"):
        result.certificate(against=ma.rules.Thompson())
    with pytest.raises(ma.InputError, match="needs a baseline"):
        result.certificate(ratio=True)


def test_nothing_to_lose_is_certified_as_zero():
    result = ma.simulate(ma.Catalogue(np.zeros((3, 2))), LINEAR, rounds=5, runs=2, policy="greedy")
    assert result.certificate().value == 0
    assert result.certificate(against="ts", ratio=True).value == 0


def test_a_tail_that_overflows_is_refused():
    with pytest.raises(UnsupportedError, match="overflows"):
        terms_of(SIGNS, truth=ma.Generalized("exp", 30.0))
