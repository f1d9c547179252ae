"""Totals are not results, merged cells are not gaps, and ordinary rows are left alone."""

from itertools import product

import numpy as np
import pytest

from manyarms.errors import InputError
from manyarms.screening.screen import read_screen
from manyarms.tables import read_table

HEADER = ["ligand", "base", "temp", "yield"]
LIGANDS = ["XPhos", "SPhos", "dppf"]
YIELDS = iter(np.random.default_rng(0).uniform(5, 90, 18).round(1).tolist())
ROWS = [
    [*levels, "" if at % 3 == 1 else next(YIELDS)]
    for at, levels in enumerate(product(LIGANDS, ["KOAc", "CsF"], [60, 80, 110]))
]


def yields(rows):
    return [row[3] for row in rows if row[3] != ""]


def total(rows):
    return round(sum(yields(rows)), 1)


def mean(rows):
    return round(np.mean(yields(rows)), 2)


def after_each(size, summaries, rows=ROWS):
    blocks = [rows[at : at + size] for at in range(0, len(rows), size)]
    return [row for block in blocks for row in (*block, *summaries(block))]


def cells(path, expect=("yield",)):
    return [[cell or "" for cell in row] for row in read_table(path, expect).cells.rows()]


def texts(rows):
    return [list(map(str, row)) for row in rows]


SUMMARIES = {
    "unlabelled total": [*ROWS, ["", "", "", total(ROWS)]],
    "rounded total": [*ROWS, [], ["", "", "", round(total(ROWS))]],
    "stale total": [*ROWS, ["", "", "", total(ROWS[1:])]],
    "unlabelled mean": [*ROWS, ["", "", "", mean(ROWS)]],
    "total and mean": [*ROWS, ["", "", "", total(ROWS)], ["", "", "", mean(ROWS)]],
    "total of each column": [*ROWS, ["", "", 1500, total(ROWS)]],
    "total on top": [["", "", "", total(ROWS)], *ROWS],
    "total in another language": [*ROWS, ["Yhteensä", "-", 1500, total(ROWS)]],
    "total above a footnote": [*ROWS, ["", "", "", total(ROWS)], [], ["checked by AB"]],
    "subtotals": [
        *after_each(6, lambda b: [[f"{b[0][0]} Total", "", "", total(b)]]),
        ["Grand Total", "", "", round(total(ROWS))],
    ],
    "stale subtotals": after_each(6, lambda b: [["Subtotal", "", "", 500]]),
    "subtotals in another language": after_each(
        6, lambda b: [[f"{b[0][0]} Ergebnis", "", "", total(b)]]
    ),
    "unlabelled subtotals": after_each(6, lambda b: [["", "", "", total(b)]]),
    "subtotals under the level's name": after_each(6, lambda b: [[b[0][0], "", "", total(b)]]),
    "subtotals above": [
        row
        for at in (0, 6, 12)
        for row in ([ROWS[at][0], "", "", total(ROWS[at : at + 6])], *ROWS[at : at + 6])
    ],
    "nested subtotals": after_each(
        8,
        lambda b: [[b[0][0], "", "", total(b[:3] + b[4:7])]],
        after_each(3, lambda b: [[*b[0][:2], "", total(b)]]),
    ),
    "means and deviations": after_each(
        3, lambda b: [[*b[0][:2], "Mean", mean(b)], [*b[0][:2], "SD", 3]]
    ),
    "margins": [
        *after_each(6, lambda b: [[b[0][0], "All", "", mean(b)]]),
        ["All", "", "", mean(ROWS)],
    ],
    "a remark beside the table": [*ROWS, ["", "", "", "", "ask Bo"]],
}


@pytest.mark.parametrize("form", SUMMARIES)
def test_summaries_are_skipped_with_a_note(form, as_csv):
    path = as_csv([[*HEADER, ""], *SUMMARIES[form]])
    assert [row[:4] for row in cells(path)] == texts(ROWS)
    assert "skipped row" in read_table(path, ["yield"]).notes[0]


