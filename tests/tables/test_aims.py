"""Goals and limits as text."""

import numpy as np
import polars as pl
import pytest

from manyarms.tables.conditions.aims import Aims
from manyarms.tables.conditions.naming import quoted

FRAME = pl.DataFrame({"Yield (%)": [80, None], "cost-per-g": [2, 4], "run time": [1, 3], 'a"b': 5})


@pytest.mark.parametrize(
    ("goal", "merits"),
    [
        ("max yield (%)", [80, np.nan]),
        ("Maximise YIELD", [80, np.nan]),
        ("max(2*yield - cost-per-g)", [158, np.nan]),
        ("min run time × .5", [-0.5, -1.5]),
        ("target Run_Time 2.5", [-1.5, -0.5]),
        ("target run time = −1e0", [-2, -4]),
        ("target yield of 90%", [-10, np.nan]),
        ("least sqrt (run time % 2)", [-1, -1]),
        ("max " + quoted('a"b'), [5, 5]),
    ],
)
def test_goals_are_read_as_people_write_them(goal, merits):
    assert np.array_equal(Aims.read(goal, (), FRAME.columns).merits(FRAME)[:, 0], merits, True)


def test_a_limit_that_is_unknown_is_not_met():
    aims = Aims.read("min run time", ["yield ≥ 80% and run time between 1 and 3"])
    assert aims.names == ("run time", "yield") and aims.met(FRAME).tolist() == [True, False]


@pytest.mark.parametrize(
    ("limits", "clash"),
    [
        (["b < 5", "b >= 5"], True),
        (["b <= 5", "b >= 5"], False),
        (["b > 0", "0 > b"], True),
        (["b BETWEEN 5 AND 3"], True),
        (["b + c < 1", "b > 1", "c / 2 > 0"], True),
        (["b + c < 1", "b > 1"], False),
        (["b / c > 2", "b / c < 1"], True),
        (["b > 1e-9", "b < 2e-9", "c < 1e9"], False),
        (["b > 0.0002", "b < 0.0001", "c < 1e6"], True),
        (["b < 1 OR b > 2", "b > 1.5"], False),
        (["pH < 7"], True),
        (["6 < pH <= 7"], False),
    ],
)
def test_limits_that_cannot_all_hold_are_refused(limits, clash):
    if clash:
        with pytest.raises(ValueError, match="contradict"):
            Aims.read("target pH 7", limits)
    else:
        assert Aims.read("target pH 7", limits).limit_texts == tuple(limits)


@pytest.mark.parametrize(
    "goal",
    ["", "max", "target pH", "target pH 1.2.3", "max a min b", "max a, b", "max a - a", "max 'a'",
     "max (SELECT 1)", "max read_csv('x')", "max a; DROP TABLE b", "max " + "a + " * 999 + "a"],
)  # fmt: skip
def test_what_is_no_goal_is_refused(goal):
    with pytest.raises(ValueError, match=r"cannot use|goal"):
        Aims.read([goal])
