"""At every stage of its life the default model can be saved, looked at and given odd input."""

import pickle

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.errors import ManyarmsError
from manyarms.models.adaptive.knowledge import WINDOW
from manyarms.models.adaptive.solvers import Dense, Dual, Sparse

ROWS = np.random.default_rng(0).normal(size=(1500, 3))


def table(rows=ROWS, levels=4):
    kinds = {
        name: [f"k{k}" for k in (rows[:, at] * 1e4).astype(int) % levels]
        for at, name in enumerate("ab")
    }
    return pl.DataFrame(rows).with_columns(pl.DataFrame(kinds))


def catalogue(levels=4):
    frame = table(levels=levels)
    return ma.Catalogue(frame, features=frame.columns)


def visitor(turn):
    return {"x": np.sin(turn), "place": "abc"[turn % 3], "user": f"u{turn * turn % 211}"}


def teach(bandit, count, context=None, among=1500):
    rng = np.random.default_rng(count)
    items, contexts = rng.integers(among, size=count), context and [*map(context, range(count))]
    bandit.observe_many(items, rng.normal(ROWS[items, 0], 0.5), contexts=contexts)


def play(bandit, turns, context=None, between=lambda bandit: bandit):
    chosen = []
    for turn in turns:
        given = context and context(turn)
        chosen.append(item := bandit.choose(context=given))
        bandit.observe(item, ROWS[item % len(ROWS), 0] + np.sin(turn * turn), context=given)
        bandit = between(bandit)
    return chosen


def posterior(bandit):
    return bandit.engine.learner.posterior


def is_solved_by(kind):
    return lambda bandit: isinstance(posterior(bandit)._known.shared.solution, kind)


def edited(bandit):
    teach(bandit, 300, among=100)
    bandit.edit([*range(50)], table(ROWS[50:100], 6))
    bandit.add(table(3 * ROWS[:20], 9))


def widened(bandit):
    teach(bandit, 700, lambda turn: {"place": "abc"[turn % 3]})
    play(bandit, [1], visitor)


# A space, what the bandit has been through, its contexts, options, and proof of the stage.
STAGES = {
    "new": (catalogue, lambda b: None, visitor, {}, None),
    "dual": (catalogue, lambda b: teach(b, 6), None, {}, is_solved_by(Dual)),
    "dense": (catalogue, lambda b: teach(b, 900), None, {}, is_solved_by(Dense)),
    "sparse": (lambda: catalogue(40), lambda b: teach(b, 2500), None, {}, is_solved_by(Sparse)),
    "line": (
        lambda: ma.Catalogue(ROWS),
        lambda b: teach(b, 400, among=60),
        None,
        {},
        lambda b: posterior(b).linear,
    ),
    "early contexts": (catalogue, lambda b: teach(b, 60, visitor), visitor, {}, None),
    "last exact fit": (catalogue, lambda b: teach(b, WINDOW - 6, visitor), visitor, {}, None),
    "late contexts": (catalogue, lambda b: teach(b, 1200, visitor), visitor, {}, None),
    "new keys": (catalogue, widened, visitor, {}, None),
    "forgetting": (catalogue, lambda b: teach(b, 700, visitor), visitor, {"half_life": 150}, None),
    "waiting": (catalogue, lambda b: teach(b, 62, visitor), visitor, {"refresh": 5}, None),
    "edited": (catalogue, edited, None, {}, None),
}


@pytest.mark.parametrize("stage", STAGES)
def test_saving_looking_and_refused_calls_change_no_choice(stage):
    make, prepare, context, options, reached = STAGES[stage]
    space, given = make(), context and context(0)
    plain, watched = (ma.Bandit(space, seed=0, **options) for _ in range(2))
    prepare(plain), prepare(watched)
    assert reached is None or reached(plain)
    turns = iter(range(12))

    def disturb(bandit):
        bandit.predict([0, 1], context=given), bandit.sample([0, 1], 2, context=given)
        bandit.best(context=given), bandit.rehearse(2, context=given)
        for items, rewards in (([0, 1], [0.0, np.nan]), ([0, 10**6], [0.0, 1.0]), ([0], [1e200])):
            with pytest.raises(ManyarmsError):
                bandit.observe_many(items, rewards, contexts={"place": "new", "more": 1.0})
        state, turn = bandit.state(), next(turns)
        if turn % 3 == 1:
            (bandit := ma.Bandit(space, seed=0, **options)).restore(state)
        return pickle.loads(pickle.dumps(bandit)) if turn % 3 == 2 else bandit

    expected, copies = play(plain, range(12), context), []
    assert (
        play(watched, range(12), context, lambda b: copies.append(disturb(b)) or copies[-1])
        == expected
    )
    ours, theirs = (b.predict(range(50), context=given)[:, 1:] for b in (plain, copies[-1]))
    np.testing.assert_array_equal(ours, theirs)


