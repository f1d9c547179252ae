"""A forked worker has none of Polars' threads, and must not wait for them."""

import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
import pytest

import manyarms as ma

pytestmark = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"
)
SMALL = {"ligand": ["a", "b", None, 4], "temp": [20, 40.5, 60]}
LARGE = {f"f{factor}": range(10) for factor in range(8)}


@pytest.fixture
def forked():
    """A worker that dies rather than hang."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), signal.alarm, (300,)) as pool:
        yield pool


def test_grids_with_conditions_play_as_they_do_on_threads(forked):
    for grid in (
        ma.Grid(SMALL, "ligand NOT LIKE 'a%' OR temp < 50"),
        ma.Grid(SMALL, pl.col("temp").is_in([20.0, 60.0])),
        ma.Grid(LARGE, " + ".join(LARGE) + " < 70"),
    ):
        options = {"rounds": 3, "runs": 2, "seed": 0}
        here, there = (
            ma.simulate(grid, ma.Linear(1.0, 1.0), executor=executor, **options)
            for executor in (None, forked)
        )
        assert here.curve.equals(there.curve)


def test_a_table_is_backtested_as_it_is_on_threads(forked):
    rng = np.random.default_rng(0)
    kinds = pl.Series(rng.choice(list("abc"), 40), dtype=pl.Categorical)
    space = ma.Catalogue(pl.DataFrame({"kind": kinds, "x": rng.random(40)}))
    options = {"model": ma.Linear(1.0, 1.0), "batch": 4, "rounds": 8, "runs": 2, "seed": 0}
    here, there = (
        ma.backtest(space, np.arange(40.0), executor=executor, **options)
        for executor in (None, forked)
    )
    assert here.curve.equals(there.curve)


def test_a_refusal_reaches_a_forked_caller(forked):
    with pytest.raises(ma.UnknownError, match="colour"):
        forked.submit(ma.Grid, SMALL, "colour = 'red'").result()
