"""Text to numbers: decimal commas, thousands marks, percentages and units."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms import limits
from manyarms.errors import InputError
from manyarms.tables.table import Table, as_text, first

MISSING = (
    "", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "-", "--", "–", "—", "?", "\\n"
)  # fmt: skip
UNITS = (
    r"%|[$€£¥]|[°º] ?[CF]?|℃|K|[mµμunp]?M|[kmµμun]?(?:g|L|l|mol)(?:/(?:[mµμu]?[Ll]|k?g|mol))?"
    r"|(?:mol|wt|vol) ?%|h|hrs?|min|m?s|sec|days?|[cmµμun]m|eq\.?|equiv\.?|m?bar|atm|psi|[kM]?Pa"
    r"|rpm|ppm|k?Da|USD|EUR|GBP"
)
_SAME_UNITS = {
    "percent": "%", "pct": "%", "hr": "h", "hrs": "h", "hours": "h", "sec": "s",
    "USD": "$", "EUR": "€", "GBP": "£",
}  # fmt: skip
_PARTS = rf"^(?<sign>[-+]?)(?<money>[$€£¥])?\s?(?<digits>[-+]?[\d.,][\d.,\s'’]*?(?:[eE][-+]?\d+)?)\s?(?<unit>{UNITS})?$"  # noqa: E501
_DOTTED = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_MIXED_SIZES = (_DOTTED, r"^[-+]?[1-9]\d\d$")
_TWOFOLD = r"^([-+]?[1-9][0-9]{0,2})[.,]([0-9]{3})([^0-9.,eE][^0-9]*)?$"


class Parsed(NamedTuple):
    """A column read as numbers."""

    values: pl.Series
    """Null where a cell is missing or is not a number."""
    unread: pl.Series
    """True where a cell holds something other than a number or a mark for a missing one."""
    units: dict[str, int]
    """The first row with each unit, for the first two. If there are two, those cells are unread."""


def read_numbers(table: Table, column: str, *, blanks: bool = False) -> NDArray[np.float64]:
    """A column of finite numbers. Missing cells are refused, or are NaN if `blanks`."""
    name = table.column(column)
    values, unread, _ = parse_numbers(table, name)
    if unread.any():
        raise not_a_number(table, first(unread), name)
    check_numbers(table, values, blanks=blanks)
    return values.cast(pl.Float64).to_numpy(writable=True)


def read_chances(table: Table, column: str, *, blanks: bool = False) -> NDArray[np.float64]:
    """As `read_numbers`, for probabilities: `25%` is 0.25."""
    name = table.column(column)
    values = read_numbers(table, name, blanks=blanks)
    cells = table.cells[name]
    has_sign = cells.dtype == pl.String and cells.str.contains("[%％]").any()
    return values / 100 if has_sign or "%" in name + table.units.get(name, "") else values


def read_matrix(table: Table, columns: Sequence[str]) -> NDArray[np.float64]:
    """As `read_numbers` with blanks, for many columns. Plain numbers are read in one query."""
    names = [table.column(column) for column in columns]
    matrix = np.full((len(table), len(names)), np.nan)
    schema = table.cells.schema
    texts = [at for at, name in enumerate(names) if schema[name] == pl.String]
    if texts:
        cells = table.cells[[names[at] for at in texts]]
        matrix[:, texts] = quick_numbers(table, cells).to_numpy()
    for at in np.flatnonzero(~(np.abs(matrix) <= limits.MAGNITUDE).all(axis=0)):
        matrix[:, at] = read_numbers(table, names[at], blanks=True)
    return matrix


def with_marks_settled(
    table: Table, columns: Sequence[str], is_known: Callable[[int, NDArray[np.float64]], bool]
) -> Table:
    """Respell `1,250` as the one of 1.25 and 1250 that is known, where its column gives no clue.

    `is_known(at, numbers)` says whether any of the numbers is expected in `columns[at]`.
    """
    schema = table.cells.schema
    texts = {it: at for at, it in enumerate(map(table.column, columns)) if schema[it] == pl.String}
    if not texts:
        return table
    twofold, marked = pl.all().str.contains(_TWOFOLD), pl.all().str.contains("[.,]")
    doubts = table.cells[[*texts]].select(twofold.any() & (twofold == marked).all())
    settled = []
    for name in (it.name for it in doubts if it.item()):
        cells = table.cells[name]
        digits = cells.filter(cells.str.contains(_TWOFOLD)).str.replace(_TWOFOLD, "${1}${2}")
        wholes = digits.cast(pl.Float64).to_numpy()
        is_whole, is_fraction = (is_known(texts[name], it) for it in (wholes, wholes / 1000))
        if is_whole != is_fraction:
            settled.append(cells.str.replace(_TWOFOLD, "${1}${2}" + "e-3" * is_fraction + "${3}"))
    return replace(table, cells=table.cells.with_columns(settled)) if settled else table


def not_a_number(table: Table, row: int, column: str, remedy: str = "Correct it.") -> InputError:
    """The error for a cell that should be a number."""
    cell = str(table.cells[column][row])[:80]
    return InputError(f"{table.place(row, column)}: {cell!r} is not a number. {remedy}")


def check_numbers(table: Table, values: pl.Series, *, blanks: bool = False) -> None:
    """Name the first cell that is missing, infinite or too large to compute with."""
    numbers = values.cast(pl.Float64).fill_nan(None)
    if not blanks and numbers.has_nulls():
        raise InputError(
            f"{table.place(first(numbers.is_null()), values.name)}: the number is missing. "
            "Fill it in, delete the row, or leave the column out."
        )
    huge = numbers.abs() > limits.MAGNITUDE
    if huge.any():
        row = first(huge)
        raise InputError(
            f"{table.place(row, values.name)} is {numbers[row]}; give a finite number within ±1e100"
        )


def quick_numbers(table: Table, texts: pl.DataFrame) -> pl.DataFrame:
    """The cells that are plain numbers with the table's decimal mark. Others become null."""
    cells = pl.all()
    if table.decimal_mark == ",":
        pointless = pl.when(~cells.str.contains(".", literal=True)).then(cells)
        cells = pointless.str.replace(",", ".", literal=True)
    elif table.decimal_mark is None and table.separator == ";":
        # Semicolons come with decimal commas, so a point between them may mark thousands.
        cells = pl.when(~cells.str.contains(_DOTTED)).then(cells)
    return texts.select(cells.cast(pl.Float64, strict=False))


