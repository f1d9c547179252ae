import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from manyarms.errors import InputError, UnknownError
from manyarms.screening.screen import read_known, read_screen
from manyarms.tables import read_features, read_like

COLUMNS = {"id": [7, 8, 9], "kind": ["a", None, "b"], "x": [1, 2, 3], "fresh": [True, False, True]}


def product(**factors):
    return pl.DataFrame(list(itertools.product(*factors.values())), list(factors), orient="row")


def as_csv(frame, tmp_path):
    frame.write_csv(tmp_path / "t.csv")
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    "kind",
    [
        dict,
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).astype({"kind": "category"}),
        lambda columns: pl.DataFrame(columns).to_dicts(),
    ],
)
def test_every_kind_of_frame(kind):
    read = read_features(kind(COLUMNS))
    assert read.ids.to_list() == [7, 8, 9]
    assert (read.levels, read.codes.tolist()) == ((("a", "", "b"),), [[0], [1], [2]])
    assert read.numbers.tolist() == [[1, 1], [2, 0], [3, 1]]
    assert read.numbers.flags.c_contiguous
    assert len(read.frame.filter(pl.col("fresh") & pl.col("x").is_in([1, 2]))) == 1


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_the_callers_array_is_not_shared(kind):
    source = kind({"x": np.array([1.0, 2.0], np.float32)})
    read = read_features(source)
    (source["x"] if kind is dict else source.iloc)[0] = 9
    assert read.numbers.dtype == np.float32
    assert read.numbers[0, 0] == read.frame["x"][0] == 1


def test_embeddings_become_columns():
    read = read_features({"e": [[1, 2.5], [3, 4]], "x": [5, 6]})
    assert read.number_names == ("e[0]", "e[1]", "x")
    assert read_like({"e": np.array([7, 8]), "x": 9}, read).numbers.tolist() == [[7, 8, 9]]
    with pytest.raises(InputError, match="as many numbers"):
        read_like({"e": [7], "x": 9}, read)
    with pytest.raises(InputError, match="row 1, column 'e' holds 1 numbers"):
        read_features({"e": [[1, 2], [3]]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"x": [1.0, np.nan]}, "row 1, column 'x': the number is missing"),
        ({"x": [1.0, 1e200]}, "row 1, column 'x' is 1e"),
        ({"id": [1, 1], "x": [1, 2]}, "also that of row 0"),
        ({"id": [1.0, np.nan], "x": [1, 2]}, "the id is empty"),
        ({"x": [1], "y": [1, 2]}, "has 2 values"),
        ({"x": 3}, "list of values"),
        (3, "a table is"),
        ("absent.csv", "cannot read absent.csv"),
    ],
)
def test_bad_frames(source, message):
    with pytest.raises(InputError, match=message):
        read_features(source)


def test_later_rows_extend_the_levels():
    like = read_features({**COLUMNS, "notes": ["", "", "old"]})
    more = read_like(
        [{"KIND": "z", "x": "1,5", "fresh": 1}, {"KIND": "b", "x": "4", "fresh": 0}], like
    )
    assert (more.levels, more.codes.tolist()) == ((("a", "", "b", "z"),), [[3], [2]])
    assert more.numbers.tolist() == [[1.5, 1], [4, 0]]
    assert more.ids is None
    assert more.frame.columns == like.frame.columns
    one = read_like({"id": 10.0, "kind": None, "x": 4, "fresh": True}, like)
    assert one.frame.schema == like.frame.schema
    assert (one.ids.to_list(), one.codes.tolist()) == ([10], [[1]])
    with pytest.raises(UnknownError, match="no column 'x'"):
        read_like({"kind": "a", "fresh": True}, like)


def test_names_alone_are_plain_arms():
    read = read_features({"drug": ["a", "b"]})
    assert (read.ids.to_list(), read.category_names) == (["a", "b"], ())


