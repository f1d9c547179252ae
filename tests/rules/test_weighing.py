"""The rules that weigh many worlds, against their definitions and their exact forms."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy import optimize, special, stats

import manyarms as ma
from manyarms.errors import ExhaustedError
from manyarms.rules import InformationDirected, Satisficing, Thompson, TopTwo
from manyarms.rules.names import parse_rule

ALPHA = 1e-3
RULES = [InformationDirected(), Satisficing(0.3), TopTwo()]


def problem(seed, worlds=9, actions=11):
    rng = np.random.default_rng(seed)
    means = rng.standard_normal((worlds, actions))
    return means, means.argmax(axis=1), rng.dirichlet(np.full(worlds, 0.7))


def frequencies(model, rule, times, **options):
    size = model.means.shape[1]
    bandit = ma.Bandit(ma.Catalogue([*map(str, range(size))]), model, rule=rule, seed=0, **options)
    return np.bincount(bandit.rehearse(times).ravel(), minlength=size)


def fits(counts, chances):
    """Whether no count is further from its chance than Monte Carlo error allows."""
    tests = zip(counts.tolist(), chances.clip(1e-9, 1 - 1e-9), strict=True)
    return min(stats.binomtest(k, counts.sum(), p).pvalue for k, p in tests) > ALPHA / len(counts)


@pytest.mark.parametrize("seed", range(12))
def test_no_mixture_has_a_lower_information_ratio(seed):
    means, best, masses = problem(seed)
    centre = masses @ means
    regrets, gains = masses @ means.max(axis=1) - centre, 0
    for winner in set(best):
        given = masses * (best == winner)
        gains += given.sum() * (given @ means / given.sum() - centre) ** 2
    shares, ends = np.linspace(0, 1, 2001)[:, None], np.eye(len(centre))
    pairs = combinations_with_replacement(ends, 2)
    mixtures = np.vstack([shares * one + (1 - shares) * other for one, other in pairs])
    least = ((mixtures @ regrets) ** 2 / (mixtures @ gains)).min()
    chances = InformationDirected().chances(means, best, masses)
    assert chances.sum() == pytest.approx(1)
    assert (chances @ regrets) ** 2 / (chances @ gains) == pytest.approx(least, rel=1e-4)


def test_an_action_that_is_never_best_is_taken_if_it_reveals_the_best():
    means = np.column_stack([np.eye(20), np.linspace(-0.9, 0.9, 20)])
    model = ma.Finite(means, noise_sd=0.01)
    assert frequencies(model, InformationDirected(), 20)[20] == 20
    assert frequencies(model, Thompson(), 20)[20] == 0


def rate_and_distortion(losses, masses, chances):
    """Of the best channel that weights the actions by `chances`, with a distortion of 1."""

    def channel(log_slope):
        return special.softmax(np.log(chances) - np.exp(log_slope) * losses, axis=1)

    def excess(log_slope):
        return masses @ (channel(log_slope) * losses).sum(axis=1) - 1

    laws = channel(optimize.brentq(excess, -20, 20))
    return masses @ special.rel_entr(laws, masses @ laws).sum(axis=1), masses @ laws


@pytest.mark.parametrize("tolerance", [0.05, 0.3, 0.6])
@pytest.mark.parametrize("seed", range(4))
def test_the_target_has_the_least_rate_within_the_tolerance(seed, tolerance):
    means, best, masses = problem(seed)
    losses = ((means.max(axis=1, keepdims=True) - means) / tolerance) ** 2
    assert (masses @ losses).min() > 1
    reference = np.full(means.shape[1], 1 / means.shape[1])
    for _ in range(100):
        least, reference = rate_and_distortion(losses, masses, reference + 1e-300)
    chances = Satisficing(tolerance).chances(means, best, masses)
    assert chances.sum() == pytest.approx(1)
    assert rate_and_distortion(losses, masses, chances)[0] < least + 3e-3


def test_tolerance_leads_from_thompson_sampling_to_one_safe_action():
    means = np.column_stack([np.eye(3), np.full(3, 0.8)])
    best, masses = np.arange(3), np.array([0.5, 0.3, 0.2])
    assert Satisficing(1e-9).chances(means, best, masses) == pytest.approx([*masses, 0], abs=1e-6)
    assert Satisficing(0.21).chances(means, best, masses).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("masses", [[0.5, 0.3, 0.2], [1 - 3e-30, 2e-30, 1e-30]])
def test_top_two_has_russos_law(masses):
    masses = np.array(masses)
    others = masses * (1 - np.eye(3))
    expected = (masses + masses @ (others / others.sum(axis=1, keepdims=True))) / 2
    assert TopTwo().chances(np.eye(3), np.arange(3), masses) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rule", "sampled"),
    [
        (InformationDirected(), InformationDirected(draws=1024)),
        (Satisficing(0.25), Satisficing(0.25, draws=256)),
        (TopTwo(), TopTwo(draws=64)),
    ],
    ids=repr,
)
def test_draws_agree_with_the_exact_form(rule, sampled):
    means = np.array([[1, 0.2, 0.3, 0.1], [0.5, 1, 0.3, 0.1], [0.6, 0, 1.4, 0.2]])
    masses = np.array([0.7, 0.2, 0.1])
    exact = rule.chances(means, means.argmax(axis=1), masses)
    assert fits(frequencies(ma.Finite(means, masses, noise_sd=1), rule, 600), exact)
    assert fits(frequencies(ma.Finite(-means, masses, noise_sd=1), rule, 600, minimize=True), exact)
    # The same worlds, each listed so often that they are sampled.
    copies = ma.Finite(means.repeat(100, axis=0), masses.repeat(100) / 100, noise_sd=1)
    assert fits(frequencies(copies, sampled, 600), exact)
    assert not fits(frequencies(copies, Thompson(), 600), exact)


@pytest.mark.parametrize("size", [3, 300])
def test_top_two_finds_the_challenger_of_a_sure_leader(size):
    means = np.append([100.0, 90.0], np.zeros(size - 2))
    space = ma.Catalogue([*map(str, range(size))])
    bandit = ma.Bandit(space, ma.Linear(prior_mean=means), rule=TopTwo(), seed=0)
    counts = np.bincount(bandit.rehearse(100).ravel(), minlength=size)
    assert fits(counts, np.append([0.5, 0.5], np.zeros(size - 2)))


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_a_batch_is_its_choices_one_by_one(rule):
    space = ma.Catalogue(np.random.default_rng(0).standard_normal((400, 5)))
    one, other = (ma.Bandit(space, ma.Linear(), rule=rule, seed=1) for _ in "ab")
    assert one.choose_many(30) == [other.choose() for _ in range(30)]
    assert len({*one.choose_many(40, distinct=True)}) == 40
    assert len({*one.choose_many(3, distinct=True, among=[4, 5, 6])}) == 3
    with pytest.raises(ExhaustedError, match="20"):
        one.choose_many(21, distinct=True, among=[*range(20)])


@pytest.mark.parametrize("rule", [*RULES, TopTwo(draws=8), Thompson("auto")], ids=repr)
def test_a_rule_is_saved_and_logs_propensities(tmp_path, rule):
    space, model = ma.Catalogue(np.eye(4)), ma.Linear()
    with ma.Campaign.create(tmp_path / "a.campaign", space, model, rule=rule, seed=0) as campaign:
        assert 0 < campaign.choose().propensity <= 1
    bandit = ma.Bandit(space, model, rule=rule, seed=0)
    bandit.observe(bandit.choose(), 1.0)
    ma.save(bandit, tmp_path / "b.campaign")
    loaded = ma.load(tmp_path / "b.campaign")
    assert loaded.rule == rule and loaded.choose_many(9) == bandit.choose_many(9)


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("ids", InformationDirected()),
        ("InformationDirected", InformationDirected()),
        ("satisficing:1e-1", Satisficing(0.1)),
        ("top-two", TopTwo()),
        ("ts:0.5", Thompson(0.5)),
        ("ts:auto", Thompson("auto")),
        ("ucb", ma.rules.UpperBound()),
    ],
)
def test_a_rule_is_read_from_text(text, rule):
    assert parse_rule(text) == rule


@pytest.mark.parametrize("text", ["", "idz", "ids:3", "satisficing", "satisficing:0", "ucb:x"])
def test_bad_text_is_refused(text):
    with pytest.raises(ma.InputError, match="must be"):
        parse_rule(text)
