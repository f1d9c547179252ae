"""The language of conditions: what it means, what it refuses, and what it costs."""

import itertools
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyarms.errors import InputError, LimitError, ManyarmsError, UnknownError
from manyarms.tables.conditions import evaluation, numbers_of, rows_where

BIG = 2**60
TABLE = pl.DataFrame(
    {
        "temp": [60, 80, 100, None],
        "x": [0.1 + 0.2, -2.5, float("nan"), 1e-30],
        "single": pl.Series([0.1, 0.7, 0.5, 0.3], dtype=pl.Float32),
        "additive": ["X", None, "Éa%", "12"],
        "dry": [True, False, None, True],
        "order": [1, 2, 3, 4],
        "Base Eq": [1.0, 2.0, 3.0, 4.0],
        "big": [BIG, BIG + 1, None, 7],
        "day": [date(2026, 1, 1), date(2026, 2, 1), None, date(2027, 1, 1)],
        "at": [datetime(2026, 1, 1, hour) for hour in (0, 6, 12, 18)],
        "size": pl.Series(["S", "M", "L", None], dtype=pl.Enum(["S", "M", "L"])),
    }
)
MEANINGS = {
    "70 < temp < 90": [1],
    "100 >= temp > 60 = 60": [1, 2],
    "NOT 70 < temp < 90": [0, 2],
    "order = base_eq = 2": [1],
    "(temp > 70) = TRUE": [1, 2],
    "temp NOT BETWEEN 70 AND 90": [0, 2],
    "TEMP IN (100.0, 60, -1)": [0, 2],
    "temp NOT IN (order * 40, 1)": [0, 2],
    "temp / 40 = 1.5 OR temp // 45 = 2": [0, 2],
    "temp IS NULL OR x IS NULL;": [2, 3],
    "x > 0": [0, 3],
    "x = 0.3 AND x <= 0.3 AND x IN (0.3, 7) AND NOT x > 0.3": [0],
    "x - 0.3 = 0 AND x % 0.1 = 0 AND sign(x - 0.3) = 0 AND ceil(x * 10) = 3": [0],
    "x + 1000 - 1000 = 0.3 AND sqrt(0.3 - x) = 0": [0],
    "x = 0.3000000000001 OR x = 0 OR x = 2e-30": [],
    "single IN (0.1, 0.7) OR single > 0.3": [0, 1, 2],
    "-x = 2.5 AND x % 2 = -0.5 AND round(x) = -2 AND x::int = -2": [1],
    "round(x, 1) = 0.3 AND log(8, 2) = 3 AND power(order + 1, 2) = 4": [0],
    f"big = {BIG + 1}": [1],
    f"big IN ({BIG}, 7)": [0, 3],
    f"coalesce(big, 0) = {BIG}": [0],
    "CAST(order / 3 AS DECIMAL(5, 1)) = 0.7": [1],
    "big % 2 = 1": [1, 3],
    f"CAST(big AS TEXT) = '{BIG + 1}'": [1],
    "additive <> 'X' AND temp IS NOT NULL": [1, 2],
    "additive NOT IN ('X', 'null')": [1, 2, 3],
    "additive IS NULL AND additive = '' AND coalesce(additive, 'none') = 'none'": [1],
    "additive NOT LIKE 'X%'": [1, 2, 3],
    "additive ILIKE 'é_!%' ESCAPE '!'": [2],
    "additive NOT LIKE '%!%' ESCAPE '!'": [0, 1, 3],
    r"additive ~ '^\d{2}$' OR regexp_like(additive, 'x', 'i')": [0, 3],
    "additive !~ '[A-Z]' AND additive !~* 'é'": [1, 3],
    "length(additive) = 3 AND upper(additive) = 'ÉA%' AND strpos(additive, 'a') = 2": [2],
    "starts_with(additive, '1') OR substr(additive, 2, 1) = 'a' OR left(additive, 1) = 'q'": [2, 3],
    "TRY_CAST(additive AS DOUBLE) > 5 OR CAST(temp AS VARCHAR(9)) = '60'": [0, 3],
    "dry": [0, 3],
    "NOT dry": [1],
    "dry IS NOT TRUE": [1, 2],
    "dry + (order > 1) = 1": [0, 1],
    "temp IS DISTINCT FROM 60": [1, 2, 3],
    "CASE WHEN dry THEN order < 2 WHEN order > 0 THEN temp > 90 END": [0, 2],
    "CASE order WHEN 1 THEN 'X' WHEN 2 THEN 'Y' ELSE '12' END = additive": [0, 3],
    "CASE WHEN order > 2 THEN 5 END IS NULL": [0, 1],
    "least(temp, 70) = 70 AND greatest(order, 3) = 3 AND nullif(order, 2) > 0": [2],
    '"Base Eq" = 1 OR `base eq` = 2 OR [Base Eq] = 3': [0, 1, 2],
    "day >= '2026-02-01' AND day < DATE '2027-01-01'": [1],
    "at BETWEEN '2026-01-01 06:00' AND '2026-01-01T12:00:00' AND at::date = '2026-01-01'": [1, 2],
    "size < 'L'": [0, 1],
    "TRUE": [0, 1, 2, 3],
}


