"""The live bounds keep their stated level, over truths drawn from the prior."""

import numpy as np
import pytest
from scipy import stats

import manyarms as ma
from manyarms.bandit import certificates, progress
from manyarms.models.gaussian.dense import DensePosterior

ALPHA = 1e-3
X = np.random.default_rng(0).standard_normal((12, 3))
SPACE = ma.Catalogue(X)


def test_reference_ranks():
    assert certificates.quantile_rank(1000, 0.05) == 951
    most = [certificates.most_exceedances(1000, 0.05, 0.01, look) for look in (1, 2, 3)]
    assert most == [32, 30, 29]
    assert certificates.most_exceedances(10, 0.05, 0.01, 1) == -1


def experiments(count, **options):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        means = X @ rng.standard_normal(3)
        yield ma.Bandit(SPACE, ma.Linear(1, 1), seed=seed, **options), means, rng


def play(bandit, means, rng, rounds):
    actions = bandit.choose_many(rounds)
    bandit.observe_many(actions, means[actions] + rng.standard_normal(rounds))
    return means[actions]


@pytest.fixture(params=["sound", "overconfident"])
def sound(request, monkeypatch):
    if request.param == "overconfident":  # planted bug: draws a fifth as wide as the posterior
        true = DensePosterior._parameters

        def narrow(self, stream, n):
            return 0.8 * self.moments()[0] + 0.2 * true(self, stream, n)

        monkeypatch.setattr(DensePosterior, "_parameters", narrow)
    return request.param == "sound"


def keeps_level(misses, risk):
    return stats.binomtest(sum(misses), len(misses), risk, "greater").pvalue > ALPHA


@pytest.mark.parametrize("sign", [1, -1])
def test_quantiles_cover_the_true_regret_and_gap(sound, sign):
    regret_misses, gap_misses = [], []
    for bandit, means, rng in experiments(300, minimize=sign < 0, refresh=4):
        played, best = sign * play(bandit, means, rng, 6), (sign * means).max()
        now = bandit.progress(confidence=0.9)
        regret_misses.append((best - played).sum() > now.regret.value + 1e-9)
        gap_misses.append(best - sign * means[now.recommendation] > now.gap.value + 1e-9)
    assert keeps_level(regret_misses, 0.1) == keeps_level(gap_misses, 0.1) == sound
    # Nor is the bound vacuous.
    assert stats.binomtest(sum(regret_misses), 300, 0.1, "less").pvalue > ALPHA


def test_stopping_at_the_first_chance_keeps_its_level(sound):
    wrong, stopped = [], 0
    for bandit, means, rng in experiments(120):
        for _ in range(8):
            play(bandit, means, rng, 4)
            if (now := bandit.progress(tolerance=0.2, confidence=0.95)).stop:
                break
        stopped += now.stop
        wrong.append(now.stop and means.max() - means[now.recommendation] > 0.2)
    assert stopped > 20
    assert keeps_level(wrong, 0.05) == sound


def test_only_an_exact_posterior_gives_a_certificate():
    def kinds(model, change=lambda bandit: None, **options):
        bandit = ma.Bandit(SPACE, model, seed=0, **options)
        bandit.observe(0, 1.0)
        change(bandit)
        now = bandit.progress(0.1)
        assert (now.gap.kind if now.gap.known else "not known") in str(now)
        return now.gap.kind, now.regret.kind

    assert kinds(ma.Linear(1, 1)) == ("certificate", "certificate")
    assert kinds(ma.Linear(1, 1), lambda b: b.remove([3])) == ("certificate", "estimate")
    assert kinds(ma.Linear(1, 1), half_life=10) == ("unknown", "unknown")
    assert kinds(None) == ("unknown", "unknown")


def test_counts_are_the_same_as_their_single_trials():
    counted, single = (ma.Bandit(SPACE, ma.Linear(1, 1), seed=0) for _ in range(2))
    counted.observe(3, 20.0, trials=10)
    single.observe_many([3] * 10, [2.0] * 10)
    assert counted.progress().trials == single.progress().trials == 10
    assert counted.log.observations(SPACE)[0].rewards.tolist() == [2]


def test_the_chance_that_an_untested_action_is_best():
    bandit = ma.Bandit(ma.Catalogue([*"abc"]), ma.Linear(1, 1e-3), seed=0)
    bandit.observe("a", 0.5)
    for exclude, rivals in ((None, 2), (["c"], 1)):
        expected = 1 - stats.norm.cdf(0.5) ** rivals
        found = bandit.progress(exclude=exclude).chance_untested_is_best
        assert stats.binomtest(round(1000 * found), 1000, expected).pvalue > ALPHA


def test_many_contexts_are_sampled_and_called_an_estimate():
    bandit, rng = ma.Bandit(SPACE, ma.Linear(1, 1), seed=0), np.random.default_rng(1)
    contexts, actions = rng.standard_normal((2000, 1)), rng.integers(12, size=2000)
    means = contexts * X[:, 0]
    bandit.observe_many(actions, means[np.arange(2000), actions], contexts=contexts)
    losses = means.max(axis=1) - means[np.arange(2000), actions]
    now = bandit.progress()
    assert (now.regret.kind, now.recommendation) == ("estimate", None)
    assert abs(now.regret.value / 2000 - losses.mean()) < 4 * losses.std() / 100**0.5
    assert bandit.progress(context=[3.0]).recommendation == X[:, 0].argmax()


def test_a_restored_bandit_does_not_certify_what_its_log_lacks():
    bandit, means, rng = next(experiments(1))
    play(bandit, means, rng, 30)
    bandit.observe(0, 1.0, trials=5)
    restored = ma.Bandit(SPACE, ma.Linear(1, 1), seed=0)
    restored.restore(bandit.state())
    first, second = bandit.progress(0.5), restored.progress(0.5)
    assert (second.trials, second.gap, second.stop) == (35, first.gap, first.stop)
    assert second.regret.name == "regret since the restore"
    assert second.chance_untested_is_best is None


@pytest.mark.parametrize(
    ("value", "shown"),
    [(0.12341, "0.1235"), (15790.2, "15,791"), (0.07, "0.07"), (1.00001e-9, "1.001e-09")],
)
def test_a_bound_is_shown_rounded_up(value, shown):
    assert str(ma.Bound(value, "guarantee", "G")) == f"{shown} (guarantee: G)"
    gap = ma.Bound(0.12301, "certificate", "gap", confidence=0.95)
    assert "within 0.124 " in str(progress.Progress(1, 0, gap, gap, None, None, None))


def test_the_sentence_says_why_a_gap_within_the_tolerance_is_not_yet_enough():
    gap = ma.Bound(3.5, "certificate", "gap", confidence=0.95)
    near, far = (str(progress.Progress(9, 0, gap, gap, None, limit, False)) for limit in (5, 3))
    assert "needs a margin" in near
    assert far.endswith("keep going.")


def test_an_action_counts_as_tested_even_if_its_context_is_not_sampled():
    rng = np.random.default_rng(0)
    bandit = ma.Bandit(ma.Catalogue(rng.standard_normal((400, 2))), ma.Linear(1, 1), seed=0)
    bandit.observe_many(range(400), rng.standard_normal(400), contexts=rng.random((400, 1)))
    assert bandit.progress(context=[0.5]).chance_untested_is_best == 0