def test_a_total_is_known_beside_a_running_number_or_under_another_column(as_csv):
    numbered = [[at, *row] for at, row in enumerate(SUMMARIES["unlabelled total"])]
    assert cells(as_csv([["run", *HEADER], *numbered])) == texts(numbered[:-1])
    assert cells(as_csv([HEADER, *ROWS, ["", "", 1500, ""]])) == texts(ROWS)


def test_a_number_alone_that_adds_nothing_up_is_refused(as_csv):
    with pytest.raises(InputError, match="row 20 holds 95 and nothing else"):
        cells(as_csv([HEADER, *ROWS, ["", "", "", 95]]))


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROWS, ["", "KOAc", 60, mean(ROWS)]],
        [HEADER, *ROWS[:3], ["", "KOAc", 80, ""], *ROWS[3:]],
        [HEADER, *([f"Total {row[0]}", *row[1:]] for row in ROWS)],
        [HEADER, *([row[0].replace("dppf", "Total RNA"), *row[1:]] for row in ROWS)],
        [
            ["pool", "rate", "yield"],
            *([p, r, 50 + 7 * r % 11] for r, p in enumerate(["min", "max", "mean"] * 4)),
        ],
        [["arm", "yield"], *zip("ABCDEFGH", [1, -1, 1, 1, -1, -1, 1, 1], strict=True)],
        [["additive", "yield"], ["A", 10], ["B", 30], ["C", 31], ["", 12]],
        [["ligand", "temp"], ["A", 10], ["B", 20], ["C", 30], ["", 60]],
        [["ligand", "additive", "yield"], *([g, a, ""] for g in "XYZ" for a in ("A", "B", ""))],
        [["additive", "temp", "yield"], *([a, t, ""] for t in (60, 80, 90) for a in ("A", ""))],
        [["notes", *HEADER], *([f"see {at}" * (at % 5 == 0), *row] for at, row in enumerate(ROWS))],
        [
            [*HEADER, "best"],
            *([*row, at + 1 if at % 6 == 0 else ""] for at, row in enumerate(ROWS)),
        ],
    ],
)
def test_rows_that_only_look_like_summaries_or_merged_cells_stay(rows, as_csv):
    assert cells(as_csv(rows)) == texts(rows[1:])


def test_chance_does_not_make_a_control_a_summary(as_csv):
    rng = np.random.default_rng(0)
    for _ in range(60):
        rows = [
            [rng.choice(LIGANDS), rng.choice(["A", "B", "C", ""]), 60, rng.integers(0, 100)]
            for _ in range(rng.integers(8, 25))
        ]
        assert cells(as_csv([HEADER, *rows])) == texts(rows)


def unmerged(rows, **sizes):
    step = [sizes.get(name, 1) for name in HEADER]
    return [
        [c if at % n == 0 else "" for c, n in zip(row, step, strict=True)]
        for at, row in enumerate(rows)
    ]


@pytest.mark.parametrize("expect", [(), ("yield",), ("yield", "ligand", "base")])
@pytest.mark.parametrize("sizes", [{"ligand": 6}, {"base": 3}, {"ligand": 6, "base": 3}])
def test_a_value_written_once_for_a_block_belongs_to_each_row(sizes, expect, as_csv):
    assert cells(as_csv([HEADER, *unmerged(ROWS, **sizes)]), expect) == texts(ROWS)


def test_a_number_written_once_for_a_block_stays_a_feature(as_csv):
    rows = sorted(ROWS, key=lambda row: row[2])
    screen = read_screen(as_csv([HEADER, *unmerged(rows, temp=6)]), "yield")
    assert screen.features.numbers[:, 0].tolist() == [row[2] for row in rows]


def test_blocks_that_do_not_repeat_are_refused(as_csv):
    rows = [
        ["XPhos", "KOAc", 60, 1],
        ["", "CsF", 70, ""],
        ["dppf", "DBU", 80, 3],
        ["", "KOH", 90, 9],
    ]
    with pytest.raises(InputError, match=r"row 3, column 'ligand' is empty.*as above"):
        cells(as_csv([HEADER, *rows]))


def test_constant_columns_raise_no_warning(as_csv):
    rows = [[*HEADER, "a", "b"], *([*row, 0.1, 0.7] for row in ROWS[:12])]
    assert read_screen(as_csv(rows), "yield").features.number_names == ("temp",)