def test_a_line_is_played_alike_after_rows_are_added_and_it_is_restored():
    space = ma.Catalogue(ROWS[:60])
    bandit, twin = (ma.Bandit(space, seed=0) for _ in range(2))
    teach(bandit, 400, among=60)
    bandit.choose_many(320)
    bandit.add(ROWS[60:70])
    twin.restore(bandit.state())
    assert posterior(twin).linear
    assert play(bandit, range(30)) == play(twin, range(30))


def test_a_state_is_a_copy_and_holds_no_objects():
    bandit = ma.Bandit(catalogue(), seed=0)
    teach(bandit, 600, visitor)
    state = bandit.state()
    before = {name: array.copy() for name, array in state.items()}
    (twin := ma.Bandit(catalogue(), seed=0)).restore(state)
    assert play(bandit, range(5), visitor) == play(twin, range(5), visitor)
    for name, array in state.items():
        assert not array.dtype.hasobject
        np.testing.assert_array_equal(array, before[name])


@pytest.mark.parametrize("context", [None, visitor])
@pytest.mark.parametrize("unit", [1e100, 1e-100, 1e-200, 5e-324])
def test_rewards_of_any_size_give_finite_predictions(unit, context):
    bandit, items = ma.Bandit(catalogue(), seed=0), np.arange(100) % 50
    given = context and [*map(context, range(100))]
    bandit.observe_many(items, unit * np.tanh(ROWS[items, 0]), contexts=given)
    given = context and context(0)
    bandit.observe(bandit.choose(context=given), unit, context=given)
    assert np.isfinite(bandit.predict(range(60), context=given)[:, 1:].to_numpy()).all()


@pytest.mark.parametrize("context", [None, visitor])
@pytest.mark.parametrize("half_life", [1e-4, 0.05, 2])
def test_a_half_life_may_be_very_short(half_life, context):
    bandit = ma.Bandit(catalogue(), seed=0, half_life=half_life)
    play(bandit, range(30), context)
    assert np.isfinite(bandit.predict([0], context=context and context(0))["mean"][0])


@pytest.mark.parametrize("context", [None, visitor])
@pytest.mark.parametrize("levels", [4, 5], ids=["known levels", "a new level"])
def test_an_edited_row_is_judged_by_its_new_columns(levels, context):
    bandit, given = ma.Bandit(catalogue(), seed=0), context and context(0)
    rng, items = np.random.default_rng(0), np.arange(400) % 100
    contexts = context and [*map(context, range(400))]
    means = ROWS[:100, 0] + 0.3 * rng.normal(size=100)
    bandit.observe_many(items, rng.normal(means[items], 0.1), contexts=contexts)
    worst = int(ROWS[:100, 0].argmin())
    bandit.edit(worst, {"column_0": 2.0, "a": f"k{levels - 1}"})
    assert bandit.predict([worst], context=given)["mean"][0] > 1
    bandit.observe_many(
        items[items != worst][:110], means[items[items != worst][:110]], contexts=given
    )
    assert bandit.predict([worst], context=given)["mean"][0] > 1


def test_a_column_that_was_constant_is_learnt_once_edits_make_it_vary():
    rng, rows = np.random.default_rng(0), np.column_stack([ROWS[:200, 0], np.zeros(200)])
    bandit = ma.Bandit(ma.Catalogue(rows), seed=0)
    rows[:, 1] = ROWS[:200, 1]
    bandit.edit([*range(200)], rows)
    bandit.observe_many(range(150), rng.normal(rows[:150, 1], 0.1))
    np.testing.assert_allclose(bandit.predict(range(150, 200))["mean"], rows[150:, 1], atol=0.5)


def test_an_unmet_level_is_more_in_doubt_than_a_known_one():
    rng, kinds = np.random.default_rng(0), np.arange(600) % 100
    space = ma.Catalogue(pl.DataFrame({"kind": [f"k{k}" for k in kinds]}), features=["kind"])
    bandit, effects = ma.Bandit(space, seed=0), rng.normal(size=100)
    bandit.observe_many(range(600), rng.normal(effects[kinds], 0.1))
    _, low, high = bandit.predict(bandit.add(pl.DataFrame({"kind": ["new"]}))).row(0)[1:]
    assert high - low > 2 * effects.std()
