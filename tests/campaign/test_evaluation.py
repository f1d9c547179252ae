import numpy as np
import polars as pl
import pytest
from scipy import stats

import manyarms as ma

MEANS = np.array([[0.1, 0.3, 0.5, 0.2, 0.7], [0.6, 0.1, 0.2, 0.8, 0.3]])
LOGGING = np.array([[0.05, 0.15, 0.25, 0.05, 0.5], [0.3, 0.05, 0.05, 0.5, 0.1]])


def simulated(rng, rows, means=MEANS, noise=None):
    context = rng.integers(2, size=rows)
    action = (LOGGING.cumsum(axis=1)[context] < rng.random((rows, 1))).sum(axis=1)
    mean = means[context, action]
    reward = rng.random(rows) < mean if noise is None else rng.normal(mean, noise)
    chance = LOGGING[context, action]
    return pl.DataFrame(
        {"context_kind": context, "action": action, "reward": reward, "propensity": chance}
    )


def covers(estimate, value):
    return estimate.low <= value <= estimate.high


def test_the_estimates_on_a_case_with_a_literal_answer():
    log = {"action": [*"aaab"], "reward": [0, 0, 0, 1], "propensity": [0.75, 0.75, 0.75, 0.25]}
    result = ma.evaluate(pl.concat([pl.DataFrame(log)] * 100))
    assert result.self_normalised.value == pytest.approx(0.5)
    assert result.doubly_robust.value == pytest.approx(0.5)
    assert (result.mean_weight, result.effective_sample_size) == pytest.approx((1, 300))
    assert result.logged_reward == 0.25


@pytest.mark.parametrize(
    ("means", "noise"),
    [(MEANS, None), (MEANS / 20, None), (MEANS, 1.0)],
    ids=["clicks", "rare", "normal"],
)
def test_intervals_cover_at_their_stated_rate(means, noise):
    rng, runs, level = np.random.default_rng(0), 200, 0.9
    results = [
        ma.evaluate(simulated(rng, 1500, means, noise), confidence=level) for _ in range(runs)
    ]
    least = stats.binom.ppf(1e-3, runs, level)
    for name in ("self_normalised", "doubly_robust"):
        value, low, high = np.array([[*vars(getattr(it, name)).values()] for it in results]).T
        assert ((low <= means.mean()) & (means.mean() <= high)).sum() >= least
        assert (high - low).mean() < 1.6 * 2 * stats.norm.ppf(0.95) * value.std()
        # A planted bug, intervals half as wide, must be caught.
        assert (abs(value - means.mean()) <= (high - low) / 4).sum() < least


def test_the_reward_model_cuts_the_error():
    rng = np.random.default_rng(1)
    results = [ma.evaluate(simulated(rng, 3000, noise=0.05)) for _ in range(20)]
    values = [(it.doubly_robust.value, it.self_normalised.value) for it in results]
    robust, plain = np.square(np.array(values) - MEANS.mean()).mean(axis=0)
    assert robust < plain / 4


@pytest.mark.parametrize(
    ("policy", "options", "value"),
    [
        ({4: 0.5, 0: 0.5}, {}, 0.425),
        (lambda context: 3 if context["kind"] else 4, {}, 0.75),
        (lambda context: {1: 0.5, 2 - 2 * context["kind"]: 0.5}, {}, 0.375),
        ("uniform", {"actions": [1, 2]}, 0.275),
    ],
)
def test_policies_of_each_form(policy, options, value):
    result = ma.evaluate(simulated(np.random.default_rng(2), 20_000), policy, **options)
    assert covers(result.doubly_robust, value) and covers(result.self_normalised, value)
    assert result.doubly_robust.high - result.doubly_robust.low < 0.08


def test_a_bandit_as_the_policy():
    rng = np.random.default_rng(3)
    training, bandit = (
        simulated(rng, 20_000),
        ma.Bandit(ma.Catalogue(np.eye(5)), ma.Linear(), seed=0),
    )
    contexts = [{"kind": kind} for kind in training["context_kind"]]
    bandit.observe_many(training["action"], training["reward"], contexts=contexts)
    assert covers(ma.evaluate(simulated(rng, 5000), bandit).doubly_robust, 0.75)


def test_a_slate_policy_is_evaluated_slot_by_slot(create, tmp_path):
    space, rng = ma.Catalogue(np.eye(3)), np.random.default_rng(8)
    logger, policy = create(space=space, propensity_draws=50), create(tmp_path / "other", space)
    with logger.transaction():
        made = [it for _ in range(400) for it in logger.choose_slate(2)]
    rewards = [rng.normal(it.action + 2 * (it.action == it.slot), 0.1) for it in made]
    logger.observe_many(made, rewards)
    for action, slot in np.ndindex(3, 2):
        policy.record(action, -1e4 * action, slot=slot, trials=10_000)
    # It shows action 0 and then action 1, which earn 2 and 3 there.
    estimate = ma.evaluate(logger, policy).doubly_robust
    assert covers(estimate, 2.5) and estimate.high - estimate.low < 1


