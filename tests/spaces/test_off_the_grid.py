import pickle

import numpy as np
import polars as pl
import pytest

from manyarms import Bandit, Grid, Linear, Range
from manyarms.errors import ExhaustedError, UnknownError

FACTORS = {"ligand": ["XPhos", "SPhos"], "conc": [0.1, 0.2, 0.5], "temp": Range(20, 80)}
ACTION = {"ligand": "XPhos", "conc": 0.2, "temp": 40}
MODELS = pytest.mark.parametrize("model", [None, Linear(10.0, 0.1)], ids=["adaptive", "linear"])


@MODELS
@pytest.mark.parametrize(
    "change", [{"temp": 95}, {"temp": 40.03}, {"conc": 0.35}, {"ligand": "dppf"}]
)
def test_a_result_off_the_grid_teaches_and_is_never_offered(model, change):
    grid, odd = Grid(FACTORS), ACTION | change
    bandit = Bandit(grid, model, seed=0)
    bandit.observe_many([ACTION | {"temp": t} for t in (20, 30, 50)], [1.0, 1.2, 1.1])
    before = bandit.predict(odd)["mean"][0]
    bandit.observe_many(pl.DataFrame([odd, ACTION | {"ligand": "SPhos"}]), [9.0, 1.0])
    assert bandit.predict(odd)["mean"][0] > before + 1
    assert bandit.predict(odd)["action"][0] == odd
    offered = bandit.choose_many(8) + bandit.best(3)["action"].to_list()
    assert grid.encode(offered).index.min() >= 0
    assert grid.encode([odd]).index.tolist() == [-1] and grid.schema.levels == (2,)
    assert [*map(len, bandit.log.observations(bandit.space))] == [4, 1]
    assert bandit.progress(tolerance=1).trials == 5


@MODELS
def test_new_levels_survive_a_state_and_a_pickle(model):
    bandit, restored = (Bandit(Grid(FACTORS), model, seed=0, once=True) for _ in range(2))
    actions = [ACTION | {"ligand": name} for name in ("dppf", "XPhos", "BINAP", "dppf")]
    bandit.observe_many(actions, [5.0, 1.0, 3.0, 5.2])
    restored.restore(bandit.state())
    for twin in (restored, pickle.loads(pickle.dumps(bandit))):
        assert twin.space.levels_of("ligand") == ["XPhos", "SPhos", "dppf", "BINAP"]
        assert twin.predict(actions).equals(bandit.predict(actions))
    assert restored.choose_many(3) == bandit.choose_many(3)


def test_a_grid_of_numbers_alone_learns_from_between_its_levels():
    bandit = Bandit(Grid({"x": [0, 1]}), Linear(10.0, 0.01), seed=0)
    bandit.observe({"x": 0.25}, -1.0)
    assert bandit.predict({"x": 1})["mean"][0] == pytest.approx(-4, abs=0.01)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ligand": "xphos"}, "slip for 'XPhos'"),
        ({"ligand": "XPhso"}, "slip for 'XPhos'"),
        ({"ligand": None}, "levels"),
        ({"ligand": " "}, "levels"),
        ({"ligand": np.nan}, "levels"),
        ({"temp": "40"}, "finite number"),
        ({"conc": np.inf}, "finite number"),
        ({"conc": None}, "finite number"),
    ],
)
def test_slips_and_blanks_are_refused_and_change_nothing(change, words):
    bandit = Bandit(Grid(FACTORS), seed=0)
    with pytest.raises(UnknownError, match=rf"actions\[1\].*{words}"):
        bandit.observe_many([ACTION | {"ligand": "dppf"}, ACTION | change], [1.0, 2.0])
    assert bandit.space.schema.levels == (2,) and not len(bandit.log)


def test_true_and_false_have_no_third():
    with pytest.raises(UnknownError, match="levels"):
        Grid({"dry": [True, False]}).encode([{"dry": "yes"}])


def test_among_cannot_offer_what_is_off_the_grid():
    with pytest.raises(UnknownError, match=r"among\[0\] has conc = 0.35"):
        Bandit(Grid(FACTORS)).choose(among=[ACTION | {"conc": 0.35}])


@pytest.mark.parametrize(("conc", "left"), [(0.198, [0.1, 0.5]), (0.17, [0.1, 0.2, 0.5])])
def test_a_weighing_uses_up_its_level_and_a_number_between_levels_does_not(conc, left):
    bandit = Bandit(Grid({"conc": [0.1, 0.2, 0.5]}), seed=0, once=True)
    bandit.observe({"conc": conc}, 1.0)
    assert sorted(action["conc"] for action in bandit.choose_many(len(left))) == left
    with pytest.raises(ExhaustedError):
        bandit.choose()


def test_a_weighing_ends_the_wait_for_its_action():
    bandit = Bandit(Grid(FACTORS), seed=0, once=True)
    first, second = bandit.choose_many(2)
    bandit.observe(first | {"temp": first["temp"] + 0.3, "conc": 0.99 * first["conc"]}, 1.0)
    assert bandit.space.decode(bandit.state()["pending"]) == [second]


@pytest.mark.parametrize("weighed", [(33.42, 33.41, 33.38), (33.4, 33.4, 33.4)])
@pytest.mark.parametrize("others", [0, 9])
def test_a_mixture_whose_weighed_parts_miss_the_total_can_be_the_best_found(weighed, others):
    rest = {f"x{at}": 0.5 for at in range(others)}
    factors = dict.fromkeys("abc", Range(0, 60)) | dict.fromkeys(rest, Range(0, 1))
    bandit = Bandit(Grid(factors, where="a + b + c = 100"), once=True, bounds=(0, 100))
    bandit.observe({"a": 10, "b": 40, "c": 50} | rest, 40)
    bandit.observe({"a": 50, "b": 50, "c": 50} | rest, 100)  # no weighing of any mixture
    bandit.observe(dict(zip("abc", weighed, strict=True)) | rest, 98)
    progress = bandit.progress(5)
    amounts = [progress.recommendation[name] for name in "abc"]
    assert (progress.stop, progress.gap.value) == (True, 2)
    assert sum(amounts) == pytest.approx(100) and amounts == pytest.approx(weighed, abs=0.3)


@pytest.mark.parametrize(("equiv", "meant"), [(2.06, True), (2.3, False)])
def test_a_pending_action_on_a_range_may_be_missed_by_a_few_percent(equiv, meant):
    grid = Grid({"equiv": Range(1, 3)})
    (row,) = grid.encode([{"equiv": 2}]).index.tolist()
    assert (row in grid.used_up(grid.encode([{"equiv": equiv}]), [row])) == meant


def test_a_condition_may_leave_off_a_unit():
    parts = {"Oil (%)": Range(10, 60), "Water [%]": Range(30, 80)}
    mix = Bandit(Grid(parts, where="oil + water = 100")).choose(among="oil > 50")
    assert mix["Oil (%)"] > 50 and sum(mix.values()) == pytest.approx(100)
    with pytest.raises(ValueError, match="double quotes"):
        Grid(parts, where="Oil (%) > 20")
    with pytest.raises(ValueError, match="could be any of"):
        Grid({"oil (g)": [1, 2], "oil (mL)": [1, 2]}, where="oil > 1")