@pytest.mark.parametrize("category", [pl.String, pl.Categorical])
@pytest.mark.parametrize(("condition", "rows"), MEANINGS.items())
def test_a_condition_means_what_it_says(condition, rows, category):
    table = TABLE.cast({"additive": category})
    assert rows_where(condition, table).arg_true().to_list() == rows
    assert rows_where(condition, table.clear()).is_empty()


@pytest.mark.parametrize(
    ("condition", "error", "words"),
    [
        ("order IN (SELECT z FROM read_csv('none.csv'))", InputError, "subquery"),
        ("order IN (FROM 'none.csv')", InputError, "cannot be read"),
        ("length(lpad(additive, 100000000, 'x')) > 1", InputError, "lpad is not allowed"),
        ("additive || additive = 'XX'", InputError, "not allowed"),
        ("temp > avg(temp)", InputError, "avg is not allowed"),
        ("temp > 1; temp > 2", InputError, "not allowed"),
        ("temp ^ 2 > 1", InputError, "power"),
        ("t.temp > 1", InputError, "not allowed"),
        ("", InputError, "SQL condition"),
        ("temp >", InputError, "SQL condition"),
        ("additive = 'X", InputError, "left open"),
        ("temp + 1", InputError, "not true or false"),
        ("temp > 70 = TRUE", InputError, "two readings"),
        ("additive <> NULL", InputError, "IS NOT NULL"),
        ("temp = '60'", InputError, "mixes text with numbers"),
        ("CAST(additive AS INT) > 1", InputError, "'X' is not a number"),
        ("day > 'soon'", InputError, "not a date"),
        ("abs(1, 2) > 1", InputError, "number of arguments"),
        ("additive ~ '('", InputError, "regex"),
        ("additive = X", InputError, "mixes text"),
        ("additive = XPhos", UnknownError, "single quotes"),
        ("additive ~ '((a{50}){50}){50}'", LimitError, "repeat"),
        ("additive ~ '(?x)(a{ 50 }) {50}'", LimitError, "repeat"),
        ("additive ~ '" + r"\w" * 201 + "'", LimitError, "classes"),
        ('"abs"(x) > 1', InputError, "not allowed|cannot be read"),
        ("(" * 26 + "dry" + ")" * 26, LimitError, "nests"),
        ("NOT " * 5000 + "dry", InputError, "nests|cannot be read"),
        ("dry" + " IS NULL" * 500, LimitError, "nests"),
        (" " * 1_000_001, LimitError, "characters"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_the_language_lacks_is_refused(condition, error, words):
    with pytest.raises(error, match=words):
        rows_where(condition, TABLE)


def test_sums_of_tenths_compare_as_whole_numbers_do():
    whole = np.array(list(itertools.product(range(11), repeat=3)))
    for tenths in (whole / 10, whole * 0.1, (whole / 10).astype(np.float32)):
        table = pl.DataFrame(tenths, ["a", "b", "c"], orient="row")
        for sign, holds in {"=": np.equal, "<=": np.less_equal, ">": np.greater}.items():
            for text in (f"a + b + c {sign} 1", f"a + b - 1 + c {sign} 0"):
                assert np.array_equal(rows_where(text, table), holds(whole.sum(axis=1), 10))


def nested(template, depth=20):
    text = "order"
    for _ in range(depth):
        text = template.format(text)
    return text


@pytest.mark.parametrize(
    "condition",
    [
        " OR ".join(f"temp = {number}" for number in range(3000)),
        " + ".join(["order"] * 3000) + " > 0",
        " <= ".join(["order"] * 3000),
        nested("(0 < {} < 9)"),
        nested("({} BETWEEN 0 AND 9)"),
        nested("({} IN (order, 1))"),
        nested("CASE {} WHEN 1 THEN 1 WHEN 2 THEN 2 END") + " > 0",
        nested("round(coalesce({}, 1))", 12) + " > 0",
    ],
    ids=range(8),
)
def test_no_part_is_worked_out_twice(condition, monkeypatch):
    calls, evaluate = itertools.count(), evaluation.evaluate
    monkeypatch.setattr(evaluation, "evaluate", lambda *it: (next(calls), evaluate(*it))[1])
    assert rows_where(condition, TABLE).any()
    assert next(calls) < len(condition)


def test_arithmetic_is_reachable_alone():
    table = pl.DataFrame({"yield": [10, None], "cost": [1.5, 2.0]})
    assert numbers_of("2*yield - cost", table) == pytest.approx([18.5, np.nan], nan_ok=True)


PIECES = [*TABLE.columns, *"( ) ( ) , + - % < = <> :: 1 0.5 1e999 'X' NULL TRUE".split()]  # noqa: SIM905
PIECES += "AND NOT IN IS LIKE BETWEEN CASE WHEN THEN END AS INT round( least( CAST( if(".split()  # noqa: SIM905


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=7))
def test_any_text_is_answered_or_refused(pieces):
    try:
        assert len(rows_where(" ".join(pieces), TABLE)) == len(TABLE)
    except ManyarmsError as error:
        assert str(error).startswith("cannot use")
