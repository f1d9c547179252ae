"""A pandas index gives ids or columns, but never a feature made of old row numbers."""

import pandas as pd
import pyarrow as pa
import pytest

import manyarms as ma
from manyarms.screening.screen import read_screen
from manyarms.tables import read_features

FRAME = pd.DataFrame({"ligand": list("AABB"), "temp": [60, 80, 60, 80]})


@pytest.fixture(params=["frame", "parquet", "arrow"])
def given(request, tmp_path):
    def give(frame):
        if request.param == "parquet":
            frame.to_parquet(tmp_path / "t.parquet")
            return tmp_path / "t.parquet"
        return pa.Table.from_pandas(frame) if request.param == "arrow" else frame

    return give


def test_old_row_numbers_are_left_out(given):
    read = read_features(given(FRAME.iloc[[2, 0, 3]]))
    assert (read.frame.columns, read.ids) == (["ligand", "temp"], None)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(list("wxyz")),
        pd.Index(list("wxyz"), name="compound"),
        pd.Index([70, 30, 50, 10], name="compound"),
        pd.RangeIndex(1, 5, name="id"),
    ],
)
def test_ids_in_the_index_are_kept(index, given):
    frame = FRAME.set_axis(index)
    screen = read_screen(given(frame.assign(y=1.0)), "y")
    for read in (read_features(given(frame)), screen.features):
        assert read.ids.to_list() == index.tolist()
        assert (read.category_names, read.number_names) == (("ligand",), ("temp",))
    assert ma.Bandit(ma.Catalogue(given(frame)), ma.Linear(), seed=0).choose() in index


@pytest.mark.parametrize("drop", [True, False])
@pytest.mark.parametrize("levels", [["ligand"], ["ligand", "temp"]])
def test_factors_in_the_index_are_features(levels, drop, given):
    read = read_features(given(FRAME.set_index(levels, drop=drop)))
    assert (read.category_names, read.number_names, read.ids) == (("ligand",), ("temp",), None)
