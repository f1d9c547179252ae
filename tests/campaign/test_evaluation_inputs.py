"""Logs that spell, count or leave out things in their own way."""

import json

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.cli import run

ITEMS = [*"abcd"]
# By slot and item. The policy shows a, b and c, which earn 0.3 on average.
RATES = np.array([[0.5, 0.1, 0.1, 0.1], [0.9, 0.3, 0.1, 0.0], [0.9, 0.0, 0.1, 0.0]])


def covers(result, value):
    estimate = result.doubly_robust
    return estimate.low <= value <= estimate.high and estimate.high - estimate.low < 0.12


@pytest.fixture(scope="module")
def policy():
    bandit = ma.Bandit(ma.Catalogue(ITEMS), ma.Linear(), seed=0)
    for slot, item in np.ndindex(RATES.shape):
        bandit.observe(ITEMS[item], -1e4 * item, slot=slot, trials=10_000)
    return bandit


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    slot, item = np.arange(9000) % 3, rng.integers(4, size=9000)
    clicks = (rng.random(9000) < RATES[slot, item]).astype(int)
    columns = {"item": np.array(ITEMS)[item], "click": clicks, "slot": slot}
    return pl.DataFrame(columns).with_columns(propensity=0.25)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("name", ["slot", "position", "Position", "context_pos", "Slot index"])
def test_slots_of_any_usual_name_count_from_0_or_1(log, policy, name, first):
    assert covers(
        ma.evaluate(log.with_columns(pl.col("slot") + first).rename({"slot": name}), policy), 0.3
    )


def test_a_function_is_given_the_position(log):
    assert covers(
        ma.evaluate(log.rename({"slot": "position"}), lambda it: ITEMS[it["position"]]), 0.3
    )


@pytest.mark.parametrize(
    ("change", "words", "remedy", "value"),
    [
        (lambda log: log.rename({"slot": "rank"}), "--slot", {"slot": "rank"}, 0.3),
        (
            lambda log: log.rename({"slot": "pos"}).with_columns(position=7),
            "--slot",
            {"slot": "pos"},
            0.3,
        ),
        (lambda log: log.filter(pl.col("slot") > 0), "--first-slot", {"first_slot": 0}, 0.2),
        (lambda log: log.with_columns(pl.col("slot") + 5), "--first-slot", {"first_slot": 5}, 0.3),
    ],
)
def test_unclear_slots_are_refused_until_they_are_explained(
    log, policy, change, words, remedy, value
):
    with pytest.raises(ma.InputError, match=words):
        ma.evaluate(change(log), policy)
    assert covers(ma.evaluate(change(log), policy, **remedy), value)


@pytest.mark.parametrize("slot", [None, -1, 0.5])
def test_a_cell_that_is_no_slot_is_named(log, policy, slot):
    spoilt = log.with_columns(log["slot"].cast(pl.Float64).scatter(7, slot))
    with pytest.raises(ma.InputError, match="row 7, column 'slot'"):
        ma.evaluate(spoilt, policy)


def test_actions_that_count_from_1_are_refused(log):
    numbered = log.with_columns(item=pl.col("item").rank("dense"))
    with pytest.raises(ma.InputError, match="no action 4"):
        ma.evaluate(numbered, ma.Bandit(ma.Catalogue(np.eye(4)), ma.Linear()))


@pytest.mark.parametrize(
    ("levels", "refused"),
    [(["Phone", "desk"], True), (["0", "1"], True), (["phone", "watch"], False)],
)
def test_a_context_in_other_words_is_refused_but_a_new_level_is_not(log, levels, refused):
    bandit = ma.Bandit(ma.Catalogue(ITEMS), seed=0)
    bandit.observe_many(ITEMS * 2, [0] * 8, contexts=[{"device": "phone"}, {"device": "desk"}] * 4)
    log = log.with_columns(device=pl.Series(levels * 4500))
    if refused:
        with pytest.raises(ma.InputError, match=r"row 0: .* knows device as 'phone', 'desk'"):
            ma.evaluate(log, bandit)
    else:
        assert ma.evaluate(log, bandit).rows == 9000


