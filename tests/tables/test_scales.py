"""Rewards from several files are comparable, or are refused."""

import json

import pytest

from manyarms.errors import InputError
from manyarms.tables import read_rewards_together, read_table, scale_of


@pytest.fixture
def plate(as_csv):
    def save(name, *rewards, header="yield", unit_row=None, separator=","):
        rows = [["ligand", header], *([["", unit_row]] if unit_row else [])]
        rows += [[f"L{at}", reward] for at, reward in enumerate(rewards)]
        return read_table(as_csv(rows, name, separator), ["yield"])

    return save


def together(*tables, earlier=None):
    rewards, scale = read_rewards_together(tables, "yield", earlier)
    return [each.values.tolist() for each in rewards], json.loads(json.dumps(scale))


@pytest.mark.parametrize("one", ["cells", "header", "row"])
@pytest.mark.parametrize("other", ["cells", "header", "row"])
def test_two_units_are_refused_wherever_they_are_written(one, other, plate):
    def written(name, unit, where):
        if where == "cells":
            return plate(name, f"14 {unit}", f"20 {unit}")
        if where == "header":
            return plate(name, 14, 20, header=f"Yield [{unit}]")
        return plate(name, 14, 20, unit_row=unit)

    nano, micro = written("a.csv", "nM", one), written("b.csv", "µM", other)
    message = r"nM in .*a\.csv, row \d, but in µM in .*b\.csv"
    with pytest.raises(InputError, match=message):
        together(nano, micro)
    with pytest.raises(InputError, match=message):
        together(micro, earlier=together(nano)[1])
    assert together(micro, written("c.csv", "uM", one))[0] == [[14, 20], [14, 20]]


def test_two_units_in_one_file_are_named(plate):
    with pytest.raises(InputError, match=r"row 3.*'1.5 µM' is in µM, but the column is in nM"):
        together(plate("a.csv", "14 nM", "1.5 µM"))
    with pytest.raises(InputError, match=r"row 3.*is in µM, but the column is in nM"):
        together(plate("a.csv", 14, "1.5 µM", header="yield (nM)"))


@pytest.mark.parametrize(
    ("rewards", "header"), [(("12%", "20%"), "yield"), ((12, 20), "yield (%)"), ((12, 20), "yield")]
)
def test_fractions_beside_percentages_are_refused(rewards, header, plate):
    fractions, percentages = plate("a.csv", 0.41, 0.9), plate("b.csv", *rewards, header=header)
    message = r"0\.9 in .*a\.csv, row 3, but 20.* in .*b\.csv"
    for tables, earlier in [
        ((fractions, percentages), None),
        ((percentages, fractions), None),
        ((fractions,), together(percentages)[1]),
        ((percentages,), together(fractions)[1]),
    ]:
        with pytest.raises(InputError, match=message):
            together(*tables, earlier=earlier)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((0, 0, 0, 0.4), (55, 80)),
        ((0.2, 0.4), (0.3, 80)),
        ((0.2, 0.4), (1.5, 3)),
        ((0.02, 0.4), (0, 15)),
        ((0, 1), ("55%", "80%")),
        (("0.2%", "0.4%"), (55, 80)),
        (("", "failed"), ("5 nM", "8 nM")),
    ],
)
def test_a_poor_plate_is_not_another_scale(one, other, plate):
    values, _ = together(plate("a.csv", *one), plate("b.csv", *other))
    assert len(values[0]) == len(one)
    assert values[1] == [float(str(cell).strip("% nM")) for cell in other]


def test_a_third_plate_shows_that_two_are_on_one_scale(plate):
    poor, good = plate("a.csv", 0.4, 0.3), plate("b.csv", 12, 15)
    assert together(poor, good, plate("c.csv", 0.2, 5))[1]["count"] == 6
    with pytest.raises(InputError, match="fractions beside percentages"):
        together(poor, good, plate("c.csv", 20, 5))


def test_many_tiny_fractions_beside_percentages_are_refused(plate):
    with pytest.raises(InputError, match="fractions beside percentages"):
        together(plate("a.csv", *[0.02, 0.07] * 4), plate("b.csv", *[3, 12] * 4))


@pytest.mark.parametrize(
    ("cell", "value", "side"),
    [
        ("<5", 5, -1),
        ("< 5", 5, -1),
        ("≤5", 5, -1),
        ("<=5%", 5, -1),
        ("<0,5", 0.5, -1),
        (">100", 100, 1),
        ("≥ 1e2", 100, 1),
        ("< -2", -2, -1),
    ],
)
def test_a_result_at_a_limit_is_read_as_one(cell, value, side, plate):
    rewards = read_rewards_together([plate("a.csv", 41, cell, "", separator=";")], "yield")[0][0]
    assert (rewards.values[1], rewards.censored.tolist()) == (value, [0, side, 0])


@pytest.mark.parametrize("cell", ["<", "<LOD", "<<5", "5<", "<5-10"])
def test_a_limit_needs_a_number(cell, plate):
    with pytest.raises(InputError, match=f"row 3.*'{cell}' is not a number"):
        together(plate("a.csv", 41, cell))


def test_earlier_rewards_get_a_unit_by_being_given_again(plate):
    earlier, good = scale_of([0.2, 0.4], "the campaign"), plate("b.csv", "55%")
    with pytest.raises(InputError, match=r"the campaign.*give them again"):
        together(good, earlier=earlier)
    again = plate("a.csv", 0.2, 0.4, header="yield (%)")
    assert together(again, good, earlier=earlier)[1]["unit"] == "%"


def test_a_file_with_the_same_separator_settles_the_decimal_mark(plate):
    doubtful = plate("a.csv", 950, "12.500", separator=";")
    commas, points = (plate("b.csv", cell, separator=";") for cell in ("870,5", "870.5"))
    assert together(doubtful, commas)[0][0] == [950, 12500]
    assert together(doubtful, earlier=together(points)[1])[0] == [[950, 12.5]]
    for others in [(commas, points), (plate("c.csv", "870.5"),)]:
        with pytest.raises(InputError, match="could be"):
            together(doubtful, *others)