def parse_numbers(table: Table, name: str) -> Parsed:
    """Read what can be read. Raise only where a cell could be either of two numbers."""
    cells = table.cells[name]
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        values = cells if cells.dtype == pl.Float32 else cells.cast(pl.Float64)
        return Parsed(values.fill_nan(None), pl.repeat(False, len(cells), eager=True), {})
    cells = as_text(cells)
    # Tabs say nothing of the decimal mark. Beside 950, 12.500 is as doubtful as between semicolons.
    if table.separator in "\t|" and all(cells.str.contains(it).any() for it in _MIXED_SIZES):
        table = table if table.decimal_mark else replace(table, separator=";")
    values = quick_numbers(table, cells.to_frame()).to_series()
    units: dict[str, int] = {}
    if values.null_count() > cells.null_count():
        values, units = _parse_written(table, cells)
    values = values.fill_nan(None)
    unread = values.is_null() & cells.is_not_null()
    if unread.any():
        unread &= ~cells.str.strip_chars().str.to_lowercase().is_in(MISSING)
    return Parsed(values, unread, units)


def plain_unit(unit: str) -> str:
    """One spelling for each unit."""
    unit = re.sub(r"[μu](?=[MgLlms])", "µ", "".join(unit.split()))
    return re.sub(r"\b([kmµn]?)l\b", r"\1L", _SAME_UNITS.get(unit, unit))


def _with_mark(digits: pl.Series, mark: str) -> pl.Series:
    """The numbers that are well formed if `mark` is the decimal mark."""
    group = rf"[{',' if mark == '.' else '.'}\s'’]"
    form = rf"^[-+]?([1-9]\d{{0,2}}({group}\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?$"
    bare = digits.str.replace_all(group, "").str.replace(",", ".", literal=True)
    return bare.cast(pl.Float64, strict=False).set(
        ~digits.str.contains(form).fill_null(False), None
    )


def _parse_written(table: Table, cells: pl.Series) -> tuple[pl.Series, dict[str, int]]:
    """Read each distinct text once, by the decimal mark and the unit that the column uses."""
    texts = cells.drop_nulls().unique(maintain_order=True)
    # Full-width digits count, but 10² is not 102.
    plain = texts.str.replace_many(list("０１２３４５６７８９．，－％−–"), list("0123456789.,-%--"))
    plain = plain.str.strip_chars()
    parts = plain.str.extract_groups(_PARTS).struct
    digits = parts.field("sign") + parts.field("digits")
    point, comma = _with_mark(digits, "."), _with_mark(digits, ",")

    def doubt(which: pl.Series, reason: str) -> InputError:
        text = texts[first(which)]
        return InputError(f"{table.place(first(cells == text), cells.name)}: {text!r} {reason}")

    twofold = (point != comma).fill_null(False)
    marks: set[str | None] = {
        mark
        for mark, one, other in ((".", point, comma), (",", comma, point))
        if (one.is_not_null() & other.is_null() & digits.str.contains("[.,]")).any()
    } or {table.decimal_mark}
    mark = marks.pop() if len(marks) == 1 else None
    # A comma is a decimal mark between semicolons, and a point is one elsewhere.
    usual, other = (",", ".") if table.separator == ";" else (".", ",")
    doubtful = twofold & digits.str.contains(other, literal=True)
    if mark is None and doubtful.any() and (mark := table.usual_mark) is None:
        row = first(doubtful)
        raise doubt(doubtful, f"could be {point[row]:g} or {comma[row]:g}. Write it that way.")
    mark = mark or usual
    values = comma.fill_null(point) if mark == "," else point.fill_null(comma)

    units = parts.field("unit").fill_null(parts.field("money"))
    units = units.replace({unit: plain_unit(unit) for unit in units.drop_nulls().unique()})
    named = units.filter(values.is_not_null()).drop_nulls()
    if named.n_unique() > 1:  # 1 h and 30 min are not 1 and 30
        values = values.set(units.is_not_null(), None)
    elif len(named) and named[0] == "%":
        bare = values.set(units.is_not_null(), None).abs()
        fractions = (bare > 0) & (bare < 1)
        if fractions.any() and not (bare > 1).any():
            raise doubt(fractions, "could be a fraction or a percentage. Write % in all or none.")
    truths = plain.str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None)
    values = values.fill_null(texts.cast(pl.Float64, strict=False)).fill_null(truths)
    values = cells.replace_strict(texts, values, default=None, return_dtype=pl.Float64)
    firsts = {unit: texts[first(units == unit)] for unit in named.unique(maintain_order=True)[:2]}
    return values, {unit: first(cells == text) for unit, text in firsts.items()}
