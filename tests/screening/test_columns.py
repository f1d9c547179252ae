"""Which columns of a table of candidates are learnt from."""

import itertools

import pytest

from manyarms.screening.screen import read_screen


def screen(bench, head, rows):
    return read_screen(bench.write("t.csv", head, *rows), "yield").features


@pytest.mark.parametrize(
    ("name", "cells", "is_feature"),
    [
        ("column", ["C18", "C8"], True),
        ("Column", ["50", "150"], True),
        ("plate", ["silica", "alumina"], True),
        ("well", ["flat", "round"], True),
        ("column", ["1", "12"], False),
        ("row", ["A", "H"], False),
        ("plate", ["P-01", "P-02"], False),
        ("well", ["A01", "H12"], False),
        ("replicate", ["rep 1", "rep 2"], False),
    ],
)
def test_a_column_named_like_a_position_is_judged_by_its_cells(bench, name, cells, is_feature):
    rows = (f"{cell},{row}," for cell, row in itertools.product(cells, bench.rows))
    read = screen(bench, f"{name},ligand,base,temp,yield", rows)
    assert len(read) == (48 if is_feature else 24)


@pytest.mark.parametrize("word", ["pending", "TBD", "not run", "n.d."])
def test_a_column_that_awaits_the_test_is_an_outcome(bench, word):
    rows = (
        f"{row},{n},{n + 70}" if n % 5 == 0 else f"{row},,{word}"
        for n, row in enumerate(bench.rows)
    )
    read = screen(bench, "ligand,base,temp,yield,ee", rows)
    assert [*read.left_out] == ["ee"]


def test_a_factor_whose_untested_level_is_a_word_is_no_outcome(bench):
    rows = (row.replace("100", "rt") + ("," if "100" in row else ",5") for row in bench.rows)
    assert "temp" in screen(bench, "ligand,base,temp,yield", rows).category_names


def test_constant_columns_are_left_out_with_no_warning(bench):
    rows = (f"{row},0.1,0.7,{[0.3, 0.1 + 0.2][n % 2]}," for n, row in enumerate(bench.rows))
    assert [*screen(bench, "ligand,base,temp,a,b,c,yield", rows).left_out] == ["a", "b", "c"]


@pytest.mark.parametrize("twice", [0, 2])
def test_a_plate_that_nothing_can_guide_is_called_random(bench, twice):
    names = [f"extract {n}" for n in range(200)]
    rows = [f"{it},{'' if n % 20 else n}" for n, it in enumerate(names + names[1:][:twice])]
    bench.write("t.csv", "source,yield", *rows)
    found = bench.suggest()
    assert found["random"] and {row["predicted"] for row in found["rows"]} == {None}
    assert "source can teach nothing" in bench.err and "this plate is random" in bench.err
    assert found["rows"] != bench.suggest("--seed 1")["rows"]
    assert "source can teach nothing" in bench.init()
    assert "this plate is random" in bench.run("campaign choose c")


def test_one_useful_column_is_enough_to_predict(bench):
    rows = (f"m{max(n, 1)},{n % 7},{'' if n % 20 else n}" for n in range(200))
    bench.write("t.csv", "smiles,rings,yield", *rows)
    found = bench.suggest()
    assert not found["random"] and found["rows"][0]["predicted"] is not None
    assert "smiles can teach nothing" in bench.err