@pytest.mark.parametrize("blank", ["", "NA", "pending"])
def test_an_empty_reward_is_refused_until_it_is_explained(log, blank, tmp_path, capsys):
    # Some zeros are written, so the rest cannot be told from lost rewards.
    hidden = (pl.col("click") == 0) & (pl.int_range(pl.len()) > 2000)
    log.with_columns(click=pl.when(hidden).then(pl.lit(blank)).otherwise("click")).write_csv(
        path := tmp_path / "log.csv", quote_style="never"
    )
    assert run(["evaluate", str(path)]) == 2
    assert "log.csv, row 200" in capsys.readouterr().err
    assert run(["evaluate", str(path), "--empty-reward", "0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["logged_reward"] == log["click"].mean()
    assert run(["evaluate", str(path), "--empty-reward", "skip"]) == 0
    assert "rows with no reward" in capsys.readouterr().out
    with pytest.raises(ma.InputError, match="a number or 'skip'"):
        ma.evaluate(path, empty_reward="zero")


def test_a_log_in_another_encoding(log, tmp_path):
    (path := tmp_path / "log.csv").write_text(
        log.write_csv().replace("\na,", "\n帽子,"), "shift_jis"
    )
    assert run(["evaluate", str(path), "--encoding", "shift_jis"]) == 0
    assert covers(ma.evaluate(path, {"帽子": 1}, encoding="shift_jis"), RATES[:, 0].mean())


def clicked(campaign, rng):
    decisions = campaign.choose_many(2000)
    return decisions, rng.random(2000) < [{"a": 0.1, "b": 0.5}[it.action] for it in decisions]


def test_an_export_leaves_out_the_window_that_was_open(create, path, wait):
    campaign, rng = create(space=ma.Catalogue([*"ab"]), window=10), np.random.default_rng(1)
    for pause in (11, 0):
        decisions, clicks = clicked(campaign, rng)
        campaign.observe_many(np.compress(clicks, decisions), np.ones(clicks.sum()))
        if pause:  # with no default yet, the export cannot show that there is a window
            with pytest.raises(ma.InputError, match="--empty-reward"):
                ma.evaluate(campaign.export())
        wait(pause)
    out = path.with_name("log.csv")
    assert run(["campaign", "export", str(path), "--out", str(out)]) == 0
    for export in (out, campaign.export().reverse()):
        result = ma.evaluate(export)
        assert covers(result, 0.3) and 2000 <= result.rows < 2050


def test_an_export_with_no_window_needs_no_option(create):
    campaign = create(space=ma.Catalogue([*"ab"]))
    decisions, clicks = clicked(campaign, np.random.default_rng(2))
    campaign.observe_many(decisions[::2], clicks[::2])
    campaign.fail(decisions[1])
    campaign.retract(decisions[0])
    campaign.record("a", 1)
    result = ma.evaluate(campaign.export())
    assert covers(result, 0.3) and result.rows == ma.evaluate(campaign).rows == 999


def test_slot_as_a_context_of_the_users_own(create):
    space, places = ma.Catalogue([*"ab"]), [{"slot": "top"}, {"slot": "side"}] * 1000
    logger, policy = create(space=space), ma.Bandit(space, seed=0)
    made = logger.choose_many(2000, context=places)
    # The first action earns 1 at the top, and the second at the side.
    rewards = [it.action == "ab"[at % 2] for at, it in enumerate(made)]
    noise = np.random.default_rng(3).normal(0, 0.1, (2, 2000))
    logger.observe_many(made, rewards + noise[0])
    policy.observe_many([it.action for it in made], rewards + noise[1], contexts=places)
    assert ma.evaluate(logger, policy).doubly_robust.low > 0.9  # 0.5 if the place is lost


def clicks(count=2000):
    rng = np.random.default_rng(0)
    return pl.DataFrame({"action": rng.integers(3, size=count), "reward": rng.random(count) < 0.1})


def test_propensities_that_are_missing_where_nothing_was_earned_are_refused():
    log, every_fifth = clicks(), pl.int_range(pl.len()) % 5 == 0
    biased = log.with_columns(propensity=pl.when(pl.col("reward") | every_fifth).then(1 / 3))
    with pytest.raises(ma.InputError, match="could mislead"):
        ma.evaluate(biased, "uniform")
    by_chance = log.with_columns(propensity=pl.when(~every_fifth).then(1 / 3))
    assert "400 rows with no propensity" in str(ma.evaluate(by_chance, "uniform"))


@pytest.mark.parametrize(("click", "none"), [("t", "f"), ("Y", "N"), ("1", r"\N")])
def test_clicks_as_a_database_exports_them(click, none):
    log = clicks().with_columns(propensity=1 / 3)
    spelt = log.with_columns(reward=pl.when("reward").then(pl.lit(click)).otherwise(pl.lit(none)))
    assert str(ma.evaluate(spelt, "uniform", empty_reward=0)) == str(ma.evaluate(log, "uniform"))