def test_a_running_number_is_left_out_but_a_dose_is_not(tmp_path):
    count = list(range(1, 31))
    doses = pl.DataFrame({"dose": count, "name": [f"d{n}" for n in count]})
    assert read_features(as_csv(doses, tmp_path)).number_names == ("dose",)
    counted = pl.DataFrame({"n": count, "x": [n % 7 for n in count]})
    assert read_features(as_csv(counted, tmp_path)).number_names == ("x",)
    assert read_features(as_csv(counted, tmp_path), features=["N"]).number_names == ("n",)
    assert read_features(counted).number_names == ("n", "x")
    assert read_features(counted.rename({"n": "Run no."})).number_names == ("x",)


def test_a_quantity_named_index_is_a_feature():
    assert read_features({"viscosity index": [95, 120], "x": [1, 2]}).numbers.shape == (2, 2)


def test_columns_that_say_the_same_count_once():
    frame = product(a=list("pqrs"), b=list("xyz"), celsius=[20, 40, 60]).with_columns(
        a_formula=pl.col("a") + "H",
        a_number=pl.col("a").rank("dense"),
        family=pl.col("a").replace({"p": "q", "r": "s"}),
        fahrenheit=pl.col("celsius") * 1.8 + 32,
        volume=5,
        Well=pl.lit("A1"),
        y=1.0,
    )
    read = read_screen(frame, "y").features
    assert (read.category_names, read.number_names) == (("a", "b"), ("celsius",))
    assert set(read.left_out) == set(frame.columns) - {"a", "b", "celsius", "y"}
    assert "volume" in read_features(frame).number_names  # a stated model's intercept


def test_a_sequence_does_not_push_out_its_sites():
    sites = product(one=list("ACDE"), two=list("ACDE"))
    twice = pl.concat([sites, sites]).select(pl.concat_str("one", "two").alias("variant"), pl.all())
    assert read_features(twice).category_names == ("one", "two")


def test_numbered_levels_are_categories():
    assert read_features(product(ligand_id=[1, 2], x=[1, 2])).category_names == ("ligand_id",)


def test_letter_case_keeps_categories_apart_with_a_note():
    read = read_features(product(part=["Co", "CO"], x=[1, 2]))
    assert read.levels == (("Co", "CO"),)
    assert "'Co' and 'CO'" in read.notes[0]


def test_an_outcome_is_not_a_feature_but_a_sparse_category_is():
    frame = product(additive=[None, None, "salt"], x=range(10)).with_row_index("row")
    tested = pl.when(pl.col("row") % 7 == 0)
    frame = frame.with_columns(
        y=tested.then(1.0), reads=tested.then("row"), qc=tested.then(pl.lit("ok"))
    )
    read = read_screen(frame, "y").features
    assert (read.category_names, read.number_names) == (("additive",), ("x",))
    assert "Left out reads, qc: empty on most candidates." in read.notes


def test_replicates_are_one_action_unless_their_ids_differ():
    rows = {"x": [0.0, 1, -0.0, 1, 2], "y": [1, 5, 3, 7, None]}
    screen, means = read_known(rows, "y")
    read = screen.features
    assert (read.numbers.tolist(), means.tolist()) == ([[0], [1]], [2, 6])
    assert "Skipped rows without a reward: 4." in read.notes
    screen, means = read_known({**rows, "id": list("abacd")}, "y")
    read = screen.features
    assert (read.ids.to_list(), means.tolist()) == (list("abc"), [2, 5, 7])


def test_a_published_screen_yields_its_four_factors(real_data):
    read = read_known(real_data / "buchwald_hartwig_raw.csv", "yield")[0].features
    assert read.category_names == ("base", "ligand", "aryl_halide", "additive")
    assert read.number_names == ()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("variant", "CTRL TEST DARK LITE"),
        ("sequence", "first third fifth"),
        ("mri_sequence", "FLAIR STIR SPAIR"),
        (
            "who",
            "ALICE DAVID EMILY FRANK GRACE HENRY IRENE KAREN LINDA MARK NANCY PETER SARAH TINA",
        ),
        ("rating", "CCC+ CCC CCC- CC C"),
    ],
)
def test_words_in_the_letters_of_proteins_or_molecules_stay_names(name, words):
    read = read_features({name: words.split()})
    assert read.ids.to_list() == words.split() and not read.descriptions and read.sparse is None