def test_no_number_for_skewed_traffic_over_50_000_items():
    rng, items, rows = np.random.default_rng(4), 50_000, 100_000
    chances = 1 / np.arange(1, items + 1) ** 1.5
    chances /= chances.sum()
    action = rng.choice(items, rows, p=chances)
    log = {
        "action": action,
        "reward": rng.random(rows) < np.where(action < 100, 0.05, 0.005),
        "propensity": (1 + rng.binomial(99, chances[action])) / 100,
    }
    result = ma.evaluate(log, actions=items)
    assert result.effective_sample_size > 10_000  # which alone would reassure
    assert result.mean_weight < 0.01
    assert result.self_normalised is None and result.doubly_robust is None
    assert "mean weight" in str(result)
    assert ma.evaluate(log).refusal


def test_a_small_unseen_share_widens_the_interval():
    log = simulated(np.random.default_rng(5), 200_000)
    result = ma.evaluate(log, {4: 0.93, "never played": 0.07})
    assert covers(result.doubly_robust, 0.93 * 0.5 + 0.07 * 0.1)
    assert covers(result.doubly_robust, 0.93 * 0.5 + 0.07 * 0.9)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda log: log.head(30), "effective sample size"),
        (lambda log: log.with_columns(pl.col("propensity") / 2), "Check that each propensity"),
        (lambda log: log.with_columns(reward=0), "every reward"),
    ],
)
def test_other_logs_that_support_no_number(change, words):
    assert words in ma.evaluate(change(simulated(np.random.default_rng(6), 3000))).refusal


@pytest.mark.parametrize(
    ("change", "policy", "words"),
    [
        ({"propensity": [0.5, 0]}, "uniform", "row 1, column 'propensity'"),
        ({"propensity": [0.5, 50]}, "uniform", "at most 1"),
        ({"action": ["a", None]}, "uniform", "row 1, column 'action'"),
        ({"reward": [None, None]}, "uniform", "row 0, column 'reward' has no reward"),
        ({}, {"a": 0.7}, "sum to 1"),
        ({}, "greedy", "'uniform' or"),
    ],
)
def test_bad_input_is_named(change, policy, words):
    log = {"action": ["a", "b"], "reward": [0, 1], "propensity": [0.5, 0.5]}
    with pytest.raises(ValueError, match=words):
        ma.evaluate(log | change, policy)


def test_the_shops_thompson_log_predicts_its_uniform_log(real_data):
    clicks = pl.read_csv(real_data / "fashion_random.csv")["click"].mean()
    result = ma.evaluate(real_data / "fashion_bts.csv", context=["position", "user_feature_0"])
    assert covers(result.doubly_robust, clicks) and covers(result.self_normalised, clicks)


def two_arms(create, **options):
    """A campaign in which arm 0 wins a draw with a chance of exactly 0.1."""
    model = ma.Linear(prior_mean=-stats.norm.ppf(0.9))
    return create(space=ma.Catalogue([[1.0], [0.0]]), model=model, **options)


@pytest.mark.parametrize("batch", [1, 3, 5])
def test_logged_propensities_match_the_closed_form(create, batch):
    campaign = two_arms(create, propensity_draws=5)
    with campaign.transaction():
        made = [it for _ in range(3000 // batch) for it in campaign.choose_many(batch)]
    weights = np.array([(it.action == 0) / it.propensity for it in made]).reshape(-1, batch).mean(1)
    error = stats.sem(weights)
    assert abs(weights.mean() - (1 - 0.9**5)) < 3.5 * error
    assert abs(weights.mean() - 0.1 * 5) > 3.5 * error  # as if each were logged as 1/n


@pytest.mark.parametrize("slate", [True, False])
def test_propensities_of_slates_and_distinct_batches(create, slate):
    campaign = two_arms(create, propensity_draws=2000)
    made = campaign.choose_slate(2) if slate else campaign.choose_many(2, distinct=True)
    usual = 0.9 if made[0].action == 1 else 0.1
    assert [it.propensity for it in made] == pytest.approx([usual if slate else 0.5] * 2, abs=0.03)


@pytest.mark.parametrize(
    "space", [lambda: ma.Catalogue([*"abc"]), lambda: ma.Grid({"a": [*"abc"]})]
)
def test_a_campaigns_own_log_leaves_out_open_windows(create, path, wait, space):
    campaign, rng = create(space=space(), window=10), np.random.default_rng(7)

    def clicked(decisions):
        rates = {"a": 0.1, "b": 0.2, "c": 0.6}
        chances = [
            rates[it.action if isinstance(it.action, str) else it.action["a"]] for it in decisions
        ]
        return [it for it, chance in zip(decisions, chances, strict=True) if rng.random() < chance]

    for pause in (11, 0):
        clicks = clicked(campaign.choose_many(2000))
        campaign.observe_many(clicks, [1] * len(clicks))
        wait(pause)
    result = ma.evaluate(path)
    assert result.rows == 2000 and "2,000 decisions whose window is still open" in str(result)
    assert covers(result.doubly_robust, 0.3)
    assert covers(ma.evaluate(campaign, path).doubly_robust, 0.6)


def test_one_heavy_click_does_not_rule_out_a_low_rate():
    reward = np.random.default_rng(9).random(5000) < 0.03
    log = {"action": [0] * 4999 + [1], "reward": [*reward[1:], True]}
    log["propensity"] = [0.999] * 4999 + [0.0002]
    result = ma.evaluate(log, {0: 0.92, 1: 0.08})
    assert result.self_normalised.value > 0.1
    assert covers(result.self_normalised, 0.03) and covers(result.doubly_robust, 0.03)
