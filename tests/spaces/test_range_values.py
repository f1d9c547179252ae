import numpy as np
import pytest

from manyarms import Range
from manyarms.errors import InputError, LimitError
from manyarms.spaces.grid.ranges import read_range


@pytest.mark.parametrize(
    ("given", "first", "second", "last", "count"),
    [
        (Range(20, 80), 20.0, 20.1, 80.0, 601),
        (Range(0, 100), 0, 1, 100, 101),
        (Range(0.1, 0.1 + 0.2), 0.1, 0.101, 0.3, 201),
        (Range(np.float32(0.1), np.float32(0.7), np.float32(0.1)), 0.1, 0.2, 0.7, 7),
        (Range(0.123, 9.876), 0.13, 0.14, 9.87, 975),
        (Range(-5, 5, step=2.5), -5.0, -2.5, 5.0, 5),
        (Range(20, 80, step=7), 20, 27, 76, 9),
        (Range(1e-9, 2e-9), 1e-9, 1.01e-9, 2e-9, 101),
        (Range(1000, 50_000), 1000, 1100, 50_000, 491),
    ],
)
def test_values_are_round(given, first, second, last, count):
    values = given.values()
    assert [*map(repr, (values[0], values[1], values[-1]))] == [*map(repr, (first, second, last))]
    assert len(values) == count
    assert given.settled().values() == values


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((5, 5), InputError, "must rise"),
        ((80, 20), InputError, "must rise"),
        (("20", 80), InputError, "must be a number"),
        ((0, np.inf), InputError, "finite"),
        ((np.nan, 1), InputError, "finite"),
        ((0, 1, 0), InputError, "positive"),
        ((0, 1, 2), InputError, "smaller"),
        ((0, 1, 1e-9), LimitError, "larger step"),
        ((1e13, 1e13 + 1), InputError, "too narrow"),
    ],
)
def test_unsound_ranges_are_refused(arguments, error, words):
    with pytest.raises(error, match=words):
        Range(*arguments)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("20..80", Range(20, 80)),
        (" 0.1 .. 0.5 ", Range(0.1, 0.5)),
        ("0,1..0,5", Range(0.1, 0.5)),
        ("0,125..0,5", Range(0.125, 0.5)),
        ("\N{MINUS SIGN}5..-1", Range(-5, -1)),
        ("20..80 Step 5", Range(20, 80, 5)),
        ("1e-3..1E-1, step 0,001", Range(0.001, 0.1, 0.001)),
        *((text, None) for text in ("20", "-5", "1e-3", "2-MeTHF", "etc..", "108-88-3", "")),
    ],
)
def test_ranges_are_read_from_text(text, meant):
    assert read_range(text) == meant


@pytest.mark.parametrize("text", ["20-80", "20 – 80", "20 to 80", "20...80", "20..80 °C"])
def test_other_ways_to_write_a_range_are_shown_the_right_one(text):
    with pytest.raises(InputError, match=r"as 20\.\.80,"):
        read_range(text)


def test_a_comma_that_may_mark_thousands_is_refused():
    with pytest.raises(InputError, match=r"1000 or 1\.000"):
        read_range("1,000..2,500")
